//! The MSR bitmap (25.6.9), in which a set bit is an exit. Ports need no bitmap, as every port
//! access exits.

use hardtack_mmu::{Arena, OutOfMemory};
use static_assertions::const_assert_eq;
use zerocopy::FromZeros;

/// Each range of 0x2000 MSRs takes 1 KiB. All outside them exit.
const RANGES: [u32; 2] = [0, 0xc000_0000];

type Map = [[u8; 0x400]; 2];

#[derive(FromZeros)]
#[repr(C, align(4096))]
pub(crate) struct MsrBitmap {
    reads: Map,
    writes: Map,
}
const_assert_eq!(size_of::<MsrBitmap>(), 0x1000);

impl MsrBitmap {
    /// A bitmap that intercepts everything.
    pub fn new(arena: &mut Arena) -> Result<&'static mut Self, OutOfMemory> {
        let this: &mut Self = arena.zeroed()?;
        this.reads.as_flattened_mut().fill(!0);
        this.writes.as_flattened_mut().fill(!0);
        Ok(this)
    }

    /// Lets the guest read and write `msr`.
    pub fn allow(&mut self, msr: u32) {
        self.set_allowed(msr, true);
    }

    pub fn set_allowed(&mut self, msr: u32, allowed: bool) {
        set(&mut self.reads, msr, allowed);
        self.allow_writes(msr, allowed);
    }

    #[inline(always)]
    pub fn allow_writes(&mut self, msr: u32, allowed: bool) {
        set(&mut self.writes, msr, allowed);
    }
}

#[inline(always)]
fn set(map: &mut Map, msr: u32, allowed: bool) {
    let ([low, high], [first_low, first_high]) = (map, RANGES);
    let (range, first) = if msr < first_high { (low, first_low) } else { (high, first_high) };
    if let Some(byte) = range.get_mut(msr.wrapping_sub(first) as usize / 8) {
        *byte = *byte & !(1 << (msr % 8)) | u8::from(!allowed) << (msr % 8);
    }
}

#[cfg(test)]
impl MsrBitmap {
    /// The MSRs that can be read, and those that can be written.
    pub fn open(&self) -> [Vec<u32>; 2] {
        [&self.reads, &self.writes].map(|map| {
            let clear = |bit: &u32| map.as_flattened()[*bit as usize / 8] >> (bit % 8) & 1 == 0;
            (0..0x4000).filter(clear).map(|bit| (bit >> 13) * 0xc000_0000 + bit % 0x2000).collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use hardtack_mmu::FramePool;

    use super::*;

    #[test]
    fn only_the_named_msrs_open() {
        let pool = FramePool::over(vec![0; 1 << 16].leak());
        let map = MsrBitmap::new(&mut Arena::new(&pool)).unwrap();
        for msr in [0x175, 0xc000_1fff, 0x2000, 0xc000_2000, 0x4b56_4d01] {
            map.allow(msr);
        }
        map.allow_writes(0x80b, true);
        map.allow_writes(0x175, false);
        assert_eq!(map.open(), [[0x175, 0xc000_1fff], [0x80b, 0xc000_1fff]]);
    }
}
