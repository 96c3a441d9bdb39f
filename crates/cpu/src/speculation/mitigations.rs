//! The mitigations that a plan chooses from.

use crate::mitigation_bit as bit;

/// The bits that assembly text tests, as literals that `concat!` takes.
#[doc(hidden)]
#[macro_export]
macro_rules! mitigation_bit {
    (REFILL_RETURNS) => {
        0x01
    };
    (REFILL_ONE_RETURN) => {
        0x02
    };
    (LEGACY_IBRS) => {
        0x04
    };
    (CLEAR_HISTORY) => {
        0x08
    };
    (CLEAR_LONG_HISTORY) => {
        0x10
    };
    (CLEAR_DIVIDER) => {
        0x20
    };
    (VERW) => {
        0x40
    };
}

super::labelled_flags! {
    /// A set of mitigations, laid out as a `u32`.
    Mitigations {
        /// SPEC_CTRL.IBRS stays set, and keeps the guest's predictions from the host.
        ENHANCED_IBRS = 1 << 7, "enhanced IBRS";
        /// EFER bit 21 stays set: AMD's equivalent of enhanced IBRS.
        AUTO_IBRS = 1 << 8, "automatic IBRS";
        /// IBRS is written after each exit, and the guest's SPEC_CTRL before each entry.
        LEGACY_IBRS = bit!(LEGACY_IBRS), "IBRS after exit";
        /// After each exit, 32 calls overwrite the return stack buffer (RSB).
        REFILL_RETURNS = bit!(REFILL_RETURNS), "return-stack refill";
        /// After each exit, one call retires before any return.
        REFILL_ONE_RETURN = bit!(REFILL_ONE_RETURN), "one-call refill";
        /// SPEC_CTRL.BHI_DIS_S stays set, and keeps branch history out of the host's predictions.
        BHI_DIS_S = 1 << 9, "BHI_DIS_S";
        /// After each exit, enough branches to fill the branch history (BHB) of a core before Alder
        /// Lake.
        CLEAR_HISTORY = bit!(CLEAR_HISTORY), "branch-history clear";
        /// The longer BHB-clearing sequence, for Alder Lake and later cores.
        CLEAR_LONG_HISTORY = bit!(CLEAR_LONG_HISTORY), "long branch-history clear";
        /// An IBPB before the CPU maps more than one guest's data.
        IBPB_ON_LEAVING = 1 << 10, "IBPB on leaving a guest";
        /// An IBPB before another guest runs.
        IBPB_BETWEEN_GUESTS = 1 << 11, "IBPB between guests";
        /// This CPU's IBPB does not clear return predictions, so an RSB refill follows it.
        REFILL_AFTER_IBPB = 1 << 12, "refill after IBPB";
        /// Before each entry, VERW clears the core's buffers.
        VERW = bit!(VERW), "VERW";
        /// FLUSH_CMD empties the L1 data cache on the way back to a guest.
        FLUSH_L1D = 1 << 13, "L1D flush";
        /// Reading a buffer evicts the L1 data cache, where the microcode has no FLUSH_CMD.
        EVICT_L1D = 1 << 14, "software L1D flush";
        /// Before each entry, a division replaces the last quotient.
        CLEAR_DIVIDER = bit!(CLEAR_DIVIDER), "divider clear";
        /// Every TSX transaction aborts, and CPUID stops advertising TSX.
        TSX_OFF = 1 << 15, "TSX off";
        /// The microcode's mitigation for gather instructions is left enabled.
        GDS_MICROCODE = 1 << 16, "GDS microcode";
        /// The microcode's mitigation for RDRAND and RDSEED is left enabled.
        SRBDS_MICROCODE = 1 << 17, "SRBDS microcode";
        /// Zen 5's own mitigation for SRSO from guests.
        BP_SPEC_REDUCE = 1 << 18, "BP_SPEC_REDUCE";
        /// Zen 2's chicken bit, which suppresses branch prediction on non-branch instructions.
        SPECTRAL_CHICKEN = 1 << 19, "spectral chicken";
        /// The DE_CFG bit that stands in for Zenbleed's microcode.
        ZENBLEED_FIX = 1 << 20, "Zenbleed fix";
        /// The FP_CFG bit for Zen 1's floating-point divider.
        FPDSS_FIX = 1 << 21, "FPDSS fix";
        /// The BP_CFG bit for Zen 2's erratum.
        ZEN2_FIX = 1 << 22, "Zen 2 BP_CFG fix";
        /// The BP_CFG bit for Zen 4's erratum.
        ZEN4_FIX = 1 << 23, "Zen 4 shared-BTB fix";
    }
}
