//! Reaching a PHY that the last driver put to sleep (`e1000_init_phy_workarounds_pchlan`).
//!
//! Linux arms wake-on-LAN as it shuts down, also for kexec. That leaves the PHY in its
//! ultra-low-power state, ULP, which outlasts a reset, and talking to the MAC by SMBus in place of
//! PCIe.

use hardtack_manifest::pci::IntelMac::*;

use super::spec::*;
use crate::nic::intel::chip::Chip;
use crate::nic::intel::phy::{NO_RESPONSE, PHYSID1, Phy, Result};
use crate::nic::intel::spec::{CTRL, CTRL_EXT, EXTCNF_CTRL, FWSM, fwsm};

/// The I217s, and the I218s of desktop chipsets.
const WITHOUT_ULP: [u16; 4] = [0x153a, 0x153b, 0x15a0, 0x15a1];
const ULP_TIMEOUT_MILLIS: u64 = 2500;
/// For the MAC to give up on earlier accesses when it changes to SMBus.
const SMBUS_MILLIS: u64 = 50;

pub fn wake(chip: &Chip) -> Result {
    chip.set(EXTCNF_CTRL, GATE_PHY_CFG);
    if chip.kind >= Lpt && !WITHOUT_ULP.contains(&chip.device) {
        // Nothing tells whether it is in ULP. If this fails, the PHY may still be found below.
        let _ = if super::is_managed(chip) { ask_to_leave_ulp(chip) } else { leave_ulp(chip) };
    }
    let phy = Phy::lock(chip)?;
    if chip.kind >= Mtp {
        let _may_not_answer_yet = super::lengthen_k1_exit(&phy);
    }
    if !find(&phy) {
        return Err(NO_RESPONSE);
    }
    if chip.kind >= Lpt && !super::is_managed(chip) {
        leave_smbus(&phy);
    }
    drop(phy);
    reset_phy(chip)
}

fn ask_to_leave_ulp(chip: &Chip) -> Result {
    chip.change(H2ME, H2ME_ULP, H2ME_ENFORCE_SETTINGS);
    if !chip.wait_for(FWSM, fwsm::ULP_CFG_DONE, false, ULP_TIMEOUT_MILLIS) {
        return Err(NO_RESPONSE);
    }
    chip.clear(H2ME, H2ME_ENFORCE_SETTINGS);
    Ok(())
}

/// `e1000_disable_ulp_lpt_lp`, for a machine with no Management Engine firmware to do it.
fn leave_ulp(chip: &Chip) -> Result {
    let phy = Phy::lock(chip)?;
    cycle_phy_power(chip);
    let unconfigure = || {
        if phy.read(SMB_CTRL).is_err() {
            force_smbus(chip);
            phy.read(SMB_CTRL)?;
        }
        leave_smbus(&phy);
        // Entering ULP turned K1 off.
        phy.change(PM_CTRL, 0, K1_ENABLE)?;
        let settings = phy.read(ULP_CONFIG1)? & !ULP_SETTINGS;
        phy.write(ULP_CONFIG1, settings)?;
        phy.write(ULP_CONFIG1, settings | ULP_START)?;
        chip.clear(FEXTNVM7, DISABLE_SMB_PERST);
        Ok(())
    };
    let result = unconfigure();
    drop(phy);
    reset_phy(chip)?;
    chip.delay(50);
    result
}

/// Tries each path to the PHY in turn, and leaves the MAC on the one that works.
fn find(phy: &Phy) -> bool {
    let chip = phy.chip;
    let has_id = || (0..2).any(|_| phy.read(PHYSID1).is_ok_and(|id| !matches!(id, 0 | u16::MAX)));
    let answers = || has_id() || chip.kind == Pch2 && super::slow_mdio(phy).is_ok() && has_id();
    if answers() {
        return true;
    }
    if chip.kind >= Lpt {
        force_smbus(chip);
        if answers() {
            return true;
        }
    }
    if !chip.may_reset_phy() {
        return false;
    }
    cycle_phy_power(chip);
    answers() || {
        // The power cycle has taken the PHY off SMBus.
        chip.clear(CTRL_EXT, CTRL_EXT_FORCE_SMBUS);
        answers()
    }
}

fn force_smbus(chip: &Chip) {
    chip.set(CTRL_EXT, CTRL_EXT_FORCE_SMBUS);
    chip.delay(SMBUS_MILLIS);
}

fn leave_smbus(phy: &Phy) {
    // The write that moves the PHY to PCIe is never acknowledged.
    let _ = phy.change(SMB_CTRL, FORCE_SMBUS, 0);
    phy.chip.clear(CTRL_EXT, CTRL_EXT_FORCE_SMBUS);
}

/// Power-cycles the PHY by its LANPHYPC pin (`e1000_toggle_lanphypc_pch_lpt`).
fn cycle_phy_power(chip: &Chip) {
    chip.change(FEXTNVM3, PHY_CFG_COUNTER, PHY_CFG_COUNTER_50_MILLIS);
    chip.change(CTRL, LANPHYPC_VALUE, LANPHYPC_OVERRIDE);
    chip.delay_micros(10);
    chip.clear(CTRL, LANPHYPC_OVERRIDE);
    if chip.kind == Pch2 {
        chip.delay(50);
    } else {
        chip.delay(5);
        chip.wait_for(CTRL_EXT, CTRL_EXT_LPCD, true, 120);
        chip.delay(30);
    }
}

fn reset_phy(chip: &Chip) -> Result {
    if chip.may_reset_phy() {
        Phy::lock(chip)?.reset();
        super::await_phy_reset(chip);
    }
    Ok(())
}
