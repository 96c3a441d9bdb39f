//! NVMe, AHCI, virtio-blk and virtio-scsi disks.
//!
//! A command's data goes where its [`DmaRange`](hardtack_mmu::DmaRange)s say, which is mostly a
//! guest's RAM. A driver's own memory holds only queues and lists.

mod ahci;
mod config;
mod nvme;
mod virtio;
mod virtio_scsi;

use hardtack_manifest::pci::Driver;
use hardtack_mmu::Arena;
use hardtack_storage::{
    Drive, DriveInfo, DriveScheduler, Event, Geometry, Reset, Serial, Step, Why,
};

use crate::platform::{Clock, DiskInterrupt, Function, Interrupt};
use crate::{Bus, Error};

/// The PCI class of mass storage.
pub const CLASS: u8 = hardtack_types::pci::BASE_CLASS_STORAGE;
const PAGE: usize = 4096;
/// The most bytes in a command.
const MAX_TRANSFER: u32 = 1 << 20;
/// The timeout of a command that sets a disk up, which may have to spin up first.
const SETUP_TIMEOUT_MILLIS: u32 = 30_000;

/// Takes `function` over, and calls `found` for each drive on it, with the driver's name.
pub fn probe(
    bus: &mut Bus,
    arena: &mut Arena,
    function: Function,
    found: &mut dyn FnMut(&str, Result<&'static mut DriveScheduler, Error>),
) -> Result<(), Error> {
    match crate::driver_for(function) {
        Ok(Driver::Ahci) if cfg!(feature = "ahci") => {
            ahci::probe(bus, arena, function, &mut |drive| found("AHCI", drive))?;
        }
        Ok(Driver::Nvme) if cfg!(feature = "nvme") => {
            found("NVMe", nvme::probe(bus, arena, function))
        }
        Ok(Driver::VirtioBlk) if cfg!(feature = "virtio-blk") => {
            found("virtio-blk", virtio::probe(bus, arena, function));
        }
        Ok(Driver::VirtioScsi) if cfg!(feature = "virtio-scsi") => {
            virtio_scsi::probe(bus, arena, function, &mut |drive| found("virtio-scsi", drive))?;
        }
        _ => return Err(Error::Unsupported),
    }
    Ok(())
}

/// What a drive needs of its PCI function.
#[derive(Clone, Copy)]
struct PciHandle {
    function: Function,
    /// The function's MSI or MSI-X. `None` for INTx, whose routing is a guess.
    interrupt: Option<DiskInterrupt>,
}

impl PciHandle {
    fn new(bus: &mut Bus, function: Function, interrupt: Option<Interrupt>) -> Result<Self, Error> {
        bus.map_config_space(function)?;
        let interrupt = interrupt.map(Interrupt::for_disks);
        Ok(Self { function, interrupt: interrupt.filter(|_| Bus::is_msi_enabled(function)) })
    }

    fn interrupts(self) -> bool {
        self.interrupt.is_some_and(DiskInterrupt::has_come)
    }

    /// Ends the function's DMA, whatever state it is in.
    fn stop_dma(self) {
        self.function.stop_mastering();
        // A read's completion cannot pass the posted writes that the function had already sent.
        self.function.id();
    }
}

fn new_scheduler(
    arena: &mut Arena,
    drive: &'static mut dyn Drive,
    facts: DriveInfo,
) -> Result<&'static mut DriveScheduler, Error> {
    let scheduler = DriveScheduler::new(arena, drive, facts)?;
    Ok(arena.place(scheduler)?)
}

/// Where the page of `tag` starts, among those of all tags.
fn tag_page(tag: u8) -> usize {
    usize::from(tag).wrapping_mul(PAGE)
}

fn geometry(sectors: u64, sector: u32, discards: bool) -> Result<Geometry, Why> {
    let size = sectors.checked_mul(sector.into()).filter(|_| matches!(sector, 512 | 4096));
    let size = size.ok_or("its sectors are of neither 512 nor 4096 bytes")?;
    Ok(Geometry { size, sector, read_only: false, discards })
}

/// A serial number without its padding.
fn serial(bytes: [u8; 20]) -> Serial {
    let text = bytes.map(|byte| if byte.is_ascii_graphic() { byte } else { b' ' });
    str::from_utf8(text.trim_ascii()).ok().and_then(|text| text.try_into().ok()).unwrap_or_default()
}

/// Does `steps` to their end, busy-waiting. Only for use while no guest runs.
fn run(clock: Clock, steps: &mut dyn FnMut(u8) -> Step) -> Result<(), Why> {
    Reset::run(&|| clock.now(), steps)
}

/// The step that waits for the one command in flight, given the drive's next `event`.
fn await_command(event: Option<Event>) -> Step {
    match event {
        Some(Event::Done(_, true)) => Step::Done,
        Some(_) => Step::Await(0, "it refused a command that sets it up"),
        None => Step::Await(SETUP_TIMEOUT_MILLIS, "it did not answer a command that sets it up"),
    }
}
