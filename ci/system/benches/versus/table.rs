//! Turns the guests' output into the rows of the table.

use std::fmt;

use hardtack_system_tests::Machine;

pub const HEAD: &str =
    "| measure | unit | Hardtack | KVM | times better | bare |\n|---|---|--:|--:|--:|--:|";

/// What a guest prints after its last figure.
pub const DONE: &str = "all rows are done";

/// One measurement.
#[derive(Clone)]
pub struct Figure {
    pub name: String,
    pub value: u64,
    pub unit: String,
}

impl Figure {
    pub fn new(name: &str, value: u64, unit: &str) -> Self {
        Self { name: name.into(), value, unit: unit.into() }
    }

    /// Reads `NAME: VALUE UNIT`, after the guest's name if there is one.
    fn parse(line: &str) -> Option<Self> {
        let (name, rest) = line.rsplit("] ").next()?.split_once(": ")?;
        let (value, unit) = rest.split_once(' ').filter(|_| name != "hardtack")?;
        Some(Self::new(name, value.parse().ok()?, unit))
    }
}

/// Waits until `count` lines have `words` in them, and returns the figures up to the last of those.
pub fn figures(mut machine: Machine, words: &str, count: usize) -> Vec<Figure> {
    let last =
        |lines: &[String]| (0..lines.len()).filter(|&at| lines[at].contains(words)).nth(count - 1);
    machine.expect_lines(words, |lines| last(lines).is_some());
    let lines = &machine.lines()[..=last(machine.lines()).unwrap()];
    lines.iter().filter_map(|line| Figure::parse(line)).collect()
}

/// Each figure's median over several runs.
pub fn medians(runs: &[Vec<Figure>]) -> Vec<Figure> {
    let median = |first: &Figure| {
        let mut all = Vec::from_iter(runs.iter().flatten().filter(|it| it.name == first.name));
        all.sort_by_key(|figure| figure.value);
        all[all.len() / 2].clone()
    };
    runs.first().into_iter().flatten().map(median).collect()
}

pub struct Row {
    ours: Figure,
    kvm: Option<u64>,
    bare: Option<u64>,
}

/// A row for each of `ours`, with the others' figures of the same name.
pub fn rows(ours: Vec<Figure>, kvm: &[Figure], bare: &[Figure]) -> Vec<Row> {
    let row = |ours: Figure| {
        let find = |all: &[Figure]| all.iter().find(|it| it.name == ours.name).map(|it| it.value);
        Row { kvm: find(kvm), bare: find(bare), ours }
    };
    ours.into_iter().map(row).collect()
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Figure { name, value, unit } = &self.ours;
        // For a rate, higher is better.
        let power = if unit.ends_with("/s") { 1 } else { -1 };
        let ratio = self.kvm.map(|kvm| format!("{:.1}", (*value as f64 / kvm as f64).powi(power)));
        let [kvm, bare] = [self.kvm, self.bare].map(|value| value.map(|value| value.to_string()));
        let [kvm, ratio, bare] = [kvm, ratio, bare].map(Option::unwrap_or_default);
        write!(f, "| {name} | {unit} | {value} | {kvm} | {ratio} | {bare} |")
    }
}
