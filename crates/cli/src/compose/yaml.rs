//! A YAML document as a tree, with aliases and merge keys resolved. A scalar stays the text that
//! was typed, so `1.10`, `no` and `22:22` are never taken for numbers or booleans.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::path::Path;

use granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};
use hardtack_bake::Size;
use indexmap::IndexMap;
use miette::{Report, Result, miette};

use super::field::MERGE_FIRST;
use super::{MAX_DEPTH, MAX_EXPANDED};

/// The most bytes in a key, which every path below it repeats.
const MAX_KEY: usize = 255;

#[derive(Clone)]
pub struct Node {
    pub line: usize,
    pub value: Value,
    /// Whether the conversion has dealt with it.
    pub is_read: Cell<bool>,
}

#[derive(Clone)]
pub enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(IndexMap<String, Node>),
}

impl Node {
    /// About how many bytes a copy takes.
    fn size(&self) -> usize {
        size_of::<Self>()
            + match &self.value {
                Value::Null => 0,
                Value::Text(text) => text.len(),
                Value::List(items) => items.iter().map(Self::size).sum(),
                Value::Map(map) => map.iter().map(|(key, node)| key.len() + node.size()).sum(),
            }
    }
}

pub fn parse(text: &str, file: &Path) -> Result<Node> {
    let events = Parser::new_from_str(text);
    let mut loader = Loader { events, file, line: 1, anchors: HashMap::new(), copied: 0 };
    let Some(root) = loader.node(0)? else {
        return Err(loader.error("the file is empty", "name a Compose file"));
    };
    while let Some(next) = loader.node(0)? {
        if !matches!(next.value, Value::Null) {
            return Err(loader.error("there is a second YAML document", MERGE_FIRST));
        }
    }
    Ok(root)
}

struct Loader<'a> {
    events: Parser<'a, StrInput<'a>>,
    file: &'a Path,
    /// The line of the latest event.
    line: usize,
    anchors: HashMap<usize, Node>,
    /// The bytes that anchors and aliases have copied.
    copied: usize,
}

impl<'a> Loader<'a> {
    fn error(&self, cause: impl Display, remedy: &str) -> Report {
        miette!(help = remedy, "{}:{}: {cause}", self.file.display(), self.line)
    }

    /// The next event within a document, or `None` at the end of the file.
    fn event(&mut self) -> Result<Option<Event<'a>>> {
        while let Some(next) = self.events.next() {
            let (event, span) = next.map_err(|error| {
                self.line = error.marker().line();
                let remedy = "check the quotes and the indentation, which takes no tabs";
                self.error(format!("this is not YAML: {}", error.info()), remedy)
            })?;
            if event.is_node()
                || matches!(event, Event::SequenceEnd { .. } | Event::MappingEnd { .. })
            {
                self.line = span.start.line();
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// The next node, or `None` at the end of its list, map or file.
    fn node(&mut self, depth: usize) -> Result<Option<Node>> {
        if depth > MAX_DEPTH {
            return Err(self.error(format!("this nests over {MAX_DEPTH} deep"), "flatten it"));
        }
        let Some(event) = self.event()? else { return Ok(None) };
        let line = self.line;
        let (value, anchor, tag) = match event {
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id).map(Some),
            Event::Scalar { value: text, style, anchor_id, tag, .. } => {
                let is_null = matches!(style, ScalarStyle::Plain { .. })
                    && ["", "~", "null", "Null", "NULL"].contains(&&*text)
                    && tag.as_ref().is_none_or(|tag| tag.suffix() != "str");
                (if is_null { Value::Null } else { Value::Text(text.into()) }, anchor_id, tag)
            }
            Event::SequenceStart { anchor_id, tag, .. } => (self.list(depth + 1)?, anchor_id, tag),
            Event::MappingStart { anchor_id, tag, .. } => (self.map(depth + 1)?, anchor_id, tag),
            _ => return Ok(None),
        };
        let value = self.apply_tag(tag.as_deref(), value)?;
        let node = Node { line, value, is_read: Cell::new(false) };
        if anchor != 0 {
            self.charge(node.size())?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn apply_tag(&self, tag: Option<&Tag>, value: Value) -> Result<Value> {
        let Some(tag) = tag else { return Ok(value) };
        match tag.suffix() {
            "reset" => Ok(Value::Null),
            "override" | "str" | "int" | "float" | "bool" | "null" | "seq" | "map" => Ok(value),
            other => {
                let remedy = "remove it, or put the value in quotes if it starts with `!`";
                Err(self.error(format!("the tag `!{other}` is not supported"), remedy))
            }
        }
    }

    fn alias(&mut self, anchor: usize) -> Result<Node> {
        let Some(node) = self.anchors.get(&anchor).cloned() else {
            return Err(self.error("this alias is inside its own anchor", "remove it"));
        };
        self.charge(node.size())?;
        Ok(node)
    }

    fn charge(&mut self, bytes: usize) -> Result<()> {
        self.copied += bytes;
        if self.copied > MAX_EXPANDED {
            let cause = format!("aliases expand to over {}", Size(MAX_EXPANDED as u64));
            return Err(self.error(cause, "use fewer aliases of aliases"));
        }
        Ok(())
    }

    fn list(&mut self, depth: usize) -> Result<Value> {
        let mut items = Vec::new();
        while let Some(item) = self.node(depth)? {
            items.push(item);
        }
        Ok(Value::List(items))
    }

    /// A map's own keys override merged ones, and an earlier merge overrides a later one.
    fn map(&mut self, depth: usize) -> Result<Value> {
        let (mut map, mut own) = (IndexMap::new(), HashSet::new());
        while let Some(key) = self.node(depth)? {
            let Value::Text(key) = key.value else {
                return Err(self.error("this key is not text", "put it in quotes"));
            };
            if key.len() > MAX_KEY {
                return Err(self.error(format!("this key is over {MAX_KEY} bytes"), "shorten it"));
            }
            if key != "<<" && !own.insert(key.clone()) {
                return Err(self.error(format!("the key {key:?} is there twice"), "keep one"));
            }
            let Some(node) = self.node(depth)? else { break };
            if key != "<<" {
                map.insert(key, node);
                continue;
            }
            let sources = if let Value::List(items) = node.value { items } else { vec![node] };
            for source in sources {
                let Value::Map(entries) = source.value else {
                    return Err(self.error("`<<` merges only maps", "give it the alias of a map"));
                };
                for (key, node) in entries {
                    map.entry(key).or_insert(node);
                }
            }
        }
        Ok(Value::Map(map))
    }
}
