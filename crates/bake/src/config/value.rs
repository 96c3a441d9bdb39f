//! Typed reading of TOML that keeps each value's span, for errors.

use std::ops::RangeInclusive;
use std::time::Duration;

use toml::de::{DeTable, DeValue};

use crate::error::{SourceSpan, Spanned, choose_from};
use crate::size::ParseSizeError;
use crate::{Error, Result, Size};

/// The keys that a table takes.
pub struct Keys {
    /// The table's name in messages.
    pub of: &'static str,
    pub known: &'static [&'static str],
    /// Pairs of another hypervisor's name for a key, and ours. They are only suggested, never
    /// accepted.
    pub synonyms: &'static [(&'static str, &'static str)],
}

impl Keys {
    fn check(&self, key: &str, span: &SourceSpan) -> Result<()> {
        let find = |list: &[(&str, &'static str)]| list.iter().find(|x| x.0 == key).map(|x| x.1);
        if !self.known.contains(&key) {
            let remedy = choose_from(find(self.synonyms).unwrap_or(key), self.known);
            return Err(span.error(format!("unknown key `{key}` in {}", self.of), remedy));
        }
        Ok(())
    }
}

/// A value under a key.
#[derive(Clone)]
pub struct Value<'a> {
    pub key: Spanned<&'a str>,
    pub span: SourceSpan,
    toml: &'a DeValue<'a>,
}

/// A table's values in the file's order.
pub struct Table<'a>(pub Vec<Value<'a>>);

impl<'a> Table<'a> {
    pub fn new(toml: &'a DeTable<'a>, file: &SourceSpan) -> Self {
        let mut values = Vec::from_iter(toml.iter().map(|(key, value)| Value {
            key: Spanned { value: key.get_ref().as_ref(), span: file.to(key.span()) },
            span: file.to(value.span()),
            toml: value.get_ref(),
        }));
        values.sort_by_key(|value| value.key.span.range.start);
        Self(values)
    }

    pub fn with_keys(self, keys: &Keys) -> Result<Self> {
        self.0.iter().try_for_each(|Value { key, .. }| keys.check(key.value, &key.span))?;
        Ok(self)
    }

    pub fn get(&self, key: &str) -> Option<&Value<'a>> {
        self.0.iter().find(|value| value.key.value == key)
    }

    /// Reads the value under `key`, if there is one.
    pub fn read<T>(&self, key: &str, read: impl Fn(&Value<'a>) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }
}

impl<'a> Value<'a> {
    /// An hour in seconds.
    pub const HOUR: u64 = 3600;

    pub fn spanned<T>(&self, value: T) -> Spanned<T> {
        Spanned { value, span: self.span.clone() }
    }

    pub fn is_table(&self) -> bool {
        self.toml.is_table()
    }

    /// Reads a table. `header` is an example of one, for the remedy.
    pub fn table(&self, header: &str) -> Result<Table<'a>> {
        let table = self.toml.as_table().ok_or_else(|| self.mistyped("a table", header))?;
        Ok(Table::new(table, &self.span))
    }

    /// The items of a list. Any other value is a list of one.
    pub fn list(&self, limit: usize) -> Result<Vec<Self>> {
        let item = |item: &'a toml::Spanned<DeValue<'a>>| Self {
            key: self.key.clone(),
            span: self.span.to(item.span()),
            toml: item.get_ref(),
        };
        let items: Vec<_> = match self.toml.as_array() {
            Some(items) => items.iter().map(item).collect(),
            None => vec![self.clone()],
        };
        match items.get(limit) {
            None => Ok(items),
            Some(extra) => Err(extra.span.error(
                format!("`{}` has {} items, and the limit is {limit}", self.key.value, items.len()),
                "remove some",
            )),
        }
    }

    pub fn string(&self) -> Result<&'a str> {
        self.toml.as_str().ok_or_else(|| self.mistyped("a string", "it in double quotes"))
    }

    /// A string, or a number or boolean as the file spells it.
    pub fn scalar_as_typed(&self) -> Result<&str> {
        match self.toml {
            DeValue::Integer(_) | DeValue::Float(_) | DeValue::Boolean(_) => {
                Ok(&self.span.file.inner()[self.span.range.clone()])
            }
            _ => self.string(),
        }
    }

    pub fn boolean(&self) -> Result<bool> {
        let mistyped = || self.mistyped("a boolean", "true or false, without quotes");
        self.toml.as_bool().ok_or_else(mistyped)
    }

    pub fn integer<T: TryFrom<usize>>(&self, range: RangeInclusive<usize>) -> Result<T> {
        let wanted = format!("a number from {} to {}", range.start(), range.end());
        let mistyped = || self.mistyped("an integer", &format!("{wanted}, without quotes"));
        let integer = self.toml.as_integer().ok_or_else(mistyped)?;
        let value = usize::from_str_radix(integer.as_str(), integer.radix()).ok();
        value.filter(|value| range.contains(value)).and_then(|v| v.try_into().ok()).ok_or_else(
            || {
                let cause = format!("`{}` cannot be {integer}", self.key.value);
                self.span.error(cause, format!("write {wanted}"))
            },
        )
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        let all = format!("one of \"{}\"", names.join("\", \""));
        let typed = self.toml.as_str().ok_or_else(|| self.mistyped("a string", &all))?;
        let chosen = choices.iter().find(|&&(name, _)| name.eq_ignore_ascii_case(typed));
        chosen.map(|&(_, value)| value).ok_or_else(|| {
            let cause = format!("`{}` cannot be \"{typed}\"", self.key.value);
            self.span.error(cause, choose_from(typed, &names))
        })
    }

    /// A size from one byte to `limit`.
    pub fn size(&self, limit: u64) -> Result<u64> {
        const EXAMPLES: &str = "a number and a unit in quotes, such as \"512M\" or \"1.5G\"";
        let text = match self.toml {
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => number.to_string(),
            DeValue::Float(number) => number.to_string(),
            _ => return Err(self.mistyped("a size", EXAMPLES)),
        };
        let key = self.key.value;
        let text = text.trim();
        let most = Size(limit);
        let (cause, remedy) = match Size::parse(text) {
            Ok(Size(bytes)) if (1..=limit).contains(&bytes) => return Ok(bytes),
            Ok(Size(0)) => (format!("`{key}` cannot be zero"), format!("write {EXAMPLES}")),
            Ok(_) => (format!("`{key}` is over the limit of {most}"), "ask for less".into()),
            Err(ParseSizeError::NoUnit) => (
                format!("`{key}` has no unit: {text} of what?"),
                format!("write \"{text}M\" for mebibytes or \"{text}G\" for gibibytes"),
            ),
            Err(ParseSizeError::Malformed) => {
                (format!("\"{text}\" is not a size"), format!("write {EXAMPLES}"))
            }
        };
        Err(self.span.error(cause, remedy))
    }

    /// Reads a duration of whole seconds, up to an hour.
    pub fn time(&self) -> Result<Duration> {
        self.time_within(0..=Self::HOUR)
    }

    /// Reads a duration of whole seconds within the range `seconds`.
    pub fn time_within(&self, seconds: RangeInclusive<u64>) -> Result<Duration> {
        self.read_time(&seconds, "")
    }

    /// As [`Self::time_within`], but `word` is also accepted and gives `None`.
    pub fn time_or(&self, word: &str, seconds: RangeInclusive<u64>) -> Result<Option<Duration>> {
        let is_none = self.toml.as_str().is_some_and(|typed| typed.eq_ignore_ascii_case(word));
        (!is_none).then(|| self.read_time(&seconds, &format!(", or \"{word}\""))).transpose()
    }

    fn read_time(&self, range: &RangeInclusive<u64>, or_else: &str) -> Result<Duration> {
        let (least, most) = (range.start(), range.end() / 60);
        let wanted = format!("a time such as \"30s\", from \"{least}s\" to \"{most}min\"{or_else}");
        let text = self.toml.as_str().ok_or_else(|| self.mistyped("a time", &wanted))?;
        let time = humantime::parse_duration(text.trim().trim_start_matches('+')).ok();
        time.filter(|time| time.subsec_nanos() == 0 && range.contains(&time.as_secs())).ok_or_else(
            || {
                let cause = format!("`{}` cannot be \"{text}\"", self.key.value);
                self.span.error(cause, format!("write {wanted}"))
            },
        )
    }

    fn mistyped(&self, wanted: &str, example: &str) -> Error {
        let key = self.key.value;
        let found = self.toml.type_str();
        self.span.error(
            format!("`{key}` must be {wanted}, not this {found}"),
            format!("write {example}"),
        )
    }
}
