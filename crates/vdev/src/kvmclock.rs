//! KVM's paravirtual clock (Linux's Documentation/virt/kvm/x86/msr.rst): two structures in guest
//! RAM, from which a guest turns its TSC into the time without an exit.

use core::mem::offset_of;
use core::num::NonZeroU64;
use core::time::Duration;

use hardtack_types::{GuestPhysAddr, GuestRam, Instant, NotRam, low32};
use static_assertions::const_assert_eq;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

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

    /// The nanoseconds that a guest makes of `cycles`.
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
    /// The guest's TSC read `tsc` at `time`. `stable` promises that the TSCs of all its vCPUs are in
    /// step, and that all are given this same structure.
    pub fn new(tsc: u64, time: Instant, scale: Scale, stable: bool) -> Self {
        Self {
            version: 0,
            reserved: 0,
            tsc_timestamp: tsc,
            system_time: time.as_nanos(),
            tsc_to_system_mul: scale.mul,
            tsc_shift: scale.shift,
            flags: if stable { spec::TSC_STABLE } else { 0 },
            padding: [0; 2],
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
