//! Direct interrupts: a vCPU that has its CPU's own local APIC. Internal to Hardtack's crates.
//!
//! Every maskable interrupt of such a CPU is the guest's, and arrives without an exit. The host keeps
//! the registers that reach beyond the CPU or raise anything but a vector, and gets the CPU back by NMI.

use core::ops::RangeInclusive;

use crate::msr::TSC_DEADLINE;

/// The x2APIC's registers (Intel SDM vol. 3, table 12-6).
#[expect(missing_docs, reason = "each is named as in the manual")]
pub mod x2apic {
    use super::RangeInclusive;

    pub const ID: u32 = 0x802;
    pub const TPR: u32 = 0x808;
    pub const PPR: u32 = 0x80a;
    pub const EOI: u32 = 0x80b;
    pub const SVR: u32 = 0x80f;
    pub const ISR: RangeInclusive<u32> = 0x810..=0x817;
    pub const IRR: RangeInclusive<u32> = 0x820..=0x827;
    pub const ICR: u32 = 0x830;
    pub const LVT_TIMER: u32 = 0x832;
    pub const INITIAL_COUNT: u32 = 0x838;
    pub const CURRENT_COUNT: u32 = 0x839;
    pub const DIVIDE: u32 = 0x83e;
    pub const SELF_IPI: u32 = 0x83f;
}

/// What a vCPU of the direct profile does without an exit, besides taking interrupts and using CR8.
/// No value opens the ICR, an LVT entry, the SVR or the APIC's base.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DirectAccess {
    /// The x2APIC's priorities, IRR, ISR and self-IPI, and its timer's counts.
    pub x2apic: bool,
    /// The x2APIC's EOI.
    pub eoi: bool,
    /// The TSC deadline. The CPU compares it with its own TSC, without the guest's offset.
    pub tsc_deadline: bool,
    /// `hlt`.
    pub halt: bool,
}

impl DirectAccess {
    /// Everything that a guest can ever be given.
    pub const ALL: Self = Self { x2apic: true, eoi: true, tsc_deadline: true, halt: true };

    /// Each MSR that any value opens, and whether this one does. The CPU itself refuses a write to a
    /// register that is read-only, and a read of one that is write-only.
    pub fn msrs(self) -> impl Iterator<Item = (u32, bool)> {
        use x2apic::*;
        let registers = [TPR, PPR, INITIAL_COUNT, CURRENT_COUNT, DIVIDE, SELF_IPI];
        let registers = registers.into_iter().chain(ISR).chain(IRR);
        registers
            .map(move |msr| (msr, self.x2apic))
            .chain([(EOI, self.eoi), (TSC_DEADLINE, self.tsc_deadline)])
    }
}

/// The timer of a local APIC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ApicTimerInfo {
    /// The rate at which it counts, undivided.
    pub hz: u64,
    /// It has a TSC-deadline mode that works.
    pub has_deadline: bool,
}

/// What a lent APIC holds that the software APIC does not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named by its register")]
pub struct SavedApic {
    pub isr: [u32; 8],
    pub irr: [u32; 8],
    pub tpr: u32,
    pub divide: u32,
    /// What to start the timer with: its period, or what is left of its one shot.
    pub count: u32,
    pub tsc_deadline: u64,
}

hardtack_types::snapshot!(SavedApic { isr, irr, tpr, divide, count, tsc_deadline });

/// Assembly text that marks the code from label `$start` up to `$end` as a check of a doorbell and
/// the instruction that waits for its NMI. An NMI cannot be held back in between, so the handler
/// resumes at `$abort` if it has come there.
#[doc(hidden)]
#[macro_export]
macro_rules! abort_on_nmi {
    ($start:literal, $end:literal, $abort:literal) => {
        concat!(
            ".pushsection .nmi_aborts, \"a\"\n.balign 4\n",
            ".long ",
            $start,
            " - ., ",
            $end,
            " - ., ",
            $abort,
            " - .\n",
            ".popsection\n",
        )
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_register_that_reaches_beyond_a_vector_of_its_own_cpu_is_ever_open() {
        let open = |access: DirectAccess| {
            Vec::from_iter(access.msrs().filter_map(|(msr, is_open)| is_open.then_some(msr)))
        };
        let kept =
            [0x1b, 0x802, 0x80d, 0x80f, 0x828, 0x82f, 0x830].into_iter().chain(0x832..=0x837);
        let all = open(DirectAccess::ALL);
        assert_eq!(kept.filter(|msr| all.contains(msr)).count(), 0);
        assert_eq!(open(DirectAccess::default()), []);
        assert_eq!(open(DirectAccess { eoi: true, ..DirectAccess::default() }), [0x80b]);
    }
}
