//! Which vulnerabilities a CPU has. Only those count that let a guest affect or observe something
//! outside itself.

use super::spec::{Capabilities as Caps, amd, feature, intel};
use super::{Facts, Vendor};
use crate::cpuid;

super::labelled_flags! {
    /// A set of weaknesses.
    Weaknesses {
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

impl Weaknesses {
    pub(super) fn of(facts: &Facts) -> Self {
        Self::SPECTRE_V2 | if facts.vendor == Vendor::Amd { of_amd(facts) } else { of_intel(facts) }
    }

    fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::empty() }
    }
}

fn of_amd(facts: &Facts) -> Weaknesses {
    use Weaknesses as W;

    let tsa_no = [feature::TSA_SQ_NO, feature::TSA_L1_NO, feature::TSA_FILL_NO];
    let zenbleed_fixed = amd::ZENBLEED_FIXED
        .iter()
        .any(|(models, first)| models.contains(&facts.model) && facts.readings.microcode >= *first);
    let of_generation = match facts.zen() {
        // Hygon's parts have Zen 1's predictors, but its other errata are not known of them.
        Some(1) => (W::DIV0 | W::FPDSS).when(facts.family != amd::HYGON),
        Some(2) => W::ZEN2_ERRATUM | W::ZENBLEED.when(facts.has(feature::AVX) && !zenbleed_fixed),
        Some(4) => W::ZEN4_ERRATUM,
        _ => W::empty(),
    };
    let among = |first, last| (first..=last).contains(&facts.family);
    of_generation
        | W::RETBLEED.when(among(amd::BULLDOZER, amd::HYGON) && !facts.has(feature::BTC_NO))
        | W::SRSO.when(among(amd::ZEN1_2, amd::ZEN5) && !facts.has(feature::SRSO_NO))
        | W::TSA.when(among(amd::ZEN3_4, amd::ZEN5) && !tsa_no.iter().all(|&no| facts.has(no)))
}

fn of_intel(facts: &Facts) -> Weaknesses {
    use Weaknesses as W;

    let enhanced = facts.has_ibrs() && facts.capable(Caps::IBRS_ALL);
    let tsx = facts.has(feature::RTM) && !facts.has(feature::RTM_ALWAYS_ABORT);
    // Whatever ran before may have turned TSX off, and then only its control shows it.
    let mut found = W::L1TF
        | W::MDS
        | W::ITLB_MULTIHIT
        | W::TAA.when(tsx || facts.capable(Caps::TSX_CTRL))
        | W::PBRSB.when(enhanced)
        | W::BHI.when(enhanced || facts.virtualized())
        | W::ITS.when(facts.virtualized() && facts.vendor == Vendor::Intel)
        | W::RETBLEED.when(facts.capable(Caps::RSBA))
        | W::RFDS.when(facts.capable(Caps::RFDS_CLEAR));
    if let Some(model) = facts.intel_model() {
        found = (found | listed(model, facts.stepping)).difference(spared(model));
    }

    let sampled = W::MDS | W::TAA | W::MMIO_STALE_DATA;
    for (weakness, denied) in [
        (W::L1TF, facts.capable(Caps::RDCL_NO)),
        (W::MDS, facts.capable(Caps::MDS_NO)),
        (W::ITLB_MULTIHIT, facts.capable(Caps::PSCHANGE_MC_NO)),
        (W::TAA, facts.capable(Caps::TAA_NO)),
        (W::MMIO_STALE_DATA, facts.capable(Caps::MMIO_NO)),
        (W::PBRSB, facts.capable(Caps::PBRSB_NO)),
        (W::BHI, facts.capable(Caps::BHI_NO)),
        (W::RFDS, facts.capable(Caps::RFDS_NO)),
        (W::GDS, facts.capable(Caps::GDS_NO) || !facts.has(feature::AVX)),
        (W::ITS, facts.capable(Caps::ITS_NO) || facts.has(feature::BHI_CTRL)),
    ] {
        found.remove(weakness.when(denied));
    }
    // SRBDS needs both a secret in the shared buffer and a way to sample it.
    let random = facts.has(cpuid::RDRAND) || facts.has(cpuid::RDSEED);
    found.difference(W::SRBDS.when(!random || !found.intersects(sampled)))
}

/// Whether the model is one with ITS in any form, which a guest's own kernel has to know.
pub(super) fn has_its_within_a_guest(facts: &Facts) -> bool {
    use intel::*;

    Weaknesses::of(facts).contains(Weaknesses::ITS)
        || matches!(
            facts.intel_model(),
            Some(ICE_LAKE_L | ICE_LAKE_D | ICE_LAKE_X | TIGER_LAKE_L | TIGER_LAKE | ROCKET_LAKE)
        )
}

/// The vulnerabilities that a model has and that no register enumerates.
fn listed(model: u32, stepping: u32) -> Weaknesses {
    use Weaknesses as W;
    use intel::*;

    let skylake = W::MMIO_STALE_DATA | W::RETBLEED | W::GDS;
    match model {
        IVY_BRIDGE | HASWELL | HASWELL_L | HASWELL_G | BROADWELL | BROADWELL_G => W::SRBDS,
        HASWELL_X | BROADWELL_X | BROADWELL_D => W::MMIO_STALE_DATA,
        SKYLAKE_X => skylake | W::ITS.when(stepping > 5),
        SKYLAKE | SKYLAKE_L | ICE_LAKE_L => skylake | W::SRBDS,
        KABY_LAKE_L => skylake | W::SRBDS | W::ITS.when(stepping > 11),
        KABY_LAKE => skylake | W::SRBDS | W::ITS.when(stepping > 12),
        COMET_LAKE_L if stepping == 0 => W::MMIO_STALE_DATA | W::RETBLEED | W::ITS,
        COMET_LAKE | COMET_LAKE_L => skylake | W::SRBDS | W::ITS,
        CANNON_LAKE_L => W::RETBLEED,
        ICE_LAKE_X | ICE_LAKE_D => W::MMIO_STALE_DATA | W::GDS,
        TIGER_LAKE | TIGER_LAKE_L => W::GDS,
        ROCKET_LAKE => skylake,
        LAKEFIELD => W::MMIO_STALE_DATA | W::SRBDS | W::RETBLEED,
        TREMONT | TREMONT_L => W::MMIO_STALE_DATA | W::SRBDS | W::RFDS,
        TREMONT_D => W::MMIO_STALE_DATA | W::RFDS,
        GOLDMONT | GOLDMONT_D | GOLDMONT_PLUS => W::RFDS,
        ALDER_LAKE | ALDER_LAKE_L | ALDER_LAKE_N => W::RFDS,
        RAPTOR_LAKE | RAPTOR_LAKE_P | RAPTOR_LAKE_S => W::RFDS,
        _ => W::empty(),
    }
}

/// The vulnerabilities that a model is immune to without enumerating that.
fn spared(model: u32) -> Weaknesses {
    use Weaknesses as W;
    use intel::*;

    match model {
        GOLDMONT | GOLDMONT_D => W::L1TF | W::ITLB_MULTIHIT | W::MDS,
        GOLDMONT_PLUS => W::L1TF | W::ITLB_MULTIHIT | W::MDS | W::PBRSB,
        TREMONT | TREMONT_L => W::PBRSB,
        TREMONT_D => W::PBRSB | W::ITLB_MULTIHIT,
        // Their ITS stays within one mode, and no guest runs code in the host's.
        ICE_LAKE_L | ICE_LAKE_D | ICE_LAKE_X | TIGER_LAKE_L | TIGER_LAKE | ROCKET_LAKE => W::ITS,
        _ => (W::L1TF | W::ITLB_MULTIHIT).when(SILVERMONTS.contains(&model)),
    }
}
