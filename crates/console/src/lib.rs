//! Shares one serial terminal among the guests: their lines under their names, the keyboard for one
//! of them, and the whole screen for that one's full-screen programs.
//!
//! A [`Console`] is a state machine that the console service polls. It has no clock and reaches the
//! guests and the terminal only through [`Channels`] and [`Terminal`]. No guest output passes
//! through raw: it is parsed, and what is allowed is generated again.
//!
//! ```
//! use hardtack_console::{Channels, Console, Slot, Terminal, Wake};
//! use hardtack_types::Instant;
//!
//! struct Guest(std::str::Bytes<'static>);
//! impl Channels for Guest {
//!     fn output(&mut self, _: usize) -> Option<u8> { self.0.next() }
//!     fn dropped(&mut self, _: usize) -> u64 { 0 }
//!     fn notice_after(&mut self, _: usize) -> Option<u64> { None }
//!     fn notice(&mut self, _: usize) -> Option<u8> { None }
//!     fn input(&mut self, _: usize, _: u8) -> bool { true }
//! }
//!
//! struct Capture(Vec<u8>);
//! impl Terminal for Capture {
//!     fn try_write(&mut self, byte: u8) -> bool { self.0.push(byte); true }
//!     fn read(&mut self) -> Option<u8> { None }
//! }
//!
//! let mut slots = [Slot::new("web")];
//! let mut guest = Guest("\x1b]0;title\x07hello\n".bytes());
//! let mut capture = Capture(Vec::new());
//! let wake = Console::new(&mut slots).poll(Instant::ZERO, &mut guest, &mut capture);
//! assert_eq!(capture.0, b"[web] hello\r\n");
//! assert_eq!(wake, Wake::OnData);
//! ```

#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

mod console;
mod detector;
mod escape;
mod grid;
mod keyboard;
mod line;
mod output;
mod screen;
mod slot;
mod spec;
mod style;

use core::fmt;

pub use console::Console;
pub use grid::Grid;
use hardtack_types::Instant;
pub use line::LINE_LIMIT;
pub use slot::Slot;

/// The rings between the console and the guests. `guest` indexes the console's slots.
pub trait Channels {
    /// Takes the next byte of the guest's output.
    fn output(&mut self, guest: usize) -> Option<u8>;

    /// How many bytes of output have ever been dropped because the guest's ring was full.
    fn dropped(&mut self, guest: usize) -> u64;

    /// If a notice about the guest is waiting: how many bytes of output had ever been queued, over
    /// all the guest's runs and not counting dropped ones, when the oldest was posted.
    ///
    /// A notice is a host line that marks a start or a stop. The guest's unfinished line, colours
    /// and full-screen mode end there.
    fn notice_after(&mut self, guest: usize) -> Option<u64>;

    /// Takes the next byte of the oldest notice. Once [`notice_after`](Self::notice_after) has told
    /// of it, all of it must be there, up to its `\n`.
    fn notice(&mut self, guest: usize) -> Option<u8>;

    /// Whether the host's log has a whole line waiting. It interrupts a full-screen guest, and
    /// leaves each guest's line and colours as they are. Internal to Hardtack's crates.
    #[doc(hidden)]
    fn has_host_log(&mut self) -> bool {
        false
    }

    /// Takes the next byte of the host's log. Internal to Hardtack's crates.
    #[doc(hidden)]
    fn host_log(&mut self) -> Option<u8> {
        None
    }

    /// Gives the guest a typed byte, unless its ring is full.
    fn input(&mut self, guest: usize, byte: u8) -> bool;

    /// Writes a row of the status of a guest, or of the machine, which comes first. Writing nothing
    /// says that there are no more.
    fn status(
        &mut self,
        _guest: Option<usize>,
        _row: usize,
        _out: &mut dyn fmt::Write,
    ) -> fmt::Result {
        Ok(())
    }
}

/// The operator's terminal. Neither call waits.
pub trait Terminal {
    /// Sends a byte, unless there is no room.
    fn try_write(&mut self, byte: u8) -> bool;

    /// Takes the next typed byte.
    fn read(&mut self) -> Option<u8>;
}

/// When [`Console::poll`] next needs to run. New output, a notice or a key always calls for it too,
/// and polling early is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// At once: it stopped only to keep the call short.
    Now,
    /// When the terminal has room.
    OnRoom,
    /// At this instant.
    At(Instant),
    /// Only for new data.
    OnData,
}
