//! CPU errata: features that some models advertise but get wrong, or have but do not advertise. The
//! models and microcode revisions agree with Linux 7.2's. All of this is internal to Hardtack's
//! crates.

use core::ops::RangeInclusive;

use crate::cpuid::{self, EXTENDED, Feature, Leaf};
use crate::speculation::spec::amd;
use crate::speculation::spec::intel::*;
use crate::speculation::{CpuIdentity, Vendor};

crate::features! {
    0x8000_0021, 0, Eax: NULL_SELECTOR_CLEARS_BASE = 6;
}

const ANY: RangeInclusive<u8> = 0..=0xf;
/// AMD's second leaf of extended features. Guests see it on any CPU that has the cache leaf below.
const AMD_FEATURES_2: u32 = 0x8000_0021;
const AMD_CACHES: u32 = 0x8000_001d;

/// Model, steppings, and the first microcode revision whose TSC-deadline timer does not misfire.
const TSC_DEADLINE_FIXED: [(u32, RangeInclusive<u8>, u32); 18] = [
    (HASWELL, ANY, 0x22),
    (HASWELL_L, ANY, 0x20),
    (HASWELL_G, ANY, 0x17),
    (HASWELL_X, 2..=2, 0x3a),
    (HASWELL_X, 4..=4, 0x0f),
    (BROADWELL, ANY, 0x25),
    (BROADWELL_G, ANY, 0x17),
    (BROADWELL_X, ANY, 0x0b00_0020),
    (BROADWELL_D, 2..=2, 0x11),
    (BROADWELL_D, 3..=3, 0x0700_000e),
    (BROADWELL_D, 4..=4, 0x0f00_000c),
    (BROADWELL_D, 5..=5, 0x0e00_0003),
    (SKYLAKE, ANY, 0xb2),
    (SKYLAKE_L, ANY, 0xb2),
    (SKYLAKE_X, 3..=3, 0x0100_0136),
    (SKYLAKE_X, 4..=4, 0x0200_0014),
    (KABY_LAKE, ANY, 0x52),
    (KABY_LAKE_L, ANY, 0x52),
];

/// Model, steppings, and the first revision whose INVLPG flushes global entries while PCIDs are on.
const PCID_FIXED: [(u32, RangeInclusive<u8>, u32); 6] = [
    (ALDER_LAKE, ANY, 0x2e),
    (ALDER_LAKE_L, ANY, 0x42c),
    (ALDER_LAKE_N, ANY, 0x11),
    (RAPTOR_LAKE, ANY, 0x118),
    (RAPTOR_LAKE_P, ANY, 0x4117),
    (RAPTOR_LAKE_S, ANY, 0x2e),
];

/// For each part of Zen 1 and 2 that has one, the first revision whose XSAVES saves every XMM
/// register (erratum 1386).
const XSAVES_FIXED: [u32; 2] = [0x0800_126e, 0x0830_1052];

/// For each part of Zen 5, the first revision whose RDSEED does not return zeros as random.
const RDSEED_FIXED: [u32; 9] = [
    0x0b00_215a,
    0x0b00_8121,
    0x0b10_1054,
    0x0b20_4037,
    0x0b40_4035,
    0x0b40_4108,
    0x0b60_0037,
    0x0b60_8038,
    0x0b70_0037,
];

#[doc(hidden)]
impl CpuIdentity {
    /// The microcode revision that would fix this CPU's TSC-deadline timer, if it is faulty.
    pub fn microcode_for_tsc_deadline(&self) -> Option<u32> {
        self.intel_fix(&TSC_DEADLINE_FIXED).filter(|_| !self.virtualized())
    }

    /// Whether this CPU's deepest C-state can be trusted. Silvermont's and Airmont's freeze
    /// machines.
    pub fn has_sound_c_states(&self) -> bool {
        self.intel_model().is_some_and(|model| !SILVERMONTS.contains(&model))
    }

    /// The value of the microcode revision MSR.
    pub fn microcode_msr(&self) -> u64 {
        u64::from(self.readings.microcode) << if self.vendor == Vendor::Amd { 0 } else { 32 }
    }

    /// Corrects this CPU's `answer` for a leaf: hides broken features, and adds unadvertised ones.
    pub fn correct_cpuid(&self, leaf: u32, subleaf: u32, mut answer: Leaf) -> Leaf {
        let zen = self.zen();
        let is_amd = self.vendor == Vendor::Amd;
        let is_cyan_skillfish = zen == Some(2) && (self.model, self.stepping) == (0x47, 0);
        let is_zen5 = zen == Some(5) && self.family == amd::ZEN5 && !amd::is_zen6(self.model);
        let mut set_if = |condition: bool, feature: Feature, value: bool| {
            if condition && (feature.leaf, feature.subleaf) == (leaf, subleaf) {
                answer.set(feature, value);
            }
        };
        set_if(self.intel_fix(&PCID_FIXED).is_some(), cpuid::PCID, false);
        let is_xsaves_broken = matches!(zen, Some(1 | 2)) && !self.has_amd_fix(&XSAVES_FIXED);
        set_if(is_xsaves_broken, cpuid::XSAVES, false);
        let is_rdseed_broken = is_cyan_skillfish || is_zen5 && !self.has_amd_fix(&RDSEED_FIXED);
        set_if(is_rdseed_broken, cpuid::RDSEED, false);
        // Boot makes LFENCE serializing on every AMD CPU.
        set_if(is_amd, cpuid::LFENCE_SERIALIZES, true);
        set_if(zen == Some(2) && !self.virtualized(), NULL_SELECTOR_CLEARS_BASE, true);
        // Those two bits, and the mitigation bits that microcode adds, are in a leaf beyond the
        // highest of Zen 1 and 2.
        if is_amd && leaf == EXTENDED && answer.eax >= AMD_CACHES {
            answer.eax = answer.eax.max(AMD_FEATURES_2);
        }
        answer
    }

    /// The microcode revision that `fixes` lists for this CPU, if the CPU runs an older one.
    fn intel_fix(&self, fixes: &[(u32, RangeInclusive<u8>, u32)]) -> Option<u32> {
        let (own_model, stepping) = (self.intel_model()?, u8::try_from(self.stepping).ok()?);
        let fix = fixes.iter().find(|fix| fix.0 == own_model && fix.1.contains(&stepping))?;
        Some(fix.2).filter(|&revision| self.readings.microcode < revision)
    }

    /// Whether this CPU runs one of `fixes`, or a later revision for the same part.
    pub(crate) fn has_amd_fix(&self, fixes: &[u32]) -> bool {
        let revision = self.readings.microcode;
        fixes.iter().any(|&first| amd::is_same_part(revision, first) && revision >= first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::speculation::MsrValues;

    const ALL: Leaf = Leaf { eax: !0, ebx: !0, ecx: !0, edx: !0 };

    fn part(vendor: &[u8; 4], signature: u32, microcode: u32, is_guest: bool) -> CpuIdentity {
        let cpu = |leaf, _| match leaf {
            0 => Leaf { ebx: u32::from_le_bytes(*vendor), ..Leaf::default() },
            1 => Leaf { eax: signature, ecx: u32::from(is_guest) << 31, ..Leaf::default() },
            _ => Leaf::default(),
        };
        CpuIdentity::new(&cpu, MsrValues { microcode, ..MsrValues::default() })
    }

    #[test]
    fn the_tsc_deadline_needs_its_microcode_on_the_bare_machine() {
        for (signature, microcode, is_guest, needed) in [
            (0x306c3, 0x21, false, Some(0x22)),
            (0x306c3, 0x22, false, None),
            (0x306c3, 0x01, true, None),
            (0x50654, 0x0200_0013, false, Some(0x0200_0014)),
            (0x50657, 0, false, None),
        ] {
            let identity = part(b"Genu", signature, microcode, is_guest);
            assert_eq!(identity.microcode_for_tsc_deadline(), needed, "{signature:#x}");
        }
    }

    #[test]
    fn a_faulty_feature_is_hidden_until_microcode_mends_it() {
        for (vendor, signature, microcode, feature, is_offered) in [
            (b"Genu", 0xb06e0, 0x10, cpuid::PCID, false),
            (b"Genu", 0xb06e0, 0x11, cpuid::PCID, true),
            (b"Genu", 0x506e3, 0, cpuid::PCID, true),
            (b"Auth", 0x83_0f10, 0x0830_101c, cpuid::XSAVES, false),
            (b"Auth", 0x83_0f10, 0x0830_1052, cpuid::XSAVES, true),
            (b"Auth", 0x87_0f10, 0x0870_1035, cpuid::XSAVES, false),
            (b"Auth", 0xa2_0f10, 0, cpuid::XSAVES, true),
            (b"Auth", 0xb4_0f40, 0x0b40_4034, cpuid::RDSEED, false),
            (b"Auth", 0xb4_0f40, 0x0b40_4035, cpuid::RDSEED, true),
            (b"Auth", 0xb5_0f00, 0, cpuid::RDSEED, true),
            (b"Auth", 0x84_0f70, 0, cpuid::RDSEED, false),
            (b"Auth", 0x83_0f10, 0, cpuid::RDSEED, true),
        ] {
            let identity = part(vendor, signature, microcode, false);
            let corrected = |leaf, subleaf| identity.correct_cpuid(leaf, subleaf, ALL);
            assert_eq!(feature.on(&corrected), is_offered, "{signature:#x} {microcode:#x}");
        }
    }

    #[test]
    fn zen_1_and_2_reach_the_leaf_that_they_lack() {
        let eax = |identity: CpuIdentity, leaf, eax| {
            identity.correct_cpuid(leaf, 0, Leaf { eax, ..ALL }).eax
        };
        let [zen1, zen2] = [0x80_0f11, 0x83_0f10].map(|zen| part(b"Auth", zen, 0, false));
        assert_eq!(eax(zen1, EXTENDED, 0x8000_001f), 0x8000_0021);
        assert_eq!([eax(zen1, 0x8000_0021, 0), eax(zen2, 0x8000_0021, 0)], [0x04, 0x44]);
        assert_eq!(eax(part(b"Auth", 0x10_0f42, 0, false), EXTENDED, 0x8000_001b), 0x8000_001b);
        assert_eq!(eax(part(b"Genu", 0x506e3, 0, false), 0x8000_0021, 0), 0);
    }

    #[test]
    fn each_vendor_has_the_revision_in_its_own_half() {
        assert_eq!(part(b"Genu", 0xb06e0, 0x1a, false).microcode_msr(), 0x1a << 32);
        assert_eq!(part(b"Auth", 0x83_0f10, 0x0830_1052, false).microcode_msr(), 0x0830_1052);
    }
}
