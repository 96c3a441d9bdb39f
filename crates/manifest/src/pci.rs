//! Which driver takes a PCI function, or why none does. The host, the self-test and
//! `hardtack doctor` all decide by this table.

#[doc(hidden)]
pub mod ahci;
mod intel;
#[doc(hidden)]
pub mod vendor;

use core::fmt;

use hardtack_types::pci;

pub use self::intel::{IntelMac, IntelNic};
use self::vendor::{AMD, APPLE, INTEL};

/// The class of network controllers.
pub const NETWORK: u8 = pci::BASE_CLASS_NETWORK;
/// The class of mass storage. Internal to Hardtack's crates.
#[doc(hidden)]
pub const STORAGE: u8 = pci::BASE_CLASS_STORAGE;
/// Subclasses of mass storage (PCI Code and ID Assignment, 1.2).
const SCSI: u8 = 0;
const IDE: u8 = pci::SUBCLASS_IDE;
const RAID: u8 = pci::CLASS_STORAGE_RAID[1];
const SAS: u8 = 7;
/// The class, subclass and interface of an AHCI controller.
pub const AHCI: [u8; 3] = [1, 6, 1];
/// The class, subclass and interface of an NVMe controller.
pub const NVME: [u8; 3] = [1, 8, 2];

/// The [`virtio_kind`] of a NIC.
pub const VIRTIO_NET: u16 = 1;
/// The [`virtio_kind`] of a disk.
pub const VIRTIO_BLK: u16 = 2;
const VIRTIO_SCSI: u16 = 8;

/// Intel's Volume Management Device, as in Linux's `vmd_ids`.
const VMD: [u16; 11] =
    [0x201d, 0x28c0, 0x467f, 0x4c3d, 0x7d0b, 0x9a0b, 0xa77f, 0xad0b, 0xb06f, 0xb07f, 0xb60b];
/// Virtio 1.2, 4.1.2.
const VIRTIO: u16 = 0x1af4;
const TRANSITIONAL: u16 = 0x1000;
const MODERN: u16 = 0x1040;
const LAST_MODERN: u16 = 0x107f;

/// The kind of virtio device that has this vendor and device `id`, and this `subsystem` ID.
pub fn virtio_kind(id: (u16, u16), subsystem: impl FnOnce() -> u16) -> Option<u16> {
    match id {
        (VIRTIO, TRANSITIONAL..MODERN) => Some(subsystem()),
        (VIRTIO, device @ MODERN..=LAST_MODERN) => device.checked_sub(MODERN),
        _ => None,
    }
}

/// One of the host's drivers. Internal to Hardtack's crates.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Intel,
    VirtioNet,
    Nvme,
    Ahci,
    VirtioBlk,
    VirtioScsi,
}

impl Driver {
    /// Its name in the key `drivers`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Intel => "intel",
            Self::VirtioNet => "virtio-net",
            Self::Nvme => "nvme",
            Self::Ahci => "ahci",
            Self::VirtioBlk => "virtio-blk",
            Self::VirtioScsi => "virtio-scsi",
        }
    }
}

/// Why no driver takes a function. It displays as "reason: remedy". Internal to Hardtack's crates.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoDriver {
    /// The driver exists, and this image was built without it.
    LeftOut(Driver),
    IdeMode,
    RaidMode,
    Vmd,
    HardwareRaid,
    Scsi,
    OtherStorage,
    Fibre,
    OtherNic,
    OtherClass,
}

impl fmt::Display for NoDriver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const OTHER_DISK: &str = "use an NVMe, AHCI or virtio disk";
        const OTHER_NIC: &str = "use a copper port of an e1000, e1000e, igb or igc, or virtio-net";
        let (reason, remedy) = match self {
            Self::LeftOut(driver) => {
                let name = driver.name();
                return write!(f, "the image lacks its driver: add \"{name}\" to `drivers`");
            }
            Self::IdeMode => (
                "it is in IDE mode",
                "set the SATA mode to AHCI in the firmware set-up, or use an NVMe or virtio disk",
            ),
            Self::RaidMode => {
                ("it is in RAID mode", "set the SATA mode to AHCI in the firmware set-up")
            }
            Self::Vmd => {
                ("Intel VMD hides the drives behind it", "turn VMD off in the firmware set-up")
            }
            Self::HardwareRaid => ("hardware RAID has no driver", OTHER_DISK),
            Self::Scsi => ("SAS and SCSI adapters have no driver", OTHER_DISK),
            Self::OtherStorage => ("it has no driver", OTHER_DISK),
            Self::Fibre => ("fibre, SFP and backplane ports have no driver", OTHER_NIC),
            Self::OtherNic => ("it has no driver", OTHER_NIC),
            Self::OtherClass => {
                ("only NICs and disk controllers on PCI have drivers", "use one of those")
            }
        };
        write!(f, "{reason}: {remedy}")
    }
}

/// The driver of the function with this vendor and device `id`, `class` and `subsystem` device ID.
/// Internal to Hardtack's crates.
#[doc(hidden)]
pub fn driver_for(id: (u16, u16), class: [u8; 3], subsystem: u16) -> Result<Driver, NoDriver> {
    match virtio_kind(id, || subsystem) {
        Some(VIRTIO_NET) => return Ok(Driver::VirtioNet),
        Some(VIRTIO_BLK) => return Ok(Driver::VirtioBlk),
        Some(VIRTIO_SCSI) => return Ok(Driver::VirtioScsi),
        _ => {}
    }
    match (id, class) {
        ((INTEL, device), _) if VMD.contains(&device) => Err(NoDriver::Vmd),
        (_, [NETWORK, ..]) if IntelMac::of(id).is_some() => Ok(Driver::Intel),
        (_, [NETWORK, ..]) if intel::is_fibre(id) => Err(NoDriver::Fibre),
        (_, [NETWORK, ..]) => Err(NoDriver::OtherNic),
        // Some of Apple's NVMe controllers have another class (Linux's `nvme_id_table`).
        (_, NVME) | ((APPLE, 0x2001 | 0x2003 | 0x2005), _) => Ok(Driver::Nvme),
        (_, [STORAGE, ..]) if ahci::is_ahci(id, class) => Ok(Driver::Ahci),
        (_, [STORAGE, IDE, _]) => Err(NoDriver::IdeMode),
        ((INTEL | AMD, _), [STORAGE, RAID, _]) => Err(NoDriver::RaidMode),
        (_, [STORAGE, RAID, _]) => Err(NoDriver::HardwareRaid),
        (_, [STORAGE, SCSI | SAS, _]) => Err(NoDriver::Scsi),
        (_, [STORAGE, ..]) => Err(NoDriver::OtherStorage),
        _ => Err(NoDriver::OtherClass),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_function_gets_its_driver_or_its_reason() {
        for (id, class, subsystem, verdict) in [
            ((0x1af4, 0x1000), [2, 0, 0], 1, Ok(Driver::VirtioNet)),
            ((0x1af4, 0x1041), [2, 0, 0], 0x1100, Ok(Driver::VirtioNet)),
            ((0x1af4, 0x1001), [1, 0, 0], 2, Ok(Driver::VirtioBlk)),
            ((0x1af4, 0x1042), [1, 0x80, 0], 0x1100, Ok(Driver::VirtioBlk)),
            ((0x1af4, 0x1004), [1, 0, 0], 8, Ok(Driver::VirtioScsi)),
            ((0x1af4, 0x1048), [1, 0, 0], 0x1100, Ok(Driver::VirtioScsi)),
            ((0x1af4, 0x105a), [1, 0x80, 0], 0x1100, Err(NoDriver::OtherStorage)),
            ((0x8086, 0x1533), [2, 0, 0], 0, Ok(Driver::Intel)),
            ((0x8086, 0x15f3), [2, 0, 0], 0, Ok(Driver::Intel)),
            ((0x8086, 0x125c), [2, 0, 0], 0, Ok(Driver::Intel)),
            ((0x8086, 0x1522), [2, 0, 0], 0, Err(NoDriver::Fibre)),
            ((0x8086, 0x1563), [2, 0, 0], 0, Err(NoDriver::OtherNic)),
            ((0x10ec, 0x8168), [2, 0, 0], 0, Err(NoDriver::OtherNic)),
            ((0x144d, 0xa808), [1, 8, 2], 0, Ok(Driver::Nvme)),
            ((0x106b, 0x2005), [1, 0x80, 2], 0, Ok(Driver::Nvme)),
            ((0x8086, 0xa352), [1, 6, 1], 0, Ok(Driver::Ahci)),
            ((0x8086, 0x1c00), [1, 1, 0x8f], 0, Err(NoDriver::IdeMode)),
            ((0x8086, 0x27df), [1, 4, 0], 0, Err(NoDriver::RaidMode)),
            ((0x8086, 0x9a0b), [1, 4, 0], 0, Err(NoDriver::Vmd)),
            ((0x1000, 0x005d), [1, 4, 0], 0, Err(NoDriver::HardwareRaid)),
            ((0x1000, 0x0097), [1, 7, 0], 0, Err(NoDriver::Scsi)),
            ((0x1000, 0x0012), [1, 0, 0], 0, Err(NoDriver::Scsi)),
            ((0x8086, 0xa36d), [0x0c, 3, 0x30], 0, Err(NoDriver::OtherClass)),
        ] {
            assert_eq!(driver_for(id, class, subsystem), verdict, "{id:04x?}");
        }
    }
}
