//! A guest with direct interrupts, which has its CPU's own APIC.

use core::hint::spin_loop;

use hardtack_cpu::spec::vector;
use hardtack_cpu::{Clock, cpuid, msr};
use hardtack_manifest::layout::{ECAM, PCI_SLOT_STRIDE, PCI_WINDOW, slot};
use hardtack_types::pci;
use hardtack_vmm::hypercall::{REGISTER_PAGE, RING};

use super::apic::{self, VECTOR, taken};
use super::hypercalls::call;
use super::ops::{self, get, set, take_interrupts};
use super::spec::apic::*;
use super::spec::{pic, pit, watchdog};
use super::traps::{Cpu, GP};
use super::{SeqCst, board, check, interrupts, millisecond, pass, passthrough, smp, wait_for};
use crate::map;

const ROUNDS: u32 = 200;
/// A vector by which a CPU of the host's would notice an IPI that went astray.
const HOST_VECTOR: u32 = 0x20;

/// Fails if `work` brings the host in more than a few times, as its own probes may.
fn without_exits(what: &str, work: impl FnOnce()) {
    let before = board().turns.load(SeqCst);
    work();
    let turns = board().turns.load(SeqCst) - before;
    check(format_args!("exits for {what}"), turns, turns.min(5));
}

/// Halts until the vCPU has had [`VECTOR`] this often. An NMI of the host's ends a halt too.
fn sleep_until(count: u32) {
    while taken() < count {
        ops::sleep();
    }
}

pub fn timer() {
    apic::enable_x2apic();
    apic::write(TIMER, VECTOR.into());
    without_exits("the timer, halts and EOIs", || {
        for round in 1..=ROUNDS {
            apic::write(INITIAL_COUNT, 1000);
            sleep_until(round);
        }
    });
    if !cpuid::TSC_DEADLINE.here() {
        return check(
            "a TSC deadline that is not offered",
            ops::try_wrmsr(msr::TSC_DEADLINE, 1),
            GP,
        );
    }
    let wait = |ticks| {
        let (deadline, count) = (Clock::tsc() + ticks, taken() + 1);
        ops::wrmsr(msr::TSC_DEADLINE, deadline);
        sleep_until(count);
        check("ticks by which it came early", deadline.saturating_sub(Clock::tsc()), 0);
    };
    apic::write(TIMER, TSC_DEADLINE | u32::from(VECTOR));
    without_exits("TSC deadlines", || (0..ROUNDS).for_each(|_| wait(1000)));
    for moved in [Clock::tsc() + 1_000_000 * millisecond(), 0] {
        ops::wrmsr(msr::TSC, moved);
        wait(millisecond());
    }
}

pub fn priority() {
    let class = u64::from(VECTOR >> 4);
    apic::enable_x2apic();
    without_exits("priorities and self-IPIs", || {
        for round in 0..ROUNDS {
            set!("cr8", class);
            apic::write(SELF_IPI, VECTOR.into());
            run!("sti", "nop", "cli");
            check("the TPR, and interrupts at it", [apic::read(TPR) >> 4, taken()], [4, round]);
            apic::write(TPR, 0);
            sleep_until(round + 1);
        }
    });
}

/// The host passes each register on, and scales the timer to the rate that firmware expects.
pub fn xapic() {
    apic::enable();
    apic::write(TPR, 0x9c);
    check("CR8 and the TPR", (get!("cr8"), apic::read(TPR)), (9, 0x9c));
    apic::interrupt(0, TO_SELF);
    take_interrupts();
    check("interrupts below the TPR", (taken(), is_set(IRR, VECTOR)), (0, true));
    apic::write(TPR, 0);
    sleep_until(1);
    check(
        "interrupts left after the EOI",
        (is_set(IRR, VECTOR), is_set(ISR, VECTOR)),
        (false, false),
    );

    apic::write(DIVIDE, DIVIDE_BY_ONE);
    apic::write(TIMER, VECTOR.into());
    let start = Clock::tsc();
    apic::write(INITIAL_COUNT, 5_000_000);
    check("the initial count", apic::read(INITIAL_COUNT), 5_000_000);
    run!("sti");
    wait_for("the timer's interrupt", || taken() == 2);
    let milliseconds = (Clock::tsc() - start) / millisecond();
    check("milliseconds for 5,000,000 counts, at least", milliseconds, milliseconds.max(4));
}

fn is_set(register: u32, vector: u8) -> bool {
    apic::read(register + u32::from(vector / 32) * 0x10) >> (vector % 32) & 1 != 0
}

/// The EOI exits only while a level-triggered interrupt waits for it.
pub fn level() {
    apic::enable_x2apic();
    interrupts::ioapic_level();
    without_exits("EOIs afterwards", || (0..ROUNDS).for_each(|_| apic::eoi()));
}

/// The 8254 and the 8259 end a halt, as firmware needs them to.
pub fn firmware() {
    const TICKS: u32 = 10;
    interrupts::pic();
    let cpu = Cpu::this();
    // Below another hypervisor a tick can take longer than its period, and leave no time for the rest.
    cpu.hook(interrupts::PIC_BASE, |_| {
        if Cpu::this().count(interrupts::PIC_BASE) >= TICKS {
            ops::outb(pic::DATA, !0);
        }
        ops::outb(pic::COMMAND, pic::EOI);
    });
    ops::outb(pic::COMMAND, pic::EOI);
    ops::outb(pic::DATA, !1);
    ops::outb(pit::MODE, pit::PERIODIC_0);
    pit::MILLISECOND.to_le_bytes().into_iter().for_each(|byte| ops::outb(pit::CHANNEL_0, byte));
    while cpu.count(interrupts::PIC_BASE) < TICKS {
        ops::sleep();
    }
}

pub fn ipi() {
    smp::x2apic_destinations();
    let first = taken();
    smp::start_on_other(|| {
        let first = taken();
        for round in 1..=ROUNDS {
            apic::interrupt(0, 0);
            sleep_until(first + round);
        }
    });
    without_exits("receiving IPIs", || {
        for round in 1..=ROUNDS {
            sleep_until(first + round);
            apic::interrupt(1, 0);
        }
    });
}

pub fn msi() {
    apic::enable_x2apic();
    passthrough::msi();
}

/// Leaves an interrupt in service, a timer running, and a request for every vector, those of
/// exceptions too.
pub fn litter() {
    apic::enable_x2apic();
    Cpu::this().hook(VECTOR, |_| ());
    let count = taken() + 1;
    apic::write(SELF_IPI, VECTOR.into());
    sleep_until(count);
    (16..=255).for_each(|vector| apic::write(SELF_IPI, vector));
    apic::write(TIMER, PERIODIC | u32::from(VECTOR));
    apic::write(INITIAL_COUNT, 100_000);
    apic::write(TPR, 0x30);
}

pub fn is_clean() {
    apic::enable_x2apic();
    let words = |first| (0..8).fold(0, |all, word| all | apic::read(first + word * 0x10));
    check("the IRR and the ISR", [words(IRR), words(ISR)], [0; 2]);
    check("the TPR and the count", [TPR, CURRENT_COUNT].map(apic::read), [0; 2]);
    check("the timer's entry", apic::read(TIMER), MASKED);
}

/// A new kernel turns the APIC off and on again.
pub fn kexec() {
    litter();
    let base = ops::rdmsr(msr::APIC_BASE) & !BASE_X2APIC;
    ops::wrmsr(msr::APIC_BASE, base & !BASE_ENABLE);
    ops::wrmsr(msr::APIC_BASE, base);
    is_clean();
}

/// A vCPU that goes offline in a halt starts again.
pub fn hotplug() {
    for _ in 0..3 {
        smp::start_other();
        smp::on_other(is_clean);
        smp::on_other(litter);
        smp::start_on_other(|| {
            board().remote_call.store(0, SeqCst);
            run!("2: hlt", "jmp 2b");
        });
        wait_for("the second vCPU's halt", smp::is_done);
    }
}

/// No destination and no delivery mode reaches a CPU of the host's. The host checks that too.
pub fn confined() {
    const SMI: u32 = 2 << 8;
    apic::enable_x2apic();
    check("the guest's own APIC ID", apic::read(ID), 0);
    for mode in [HOST_VECTOR, LOWEST_PRIORITY | HOST_VECTOR, NMI, SMI, INIT] {
        (2..256).for_each(|id| apic::send(id, mode));
        (0..16).for_each(|cluster| apic::send(cluster << 16 | 0xfffc, LOGICAL | mode));
        apic::send(0, TO_OTHERS | mode);
    }
    apic::send(u32::MAX, HOST_VECTOR);
    apic::send(0, TO_ALL | SMI);
    for mode in [NMI, SMI, INIT & 0x700] {
        let entry = msr::X2APIC_FIRST + TIMER / 16;
        check("a timer that sends no vector", ops::try_wrmsr(entry, mode.into()), GP);
    }
}

/// Spins in an NMI handler, with interrupts off and the highest priority.
pub fn masked() {
    apic::enable_x2apic();
    Cpu::this().hook(vector::NMI, |_| {
        pass();
        loop {
            spin_loop();
        }
    });
    apic::write(TPR, 0xff);
    apic::send(0, NMI);
    wait_for("an NMI", || false);
}

pub fn watchdog() {
    let config = ECAM.start + (u64::from(slot::WATCHDOG) << 15);
    let configure = |register, value| ops::store(ops::window(config + register), value);
    apic::enable_x2apic();
    configure(pci::COMMAND.into(), pci::COMMAND_MEMORY.into());
    let bar = ops::window(PCI_WINDOW.start + PCI_SLOT_STRIDE * u64::from(slot::WATCHDOG));
    for stage in watchdog::STAGES {
        watchdog::KEYS.into_iter().for_each(|key| ops::store(bar + watchdog::RELOAD, key));
        ops::store(bar + stage, 250);
    }
    configure(watchdog::CONTROL, watchdog::ENABLED);
    apic::write(TPR, 0xff);
    pass();
    run!("2: jmp 2b");
}

/// The halt takes no exit. The host's work for the doorbell stands in for its slower probe.
pub fn halt() {
    apic::enable_x2apic();
    check("registering a page", call(REGISTER_PAGE, [map::SCRATCH, 0, 0, 0]), 0);
    pass();
    apic::write(TIMER, VECTOR.into());
    apic::write(INITIAL_COUNT, 1000);
    sleep_until(1);
    call(RING, [0; 4]);
    run!("2: hlt", "jmp 2b");
}
