//! Typed access to the Compose file's tree, which keeps track of the keys that have been read.

use std::fmt::Display;

use miette::{Report, Result, WrapErr, miette};

use super::Project;
use super::yaml::{Node, Value};

pub const MERGE_FIRST: &str = "`docker compose config` prints one merged file, to convert instead";

/// A node, with its path in the file, such as `services.web.ports[0]`.
#[derive(Clone)]
pub struct Field<'a> {
    node: &'a Node,
    pub path: String,
    pub project: &'a Project,
}

impl<'a> Field<'a> {
    pub fn root(node: &'a Node, project: &'a Project) -> Self {
        Self { node, path: String::new(), project }
    }

    fn child(&self, key: &str, node: &'a Node) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { node, path: format!("{}{dot}{key}", self.path), project: self.project }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.node.value, Value::Null)
    }

    pub fn is_list(&self) -> bool {
        matches!(self.node.value, Value::List(_))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    /// The value of a map's `key`, unless that is absent or null.
    pub fn get(&self, key: &str) -> Result<Option<Self>> {
        let node = match &self.node.value {
            Value::Null => None,
            Value::Map(map) => map.get(key),
            _ => return Err(self.not_a_map()),
        };
        let child = node.inspect(|node| node.is_read.set(true)).map(|node| self.child(key, node));
        Ok(child.filter(|child| !child.is_null()))
    }

    /// The value at the end of a path of `keys`.
    pub fn find(&self, keys: &[&str]) -> Result<Option<Self>> {
        let Some((first, rest)) = keys.split_first() else { return Ok(Some(self.clone())) };
        self.get(first)?.map_or(Ok(None), |child| child.find(rest))
    }

    pub fn require(&self, key: &str) -> Result<Self> {
        self.get(key)?.ok_or_else(|| self.error(format!("has no `{key}`"), "add it"))
    }

    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        let Value::Map(map) = &self.node.value else { return Err(self.not_a_map()) };
        map.values().for_each(|node| node.is_read.set(true));
        Ok(map.iter().map(|(key, node)| (key.as_str(), self.child(key, node))).collect())
    }

    /// A list's items. Any other value stands for a list of one.
    pub fn items(&self) -> Vec<Self> {
        let Value::List(items) = &self.node.value else { return vec![self.clone()] };
        let item = |(index, node)| Self { node, path: format!("{}[{index}]", self.path), ..*self };
        items.iter().enumerate().map(item).collect()
    }

    /// The [items](Self::items) of a map's `key`, if it has any.
    pub fn list(&self, key: &str) -> Result<Vec<Self>> {
        Ok(self.get(key)?.map(|list| list.items()).unwrap_or_default())
    }

    /// A scalar, interpolated.
    pub fn text(&self) -> Result<String> {
        let Value::Text(text) = &self.node.value else {
            return Err(self.error("is not text", "put it in quotes"));
        };
        if text.contains('\0') {
            return Err(self.error("holds a NUL character", "remove it"));
        }
        let expanded = self.project.variables.interpolate(text, &|_| None);
        expanded.wrap_err_with(|| format!("{} cannot be interpolated", self.subject()))
    }

    /// The [text](Self::text) of a map's `key`, unless that is absent or empty.
    pub fn text_of(&self, key: &str) -> Result<Option<String>> {
        let text = self.get(key)?.map(|field| field.text()).transpose()?;
        Ok(text.filter(|text| !text.is_empty()))
    }

    /// The boolean of a map's `key`.
    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        let Some(field) = self.get(key)? else { return Ok(None) };
        match field.text()?.to_lowercase().as_str() {
            "true" | "yes" | "y" | "on" => Ok(Some(true)),
            "false" | "no" | "n" | "off" => Ok(Some(false)),
            other => Err(field.invalid(other, "write true or false")),
        }
    }

    fn subject(&self) -> String {
        let path = if self.path.is_empty() { "the file" } else { &self.path };
        format!("{}:{}: {}", self.project.file.display(), self.node.line, path.escape_debug())
    }

    /// An error whose `cause` continues a sentence that starts with this field's path.
    pub fn error(&self, cause: impl Display, remedy: impl Display) -> Report {
        miette!(help = remedy.to_string(), "{} {cause}", self.subject())
    }

    pub fn invalid(&self, text: &str, remedy: impl Display) -> Report {
        self.error(format!("cannot be {text:?}"), remedy)
    }

    fn not_a_map(&self) -> Report {
        self.error("is not a map", "write lines of `key: value`")
    }

    /// Tells the user what this field became. `what` continues a sentence, like an error's cause.
    pub fn note(&self, what: impl Display) {
        self.project.notes.borrow_mut().push(format!("{} {what}", self.path));
    }

    /// Tells the user that this field was left out, with all that it holds.
    pub fn leave_out(&self, why: impl Display) {
        self.push_left_out(&format!(": {why}"));
    }

    fn push_left_out(&self, suffix: &str) {
        self.project.notes.borrow_mut().push(format!("left out {}{suffix}", self.path));
        mark_read(self.node);
    }

    /// Leaves out each key below this field that nothing has read.
    pub fn leave_out_unread(&self) {
        match &self.node.value {
            Value::List(_) => self.items().iter().for_each(Self::leave_out_unread),
            Value::Map(map) => {
                for (key, node) in map {
                    let child = self.child(key, node);
                    match (node.is_read.get(), consequence(key)) {
                        (true, _) => child.leave_out_unread(),
                        (false, Some(why)) => child.leave_out(why),
                        (false, None) => child.push_left_out(""),
                    }
                }
            }
            Value::Null | Value::Text(_) => {}
        }
    }
}

fn mark_read(node: &Node) {
    node.is_read.set(true);
    match &node.value {
        Value::List(items) => items.iter().for_each(mark_read),
        Value::Map(map) => map.values().for_each(mark_read),
        Value::Null | Value::Text(_) => {}
    }
}

/// What a user should know about the loss of a key.
fn consequence(key: &str) -> Option<&'static str> {
    Some(match key {
        "networks" => "all guests are on one network, with NAT to the Internet",
        "container_name" | "hostname" => "a guest goes by its service's name",
        "expose" => "guests reach all of each other's ports",
        "healthcheck" => "no service waits for it to be healthy",
        "replicas" | "scale" => "a service is one guest",
        "tmpfs" => "all changes to the root are in RAM",
        "subpath" => "the whole partition is mounted",
        "extends" | "include" => MERGE_FIRST,
        _ if key.starts_with("x-") => "an extension counts only where an alias uses it",
        _ => return None,
    })
}
