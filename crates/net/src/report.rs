//! What the operator is told, and what is counted.

use core::fmt::{self, Write};
use core::time::Duration;

use hardtack_sync::Ring;
use hardtack_types::Instant;

/// How long one kind of drop at one place goes unmentioned after it was.
const QUIET: Duration = Duration::from_mins(10);

/// Host lines for the console, each whole and with its `\n`.
pub type Log = Ring<4096>;

/// A line that finds no room is lost.
pub fn say(log: &Log, text: fmt::Arguments) {
    let mut line = heapless::String::<256>::new();
    let _lost = writeln!(line, "{text}").is_err() || !log.push(line.as_bytes());
}

/// What became of the frames that came from one NIC, a guest's or the machine's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// All of them.
    pub frames: u64,
    /// Those that went the other way, to a guest.
    pub received: u64,
    /// Damaged, too long, or with offloads that make no sense.
    pub malformed: u64,
    /// From an address that is not the sender's, or of a kind that only a router may send.
    pub forged: u64,
    /// Not let through NAT.
    pub refused: u64,
    /// Beyond the sender's share of a queue or of broadcasts, or with no way onward.
    pub lost: u64,
}

pub fn count(counter: &mut u64) {
    *counter = counter.wrapping_add(1);
}

/// Keeps a flood of drops from becoming a flood of lines.
#[derive(Default)]
pub struct Mention(Instant);

impl Mention {
    pub fn is_due(&mut self, now: Instant) -> bool {
        let due = now >= self.0;
        if due {
            self.0 = now.after(QUIET);
        }
        due
    }
}
