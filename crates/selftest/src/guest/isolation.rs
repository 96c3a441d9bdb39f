//! No state leaks from one guest to the next on its CPU, or to its own next boot.

use core::ops::Range;
use core::sync::atomic::AtomicU8;

use hardtack_cpu::spec::{PAT_RESET, cr4, dr6, dr7, xcr0};
use hardtack_cpu::{cpuid, msr};
use hardtack_types::{PAGE_SIZE, low32};

use super::ops::{self, get, set};
use super::spec::{self, save_area, uart};
use super::{SeqCst, at, board, check, pass, wait_for};
use crate::map;

/// The marks: the byte patterns that the two guests fill their registers with. They differ in every
/// bit that some register keeps.
const FIRST: u8 = 0x55;
const SECOND: u8 = 0x2a;
/// How often the CPU switches between the guests.
const SWITCHES: u32 = 3;

fn unloads() -> u32 {
    board().unloads.load(SeqCst)
}

/// Waits until the other guest has had the CPU.
fn let_other_run() {
    let before = unloads();
    wait_for("a turn of the other guest's", || unloads() != before);
}

/// Calls `visit` with the name, the value for `mark` and the accessors of each plain register. The
/// mark zero gives the values at power-on.
fn each_register(
    mark: u8,
    visit: impl Fn(core::fmt::Arguments, u64, &dyn Fn() -> u64, &dyn Fn(u64)),
) {
    let (mark, address) = (u64::from(mark), u64::from(mark) * 0x0101_0101_0101);
    macro_rules! register {
        ($($name:literal = $value:expr),+) => {$(
            visit(format_args!($name), $value, &|| get!($name), &|value| set!($name, value));
        )+};
    }
    register!("dr0" = address, "dr1" = address / 2, "dr2" = address / 3, "dr3" = address / 4);
    // Conditions for breakpoints that stay disabled.
    register!("dr6" = dr6::RESET | mark & dr6::BREAKPOINTS, "dr7" = dr7::RESET | (mark & 1) << 16);
    register!("cr2" = address, "cr8" = mark & 0xf);

    let narrow = |number| matches!(number, msr::SYSENTER_CS..=msr::SYSENTER_EIP | msr::SFMASK);
    let owned =
        msr::GUEST_OWNED.map(|number| (number, if narrow(number) { mark } else { address }));
    let optional = [
        Some((msr::PAT, PAT_RESET | (mark & 1) << 56)),
        cpuid::RDTSCP.here().then_some((msr::TSC_AUX, mark)),
        (spec::INTEL_IBRS.here() || spec::AMD_IBRS.here()).then_some((msr::SPEC_CTRL, mark & 1)),
    ];
    for (number, value) in owned.into_iter().chain(optional.into_iter().flatten()) {
        visit(format_args!("MSR {number:#x}"), value, &|| ops::rdmsr(number), &|v| {
            ops::wrmsr(number, v)
        });
    }
    if cpuid::PKU.here() {
        let read = || {
            let value: u64;
            run!("rdpkru", out("rax") value, in("ecx") 0, out("edx") _);
            value
        };
        // Key 0 is that of every page.
        let write = |value: u64| run!("wrpkru", in("rax") value, in("ecx") 0, in("edx") 0);
        visit(format_args!("PKRU"), mark << 8, &read, &write);
    }
}

/// The x87, SSE, AVX and AVX-512 registers, by way of a save area in the scratch page.
struct Vectors {
    /// Zero without XSAVE.
    components: u32,
}

impl Vectors {
    /// Turns on all that the CPU has.
    fn enable() -> Self {
        let bit = |feature: cpuid::Feature, bit| if feature.here() { bit } else { 0 };
        let optional = bit(cpuid::XSAVE, cr4::OSXSAVE) | bit(cpuid::PKU, cr4::PKE);
        set!("cr4", cr4::PAE | cr4::OSFXSR | optional);
        if !cpuid::XSAVE.here() {
            return Self { components: 0 };
        }
        check("XCR0 at power-on", ops::xgetbv(), xcr0::X87);
        let components = cpuid::host(spec::XSAVE_LEAF, 0).eax & !low32(xcr0::PKRU);
        check("xsetbv", ops::try_xsetbv(0, components.into()), None);
        Self { components }
    }

    /// The bytes of the area that are registers.
    fn registers(&self) -> impl Iterator<Item = usize> {
        let x87 = (0..8).map(|n| save_area::X87_REGISTERS + 16 * n).map(|start| start..start + 10);
        let extended = (2..32).filter(|part| self.components >> part & 1 != 0).map(|part| {
            let leaf = cpuid::host(spec::XSAVE_LEAF, part);
            Range { start: leaf.ebx as usize, end: (leaf.ebx + leaf.eax) as usize }
        });
        x87.chain([save_area::XMM]).chain(extended).flatten()
    }

    /// The area's bytes for `mark`: the registers', and the rounding modes.
    fn bytes(&self, mark: u8) -> impl Iterator<Item = (usize, u8)> {
        let x87 =
            [(save_area::X87_CONTROL, 0x7f), (save_area::X87_CONTROL + 1, 3 | (mark & 3) << 2)];
        let sse = [(save_area::MXCSR, 0x80), (save_area::MXCSR + 1, 0x1f | (mark & 3) << 5)];
        let controls = x87.into_iter().chain(sse).chain([(save_area::X87_TAGS, mark)]);
        controls.chain(self.registers().map(move |offset| (offset, mark)))
    }

    /// The area, cleared.
    fn area() -> &'static [AtomicU8; 4096] {
        run!("rep stosb", inout("rdi") map::SCRATCH => _, inout("rcx") PAGE_SIZE => _, in("al") 0u8);
        at(map::SCRATCH)
    }

    fn fill(&self, mark: u8) {
        let area = Self::area();
        self.bytes(mark).for_each(|(offset, byte)| area[offset].store(byte, SeqCst));
        ops::store(map::SCRATCH + save_area::COMPONENTS as u64, self.components);
        match self.components {
            0 => run!("fxrstor64 [{}]", in(reg) map::SCRATCH),
            all => run!("xrstor64 [{}]", in(reg) map::SCRATCH, in("eax") all, in("edx") 0),
        }
    }

    fn check(&self, when: &str, mark: u8) {
        let area = Self::area();
        match self.components {
            0 => run!("fxsave64 [{}]", in(reg) map::SCRATCH),
            all => {
                check(format_args!("XCR0 {when}"), ops::xgetbv(), all.into());
                run!("xsave64 [{}]", in(reg) map::SCRATCH, in("eax") all, in("edx") 0);
            }
        }
        for (offset, byte) in self.bytes(mark) {
            check(
                format_args!("byte {offset} of the save area {when}"),
                area[offset].load(SeqCst),
                byte,
            );
        }
    }
}

fn put_marks(vectors: &Vectors, mark: u8) {
    vectors.fill(mark);
    each_register(mark, |_, value, _, write| write(value));
}

fn check_marks(vectors: &Vectors, when: &str, mark: u8) {
    vectors.check(when, mark);
    each_register(mark, |name, value, read, _| check(format_args!("{name} {when}"), read(), value));
}

fn check_power_on() -> Vectors {
    check("the general registers at power-on, ORed", board().initial_registers.load(SeqCst), 0);
    let vectors = Vectors::enable();
    check_marks(&vectors, "at power-on", 0);
    vectors
}

/// Runs in the other guest during [`next_guest`], and keeps checking its own marks.
pub fn hold_marks() {
    let vectors = Vectors::enable();
    put_marks(&vectors, FIRST);
    pass();
    loop {
        ops::stay_interruptible();
        check_marks(&vectors, "in the other guest", FIRST);
    }
}

pub fn next_guest() {
    let_other_run();
    let vectors = check_power_on();
    put_marks(&vectors, SECOND);
    for _ in 0..SWITCHES {
        let_other_run();
        check_marks(&vectors, "after the other guest's turn", SECOND);
    }
}

/// A word at each end of each piece of RAM.
fn ends_of_ram() -> impl Iterator<Item = u64> {
    map::RAM.into_iter().flat_map(|ram| [ram.start, ram.end - 4])
}

/// Runs in the boot before [`next_boot`], and leaves marks in registers, RAM and a device.
pub fn litter() {
    put_marks(&Vectors::enable(), FIRST);
    ends_of_ram().for_each(|place| ops::store(ops::window(place), FIRST.into()));
    ops::outb(uart::SCRATCH, FIRST);
}

pub fn next_boot() {
    check_power_on();
    for place in ends_of_ram() {
        check(format_args!("RAM at {place:#x}"), ops::load(ops::window(place)), 0);
    }
    check("a device's register", ops::inb(uart::SCRATCH), 0);
}

/// Moves the window between two pages for as long as `more` says, given the count of moves. Only a
/// write to CR4 flushes the TLB, for which the backend may take a new ASID.
fn remap(mark: u8, mut more: impl FnMut(u64) -> bool) {
    let page = |round: u64| map::SCRATCH + round % 2 * PAGE_SIZE;
    let content = |round| u32::from(mark) << 24 | low32(page(round));
    (0..2).for_each(|round| ops::store(page(round), content(round)));
    for round in (0..).take_while(|&round| more(round)) {
        ops::stay_interruptible();
        ops::point_window(page(round));
        set!("cr4", cr4::PAE | if round % 2 == 0 { cr4::PGE } else { 0 });
        check("a page after a flush of the TLB", ops::load(map::WINDOW), content(round));
    }
}

/// Runs in the other guest during [`asid_reuse`], with other bytes at the same addresses.
pub fn remap_for_ever() {
    pass();
    remap(FIRST, |_| true);
}

pub fn asid_reuse() {
    let (flushes, switches) = (2 * board().tlb_tags.load(SeqCst), unloads() + SWITCHES);
    remap(SECOND, |round| round <= flushes || unloads() < switches);
}
