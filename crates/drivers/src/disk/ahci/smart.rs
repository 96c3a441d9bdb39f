//! SMART (ACS-3, 7.48): what a SATA disk says of its health.

use hardtack_storage::Health;

/// The features of the two commands that a reading takes, and the LBA that each must have.
pub const READ_DATA: u32 = 0xd0;
pub const RETURN_STATUS: u32 = 0xda;
pub const KEY: u64 = 0xc2_4f00;
/// Bits 8 to 23 of the LBA that RETURN STATUS leaves if a threshold is exceeded.
pub const FAILING: [u8; 2] = [0xf4, 0x2c];

/// The table of attributes is the vendors' convention, as smartmontools reads it.
pub const ATTRIBUTES: usize = 2;
const REALLOCATED_SECTORS: u8 = 5;
const TEMPERATURES: [u8; 2] = [194, 190];

/// How far a reading has come. A command that is in flight counts the polls that it has taken.
#[derive(Clone, Copy)]
pub enum Smart {
    /// The disk has none, or one of its commands has failed.
    Off,
    Idle,
    ReadsData(u16),
    HasData(Health),
    ReadsStatus(u16, Health),
    Done(Health),
}

/// Each attribute is its ID, its flags, two normalized values and a raw one.
pub fn health(attributes: &[[u8; 12]; 30]) -> Health {
    let raw = |id| {
        let &[_, _, _, _, _, a, b, ..] = attributes.iter().find(|it| it[0] == id)?;
        Some([a, b])
    };
    let celsius = TEMPERATURES.into_iter().find_map(raw).map(|[now, _]| now.cast_signed().into());
    let media_errors = raw(REALLOCATED_SECTORS).map(|count| u16::from_le_bytes(count).into());
    Health { celsius, media_errors, ..Health::default() }
}
