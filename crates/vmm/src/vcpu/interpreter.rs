//! The slow path: any instruction that the interpreter knows, on a copy of the vCPU's state.

use hardtack_cpu::spec::{rflags, vector};
use hardtack_cpu::{Exception, Platform, PortAccess, SegmentState, State, Vcpu};
use hardtack_emulate::interpreter::{Bus, Cpu, Descriptor, Fault, Instruction, VectorRegister};
use hardtack_emulate::{Paging, Segment, decode_mmio};
use hardtack_types::{GuestPhysAddr, GuestRam, Width};

use super::context::ExitContext;
use crate::stop_reason::StopReason;

const DIVIDE_ERROR: u8 = 0;
const NOT_PRESENT: u8 = 11;
const STACK_FAULT: u8 = 12;

hardtack_cpu::features! {
    7, 0, Ebx: BMI1 = 3;
    0x8000_0001, 0, Ecx: LZCNT = 5;
}

/// The exit that an instruction made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Memory(GuestPhysAddr),
    /// The CPU has checked the guest's right to this access, which the interpreter does not.
    Port(PortAccess),
}

/// The guest's memory and ports, for one instruction.
struct InterpreterBus<'a, V, P> {
    cx: ExitContext<'a, V, P>,
    cause: Cause,
}

impl<V: Vcpu, P: Platform> ExitContext<'_, V, P> {
    /// Runs the instruction at RIP, or with REP one iteration of it.
    #[cold]
    #[inline(never)]
    pub(super) fn interpret(&mut self, cause: Cause) {
        let Some(code) = self.vcpu.instruction() else { return };
        let mut cpu = self.copy_state();
        // These need no more of a backend than `Vcpu` has.
        let is_basic = || matches!(cause, Cause::Port(_)) || decode_mmio(&code, cpu.size).is_ok();
        let is_possible = self.vcpu.emulated().is_some() || is_basic();
        let outcome = match Instruction::decode(&code, cpu.size) {
            Ok(instruction) if is_possible => {
                let _locked = instruction.is_locked.then(|| self.state.guest.bus_lock.lock());
                // By `dyn`, so that both backends share one interpreter.
                let bus: &mut dyn Bus = &mut InterpreterBus { cx: self.reborrow(), cause };
                cpu.execute(&instruction, bus).map(|()| instruction.length)
            }
            _ => Err(Fault::Unsupported),
        };
        let (vector, code) = match (outcome, cause) {
            (Ok(length), _) => return self.commit(&cpu, length),
            (Err(Fault::Unsupported), Cause::Memory(at)) => {
                return self.fail_emulation(StopReason::Undecodable(at, code));
            }
            (Err(Fault::Unsupported | Fault::Changed), _) => return self.retry(),
            (Err(Fault::Page(at, code)), _) => {
                return self.vcpu.raise(Exception::PageFault(at, code));
            }
            (Err(Fault::Divide), _) => (DIVIDE_ERROR, None),
            (Err(Fault::NotPresent(code)), _) => (NOT_PRESENT, Some(code)),
            (Err(Fault::Stack(code)), _) => (STACK_FAULT, Some(code)),
            (Err(Fault::GeneralProtection(code)), _) => (vector::GP, Some(code)),
        };
        match self.vcpu.emulated() {
            Some(vcpu) => vcpu.fault(vector, code.map(u32::from)),
            None => self.vcpu.raise(Exception::GeneralProtection),
        }
    }

    /// Each iteration of a repeated instruction is a step of its own. RF keeps a breakpoint on the
    /// instruction from triggering again between two of them.
    fn commit(&mut self, cpu: &Cpu, length: u8) {
        let repeats = self.vcpu.rip() == cpu.rip;
        *self.vcpu.registers() = cpu.registers;
        self.vcpu.skip_bytes(if repeats { 0 } else { length });
        let Some(vcpu) = self.vcpu.emulated() else { return };
        vcpu.jump(cpu.rip, cpu.rflags & !rflags::RF | if repeats { rflags::RF } else { 0 });
        if let Some(index) = cpu.loaded_segment
            && let Some(&Descriptor { selector, attributes, limit, base }) =
                cpu.segments.get(usize::from(index))
        {
            vcpu.load_segment(index, SegmentState { selector, attributes, limit, base });
            // A single step's trap is already on its way, and an entry cannot hold that back.
            if index == Segment::Ss as u8 && cpu.rflags & rflags::TF == 0 {
                vcpu.begin_shadow();
            }
        }
    }

    fn copy_state(&mut self) -> Cpu {
        let pkru = self.vcpu.emulated().map_or(u32::MAX, |vcpu| vcpu.resident().pkru());
        let state = self.vcpu.state();
        let State { registers, rip, rflags, cr0, cr3, cr4, efer, gdtr, .. } = state;
        let State { es, cs, ss, ds, fs, gs, ldtr, tr, .. } = state;
        let describe = |SegmentState { selector, attributes, limit, base }| Descriptor {
            selector,
            attributes,
            limit,
            base,
        };
        Cpu {
            registers,
            rip,
            rflags,
            paging: Paging { cr0, cr3, cr4, efer },
            pkru,
            segments: [es, cs, ss, ds, fs, gs, ldtr, tr].map(describe),
            gdt: (gdtr.base, gdtr.limit.into()),
            loaded_segment: None,
            size: self.vcpu.code_size(),
            privilege: self.vcpu.privilege(),
            has_tzcnt: self.state.cpuid.has(BMI1),
            has_lzcnt: self.state.cpuid.has(LZCNT),
        }
    }

    /// Has the guest run the instruction again, with a clean TLB.
    fn retry(&mut self) {
        let cr4 = self.vcpu.paging().cr4;
        self.vcpu.set_cr4(cr4);
    }
}

impl<V: Vcpu, P: Platform> Bus for InterpreterBus<'_, V, P> {
    fn memory(&mut self, at: GuestPhysAddr, width: Width, value: Option<u64>) -> u64 {
        let ram: &dyn GuestRam = &self.cx.state.guest.machine.memory;
        let mut bytes = value.unwrap_or(0).to_le_bytes();
        let part = bytes.get_mut(..width.bytes().into()).unwrap_or_default();
        match value {
            None if ram.read(at, part).is_err() => return self.cx.read_mmio(at, width),
            Some(value) if self.cx.is_rom(at) || ram.write(at, part).is_err() => {
                self.cx.write_mmio(at, width, value)
            }
            _ => {}
        }
        u64::from_le_bytes(bytes)
    }

    fn port(&mut self, port: u16, width: Width, value: Option<u64>) -> Option<u64> {
        let access = PortAccess { port, width, write: value.is_some(), string: true };
        (self.cause == Cause::Port(access)).then(|| match value {
            None => self.cx.bus().read_port(port, width),
            Some(value) => {
                self.cx.write_port(port, width, value);
                0
            }
        })
    }

    fn vector(&mut self, register: VectorRegister, value: Option<u64>) -> u64 {
        self.cx.vcpu.emulated().map_or(0, |vcpu| vcpu.resident().access_vector(register, value))
    }

    fn load_entry(&mut self, at: GuestPhysAddr) -> Option<u64> {
        self.cx.state.guest.machine.memory.load_u64(at).ok()
    }

    fn replace_entry(&mut self, at: GuestPhysAddr, old: u32, new: u32) -> bool {
        self.cx.state.guest.machine.memory.compare_exchange_u32(at, old, new)
    }
}
