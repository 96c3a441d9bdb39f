//! Guests that crash, hang or reboot. The host checks the stop reason that it reports for each.

use hardtack_cpu::spec::{dr7, vector};
use hardtack_manifest::layout::{ACPI_RESET_VALUE, port};
use hardtack_types::PAGE_SIZE;

use super::ops::set;
use super::spec::apic::{INITIAL_COUNT, PERIODIC, TIMER};
use super::spec::device;
use super::spec::dr7::WRITE_DWORD_1;
use super::{SeqCst, apic, board, ops, pass, traps, wait_for};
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
    apic::write(TIMER, PERIODIC | u32::from(apic::VECTOR));
    // The host's timer serves the guest's, and a periodic one takes it out of the inner loop.
    apic::write(INITIAL_COUNT, 5_000_000);
    let turns = board().turns.load(SeqCst);
    wait_for("a turn of the host's while interrupts are off", || {
        board().turns.load(SeqCst) != turns
    });
    apic::write(INITIAL_COUNT, 0);
    pass();
    loop {
        ops::stay_interruptible();
    }
}

/// Each #DB's frame lands on a watchpoint, so the guest never comes to another instruction.
pub fn debug_loop() {
    let top = map::SCRATCH + PAGE_SIZE;
    traps::use_stack(vector::DB, top);
    set!("dr1", top - 8);
    set!("dr7", dr7::RESET | WRITE_DWORD_1);
    pass();
    ops::store(top - 8, 0);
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
    run!("verr word ptr [{}]", in(reg) device::DWORD);
}
