//! The SCSI host device (5.6), with a CD-ROM drive as LUN 0 of its only target. A BIOS boots an El
//! Torito image from nothing but such a drive.

use core::ops::Range;

use hardtack_types::{GuestRam, low32, to_usize};
use zerocopy::{FromZeros, IntoBytes};

use super::blk_request::SEG_MAX;
use super::{Chain, Device, Fault, Id, Pass};
use crate::disk::cd_rom::{self, Reply, Sense};
use crate::disk::{self, Counts, Disk};

mod spec {
    use zerocopy::little_endian::U32;
    use zerocopy::{FromBytes, Immutable, IntoBytes};

    pub const CONTROL_QUEUE: u16 = 0;
    pub const REQUEST_QUEUE: u16 = 2;
    pub const CDB_SIZE: u32 = 32;
    pub const SENSE_SIZE: u32 = 96;
    pub const EVENT_SIZE: u32 = 16;

    pub const OVERRUN: u8 = 1;
    pub const BAD_TARGET: u8 = 3;
    pub const FUNCTION_REJECTED: u8 = 11;
    /// SAM-5, 5.3.
    pub const CHECK_CONDITION: u8 = 2;

    /// As much as is read of a request.
    #[derive(FromBytes, IntoBytes)]
    #[repr(C)]
    pub struct Request {
        pub lun: [u8; 8],
        _tag_and_attributes: [u8; 11],
        pub cdb: crate::disk::cd_rom::Cdb,
    }

    /// All zeros is success.
    #[derive(FromBytes, Immutable, IntoBytes)]
    #[repr(C)]
    pub struct Response {
        pub sense_len: U32,
        pub residual: U32,
        _qualifier: [u8; 2],
        pub status: u8,
        pub response: u8,
        pub sense: [u8; 18],
        _more_sense: [u8; SENSE_SIZE as usize - 18],
    }
}

/// 5.6.4: one request queue, its limits, the default sizes, and one channel, target and LUN.
const CONFIG: [u32; 9] =
    [1, SEG_MAX, 0xffff, 16, spec::EVENT_SIZE, spec::SENSE_SIZE, spec::CDB_SIZE, 0, 0];

/// A read that is under way.
struct Transfer {
    chain: Chain,
    /// The chain as it was before the response, for a failure to overwrite that.
    at_response: Chain,
    left: Range<u64>,
}

/// virtio-scsi. It carries out one request at a time. Internal to Hardtack's crates.
#[doc(hidden)]
pub struct CdRom<D> {
    disc: D,
    current: Option<Transfer>,
    error: Option<disk::Error>,
    counts: Counts,
}

impl<D: Disk> CdRom<D> {
    /// A drive that holds `disc`.
    pub fn new(disc: D) -> Self {
        Self { disc, current: None, error: None, counts: Counts::default() }
    }

    /// Takes the I/O statistics, and the disc's latest failure, since the last call.
    pub fn take_report(&mut self) -> (Counts, Option<disk::Error>) {
        (core::mem::take(&mut self.counts), self.error.take())
    }

    /// Writes the response to a request, and any data that is not from the disc.
    fn start(&mut self, mut chain: Chain, ram: &impl GuestRam) -> Result<Transfer, Fault> {
        let mut request = spec::Request::new_zeroed();
        chain.read(ram, request.as_mut_bytes())?;
        let room = chain.writable().saturating_sub(size_of::<spec::Response>());
        let (mut data, mut left) = Default::default();
        let mut response = spec::Response::new_zeroed();
        match (request.lun, cd_rom::execute(request.cdb, self.disc.size())) {
            ([1, 0, 0 | 0x40, 0, ..], Ok(Reply::Data(bytes))) => data = bytes,
            ([1, 0, 0 | 0x40, 0, ..], Ok(Reply::Read(bytes))) => left = bytes,
            ([1, 0, 0 | 0x40, 0, ..], Err(sense)) => response = check_condition(sense),
            _ => response.response = spec::BAD_TARGET,
        }
        let len = to_usize(left.end.saturating_sub(left.start));
        if len > room {
            (response.response, left) = (spec::OVERRUN, 0..0);
        }
        data.truncate(room);
        let len = to_usize(left.end.saturating_sub(left.start));
        response.residual = low32(room.saturating_sub(len.max(data.len())) as u64).into();
        self.counts.transfer(len as u64);

        let at_response = chain.duplicate();
        chain.write(ram, response.as_bytes())?;
        chain.write(ram, &data)?;
        Ok(Transfer { chain, at_response, left })
    }

    fn serve_requests(&mut self, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        loop {
            let mut transfer = match self.current.take() {
                Some(transfer) => transfer,
                None => match pass.pop()? {
                    Some(chain) => self.start(chain, pass.ram)?,
                    None => return Ok(()),
                },
            };
            let Transfer { chain, at_response, left } = &mut transfer;
            while !left.is_empty() {
                if pass.budget.is_spent() {
                    self.current = Some(transfer);
                    return Ok(());
                }
                match self.disc.read(left.start, &mut pass.budget) {
                    Ok(bytes) => {
                        let wanted = to_usize(left.end.saturating_sub(left.start));
                        let bytes = bytes.get(..wanted).unwrap_or(bytes);
                        pass.budget.spend(bytes.len());
                        chain.write(pass.ram, bytes)?;
                        left.start = left.start.saturating_add(bytes.len() as u64);
                    }
                    Err(error) => {
                        self.error = Some(error);
                        let failure = check_condition(Sense::UNRECOVERED_READ_ERROR);
                        at_response.write(pass.ram, failure.as_bytes())?;
                        break;
                    }
                }
            }
            pass.budget.spend(size_of::<spec::Response>());
            self.counts.finish(left.is_empty());
            pass.complete(transfer.chain)?;
        }
    }
}

fn check_condition(sense: Sense) -> spec::Response {
    let mut response = spec::Response::new_zeroed();
    (response.status, response.sense) = (spec::CHECK_CONDITION, sense.bytes());
    response.sense_len = low32(response.sense.len() as u64).into();
    response
}

impl<D: Disk> Device for CdRom<D> {
    const ID: Id = Id::Scsi;
    const QUEUES: u16 = 3;

    fn config(&self) -> &[u8] {
        CONFIG.as_bytes()
    }

    fn reset(&mut self) {
        self.current = None;
    }

    fn serve(&mut self, queue: u16, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        if queue == spec::REQUEST_QUEUE {
            return self.serve_requests(pass);
        }
        // No command gets stuck, and no event ever comes. Each control request ends in its response.
        while queue == spec::CONTROL_QUEUE
            && let Some(mut chain) = pass.pop()?
        {
            chain.skip(pass.ram, chain.writable().saturating_sub(1))?;
            chain.write(pass.ram, &[spec::FUNCTION_REJECTED])?;
            pass.complete(chain)?;
        }
        Ok(())
    }
}
