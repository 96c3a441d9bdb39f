//! Tells from a guest's output when a full-screen program starts and ends.
//!
//! On a VT100 or VT220 nothing announces either, so these rules follow what vim, less, top,
//! BusyBox's applets, readline, systemd and agetty send.

use core::ops::RangeInclusive;

use crate::escape::{Csi, Event};
use crate::spec::control::LF;
use crate::spec::{ROWS, csi, esc, mode};

/// How many lines one frame of a program like `top` may have.
const FRAME: RangeInclusive<u16> = 3..=100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cue {
    /// A program that the operator started needs the screen.
    Take,
    /// No program needs it now.
    Release,
}

/// What a guest has set that matters once it has the screen.
#[derive(Clone, Copy, Default)]
pub struct Modes {
    pub alternate: bool,
    pub cursor_keys: bool,
    pub keypad: bool,
    pub cursor_hidden: bool,
    pub line_drawing: bool,
}

#[derive(Default)]
pub struct Drawing {
    pub modes: Modes,
    /// The operator has typed to the guest since the last chord.
    armed: bool,
    /// Line feeds since the last key, unless the guest has reset its terminal since.
    since_key: Option<u16>,
    /// Line feeds since the cursor went home, unless a key or a reset has come since.
    since_home: Option<u16>,
    /// Line feeds since the cursor was last placed.
    since_placed: u16,
    /// The cursor's row, counted from 1, and the lowest that it was ever placed in.
    row: u16,
    lowest: u16,
    /// The guest has scrolled or prompted since it last placed the cursor.
    plain: bool,
}

impl Drawing {
    pub fn key(&mut self) {
        (self.armed, self.since_key, self.since_home) = (true, Some(0), None);
    }

    pub fn disarm(&mut self) {
        self.armed = false;
    }

    /// Whether the guest is starting a frame. A pager that goes home in answer to a key is not: it
    /// scrolls what is there.
    pub fn starts_frame(&self) -> bool {
        self.since_home == Some(0) && self.since_key != Some(0)
    }

    /// Whether the program is over if the guest now falls silent.
    pub fn looks_finished(&self) -> bool {
        self.plain && !self.modes.alternate && !self.modes.cursor_keys
    }

    pub fn observe(&mut self, event: &Event) -> Option<Cue> {
        let cue = match *event {
            Event::Control(LF) => self.line_feed(),
            Event::Csi(ref sequence) => self.sequence(sequence),
            Event::Escape { intermediate: None, last: esc::RESET } => self.reset(),
            Event::Escape {
                intermediate: None,
                last: last @ (esc::KEYPAD_ON | esc::KEYPAD_OFF),
            } => {
                self.modes.keypad = last == esc::KEYPAD_ON;
                None
            }
            Event::Escape { intermediate: Some(esc::G1), last } => {
                self.modes.line_drawing = last == esc::LINE_DRAWING;
                None
            }
            _ => None,
        };
        cue.filter(|&cue| self.armed || cue == Cue::Release)
    }

    fn line_feed(&mut self) -> Option<Cue> {
        // A frame may be taller than we know, so only a key makes running off its end mean much.
        self.plain |= self.row >= self.lowest.max(ROWS) && self.since_home.is_none();
        let counts = [self.since_key.as_mut(), self.since_home.as_mut()];
        for count in counts.into_iter().flatten().chain([&mut self.row, &mut self.since_placed]) {
            *count = count.saturating_add(1);
        }
        let held = self.modes.alternate || self.modes.cursor_keys;
        (self.since_placed > *FRAME.end() && !held).then_some(Cue::Release)
    }

    fn sequence(&mut self, sequence: &Csi) -> Option<Cue> {
        match (sequence.marker, sequence.last, sequence.parameter(0), sequence.parameter(1)) {
            (None, csi::POSITION | csi::POSITION_TOO, ..=1, ..=1)
            | (None, csi::ERASE_SCREEN, csi::ALL, _) => self.home(),
            (None, csi::POSITION | csi::POSITION_TOO | csi::ROW, row @ ..csi::PROBE, _) => {
                self.lowest = self.lowest.max(row);
                self.place(row)
            }
            // systemd measures the terminal, and agetty resets the region, before they clear it.
            (None, csi::POSITION, csi::SYSTEMD_PROBE, _) | (None, csi::REGION, 0, 0) => {
                (self.since_key, self.since_home) = (None, None);
                None
            }
            (None, csi::REGION, ..) => self.place(1),
            (Some(csi::SOFT), csi::RESET, ..) => self.reset(),
            // BusyBox's shell asks this after each prompt.
            (None, csi::REPORT, csi::CURSOR, _) => {
                self.plain = true;
                None
            }
            (Some(csi::DEC), last @ (csi::SET | csi::UNSET), ..) => {
                let numbers = sequence.parameters().iter();
                numbers.fold(None, |cue, &number| self.mode(number, last == csi::SET).or(cue))
            }
            _ => None,
        }
    }

    fn mode(&mut self, number: u16, on: bool) -> Option<Cue> {
        match number {
            _ if mode::ALTERNATE.contains(&number) => {
                self.modes.alternate = on;
                return if on { self.place(1) } else { Some(Cue::Release) };
            }
            mode::CURSOR_KEYS => {
                self.modes.cursor_keys = on;
                if on {
                    return self.place(self.row);
                }
                self.plain = true;
            }
            mode::CURSOR_SHOWN => self.modes.cursor_hidden = !on,
            // Readline sets this before each prompt.
            mode::BRACKETED_PASTE => self.plain |= on,
            _ => {}
        }
        None
    }

    /// Boot and login go home too. A program does it straight after the echo of its command, or
    /// frame after frame.
    fn home(&mut self) -> Option<Cue> {
        let commanded = matches!(self.since_key, Some(..=1));
        let repeated = self.since_home.replace(0).is_some_and(|lines| FRAME.contains(&lines));
        self.place(1).filter(|_| commanded || repeated)
    }

    fn place(&mut self, row: u16) -> Option<Cue> {
        (self.row, self.since_placed, self.plain) = (row, 0, false);
        Some(Cue::Take)
    }

    fn reset(&mut self) -> Option<Cue> {
        *self = Self { armed: self.armed, ..Self::default() };
        Some(Cue::Release)
    }
}
