//! Shows that a long step is alive: as a line that moves on a terminal, and elsewhere as a plain one.

use std::io::{self, IsTerminal};
use std::time::Duration;

use hardtack_bake::Packed;
use indicatif::{ProgressBar, ProgressStyle};

const TICK: Duration = Duration::from_millis(100);
const WAITING: &str = "{spinner} {msg} ({elapsed})";
const COUNTING: &str = "{spinner} {msg} [{bar:30}] {bytes} of {total_bytes}";

/// A step under way. Its line goes when it is dropped.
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
        bar.enable_steady_tick(TICK);
        Self { verb, bar }
    }

    /// It has come so far through the bytes of `what`.
    pub fn count(&self, what: &str, done: u64, len: u64) {
        if self.bar.length().is_none() {
            self.bar.set_style(style(COUNTING));
        }
        self.bar.set_message(format!("{} {what}", self.verb));
        self.bar.set_length(len);
        self.bar.set_position(done);
    }

    pub fn packed(&self, packed: Packed) {
        self.count(packed.guest, packed.done, packed.len);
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
