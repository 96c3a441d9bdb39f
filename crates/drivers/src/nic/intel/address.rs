//! A port's MAC address.

use hardtack_manifest::network::Mac;
use hardtack_manifest::pci::IntelMac::{E82571, E82576};
use hardtack_types::low16;

use super::chip::Chip;
use super::spec::{LAST_RAL_82571, RAH, RAH_VALID, RAL};

const EERD: usize = 0x0014;
mod eerd {
    pub const START: u32 = 1 << 0;
    pub const DONE: u32 = 1 << 1;
    pub const ADDRESS_SHIFT: u32 = 2;
    pub const DATA_SHIFT: u32 = 16;
    pub const WORDS: u32 = 1 << 14;
}
const READ_TIMEOUT_MILLIS: u64 = 500;
/// The EEPROM's word that points to three words of alternate address for each port.
const ALT_MAC_ADDR_PTR: u32 = 0x37;

/// Reads the MAC address of a port that has just been reset.
pub fn read(chip: &Chip) -> Mac {
    let ([a, b, c, d], [e, f, ..]) = [RAL, RAH].map(|at| chip.read(at).to_le_bytes()).into();
    alternate(chip).unwrap_or(Mac([a, b, c, d, e, f]))
}

/// The address that a blade chassis has assigned in place of the factory's. Later controllers
/// leave that to their option ROM (`e1000_check_alt_mac_addr_generic`).
fn alternate(chip: &Chip) -> Option<Mac> {
    matches!(chip.kind, E82571 | E82576).then_some(())?;
    let table = eeprom(chip, ALT_MAC_ADDR_PTR).filter(|&word| word != 0)?;
    let first = u32::from(table).wrapping_add(chip.port().wrapping_mul(3));
    let word = |index| eeprom(chip, first.wrapping_add(index)).map(u16::to_le_bytes);
    let ([a, b], [c, d], [e, f]) = (word(0)?, word(1)?, word(2)?);
    Some(Mac([a, b, c, d, e, f])).filter(|mac| mac.is_station())
}

/// Reads a word of the EEPROM. `None` beyond the largest EEPROM, which is where an erased pointer
/// leads.
fn eeprom(chip: &Chip, word: u32) -> Option<u16> {
    (word < eerd::WORDS).then_some(())?;
    chip.write(EERD, word << eerd::ADDRESS_SHIFT | eerd::START);
    let is_done = chip.wait_for(EERD, eerd::DONE, true, READ_TIMEOUT_MILLIS);
    is_done.then(|| low16((chip.read(EERD) >> eerd::DATA_SHIFT).into()))
}

/// Programs a port's receive filter with the address that [`read`] gave. A reset brings the
/// factory's address back.
pub fn install(chip: &Chip, Mac([a, b, c, d, e, f]): Mac) {
    let filters: &[usize] = match chip.kind {
        // A reset of the other port reloads this one's first address too.
        E82571 => &[RAL, LAST_RAL_82571],
        E82576 => &[RAL],
        _ => &[],
    };
    for &low in filters {
        chip.write(low, u32::from_le_bytes([a, b, c, d]));
        // Some bridges would merge the two writes, which the port gets wrong.
        chip.read(low);
        chip.write(low | 4, u32::from_le_bytes([e, f, 0, 0]) | RAH_VALID);
    }
}
