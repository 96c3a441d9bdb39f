//! Delivering the offered interrupt: by event injection, or by APICv's virtual-interrupt delivery
//! (30.2).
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

/// A marker that detects the guest's writes to CR8. It is a bit of the TPR's subclass, which
/// affects no priority and which a move to CR8 clears.
const SEEN: u32 = 1;

/// The state of the interrupt given to `Vcpu::offer` or `Vcpu::offer_apic`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// A plain tag is quicker to compare than one hidden in a field.
#[repr(u8)]
pub(crate) enum Offer {
    /// To be injected once the guest has interrupts enabled, whatever its TPR.
    Unranked(Vector),
    /// To be injected once interrupts are enabled and its priority is above the TPR (CR8).
    Ranked(Vector),
    None,
    /// In the virtual-APIC page's IRR, for virtual-interrupt delivery.
    Virtual {
        vector: Vector,
        eoi_can_wait: bool,
    },
    /// Injected, and not yet reported by `Vcpu::taken`.
    Injected(Vector),
    /// Delivered, and ended by an EOI, without an exit.
    Ended,
}

/// A register of the virtual-APIC page. The CPU writes these while the guest runs.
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

/// Whether `vector` is in `set`, an IRR or ISR that must hold no other vector.
#[inline(always)]
pub(crate) fn holds(set: &[Register; 8], vector: Vector) -> bool {
    set.get(usize::from(vector.0 >> 5)).is_some_and(|word| word.0.load(Relaxed) != 0)
}

/// Adds `vector` to `set` or removes it. The set must hold no other vector.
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
        // This offer is made only with x2APIC virtualization on, so the EOI write that it passes
        // through cannot reach the host's own APIC.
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
            // Without the TPR shadow, every write to CR8 exits anyway.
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

    /// Sets interrupt-window exiting to `window`, and the TPR threshold to `class`, which gives an
    /// exit when CR8 falls below it.
    #[inline(always)]
    fn await_guest(&mut self, window: bool, class: u8) {
        self.vmcs.switch(Field::Primary, Primary::INTERRUPT_WINDOW_EXITING.bits(), window);
        self.vmcs.update(Field::TprThreshold, class.into());
    }
}
