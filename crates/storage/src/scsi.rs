//! SCSI for disks (SPC-4 and SBC-3): building commands, and parsing their responses.
//!
//! Internal to Hardtack's crates. Every response is a device's bytes, of any length.

use crate::{Failure, MAX_DISCARD};

/// A command descriptor block, padded with zeros.
pub type Cdb = [u8; 16];
/// A disk's serial number. Some are UUIDs, or names of up to 63 characters.
pub type LongSerial = heapless::String<64>;

pub const TEST_UNIT_READY: Cdb = [0; 16];
/// Flushes the whole disk, and completes only when that is done.
pub const SYNCHRONIZE_CACHE: Cdb = cdb([0x35]);
/// With the parameters of [`unmap_parameters`].
pub const UNMAP: Cdb = cdb([0x42, 0, 0, 0, 0, 0, 0, 0, 24]);

/// Pages of vital product data.
pub mod page {
    pub const SUPPORTED: u8 = 0x00;
    pub const SERIAL: u8 = 0x80;
    pub const IDENTIFICATION: u8 = 0x83;
    pub const BLOCK_LIMITS: u8 = 0xb0;
    pub const PROVISIONING: u8 = 0xb2;
}

/// Status bytes (SAM-5, 5.3).
mod status {
    pub const GOOD: u8 = 0x00;
    pub const CHECK_CONDITION: u8 = 0x02;
    pub const BUSY: u8 = 0x08;
    pub const TASK_SET_FULL: u8 = 0x28;
    pub const TASK_ABORTED: u8 = 0x40;
}

/// Sense keys (SPC-4, 4.5.6).
mod key {
    pub const NO_SENSE: u8 = 0x0;
    pub const RECOVERED_ERROR: u8 = 0x1;
    pub const NOT_READY: u8 = 0x2;
    pub const MEDIUM_ERROR: u8 = 0x3;
    pub const ILLEGAL_REQUEST: u8 = 0x5;
    pub const UNIT_ATTENTION: u8 = 0x6;
    pub const ABORTED_COMMAND: u8 = 0xb;
}

/// Additional sense codes.
mod asc {
    pub const NOT_READY: u8 = 0x04;
    pub const UNRECOVERED_READ_ERROR: u8 = 0x11;
    pub const ADDRESS_MARK_NOT_FOUND: u8 = 0x13;
    pub const RECORD_NOT_FOUND: u8 = 0x14;
    pub const INVALID_OPCODE: u8 = 0x20;
    pub const NO_SUCH_UNIT: u8 = 0x25;
    pub const MEDIUM_CHANGED: u8 = 0x28;
    pub const POWER_ON_OR_RESET: u8 = 0x29;
    pub const NO_MEDIUM: u8 = 0x3a;
}

const fn cdb<const N: usize>(start: [u8; N]) -> Cdb {
    let mut cdb = [0; 16];
    cdb.split_at_mut(N).0.copy_from_slice(&start);
    cdb
}

/// READ or WRITE. Every disk has the 10-byte forms, so those are used where they reach.
pub fn transfer(writes: bool, first: u64, sectors: u32) -> Cdb {
    let ([a, b, c, d, e, f, g, h], [i, j, k, l]) = (first.to_be_bytes(), sectors.to_be_bytes());
    let read = u8::from(writes) << 1 | 0x08;
    match first.saturating_add(sectors.into()) >> 32 == 0 && sectors >> 16 == 0 {
        true => cdb([0x20 | read, 0, e, f, g, h, 0, k, l]),
        false => cdb([0x80 | read, 0, a, b, c, d, e, f, g, h, i, j, k, l]),
    }
}

/// UNMAP's parameter list, with one extent.
pub fn unmap_parameters(first: u64, sectors: u32) -> [u8; 24] {
    let words = [22 << 48 | 16 << 32, first, u64::from(sectors) << 32];
    zerocopy::transmute!(words.map(u64::to_be_bytes))
}

/// A command that asks about a target or a logical unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Query {
    ReportLuns,
    Inquiry,
    /// One of the [`page`]s.
    Vpd(u8),
    Capacity16,
    Capacity10,
    /// The header of the mode parameters.
    ModeSense,
}

impl Query {
    /// The most bytes in a response.
    pub const MAX_RESPONSE: usize = 1024;

    /// Its command, and the length of the response that it asks for.
    pub fn command(self) -> (Cdb, u32) {
        match self {
            Self::ReportLuns => (cdb([0xa0, 0, 0, 0, 0, 0, 0, 0, 4, 0]), 1024),
            Self::Inquiry => (cdb([0x12, 0, 0, 0, 36]), 36),
            Self::Vpd(page) => (cdb([0x12, 1, page, 0, 255]), 255),
            Self::Capacity16 => (cdb([0x9e, 0x10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 32]), 32),
            Self::Capacity10 => (cdb([0x25]), 8),
            Self::ModeSense => (cdb([0x1a, 0, 0x3f, 0, 4]), 4),
        }
    }
}

/// What became of a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Good,
    Failed(Failure),
    /// The disk has no such command.
    Unsupported,
    /// There is no disk at that address.
    Absent,
    /// The disk has been reset or changed, or has failed a write that it had acknowledged.
    CacheLost,
}

impl Outcome {
    /// From a command's status and its sense data, in either format (SPC-4, 4.5).
    pub fn of(status: u8, sense: &[u8]) -> Self {
        match status {
            status::GOOD => return Self::Good,
            status::CHECK_CONDITION => {}
            status::BUSY | status::TASK_SET_FULL => return Self::Failed(Failure::Busy),
            status::TASK_ABORTED => return Self::Failed(Failure::Transient),
            _ => return Self::Failed(Failure::Permanent),
        }
        let byte = |at: usize| sense.get(at).copied().unwrap_or(0);
        let (sense_key, code, qualifier) = match byte(0) & 0x7f {
            0x70 if byte(7) < 5 => (byte(2), 0, 0),
            0x70 => (byte(2), byte(12), byte(13)),
            0x72 => (byte(1), byte(2), byte(3)),
            // A deferred error.
            0x71 | 0x73 => return Self::CacheLost,
            _ => return Self::Failed(Failure::Transient),
        };
        Self::Failed(match (sense_key & 0xf, code) {
            (key::RECOVERED_ERROR, _) => return Self::Good,
            (key::ILLEGAL_REQUEST, asc::INVALID_OPCODE) => return Self::Unsupported,
            (key::ILLEGAL_REQUEST, asc::NO_SUCH_UNIT) | (key::NOT_READY, asc::NO_MEDIUM) => {
                return Self::Absent;
            }
            (key::UNIT_ATTENTION, 0 | asc::MEDIUM_CHANGED | asc::POWER_ON_OR_RESET) => {
                return Self::CacheLost;
            }
            // Such as a change of capacity, or of the target's list of units.
            (key::UNIT_ATTENTION, _) => Failure::Busy,
            // The conditions that end by themselves, as `scsi_io_completion_action` lists them.
            (key::NOT_READY, asc::NOT_READY)
                if matches!(qualifier, 0x01 | 0x04..=0x0a | 0x11 | 0x14 | 0x1a | 0x1b | 0x1d) =>
            {
                Failure::Busy
            }
            (
                key::MEDIUM_ERROR,
                asc::UNRECOVERED_READ_ERROR | asc::ADDRESS_MARK_NOT_FOUND | asc::RECORD_NOT_FOUND,
            ) => Failure::Permanent,
            (key::NO_SENSE | key::MEDIUM_ERROR | key::ABORTED_COMMAND, _) => Failure::Transient,
            _ => Failure::Permanent,
        })
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn be32(bytes: &[u8], at: usize) -> Option<u32> {
    field(bytes, at).map(u32::from_be_bytes)
}

/// The logical units in a response to REPORT LUNS that have a simple or a flat address (SAM-5,
/// 4.7).
pub fn luns(response: &[u8]) -> impl Iterator<Item = u16> {
    let count = be32(response, 0).unwrap_or(0) as usize / 8;
    let (entries, _) = response.get(8..).unwrap_or_default().as_chunks::<8>();
    entries.iter().take(count).filter_map(|entry| match *entry {
        [high @ (0 | 0x40..0x80), low, 0, 0, 0, 0, 0, 0] => {
            Some(u16::from_be_bytes([high & 0x3f, low]))
        }
        _ => None,
    })
}

/// Whether the response to INQUIRY is of a disk that is connected, and not a CD-ROM or the like.
pub fn is_disk(response: &[u8]) -> bool {
    response.first() == Some(&0)
}

/// Whether the response to MODE SENSE says that the disk is write-protected.
pub fn is_read_only(response: &[u8]) -> bool {
    response.get(2).is_some_and(|flags| flags & 0x80 != 0)
}

/// What follows the header of a page of vital product data, or nothing if it is another `page`.
pub fn vpd(response: &[u8], page: u8) -> &[u8] {
    match response {
        [_, code, high, low, rest @ ..] if *code == page => {
            rest.get(..u16::from_be_bytes([*high, *low]).into()).unwrap_or(rest)
        }
        _ => &[],
    }
}

/// The serial number in `response`, which is the Unit Serial Number or the Device Identification
/// `page`. From the latter it takes the vendor-specific text, which under QEMU is the drive's name.
/// One that is too long is returned as empty.
pub fn serial(response: &[u8], page: u8) -> LongSerial {
    let mut rest = vpd(response, page);
    let text = match page {
        page::IDENTIFICATION => loop {
            let Some((&[code_set, kind, _, len], body)) = rest.split_first_chunk() else {
                break &[][..];
            };
            let (text, next) = body.split_at_checked(len.into()).unwrap_or_default();
            // In ASCII, of the logical unit, and specific to the vendor.
            if (code_set & 0xf, kind & 0x3f) == (2, 0) {
                break text;
            }
            rest = next;
        },
        _ => rest,
    };
    let start = text.iter().position(u8::is_ascii_graphic).unwrap_or(0);
    let end = text.iter().rposition(u8::is_ascii_graphic).map_or(0, |last| last.saturating_add(1));
    let mut serial = LongSerial::new();
    for &byte in text.get(start..end).unwrap_or_default() {
        if serial.push(if byte.is_ascii_graphic() { byte.into() } else { ' ' }).is_err() {
            return LongSerial::new();
        }
    }
    serial
}

/// A response to READ CAPACITY.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub sectors: u64,
    /// The sector size in bytes.
    pub sector: u32,
    /// Whether it is thinly provisioned, without which it takes no UNMAP.
    pub is_thin: bool,
}

impl Capacity {
    /// From the response to either `query`.
    pub fn of(response: &[u8], query: Query) -> Option<Self> {
        let (last, sector, flags) = match query {
            Query::Capacity16 => {
                (u64::from_be_bytes(field(response, 0)?), be32(response, 8)?, *response.get(14)?)
            }
            // All ones says that the size does not fit.
            _ => {
                (be32(response, 0).filter(|&last| last != u32::MAX)?.into(), be32(response, 4)?, 0)
            }
        };
        Some(Self { sectors: last.checked_add(1)?, sector, is_thin: flags & 0x80 != 0 })
    }
}

/// The Block Limits VPD page (SBC-3, 6.5.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockLimits {
    /// The most bytes in a READ or WRITE.
    pub transfer: u32,
    /// Whether an UNMAP may be as long as a guest's discard.
    pub unmaps: bool,
}

impl BlockLimits {
    /// For a disk with sectors of so many bytes.
    pub fn of(response: &[u8], sector: u32) -> Self {
        let body = vpd(response, page::BLOCK_LIMITS);
        let [transfer, unmapped, extents] = [4, 16, 20].map(|at| be32(body, at).unwrap_or(0));
        Self {
            transfer: if transfer == 0 { u32::MAX } else { transfer.saturating_mul(sector) },
            unmaps: extents != 0 && unmapped.saturating_mul(sector) >= MAX_DISCARD,
        }
    }
}

/// Whether the Logical Block Provisioning VPD page, if there is one, allows UNMAP.
pub fn allows_unmap(response: &[u8]) -> bool {
    vpd(response, page::PROVISIONING).get(1).is_none_or(|flags| flags & 0x80 != 0)
}
