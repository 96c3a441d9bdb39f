//! A CPU whose x2APIC is lent to a guest, for [direct interrupts](hardtack_cpu::direct).
//!
//! The host runs there with interrupts off for good, and is woken by NMI.

use core::arch::asm;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use hardtack_cpu::direct::{DirectAccess, x2apic};
use hardtack_cpu::{ApicId, abort_on_nmi, msr};
use hardtack_types::{low32, to_usize};

use crate::apic::{self, LocalApic};
use crate::image::symbol;
use crate::{mce, traps};

/// Only a CPU whose APIC ID is below this can lend its APIC.
pub const LENDING_LIMIT: usize = if cfg!(feature = "direct-interrupts") { 4096 } else { 0 };

const LENT: u8 = 1 << 0;
/// A kick's NMI is on its way, so another needs none. That also tells it from the machine's NMIs.
const KICKED: u8 = 1 << 1;
/// By APIC ID.
static STATES: [AtomicU8; LENDING_LIMIT] = [const { AtomicU8::new(0) }; _];

const VECTOR: u64 = 0xff;
/// The timer's LVT entry has no delivery mode on Intel's CPUs. On AMD's it could name an SMI.
const TIMER_BITS: u64 = VECTOR | (apic::MASKED | apic::PERIODIC | apic::TSC_DEADLINE_MODE) as u64;
/// Machine check in progress, in MCG_STATUS.
const MCIP: u64 = 1 << 2;
/// Twice the vectors. A device that keeps sending gets no more passes than this.
const DRAIN_PASSES: usize = 512;

#[inline(always)]
fn state(cpu: ApicId) -> Option<&'static AtomicU8> {
    STATES.get(cpu.0 as usize)
}

fn own_state() -> Option<&'static AtomicU8> {
    let can_lend = LENDING_LIMIT != 0 && LocalApic::is_x2apic();
    can_lend.then(|| msr::try_read(x2apic::ID)).flatten().and_then(|id| state(ApicId(low32(id))))
}

#[inline(always)]
pub(crate) fn is_lent(cpu: ApicId) -> bool {
    state(cpu).is_some_and(|state| state.load(SeqCst) & LENT != 0)
}

/// Says whether this CPU's APIC is lent. Returns false if it cannot be.
pub(crate) fn set_lent(is_lent: bool) -> bool {
    let change = |state: &AtomicU8| match is_lent {
        true => state.fetch_or(LENT, SeqCst),
        false => state.fetch_and(!LENT, SeqCst),
    };
    own_state().map(change).is_some()
}

/// For a CPU that [`is_lent`]: whether the caller's kick must send an NMI.
#[inline]
pub(crate) fn claim_kick(cpu: ApicId) -> bool {
    state(cpu).is_some_and(|state| state.fetch_or(KICKED, SeqCst) & KICKED == 0)
}

/// For the NMI handler, which has interrupted `rip`: returns whether the NMI was a kick.
pub(crate) fn answer_kick(rip: &mut u64) -> bool {
    let Some(state) = own_state() else { return false };
    let table = symbol!(hardtack_nmi_aborts)..symbol!(hardtack_nmi_aborts_end);
    for entry in table.step_by(size_of::<[i32; 3]>()) {
        let [start, end, abort] = [0, 4, 8].map(|field| {
            let at = entry.wrapping_add(field);
            // SAFETY: `abort_on_nmi` has put an aligned offset there, among the image's constants.
            let offset = unsafe { *core::ptr::with_exposed_provenance::<i32>(to_usize(at)) };
            at.wrapping_add_signed(offset.into())
        });
        if (start..end).contains(rip) {
            *rip = abort;
        }
    }
    state.load(Relaxed) & KICKED != 0 && state.fetch_and(!KICKED, SeqCst) & KICKED != 0
}

/// Halts until an NMI, unless `bell` is set.
#[inline(never)]
pub(crate) fn wait_for_nmi(bell: &core::sync::atomic::AtomicBool) {
    // SAFETY: it only reads the flag, and the NMI handler keeps every register.
    unsafe {
        asm!(
            "2: cmp byte ptr [{}], 0", "jne 3f", "hlt", "3:",
            abort_on_nmi!("2b", "3b", "3b"),
            in(reg) bell.as_ptr(),
        );
    }
}

/// What a guest's write of `value` to `msr` puts in the real register, if it may reach that.
fn filter(msr: u32, value: u64) -> Option<u64> {
    match msr {
        x2apic::LVT_TIMER => Some(value & TIMER_BITS),
        x2apic::SVR => Some(value & VECTOR | u64::from(apic::SOFTWARE_ENABLE)),
        _ => DirectAccess::ALL.msrs().any(|(open, _)| open == msr).then_some(value),
    }
}

/// Writes a register of this CPU's APIC, which must be lent. A value that the CPU refuses does nothing.
#[inline(never)]
pub(crate) fn write(msr: u32, value: u64) {
    if let Some(value) = filter(msr, value) {
        // SAFETY: the register can raise a vector on this CPU and no more, and the host takes none.
        unsafe { msr::try_write(msr, value) };
    }
}

/// Returns this CPU's APIC, which must be lent, to its state after INIT.
pub(crate) fn reset() {
    // Leaving TSC-deadline mode disarms that.
    let values = [(x2apic::LVT_TIMER, apic::MASKED.into()), (x2apic::INITIAL_COUNT, 0)];
    let values = values.into_iter().chain([(x2apic::DIVIDE, 0), (x2apic::SVR, VECTOR)]);
    values.chain([(x2apic::TPR, 0)]).for_each(|(msr, value)| write(msr, value));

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
