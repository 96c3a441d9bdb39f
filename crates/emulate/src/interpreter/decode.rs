//! Decodes bytes into a row of the opcode map, with its sizes, address and immediate.

use hardtack_types::{Width, low8};

use super::opcodes::*;
use crate::operand::Address;
use crate::reader::Reader;
use crate::spec::{modrm, one_byte, prefix, rex, two_byte, vex};
use crate::{CodeSize, DecodeError, Segment};

/// An instruction that [`Cpu::execute`](super::Cpu::execute) can run.
#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    /// Its length in bytes.
    pub length: u8,
    /// No other locked instruction may come between its load and its store.
    pub is_locked: bool,
    pub(super) op: Op,
    pub(super) operands: [Operand; 4],
    /// The opcode's last byte, with its map in the bits above.
    pub(super) opcode: u16,
    /// The size of its registers, and that of each access to memory.
    pub(super) width: Width,
    pub(super) memory_width: Width,
    pub(super) address: Address,
    pub(super) address_size: Width,
    /// The segment of the memory operand, or of the string at rSI.
    pub(super) segment: Segment,
    /// The register that ModRM or else the opcode names, and the one that VEX does.
    pub(super) reg: u8,
    pub(super) vex_reg: u8,
    pub(super) has_rex: bool,
    pub(super) immediate: u64,
    /// REP or REPNE, on a string instruction.
    pub(super) repeat: Option<u8>,
}

impl Instruction {
    /// Decodes an instruction that accesses memory.
    #[inline]
    pub fn decode(bytes: &[u8], size: CodeSize) -> Result<Self, DecodeError> {
        use Operand::*;

        let (mut reader, first) = Reader::open(bytes, size)?;
        let reader = &mut reader;
        let (opcode, mandatory, vex_reg) = read_opcode(reader, first)?;
        let (_, mut reg, _) = modrm::fields(reader.peek());
        let fits = |row: &&Row| {
            row.opcode == opcode & !u16::from(row.wildcard)
                && row.regs >> reg & 1 != 0
                && row.prefixes & mandatory != 0
        };
        let row = ROWS.iter().find(fits).ok_or(DecodeError::Unsupported)?;
        let has = |first: Operand, last: Operand| row.has_operand(first, last);
        let (width, memory_width) = widths(reader, row.size, low8(opcode.into()));
        let op = match row.op {
            Op::Arithmetic if first < one_byte::GROUP1 => ARITHMETIC.get(usize::from(first >> 3)),
            Op::Arithmetic => ARITHMETIC.get(usize::from(reg)),
            Op::Shift => SHIFTS.get(usize::from(reg)),
            _ => Some(&row.op),
        };
        let op = *op.ok_or(DecodeError::Unsupported)?;

        let address = if matches!(first, one_byte::LOAD_OFFSET8..=one_byte::STORE_OFFSET) {
            Address::offset(reader)?
        } else if has(Load, Update) {
            reg = reader.extend(reg, if has(Selector, Selector) { 0 } else { rex::R });
            Address::modrm(reader)?.0
        } else {
            reg = reader.extend(first & 7, rex::B);
            Address::zero(width)
        };
        let immediate = match row.operands.iter().find(|it| matches!(it, Imm8 | Imm | Imm16)) {
            Some(Imm8) => Some(Width::Byte),
            Some(Imm16) => Some(Width::Word),
            other => other.map(|_| width.min(Width::Dword)),
        };
        let immediate = immediate.map_or(Ok(0), |width| reader.signed(width))?;

        let can_lock = has(Update, Update) && !op.is_shift();
        let is_unsupported_form = match op {
            // `enter` with a nesting level.
            Op::Enter => reader.byte()? % 32 != 0,
            // `cmpxchg16b`.
            Op::CompareExchange8 => reader.has_rex(rex::W),
            // `arpl`.
            Op::SignExtend => row.size == Size::FromDword && size != CodeSize::Bits64,
            _ => false,
        };
        if is_unsupported_form || reader.lock && !can_lock || vex_reg != 0 && !has(VexReg, VexReg) {
            return Err(DecodeError::Unsupported);
        }
        Ok(Self {
            length: reader.length,
            is_locked: reader.lock || op == Op::Exchange,
            op,
            operands: row.operands,
            opcode,
            width,
            memory_width,
            address,
            address_size: reader.address_size(),
            segment: reader.segment.unwrap_or(address.default_segment()),
            reg,
            vex_reg: if size == CodeSize::Bits64 { vex_reg } else { vex_reg & 7 },
            has_rex: reader.rex.is_some(),
            immediate,
            repeat: reader.repeat.filter(|_| has(LoadSi, StoreDi)),
        })
    }
}

impl Row {
    /// Whether it has an operand from `first` to `last`.
    #[inline]
    fn has_operand(&self, first: Operand, last: Operand) -> bool {
        self.operands.iter().any(|&operand| (first as u8..=last as u8).contains(&(operand as u8)))
    }
}

/// Returns the opcode with its map, the bit of its mandatory prefix, and the register that VEX
/// names.
#[inline]
fn read_opcode(reader: &mut Reader, first: u8) -> Result<(u16, u8, u8), DecodeError> {
    let mandatory = match reader.repeat {
        Some(prefix::REP) => PF3,
        Some(_) => PF2,
        None if reader.operand_size_override => P66,
        None => NO_PREFIX,
    };
    let (map, mandatory, vex_reg) = match first {
        one_byte::ESCAPE if reader.peek() == two_byte::ESCAPE38 => {
            reader.byte()?;
            (MAP_0F38, mandatory, 0)
        }
        one_byte::ESCAPE => (MAP_0F, mandatory, 0),
        vex::THREE_BYTES => {
            let (second, third) = (reader.byte()?, reader.byte()?);
            let is_long = reader.size == CodeSize::Bits64;
            // Outside 64-bit code, `les` has the same first byte.
            let is_les = !is_long && modrm::fields(second).0 != modrm::REGISTER;
            if is_les || third & vex::L != 0 || mandatory != NO_PREFIX || reader.rex.is_some() {
                return Err(DecodeError::Unsupported);
            }
            // All of these but W are stored inverted.
            reader.rex = is_long.then_some(!second >> vex::RXB_SHIFT | third >> 4 & rex::W);
            let vex_reg = !third >> vex::REG_SHIFT & 0xf;
            (VEX | u16::from(second & vex::MAP) << 8, 1 << (third & vex::PREFIX), vex_reg)
        }
        _ => return Ok((first.into(), mandatory, 0)),
    };
    Ok((map | u16::from(reader.byte()?), mandatory, vex_reg))
}

/// The size of the registers, and that of an access to memory.
#[inline]
fn widths(reader: &Reader, size: Size, opcode: u8) -> (Width, Width) {
    let full = reader.operand_size();
    let by_opcode = if opcode & one_byte::WIDE == 0 { Width::Byte } else { full };
    let width = match size {
        Size::FromByte => return (full, Width::Byte),
        Size::FromWord => return (full, Width::Word),
        Size::FromDword => return (full, full.min(Width::Dword)),
        Size::Checksum => return (full.max(Width::Dword), by_opcode),
        Size::Byte => Width::Byte,
        Size::Word => Width::Word,
        Size::Dword => Width::Dword,
        Size::Qword => Width::Qword,
        Size::Stack if reader.size == CodeSize::Bits64 && full == Width::Dword => Width::Qword,
        Size::Full | Size::Stack => full,
        Size::ByOpcode => by_opcode,
        Size::Port => by_opcode.min(Width::Dword),
        Size::ByRex => full.max(Width::Dword),
    };
    (width, width)
}
