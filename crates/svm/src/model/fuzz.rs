//! Fuzzes the backend with any exit that a CPU can make, in any guest state, and any response from
//! the run loop.
//!
//! The invariants: every next entry is legal and confined, no clean bit is stale, an exit that was
//! asked for is understood, and an interrupt is reported as taken exactly when it was.

use std::cell::Cell;

use hardtack_cpu::spec::{attribute, cr0, cr4, efer, rflags};
use hardtack_cpu::{Exception, Exit, PendingEvent, Reset, SavedVcpu, State, Vcpu};
use hardtack_emulate::opcode;
use hardtack_harness::Input;
use hardtack_types::{GuestPhysAddr, GuestRam, GuestVirtAddr, Vector};

use super::Model;
use crate::check::broken_rule;
use crate::exits::INTERCEPTS;
use crate::features::Feature;
use crate::spec::{event, exit, interrupt};
use crate::vmcb::Fields;

/// Exits, and the instruction that makes each.
const CAUSES: [(u32, &[u8]); 11] = [
    (exit::CPUID, opcode::CPUID),
    (exit::VMMCALL, opcode::VMMCALL),
    (exit::INVALID_OPCODE, opcode::VMCALL),
    (exit::MSR, opcode::RDMSR),
    (exit::MSR, opcode::WRMSR),
    (exit::HLT, opcode::HLT),
    (exit::XSETBV, opcode::XSETBV),
    (exit::WBINVD, opcode::WBINVD),
    (exit::WRITE_CR4, &[0x0f, 0x22, 0xe3]),
    (exit::READ_CR4, &[0x0f, 0x20, 0xe4]),
    (exit::WRITE_CR8, &[0xf0, 0x0f, 0x22, 0xc0]),
];
const OTHERS: [u32; 6] =
    [exit::NESTED_PAGE_FAULT, exit::IRET, exit::DEBUG, exit::IDLE_HLT, exit::BUS_LOCK, exit::PAUSE];
/// Where code may be: in RAM, across its end, and about to wrap.
const PLACES: [u64; 4] = [0x5000, 0x5ffe, 0x1f_fffe, 0xffff_ffff];

/// The harness.
pub fn harness(input: &mut Input) {
    // A model's memory is never freed.
    thread_local!(static MODEL: Cell<Option<Model>> = const { Cell::new(None) });
    let mut model = MODEL.take().unwrap_or_else(|| Model::new(0));
    model.cpu.features.flags = Feature::from_bits_truncate(input.u32());
    model.vcpu.reset(&mut model.cpu, Reset::PowerOn, &State::real_mode(0));
    model.vcpu.watch_spinning(&model.cpu);
    while input.more() {
        step(input, &mut model);
        if input.once_in(8) {
            hand_over(input, &mut model);
        }
    }
    MODEL.set(Some(model));
}

/// Saving and restoring changes nothing, and the invariants go on holding.
fn hand_over(input: &mut Input, Model { vcpu, cpu, .. }: &mut Model) {
    let [first, second] = &mut <[SavedVcpu; 2]>::default();
    let nmis = vcpu.save(cpu, first);
    assert!(vcpu.restore(cpu, first));
    assert_eq!((vcpu.save(cpu, second), &second), (Some(0), &first));
    assert!(vcpu.restore(cpu, first));
    input.reach("a saved NMI", nmis != Some(0));
    input.reach("a saved event", first.event != PendingEvent::None);
}

fn step(input: &mut Input, model: &mut Model) {
    let offered = input.flag().then(|| Vector(input.u8()));
    model.vcpu.offer(offered);
    if input.once_in(4) {
        model.vcpu.send_nmi();
    }
    let (mut code, instruction) = match input.below(4) {
        0 | 1 => input.pick(&CAUSES),
        2 => (input.pick(&OTHERS), opcode::HLT),
        _ => (input.pick(&INTERCEPTS), opcode::INVD),
    };
    let mut bytes = [input.pick(&[&[][..], &[0x66], &[0x2e; 13]]), instruction].concat();
    let (rip, length) = (input.pick(&PLACES), bytes.len() as u64);
    let was_changed = input.once_in(8) && input.mangle(&mut bytes);
    let is_in_ram = model.memory.write(GuestPhysAddr(rip), &bytes).is_ok();
    let takes_it = input.flag();

    let exit = model.run(|vmcb| {
        assert_eq!(broken_rule(vmcb, 48), None);
        assert!(INTERCEPTS.into_iter().all(|code| vmcb.intercepts(code)));
        assert!(
            vmcb.cr4 & cr4::MCE != 0 && vmcb.interrupt_control & interrupt::V_INTR_MASKING != 0
        );
        assert!(vmcb.intercepts(exit::HLT) != vmcb.intercepts(exit::IDLE_HLT));
        if code < exit::LIMIT && !vmcb.intercepts(code) {
            code = exit::INTR;
        }
        if takes_it {
            vmcb.interrupt_control &= !(interrupt::V_IRQ | interrupt::V_NMI);
        }
        (vmcb.rip, vmcb.next_rip) = (rip, rip + length);
        run_guest(input, vmcb);
        code
    });
    assert_eq!(model.vcpu.taken(), offered.filter(|_| takes_it));

    let vcpu = &mut model.vcpu;
    match exit {
        Some(Exit::Unknown(_) | Exit::Refused(_)) => panic!("exit {code:#x} is {exit:?}"),
        Some(Exit::Cpuid | Exit::Hypercall | Exit::ReadMsr | Exit::WriteMsr | Exit::Halt) => {
            vcpu.skip();
            assert!(was_changed || !is_in_ram || vcpu.rip() == rip + length, "{bytes:x?}");
            assert_eq!(vcpu.vmcb.interrupt_state, 0, "the shadow outlasts its instruction");
            input.reach("a single step", vcpu.rflags() & rflags::TF != 0 && vcpu.has_event());
        }
        Some(Exit::WriteCr4(value)) => vcpu.set_cr4(value & cr4::MCE | cr4::PAE),
        Some(Exit::WriteCr8(_)) => vcpu.set_cr8(input.u8()),
        Some(Exit::Mmio { .. }) if vcpu.instruction().is_some() => vcpu.skip_bytes(input.below(16)),
        Some(Exit::Port(_) | Exit::Xsetbv) => {
            let fault = Exception::PageFault(GuestVirtAddr(input.number()), 2);
            vcpu.raise(input.pick(&[
                Exception::InvalidOpcode,
                Exception::GeneralProtection,
                fault,
            ]));
        }
        Some(Exit::Shutdown) => vcpu.reset(&mut model.cpu, Reset::Init, &State::real_mode(1)),
        _ => input.reach("the end of an NMI's handler", exit == Some(Exit::NmiWindow)),
    }
}

/// Changes what a guest can without an exit, and writes the exit's details.
fn run_guest(input: &mut Input, vmcb: &mut Fields) {
    let long = (cr0::PE | cr0::PG, efer::LME | efer::LMA, attribute::LONG);
    let (mode, extended, size) = input.pick(&[long, (cr0::PE, 0, attribute::BIG), (0, 0, 0)]);
    (vmcb.cr0, vmcb.cr3, vmcb.cr4) = (mode, 0x1000, vmcb.cr4 | cr4::PAE);
    (vmcb.efer, vmcb.cs.base, vmcb.cs.attributes) =
        (efer::SVME | extended, 0, attribute::CODE | size);
    vmcb.rflags = rflags::ALWAYS | u64::from(input.u32()) & (rflags::TF | rflags::IF | rflags::RF);
    (vmcb.cpl, vmcb.interrupt_state) = (input.pick(&[0, 3]), input.below(2));
    (vmcb.exit_info1, vmcb.exit_info2) = (input.number(), input.number());
    if input.once_in(4) {
        let kind = input.pick(&[event::INTERRUPT, event::NMI, event::EXCEPTION, event::SOFTWARE]);
        vmcb.exit_int_info = event::VALID | kind | input.number() & !event::TYPE;
    }
}

#[test]
fn every_exit_is_understood_and_every_entry_legal() {
    hardtack_harness::check(
        harness,
        300,
        &["a single step", "the end of an NMI's handler", "a saved NMI", "a saved event"],
    );
}

#[test]
fn a_fault_in_real_mode_is_saved_without_an_error_code() {
    let (mut model, saved) = (Model::new(0), &mut SavedVcpu::default());
    model.run(|vmcb| {
        vmcb.cr0 = 0;
        vmcb.exit_int_info = event::VALID | event::EXCEPTION | event::HAS_CODE | 13;
        exit::INTR
    });
    model.vcpu.save(&mut model.cpu, saved);
    assert_eq!(saved.event, PendingEvent::Exception(13, None));
}
