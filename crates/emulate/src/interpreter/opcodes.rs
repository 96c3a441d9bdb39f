//! The opcode map (Intel SDM vol. 2, appendix A), with every implicit operand spelled out.

use Op::*;
use Operand::*;
use Size::*;

/// What an instruction computes from its operands `a` to `d`. It can write the first two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Op {
    /// `a = b`.
    Move,
    /// `a = c` and `b = d`.
    MovePair,
    /// `a = b` if `c`.
    MoveIf,
    SignExtend,
    SwapBytes,
    Exchange,
    ExchangeAdd,
    /// `a = c` if `a == b`, and `b = a` if not.
    CompareExchange,
    /// The same, with no flag but ZF.
    CompareExchange8,
    Add,
    Adc,
    Sub,
    Sbb,
    Cmp,
    Inc,
    Dec,
    Neg,
    And,
    Or,
    Xor,
    Test,
    Not,
    Rol,
    Ror,
    Rcl,
    Rcr,
    Shl,
    Shr,
    Sar,
    /// `a` is shifted by `b`, and filled from `c`.
    Shld,
    Shrd,
    Bt,
    Bts,
    Btr,
    Btc,
    Bsf,
    Bsr,
    Tzcnt,
    Lzcnt,
    Popcnt,
    /// `a:b = c * d`.
    Mul,
    Imul,
    /// `b = a:b / c`, and `a` is the remainder.
    Div,
    Idiv,
    Andn,
    Bextr,
    Blsi,
    Blsmsk,
    Blsr,
    Bzhi,
    Pdep,
    Pext,
    Crc32,
    /// `a += b`, with only CF or only OF as the carry.
    Adcx,
    Adox,
    /// A move that then releases `c` bytes of the stack.
    Return,
    /// `enter` without nesting: pushes `b`, points it at the frame, and takes `c` bytes of the
    /// stack.
    Enter,
    /// Loads the selector `b` into the segment register that ModRM names, or into LDTR or TR.
    LoadSegment,
    LoadSystemSegment,
    /// Loads `b` into CS, and `a = c`.
    FarJump,
    /// One of [`ARITHMETIC`], by bits 3 to 5 of the opcode or of ModRM.
    Arithmetic,
    /// One of [`SHIFTS`], by ModRM.
    Shift,
}

pub(super) const ARITHMETIC: [Op; 8] = [Add, Or, Adc, Sbb, And, Sub, Xor, Cmp];
pub(super) const SHIFTS: [Op; 8] = [Rol, Ror, Rcl, Rcr, Shl, Shr, Shl, Sar];

/// Where an operand is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operand {
    /// Reads as zero, and takes any write.
    Nothing,
    // ModRM's memory operand: read, written, or both; then the bytes after it.
    Load,
    Store,
    Update,
    LoadHigh,
    StoreHigh,
    LoadSelector,
    // The strings at DS:rSI and ES:rDI, and the port that DX names.
    LoadSi,
    LoadDi,
    StoreDi,
    PortIn,
    PortOut,
    // The stack. `PopFrame` first sets rSP to rBP.
    Push,
    Pop,
    PopFrame,
    /// The general register that ModRM names.
    Reg,
    /// The same, as a bit offset, which also displaces the memory operand.
    BitNumber,
    /// The register in the opcode's low bits.
    OpcodeReg,
    /// The register in a VEX prefix.
    VexReg,
    Ax,
    Cx,
    Dx,
    Bp,
    /// The upper half of a product or a dividend: AH, or rDX.
    High,
    EdxEax,
    EcxEbx,
    /// The next instruction's address.
    Rip,
    // The vector register that ModRM names.
    XmmLow,
    XmmHigh,
    Mmx,
    // A sign-extended byte, 16 or 32 bits by the operand size, and a count of bytes.
    Imm8,
    Imm,
    Imm16,
    One,
    /// Whether the condition in the opcode's low bits holds.
    Condition,
    /// The selector of the segment that ModRM names.
    Selector,
    Cr0,
}

/// How wide the operands are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Size {
    Byte,
    Word,
    Dword,
    Qword,
    /// The operand size.
    Full,
    /// The operand size, or a byte if the opcode is even.
    ByOpcode,
    /// Like `ByOpcode`, but at most 32 bits.
    Port,
    /// The operand size, where 64-bit code has 64 bits in place of 32.
    Stack,
    /// 32 bits, or 64 with REX.W or VEX.W.
    ByRex,
    // The operand size for the register, and less for memory.
    FromByte,
    FromWord,
    FromDword,
    // 32 or 64 bits for the register, and a byte or the operand size for memory.
    Checksum,
}

// The opcode maps, as bits above an opcode's last byte.
pub(super) const MAP_0F: u16 = 0x100;
pub(super) const MAP_0F38: u16 = 0x200;
pub(super) const MAP_0F3A: u16 = 0x300;
pub(super) const VEX: u16 = 0x2000;

// A bit for each mandatory prefix, in the order of VEX's `pp` field.
pub(super) const NO_PREFIX: u8 = 1 << 0;
pub(super) const P66: u8 = 1 << 1;
pub(super) const PF3: u8 = 1 << 2;
pub(super) const PF2: u8 = 1 << 3;

/// One form of one instruction, or of a few that differ in some bits of the opcode.
#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub opcode: u16,
    /// The bits of the opcode that may be anything.
    pub wildcard: u8,
    /// A bit for each value that ModRM's `reg` field may have.
    pub regs: u8,
    pub prefixes: u8,
    pub op: Op,
    pub size: Size,
    pub operands: [Operand; 4],
}

#[expect(clippy::arithmetic_side_effects, clippy::indexing_slicing, reason = "at compile time")]
const fn row(opcode: u16, op: Op, size: Size, named: &[Operand]) -> Row {
    let (mut operands, mut index) = ([Nothing; 4], 0);
    while index < named.len() {
        operands[index] = named[index];
        index += 1;
    }
    let wildcard = matches!(size, ByOpcode | Port) as u8;
    Row { opcode, wildcard, regs: u8::MAX, prefixes: u8::MAX, op, size, operands }
}

impl Row {
    const fn wildcard(self, bits: u8) -> Self {
        Self { wildcard: self.wildcard | bits, ..self }
    }

    const fn reg(self, value: u8) -> Self {
        self.regs(1 << value)
    }

    const fn regs(self, regs: u8) -> Self {
        Self { regs, ..self }
    }

    const fn with(self, prefixes: u8) -> Self {
        Self { prefixes, ..self }
    }
}

const LOAD_XMM: &[Operand] = &[XmmHigh, XmmLow, LoadHigh, Load];
const STORE_XMM: &[Operand] = &[StoreHigh, Store, XmmHigh, XmmLow];
const LOAD_SCALAR: &[Operand] = &[XmmHigh, XmmLow, Nothing, Load];

/// The first row that matches is used. Operands are resolved from the last to the first.
pub(super) static ROWS: &[Row] = &[
    // Arithmetic and logic.
    row(0x38, Cmp, ByOpcode, &[Load, Reg]),
    row(0x00, Arithmetic, ByOpcode, &[Update, Reg]).wildcard(0x38),
    row(0x02, Arithmetic, ByOpcode, &[Reg, Load]).wildcard(0x38),
    row(0x80, Cmp, ByOpcode, &[Load, Imm]).reg(7),
    row(0x80, Arithmetic, ByOpcode, &[Update, Imm]),
    row(0x83, Cmp, Full, &[Load, Imm8]).reg(7),
    row(0x83, Arithmetic, Full, &[Update, Imm8]),
    row(0x84, Test, ByOpcode, &[Load, Reg]),
    row(0xf6, Test, ByOpcode, &[Load, Imm]).regs(0b11),
    row(0xf6, Not, ByOpcode, &[Update]).reg(2),
    row(0xf6, Neg, ByOpcode, &[Update]).reg(3),
    row(0xfe, Inc, ByOpcode, &[Update, One]).reg(0),
    row(0xfe, Dec, ByOpcode, &[Update, One]).reg(1),
    row(0xf6, Mul, ByOpcode, &[High, Ax, Ax, Load]).reg(4),
    row(0xf6, Imul, ByOpcode, &[High, Ax, Ax, Load]).reg(5),
    row(0xf6, Div, ByOpcode, &[High, Ax, Load]).reg(6),
    row(0xf6, Idiv, ByOpcode, &[High, Ax, Load]).reg(7),
    row(0x69, Imul, Full, &[Nothing, Reg, Load, Imm]),
    row(0x6b, Imul, Full, &[Nothing, Reg, Load, Imm8]),
    row(MAP_0F | 0xaf, Imul, Full, &[Nothing, Reg, Load, Reg]),
    row(MAP_0F38 | 0xf6, Adcx, ByRex, &[Reg, Load]).with(P66),
    row(MAP_0F38 | 0xf6, Adox, ByRex, &[Reg, Load]).with(PF3),
    row(MAP_0F38 | 0xf0, Crc32, Checksum, &[Reg, Load]).with(PF2).wildcard(0x01),
    // Shifts and bits.
    row(0xc0, Shift, ByOpcode, &[Update, Imm8]),
    row(0xd0, Shift, ByOpcode, &[Update, One]),
    row(0xd2, Shift, ByOpcode, &[Update, Cx]),
    row(MAP_0F | 0xa4, Shld, Full, &[Update, Imm8, Reg]),
    row(MAP_0F | 0xa5, Shld, Full, &[Update, Cx, Reg]),
    row(MAP_0F | 0xac, Shrd, Full, &[Update, Imm8, Reg]),
    row(MAP_0F | 0xad, Shrd, Full, &[Update, Cx, Reg]),
    row(MAP_0F | 0xa3, Bt, Full, &[Load, BitNumber]),
    row(MAP_0F | 0xab, Bts, Full, &[Update, BitNumber]),
    row(MAP_0F | 0xb3, Btr, Full, &[Update, BitNumber]),
    row(MAP_0F | 0xbb, Btc, Full, &[Update, BitNumber]),
    row(MAP_0F | 0xba, Bt, Full, &[Load, Imm8]).reg(4),
    row(MAP_0F | 0xba, Bts, Full, &[Update, Imm8]).reg(5),
    row(MAP_0F | 0xba, Btr, Full, &[Update, Imm8]).reg(6),
    row(MAP_0F | 0xba, Btc, Full, &[Update, Imm8]).reg(7),
    row(MAP_0F | 0xb8, Popcnt, Full, &[Reg, Load]).with(PF3),
    row(MAP_0F | 0xbc, Tzcnt, Full, &[Reg, Load]).with(PF3),
    row(MAP_0F | 0xbc, Bsf, Full, &[Reg, Load]),
    row(MAP_0F | 0xbd, Lzcnt, Full, &[Reg, Load]).with(PF3),
    row(MAP_0F | 0xbd, Bsr, Full, &[Reg, Load]),
    // Exchanges.
    row(0x86, Exchange, ByOpcode, &[Update, Reg]),
    row(MAP_0F | 0xc0, ExchangeAdd, ByOpcode, &[Update, Reg]),
    row(MAP_0F | 0xb0, CompareExchange, ByOpcode, &[Update, Ax, Reg]),
    row(MAP_0F | 0xc7, CompareExchange8, Qword, &[Update, EdxEax, EcxEbx]).reg(1),
    // Moves. The plain ones come here if they cross a page.
    row(0x88, Move, ByOpcode, &[Store, Reg]),
    row(0x8a, Move, ByOpcode, &[Reg, Load]),
    row(0xa0, Move, ByOpcode, &[Ax, Load]),
    row(0xa2, Move, ByOpcode, &[Store, Ax]),
    row(0xc6, Move, ByOpcode, &[Store, Imm]).reg(0),
    row(0x63, SignExtend, FromDword, &[Reg, Load]),
    row(MAP_0F | 0xb6, Move, FromByte, &[Reg, Load]),
    row(MAP_0F | 0xb7, Move, FromWord, &[Reg, Load]),
    row(MAP_0F | 0xbe, SignExtend, FromByte, &[Reg, Load]),
    row(MAP_0F | 0xbf, SignExtend, FromWord, &[Reg, Load]),
    row(MAP_0F | 0x40, MoveIf, Full, &[Reg, Load, Condition]).wildcard(0x0f),
    row(MAP_0F | 0x90, Move, Byte, &[Store, Condition]).wildcard(0x0f),
    row(MAP_0F | 0xc3, Move, ByRex, &[Store, Reg]).with(NO_PREFIX),
    row(MAP_0F38 | 0xf0, SwapBytes, Full, &[Reg, Load]).with(NO_PREFIX | P66),
    row(MAP_0F38 | 0xf1, SwapBytes, Full, &[Store, Reg]).with(NO_PREFIX | P66),
    // Selectors, and the machine status word.
    row(0x8c, Move, Word, &[Store, Selector]).regs(0b11_1111),
    row(0x8e, LoadSegment, Word, &[Nothing, Load]).regs(0b11_1101),
    row(MAP_0F, LoadSystemSegment, Word, &[Nothing, Load]).regs(0b1100),
    row(0xff, FarJump, Full, &[Rip, LoadSelector, Load]).reg(5),
    row(MAP_0F | 0x01, Move, Word, &[Store, Cr0]).reg(4),
    // Strings.
    row(0xa4, Move, ByOpcode, &[StoreDi, LoadSi]),
    row(0xa6, Cmp, ByOpcode, &[LoadSi, LoadDi]),
    row(0xaa, Move, ByOpcode, &[StoreDi, Ax]),
    row(0xac, Move, ByOpcode, &[Ax, LoadSi]),
    row(0xae, Cmp, ByOpcode, &[Ax, LoadDi]),
    row(0x6c, Move, Port, &[StoreDi, PortIn]),
    row(0x6e, Move, Port, &[PortOut, LoadSi]),
    // The stack, and near branches.
    row(0x50, Move, Stack, &[Push, OpcodeReg]).wildcard(0x07),
    row(0x58, Move, Stack, &[OpcodeReg, Pop]).wildcard(0x07),
    row(0x68, Move, Stack, &[Push, Imm]),
    row(0x6a, Move, Stack, &[Push, Imm8]),
    row(0xff, Move, Stack, &[Push, Load]).reg(6),
    row(0x8f, Move, Stack, &[Store, Pop]).reg(0),
    row(0xc8, Enter, Stack, &[Push, Bp, Imm16]),
    row(0xc9, Move, Stack, &[Bp, PopFrame]),
    row(0xff, MovePair, Stack, &[Push, Rip, Rip, Load]).reg(2),
    row(0xff, Move, Stack, &[Rip, Load]).reg(4),
    row(0xc2, Return, Stack, &[Rip, Pop, Imm16]),
    row(0xc3, Return, Stack, &[Rip, Pop]),
    // BMI1 and BMI2. Their shifts and their multiplication keep the flags.
    row(VEX | MAP_0F38 | 0xf2, Andn, ByRex, &[Reg, VexReg, Load]).with(NO_PREFIX),
    row(VEX | MAP_0F38 | 0xf3, Blsr, ByRex, &[VexReg, Load]).reg(1).with(NO_PREFIX),
    row(VEX | MAP_0F38 | 0xf3, Blsmsk, ByRex, &[VexReg, Load]).reg(2).with(NO_PREFIX),
    row(VEX | MAP_0F38 | 0xf3, Blsi, ByRex, &[VexReg, Load]).reg(3).with(NO_PREFIX),
    row(VEX | MAP_0F38 | 0xf5, Bzhi, ByRex, &[Reg, Load, VexReg]).with(NO_PREFIX),
    row(VEX | MAP_0F38 | 0xf5, Pdep, ByRex, &[Reg, VexReg, Load]).with(PF2),
    row(VEX | MAP_0F38 | 0xf5, Pext, ByRex, &[Reg, VexReg, Load]).with(PF3),
    row(VEX | MAP_0F38 | 0xf7, Bextr, ByRex, &[Reg, Load, VexReg]).with(NO_PREFIX),
    row(VEX | MAP_0F38 | 0xf6, Mul, ByRex, &[Reg, VexReg, Dx, Load]).with(PF2),
    row(VEX | MAP_0F38 | 0xf7, Shl, ByRex, &[Reg, Load, VexReg]).with(P66),
    row(VEX | MAP_0F38 | 0xf7, Sar, ByRex, &[Reg, Load, VexReg]).with(PF3),
    row(VEX | MAP_0F38 | 0xf7, Shr, ByRex, &[Reg, Load, VexReg]).with(PF2),
    row(VEX | MAP_0F3A | 0xf0, Ror, ByRex, &[Reg, Load, Imm8]).with(PF2),
    // SSE's and MMX's moves. A device sees 16 bytes as two accesses, the lower first.
    row(MAP_0F | 0x10, MovePair, Qword, LOAD_XMM).with(NO_PREFIX | P66),
    row(MAP_0F | 0x11, MovePair, Qword, STORE_XMM).with(NO_PREFIX | P66),
    row(MAP_0F | 0x28, MovePair, Qword, LOAD_XMM).with(NO_PREFIX | P66),
    row(MAP_0F | 0x29, MovePair, Qword, STORE_XMM).with(NO_PREFIX | P66).wildcard(0x02),
    row(MAP_0F | 0x6f, MovePair, Qword, LOAD_XMM).with(P66 | PF3),
    row(MAP_0F | 0x7f, MovePair, Qword, STORE_XMM).with(P66 | PF3),
    row(MAP_0F | 0xe7, MovePair, Qword, STORE_XMM).with(P66),
    row(MAP_0F | 0x10, MovePair, Dword, LOAD_SCALAR).with(PF3),
    row(MAP_0F | 0x11, Move, Dword, &[Store, XmmLow]).with(PF3),
    row(MAP_0F | 0x10, MovePair, Qword, LOAD_SCALAR).with(PF2),
    row(MAP_0F | 0x11, Move, Qword, &[Store, XmmLow]).with(PF2),
    row(MAP_0F | 0x6e, MovePair, ByRex, LOAD_SCALAR).with(P66),
    row(MAP_0F | 0x7e, Move, ByRex, &[Store, XmmLow]).with(P66),
    row(MAP_0F | 0x7e, MovePair, Qword, LOAD_SCALAR).with(PF3),
    row(MAP_0F | 0xd6, Move, Qword, &[Store, XmmLow]).with(P66),
    row(MAP_0F | 0x6f, Move, Qword, &[Mmx, Load]).with(NO_PREFIX),
    row(MAP_0F | 0x7f, Move, Qword, &[Store, Mmx]).with(NO_PREFIX),
];
