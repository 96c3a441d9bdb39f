//! KVM's paravirtual clock (Linux's Documentation/virt/kvm/x86/msr.rst): two structures in guest
//! RAM, from which a guest turns its TSC into the time without an exit.

use core::mem::offset_of;
use core::num::NonZeroU64;
use core::time::Duration;

use hardtack_types::{GuestPhysAddr, GuestRam, Instant, NotRam, low32};
use static_assertions::const_assert_eq;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, transmute};

use crate::timing::SECOND;

mod spec {
    /// Readings on different vCPUs never go backwards.
    pub const TSC_STABLE: u8 = 1 << 0;
}

/// The guest's conversion from TSC cycles to nanoseconds: shift, multiply, and drop 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scale {
    /// The multiplier, in units of 2^-32.
    pub mul: u32,
    /// A shift to the left, or if negative to the right.
    pub shift: i8,
}

impl Scale {
    /// The most precise scale for a TSC of `hz`. It runs slow by under a part in 2^31.
    pub fn new(hz: NonZeroU64) -> Self {
        /// As many binary places of the nanoseconds per cycle as a `u128` has room for.
        const PLACES: u8 = 96;
        let ratio = (u128::from(SECOND) << PLACES) / core::num::NonZeroU128::from(hz);
        let bits = u128::BITS.saturating_sub(ratio.leading_zeros());
        Self {
            mul: u32::try_from(ratio >> bits.saturating_sub(u32::BITS)).unwrap_or(u32::MAX),
            shift: i8::try_from(bits).unwrap_or(i8::MAX).saturating_sub_unsigned(PLACES),
        }
    }

    /// The nanoseconds that a guest computes from `cycles`.
    #[inline]
    pub fn nanos(self, cycles: u64) -> u64 {
        let by = self.shift.unsigned_abs().into();
        let cycles =
            if self.shift < 0 { cycles.unbounded_shr(by) } else { cycles.unbounded_shl(by) };
        u64::try_from(u128::from(cycles).wrapping_mul(self.mul.into()) >> 32).unwrap_or(u64::MAX)
    }
}

/// `pvclock_vcpu_time_info`, which each vCPU registers through `MSR_KVM_SYSTEM_TIME_NEW`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct TimeInfo {
    version: u32,
    reserved: u32,
    tsc_timestamp: u64,
    system_time: u64,
    tsc_to_system_mul: u32,
    tsc_shift: i8,
    flags: u8,
    padding: [u8; 2],
}

const_assert_eq!(size_of::<TimeInfo>(), 32);
const_assert_eq!(offset_of!(TimeInfo, tsc_timestamp), 8);
const_assert_eq!(offset_of!(TimeInfo, system_time), 16);
const_assert_eq!(offset_of!(TimeInfo, tsc_to_system_mul), 24);
const_assert_eq!(offset_of!(TimeInfo, flags), 29);

impl TimeInfo {
    /// The guest's TSC read `tsc` at `time`. `stable` promises that the TSCs of all its vCPUs are
    /// in step, and that all are given this same structure.
    pub fn new(tsc: u64, time: Instant, scale: Scale, stable: bool) -> Self {
        Self {
            tsc_timestamp: tsc,
            system_time: time.as_nanos(),
            tsc_to_system_mul: scale.mul,
            tsc_shift: scale.shift,
            flags: if stable { spec::TSC_STABLE } else { 0 },
            ..Self::new_zeroed()
        }
    }

    /// Writes the structure at `at`: the MSR's value without its enable bit.
    pub fn publish(self, ram: &impl GuestRam, at: GuestPhysAddr) -> Result<(), NotRam> {
        publish::<8>(ram, at, transmute!(self))
    }
}

/// `pvclock_wall_clock`, which a write to `MSR_KVM_WALL_CLOCK_NEW` asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct WallClock {
    version: u32,
    sec: u32,
    nsec: u32,
}

const_assert_eq!(size_of::<WallClock>(), 12);

impl WallClock {
    /// The guest's time zero was `boot` after the start of 1970. The format wraps in 2106.
    pub fn new(boot: Duration) -> Self {
        Self { version: 0, sec: low32(boot.as_secs()), nsec: boot.subsec_nanos() }
    }

    /// Writes the structure at `at`.
    pub fn publish(self, ram: &impl GuestRam, at: GuestPhysAddr) -> Result<(), NotRam> {
        publish::<3>(ram, at, transmute!(self))
    }
}

/// Writes a structure whose first word is a version, odd for as long as the rest is changing. Every
/// store is a release, which keeps them in order. One that does not fit in RAM is left untouched.
fn publish<const N: usize>(
    ram: &impl GuestRam,
    at: GuestPhysAddr,
    words: [u32; N],
) -> Result<(), NotRam> {
    let mut old = [0_u32; N];
    ram.read(at, old.as_mut_bytes())?;
    let changing = old.first().map_or(0, |version| version.wrapping_add(1)) | 1;
    ram.store_u32(at, changing)?;
    for (offset, word) in (0..).step_by(size_of::<u32>()).zip(words).skip(1) {
        ram.store_u32(at.checked_add(offset).ok_or(NotRam)?, word)?;
    }
    ram.store_u32(at, changing.wrapping_add(1))
}

#[cfg(test)]
mod tests {
    use core::cell::RefCell;
    use std::vec::Vec;

    use hardtack_types::to_usize;
    use proptest::prelude::*;

    use super::*;

    /// Nine words of RAM, with every state that they have been in.
    struct Ram(RefCell<Vec<[u32; 9]>>);

    impl GuestRam for Ram {
        fn read(&self, at: GuestPhysAddr, into: &mut [u8]) -> Result<(), NotRam> {
            let words = *self.0.borrow().last().unwrap();
            let from = words.as_bytes().get(to_usize(at.0)..).and_then(|b| b.get(..into.len()));
            from.map(|from| into.copy_from_slice(from)).ok_or(NotRam)
        }

        fn store_u32(&self, at: GuestPhysAddr, value: u32) -> Result<(), NotRam> {
            let mut words = *self.0.borrow().last().unwrap();
            let word = words.get_mut(to_usize(at.0 / 4)).filter(|_| at.0.is_multiple_of(4));
            *word.ok_or(NotRam)? = value;
            self.0.borrow_mut().push(words);
            Ok(())
        }

        fn write(&self, _: GuestPhysAddr, _: &[u8]) -> Result<(), NotRam> {
            unreachable!("a plain copy is not ordered after the version")
        }

        fn load_u16(&self, _: GuestPhysAddr) -> Result<u16, NotRam> {
            unreachable!()
        }

        fn store_u16(&self, _: GuestPhysAddr, _: u16) -> Result<(), NotRam> {
            unreachable!()
        }

        fn load_u32(&self, _: GuestPhysAddr) -> Result<u32, NotRam> {
            unreachable!()
        }

        fn load_u64(&self, _: GuestPhysAddr) -> Result<u64, NotRam> {
            unreachable!()
        }
    }

    fn time_info() -> TimeInfo {
        let scale = Scale::new(NonZeroU64::new(4_000_000_000).unwrap());
        TimeInfo::new(0x1_0000_0002, Instant::from_nanos(0x3_0000_0004), scale, true)
    }

    #[test]
    fn the_version_is_odd_until_the_structure_is_whole() {
        for (junk, version) in [(0, 2), (7, 10), (u32::MAX - 1, 0), (u32::MAX, 2)] {
            let ram = Ram(RefCell::new([[junk; 9]].into()));
            time_info().publish(&ram, GuestPhysAddr(0)).unwrap();
            let history = ram.0.into_inner();
            let [_, changing @ .., last] = &history[..] else { panic!("nothing was stored") };
            assert!(changing.iter().all(|words| words[0] % 2 == 1));
            assert_eq!(*last, [version, 0, 2, 1, 4, 3, 0x8000_0000, 0x01ff, junk]);
        }
    }

    #[test]
    fn the_wall_clock_gives_the_time_of_boot() {
        let ram = Ram(RefCell::new([[0; 9]].into()));
        WallClock::new(Duration::new(1_234_567_890, 5)).publish(&ram, GuestPhysAddr(24)).unwrap();
        assert_eq!(ram.0.borrow().last().unwrap()[6..], [2, 1_234_567_890, 5]);
    }

    #[test]
    fn a_bad_address_changes_nothing() {
        let ram = Ram(RefCell::new([[0; 9]].into()));
        for at in [2, 8, u64::MAX - 3] {
            assert_eq!(time_info().publish(&ram, GuestPhysAddr(at)), Err(NotRam));
        }
        assert_eq!(ram.0.borrow().len(), 1);
    }

    proptest! {
        #[test]
        fn a_day_of_cycles_is_a_day(hz in 1..20 * SECOND) {
            let scale = Scale::new(NonZeroU64::new(hz).unwrap());
            let (day, counted) = (86_400 * SECOND, scale.nanos(86_400 * hz));
            prop_assert!(scale.mul >= 1 << 31);
            prop_assert!((day - (day >> 31) - 1..=day).contains(&counted));
        }
    }
}
