//! The block device (5.2).

use hardtack_types::{GuestRam, NotRam};
use virtio_spec::blk::{F as BlkFeatures, S as Status, T as Kind};
use zerocopy::{FromZeros, IntoBytes};

use super::spec::{BLK_ID_SIZE, BlkConfig, BlkHeader};
use super::{Chain, Device, Fault, Features, Id, Pass, QUEUE_SIZE};
use crate::disk::{self, Disk, SECTOR};

/// The longest buffer that a driver is asked to use. Nothing depends on its keeping to that.
const SIZE_MAX: u32 = 64 * 1024;
/// The header and the status take a descriptor each.
const SEG_MAX: u32 = QUEUE_SIZE as u32 - 2;

/// What a request has still to do.
#[derive(Clone, Copy, Debug)]
enum Step {
    Start,
    Read { offset: u64 },
    Write { offset: u64 },
    Flush,
    Finish(Status),
}

/// The request cannot be carried out, though the queue is sound.
struct IoError;

impl From<Fault> for IoError {
    fn from(_: Fault) -> Self {
        Self
    }
}

/// virtio-blk. It carries out one request at a time, in the order of the queue.
pub struct Blk<D> {
    disk: D,
    config: BlkConfig,
    id: [u8; BLK_ID_SIZE],
    /// A driver that cannot ask for a flush is owed one with every write (5.2.6.2).
    writes_through: bool,
    /// The request in which the last slice ended.
    current: Option<(Chain, Step)>,
    error: Option<disk::Error>,
}

impl<D: Disk> Blk<D> {
    /// A device over `disk`. The first 20 bytes of `serial` name it in `/dev/disk/by-id`.
    pub fn new(disk: D, serial: &str) -> Self {
        let mut id = [0; BLK_ID_SIZE];
        id.iter_mut().zip(serial.bytes()).for_each(|(to, from)| *to = from);
        let config = BlkConfig {
            capacity: (disk.size() / SECTOR).into(),
            size_max: SIZE_MAX.into(),
            seg_max: SEG_MAX.into(),
        };
        Self { disk, config, id, writes_through: true, current: None, error: None }
    }

    /// The disk behind it.
    pub fn disk_mut(&mut self) -> &mut D {
        &mut self.disk
    }

    /// The latest failure that was the disk's and not the driver's, for the operator to hear of.
    /// The guest sees only an I/O error, and can provoke any number of them.
    pub fn take_error(&mut self) -> Option<disk::Error> {
        self.error.take()
    }

    fn note(&mut self, error: disk::Error) -> IoError {
        if matches!(error, disk::Error::Full | disk::Error::Damaged) {
            self.error = Some(error);
        }
        IoError
    }

    fn start(&mut self, chain: &mut Chain, ram: &impl GuestRam) -> Result<Step, IoError> {
        let mut header = BlkHeader::new_zeroed();
        chain.read(ram, header.as_mut_bytes())?;
        let (sector, data, room) = (header.sector.to_ne(), chain.readable(), room(chain));
        Ok(match Kind::try_from(header.kind.to_ne()) {
            Ok(Kind::In) if data == 0 => Step::Read { offset: self.locate(sector, room)? },
            Ok(Kind::Out) if room == 0 && !self.disk.is_read_only() => {
                Step::Write { offset: self.locate(sector, data)? }
            }
            Ok(Kind::In | Kind::Out) => return Err(IoError),
            Ok(Kind::Flush) => Step::Flush,
            Ok(Kind::GetId) => {
                chain.write(ram, self.id.get(..room).unwrap_or(&self.id))?;
                Step::Finish(Status::Ok)
            }
            _ => Step::Finish(Status::Unsupp),
        })
    }

    /// The offset of a transfer that is whole sectors, all on the disk.
    fn locate(&self, sector: u64, length: usize) -> Result<u64, IoError> {
        let offset = sector.checked_mul(SECTOR).ok_or(IoError)?;
        let end = offset.checked_add(length as u64).ok_or(IoError)?;
        (end.is_multiple_of(SECTOR) && end <= self.disk.size()).then_some(offset).ok_or(IoError)
    }

    /// Does a bounded piece of a request, and says what comes next.
    fn step(
        &mut self,
        step: Step,
        chain: &mut Chain,
        pass: &mut Pass<impl GuestRam>,
    ) -> Result<Step, IoError> {
        let (ram, budget) = (pass.ram, &mut pass.budget);
        Ok(match step {
            Step::Start => self.start(chain, ram)?,
            Step::Read { .. } if room(chain) == 0 => Step::Finish(Status::Ok),
            Step::Read { offset } => {
                let bytes = match self.disk.read(offset, budget) {
                    Ok(bytes) => bytes.get(..room(chain)).unwrap_or(bytes),
                    Err(error) => return Err(self.note(error)),
                };
                budget.spend(bytes.len());
                chain.write(ram, bytes)?;
                Step::Read { offset: offset.saturating_add(bytes.len() as u64) }
            }
            Step::Write { offset } if chain.readable() > 0 => {
                let limit = chain.readable();
                let fill = |into: &mut [u8]| chain.read(ram, into).map_err(|_| NotRam);
                let written = self.disk.write(offset, limit, budget, fill);
                budget.spend(limit.saturating_sub(chain.readable()));
                let length = written.map_err(|error| self.note(error))?;
                Step::Write { offset: offset.saturating_add(length as u64) }
            }
            Step::Write { .. } if self.writes_through => Step::Flush,
            Step::Write { .. } => Step::Finish(Status::Ok),
            Step::Flush => {
                self.disk.flush().map_err(|error| self.note(error))?;
                Step::Finish(Status::Ok)
            }
            Step::Finish(_) => step,
        })
    }
}

/// The writable bytes that come before the status, which is the last.
fn room(chain: &Chain) -> usize {
    chain.writable().saturating_sub(1)
}

impl<D: Disk> Device for Blk<D> {
    const ID: Id = Id::Block;
    const QUEUES: u16 = 1;

    fn features(&self) -> Features {
        let mut features = BlkFeatures::SIZE_MAX | BlkFeatures::SEG_MAX | BlkFeatures::FLUSH;
        features.set(BlkFeatures::RO, self.disk.is_read_only());
        features.into()
    }

    fn config(&self) -> &[u8] {
        self.config.as_bytes()
    }

    fn negotiated(&mut self, features: Features) {
        self.writes_through = !features.contains(BlkFeatures::FLUSH.into());
    }

    fn reset(&mut self) {
        self.current = None;
    }

    fn serve(&mut self, _queue: u16, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        loop {
            let (mut chain, mut step) = match self.current.take() {
                Some(current) => current,
                None => match pass.pop()? {
                    // With nowhere to put a status, not even failure can be reported.
                    Some(chain) if chain.writable() == 0 => return Err(Fault::TooShort),
                    Some(chain) => (chain, Step::Start),
                    None => return Ok(()),
                },
            };
            let status = loop {
                if let Step::Finish(status) = step {
                    break status;
                }
                if pass.budget.is_spent() {
                    self.current = Some((chain, step));
                    return Ok(());
                }
                step = self.step(step, &mut chain, pass).unwrap_or(Step::Finish(Status::Ioerr));
            };
            chain.skip(pass.ram, room(&chain))?;
            chain.write(pass.ram, &[status.into()])?;
            pass.complete(chain)?;
        }
    }
}
