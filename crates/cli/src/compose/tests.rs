//! Properties of the parsers, on seeded input. tests/cli/compose.rs has the examples.

use std::fs;
use std::path::Path;

use hardtack_harness::{Input, check};
use serde_json::json;
use tempfile::TempDir;

use super::{Project, Result, Variables};

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "ports", "volumes", "environment", "command", "depends_on", "links", "restart", "mem_limit",
    "cpus", "healthcheck", "secrets", "profiles", "deploy", "build", "<<", "x-y",
];
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "a", "b", "A", "=", "80", "0", "1.5", "g", "99999999999", ":", ": ", "-", "- ", "/", "/udp",
    "./", "..", "ro", "::1", "$", "${", "${A", ":-", "?", "+", "{", "}", "[", "]", ",", "'", "\"",
    "\\", " ", "#", "&a ", "*a", "!reset ", "~", "\n", "\n      ", "\t", "\r", "é", "\u{1b}",
    "\u{7f}", "'''", "\"\"\"",
];

fn soup(input: &mut Input, most: usize) -> String {
    (0..input.below(most)).map(|_| input.pick(WORDS)).collect()
}

/// Converts `text` with no variables set. Whatever is accepted must give valid TOML.
fn convert(folder: &Path, text: &str) -> Result<toml::Table> {
    let project = Project::new(&folder.join("compose.yaml"), folder, Variables::default())?;
    let appliance = project.convert(text)?.appliance;
    Ok(appliance.parse().unwrap_or_else(|error| panic!("{error} in\n{appliance}")))
}

#[test]
fn any_compose_file_is_converted_or_refused() {
    let folder = TempDir::new().unwrap();
    let harness = |input: &mut Input| {
        let mut text = String::from("services:\n  b: {image: b}\n  a:\n    image: a\n");
        for _ in 0..=input.below(2) {
            let (key, value) = (input.pick(KEYS), soup(input, 8));
            let value = if input.flag() { json!([value]).to_string() } else { value };
            text += &format!("    {key}: {value}\n");
        }
        let is_converted = convert(folder.path(), &text).is_ok();
        input.reach("converted", is_converted);
        input.reach("refused", !is_converted);
    };
    check(harness, 5000, &["converted", "refused"]);
}

#[test]
fn any_env_file_is_read_or_refused() {
    let folder = TempDir::new().unwrap();
    let harness = |input: &mut Input| {
        fs::write(folder.path().join("env"), format!("A={}", soup(input, 12))).unwrap();
        let result = convert(folder.path(), "services: {a: {image: a, env_file: env}}");
        input.reach("refused", result.is_err());
        input.reach("read", result.is_ok_and(|toml| toml["guests"]["a"]["env"]["A"].is_str()));
    };
    check(harness, 2000, &["read", "refused"]);
}

#[test]
fn text_reaches_the_appliance_file_unchanged() {
    let folder = TempDir::new().unwrap();
    let harness = |input: &mut Input| {
        let (name, text) = (format!("N{}", soup(input, 6).replace('=', "")), soup(input, 60));
        let typed = text.replace('$', "$$");
        let env = json!({&name: typed});
        let service = json!({"image": "a", "command": [typed], "environment": env, &name: 0});
        // JSON is YAML, except that it leaves DEL unescaped.
        let yaml = json!({"services": {"a": service}}).to_string().replace('\x7f', r"\x7f");
        let toml = convert(folder.path(), &yaml).unwrap();
        assert_eq!(toml["guests"]["a"]["command"][0].as_str(), Some(&*text));
        assert_eq!(toml["guests"]["a"]["env"][&name].as_str(), Some(&*text));
    };
    check(harness, 1000, &[]);
}
