//! Splits a guest's bytes into characters, controls and escape sequences (ECMA-48, 5.2 to 5.6).

use core::{fmt, mem, str};

use crate::spec::control::{BEL, CAN, DEL, ESC, LF, SUB};
use crate::spec::{self, esc};

const PARAMETERS: usize = 16;
/// An unterminated string swallows no more than this, nor more than its line.
const STRING_LIMIT: u16 = 4096;

#[derive(Clone, Copy)]
pub enum Event {
    /// Never a control character.
    Text(char),
    /// A C0 control.
    Control(u8),
    Escape {
        intermediate: Option<u8>,
        last: u8,
    },
    Csi(Csi),
}

/// A control sequence.
#[derive(Clone, Copy, Default)]
pub struct Csi {
    /// The private marker or the intermediate byte. Nothing that has both is of use here.
    pub marker: Option<u8>,
    pub last: u8,
    parameters: [u16; PARAMETERS],
    count: u8,
    /// A bit for each parameter that follows a colon.
    colons: u16,
    malformed: bool,
}

impl Csi {
    pub fn parameters(&self) -> &[u16] {
        self.parameters.get(..self.count.into()).unwrap_or_default()
    }

    /// A parameter, which is 0 if left out.
    pub fn parameter(&self, index: usize) -> u16 {
        self.parameters().get(index).copied().unwrap_or(0)
    }

    /// Whether a parameter belongs to the one before it.
    pub fn is_joined(&self, index: usize) -> bool {
        index < PARAMETERS && self.colons >> index & 1 != 0
    }

    /// Takes a parameter or intermediate byte.
    fn push(&mut self, byte: u8) {
        if !matches!(byte, b'0'..=b';') {
            let late = matches!(byte, b'<'..=b'?') && self.count > 0;
            self.malformed |= self.marker.replace(byte).is_some() || late;
            return;
        }
        let index = self.count.saturating_sub(1).saturating_add(u8::from(byte > b'9'));
        let Some(parameter) = self.parameters.get_mut(usize::from(index)) else {
            self.malformed = true;
            return;
        };
        self.count = index.saturating_add(1);
        if byte.is_ascii_digit() {
            let digit = byte.wrapping_sub(b'0');
            *parameter = parameter.saturating_mul(10).saturating_add(digit.into());
        }
        self.colons |= u16::from(byte == b':') << index;
    }
}

/// Writes the sequence, without its marker.
impl fmt::Display for Csi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("\x1b[")?;
        for (index, parameter) in self.parameters().iter().enumerate() {
            if index > 0 {
                f.write_str(if self.is_joined(index) { ":" } else { ";" })?;
            }
            write!(f, "{parameter}")?;
        }
        write!(f, "{}", char::from(self.last))
    }
}

/// The parser's state. `repr(u8)` makes a new one all zeros, so a static that holds one takes no
/// room in the image.
#[derive(Default)]
#[repr(u8)]
pub enum Parser {
    #[default]
    Ground,
    Utf8(heapless::Vec<u8, 4>),
    Escape(Option<u8>),
    Csi(Csi),
    /// Inside a control string, with this many bytes to go.
    String(u16),
}

impl Parser {
    /// Consumes the byte in `next`. A byte that ends an invalid UTF-8 sequence is left there, to be
    /// fed again.
    pub fn feed(&mut self, next: &mut Option<u8>) -> Option<Event> {
        let byte = next.take()?;
        match (mem::take(self), byte) {
            (Self::Utf8(bytes), _) => {
                let event = self.character(bytes, byte);
                if event.is_err() {
                    *next = Some(byte);
                }
                return event.unwrap_or_else(Some);
            }
            (_, ESC) => *self = Self::Escape(None),
            (_, LF) => return Some(Event::Control(LF)),
            (_, CAN | SUB) | (Self::String(_), BEL) | (Self::String(0), _) => {}
            (Self::String(left), _) => *self = Self::String(left.saturating_sub(1)),
            (state, ..b' ' | DEL) => {
                *self = state;
                return (byte != DEL).then_some(Event::Control(byte));
            }
            (_, 0x80..) => return self.character(heapless::Vec::new(), byte).unwrap_or_else(Some),
            (Self::Ground, _) => return Some(Event::Text(byte.into())),
            (Self::Escape(None), esc::CSI) => *self = Self::Csi(Csi::default()),
            (Self::Escape(None), _) if esc::STRINGS.contains(&byte) => {
                *self = Self::String(STRING_LIMIT);
            }
            (Self::Escape(_), ..b'0') => *self = Self::Escape(Some(byte)),
            (Self::Escape(intermediate), last) => {
                return Some(Event::Escape { intermediate, last });
            }
            (Self::Csi(mut csi), ..b'@') => {
                csi.push(byte);
                *self = Self::Csi(csi);
            }
            (Self::Csi(csi), last) => {
                return (!csi.malformed).then_some(Event::Csi(Csi { last, ..csi }));
            }
        }
        None
    }

    /// Adds a byte to a UTF-8 character. The error is the replacement for an invalid one.
    fn character(
        &mut self,
        mut bytes: heapless::Vec<u8, 4>,
        byte: u8,
    ) -> Result<Option<Event>, Event> {
        let broken = Event::Text(char::REPLACEMENT_CHARACTER);
        bytes.push(byte).map_err(|_| broken)?;
        match str::from_utf8(&bytes).map(|text| text.chars().next()) {
            Ok(Some(character)) if spec::is_layout_control(character) => Ok(Some(broken)),
            Ok(character) => Ok(character.filter(|c| !c.is_control()).map(Event::Text)),
            Err(error) if error.error_len().is_some() => Err(broken),
            Err(_) => {
                *self = Self::Utf8(bytes);
                Ok(None)
            }
        }
    }
}
