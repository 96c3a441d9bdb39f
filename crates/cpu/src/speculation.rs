//! Mitigations for speculative-execution vulnerabilities, chosen once for each CPU.
//!
//! A CPU maps one guest at a time, so the costly barriers are paid on leaving that guest's data and
//! not at each exit. Nothing here protects against an SMT sibling: that is up to vCPU placement.
//!
//! | when | what |
//! |---|---|
//! | once on each CPU | [`Facts::here`], [`Plan::decide`], [`Plan::apply`] |
//! | after an exit, before the first `ret` | [`after_exit!`] |
//! | before CR3 leaves a guest's address space | [`Plan::leave_guest_data`] |
//! | before a guest runs, if another ran here last | [`Plan::switch_guest`] |
//! | back in a guest's address space, before it runs | [`Plan::return_to_guest_data`] |
//! | last thing before an entry | [`before_entry!`] |
//!
//! ```
//! use hardtack_cpu::cpuid;
//! use hardtack_cpu::speculation::{Facts, Plan, Readings};
//!
//! let facts = Facts::new(&cpuid::host, Readings::default());
//! assert!(!Plan::decide(&facts, true).defences().is_empty());
//! assert!(Plan::decide(&facts, false).defences().is_empty());
//! ```

mod apply;
mod barriers;
mod defences;
mod facts;
mod guest;
#[cfg(test)]
mod parts;
mod sequences;
pub(crate) mod spec;
mod weaknesses;

use core::fmt;

pub use apply::ReadBack;
pub use barriers::FLUSH_BUFFER;
pub use defences::Defences;
pub use facts::{Facts, Readings, Vendor};
pub use guest::GuestControls;
use spec::{Capabilities as Caps, feature, spec_ctrl};
pub use weaknesses::Weaknesses;

use crate::cpuid::AUTO_IBRS;
pub use crate::{after_exit, before_entry};

/// The mitigations that one CPU uses. Displays as those that are on, and the vulnerabilities that
/// stay unmitigated ("open").
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    facts: Facts,
    mitigations_on: bool,
    defences: Defences,
    open: Weaknesses,
    /// The part of `unmitigated` that newer microcode would fix.
    outdated: Weaknesses,
}

impl Plan {
    /// The plan for the CPU that `facts` describes. It uses nothing that the CPU does not offer.
    pub fn decide(facts: &Facts, mitigations_on: bool) -> Self {
        let mut plan = Self {
            facts: *facts,
            mitigations_on,
            defences: Defences::empty(),
            open: Weaknesses::of(facts),
            outdated: Weaknesses::empty(),
        };
        if mitigations_on {
            plan.guard_predictors();
            plan.guard_buffers();
            plan.guard_zen();
        }
        plan
    }

    /// The enabled mitigations. [`after_exit!`] and [`before_entry!`] test these bits.
    pub fn defences(&self) -> Defences {
        self.defences
    }

    /// The CPU that the plan is for. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// The vulnerabilities that this CPU has and that nothing mitigates.
    pub fn open(&self) -> Weaknesses {
        self.open
    }

    /// The bits of SPEC_CTRL that must stay set while a guest runs. If there are any, the backend
    /// intercepts the guest's writes and adds them. If not, the guest may own the register.
    pub fn host_spec_ctrl(&self) -> u64 {
        let bit = |defence, bit| if self.defences.contains(defence) { bit } else { 0 };
        bit(Defences::ENHANCED_IBRS, spec_ctrl::IBRS)
            | bit(Defences::BHI_DIS_S, spec_ctrl::BHI_DIS_S)
    }

    /// If the CPU has `vulnerability`, enables `mitigation` for it. Without the `microcode` support
    /// that the mitigation needs, it stays unmitigated.
    fn close(&mut self, weakness: Weaknesses, defence: Defences, microcode: bool) {
        if !self.open.contains(weakness) {
            return;
        }
        if microcode {
            self.open.remove(weakness);
            self.defences |= defence;
        } else if !self.facts.virtualized() {
            self.outdated |= weakness;
        }
    }

    fn guard_predictors(&mut self) {
        let facts = self.facts;
        let ibpb = facts.has_ibpb();

        // The host has no retpolines, so whatever IBRS does not cover needs an IBPB.
        let (isolation, offered) = if facts.vendor == Vendor::Amd {
            if facts.has(AUTO_IBRS) {
                self.close(Weaknesses::SPECTRE_V2, Defences::AUTO_IBRS, true);
            }
            (Defences::IBPB_ON_LEAVING, ibpb)
        } else if facts.capable(Caps::IBRS_ALL) {
            (Defences::ENHANCED_IBRS, facts.has_ibrs())
        } else {
            (Defences::LEGACY_IBRS, facts.has_ibrs())
        };
        self.close(Weaknesses::SPECTRE_V2, isolation, offered);
        self.close(Weaknesses::RETBLEED, isolation, offered);
        if facts.has(feature::BP_SPEC_REDUCE) {
            self.close(Weaknesses::SRSO, Defences::BP_SPEC_REDUCE, true);
        }
        self.close(
            Weaknesses::SRSO,
            Defences::IBPB_ON_LEAVING,
            ibpb && facts.has(feature::IBPB_BRTYPE),
        );

        if !self.defences.intersects(Defences::ENHANCED_IBRS | Defences::AUTO_IBRS) {
            self.defences |= Defences::REFILL_RETURNS;
        }
        self.close(Weaknesses::PBRSB, Defences::REFILL_ONE_RETURN, true);

        // Legacy IBRS gives SPEC_CTRL to the guest. SERIALIZE came with Alder Lake's and Sapphire
        // Rapids' cores, as did the longer branch history.
        let history =
            if facts.has(feature::BHI_CTRL) && self.defences.contains(Defences::ENHANCED_IBRS) {
                Defences::BHI_DIS_S
            } else if facts.has(feature::SERIALIZE) {
                Defences::CLEAR_LONG_HISTORY
            } else {
                Defences::CLEAR_HISTORY
            };
        self.close(Weaknesses::BHI, history, offered);

        self.defences.set(Defences::IBPB_BETWEEN_GUESTS, ibpb);
        let keeps_returns = facts.has(feature::AMD_IBPB) && !facts.has(feature::IBPB_RET);
        self.defences.set(Defences::REFILL_AFTER_IBPB, keeps_returns);
    }

    fn guard_buffers(&mut self) {
        let facts = self.facts;
        let (md_clear, flush) = (facts.has(feature::MD_CLEAR), facts.has(feature::L1D_FLUSH));
        // On parts without MDS, MD_CLEAR alone does not promise that VERW clears fill buffers.
        let clears_all = md_clear && !facts.capable(Caps::MDS_NO);
        let clears_fill_buffers = facts.capable(Caps::FB_CLEAR) || clears_all && flush;

        self.close(Weaknesses::MDS, Defences::VERW, md_clear);
        if facts.capable(Caps::TSX_CTRL) {
            self.close(Weaknesses::TAA, Defences::TSX_OFF, true);
        }
        self.close(Weaknesses::TAA, Defences::VERW, clears_all);
        self.close(Weaknesses::MMIO_STALE_DATA, Defences::VERW, clears_fill_buffers);
        self.close(Weaknesses::RFDS, Defences::VERW, facts.capable(Caps::RFDS_CLEAR));
        self.close(Weaknesses::TSA, Defences::VERW, facts.has(feature::VERW_CLEAR));
        self.close(Weaknesses::GDS, Defences::GDS_MICROCODE, facts.capable(Caps::GDS_CTRL));
        self.close(Weaknesses::SRBDS, Defences::SRBDS_MICROCODE, facts.has(feature::SRBDS_CTRL));

        let l1d = if facts.capable(Caps::SKIP_L1DFL_VMENTRY) {
            Defences::empty()
        } else if flush {
            Defences::FLUSH_L1D
        } else {
            Defences::EVICT_L1D
        };
        self.close(Weaknesses::L1TF, l1d, true);
    }

    fn guard_zen(&mut self) {
        self.close(Weaknesses::DIV0, Defences::CLEAR_DIVIDER, true);
        // An outer hypervisor does not pass these MSRs through.
        let native = !self.facts.virtualized();
        self.close(Weaknesses::FPDSS, Defences::FPDSS_FIX, native);
        self.close(Weaknesses::ZENBLEED, Defences::ZENBLEED_FIX, native);
        self.close(Weaknesses::ZEN2_ERRATUM, Defences::ZEN2_FIX, native);
        self.close(Weaknesses::ZEN4_ERRATUM, Defences::ZEN4_FIX, native);
        self.defences.set(Defences::SPECTRAL_CHICKEN, native && self.facts.zen() == Some(2));
    }

    fn write_open(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lasting = self.open.difference(self.outdated);
        if !lasting.is_empty() || self.outdated.is_empty() {
            write!(f, "; open: {lasting}")?;
        }
        if !self.outdated.is_empty() {
            write!(f, "; open until a microcode update: {}", self.outdated)?;
        }
        Ok(())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.mitigations_on {
            write!(f, "on: {}", self.defences)?;
        } else {
            f.write_str("mitigations off")?;
        }
        self.write_open(f)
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
