//! The port and MSR permission maps (15.10.1, 15.11), in which a set bit is an intercept.

use hardtack_mmu::{Arena, OutOfMemory};
use static_assertions::const_assert_eq;
use zerocopy::FromZeros;

/// Each range of 0x2000 MSRs takes 2 KiB. All outside them are intercepted.
const MSR_RANGES: [u32; 3] = [0, 0xc000_0000, 0xc001_0000];
const MSRS_PER_RANGE: u32 = 0x2000;

#[derive(FromZeros)]
#[repr(C, align(4096))]
pub(crate) struct PermissionMaps {
    ports: [u8; 0x3000],
    msrs: [[u8; 0x800]; 4],
}
const_assert_eq!(size_of::<PermissionMaps>(), 0x5000);

impl PermissionMaps {
    /// Maps that intercept everything.
    pub fn new(arena: &mut Arena) -> Result<&'static mut Self, OutOfMemory> {
        let this: &mut Self = arena.zeroed()?;
        this.ports.fill(!0);
        this.msrs.as_flattened_mut().fill(!0);
        Ok(this)
    }

    /// Lets the guest read and write `msr`.
    pub fn allow(&mut self, msr: u32) {
        self.set_allowed(msr, true);
    }

    pub fn set_allowed(&mut self, msr: u32, allowed: bool) {
        for (first, map) in MSR_RANGES.iter().zip(&mut self.msrs) {
            let index = msr.wrapping_sub(*first);
            if let Some(byte) = map.get_mut(index as usize / 4).filter(|_| index < MSRS_PER_RANGE) {
                let bits = 0b11 << ((index % 4) << 1);
                *byte = if allowed { *byte & !bits } else { *byte | bits };
            }
        }
    }

    /// Whether the guest can read or write one of the lowest range of MSRs.
    #[cfg(test)]
    pub fn allows(&self, msr: u32) -> bool {
        self.msrs[0][msr as usize / 4] >> (msr % 4 * 2) & 0b11 != 0b11
    }

    /// The addresses of the port map and the MSR map.
    pub fn addresses(&self) -> (u64, u64) {
        (
            self.ports.as_ptr().expose_provenance() as u64,
            self.msrs.as_ptr().expose_provenance() as u64,
        )
    }
}

#[cfg(test)]
mod tests {
    use hardtack_mmu::FramePool;

    use super::*;

    #[test]
    fn only_the_named_msrs_open() {
        let pool = FramePool::over(vec![0; 1 << 16].leak());
        let maps = PermissionMaps::new(&mut Arena::new(&pool)).unwrap();
        for msr in [0x175, 0xc000_0082, 0xc001_1fff, 0x2000, 0x4b56_4d01] {
            maps.allow(msr);
        }
        let bytes = maps.msrs.as_flattened().iter().copied().enumerate();
        let open: Vec<_> = bytes.filter(|&(_, byte)| byte != 0xff).collect();
        assert_eq!(open, [(0x5d, 0xf3), (0x820, 0xcf), (0x17ff, 0x3f)]);
        assert_eq!(maps.ports, [0xff; 0x3000]);
    }
}
