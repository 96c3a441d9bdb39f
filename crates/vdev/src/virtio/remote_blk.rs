//! The block device (5.2), for a disk that another task drives. It never waits for that task.

use hardtack_types::{GuestRam, low32, to_usize};
use heapless::Deque;
use virtio_spec::blk::{F as BlkFeatures, S as Status, T as Kind};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::spec::{BLK_ID_SIZE, BlkHeader};
use super::{Chain, Device, Fault, Features, Id, Pass, QUEUE_SIZE, Wire};
use crate::disk::SECTOR;
use crate::disk::remote::{DISCARD, DONE, Op, PIECE, Request, Shape};

/// The most of the driver's requests that are under way.
const JOBS: usize = 16;
/// What a record costs of a budget, apart from its data.
const RECORD_COST: usize = 512;

/// 5.2.4.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Config {
    capacity: U64,
    _size_max: U32,
    seg_max: U32,
    _geometry: U32,
    blk_size: U32,
    _topology_and_queues: [u8; 12],
    /// The most sectors, the most ranges, and the alignment.
    discard: [U32; 3],
    write_zeroes: [U32; 2],
    _may_unmap: U32,
}
static_assertions::assert_eq_size!(Config, [u8; 60]);

/// What follows the header of a discard or a write of zeros (5.2.6).
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Extent {
    sector: U64,
    sectors: U32,
    flags: U32,
}
const UNMAP: u32 = 1;

/// What a job has still to ask for.
#[derive(Clone, Copy)]
struct Rest {
    op: Op,
    offset: u64,
    len: u64,
    zeros: bool,
}

const FLUSH: Rest = Rest { op: Op::Flush, offset: 0, len: 0, zeros: false };

/// One of the driver's requests.
struct Job {
    chain: Chain,
    status: Status,
    rest: Option<Rest>,
    unanswered: usize,
}

/// virtio-blk over a [`Wire`] that speaks [`remote`](crate::disk::remote).
pub struct RemoteBlk<W> {
    wire: W,
    shape: Shape,
    config: Config,
    id: [u8; BLK_ID_SIZE],
    /// A driver that cannot ask for a flush is owed one with every write (5.2.6.2).
    writes_through: bool,
    /// Only the last has a `rest`.
    jobs: Deque<Job, JOBS>,
    /// Answers that are owed from before a reset. Nothing is asked until they have come, so that
    /// no old write lands on a new one.
    orphans: usize,
}

impl<W: Wire> RemoteBlk<W> {
    /// The first 20 bytes of `serial` name it in `/dev/disk/by-id`.
    pub fn new(wire: W, shape: Shape, serial: &[u8]) -> Self {
        let mut id = [0; BLK_ID_SIZE];
        id.iter_mut().zip(serial).for_each(|(to, from)| *to = *from);
        let sectors = |bytes: u32| U32::new(low32(u64::from(bytes) / SECTOR));
        let config = Config {
            capacity: (shape.size / SECTOR).into(),
            seg_max: u32::from(QUEUE_SIZE - 2).into(),
            blk_size: shape.sector.into(),
            discard: [sectors(DISCARD), 1.into(), sectors(shape.sector)],
            write_zeroes: [sectors(DISCARD), 1.into()],
            ..Config::new_zeroed()
        };
        Self { wire, shape, config, id, writes_through: true, jobs: Deque::new(), orphans: 0 }
    }

    /// Its wire.
    pub fn wire_mut(&mut self) -> &mut W {
        &mut self.wire
    }

    /// What the request in `chain` has to ask for, or else its status.
    fn plan(&self, chain: &mut Chain, ram: &impl GuestRam) -> Result<Rest, Status> {
        let mut header = BlkHeader::new_zeroed();
        chain.read(ram, header.as_mut_bytes()).map_err(|_| Status::Ioerr)?;
        let (data, room) = (chain.readable(), chain.writable().saturating_sub(1));
        let (op, sector, len, zeros) = match Kind::try_from(header.kind.to_ne()) {
            Ok(Kind::In) if data == 0 => (Op::Read, header.sector.to_ne(), room as u64, false),
            Ok(Kind::Out) if room == 0 => (Op::Write, header.sector.to_ne(), data as u64, false),
            Ok(Kind::In | Kind::Out) => return Err(Status::Ioerr),
            Ok(Kind::Flush) => return Ok(FLUSH),
            Ok(Kind::GetId) => {
                let written = chain.write(ram, self.id.get(..room).unwrap_or(&self.id));
                return Err(written.map_or(Status::Ioerr, |()| Status::Ok));
            }
            Ok(kind @ (Kind::Discard | Kind::WriteZeroes)) => {
                let (mut extent, zeros) = (Extent::new_zeroed(), kind == Kind::WriteZeroes);
                chain.read(ram, extent.as_mut_bytes()).map_err(|_| Status::Ioerr)?;
                let len = u64::from(extent.sectors.get()).saturating_mul(SECTOR);
                if extent.flags > if zeros { UNMAP } else { 0 } || chain.readable() != 0 {
                    return Err(Status::Unsupp);
                }
                (if zeros { Op::Write } else { Op::Discard }, extent.sector.get(), len, zeros)
            }
            _ => return Err(Status::Unsupp),
        };
        let offset = sector.checked_mul(SECTOR).filter(|&at| self.shape.allows(op, at, len));
        offset.map(|offset| Rest { op, offset, len, zeros }).ok_or(Status::Ioerr)
    }

    /// Each of these steps returns whether it did anything.
    fn receive(&mut self, pass: &mut Pass<impl GuestRam>) -> bool {
        let Some((&outcome, data)) = self.wire.peek().and_then(<[u8]>::split_first) else {
            return false;
        };
        pass.budget.spend(data.len().max(RECORD_COST));
        self.orphans = self.orphans.saturating_sub(1);
        if let Some(job) = self.jobs.iter_mut().find(|job| job.unanswered != 0) {
            job.unanswered = job.unanswered.saturating_sub(1);
            // After a failure the chain is out of step with the answers.
            if outcome != DONE
                || job.status != Status::Ok
                || job.chain.write(pass.ram, data).is_err()
            {
                (job.status, job.rest) = (Status::Ioerr, None);
            }
        }
        self.wire.pop();
        true
    }

    fn retire(&mut self, pass: &mut Pass<impl GuestRam>) -> Result<bool, Fault> {
        let is_over =
            self.jobs.front().is_some_and(|job| job.unanswered == 0 && job.rest.is_none());
        let Some(Job { mut chain, status, .. }) = is_over.then(|| self.jobs.pop_front()).flatten()
        else {
            return Ok(false);
        };
        chain.skip(pass.ram, chain.writable().saturating_sub(1))?;
        chain.write(pass.ram, &[status.into()])?;
        pass.complete(chain).map(|()| true)
    }

    fn ask(&mut self, pass: &mut Pass<impl GuestRam>) -> Result<bool, Fault> {
        let Some((rest, job)) = self.jobs.back_mut().and_then(|job| Some((job.rest?, job))) else {
            return self.accept(pass);
        };
        let len = if rest.op == Op::Discard { rest.len } else { rest.len.min(PIECE as u64) };
        let request = Request { op: rest.op, offset: rest.offset.into(), len: low32(len).into() };
        let data = if rest.op == Op::Write { to_usize(len) } else { 0 };
        let fill = |record: &mut [u8]| {
            request.write_to_prefix(record).map_err(|_| Fault::TooShort)?;
            let data = record.get_mut(size_of::<Request>()..).unwrap_or_default();
            if rest.zeros {
                data.fill(0);
                return Ok(());
            }
            job.chain.read(pass.ram, data)
        };
        match self.wire.send(size_of::<Request>().saturating_add(data), fill) {
            Ok(false) => return Ok(false),
            Ok(true) => {
                job.unanswered = job.unanswered.saturating_add(1);
                job.rest = match rest.len.saturating_sub(len) {
                    0 => (rest.op == Op::Write && self.writes_through).then_some(FLUSH),
                    left => {
                        Some(Rest { offset: rest.offset.saturating_add(len), len: left, ..rest })
                    }
                };
            }
            Err(_) => (job.status, job.rest) = (Status::Ioerr, None),
        }
        pass.budget.spend(data.max(RECORD_COST));
        Ok(true)
    }

    fn accept(&mut self, pass: &mut Pass<impl GuestRam>) -> Result<bool, Fault> {
        if self.orphans != 0 || self.jobs.is_full() {
            return Ok(false);
        }
        let Some(mut chain) = pass.pop()? else { return Ok(false) };
        if chain.writable() == 0 {
            return Err(Fault::TooShort);
        }
        let plan = self.plan(&mut chain, pass.ram);
        let (status, rest) = (plan.err().unwrap_or(Status::Ok), plan.ok());
        Ok(self.jobs.push_back(Job { chain, status, rest, unanswered: 0 }).is_ok())
    }
}

impl<W: Wire> Device for RemoteBlk<W> {
    const ID: Id = Id::Block;
    const QUEUES: u16 = 1;

    fn features(&self) -> Features {
        let Shape { read_only, discards, .. } = self.shape;
        let mut features = BlkFeatures::SEG_MAX | BlkFeatures::BLK_SIZE | BlkFeatures::FLUSH;
        features.set(BlkFeatures::RO, read_only);
        features.set(BlkFeatures::WRITE_ZEROES, !read_only);
        features.set(BlkFeatures::DISCARD, !read_only && discards);
        features.into()
    }

    fn config(&self) -> &[u8] {
        self.config.as_bytes()
    }

    fn negotiated(&mut self, features: Features) {
        self.writes_through = !features.contains(BlkFeatures::FLUSH.into());
    }

    fn reset(&mut self) {
        while let Some(job) = self.jobs.pop_front() {
            self.orphans = self.orphans.saturating_add(job.unanswered);
        }
    }

    fn serve(&mut self, _queue: u16, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        while !pass.budget.is_spent()
            && (self.retire(pass)? || self.receive(pass) || self.ask(pass)?)
        {}
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::vec;
    use std::vec::Vec;

    use zerocopy::TryFromBytes;

    use super::*;
    use crate::disk::remote::FAILED;
    use crate::virtio::driver::*;

    #[derive(Default)]
    struct Tape {
        asked: Vec<(Op, u64, u32)>,
        answers: VecDeque<Vec<u8>>,
    }

    impl Wire for Tape {
        const RECORD: usize = 2 * PIECE;

        fn send(
            &mut self,
            len: usize,
            fill: impl FnOnce(&mut [u8]) -> Result<(), Fault>,
        ) -> Result<bool, Fault> {
            let mut record = vec![0; len];
            fill(&mut record)?;
            let Request { op, offset, len } = Request::try_read_from_prefix(&record).unwrap().0;
            self.asked.push((op, offset.get(), len.get()));
            Ok(true)
        }

        fn peek(&mut self) -> Option<&[u8]> {
            self.answers.front().map(Vec::as_slice)
        }

        fn pop(&mut self) {
            self.answers.pop_front();
        }

        fn expect(&mut self, _: Features) {}
    }

    type Rig = Driver<RemoteBlk<Tape>>;
    const STATUS: u64 = DATA - 17;

    fn start() -> Rig {
        let shape = Shape { size: 1 << 20, sector: 4096, read_only: false, discards: true };
        Driver::start(RemoteBlk::new(Tape::default(), shape, b"data"), 0, 256)
    }

    /// Returns what was asked, and the status so far.
    fn answer(rig: &mut Rig, answers: &[u8]) -> (Vec<(Op, u64, u32)>, u8) {
        rig.pci.device_mut().wire.answers.extend(answers.iter().map(|&byte| vec![byte]));
        rig.pci.wake(0);
        rig.run();
        (core::mem::take(&mut rig.pci.device_mut().wire.asked), rig.ram.get(STATUS, 1)[0])
    }

    fn write(rig: &mut Rig, sector: u64, len: u32) -> (Vec<(Op, u64, u32)>, u8) {
        rig.ram.put(DATA - 16, &(u128::from(sector) << 64 | 1).to_le_bytes());
        rig.ram.put(STATUS, &[0xff]);
        rig.submit(&[(DATA - 16, 16, 0), (DATA, len, 0), (STATUS, 1, WRITE)]);
        answer(rig, &[])
    }

    #[test]
    fn a_driver_that_cannot_flush_hears_of_a_write_only_once_it_is_flushed() {
        let mut rig = start();
        let asked = vec![(Op::Write, 4096, 65536), (Op::Write, 69632, 4096), (Op::Flush, 0, 0)];
        assert_eq!(write(&mut rig, 8, 69632), (asked, 0xff));
        assert_eq!([answer(&mut rig, &[DONE, DONE]).1, answer(&mut rig, &[DONE]).1], [0xff, 0]);
        write(&mut rig, 8, 4096);
        assert_eq!(answer(&mut rig, &[FAILED, DONE]).1, 1);
    }

    #[test]
    fn what_is_outside_or_not_whole_sectors_is_never_asked_for() {
        let mut rig = start();
        for (sector, len) in [(2048, 4096), (2040, 8192), (1, 4096), (0, 512), (1 << 55, 4096)] {
            assert_eq!(write(&mut rig, sector, len), (vec![], 1));
        }
    }

    #[test]
    fn after_a_reset_the_old_requests_end_before_a_new_one_starts() {
        let mut rig = start();
        write(&mut rig, 0, 4096);
        rig.restart(0, 256);
        assert_eq!(write(&mut rig, 0, 4096), (vec![], 0xff));
        assert_eq!(answer(&mut rig, &[DONE]), (vec![], 0xff));
        assert_eq!(
            answer(&mut rig, &[DONE]),
            (vec![(Op::Write, 0, 4096), (Op::Flush, 0, 0)], 0xff)
        );
    }
}
