//! Access to a PHY's registers, under the lock that keeps the firmware off them.

use hardtack_manifest::pci::IntelMac::*;
use hardtack_types::{low16, to_usize};

use super::chip::{Chip, E1000, IGC, PCH};
use super::spec::{CTRL, EXTCNF_CTRL, PHPM, SW_FW_SYNC, SWFLAG, SWSM, SYNC_BITS, ctrl, phpm, swsm};
use crate::wait_until;

const MDIC: usize = 0x0020;
mod mdic {
    pub const REGISTER_SHIFT: u32 = 16;
    pub const REGISTER: u32 = 0x1f << REGISTER_SHIFT;
    pub const ADDRESS_SHIFT: u32 = 21;
    pub const WRITE: u32 = 1 << 26;
    pub const READ: u32 = 1 << 27;
    pub const READY: u32 = 1 << 28;
    pub const ERROR: u32 = 1 << 30;
}

/// IEEE 802.3, 22.2.4, by the names in Linux's `mii.h`.
pub const BMCR: u16 = 0;
pub mod bmcr {
    pub const ANRESTART: u16 = 1 << 9;
    pub const ISOLATE: u16 = 1 << 10;
    pub const PDOWN: u16 = 1 << 11;
    pub const ANENABLE: u16 = 1 << 12;
    pub const LOOPBACK: u16 = 1 << 14;
    pub const RESET: u16 = 1 << 15;
}
pub const BMSR: u16 = 1;
pub const BMSR_LSTATUS: u16 = 1 << 2;
pub const PHYSID1: u16 = 2;
pub const PHYSID2: u16 = 3;
pub const ADVERTISE: u16 = 4;
pub const ADVERTISE_ALL: u16 = 0xf << 5;
pub const ADVERTISE_PAUSE: u16 = 3 << 10;
pub const CTRL1000: u16 = 9;
pub const ADVERTISE_1000HALF: u16 = 1 << 8;
pub const ADVERTISE_1000FULL: u16 = 1 << 9;
pub const STAT1000: u16 = 10;
const MMD_CTRL: u16 = 13;
const MMD_CTRL_DATA: u16 = 1 << 14;
const MMD_DATA: u16 = 14;

/// The page register of the Marvell PHYs in the 82574, 82583 and I210.
pub const MARVELL_PAGE: u16 = 22;
/// The page register of Intel's own PHYs. It selects among their registers from 16 on.
pub const INTEL_PAGE: u16 = 31;
const FIRST_PAGED: u16 = 16;
/// From this page on, a chipset's PHY answers at address 1, and below it at 2.
pub const PCH_FIRST_HIGH_PAGE: u16 = 768;

const ACCESS_TIMEOUT_MILLIS: u64 = 100;
const RETRY_MILLIS: u64 = 10;
const RESET_TIMEOUT_MILLIS: u64 = 10;

pub const NO_RESPONSE: &str = "its PHY does not answer: unplug the machine's power for a minute";
const LOCKED: &str = "the firmware does not let go of its PHY: update the firmware";

pub type Result<T = ()> = core::result::Result<T, &'static str>;

/// A register on a page of one of Intel's own PHYs.
pub const fn paged(page: u16, register: u16) -> u16 {
    page << 5 | register
}

/// The PHY, while we hold its lock. Only we run here, so a lock that software seems to hold is the
/// last kernel's, and is taken over.
pub struct Phy<'a> {
    pub chip: &'a Chip,
}

impl<'a> Phy<'a> {
    pub fn lock(chip: &'a Chip) -> Result<Self> {
        // Dropping it also withdraws a request that was not granted.
        let phy = Self { chip };
        let is_locked = wait_until(&chip.clock, chip.lock_millis(), &mut || phy.try_lock());
        if is_locked { Ok(phy) } else { Err(LOCKED) }
    }

    fn try_lock(&self) -> bool {
        let chip = self.chip;
        match chip.kind {
            E82571 | E82572 | E82573 => try_acquire(chip, SWSM, swsm::SWESMBI),
            _ if chip.is(E1000) => true,
            _ if chip.is_advanced() => self.with_semaphore(&|bit| {
                let is_free = !chip.has(SW_FW_SYNC, bit << 16);
                if is_free {
                    chip.set(SW_FW_SYNC, bit);
                }
                is_free
            }),
            _ => try_acquire(chip, EXTCNF_CTRL, SWFLAG),
        }
    }

    /// Runs `work`, given this port's bit, under the semaphore that guards [`SW_FW_SYNC`].
    fn with_semaphore(&self, work: &dyn Fn(u32) -> bool) -> bool {
        let bit = SYNC_BITS.get(to_usize(self.chip.port().into())).copied().unwrap_or(0);
        let done = try_acquire(self.chip, SWSM, swsm::SWESMBI) && work(bit);
        self.chip.clear(SWSM, swsm::SMBI | swsm::SWESMBI);
        if !done {
            // The firmware needs the semaphore to let go of the PHY.
            self.chip.delay(5);
        }
        done
    }

    /// Pulses its reset line.
    pub fn reset(&self) {
        self.chip.set(CTRL, ctrl::PHY_RST);
        self.chip.delay_micros(100);
        self.chip.clear(CTRL, ctrl::PHY_RST);
        self.chip.delay_micros(150);
        if self.chip.is(IGC) {
            self.chip.wait_for(PHPM, phpm::RST_COMP, true, RESET_TIMEOUT_MILLIS);
            self.chip.delay_micros(100);
        }
    }

    pub fn read(&self, register: u16) -> Result<u16> {
        self.access(register, mdic::READ)
    }

    pub fn write(&self, register: u16, value: u16) -> Result {
        self.access(register, mdic::WRITE | u32::from(value)).map(drop)
    }

    /// Clears some bits and sets others, and returns whether that was a change.
    #[inline(never)]
    pub fn change(&self, register: u16, clear: u16, set: u16) -> Result<bool> {
        let old = self.read(register)?;
        self.write(register, old & !clear | set)?;
        Ok(old != old & !clear | set)
    }

    /// Sets `bits` in a clause 45 register of `device` (IEEE 802.3, annex 22D).
    pub fn set_mmd(&self, device: u16, register: u16, bits: u16) -> Result {
        self.write(MMD_CTRL, device)?;
        self.write(MMD_DATA, register)?;
        self.write(MMD_CTRL, MMD_CTRL_DATA | device)?;
        self.change(MMD_DATA, 0, bits)?;
        self.write(MMD_CTRL, 0)
    }

    #[inline(never)]
    fn access(&self, register: u16, command: u32) -> Result<u16> {
        let (chip, page, number) = (self.chip, register >> 5, register & 0x1f);
        let (address, selector) = match chip.kind {
            I225 | I226 => (0, None),
            E82541 | E82571 | E82572 | E82576 => (1, Some(register)),
            _ if !chip.is(PCH) => (1, None),
            _ if page < PCH_FIRST_HIGH_PAGE => (2, Some(paged(page, 0))),
            _ if page == PCH_FIRST_HIGH_PAGE => (1, Some(0)),
            _ => (1, Some(paged(page, 0))),
        };
        if let Some(selector) = selector.filter(|_| number >= FIRST_PAGED) {
            self.mdic(1, INTEL_PAGE, mdic::WRITE | u32::from(selector))?;
        }
        self.mdic(address, number, command)
    }

    fn mdic(&self, address: u32, number: u16, command: u32) -> Result<u16> {
        let (chip, register) = (self.chip, u32::from(number) << mdic::REGISTER_SHIFT);
        // From Meteor Lake on, an access fails now and then.
        let tries = if chip.is(Mtp..=Ptp) { 3 } else { 1 };
        for attempt in 0..tries {
            if attempt != 0 {
                chip.delay(RETRY_MILLIS);
            }
            chip.write(MDIC, command | register | address << mdic::ADDRESS_SHIFT);
            chip.delay_micros(50);
            chip.wait_for(MDIC, mdic::READY, true, ACCESS_TIMEOUT_MILLIS);
            let result = chip.read(MDIC);
            if chip.kind == Pch2 {
                // Otherwise the next read may repeat this one's data.
                chip.delay_micros(100);
            }
            let is_ours = !chip.is(PCH) || result & mdic::REGISTER == register;
            if result & (mdic::READY | mdic::ERROR) == mdic::READY && is_ours {
                return Ok(low16(result.into()));
            }
        }
        Err(NO_RESPONSE)
    }
}

/// Tries to take a hardware semaphore: a bit that stays set only while the firmware does not hold
/// its counterpart.
pub fn try_acquire(chip: &Chip, register: usize, bit: u32) -> bool {
    chip.set(register, bit);
    chip.has(register, bit)
}

impl Drop for Phy<'_> {
    fn drop(&mut self) {
        let chip = self.chip;
        if chip.is(E82571..=E82573) {
            chip.clear(SWSM, swsm::SMBI | swsm::SWESMBI);
        } else if chip.is_advanced() {
            let release = |bit| {
                chip.clear(SW_FW_SYNC, bit);
                true
            };
            wait_until(&chip.clock, chip.lock_millis(), &mut || self.with_semaphore(&release));
        } else if !chip.is(E1000) {
            chip.clear(EXTCNF_CTRL, SWFLAG);
        }
    }
}
