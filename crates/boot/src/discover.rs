//! The boot CPU's first steps: from the loader's parameters to a [`Machine`].

use core::ops::Range;
use core::sync::atomic::Ordering;
use core::time::Duration;

use hardtack_cpu::spec::cr4;
use hardtack_cpu::{Clock, cpuid};
use hardtack_manifest::Payload;
use hardtack_mmu::{Access, Arena, Extent, FramePool, OutOfMemory, PageSize};
use hardtack_platform::internal::*;
use hardtack_platform::{ConsoleOutputs, Machine, Origin, Power, fatal};
use hardtack_types::{KIB, MIB, PAGE_SIZE};
use zerocopy::FromZeros;

use crate::boot_map::BootMap;
#[cfg(feature = "updates")]
use crate::inheritance;
use crate::params::BootParams;
use crate::quiesce::quiesce;
use crate::{payload, smbios};

/// Where the trampoline may go. Firmware corrupts RAM below this, and a BIOS may keep data above it
/// that its E820 map does not reserve.
const LOW_MEMORY: Range<u64> = 64 * KIB..512 * KIB;

/// Where the entry code goes, in the loader's page tables, with the address of the parameters.
pub(crate) extern "sysv64" fn start(params: u64, checksum: u64) -> ! {
    unsafe extern "Rust" {
        safe static hardtack_main: fn(Machine) -> !;
    }
    prepare_cpu();
    if !cpuid::NX.here() {
        fatal(format_args!("this CPU has no NX bit: turn it on in the firmware set-up"));
    }
    match discover(params, checksum) {
        Ok(machine) => hardtack_main(machine),
        Err(OutOfMemory) => fatal(format_args!(
            "the memory map has too little RAM for the host itself, or none below 512 KiB: give \
             the machine more RAM"
        )),
    }
}

fn discover(params: u64, checksum: u64) -> Result<Machine, OutOfMemory> {
    let largest_page = if cpuid::HUGE_PAGES.here() { PageSize::Huge } else { PageSize::Large };
    // SAFETY: the boot protocol has the loader map its parameters, and they are copied at once.
    let params = unsafe { constant(params..params.saturating_add(PAGE_SIZE)) };
    let mut params = field(params, 0).unwrap_or_else(BootParams::new_zeroed);
    params.sanitize();
    let surface = params.screen().filter(Surface::is_usable);
    // SAFETY: this runs once, on the image's own stack.
    let boot_map = unsafe { BootMap::enter(largest_page, surface.and_then(Surface::framebuffer)) }?;
    // SAFETY: of what this reads, only the payload and ACPI's tables are kept past the pool's
    // first allocation, and they are reserved before it.
    let memory = |start, len| unsafe { boot_map.read(start, len) };
    let command_line = params.command_line(&memory);
    let pool = ram(&params, &memory);
    let ram = pool.free();
    let system = smbios::System::find(&memory, params.smbios_entries(&memory));
    let serial = system.as_ref().filter(|_| cfg!(feature = "serial-number"));
    let serial = serial.and_then(|it| it.serial()?.try_into().ok()).unwrap_or_default();
    let uuid = system
        .and_then(|system| system.uuid())
        .or_else(|| options(&command_line, "uuid").find_map(smbios::parse_uuid));

    // These may name the console, so their failures wait until that is open.
    let acpi = Acpi::find(&memory, params.rsdps(&memory, &command_line));
    let payload = payload::find(&memory, &pool, params.initrd());
    let manifest = payload.as_ref().ok().and_then(|bytes| Payload::parse(bytes).ok());
    configure_fatal(manifest.as_ref(), has_word(&command_line, "stay-on"));
    #[cfg(feature = "updates")]
    if manifest.is_some_and(|payload| payload.tail_len() != 0) {
        crate::chainload::keep(&params, &command_line, &memory, &pool);
        let is_on_trial = has_word(&command_line, crate::chainload::FROM_SLOT[1]);
        insist_on_reboot(is_on_trial && !has_word(&command_line, "stay-on"));
    }
    #[cfg(feature = "updates")]
    let record = inheritance::find(params.handover, &memory, &pool);
    let uarts = [manifest.and_then(|m| m.host().console), acpi.as_ref().and_then(Acpi::console)];
    let map_device = |pages| boot_map.map_early(pages, Access::Device).is_some();
    // SAFETY: its pages are reserved below, and `address_space` maps them.
    let outputs = unsafe { ConsoleOutputs::open(map_device, &command_line, uarts, surface) };
    let payload = payload.unwrap_or_else(|error| fatal(format_args!("{error}")));
    let acpi = acpi.unwrap_or_else(|| {
        fatal(format_args!(
            "the firmware has no ACPI tables, or the loader did not pass them on: turn ACPI on \
                 in the firmware set-up, or use another loader"
        ))
    });

    mask_all_interrupts(&acpi);
    let seconds = options(&command_line, "clock-start").last().and_then(|n| n.parse::<u32>().ok());
    let clock_start = Duration::from_secs(seconds.unwrap_or(0).into());
    LocalApic::init(!has_word(&command_line, "no-x2apic") && !acpi.opts_out_of_x2apic());
    MAY_SLEEP_DEEPLY.store(!has_word(&command_line, "no-deep-sleep"), Ordering::Relaxed);
    let start_clock = || start_clock(&acpi, &boot_map, clock_start);
    #[cfg(feature = "updates")]
    let start_clock = || record.map_or_else(start_clock, inheritance::clock);
    let (clock, reference_clock) = start_clock();
    quiesce(&acpi, &boot_map, &clock, params.is_from_kexec());

    let kept = [Extent::holding(payload)].into_iter().chain(outputs.pages()).map(Extent::range);
    kept.chain([host_range()]).chain(acpi.ranges()).for_each(|range| pool.reserve(range));
    #[cfg(feature = "updates")]
    let inherited = record.map(|record| inheritance::set_aside(record, &pool));
    let mut trampoline = claim_ram(&pool, &boot_map, params.is_uefi())?;
    #[cfg(feature = "updates")]
    inherited.into_iter().flatten().try_for_each(|range| map_ram(range, &pool, &boot_map))?;
    let five_levels = read_cr4() & cr4::LA57 != 0;
    if five_levels {
        trampoline.leave_five_level_paging();
    }
    let power = Power::new(&acpi, clock);
    let general =
        acpi.general_events().filter_map(|events| events.enable().pages(events.bytes.into()));
    power
        .pages()
        .chain(general)
        .try_for_each(|pages| boot_map.map(&pool, pages, Access::Device))?;
    power.install();
    create_percpu(&pool, acpi.cpus())?;

    let from_initrd = payload.as_ptr().addr() as u64 != host_range().end;
    #[cfg(feature = "updates")]
    let follows_handover = record.is_some();
    #[cfg(not(feature = "updates"))]
    let follows_handover = false;
    let (loader, uefi) = (params.loader(), params.is_uefi());
    Ok(Machine {
        ram,
        largest_page,
        command_line: Arena::new(&pool).place(command_line)?,
        payload,
        checksum,
        uuid,
        origin: Origin(BootPath {
            loader,
            uefi,
            five_levels,
            from_initrd,
            follows_handover,
            reference_clock,
        }),
        outlets: outputs,
        power,
        pool,
        clock_start,
        firmware: Firmware { acpi, boot_map: boot_map.space, trampoline, watchdog: None, serial },
    })
}

/// All the RAM of the loader's map.
fn ram(params: &BootParams, memory: &impl PhysMemory) -> FramePool {
    let pool = FramePool::default();
    let ranges = |wanted| params.ranges(memory).filter(move |range| range.1 == wanted).map(|r| r.0);
    // SAFETY: `discover` reserves what is in use before the first allocation.
    ranges(true).for_each(|range| unsafe { pool.add(range) });
    ranges(false).chain(core::iter::once(physical_limit()..u64::MAX)).for_each(|r| pool.reserve(r));
    pool
}

/// Takes the low pages for the AP trampoline, and maps the rest of the pool.
fn claim_ram(pool: &FramePool, boot_map: &BootMap, uefi: bool) -> Result<Trampoline, OutOfMemory> {
    pool.reserve(0..LOW_MEMORY.start);
    let low = pool.take(Trampoline::BYTES)?;
    if low.extent().range().end > if uefi { MIB } else { LOW_MEMORY.end } {
        return Err(OutOfMemory);
    }
    pool.reserve(0..MIB);
    // The tables for this come from the lowest free RAM, which is mapped already.
    pool.ranges().try_for_each(|range| map_ram(range, pool, boot_map))?;
    Ok(Trampoline::new(low, &boot_map.space.borrow()))
}

fn map_ram(range: Range<u64>, pool: &FramePool, boot_map: &BootMap) -> Result<(), OutOfMemory> {
    let large = PageSize::Large as u64;
    let pages = range.start & !large.wrapping_sub(1)..range.end.next_multiple_of(large);
    boot_map.map(pool, Extent::covering(pages), Access::All)
}

/// A clock that reads `time` now, and what it was calibrated against.
fn start_clock(acpi: &Acpi, boot_map: &BootMap, time: Duration) -> (Clock, &'static str) {
    let Some((hz, reference)) = tsc_hz(acpi, |first, bytes| boot_map.registers(first, bytes))
    else {
        fatal(format_args!(
            "no PM timer, HPET, 8254 or RTC counts: turn the timers on in the firmware set-up"
        ))
    };
    (Clock::new(hz, Clock::new(hz, 0).tsc_before(time)), reference)
}
