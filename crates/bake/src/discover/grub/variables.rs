//! The values of GRUB's variables, as far as they can be known before it runs.

use std::collections::HashMap;
use std::{iter, mem};

/// A value that cannot be known is stored as its cause between two of these characters. So any
/// string that is built from it is unknown too.
const UNKNOWN: char = '\u{fffc}';
const MAX_COMMAND_LEN: usize = 1 << 14;

/// A placeholder for a value that depends on `cause`.
pub fn unknown(cause: &str) -> String {
    format!("{UNKNOWN}{}{UNKNOWN}", String::from_iter(cause.replace(UNKNOWN, "").chars().take(200)))
}

/// What `text` depends on, if it contains an unknown value.
pub fn unknown_cause(text: &str) -> Option<&str> {
    text.split(UNKNOWN).nth(1)
}

#[derive(Default)]
pub struct Variables(HashMap<String, String>);

impl Variables {
    /// A variable's value, which is empty if it is not set.
    pub fn get(&self, name: &str) -> &str {
        self.lookup(name).unwrap_or_default()
    }

    fn lookup(&self, name: &str) -> Option<&str> {
        match name {
            // Scripts test these only to suit older GRUBs.
            _ if name.starts_with("feature_") => Some("y"),
            // Ubuntu sets this by the graphics card, and a guest has none.
            "vt_handoff" => Some(""),
            _ => self.0.get(name).map(String::as_str),
        }
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.into(), value.into());
    }

    /// Expands a command into its words, and also returns the unset variables in it. Outside quotes
    /// a variable is split at its spaces, but not in an assignment.
    pub fn expand(&self, command: &str) -> (Vec<String>, Vec<String>) {
        let first = command.strip_prefix("set ").unwrap_or(command).split_whitespace().next();
        let assigns = first.is_some_and(|word| word.contains('='));
        let mut words = Vec::new();
        let mut missing = Vec::new();
        let mut word = None::<String>;
        let mut chars = command.chars().peekable();
        let mut quote = None;
        let mut len = 0;
        while let Some(c) = chars.next() {
            let literal = match (c, quote) {
                _ if quote == Some(c) => {
                    quote = None;
                    None
                }
                ('"' | '\'', None) => {
                    quote = Some(c);
                    None
                }
                (_, Some('\'')) => Some(c),
                ('\\', None) => chars.next(),
                ('\\', _) => chars.next_if(|&c| "$\"\\".contains(c)).or(Some(c)),
                // This marks a string for translation.
                ('$', None) if chars.peek() == Some(&'"') => None,
                ('$', _) => {
                    let is_braced = chars.next_if_eq(&'{').is_some();
                    let letter =
                        || chars.next_if(|&c| c.is_ascii_alphanumeric() || "_?".contains(c));
                    let name = String::from_iter(iter::from_fn(letter));
                    chars.next_if(|&c| is_braced && c == '}');
                    let value = self.get(&name);
                    missing.extend(self.lookup(&name).is_none().then_some(name));
                    len += value.len();
                    if len > MAX_COMMAND_LEN {
                        word.get_or_insert_default().push_str(&unknown("a very long command"));
                        break;
                    }
                    let is_whole = quote.is_some() || assigns || unknown_cause(value).is_some();
                    for c in value.chars() {
                        match c.is_ascii_whitespace() && !is_whole {
                            true => words.extend(word.take()),
                            false => word.get_or_insert_default().push(c),
                        }
                    }
                    continue;
                }
                (' ' | '\t', None) => {
                    words.extend(word.take());
                    continue;
                }
                _ => Some(c),
            };
            word.get_or_insert_default().extend(literal);
        }
        words.extend(word);
        (words, missing)
    }
}

/// The names and values of an environment block, in which a backslash escapes a line's end.
pub fn environment_block(text: &str) -> Vec<(String, String)> {
    let mut lines = Vec::new();
    let mut line = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            '\n' => lines.push(mem::take(&mut line)),
            '\\' => line.extend(chars.next()),
            _ => line.push(c),
        }
    }
    let lines = lines.iter().chain([&line]).filter(|line| !line.starts_with('#'));
    let pairs = lines.filter_map(|line| line.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}
