//! The vectors of the devices that guests own. Each CPU has its own set, and hands each of them to
//! one of its vCPUs.

use core::ops::Range;
use core::sync::atomic::Ordering;

use hardtack_cpu::ApicId;
use hardtack_sync::Inbox;
use hardtack_types::Vector;

pub use crate::apic::GUEST_VECTORS;
use crate::gdt::CpuLocal;
use crate::percpu;

/// Has `cpu` post these of its [`GUEST_VECTORS`] to `inbox`, which every address space must map.
pub fn claim_vectors(cpu: ApicId, vectors: Range<u8>, inbox: &'static Inbox) {
    let Some(entry) = percpu::all().iter().find(|entry| entry.id == cpu) else { return };
    for owner in vectors.filter_map(|vector| entry.local.guest_vectors.of(vector)) {
        owner.store(core::ptr::from_ref(inbox).cast_mut(), Ordering::Release);
    }
}

/// The handler's work.
pub(crate) fn arrived(vector: u8) {
    let owner = CpuLocal::current().and_then(|local| local.guest_vectors.of(vector));
    // SAFETY: only `claim_vectors` stores a pointer there, from a static reference.
    if let Some(inbox) = owner.and_then(|owner| unsafe { owner.load(Ordering::Acquire).as_ref() }) {
        inbox.post(Vector(vector));
    }
}
