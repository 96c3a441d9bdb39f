//! A second vCPU, and interrupts between the two.

use core::hint::spin_loop;

use hardtack_cpu::spec::vector;
use hardtack_cpu::{Clock, cpuid};
use hardtack_types::{PAGE_SIZE, low32};

use super::apic::{self, VECTOR};
use super::spec::apic::*;
use super::traps::Cpu;
use super::{SeqCst, as_function, board, check, memory, ops, wait_for};
use crate::map;

/// The second vCPU's main loop: it runs the functions that the first asks it to.
fn serve_remote_calls() {
    loop {
        if let Some(function) = as_function::<fn()>(board().remote_call.load(SeqCst)) {
            function();
            board().remote_call.store(0, SeqCst);
        }
        ops::stay_interruptible();
        spin_loop();
    }
}

pub fn start_on_other(function: fn()) {
    board().remote_call.store(function as *const () as u64, SeqCst);
}

pub fn is_done() -> bool {
    spin_loop();
    board().remote_call.load(SeqCst) == 0
}

pub fn on_other(function: fn()) {
    start_on_other(function);
    wait_for("an answer from the second vCPU", is_done);
}

fn on_both(function: fn()) {
    function();
    on_other(function);
}

/// Starts the second vCPU, or starts it again.
pub fn start_other() {
    board().main.store(serve_remote_calls as *const () as u64, SeqCst);
    board().stack.store(map::CPUS + 2 * map::CPU_BYTES, SeqCst);
    board().seen[0].store(0, SeqCst);
    apic::enable();
    apic::send(1, INIT);
    apic::send(1, START_UP | low32(map::START / PAGE_SIZE));
    wait_for("a start of the second vCPU", || board().seen[0].load(SeqCst) != 0);
    on_other(|| ());
}

/// This vCPU's APIC ID, by CPUID.
fn id() -> u32 {
    cpuid::host(1, 0).ebx >> ID_SHIFT
}

pub fn start() {
    for _ in 0..2 {
        start_other();
        memory::real_mode();
        on_other(|| {
            check("the second vCPU's APIC IDs", [id(), apic::read(ID) >> ID_SHIFT], [1; 2]);
            check("its task priority after INIT", apic::read(TPR), 0);
            apic::write(TPR, 0x20);
        });
    }
    let tsc = || {
        run!("mfence", "lfence");
        Clock::tsc()
    };
    let before = tsc();
    on_other(|| Cpu::this().results[0].store(Clock::tsc(), SeqCst));
    let (theirs, after) = (Cpu::number(1).results[0].load(SeqCst), tsc());
    check(
        "the second vCPU's TSC, between two of the first's",
        theirs,
        theirs.max(before).min(after),
    );
}

/// For 10 ms, neither vCPU sees a TSC of the other's that is later than its own. The pairs of CPUs
/// that run this form a ring through all of the machine's.
pub fn tsc_warp() {
    fn compare() {
        let (theirs, own) = (&Cpu::number(1 - u64::from(id())).results[0], &Cpu::this().results[0]);
        let (end, mut warp) = (Clock::tsc() + board().tsc_hz.load(SeqCst) / 100, 0);
        while own.load(SeqCst) < end {
            let (earlier, now) = (theirs.load(SeqCst), Clock::ordered_tsc());
            own.store(now, SeqCst);
            warp = warp.max(earlier.saturating_sub(now));
            spin_loop();
        }
        check("the ticks by which the TSC is behind the other CPU's", warp, 0);
    }
    start_other();
    start_on_other(compare);
    compare();
    wait_for("an answer from the second vCPU", is_done);
}

/// An IPI ends another vCPU's halt, and so does an NMI when its interrupts are off.
pub fn wake() {
    start_other();
    on_both(apic::enable_x2apic);
    for round in 1..=10 {
        start_on_other(|| {
            apic::interrupt(0, 0);
            ops::sleep();
        });
        ops::sleep();
        apic::interrupt(1, 0);
        wait_for("an end of the second vCPU's halt", is_done);
        check("each vCPU's interrupts", counts(), [round; 2]);
    }
    start_on_other(|| run!("hlt"));
    // One that comes before the halt ends nothing.
    wait_for("an end of the second vCPU's halt by NMI", || {
        let before = Cpu::number(1).count(vector::NMI);
        apic::send(1, NMI);
        wait_for("an NMI on the second vCPU", || Cpu::number(1).count(vector::NMI) != before);
        is_done()
    });
}

const STREAM: u32 = 100;

/// Receives a stream of IPIs while busy, and returns how often the host's scheduler ran meanwhile.
fn take_stream() -> u32 {
    start_other();
    on_both(apic::enable_x2apic);
    let turns = board().turns.load(SeqCst);
    run!("sti");
    on_other(|| {
        for sent in 1..=STREAM {
            apic::interrupt(0, 0);
            wait_for("an IPI on a busy vCPU", || {
                spin_loop();
                counts()[0] == sent
            });
        }
    });
    let turns = board().turns.load(SeqCst) - turns;
    on_both(ops::take_interrupts);
    check("each vCPU's interrupts", counts(), [STREAM, 0]);
    turns
}

pub fn busy() {
    take_stream();
}

pub fn posted() {
    let turns = take_stream();
    check("the host's turns, which should be few", turns, turns.min(STREAM / 10));

    // Those that cannot be delivered yet must survive exits.
    on_other(|| apic::interrupt(0, 0));
    ops::exit();
    check("interrupts while they are off", apic::taken(), STREAM);
    ops::sleep();
    check("interrupts once they are on", apic::taken(), STREAM + 1);

    // So must one that is in service, and it must block its priority class until the EOI.
    Cpu::this().hook(VECTOR, |_| ());
    run!("sti");
    on_other(|| apic::interrupt(0, 0));
    wait_for("an IPI that is not ended", || apic::taken() == STREAM + 2);
    on_other(|| apic::interrupt(0, 0));
    ops::take_interrupts();
    check("interrupts before the EOI", apic::taken(), STREAM + 2);
    apic::eoi();
    ops::take_interrupts();
    check("interrupts after the EOI", apic::taken(), STREAM + 3);
}

fn counts() -> [u32; 2] {
    [0, 1].map(|number| Cpu::number(number).count(VECTOR))
}

/// Sends an interrupt, and returns how many each vCPU took.
fn reached(destination: u32, how: u32) -> [u32; 2] {
    let before = counts();
    apic::interrupt(destination, how);
    on_both(ops::take_interrupts);
    let after = counts();
    [after[0] - before[0], after[1] - before[1]]
}

fn expect(mode: &str, how: u32, cases: &[(u32, [u32; 2])]) {
    for &(destination, expected) in cases {
        let what = format_args!("each vCPU's interrupts for {mode} {destination:#x}");
        check(what, reached(destination, how), expected);
    }
}

fn physical_and_shorthands(broadcast: u32) {
    expect("physical ID", 0, &[(0, [1, 0]), (1, [0, 1]), (2, [0, 0]), (broadcast, [1, 1])]);
    expect("self, ignoring", TO_SELF, &[(1, [1, 0])]);
    expect("all, ignoring", TO_ALL, &[(2, [1, 1])]);
    expect("all others, ignoring", TO_OTHERS, &[(0, [0, 1])]);
}

pub fn xapic_destinations() {
    start_other();
    on_other(apic::enable);
    physical_and_shorthands(0xff);

    on_both(|| {
        apic::write(DFR, FLAT);
        apic::write(LDR, [0x01, 0x20][id() as usize] << ID_SHIFT);
    });
    expect("flat set", LOGICAL, &[(0x11, [1, 0]), (0x20, [0, 1]), (0x21, [1, 1]), (0x42, [0, 0])]);
    expect("lowest priority in", LOGICAL | LOWEST_PRIORITY, &[(0x01, [1, 0]), (0x20, [0, 1])]);
    let [first, second] = reached(0x21, LOGICAL | LOWEST_PRIORITY);
    check("interrupts for the lowest priority of two", first + second, 1);

    on_both(|| {
        apic::write(DFR, CLUSTER);
        apic::write(LDR, [0x11, 0x31][id() as usize] << ID_SHIFT);
    });
    expect(
        "cluster set",
        LOGICAL,
        &[(0x13, [1, 0]), (0x31, [0, 1]), (0x32, [0, 0]), (0xff, [1, 1])],
    );
}

pub fn x2apic_destinations() {
    start_other();
    on_both(apic::enable_x2apic);
    on_both(|| check("the x2APIC's IDs", [apic::read(ID), apic::read(LDR)], [id(), 1 << id()]));
    physical_and_shorthands(u32::MAX);
    expect("physical ID", 0, &[(0xff, [0, 0]), (0x101, [0, 0])]);
    let sets = [(1, [1, 0]), (2, [0, 1]), (3, [1, 1]), (0x1_0003, [0, 0]), (u32::MAX, [1, 1])];
    expect("cluster set", LOGICAL, &sets);
}
