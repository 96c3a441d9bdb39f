//! SATA disks on an AHCI 1.3.1 controller, with native command queuing where both have it.

mod identify;
mod port;
mod quirks;
mod reset;
mod smart;
mod spec;
#[cfg(test)]
mod tests;

use hardtack_manifest::pci::vendor;
use hardtack_mmu::Arena;
use hardtack_storage::{DriveScheduler, Why};
use hardtack_types::{low16, pci};

use self::port::Port;
use self::quirks::HbaQuirks;
use self::spec::port::{AWAKE, COMMAND, DETECTION, FIRST, IS_PRESENT, SATA_STATUS, SPUN_UP};
use self::spec::{hba, remap};
use super::{PciHandle, config, new_scheduler};
use crate::platform::{Clock, Function};
use crate::registers::Registers;
use crate::{Bus, Error, wait_until};

/// How long after a port is powered a disk may take to be detected. Linux allows 200 and then
/// debounces.
const PRESENCE_TIMEOUT_MILLIS: u64 = 400;
const NO_DISK: Why = "what is connected is not a disk";

/// The offset of a register of port `number`.
fn at(number: u8, register: usize) -> usize {
    FIRST.wrapping_add(usize::from(number) << 7) | register
}

/// Sets GHC.AE, which some controllers take only after several tries.
fn enable_ahci(hba: Registers, clock: &Clock) {
    wait_until(clock, 50, &mut || {
        hba.write(hba::CONTROL, hba::AHCI);
        hba.read::<u32>(hba::CONTROL) & hba::AHCI != 0
    });
}

/// Takes the controller from the firmware and resets it. Returns its capabilities and its ports.
fn take_over(
    function: Function,
    hba: Registers,
    quirks: HbaQuirks,
    clock: &Clock,
) -> Result<[u32; 2], Why> {
    let clears =
        |at, bit: u32, millis| wait_until(clock, millis, &mut || hba.read::<u32>(at) & bit == 0);
    enable_ahci(hba, clock);
    let version = hba.read::<u32>(hba::VERSION);
    if version >= hba::VERSION_1_2 && hba.read::<u32>(hba::CAPABILITIES_2) & hba::HAS_HANDOFF != 0 {
        hba.change(hba::HANDOFF, 0, hba::OS_OWNS);
        clears(hba::HANDOFF, hba::BIOS_OWNS, 2000);
    }
    // On some controllers a reset clears what the firmware put in these.
    let [capabilities, listed] = [hba::CAPABILITIES, hba::PORTS].map(|at| hba.read::<u32>(at));
    let board_vendor = function.read16(pci::SUBSYSTEM_VENDOR_ID);
    let ports = quirks.ports(listed, capabilities, version, board_vendor);
    hba.write(hba::CONTROL, hba::AHCI | hba::RESET);
    if !clears(hba::CONTROL, hba::RESET, 1000) {
        return Err("it did not finish its reset");
    }
    enable_ahci(hba, clock);
    hba.write(hba::CAPABILITIES, capabilities);
    hba.write(hba::PORTS, if listed == 0 { ports } else { listed });
    if quirks.has_pcs {
        config::switch_intel_ports(function, 0, low16(ports.into()));
    }
    Ok([capabilities, ports])
}

/// The ports that have been powered since before the last host, or by it, and have seen no disk. Paused
/// guests do not wait for these.
fn vacant_ports(hba: Registers) -> u32 {
    let (listed, read) =
        (hba.read::<u32>(hba::PORTS), |number, register| hba.read::<u32>(at(number, register)));
    let is_vacant = |&number: &u8| {
        listed >> number & 1 != 0
            && read(number, COMMAND) & SPUN_UP != 0
            && read(number, SATA_STATUS) & DETECTION == 0
    };
    (0..32).filter(is_vacant).fold(0, |all, number| all | 1 << number)
}

/// Whether the controller is one of Intel's in RAID mode, with NVMe drives remapped into its own
/// BAR.
fn hides_nvme(function: Function, hba: Registers) -> bool {
    let is_remapped = |index: usize| {
        hba.read::<u32>(remap::DEVICES) >> index & 1 != 0
            && hba.read::<u32>(remap::CLASSES.wrapping_add(index << 7)) == remap::NVME
    };
    (function.id().0, function.class()) == (vendor::INTEL, pci::CLASS_STORAGE_RAID)
        && function.read32(pci::BASE_ADDRESSES[5]) & remap::BAR_ALIGNMENT == 0
        && hba.read::<u32>(remap::CAPABILITIES) & 1 != 0
        && (0..remap::MOST).any(is_remapped)
}

pub fn probe(
    bus: &mut Bus,
    arena: &mut Arena,
    function: Function,
    found: &mut dyn FnMut(Result<&'static mut DriveScheduler, Error>),
) -> Result<(), Error> {
    let quirks = HbaQuirks::of(function.id(), function.read8(pci::CLASS_REVISION));
    bus.enable(function);
    if quirks.can_leave_ide_mode && matches!(function.class(), [_, pci::SUBCLASS_IDE, _]) {
        config::leave_ide_mode(function);
    }
    let (hba, clock) = (bus.map(function, quirks.bar, 0, hba::LEN)?, bus.clock());
    if hides_nvme(function, hba) {
        let why =
            "it hides NVMe drives: for those, set the SATA mode to AHCI in the firmware set-up";
        found(Err(why.into()));
    }
    let vacant = if bus.follows_handover() { vacant_ports(hba) } else { 0 };
    let [capabilities, ports] = take_over(function, hba, quirks, &clock)?;
    bus.enable_bus_master(function);
    let interrupt = quirks.has_msi.then(|| bus.enable_interrupt(function)).flatten();
    let pci = PciHandle::new(bus, function, interrupt)?;

    let numbers = (0..32).filter(|number| ports >> number & 1 != 0);
    let is_present = |number| hba.read::<u32>(at(number, SATA_STATUS)) & IS_PRESENT != 0;
    numbers.clone().for_each(|number| hba.change(at(number, COMMAND), 0, AWAKE));
    let awaited = numbers.clone().filter(|number| vacant >> number & 1 == 0);
    wait_until(&clock, PRESENCE_TIMEOUT_MILLIS, &mut || awaited.clone().all(is_present));
    for number in numbers.filter(|&number| is_present(number)) {
        let port = Port::new(arena, hba, number, quirks, clock, pci)?;
        match port.set_up(capabilities) {
            Ok(facts) => found(new_scheduler(arena, port, facts)),
            Err(why) => {
                port.quiesce();
                if why != NO_DISK {
                    found(Err(why.into()));
                }
            }
        }
    }
    hba.write(hba::INTERRUPTS, u32::MAX);
    hba.write(hba::CONTROL, hba::AHCI | hba::INTERRUPT);
    Ok(())
}
