//! Register and memory operands (AMD APM volume 3, 1.4 to 1.8).

use hardtack_types::Width;

use crate::reader::Reader;
use crate::spec::{gpr, modrm, rex};
use crate::{CodeSize, DecodeError};

/// The general registers in encoding order: RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8 to R15.
pub type Registers = [u64; 16];

/// A segment register, numbered as in instructions, the VMCB and the VMCS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named by its register")]
pub enum Segment {
    Es,
    Cs,
    Ss,
    Ds,
    Fs,
    Gs,
}

/// A general register, or the part of one that an instruction names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register {
    /// The index into [`Registers`].
    pub number: u8,
    /// How much of the register is accessed.
    pub width: Width,
    /// It is AH, CH, DH or BH.
    pub high_byte: bool,
}

impl Register {
    pub(crate) fn decode(reader: &Reader<'_>, number: u8, width: Width) -> Self {
        Self::new(number, width, reader.rex.is_some())
    }

    #[inline]
    pub(crate) fn new(number: u8, width: Width, has_rex: bool) -> Self {
        let high_byte = width == Width::Byte && !has_rex && number >= gpr::SP;
        Self { number: if high_byte { number & !gpr::SP } else { number }, width, high_byte }
    }

    fn shift(self) -> u32 {
        if self.high_byte { u8::BITS } else { 0 }
    }

    /// Its value, zero-extended.
    pub fn read(self, registers: &Registers) -> u64 {
        value(registers, Some(self.number)) >> self.shift() & self.width.mask()
    }

    /// The whole register after a write of `value`: a 32-bit write clears the upper half, and a
    /// narrower one keeps the rest of `old`.
    pub fn merge(self, old: u64, value: u64) -> u64 {
        if self.width >= Width::Dword {
            return value & self.width.mask();
        }
        let mask = self.width.mask() << self.shift();
        old & !mask | value << self.shift() & mask
    }

    /// Writes it as a CPU would.
    #[inline(always)]
    pub fn write(self, registers: &mut Registers, value: u64) {
        if let Some(register) = registers.get_mut(usize::from(self.number)) {
            *register = self.merge(*register, value);
        }
    }
}

fn value(registers: &Registers, number: Option<u8>) -> u64 {
    number.and_then(|number| registers.get(usize::from(number))).copied().unwrap_or(0)
}

/// A memory operand: `base + (index << scale) + displacement`, cut to the address size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    base: Option<u8>,
    index: Option<u8>,
    scale: u8,
    displacement: u64,
    rip_relative: bool,
    size: Width,
}

impl Address {
    pub fn zero(size: Width) -> Self {
        Self { base: None, index: None, scale: 0, displacement: 0, rip_relative: false, size }
    }

    /// Reads the offset that follows the opcode in `mov`'s accumulator forms.
    pub fn offset(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let size = reader.address_size();
        Ok(Self { displacement: reader.signed(size)?, ..Self::zero(size) })
    }

    /// Reads ModRM, SIB and displacement, and also returns the `reg` field.
    #[inline(always)]
    pub fn modrm(reader: &mut Reader<'_>) -> Result<(Self, u8), DecodeError> {
        let (mode, reg, rm) = modrm::fields(reader.byte()?);
        if mode == modrm::REGISTER {
            return Err(DecodeError::Unsupported);
        }
        let mut this = Self::zero(reader.address_size());
        let mut base = rm;
        if this.size == Width::Word {
            (base, this.index) =
                *gpr::ADDRESS16.get(usize::from(rm)).ok_or(DecodeError::Unsupported)?;
        } else if rm == gpr::SP {
            let index;
            (this.scale, index, base) = modrm::fields(reader.byte()?);
            this.index = Some(reader.extend(index, rex::X)).filter(|&index| index != gpr::SP);
        }

        // What would be a bare [rBP] is a full displacement instead.
        let paired = this.size == Width::Word && this.index.is_some();
        let baseless = mode == modrm::NO_DISPLACEMENT && base == gpr::BP && !paired;
        this.base = (!baseless).then_some(reader.extend(base, rex::B));
        this.rip_relative = baseless && rm == gpr::BP && reader.size == CodeSize::Bits64;
        this.displacement = match mode {
            modrm::NO_DISPLACEMENT if !baseless => 0,
            modrm::BYTE_DISPLACEMENT => reader.signed(Width::Byte)?,
            _ => reader.signed(this.size.min(Width::Dword))?,
        };
        Ok((this, reg))
    }

    pub fn default_segment(&self) -> Segment {
        if matches!(self.base, Some(gpr::SP | gpr::BP)) { Segment::Ss } else { Segment::Ds }
    }

    #[inline(always)]
    pub fn evaluate(&self, registers: &Registers, next_rip: u64) -> u64 {
        let base = if self.rip_relative { next_rip } else { value(registers, self.base) };
        let index = value(registers, self.index) << self.scale;
        base.wrapping_add(index).wrapping_add(self.displacement) & self.size.mask()
    }
}
