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
pub enum Transition {
    /// A program that the operator started needs the screen.
    Take,
    /// No program needs it now.
    Release,
}

/// The terminal modes that a guest has set, which are restored when it gets the screen.
#[derive(Clone, Copy, Default)]
pub struct Modes {
    pub alternate: bool,
    pub cursor_keys: bool,
    pub keypad: bool,
    pub cursor_hidden: bool,
    pub line_drawing: bool,
}

/// The heuristics' state for one guest.
#[derive(Default)]
pub struct FullScreenDetector {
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
    /// The guest has scrolled or printed a prompt since it last positioned the cursor.
    plain: bool,
}

impl FullScreenDetector {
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

    pub fn observe(&mut self, event: &Event) -> Option<Transition> {
        let transition = match *event {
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
        transition.filter(|&transition| self.armed || transition == Transition::Release)
    }

    fn line_feed(&mut self) -> Option<Transition> {
        // A frame may be taller than we know, so scrolling past the last row counts only if a key
        // or a reset has come since the cursor went home.
        self.plain |= self.row >= self.lowest.max(ROWS) && self.since_home.is_none();
        let counts = [self.since_key.as_mut(), self.since_home.as_mut()];
        for count in counts.into_iter().flatten().chain([&mut self.row, &mut self.since_placed]) {
            *count = count.saturating_add(1);
        }
        let held = self.modes.alternate || self.modes.cursor_keys;
        (self.since_placed > *FRAME.end() && !held).then_some(Transition::Release)
    }

    fn sequence(&mut self, sequence: &Csi) -> Option<Transition> {
        match (sequence.marker, sequence.last, sequence.parameter(0), sequence.parameter(1)) {
            (None, csi::POSITION | csi::HVP, ..=1, ..=1)
            | (None, csi::ERASE_SCREEN, csi::ALL, _) => self.home(),
            (None, csi::POSITION | csi::HVP | csi::ROW, row @ ..csi::PROBE, _) => {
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
                numbers.fold(None, |found, &number| self.mode(number, last == csi::SET).or(found))
            }
            _ => None,
        }
    }

    fn mode(&mut self, number: u16, on: bool) -> Option<Transition> {
        match number {
            _ if mode::ALTERNATE.contains(&number) => {
                self.modes.alternate = on;
                return if on { self.place(1) } else { Some(Transition::Release) };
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

    /// Handles a move to the home position. Boot and login do that too, but a full-screen program
    /// does it straight after the echo of its command, or frame after frame.
    fn home(&mut self) -> Option<Transition> {
        let commanded = matches!(self.since_key, Some(..=1));
        let repeated = self.since_home.replace(0).is_some_and(|lines| FRAME.contains(&lines));
        self.place(1).filter(|_| commanded || repeated)
    }

    fn place(&mut self, row: u16) -> Option<Transition> {
        (self.row, self.since_placed, self.plain) = (row, 0, false);
        Some(Transition::Take)
    }

    fn reset(&mut self) -> Option<Transition> {
        *self = Self { armed: self.armed, ..Self::default() };
        Some(Transition::Release)
    }
}
