//! The output buffer for the terminal, and the painter that updates the terminal's last row.
//!
//! The cursor moves left only by a carriage return followed by the prefix. So a guest's text cannot
//! land on the prefix, even if the terminal disagrees about widths or wrapping.

use core::fmt::{self, Write};
use core::mem;

use heapless::Deque;

use crate::spec::send;
use crate::style::Style;
use crate::{Slot, Terminal};

/// Enough for all that any one step of the console writes.
const CAPACITY: usize = 384;
const HOST_PREFIX: &str = "hardtack: ";

#[derive(Default)]
pub struct Output {
    queue: Deque<u8, CAPACITY>,
    /// The unfinished line that the cursor is in.
    open: Option<OpenLine>,
    /// Bytes queued since [`take_cost`](Self::take_cost).
    cost: usize,
}

#[derive(Clone, Copy)]
struct OpenLine {
    guest: usize,
    length: usize,
    caret: usize,
}

impl Write for Output {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(|byte| self.put_byte(byte));
        Ok(())
    }
}

impl Output {
    pub fn put_byte(&mut self, byte: u8) {
        let queued = self.queue.push_back(byte);
        debug_assert!(queued.is_ok());
        self.cost = self.cost.saturating_add(1);
    }

    pub fn put(&mut self, text: impl fmt::Display) {
        // `write_str` never fails.
        let _ = write!(self, "{text}");
    }

    /// Returns whether the terminal took everything.
    pub fn flush(&mut self, terminal: &mut impl Terminal) -> bool {
        while self.queue.front().is_some_and(|&byte| terminal.try_write(byte)) {
            self.queue.pop_front();
        }
        self.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn take_cost(&mut self) -> usize {
        mem::take(&mut self.cost)
    }

    pub fn shows(&self, guest: usize) -> bool {
        self.open.is_some_and(|shown| shown.guest == guest)
    }

    pub fn close_line(&mut self) {
        if self.open.take().is_some() {
            self.put(send::NEWLINE);
        }
    }

    pub fn begin_host_line(&mut self) {
        self.close_line();
        self.put(HOST_PREFIX);
    }

    pub fn host_line(&mut self, text: impl fmt::Display) {
        self.begin_host_line();
        self.put(format_args!("{text}{}", send::NEWLINE));
    }
}

/// How a line is painted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finish {
    /// It is complete: end it, and clear it in the slot.
    Ended,
    /// It may go on in place.
    Open,
    /// Without the prefix, for a guest that has the screen.
    Bare,
}

/// Brings the terminal up to date with a guest's line, a cell at a time. The line must not change
/// meanwhile.
pub struct Paint {
    pub guest: usize,
    finish: Finish,
    next: usize,
    end: usize,
    style: Style,
    /// The terminal shows cells beyond the line's end, or wider ones.
    erase: bool,
}

impl Paint {
    pub fn begin(output: &mut Output, guest: usize, slot: &mut Slot, finish: Finish) -> Self {
        let changed = slot.line.take_change();
        let end = slot.line.cells().len();
        let mut this = Self { guest, finish, next: 0, end, style: Style::PLAIN, erase: false };
        match output.open.take_if(|shown| shown.guest == guest) {
            Some(shown) => {
                this.erase = changed < shown.length;
                if changed >= shown.caret {
                    this.next = shown.caret;
                } else {
                    output.put('\r');
                    this.prefix(output, slot);
                }
            }
            None => {
                output.close_line();
                this.prefix(output, slot);
            }
        }
        this
    }

    fn prefix(&self, output: &mut Output, slot: &Slot) {
        if self.finish != Finish::Bare {
            output.put(format_args!("[{}] ", slot.name));
        }
    }

    /// Returns whether there is more to do.
    pub fn step(&mut self, output: &mut Output, slot: &mut Slot) -> bool {
        let line = &mut slot.line;
        let cell = line.cells().get(self.next).filter(|_| self.next < self.end);
        let style = cell.map_or(Style::PLAIN, |cell| cell.style);
        if mem::replace(&mut self.style, style) != style {
            output.put(style);
        }
        if let Some(cell) = cell {
            output.put(cell.character.unwrap_or(' '));
            self.next = self.next.saturating_add(1);
            return true;
        }
        if mem::take(&mut self.erase) {
            output.put(send::ERASE_LINE);
        }
        let (length, caret) = (line.cells().len(), line.caret());
        match self.finish {
            Finish::Ended => {
                output.put(send::NEWLINE);
                line.clear();
                slot.urgent = false;
            }
            _ if caret < self.end => {
                (self.next, self.end) = (0, caret);
                output.put('\r');
                self.prefix(output, slot);
                return true;
            }
            Finish::Open => output.open = Some(OpenLine { guest: self.guest, length, caret }),
            Finish::Bare => {}
        }
        false
    }
}
