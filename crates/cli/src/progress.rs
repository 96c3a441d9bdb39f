//! Progress of a long step: a spinner or bar on a terminal, and a plain line elsewhere.

use std::io::{self, IsTerminal};
use std::time::Duration;

use hardtack_bake::PackProgress;
use indicatif::{ProgressBar, ProgressStyle};

const TICK_INTERVAL: Duration = Duration::from_millis(100);
const WAITING: &str = "{spinner} {msg} ({elapsed})";
const COUNTING: &str = "{spinner} {msg} [{bar:30}] {bytes} of {total_bytes}";

/// A step in progress. Dropping it clears its line.
pub struct Step {
    verb: &'static str,
    bar: ProgressBar,
}

impl Step {
    pub fn begin(verb: &'static str, what: impl std::fmt::Display) -> Self {
        if !io::stderr().is_terminal() {
            eprintln!("{verb} {what}");
        }
        let bar = ProgressBar::new_spinner().with_style(style(WAITING));
        bar.set_message(format!("{verb} {what}"));
        bar.enable_steady_tick(TICK_INTERVAL);
        Self { verb, bar }
    }

    /// Shows that `done` of the `len` bytes of `what` have been processed.
    pub fn count(&self, what: &str, done: u64, len: u64) {
        if self.bar.length().is_none() {
            self.bar.set_style(style(COUNTING));
        }
        self.bar.set_message(format!("{} {what}", self.verb));
        self.bar.set_length(len);
        self.bar.set_position(done);
    }

    /// Prints a line above the bar.
    pub fn say(&self, line: &str) {
        self.bar.suspend(|| eprintln!("{line}"));
    }

    pub fn report(&self, progress: PackProgress) {
        self.count(progress.guest, progress.done, progress.len);
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("a valid template").progress_chars("=> ")
}
