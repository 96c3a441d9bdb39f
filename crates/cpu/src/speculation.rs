//! Mitigations for speculative-execution vulnerabilities, chosen once for each CPU.
//!
//! A CPU maps one guest at a time, so the costly barriers are paid on leaving that guest's data and
//! not at each exit. Nothing here protects against an SMT sibling: that is up to vCPU placement.
//!
//! | when | what |
//! |---|---|
//! | once on each CPU | [`CpuIdentity::here`], [`MitigationPlan::decide`], [`MitigationPlan::apply`] |
//! | after an exit, before the first `ret` | [`after_exit!`] |
//! | before CR3 leaves a guest's address space | [`MitigationPlan::leave_guest_data`] |
//! | before a guest runs, if another ran here last | [`MitigationPlan::switch_guest`] |
//! | back in a guest's address space, before it runs | [`MitigationPlan::return_to_guest_data`] |
//! | last thing before an entry | [`before_entry!`] |
//!
//! ```
//! use hardtack_cpu::cpuid;
//! use hardtack_cpu::speculation::{CpuIdentity, MitigationPlan, MsrValues};
//!
//! let identity = CpuIdentity::new(&cpuid::host, MsrValues::default());
//! assert!(!MitigationPlan::decide(&identity, true).mitigations().is_empty());
//! assert!(MitigationPlan::decide(&identity, false).mitigations().is_empty());
//! ```

mod apply;
mod barriers;
mod guest;
mod identity;
mod mitigations;
#[cfg(test)]
mod parts;
mod sequences;
pub(crate) mod spec;
mod vulnerabilities;

use core::fmt;

use self::{Mitigations as M, Vulnerabilities as V};
pub use apply::MitigationReport;
pub use barriers::FLUSH_BUFFER;
pub use guest::GuestControls;
pub use identity::{CpuIdentity, MsrValues, Vendor};
pub use mitigations::Mitigations;
use spec::{Capabilities as Caps, feature, spec_ctrl};
pub use vulnerabilities::Vulnerabilities;

pub use crate::compat::{Defences, Facts, Plan, ReadBack, Readings, Weaknesses};
use crate::cpuid::AUTO_IBRS;
pub use crate::{after_exit, before_entry};

/// The mitigations that one CPU uses. Displays as those that are on, and the vulnerabilities that
/// stay unmitigated ("open").
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MitigationPlan {
    identity: CpuIdentity,
    mitigations_on: bool,
    mitigations: Mitigations,
    unmitigated: Vulnerabilities,
    /// The part of `unmitigated` that newer microcode would fix.
    needs_microcode: Vulnerabilities,
}

impl MitigationPlan {
    /// The plan for the CPU that `identity` describes. It uses nothing that the CPU does not offer.
    pub fn decide(identity: &CpuIdentity, mitigations_on: bool) -> Self {
        let mut plan = Self {
            identity: *identity,
            mitigations_on,
            mitigations: Mitigations::empty(),
            unmitigated: Vulnerabilities::of(identity),
            needs_microcode: Vulnerabilities::empty(),
        };
        if mitigations_on {
            plan.mitigate_branch_prediction();
            plan.mitigate_data_sampling();
            plan.mitigate_zen_errata();
        }
        plan
    }

    /// The enabled mitigations. [`after_exit!`] and [`before_entry!`] test these bits.
    pub fn mitigations(&self) -> Mitigations {
        self.mitigations
    }

    /// The CPU that the plan is for. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn facts(&self) -> &CpuIdentity {
        &self.identity
    }

    /// The vulnerabilities that this CPU has and that nothing mitigates.
    pub fn unmitigated(&self) -> Vulnerabilities {
        self.unmitigated
    }

    /// The bits of SPEC_CTRL that must stay set while a guest runs. If there are any, the backend
    /// intercepts the guest's writes and adds them. If not, the guest may own the register.
    pub fn host_spec_ctrl(&self) -> u64 {
        let bit = |mitigation, bit| if self.mitigations.contains(mitigation) { bit } else { 0 };
        bit(Mitigations::ENHANCED_IBRS, spec_ctrl::IBRS)
            | bit(Mitigations::BHI_DIS_S, spec_ctrl::BHI_DIS_S)
    }

    /// If the CPU has `vulnerability`, enables `mitigation` for it. Without the `microcode` support
    /// that the mitigation needs, it stays unmitigated.
    fn mitigate(&mut self, vulnerability: V, mitigation: M, microcode: bool) {
        if !self.unmitigated.contains(vulnerability) {
            return;
        }
        if microcode {
            self.unmitigated.remove(vulnerability);
            self.mitigations |= mitigation;
        } else if !self.identity.virtualized() {
            self.needs_microcode |= vulnerability;
        }
    }

    fn mitigate_branch_prediction(&mut self) {
        let cpu = self.identity;
        let ibpb = cpu.has_ibpb();

        // The host has no retpolines, so whatever IBRS does not cover needs an IBPB.
        let (isolation, offered) = if cpu.vendor == Vendor::Amd {
            if cpu.has(AUTO_IBRS) {
                self.mitigate(V::SPECTRE_V2, M::AUTO_IBRS, true);
            }
            (M::IBPB_ON_LEAVING, ibpb)
        } else if cpu.capable(Caps::IBRS_ALL) {
            (M::ENHANCED_IBRS, cpu.has_ibrs())
        } else {
            (M::LEGACY_IBRS, cpu.has_ibrs())
        };
        self.mitigate(V::SPECTRE_V2, isolation, offered);
        self.mitigate(V::RETBLEED, isolation, offered);
        if cpu.has(feature::BP_SPEC_REDUCE) {
            self.mitigate(V::SRSO, M::BP_SPEC_REDUCE, true);
        }
        self.mitigate(V::SRSO, M::IBPB_ON_LEAVING, ibpb && cpu.has(feature::IBPB_BRTYPE));

        if !self.mitigations.intersects(M::ENHANCED_IBRS | M::AUTO_IBRS) {
            self.mitigations |= M::REFILL_RETURNS;
        }
        self.mitigate(V::PBRSB, M::REFILL_ONE_RETURN, true);

        // Legacy IBRS gives SPEC_CTRL to the guest. SERIALIZE came with Alder Lake's and Sapphire
        // Rapids' cores, as did the longer branch history.
        let history = if cpu.has(feature::BHI_CTRL) && self.mitigations.contains(M::ENHANCED_IBRS) {
            M::BHI_DIS_S
        } else if cpu.has(feature::SERIALIZE) {
            M::CLEAR_LONG_HISTORY
        } else {
            M::CLEAR_HISTORY
        };
        self.mitigate(V::BHI, history, offered);

        self.mitigations.set(M::IBPB_BETWEEN_GUESTS, ibpb);
        let keeps_returns = cpu.has(feature::AMD_IBPB) && !cpu.has(feature::IBPB_RET);
        self.mitigations.set(M::REFILL_AFTER_IBPB, keeps_returns);
    }

    fn mitigate_data_sampling(&mut self) {
        let cpu = self.identity;
        let (md_clear, flush) = (cpu.has(feature::MD_CLEAR), cpu.has(feature::L1D_FLUSH));
        // On parts without MDS, MD_CLEAR alone does not promise that VERW clears fill buffers.
        let clears_all = md_clear && !cpu.capable(Caps::MDS_NO);
        let clears_fill_buffers = cpu.capable(Caps::FB_CLEAR) || clears_all && flush;

        self.mitigate(V::MDS, M::VERW, md_clear);
        if cpu.capable(Caps::TSX_CTRL) {
            self.mitigate(V::TAA, M::TSX_OFF, true);
        }
        self.mitigate(V::TAA, M::VERW, clears_all);
        self.mitigate(V::MMIO_STALE_DATA, M::VERW, clears_fill_buffers);
        self.mitigate(V::RFDS, M::VERW, cpu.capable(Caps::RFDS_CLEAR));
        self.mitigate(V::TSA, M::VERW, cpu.has(feature::VERW_CLEAR));
        self.mitigate(V::GDS, M::GDS_MICROCODE, cpu.capable(Caps::GDS_CTRL));
        self.mitigate(V::SRBDS, M::SRBDS_MICROCODE, cpu.has(feature::SRBDS_CTRL));

        let l1d = if cpu.capable(Caps::SKIP_L1DFL_VMENTRY) {
            M::empty()
        } else if flush {
            M::FLUSH_L1D
        } else {
            M::EVICT_L1D
        };
        self.mitigate(V::L1TF, l1d, true);
    }

    fn mitigate_zen_errata(&mut self) {
        self.mitigate(V::DIV0, M::CLEAR_DIVIDER, true);
        // An outer hypervisor does not pass these MSRs through.
        let native = !self.identity.virtualized();
        self.mitigate(V::FPDSS, M::FPDSS_FIX, native);
        self.mitigate(V::ZENBLEED, M::ZENBLEED_FIX, native);
        self.mitigate(V::ZEN2_ERRATUM, M::ZEN2_FIX, native);
        self.mitigate(V::ZEN4_ERRATUM, M::ZEN4_FIX, native);
        self.mitigations.set(M::SPECTRAL_CHICKEN, native && self.identity.zen() == Some(2));
    }

    fn write_unmitigated(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let permanent = self.unmitigated.difference(self.needs_microcode);
        if !permanent.is_empty() || self.needs_microcode.is_empty() {
            write!(f, "; open: {permanent}")?;
        }
        if !self.needs_microcode.is_empty() {
            write!(f, "; open until a microcode update: {}", self.needs_microcode)?;
        }
        Ok(())
    }
}

impl fmt::Display for MitigationPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.mitigations_on {
            write!(f, "on: {}", self.mitigations)?;
        } else {
            f.write_str("mitigations off")?;
        }
        self.write_unmitigated(f)
    }
}

/// Declares a set of flags that displays as a list of their labels.
macro_rules! labelled_flags {
    ($(#[$doc:meta])* $set:ident {
        $($(#[$($attribute:tt)+])* $name:ident = $bits:expr, $label:literal;)+
    }) => {
        bitflags::bitflags! {
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            #[repr(transparent)]
            pub struct $set: u32 {
                $($(#[$($attribute)+])* const $name = $bits;)+
            }
        }

        impl core::fmt::Display for $set {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                const LABELS: &[($set, &str)] = &[$(($set::$name, $label)),+];
                let mut labels = LABELS.iter().filter(|(flag, _)| self.contains(*flag));
                f.write_str(labels.next().map_or("nothing", |(_, label)| label))?;
                labels.try_for_each(|(_, label)| write!(f, ", {label}"))
            }
        }
    };
}
use labelled_flags;

#[cfg(test)]
mod tests;
