//! Fuzzes the backend with any exit that a CPU can make, in any guest state, and any response from
//! the run loop.
//!
//! The invariants: every next entry is legal and confined, an exit that was asked for is
//! understood, and an interrupt is reported as taken exactly when it was injected.

use std::cell::Cell;

use hardtack_cpu::spec::{cr0, cr4, dr6, efer, rflags, vector};
use hardtack_cpu::{
    DescriptorTable, Exception, Exit, PendingEvent, Reset, SavedVcpu, State, Vcpu, msr,
};
use hardtack_emulate::opcode;
use hardtack_harness::Input;
use hardtack_types::{GuestPhysAddr, GuestRam, GuestVirtAddr, Vector};
use x86::vmx::vmcs::{control, guest, ro};

use super::{Model, capabilities, fake_cpuid, long_mode};
use crate::features::{Feature, Features};
use crate::instructions::{CPU, Fields};
use crate::spec::{Pin, Primary, Secondary, blocking, event, exit, mov_cr};

/// All but the task switch, which stops the guest.
#[rustfmt::skip]
const REASONS: [u32; 34] = [
    exit::CPUID, exit::EXCEPTION, exit::EXCEPTION, exit::EXCEPTION, exit::MOV_CR, exit::MOV_CR,
    exit::EPT_VIOLATION, exit::EPT_VIOLATION, exit::INTERRUPT, exit::TRIPLE_FAULT, exit::INIT,
    exit::INTERRUPT_WINDOW, exit::NMI_WINDOW, exit::GETSEC, exit::HLT, exit::INVD, exit::RDPMC,
    exit::VMCALL, exit::VMCLEAR, exit::VMXON, exit::PORT, exit::RDMSR, exit::WRMSR, exit::MWAIT,
    exit::PAUSE, exit::TPR_BELOW_THRESHOLD, exit::INVEPT, exit::TIMER, exit::WBINVD, exit::XSETBV,
    exit::ENCLS, exit::BUS_LOCK, exit::NOTIFY, exit::TDCALL,
];
/// The fields that nothing a guest does may change.
const CONFINING: [u32; 6] = [
    control::EPTP_FULL,
    control::MSR_BITMAPS_ADDR_FULL,
    control::EXCEPTION_BITMAP,
    control::CR0_GUEST_HOST_MASK,
    control::CR4_GUEST_HOST_MASK,
    control::VMEXIT_CONTROLS,
];

/// The harness.
pub fn harness(input: &mut Input) {
    // A model's memory is never freed.
    thread_local!(static MODEL: Cell<Option<Model>> = const { Cell::new(None) });
    let mut model = MODEL.take().unwrap_or_else(|| Model::new(""));
    let mut features = Features::of(&fake_cpuid, &capabilities).unwrap();
    features.flags &= !Feature::from_bits_truncate(input.u16());
    model.cpu.features = features.with_command_line("");
    start(input, &mut model, Reset::PowerOn);
    let confinement = CONFINING.map(|field| model.enter()[&field]);
    while input.more() {
        step(input, &mut model);
        if input.once_in(8) {
            hand_over(input, &mut model);
        }
        let fields = model.enter();
        assert_eq!(CONFINING.map(|field| fields[&field]), confinement);
        assert_confined(&fields);
    }
    CPU.with_borrow_mut(|cpu| (cpu.flushes, cpu.msr_writes, cpu.interrupts) = Default::default());
    MODEL.set(Some(model));
}

fn start(input: &mut Input, model: &mut Model, reset: Reset) {
    let flat = State::flat(8, 16, DescriptorTable::default());
    model.reset(reset, &input.pick(&[long_mode(), flat, State::real_mode(0)]));
}

fn assert_confined(fields: &Fields) {
    let has = |field, bits: u32| fields[&field] & u64::from(bits) == bits.into();
    let pins = Pin::EXTERNAL_INTERRUPT_EXITING | Pin::NMI_EXITING;
    let primary = Primary::HLT_EXITING | Primary::UNCOND_IO_EXITING | Primary::USE_MSR_BITMAPS;
    assert!(has(control::PINBASED_EXEC_CONTROLS, pins.bits()));
    assert!(has(control::PRIMARY_PROCBASED_EXEC_CONTROLS, primary.bits()));
    assert!(has(control::SECONDARY_PROCBASED_EXEC_CONTROLS, Secondary::ENABLE_EPT.bits()));
    assert!(fields[&guest::CR4] & cr4::MCE != 0 && fields[&guest::CR0] & (cr0::CD | cr0::NW) == 0);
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
    // SAFETY: the model's instructions touch nothing real.
    assert!(unsafe { vcpu.vmcs.load() });
}

fn step(input: &mut Input, model: &mut Model) {
    const EVENT: u32 = control::VMENTRY_INTERRUPTION_INFO_FIELD;
    const INTERRUPT: u64 = event::VALID | event::INTERRUPT;
    let (reason, rip) = (input.pick(&REASONS), input.pick(&[0x5000, 0x1f_fffe, 0xffff_fffe]));
    let mut code = opcode::VMMCALL.to_vec();
    input.mangle(&mut code);
    _ = model.memory.write(GuestPhysAddr(rip), &code);
    let register = input.mostly(&[msr::SPEC_CTRL.into(), 0, 1, cr0::PE | cr0::PG | cr0::CD]);
    model.vcpu.registers = [register; 16];

    let mut changes = run_guest(input, model, reason);
    changes.push((guest::RIP, rip));
    let exit = model.exit(reason, &changes);
    let vcpu = &mut model.vcpu;
    match exit {
        Some(Exit::Unknown(_) | Exit::Refused(_)) => panic!("exit {reason} is {exit:?}"),
        Some(Exit::Cpuid | Exit::Hypercall | Exit::ReadMsr | Exit::WriteMsr | Exit::Halt) => {
            vcpu.skip();
            let is_long = vcpu.paging().efer & efer::LMA != 0;
            let length = if reason == exit::EXCEPTION { vcpu.rip() - rip } else { 2 };
            assert_eq!(vcpu.rip(), (rip + length) & if is_long { u64::MAX } else { 0xffff_ffff });
            assert_eq!(vcpu.has_event(), vcpu.rflags() & rflags::TF != 0);
            input.reach("AMD's hypercall", reason == exit::EXCEPTION);
        }
        Some(Exit::WriteCr4(value)) => vcpu.set_cr4(value & cr4::MCE | cr4::PAE),
        Some(Exit::WriteCr8(_)) => vcpu.set_cr8(input.below(16)),
        Some(Exit::Mmio { .. }) if vcpu.instruction().is_some() => vcpu.skip_bytes(input.below(16)),
        Some(Exit::Port(_) | Exit::Xsetbv) => {
            let fault = Exception::PageFault(GuestVirtAddr(input.number()), 2);
            vcpu.raise(input.pick(&[
                Exception::InvalidOpcode,
                Exception::GeneralProtection,
                fault,
            ]));
        }
        Some(Exit::Shutdown) => start(input, model, Reset::Init),
        _ => {}
    }

    let offered = input.flag().then(|| Vector(input.u8()));
    model.vcpu.offer(offered);
    if input.once_in(4) {
        model.vcpu.send_nmi();
    }
    let was_free = !model.vcpu.has_event();
    let injects = was_free && model.enter()[&EVENT] & (event::VALID | event::TYPE) == INTERRUPT;
    assert_eq!(model.vcpu.taken(), offered.filter(|_| injects));
    model.vcpu.offer(None);
    input.reach("an injected interrupt", injects);
}

/// What a guest can change without an exit, and the details of its exit for `reason`.
fn run_guest(input: &mut Input, model: &mut Model, reason: u32) -> Vec<(u32, u64)> {
    let is_protected = model.vcpu.paging().cr0 & cr0::PE != 0;
    let mut flags = u64::from(input.u32()) & (rflags::TF | rflags::IF | rflags::RF);
    let mut shadow = input.pick(&[0, 0, blocking::STI, blocking::MOV_SS]);
    let exception = |vector: u8| event::EXCEPTION | u64::from(vector);
    let fault = exception(vector::GP) | if is_protected { event::HAS_CODE } else { 0 };
    let (mut cause, mut qualification, mut interrupted) = (0x20, input.number(), 0);
    match reason {
        exit::EXCEPTION => {
            let [db, ud, ac] = [vector::DB, vector::UD, vector::AC].map(exception);
            cause = input.pick(&[db, ud, ac, event::INT1 | 1, event::NMI | 2]);
        }
        exit::MOV_CR => {
            let moves = [mov_cr::TO_CR0, mov_cr::TO_CR4, mov_cr::TO_CR8, mov_cr::FROM_CR8];
            qualification = input.pick(&moves) | input.below(16_u64) << mov_cr::GPR_SHIFT;
        }
        exit::EPT_VIOLATION | exit::NOTIFY => {
            qualification &= !crate::spec::CONTEXT_INVALID;
            if input.flag() {
                interrupted =
                    event::VALID | input.pick(&[0x30, fault, event::NMI | 2, 4 << 8 | 0x80]);
                (flags, shadow) = (flags | rflags::IF, 0);
            }
        }
        _ => {}
    }
    if shadow == blocking::STI {
        flags |= rflags::IF;
    }
    // An exit for a #DB has consumed the pending single step.
    let is_stepping = shadow != 0 && flags & rflags::TF != 0 && cause != exception(vector::DB);
    let privilege = if is_protected { input.pick(&[0, 3 << 5]) } else { 0 };
    vec![
        (ro::VMEXIT_INTERRUPTION_INFO, event::VALID | cause),
        (ro::EXIT_QUALIFICATION, qualification),
        (ro::IDT_VECTORING_INFO, interrupted),
        (guest::RFLAGS, rflags::ALWAYS | flags),
        (guest::INTERRUPTIBILITY_STATE, shadow | input.pick(&[0, blocking::NMI])),
        (guest::PENDING_DBG_EXCEPTIONS, if is_stepping { dr6::SINGLE_STEP } else { 0 }),
        (guest::SS_ACCESS_RIGHTS, model.enter()[&guest::SS_ACCESS_RIGHTS] & !(3 << 5) | privilege),
    ]
}

#[test]
fn every_exit_is_understood_and_every_entry_legal() {
    hardtack_harness::check(
        harness,
        100,
        &["AMD's hypercall", "an injected interrupt", "a saved NMI", "a saved event"],
    );
}
