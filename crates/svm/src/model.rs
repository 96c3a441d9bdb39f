//! A model of the CPU's side of the VMCB, to test what no emulator has or checks: clean bits,
//! next-RIP save, virtual NMIs and the Idle HLT intercept.

pub mod fuzz;

use hardtack_cpu::spec::{attribute, cr0, cr4, dr6, efer, rflags, vector};
use hardtack_cpu::speculation::{CpuIdentity, MitigationPlan, MsrValues};
use hardtack_cpu::{DescriptorTable, Exception, Exit, NmiStatus, Reset, State, Vcpu, cpuid};
use hardtack_mmu::{Arena, FramePool, GuestMemory, PageSize};
use hardtack_types::{GuestPhysAddr, GuestRam, GuestVirtAddr, MIB, Vector};

use crate::features::{Feature, Features};
use crate::spec::{clean, event, exit, interrupt};
use crate::vmcb::Fields;
use crate::{Npt, Svm, SvmVcpu};

pub(crate) struct Model {
    pub vcpu: SvmVcpu,
    pub cpu: Svm,
    memory: &'static GuestMemory,
    cache: Option<Vec<(u32, Vec<u64>)>>,
}

/// The fields that a CPU may cache, by clean bit (figure 15-4).
fn cached(v: &Fields) -> Vec<(u32, Vec<u64>)> {
    let intercepts = v.intercepts.map(u64::from).into_iter();
    let segments = [v.es, v.cs, v.ss, v.ds].map(|s| s.base ^ u64::from(s.attributes));
    vec![
        (0, intercepts.chain([v.tsc_offset, v.pause_count.into()]).collect()),
        (1, vec![v.iopm_base, v.msrpm_base]),
        (2, vec![v.asid.into()]),
        (3, vec![v.interrupt_control.into(), v.interrupt_vector.into()]),
        (4, vec![v.nested_cr3, v.pat]),
        (5, vec![v.cr0, v.cr3, v.cr4, v.efer]),
        (6, vec![v.dr6, v.dr7]),
        (7, vec![v.gdtr.base, v.idtr.base]),
        (8, segments.into_iter().chain([v.cpl.into()]).collect()),
        (9, vec![v.cr2]),
    ]
}

impl Model {
    /// A vCPU in long mode at 0x5000, on a CPU with the feature bits `flags`.
    pub fn new(flags: u32) -> Self {
        let pool = FramePool::over(vec![0; 5 << 20].leak());
        let mut arena = Arena::new(&pool);
        let memory = GuestMemory::new::<Npt>(&pool, &[0..2 * MIB, 0..0], PageSize::Large).unwrap();
        let memory = &*arena.place(memory).unwrap();
        for (at, entry) in [(0x1000, 0x2003), (0x2000, 0x3003), (0x3000, 0x83)] {
            memory.store_u32(GuestPhysAddr(at), entry).unwrap();
        }
        let features = Features { flags: Feature::from_bits_retain(flags), asids: 4 };
        let part = |_, _| cpuid::Leaf { eax: 48, ..Default::default() };
        let plan = MitigationPlan::decide(&CpuIdentity::new(&part, MsrValues::default()), true);
        let mut cpu = Svm::new(features, plan, &part);
        let mut vcpu = SvmVcpu::new(&mut arena, memory).unwrap();
        let mut state = State::flat(8, 16, DescriptorTable::default());
        state.cs.attributes ^= attribute::BIG | attribute::LONG;
        (state.cr0, state.cr3, state.cr4) = (cr0::PE | cr0::PG, 0x1000, cr4::PAE);
        (state.efer, state.rip) = (efer::LME | efer::LMA, 0x5000);
        vcpu.reset(&mut cpu, Reset::PowerOn, &state);
        vcpu.supported_clean_bits = clean::ALL;
        Self { vcpu, cpu, memory, cache: None }
    }

    /// Enters, checks that nothing marked clean has changed, lets `guest` run, and exits with the
    /// code that it returns.
    fn run(&mut self, guest: impl FnOnce(&mut Fields) -> u32) -> Option<Exit> {
        self.vcpu.before_entry(&mut self.cpu).unwrap();
        let vmcb = &self.vcpu.vmcb;
        for (old, new) in self.cache.iter().flatten().zip(cached(vmcb)) {
            assert!(vmcb.clean >> new.0 & 1 == 0 || *old == new, "group {} is stale", new.0);
        }
        let vmcb = self.vcpu.vmcb.fields_mut();
        (vmcb.exit_int_info, vmcb.exit_info1) = (0, 0);
        let code = guest(vmcb);
        assert!(code >= exit::LIMIT || vmcb.intercepts(code), "{code:#x} is not intercepted");
        vmcb.exit_code = code.into();
        self.cache = Some(cached(vmcb));
        self.vcpu.after_exit(&mut self.cpu, |_, exit| Some(exit))
    }

    fn exit(&mut self, code: u32) -> Option<Exit> {
        self.run(|_| code)
    }

    fn code(&mut self, bytes: &[u8]) {
        self.memory.write(GuestPhysAddr(self.vcpu.rip()), bytes).unwrap();
    }
}

const NEXT_RIP: u32 = Feature::NEXT_RIP.bits();
const EXCEPTION: u64 = event::VALID | event::EXCEPTION;

#[test]
fn every_change_clears_its_clean_bit() {
    let changes: [fn(&mut SvmVcpu); 9] = [
        |vcpu| vcpu.set_cr4(cr4::PAE | cr4::MCE),
        |vcpu| vcpu.set_cr8(3),
        |vcpu| vcpu.set_efer(efer::LME | efer::NXE),
        |vcpu| vcpu.set_pat(6),
        |vcpu| vcpu.set_tsc_offset(1),
        |vcpu| vcpu.offer(Some(Vector(40))),
        |vcpu| vcpu.raise(Exception::PageFault(GuestVirtAddr(8), 0)),
        |vcpu| assert_eq!(vcpu.send_nmi(), NmiStatus::Taken),
        |vcpu| {
            vcpu.vmcb.set_rflags(rflags::TF);
            vcpu.skip();
        },
    ];
    let mut model = Model::new(0);
    for change in changes {
        model.exit(exit::INTR);
        assert_eq!(model.vcpu.vmcb.clean, clean::ALL);
        change(&mut model.vcpu);
        model.exit(exit::INTR);
    }
    model.vcpu.reset(&mut model.cpu, Reset::Init, &State::real_mode(1));
    model.exit(exit::INTR);
}

#[test]
fn lengths_come_from_the_cpu_or_from_the_code() {
    let mut model = Model::new(NEXT_RIP);
    model.vcpu.vmcb.fields_mut().next_rip = 0x5007;
    assert_eq!(model.exit(exit::CPUID), Some(Exit::Cpuid));
    model.vcpu.skip();
    assert_eq!(model.vcpu.rip(), 0x5007);

    let mut model = Model::new(0);
    model.code(&[0x66, 0x48, 0x0f, 0xa2]);
    assert_eq!(model.exit(exit::CPUID), Some(Exit::Cpuid));
    model.vcpu.skip();
    assert_eq!(model.vcpu.rip(), 0x5004);
}

#[test]
fn an_instruction_that_changed_runs_again_after_a_flush() {
    let mut model = Model::new(0);
    assert_eq!(model.exit(exit::CPUID), None);
    let asid = model.vcpu.vmcb.asid;
    model.exit(exit::INTR);
    assert_eq!(model.vcpu.rip(), 0x5000);
    assert_ne!(model.vcpu.vmcb.asid, asid);
}

#[test]
fn a_refused_entry_leaves_the_flush_pending() {
    let mut model = Model::new(0);
    assert!(matches!(model.exit(exit::INVALID), Some(Exit::Refused(_))));
    for expected in [1, 0] {
        model.run(|vmcb| {
            assert_eq!(vmcb.tlb_control, expected);
            exit::INTR
        });
    }
}

#[test]
fn interrupted_events_are_sent_again_unless_an_instruction_made_them() {
    let fault = EXCEPTION | 14 | event::HAS_CODE | 6 << 32;
    let cases = [
        (fault | 1 << 12, fault),
        (event::VALID | 0x30, event::VALID | 0x30),
        (EXCEPTION | 3, 0),
        (EXCEPTION | 0x30, 0),
        (event::VALID | event::SOFTWARE | 0x80, 0),
    ];
    for (interrupted, sent) in cases {
        let mut model = Model::new(0);
        model.run(|vmcb| {
            vmcb.exit_int_info = interrupted;
            exit::INTR
        });
        assert_eq!(model.vcpu.vmcb.event_inj, sent);
    }
}

#[test]
fn an_exception_that_can_raise_itself_leaves_the_inner_loop() {
    for (code, sent) in [(exit::DEBUG, 1), (exit::ALIGNMENT_CHECK, event::HAS_CODE | 17)] {
        let mut model = Model::new(0);
        assert_eq!(model.exit(code), Some(Exit::HostEvent));
        assert_eq!(model.vcpu.vmcb.event_inj, EXCEPTION | sent);
    }
}

#[test]
fn real_mode_faults_have_no_error_code() {
    let mut model = Model::new(0);
    model.vcpu.reset(&mut model.cpu, Reset::Init, &State::real_mode(1));
    model.vcpu.raise(Exception::GeneralProtection);
    assert_eq!(model.vcpu.vmcb.event_inj, EXCEPTION | u64::from(vector::GP));
}

#[test]
fn the_guest_cannot_clear_cr4_mce_or_see_it_set() {
    let mut model = Model::new(0);
    model.code(&[0x0f, 0x20, 0xe3]);
    assert_eq!(model.exit(exit::READ_CR4), None);
    assert_eq!((model.vcpu.registers[3], model.vcpu.vmcb.cr4), (cr4::PAE, cr4::PAE | cr4::MCE));
    assert_eq!(model.exit(exit::MACHINE_CHECK), Some(Exit::MachineCheck));
}

#[test]
fn a_second_nmi_waits_until_the_iret_has_run() {
    let mut model = Model::new(0);
    assert_eq!(model.vcpu.send_nmi(), NmiStatus::Taken);
    model.exit(exit::INTR);
    assert_eq!(model.vcpu.send_nmi(), NmiStatus::Masked);
    assert_eq!(model.exit(exit::IRET), None);
    assert_eq!(model.exit(exit::INTR), Some(Exit::HostEvent));
    assert_eq!(model.vcpu.send_nmi(), NmiStatus::Masked);
    let stepped = model.run(|vmcb| {
        assert_ne!(vmcb.rflags & rflags::TF, 0);
        (vmcb.rip, vmcb.rflags, vmcb.dr6) = (0x6000, 2, vmcb.dr6 | dr6::SINGLE_STEP);
        exit::DEBUG
    });
    assert_eq!(stepped, Some(Exit::NmiWindow));
    assert_eq!((model.vcpu.vmcb.dr6, model.vcpu.vmcb.event_inj), (dr6::RESET, 0));
    assert_eq!(model.vcpu.send_nmi(), NmiStatus::Taken);
}

#[test]
fn virtual_nmis_need_no_intercept() {
    let mut model = Model::new(Feature::V_NMI.bits());
    assert_eq!([(); 2].map(|()| model.vcpu.send_nmi()), [NmiStatus::Taken, NmiStatus::Busy]);
    assert!(model.vcpu.has_event() && !model.vcpu.vmcb.intercepts(exit::IRET));
    model.run(|vmcb| {
        assert_ne!(vmcb.interrupt_control & interrupt::V_NMI_ENABLE, 0);
        vmcb.interrupt_control ^= interrupt::V_NMI | interrupt::V_NMI_MASK;
        exit::INTR
    });
    assert_eq!(model.vcpu.send_nmi(), NmiStatus::Taken);
    assert!(!model.vcpu.has_event(), "a masked NMI ends no halt");
}

/// The exit for a `hlt`, if there is one. The manual says only that the Idle HLT intercept gives
/// none while an event is pending, so here even a masked one prevents it.
fn halt_exit(vmcb: &Fields) -> Option<u32> {
    match vmcb.interrupt_control & (interrupt::V_IRQ | interrupt::V_NMI) {
        _ if vmcb.intercepts(exit::HLT) => Some(exit::HLT),
        0 => Some(exit::IDLE_HLT),
        _ => None,
    }
}

/// Runs 1,000 rounds of `cli`, self-IPI, `sti; hlt`, and returns the interrupts and halt exits.
fn halt_rounds(flags: u32) -> (u32, u32) {
    let mut model = Model::new(flags | NEXT_RIP);
    let (mut interrupts, mut halts) = (0, 0);
    for _ in 0..1000 {
        model.vcpu.offer(Some(Vector(0x40)));
        if let Some(code) = halt_exit(&model.vcpu.vmcb) {
            assert_eq!((model.exit(code), model.vcpu.taken()), (Some(Exit::Halt), None));
            model.vcpu.skip();
            halts += 1;
        }
        // The guest takes the interrupt, and its handler writes the EOI.
        model.run(|vmcb| {
            assert_ne!(vmcb.interrupt_control & interrupt::V_IRQ, 0);
            vmcb.interrupt_control &= !interrupt::V_IRQ;
            exit::MSR
        });
        interrupts += u32::from(model.vcpu.taken() == Some(Vector(0x40)));
    }
    let idle = if flags == 0 { exit::HLT } else { exit::IDLE_HLT };
    assert_eq!(model.exit(idle), Some(Exit::Halt), "a halt with nothing pending exits");
    (interrupts, halts)
}

#[test]
fn idle_hlt_spares_the_exit_and_neither_way_loses_an_interrupt() {
    assert_eq!(halt_rounds(0), (1000, 1000));
    assert_eq!(halt_rounds(Feature::IDLE_HLT.bits()), (1000, 0));
}

#[test]
fn a_halt_that_idle_hlt_hid_exits_after_the_hosts_next_interrupt() {
    let with_interrupts_off: fn(&mut Model) = |model| model.vcpu.offer(Some(Vector(0x40)));
    let in_an_nmi_handler: fn(&mut Model) = |model| {
        model.vcpu.vmcb.fields_mut().interrupt_control |= interrupt::V_NMI_MASK;
        assert_eq!(model.vcpu.send_nmi(), NmiStatus::Taken);
    };
    for leave_pending in [with_interrupts_off, in_an_nmi_handler] {
        let mut model = Model::new((Feature::IDLE_HLT | Feature::V_NMI).bits());
        model.code(&[0xf4]);
        leave_pending(&mut model);
        assert_eq!(halt_exit(&model.vcpu.vmcb), None, "the CPU halts in guest mode");
        model.run(|vmcb| {
            vmcb.rip += 1;
            exit::INTR
        });
        let halt = |vmcb: &mut Fields| {
            vmcb.rip = 0x5000;
            halt_exit(vmcb).expect("an exit")
        };
        for _ in 0..2 {
            assert_eq!(model.run(halt), Some(Exit::Halt));
        }

        // A guest that takes its events again gets the Idle HLT intercept back.
        model.run(|vmcb| {
            vmcb.interrupt_control &= !(interrupt::V_IRQ | interrupt::V_NMI);
            halt(vmcb)
        });
        assert_eq!(halt_exit(&model.vcpu.vmcb), Some(exit::IDLE_HLT));
    }
}
