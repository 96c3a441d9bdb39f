//! Access widths, and the narrowing conversions that registers call for. Lossy casts are linted,
//! so these name the few that are meant.

/// The size of one port, MMIO or register access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Width {
    /// 8 bits.
    Byte = 1,
    /// 16 bits.
    Word = 2,
    /// 32 bits.
    Dword = 4,
    /// 64 bits.
    Qword = 8,
}

impl Width {
    /// The size in bytes.
    pub const fn bytes(self) -> u8 {
        self as u8
    }

    /// All ones at this width, which is also what an absent device reads as.
    #[inline]
    pub const fn mask(self) -> u64 {
        u64::MAX.wrapping_shr(u64::BITS.wrapping_sub((self as u32).wrapping_mul(u8::BITS)))
    }
}

/// Bits 0 to 7.
pub const fn low8(value: u64) -> u8 {
    (value & 0xff) as u8
}

/// Bits 0 to 15.
pub const fn low16(value: u64) -> u16 {
    (value & 0xffff) as u16
}

/// Bits 0 to 31.
pub const fn low32(value: u64) -> u32 {
    (value & 0xffff_ffff) as u32
}

/// Bits 32 to 63.
pub const fn high32(value: u64) -> u32 {
    (value >> 32) as u32
}

/// A 64-bit value from its halves, as in `EDX:EAX`.
pub const fn join32(high: u32, low: u32) -> u64 {
    (high as u64) << 32 | low as u64
}

/// A 64-bit size as a `usize`, which loses nothing: Hardtack builds for 64-bit targets only.
#[expect(clippy::cast_possible_truncation, reason = "the assertion shows that nothing is cut")]
pub const fn to_usize(value: u64) -> usize {
    const { assert!(usize::BITS == u64::BITS) };
    value as usize
}
