//! Bringing the link up at its best speed, whatever state the last driver left the PHY in.

use hardtack_manifest::pci::IntelMac::*;

use super::chip::{Chip, E1000, IGC};
use super::phy::*;
use super::spec::*;

/// A register in the PHYs of the 82571, 82572 and 82576.
const IGP_POWER_MGMT: u16 = 0x19;
const IGP_D0_LPLU: u16 = 1 << 1;
/// Error counters in the PHY of the 82574. Both saturate.
const RECEIVE_ERRORS: u16 = 21;
const IDLE_ERRORS: u16 = 0xff;
/// MultiGBASE-T negotiation (IEEE 802.3, register 7.32).
const MMD_AN: u16 = 7;
const MULTIGBT_CTRL: u16 = 0x20;
const ADVERTISE_2500FULL: u16 = 1 << 7;
/// How long a MAC may take after a reset to see the link that its PHY has.
const LINK_TIMEOUT_MILLIS: u64 = 200;

/// Has the MAC follow the PHY's speed and duplex, with no flow control, and leave VLAN tags alone.
pub fn follow_phy(chip: &Chip) {
    let unwanted = ctrl::MASTER_DISABLE | ctrl::LRST | ctrl::FORCED | ctrl::FLOW_CONTROL;
    let detects = if chip.is(E1000) { ctrl::ASDE } else { 0 };
    chip.change(CTRL, unwanted | ctrl::VME | ctrl::PHY_RST, ctrl::SLU | detects);
}

/// Brings the link up after the reset of a MAC that is not in a chipset. `is_hung` is what
/// [`is_phy_hung`] found.
pub fn bring_up(chip: &Chip, is_hung: bool) -> Result {
    if chip.is(IGC) {
        // Linux too keeps Energy-Efficient Ethernet off. It is agreed on at the next negotiation.
        chip.clear(IPCNFG, IPCNFG_EEE);
        chip.clear(EEER, EEER_LPI);
    }
    let (may_reset, phy) = (chip.may_reset_phy(), Phy::lock(chip)?);
    let mut restart = false;
    match chip.kind {
        E82571 | E82572 | E82576 => restart = phy.change(IGP_POWER_MGMT, IGP_D0_LPLU, 0)?,
        E82574 | E82583 => restart = chip.change(PHY_CTRL, phy_ctrl::D0A_LPLU, 0),
        E82580 | I350 | I210 => restart = chip.change(PHPM, phpm::D0_LPLU | phpm::GO_LINKD, 0),
        I225 | I226 => {
            if may_reset && chip.is_booting {
                phy.reset();
            }
            restart = true;
        }
        _ => {}
    }
    if matches!(chip.kind, E82574 | E82583 | I210) {
        // Some firmware leaves another page selected.
        phy.write(MARVELL_PAGE, 0)?;
    }
    if is_hung && may_reset {
        phy.change(BMCR, 0, bmcr::RESET)?;
        chip.delay(1);
    }
    negotiate(&phy, restart || is_hung, may_reset)
}

/// Powers the PHY up, and has it offer every speed. Negotiation takes the link down for seconds,
/// and a BMC may be using it, so a link that is as it should be is kept unless `restart` is set.
pub fn negotiate(phy: &Phy, restart: bool, may_reset: bool) -> Result {
    let control = phy.read(BMCR)?;
    if control & bmcr::PDOWN != 0 {
        phy.write(BMCR, control & !bmcr::PDOWN)?;
        phy.chip.delay(1);
    } else if !may_reset {
        return Ok(());
    }
    // The PHY is asked, as the MAC has just been reset and does not know yet. The first read tells
    // whether the link has ever been down.
    let has_link = phy.read(BMSR).and_then(|_| phy.read(BMSR))? & BMSR_LSTATUS != 0;
    let unwanted = bmcr::PDOWN | bmcr::ISOLATE | bmcr::LOOPBACK;
    let is_set_up = control & (unwanted | bmcr::ANENABLE) == bmcr::ANENABLE
        && phy.read(ADVERTISE)? & ADVERTISE_ALL == ADVERTISE_ALL
        && phy.read(CTRL1000)? & ADVERTISE_1000FULL != 0;
    // QEMU's igb learns of a link only as a negotiation ends.
    let can_keep = has_link && is_set_up && !restart;
    if can_keep && phy.chip.wait_for(STATUS, status::LU, true, LINK_TIMEOUT_MILLIS) {
        return Ok(());
    }
    phy.change(ADVERTISE, ADVERTISE_PAUSE, ADVERTISE_ALL)?;
    phy.change(CTRL1000, ADVERTISE_1000HALF, ADVERTISE_1000FULL)?;
    if phy.chip.is(IGC) {
        phy.set_mmd(MMD_AN, MULTIGBT_CTRL, ADVERTISE_2500FULL)?;
    }
    phy.write(BMCR, control & !unwanted | bmcr::ANENABLE | bmcr::ANRESTART)
}

/// Whether it is an 82574 whose PHY sees nothing but errors (`e1000_check_phy_82574`).
pub fn is_phy_hung(chip: &Chip) -> bool {
    let look = |phy: Phy| {
        Ok(phy.read(RECEIVE_ERRORS)? == u16::MAX
            && phy.read(STAT1000)? & IDLE_ERRORS == IDLE_ERRORS)
    };
    chip.kind == E82574 && Phy::lock(chip).and_then(look) == Ok(true)
}
