//! Timings between MAC and PHY that depend on the link's speed. With the wrong ones, frames are
//! lost or the transmitter hangs (`e1000_check_for_copper_link_ich8lan`).
//!
//! Linux also reports the NIC's latency tolerance here. That limits only the package's sleep
//! states, which it does not enter, as the CPU that drives the NIC sleeps no deeper than HLT.

use hardtack_manifest::pci::IntelMac::*;

use super::spec::*;
use super::{k1_config, write_emi};
use crate::nic::intel::chip::Chip;
use crate::nic::intel::phy::{PHYSID2, Phy, Result};
use crate::nic::intel::spec::{TIPG, TIPG_IPGT, status};

/// The I218s of mobile chipsets.
const LOW_POWER_I218: [u16; 4] = [0x1559, 0x155a, 0x15a2, 0x15a3];

#[derive(Clone, Copy, PartialEq)]
enum Speed {
    Ten,
    Hundred,
    Gigabit,
}

#[derive(Clone, Copy, PartialEq)]
struct Link {
    speed: Speed,
    is_full_duplex: bool,
}

/// Tunes the MAC and the PHY to the link. `state` is the MAC's STATUS register.
pub fn follow_link(chip: &Chip, state: u32) -> Result {
    let speed = match (state & status::SPEED_1000, state & status::SPEED_100) {
        (0, 0) => Speed::Ten,
        (0, _) => Speed::Hundred,
        _ => Speed::Gigabit,
    };
    let link = Link { speed, is_full_duplex: state & status::FD != 0 };
    let link = (state & status::LU != 0).then_some(link);
    if chip.kind >= Lpt {
        chip.change(FEXTNVM4, BEACON_DURATION, BEACON_8_MICROS);
    }
    if chip.kind == Spt {
        chip.change(FEXTNVM6, K1_OFF_ENABLE, chip.read(PCIEANACFG) & K1_OFF_ENABLE);
    }
    let is_low_power = LOW_POWER_I218.contains(&chip.device);
    if is_low_power && link.is_none_or(|link| link.speed != Speed::Gigabit) {
        chip.clear(FEXTNVM6, REQ_PLL_CLK);
    }
    let Some(link) = link else { return Ok(()) };

    // At 10 Mb/s and half duplex the usual gap between frames makes for many collisions.
    let collides = link == Link { speed: Speed::Ten, is_full_duplex: false };
    let gap = match speed {
        _ if collides => 0xff,
        Speed::Ten | Speed::Hundred if chip.kind >= Spt && link.is_full_duplex => 0x0c,
        _ => 0x08,
    };
    chip.change(TIPG, TIPG_IPGT, gap);
    let phy = Phy::lock(chip)?;
    let rx_config = if chip.kind == Pch2 { emi::RX_CONFIG_82579 } else { emi::RX_CONFIG };
    write_emi(&phy, rx_config, (!collides).into())?;
    if chip.kind == Pch2 {
        return tune_82579(&phy, link);
    }
    tune_clocks(&phy, speed)?;
    if is_low_power { tune_low_power_i218(&phy, link) } else { Ok(()) }
}

fn tune_82579(phy: &Phy, link: Link) -> Result {
    if link.speed == Speed::Ten {
        phy.chip.change(FEXTNVM4, BEACON_DURATION, BEACON_16_MICROS);
    } else {
        // It drops frames as it leaves K1.
        phy.change(PM_CTRL, K1_ENABLE, 0)?;
    }
    let preambles = if link.is_full_duplex { 0 } else { ONE_PREAMBLE };
    phy.change(KMRN_FIFO_CTRLSTA, PREAMBLES, preambles).map(drop)
}

fn tune_clocks(phy: &Phy, speed: Speed) -> Result {
    const GAP: u16 = 0x3ff << 2;
    const LEAST_GAP: u16 = 0x18 << 2;
    const BELOW_GIGABIT: u16 = 0xc023;

    let (chip, is_gigabit) = (phy.chip, speed == Speed::Gigabit);
    let time = match speed {
        Speed::Ten | Speed::Hundred => 0x3e8,
        Speed::Gigabit if chip.kind >= Mtp => 0x1d5,
        Speed::Gigabit => 0xfa,
    };
    phy.change(PLL_CLOCK_GATE, PLL_CLOCK_GATE_TIME, time)?;
    if is_gigabit {
        phy.change(PM_CTRL, 0, K1_CLK_REQ)?;
    }
    if chip.kind >= Spt && !is_gigabit {
        phy.write(POINTER_GAP, BELOW_GIGABIT)?;
    } else if chip.kind >= Spt && phy.read(POINTER_GAP)? & GAP < LEAST_GAP {
        phy.change(POINTER_GAP, GAP, LEAST_GAP)?;
    }
    Ok(())
}

/// `e1000_k1_workaround_lpt_lp`.
fn tune_low_power_i218(phy: &Phy, link: Link) -> Result {
    const REVISION: u16 = 0xf;
    const LAST_WITH_TIMEOUT: u16 = 5;

    let chip = phy.chip;
    if link.speed == Speed::Gigabit {
        // In K1 the MAC would lose its clock, and hang. K1 must be off while that is changed.
        let k1 = k1_config(phy, KMRN_READ);
        k1_config(phy, k1 & !KMRN_K1_ENABLE);
        chip.set(FEXTNVM6, REQ_PLL_CLK);
        k1_config(phy, k1);
        return Ok(());
    }
    let is_ten = link.speed == Speed::Ten;
    if (is_ten || !link.is_full_duplex) && phy.read(PHYSID2)? & REVISION <= LAST_WITH_TIMEOUT {
        // In units of 10 microseconds.
        let (timeout, entry) = if is_ten { (50, K1_ENTRY_CONDITION) } else { (5, 0) };
        phy.change(INBAND_CTRL, LINK_STAT_TX_TIMEOUT, timeout << 8)?;
        chip.change(FEXTNVM6, K1_ENTRY_CONDITION, entry);
    }
    Ok(())
}
