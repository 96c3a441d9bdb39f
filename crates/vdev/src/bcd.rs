//! Binary-coded decimal, in which the 8254 and the RTC can count.

/// The last two decimal digits of `value`.
pub(crate) fn encode(value: u8) -> u8 {
    ((value / 10 % 10) << 4) | (value % 10)
}

/// The value of two digits, if both are decimal.
pub(crate) fn decode(digits: u8) -> Option<u8> {
    let (tens, units) = (digits >> 4, digits & 0xf);
    (tens < 10 && units < 10).then(|| tens.wrapping_mul(10).wrapping_add(units))
}
