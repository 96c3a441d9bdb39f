//! The exceptions that the host intercepts and must reinject.

use core::hint::black_box;

use hardtack_cpu::msr;
use hardtack_cpu::spec::{dr6, dr7, rflags, vector};

use super::ops::{self, get, set};
use super::spec::dr7::{EXECUTE_0, WRITE_DWORD_1};
use super::spec::{self, device};
use super::traps::{Cpu, Fault, Frame, in_ring_3};
use super::{SeqCst, check};
use crate::calls::MIX;
use crate::map;

/// Records the first #DB's RIP and DR6, and stops single-stepping.
fn record_debug_trap(frame: &mut Frame) {
    let [rip, cause] = &Cpu::this().results;
    if rip.compare_exchange(0, frame.rip, SeqCst, SeqCst).is_ok() {
        cause.store(get!("dr6") & (dr6::BREAKPOINTS | dr6::SINGLE_STEP), SeqCst);
    }
    set!("dr6", dr6::RESET);
    frame.rflags = frame.rflags & !rflags::TF | rflags::RF;
}

/// The RIP and the cause of the first #DB since the last call.
fn take_debug_trap() -> [u64; 2] {
    Cpu::this().results.each_ref().map(|result| result.swap(0, SeqCst))
}

pub fn registers() {
    Cpu::this().hook(vector::DB, record_debug_trap);
    check("DR6 and DR7 at power-on", [get!("dr6"), get!("dr7")], [dr6::RESET, dr7::RESET]);
    let (code, data) = (target as *const () as u64, map::SCRATCH);
    let control = dr7::RESET | EXECUTE_0 | WRITE_DWORD_1;
    set!("dr0", code);
    set!("dr1", data);
    set!("dr7", control);
    ops::exit();
    let after_exit = [get!("dr0"), get!("dr1"), get!("dr7")];

    target();
    let breakpoint = take_debug_trap();
    ops::load(data);
    let read = take_debug_trap();
    let after_write: u64;
    run!("lea {0}, [rip + 2f]", "mov dword ptr [{1}], 1", "2:", out(reg) after_write, in(reg) data);
    let write = take_debug_trap();
    set!("dr7", dr7::RESET);

    check("DR0, DR1 and DR7 after an exit", after_exit, [code, data, control]);
    check("RIP and DR6 at a breakpoint", breakpoint, [code, 1 << 0]);
    check("RIP and DR6 after a watched read", read, [0; 2]);
    check("RIP and DR6 after a watched write", write, [after_write, 1 << 1]);
    check("the count of #DB", Cpu::this().count(vector::DB), 2);
}

#[unsafe(naked)]
extern "sysv64" fn target() {
    core::arch::naked_asm!("ret")
}

/// An instruction that the host completes must trap like one that the CPU does.
pub fn single_step() {
    macro_rules! step {
        ($instruction:literal, $rax:expr) => {
            let next: u64;
            run!(
                "mov r8, rbx", "lea r9, [rip + 2f]",
                "pushfq", "or qword ptr [rsp], {}", "popfq",
                $instruction,
                "2: nop", "mov rbx, r8",
                const rflags::TF,
                inout("rax") $rax => _,
                inout("rcx") msr::EFER => _,
                inout("rdx") u32::from(spec::ABSENT_PORT) => _,
                out("r8") _,
                out("r9") next,
            );
            check(concat!("RIP and DR6 after ", $instruction), take_debug_trap(), [next, dr6::SINGLE_STEP]);
        };
    }
    Cpu::this().hook(vector::DB, record_debug_trap);
    step!("nop", 0);
    step!("cpuid", 0);
    step!("rdmsr", 0);
    step!("in al, dx", 0);
    step!("out dx, al", 0);
    step!("mov eax, [rax]", device::DWORD);
    step!("mov cr8, rax", 0u64);
    // On AMD-V, a KVM below the host takes the #UD of `vmcall` for itself and overwrites that with
    // `vmmcall`, which it counts as a step (`em_hypercall`). The first run lets it do so unstepped.
    vmcall_with(black_box(0));
    let next = vmcall_with(black_box(rflags::TF));
    check("RIP and DR6 after vmcall", take_debug_trap(), [next, dr6::SINGLE_STEP]);
    step!("vmmcall", MIX);
    step!("wbinvd", 0);
    // The trap comes in an interrupt shadow, which VT-x is particular about.
    step!("sti", 0);
    check("the count of #DB", Cpu::this().count(vector::DB), 11);
}

/// Runs one and the same `vmcall` with these `flags` set, and returns the address after it.
#[inline(never)]
fn vmcall_with(flags: u64) -> u64 {
    let next;
    run!(
        "lea {}, [rip + 2f]", "pushfq", "or [rsp], {}", "popfq", "vmcall", "2: nop",
        out(reg) next, in(reg) flags, inout("rax") MIX => _,
    );
    next
}

pub fn alignment() {
    set!("cr0", get!("cr0") | spec::CR0_AM);
    let load = |address: u64| {
        run!("pushfq", "or qword ptr [rsp], {}", "popfq", const spec::RFLAGS_AC);
        let fault = attempt!("mov eax, [rax]", inout("rax") address => _);
        run!("pushfq", "xor qword ptr [rsp], {}", "popfq", const spec::RFLAGS_AC);
        fault
    };
    let faults = in_ring_3(|| [load(map::SCRATCH), load(map::SCRATCH + 1)]);
    check("an aligned and an unaligned load", faults, [None, Some(Fault(vector::AC, 0))]);
}
