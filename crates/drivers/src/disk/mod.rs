//! NVMe, AHCI and virtio-blk disks.
//!
//! Each tag has a buffer of its own, and those are all that a disk does DMA to: never a guest's RAM.

mod ahci;
mod nvme;
mod virtio;

use hardtack_boot::pci::Function;
use hardtack_boot::{DiskInterrupt, Interrupt};
use hardtack_mmu::Arena;
use hardtack_storage::{Command, Disk, Drive, Event, Facts, PIECE, Shape, TAGS, Why};
use virtio_spec::Id;

use crate::dma::Dma;
use crate::{Bus, Error};

/// The PCI class of mass storage.
pub const CLASS: u8 = 1;
const AHCI: [u8; 3] = [CLASS, 6, 1];
const NVME: [u8; 3] = [CLASS, 8, 2];
/// For a command that identifies a disk, which may have to spin up.
const IDENTIFY_MILLIS: u64 = 30_000;

/// Takes `function` over, and calls `found` for each disk on it, with the driver's name.
pub fn probe(
    bus: &mut Bus,
    arena: &mut Arena,
    function: Function,
    found: &mut dyn FnMut(&str, Result<Disk, Error>),
) -> Result<(), Error> {
    match function.class() {
        AHCI if cfg!(feature = "ahci") => {
            return ahci::probe(bus, arena, function, &mut |disk| found("AHCI", disk));
        }
        NVME if cfg!(feature = "nvme") => found("NVMe", nvme::probe(bus, arena, function)),
        _ if cfg!(feature = "virtio-blk") && crate::virtio::is_a(function, Id::Block) => {
            found("virtio-blk", virtio::probe(bus, arena, function));
        }
        _ => return Err(Error::Unsupported),
    }
    Ok(())
}

/// What differs from one kind to the next. The methods are [`Drive`]'s.
trait Controller: Send {
    fn submit(&mut self, tag: u8, command: Command, buffers: &mut Dma) -> bool;
    fn poll(&mut self) -> Option<Event>;
    fn reset(&mut self) -> Result<(), Why>;
    fn close(&mut self) {}
}

struct Driven {
    controller: &'static mut dyn Controller,
    buffers: Dma,
    interrupt: Option<DiskInterrupt>,
}

fn buffers(arena: &mut Arena) -> Result<Dma, Error> {
    Ok(Dma::new(arena, buffer(TAGS))?)
}

/// Where the buffer of `tag` starts.
fn buffer(tag: u8) -> usize {
    usize::from(tag).wrapping_mul(PIECE)
}

fn shape(sectors: u64, sector: u32, discards: bool) -> Result<Shape, Why> {
    let size = sectors.checked_mul(sector.into()).filter(|_| matches!(sector, 512 | 4096));
    let size = size.ok_or("its sectors are of neither 512 nor 4096 bytes")?;
    Ok(Shape { size, sector, read_only: false, discards })
}

/// Without the padding.
fn serial(bytes: [u8; 20]) -> heapless::String<20> {
    let text = bytes.map(|byte| if byte.is_ascii_graphic() { byte } else { b' ' });
    str::from_utf8(text.trim_ascii()).ok().and_then(|text| text.try_into().ok()).unwrap_or_default()
}

fn listen(interrupt: Option<Interrupt>) -> Option<DiskInterrupt> {
    interrupt.map(Interrupt::for_disks)
}

impl Driven {
    fn into_disk(self, arena: &mut Arena, facts: Facts) -> Result<Disk, Error> {
        Ok(Disk::new(arena.place(self)?, facts))
    }
}

impl Drive for Driven {
    fn fill(&mut self, tag: u8, from: &[u8]) {
        self.buffers.write(buffer(tag), from);
    }

    fn drain(&self, tag: u8, into: &mut [u8]) {
        self.buffers.read(buffer(tag), into);
    }

    fn submit(&mut self, tag: u8, command: Command) -> bool {
        self.controller.submit(tag, command, &mut self.buffers)
    }

    fn poll(&mut self) -> Option<Event> {
        self.controller.poll()
    }

    fn reset(&mut self) -> Result<(), Why> {
        self.controller.reset()
    }

    fn interrupts(&self) -> bool {
        self.interrupt.is_some_and(DiskInterrupt::has_come)
    }

    fn close(&mut self) {
        self.controller.close();
    }
}

/// Waits for the one command that is in flight.
fn finish(clock: &hardtack_cpu::Clock, poll: &mut dyn FnMut() -> Option<Event>) -> Result<(), Why> {
    let mut event = None;
    crate::wait(clock, IDENTIFY_MILLIS, &mut || {
        event = poll();
        event.is_some()
    });
    match event {
        Some(Event::Done(_, true)) => Ok(()),
        Some(_) => Err("it refused a command that sets it up"),
        None => Err("it did not answer a command that sets it up"),
    }
}
