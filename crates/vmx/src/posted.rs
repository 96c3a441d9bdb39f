//! Posted interrupts. From `Vcpu::lend_apic` to `Vcpu::recall_apic`, the virtual-APIC page holds
//! the APIC's real IRR and ISR: other CPUs post requests, and this CPU delivers, nests and ends
//! them without an exit.

use core::sync::atomic::Ordering::Relaxed;

use hardtack_cpu::PostedInterruptDescriptor;
use hardtack_types::{Vector, low8};

use crate::VmxVcpu;
use crate::features::Feature;
use crate::interrupts::{ApicRegister, Offer};
use crate::spec::{Pin, X2APIC_EOI};
use crate::vmcs::{Field, address_of};

/// Empties `set`, lowest vector first.
#[inline(always)]
fn drain(set: &[ApicRegister; 8], mut take: impl FnMut(Vector)) {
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
    /// Enables posted-interrupt processing. The offered interrupt, if any, stays in the virtual IRR
    /// like any other request.
    #[inline]
    pub(crate) fn start_posting(&mut self, posted: &'static PostedInterruptDescriptor) {
        // The feature implies x2APIC virtualization, so the EOI write that is passed through cannot
        // reach the host's own APIC.
        if self.features.contains(Feature::POSTED) {
            (self.offer, self.posted) = (Offer::None, Some(posted));
            self.vmcs.update(Field::PostedDescriptor, address_of(posted));
            self.set_posting_controls(true);
            posted.open();
        }
    }

    #[inline]
    pub(crate) fn stop_posting(&mut self, mut give: impl FnMut(Vector, bool)) {
        let Some(posted) = self.posted.take() else { return };
        drain(&self.apic.isr, |vector| give(vector, true));
        drain(&self.apic.irr, |vector| give(vector, false));
        posted.close(|vector| give(vector, false));
        self.vmcs.set(Field::InterruptStatus, 0);
        self.set_posting_controls(false);
    }

    /// Switches posted-interrupt processing and EOI passthrough. While they are off, a late
    /// notification is an exit like any other host interrupt.
    #[inline(always)]
    fn set_posting_controls(&mut self, on: bool) {
        self.vmcs.set_bits(Field::Pin, Pin::POSTED_INTERRUPTS.bits(), on);
        self.msr_bitmap.allow_writes(X2APIC_EOI, on);
    }
}
