//! Instructions as functions.

use hardtack_mmu::entry;
use hardtack_types::{high32, join32, low32};

use super::traps::Fault;
use super::{SeqCst, board, check, spec};
use crate::map;

/// Gives a control or debug register.
macro_rules! get {
    ($register:literal) => {{
        let value: u64;
        run!(concat!("mov {}, ", $register), out(reg) value);
        value
    }};
}
pub(super) use get;

/// Writes a control or debug register, and gives the fault, if any.
macro_rules! try_set {
    ($register:literal, $value:expr) => {{
        let value: u64 = $value;
        attempt!(concat!("mov ", $register, ", rdx"), in("rdx") value)
    }};
}
pub(super) use try_set;

macro_rules! set {
    ($register:literal, $value:expr) => {{
        let value: u64 = $value;
        run!(concat!("mov ", $register, ", {}"), in(reg) value)
    }};
}
pub(super) use set;

pub fn outb(port: u16, value: u8) {
    run!("out dx, al", in("dx") port, in("al") value);
}

pub fn inb(port: u16) -> u8 {
    let value;
    run!("in al, dx", in("dx") port, out("al") value);
    value
}

pub fn load(address: u64) -> u32 {
    let value;
    run!("mov {:e}, [{}]", lateout(reg) value, in(reg) address);
    value
}

pub fn store(address: u64, value: u32) {
    run!("mov [{}], {:e}", in(reg) address, in(reg) value);
}

pub fn try_rdmsr(number: u32) -> Result<u64, Fault> {
    let (low, high);
    attempt!("rdmsr", in("ecx") number, out("eax") low, out("edx") high)
        .map_or(Ok(join32(high, low)), Err)
}

pub fn try_wrmsr(number: u32, value: u64) -> Option<Fault> {
    attempt!("wrmsr", in("ecx") number, in("eax") low32(value), in("edx") high32(value))
}

pub fn rdmsr(number: u32) -> u64 {
    let value = try_rdmsr(number);
    check(format_args!("reading MSR {number:#x}"), value.err(), None);
    value.unwrap_or(0)
}

pub fn wrmsr(number: u32, value: u64) {
    check(format_args!("writing MSR {number:#x}"), try_wrmsr(number, value), None);
}

pub fn xgetbv() -> u64 {
    let (low, high);
    run!("xgetbv", in("ecx") 0, out("eax") low, out("edx") high);
    join32(high, low)
}

pub fn try_xsetbv(register: u32, value: u64) -> Option<Fault> {
    attempt!("xsetbv", in("ecx") register, in("eax") low32(value), in("edx") high32(value))
}

/// Forces an exit to the host's outer loop, which also checks this vCPU's mailbox.
pub fn exit() {
    inb(spec::ABSENT_PORT);
}

/// Enables interrupts for long enough to receive those that have been sent.
pub fn take_interrupts() {
    run!("sti");
    exit();
    exit();
    run!("cli");
}

/// Belongs in each loop that the host must be able to interrupt. It lets no interrupt into the
/// guest, as STI's shadow covers the CLI. But Bochs, entered with interrupts off, masks the host's
/// too until the guest changes that flag.
pub fn stay_interruptible() {
    run!("pushfq", "sti", "cli", "popfq");
}

/// Halts until an interrupt.
pub fn sleep() {
    run!("sti", "hlt", "cli");
}

/// Points [`map::WINDOW`] at the page at `physical`, and leaves the TLB as it is.
pub fn point_window(physical: u64) {
    let (entry, value) = (board().window_entry.load(SeqCst), entry::PRESENT | entry::WRITABLE);
    run!("mov [{}], {}", in(reg) entry, in(reg) physical | value);
}

/// Makes `physical` reachable, and returns its address.
pub fn window(physical: u64) -> u64 {
    let offset = physical % hardtack_types::PAGE_SIZE;
    point_window(physical - offset);
    run!("invlpg [{}]", in(reg) map::WINDOW);
    map::WINDOW + offset
}
