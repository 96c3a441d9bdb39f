//! Intel's controllers of 1 and 2.5 Gb/s: e1000, e1000e, igb and igc, with one queue each way.
//!
//! They get no transmit offloads. Their TCP segmentation has a long list of errata, and at these
//! speeds software segmentation costs little.

mod address;
mod chip;
mod errata;
mod link;
mod pch;
mod phy;
mod reset;
mod ring;
mod spec;
#[cfg(all(test, feature = "intel-nic"))]
mod tests;

use hardtack_manifest::network::Mac;
use hardtack_manifest::pci::IntelMac::{self, *};
use hardtack_mmu::Arena;
use hardtack_net::{Level, Offload, Offloads, Sink};

use self::chip::{Chip, E1000, E1000E, IGC, PCH};
use self::ring::Ring;
use self::spec::*;
use super::{BUF_LEN, Hardware, Probed};
use crate::platform::Function;
use crate::{Bus, Error};

const MIN_FRAME: usize = 60;
const INTERRUPT_MICROS: u32 = 50;
const QUEUE_TIMEOUT_MILLIS: u64 = 200;
/// The checks in a row that must find an 82574's PHY hung.
const PHY_HUNG: u8 = 2;
const GONE: &str = "it has dropped off the bus: turn ASPM off in the firmware set-up, and reboot";

pub struct Intel {
    chip: Chip,
    /// The NIC's flash. Only in a chipset, and only if the firmware has given it an address.
    flash: Option<pch::Flash>,
    mac: Mac,
    receive: Ring,
    transmit: Ring,
    /// Descriptors sent before the last reset.
    sent_before_reset: u64,
    /// The frame that is arriving has more than one buffer.
    is_partial: bool,
    /// The link for which a chipset's MAC and PHY have been tuned, as STATUS shows it.
    tuned_for: Option<u32>,
    phy_hangs: u8,
    /// A fault that only a reset will clear.
    fault: Option<&'static str>,
    /// A warning for the host to log. The NIC may still work.
    warning: Option<&'static str>,
    /// The PHY could not be set up after the last reset.
    is_phy_failing: bool,
}

pub(super) fn probe(
    bus: &mut Bus,
    arena: &mut Arena,
    function: Function,
) -> Result<Probed<Intel>, Error> {
    let kind = IntelMac::of(function.id()).ok_or(Error::Unsupported)?;
    bus.enable(function);
    let chip = Chip::new(bus.map(function, 0, 0, REGISTERS)?, function, kind, bus.clock());
    if chip.is_gone() {
        return Err(GONE.into());
    }
    errata::apply_bus_errata(bus, &chip);
    // Whatever keeps the PHY from working, setting it up after the reset will tell.
    let mut flash = None;
    if chip.is(PCH) {
        bus.map_config_space(function)?;
        flash = pch::Flash::map(bus, &chip).ok();
        let _ = pch::wake(&chip);
    }
    let pll = errata::fix_pll(bus, &chip);
    let (rx, tx) = if chip.is(IGC) { (IGC_RX, IGC_TX) } else { (RX, TX) };
    let mut hardware = Intel {
        chip,
        flash,
        mac: Mac([0; _]),
        receive: Ring::new(arena, rx)?,
        transmit: Ring::new(arena, tx)?,
        sent_before_reset: 0,
        is_partial: false,
        tuned_for: None,
        phy_hangs: 0,
        fault: None,
        warning: pll.err(),
        is_phy_failing: false,
    };
    hardware.stop()?;
    hardware.mac = address::read(&hardware.chip);
    hardware.chip.is_booting = false;
    bus.enable_bus_master(function);
    let (mac, name, interrupt) =
        (hardware.mac, hardware.chip.name(), bus.enable_interrupt(function));
    Ok(Probed { hardware, mac, name, interrupt, irq_works: false })
}

impl Intel {
    /// Tunes a chipset's MAC and PHY to the link, if that has changed.
    fn follow_link(&mut self) {
        if self.chip.is(PCH) && !self.chip.is_gone() {
            let state = self.chip.read(STATUS) & status::LINK;
            if self.tuned_for != Some(state) {
                // If the Management Engine has the PHY just now, the next check tries again.
                self.tuned_for = pch::follow_link(&self.chip, state).ok().map(|()| state);
            }
        }
    }

    /// The interrupt cause that means that it needs a reset, and what to say then.
    fn fatal_cause(&self) -> Option<(u32, &'static str)> {
        if self.chip.is(Lpt..=Ptp) {
            Some((cause::ECCER, "its memory has an uncorrectable error: resetting it"))
        } else if self.chip.is(E82580..=I226) {
            Some((cause::DRSTA, "its firmware has reset it: setting it up again"))
        } else {
            None
        }
    }

    fn set_up_queues(&self) {
        let (chip, rx, tx) = (&self.chip, self.receive.at, self.transmit.at);
        if chip.is_advanced() {
            // The first queues are enabled by a reset, and must not be while they are set up.
            [rx, tx].into_iter().for_each(|ring| chip.write(ring | queue::DCTL, 0));
            chip.write(rx | queue::SRRCTL, queue::SRRCTL_ONE_BUFFER);
            chip.write(IVAR0, IVAR0_FIRST_QUEUES);
            chip.write(EITR, INTERRUPT_MICROS << 2 | EITR_CNT_IGNR);
        } else {
            chip.write(ITR, INTERRUPT_MICROS * 1000 / 256);
        }
        if chip.is(E1000E) {
            chip.change(TX | queue::DCTL, dctl::WTHRESH, dctl::WRITE_BACK_EACH | dctl::COUNT_DESC);
            chip.write(TX1 | queue::DCTL, chip.read(TX | queue::DCTL));
        }
        self.receive.attach(chip);
        self.transmit.attach(chip);
    }

    fn enable_queues(&self) -> Result<(), &'static str> {
        for (ring, thresholds) in
            [(&self.receive, dctl::RX_PREFETCH), (&self.transmit, dctl::TX_PREFETCH)]
        {
            self.chip.write(ring.at | queue::DCTL, thresholds | dctl::ENABLE);
            if !self.chip.wait_for(ring.at | queue::DCTL, dctl::ENABLE, true, QUEUE_TIMEOUT_MILLIS)
            {
                return Err("a queue did not start");
            }
        }
        Ok(())
    }
}

impl Sink for Intel {
    fn offloads(&self) -> Option<Offloads> {
        Some(Offloads::empty())
    }

    fn level(&mut self) -> Level {
        let ring = &mut self.transmit;
        while ring.oldest().is_some_and(|rest| rest & descriptor::SENT != 0) {
            ring.next_to_clean = ring.next_to_clean.wrapping_add(1);
        }
        let [pushed, done] = [ring.next_to_use, ring.next_to_clean]
            .map(|count| self.sent_before_reset.wrapping_add(count));
        Level { pushed, done, capacity: ring::CAPACITY }
    }

    fn cost(&self, _: usize) -> u64 {
        1
    }

    fn push(&mut self, _: &Offload, parts: &[&[u8]], len: usize) -> bool {
        let ring = &mut self.transmit;
        if ring.is_full() || len > BUF_LEN {
            return false;
        }
        let mut at = ring::buffer(ring.next_to_use);
        ring.buffers.write(at, &[0; MIN_FRAME]);
        for part in parts {
            ring.buffers.write(at, part);
            at = at.wrapping_add(part.len());
        }
        let len = len.max(MIN_FRAME) as u64;
        let advanced = descriptor::ADVANCED_DATA | len << descriptor::PAYLEN_SHIFT;
        let format = if self.chip.is_advanced() { advanced } else { 0 };
        ring.push(len | descriptor::EOP_IFCS_RS | format);
        true
    }
}

impl Intel {
    /// The length, the status and the errors of the oldest receive descriptor, once it is done.
    fn received(&self) -> Option<(usize, u8, u8)> {
        let (([low, high, _, _, status, errors, ..], false)
        | ([status, _, _, errors, low, high, ..], true)) =
            (self.receive.oldest()?.to_le_bytes(), self.chip.is_advanced());
        let len = usize::from(u16::from_le_bytes([low, high]));
        (status & descriptor::DD != 0).then_some((len, status, errors))
    }
}

impl Hardware for Intel {
    fn start(&mut self, promiscuous: bool) -> Result<(), &'static str> {
        let chip = &self.chip;
        if chip.is(PCH) {
            pch::apply_errata(chip);
        } else {
            errata::apply_errata(chip);
        }
        if chip.kind == E82573 {
            chip.change(SWSM, swsm::SMBI, swsm::DRV_LOAD);
        } else if !chip.is(E1000) {
            chip.set(CTRL_EXT, ctrl_ext::DRV_LOAD);
        }
        address::install(chip, self.mac);
        self.set_up_queues();
        chip.set(RXCSUM, RXCSUM_ALL);
        let filter = if promiscuous { rctl::PROMISCUOUS } else { 0 };
        chip.write(RCTL, rctl::EN | rctl::BAM | rctl::SECRC | filter);
        errata::flush_receive_fifo(chip);
        chip.change(TCTL, tctl::CT | tctl::COLD, tctl::EN | tctl::PSP | tctl::RTLC | tctl::USUAL);
        if chip.is_advanced() {
            self.enable_queues()?;
        }
        self.flush();
        let fatal = self.fatal_cause().map_or(0, |(cause, _)| cause);
        let Interrupts { ims, ics, .. } = self.chip.interrupts();
        self.chip.write(ims, cause::LSC | cause::RXDMT0 | cause::RXT0 | fatal);
        self.chip.write(ics, cause::LSC);
        Ok(())
    }

    fn stop(&mut self) -> Result<(), &'static str> {
        let chip = &self.chip;
        self.sent_before_reset = self.sent_before_reset.wrapping_add(self.transmit.next_to_use);
        let is_gone = chip.is_gone();
        if !is_gone {
            reset::quiesce(chip);
            pch::flush_rings(chip, &mut self.transmit);
        }
        self.receive.empty();
        self.transmit.empty();
        self.is_partial = false;
        (self.tuned_for, self.fault) = (None, None);
        if is_gone {
            return Err(GONE);
        }
        let phy_reset = if chip.is(PCH) { pch::prepare_reset(chip) } else { 0 };
        reset::reset(chip, phy_reset)?;
        link::follow_phy(chip);
        let is_hung = core::mem::take(&mut self.phy_hangs) >= PHY_HUNG;
        let link = match chip.kind {
            _ if chip.is(PCH) => pch::bring_up(chip, self.flash.as_ref(), phy_reset != 0),
            E82541 => reset::set_up_82541_phy(chip).and_then(|()| link::bring_up(chip, false)),
            _ => link::bring_up(chip, is_hung),
        };
        // A PHY that we cannot set up may make a link by itself.
        if !core::mem::replace(&mut self.is_phy_failing, link.is_err()) {
            self.warning = self.warning.or(link.err());
        }
        Ok(())
    }

    /// Some controllers clear their interrupt causes on a read, and some only when they are written
    /// back.
    fn acknowledge(&mut self) -> bool {
        let icr = self.chip.interrupts().icr;
        let causes = self.chip.read(icr);
        self.chip.write(icr, causes);
        if let Some((_, fault)) = self.fatal_cause().filter(|(cause, _)| causes & cause != 0) {
            self.fault = Some(fault);
        }
        if causes & cause::LSC != 0 {
            self.follow_link();
        }
        causes & cause::LSC != 0
    }

    fn has_link(&self) -> bool {
        let state = self.chip.read(STATUS);
        state & status::LU != 0 && state != u32::MAX
    }

    fn fault(&mut self) -> Option<&'static str> {
        if self.chip.is_gone() {
            return Some(GONE);
        }
        self.follow_link();
        let is_hung = link::is_phy_hung(&self.chip);
        self.phy_hangs = if is_hung { self.phy_hangs.saturating_add(1) } else { 0 };
        self.fault.or((self.phy_hangs >= PHY_HUNG).then_some("its PHY has hung: resetting it"))
    }

    fn warning(&mut self) -> Option<&'static str> {
        self.warning.take()
    }

    fn peek(&mut self, offload: &mut Offload, from: usize, into: &mut [u8]) -> Option<usize> {
        let (len, status, errors) = self.received()?;
        let damaged = if self.chip.is(IGC) { descriptor::IGC_DAMAGED } else { descriptor::DAMAGED };
        let is_whole = !self.is_partial && status & descriptor::EOP != 0;
        let len = if is_whole && errors & damaged == 0 && len <= BUF_LEN { len } else { 0 };
        let part = into.get_mut(..len.saturating_sub(from).min(into.len()))?;
        self.receive
            .buffers
            .read(ring::buffer(self.receive.next_to_clean).wrapping_add(from), part);
        let has_checksum = status & descriptor::SUMMED != 0 && status & descriptor::IXSM == 0;
        *offload = Offload::finished(has_checksum && errors & descriptor::BAD_SUM == 0);
        Some(len)
    }

    fn discard(&mut self) {
        if let Some((_, status, _)) = self.received() {
            self.is_partial = status & descriptor::EOP == 0;
            self.receive.next_to_clean = self.receive.next_to_clean.wrapping_add(1);
        }
    }

    fn flush(&mut self) {
        while !self.receive.is_full() {
            self.receive.push(0);
        }
        for (ring, control, enable) in
            [(&mut self.receive, RCTL, rctl::EN), (&mut self.transmit, TCTL, tctl::EN)]
        {
            if !ring.update_tail(&self.chip) {
                // With a wrong tail it would use descriptors that are not its own.
                self.chip.clear(control, enable);
                self.fault = Some("the Management Engine has garbled a register: resetting it");
            }
        }
    }
}
