//! The registers of an x2APIC that is lent to a guest, for [direct interrupts](hardtack_cpu::direct).

use hardtack_cpu::direct::{DirectAccess, SavedApic, x2apic};
use hardtack_cpu::msr;
use hardtack_types::low32;

use crate::apic::{self, LocalApic};
use crate::{mce, traps};

const VECTOR: u64 = 0xff;
/// The timer's LVT entry has no delivery mode on Intel's CPUs. On AMD's it could name an SMI.
const TIMER_BITS: u64 = VECTOR | (apic::MASKED | apic::PERIODIC | apic::TSC_DEADLINE_MODE) as u64;
/// Machine check in progress, in MCG_STATUS.
const MCIP: u64 = 1 << 2;
/// Twice the vectors. A device that keeps sending gets no more passes than this.
const DRAIN_PASSES: usize = 512;

/// What a guest's write of `value` to `msr` puts in the real register, if it may reach that.
fn filter(msr: u32, value: u64) -> Option<u64> {
    match msr {
        x2apic::LVT_TIMER => Some(value & TIMER_BITS),
        x2apic::SVR => Some(value & VECTOR | u64::from(apic::SOFTWARE_ENABLE)),
        _ => DirectAccess::ALL.msrs().any(|(open, _)| open == msr).then_some(value),
    }
}

/// Writes a register of this CPU's APIC, which must be lent. A value that the CPU refuses does nothing.
#[inline(always)]
pub(crate) fn write(msr: u32, value: u64) {
    if msr != x2apic::SELF_IPI {
        return write_filtered(msr, value);
    }
    // SAFETY: no vector faults, and the host takes none. The fast path must not reach `try_write`, which
    // makes an indirect call.
    unsafe { msr::write(msr, value & VECTOR) };
}

#[inline(never)]
fn write_filtered(msr: u32, value: u64) {
    if let Some(value) = filter(msr, value) {
        // SAFETY: the register can raise a vector on this CPU and no more, and the host takes none.
        unsafe { msr::try_write(msr, value) };
    }
}

/// Returns this CPU's APIC, which must be lent, to its state after INIT.
pub(crate) fn reset() {
    // Leaving TSC-deadline mode disarms that.
    write(x2apic::LVT_TIMER, apic::MASKED.into());
    write(x2apic::SVR, traps::UNREQUESTED_VECTOR.into());
    [x2apic::INITIAL_COUNT, x2apic::DIVIDE, x2apic::TPR].into_iter().for_each(|msr| write(msr, 0));

    // A request goes away only by being taken.
    let is_requested = || x2apic::IRR.into_iter().any(|it| msr::try_read(it).unwrap_or(0) != 0);
    for _ in 0..DRAIN_PASSES {
        LocalApic::current().end_all_interrupts();
        if !is_requested() {
            break;
        }
        traps::swallow_interrupt();
    }
    LocalApic::current().end_all_interrupts();
    if msr::try_read(msr::MCG_STATUS).is_some_and(|status| status & MCIP != 0) {
        mce::machine_check()
    }
}

/// Reads the state of this CPU's APIC, which must be lent. The timer comes first, so that an interrupt
/// of its own is repeated at worst, and never lost.
pub(crate) fn save() -> SavedApic {
    let read = |msr| low32(msr::try_read(msr).unwrap_or(0));
    let set = |first: u32| [0, 1, 2, 3, 4, 5, 6, 7].map(|word| read(first | word));
    let is_periodic = read(x2apic::LVT_TIMER) & apic::PERIODIC != 0;
    SavedApic {
        count: read(if is_periodic { x2apic::INITIAL_COUNT } else { x2apic::CURRENT_COUNT }),
        tsc_deadline: msr::try_read(msr::TSC_DEADLINE).unwrap_or(0),
        divide: read(x2apic::DIVIDE),
        tpr: read(x2apic::TPR),
        isr: set(*x2apic::ISR.start()),
        irr: set(*x2apic::IRR.start()),
    }
}

/// Gives this CPU's APIC, which must be lent and [`reset`], the `saved` state. The ISR cannot be written,
/// so its interrupts are taken again, lowest first.
pub(crate) fn restore(saved: &SavedApic) {
    let vectors = |set: [u32; 8]| {
        let has = move |&vector: &u8| {
            set.get(usize::from(vector / 32)).is_some_and(|word| word >> (vector % 32) & 1 != 0)
        };
        (16..=u8::MAX).filter(has).map(u64::from)
    };
    let is_requested =
        |vector: u64| msr::try_read(x2apic::IRR.start() | low32(vector / 32)).unwrap_or(0) != 0;
    for vector in vectors(saved.isr) {
        // The request is in the IRR once the write has completed (SDM vol. 3, 12.12.11).
        write(x2apic::SELF_IPI, vector);
        (0..DRAIN_PASSES)
            .take_while(|_| is_requested(vector))
            .for_each(|_| traps::swallow_interrupt());
    }
    vectors(saved.irr).for_each(|vector| write(x2apic::SELF_IPI, vector));
    write(x2apic::TPR, saved.tpr.into());
    write(x2apic::DIVIDE, saved.divide.into());
    write(x2apic::INITIAL_COUNT, saved.count.into());
    write(msr::TSC_DEADLINE, saved.tsc_deadline);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_can_neither_send_nor_disable_nor_choose_a_delivery_mode() {
        assert_eq!(filter(0x832, !0), Some(0x7_00ff));
        assert_eq!([0, !0].map(|value| filter(0x80f, value)), [Some(0x100), Some(0x1ff)]);
        assert_eq!(filter(0x838, 1234), Some(1234));
        for msr in [0x1b, 0x82f, 0x830, 0x833, 0x834, 0x835, 0x836, 0x837, 0xc000_0080] {
            assert_eq!(filter(msr, 0), None, "{msr:#x}");
        }
    }
}
