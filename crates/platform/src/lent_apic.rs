//! The registers of an x2APIC that is lent to a guest, for [direct interrupts](hardtack_cpu::direct).

use hardtack_cpu::direct::{DirectAccess, x2apic};
use hardtack_cpu::msr;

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
