//! The terminal while one guest has all of it: what that guest may send, and how it is undone.

use crate::drawing::Modes;
use crate::escape::{Csi, Event};
use crate::spec::control::{BEL, SI};
use crate::spec::{csi, esc, mode, send};
use crate::wire::Wire;

pub struct Screen {
    /// The operator asked for it, and only a chord or the guest's stop ends it.
    pub pinned: bool,
    /// The terminal shows its alternate screen.
    alternate: bool,
}

impl Screen {
    /// Sets the terminal as the guest believes it to be.
    pub fn take(wire: &mut Wire, modes: Modes, pinned: bool) -> Self {
        wire.close_line();
        for (set, sequence) in [
            (modes.alternate, send::ALTERNATE_ON),
            (modes.cursor_keys, send::CURSOR_KEYS),
            (modes.keypad, send::KEYPAD),
            (modes.cursor_hidden, send::HIDE_CURSOR),
            (modes.line_drawing, send::G1_LINE_DRAWING),
        ] {
            if set {
                wire.put(sequence);
            }
        }
        Self { pinned, alternate: modes.alternate }
    }

    pub fn release(mut self, wire: &mut Wire) {
        self.set_alternate(wire, false);
        wire.put(send::RESTORE);
    }

    /// Passes on what draws and [`release`](Self::release) can undo, and drops the rest.
    pub fn draw(&mut self, wire: &mut Wire, event: &Event) {
        match *event {
            Event::Text(character) => wire.put(character),
            Event::Control(control @ BEL..=SI) => wire.put_byte(control),
            Event::Escape { intermediate: None, last } if esc::DRAWING.contains(&last) => {
                wire.put(format_args!("\x1b{}", char::from(last)));
            }
            Event::Escape {
                intermediate: Some(set @ (esc::G0 | esc::G1)),
                last: last @ (esc::ASCII | esc::LINE_DRAWING),
            } => wire.put(format_args!("\x1b{}{}", char::from(set), char::from(last))),
            Event::Csi(ref sequence) => self.sequence(wire, sequence),
            _ => {}
        }
    }

    fn sequence(&mut self, wire: &mut Wire, sequence: &Csi) {
        let last = sequence.last;
        match (sequence.marker, last, sequence.parameters()) {
            (None, ..) if csi::DRAWING.contains(&last) => wire.put(sequence),
            // Other parameters erase the scrollback, track the mouse or set lasting modes.
            (None, csi::ERASE_SCREEN, [] | [..=csi::ALL])
            | (None, csi::SCROLL_DOWN, [] | [_])
            | (None, csi::SET | csi::UNSET, [mode::INSERT]) => wire.put(sequence),
            // So that `resize` can work, at the operator's wish.
            (None, csi::REPORT, [csi::CURSOR]) if self.pinned => wire.put(sequence),
            (Some(csi::DEC), csi::SET | csi::UNSET, numbers) => {
                for number in numbers {
                    if mode::ALTERNATE.contains(number) {
                        self.set_alternate(wire, last == csi::SET);
                    } else if let mode::CURSOR_KEYS
                    | mode::WRAP
                    | mode::CURSOR_SHOWN
                    | mode::BRACKETED_PASTE = *number
                    {
                        wire.put(format_args!("\x1b[?{number}{}", char::from(last)));
                    }
                }
            }
            _ => {}
        }
    }

    fn set_alternate(&mut self, wire: &mut Wire, on: bool) {
        if core::mem::replace(&mut self.alternate, on) != on {
            wire.put(if on { send::ALTERNATE_ON } else { send::ALTERNATE_OFF });
        }
    }
}
