//! The boot CPU's first steps, and what it learns about the machine.

use core::cell::RefCell;
use core::ops::Range;
use core::sync::atomic::Ordering;

use hardtack_cpu::spec::cr4;
use hardtack_cpu::{ApicId, Clock, cpuid};
use hardtack_manifest::{Error, Payload};
use hardtack_mmu::{Access, AddressSpace, Arena, Extent, FramePool, OutOfMemory, PageSize, entry};
use hardtack_types::{GIB, HostPhysAddr, KIB, MIB, PAGE_SIZE, to_usize};

use crate::acpi::Acpi;
use crate::apic::LocalApic;
use crate::cpu::{self, Clocks};
use crate::params::{BootParams, COMMAND_LINE};
use crate::trampoline::{self, Trampoline};
use crate::{Cpus, Power, Serial, calibrate, fatal, image, report, routing, traps};

/// Addresses are mapped one to one, so RAM beyond the lower half of them is of no use.
const REACH: u64 = 1 << 47;
/// Firmware scribbles below this, and keeps its own data above.
const LOW_MEMORY: Range<u64> = 64 * KIB..512 * KIB;

/// Where the IO-APICs and the local APIC are, unless the firmware has moved them.
const INTERRUPT_CONTROLLERS: Range<u64> = 0xfec0_0000..0xff00_0000;

/// The machine, with the boot CPU running in a map of all of it.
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
    /// The way out.
    pub power: Power,
    pub(crate) acpi: Acpi,
    boot_map: RefCell<AddressSpace>,
    clocks: Clocks,
    trampoline: Trampoline,
}

/// Where the entry code goes, in the loader's page tables.
#[cfg_attr(not(target_os = "none"), expect(dead_code, reason = "the entry code calls it"))]
pub(crate) extern "sysv64" fn start(params: *const BootParams, checksum: u64) -> ! {
    unsafe extern "Rust" {
        safe static hardtack_main: fn(Machine) -> !;
    }
    Serial::init();
    report::fresh_line();
    cpu::prepare();
    if !cpuid::NX.here() {
        fatal(format_args!("this CPU has no NX bit: turn it on in the firmware set-up"));
    }
    // SAFETY: the boot protocol has the loader map the parameters and the command line.
    let (params, command_line) = unsafe {
        let params = params.read();
        let line = params.command_line().map(|at| copy_string(at)).unwrap_or_default();
        (params, line)
    };
    match Machine::discover(&params, &command_line, checksum) {
        Ok(machine) => hardtack_main(machine),
        Err(OutOfMemory) => fatal(format_args!(
            "the memory map has {} MiB of RAM, too little for the host itself or with none below \
             512 KiB: give the machine more RAM",
            ram(&params) / MIB
        )),
    }
}

/// # Safety
/// A string that ends in a zero must be mapped at `at`.
unsafe fn copy_string(at: u64) -> heapless::String<COMMAND_LINE> {
    let start = core::ptr::with_exposed_provenance::<u8>(to_usize(at));
    // SAFETY: the caller's promise, as no byte after the zero is read.
    let bytes = (0..COMMAND_LINE).map(|index| unsafe { start.add(index).read() });
    bytes.take_while(|&byte| byte != 0).map(|byte| char::from(byte & 0x7f)).collect()
}

fn ram(params: &BootParams) -> u64 {
    params.ram().fold(0, |sum, range| sum.saturating_add(range.end.saturating_sub(range.start)))
}

impl Machine {
    fn discover(
        params: &BootParams,
        command_line: &str,
        checksum: u64,
    ) -> Result<Self, OutOfMemory> {
        let largest_page = if cpuid::HUGE_PAGES.here() { PageSize::Huge } else { PageSize::Large };
        let mut boot_map = enter_boot_map(largest_page)?;
        let pool = FramePool::default();
        // SAFETY: what the firmware keeps and what the loader placed are reserved before the first
        // allocation. The loader's own data has been copied.
        params.ram().for_each(|range| unsafe { pool.add(range) });
        params
            .reserved()
            .chain([0..LOW_MEMORY.start, REACH..u64::MAX])
            .for_each(|r| pool.reserve(r));
        let payload = find_payload(&pool, params);
        pool.reserve(image::host().start..payload.end);
        let low = pool.take(trampoline::BYTES)?;
        if low.extent().range().end > LOW_MEMORY.end {
            return Err(OutOfMemory);
        }
        pool.reserve(0..MIB);

        // The tables for this come from the lowest free RAM, which is mapped already.
        for range in params.ram().chain(params.acpi()) {
            let large = PageSize::Large as u64;
            let start = range.start & !large.wrapping_sub(1);
            let end = range.end.min(REACH).next_multiple_of(large);
            boot_map.map(&pool, Extent::covering(start..end), Access::All)?;
        }
        let mut trampoline = Trampoline::new(low, &boot_map);
        if cpu::read_cr4() & cr4::LA57 != 0 {
            trampoline.pass_through();
        }

        let acpi = find_acpi(&boot_map, params);
        routing::mask_all(&acpi);
        let clocks = measure_clocks(&acpi, LocalApic::init());
        let line = Arena::new(&pool).place(heapless::String::<COMMAND_LINE>::new())?;
        let _fits = line.push_str(command_line);
        Ok(Self {
            ram: ram(params),
            largest_page,
            command_line: line,
            // SAFETY: it is RAM, and was reserved.
            payload: unsafe { image::constant(payload) },
            checksum,
            power: Power::new(&acpi, clocks.tsc),
            pool,
            acpi,
            boot_map: boot_map.into(),
            clocks,
            trampoline,
        })
    }

    /// The clock, which began at boot.
    pub fn clock(&self) -> Clock {
        self.clocks.tsc
    }

    /// The CMOS register of the century, if there is one.
    pub fn century_register(&self) -> Option<u8> {
        self.acpi.century()
    }

    /// The NUMA node of `cpu`.
    pub fn node_of(&self, cpu: ApicId) -> u32 {
        self.acpi.node_of(cpu)
    }

    /// Makes the pool prefer the RAM of `node`.
    pub fn prefer_node(&self, node: u32) {
        self.pool.prefer(self.acpi.memory_of(node));
    }

    /// Starts every CPU, and has each run `survey`.
    pub fn start_cpus<T: Clone + Send>(
        &mut self,
        survey: impl Fn() -> T + Sync + 'static,
    ) -> Result<Cpus<T>, OutOfMemory> {
        Cpus::start(&self.pool, &mut self.trampoline, self.clocks, self.acpi.cpus(), survey)
    }

    /// Lets the boot CPU reach a device's registers, until it starts on its job.
    pub fn map_device(&self, range: Range<u64>) -> Result<(), OutOfMemory> {
        self.boot_map.borrow_mut().map(&self.pool, Extent::covering(range), Access::Device)
    }

    /// An address space with what any host code needs, and nothing else: the host's code and
    /// statics, the local APIC, and the means to report a failure and to power off.
    pub fn address_space(&self) -> Result<AddressSpace, OutOfMemory> {
        let mut space = AddressSpace::new(&self.pool, self.largest_page)?;
        let devices = LocalApic::current().page().into_iter().chain(self.power.pages());
        let devices = devices.map(|pages| (pages, Access::Device));
        for (extent, access) in image::parts().into_iter().chain(devices) {
            space.map(&self.pool, extent, access)?;
        }
        Ok(space)
    }

    /// Makes `cpu` the one that [`IO_BELL`](crate::IO_BELL) wakes. Returns whether serial input
    /// and the power button will ring it; if not, they have to be polled.
    pub fn listen_on(&self, cpu: ApicId) -> bool {
        traps::IO_CPU.store(cpu.0, Ordering::Relaxed);
        let rings = |line| routing::ring_for(&self.acpi, line, cpu);
        let serial = rings(self.acpi.isa_line(crate::serial::IRQ));
        if serial {
            Serial::interrupt_on_input();
        }
        let button = !self.power.has_button() || self.acpi.sci().is_some_and(rings);
        self.power.claim_button(&self.acpi);
        serial && button
    }
}

/// Leaves the loader's page tables for ones that map the low 4 GiB and the host.
fn enter_boot_map(largest_page: PageSize) -> Result<AddressSpace, OutOfMemory> {
    let pool = FramePool::default();
    // SAFETY: the image sets these pages aside, and this runs once.
    unsafe { pool.add(image::early_frames()) };
    let mut space = AddressSpace::new(&pool, largest_page)?;
    let host = image::host();
    // Small pages for the first mebibyte, whose memory types are mixed.
    space.map(&pool, Extent::covering(0..MIB), Access::All)?;
    space.map(&pool, Extent::covering(INTERRUPT_CONTROLLERS), Access::Device)?;
    for range in [0..4 * GIB, host.start..host.end.saturating_add(PAGE_SIZE)] {
        space.map(&pool, Extent::covering(range), Access::All)?;
    }
    let mut root = space.root().0;
    if cpu::read_cr4() & cr4::LA57 != 0 {
        let top = Arena::new(&pool).pages(PAGE_SIZE)?;
        let first = (root | entry::PRESENT | entry::WRITABLE).to_le_bytes();
        top.fill(0);
        top.iter_mut().zip(first).for_each(|(to, byte)| *to = byte);
        root = top.as_ptr().expose_provenance() as u64;
    }
    // SAFETY: the loader's tables and ours both map the host one to one.
    unsafe { core::arch::asm!("mov cr3, {}", in(reg) root, options(nostack, preserves_flags)) };
    Ok(space)
}

/// Where the payload lies, going by its header. A loader that runs out of RAM cuts it short.
fn find_payload(pool: &FramePool, params: &BootParams) -> Range<u64> {
    let start = image::host().end;
    // SAFETY: the boot map has this page, and nothing writes it.
    let header = unsafe { image::constant(start..start.saturating_add(PAGE_SIZE)) };
    let bytes =
        Payload::total_len(header).unwrap_or_else(|error: Error| fatal(format_args!("{error}")));
    let payload = start..start.saturating_add(bytes);
    if pool.free_within(&payload) != bytes {
        fatal(format_args!(
            "the image is truncated: its {} MiB do not fit in one piece at {start:#x}, in the \
             machine's {} MiB of RAM: give the machine more RAM, or make the image smaller",
            bytes.div_ceil(MIB),
            ram(params).div_ceil(MIB),
        ));
    }
    payload
}

fn find_acpi(boot_map: &AddressSpace, params: &BootParams) -> Acpi {
    let memory = |start: u64, len: usize| {
        let range =
            start..start.checked_add(len as u64).filter(|&end| start != 0 && end <= REACH)?;
        let mut pages = Extent::covering(range.clone()).range().step_by(to_usize(PAGE_SIZE));
        // SAFETY: it is mapped, and the firmware's tables lie outside the pool.
        pages
            .all(|page| boot_map.maps(HostPhysAddr(page)))
            .then(|| unsafe { image::constant(range) })
    };
    Acpi::find(&memory, params.rsdp()).unwrap_or_else(|| {
        fatal(format_args!(
            "the firmware has no ACPI tables, or the loader did not pass them on: turn ACPI on in \
             the firmware set-up, or use another loader"
        ))
    })
}

fn measure_clocks(acpi: &Acpi, apic: LocalApic) -> Clocks {
    let missing = |what| {
        fatal(format_args!("{what} does not count: turn the timers on in the firmware set-up"))
    };
    let hz = calibrate::tsc_hz(acpi.pm_timer());
    let hz = hz.unwrap_or_else(|| missing("the ACPI PM timer, like the 8254,"));
    let one_shot = (!cpuid::TSC_DEADLINE.here())
        .then(|| calibrate::apic_hz(apic, hz).unwrap_or_else(|| missing("the APIC timer")));
    Clocks { tsc: Clock::new(hz, Clock::tsc()), one_shot: one_shot.map(|hz| Clock::new(hz, 0)) }
}
