//! Results and status flags (Intel SDM vol. 2). A flag that the manual leaves undefined gets
//! whatever value costs least.

use hardtack_types::{Width, low8, low32};

use super::Fault;
use super::opcodes::Op;
use crate::reader::sign_extend;
use crate::spec::flag::*;

/// What to write to the first two operands.
pub(super) type Results = [Option<u64>; 2];

/// Computes at one width. Its inputs have no bits beyond that, and its results may have.
pub(super) struct Alu {
    pub width: Width,
    pub rflags: u64,
}

impl Op {
    #[inline]
    pub(super) fn is_shift(self) -> bool {
        use Op::*;
        matches!(self, Rol | Ror | Rcl | Rcr | Shl | Shr | Sar | Shld | Shrd)
    }
}

/// Whether the condition in the low four bits of `opcode` holds (vol. 1, appendix B).
#[inline]
pub(super) fn condition_holds(opcode: u16, rflags: u64) -> bool {
    /// Stands for SF != OF.
    const LESS: u64 = 1 << 1;
    const ANY_OF: [u64; 8] = [OF, CF, ZF, CF | ZF, SF, PF, LESS, LESS | ZF];
    let is_less = (rflags & SF == 0) != (rflags & OF == 0);
    let flags = rflags & !LESS | if is_less { LESS } else { 0 };
    let is_set = ANY_OF.get(usize::from(opcode >> 1 & 7)).is_some_and(|any| flags & any != 0);
    is_set != (opcode & 1 != 0)
}

impl Alu {
    #[inline]
    pub fn compute(&mut self, op: Op, [a, b, c, d]: [u64; 4]) -> Result<Results, Fault> {
        let (before, bits) = (self.rflags, self.bits());
        let mut second = None;
        let first = match op {
            Op::MovePair => return Ok([Some(c), Some(d)]),
            Op::Exchange => return Ok([Some(b), Some(a)]),
            Op::MoveIf if c == 0 => a,
            Op::SwapBytes => b.swap_bytes() >> u64::BITS.wrapping_sub(bits),
            Op::Not => !a,
            Op::Add | Op::ExchangeAdd | Op::Inc => self.add(a, b, 0),
            Op::Adc | Op::Adcx => self.add(a, b, before & CF),
            Op::Adox => self.add(a, b, (before & OF != 0).into()),
            Op::Sub | Op::Cmp | Op::Dec => self.subtract(a, b, 0),
            Op::Sbb => self.subtract(a, b, before & CF),
            Op::Neg => self.subtract(0, a, 0),
            Op::CompareExchange | Op::CompareExchange8 => {
                self.subtract(b, a, 0);
                second = (a != b).then_some(a);
                // A CPU stores whether or not they were equal.
                second.unwrap_or(c)
            }
            Op::And | Op::Test => self.logic(a & b, false),
            Op::Or => self.logic(a | b, false),
            Op::Xor => self.logic(a ^ b, false),
            Op::Andn => self.logic(!b & c, false),
            Op::Blsi => self.logic(b & b.wrapping_neg(), b != 0),
            Op::Blsmsk => self.logic(b ^ b.wrapping_sub(1), b == 0),
            Op::Blsr => self.logic(b & b.wrapping_sub(1), b == 0),
            Op::Bzhi => self.logic(low_bits(b, low8(c)), u32::from(low8(c)) >= bits),
            Op::Bextr => self.logic(low_bits(b.unbounded_shr(low8(c).into()), low8(c >> 8)), false),
            Op::Pdep | Op::Pext => move_bits(b, c, op == Op::Pdep),
            Op::Tzcnt => self.logic(b.trailing_zeros().min(bits).into(), b == 0),
            Op::Lzcnt => {
                self.logic(b.leading_zeros().wrapping_sub(64).wrapping_add(bits).into(), b == 0)
            }
            Op::Popcnt => self.logic(b.count_ones().into(), false),
            Op::Bsf | Op::Bsr => {
                self.logic(b, false);
                let Some(highest) = b.checked_ilog2() else { return Ok([None; 2]) };
                u64::from(if op == Op::Bsr { highest } else { b.trailing_zeros() })
            }
            Op::Bt | Op::Bts | Op::Btr | Op::Btc => {
                let bit = 1 << (low32(b) & bits.wrapping_sub(1));
                self.set(CF, a & bit != 0);
                match op {
                    Op::Bts => a | bit,
                    Op::Btr => a & !bit,
                    _ => a ^ bit,
                }
            }
            Op::Mul | Op::Imul => return Ok(self.multiply(c, d, op == Op::Imul)),
            Op::Div | Op::Idiv => return self.divide(a, b, c, op == Op::Idiv).ok_or(Fault::Divide),
            _ if op.is_shift() => self.shift(op, a, b, c),
            _ => b,
        };
        match op {
            Op::Cmp | Op::Test | Op::Bt => return Ok([None; 2]),
            Op::ExchangeAdd => second = Some(a),
            Op::Inc | Op::Dec => self.set(CF, before & CF != 0),
            Op::Popcnt => self.set(PF, false),
            Op::Adcx | Op::Adox => {
                let carry = core::mem::replace(&mut self.rflags, before) & CF != 0;
                self.set(if op == Op::Adcx { CF } else { OF }, carry);
            }
            Op::CompareExchange8 => self.rflags = before & !ZF | self.rflags & ZF,
            _ => {}
        }
        Ok([Some(first), second])
    }

    #[inline]
    fn bits(&self) -> u32 {
        u32::from(self.width.bytes()) << 3
    }

    #[inline]
    fn is_negative(&self, value: u64) -> bool {
        value >> self.bits().wrapping_sub(1) & 1 != 0
    }

    #[inline]
    fn set(&mut self, flags: u64, on: bool) {
        self.rflags = self.rflags & !flags | if on { flags } else { 0 };
    }

    /// Sets CF to `carry`, SF, ZF and PF by `result`, and clears the rest.
    // Most operations call it, and a copy in each would be a fifth of their code.
    #[inline(never)]
    fn logic(&mut self, result: u64, carry: bool) -> u64 {
        self.set(OF | AF, false);
        self.set(CF, carry);
        self.set(SF, self.is_negative(result));
        self.set(ZF, result & self.width.mask() == 0);
        self.set(PF, low8(result).count_ones().is_multiple_of(2));
        result
    }

    /// Sets the flags of a sum or a difference. `carries` has the carry or borrow out of each bit.
    #[inline(never)]
    fn arithmetic(&mut self, result: u64, carries: u64) -> u64 {
        self.logic(result, self.is_negative(carries));
        self.set(OF, self.is_negative(carries ^ carries << 1));
        self.set(AF, carries & 1 << 3 != 0);
        result
    }

    #[inline]
    fn add(&mut self, a: u64, b: u64, carry: u64) -> u64 {
        let sum = a.wrapping_add(b).wrapping_add(carry);
        self.arithmetic(sum, a & b | (a | b) & !sum)
    }

    #[inline]
    fn subtract(&mut self, a: u64, b: u64, borrow: u64) -> u64 {
        let difference = a.wrapping_sub(b).wrapping_sub(borrow);
        self.arithmetic(difference, !a & b | (!a | b) & difference)
    }

    /// One bit at a time, as the manual describes them. A count of zero changes no flag.
    #[inline]
    fn shift(&mut self, op: Op, mut value: u64, count: u64, mut fill: u64) -> u64 {
        let is_left = matches!(op, Op::Rol | Op::Rcl | Op::Shl | Op::Shld);
        for _ in 0..count & if self.width == Width::Qword { 63 } else { 31 } {
            let (top, bottom) = (self.is_negative(value), value & 1 != 0);
            let incoming = u64::from(match op {
                Op::Rol | Op::Sar => top,
                Op::Ror => bottom,
                Op::Rcl | Op::Rcr => self.rflags & CF != 0,
                Op::Shld => self.is_negative(fill),
                Op::Shrd => fill & 1 != 0,
                _ => false,
            });
            (value, fill) = match is_left {
                true => (value << 1 | incoming, fill << 1),
                false => (value >> 1 | incoming << self.bits().wrapping_sub(1), fill >> 1),
            };
            if !matches!(op, Op::Rol | Op::Ror | Op::Rcl | Op::Rcr) {
                self.logic(value, false);
            }
            self.set(CF, if is_left { top } else { bottom });
            self.set(OF, self.is_negative(value) != top);
        }
        value
    }

    #[inline]
    fn widen(&self, value: u64, is_signed: bool) -> i128 {
        if is_signed { sign_extend(value, self.width).cast_signed().into() } else { value.into() }
    }

    #[inline]
    fn multiply(&mut self, a: u64, b: u64, is_signed: bool) -> Results {
        let product = self.widen(a, is_signed).wrapping_mul(self.widen(b, is_signed));
        let low = low64(product) & self.width.mask();
        self.set(CF | OF, self.widen(low, is_signed) != product);
        [Some(low64(product >> self.bits())), Some(low)]
    }

    /// The remainder and the quotient, if there is one and it fits.
    #[inline]
    fn divide(&self, high: u64, low: u64, divisor: u64, is_signed: bool) -> Option<Results> {
        let dividend = self.widen(high, is_signed) << self.bits() | i128::from(low);
        let (is_negative, divisor) = (is_signed && dividend < 0, self.widen(divisor, is_signed));
        let magnitude = if is_negative { dividend.wrapping_neg() } else { dividend };
        let quotient = magnitude.cast_unsigned().checked_div(divisor.unsigned_abs())?;
        let quotient = i128::from(u64::try_from(quotient).ok()?);
        let quotient =
            if is_negative == (divisor < 0) { quotient } else { quotient.wrapping_neg() };
        let cut = low64(quotient) & self.width.mask();
        let remainder = low.wrapping_sub(cut.wrapping_mul(low64(divisor)));
        (self.widen(cut, is_signed) == quotient).then_some([Some(remainder), Some(cut)])
    }
}

/// Deposits the low bits of `value` where `mask` has ones, or extracts them from there.
#[inline]
fn move_bits(value: u64, mut mask: u64, deposit: bool) -> u64 {
    let (mut result, mut packed) = (0, 1);
    while mask != 0 {
        let spread = mask & mask.wrapping_neg();
        let (from, to) = if deposit { (packed, spread) } else { (spread, packed) };
        result |= if value & from == 0 { 0 } else { to };
        (mask, packed) = (mask ^ spread, packed << 1);
    }
    result
}

/// Adds `data` to a CRC-32C.
#[inline]
pub(super) fn crc32c(crc: u64, data: u64, width: Width) -> u64 {
    const REFLECTED_POLYNOMIAL: u64 = 0x82f6_3b78;
    (0..width.bytes() << 3).fold(u64::from(low32(crc)) ^ data, |crc, _| {
        crc >> 1 ^ if crc & 1 == 0 { 0 } else { REFLECTED_POLYNOMIAL }
    })
}

#[inline]
fn low_bits(value: u64, count: u8) -> u64 {
    value & !u64::MAX.unbounded_shl(count.into())
}

#[inline]
#[expect(clippy::cast_possible_truncation, reason = "that is its job")]
fn low64(value: i128) -> u64 {
    value.cast_unsigned() as u64
}
