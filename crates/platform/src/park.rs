//! Putting a CPU that has no work to sleep for good, so that the others get its power and its
//! share of the core.

use core::arch::asm;
use core::sync::atomic::{AtomicBool, Ordering};

use hardtack_cpu::{cpuid, msr};
use hardtack_types::low16;

use crate::apic::LocalApic;
use crate::cpu_registers::{CpuRegisters, ThisCpu};
use crate::gdt::GDT;
use crate::speed::Speed;
use crate::wait::halt;

hardtack_cpu::features! {
    1, 0, Ecx: MWAIT = 3;
    5, 0, Ecx: MWAIT_LISTS_STATES = 0;
}

const MWAIT_LEAF: u32 = 5;
/// The first of the ports that an AMD core takes as requests for a C-state, or zero. C1's is first.
const AMD_C_STATE_PORTS: u32 = 0xc001_0073;

/// Cleared by the boot option `no-deep-sleep`.
pub static MAY_SLEEP_DEEPLY: AtomicBool = AtomicBool::new(true);

#[derive(Debug, PartialEq, Eq)]
enum Sleep {
    Halt,
    /// MWAIT, with this hint.
    Mwait(u32),
    /// A read of this C-state port.
    Port(u16),
}

/// Stops this CPU for good, in its deepest C-state. It still takes NMIs and machine checks.
pub fn park() -> ! {
    LocalApic::current().ignore_interrupts();
    let sleep = prepare(&ThisCpu, MAY_SLEEP_DEEPLY.load(Ordering::Relaxed));
    loop {
        match sleep {
            Sleep::Halt => halt(),
            // SAFETY: the CPU has these instructions, and they watch a static that nothing writes.
            Sleep::Mwait(hint) => unsafe {
                asm!(
                    "monitor", "mov eax, {hint:e}", "mwait",
                    hint = in(reg) hint,
                    inout("rax") &raw const GDT => _,
                    in("ecx") 0,
                    in("edx") 0,
                    options(nostack, readonly),
                );
            },
            // SAFETY: the core itself takes this read, and no device sees it.
            Sleep::Port(port) => _ = unsafe { x86::io::inb(port) },
        }
    }
}

fn prepare(cpu: &impl CpuRegisters, may_sleep_deeply: bool) -> Sleep {
    // With IBRS or STIBP set, a thread slows its sibling down even while it sleeps.
    cpu.change(msr::SPEC_CTRL, u64::MAX, 0);
    if cpu.has(cpuid::HYPERVISOR) {
        return Sleep::Halt;
    }
    Speed::lower(cpu);
    may_sleep_deeply.then(|| deepest(cpu)).flatten().unwrap_or(Sleep::Halt)
}

fn deepest(cpu: &impl CpuRegisters) -> Option<Sleep> {
    let identity = cpu.identity();
    if identity.zen().is_some() {
        // Zen's MWAIT goes no deeper than HLT. ACPI's C2 powers the core off.
        let first = cpu.read(AMD_C_STATE_PORTS).map(low16).filter(|&port| port != 0)?;
        return first.checked_add(1).map(Sleep::Port);
    }
    if !(identity.has_sound_c_states() && cpu.has(MWAIT) && cpu.has(MWAIT_LISTS_STATES)) {
        return None;
    }
    // From C0 on, four bits count each C-state's substates. A hint counts from C1, and from zero.
    let counts = cpu.cpuid(MWAIT_LEAF, 0).edx >> 4;
    let state = counts.checked_ilog2()? / 4;
    Some(Sleep::Mwait(state << 4 | (counts >> (state << 2)).saturating_sub(1)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu_registers::fake::FakeCpu;

    fn intel(signature: u32, substates: u32) -> FakeCpu {
        let mut cpu = FakeCpu::of(*b"Genu", signature, &[(msr::SPEC_CTRL, 1)]).with(MWAIT);
        cpu.leaves.insert(MWAIT_LEAF, [64, 64, 3, substates]);
        cpu
    }

    #[test]
    fn intel_sleeps_in_the_last_substate_of_its_last_c_state_without_ibrs() {
        for (substates, hint) in [(0x0014_2120, 0x40), (0x2120, 0x21), (0x20, 0x01)] {
            let skylake = intel(0x506e3, substates);
            assert_eq!(prepare(&skylake, true), Sleep::Mwait(hint));
            assert_eq!(skylake.read(msr::SPEC_CTRL), Some(0));
        }
    }

    #[test]
    fn zen_sleeps_by_the_port_for_c2_if_the_firmware_gave_it_one() {
        let zen = |ports| FakeCpu::of(*b"Auth", 0x83_0f10, &[(AMD_C_STATE_PORTS, ports)]);
        assert_eq!(prepare(&zen(0x413), true), Sleep::Port(0x414));
        assert_eq!(prepare(&zen(0), true), Sleep::Halt);
    }

    #[test]
    fn the_rest_halt() {
        let (bay_trail, guest) = (intel(0x30678, 0x3300_0020), intel(0x506e3, 0x2120));
        for (cpu, may_sleep_deeply) in [
            (bay_trail, true),
            (guest.with(cpuid::HYPERVISOR), true),
            (intel(0x506e3, 0), true),
            (intel(0x506e3, 0x2120), false),
        ] {
            assert_eq!(prepare(&cpu, may_sleep_deeply), Sleep::Halt);
            assert_eq!(cpu.read(msr::SPEC_CTRL), Some(0));
        }
    }
}
