//! virtio-blk (virtio 1.2, 5.2), for a host that is itself a virtual machine.

use hardtack_boot::pci::Function;
use hardtack_mmu::Arena;
use hardtack_storage::{Command, DISCARD, Disk, Event, Facts, Op, Shape, TAGS, Why};
use hardtack_types::{join32, low8};
use virtio_spec::F;
use virtio_spec::blk::{F as Blk, S, T};

use super::{Controller, Driven, buffer, buffers, finish, listen, serial, shape};
use crate::dma::{Dma, DmaAddress};
use crate::virtio::{Buffer, Queue, Transport};
use crate::{Bus, Error};

/// Offsets in the configuration (5.2.4).
const CAPACITY: [usize; 2] = [0, 4];
const BLOCK_SIZE: usize = 20;
const MOST_DISCARDED: usize = 36;
/// Requests count in these, whatever the disk's sectors.
const UNIT: u32 = 512;
/// Each tag has 32 bytes of `notes`: its header, and then its status.
const STATUS: usize = 16;
const SERIAL: u32 = 20;

struct VirtioBlk {
    transport: Transport,
    queue: Queue,
    notes: Dma,
    features: F,
    units_per_sector: u64,
    /// The tag of the chain that each descriptor heads.
    tags: [u8; Queue::SIZE as usize],
}

fn note(tag: u8) -> usize {
    usize::from(tag) << 5
}

pub fn probe(bus: &mut Bus, arena: &mut Arena, function: Function) -> Result<Disk, Error> {
    let (transport, interrupt) = Transport::new(bus, function)?;
    let (queue, notes) = (Queue::new(arena)?, Dma::new(arena, note(TAGS))?);
    let disk = VirtioBlk {
        transport,
        queue,
        notes,
        features: F::empty(),
        units_per_sector: 1,
        tags: [0; _],
    };
    let (disk, buffers, interrupt) = (arena.place(disk)?, buffers(arena)?, listen(interrupt));
    disk.reset()?;

    let (features, config) = (disk.features, disk.transport.config);
    let has = |feature: Blk| features.contains(feature.into());
    let sector = if has(Blk::BLK_SIZE) { config.read(BLOCK_SIZE) } else { UNIT };
    disk.units_per_sector = (sector / UNIT).into();
    let [low, high] = CAPACITY.map(|at| config.read(at));
    let sectors = join32(high, low).checked_div(disk.units_per_sector).unwrap_or(0);
    let discards = has(Blk::DISCARD) && config.read::<u32>(MOST_DISCARDED) >= DISCARD / UNIT;
    let shape = Shape { read_only: has(Blk::RO), ..shape(sectors, sector, discards)? };

    if !disk.request(0, T::GetId, 0, buffers.address(0), SERIAL) {
        return Err("its queue is too short".into());
    }
    // It need not have a serial number. The reset takes the request back if that is why.
    finish(&bus.clock(), &mut || disk.poll()).or_else(|_| disk.reset())?;
    let depth = low8((disk.queue.size() / 3).into()).min(TAGS);
    let facts = Facts { shape, serial: serial(buffers.load(0)), depth, flushes: has(Blk::FLUSH) };
    Driven { controller: disk, buffers, interrupt }.into_disk(arena, facts)
}

impl VirtioBlk {
    fn request(&mut self, tag: u8, kind: T, sector: u64, at: DmaAddress, len: u32) -> bool {
        self.notes.store(note(tag), [u64::from(u32::from(kind)), sector, u64::MAX]);
        let [header, status] = [0, STATUS].map(|part| self.notes.address(note(tag) | part));
        let parts =
            [(header, 16, false), (at, len, matches!(kind, T::In | T::GetId)), (status, 1, true)];
        let mut parts = parts.into_iter().filter(|&(_, len, _)| len != 0);
        let head = self.queue.add(if len == 0 { 2 } else { 3 }, |_| {
            let (at, len, is_writable) = parts.next().unwrap_or((status, 1, true));
            Buffer { at, len, is_writable }
        });
        self.transport.publish(&mut self.queue);
        head.and_then(|head| self.tags.get_mut(usize::from(head))).map(|own| *own = tag).is_some()
    }
}

impl Controller for VirtioBlk {
    fn submit(&mut self, tag: u8, command: Command, buffers: &mut Dma) -> bool {
        let first = command.first_sector.saturating_mul(self.units_per_sector);
        let (kind, sector, len) = match command.op {
            Op::Read => (T::In, first, command.bytes),
            Op::Write => (T::Out, first, command.bytes),
            Op::Flush => (T::Flush, 0, 0),
            Op::Discard => {
                buffers.store(buffer(tag), [first, u64::from(command.bytes / UNIT)]);
                (T::Discard, 0, 16)
            }
        };
        self.request(tag, kind, sector, buffers.address(buffer(tag)), len)
    }

    fn poll(&mut self) -> Option<Event> {
        let tag = *self.tags.get(usize::from(self.queue.take()?.0))?;
        Some(Event::Done(tag, self.notes.load::<u8>(note(tag) | STATUS) == u8::from(S::Ok)))
    }

    fn reset(&mut self) -> Result<(), Why> {
        self.transport.reset()?;
        let wanted = |_| (Blk::RO | Blk::BLK_SIZE | Blk::FLUSH | Blk::DISCARD).into();
        self.features = self.transport.negotiate(wanted)?;
        self.transport.attach(0, &mut self.queue, true)?;
        self.transport.start();
        Ok(())
    }
}
