//! Promises about how the host's source is arranged.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use hardtack_system_tests::checkout;

/// A module's path from its crate's root.
type Module = Vec<String>;

/// The text of each file under `folder`, without comments and unit tests.
fn read(folder: &Path, parent: &Module, all: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let is_parent = matches!(name, "mod" | "lib");
        let module = [parent, &Vec::from_iter((!is_parent).then(|| name.into()))[..]].concat();
        if path.is_dir() && name != "tests" {
            read(&path, &module, all);
        } else if path.extension().is_some_and(|end| end == "rs") && name != "tests" {
            let text = fs::read_to_string(path).unwrap();
            let is_code =
                |line: &&str| !line.trim().starts_with("//") && !line.starts_with("pub(in");
            let opens_tests = |line: &&str| {
                line.ends_with('{') && text.contains(&format!("#[cfg(test)]\n{line}"))
            };
            all.insert(
                module,
                text.lines().take_while(|line| !opens_tests(line)).filter(is_code).collect(),
            );
        }
    }
}

/// The paths at the start of `text`, which may have a list in braces: `a::{b, c::D}`.
fn paths(text: &str) -> Vec<Vec<&str>> {
    let is_path = |c: char| c.is_alphanumeric() || "_:".contains(c);
    let (stem, rest) = text.split_at(text.find(|c| !is_path(c)).unwrap_or(text.len()));
    let stem = Vec::from_iter(stem.split("::").filter(|part| !part.is_empty()));
    match rest.strip_prefix('{').and_then(|list| list.split('}').next()) {
        Some(list) => {
            let ends = list.split(',').map(str::trim).filter(|end| !end.is_empty()).flat_map(paths);
            ends.map(|end| [&stem[..], &end].concat()).collect()
        }
        None => vec![stem],
    }
}

/// Which of a folder's files and subfolders import which, and which import the folder's own file.
fn imports(modules: &BTreeMap<Module, String>) -> BTreeSet<(Module, Module)> {
    let mut edges = BTreeSet::new();
    for (from, text) in modules.iter().filter(|(from, _)| !from.is_empty()) {
        for (start, base) in [("crate::", &[][..]), ("super::", &from[..from.len() - 1])] {
            for path in text.split(start).skip(1).flat_map(paths) {
                let mut to = [base, &Vec::from_iter(path.into_iter().map(String::from))].concat();
                while !modules.contains_key(&to) {
                    to.pop();
                }
                let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
                let cut = |module: &Module| module.iter().take(shared + 1).cloned().collect();
                edges.insert((cut(from), cut(&to)));
            }
        }
        // A folder's own file declares this one.
        edges.insert((from[..from.len() - 1].into(), from.clone()));
    }
    edges.into_iter().filter(|(from, to)| from != to).collect()
}

#[test]
fn no_files_of_the_middle_crates_import_each_other_in_a_circle() {
    for name in ["boot", "platform", "host", "vmm"] {
        let mut modules = BTreeMap::new();
        read(&checkout().join("crates").join(name).join("src"), &vec![], &mut modules);
        let mut edges = imports(&modules);
        assert!(edges.len() > modules.len(), "the imports of {name} were not understood");
        // What is left, once each module that leads nowhere or that nothing leads to is dropped.
        for _ in 0..modules.len() {
            let (sources, targets): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
            edges.retain(|(from, to)| sources.contains(to) && targets.contains(from));
        }
        assert!(edges.is_empty(), "in {name}: {edges:?}");
    }
}
