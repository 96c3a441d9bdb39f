//! Finding the machine's drives, and what is on them.

use core::fmt::{Arguments, Display, Write};

use hardtack_cpu::ApicId;
use hardtack_drivers::{Bus, Error, disk, why_unsupported};
use hardtack_manifest::trailer::{PciItem, Selector, SelectorKind};
use hardtack_manifest::{Guest, limit};
use hardtack_mmu::{Access, Arena, OutOfMemory};
use hardtack_platform::Machine;
use hardtack_platform::internal::{feed_watchdog, say_as};
use hardtack_platform::pci::Function;
use hardtack_storage::gpt::Table;
use hardtack_storage::{Claim, DriveScheduler, Geometry, IO_CHUNK};
use hardtack_types::{GIB, Instant, MIB, PAGE_SIZE, Severity};

use super::monitor::Monitor;
use crate::address_space::AddressSpaceBuilder;
use crate::services::dma::probe_confined;

/// One of the machine's drives that has been taken over.
pub struct Drive {
    pub name: heapless::String<40>,
    /// Its controller.
    pub function: Function,
    pub scheduler: &'static mut DriveScheduler,
    pub monitor: Monitor,
}

pub type Drives = heapless::Vec<Drive, 32>;

/// One disk of one guest, and what on the drives matches it.
pub struct WantedDisk {
    pub guest: usize,
    pub index: usize,
    pub claim: Claim,
    /// The bytes that its image and the record of the fill need.
    pub least: u64,
}

/// Whether any of the guests' `pci` could mean `function`, even one that is ambiguous or will be refused.
pub fn may_be_passed(function: Function, pci: &[PciItem]) -> bool {
    let address = (SelectorKind::Address, (function.segment, function.number));
    let names = [address, (SelectorKind::Id, function.id())]
        .map(|(kind, words)| Selector::of_words(kind, words));
    pci.iter().any(|item| names.contains(&item.selector))
}

/// The claims of a guest's disks.
pub fn wanted_by(guest: usize, config: &Guest) -> impl Iterator<Item = WantedDisk> + Clone {
    config.disks.iter().enumerate().filter_map(move |(index, disk)| {
        let claim = Claim::new(disk.target?, disk.read_only);
        Some(WantedDisk { guest, index, claim, least: disk.len.saturating_add(PAGE_SIZE) })
    })
}

/// The clock for blocking I/O. Waiting for a disk is no hang, so it feeds a watchdog that guards the boot.
pub fn boot_time(machine: &Machine) -> Instant {
    feed_watchdog();
    machine.clock().now()
}

/// Takes the machine's disks over, lists them and their partitions, and shuts them down. None is
/// sent a write or a flush.
pub fn list_disks(
    machine: &Machine,
    io: &mut AddressSpaceBuilder,
    cpu: ApicId,
) -> Result<(), OutOfMemory> {
    for drive in &mut scan(machine, io, cpu, &mut [], &[], say_as)?.0 {
        let _nothing_to_flush = drive.scheduler.close(&|| machine.clock().now());
    }
    machine.prefer_node(machine.node_of(cpu));
    Ok(())
}

/// Takes the drives over, and matches what is on them against `wanted`. Also returns a buffer for
/// blocking I/O, and whether no controller has failed. The pool is left preferring the low 4 GiB, as
/// some controllers reach no further. `list` gets the lines that another scan would repeat.
pub fn scan(
    machine: &Machine,
    io: &mut AddressSpaceBuilder,
    cpu: ApicId,
    wanted: &mut [WantedDisk],
    pci: &[PciItem],
    list: fn(Severity, Arguments),
) -> Result<(Drives, &'static mut [u8; IO_CHUNK], bool), OutOfMemory> {
    machine.pool.prefer(core::iter::once(0..4 * GIB));
    let ((mut drives, sees_all), buffer) =
        (probe(machine, io, cpu, list)?, Arena::new(&machine.pool).zeroed()?);
    for (number, drive) in drives.iter_mut().enumerate() {
        let is_passed = may_be_passed(drive.function, pci);
        read_partitions(number, drive, is_passed, wanted, &|| boot_time(machine), buffer, list);
    }
    Ok((drives, buffer, sees_all))
}

/// Takes over every drive that has a driver, and names those that have none. Also returns whether no
/// driver has failed.
fn probe(
    machine: &Machine,
    io: &mut AddressSpaceBuilder,
    cpu: ApicId,
    list: fn(Severity, Arguments),
) -> Result<(Drives, bool), OutOfMemory> {
    let sees_all = core::cell::Cell::new(true);
    let (mut bus, mut drives) = (Bus::new(machine, cpu), Drives::new());
    for function in machine.pci().filter(|function| matches!(function.class(), [disk::CLASS, ..])) {
        let (vendor, device) = function.id();
        let log_error = |error| {
            let has_no_driver = matches!(error, Error::Unsupported);
            sees_all.set(sees_all.get() && has_no_driver);
            let why: &dyn Display = match &error {
                Error::OutOfMemory => &"the machine has too little RAM",
                Error::Unsupported => &why_unsupported(function),
                Error::Failed(why) => why,
            };
            let report = if has_no_driver { list } else { say_as };
            report(
                Severity::Warning,
                format_args!("disk {function}: {vendor:04x}:{device:04x} is not used: {why}"),
            );
        };
        let mut add = |driver: &str, scheduler: Result<&'static mut DriveScheduler, Error>| {
            let mut name = heapless::String::new();
            let _fits = write!(name, "disk {} ({driver} {function})", drives.len());
            let drive =
                Drive { name, function, scheduler: scheduler?, monitor: Monitor::default() };
            drives.push(drive).map_err(|_| Error::Failed("there are too many"))
        };
        let found = &mut |driver: &str, scheduler| add(driver, scheduler).unwrap_or_else(log_error);
        let probe = |arena: &mut Arena| disk::probe(&mut bus, arena, function, found);
        probe_confined(machine, io, function, probe).unwrap_or_else(log_error);
    }
    bus.windows().iter().try_for_each(|&window| io.map(window, Access::Device))?;
    Ok((drives, sees_all.get()))
}

/// Lists every disk and partition of drive `number`, and shows each to each claim.
fn read_partitions(
    number: usize,
    Drive { name, scheduler, .. }: &mut Drive,
    is_passed: bool,
    wanted: &mut [WantedDisk],
    clock: &dyn Fn() -> Instant,
    buffer: &mut [u8; IO_CHUNK],
    list: fn(Severity, Arguments),
) {
    for (disk, serial) in scheduler.facts.disks.clone() {
        let serial = scheduler.long_serial(disk.number).unwrap_or(&serial);
        let Geometry { size, sector, .. } = disk.shape;
        list(
            Severity::Notice,
            format_args!("{name}: serial \"{serial}\", {} MiB in sectors of {sector}", size / MIB),
        );
        let mut is_guest_owned = false;
        for WantedDisk { claim, .. } in wanted.iter_mut() {
            is_guest_owned |= claim.see_disk(number, disk, serial);
        }
        let table = match Table::read(&mut scheduler.blocking(disk, clock), buffer) {
            Ok(table) => table,
            Err(why) => {
                list(Severity::Notice, format_args!("{name}: {why}"));
                continue;
            }
        };
        if table.is_backup {
            list(
                Severity::Warning,
                format_args!("{name}: its GPT is damaged, so the backup is used: repair it"),
            );
        }
        for partition in table.partitions() {
            list(
                Severity::Notice,
                format_args!("{name}: partition \"{}\", {}", partition.label, partition.uuid),
            );
            // The host's own partitions decide what runs, so they are never ones that a guest wrote.
            let may_match = |it: &&mut WantedDisk| !is_guest_owned || it.guest < limit::GUESTS;
            for WantedDisk { claim, .. } in wanted.iter_mut().filter(may_match) {
                claim.see_partition(number, disk, &partition, is_guest_owned || is_passed);
            }
        }
    }
}
