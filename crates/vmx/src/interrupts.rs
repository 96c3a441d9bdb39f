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
use crate::features::Feature;
use crate::spec::{Primary, X2APIC_EOI, blocking, event};
use crate::vmcs::Field;

/// A marker that detects the guest's writes to CR8. It is a bit of the TPR's subclass, which
/// affects no priority and which a move to CR8 clears.
const TPR_UNCHANGED: u32 = 1;

/// The state of the interrupt given to `Vcpu::offer` or `Vcpu::offer_apic`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// A plain tag is quicker to compare than one hidden in a field.
#[repr(u8)]
pub(crate) enum Offer {
    /// To be injected once the guest has interrupts enabled, whatever its TPR.
    Inject(Vector),
    /// To be injected once interrupts are enabled and its priority is above the TPR (CR8).
    InjectAboveTpr(Vector),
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
pub(crate) struct ApicRegister(pub AtomicU32);

#[derive(FromZeros)]
#[repr(C, align(4096))]
pub(crate) struct VirtualApic {
    before: [ApicRegister; 8],
    pub tpr: ApicRegister,
    between: [ApicRegister; 7],
    pub isr: [ApicRegister; 8],
    tmr: [ApicRegister; 8],
    pub irr: [ApicRegister; 8],
}
const_assert_eq!(offset_of!(VirtualApic, tpr), 0x80);
const_assert_eq!(offset_of!(VirtualApic, isr), 0x100);
const_assert_eq!(offset_of!(VirtualApic, irr), 0x200);
const_assert_eq!(size_of::<VirtualApic>(), 0x1000);

/// Whether `vector` is in `set`, an IRR or ISR that must hold no other vector.
#[inline(always)]
pub(crate) fn has_vector(set: &[ApicRegister; 8], vector: Vector) -> bool {
    set.get(usize::from(vector.0 >> 5)).is_some_and(|word| word.0.load(Relaxed) != 0)
}

/// Adds `vector` to `set` or removes it. The set must hold no other vector.
#[inline(always)]
pub(crate) fn set_vector(set: &[ApicRegister; 8], vector: Vector, present: bool) {
    if let Some(word) = set.get(usize::from(vector.0 >> 5)) {
        word.0.store(u32::from(present) << (vector.0 & 31), Relaxed);
    }
}

impl VirtualApic {
    #[inline(always)]
    pub fn cr8(&self) -> u8 {
        low8(self.tpr.0.load(Relaxed).into()) >> 4
    }

    #[inline(always)]
    pub fn set_cr8(&self, class: u8) {
        self.tpr.0.store(u32::from(class << 4) | TPR_UNCHANGED, Relaxed);
    }

    #[inline(always)]
    pub fn written_cr8(&self) -> Option<u8> {
        let written = self.tpr.0.load(Relaxed) & TPR_UNCHANGED == 0;
        written.then(|| self.cr8()).inspect(|&class| self.set_cr8(class))
    }
}

impl VmxVcpu {
    pub(crate) fn reset_interrupts(&mut self) {
        self.stop_posting(|_, _| ());
        self.set_offer(Offer::None);
        self.apic.set_cr8(0);
        if self.features.contains(Feature::TPR_SHADOW) {
            self.vmcs.set(Field::TprThreshold, 0);
        }
        if self.features.contains(Feature::VIRTUAL_INTERRUPTS) {
            self.vmcs.set(Field::InterruptStatus, 0);
        }
    }

    /// Replaces the offer.
    #[inline(always)]
    pub(crate) fn set_offer(&mut self, offer: Offer) {
        if self.offer == offer {
            return;
        }
        match core::mem::replace(&mut self.offer, offer) {
            Offer::Inject(_) | Offer::InjectAboveTpr(_) => self.request_interrupt_exits(false, 0),
            Offer::Virtual { vector, .. } => {
                set_vector(&self.apic.irr, vector, false);
                set_vector(&self.apic.isr, vector, false);
                self.vmcs.set(Field::InterruptStatus, 0);
                self.msr_bitmap.allow_writes(X2APIC_EOI, false);
            }
            Offer::None | Offer::Injected(_) | Offer::Ended => {}
        }
        // This offer is made only with x2APIC virtualization on, so the EOI write that it passes
        // through cannot reach the host's own APIC.
        if let Offer::Virtual { vector, eoi_can_wait } = offer {
            set_vector(&self.apic.irr, vector, true);
            self.vmcs.set(Field::InterruptStatus, vector.0.into());
            self.msr_bitmap.allow_writes(X2APIC_EOI, eoi_can_wait);
        }
    }

    #[inline(always)]
    pub(crate) fn taken_interrupt(&mut self) -> Option<Vector> {
        match self.offer {
            Offer::Injected(vector) => {
                self.offer = Offer::None;
                Some(vector)
            }
            Offer::Virtual { vector, .. } if !has_vector(&self.apic.irr, vector) => {
                if has_vector(&self.apic.isr, vector) {
                    self.set_offer(Offer::None);
                } else {
                    self.msr_bitmap.allow_writes(X2APIC_EOI, false);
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
        let (Offer::Inject(vector) | Offer::InjectAboveTpr(vector)) = self.offer else { return };
        if matches!(self.offer, Offer::InjectAboveTpr(_)) && vector.class() <= self.apic.cr8() {
            // Without the TPR shadow, every write to CR8 exits anyway.
            let shadowed = self.features.contains(Feature::TPR_SHADOW);
            return self.request_interrupt_exits(false, if shadowed { vector.class() } else { 0 });
        }
        let can_inject = !self.has_event()
            && self.rflags() & rflags::IF != 0
            && self.vmcs.get(Field::Interruptibility) & blocking::SHADOW == 0;
        self.request_interrupt_exits(!can_inject, 0);
        if can_inject {
            self.vmcs.set(Field::Event, event::VALID | event::INTERRUPT | u64::from(vector.0));
            self.offer = Offer::Injected(vector);
        }
    }

    /// Sets interrupt-window exiting to `window`, and the TPR threshold to `class`, which gives an
    /// exit when CR8 falls below it.
    #[inline(always)]
    fn request_interrupt_exits(&mut self, window: bool, class: u8) {
        self.vmcs.set_bits(Field::Primary, Primary::INTERRUPT_WINDOW_EXITING.bits(), window);
        self.vmcs.update(Field::TprThreshold, class.into());
    }
}
