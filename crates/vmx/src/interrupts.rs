//! Getting an offered interrupt into a guest: by injection, or by virtual-interrupt delivery (30.2).
//!
//! The guest's APIC stays in software. The virtual-APIC page holds its CR8 and the one vector on
//! offer, which spares the exits for CR8, for the interrupt window and, where nothing waits for it,
//! for the EOI.

use core::mem::offset_of;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use hardtack_cpu::Vcpu;
use hardtack_cpu::spec::rflags;
use hardtack_types::{Vector, low8};
use static_assertions::const_assert_eq;
use zerocopy::FromZeros;

use crate::VmxVcpu;
use crate::features::Offers;
use crate::spec::{Primary, X2APIC_EOI, blocking, event};
use crate::vmcs::Field;

/// A bit of the task priority's subclass, which decides nothing and which a move to CR8 clears.
const SEEN: u32 = 1;

/// Where the offered interrupt is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// A plain tag is quicker to compare than one hidden in a field.
#[repr(u8)]
pub(crate) enum Offer {
    /// To be injected once interrupts are on.
    Unranked(Vector),
    /// Likewise, once it outranks CR8 too.
    Ranked(Vector),
    None,
    /// In the virtual-APIC page, from where the CPU delivers it.
    Virtual {
        vector: Vector,
        eoi_can_wait: bool,
    },
    /// Injected, and the caller has yet to hear of it.
    Injected(Vector),
    /// Taken and ended, without an exit.
    Ended,
}

/// The CPU writes these while the guest runs.
#[derive(FromZeros)]
#[repr(C, align(16))]
pub(crate) struct Register(pub AtomicU32);

#[derive(FromZeros)]
#[repr(C, align(4096))]
pub(crate) struct VirtualApic {
    before: [Register; 8],
    pub task_priority: Register,
    between: [Register; 7],
    pub in_service: [Register; 8],
    trigger_modes: [Register; 8],
    pub requests: [Register; 8],
}
const_assert_eq!(offset_of!(VirtualApic, task_priority), 0x80);
const_assert_eq!(offset_of!(VirtualApic, in_service), 0x100);
const_assert_eq!(offset_of!(VirtualApic, requests), 0x200);
const_assert_eq!(size_of::<VirtualApic>(), 0x1000);

/// Whether `vector` is in a set that holds no other.
#[inline(always)]
pub(crate) fn holds(set: &[Register; 8], vector: Vector) -> bool {
    set.get(usize::from(vector.0 >> 5)).is_some_and(|word| word.0.load(Relaxed) != 0)
}

/// Adds `vector` to such a set, or removes it.
#[inline(always)]
pub(crate) fn put(set: &[Register; 8], vector: Vector, present: bool) {
    if let Some(word) = set.get(usize::from(vector.0 >> 5)) {
        word.0.store(u32::from(present) << (vector.0 & 31), Relaxed);
    }
}

impl VirtualApic {
    #[inline(always)]
    pub fn cr8(&self) -> u8 {
        low8(self.task_priority.0.load(Relaxed).into()) >> 4
    }

    #[inline(always)]
    pub fn set_cr8(&self, class: u8) {
        self.task_priority.0.store(u32::from(class << 4) | SEEN, Relaxed);
    }

    #[inline(always)]
    pub fn written_cr8(&self) -> Option<u8> {
        let written = self.task_priority.0.load(Relaxed) & SEEN == 0;
        written.then(|| self.cr8()).inspect(|&class| self.set_cr8(class))
    }
}

impl VmxVcpu {
    pub(crate) fn reset_interrupts(&mut self) {
        self.return_apic(|_, _| ());
        self.hold_out(Offer::None);
        self.apic.set_cr8(0);
        if self.offers.contains(Offers::TPR_SHADOW) {
            self.vmcs.set(Field::TprThreshold, 0);
        }
        if self.offers.contains(Offers::VIRTUAL_INTERRUPTS) {
            self.vmcs.set(Field::InterruptStatus, 0);
        }
    }

    /// Replaces the offer.
    #[inline(always)]
    pub(crate) fn hold_out(&mut self, offer: Offer) {
        if self.offer == offer {
            return;
        }
        match core::mem::replace(&mut self.offer, offer) {
            Offer::Unranked(_) | Offer::Ranked(_) => self.await_guest(false, 0),
            Offer::Virtual { vector, .. } => {
                put(&self.apic.requests, vector, false);
                put(&self.apic.in_service, vector, false);
                self.vmcs.set(Field::InterruptStatus, 0);
                self.permissions.allow_writes(X2APIC_EOI, false);
            }
            Offer::None | Offer::Injected(_) | Offer::Ended => {}
        }
        // This is made only under the controls that keep the write from the host's own APIC.
        if let Offer::Virtual { vector, eoi_can_wait } = offer {
            put(&self.apic.requests, vector, true);
            self.vmcs.set(Field::InterruptStatus, vector.0.into());
            self.permissions.allow_writes(X2APIC_EOI, eoi_can_wait);
        }
    }

    #[inline(always)]
    pub(crate) fn taken_interrupt(&mut self) -> Option<Vector> {
        match self.offer {
            Offer::Injected(vector) => {
                self.offer = Offer::None;
                Some(vector)
            }
            Offer::Virtual { vector, .. } if !holds(&self.apic.requests, vector) => {
                if holds(&self.apic.in_service, vector) {
                    self.hold_out(Offer::None);
                } else {
                    self.permissions.allow_writes(X2APIC_EOI, false);
                    self.offer = Offer::Ended;
                }
                Some(vector)
            }
            _ => None,
        }
    }

    /// Injects the offer if the guest can take it, and otherwise asks for an exit once it can.
    #[inline(always)]
    pub(crate) fn deliver_interrupt(&mut self) {
        let (Offer::Unranked(vector) | Offer::Ranked(vector)) = self.offer else { return };
        if matches!(self.offer, Offer::Ranked(_)) && vector.class() <= self.apic.cr8() {
            // Without the shadow, every write to CR8 exits anyway.
            let shadowed = self.offers.contains(Offers::TPR_SHADOW);
            return self.await_guest(false, if shadowed { vector.class() } else { 0 });
        }
        let open = !self.has_event()
            && self.rflags() & rflags::IF != 0
            && self.vmcs.get(Field::Blocking) & blocking::SHADOW == 0;
        self.await_guest(!open, 0);
        if open {
            self.vmcs.set(Field::Event, event::VALID | event::INTERRUPT | u64::from(vector.0));
            self.offer = Offer::Injected(vector);
        }
    }

    /// Asks for an exit when the interrupt `window` opens, or when CR8 falls below `class`.
    #[inline(always)]
    fn await_guest(&mut self, window: bool, class: u8) {
        self.vmcs.switch(Field::Primary, Primary::INTERRUPT_WINDOW_EXITING.bits(), window);
        self.vmcs.update(Field::TprThreshold, class.into());
    }
}
