//! The instructions that drivers use on device memory.

use hardtack_types::{GuestVirtAddr, Width};

use crate::operand::Address;
use crate::reader::{Reader, sign_extend};
use crate::spec::{gpr, one_byte as op, rex, two_byte};
use crate::{CodeSize, DecodeError, Register, Registers, Segment};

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
    pub fn loads(&self) -> bool {
        !matches!(self.operation, Operation::Store(_))
    }

    /// The value that it writes to memory, if it writes. Ask before [`complete`](Self::complete).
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
    pub fn effective_address(&self, registers: &Registers, rip: u64) -> u64 {
        self.address.evaluate(registers, rip.wrapping_add(self.length.into()))
    }

    /// The memory operand's linear address. `base` is asked for the segment's base only where that
    /// counts, which in 64-bit code is for FS and GS.
    pub fn linear_address(
        &self,
        registers: &Registers,
        rip: u64,
        base: impl FnOnce(Segment) -> u64,
    ) -> GuestVirtAddr {
        let offset = self.effective_address(registers, rip);
        GuestVirtAddr(match (self.size, self.segment) {
            (CodeSize::Bits64, Segment::Fs | Segment::Gs) => {
                base(self.segment).wrapping_add(offset)
            }
            (CodeSize::Bits64, _) => offset,
            _ => base(self.segment).wrapping_add(offset) & Width::Dword.mask(),
        })
    }
}

/// Decodes a `mov`, `movzx`, `movsx`, `movsxd` or `xchg` that has a memory operand.
pub fn decode_mmio(bytes: &[u8], size: CodeSize) -> Result<Mmio, DecodeError> {
    let (mut reader, opcode) = Reader::open(bytes, size)?;
    let reader = &mut reader;
    if reader.lock && !matches!(opcode, op::XCHG8 | op::XCHG) {
        return Err(DecodeError::Unsupported);
    }
    let store = |from| Operation::Store(Source::Register(from));
    let mut width = reader.operand_size_of(opcode);
    let accumulator = Register::decode(reader, gpr::AX, width);
    let (address, operation) = match opcode {
        op::STORE8 | op::STORE => operands(reader, width, store)?,
        op::LOAD8 | op::LOAD => operands(reader, width, Operation::Load)?,
        op::XCHG8 | op::XCHG => operands(reader, width, Operation::Exchange)?,
        op::STORE_OFFSET8 | op::STORE_OFFSET => (Address::offset(reader)?, store(accumulator)),
        op::LOAD_OFFSET8 | op::LOAD_OFFSET => {
            (Address::offset(reader)?, Operation::Load(accumulator))
        }
        op::STORE_IMMEDIATE8 | op::STORE_IMMEDIATE => {
            let (address, 0) = Address::modrm(reader)? else {
                return Err(DecodeError::Unsupported);
            };
            let value = reader.signed(width.min(Width::Dword))? & width.mask();
            (address, Operation::Store(Source::Immediate(value)))
        }
        op::MOVSXD if size == CodeSize::Bits64 => {
            width = width.min(Width::Dword);
            operands(reader, reader.operand_size(), Operation::LoadSigned)?
        }
        op::ESCAPE => {
            let signed;
            (width, signed) = match reader.byte()? {
                two_byte::MOVZX8 => (Width::Byte, false),
                two_byte::MOVZX16 => (Width::Word, false),
                two_byte::MOVSX8 => (Width::Byte, true),
                two_byte::MOVSX16 => (Width::Word, true),
                _ => return Err(DecodeError::Unsupported),
            };
            let load = |to| if signed { Operation::LoadSigned(to) } else { Operation::Load(to) };
            operands(reader, reader.operand_size(), load)?
        }
        _ => return Err(DecodeError::Unsupported),
    };
    let segment = reader.segment.unwrap_or(address.default_segment());
    Ok(Mmio { length: reader.length, width, operation, segment, address, size })
}

/// Reads a ModRM pair of memory and a register of `width`.
fn operands(
    reader: &mut Reader<'_>,
    width: Width,
    operation: impl FnOnce(Register) -> Operation,
) -> Result<(Address, Operation), DecodeError> {
    let (address, reg) = Address::modrm(reader)?;
    Ok((address, operation(Register::decode(reader, reader.extend(reg, rex::R), width))))
}
