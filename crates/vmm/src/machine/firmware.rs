//! The devices that only a guest with firmware has.

use hardtack_manifest::Firmware;
use hardtack_manifest::layout::{port, slot};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::Width;
#[cfg(any(test, feature = "handover"))]
use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_vdev::fw_cfg::{self, FwCfg};
use hardtack_vdev::pci::{HostBridge, Q35};

use super::attached::{Attached, Devices, Location};
use super::device::{BusDevice, DeviceIo, PowerOn};

/// Attaches them, and the host bridge that suits the `firmware`.
pub(crate) fn attach(
    devices: &mut Devices,
    arena: &mut Arena,
    firmware: Firmware,
) -> Result<(), OutOfMemory> {
    let first = u64::from(port::FW_CFG);
    let config: &Attached = devices.attach(arena, Location::Ports(None), FwCfg::default())?;
    config.set_window(first..first.saturating_add(fw_cfg::PORTS.into()));
    devices.attach(arena, Location::Pci(slot::ISA_BRIDGE), Q35::IsaBridge)?;
    let bridge = Location::Pci(HostBridge::SLOT);
    match firmware {
        Firmware::Uefi => devices.attach(arena, bridge, Q35::HostBridge).map(drop),
        // On a Q35, SeaBIOS would move ECAM into RAM. It runs well on a bridge that it does not know.
        Firmware::Bios => devices.attach(arena, bridge, HostBridge).map(drop),
    }
}

impl BusDevice for FwCfg {
    fn read(&mut self, offset: u64, width: Width, io: &dyn DeviceIo) -> u64 {
        Self::read(self, offset, width, io.memory())
    }

    fn reads_have_effects(&self) -> bool {
        false
    }

    fn write(&mut self, offset: u64, width: Width, value: u64, io: &dyn DeviceIo) {
        Self::write(self, offset, width, value, io.memory());
    }

    fn reset(&mut self, _: &PowerOn) {
        *self = Self::default();
    }

    #[cfg(any(test, feature = "handover"))]
    fn visit(&mut self, archive: &mut Archive) {
        Snapshot::visit(self, archive);
    }
}

impl BusDevice for Q35 {
    fn read_config(&mut self, register: u16, width: Width) -> u64 {
        Self::read_config(*self, register, width)
    }

    #[cfg(any(test, feature = "handover"))]
    fn visit(&mut self, _: &mut Archive) {}
}
