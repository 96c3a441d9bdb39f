//! Env files, in Compose's dialect: `.env`, and those that `env_file` names.

use std::path::Path;

use indexmap::IndexMap;
use miette::{Result, WrapErr, bail};

use super::read_text;
use super::variables::Variables;

pub type Env = IndexMap<String, String>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Compose,
    /// As for `docker run --env-file`: no quotes, interpolation or comments after a value.
    Raw,
}

/// Adds a file's variables to `env`.
pub fn read(path: &Path, format: Format, variables: &Variables, env: &mut Env) -> Result<()> {
    let text = read_text(path)?;
    variables.charge(text.len())?;
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let line = || text[..text.len() - rest.len()].matches('\n').count() + 1;
        rest = statement(rest, format, variables, env)
            .wrap_err_with(|| format!("{}:{}: cannot read this line", path.display(), line()))?
            .trim_start();
    }
    Ok(())
}

/// Reads the comment or variable that `text` starts with, and returns what follows it.
fn statement<'a>(
    text: &'a str,
    format: Format,
    variables: &Variables,
    env: &mut Env,
) -> Result<&'a str> {
    if text.starts_with('#') {
        return Ok(split_line(text).1);
    }
    let (name, rest) = text.split_at(text.find(['=', ':', '\n']).unwrap_or(text.len()));
    let name = name.strip_prefix("export ").unwrap_or(name).trim();
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_.-[]".contains(c)) {
        bail!(help = "write NAME=VALUE", "it does not start with a variable's name");
    }
    let Some(rest) = rest.strip_prefix(['=', ':']) else {
        env.extend(variables.get(name)?.map(|value| (name.into(), value)));
        return Ok(rest);
    };
    let interpolate = |text: &str| variables.interpolate(text, &|name| env.get(name).cloned());
    let start = rest.trim_start_matches([' ', '\t']);
    let (value, rest) = if format == Format::Raw {
        let (line, next_line) = split_line(rest);
        (line.into(), next_line)
    } else if let Some(quoted) = start.strip_prefix('\'') {
        unquote(quoted, '\'')?
    } else if let Some(quoted) = start.strip_prefix('"') {
        let (value, rest) = unquote(quoted, '"')?;
        (interpolate(&value)?, rest)
    } else {
        let (line, next_line) = split_line(start);
        let value = line.split_once(" #").map_or(line, |(value, _)| value);
        (interpolate(value.trim_end())?, next_line)
    };
    env.insert(name.into(), value);
    Ok(rest)
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// The text up to the closing `quote`, with its escapes decoded, and what follows the quote.
fn unquote(text: &str, quote: char) -> Result<(String, &str)> {
    let (mut value, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next() {
        if c == quote {
            return Ok((value, chars.as_str()));
        } else if c != '\\' {
            value.push(c);
            continue;
        }
        match (quote, chars.next()) {
            (_, None) => break,
            (_, Some(c)) if c == quote => value.push(c),
            ('"', Some('\\')) => value.push('\\'),
            ('"', Some('n')) => value.push('\n'),
            ('"', Some('r')) => value.push('\r'),
            ('"', Some('t')) => value.push('\t'),
            // Interpolation comes next, and makes this one dollar sign.
            ('"', Some('$')) => value.push_str("$$"),
            (_, Some(c)) => value.extend(['\\', c]),
        }
    }
    bail!(help = format!("end the value with {quote}"), "its quote is never closed")
}
