//! The 82579 and the I217 to I219: a MAC in the chipset, which shares a separate PHY with the
//! Management Engine. All of this follows `ich8lan.c` of Linux's e1000e.

mod flash;
mod link;
mod spec;
mod wake;

use hardtack_manifest::pci::IntelMac::*;
use hardtack_types::low16;

pub use self::flash::Flash;
pub use self::link::follow_link;
use self::spec::*;
pub use self::wake::wake;
use super::chip::Chip;
use super::errata::single_request;
use super::phy::{INTEL_PAGE, PCH_FIRST_HIGH_PAGE, Phy, Result};
use super::ring::{self, Ring};
use super::spec::*;

const LAN_INIT_TIMEOUT_MILLIS: u64 = 300;
const SETTLE_MILLIS: u64 = 10;

/// Whether the Management Engine runs firmware that uses the NIC.
fn is_managed(chip: &Chip) -> bool {
    chip.has(FWSM, fwsm::FW_VALID)
}

/// Empties the descriptor caches of an I219 that has been quiesced. A reset while they hold
/// descriptors hangs it until its power goes (`e1000_flush_desc_rings`).
pub fn flush_rings(chip: &Chip, transmit: &mut Ring) {
    const DUMMY: usize = 512;

    if !chip.is(Spt..=Ptp) {
        return;
    }
    chip.set(FEXTNVM11, DISABLE_MULR_FIX);
    let is_needed = || chip.function.read16(DESC_RING_STATUS) & FLUSH_DESC_REQUIRED != 0;
    // A flush is DMA, so it cannot be done on the last driver's rings.
    if chip.is_booting || !is_needed() || chip.read(TX | queue::LEN) == 0 {
        return;
    }
    chip.set(TCTL, tctl::EN);
    transmit.buffers.write(ring::buffer(transmit.next_to_use), &[0; DUMMY]);
    transmit.push(descriptor::IFCS | DUMMY as u64);
    transmit.update_tail(chip);
    chip.delay_micros(200);
    if is_needed() {
        // The new thresholds take effect while the receiver is on.
        chip.change(RX | queue::DCTL, dctl::PTHRESH | dctl::HTHRESH, dctl::MAX_PREFETCH | 1 << 8);
        chip.set(RCTL, rctl::EN);
        chip.delay_micros(100);
    }
    super::reset::quiesce(chip);
}

/// The bits of [`CTRL`] to set with the MAC's reset. The PHY must be reset along with it, if the
/// Management Engine allows, or the link between the two is not.
pub fn prepare_reset(chip: &Chip) -> u32 {
    if !chip.may_reset_phy() {
        return 0;
    }
    if chip.kind == Pch2 {
        chip.set(EXTCNF_CTRL, GATE_PHY_CFG);
    }
    ctrl::PHY_RST
}

/// Sets the PHY up after the MAC's reset, and starts the link.
pub fn bring_up(chip: &Chip, flash: Option<&Flash>, was_phy_reset: bool) -> Result {
    if chip.kind == Pch2 {
        chip.change(FEXTNVM3, PHY_CFG_COUNTER, PHY_CFG_COUNTER_50_MILLIS);
    }
    if chip.kind == Ptp {
        // Otherwise it gates its own power when it likes.
        chip.clear(CTRL_EXT, CTRL_EXT_DPG_EN);
    }
    chip.set(KABGTXD, BGSQLBIAS);
    chip.write(WUC, 0);
    // Linux turns gigabit off for wake-on-LAN.
    chip.clear(PHY_CTRL, phy_ctrl::D0A_LPLU | phy_ctrl::GBE_DISABLE);
    if was_phy_reset {
        await_phy_reset(chip);
    }
    let may_reset = was_phy_reset && chip.may_reset_phy();
    let phy = Phy::lock(chip)?;
    if chip.kind == Pch2 {
        slow_mdio(&phy)?;
    }
    phy.change(PORT_GEN_CFG, HOST_WAKE_UP, 0)?;
    // Without the board's settings the link is likely to work, so a failure to load them is
    // returned only at the end.
    let loaded = flash.filter(|_| may_reset).map_or(Ok(()), |flash| load_settings(&phy, flash));
    if chip.kind >= Mtp {
        lengthen_k1_exit(&phy)?;
        disable_k1(&phy);
    }
    if may_reset {
        configure(&phy)?;
    }
    super::link::negotiate(&phy, may_reset, may_reset)?;
    drop(phy);
    if chip.kind == Pch2 && !is_managed(chip) {
        chip.delay(SETTLE_MILLIS);
        chip.clear(EXTCNF_CTRL, GATE_PHY_CFG);
    }
    loaded
}

fn await_phy_reset(chip: &Chip) {
    chip.delay(SETTLE_MILLIS);
    chip.wait_for(STATUS, STATUS_LAN_INIT_DONE, true, LAN_INIT_TIMEOUT_MILLIS);
    chip.clear(STATUS, STATUS_LAN_INIT_DONE | STATUS_PHYRA);
    chip.delay(SETTLE_MILLIS);
}

/// An 82579 needs this before any other access.
fn slow_mdio(phy: &Phy) -> Result {
    phy.change(KMRN_MODE_CTRL, 0, MDIO_SLOW).map(drop)
}

/// From Meteor Lake on, frames are lost if the PHY leaves K1 at its usual pace.
fn lengthen_k1_exit(phy: &Phy) -> Result {
    phy.chip.change(FEXTNVM12, PHYPD_CTRL, PHYPD_CTRL_P1);
    phy.chip.delay(1);
    phy.change(TIMEOUTS, K1_EXIT_TIMEOUT, LONG_K1_EXIT_TIMEOUT).map(drop)
}

/// Some boards lose frames in K1 even so. Linux lists those, but K1 saves only a little power, so
/// here all go without it (`e1000_configure_k1_ich8lan`).
fn disable_k1(phy: &Phy) {
    let chip = phy.chip;
    k1_config(phy, k1_config(phy, KMRN_READ) & !KMRN_K1_ENABLE);
    // The change takes effect only with a change of speed, so force one for a moment.
    let saved = [CTRL, CTRL_EXT].map(|register| (register, chip.read(register)));
    chip.change(CTRL, ctrl::SPEED, ctrl::FRCSPD);
    chip.set(CTRL_EXT, ctrl_ext::SPD_BYPS);
    chip.delay_micros(20);
    saved.into_iter().for_each(|(register, value)| chip.write(register, value));
    chip.delay_micros(20);
}

/// Writes a value to the MAC's K1 settings, or reads them if `command` is [`KMRN_READ`].
fn k1_config(phy: &Phy, command: u32) -> u32 {
    phy.chip.write(KMRNCTRLSTA, KMRN_K1_CONFIG | command);
    phy.chip.delay_micros(20);
    phy.chip.read(KMRNCTRLSTA) & KMRN_DATA
}

fn write_emi(phy: &Phy, register: u16, value: u16) -> Result {
    phy.write(EMI_ADDR, register)?;
    phy.write(EMI_DATA, value)
}

/// Full speed, and no Energy-Efficient Ethernet, whose idle states have errata of their own.
fn configure(phy: &Phy) -> Result {
    if phy.chip.kind == Pch2 {
        // Keeps a noisy link up.
        write_emi(phy, emi::MSE_THRESHOLD, 0x34)?;
        write_emi(phy, emi::MSE_LINK_DOWN, 5)?;
        write_emi(phy, emi::EEE_ADVERTISEMENT_82579, 0)?;
    } else {
        write_emi(phy, emi::EEE_ADVERTISEMENT, 0)?;
        phy.change(LPI_GPIO_CTRL, AUTO_EN_LPI, 0)?;
    }
    phy.change(LPI_CTRL, LPI_ENABLE, 0)?;
    phy.change(CFG_REG, 0, CRS_ON_TX_AND_DOWNSHIFT)?;
    phy.change(PHY_CTRL_2, MDIX, MDIX_AUTO)?;
    phy.change(OEM_BITS, OEM_LPLU | OEM_GBE_DIS, OEM_RESTART_AN).map(drop)
}

/// Writes the board's list of registers and values to the PHY (`e1000_sw_lcd_config_ich8lan`).
fn load_settings(phy: &Phy, flash: &Flash) -> Result {
    /// Its registers filter frames for wake-on-LAN.
    const WAKE_UP_PAGE: u16 = 800;

    let chip = phy.chip;
    let (first, count) =
        (chip.read(EXTCNF_CTRL) >> 16 & 0xfff, chip.read(EXTCNF_SIZE) >> 16 & 0xff);
    if !chip.has(FEXTNVM, SW_CONFIG) || count == 0 {
        return Ok(());
    }
    set_smbus_address(phy)?;
    phy.write(LED_CONFIG, low16(chip.read(LEDCTL).into()))?;
    let (bank, mut page) = (flash.bank(chip)?, 0);
    for dword in first..first.wrapping_add(count) {
        let (value, number) = (bank.word(dword << 1)?, bank.word(dword << 1 | 1)?);
        let register = page | number & 0x1f;
        match page >> 5 {
            _ if number == INTEL_PAGE => page = value,
            WAKE_UP_PAGE => {}
            1..PCH_FIRST_HIGH_PAGE => write_emi(phy, register & 0x3f, value)?,
            _ => phy.write(register, value)?,
        }
    }
    Ok(())
}

/// Tells the PHY where the MAC will look for it when the machine sleeps (`e1000_write_smbus_addr`).
fn set_smbus_address(phy: &Phy) -> Result {
    const ADDRESS: u16 = 0x7f;
    const VALID_WITH_PEC: u16 = 1 << 7 | 1 << 9;
    const FREQUENCY: u16 = 1 << 8 | 1 << 12;

    let strap = phy.chip.read(STRAP);
    let address = low16((strap >> 17).into()) & ADDRESS | VALID_WITH_PEC;
    let frequency = (low16(strap.into()) >> 12 & 3).checked_sub(1).filter(|_| phy.chip.kind >= Lpt);
    let (clear, set) =
        frequency.map_or((0, 0), |code| (FREQUENCY, (code & 1) << 8 | (code & 2) << 11));
    phy.change(SMB_ADDR, ADDRESS | clear, address | set).map(drop)
}

/// The MAC's workarounds, which each reset undoes. Bits with no name have none in Linux either.
pub fn apply_errata(chip: &Chip) {
    chip.set(CTRL_EXT, 1 << 22 | ctrl_ext::PHYPDEN | ctrl_ext::RO_DIS);
    chip.clear(GCR, gcr::NO_SNOOP);
    chip.change(TX | queue::DCTL, dctl::PTHRESH, dctl::MAX_PREFETCH);
    chip.set(TX | queue::TARC, 3 << 23 | 3 << 26);
    chip.change(TX1 | queue::TARC, 1 << 28, 1 << 24 | 1 << 26 | 1 << 30 | single_request(chip));
    // Its filter for NFS corrupts descriptors.
    chip.set(RFCTL, rfctl::NFS_DIS);
    if chip.kind >= Lpt {
        chip.set(PBECCSTS, ECC_ENABLE);
        chip.set(CTRL, CTRL_MEHE);
    }
    if chip.kind >= Spt {
        // For a later driver that resets the NIC without flushing its rings.
        chip.set(FEXTNVM11, DISABLE_MULR_FIX);
    }
    if chip.kind == Spt {
        // Otherwise it overruns a buffer under load, and sends garbage.
        chip.set(IOSFPC, IOSFPC_RDMTS_HEX);
        chip.change(TX | queue::TARC, TARC_THREE_REQUESTS, TARC_TWO_REQUESTS);
    }
    if chip.kind >= Tgp {
        // Otherwise it loses frames while its DMA clock is gated.
        chip.set(FFLT_DBG, DONT_GATE_WAKE_DMA_CLK);
    }
}
