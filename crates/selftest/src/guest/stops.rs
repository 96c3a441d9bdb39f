//! Guests that end badly. The host checks the reason that it gives for each.

use hardtack_cpu::{Clock, msr};
use hardtack_manifest::layout::{ACPI_RESET_VALUE, port};

use super::spec::apic::{TIMER, TSC_DEADLINE};
use super::spec::device;
use super::{SeqCst, apic, board, millisecond, ops, pass, wait_for};
use crate::map;

pub fn triple_fault() {
    pass();
    run!("lidt [{}]", "int3", in(reg) map::SCRATCH);
}

pub fn halt() {
    pass();
    run!("cli", "hlt");
}

/// Spins for good only after seeing that the host can interrupt it, since otherwise the only CPU
/// of a machine would be lost without a word.
pub fn spin() {
    apic::enable();
    apic::write(TIMER, TSC_DEADLINE | u32::from(apic::VECTOR));
    let turns = board().turns.load(SeqCst);
    // The host's timer serves the guest's, and this write does not leave the inner loop.
    ops::wrmsr(msr::TSC_DEADLINE, Clock::tsc() + millisecond());
    wait_for("a turn of the host's while interrupts are off", || {
        board().turns.load(SeqCst) != turns
    });
    pass();
    run!("cli", "2: jmp 2b");
}

pub fn reboot() {
    pass();
    ops::outb(port::ACPI_RESET, ACPI_RESET_VALUE);
}

pub fn code_outside() {
    pass();
    run!("jmp {}", in(reg) ops::window(map::RAM[0].end));
}

/// The CPU's own write of an exception's frame, which is no instruction to emulate.
pub fn stack_outside() {
    pass();
    run!("mov rsp, {}", "ud2", in(reg) ops::window(map::RAM[0].end + 0x100));
}

pub fn not_emulated() {
    pass();
    run!("bts dword ptr [{}], 1", in(reg) device::DWORD);
}
