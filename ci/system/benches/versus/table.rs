//! Turns the figures into the table.

use std::fmt::{self, Write};

use crate::figure::{Figure, values};
use crate::host::Host;
use crate::rows::{EXIT_RATE, GROUPS, Group, Row, Target};

const HEAD: &str = "| measure | unit | direct | default | KVM | bare | times better than KVM \
                    | of bare | target |\n|---|---|--:|--:|--:|--:|--:|--:|---|\n";

/// The figures of each run, with its host.
pub struct Results(pub Vec<(Host, Vec<Figure>)>);

/// The samples of one row on one host.
#[derive(Clone, Copy)]
pub struct Cell {
    pub median: f64,
    /// The least and the greatest, if there are several.
    pub range: Option<(f64, f64)>,
}

/// A row's cells.
pub struct Cells {
    pub direct: Option<Cell>,
    pub default: Option<Cell>,
    /// The better of KVM's two set-ups.
    pub kvm: Option<Cell>,
    pub bare: Option<Cell>,
    /// The one that ratios and targets are about.
    pub subject: Option<Cell>,
}

impl Results {
    fn cell(&self, host: Host, name: &str) -> Option<Cell> {
        let runs = self.0.iter().filter(|(other, _)| *other == host);
        let mut samples = Vec::from_iter(runs.flat_map(|(_, figures)| values(figures, name)));
        samples.sort_by(f64::total_cmp);
        let median = *samples.get(samples.len() / 2)?;
        let range = (samples.len() > 1).then(|| (samples[0], samples[samples.len() - 1]));
        Some(Cell { median, range })
    }

    pub fn cells(&self, group: &Group, row: &Row) -> Cells {
        let cell = |host| self.cell(host, row.name).filter(|_| group.hosts.contains(&host));
        let better = |a: Cell, b: Cell| if times_better(row, a, b) >= 1.0 { a } else { b };
        Cells {
            direct: cell(Host::Direct),
            default: cell(Host::Default),
            kvm: [Host::Kvm, Host::KvmPm].into_iter().filter_map(cell).reduce(better),
            bare: cell(Host::Bare),
            subject: cell(group.hosts[0]),
        }
    }
}

fn times_better(row: &Row, this: Cell, other: Cell) -> f64 {
    if row.more_is_better() { this.median / other.median } else { other.median / this.median }
}

/// A whole number, but with a tenth where that shows.
pub fn number(value: f64) -> String {
    let tenths = format!("{value:.1}");
    if value < 100.0 && !tenths.ends_with(".0") { tenths } else { format!("{value:.0}") }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&number(self.median))?;
        let Some((least, most)) = self.range else { return Ok(()) };
        write!(f, " ±{:.0}%", 50.0 * (most - least) / self.median)
    }
}

/// A row's ratios, and the target's verdict on them.
struct Ratios {
    value: Option<f64>,
    times_kvm: Option<f64>,
    percent_of_bare: Option<f64>,
    times_above: Option<f64>,
}

impl Ratios {
    fn new(row: &Row, cells: &Cells, above: Option<Cell>) -> Self {
        let with = |other: Option<Cell>| cells.subject.zip(other);
        let quotient = |(this, other): (Cell, Cell)| this.median / other.median;
        Self {
            value: cells.subject.map(|cell| cell.median),
            times_kvm: with(cells.kvm).map(|(this, kvm)| times_better(row, this, kvm)),
            percent_of_bare: with(cells.bare).map(|pair| 100.0 * quotient(pair)),
            times_above: with(above).map(quotient),
        }
    }

    /// The target in words, in bold if it is missed.
    fn judge(&self, row: &Row, target: Target) -> String {
        let (words, is_missed) = match target {
            Target::AtMost(most) => (number(most), self.value.map(|it| it > most)),
            Target::TimesKvm(least) => (format!("{least}x"), self.times_kvm.map(|it| it < least)),
            Target::OfBare(percent) => {
                let is_worse = |it| if row.more_is_better() { it < percent } else { it > percent };
                (format!("{percent}%"), self.percent_of_bare.map(is_worse))
            }
            Target::Growth(most) => {
                // Counts repeat only to within a percent.
                let words = if most > 1.0 { "linear" } else { "flat" };
                (words.into(), self.times_above.map(|it| it > most * 1.01))
            }
            Target::Said(words) => (words.into(), None),
        };
        if is_missed == Some(true) { format!("**{words}**") } else { words }
    }
}

/// The rows that have any figure.
pub fn markdown(results: &Results) -> String {
    let mut table = String::from(HEAD);
    for group in &GROUPS {
        let (mut lines, mut above) = (String::new(), None);
        for row in group.rows {
            let cells = results.cells(group, row);
            let ratios = Ratios::new(row, &cells, above);
            above = cells.subject;
            let cells = [cells.direct, cells.default, cells.kvm, cells.bare];
            if cells.iter().all(Option::is_none) {
                continue;
            }
            let mut columns = Vec::from(cells.map(|cell| cell.map(|cell| cell.to_string())));
            columns.extend([
                ratios.times_kvm.filter(|_| row.unit != EXIT_RATE).map(|it| format!("{it:.1}")),
                ratios.percent_of_bare.map(|it| format!("{it:.0}%")),
                Some(
                    Vec::from_iter(row.targets.iter().map(|&it| ratios.judge(row, it))).join(", "),
                ),
            ]);
            let columns = Vec::from_iter(columns.into_iter().map(Option::unwrap_or_default));
            writeln!(lines, "| {} | {} | {} |", row.name, row.unit, columns.join(" | ")).unwrap();
        }
        if !lines.is_empty() {
            write!(table, "| **{}** |{}\n{lines}", group.title, " |".repeat(8)).unwrap();
        }
    }
    table.replace("|  ", "| ")
}
