//! Detects a CPU's AMD-V features, or why AMD-V cannot be used.

use core::fmt;

use hardtack_cpu::cpuid::{self, Source};
use hardtack_cpu::shared::write_features;

use crate::spec::{FEATURE_LEAF, msr};

bitflags::bitflags! {
    /// The bits of CPUID 0x8000000A EDX that we use.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Feature: u32 {
        const NPT = 1 << 0;
        const NEXT_RIP = 1 << 3;
        const TSC_RATIO = 1 << 4;
        const CLEAN_BITS = 1 << 5;
        const PAUSE_FILTER = 1 << 10;
        const V_NMI = 1 << 25;
        const BUS_LOCK = 1 << 29;
        const IDLE_HLT = 1 << 30;
    }
}

/// The optional features, by the names that the banner and the command line use.
const NAMES: [(Feature, &str); 6] = [
    (Feature::NEXT_RIP, "next-rip"),
    (Feature::CLEAN_BITS, "clean-bits"),
    (Feature::PAUSE_FILTER, "pause-filter"),
    (Feature::V_NMI, "vnmi"),
    (Feature::BUS_LOCK, "bus-lock"),
    (Feature::IDLE_HLT, "idle-hlt"),
];

/// One CPU's AMD-V features.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    pub(crate) flags: Feature,
    /// The number of ASIDs, including the host's.
    pub(crate) asids: u32,
}

/// Why AMD-V cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unusable {
    /// The CPU is not AMD's.
    OtherVendor,
    /// CPUID does not advertise SVM.
    Absent,
    /// VM_CR.SVMDIS is set.
    Disabled,
    /// The CPU lacks nested paging, or an ASID to run a guest in.
    NoNestedPaging,
}

impl Features {
    pub(crate) fn of(cpu: &impl Source, vm_cr: impl FnOnce() -> u64) -> Result<Self, Unusable> {
        if !cpuid::SVM.on(cpu) {
            return Err(if cpuid::is_amd(cpu) { Unusable::Absent } else { Unusable::OtherVendor });
        }
        if vm_cr() & msr::VM_CR_SVMDIS != 0 {
            return Err(Unusable::Disabled);
        }
        let leaf = cpu(FEATURE_LEAF, 0);
        let this = Self { flags: Feature::from_bits_truncate(leaf.edx), asids: leaf.ebx };
        (this.has(Feature::NPT) && this.asids >= 2).then_some(this).ok_or(Unusable::NoNestedPaging)
    }

    pub(crate) fn with_command_line(mut self, command_line: &str) -> Self {
        for word in command_line.split_ascii_whitespace().filter_map(|w| w.strip_prefix("no-")) {
            if let Some(&(flag, _)) = NAMES.iter().find(|(_, name)| *name == word) {
                self.flags.remove(flag);
            }
        }
        self
    }

    #[inline]
    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.flags.contains(feature)
    }
}

impl fmt::Display for Features {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nested paging, {} ASIDs", self.asids)?;
        write_features(f, &NAMES.map(|(feature, name)| (name, self.has(feature))))
    }
}

impl fmt::Display for Unusable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OtherVendor => {
                "this CPU is not AMD's, and the image has only the AMD-V backend: add \"vt-x\" \
                 to `backends`"
            }
            Self::Absent => {
                "this CPU has no AMD-V (CPUID 0x80000001 ECX bit 2 is clear): turn SVM on in the \
                 firmware set-up, or in a virtual machine turn nested virtualization on \
                 (QEMU: -cpu max)"
            }
            Self::Disabled => {
                "the firmware has turned AMD-V off (VM_CR bit 4 is set): turn virtualization (SVM) \
                 on in the firmware set-up"
            }
            Self::NoNestedPaging => {
                "this CPU's AMD-V has no nested paging (CPUID 0x8000000A EDX bit 0): use a CPU of \
                 2008 or later, or in a virtual machine turn NPT on (QEMU: -cpu max)"
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use hardtack_cpu::cpuid::Leaf;

    use super::*;

    fn probe(svm: bool, vm_cr: u64, edx: u32) -> Result<Features, Unusable> {
        let ebx = |leaf| if leaf == 0 { u32::from_le_bytes(*b"Auth") } else { 16 };
        let ecx = u32::from(svm) << 2;
        Features::of(&|leaf, _| Leaf { eax: 1, ebx: ebx(leaf), ecx, edx }, || vm_cr)
    }

    #[test]
    fn each_obstacle_has_its_own_answer() {
        assert_eq!(Features::of(&|_, _| Leaf::default(), || 0), Err(Unusable::OtherVendor));
        assert_eq!(probe(false, 0, !0), Err(Unusable::Absent));
        assert_eq!(probe(true, 0x18, !0), Err(Unusable::Disabled));
        assert_eq!(probe(true, 0x8, !1), Err(Unusable::NoNestedPaging));
    }

    #[test]
    fn the_banner_says_what_is_missing_or_turned_off() {
        assert_eq!(
            probe(true, 0, 0x0010_04ff)
                .unwrap()
                .with_command_line("quiet no-clean-bits no-npt")
                .to_string(),
            "nested paging, 16 ASIDs, next-rip, pause-filter; \
             without clean-bits, vnmi, bus-lock, idle-hlt"
        );
    }
}
