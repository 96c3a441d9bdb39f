//! One CPU's model, microcode revision and speculation features, as plain data.

use hardtack_types::{high32, low32};

use super::spec::{self, Capabilities, LEAVES, amd, feature, intel, pred_cmd};
use crate::cpuid::{self, Feature, Leaf, Source};
use crate::msr;

/// The CPU's vendor, which decides what list of models applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// Intel.
    Intel,
    /// AMD, and Hygon.
    Amd,
    /// Any other. It is assumed to have each of Intel's vulnerabilities that does not depend on a
    /// list of models, unless it reports itself immune.
    Other,
}

/// The part of a [`CpuIdentity`] that is read from MSRs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MsrValues {
    /// IA32_ARCH_CAPABILITIES, or 0.
    pub arch_capabilities: u64,
    /// The microcode's revision.
    pub microcode: u32,
    /// Whether PRED_CMD accepts SBPB, which is how Zen 3 and 4 show their microcode for SRSO.
    pub takes_sbpb: bool,
}

/// A CPU's model, microcode revision and speculation features: all that a
/// [`MitigationPlan`](super::MitigationPlan) depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuIdentity {
    /// The vendor.
    pub vendor: Vendor,
    /// The family, extension included.
    pub family: u32,
    /// The model, extension included.
    pub model: u32,
    /// The stepping.
    pub stepping: u32,
    /// The values read from its MSRs.
    pub readings: MsrValues,
    leaves: [Leaf; LEAVES.len()],
}

impl CpuIdentity {
    /// Identifies a CPU by its CPUID results and MSR values.
    pub fn new(cpu: &impl Source, mut readings: MsrValues) -> Self {
        let vendor = match &cpu(0, 0).ebx.to_le_bytes() {
            b"Genu" => Vendor::Intel,
            _ if cpuid::is_amd(cpu) => Vendor::Amd,
            _ => Vendor::Other,
        };
        if !feature::ARCH_CAPABILITIES.on(cpu) {
            readings.arch_capabilities = 0;
        }
        let (family, model, stepping) = spec::signature(cpu(1, 0).eax);
        let mut leaves = LEAVES.map(|(leaf, subleaf)| cpu(leaf, subleaf));
        // Leaf 1's EBX holds the APIC ID, which would make equal CPUs differ.
        let [version, ..] = &mut leaves;
        version.ebx = 0;

        let mut identity = Self { vendor, family, model, stepping, readings, leaves };
        // A hypervisor's model and revision need not be the hardware's.
        if !identity.virtualized() {
            identity.correct();
        }
        identity
    }

    /// Identifies the current CPU. Needs ring 0, and the host's #GP fixup for MSR accesses.
    pub fn here() -> Self {
        let mut readings = MsrValues::default();
        let bare = Self::new(&cpuid::host, readings);
        if bare.has(feature::ARCH_CAPABILITIES) {
            readings.arch_capabilities = msr::try_read(msr::ARCH_CAPABILITIES).unwrap_or(0);
        }
        if bare.vendor == Vendor::Amd {
            readings.microcode = msr::try_read(msr::MICROCODE_REVISION).map_or(0, low32);
            // SAFETY: a prediction barrier changes nothing architectural.
            readings.takes_sbpb = matches!(bare.zen(), Some(3..))
                && !bare.virtualized()
                && unsafe { msr::try_write(msr::PRED_CMD, pred_cmd::SBPB) };
        } else {
            // SAFETY: the register only reports. CPUID fills it in once it has been cleared.
            unsafe { msr::try_write(msr::MICROCODE_REVISION, 0) };
            cpuid::host(1, 0);
            readings.microcode = msr::try_read(msr::MICROCODE_REVISION).map_or(0, high32);
        }
        Self::new(&cpuid::host, readings)
    }

    /// Whether Hardtack runs nested, under another hypervisor.
    pub fn virtualized(&self) -> bool {
        self.has(cpuid::HYPERVISOR)
    }

    /// Adds the CPUID bits that were defined after the part was made, and removes those of broken
    /// features.
    fn correct(&mut self) {
        let MsrValues { microcode, takes_sbpb, .. } = self.readings;
        let broken = |&(model, stepping, last)| {
            (self.intel_model(), self.stepping) == (Some(model), stepping) && microcode <= last
        };
        if intel::BROKEN_IBRS.iter().any(broken) {
            for control in [feature::IBRS_IBPB, feature::STIBP, feature::SSBD] {
                self.set(control, false);
            }
        }

        let Some(zen) = self.zen() else { return };
        let ibpb = self.has(feature::AMD_IBPB);
        for (feature, implied) in [
            (feature::BTC_NO, zen >= 3),
            (feature::SBPB, ibpb && takes_sbpb),
            (feature::IBPB_BRTYPE, ibpb && (zen <= 2 || takes_sbpb)),
            (feature::VERW_CLEAR, self.has_amd_fix(&amd::TSA_FIXED)),
            (feature::TSA_SQ_NO, zen <= 2),
            (feature::TSA_L1_NO, zen <= 2),
            (feature::TSA_FILL_NO, zen <= 4),
        ] {
            self.set(feature, implied || self.has(feature));
        }
    }

    fn set(&mut self, feature: Feature, value: bool) {
        let mut leaves = LEAVES.iter().zip(&mut self.leaves);
        if let Some((_, leaf)) = leaves.find(|(at, _)| **at == (feature.leaf, feature.subleaf)) {
            leaf.set(feature, value);
        }
    }

    #[inline(never)]
    pub(super) fn has(&self, feature: Feature) -> bool {
        feature.on(&|leaf, subleaf| {
            let found = LEAVES.iter().zip(&self.leaves).find(|(at, _)| **at == (leaf, subleaf));
            found.map_or_else(Leaf::default, |(_, leaf)| *leaf)
        })
    }

    pub(super) fn capable(&self, bits: Capabilities) -> bool {
        Capabilities::from_bits_retain(self.readings.arch_capabilities).contains(bits)
    }

    pub(super) fn has_ibrs(&self) -> bool {
        self.has(feature::IBRS_IBPB) || self.has(feature::AMD_IBRS)
    }

    pub(super) fn has_ibpb(&self) -> bool {
        self.has(feature::IBRS_IBPB) || self.has(feature::AMD_IBPB)
    }

    pub(crate) fn intel_model(&self) -> Option<u32> {
        (self.vendor == Vendor::Intel && self.family == intel::FAMILY).then_some(self.model)
    }

    /// The generation of Zen, if it is one. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn zen(&self) -> Option<u8> {
        amd::zen(self.family, self.model).filter(|_| self.vendor == Vendor::Amd)
    }
}
