//! virtio-scsi (virtio 1.2, 5.6), for a host that is itself a virtual machine. All the disks of a
//! controller are one drive, on its first request queue.

mod scan;

use hardtack_mmu::{Arena, Dma, DmaRange};
use hardtack_storage::scsi::{self, Cdb, Outcome, Query};
use hardtack_storage::{
    Command, Drive, DriveInfo, DriveScheduler, Event, Failure, Limits, MAX_DISKS, MAX_SPANS,
    MAX_TAGS, Op, Step, Why,
};
use hardtack_types::{PAGE_SIZE, low8, low16, low32};
use virtio_spec::F;

use self::scan::{Attempts, Presence, Unit};
use super::{MAX_TRANSFER, PciHandle, SETUP_TIMEOUT_MILLIS, new_scheduler};
use crate::platform::{Clock, Function};
use crate::virtio::{Buffer, Queue, Transport};
use crate::{Bus, Error};

/// Offsets in the configuration (5.6.4).
mod config {
    pub const SEG_MAX: usize = 4;
    /// In units of 512 bytes.
    pub const MAX_SECTORS: usize = 8;
    pub const COMMANDS_PER_LUN: usize = 12;
    pub const MAX_TARGET: usize = 30;
}

/// The response codes of a command (5.6.6.1).
mod response {
    pub const OK: u8 = 0;
    pub const ABORTED: u8 = 2;
    pub const BAD_TARGET: u8 = 3;
    pub const RESET: u8 = 4;
    pub const BUSY: u8 = 5;
    pub const TRANSPORT_FAILURE: u8 = 6;
    pub const FAILURE: u8 = 9;
    pub const INCORRECT_LUN: u8 = 12;
}

/// Each tag has 256 bytes of `scratch`: its request, its response, and the parameters of an UNMAP.
/// The lengths are those for the sizes of CDB and sense data that a reset sets.
const REQUEST_LEN: u32 = 51;
const CDB: usize = 19;
const RESPONSE: usize = 64;
const RESPONSE_LEN: u32 = 108;
const SENSE: usize = RESPONSE + 12;
const SENSE_LEN: usize = 96;
const PARAMETERS: usize = 192;
/// After the areas of all tags: the data that a query returns.
const QUERY_DATA: usize = area(MAX_TAGS);

/// What is known of a command in flight.
#[derive(Clone, Copy)]
struct Pending {
    op: Op,
    disk: u32,
    /// Its disk was absent, so a TEST UNIT READY was sent in its place, and it will fail.
    is_probe: bool,
}

struct VirtioScsi {
    transport: Transport,
    pci: PciHandle,
    clock: Clock,
    /// The control and event queues, which stay empty.
    idle_queues: [Queue; 2],
    queue: Queue,
    scratch: Dma,
    pending: [Pending; MAX_TAGS as usize],
    units: heapless::Vec<Unit, MAX_DISKS>,
    /// The retry state of the query in flight.
    attempts: Option<Attempts>,
    failure: Failure,
    /// Of the latest completion: the SCSI status, the sense key, the ASC and the ASCQ.
    status: [u8; 4],
}

/// The offset of a tag's area in `scratch`.
const fn area(tag: u8) -> usize {
    (tag as usize) << 8
}

pub fn probe(
    bus: &mut Bus,
    arena: &mut Arena,
    function: Function,
    found: &mut dyn FnMut(Result<&'static mut DriveScheduler, Error>),
) -> Result<(), Error> {
    let (transport, interrupt) = Transport::new(bus, function)?;
    let drive = VirtioScsi {
        idle_queues: [transport.queue(arena, 0)?, transport.queue(arena, 1)?],
        queue: transport.queue(arena, 2)?,
        transport,
        pci: PciHandle::new(bus, function, interrupt)?,
        clock: bus.clock(),
        scratch: Dma::new(arena, QUERY_DATA + Query::MAX_RESPONSE)?,
        pending: [Pending { op: Op::Flush, disk: 0, is_probe: false }; _],
        units: heapless::Vec::new(),
        attempts: None,
        failure: Failure::Permanent,
        status: [0; _],
    };
    let drive = arena.place(drive)?;
    drive.start()?;

    let field = |at| Some(drive.transport.config::<u32>(at)).filter(|&value| value != 0);
    let bytes = field(config::MAX_SECTORS).map_or(MAX_TRANSFER, |units| units.saturating_mul(512));
    // The request and the response take a descriptor each.
    let spans = field(config::SEG_MAX).unwrap_or(1) as usize;
    let spans = spans.min(MAX_SPANS).min(drive.queue.size().saturating_sub(2).into());
    let depth = field(config::COMMANDS_PER_LUN).unwrap_or(1).min((drive.queue.size() / 3).into());
    let last_target = drive.transport.config::<u16>(config::MAX_TARGET);
    drive.scan(last_target.try_into().unwrap_or(u8::MAX), &mut |why| found(Err(why.into())))?;
    if drive.units.is_empty() {
        return Ok(drive.transport.reset()?);
    }

    let bytes = drive.units.iter().map(|unit| unit.max_transfer).fold(bytes, u32::min);
    let bytes = bytes.min(MAX_TRANSFER) & !low32(PAGE_SIZE - 1);
    let limits = Limits { bytes, spans, is_paged: false };
    if limits.bytes == 0 {
        return Err("its commands are too short".into());
    }
    let disks = drive.units.iter().map(|unit| (unit.disk, unit.short_serial())).collect();
    let depth = low8(depth.min(MAX_TAGS.into()).into());
    let info = DriveInfo { disks, limits, reach: u64::MAX, depth, flushes: true };
    found(new_scheduler(arena, drive, info));
    Ok(())
}

/// From the controller's `response`, and the disk's `status` and `sense` data.
fn outcome(response: u8, status: u8, sense: &[u8]) -> Outcome {
    match response {
        response::OK => Outcome::of(status, sense),
        response::BAD_TARGET | response::INCORRECT_LUN => Outcome::Absent,
        response::RESET => Outcome::CacheLost,
        response::BUSY => Outcome::Failed(Failure::Busy),
        response::ABORTED | response::TRANSPORT_FAILURE | response::FAILURE => {
            Outcome::Failed(Failure::Transient)
        }
        _ => Outcome::Failed(Failure::Permanent),
    }
}

impl VirtioScsi {
    /// Initializes the device, after a reset.
    fn start(&mut self) -> Result<(), Why> {
        self.attempts = None;
        self.transport.negotiate(&mut |_| F::empty())?;
        for queue in &mut self.idle_queues {
            self.transport.attach(queue, false)?;
        }
        self.transport.attach(&mut self.queue, true)?;
        self.transport.start();
        Ok(())
    }

    fn unit(&self, disk: u32) -> Option<&Unit> {
        self.units.iter().find(|unit| unit.disk.number == disk)
    }

    /// Queues a command. `disk` is the target's number above 16 bits of LUN.
    fn request(&mut self, tag: u8, disk: u32, cdb: Cdb, data: &[DmaRange], reads: bool) -> bool {
        let (at, [_, target, high, low]) = (area(tag), disk.to_be_bytes());
        self.scratch.write(at, &[1, target, 0x40 | high, low, 0, 0, 0, 0, tag]);
        self.scratch.write(at | CDB, &cdb);
        // This is no valid status, so a response that was never written is a failure.
        self.scratch.store(at | RESPONSE, [0, 0, u32::MAX]);

        let (sent, received) = if reads { (&[][..], data) } else { (data, &[][..]) };
        let buffer = |at, len, is_writable| Buffer { at, len, is_writable };
        let [request, response] = [0, RESPONSE].map(|part| self.scratch.address(at | part));
        let mut parts = [buffer(request, REQUEST_LEN, false)]
            .into_iter()
            .chain(sent.iter().map(|range| buffer(range.start(), range.bytes(), false)))
            .chain([buffer(response, RESPONSE_LEN, true)])
            .chain(received.iter().map(|range| buffer(range.start(), range.bytes(), true)));
        let count = low16(data.len() as u64).saturating_add(2);
        self.queue.add_tagged(tag, count, |_| parts.next().unwrap_or(buffer(response, 0, true)))
    }

    /// The next command that has completed: its tag, its outcome, and its residual byte count.
    fn completion(&mut self) -> Option<(u8, Outcome, u32)> {
        let tag = self.queue.take_tag()?;
        let [sense_len, residue, rest] = self.scratch.load::<[u32; 3]>(area(tag) | RESPONSE);
        let ([_, _, status, response], mut sense) = (rest.to_le_bytes(), [0; SENSE_LEN]);
        let sense = sense.get_mut(..SENSE_LEN.min(sense_len as usize))?;
        self.scratch.read(area(tag) | SENSE, sense);
        self.status = match *sense {
            [0x72 | 0x73, key, code, qualifier, ..]
            | [_, _, key, _, _, _, _, _, _, _, _, _, code, qualifier, ..] => {
                [status, key & 0xf, code, qualifier]
            }
            _ => [status, 0, 0, 0],
        };
        Some((tag, outcome(response, status, sense), residue))
    }
}

impl Drive for VirtioScsi {
    fn submit(&mut self, tag: u8, command: &Command) -> bool {
        let &Command { op, disk, first_sector, sectors, ref ranges } = command;
        let is_probe = self.unit(disk).is_none_or(|unit| unit.presence != Presence::Present);
        let Some(pending) = self.pending.get_mut(usize::from(tag)) else { return false };
        *pending = Pending { op, disk, is_probe };
        match op {
            _ if is_probe => self.request(tag, disk, scsi::TEST_UNIT_READY, &[], false),
            Op::Read | Op::Write | Op::Zero => {
                let cdb = scsi::transfer(op != Op::Read, first_sector, sectors);
                self.request(tag, disk, cdb, ranges, op == Op::Read)
            }
            Op::Flush => self.request(tag, disk, scsi::SYNCHRONIZE_CACHE, &[], false),
            Op::Discard => {
                let at = area(tag) | PARAMETERS;
                let list = scsi::unmap_parameters(first_sector, sectors);
                self.scratch.write(at, &list);
                let list = self.scratch.range().part(at as u64, low32(list.len() as u64));
                self.request(tag, disk, scsi::UNMAP, list.as_slice(), false)
            }
        }
    }

    fn ring(&mut self) {
        self.transport.publish(&mut self.queue);
    }

    /// A disk that has been reset, or that is back after an absence, may be another one. The reset
    /// that follows `Broken` finds out.
    fn poll(&mut self) -> Option<Event> {
        let (tag, outcome, residue) = self.completion()?;
        let Pending { op, disk, is_probe } = *self.pending.get(usize::from(tag))?;
        let unit = self.units.iter_mut().find(|unit| unit.disk.number == disk)?;
        let is_short = residue != 0 && matches!(op, Op::Read | Op::Write | Op::Zero);
        self.failure = match outcome {
            _ if unit.presence == Presence::Replaced => Failure::Permanent,
            Outcome::CacheLost => return Some(Event::Broken),
            Outcome::Good if is_probe => return Some(Event::Broken),
            Outcome::Good if is_short => Failure::Transient,
            Outcome::Good => return Some(Event::Done(tag, true)),
            // The disk has no write cache.
            Outcome::Unsupported if op == Op::Flush && !is_probe => {
                return Some(Event::Done(tag, true));
            }
            Outcome::Unsupported => Failure::Permanent,
            Outcome::Absent => {
                unit.presence = Presence::Absent;
                Failure::Permanent
            }
            Outcome::Failed(failure) => failure,
        };
        Some(Event::Done(tag, false))
    }

    fn failure(&self) -> Failure {
        self.failure
    }

    fn status(&self) -> u32 {
        u32::from_be_bytes(self.status)
    }

    fn reset(&mut self, step: u8) -> Step {
        match step.checked_sub(2) {
            Some(step) => self.revalidate(step),
            None if step == 0 => {
                self.transport.begin_reset();
                Step::Next
            }
            None if self.transport.is_reset() => {
                self.start().map_or_else(|why| Step::Await(0, why), |()| Step::Next)
            }
            None => Step::Await(SETUP_TIMEOUT_MILLIS, "it did not finish its reset"),
        }
    }

    fn give_up(&mut self) {
        self.pci.stop_dma();
    }

    fn interrupts(&self) -> bool {
        self.pci.interrupts()
    }

    fn long_serial(&self, disk: u32) -> Option<&str> {
        self.unit(disk).map(|unit| unit.serial.as_str())
    }
}
