//! Full-screen mode, in which one guest has the whole terminal: what it may send, and how that is
//! undone.

use crate::detector::Modes;
use crate::escape::{Csi, Event};
use crate::output::Output;
use crate::spec::control::{BEL, SI};
use crate::spec::{csi, esc, mode, send};

pub struct FullScreen {
    /// The operator asked for it, and only a chord or the guest's stop ends it.
    pub pinned: bool,
    /// The terminal shows its alternate screen.
    alternate: bool,
}

impl FullScreen {
    /// Sets the terminal as the guest believes it to be.
    pub fn take(output: &mut Output, modes: Modes, pinned: bool) -> Self {
        output.close_line();
        for (set, sequence) in [
            (modes.alternate, send::ALTERNATE_ON),
            (modes.cursor_keys, send::CURSOR_KEYS),
            (modes.keypad, send::KEYPAD),
            (modes.cursor_hidden, send::HIDE_CURSOR),
            (modes.line_drawing, send::G1_LINE_DRAWING),
        ] {
            if set {
                output.put(sequence);
            }
        }
        Self { pinned, alternate: modes.alternate }
    }

    pub fn release(mut self, output: &mut Output) {
        self.set_alternate(output, false);
        output.put(send::RESTORE);
    }

    /// Passes on the events that only draw, or that [`release`](Self::release) can undo, and drops
    /// the rest.
    pub fn draw(&mut self, output: &mut Output, event: &Event) {
        match *event {
            Event::Text(character) => output.put(character),
            Event::Control(control @ BEL..=SI) => output.put_byte(control),
            Event::Escape { intermediate: None, last } if esc::DRAWING.contains(&last) => {
                output.put(format_args!("\x1b{}", char::from(last)));
            }
            Event::Escape {
                intermediate: Some(set @ (esc::G0 | esc::G1)),
                last: last @ (esc::ASCII | esc::LINE_DRAWING),
            } => output.put(format_args!("\x1b{}{}", char::from(set), char::from(last))),
            Event::Csi(ref sequence) => self.sequence(output, sequence),
            _ => {}
        }
    }

    fn sequence(&mut self, output: &mut Output, sequence: &Csi) {
        let last = sequence.last;
        match (sequence.marker, last, sequence.parameters()) {
            (None, ..) if csi::DRAWING.contains(&last) => output.put(sequence),
            // Other parameters erase the scrollback, track the mouse or set lasting modes.
            (None, csi::ERASE_SCREEN, [] | [..=csi::ALL])
            | (None, csi::SCROLL_DOWN, [] | [_])
            | (None, csi::SET | csi::UNSET, [mode::INSERT]) => output.put(sequence),
            // So that `resize` can work, at the operator's wish.
            (None, csi::REPORT, [csi::CURSOR]) if self.pinned => output.put(sequence),
            (Some(csi::DEC), csi::SET | csi::UNSET, numbers) => {
                for number in numbers {
                    if mode::ALTERNATE.contains(number) {
                        self.set_alternate(output, last == csi::SET);
                    } else if let mode::CURSOR_KEYS
                    | mode::WRAP
                    | mode::CURSOR_SHOWN
                    | mode::BRACKETED_PASTE = *number
                    {
                        output.put(format_args!("\x1b[?{number}{}", char::from(last)));
                    }
                }
            }
            _ => {}
        }
    }

    fn set_alternate(&mut self, output: &mut Output, on: bool) {
        if core::mem::replace(&mut self.alternate, on) != on {
            output.put(if on { send::ALTERNATE_ON } else { send::ALTERNATE_OFF });
        }
    }
}
