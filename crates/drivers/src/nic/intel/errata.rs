//! Workarounds for the controllers that are not in a chipset, from Linux's e1000, e1000e, igb and
//! igc. Bits that have a number and no name are reserved ones, which have none there either.

use hardtack_manifest::pci::IntelMac::*;

use super::chip::{Chip, E1000, IGC};
use super::phy::{MARVELL_PAGE, Phy, Result};
use super::reset;
use super::spec::*;
use crate::Bus;
use crate::bus::{limit_pcix_reads_to_2_kib, set_completion_timeout_16_ms};

const QUAD_82546GB: [u16; 2] = [0x1099, 0x10b5];
const PBA_ECC: usize = 0x1100;
const PBA_ECC_CORR_EN: u32 = 1;

/// The workarounds in PCI configuration, which outlast a reset.
pub fn apply_bus_errata(bus: &Bus, chip: &Chip) {
    let function = chip.function;
    // With ASPM the e1000e cards hang or drop off the bus, and an I226 loses frames in L1.2, which
    // only L1 leads to. The I225 is of the same design.
    if chip.is(E82571..=E82583) || chip.is(IGC) {
        bus.disable_aspm(function);
    }
    if chip.is(E1000) && chip.has(STATUS, status::PCIX_MODE) && !reset::is_third_revision(chip) {
        limit_pcix_reads_to_2_kib(function);
    }
    if chip.kind == E82576 {
        // Its default completion timeout is shorter than some chipsets take.
        let mut control = chip.read(GCR) & !gcr::CMPL_TMOUT_RESEND;
        match (control & gcr::CMPL_TMOUT, control & gcr::CAP_VER2) {
            (0, 0) => control |= gcr::CMPL_TMOUT_10MS,
            (0, _) => set_completion_timeout_16_ms(function),
            _ => {}
        }
        chip.write(GCR, control);
    }
}

/// The workarounds that each reset undoes.
pub fn apply_errata(chip: &Chip) {
    match chip.kind {
        E82540 | E82541 | E82545 | E82546 => {
            // Otherwise the firmware answers ARP requests, and we never see them.
            chip.clear(MANC, manc::ARP_EN);
            chip.change(TX | queue::DCTL, dctl::WTHRESH, dctl::WRITE_BACK_EACH);
            chip.write(TIPG, TIPG_COPPER);
            if QUAD_82546GB.contains(&chip.device) {
                // Relaxed ordering makes parity errors in a PCI slot.
                chip.set(CTRL_EXT, ctrl_ext::RO_DIS);
            }
        }
        E82571 | E82572 => {
            chip.change(TX | queue::TARC, 0xf << 27, 0xf << 23);
            chip.change(TX1 | queue::TARC, 7 << 28, 1 << 22 | 7 << 24 | single_request(chip));
            chip.clear(CTRL_EXT, ctrl_ext::DMA_DYN_CLK_EN);
            if chip.kind == E82571 {
                chip.set(PBA_ECC, PBA_ECC_CORR_EN);
            }
        }
        E82573 | E82574 | E82583 => {
            chip.clear(TX | queue::TARC, 0xf << 27);
            chip.clear(CTRL, 1 << 29);
            chip.change(CTRL_EXT, 1 << 23, 1 << 22);
            chip.set(GCR, gcr::L1_ACT_WITHOUT_L0S_RX);
            if chip.kind != E82573 {
                // Otherwise PCIe completions go astray, and the transmitter times out.
                chip.set(TX | queue::TARC, 1 << 26);
                chip.set(GCR, 1 << 22);
                chip.set(GCR2, 1);
            }
        }
        I210 | I225 | I226 => {
            chip.write(RXPBS, RXPBS_DEFAULT);
            chip.write(TXPBS, TXPBS_DEFAULT);
            chip.write(VET, VET_8021Q);
        }
        _ => {}
    }
    // A malformed IPv6 extension header, which anyone can send, hangs the receiver.
    if chip.is(E82571..=E82573) {
        chip.set(RFCTL, rfctl::IPV6_EX_DIS | rfctl::NEW_IPV6_EXT_DIS);
    } else if chip.is_advanced() {
        chip.set(RFCTL, rfctl::IPV6_EX_DIS);
    }
}

/// Bit 28 of an e1000e's second TARC, which must be the opposite of [`tctl::MULR`].
pub fn single_request(chip: &Chip) -> u32 {
    if chip.has(TCTL, tctl::MULR) { 0 } else { 1 << 28 }
}

/// Drops the frame that an igc may have half received for its BMC as its receiver came on, by
/// refusing all frames for a moment (`igc_rx_fifo_flush_base`). Its queue must be disabled.
pub fn flush_receive_fifo(chip: &Chip) {
    if !chip.is(IGC) || !chip.has(MANC, manc::RCV_TCO_EN) {
        return;
    }
    let saved = [RCTL, RLPML, RFCTL].map(|register| (register, chip.read(register)));
    chip.clear(RFCTL, rfctl::LEF);
    chip.write(RLPML, 0);
    chip.change(RCTL, rctl::EN, rctl::LPE);
    chip.set(RCTL, rctl::EN);
    chip.delay(2);
    saved.into_iter().for_each(|(register, value)| chip.write(register, value));
}

/// An I210 or I211 with no flash may power up with its PHY's clock wrong, and gets no link until it
/// has been through D3 (`igb_pll_workaround_i210`).
pub fn fix_pll(bus: &Bus, chip: &Chip) -> Result {
    const TRIES: usize = 5;
    const MDICNFG: usize = 0x0e04;
    const EXT_MDIO: u32 = 1 << 31;
    const PLL_PAGE: u16 = 0xfc;
    const PLL_FREQUENCY: u16 = 14;
    const UNCONFIGURED: u16 = 0xff;
    /// Overrides a word of the on-chip memory.
    const EEARBC: usize = 0x1_2024;
    const AUTOLOAD_WORD: u32 = 0x0a;
    const AUTOLOAD_DEFAULT: u32 = 0x202f;
    const AUTOLOAD_PLL: u32 = 1 << 4;

    if chip.kind != I210 || chip.has(EECD, eecd::FLASH_DETECTED_I210) {
        return Ok(());
    }
    let is_configured = || -> Result<bool> {
        let phy = Phy::lock(chip)?;
        phy.write(MARVELL_PAGE, PLL_PAGE)?;
        let frequency = phy.read(PLL_FREQUENCY)?;
        phy.write(MARVELL_PAGE, 0)?;
        Ok(frequency & UNCONFIGURED != UNCONFIGURED)
    };
    let autoload = invm_word(chip, AUTOLOAD_WORD).unwrap_or(AUTOLOAD_DEFAULT);
    let [mdicnfg, wake_up] = [MDICNFG, WUC].map(|register| chip.read(register));
    chip.clear(MDICNFG, EXT_MDIO);
    let is_fixed = (0..TRIES).any(|_| {
        if is_configured() == Ok(true) {
            return true;
        }
        chip.set(CTRL, ctrl::PHY_RST);
        chip.set(CTRL_EXT, ctrl_ext::PHYPDEN | ctrl_ext::SDLPE);
        chip.write(WUC, 0);
        chip.write(EEARBC, AUTOLOAD_WORD << 4 | (autoload | AUTOLOAD_PLL) << 16);
        bus.cycle_power(chip.function);
        chip.write(EEARBC, AUTOLOAD_WORD << 4 | autoload << 16);
        chip.write(WUC, wake_up);
        chip.clear(CTRL, ctrl::PHY_RST);
        false
    });
    chip.write(MDICNFG, mdicnfg);
    is_fixed.then_some(()).ok_or("its PHY's clock does not start: unplug the machine's power")
}

/// The word at `address` among the records of an I210's on-chip memory.
fn invm_word(chip: &Chip, address: u32) -> Option<u32> {
    const INVM: usize = 0x1_2120;
    const END: u32 = 0;
    const WORD: u32 = 1;
    const REGISTER: u32 = 2;
    const KEY: u32 = 4;

    let mut dwords = (INVM..INVM + 64 * 4).step_by(4);
    loop {
        let record = chip.read(dwords.next()?);
        let data_dwords = match record & 7 {
            END => return None,
            WORD if record >> 9 & 0x7f == address => return Some(record >> 16),
            REGISTER => 1,
            KEY => 8,
            _ => 0,
        };
        dwords.by_ref().take(data_dwords).for_each(drop);
    }
}
