//! virtio-blk (virtio 1.2, 5.2), for a host that is itself a virtual machine.

use hardtack_mmu::{Arena, Dma, DmaRange};
use hardtack_storage::{
    Command, Disk, Drive, DriveInfo, DriveScheduler, Event, Geometry, Limits, MAX_DISCARD,
    MAX_SPANS, MAX_TAGS, Op, Step, Why,
};
use hardtack_types::{PAGE_SIZE, join32, low8, low16, low32};
use virtio_spec::F;
use virtio_spec::blk::{F as Blk, S, T};

use super::{MAX_TRANSFER, PciHandle, SETUP_TIMEOUT_MILLIS};
use super::{await_command, geometry, new_scheduler, run, serial};
use crate::platform::Function;
use crate::virtio::{Buffer, Queue, Transport};
use crate::{Bus, Error};

/// Offsets in the configuration (5.2.4).
const CAPACITY: [usize; 2] = [0, 4];
const SIZE_MAX: usize = 8;
const SEG_MAX: usize = 12;
const BLOCK_SIZE: usize = 20;
const MAX_DISCARD_SECTORS: usize = 36;
/// Requests count in units of this size, whatever the disk's sectors.
const UNIT: u32 = 512;
/// Each tag has 64 bytes of `scratch`: its header, its status, and any data of the driver's own.
const HEADER_LEN: u32 = 16;
const STATUS: usize = 16;
const DATA: usize = 32;
const EXTENT_LEN: u32 = 16;
const SERIAL_LEN: u32 = 20;

struct VirtioBlk {
    transport: Transport,
    pci: PciHandle,
    queue: Queue,
    scratch: Dma,
    features: F,
    units_per_sector: u32,
    /// The status of the latest completion.
    status: u8,
}

/// The offset of a tag's area in `scratch`.
fn area(tag: u8) -> usize {
    usize::from(tag) << 6
}

pub fn probe(
    bus: &mut Bus,
    arena: &mut Arena,
    function: Function,
) -> Result<&'static mut DriveScheduler, Error> {
    let (transport, interrupt) = Transport::new(bus, function)?;
    let drive = VirtioBlk {
        status: 0,
        queue: transport.queue(arena, 0)?,
        transport,
        pci: PciHandle::new(bus, function, interrupt)?,
        scratch: Dma::new(arena, area(MAX_TAGS))?,
        features: F::empty(),
        units_per_sector: 1,
    };
    let (drive, clock) = (arena.place(drive)?, bus.clock());
    drive.start()?;

    let (features, config) = (drive.features, |at| drive.transport.config::<u32>(at));
    let has = |feature: Blk| features.contains(feature.into());
    let field = |feature, at| has(feature).then(|| config(at)).filter(|&n| n != 0);
    let sector = field(Blk::BLK_SIZE, BLOCK_SIZE).unwrap_or(UNIT);
    let [low, high] = CAPACITY.map(config);
    let sectors = join32(high, low).checked_div((sector / UNIT).into()).unwrap_or(0);
    let discards = field(Blk::DISCARD, MAX_DISCARD_SECTORS) >= Some(MAX_DISCARD / UNIT);
    let shape = Geometry { read_only: has(Blk::RO), ..geometry(sectors, sector, discards)? };
    let bytes = field(Blk::SIZE_MAX, SIZE_MAX).unwrap_or(MAX_TRANSFER).min(MAX_TRANSFER);
    // The header and the status take a descriptor each.
    let spans = field(Blk::SEG_MAX, SEG_MAX).unwrap_or(1) as usize;
    let spans = spans.min(MAX_SPANS).min(drive.queue.size().saturating_sub(2).into());
    let limits = Limits { bytes: bytes & !low32(PAGE_SIZE - 1), spans, is_paged: false };
    drive.units_per_sector = sector / UNIT;

    if limits.bytes == 0 || !drive.request(0, T::GetId, 0, drive.data(0, SERIAL_LEN).as_slice()) {
        return Err("its queue or its segments are too short".into());
    }
    drive.ring();
    // The device need not have a serial number. If the request fails or times out, the reset
    // cancels it.
    run(clock, &mut |_| await_command(drive.poll()))
        .or_else(|_| run(clock, &mut |s| drive.reset(s)))?;
    let disks = [(Disk { number: 0, shape }, serial(drive.scratch.load(DATA)))].into();
    let depth = low8((drive.queue.size() / 3).min(MAX_TAGS.into()).into());
    let info = DriveInfo { disks, limits, reach: u64::MAX, depth, flushes: has(Blk::FLUSH) };
    new_scheduler(arena, drive, info)
}

impl VirtioBlk {
    /// Initializes the device, after a reset.
    fn start(&mut self) -> Result<(), Why> {
        let wanted = &mut |_| {
            let sizes = Blk::SIZE_MAX | Blk::SEG_MAX | Blk::BLK_SIZE;
            (sizes | Blk::RO | Blk::FLUSH | Blk::DISCARD).into()
        };
        self.features = self.transport.negotiate(wanted)?;
        self.transport.attach(&mut self.queue, true)?;
        self.transport.start();
        Ok(())
    }

    fn data(&self, tag: u8, len: u32) -> Option<DmaRange> {
        self.scratch.range().part((area(tag) | DATA) as u64, len)
    }

    fn request(&mut self, tag: u8, kind: T, sector: u64, data: &[DmaRange]) -> bool {
        self.scratch.store(area(tag), [u64::from(u32::from(kind)), sector, u64::MAX]);
        let [header, status] = [0, STATUS].map(|part| self.scratch.address(area(tag) | part));
        let is_read = matches!(kind, T::In | T::GetId);
        let ranges = data.iter().map(|range| (range.start(), range.bytes(), is_read));
        let mut parts = [(header, HEADER_LEN, false)].into_iter().chain(ranges);
        self.queue.add_tagged(tag, low16(data.len() as u64).saturating_add(2), |_| {
            let (at, len, is_writable) = parts.next().unwrap_or((status, 1, true));
            Buffer { at, len, is_writable }
        })
    }
}

impl Drive for VirtioBlk {
    fn submit(&mut self, tag: u8, command: &Command) -> bool {
        let units = |sectors: u64| sectors.saturating_mul(self.units_per_sector.into());
        let (first, count) = (units(command.first_sector), units(command.sectors.into()));
        match command.op {
            Op::Read => self.request(tag, T::In, first, &command.ranges),
            Op::Write | Op::Zero => self.request(tag, T::Out, first, &command.ranges),
            Op::Flush => self.request(tag, T::Flush, 0, &[]),
            Op::Discard => {
                self.scratch.store(area(tag) | DATA, [first, count]);
                self.request(tag, T::Discard, 0, self.data(tag, EXTENT_LEN).as_slice())
            }
        }
    }

    fn ring(&mut self) {
        self.transport.publish(&mut self.queue);
    }

    fn poll(&mut self) -> Option<Event> {
        let tag = self.queue.take_tag()?;
        self.status = self.scratch.load(area(tag) | STATUS);
        Some(Event::Done(tag, self.status == u8::from(S::Ok)))
    }

    fn status(&self) -> u32 {
        self.status.into()
    }

    fn reset(&mut self, step: u8) -> Step {
        if step == 0 {
            self.transport.begin_reset();
            return Step::Next;
        }
        match self.transport.is_reset() {
            true => self.start().map_or_else(|why| Step::Await(0, why), |()| Step::Done),
            false => Step::Await(SETUP_TIMEOUT_MILLIS, "it did not finish its reset"),
        }
    }

    fn give_up(&mut self) {
        self.pci.stop_dma();
    }

    fn interrupts(&self) -> bool {
        self.pci.interrupts()
    }
}
