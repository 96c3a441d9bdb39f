//! Decodes intercepted instructions, for a CPU without next-RIP save or decode assists.

use hardtack_types::Width;

use crate::reader::Reader;
use crate::spec::{CONTROL_REGISTERS, gpr, modrm, one_byte as op, prefix, rex, two_byte};
use crate::{CodeSize, DecodeError, Register, Segment};

/// The length of the instruction in `bytes`, if it is `opcode` after any legal prefixes.
///
/// `opcode` is one of [`opcode`](crate::opcode), or like them: a leading REP, as `pause` has, may
/// stand anywhere among the prefixes.
pub fn length_of(bytes: &[u8], size: CodeSize, opcode: &[u8]) -> Option<u8> {
    let (mut reader, first) = Reader::open(bytes, size).ok()?;
    let opcode = match opcode {
        [prefix::REP, rest @ ..] if reader.repeat == Some(prefix::REP) => rest,
        _ => opcode,
    };
    let (&expected, rest) = opcode.split_first()?;
    let found = first == expected && rest.iter().all(|&byte| reader.byte() == Ok(byte));
    (found && !reader.lock).then_some(reader.length)
}

/// An instruction that accesses a control register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CrAccess {
    /// The instruction's length in bytes.
    pub length: u8,
    /// The control register: 0, 2, 3, 4 or 8.
    pub cr: u8,
    /// What is done with it.
    pub operation: CrOperation,
}

/// What a [`CrAccess`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CrOperation {
    /// `mov` from the control register to this one.
    Read(Register),
    /// `mov` to the control register from this one.
    Write(Register),
    /// Clears CR0.TS.
    Clts,
    /// Loads CR0's low four bits from this register, but never clears PE.
    Lmsw(Register),
}

/// Decodes a `mov` to or from a control register, `clts`, or `lmsw` from a register.
pub fn decode_cr(bytes: &[u8], size: CodeSize) -> Result<CrAccess, DecodeError> {
    let (mut reader, op::ESCAPE) = Reader::open(bytes, size)? else {
        return Err(DecodeError::Unsupported);
    };
    let (cr, operation) = match reader.byte()? {
        opcode @ (two_byte::MOV_FROM_CR | two_byte::MOV_TO_CR) => {
            // These ignore the mode field and the operand size.
            let (_, reg, rm) = modrm::fields(reader.byte()?);
            let width = if size == CodeSize::Bits64 { Width::Qword } else { Width::Dword };
            let register = Register::decode(&reader, reader.extend(rm, rex::B), width);
            let cr = match reader.extend(reg, rex::R) {
                // AMD's way to reach CR8 without REX.
                0 if reader.lock => gpr::EXTENDED,
                cr if !reader.lock && CONTROL_REGISTERS.contains(&cr) => cr,
                _ => return Err(DecodeError::Unsupported),
            };
            match opcode {
                two_byte::MOV_TO_CR => (cr, CrOperation::Write(register)),
                _ => (cr, CrOperation::Read(register)),
            }
        }
        two_byte::CLTS if !reader.lock => (0, CrOperation::Clts),
        two_byte::GROUP7 if !reader.lock => {
            let (modrm::REGISTER, two_byte::GROUP7_LMSW, rm) = modrm::fields(reader.byte()?) else {
                return Err(DecodeError::Unsupported);
            };
            let register = Register::decode(&reader, reader.extend(rm, rex::B), Width::Word);
            (0, CrOperation::Lmsw(register))
        }
        _ => return Err(DecodeError::Unsupported),
    };
    Ok(CrAccess { length: reader.length, cr, operation })
}

/// An `ins` or `outs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StringIo {
    /// The instruction's length in bytes.
    pub length: u8,
    /// It is `ins`, which writes memory.
    pub input: bool,
    /// The size of each transfer.
    pub width: Width,
    /// The segment of the memory operand, which for `ins` is always ES.
    pub segment: Segment,
    /// rDI or rSI at the address size: the offset, which moves on after each transfer.
    pub pointer: Register,
    /// With a REP prefix, rCX at the address size: the transfers left.
    pub count: Option<Register>,
}

/// Decodes an `ins` or `outs`.
pub fn decode_string_io(bytes: &[u8], size: CodeSize) -> Result<StringIo, DecodeError> {
    let (reader, opcode) = Reader::open(bytes, size)?;
    let (input, segment, pointer) = match opcode {
        _ if reader.lock => return Err(DecodeError::Unsupported),
        op::INS8 | op::INS => (true, Segment::Es, gpr::DI),
        op::OUTS8 | op::OUTS => (false, reader.segment.unwrap_or(Segment::Ds), gpr::SI),
        _ => return Err(DecodeError::Unsupported),
    };
    let register = |number| Register::decode(&reader, number, reader.address_size());
    Ok(StringIo {
        length: reader.length,
        input,
        width: reader.operand_size_of(opcode).min(Width::Dword),
        segment,
        pointer: register(pointer),
        count: reader.repeat.map(|_| register(gpr::CX)),
    })
}
