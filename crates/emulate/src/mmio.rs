//! The instructions that drivers use on device memory.

use hardtack_types::{GuestVirtAddr, Width};

use crate::operand::Address;
use crate::reader::{Reader, sign_extend};
use crate::spec::{gpr, one_byte as op, rex, two_byte};
use crate::{CodeSize, DecodeError, Fetched, Register, Registers, Segment};

/// One instruction that accesses memory once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mmio {
    /// The instruction's length in bytes.
    pub length: u8,
    /// The size of the access.
    pub width: Width,
    /// Its direction and other operand.
    pub operation: Operation,
    /// The memory operand's segment.
    pub segment: Segment,
    address: Address,
    size: CodeSize,
}

/// What an [`Mmio`] instruction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Operation {
    /// `mov` or `movzx` from memory.
    Load(Register),
    /// `movsx` or `movsxd`.
    LoadSigned(Register),
    /// `mov` to memory.
    Store(Source),
    /// `xchg`: a load, then a store of the register's old value.
    Exchange(Register),
}

/// What a store writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A register as wide as the access.
    Register(Register),
    /// A constant, already extended or cut to the access's width.
    Immediate(u64),
}

impl Mmio {
    /// Whether it reads memory. An exchange reads first.
    #[inline]
    pub fn loads(&self) -> bool {
        !matches!(self.operation, Operation::Store(_))
    }

    /// The value that it writes to memory, if it writes. Call this before
    /// [`complete`](Self::complete).
    #[inline]
    pub fn stored(&self, registers: &Registers) -> Option<u64> {
        match self.operation {
            Operation::Load(_) | Operation::LoadSigned(_) => None,
            Operation::Store(Source::Immediate(value)) => Some(value),
            Operation::Store(Source::Register(from)) | Operation::Exchange(from) => {
                Some(from.read(registers))
            }
        }
    }

    /// Puts what was read from memory into the destination register, if there is one. Bits of
    /// `loaded` beyond the access's width are ignored.
    #[inline]
    pub fn complete(&self, loaded: u64, registers: &mut Registers) {
        match self.operation {
            Operation::Load(to) | Operation::Exchange(to) => {
                to.write(registers, loaded & self.width.mask());
            }
            Operation::LoadSigned(to) => to.write(registers, sign_extend(loaded, self.width)),
            Operation::Store(_) => {}
        }
    }

    /// The memory operand's offset in its segment, for the instruction that starts at `rip`.
    #[inline]
    pub fn effective_address(&self, registers: &Registers, rip: u64) -> u64 {
        self.address.evaluate(registers, rip.wrapping_add(self.length.into()))
    }

    /// The linear address of that `offset`. `base` is asked for the segment's base only where that
    /// counts, which in 64-bit code is for FS and GS.
    #[inline]
    pub fn linear_address(&self, offset: u64, base: impl FnOnce(Segment) -> u64) -> GuestVirtAddr {
        GuestVirtAddr(match (self.size, self.segment) {
            (CodeSize::Bits64, Segment::Fs | Segment::Gs) => {
                base(self.segment).wrapping_add(offset)
            }
            (CodeSize::Bits64, _) => offset,
            _ => base(self.segment).wrapping_add(offset) & Width::Dword.mask(),
        })
    }
}

/// [`decode_mmio`] with a cache of one entry. A driver reaches its devices through a few accessors,
/// so the next instruction is mostly the same.
#[derive(Default)]
pub struct MmioDecoder(Option<(Fetched, Mmio)>);

impl MmioDecoder {
    /// What [`decode_mmio`] would give.
    #[inline(always)]
    pub fn decode(&mut self, code: &Fetched, size: CodeSize) -> Result<&Mmio, DecodeError> {
        let last = &mut self.0;
        if !matches!(last, Some((known, access)) if known == code && access.size == size) {
            core::hint::cold_path();
            *last = Some((*code, decode_mmio(code, size)?));
        }
        last.as_ref().map(|(_, access)| access).ok_or(DecodeError::Unsupported)
    }
}

/// Decodes a `mov`, `movzx`, `movsx`, `movsxd` or `xchg` that has a memory operand.
pub fn decode_mmio(bytes: &[u8], size: CodeSize) -> Result<Mmio, DecodeError> {
    let (mut reader, opcode) = Reader::open(bytes, size)?;
    let reader = &mut reader;
    if reader.lock && !matches!(opcode, op::XCHG8 | op::XCHG) {
        return Err(DecodeError::Unsupported);
    }
    let (natural, full) = (reader.operand_size_of(opcode), reader.operand_size());
    // What it does, the width of the access, and the register's.
    let (form, width, register_width) = match opcode {
        op::STORE8 | op::STORE | op::STORE_OFFSET8 | op::STORE_OFFSET => {
            (Form::Store, natural, natural)
        }
        op::LOAD8 | op::LOAD | op::LOAD_OFFSET8 | op::LOAD_OFFSET => (Form::Load, natural, natural),
        op::XCHG8 | op::XCHG => (Form::Exchange, natural, natural),
        op::STORE_IMMEDIATE8 | op::STORE_IMMEDIATE => (Form::StoreImmediate, natural, natural),
        op::MOVSXD if size == CodeSize::Bits64 => (Form::LoadSigned, full.min(Width::Dword), full),
        op::ESCAPE => match reader.byte()? {
            two_byte::MOVZX8 => (Form::Load, Width::Byte, full),
            two_byte::MOVZX16 => (Form::Load, Width::Word, full),
            two_byte::MOVSX8 => (Form::LoadSigned, Width::Byte, full),
            two_byte::MOVSX16 => (Form::LoadSigned, Width::Word, full),
            _ => return Err(DecodeError::Unsupported),
        },
        _ => return Err(DecodeError::Unsupported),
    };
    let (address, reg, number) = match opcode {
        op::LOAD_OFFSET8..=op::STORE_OFFSET => (Address::offset(reader)?, 0, gpr::AX),
        _ => {
            let (address, reg) = Address::modrm(reader)?;
            (address, reg, reader.extend(reg, rex::R))
        }
    };
    let register = Register::decode(reader, number, register_width);
    let operation = match form {
        Form::Load => Operation::Load(register),
        Form::LoadSigned => Operation::LoadSigned(register),
        Form::Store => Operation::Store(Source::Register(register)),
        Form::Exchange => Operation::Exchange(register),
        Form::StoreImmediate if reg != 0 => return Err(DecodeError::Unsupported),
        Form::StoreImmediate => {
            let value = reader.signed(width.min(Width::Dword))? & width.mask();
            Operation::Store(Source::Immediate(value))
        }
    };
    let segment = reader.segment.unwrap_or(address.default_segment());
    Ok(Mmio { length: reader.length, width, operation, segment, address, size })
}

/// An [`Operation`] whose operand is yet to be read.
enum Form {
    Load,
    LoadSigned,
    Store,
    StoreImmediate,
    Exchange,
}
