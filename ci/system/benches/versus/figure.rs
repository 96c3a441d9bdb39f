//! Measurements, as guests print them and as they are kept between runs.

use std::path::PathBuf;
use std::{fs, io};

use hardtack_system_tests::{Machine, target};

use crate::host::Host;

/// What a guest prints after its last figure.
pub const DONE: &str = "all rows are done";

/// One sample. Those of one name and host make a cell of the table.
#[derive(Clone)]
pub struct Figure {
    pub name: String,
    pub value: f64,
}

impl Figure {
    pub fn new(name: &str, value: f64) -> Self {
        Self { name: name.into(), value }
    }

    /// Reads `NAME: VALUE UNIT`, after the guest's name if there is one. KiB/s become MiB/s.
    pub fn parse(line: &str) -> Option<Self> {
        let (name, rest) = line.rsplit("] ").next()?.split_once(": ")?;
        let (value, unit) = rest.split_once(' ').filter(|_| name != "hardtack")?;
        let divisor = if unit == "KiB/s" { 1024.0 } else { 1.0 };
        Some(Self::new(name, value.parse::<f64>().ok()? / divisor))
    }
}

/// Waits until `count` lines have `words` in them, and returns the figures up to the last of those.
pub fn figures(machine: &mut Machine, words: &str, count: usize) -> Vec<Figure> {
    let last =
        |lines: &[String]| (0..lines.len()).filter(|&at| lines[at].contains(words)).nth(count - 1);
    machine.expect_lines(words, |lines| last(lines).is_some());
    let lines = &machine.lines()[..=last(machine.lines()).unwrap()];
    lines.iter().filter_map(|line| Figure::parse(line)).collect()
}

/// The values of the figures with this name.
pub fn values<'a>(figures: &'a [Figure], name: &'a str) -> impl Iterator<Item = f64> + 'a {
    figures.iter().filter(move |figure| figure.name == name).map(|figure| figure.value)
}

/// The file that keeps a part's figures for one host: on each line a value, a tab and a name.
pub struct Kept(PathBuf);

impl Kept {
    pub fn new(part: &str, host: Host) -> Self {
        Self(target().join(format!("bench/{part}.{}.tsv", host.name())))
    }

    pub fn remove(&self) {
        if let Err(error) = fs::remove_file(&self.0) {
            assert_eq!(error.kind(), io::ErrorKind::NotFound, "{}", self.0.display());
        }
    }

    pub fn write(&self, figures: &[Figure]) {
        let lines = figures.iter().map(|Figure { name, value }| format!("{value}\t{name}\n"));
        fs::create_dir_all(self.0.parent().unwrap()).unwrap();
        fs::write(&self.0, String::from_iter(lines)).unwrap();
    }

    pub fn read(&self) -> Option<Vec<Figure>> {
        let parse = |line: &str| {
            let (value, name) = line.split_once('\t')?;
            Some(Figure::new(name, value.parse().ok()?))
        };
        fs::read_to_string(&self.0).ok()?.lines().map(parse).collect()
    }
}
