//! Writes the appliance file.

use std::fmt;

use toml_writer::{ToTomlKey, ToTomlValue};

use super::service::Guest;

/// A list or table that would make a longer line gets a line for each item.
const WIDTH: usize = 100;

/// A TOML value. It displays in its inline form.
pub enum Toml {
    Text(String),
    Integer(u16),
    Boolean(bool),
    List(Vec<Toml>),
    Table(Vec<(String, Toml)>),
}

impl<T: Into<String>> From<T> for Toml {
    fn from(text: T) -> Self {
        Self::Text(text.into())
    }
}

impl Toml {
    pub fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    pub fn table(entries: impl IntoIterator<Item = (impl Into<String>, impl Into<Self>)>) -> Self {
        Self::Table(entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }

    pub fn unless_empty(self) -> Option<Self> {
        match &self {
            Self::List(items) if items.is_empty() => None,
            Self::Table(entries) if entries.is_empty() => None,
            _ => Some(self),
        }
    }
}

impl fmt::Display for Toml {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(&text.to_toml_value()),
            Self::Integer(number) => number.fmt(f),
            Self::Boolean(flag) => flag.fmt(f),
            Self::List(items) => {
                write!(f, "[{}]", Vec::from_iter(items.iter().map(Self::to_string)).join(", "))
            }
            Self::Table(entries) => write!(f, "{{ {} }}", pairs(entries).join(", ")),
        }
    }
}

fn pairs(entries: &[(String, Toml)]) -> Vec<String> {
    entries.iter().map(|(key, value)| format!("{} = {value}", key.to_toml_key())).collect()
}

/// Escapes control characters, which would end a comment or drive a terminal.
pub fn one_line(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}

fn comments(notes: &[String]) -> String {
    notes.iter().map(|note| format!("# {}\n", one_line(note))).collect()
}

pub fn appliance(compose_file: &str, notes: &[String], guests: &[Guest]) -> String {
    let head =
        include_str!("../../templates/compose.toml").replace("@FILE@", &one_line(compose_file));
    let notes = (!notes.is_empty()).then(|| comments(notes));
    let sections = [head].into_iter().chain(notes).chain(guests.iter().map(guest));
    Vec::from_iter(sections).join("\n")
}

fn guest(Guest { name, keys, forwards, notes }: &Guest) -> String {
    let header = format!("guests.{}", name.to_toml_key());
    let mut text = format!("[{header}]\n{}", comments(notes));
    let mut subtables = String::new();
    let forward = Toml::list(forwards.iter().map(ToString::to_string)).unless_empty();
    let keys = keys.iter().map(|(key, value)| (*key, value));
    for (key, value) in keys.chain(forward.as_ref().map(|forward| ("forward", forward))) {
        let line = format!("{key} = {value}");
        let fits = line.len() <= WIDTH && !line.contains('\n');
        match value {
            Toml::Table(entries) if !fits => {
                subtables += &format!("\n[{header}.{key}]\n{}\n", pairs(entries).join("\n"));
            }
            Toml::List(items) if !fits => {
                let items = String::from_iter(items.iter().map(|item| format!("    {item},\n")));
                text += &format!("{key} = [\n{items}]\n");
            }
            _ => text += &format!("{line}\n"),
        }
    }
    text + &subtables
}
