//! A model of the CPU's side of the VMCS, to test what no emulator has or shows: how often fields
//! are touched, flushes, speculation controls, bus locks and notify exits.

pub mod fuzz;
#[cfg(test)]
mod interrupts;
#[cfg(test)]
mod posted;
#[cfg(test)]
mod tests;

use hardtack_cpu::cpuid::Leaf;
use hardtack_cpu::spec::{attribute, cr0, cr4, efer};
use hardtack_cpu::speculation::{CpuIdentity, MitigationPlan, MsrValues};
use hardtack_cpu::{DescriptorTable, Exit, Reset, State, Vcpu};
use hardtack_mmu::{Arena, FramePool, GuestMemory, PageSize};
use hardtack_types::{GuestPhysAddr, GuestRam, MIB};
use x86::vmx::vmcs::{control, ro};

use crate::features::Features;
use crate::instructions::{CPU, Fields};
use crate::spec::{Primary, event, exit};
use crate::{Ept, Vmx, VmxVcpu, check};

/// The CPUID of an Intel CPU with every feature, and 48 bits of physical address.
pub(crate) fn fake_cpuid(leaf: u32, _subleaf: u32) -> Leaf {
    let [ebx, edx, ecx] = [b"Genu", b"ineI", b"ntel"].map(|word| u32::from_le_bytes(*word));
    match leaf {
        0 => Leaf { eax: 0x20, ebx, ecx, edx },
        1 => Leaf { eax: 0xb06f2, ebx: 0, ecx: !0 >> 1, edx: !0 },
        0x8000_0008 => Leaf { eax: 48, ..Leaf::default() },
        0x8000_0021 => Leaf::default(),
        _ => Leaf { eax: !0, ebx: !0, ecx: !0, edx: !0 },
    }
}

/// That CPU's VMX capability MSRs. Every control may be set, and the reserved ones must be.
pub(crate) fn capabilities(msr: u32) -> u64 {
    match msr {
        0x3a => 5,
        0x480 => 1 << 55 | 4,
        0x485 => 5,
        0x48b => 0xffff_ffff_0000_0000,
        0x48d => 0xffff_ffff_0000_0016,
        0x48e => 0xffff_ffff_0400_6172,
        0x48f => 0xffff_ffff_0003_6dfb,
        0x490 => 0xffff_ffff_0000_11fb,
        _ => u64::MAX,
    }
}

/// Long mode at 0x5000.
pub(crate) fn long_mode() -> State {
    let mut state = State::flat(8, 16, DescriptorTable::default());
    state.cs.attributes ^= attribute::BIG | attribute::LONG;
    (state.cr0, state.cr3, state.cr4) = (cr0::PE | cr0::PG, 0x1000, cr4::PAE);
    (state.efer, state.rip) = (efer::LME | efer::LMA, 0x5000);
    state
}

pub(crate) struct Model {
    pub vcpu: VmxVcpu,
    pub cpu: Vmx,
    pub memory: &'static GuestMemory,
}

impl Model {
    /// A vCPU in [`long_mode`], on a CPU that was booted with `command_line`.
    pub fn new(command_line: &str) -> Self {
        Self::on(command_line, MsrValues::default())
    }

    pub fn on(command_line: &str, readings: MsrValues) -> Self {
        CPU.take();
        let features =
            Features::of(&fake_cpuid, &capabilities).unwrap().with_command_line(command_line);
        let cpu = Vmx::new(
            features,
            MitigationPlan::decide(&CpuIdentity::new(&fake_cpuid, readings), true),
            &fake_cpuid,
        );
        let (vcpu, memory) = Self::vcpu();
        let mut this = Self { vcpu, cpu, memory };
        this.reset(Reset::PowerOn, &long_mode());
        this
    }

    pub fn vcpu() -> (VmxVcpu, &'static GuestMemory) {
        let pool = FramePool::over(vec![0; 5 << 20].leak());
        let mut arena = Arena::new(&pool);
        let memory = GuestMemory::new::<Ept>(&pool, &[0..2 * MIB, 0..0], PageSize::Large).unwrap();
        let memory = &*arena.place(memory).unwrap();
        for (at, entry) in [(0x1000, 0x2003), (0x2000, 0x3003), (0x3000, 0x83)] {
            memory.store_u32(GuestPhysAddr(at), entry).unwrap();
        }
        (VmxVcpu::new(&mut arena, memory).unwrap(), memory)
    }

    pub fn reset(&mut self, reset: Reset, state: &State) {
        self.vcpu.reset(&mut self.cpu, reset, state);
        // SAFETY: the model's instructions touch nothing real.
        assert!(unsafe { self.vcpu.vmcs.load() });
    }

    /// Does what comes before an entry, and returns the fields that the CPU would find.
    pub fn enter(&mut self) -> Fields {
        // SAFETY: as above.
        assert_eq!(unsafe { self.vcpu.before_entry(&self.cpu) }, None);
        CPU.with_borrow_mut(|cpu| cpu.fields().clone())
    }

    /// Makes a legal entry, and exits for `reason` with these `changes` to the fields.
    pub fn exit(&mut self, reason: u32, changes: &[(u32, u64)]) -> Option<Exit> {
        let before = self.enter();
        assert_eq!(self.vcpu.vmcs.uncached(|vmcs| check::broken_rule(vmcs, 48)), Some(None));
        let event = before[&control::VMENTRY_INTERRUPTION_INFO_FIELD] & !event::VALID;
        CPU.with_borrow_mut(|cpu| {
            let vmcs = cpu.current.unwrap();
            assert_eq!(self.vcpu.vmcs.launched, cpu.launched.contains(&vmcs), "VMRESUME");
            cpu.launched.extend((reason & exit::ENTRY_FAILED == 0).then_some(vmcs));
            cpu.fields().extend([
                (control::VMENTRY_INTERRUPTION_INFO_FIELD, event),
                (ro::EXIT_REASON, reason.into()),
                (ro::EXIT_QUALIFICATION, 0),
                (ro::IDT_VECTORING_INFO, 0),
                (ro::VMEXIT_INSTRUCTION_LEN, 2),
            ]);
            cpu.fields().extend(changes.iter().copied());
            (cpu.reads, cpu.writes) = Default::default();
        });
        let reason = self.vcpu.after_exit();
        self.vcpu.decode(&self.cpu, reason, |_, exit| Some(exit))
    }

    /// The event that the next entry delivers.
    pub fn event(&mut self) -> Option<u64> {
        let event = self.enter()[&control::VMENTRY_INTERRUPTION_INFO_FIELD];
        (event & event::VALID != 0).then_some(event & !event::VALID)
    }

    /// Whether the next entry has these controls.
    pub fn has(&mut self, controls: Primary) -> bool {
        let primary = self.enter()[&control::PRIMARY_PROCBASED_EXEC_CONTROLS];
        primary & u64::from(controls.bits()) == controls.bits().into()
    }
}
