//! A cursor over one instruction, and the prefixes that all instructions share.

use core::fmt;

use hardtack_types::Width;

use crate::Segment;
use crate::spec::{MAX_LENGTH, gpr, one_byte, prefix, rex};

/// The code segment's default operand and address size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeSize {
    /// Real mode, virtual-8086 mode, or CS.D clear.
    Bits16,
    /// CS.D set.
    Bits32,
    /// CS.L set in long mode.
    Bits64,
}

/// Why bytes were not decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    /// The instruction goes on beyond the bytes given, or beyond the 15 that a CPU allows.
    Truncated,
    /// It is not one of the instructions asked for, or a CPU would refuse it.
    Unsupported,
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Truncated => "the instruction is cut short",
            Self::Unsupported => "the instruction is not one that is emulated",
        })
    }
}

impl core::error::Error for DecodeError {}

pub(crate) struct Reader<'a> {
    bytes: &'a [u8],
    /// The bytes read so far.
    pub length: u8,
    pub size: CodeSize,
    pub segment: Option<Segment>,
    pub lock: bool,
    /// The last of REP and REPNE.
    pub repeat: Option<u8>,
    pub rex: Option<u8>,
    pub operand_size_override: bool,
    address_size_override: bool,
}

impl<'a> Reader<'a> {
    /// Reads the prefixes and the opcode's first byte.
    #[inline(always)]
    pub fn open(bytes: &'a [u8], size: CodeSize) -> Result<(Self, u8), DecodeError> {
        let long = size == CodeSize::Bits64;
        let mut this = Self {
            bytes: bytes.get(..usize::from(MAX_LENGTH)).unwrap_or(bytes),
            length: 0,
            size,
            segment: None,
            lock: false,
            repeat: None,
            rex: None,
            operand_size_override: false,
            address_size_override: false,
        };
        loop {
            let byte = this.byte()?;
            // A REX prefix counts only directly before the opcode.
            let rex = this.rex.take();
            match byte {
                prefix::ES | prefix::CS | prefix::SS | prefix::DS if long => {}
                prefix::ES => this.segment = Some(Segment::Es),
                prefix::CS => this.segment = Some(Segment::Cs),
                prefix::SS => this.segment = Some(Segment::Ss),
                prefix::DS => this.segment = Some(Segment::Ds),
                prefix::FS => this.segment = Some(Segment::Fs),
                prefix::GS => this.segment = Some(Segment::Gs),
                prefix::OPERAND_SIZE => this.operand_size_override = true,
                prefix::ADDRESS_SIZE => this.address_size_override = true,
                prefix::LOCK => this.lock = true,
                prefix::REP | prefix::REPNE => this.repeat = Some(byte),
                prefix::REX_FIRST..=prefix::REX_LAST if long => this.rex = Some(byte),
                _ => return Ok((Self { rex, ..this }, byte)),
            }
        }
    }

    pub fn byte(&mut self) -> Result<u8, DecodeError> {
        let byte = *self.bytes.get(usize::from(self.length)).ok_or(DecodeError::Truncated)?;
        self.length = self.length.wrapping_add(1);
        Ok(byte)
    }

    /// The next byte, or zero if there is none.
    #[inline]
    pub fn peek(&self) -> u8 {
        self.bytes.get(usize::from(self.length)).copied().unwrap_or(0)
    }

    /// A displacement or an immediate, sign-extended.
    #[inline(always)]
    pub fn signed(&mut self, width: Width) -> Result<u64, DecodeError> {
        let start = usize::from(self.length);
        self.length = self.length.wrapping_add(width.bytes());
        let bytes = self.bytes.get(start..self.length.into()).ok_or(DecodeError::Truncated)?;
        Ok(sign_extend(bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)), width))
    }

    pub fn has_rex(&self, bit: u8) -> bool {
        self.rex.is_some_and(|rex| rex & bit != 0)
    }

    /// A three-bit register field with the REX bit that extends it.
    pub fn extend(&self, field: u8, bit: u8) -> u8 {
        if self.has_rex(bit) { field | gpr::EXTENDED } else { field }
    }

    pub fn operand_size(&self) -> Width {
        if self.has_rex(rex::W) {
            Width::Qword
        } else if (self.size == CodeSize::Bits16) == self.operand_size_override {
            Width::Dword
        } else {
            Width::Word
        }
    }

    /// The operand size of an opcode that has a byte form.
    pub fn operand_size_of(&self, opcode: u8) -> Width {
        if opcode & one_byte::WIDE == 0 { Width::Byte } else { self.operand_size() }
    }

    pub fn address_size(&self) -> Width {
        match (self.size, self.address_size_override) {
            (CodeSize::Bits16, false) | (CodeSize::Bits32, true) => Width::Word,
            (CodeSize::Bits64, false) => Width::Qword,
            _ => Width::Dword,
        }
    }
}

pub(crate) fn sign_extend(value: u64, from: Width) -> u64 {
    let magnitude = from.mask() >> 1;
    if value & from.mask() > magnitude { value | !magnitude } else { value & magnitude }
}
