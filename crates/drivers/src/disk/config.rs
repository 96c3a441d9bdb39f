//! What disk drivers write to configuration space beyond what the [`Bus`](crate::Bus) does.

#![expect(unsafe_code, reason = "writes configuration space")]

use hardtack_types::pci;

use crate::bus::capability;
use crate::delay;
use crate::platform::{Clock, Function};

/// The delay after a function-level reset: the 100 ms of PCI Express, and the 250 more that Linux
/// gives some of Intel's drives.
const FLR_DELAY_MILLIS: u64 = 350;
/// Intel's port control and status register, which has an enable bit for each SATA port.
const INTEL_PCS: u8 = 0x92;
/// While bit 0 of this is set, the class of AMD's SATA controllers can be written.
const AMD_MISC_CONTROL: u8 = 0x40;

/// For one of Intel's AHCI controllers: turns the ports of the mask `off` off, and those of `on`
/// on.
pub fn switch_intel_ports(function: Function, off: u16, on: u16) {
    let old = function.read16(INTEL_PCS);
    if old & !off | on != old {
        // SAFETY: a port that is on does no DMA until its driver starts it.
        unsafe { function.write16(INTEL_PCS, old & !off | on) }
    }
}

/// Turns one of AMD's SATA controllers from IDE to AHCI, as Linux's `quirk_amd_ide_mode` does.
pub fn leave_ide_mode(function: Function) {
    let control = function.read16(AMD_MISC_CONTROL);
    // SAFETY: the function keeps its BARs, and bus mastering is not changed.
    unsafe {
        function.write16(AMD_MISC_CONTROL, control | 1);
        // Class code 01:06:01 is AHCI. The programming interface shares a word with the revision.
        function.write16(pci::CLASS_REVISION, function.read16(pci::CLASS_REVISION) & 0xff | 0x0100);
        function.write16(pci::CLASS_DEVICE, 0x0106);
        function.write16(AMD_MISC_CONTROL, control);
    }
}

/// Does a function-level reset (FLR), if the function has one. It must then be enabled again.
pub fn reset_function(function: Function, clock: &Clock) -> bool {
    let Some(at) = capability(function, pci::CAP_ID_EXP) else {
        return false;
    };
    if function.read32(at.wrapping_add(pci::EXP_DEVCAP)) & pci::EXP_DEVCAP_FLR == 0 {
        return false;
    }
    let at = at.wrapping_add(pci::EXP_DEVCTL);
    let control = function.read16(at);
    let bars = pci::BASE_ADDRESSES.map(|bar| (bar, function.read32(bar)));
    // SAFETY: the reset turns off decoding and DMA, and the function gets back the firmware's
    // addresses.
    unsafe {
        function.write16(at, control | pci::EXP_DEVCTL_BCR_FLR);
        delay(clock, FLR_DELAY_MILLIS);
        bars.into_iter().for_each(|(bar, value)| function.write32(bar, value));
        function.write16(at, control);
    }
    true
}
