//! Which test runs next on which CPU, and the results. Each test runs on one CPU after another.

use core::fmt;
use core::sync::atomic::{AtomicBool, Ordering};

use hardtack_sync::Lock;

use crate::catalog::{TESTS, Test};
use crate::verdict::{Text, Verdict};

/// The boot option that picks tests by name.
const CHOICE: &str = "selftest=";

/// A set of tests, with a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tests(u128);

impl Tests {
    pub const ALL: Self = Self(u128::MAX);

    /// The tests that the command line names, or all if it names none, less those that it names
    /// after a `-`. The error is a name that no test has.
    pub fn chosen(command_line: &str) -> Result<Self, &str> {
        let lists = command_line.split_ascii_whitespace().filter_map(|w| w.strip_prefix(CHOICE));
        let (mut wanted, mut unwanted) = (0, 0);
        for word in lists.flat_map(|list| list.split(',')) {
            let (set, name) = match word.strip_prefix('-') {
                Some(name) => (&mut unwanted, name),
                None => (&mut wanted, word),
            };
            *set |= 1 << TESTS.iter().position(|test| test.name == name).ok_or(name)?;
        }
        Ok(Self(if wanted == 0 { Self::ALL.0 } else { wanted } & !unwanted))
    }

    pub fn is_empty(self) -> bool {
        self.first().is_none()
    }

    fn first(self) -> Option<&'static Test> {
        const { assert!(TESTS.len() < u128::BITS as usize) };
        TESTS.get(self.0.trailing_zeros() as usize)
    }

    fn lowest(self) -> u128 {
        self.0 & self.0.wrapping_neg()
    }
}

impl fmt::Display for Tests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members = TESTS.iter().enumerate().filter(|(n, _)| self.0 >> n & 1 != 0);
        members.enumerate().try_for_each(|(nth, (_, test))| {
            write!(f, "{}{}", if nth == 0 { "" } else { ", " }, test.name)
        })
    }
}

/// Counts of runs: one test on one CPU.
#[derive(Clone, Copy, Default)]
struct Runs {
    passed: usize,
    skipped: usize,
    failed: usize,
}

#[derive(Default)]
pub struct Report {
    cpus: usize,
    /// The tests that have yet to finish. The first is the current one.
    left: Tests,
    /// The CPU whose turn it is.
    cpu: usize,
    current: Runs,
    why_skipped: Text,
    total: Runs,
    failures: Tests,
}

impl Report {
    /// The test that is due, if it is the turn of `cpu`.
    pub fn due(&self, cpu: usize) -> Option<&'static Test> {
        self.left.first().filter(|_| self.cpu == cpu)
    }

    pub fn is_complete(&self) -> bool {
        self.left.is_empty()
    }

    /// Records the current CPU's verdict, and moves on to the next CPU or test.
    pub fn record(&mut self, verdict: Verdict, mut say: impl FnMut(fmt::Arguments)) {
        let (name, cpu) = (self.left.first().map_or("", |test| test.name), self.cpu);
        for runs in [&mut self.current, &mut self.total] {
            let count = match verdict {
                Verdict::Passed => &mut runs.passed,
                Verdict::Skipped(_) => &mut runs.skipped,
                Verdict::Failed(_) => &mut runs.failed,
            };
            *count = count.saturating_add(1);
        }
        match verdict {
            Verdict::Passed => {}
            Verdict::Skipped(why) => self.why_skipped = why,
            Verdict::Failed(how) => {
                self.failures.0 |= self.left.lowest();
                say(format_args!("{name}: FAILED on CPU {cpu}: {how}"));
            }
        }
        self.cpu = cpu.saturating_add(1);
        if self.cpu < self.cpus {
            return;
        }
        let (why, cpus) = (&self.why_skipped, self.cpus);
        match core::mem::take(&mut self.current) {
            Runs { skipped: 0, failed: 0, .. } => say(format_args!("{name}: ok")),
            Runs { skipped: 0, .. } => {}
            Runs { passed: 0, failed: 0, .. } => say(format_args!("{name}: skipped: {why}")),
            Runs { skipped, .. } => {
                say(format_args!("{name}: skipped on {skipped} of {cpus} CPUs: {why}"));
            }
        }
        self.cpu = 0;
        self.left.0 ^= self.left.lowest();
    }

    /// The report's last lines.
    pub fn summarize(&self, mut say: impl FnMut(fmt::Arguments)) {
        let Runs { passed, skipped, failed } = self.total;
        say(format_args!("{skipped} skipped"));
        let ran = passed.saturating_add(failed);
        match failed {
            0 => say(format_args!("{passed} of {ran} ok")),
            _ => say(format_args!("{failed} of {ran} FAILED: {}", self.failures)),
        }
    }
}

/// What all CPUs share.
pub struct Progress {
    pub report: Lock<Report>,
    over: AtomicBool,
}

impl Progress {
    pub fn new(tests: Tests, cpus: usize) -> Self {
        Self {
            report: Lock::new(Report { cpus, left: tests, ..Report::default() }),
            over: false.into(),
        }
    }

    /// Tells every task to finish when it next runs.
    pub fn end(&self) {
        self.over.store(true, Ordering::Release);
    }

    pub fn is_over(&self) -> bool {
        self.over.load(Ordering::Acquire)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(tests: &str, verdicts: impl IntoIterator<Item = Verdict>) -> Vec<String> {
        let (progress, mut lines) = (Progress::new(Tests::chosen(tests).unwrap(), 2), Vec::new());
        let mut report = progress.report.lock();
        for (verdict, cpu) in verdicts.into_iter().zip([0, 1].into_iter().cycle()) {
            assert!(report.due(cpu).is_some() && report.due(1 - cpu).is_none());
            report.record(verdict, |line| lines.push(line.to_string()));
        }
        assert!(report.is_complete());
        report.summarize(|line| lines.push(line.to_string()));
        lines
    }

    #[test]
    fn a_skipped_run_is_never_ok() {
        let skipped = || Verdict::Skipped("why".try_into().unwrap());
        assert_eq!(
            report("selftest=cr4,cpuid", [skipped(), skipped(), skipped(), Verdict::Passed]),
            ["cpuid: skipped: why", "cr4: skipped on 1 of 2 CPUs: why", "3 skipped", "1 of 1 ok"]
        );
    }

    #[test]
    fn a_failure_is_named_twice() {
        let failed = Verdict::Failed("how".try_into().unwrap());
        assert_eq!(
            report(
                "selftest=cr4 selftest=cr8",
                [Verdict::Passed, failed, Verdict::Passed, Verdict::Passed]
            ),
            ["cr4: FAILED on CPU 1: how", "cr8: ok", "0 skipped", "1 of 4 FAILED: cr4"]
        );
    }

    #[test]
    fn a_minus_leaves_a_test_out() {
        assert!(Tests::chosen("selftest=-cpuid").unwrap().to_string().starts_with("port-io, "));
        assert_eq!(Tests::chosen("selftest=cr4,cr8,-cr4").unwrap().to_string(), "cr8");
        assert!(Tests::chosen("selftest=cr4,-cr4").unwrap().is_empty());
    }

    #[test]
    fn a_name_that_no_test_has_is_an_error() {
        assert_eq!(Tests::chosen("quiet selftest=cr4,cr5"), Err("cr5"));
        assert_eq!(Tests::chosen("quiet").unwrap().to_string().split(", ").count(), TESTS.len());
    }
}
