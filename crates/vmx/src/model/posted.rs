//! Posted interrupts, against the CPU's side of them: notification, delivery and EOI.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;

use hardtack_cpu::{ApicOffer, PostedInterruptDescriptor, Reset, Vcpu};
use hardtack_types::Vector;
use proptest::prelude::*;
use x86::vmx::vmcs::{control, guest};

use super::{Model, long_mode};
use crate::instructions::{CPU, Fields};
use crate::interrupts::ApicRegister;
use crate::spec::{Pin, Secondary, VmExit, X2APIC_EOI, exit};

const OPT_IN: &str = "posted-interrupts";

fn set(registers: &[ApicRegister; 8], vector: u8, present: bool) {
    let (word, bit) = (&registers[usize::from(vector / 32)].0, 1 << (vector % 32));
    word.store(word.load(SeqCst) & !bit | if present { bit } else { 0 }, SeqCst);
}

fn highest(registers: &[ApicRegister; 8]) -> u8 {
    let has = |vector: &u8| registers[usize::from(vector / 32)].0.load(SeqCst) >> (vector % 32) & 1;
    (0..=255).rfind(|vector| has(vector) != 0).unwrap_or(0)
}

fn has(fields: &Fields, field: u32, bits: u32) -> bool {
    fields[&field] & u64::from(bits) == bits.into()
}

impl Model {
    /// RVI and SVI, after `change`.
    fn status(&self, change: impl FnOnce(&mut u8, &mut u8)) -> [u8; 2] {
        CPU.with_borrow_mut(|cpu| {
            let field = cpu.fields().get_mut(&guest::INTERRUPT_STATUS).unwrap();
            let [mut requested, mut serving, ..] = field.to_le_bytes();
            change(&mut requested, &mut serving);
            *field = u16::from_le_bytes([requested, serving]).into();
            [requested, serving]
        })
    }

    /// The notification arrives. Returns whether the guest goes on.
    fn notify(&mut self, posted: &'static PostedInterruptDescriptor) -> bool {
        let fields = self.enter();
        if !has(&fields, control::PINBASED_EXEC_CONTROLS, Pin::POSTED_INTERRUPTS.bits()) {
            return false;
        }
        let delivery = Secondary::VIRTUAL_INTERRUPT_DELIVERY.bits();
        assert!(has(&fields, control::SECONDARY_PROCBASED_EXEC_CONTROLS, delivery));
        assert!(has(&fields, control::VMEXIT_CONTROLS, VmExit::ACK_INTERRUPT_ON_EXIT.bits()));
        assert_eq!(fields[&control::POSTED_INTERRUPT_NOTIFICATION_VECTOR], 0xf1);
        assert_eq!(fields[&control::POSTED_INTERRUPT_DESC_ADDR_FULL], &raw const *posted as u64);
        posted.control.fetch_and(!1, SeqCst);
        let requests = posted.requests.each_ref().map(|word| word.swap(0, SeqCst));
        for vector in (0..=255).filter(|v| requests[usize::from(v / 64)] >> (v % 64) & 1 != 0) {
            set(&self.vcpu.apic.irr, vector, true);
            self.status(|requested, _| *requested = vector.max(*requested));
        }
        true
    }

    /// Virtual-interrupt delivery to a guest that has interrupts enabled. Returns the vector, if
    /// any.
    fn take(&mut self) -> Option<u8> {
        self.enter();
        let ([vector, serving], apic) = (self.status(|_, _| ()), &self.vcpu.apic);
        (vector >> 4 > serving >> 4).then(|| {
            set(&apic.isr, vector, true);
            set(&apic.irr, vector, false);
            self.status(|rvi, svi| (*rvi, *svi) = (highest(&apic.irr), vector));
            vector
        })
    }

    fn end(&mut self) {
        self.enter();
        assert!(self.vcpu.msr_bitmap.open()[1].contains(&X2APIC_EOI));
        let in_service = &self.vcpu.apic.isr;
        self.status(|_, serving| {
            set(in_service, *serving, false);
            *serving = highest(in_service);
        });
    }

    /// The requests, and the interrupts in service.
    fn recall(&mut self) -> [BTreeSet<u8>; 2] {
        let mut sets = [BTreeSet::new(), BTreeSet::new()];
        self.vcpu.recall_apic(|Vector(vector), in_service| {
            assert!(!in_service || sets[0].is_empty(), "those in service come first");
            sets[usize::from(in_service)].insert(vector);
        });
        sets
    }

    #[track_caller]
    fn assert_closed(&mut self, posted: &'static PostedInterruptDescriptor) {
        assert!(!posted.post(Vector(0x40), || ()) && !self.notify(posted));
        assert!(!self.vcpu.msr_bitmap.open()[1].contains(&X2APIC_EOI));
        let apic = &self.vcpu.apic;
        assert_eq!([highest(&apic.irr), highest(&apic.isr)], [0; 2]);
        assert_eq!(self.enter()[&guest::INTERRUPT_STATUS], 0);
    }
}

#[test]
fn they_are_opt_in_and_rest_on_virtual_interrupts() {
    for command_line in ["", "posted-interrupts no-virtual-interrupts"] {
        let (mut model, posted) = (Model::new(command_line), Box::leak(Box::default()));
        model.vcpu.lend_apic(posted);
        assert!(!model.vcpu.posts_interrupts() && !posted.is_open() && !model.notify(posted));
    }
    assert!(Model::new(OPT_IN).vcpu.posts_interrupts());
}

#[test]
fn a_reset_closes_the_descriptor_and_forgets_its_requests() {
    let (mut model, posted) = (Model::new(OPT_IN), Box::leak(Box::default()));
    model.vcpu.lend_apic(posted);
    assert!(posted.post(Vector(0x50), || ()) && model.notify(posted));
    assert!(model.take().is_some() && posted.post(Vector(0x60), || ()));
    model.reset(Reset::Init, &long_mode());
    model.assert_closed(posted);
    model.vcpu.lend_apic(posted);
    assert_eq!(model.recall(), [BTreeSet::new(), BTreeSet::new()]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    /// The oracle is an APIC as two sets, beside the requests that await their notification.
    #[test]
    fn the_apic_comes_back_as_the_guest_left_it(
        stays in prop::collection::vec(
            (prop::option::of(32u8..), prop::collection::vec((0..5, 32u8..), 0..24)),
            1..4,
        ),
    ) {
        let (mut model, posted) = (Model::new(OPT_IN), &*Box::leak(Box::<PostedInterruptDescriptor>::default()));
        for (offered, steps) in stays {
            let requested = offered.map(Vector);
            model.vcpu.offer_apic(ApicOffer { requested, pending: requested, eoi_can_wait: true });
            model.vcpu.lend_apic(posted);
            let (mut requests, mut serving) = (BTreeSet::from_iter(offered), BTreeSet::new());
            let (mut on_the_way, mut notified) = (BTreeSet::new(), false);
            for (step, vector) in steps {
                match step {
                    0 => {
                        assert!(posted.post(Vector(vector), || notified = true) && notified);
                        on_the_way.insert(vector);
                    }
                    1 if std::mem::take(&mut notified) => {
                        assert!(model.notify(posted));
                        requests.append(&mut on_the_way);
                    }
                    2 => {
                        let floor = serving.last().map_or(0, |vector| vector >> 4);
                        let next = requests.last().copied().filter(|vector| vector >> 4 > floor);
                        assert_eq!(model.take(), next);
                        serving.extend(next.and_then(|vector| requests.take(&vector)));
                    }
                    3 => {
                        model.end();
                        serving.pop_last();
                    }
                    // An exit that leaves the APIC where it is.
                    _ => drop(model.exit(exit::CPUID, &[])),
                }
            }
            model.exit(exit::HLT, &[]);
            requests.append(&mut on_the_way);
            assert_eq!(model.recall(), [requests, serving]);
            model.assert_closed(posted);
        }
    }
}
