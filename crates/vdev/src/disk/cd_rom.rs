//! The commands of a CD-ROM drive that always holds one disc of one data track (SPC-3 and MMC-3).
//!
//! It has what firmware and kernels need to read the disc. They all have a way round the others.

use hardtack_types::low32;

/// Bytes in a sector.
pub const SECTOR: u64 = 2048;
/// A command descriptor block, padded with anything.
pub type Cdb = [u8; 12];
/// The data of any command but a read.
pub type Data = heapless::Vec<u8, 36>;

mod spec {
    pub const TEST_UNIT_READY: u8 = 0x00;
    pub const REQUEST_SENSE: u8 = 0x03;
    pub const INQUIRY: u8 = 0x12;
    pub const START_STOP_UNIT: u8 = 0x1b;
    pub const PREVENT_ALLOW_REMOVAL: u8 = 0x1e;
    pub const READ_CAPACITY: u8 = 0x25;
    pub const READ_10: u8 = 0x28;
    pub const READ_TOC: u8 = 0x43;
    pub const REPORT_LUNS: u8 = 0xa0;
    pub const READ_12: u8 = 0xa8;

    /// SPC-3, 6.4.2: a removable CD-ROM device of that version, and then its names.
    pub const STANDARD_INQUIRY: &[u8; 36] =
        b"\x05\x80\x05\x02\x1f\0\0\0HARDTACKCD-ROM          1   ";
    /// SPC-3, 7.6.12: the only page of vital product data is the list of them.
    pub const SUPPORTED_PAGES: &[u8] = &[0x05, 0, 0, 1, 0];
    /// SPC-3, 6.21: a list of 8 bytes, which are LUN 0.
    pub const LUN_LIST: &[u8; 16] = b"\0\0\0\x08\0\0\0\0\0\0\0\0\0\0\0\0";

    /// MMC-3, 5.23: the formats of a table of contents, and what its descriptors hold.
    pub const TOC_TRACKS: u8 = 0;
    pub const TOC_SESSIONS: u8 = 1;
    pub const TOC_MSF: u8 = 1 << 1;
    pub const DATA_TRACK: u8 = 0x14;
    pub const LEAD_OUT: u8 = 0xaa;
    pub const FRAMES_A_SECOND: u32 = 75;
    /// Sector 0 is two seconds into the disc.
    pub const PREGAP: u32 = 2 * FRAMES_A_SECOND;
}

/// A sense key, and an additional sense code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sense(u8, u8);

impl Sense {
    const NONE: Self = Self(0, 0);
    pub const UNRECOVERED_READ_ERROR: Self = Self(3, 0x11);
    const INVALID_OPCODE: Self = Self(5, 0x20);
    const OUT_OF_RANGE: Self = Self(5, 0x21);
    const INVALID_FIELD: Self = Self(5, 0x24);

    /// In the fixed format (SPC-3, 4.5.3).
    pub fn bytes(self) -> [u8; 18] {
        [0x70, 0, self.0, 0, 0, 0, 0, 10, 0, 0, 0, 0, self.1, 0, 0, 0, 0, 0]
    }
}

/// What a command that succeeds transfers.
#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Data(Data),
    /// These bytes of the disc.
    Read(core::ops::Range<u64>),
}

/// Answers a command to a drive whose disc has `size` bytes.
pub fn execute(cdb: Cdb, size: u64) -> Result<Reply, Sense> {
    let sectors = u32::try_from(size / SECTOR).unwrap_or(u32::MAX);
    let field = |at: usize, len| {
        cdb.iter().skip(at).take(len).fold(0, |number, &byte| number << 8 | u32::from(byte))
    };
    // The command says how much of the data it has room for.
    let data = |parts: &[&[u8]], room: u32| {
        let bytes = parts.iter().copied().flatten().copied();
        Ok(Reply::Data(bytes.take((room as usize).min(Data::new().capacity())).collect()))
    };
    let read = |count: u32| {
        let end = field(2, 4).checked_add(count).filter(|&end| end <= sectors);
        let offset = |sector| u64::from(sector).saturating_mul(SECTOR);
        Ok(Reply::Read(offset(field(2, 4))..offset(end.ok_or(Sense::OUT_OF_RANGE)?)))
    };
    let track = |number, start: u32| {
        let [a, b, c, d] =
            if cdb[1] & spec::TOC_MSF == 0 { start.to_be_bytes() } else { msf(start) };
        [0, spec::DATA_TRACK, number, 0, a, b, c, d]
    };
    match cdb {
        [spec::TEST_UNIT_READY | spec::START_STOP_UNIT | spec::PREVENT_ALLOW_REMOVAL, ..] => {
            data(&[], 0)
        }
        // A failure's sense has gone with its status.
        [spec::REQUEST_SENSE, ..] => data(&[&Sense::NONE.bytes()], field(4, 1)),
        [spec::INQUIRY, flags, 0, ..] => match flags & 1 {
            0 => data(&[spec::STANDARD_INQUIRY], field(3, 2)),
            _ => data(&[spec::SUPPORTED_PAGES], field(3, 2)),
        },
        [spec::REPORT_LUNS, ..] => data(&[spec::LUN_LIST], field(6, 4)),
        [spec::READ_CAPACITY, ..] => {
            data(&[&sectors.saturating_sub(1).to_be_bytes(), &low32(SECTOR).to_be_bytes()], 8)
        }
        [spec::READ_10, ..] => read(field(7, 2)),
        [spec::READ_12, ..] => read(field(6, 4)),
        // The header has the length of the rest, and the first and last track or session. Older
        // drivers, Linux's among them, name the format in the control byte.
        [spec::READ_TOC, _, format, _, _, _, first, _, _, control, ..] => {
            let (only, end, room) = (track(1, 0), track(spec::LEAD_OUT, sectors), field(7, 2));
            match (format & 0xf | control >> 6, first) {
                (spec::TOC_TRACKS, 0 | 1) => data(&[&[0, 18, 1, 1], &only, &end], room),
                (spec::TOC_TRACKS, spec::LEAD_OUT) => data(&[&[0, 10, 1, 1], &end], room),
                (spec::TOC_SESSIONS, _) => data(&[&[0, 10, 1, 1], &only], room),
                _ => Err(Sense::INVALID_FIELD),
            }
        }
        [spec::INQUIRY, ..] => Err(Sense::INVALID_FIELD),
        _ => Err(Sense::INVALID_OPCODE),
    }
}

/// A sector's address in minutes, seconds and frames.
fn msf(sector: u32) -> [u8; 4] {
    let frames = sector.saturating_add(spec::PREGAP);
    let seconds = frames / spec::FRAMES_A_SECOND;
    [0, seconds / 60, seconds % 60, frames % spec::FRAMES_A_SECOND]
        .map(|part| u8::try_from(part).unwrap_or(u8::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On a disc of 4500 sectors, which is a minute.
    fn run(start: &[u8]) -> Result<Reply, Sense> {
        execute(core::array::from_fn(|at| start.get(at).copied().unwrap_or(0)), 4500 * SECTOR)
    }

    fn data(bytes: &[u8]) -> Result<Reply, Sense> {
        Ok(Reply::Data(bytes.try_into().unwrap()))
    }

    #[test]
    fn it_describes_its_disc_in_the_room_that_it_is_given() {
        assert_eq!(run(&[0x12, 0, 0, 0, 2]), data(&[5, 0x80]));
        assert_eq!(run(&[0x25]), data(&[0, 0, 0x11, 0x93, 0, 0, 8, 0]));
        let lead_out = |flags| run(&[0x43, flags, 0, 0, 0, 0, 0xaa, 0, 99]);
        assert_eq!(lead_out(0), data(&[0, 10, 1, 1, 0, 0x14, 0xaa, 0, 0, 0, 0x11, 0x94]));
        assert_eq!(lead_out(2), data(&[0, 10, 1, 1, 0, 0x14, 0xaa, 0, 0, 1, 2, 0]));
        assert_eq!(run(&[0x43, 0, 0, 0, 0, 0, 0, 0, 4, 0x40]), data(&[0, 10, 1, 1]));
    }

    #[test]
    fn it_reads_only_its_disc_and_writes_nothing() {
        let last = Ok(Reply::Read(4499 * SECTOR..4500 * SECTOR));
        assert_eq!(run(&[0x28, 0, 0, 0, 0x11, 0x93, 0, 0, 1]), last);
        assert_eq!(run(&[0xa8, 0, 0, 0, 0x11, 0x93, 0, 0, 0, 1]), last);
        assert_eq!(run(&[0x28, 0, 0, 0, 0x11, 0x93, 0, 0, 2]), Err(Sense::OUT_OF_RANGE));
        assert_eq!(run(&[0x28, 0, 0xff, 0xff, 0xff, 0xff, 0, 0, 2]), Err(Sense::OUT_OF_RANGE));
        assert_eq!(run(&[0x2a, 0, 0, 0, 0, 0, 0, 0, 1]), Err(Sense::INVALID_OPCODE));
    }
}
