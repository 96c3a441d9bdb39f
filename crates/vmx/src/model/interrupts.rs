//! Interrupts and NMIs, with each of the features that help with them and without.

use std::sync::atomic::Ordering::Relaxed;

use hardtack_cpu::spec::rflags;
use hardtack_cpu::{ApicOffer, Exit, NmiStatus, Reset, Vcpu};
use hardtack_types::Vector;
use x86::vmx::vmcs::{control, guest, ro};

use super::{Model, long_mode};
use crate::interrupts::{has_vector, set_vector};
use crate::spec::{Primary, Secondary, X2APIC_EOI, blocking, event, exit};

const VECTOR: Vector = Vector(0x41);
const STI: (u32, u64) = (guest::RFLAGS, 2 | rflags::IF);
const BLOCKING: u32 = guest::INTERRUPTIBILITY_STATE;

impl Model {
    fn offer(&mut self, eoi_can_wait: bool) {
        self.vcpu.offer_apic(ApicOffer { requested: Some(VECTOR), pending: None, eoi_can_wait });
    }

    /// Virtual-interrupt delivery (30.2.2).
    fn deliver(&mut self) {
        assert_eq!(self.enter()[&guest::INTERRUPT_STATUS], VECTOR.0.into());
        assert_eq!(self.vcpu.apic.irr[2].0.load(Relaxed), 2);
        set_vector(&self.vcpu.apic.irr, VECTOR, false);
        set_vector(&self.vcpu.apic.isr, VECTOR, true);
    }

    /// Whether a write to the EOI register stays in the guest. It must never reach the host's.
    fn eoi_is_open(&mut self) -> bool {
        let virtualized = Secondary::VIRTUALIZE_X2APIC | Secondary::VIRTUAL_INTERRUPT_DELIVERY;
        let controls = self.enter()[&control::SECONDARY_PROCBASED_EXEC_CONTROLS];
        let open = self.vcpu.msr_bitmap.open()[1].contains(&X2APIC_EOI);
        assert!(!open || !controls & u64::from(virtualized.bits()) == 0);
        open
    }
}

#[test]
fn an_injected_interrupt_waits_for_its_window() {
    let mut model = Model::new("no-virtual-interrupts");
    model.offer(true);
    assert!(model.has(Primary::INTERRUPT_WINDOW_EXITING) && !model.eoi_is_open());
    model.exit(exit::INTERRUPT, &[STI, (BLOCKING, blocking::STI)]);
    assert_eq!((model.event(), model.vcpu.taken()), (None, None));
    assert_eq!(model.exit(exit::INTERRUPT_WINDOW, &[(BLOCKING, 0)]), None);
    assert_eq!(model.event(), Some(0x41));
    assert!(!model.has(Primary::INTERRUPT_WINDOW_EXITING));
    model.exit(exit::CPUID, &[]);
    assert_eq!(
        (model.vcpu.taken(), model.vcpu.ended(), model.vcpu.taken()),
        (Some(VECTOR), false, None)
    );
}

#[test]
fn a_withdrawn_offer_asks_for_no_exit_and_is_not_taken() {
    for command_line in ["", "no-virtual-interrupts"] {
        let mut model = Model::new(command_line);
        model.offer(true);
        model.exit(exit::INTERRUPT, &[]);
        model.vcpu.offer(None);
        assert!(!model.has(Primary::INTERRUPT_WINDOW_EXITING) && !model.eoi_is_open());
        assert!(!has_vector(&model.vcpu.apic.irr, VECTOR));
        assert_eq!(model.vcpu.taken(), None);
    }
}

#[test]
fn cr8_holds_the_apics_interrupt_back_but_not_the_8259s() {
    let mut model = Model::new("no-virtual-interrupts");
    model.exit(exit::INTERRUPT, &[STI]);
    model.vcpu.apic.tpr.0.store(0x40, Relaxed);
    assert_eq!([(); 2].map(|()| model.vcpu.written_cr8()), [Some(4), None]);
    model.offer(false);
    assert_eq!((model.event(), model.enter()[&control::TPR_THRESHOLD]), (None, 4));
    assert_eq!(model.exit(exit::TPR_BELOW_THRESHOLD, &[]), None);
    model.vcpu.apic.tpr.0.store(0x30, Relaxed);
    assert_eq!((model.event(), model.enter()[&control::TPR_THRESHOLD]), (Some(0x41), 0));

    model.exit(exit::INTERRUPT, &[]);
    model.vcpu.offer(Some(Vector(8)));
    assert_eq!(model.event(), Some(8));
}

#[test]
fn a_guests_cr8_is_never_the_hosts() {
    assert!(Model::new("").has(Primary::USE_TPR_SHADOW));
    let mut model = Model::new("no-tpr-shadow");
    assert!(model.has(Primary::CR8_LOAD_EXITING | Primary::CR8_STORE_EXITING));
    model.vcpu.registers[0] = 9;
    assert_eq!(model.exit(exit::MOV_CR, &[(ro::EXIT_QUALIFICATION, 8)]), Some(Exit::WriteCr8(9)));
    model.vcpu.set_cr8(9);
    model.offer(false);
    assert_eq!(model.exit(exit::MOV_CR, &[(ro::EXIT_QUALIFICATION, 0x318), STI]), None);
    assert_eq!((model.vcpu.registers[3], model.event()), (9, None));
    assert!(!model.enter().contains_key(&control::TPR_THRESHOLD), "the CPU has no such field");
}

#[test]
fn a_virtual_interrupt_is_taken_and_ended_without_an_exit() {
    let mut model = Model::new("");
    for _ in 0..2 {
        model.offer(true);
        assert_eq!(model.vcpu.taken(), None);
        assert!(model.eoi_is_open() && !model.has(Primary::INTERRUPT_WINDOW_EXITING));
        model.deliver();
        set_vector(&model.vcpu.apic.isr, VECTOR, false);
        model.exit(exit::HLT, &[(guest::INTERRUPT_STATUS, 0)]);
        assert_eq!((model.vcpu.taken(), model.vcpu.ended()), (Some(VECTOR), true));
        assert!(model.vcpu.taken().is_none() && !model.eoi_is_open());
    }
}

#[test]
fn an_eoi_exits_if_something_waits_for_it_or_the_apic_knows_of_the_interrupt() {
    for eoi_can_wait in [false, true] {
        let mut model = Model::new("");
        model.offer(eoi_can_wait);
        assert_eq!(model.eoi_is_open(), eoi_can_wait);
        model.deliver();
        model.exit(exit::INTERRUPT, &[(guest::INTERRUPT_STATUS, 0x4100)]);
        assert_eq!((model.vcpu.taken(), model.vcpu.ended()), (Some(VECTOR), false));
        assert!(!model.eoi_is_open() && !has_vector(&model.vcpu.apic.isr, VECTOR));
        assert_eq!(model.enter()[&guest::INTERRUPT_STATUS], 0);
    }
}

#[test]
fn a_reset_leaves_nothing_in_the_virtual_apic() {
    let mut model = Model::new("");
    model.vcpu.set_cr8(2);
    model.offer(true);
    model.deliver();
    model.reset(Reset::Init, &long_mode());
    assert!(!model.eoi_is_open() && !has_vector(&model.vcpu.apic.isr, VECTOR));
    assert_eq!((model.vcpu.taken(), model.vcpu.apic.cr8()), (None, 0));
}

#[test]
fn a_second_nmi_waits_for_the_window() {
    let mut model = Model::new("");
    assert_eq!([(); 2].map(|()| model.vcpu.send_nmi()), [NmiStatus::Taken, NmiStatus::Busy]);
    assert_eq!(model.event(), Some(event::NMI | 2));
    model.exit(exit::INTERRUPT, &[(BLOCKING, blocking::NMI)]);
    assert_eq!(model.vcpu.send_nmi(), NmiStatus::Masked);
    assert!(model.has(Primary::NMI_WINDOW_EXITING) && !model.vcpu.has_event());
    assert_eq!(model.exit(exit::NMI_WINDOW, &[(BLOCKING, 0)]), Some(Exit::NmiWindow));
    assert!(!model.has(Primary::NMI_WINDOW_EXITING));
    assert_eq!(model.vcpu.send_nmi(), NmiStatus::Taken);
}

#[test]
fn without_virtual_nmis_a_second_waits_for_a_sign_that_the_handler_is_over() {
    let mut model = Model::new("no-vnmi");
    assert_eq!(model.vcpu.send_nmi(), NmiStatus::Taken);
    for (reason, flags) in [(exit::HLT, 2), (exit::INTERRUPT, STI.1)] {
        model.exit(exit::INTERRUPT, &[(guest::RFLAGS, 2)]);
        assert_eq!(model.vcpu.send_nmi(), NmiStatus::MaskedForNow);
        model.exit(reason, &[(guest::RFLAGS, flags)]);
        assert_eq!(model.vcpu.send_nmi(), NmiStatus::Taken);
    }
    model.exit(exit::INTERRUPT, &[(guest::RFLAGS, 2)]);
    assert!((0..1000).any(|_| model.vcpu.send_nmi() == NmiStatus::Taken));
}
