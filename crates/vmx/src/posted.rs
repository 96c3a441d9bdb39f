//! Posted interrupts. For one stay in the guest the virtual-APIC page is the whole truth: other CPUs
//! add requests, and this one delivers, nests and ends them.

use core::sync::atomic::Ordering::Relaxed;

use hardtack_cpu::Posted;
use hardtack_types::{Vector, low8};

use crate::VmxVcpu;
use crate::features::Offers;
use crate::interrupts::{Offer, Register};
use crate::spec::{Pin, X2APIC_EOI};
use crate::vmcs::{Field, address_of};

/// Empties `set`, lowest vector first.
#[inline(always)]
fn drain(set: &[Register; 8], mut take: impl FnMut(Vector)) {
    for (index, word) in (0u8..8).zip(set) {
        let mut bits = word.0.load(Relaxed);
        word.0.store(0, Relaxed);
        while bits != 0 {
            take(Vector(index << 5 | low8(bits.trailing_zeros().into())));
            bits &= bits.wrapping_sub(1);
        }
    }
}

impl VmxVcpu {
    /// The offer, if there is one, stays in the page as a request like any other.
    #[inline]
    pub(crate) fn borrow_apic(&mut self, posted: &'static Posted) {
        // The feature brings the controls that keep the EOI from the host's own APIC.
        if self.offers.contains(Offers::POSTED) {
            (self.offer, self.posted) = (Offer::None, Some(posted));
            self.vmcs.update(Field::Descriptor, address_of(posted));
            self.let_cpu_post(true);
            posted.open();
        }
    }

    #[inline]
    pub(crate) fn return_apic(&mut self, mut give: impl FnMut(Vector, bool)) {
        let Some(posted) = self.posted.take() else { return };
        drain(&self.apic.in_service, |vector| give(vector, true));
        drain(&self.apic.requests, |vector| give(vector, false));
        posted.close(|vector| give(vector, false));
        self.vmcs.set(Field::InterruptStatus, 0);
        self.let_cpu_post(false);
    }

    /// Without the control, a late notification is an exit like any other host interrupt.
    #[inline(always)]
    fn let_cpu_post(&mut self, on: bool) {
        self.vmcs.switch(Field::Pin, Pin::POSTED_INTERRUPTS.bits(), on);
        self.permissions.allow_writes(X2APIC_EOI, on);
    }
}
