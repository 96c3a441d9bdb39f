//! Enables the mitigations that are MSR bits, and verifies each by reading it back.

use core::fmt;

use super::spec::{
    bp_cfg, de_cfg, de_cfg2, feature, flush_cmd, fp_cfg, mcu_opt_ctrl, pred_cmd, spec_ctrl,
    tsx_ctrl,
};
use super::{MitigationPlan, Mitigations as M, Vulnerabilities as V};
use crate::msr;
use crate::spec::efer;

/// The result of [`MitigationPlan::apply`]. Displays as what is on, what was read back, what the
/// CPU refused and what stays unmitigated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MitigationReport {
    /// The plan to run with. The mitigations that the CPU refused are removed, and their
    /// vulnerabilities count as unmitigated.
    pub plan: MitigationPlan,
    /// The mitigations whose bits read back as written.
    pub confirmed: M,
    /// The mitigations whose MSR faulted or did not keep its bits.
    pub refused: M,
}

#[derive(Clone, Copy)]
enum Step {
    Set(u64),
    Clear(u64),
    /// A write to a write-only MSR.
    Command(u64),
}

/// Each mitigation, the MSR and the write that it depends on, and the vulnerabilities that it
/// covers.
const STEPS: &[(M, u32, Step, V)] = {
    use Step::{Clear, Command, Set};
    const INJECTION: V = V::SPECTRE_V2.union(V::RETBLEED);
    &[
        (M::ENHANCED_IBRS, msr::SPEC_CTRL, Set(spec_ctrl::IBRS), INJECTION),
        (M::LEGACY_IBRS, msr::SPEC_CTRL, Set(spec_ctrl::IBRS), INJECTION),
        (M::AUTO_IBRS, msr::EFER, Set(efer::AUTO_IBRS), V::SPECTRE_V2),
        (M::BHI_DIS_S, msr::SPEC_CTRL, Set(spec_ctrl::BHI_DIS_S), V::BHI),
        (M::IBPB_ON_LEAVING, msr::PRED_CMD, Command(pred_cmd::IBPB), INJECTION.union(V::SRSO)),
        (M::IBPB_BETWEEN_GUESTS, msr::PRED_CMD, Command(pred_cmd::IBPB), V::SPECTRE_V2),
        (M::FLUSH_L1D, msr::FLUSH_CMD, Command(flush_cmd::L1D), V::L1TF),
        (M::TSX_OFF, tsx_ctrl::MSR, Set(tsx_ctrl::RTM_DISABLE | tsx_ctrl::CPUID_CLEAR), V::TAA),
        (M::GDS_MICROCODE, mcu_opt_ctrl::MSR, Clear(mcu_opt_ctrl::GDS_MITG_DIS), V::GDS),
        (M::SRBDS_MICROCODE, mcu_opt_ctrl::MSR, Clear(mcu_opt_ctrl::RNGDS_MITG_DIS), V::SRBDS),
        (M::BP_SPEC_REDUCE, bp_cfg::MSR, Set(bp_cfg::BP_SPEC_REDUCE), V::SRSO),
        (M::SPECTRAL_CHICKEN, de_cfg2::MSR, Set(de_cfg2::SUPPRESS_BP_ON_NON_BRANCH), V::RETBLEED),
        (M::ZENBLEED_FIX, msr::AMD_DE_CFG, Set(de_cfg::ZEN2_FP_BACKUP_FIX), V::ZENBLEED),
        (M::FPDSS_FIX, fp_cfg::MSR, Set(fp_cfg::ZEN1_DENORMAL_FIX), V::FPDSS),
        (M::ZEN2_FIX, bp_cfg::MSR, Set(bp_cfg::ZEN2_FIX), V::ZEN2_ERRATUM),
        (M::ZEN4_FIX, bp_cfg::MSR, Set(bp_cfg::ZEN4_SHARED_BTB_FIX), V::ZEN4_ERRATUM),
    ]
};

/// A CPU's MSRs, any of which may fault.
trait MsrAccess {
    fn read(&mut self, msr: u32) -> Option<u64>;
    fn write(&mut self, msr: u32, value: u64) -> bool;

    /// Performs `step`, and returns whether it took effect.
    fn perform(&mut self, msr: u32, step: Step) -> bool {
        let (mask, bits) = match step {
            Step::Set(bits) => (bits, bits),
            Step::Clear(bits) => (bits, 0),
            Step::Command(value) => return self.write(msr, value),
        };
        // A locked register may refuse the write and be right already.
        if let Some(old) = self.read(msr) {
            self.write(msr, old & !mask | bits);
        }
        self.read(msr).is_some_and(|new| new & mask == bits)
    }
}

struct ThisCpu;

impl MsrAccess for ThisCpu {
    fn read(&mut self, msr: u32) -> Option<u64> {
        msr::try_read(msr)
    }

    fn write(&mut self, msr: u32, value: u64) -> bool {
        // SAFETY: `MitigationPlan::apply` is promised a plan that fits this CPU, whose steps then
        // change prediction and TSX alone. `MitigationPlan::idle` writes only SPEC_CTRL, which does
        // on any CPU.
        unsafe { msr::try_write(msr, value) }
    }
}

impl MitigationPlan {
    /// Decides this CPU's plan, and applies it.
    pub fn apply_here(mitigations_on: bool) -> MitigationReport {
        // SAFETY: the identity is this CPU's.
        unsafe { Self::decide(&super::CpuIdentity::here(), mitigations_on).apply() }
    }

    /// Sets this CPU up, before its first guest runs. From then on use [`MitigationReport::plan`].
    ///
    /// # Safety
    /// The plan must come from this CPU's identity: on another model the same bits mean other
    /// things.
    pub unsafe fn apply(&self) -> MitigationReport {
        self.apply_to(&mut ThisCpu)
    }

    /// Runs `halt` without legacy IBRS, which slows the sibling thread down even while this one
    /// sleeps. Setting it again is also the barrier against what the sibling trained meanwhile.
    /// Internal to Hardtack's crates.
    #[doc(hidden)]
    #[inline]
    pub fn idle(&self, halt: impl FnOnce()) {
        self.idle_on(&mut ThisCpu, |_| halt());
    }

    #[inline]
    fn idle_on<R: MsrAccess>(&self, cpu: &mut R, halt: impl FnOnce(&mut R)) {
        if !self.mitigations.contains(M::LEGACY_IBRS) {
            return halt(cpu);
        }
        cpu.write(msr::SPEC_CTRL, 0);
        halt(cpu);
        cpu.write(msr::SPEC_CTRL, spec_ctrl::IBRS);
    }

    fn apply_to(&self, cpu: &mut impl MsrAccess) -> MitigationReport {
        let mut result =
            MitigationReport { plan: *self, confirmed: M::empty(), refused: M::empty() };
        for &(mitigation, msr, step, covers) in STEPS {
            if !self.mitigations.contains(mitigation) {
                continue;
            }
            // Some client parts have a switch for developers that overrides TSX_CTRL.
            let overridden = mitigation == M::TSX_OFF
                && self.identity.has(feature::SRBDS_CTRL)
                && !cpu.perform(mcu_opt_ctrl::MSR, Step::Clear(mcu_opt_ctrl::RTM_ALLOW));
            if !cpu.perform(msr, step) || overridden {
                result.refused |= mitigation;
                result.plan.mitigations.remove(mitigation);
                result.plan.unmitigated |= covers & V::of(&self.identity);
            } else if !matches!(step, Step::Command(_)) {
                result.confirmed |= mitigation;
            }
        }
        result
    }
}

impl fmt::Display for MitigationReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.plan.mitigations_on {
            return self.plan.fmt(f);
        }
        write!(f, "on: {}; read back: {}", self.plan.mitigations, self.confirmed)?;
        if !self.refused.is_empty() {
            write!(f, "; refused: {}", self.refused)?;
        }
        self.plan.write_unmitigated(f)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::speculation::parts::{self, Part};

    /// Holds the registers that it starts with, and faults on any other.
    struct FakeMsrs {
        values: BTreeMap<u32, u64>,
        ignores_writes: bool,
    }

    impl MsrAccess for FakeMsrs {
        fn read(&mut self, msr: u32) -> Option<u64> {
            self.values.get(&msr).copied()
        }

        fn write(&mut self, msr: u32, value: u64) -> bool {
            let kept = |old: &mut u64| *old = if self.ignores_writes { *old } else { value };
            self.values.get_mut(&msr).map(kept).is_some()
        }
    }

    fn apply(
        part: Part,
        values: &[(u32, u64)],
        ignores_writes: bool,
    ) -> (MitigationReport, Vec<(u32, u64)>) {
        let mut cpu = FakeMsrs { values: values.iter().copied().collect(), ignores_writes };
        (part.plan().apply_to(&mut cpu), cpu.values.into_iter().collect())
    }

    #[test]
    fn each_bit_lands_in_its_register_and_the_rest_is_kept() {
        const FP: u32 = 0xc001_1028;
        const DE: u32 = 0xc001_1029;
        const BP: u32 = 0xc001_102e;
        const DE2: u32 = 0xc001_10e3;
        const EFER: u32 = 0xc000_0080;
        for (part, registers) in [
            (parts::I5_13500, &[(0x48, 4, 0x405), (0x49, 0, 1)][..]),
            (
                parts::SKYLAKE_UPDATED,
                &[(0x48, 0, 1), (0x49, 0, 1), (0x10b, 0, 1), (0x123, 0x11, 0x10)],
            ),
            (
                parts::CASCADE_LAKE_UPDATED,
                &[(0x48, 0, 1), (0x49, 0, 1), (0x122, 0, 3), (0x123, 0x11, 1)],
            ),
            (parts::ZEN1, &[(FP, 1, 0x201)]),
            (parts::ZEN2, &[(0x49, 0, 1), (DE, 2, 0x202), (BP, 0, 1 << 33), (DE2, 0, 2)]),
            (parts::ZEN4, &[(0x49, 0, 1), (EFER, 0x1d00, 0x20_1d00), (BP, 0, 0x20)]),
            (parts::ZEN5_SERVER, &[(0x49, 0, 1), (EFER, 0x1d00, 0x20_1d00), (BP, 0, 0x10)]),
        ] {
            let before: Vec<_> = registers.iter().map(|&(msr, value, _)| (msr, value)).collect();
            let after: Vec<_> = registers.iter().map(|&(msr, _, value)| (msr, value)).collect();
            let (result, values) = apply(part, &before, false);
            assert_eq!((result.plan, result.refused, values), (part.plan(), M::empty(), after));
        }
    }

    #[test]
    fn legacy_ibrs_is_off_while_idle_and_enhanced_ibrs_stays() {
        for (part, while_idle) in [(parts::SKYLAKE_UPDATED, 0), (parts::I5_13500, 1)] {
            let mut cpu = FakeMsrs { values: [(0x48, 1)].into(), ignores_writes: false };
            let mut seen = None;
            part.plan().idle_on(&mut cpu, |cpu| seen = cpu.read(0x48));
            assert_eq!((seen, cpu.read(0x48)), (Some(while_idle), Some(1)));
        }
    }

    #[test]
    fn a_bit_that_does_not_stick_is_open() {
        let (result, _) = apply(parts::I5_13500_UPDATED, &[(0x48, 1), (0x49, 0)], true);
        assert_eq!(result.plan.host_spec_ctrl(), 1);
        assert_eq!(
            result.to_string(),
            "on: enhanced IBRS, one-call refill, IBPB between guests, VERW; read back: enhanced \
             IBRS; refused: BHI_DIS_S; open: BHI"
        );
    }

    #[test]
    fn a_register_that_faults_is_never_used_again() {
        let (result, _) = apply(parts::SKYLAKE_UPDATED, &[], false);
        assert_eq!(result.plan.mitigations(), M::REFILL_RETURNS | M::VERW);
        assert!(
            result.plan.unmitigated().contains(V::SPECTRE_V2 | V::RETBLEED | V::L1TF | V::SRBDS)
        );
    }

    #[test]
    fn tsx_is_off_only_once_its_override_is() {
        let mut part = parts::CASCADE_LAKE_UPDATED;
        part.leaf7[1] |= 1 << feature::SRBDS_CTRL.bit;
        let registers = [(0x48, 1), (0x49, 0), (0x122, 3), (0x123, 2)];
        assert_eq!(apply(part, &registers, false).1[3], (0x123, 0));
        assert_eq!(apply(part, &registers, true).0.refused, M::TSX_OFF);
    }

    #[test]
    fn emulators_and_an_empty_plan_need_no_register() {
        for part in [parts::QEMU_MAX, parts::BOCHS_HASWELL, parts::BOCHS_TRINITY] {
            assert_eq!(apply(part, &[], false).0.refused, M::empty());
        }
        let off = MitigationPlan::decide(&parts::ZEN2.identity(), false);
        let result = off.apply_to(&mut FakeMsrs { values: BTreeMap::new(), ignores_writes: false });
        assert_eq!((result.refused, result.to_string()), (M::empty(), off.to_string()));
    }
}
