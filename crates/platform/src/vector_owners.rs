//! Whose each of one CPU's vectors for guests' devices is.

use core::sync::atomic::AtomicPtr;

use hardtack_sync::Inbox;

use crate::apic::GUEST_VECTORS;

const COUNT: usize = if cfg!(feature = "passthrough") {
    (GUEST_VECTORS.end - GUEST_VECTORS.start) as usize
} else {
    0
};

pub(crate) struct Owners([AtomicPtr<Inbox>; COUNT]);

impl Owners {
    pub const fn new() -> Self {
        Self([const { AtomicPtr::new(core::ptr::null_mut()) }; _])
    }

    pub fn of(&self, vector: u8) -> Option<&AtomicPtr<Inbox>> {
        self.0.get(usize::from(vector.wrapping_sub(GUEST_VECTORS.start)))
    }
}
