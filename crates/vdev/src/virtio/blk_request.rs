//! Parsing and completing a virtio-blk request (5.2.6), for both block devices.

use hardtack_types::GuestRam;
use virtio_spec::blk::{S as Status, T as Kind};
use zerocopy::{FromZeros, IntoBytes};

use super::spec::{BLK_ID_SIZE, BLK_UNMAP, BlkExtent, BlkHeader};
use super::{Chain, Fault, Pass, QUEUE_SIZE};
use crate::disk::SECTOR;
use crate::disk::remote::Op;

/// The most data buffers in a request. The header and the status take a descriptor each.
pub const SEG_MAX: u32 = QUEUE_SIZE as u32 - 2;

/// The ID string that `VIRTIO_BLK_T_GET_ID` returns.
pub type DeviceId = [u8; BLK_ID_SIZE];

/// An operation on a range of bytes. The range is the guest's, and not yet checked against a disk.
#[derive(Clone, Copy)]
pub struct BlockIo {
    pub op: Op,
    pub offset: u64,
    pub len: u64,
}

pub const FLUSH: BlockIo = BlockIo { op: Op::Flush, offset: 0, len: 0 };

/// `serial`, truncated or padded with zeros.
pub fn device_id(serial: &[u8]) -> DeviceId {
    core::array::from_fn(|at| serial.get(at).copied().unwrap_or(0))
}

/// The writable bytes left before the status byte, which is the last.
pub fn data_room(chain: &Chain) -> usize {
    chain.writable().saturating_sub(1)
}

/// Takes the next request. One with no room for a status cannot even fail, so it breaks the queue.
pub fn pop(pass: &mut Pass<impl GuestRam>) -> Result<Option<Chain>, Fault> {
    match pass.pop()? {
        Some(chain) if chain.writable() == 0 => Err(Fault::TooShort),
        chain => Ok(chain),
    }
}

/// Reads a request's header, and leaves `chain` at its data. `DISCARD` and `WRITE_ZEROES` are
/// unsupported unless the device `takes_extents`.
///
/// `Err` is the status of a request that needs no I/O: it is malformed or unsupported, or it is a
/// `GET_ID`, which is answered here.
pub fn parse(
    chain: &mut Chain,
    ram: &impl GuestRam,
    id: &DeviceId,
    takes_extents: bool,
) -> Result<BlockIo, Status> {
    let mut header = BlkHeader::new_zeroed();
    chain.read(ram, header.as_mut_bytes()).map_err(|_| Status::Ioerr)?;
    let (data, room) = (chain.readable(), data_room(chain));
    let (op, sector, len) = match Kind::try_from(header.kind.to_ne()) {
        Ok(Kind::In) if data == 0 => (Op::Read, header.sector.to_ne(), room as u64),
        Ok(Kind::Out) if room == 0 => (Op::Write, header.sector.to_ne(), data as u64),
        Ok(Kind::In | Kind::Out) => return Err(Status::Ioerr),
        Ok(Kind::Flush) => return Ok(FLUSH),
        Ok(Kind::GetId) => {
            let written = chain.write(ram, id.get(..room).unwrap_or(id));
            return Err(written.map_or(Status::Ioerr, |()| Status::Ok));
        }
        Ok(kind @ (Kind::Discard | Kind::WriteZeroes)) if takes_extents => {
            let mut extent = BlkExtent::new_zeroed();
            chain.read(ram, extent.as_mut_bytes()).map_err(|_| Status::Ioerr)?;
            let (op, known_flags) =
                if kind == Kind::Discard { (Op::Discard, 0) } else { (Op::Zero, BLK_UNMAP) };
            if extent.flags.to_ne() & !known_flags != 0 || chain.readable() != 0 {
                return Err(Status::Unsupp);
            }
            (op, extent.sector.to_ne(), u64::from(extent.sectors.to_ne()).saturating_mul(SECTOR))
        }
        _ => return Err(Status::Unsupp),
    };
    Ok(BlockIo { op, offset: sector.checked_mul(SECTOR).ok_or(Status::Ioerr)?, len })
}

/// Writes the status byte, and puts the request in the used ring.
pub fn complete(
    mut chain: Chain,
    status: Status,
    pass: &mut Pass<impl GuestRam>,
) -> Result<(), Fault> {
    chain.skip(pass.ram, data_room(&chain))?;
    chain.write(pass.ram, &[status.into()])?;
    pass.complete(chain)
}
