//! What the console keeps about each guest, and the order in which it reads that guest's rings.

use core::time::Duration;

use hardtack_types::Instant;

use crate::Channels;
use crate::detector::FullScreenDetector;
use crate::escape::{Event, Parser};
use crate::line::Line;
use crate::style::Style;

const NAME_LIMIT: usize = 64;
/// An unfinished line is shown after this much silence.
const IDLE_TIMEOUT: Duration = Duration::from_millis(50);
/// One that keeps changing, like a progress bar, is shown after this long.
const MAX_DELAY: Duration = Duration::from_secs(1);
/// The rate limit for reports of dropped bytes.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// The console's state for one guest: a little over 4 KiB, with no pointers.
#[derive(Default)]
pub struct Slot {
    pub(crate) name: heapless::String<NAME_LIMIT>,
    pub(crate) line: Line,
    pub(crate) detector: FullScreenDetector,
    pub(crate) lost_output: DropCounter,
    pub(crate) lost_input: DropCounter,
    /// The guest's next line is the echo of a key, or was asked for, so it is shown without delay.
    pub(crate) urgent: bool,
    /// The bytes that the guest has sent to the terminal beyond its quantum.
    pub(crate) debt: usize,
    parser: Parser,
    /// A byte that has left the ring and is not yet parsed.
    held: Option<u8>,
    /// How many bytes have ever been parsed.
    parsed: u64,
    last_byte: Instant,
    /// When the line began to differ from what the terminal shows.
    changed_at: Instant,
}

pub(crate) enum Next {
    /// A byte was parsed, which may have completed something.
    Parsed(Option<Event>),
    Notice,
    Nothing,
}

impl Slot {
    /// For a guest called `name`, of which 64 bytes are kept.
    pub fn new(name: &str) -> Self {
        let name = name.get(..name.floor_char_boundary(NAME_LIMIT)).unwrap_or_default();
        Self { name: name.try_into().unwrap_or_default(), ..Self::default() }
    }

    pub(crate) fn next(&mut self, now: Instant, guest: usize, rings: &mut impl Channels) -> Next {
        // The byte comes first: a notice that was posted before it is then sure to be seen.
        self.has_output(guest, rings);
        if let Some(after) = rings.notice_after(guest)
            && (after <= self.parsed || !self.has_output(guest, rings))
        {
            return Next::Notice;
        }
        if self.held.is_none() {
            return Next::Nothing;
        }
        if !self.line.is_changed() {
            self.changed_at = now;
        }
        self.last_byte = now;
        let event = self.parser.feed(&mut self.held);
        self.parsed = self.parsed.saturating_add(self.held.is_none().into());
        Next::Parsed(event)
    }

    pub(crate) fn has_output(&mut self, guest: usize, rings: &mut impl Channels) -> bool {
        self.held = self.held.or_else(|| rings.output(guest));
        self.held.is_some()
    }

    /// When the guest counts as silent, if no more comes.
    pub(crate) fn silent_at(&self) -> Instant {
        self.last_byte.after(IDLE_TIMEOUT)
    }

    /// When the unfinished line is due on the terminal, if no more comes.
    pub(crate) fn line_due(&self) -> Instant {
        if self.urgent {
            Instant::ZERO
        } else {
            self.silent_at().min(self.changed_at.after(MAX_DELAY))
        }
    }

    pub(crate) fn show_again(&mut self) {
        self.line.touch();
        self.urgent = true;
    }

    /// Forgets all that the guest's last run did to its terminal, except for the line's text.
    pub(crate) fn reset(&mut self) {
        self.parser = Parser::default();
        self.detector = FullScreenDetector::default();
        self.line.pen = Style::PLAIN;
        self.urgent = false;
    }
}

/// Dropped bytes, and how many of them the operator has been told of.
#[derive(Default)]
pub(crate) struct DropCounter {
    pub total: u64,
    reported: u64,
    due: Option<Instant>,
}

impl DropCounter {
    pub fn is_reported(&self) -> bool {
        self.total <= self.reported
    }

    /// When to report, unless there is cause to do it sooner.
    pub fn due(&mut self, now: Instant) -> Instant {
        if self.is_reported() {
            Instant::NEVER
        } else {
            *self.due.get_or_insert(now.after(REPORT_INTERVAL))
        }
    }

    pub fn take(&mut self) -> u64 {
        self.due = None;
        self.total.saturating_sub(core::mem::replace(&mut self.reported, self.total))
    }
}
