//! The colours and attributes of text.

use core::fmt;

use hardtack_types::low8;

use crate::escape::Csi;
use crate::spec::sgr::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Style {
    /// A bit for each of [`ATTRIBUTES`].
    attributes: u8,
    /// Indices into the palette of 256. Zero is the default colour, so black is kept as [`CUBE`].
    foreground: u8,
    background: u8,
}

impl Style {
    pub const PLAIN: Self = Self { attributes: 0, foreground: 0, background: 0 };

    pub fn apply(&mut self, csi: &Csi) {
        let mut index = 0;
        while index < csi.parameters().len().max(1) {
            let code = csi.parameter(index);
            let rest = index.saturating_add(1);
            let joined = (rest..).take_while(|&next| csi.is_joined(next)).count();
            let mut taken = joined;
            let offset = code % 10;
            let colour = match offset {
                DEFAULT => 0,
                EXTENDED if matches!(code.wrapping_sub(offset), FOREGROUND..=UNDERLINE) => {
                    let colour;
                    (colour, taken) = extended(csi, rest, joined);
                    colour
                }
                _ => indexed(low8(offset.into())),
            };
            let bright = low8(offset.into()).wrapping_add(COLOURS);
            match code.wrapping_sub(offset) {
                _ if code == RESET => *self = Self::PLAIN,
                FOREGROUND => self.foreground = colour,
                BACKGROUND => self.background = colour,
                base if base == FOREGROUND.wrapping_add(BRIGHT) => self.foreground = bright,
                base if base == BACKGROUND.wrapping_add(BRIGHT) => self.background = bright,
                _ => self.set_attribute(code),
            }
            index = rest.saturating_add(taken);
        }
    }

    fn set_attribute(&mut self, code: u16) {
        for (bit, (on, off)) in ATTRIBUTES.into_iter().enumerate() {
            self.attributes |= u8::from(code == on) << bit;
            self.attributes &= !(u8::from(code == off) << bit);
        }
    }
}

fn indexed(index: u8) -> u8 {
    if index == 0 { CUBE } else { index }
}

/// The colour described from parameter `at` on, and how many parameters that takes.
fn extended(csi: &Csi, at: usize, joined: usize) -> (u8, usize) {
    let byte = |offset| low8(csi.parameter(at.saturating_add(offset)).into());
    if csi.parameter(at) != RGB {
        return (indexed(byte(1)), joined.max(2));
    }
    // With colons, a colour space may come before the three components.
    let taken = joined.max(4);
    let step = const { u8::MAX.div_ceil(CUBE_SIDE) };
    let cube = (taken.saturating_sub(3)..taken).fold(0u8, |cube, offset| {
        cube.wrapping_mul(CUBE_SIDE).wrapping_add(byte(offset).checked_div(step).unwrap_or(0))
    });
    (CUBE.wrapping_add(cube), taken)
}

/// Writes the sequence that sets this style, whatever the style before.
impl fmt::Display for Style {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\x1b[{RESET}")?;
        for (bit, (on, _)) in ATTRIBUTES.into_iter().enumerate() {
            if self.attributes >> bit & 1 != 0 {
                write!(f, ";{on}")?;
            }
        }
        for (base, colour) in [(FOREGROUND, self.foreground), (BACKGROUND, self.background)] {
            let basic = base.wrapping_add((colour % COLOURS).into());
            match colour {
                0 => {}
                1..COLOURS | CUBE => write!(f, ";{basic}")?,
                COLOURS..CUBE => write!(f, ";{}", basic.wrapping_add(BRIGHT))?,
                _ => write!(f, ";{};{INDEXED};{colour}", base.wrapping_add(EXTENDED))?,
            }
        }
        f.write_str("m")
    }
}
