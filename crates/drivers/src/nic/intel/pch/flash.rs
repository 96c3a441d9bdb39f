//! Reading the NIC's region of the machine's flash, which holds the board's settings for the PHY.

use hardtack_manifest::pci::IntelMac::Spt;
use hardtack_types::low16;

use super::spec::STRAP;
use crate::nic::intel::chip::Chip;
use crate::nic::intel::phy::Result;
use crate::registers::Registers;
use crate::{Bus, Error, wait_until};

/// The registers are in BAR 1, and from Sunrise Point on at this offset of BAR 0.
const IN_FIRST_BAR: u32 = 0xe000;
const LEN: usize = 0x20;

const GFPREG: usize = 0x00;
const SECTORS: u32 = 0x1fff;
const SECTOR_SHIFT: u32 = 12;
const HSFSTS: usize = 0x04;
mod hsfsts {
    pub const FLCDONE: u16 = 1 << 0;
    pub const FLCERR: u16 = 1 << 1;
    pub const DAEL: u16 = 1 << 2;
    pub const FLCINPROG: u16 = 1 << 5;
    pub const FLDESVALID: u16 = 1 << 14;
}
const HSFCTL: usize = 0x06;
mod hsfctl {
    pub const FLCGO: u16 = 1 << 0;
    /// Zero is a read.
    pub const FLCYCLE: u16 = 3 << 1;
    pub const FLDBCOUNT: u16 = 3 << 8;
    pub const TWO_BYTES: u16 = 1 << 8;
    pub const FOUR_BYTES: u16 = 3 << 8;
}
const FADDR: usize = 0x08;
const FDATA0: usize = 0x10;

/// The region has two banks, and this word marks the one in use.
const SIGNATURE_WORD: u32 = 0x13;
const SIGNATURE: u16 = 3 << 14;
const SIGNATURE_VALID: u16 = 2 << 14;

const TRIES: usize = 10;
const UNREADABLE: &str =
    "its settings cannot be read from the machine's flash: update the firmware";

pub struct Flash(Registers);

/// The bank that is in use.
pub struct Bank<'a> {
    registers: Registers,
    chip: &'a Chip,
    start: u32,
}

impl Flash {
    pub fn map(bus: &mut Bus, chip: &Chip) -> core::result::Result<Self, Error> {
        let (bar, offset) = if chip.kind >= Spt { (0, IN_FIRST_BAR) } else { (1, 0) };
        bus.map(chip.function, bar, offset, LEN).map(Self)
    }

    pub fn bank<'a>(&self, chip: &'a Chip) -> Result<Bank<'a>> {
        let (first, last) = if chip.kind >= Spt {
            (0, chip.read(STRAP) >> 1 & 0x1f)
        } else {
            let region = self.0.read::<u32>(GFPREG);
            (region & SECTORS, region >> 16 & SECTORS)
        };
        let (start, end) = (first << SECTOR_SHIFT, last.wrapping_add(1) << SECTOR_SHIFT);
        for start in [start, start.midpoint(end)] {
            let bank = Bank { registers: self.0, chip, start };
            if bank.word(SIGNATURE_WORD)? & SIGNATURE == SIGNATURE_VALID {
                return Ok(bank);
            }
        }
        Err(UNREADABLE)
    }
}

impl Bank<'_> {
    pub fn word(&self, index: u32) -> Result<u16> {
        let address = self.start.wrapping_add(index << 1);
        let data = if self.chip.kind >= Spt {
            self.read(address & !3, hsfctl::FOUR_BYTES)? >> ((address & 2) << 3)
        } else {
            self.read(address, hsfctl::TWO_BYTES)?
        };
        Ok(low16(data.into()))
    }

    fn read(&self, address: u32, count: u16) -> Result<u32> {
        let wait_for = |bits, value| {
            let mut is_there = || self.get(HSFSTS) & bits == value;
            wait_until(&self.chip.clock, self.chip.lock_millis(), &mut is_there)
        };
        for _ in 0..TRIES {
            if !wait_for(hsfsts::FLDESVALID | hsfsts::FLCINPROG, hsfsts::FLDESVALID) {
                break;
            }
            self.put(HSFSTS, self.get(HSFSTS) | hsfsts::FLCDONE | hsfsts::FLCERR | hsfsts::DAEL);
            let control = self.get(HSFCTL) & !(hsfctl::FLCYCLE | hsfctl::FLDBCOUNT) | count;
            self.put(HSFCTL, control & !hsfctl::FLCGO);
            self.registers.write(FADDR, address);
            self.put(HSFCTL, control | hsfctl::FLCGO);
            if !wait_for(hsfsts::FLCDONE, hsfsts::FLCDONE) {
                break;
            } else if self.get(HSFSTS) & hsfsts::FLCERR == 0 {
                return Ok(self.registers.read(FDATA0));
            }
        }
        Err(UNREADABLE)
    }

    /// One of the 16-bit registers, which in BAR 0 are reached only by their dword.
    fn get(&self, register: usize) -> u16 {
        if self.chip.kind >= Spt {
            low16((self.registers.read::<u32>(register & !3) >> ((register & 2) << 3)).into())
        } else {
            self.registers.read(register)
        }
    }

    fn put(&self, register: usize, value: u16) {
        if self.chip.kind >= Spt {
            self.registers.write(register & !3, u32::from(value) << ((register & 2) << 3));
        } else {
            self.registers.write(register, value);
        }
    }
}
