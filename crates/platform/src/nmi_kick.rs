//! Waking a CPU whose APIC is lent to a guest. The host runs there with interrupts off for good, so
//! that takes an NMI.

use core::arch::asm;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8};

use hardtack_cpu::direct::x2apic;
use hardtack_cpu::{ApicId, abort_on_nmi, msr};
use hardtack_types::{low32, to_usize};

use crate::image::symbol;

/// In the APIC's base.
const X2APIC_MODE: u64 = 1 << 10;

/// Only a CPU whose APIC ID is below this can lend its APIC.
pub const LENDING_LIMIT: usize = if cfg!(feature = "direct-interrupts") { 4096 } else { 0 };

const LENT: u8 = 1 << 0;
/// A kick's NMI is on its way, so another needs none. That also tells it from the machine's NMIs.
const KICKED: u8 = 1 << 1;
/// By APIC ID.
static STATES: [AtomicU8; LENDING_LIMIT] = [const { AtomicU8::new(0) }; _];

#[inline(always)]
fn state(cpu: ApicId) -> Option<&'static AtomicU8> {
    STATES.get(cpu.0 as usize)
}

fn own_state() -> Option<&'static AtomicU8> {
    let can_lend = LENDING_LIMIT != 0 && msr::try_read(msr::APIC_BASE)? & X2APIC_MODE != 0;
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
pub(crate) fn wait_for_nmi(bell: &AtomicBool) {
    // SAFETY: it only reads the flag, and the NMI handler keeps every register.
    unsafe {
        asm!(
            "2: cmp byte ptr [{}], 0", "jne 3f", "hlt", "3:",
            abort_on_nmi!("2b", "3b", "3b"),
            in(reg) bell.as_ptr(),
        );
    }
}
