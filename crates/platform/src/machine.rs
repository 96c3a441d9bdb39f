//! The machine as the host first sees it, and setting it up for guests.

use core::cell::RefCell;
use core::fmt;
use core::ops::Range;
use core::sync::atomic::Ordering;
use core::time::Duration;

use hardtack_cpu::speculation::CpuIdentity;
use hardtack_cpu::{ApicId, Clock, cpuid};
use hardtack_manifest::UartAccess;
use hardtack_mmu::{Access, AddressSpace, Extent, FramePool, OutOfMemory, PageSize};

use crate::acpi::{Acpi, IrqLine};
use crate::apic::LocalApic;
use crate::command_line::has_word;
use crate::console_outputs::ConsoleOutputs;
use crate::fatal::fatal;
use crate::interrupts::{IO_CPU, Interrupt};
use crate::power::Power;
use crate::print::say;
use crate::remapping::{InterruptSource, remapper};
use crate::screen::Surface;
use crate::serial::{self, Serial};
use crate::smp::Cpus;
use crate::timer::Clocks;
use crate::trampoline::Trampoline;
use crate::watchdog::{self, Watchdog};
use crate::{calibrate, image, ioapic, lockup_detector, pci, percpu};

const ISA_LINES: u8 = 16;

/// The machine, with the boot CPU running in the boot map, which maps all of it.
pub struct Machine {
    /// The RAM that is free.
    pub pool: FramePool,
    /// How many bytes the firmware calls RAM.
    pub ram: u64,
    /// The largest page that the CPU has.
    pub largest_page: PageSize,
    /// The loader's command line.
    pub command_line: &'static str,
    /// The bytes of the payload, not yet verified.
    pub payload: &'static [u8],
    /// The checksum of the host as it was loaded.
    pub checksum: u64,
    /// The UUID in its SMBIOS tables, if it has one of its own.
    pub uuid: Option<[u8; 16]>,
    /// How the host was started.
    pub origin: Origin,
    /// Where the console is.
    pub outlets: ConsoleOutputs,
    /// Power-off and reset.
    pub power: Power,
    /// What the host's clock read at boot, and each guest's at its own: zero, but for a test of
    /// years of uptime.
    pub clock_start: Duration,
    /// Internal to Hardtack's crates.
    #[doc(hidden)]
    pub firmware: Firmware,
}

/// What boot found that only this crate uses.
pub struct Firmware {
    /// The firmware's tables.
    pub acpi: Acpi,
    /// The boot CPU's first address space.
    pub boot_map: RefCell<AddressSpace>,
    /// Where the other CPUs start.
    pub trampoline: Trampoline,
    /// The chipset's watchdog, once it has been looked for.
    pub watchdog: Option<Watchdog>,
    /// The system's serial number in SMBIOS, or nothing.
    pub serial: heapless::String<64>,
}

/// How the host was started, and what it had to work with. It displays as a line of the banner.
pub struct Origin(#[doc(hidden)] pub BootPath);

/// The contents of an [`Origin`].
pub struct BootPath {
    /// The loader's name, if it is known.
    pub loader: Option<&'static str>,
    /// The firmware is UEFI.
    pub uefi: bool,
    /// The loader left 5-level paging on.
    pub five_levels: bool,
    /// The payload came as the initrd.
    pub from_initrd: bool,
    /// The last host has paused its guests for this one.
    pub follows_handover: bool,
    /// What the TSC was calibrated against.
    pub reference_clock: &'static str,
}

impl Machine {
    /// The clock, which began at boot.
    pub fn clock(&self) -> Clock {
        self.power.clock
    }

    /// The CMOS register of the century, if there is one.
    pub fn century_register(&self) -> Option<u8> {
        self.firmware.acpi.century()
    }

    /// The NUMA node of `cpu`.
    pub fn node_of(&self, cpu: ApicId) -> u32 {
        self.firmware.acpi.node_of(cpu)
    }

    /// Makes the pool prefer the RAM of `node`.
    pub fn prefer_node(&self, node: u32) {
        self.pool.prefer(self.firmware.acpi.memory_of(node));
    }

    /// Starts every CPU, and has each run `probe`.
    pub fn start_cpus<T: Clone + Send>(
        &mut self,
        probe: impl Fn() -> T + Sync + 'static,
    ) -> Result<Cpus<T>, OutOfMemory> {
        let clocks = Clocks { tsc: self.clock(), one_shot: measure_apic_timer(&self.clock()) };
        Cpus::start(&self.pool, &mut self.firmware.trampoline, clocks, probe)
    }

    /// Lets the boot CPU reach a device's registers, until it starts on its job.
    pub fn map_device(&self, range: Range<u64>) -> Result<(), OutOfMemory> {
        self.firmware.boot_map.borrow_mut().map(&self.pool, Extent::covering(range), Access::Device)
    }

    /// An address space with what any host code needs, and nothing else: the host's code and
    /// statics, the local APIC, and the means to report a failure and to power off.
    pub fn address_space(&self) -> Result<AddressSpace, OutOfMemory> {
        let mut space = AddressSpace::new(&self.pool, self.largest_page)?;
        if let Some(framebuffer) = self.outlets.surface.and_then(Surface::framebuffer) {
            space.map_write_combining(&self.pool, framebuffer)?;
        }
        let devices = LocalApic::current().page().into_iter().chain(self.power.pages());
        let devices = devices.chain(self.firmware.watchdog.iter().flat_map(Watchdog::pages));
        let devices = devices.chain(self.outlets.pages()).map(|pages| (pages, Access::Device));
        let per_cpu = percpu::pages().map(|pages| (pages, Access::Data));
        for (extent, access) in image::parts().into_iter().chain(per_cpu).chain(devices) {
            space.map(&self.pool, extent, access)?;
        }
        Ok(space)
    }

    /// Whether the last host has paused its guests for this one. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn follows_handover(&self) -> bool {
        self.origin.0.follows_handover
    }

    /// Whether the loader's command line has this word.
    pub fn has_option(&self, word: &str) -> bool {
        has_word(self.command_line, word)
    }

    /// Every PCI function.
    pub fn pci(&self) -> impl Iterator<Item = pci::Function> {
        pci::functions(self.firmware.acpi.table(b"MCFG"), |window| self.map_device(window).is_ok())
    }

    /// Whether the host has its console, its screen, its watchdog or its power controls among these
    /// ports or addresses. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn has_registers_in(&self, is_port: bool, range: &Range<u64>) -> bool {
        if is_port {
            return self
                .outlets
                .uart()
                .is_some_and(|it| it.access == UartAccess::Port && range.contains(&it.at));
        }
        let watchdog = self.firmware.watchdog.iter().flat_map(Watchdog::pages);
        let screen = self.outlets.surface.and_then(Surface::framebuffer);
        let mut all = self
            .outlets
            .pages()
            .chain(self.power.pages())
            .chain(watchdog)
            .chain(screen)
            .map(Extent::range);
        all.any(|pages| pages.start < range.end && range.start < pages.end)
    }

    /// Looks for the chipset's watchdog, and sets it for twice the lockup detector's `timeout`, so
    /// that the detector reports first. Call this before any [`Self::address_space`].
    pub fn find_watchdog(&mut self, timeout: Duration) {
        let map = |pages: Extent| self.map_device(pages.range()).is_ok();
        let timeout = timeout.saturating_mul(2);
        // Firmware that describes one may be using the registers in ways of its own.
        let found = match self.firmware.acpi.table(b"WDAT") {
            [] => self.pci().find_map(|function| watchdog::probe(map, function, timeout)),
            table => watchdog::parse_wdat(table, timeout),
        };
        self.firmware.watchdog = found.filter(|found| found.pages().all(map));
        if self.firmware.watchdog.as_ref().is_some_and(Watchdog::take_reset_cause) {
            say(format_args!("the chipset's watchdog caused the last reset"));
        }
    }

    /// Starts the chipset's watchdog at once, so that a hang in the rest of the boot resets the machine.
    /// Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn guard_boot(&mut self, timeout: Duration) {
        self.find_watchdog(timeout);
        if let Some(watchdog) = self.firmware.watchdog.clone() {
            watchdog.start();
        }
    }

    /// Starts that watchdog, and makes a CPU that is silent for `timeout` a fatal error. Some CPU
    /// must run the check at each [`next_lockup_check`](crate::next_lockup_check).
    pub fn start_lockup_detector(&self, timeout: Duration) {
        let silent = format_args!("watchdog: a silent CPU after {} s", timeout.as_secs());
        if let Some(watchdog) = self.firmware.watchdog.clone() {
            say(format_args!("{silent}; {watchdog}"));
            watchdog.start();
        } else {
            say(format_args!("{silent}; none in the chipset"));
        }
        lockup_detector::start(timeout, self.clock().now());
    }

    /// Makes `cpu` the one that [`IO_BELL`](crate::IO_BELL) wakes, and has serial input ring it if
    /// that is `wanted`. Returns false if input has to be polled.
    pub fn route_serial_input(&self, cpu: ApicId, wanted: bool) -> bool {
        IO_CPU.store(cpu.0, Ordering::Relaxed);
        let Some(uart) = self.outlets.uart().filter(|_| wanted) else { return true };
        let acpi = &self.firmware.acpi;
        let is_routed = serial::irq(&uart)
            .is_some_and(|irq| ioapic::route_to_io_bell(&self.pool, acpi, acpi.isa_line(irq), cpu));
        if is_routed {
            Serial::interrupt_on_input();
        }
        is_routed
    }

    /// Takes the power button from the firmware, and has it ring [`IO_BELL`](crate::IO_BELL) on
    /// `cpu`. Returns false if the button has to be polled.
    pub fn route_power_button(&self, cpu: ApicId) -> bool {
        let acpi = &self.firmware.acpi;
        let is_routed =
            acpi.sci().is_none_or(|line| ioapic::route_to_io_bell(&self.pool, acpi, line, cpu));
        self.power.claim_button(acpi);
        is_routed
    }

    /// The address and data of the MSI by which `function` raises `interrupt`, through the IOMMU if
    /// that is on. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn route_msi(&self, function: pci::Function, interrupt: &Interrupt) -> (u32, u16) {
        let (source, &Interrupt { vector, cpu }) = (InterruptSource::Function(function), interrupt);
        let remapped = remapper().and_then(|iommu| iommu.remap(&self.pool, source, vector, cpu));
        remapped.unwrap_or_else(|| interrupt.message())
    }

    /// Raises `interrupt` at each edge of the ISA line that the firmware gave a function's INTx.
    ///
    /// Only AML knows where INTx reaches an IO-APIC, so this is a guess, and a line may be shared:
    /// the caller must poll until the interrupt has fired once.
    pub fn route_intx(&self, irq: u8, interrupt: &Interrupt) {
        if irq != 0 && irq < ISA_LINES {
            let line = IrqLine { level: false, ..self.firmware.acpi.isa_line(irq) };
            ioapic::route(&self.pool, &self.firmware.acpi, line, interrupt.vector, interrupt.cpu);
        }
    }
}

/// The APIC timer's rate, unless TSC-deadline mode is usable. Microcode can fix that mode, so it is
/// loaded first.
fn measure_apic_timer(tsc: &Clock) -> Option<Clock> {
    if cpuid::TSC_DEADLINE.here() {
        let fixed_by = CpuIdentity::here().microcode_for_tsc_deadline()?;
        say(format_args!(
            "the TSC deadline is faulty before microcode {fixed_by:#x}, and is not used"
        ));
    }
    let Some(hz) = calibrate::apic_hz(LocalApic::current(), tsc.hz()) else {
        fatal(format_args!(
            "the APIC timer does not count: turn the timers on in the firmware set-up"
        ))
    };
    Some(Clock::new(hz, 0))
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let BootPath { loader, uefi, five_levels, from_initrd, reference_clock, .. } = self.0;
        if let Some(loader) = loader {
            write!(f, "{loader} on ")?;
        }
        write!(f, "{}, at {:#x}", if uefi { "UEFI" } else { "BIOS" }, image::host_range().start)?;
        if from_initrd {
            f.write_str(", payload in the initrd")?;
        }
        if five_levels {
            f.write_str(", left 5-level paging")?;
        }
        let apic = if LocalApic::current().page().is_some() { "xAPIC" } else { "x2APIC" };
        write!(f, "; {apic}; TSC timed by {reference_clock}")
    }
}
