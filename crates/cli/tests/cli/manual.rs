//! The manual against the program. The system tests run its walk-throughs.

use std::fs;
use std::path::{Path, PathBuf};

use crate::shell::Shell;

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(checkout().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let top = ["README.md", "CONTRIBUTING.md"].map(|name| checkout().join(name));
    let pages = docs.chain(top).filter(|path| path.extension().is_some_and(|end| end == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(text: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn every_command_is_one_that_hardtack_takes() {
    let (shell, mut count) = (Shell::new(), 0);
    for (_, text) in pages() {
        for line in blocks(&text, "sh").flat_map(str::lines) {
            let command = line.strip_prefix("cargo ").unwrap_or(line);
            let Some(words) = command.strip_prefix("hardtack ") else { continue };
            let words = words.split(['#', '|', '>', '<']).next().unwrap().split(" -- ").next();
            // Help is printed only if every argument before it parses.
            shell.says(&format!("hardtack {} --help", words.unwrap()), &["Usage: hardtack"]);
            count += 1;
        }
    }
    assert!(count > 10, "only {count} commands were found");
}

#[test]
fn every_appliance_file_has_only_keys_and_values_that_the_builder_takes() {
    let (shell, mut count) = (Shell::new(), 0);
    for (path, text) in pages() {
        let has_table =
            |block: &&str| ["[host", "[guests", "[net"].iter().any(|t| block.contains(t));
        for block in blocks(&text, "toml").filter(has_table) {
            // An excerpt may lack a guest, or one that has a network.
            // The chosen one has none, which might need a driver guest to be fetched.
            let text = format!(
                "{block}\n[guests.another]\nkernel = 'k'\nnet = true\n[guests.chosen]\nkernel = 'k'\n"
            );
            fs::write(shell.0.path().join("manual.toml"), text).unwrap();
            let (_, said) = shell.run("hardtack fetch manual.toml --guests chosen");
            assert!(said.starts_with("nothing to fetch"), "in {}: {said}", path.display());
            count += 1;
        }
    }
    assert!(count > 5, "only {count} files were found");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = heading.chars().filter(|&c| c.is_alphanumeric() || " -_".contains(c));
        String::from_iter(kept).trim().to_lowercase().replace(' ', "-")
    };
    for (page, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let mut headings = text.lines().filter(|line| line.starts_with('#')).map(anchor);
            let leads = target.exists() && (heading.is_empty() || headings.any(|h| h == heading));
            assert!(leads, "{} links to {link}", page.display());
        }
    }
}

#[test]
fn the_librarys_code_is_that_of_the_example() {
    let read = |path: &str| fs::read_to_string(checkout().join(path)).unwrap();
    let files = ["main", "calls", "disk", "tally"];
    let example = files.map(|name| read(&format!("images/library/host/src/{name}.rs"))).concat();
    let pages = read("docs/library.md") + &read("docs/hypercalls.md");
    assert_eq!(blocks(&pages, "rust").count(), files.len());
    for block in blocks(&pages, "rust") {
        assert!(example.contains(block), "the example does not have:\n{block}");
    }
}
