//! One controller: its type, and access to its registers.

use core::ops::RangeInclusive;

use hardtack_manifest::pci::IntelMac::{self, *};
use hardtack_manifest::pci::{IntelNic, vendor};

use super::spec::*;
use crate::platform::{Clock, Function};
use crate::registers::Registers;
use crate::wait_until;

/// The controllers of each of Linux's drivers. The e1000e ones are on cards or in chipsets.
pub const E1000: RangeInclusive<IntelMac> = E82540..=E82546;
pub const E1000E: RangeInclusive<IntelMac> = E82571..=Ptp;
pub const PCH: RangeInclusive<IntelMac> = Pch2..=Ptp;
pub const IGB: RangeInclusive<IntelMac> = E82576..=I210;
pub const IGC: RangeInclusive<IntelMac> = I225..=I226;

/// The timeouts for the PHY's lock: as in Linux at boot, and shorter once guests would wait.
const BOOT_LOCK_TIMEOUT_MILLIS: u64 = 1000;
const LOCK_TIMEOUT_MILLIS: u64 = 100;
const ARBITER_TIMEOUT_MILLIS: u64 = 100;
/// How long to wait for the Management Engine to stop blocking a PHY reset.
const RESET_BLOCK_TIMEOUT_MILLIS: u64 = 300;

pub struct Chip {
    registers: Registers,
    pub function: Function,
    pub kind: IntelMac,
    /// Its PCI device ID.
    pub device: u16,
    pub clock: Clock,
    /// It is still being taken over, and no guest runs yet.
    pub is_booting: bool,
    /// It is an 82579 that corrupts a write if the Management Engine accesses a register meanwhile.
    pub corrupts_writes: bool,
}

impl Chip {
    pub fn new(registers: Registers, function: Function, kind: IntelMac, clock: Clock) -> Self {
        let corrupts_writes = kind == Pch2 && registers.read::<u32>(FWSM) & fwsm::FW_VALID != 0;
        let device = function.id().1;
        Self { registers, function, kind, device, clock, is_booting: true, corrupts_writes }
    }

    #[inline]
    pub fn is(&self, kinds: RangeInclusive<IntelMac>) -> bool {
        kinds.contains(&self.kind)
    }

    /// Whether its queues are enabled one by one, and have advanced descriptors.
    pub fn is_advanced(&self) -> bool {
        self.is(IGB) || self.is(IGC)
    }

    /// What Linux calls its driver.
    pub fn name(&self) -> &'static str {
        IntelNic::of((vendor::INTEL, self.device)).map_or("igc", IntelNic::name)
    }

    pub fn interrupts(&self) -> Interrupts {
        if self.is(IGC) { IGC_INTERRUPTS } else { INTERRUPTS }
    }

    /// Which of a card's ports it is.
    pub fn port(&self) -> u32 {
        self.read(STATUS) >> status::FUNCTION_SHIFT & 3
    }

    /// Whether it has dropped off the bus, where every read gives all ones.
    pub fn is_gone(&self) -> bool {
        self.read(STATUS) == u32::MAX
    }

    pub fn lock_millis(&self) -> u64 {
        if self.is_booting { BOOT_LOCK_TIMEOUT_MILLIS } else { LOCK_TIMEOUT_MILLIS }
    }

    /// False while a BMC or the Management Engine has a session on the link.
    pub fn may_reset_phy(&self) -> bool {
        if self.is(PCH) {
            self.wait_for(FWSM, fwsm::RSPCIPHY, true, RESET_BLOCK_TIMEOUT_MILLIS)
        } else {
            self.is(E1000) || !self.has(MANC, manc::BLK_PHY_RST)
        }
    }

    #[inline(never)]
    pub fn read(&self, register: usize) -> u32 {
        self.registers.read(register)
    }

    #[inline(never)]
    pub fn write(&self, register: usize, value: u32) {
        if self.corrupts_writes {
            self.wait_for(FWSM, fwsm::PCIM2PCI, false, ARBITER_TIMEOUT_MILLIS);
        }
        self.registers.write(register, value);
    }

    /// Whether any of `bits` is set.
    pub fn has(&self, register: usize, bits: u32) -> bool {
        self.read(register) & bits != 0
    }

    /// Clears some bits and sets others, and returns whether that was a change.
    #[inline(never)]
    pub fn change(&self, register: usize, clear: u32, set: u32) -> bool {
        let old = self.read(register);
        self.write(register, old & !clear | set);
        old != old & !clear | set
    }

    pub fn set(&self, register: usize, bits: u32) {
        self.change(register, 0, bits);
    }

    pub fn clear(&self, register: usize, bits: u32) {
        self.change(register, bits, 0);
    }

    /// Waits up to `millis` for [`has`](Self::has) to give `is_set`, and returns whether it did.
    #[inline(never)]
    pub fn wait_for(&self, register: usize, bits: u32, is_set: bool, millis: u64) -> bool {
        wait_until(&self.clock, millis, &mut || self.has(register, bits) == is_set)
    }

    /// Flushes posted writes with a read, and then busy-waits.
    #[inline(never)]
    pub fn delay_micros(&self, micros: u64) {
        self.read(STATUS);
        crate::delay_micros(&self.clock, micros);
    }

    #[inline(never)]
    pub fn delay(&self, millis: u64) {
        self.delay_micros(millis.saturating_mul(1000));
    }
}
