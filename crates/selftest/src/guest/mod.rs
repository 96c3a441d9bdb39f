//! The code that runs inside the test guests, in ring 0 of long mode with interrupts off.
//!
//! None of it may be called by the host. It may use no static, as a guest has a copy of the
//! image's code and constants only: its variables are on the [`Board`] and in each vCPU's block.

#![expect(unsafe_code, reason = "it is a kernel")]
#![allow(
    clippy::arithmetic_side_effects,
    clippy::indexing_slicing,
    reason = "a panic fails a test"
)]

/// `asm!`, without the `unsafe` block.
macro_rules! run {
    ($($assembly:tt)*) => {{
        // SAFETY: this runs in a guest, which has nothing to lose but its test.
        unsafe { core::arch::asm!($($assembly)*) }
    }};
}

/// Runs an instruction, and gives the [`Fault`](traps::Fault) that it raised, if any.
macro_rules! attempt {
    ($instruction:expr $(, $($operands:tt)*)?) => {{
        let outcome: u64;
        run!(
            "lea r15, [rip + 2f]", $instruction, "2: mov r15, r14", "xor r14d, r14d",
            inout("r14") $crate::guest::traps::EXPECTING => _, out("r15") outcome,
            $($($operands)*)?
        );
        $crate::guest::traps::Fault::of(outcome)
    }};
}

mod apic;
pub mod debug;
pub mod direct;
pub mod hypercalls;
pub mod instructions;
pub mod interrupts;
pub mod isolation;
pub mod memory;
pub mod mmio;
mod ops;
pub mod passthrough;
pub mod smp;
mod spec;
pub mod stops;
mod traps;

use core::fmt::{self, Debug, Write};
use core::sync::atomic::Ordering::SeqCst;

use hardtack_cpu::spec::{cr0, cr4, efer};
use hardtack_cpu::{Clock, msr};
use hardtack_manifest::Entry;
use hardtack_manifest::layout::{self, port};

use crate::map::{self, Board, on_board};

/// The line that a guest writes once its checks have passed, and the start of the one by which it
/// skips them. Any other line describes a failure.
pub const PASSED: &str = "ok";
pub const SKIPPED: &str = "skipped: ";

/// How long [`wait_for`] waits before it fails the test.
const WAIT_TIMEOUT_SECONDS: u64 = 3;
const START_UP_BYTES: usize = 0x400;

core::arch::global_asm!(
    include_str!("start.s"),
    ABSENT_MSR = const spec::ABSENT_MSR,
    BYTES = const START_UP_BYTES,
    CODE32 = const Entry::CODE_SELECTOR,
    CODE64 = const spec::selector::CODE,
    DATA = const Entry::DATA_SELECTOR,
    EFER = const msr::EFER,
    ENTER = const on_board!(enter),
    FLAT_ENTRY = const map::FLAT_ENTRY,
    GDT = const map::GDT,
    GDT_BYTES = const map::GDT_BYTES,
    HYPERVISOR_LEAF = const spec::HYPERVISOR_LEAF,
    INITIAL_REGISTERS = const on_board!(initial_registers),
    LME = const efer::LME,
    LOCAL_APIC = const layout::LOCAL_APIC.0,
    MAIN = const on_board!(main),
    MARK = const memory::MARK,
    PAE = const cr4::PAE,
    PAE_ENTRY = const map::PAE_ENTRY,
    PE = const cr0::PE,
    PG = const cr0::PG,
    PGE = const cr4::PGE,
    REAL_STACK = const memory::REAL_STACK,
    ROOT = const map::TABLES.start,
    SCRATCH = const map::SCRATCH,
    SCRATCH_PORT = const spec::uart::SCRATCH,
    SEEN = const on_board!(seen),
    STACK = const on_board!(stack),
    START = const map::START,
    UNUSED_CALL = const crate::calls::UNUSED,
    options(att_syntax),
);

// SAFETY: start.s defines it, with this size, among the constants.
unsafe extern "C" {
    /// The code for [`map::START`].
    #[link_name = "hardtack_selftest_start_up"]
    pub safe static START_UP: [u8; START_UP_BYTES];
}

/// The entry point that the start-up code calls on each vCPU.
#[expect(improper_ctypes_definitions, reason = "the start-up code only passes it on")]
pub extern "sysv64" fn enter(main: fn()) -> ! {
    traps::install();
    main();
    pass();
    power_off()
}

/// The guest's own memory at `address`.
fn at<T>(address: u64) -> &'static T {
    // SAFETY: callers name mapped RAM, and types made of atomics, for which any bytes are valid.
    unsafe { &*core::ptr::with_exposed_provenance(hardtack_types::to_usize(address)) }
}

fn board() -> &'static Board {
    at(map::BOARD)
}

/// The function whose address was stored as `address`, unless that is zero.
fn as_function<F: Copy>(address: u64) -> Option<F> {
    // SAFETY: callers name the type of function pointer that was stored.
    (address != 0).then(|| unsafe { core::mem::transmute_copy(&address) })
}

struct Serial;

impl Write for Serial {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(|byte| ops::outb(port::COM1, byte));
        Ok(())
    }
}

fn power_off() -> ! {
    let sleep = spec::SLEEP_ENABLE | u16::from(layout::SLEEP_TYPE_OFF) << spec::SLEEP_TYPE_SHIFT;
    run!("out dx, ax", "2: cli", "hlt", "jmp 2b", in("dx") port::PM1_CONTROL, in("ax") sleep, options(noreturn))
}

/// Reports that the checks so far have passed. Returning from a test does this too.
fn pass() {
    let _ = writeln!(Serial, "{PASSED}");
}

fn skip(why: &str) -> ! {
    fail(format_args!("{SKIPPED}{why}"))
}

fn fail(how: fmt::Arguments) -> ! {
    let _ = writeln!(Serial, "{how}");
    power_off()
}

/// Fails the test unless `seen` is `expected`. Numbers are shown in hexadecimal.
fn check<T: PartialEq + Debug>(what: impl fmt::Display, seen: T, expected: T) {
    if seen != expected {
        fail(format_args!("{what}: expected {expected:x?}, saw {seen:x?}"));
    }
}

/// The TSC's ticks in a millisecond.
fn millisecond() -> u64 {
    board().tsc_hz.load(SeqCst) / 1000
}

/// Spins until `done`.
fn wait_for(what: impl fmt::Display, mut done: impl FnMut() -> bool) {
    let deadline = Clock::tsc() + WAIT_TIMEOUT_SECONDS * 1000 * millisecond();
    loop {
        ops::stay_interruptible();
        let late = Clock::tsc() > deadline;
        if done() {
            return;
        }
        if late {
            fail(format_args!("expected {what}, saw none in {WAIT_TIMEOUT_SECONDS} s"));
        }
    }
}
