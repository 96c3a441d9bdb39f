//! Stopping and resetting a MAC, as the `reset_hw` functions of Linux's drivers do.

use hardtack_manifest::pci::IntelMac::*;

use super::chip::{Chip, E1000, E1000E, PCH};
use super::phy::{self, BMCR, Phy, Result};
use super::spec::*;
use crate::{delay, wait_until};

/// The time for DMA in progress to end.
const DRAIN_MILLIS: u64 = 10;
/// The time for the reset, during which a read can hang the bus.
const RESET_MILLIS: u64 = 20;
/// The timeout of the other steps.
const TIMEOUT_MILLIS: u64 = 200;
const AUTO_READ_MILLIS: u64 = 20;
/// An 82573, 82574 or 82583 sets its PHY up from its NVM for this long after a reset.
const PHY_CONFIG_MILLIS: u64 = 25;

/// The 82545GM and the 82546GBs.
const THIRD_REVISION: [u16; 5] = [0x1026, 0x1079, 0x108a, 0x1099, 0x10b5];
/// The 82541EI and its variants, and the PHY settings of those and of the later 82541s.
const FIRST_82541: [u16; 3] = [0x1013, 0x1014, 0x1018];
const FIRST_82541_SCRIPT: [(u16, u16); 9] = [
    (0x1f95, 0x0001),
    (0x1f71, 0xbd21),
    (0x1f79, 0x0018),
    (0x1f30, 0x1600),
    (0x1f31, 0x0014),
    (0x1f32, 0x161c),
    (0x1f94, 0x0003),
    (0x1f96, 0x003f),
    (0x2010, 0x0008),
];
const LATER_82541_SCRIPT: [(u16, u16); 1] = [(0x1f73, 0x0099)];
const TRANSMITTER_82541: u16 = 0x2f5b;

pub fn is_third_revision(chip: &Chip) -> bool {
    THIRD_REVISION.contains(&chip.device)
}

/// Turns interrupts, the receiver and the transmitter off, and lets their DMA end.
pub fn quiesce(chip: &Chip) {
    chip.write(chip.interrupts().imc, u32::MAX);
    chip.write(RCTL, 0);
    chip.clear(TCTL, tctl::EN);
    chip.delay(DRAIN_MILLIS);
}

/// Resets a MAC after [`quiesce`]. `also` is more bits of [`CTRL`] to set with the reset's.
pub fn reset(chip: &Chip, also: u32) -> Result {
    if !chip.is(E1000) {
        // If its requests do not end, the reset is the only cure anyway.
        chip.set(CTRL, ctrl::MASTER_DISABLE);
        chip.wait_for(STATUS, status::MASTER_ENABLE, false, TIMEOUT_MILLIS);
    }
    if chip.is(E1000E) {
        let receive_kib = match chip.kind {
            E82571 | E82572 => 38,
            E82573 => 20,
            E82574 | E82583 => 32,
            _ => 26,
        };
        chip.write(PBA, receive_kib);
    }
    let control = chip.read(CTRL);
    if chip.kind == E82541 {
        chip.write(CTRL, control | ctrl::PHY_RST);
        chip.delay(5);
    }
    // These must not be reset while their firmware uses the PHY, if it can be helped.
    let locks = chip.is(E82573..=Ptp);
    if locks {
        wait_until(&chip.clock, chip.lock_millis(), &mut || {
            phy::try_acquire(chip, EXTCNF_CTRL, SWFLAG)
        });
    }
    chip.write(if is_third_revision(chip) { CTRL_DUP } else { CTRL }, control | ctrl::RST | also);
    delay(&chip.clock, RESET_MILLIS);
    if locks {
        chip.clear(EXTCNF_CTRL, SWFLAG);
    }
    if !chip.wait_for(CTRL, ctrl::RST, false, TIMEOUT_MILLIS) {
        return Err("it did not finish its reset");
    }
    if !chip.is(E1000) && !chip.is(PCH) {
        // Its NVM would overwrite our settings. One that has no NVM never says that it is done.
        chip.wait_for(EECD, eecd::AUTO_RD, true, AUTO_READ_MILLIS);
    }
    if chip.is(E82573..=E82583) {
        if chip.read(EECD) & eecd::IS_FLASH == eecd::IS_FLASH {
            chip.set(CTRL_EXT, ctrl_ext::EE_RST);
            chip.delay(RESET_MILLIS);
        }
        chip.delay(PHY_CONFIG_MILLIS);
    } else if chip.is(E82571..=E82572) {
        // The EEPROM cannot be read while the last driver's claim on its pins stands.
        chip.clear(EECD, eecd::REQ_GNT);
    }
    if !chip.wait_for(RAH, RAH_VALID, true, TIMEOUT_MILLIS) {
        return Err("it did not read its MAC from its EEPROM");
    }
    chip.write(chip.interrupts().imc, u32::MAX);
    chip.read(chip.interrupts().icr);
    Ok(())
}

/// Gives an 82541's PHY the settings that each reset takes from it (`e1000_phy_init_script`).
pub fn set_up_82541_phy(chip: &Chip) -> Result {
    const TRANSMITTER_OFF: u16 = 3;
    const FORCE_1000_FULL: u16 = 0x0140;
    const NEGOTIATE: u16 = 0x3300;

    let phy = Phy::lock(chip)?;
    chip.delay(20);
    let transmitter = phy.read(TRANSMITTER_82541)?;
    phy.write(TRANSMITTER_82541, TRANSMITTER_OFF)?;
    chip.delay(20);
    phy.write(BMCR, FORCE_1000_FULL)?;
    chip.delay(5);
    let is_first = FIRST_82541.contains(&chip.device);
    for &(register, value) in if is_first { &FIRST_82541_SCRIPT[..] } else { &LATER_82541_SCRIPT } {
        phy.write(register, value)?;
    }
    phy.write(BMCR, NEGOTIATE)?;
    chip.delay(20);
    phy.write(TRANSMITTER_82541, transmitter)
}
