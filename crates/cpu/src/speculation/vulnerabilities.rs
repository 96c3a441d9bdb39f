//! Which vulnerabilities a CPU has. Only those count that let a guest affect or observe something
//! outside itself.

use super::spec::{Capabilities as Caps, amd, feature, intel};
use super::{CpuIdentity, Vendor};
use crate::cpuid;

super::labelled_flags! {
    /// A set of vulnerabilities.
    Vulnerabilities {
        /// A guest trains the host's indirect branches.
        SPECTRE_V2 = 1 << 0, "Spectre v2";
        /// A guest trains the host's returns as if they were indirect branches.
        RETBLEED = 1 << 1, "Retbleed";
        /// Speculative return stack overflow, or Inception.
        SRSO = 1 << 2, "SRSO";
        /// One return prediction of the guest's outlives enhanced IBRS.
        PBRSB = 1 << 3, "PBRSB";
        /// Branch history injection.
        BHI = 1 << 4, "BHI";
        /// Indirect target selection, on parts where it crosses from guest to host.
        ITS = 1 << 5, "ITS";
        /// L1 terminal fault: a guest reads whatever is in the L1 data cache.
        L1TF = 1 << 6, "L1TF";
        /// Microarchitectural data sampling.
        MDS = 1 << 7, "MDS";
        /// TSX asynchronous abort.
        TAA = 1 << 8, "TAA";
        /// Stale data moves through MMIO accesses.
        MMIO_STALE_DATA = 1 << 9, "MMIO stale data";
        /// Register file data sampling.
        RFDS = 1 << 10, "RFDS";
        /// Gather data sampling, or Downfall.
        GDS = 1 << 11, "GDS";
        /// Another core's RDRAND and RDSEED can be sampled.
        SRBDS = 1 << 12, "SRBDS";
        /// Transient scheduler attacks.
        TSA = 1 << 13, "TSA";
        /// A division by zero shows Zen 1's last quotient.
        DIV0 = 1 << 14, "DIV0";
        /// Zen 1's floating-point divider keeps state.
        FPDSS = 1 << 15, "FPDSS";
        /// A mispredicted VZEROUPPER shows Zen 2's vector registers.
        ZENBLEED = 1 << 16, "Zenbleed";
        /// An erratum of Zen 2 that only a BP_CFG bit closes.
        ZEN2_ERRATUM = 1 << 17, "Zen 2 BP_CFG erratum";
        /// Without STIBP, Zen 4's threads can get each other's branch targets.
        ZEN4_ERRATUM = 1 << 18, "Zen 4 shared-BTB erratum";
        /// A guest can hang the machine through executable large pages.
        ITLB_MULTIHIT = 1 << 19, "iTLB multihit";
    }
}

impl Vulnerabilities {
    pub(super) fn of(cpu: &CpuIdentity) -> Self {
        Self::SPECTRE_V2 | if cpu.vendor == Vendor::Amd { of_amd(cpu) } else { of_intel(cpu) }
    }

    fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::empty() }
    }
}

fn of_amd(cpu: &CpuIdentity) -> Vulnerabilities {
    use Vulnerabilities as V;

    let tsa_no = [feature::TSA_SQ_NO, feature::TSA_L1_NO, feature::TSA_FILL_NO];
    let zenbleed_fixed = amd::ZENBLEED_FIXED
        .iter()
        .any(|(models, first)| models.contains(&cpu.model) && cpu.readings.microcode >= *first);
    let of_generation = match cpu.zen() {
        // Hygon's parts have Zen 1's predictors, but its other errata are not known of them.
        Some(1) => (V::DIV0 | V::FPDSS).when(cpu.family != amd::HYGON),
        Some(2) => V::ZEN2_ERRATUM | V::ZENBLEED.when(cpu.has(feature::AVX) && !zenbleed_fixed),
        Some(4) => V::ZEN4_ERRATUM,
        _ => V::empty(),
    };
    let among = |first, last| (first..=last).contains(&cpu.family);
    of_generation
        | V::RETBLEED.when(among(amd::BULLDOZER, amd::HYGON) && !cpu.has(feature::BTC_NO))
        | V::SRSO.when(among(amd::ZEN1_2, amd::ZEN5) && !cpu.has(feature::SRSO_NO))
        | V::TSA.when(among(amd::ZEN3_4, amd::ZEN5) && !tsa_no.iter().all(|&no| cpu.has(no)))
}

fn of_intel(cpu: &CpuIdentity) -> Vulnerabilities {
    use Vulnerabilities as V;

    let enhanced = cpu.has_ibrs() && cpu.capable(Caps::IBRS_ALL);
    let tsx = cpu.has(feature::RTM) && !cpu.has(feature::RTM_ALWAYS_ABORT);
    // Whatever ran before may have turned TSX off, and then only its control shows it.
    let mut found = V::L1TF
        | V::MDS
        | V::ITLB_MULTIHIT
        | V::TAA.when(tsx || cpu.capable(Caps::TSX_CTRL))
        | V::PBRSB.when(enhanced)
        | V::BHI.when(enhanced || cpu.virtualized())
        | V::ITS.when(cpu.virtualized() && cpu.vendor == Vendor::Intel)
        | V::RETBLEED.when(cpu.capable(Caps::RSBA))
        | V::RFDS.when(cpu.capable(Caps::RFDS_CLEAR));
    if let Some(model) = cpu.intel_model() {
        found = (found | affected_by_model(model, cpu.stepping)).difference(immune_by_model(model));
    }

    let sampled = V::MDS | V::TAA | V::MMIO_STALE_DATA;
    for (vulnerability, denied) in [
        (V::L1TF, cpu.capable(Caps::RDCL_NO)),
        (V::MDS, cpu.capable(Caps::MDS_NO)),
        (V::ITLB_MULTIHIT, cpu.capable(Caps::PSCHANGE_MC_NO)),
        (V::TAA, cpu.capable(Caps::TAA_NO)),
        (V::MMIO_STALE_DATA, cpu.capable(Caps::MMIO_NO)),
        (V::PBRSB, cpu.capable(Caps::PBRSB_NO)),
        (V::BHI, cpu.capable(Caps::BHI_NO)),
        (V::RFDS, cpu.capable(Caps::RFDS_NO)),
        (V::GDS, cpu.capable(Caps::GDS_NO) || !cpu.has(feature::AVX)),
        (V::ITS, cpu.capable(Caps::ITS_NO) || cpu.has(feature::BHI_CTRL)),
    ] {
        found.remove(vulnerability.when(denied));
    }
    // SRBDS needs both a secret in the shared buffer and a way to sample it.
    let random = cpu.has(cpuid::RDRAND) || cpu.has(cpuid::RDSEED);
    found.difference(V::SRBDS.when(!random || !found.intersects(sampled)))
}

/// Whether the model is one with ITS in any form, which a guest's own kernel has to know.
pub(super) fn has_its_within_a_guest(cpu: &CpuIdentity) -> bool {
    // A model that counts as immune still has the form that stays within one mode.
    let within_one_mode = cpu.intel_model().map(immune_by_model).unwrap_or_default();
    (Vulnerabilities::of(cpu) | within_one_mode).contains(Vulnerabilities::ITS)
}

/// The vulnerabilities that a model has and that no register enumerates.
fn affected_by_model(model: u32, stepping: u32) -> Vulnerabilities {
    use Vulnerabilities as V;
    use intel::*;

    let skylake = V::MMIO_STALE_DATA | V::RETBLEED | V::GDS;
    match model {
        IVY_BRIDGE | HASWELL | HASWELL_L | HASWELL_G | BROADWELL | BROADWELL_G => V::SRBDS,
        HASWELL_X | BROADWELL_X | BROADWELL_D => V::MMIO_STALE_DATA,
        SKYLAKE_X => skylake | V::ITS.when(stepping > 5),
        SKYLAKE | SKYLAKE_L | ICE_LAKE_L => skylake | V::SRBDS,
        KABY_LAKE_L => skylake | V::SRBDS | V::ITS.when(stepping > 11),
        KABY_LAKE => skylake | V::SRBDS | V::ITS.when(stepping > 12),
        COMET_LAKE_L if stepping == 0 => V::MMIO_STALE_DATA | V::RETBLEED | V::ITS,
        COMET_LAKE | COMET_LAKE_L => skylake | V::SRBDS | V::ITS,
        CANNON_LAKE_L => V::RETBLEED,
        ICE_LAKE_X | ICE_LAKE_D => V::MMIO_STALE_DATA | V::GDS,
        TIGER_LAKE | TIGER_LAKE_L => V::GDS,
        ROCKET_LAKE => skylake,
        LAKEFIELD => V::MMIO_STALE_DATA | V::SRBDS | V::RETBLEED,
        TREMONT | TREMONT_L => V::MMIO_STALE_DATA | V::SRBDS | V::RFDS,
        TREMONT_D => V::MMIO_STALE_DATA | V::RFDS,
        GOLDMONT | GOLDMONT_D | GOLDMONT_PLUS => V::RFDS,
        ALDER_LAKE | ALDER_LAKE_L | ALDER_LAKE_N => V::RFDS,
        RAPTOR_LAKE | RAPTOR_LAKE_P | RAPTOR_LAKE_S => V::RFDS,
        _ => V::empty(),
    }
}

/// The vulnerabilities that a model is immune to without enumerating that.
fn immune_by_model(model: u32) -> Vulnerabilities {
    use Vulnerabilities as V;
    use intel::*;

    match model {
        GOLDMONT | GOLDMONT_D => V::L1TF | V::ITLB_MULTIHIT | V::MDS,
        GOLDMONT_PLUS => V::L1TF | V::ITLB_MULTIHIT | V::MDS | V::PBRSB,
        TREMONT | TREMONT_L => V::PBRSB,
        TREMONT_D => V::PBRSB | V::ITLB_MULTIHIT,
        // Their ITS stays within one mode, and no guest runs code in the host's.
        ICE_LAKE_L | ICE_LAKE_D | ICE_LAKE_X | TIGER_LAKE_L | TIGER_LAKE | ROCKET_LAKE => V::ITS,
        _ => (V::L1TF | V::ITLB_MULTIHIT).when(SILVERMONTS.contains(&model)),
    }
}
