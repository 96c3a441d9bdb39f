//! The list of tests.

use crate::guest::{
    debug, direct, hypercalls, instructions, interrupts, isolation, memory, mmio, passthrough, smp,
    stops,
};

/// Each CPU has four guests, which differ first of all in who may make hypercalls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Any ring may. The guest also has RAM above 4 GiB.
    Open,
    /// Nobody may. The guest also has a passed function.
    Closed,
    /// Only ring 0 may. The guest has a second vCPU on the next CPU, if there is one.
    Pair,
    /// Likewise, with direct interrupts and a passed function. Its device task is on the next CPU, and
    /// its second vCPU on the one after, if there are three.
    Direct,
}

/// How many kinds there are.
pub const KINDS: usize = 4;

impl Kind {
    /// Picks this kind's element.
    pub fn of<T>(self, [open, closed, pair, direct]: &[T; KINDS]) -> &T {
        match self {
            Self::Open => open,
            Self::Closed => closed,
            Self::Pair => pair,
            Self::Direct => direct,
        }
    }
}

/// The state in which the BSP starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// Flat 32-bit protected mode, as for a kernel.
    Flat,
    RealMode,
    /// Likewise flat, at code that tries PAE paging first.
    Pae,
    /// Long mode without PAE, which no CPU enters.
    Illegal,
}

/// Other guest code that a test needs.
#[derive(Clone, Copy)]
pub enum Companion {
    None,
    /// Runs in the same guest's previous boot.
    After(fn()),
    /// Runs in the [`Kind::Closed`] guest, and shares the CPU with the test once it has itself
    /// passed.
    Beside(fn()),
}

/// What a test needs of the machine. Some needs also name exits that the host must see.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Nothing,
    TwoCpus,
    /// Two CPUs, and posted interrupts.
    Posting,
    /// Direct interrupts, and this many CPUs. No CPU of the host's may be interrupted by the guest.
    Direct(usize),
    /// The Idle HLT intercept: a halt with an interrupt pending must not exit.
    IdleHalt,
    /// A pause-loop exit.
    Spinning,
    /// An exit for a bus lock.
    BusLock,
    /// Anything but QEMU's emulator, for this reason.
    NotQemu(&'static str),
}

/// How the report of a guest's stop starts, if it turned itself off or the host stopped it.
pub const POWER_OFF: &str = "power-off";
pub const KILLED: &str = "the host ended it";
const NOT_RAM: &str = "code, a stack or a table at 0x200";

#[derive(Clone, Copy)]
pub struct Test {
    pub name: &'static str,
    pub main: fn(),
    pub kind: Kind,
    pub start: Start,
    pub companion: Companion,
    pub need: Need,
    /// How the report of its stop must start.
    pub end: &'static str,
}

const fn test(name: &'static str, main: fn()) -> Test {
    let (kind, start, companion, need) = (Kind::Open, Start::Flat, Companion::None, Need::Nothing);
    Test { name, main, kind, start, companion, need, end: POWER_OFF }
}

const fn stop(name: &'static str, main: fn(), end: &'static str) -> Test {
    Test { end, ..test(name, main) }
}

const fn pair(name: &'static str, main: fn()) -> Test {
    Test { kind: Kind::Pair, need: Need::TwoCpus, ..test(name, main) }
}

const fn direct(name: &'static str, main: fn()) -> Test {
    Test { kind: Kind::Direct, need: Need::Direct(2), ..test(name, main) }
}

pub static TESTS: &[Test] = &[
    test("cpuid", instructions::cpuid),
    test("port-io", instructions::port_io),
    test("string-io", instructions::string_io),
    test("msr-policy", instructions::msr_policy),
    test("cr4", instructions::cr4),
    Test {
        need: Need::NotQemu("QEMU never intercepts a read of CR4"),
        ..test("cr4-shadow", instructions::cr4_shadow)
    },
    test("xsetbv", instructions::xsetbv),
    test("host-instructions", instructions::host_instructions),
    Test {
        need: Need::NotQemu("QEMU runs them as if they did nothing"),
        ..test("vmcs-instructions", instructions::vmcs_instructions)
    },
    Test { start: Start::RealMode, ..test("real-mode", memory::real_mode) },
    Test { start: Start::Pae, ..test("pae-paging", memory::pae_paging) },
    test("high-memory", memory::high_memory),
    test("outside-memory", memory::outside_memory),
    test("mmio-loads", mmio::loads),
    test("mmio-stores", mmio::stores),
    test("mmio-arithmetic", mmio::arithmetic),
    test("mmio-registers", mmio::registers),
    test("mmio-addresses", mmio::addresses),
    test("mmio-rights", mmio::rights),
    test("hypercall-registers", hypercalls::registers),
    test("hypercall-user", hypercalls::from_any_ring),
    Test { kind: Kind::Pair, ..test("hypercall-kernel", hypercalls::from_ring_0) },
    Test { kind: Kind::Closed, ..test("hypercall-off", hypercalls::from_nobody) },
    test("hypercall-doorbell", hypercalls::doorbell),
    test("debug-registers", debug::registers),
    test("single-step", debug::single_step),
    Test {
        need: Need::NotQemu("QEMU never raises #AC"),
        ..test("alignment-check", debug::alignment)
    },
    test("cr8", interrupts::cr8),
    test("apic-timer", interrupts::apic_timer),
    test("sti-hlt", interrupts::sti_hlt),
    Test { need: Need::IdleHalt, ..test("idle-hlt", interrupts::sti_hlt) },
    test("nmi-blocking", interrupts::nmi_blocking),
    test("ioapic-edge", interrupts::ioapic_edge),
    test("ioapic-level", interrupts::ioapic_level),
    test("pic", interrupts::pic),
    Test { kind: Kind::Closed, ..test("passed-bar", passthrough::bar) },
    Test { kind: Kind::Closed, ..test("passed-msi", passthrough::msi) },
    pair("smp-start", smp::start),
    pair("tsc-warp", smp::tsc_warp),
    pair("smp-wake", smp::wake),
    pair("ipi-xapic", smp::xapic_destinations),
    pair("ipi-x2apic", smp::x2apic_destinations),
    pair("ipi-busy", smp::busy),
    Test { need: Need::Posting, ..pair("ipi-posted", smp::posted) },
    Test { need: Need::Spinning, ..test("pause-loop", instructions::pause_loop) },
    Test { need: Need::BusLock, ..test("bus-lock", instructions::bus_lock) },
    stop("triple-fault", stops::triple_fault, "triple fault"),
    stop("cli-hlt", stops::halt, "every CPU halted"),
    stop("cli-spin", stops::spin, KILLED),
    Test {
        need: Need::NotQemu("QEMU aborts at a watchpoint on an exception's frame"),
        ..stop("debug-loop", stops::debug_loop, KILLED)
    },
    stop("reboot", stops::reboot, "reboot (ACPI"),
    stop("code-outside-memory", stops::code_outside, NOT_RAM),
    stop("stack-outside-memory", stops::stack_outside, NOT_RAM),
    stop("mmio-not-emulated", stops::not_emulated, "an instruction that is not emulated"),
    Test { start: Start::Illegal, ..stop("refused-entry", || (), "the CPU refused to enter it") },
    Test {
        companion: Companion::Beside(isolation::remap_for_ever),
        ..test("asid-reuse", isolation::asid_reuse)
    },
    Test {
        companion: Companion::Beside(isolation::hold_marks),
        ..test("next-guest", isolation::next_guest)
    },
    Test {
        companion: Companion::After(isolation::litter),
        ..test("next-boot", isolation::next_boot)
    },
    direct("direct-timer", direct::timer),
    direct("direct-priority", direct::priority),
    direct("direct-xapic", direct::xapic),
    direct("direct-level", direct::level),
    direct("direct-firmware", direct::firmware),
    direct("direct-nmi", interrupts::nmi_blocking),
    direct("direct-msi", direct::msi),
    Test { need: Need::Direct(3), ..direct("direct-ipi", direct::ipi) },
    Test { need: Need::Direct(3), ..direct("direct-hotplug", direct::hotplug) },
    direct("direct-kexec", direct::kexec),
    direct("direct-confined", direct::confined),
    Test { end: KILLED, ..direct("direct-masked", direct::masked) },
    Test { end: "its watchdog ran out", ..direct("direct-watchdog", direct::watchdog) },
    Test { end: "every CPU halted", ..direct("direct-halt", direct::halt) },
    Test {
        companion: Companion::After(direct::litter),
        ..direct("direct-next-boot", direct::is_clean)
    },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_test_once() {
        let manual = include_str!("../../../docs/selftest.md");
        let rows = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
        assert_eq!(Vec::from_iter(rows), Vec::from_iter(TESTS.iter().map(|test| test.name)));
    }
}
