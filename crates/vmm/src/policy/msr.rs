//! The MSRs that kernels use without asking, and that have no effect here.

use core::ops::Range;

use hardtack_cpu::msr;
#[cfg(any(test, feature = "handover"))]
use hardtack_types::snapshot::{Archive, Snapshot};

const AMD_INTERRUPT_PENDING: u32 = 0xc001_0055;
const AMD_P0_DEFINITION: u32 = 0xc001_0064;
/// Four performance counters and their controls, which no CPUID bit can deny. They keep nothing,
/// which is how kernels learn that they do not work.
const AMD_COUNTERS: Range<u32> = 0xc001_0000..0xc001_0008;

/// A register's number, its value at reset, the bits that a write keeps, and those that it may set
/// in vain. Setting any other is a #GP, and so is any write where both are zero.
const INERT: [(u32, u64, u64, u64); 15] = [
    (msr::PLATFORM_ID, 0, 0, 0),
    // Locked, with VMX off.
    (msr::FEATURE_CONTROL, 1, 0, 0),
    // No banks, so no machine check is ever reported.
    (msr::MCG_CAP, 0, 0, 0),
    (msr::MCG_STATUS, 0, 0x7, 0),
    // Write-combining exists and there are no ranges. All is write-back.
    (msr::MTRR_CAP, 0x400, 0, 0),
    (msr::MTRR_DEF_TYPE, 0x806, 0xcff, 0),
    // Fast strings, and neither branch tracing nor PEBS.
    (msr::MISC_ENABLE, 0x1801, 0x4_00c5_0089, 0x1800),
    // Branch recording and stepping never reach the CPU.
    (msr::DEBUGCTL, 0, 0, 0x3),
    (msr::AMD_SYSCFG, 0, 0, !0),
    // The TSC counts at the nominal frequency.
    (msr::AMD_HWCR, 1 << 24, 1 << 18 | 1 << 6 | 1 << 3, 1 << 24 | 1 << 8),
    // OpenBSD then looks for that frequency here. Finding the P-state disabled, it calibrates.
    (AMD_P0_DEFINITION, 0, 0, 0),
    (msr::AMD_NB_CFG, 0, 0, !0),
    (AMD_INTERRUPT_PENDING, 0, 0, !0),
    // LFENCE serializes, as the host has seen to.
    (msr::AMD_DE_CFG, 1 << 1, 0, !0),
    (msr::PLATFORM_INFO, 0, 0, 0),
];

/// One vCPU's values.
pub(crate) struct InertMsrs([u64; INERT.len()]);

impl Default for InertMsrs {
    fn default() -> Self {
        Self(INERT.map(|(_, reset, ..)| reset))
    }
}

impl InertMsrs {
    pub fn read(&self, number: u32) -> Option<u64> {
        let found =
            INERT.iter().zip(self.0).find_map(|(row, value)| (row.0 == number).then_some(value));
        found.or(AMD_COUNTERS.contains(&number).then_some(0))
    }

    pub fn write(&mut self, number: u32, value: u64) -> Option<()> {
        if AMD_COUNTERS.contains(&number) {
            return Some(());
        }
        let (&(_, _, kept, ignored), old) =
            INERT.iter().zip(&mut self.0).find(|(row, _)| row.0 == number)?;
        (kept | ignored != 0 && value & !(kept | ignored) == 0)
            .then(|| *old = *old & !kept | value & kept)
    }
}

#[cfg(any(test, feature = "handover"))]
impl Snapshot for InertMsrs {
    fn visit(&mut self, archive: &mut Archive) {
        self.0.visit(archive);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_read_can_be_written_back_unless_it_is_read_only() {
        let mut msrs = InertMsrs::default();
        let refused = |&number: &u32| msrs.write(number, msrs.read(number).unwrap()).is_none();
        let refused: Vec<_> = INERT.map(|row| row.0).into_iter().filter(refused).collect();
        let read_only = [
            msr::PLATFORM_ID,
            msr::FEATURE_CONTROL,
            msr::MCG_CAP,
            msr::MTRR_CAP,
            AMD_P0_DEFINITION,
            msr::PLATFORM_INFO,
        ];
        assert_eq!(refused, read_only);
    }

    #[test]
    fn amds_oldest_counters_exist_and_do_not_count() {
        let mut msrs = InertMsrs::default();
        assert_eq!((msrs.write(0xc001_0007, 5), msrs.read(0xc001_0007)), (Some(()), Some(0)));
    }

    #[test]
    fn the_p_state_that_the_tsc_counts_at_can_be_read_and_is_disabled() {
        let msrs = InertMsrs::default();
        let bit = |number, bit: u32| msrs.read(number).map(|value| value >> bit & 1);
        assert_eq!([bit(msr::AMD_HWCR, 24), bit(0xc001_0064, 63)], [Some(1), Some(0)]);
    }

    #[test]
    fn a_write_keeps_ignores_or_refuses_each_bit() {
        let mut msrs = InertMsrs::default();
        assert_eq!(msrs.write(msr::AMD_HWCR, 1 << 6 | 1 << 8), Some(()));
        assert_eq!(msrs.write(msr::AMD_HWCR, 1 << 40), None);
        assert_eq!(msrs.read(msr::AMD_HWCR), Some(1 << 24 | 1 << 6));
        assert_eq!((msrs.read(0x1234), msrs.write(0x1234, 0)), (None, None));
    }
}
