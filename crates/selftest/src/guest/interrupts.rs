//! Interrupts on one vCPU.

use hardtack_cpu::spec::vector;
use hardtack_cpu::{Clock, msr};
use hardtack_manifest::layout::irq;

use super::apic::{self, VECTOR, taken};
use super::ops::{self, get, set, take_interrupts, try_set};
use super::spec::apic::*;
use super::spec::{ioapic, pic, uart};
use super::traps::{Cpu, Frame, GP};
use super::{check, millisecond, wait_for};
use crate::map;

const ROUNDS: u32 = 1000;
/// The vector of the first 8259's line 0.
pub const PIC_BASE: u8 = 0x30;

pub fn cr8() {
    let class = u64::from(VECTOR >> 4);
    apic::enable();
    apic::write(TPR, 0x9c);
    check("CR8 after a write to the TPR", get!("cr8"), 9);
    set!("cr8", class);
    check("CR8 and the TPR", (get!("cr8"), apic::read(TPR).into()), (class, class << 4));
    check("a reserved bit of CR8", try_set!("cr8", 0x10), GP);
    apic::interrupt(0, TO_SELF);
    take_interrupts();
    check("interrupts at CR8's priority", taken(), 0);
    set!("cr8", class - 1);
    set!("cr8", class);
    take_interrupts();
    check("interrupts after CR8 fell and rose again", taken(), 0);
    run!("sti", "mov cr8, {}", "nop", "cli", in(reg) class - 1);
    check("interrupts above CR8's priority", taken(), 1);
}

/// The timer ends a halt, and interrupts a guest that makes no exit.
pub fn apic_timer() {
    apic::enable();
    apic::write(TIMER, VECTOR.into());
    apic::write(INITIAL_COUNT, 100_000);
    ops::sleep();
    check("interrupts after a halt", taken(), 1);

    apic::write(TIMER, TSC_DEADLINE | u32::from(VECTOR));
    let deadline = Clock::tsc() + millisecond();
    ops::wrmsr(msr::TSC_DEADLINE, deadline);
    run!("sti");
    wait_for("an interrupt at the TSC deadline", || taken() == 2);
    check("ticks by which it came early", deadline.saturating_sub(Clock::tsc()), 0);
}

/// An interrupt that is waiting must end the halt, and not slip in before it.
pub fn sti_hlt() {
    apic::enable_x2apic();
    for round in 0..ROUNDS {
        apic::interrupt(0, TO_SELF);
        check("interrupts while they are off", taken(), round);
        ops::sleep();
        check("interrupts after sti; hlt", taken(), round + 1);
    }
}

/// The NMIs that come during a handler wait for its IRET, and count as one.
pub fn nmi_blocking() {
    fn handler(_: &mut Frame) {
        let cpu = Cpu::this();
        if cpu.count(vector::NMI) == 1 {
            for _ in 0..3 {
                apic::send(0, NMI);
                ops::exit();
            }
            check("NMIs before the handler's IRET", cpu.count(vector::NMI), 1);
        }
    }
    let nmis = || Cpu::this().count(vector::NMI);
    Cpu::this().hook(vector::NMI, handler);
    apic::enable();
    apic::send(0, NMI);
    wait_for("a second NMI after the first one's IRET", || nmis() >= 2);
    take_interrupts();
    check("NMIs in all", nmis(), 2);
    apic::send(0, NMI);
    wait_for("an NMI after both handlers", || nmis() >= 3);
    check("NMIs at the end", nmis(), 3);
}

/// Drives the serial port's interrupt line, as its transmitter is always empty.
fn set_line(high: bool) {
    ops::outb(uart::MODEM_CONTROL, uart::OUT2);
    ops::outb(uart::ENABLE, if high { uart::WHEN_EMPTY } else { 0 });
}

/// Selects the line's entry in the IO-APIC, and returns the address of its low half.
fn entry() -> u64 {
    ops::store(map::IO_APIC, ioapic::FIRST_ENTRY + 2 * u32::from(irq::COM1));
    map::IO_APIC + ioapic::WINDOW
}

fn route(how: u32) {
    ops::store(entry(), how | u32::from(VECTOR));
}

fn expect(when: &str, count: u32) {
    take_interrupts();
    check(format_args!("interrupts {when}"), taken(), count);
}

pub fn ioapic_edge() {
    apic::enable();
    route(ioapic::MASKED);
    set_line(true);
    route(0);
    expect("after an edge on a masked pin", 0);
    for count in 1..=2 {
        set_line(false);
        set_line(true);
        expect("after an edge", count);
        expect("while the line stays high", count);
    }
}

pub fn ioapic_level() {
    let awaits_eoi = || ops::load(entry()) & ioapic::REMOTE_IRR != 0;
    Cpu::this().hook(VECTOR, |_| ());
    apic::enable();
    route(ioapic::LEVEL | ioapic::MASKED);
    set_line(true);
    expect("on a masked pin", 0);
    route(ioapic::LEVEL);
    expect("once the pin is unmasked", 1);
    check("remote IRR before the EOI", awaits_eoi(), true);
    apic::eoi();
    expect("after an EOI with the line high", 2);
    set_line(false);
    apic::eoi();
    expect("after an EOI with the line low", 2);
    check("remote IRR after the EOI", awaits_eoi(), false);
}

/// Through LINT0, as a kernel's first interrupts come.
pub fn pic() {
    let (vector, cpu) = (PIC_BASE + irq::COM1, Cpu::this());
    cpu.hook(vector, |_| ());
    apic::enable();
    apic::write(LINT0, EXTINT);
    ops::outb(pic::COMMAND, pic::INITIALIZE);
    for word in [PIC_BASE, pic::SECOND_ON_LINE_2, pic::X86_MODE, !(1 << irq::COM1)] {
        ops::outb(pic::DATA, word);
    }
    for count in [1, 1] {
        set_line(false);
        set_line(true);
        take_interrupts();
        check("interrupts before the 8259's EOI", cpu.count(vector), count);
    }
    ops::outb(pic::COMMAND, pic::EOI);
    take_interrupts();
    check("interrupts after the 8259's EOI", cpu.count(vector), 2);
}
