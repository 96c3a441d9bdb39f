//! Variables, and the Compose specification's interpolation of them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;

use hardtack_bake::Size;
use miette::{Report, Result, bail, miette};

use super::{MAX_DEPTH, MAX_EXPANDED};

/// Looks up a variable that is not among the [`Variables`]: one from earlier in an env file.
type Fallback<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Default)]
pub struct Variables {
    values: HashMap<OsString, OsString>,
    used: RefCell<BTreeSet<String>>,
    unset: RefCell<BTreeSet<String>>,
    /// The bytes that have been substituted.
    expanded: Cell<usize>,
}

impl Variables {
    pub fn new(environment: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        Self { values: environment.into_iter().collect(), ..Self::default() }
    }

    /// Adds the variables of `.env`, which the environment overrides.
    pub fn add_defaults(&mut self, defaults: impl IntoIterator<Item = (String, String)>) {
        for (name, value) in defaults {
            self.values.entry(name.into()).or_insert(value.into());
        }
    }

    /// The value of a setting, which does not go into the appliance file.
    pub fn peek(&self, name: &str) -> Option<&str> {
        self.values.get(&OsString::from(name))?.to_str()
    }

    /// A value for the appliance file.
    pub fn get(&self, name: &str) -> Result<Option<String>> {
        let Some(value) = self.values.get(&OsString::from(name)) else { return Ok(None) };
        let Some(value) = value.to_str() else {
            bail!(help = "set it to UTF-8 text", "the variable {name} is not UTF-8");
        };
        self.charge(value.len())?;
        self.used.borrow_mut().insert(name.into());
        Ok(Some(value.into()))
    }

    /// Counts `bytes` toward the limit on expansion.
    pub fn charge(&self, bytes: usize) -> Result<()> {
        self.expanded.update(|expanded| expanded + bytes);
        if self.expanded.get() > MAX_EXPANDED {
            let limit = Size(MAX_EXPANDED as u64);
            bail!(help = "move long values into files", "variables expand to over {limit}");
        }
        Ok(())
    }

    /// Names the variables that were unset, and those whose values were copied.
    pub fn notes(&self) -> Vec<String> {
        let unset = self.unset.take().into_iter();
        let unset =
            unset.map(|name| format!("the variable {name} is not set, and was taken as empty"));
        let used = Vec::from_iter(self.used.take()).join(", ");
        let copied = format!("the appliance file has values from the environment or .env: {used}");
        unset.chain((!used.is_empty()).then_some(copied)).collect()
    }

    pub fn interpolate(&self, text: &str, fallback: Fallback) -> Result<String> {
        Interpolation { variables: self, fallback }.expand(text, 0)
    }
}

struct Interpolation<'a> {
    variables: &'a Variables,
    fallback: Fallback<'a>,
}

impl Interpolation<'_> {
    fn expand(&self, mut text: &str, depth: usize) -> Result<String> {
        if depth > MAX_DEPTH {
            bail!(help = "flatten it", "`${{` nests over {MAX_DEPTH} deep");
        }
        let mut out = String::new();
        while let Some((before, after)) = text.split_once('$') {
            out += before;
            if let Some(braced) = after.strip_prefix('{') {
                let end = closing_brace(braced).ok_or_else(|| malformed("`${` has no `}`"))?;
                out += &self.substitute(&braced[..end], depth)?;
                text = &braced[end + 1..];
            } else if let end @ 1.. = name_len(after) {
                out += &self.substitute(&after[..end], depth)?;
                text = &after[end..];
            } else {
                out.push('$');
                text = after.strip_prefix('$').unwrap_or(after);
            }
        }
        Ok(out + text)
    }

    /// The value of `NAME`, or of an `expression` such as `NAME:-default`.
    fn substitute(&self, expression: &str, depth: usize) -> Result<String> {
        let unknown = || malformed(&format!("Compose has no `${{{}}}`", expression.escape_debug()));
        let (name, modifier) = expression.split_at(name_len(expression));
        if name.is_empty() {
            return Err(unknown());
        }
        let value = self.lookup(name)?;
        if modifier.is_empty() {
            if value.is_none() {
                self.variables.unset.borrow_mut().insert(name.into());
            }
            return Ok(value.unwrap_or_default());
        }
        // After a colon, an empty variable counts as unset.
        let (modifier, value) = match modifier.strip_prefix(':') {
            Some(modifier) => (modifier, value.filter(|value| !value.is_empty())),
            None => (modifier, value),
        };
        match (modifier.split_at_checked(1), value) {
            (Some(("-" | "?", _)), Some(value)) => Ok(value),
            (Some(("-", word)), None) | (Some(("+", word)), Some(_)) => {
                self.expand(word, depth + 1)
            }
            (Some(("+", _)), None) => Ok(String::new()),
            (Some(("?", word)), None) => {
                let colon = if word.is_empty() { "" } else { ": " };
                let (help, why) =
                    ("set it in the environment or in .env", self.expand(word, depth + 1)?);
                bail!(help = help, "the variable {name} is required{colon}{why}")
            }
            _ => Err(unknown()),
        }
    }

    fn lookup(&self, name: &str) -> Result<Option<String>> {
        if let Some(value) = self.variables.get(name)? {
            return Ok(Some(value));
        }
        let value = (self.fallback)(name);
        self.variables.charge(value.as_ref().map_or(0, String::len))?;
        Ok(value)
    }
}

fn malformed(cause: &str) -> Report {
    miette!(help = "write ${NAME} or ${NAME:-default}, or $$ for a dollar sign", "{cause}")
}

/// The length of the variable's name that `text` starts with, or 0.
fn name_len(text: &str) -> usize {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return 0;
    }
    text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())
}

/// The index of the first `}` that no `{` in `text` pairs with.
fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1;
    text.bytes().position(|byte| {
        open += i32::from(byte == b'{') - i32::from(byte == b'}');
        open == 0
    })
}
