//! Exits, registers and exceptions.

use hardtack_cpu::spec::{cr0, cr4, dr6, gpr, rflags};
use hardtack_cpu::speculation::MsrValues;
use hardtack_cpu::{Backend, Clock, DescriptorTable, Exception, Exit, Reset, State, Vcpu, msr};
use hardtack_emulate::Segment;
use hardtack_types::{GuestPhysAddr, GuestRam};
use x86::vmx::vmcs::{control, guest, ro};

use super::{Model, long_mode};
use crate::instructions::CPU;
use crate::spec::{blocking, event, exit};

const QUALIFICATION: u32 = ro::EXIT_QUALIFICATION;
const PIN: u32 = control::PINBASED_EXEC_CONTROLS;
const PRIMARY: u32 = control::PRIMARY_PROCBASED_EXEC_CONTROLS;
const GP: u64 = event::EXCEPTION | event::HAS_CODE | 13;
const UD: u64 = event::EXCEPTION | 6;
const DB: u64 = event::EXCEPTION | 1;

fn exception(info: u64) -> (u32, u64) {
    (ro::VMEXIT_INTERRUPTION_INFO, event::VALID | info)
}

#[test]
fn cpuid_takes_five_reads_and_one_write_or_two_with_a_timer() {
    for (timer, writes) in [(None, 1), (Some(u64::MAX), 2)] {
        let mut model = Model::new("");
        model.vcpu.set_timer(timer);
        assert_eq!(model.exit(exit::CPUID, &[]), Some(Exit::Cpuid));
        model.vcpu.registers()[gpr::RAX] = 1;
        model.vcpu.skip();
        assert_eq!(model.enter()[&guest::RIP], 0x5002);
        assert_eq!(CPU.with_borrow(|cpu| (cpu.reads.len(), cpu.writes.len())), (5, writes));
    }
}

#[test]
fn what_the_guest_changes_without_an_exit_is_never_written_back() {
    let mut model = Model::new("");
    assert_eq!(model.vcpu.segment_base(Segment::Gs), 0);
    model.exit(exit::CPUID, &[(guest::GS_BASE, 7), (guest::FS_BASE, 8), (guest::RSP, 9)]);
    let state = model.vcpu.state();
    assert_eq!((state.gs.base, state.fs.base, state.registers[gpr::RSP]), (7, 8, 9));
    model.vcpu.skip();
    model.enter();
    assert_eq!(CPU.with_borrow(|cpu| cpu.writes.clone()), [guest::RIP]);
}

#[test]
fn no_msr_is_switched_by_a_list_and_only_the_guests_own_are_open() {
    let mut model = Model::new("");
    let fields = model.enter();
    let lists = [
        control::VMENTRY_MSR_LOAD_COUNT,
        control::VMEXIT_MSR_LOAD_COUNT,
        control::VMEXIT_MSR_STORE_COUNT,
    ];
    assert_eq!(lists.map(|list| fields[&list]), [0; 3]);
    let extra = [msr::SPEC_CTRL, msr::PRED_CMD, msr::FLUSH_CMD, msr::TSC_AUX];
    let mut open = [&msr::GUEST_OWNED[..], &extra].concat();
    open.sort();
    assert_eq!(model.vcpu.msr_bitmap.open(), [open.clone(), open]);
}

#[test]
fn an_unloaded_vcpu_leaves_the_current_vmcs_alone() {
    let mut model = Model::new("");
    model.exit(exit::HLT, &[(guest::RIP, 0x6000), (guest::GS_BASE, 7)]);
    model.vcpu.unload(&mut model.cpu);
    let mut first = std::mem::replace(&mut model.vcpu, Model::vcpu().0);
    model.reset(Reset::PowerOn, &State::real_mode(1));
    let second = model.enter();

    first.skip();
    assert_eq!((first.rip(), first.state().gs.base), (0x6002, 7));
    first.reset(&mut model.cpu, Reset::Init, &long_mode());
    assert_eq!(first.state(), long_mode());
    assert_eq!(model.enter(), second);
    assert_eq!((first.vpid, model.vcpu.vpid), (Some(1), Some(2)));
}

#[test]
fn a_vmcs_stays_launched_across_switches_and_resets_and_is_cleared_before_vmxoff() {
    let mut model = Model::new("");
    let mut others = [(); 2].map(|()| Model::vcpu().0);
    others.iter_mut().for_each(|vcpu| vcpu.reset(&mut model.cpu, Reset::PowerOn, &long_mode()));
    let clears = || CPU.with_borrow(|cpu| cpu.clears);
    assert_eq!(clears(), 3, "each new VMCS is cleared once");

    // The model checks each entry's choice between VMLAUNCH and VMRESUME.
    for turn in 0..12 {
        model.exit(exit::HLT, &[]);
        model.vcpu.unload(&mut model.cpu);
        assert_eq!(model.vcpu.state().cs, long_mode().cs);
        if turn % 4 == 0 {
            model.vcpu.reset(&mut model.cpu, Reset::PowerOn, &long_mode());
        }
        std::mem::swap(&mut model.vcpu, &mut others[turn % 2]);
        // SAFETY: the model's instructions touch nothing real.
        assert!(unsafe { model.vcpu.vmcs.load() });
    }
    assert_eq!(clears(), 3);

    // A refused entry is the exception, and the VMCS keeps its place in the list.
    model.exit(exit::ENTRY_FAILED | 33, &[]);
    model.exit(exit::HLT, &[]);
    assert_eq!(CPU.with_borrow(|cpu| (cpu.clears, cpu.launched.len())), (4, 3));
    model.vcpu.unload(&mut model.cpu);
    model.cpu.disable();
    assert_eq!(CPU.with_borrow(|cpu| (cpu.clears, cpu.is_off)), (7, true));
}

#[test]
fn the_vpid_is_flushed_whenever_its_translations_change_meaning() {
    let changes: [fn(&mut Model); 5] = [
        |_| (),
        |model| model.vcpu.set_cr4(cr4::PAE | cr4::PGE),
        |model| model.vcpu.set_efer(long_mode().efer),
        |model| model.reset(Reset::PowerOn, &State { rip: 1 << 30, ..long_mode() }),
        |model| assert!(model.vcpu.instruction().is_none()),
    ];
    for (command_line, expected) in [("", &[1][..]), ("no-vpid", &[])] {
        let mut model = Model::new(command_line);
        for change in changes {
            change(&mut model);
            model.exit(exit::INTERRUPT, &[]);
            model.exit(exit::INTERRUPT, &[]);
            assert_eq!(CPU.with_borrow_mut(|cpu| std::mem::take(&mut cpu.flushes)), expected);
        }
    }
}

#[test]
fn cache_control_stays_in_the_shadow_and_the_cpu_does_the_rest() {
    let mut model = Model::new("");
    let value = cr0::PE | cr0::PG | cr0::CD | cr0::NW;
    model.vcpu.registers[gpr::RBX] = value;
    assert_eq!(model.exit(exit::MOV_CR, &[(QUALIFICATION, 0x300)]), None);
    assert_eq!((model.vcpu.paging().cr0, model.vcpu.rip()), (value, 0x5000));
    assert_eq!(model.enter()[&guest::CR0], cr0::PE | cr0::PG | cr0::NE);
    for illegal in [value ^ cr0::CD, value ^ cr0::PE, value | 1 << 32] {
        model.exit(exit::MOV_CR, &[(QUALIFICATION, 0x400), (guest::RSP, illegal)]);
        assert_eq!((model.event(), model.vcpu.paging().cr0), (Some(GP), value));
    }
}

#[test]
fn the_guest_cannot_clear_cr4_mce_or_see_it_set() {
    let mut model = Model::new("");
    assert_eq!(model.vcpu.paging().cr4, cr4::PAE);
    assert_eq!(model.enter()[&guest::CR4], cr4::PAE | cr4::MCE | cr4::VMXE);
    let check = [exception(event::EXCEPTION | 18)];
    assert_eq!(model.exit(exit::EXCEPTION, &check), Some(Exit::MachineCheck));
    assert_eq!(model.exit(exit::MACHINE_CHECK | exit::ENTRY_FAILED, &[]), Some(Exit::MachineCheck));
}

#[test]
fn turning_pae_on_loads_the_pdptes() {
    let mut model = Model::new("");
    let flat = State::flat(8, 16, DescriptorTable::default());
    model.reset(Reset::Init, &State { cr0: cr0::PE | cr0::PG, cr3: 0x7020, ..flat });
    model.memory.store_u32(GuestPhysAddr(0x7038), 0x9001).unwrap();
    model.vcpu.set_cr4(cr4::PAE);
    assert_eq!(model.enter()[&guest::PDPTE3_FULL], 0x9001);
}

#[test]
fn a_debug_exit_is_folded_into_dr6_even_in_an_interrupt_shadow() {
    let mut model = Model::new("");
    model.vcpu.unswitched.set_dr6(dr6::RESET | 1);
    let stepped = [
        exception(DB),
        (QUALIFICATION, dr6::SINGLE_STEP | 4),
        (guest::DR7, 0x2400),
        (guest::RFLAGS, 2 | rflags::TF | rflags::IF),
        (guest::INTERRUPTIBILITY_STATE, blocking::STI),
    ];
    assert_eq!(model.exit(exit::EXCEPTION, &stepped), Some(Exit::HostEvent));
    assert_eq!(model.vcpu.unswitched.dr6(), dr6::RESET | dr6::SINGLE_STEP | 4);
    assert_eq!((model.event(), model.enter()[&guest::DR7]), (Some(DB), 0x400));

    // This entry is checked, too.
    model.exit(exit::CPUID, &[]);
    model.vcpu.skip();
    assert_eq!(model.vcpu.unswitched.dr6(), dr6::RESET | dr6::SINGLE_STEP);
    assert_eq!(model.event(), Some(DB));
}

#[test]
fn rip_wraps_outside_64_bit_code() {
    let flat = State::flat(8, 16, DescriptorTable::default());
    for (state, next) in [(flat, 1), (long_mode(), 0x1_0000_0001)] {
        let mut model = Model::new("");
        model.reset(Reset::Init, &State { rip: 0xffff_ffff, ..state });
        model.exit(exit::CPUID, &[]);
        model.vcpu.skip();
        assert_eq!(model.vcpu.rip(), next);
    }
}

#[test]
fn real_mode_faults_have_no_error_code() {
    let mut model = Model::new("");
    model.reset(Reset::Init, &State::real_mode(1));
    model.vcpu.raise(Exception::GeneralProtection);
    assert_eq!(model.event(), Some(GP & !event::HAS_CODE));
}

#[test]
fn what_cpuid_did_not_offer_is_undefined_and_amds_hypercall_is_not() {
    let mut model = Model::new("");
    for reason in (19..=27).chain([11, 36, 39, 50, 53, 60, 76, 77]) {
        assert_eq!((model.exit(reason, &[]), model.event()), (None, Some(UD)), "{reason}");
    }
    assert_eq!((model.exit(exit::EXCEPTION, &[exception(UD)]), model.event()), (None, Some(UD)));
    model.memory.write(GuestPhysAddr(0x5000), &[0x0f, 0x01, 0xd9]).unwrap();
    assert_eq!(model.exit(exit::EXCEPTION, &[exception(UD)]), Some(Exit::Hypercall));
    model.vcpu.skip();
    assert_eq!(model.vcpu.rip(), 0x5003);
}

#[test]
fn a_host_nmi_reaches_the_hosts_handler() {
    let mut model = Model::new("");
    assert_eq!(model.exit(exit::EXCEPTION, &[exception(event::NMI | 2)]), Some(Exit::HostEvent));
    assert_eq!((CPU.with_borrow(|cpu| cpu.nmis), model.event()), (1, None));
}

#[test]
fn a_host_interrupt_reaches_its_handler_even_behind_a_bus_lock() {
    for reason in [exit::INTERRUPT, exit::INTERRUPT | exit::LOCKED_BUS] {
        assert_eq!(Model::new("").exit(reason, &[exception(0x20)]), Some(Exit::HostEvent));
        assert_eq!(CPU.with_borrow(|cpu| cpu.interrupts.clone()), [0x20]);
    }
}

#[test]
fn an_exception_that_can_raise_itself_leaves_the_inner_loop() {
    for event in [DB, event::EXCEPTION | event::HAS_CODE | 17] {
        let mut model = Model::new("");
        assert_eq!(model.exit(exit::EXCEPTION, &[exception(event)]), Some(Exit::HostEvent));
        assert_eq!(model.event(), Some(event));
    }
}

#[test]
fn interrupted_events_are_sent_again_unless_an_instruction_made_them() {
    let cases = [
        (GP | 1 << 12, Some(GP)),
        (0x30, Some(0x30)),
        (event::NMI | 2, Some(event::NMI | 2)),
        (4 << 8 | 0x80, None),
        (6 << 8 | 3, None),
    ];
    for (interrupted, sent) in cases {
        let mut model = Model::new("");
        let changes = [
            (ro::IDT_VECTORING_INFO, event::VALID | interrupted),
            (guest::RFLAGS, 2 | rflags::IF),
            (guest::INTERRUPTIBILITY_STATE, blocking::NMI),
        ];
        assert_eq!(
            (model.exit(exit::NOTIFY, &changes), model.event()),
            (Some(Exit::HostEvent), sent)
        );
        model.exit(exit::INTERRUPT, &[]);
    }
    let mut model = Model::new("");
    model.exit(exit::NOTIFY, &[(QUALIFICATION, 1 << 12)]);
    assert_eq!(model.enter()[&guest::INTERRUPTIBILITY_STATE], blocking::NMI, "the IRET runs again");
    assert!(matches!(model.exit(exit::NOTIFY, &[(QUALIFICATION, 1)]), Some(Exit::Refused(_))));
}

#[test]
fn only_an_instructions_own_operand_is_mmio() {
    let at = GuestPhysAddr(0);
    for (qualification, delivering, expected) in [
        (0x182, 0, Exit::Mmio { at, write: true }),
        (0x181, 0, Exit::Mmio { at, write: false }),
        (0x184, 0, Exit::NotRam(at)),
        (0x081, 0, Exit::NotRam(at)),
        (0x182, event::VALID | GP, Exit::NotRam(at)),
    ] {
        let changes = [(QUALIFICATION, qualification), (ro::IDT_VECTORING_INFO, delivering)];
        assert_eq!(Model::new("").exit(exit::EPT_VIOLATION, &changes), Some(expected));
    }
}

#[test]
fn a_bus_lock_is_reported_even_behind_another_exit() {
    let mut model = Model::new("");
    assert_eq!(model.exit(exit::BUS_LOCK | exit::LOCKED_BUS, &[]), Some(Exit::BusLock));
    assert_eq!(model.exit(exit::CPUID | exit::LOCKED_BUS, &[]), Some(Exit::Cpuid));
    // SAFETY: the model's instructions touch nothing real.
    assert_eq!(unsafe { model.vcpu.before_entry(&model.cpu) }, Some(Exit::BusLock));
    assert_eq!(model.exit(exit::INTERRUPT, &[]), Some(Exit::HostEvent));
}

#[test]
fn the_hosts_bits_of_spec_ctrl_stay_set_and_unseen() {
    const IBRS_ALL: u64 = 1 << 1;
    let mut model =
        Model::on("", MsrValues { arch_capabilities: IBRS_ALL, ..MsrValues::default() });
    assert!(!model.vcpu.msr_bitmap.open().concat().contains(&msr::SPEC_CTRL));
    let mut access = |reason, value| {
        model.vcpu.registers[..3].copy_from_slice(&[value, msr::SPEC_CTRL.into(), 0]);
        assert_eq!(model.exit(reason, &[]), None);
        (model.event(), model.vcpu.registers[gpr::RAX])
    };
    assert_eq!(access(exit::WRMSR, 4), (None, 4));
    assert_eq!(access(exit::WRMSR, 1 << 20), (Some(GP), 1 << 20));
    assert_eq!(access(exit::RDMSR, 0), (None, 4));
    assert_eq!(CPU.with_borrow(|cpu| cpu.msr_writes.clone()), [(msr::SPEC_CTRL, 0x405)]);
}

#[test]
fn under_legacy_ibrs_the_entry_code_alone_switches_spec_ctrl() {
    let model = Model::new("");
    assert_ne!(
        model.vcpu.mitigations & hardtack_cpu::speculation::Mitigations::LEGACY_IBRS.bits(),
        0
    );
    assert!(!model.cpu.extended.spec_ctrl);
}

#[test]
fn the_preemption_timer_runs_only_for_a_deadline() {
    let mut model = Model::new("");
    let mut count = |deadline| {
        model.vcpu.set_timer(deadline);
        let fields = model.enter();
        let running = fields[&control::PINBASED_EXEC_CONTROLS] & 1 << 6 != 0;
        running.then(|| fields[&guest::VMX_PREEMPTION_TIMER_VALUE])
    };
    assert_eq!([Some(0), None, Some(u64::MAX)].map(&mut count), [Some(0), None, Some(0xffff_ffff)]);
    let deadline = Clock::tsc() + (1 << 36);
    let ticks = count(Some(deadline)).unwrap();
    assert!(ticks <= (1 << 31) + 2 && Clock::tsc() + (ticks << 5) >= deadline);
    assert!(!Model::new("no-preemption-timer").vcpu.has_timer());
}

#[test]
fn pause_loops_exit_once_asked_for_and_after_an_init_too() {
    for (command_line, expected) in [("", 1), ("no-pause-loop", 0)] {
        let mut model = Model::new(command_line);
        let exits = |model: &mut Model| {
            model.enter()[&control::SECONDARY_PROCBASED_EXEC_CONTROLS] >> 10 & 1
        };
        assert_eq!(exits(&mut model), 0);
        model.vcpu.watch_spinning(&model.cpu);
        assert_eq!(exits(&mut model), expected);
        model.reset(Reset::Init, &State::real_mode(1));
        assert_eq!(exits(&mut model), expected);
    }
}

#[test]
fn a_refused_entry_names_its_rule() {
    let inject = |event| (control::VMENTRY_INTERRUPTION_INFO_FIELD, event::VALID | event);
    let narrow = [(control::VMENTRY_CONTROLS, 0), (guest::IA32_EFER_FULL, 0)];
    let mistakes: [(&[(u32, u64)], &str); 32] = [
        (&[], "exit reason 33"),
        (&[(control::EPTP_FULL, 0)], "EPT pointer"),
        (&[(control::MSR_BITMAPS_ADDR_FULL, 8)], "MSR bitmap"),
        (&[(control::VPID, 0)], "VPID"),
        (&[(PIN, 0), (PRIMARY, 1 << 22)], "NMI-window"),
        (&[(control::VIRT_APIC_ADDR_FULL, 1 << 50)], "virtual-APIC"),
        (&[(control::TPR_THRESHOLD, 16)], "threshold"),
        (&[(PRIMARY, 0)], "without the TPR shadow"),
        (&[(PIN, 1 << 7), (control::SECONDARY_PROCBASED_EXEC_CONTROLS, 0)], "posted interrupts"),
        (&[(PIN, 1 << 7), (control::POSTED_INTERRUPT_DESC_ADDR_FULL, 32)], "descriptor"),
        (&[inject(event::EXCEPTION | 32)], "vector"),
        (&[inject(GP & !event::HAS_CODE)], "error code"),
        (&[(guest::CR0, cr0::PE | cr0::PG)], "NE clear"),
        (&[(guest::CR0, cr0::NE | cr0::PG)], "without CR0.PE"),
        (&[(guest::CR4, cr4::PAE)], "VMXE"),
        (&[(guest::CR4, cr4::VMXE)], "CR4.PAE"),
        (&[(guest::CR3, 1 << 50)], "CR3"),
        (&[(guest::DR7, 1 << 32)], "DR7"),
        (&[(guest::IA32_EFER_FULL, 0x1500)], "EFER has"),
        (&narrow[..1], "EFER.LMA differs"),
        (&[(guest::IA32_EFER_FULL, 0x400)], "EFER.LME"),
        (&[(guest::CS_ACCESS_RIGHTS, 0xe09b)], "CS.L"),
        (&[(guest::CS_ACCESS_RIGHTS, 0xa0fb)], "CS.DPL"),
        (&[(guest::RIP, 1 << 62)], "canonical"),
        (&[(guest::RFLAGS, 0)], "RFLAGS has"),
        (&[inject(0x30)], "an interrupt"),
        (&[inject(event::NMI | 2), (guest::INTERRUPTIBILITY_STATE, blocking::NMI)], "an NMI"),
        (&[(guest::INTERRUPTIBILITY_STATE, blocking::STI)], "by STI"),
        (
            &[(guest::INTERRUPTIBILITY_STATE, blocking::MOV_SS), (guest::RFLAGS, 0x102)],
            "single step",
        ),
        (&[narrow[0], narrow[1], (guest::PDPTE2_FULL, 3)], "PDPTE"),
        (&[(guest::FS_LIMIT, 0)], "FS has"),
        (&[(guest::TR_ACCESS_RIGHTS, 0x89)], "TR is not"),
    ];
    for (changes, expected) in mistakes {
        let mut model = Model::new("");
        let Some(Exit::Refused(rule)) = model.exit(exit::ENTRY_FAILED | 33, changes) else {
            panic!("{expected} was not refused");
        };
        assert!(rule.contains(expected), "{rule} is not about {expected}");
        assert!(!model.vcpu.vmcs.launched);
    }
}

#[test]
fn the_controls_suit_a_recent_cpu() {
    let fields = Model::new("").enter();
    let (rdtscp, invpcid, xsaves) = (1 << 3, 1 << 12, 1 << 20);
    assert_eq!(
        !fields[&control::SECONDARY_PROCBASED_EXEC_CONTROLS] & (rdtscp | invpcid | xsaves),
        0
    );
    assert!(fields[&control::PLE_GAP] >= 1024, "a shorter gap misses loops from Skylake on");
}
