//! Whether firmware would find a boot loader on a disk.

use hardtack_manifest::Firmware;

use super::{Volumes, partitions};

/// UEFI 2.10, 3.5.1.1: what is started from a disk that no boot entry names.
const DEFAULT_EFI_LOADER: &str = "/EFI/BOOT/BOOTX64.EFI";
/// The bytes of an MBR that are code (UEFI 2.10, 5.2.1).
const BOOT_CODE: usize = 424;
/// Every FAT volume has boot code. Without one of these, it only prints an error.
const FAT_LOADERS: [&str; 3] = ["/ldlinux.sys", "/kernel.sys", "/io.sys"];

impl Volumes {
    pub fn boots_by(&self, firmware: Firmware) -> bool {
        let mut fat = self.readable.iter().filter(|volume| volume.is_fat());
        match firmware {
            Firmware::Uefi => fat.any(|volume| volume.has(DEFAULT_EFI_LOADER)),
            Firmware::Bios if self.is_cd_rom() => self.boot_images.iter().any(|it| it.is_for_bios),
            Firmware::Bios => {
                match fat.find(|it| it.number.is_none() && self.boot_images.is_empty()) {
                    Some(whole) => FAT_LOADERS.iter().any(|path| whole.has(path)),
                    None => self.has_boot_code(),
                }
            }
        }
    }

    /// Whether it is an ISO that boots only as a disc, and not from a USB stick. The system in such
    /// an image looks for itself in a CD-ROM drive.
    pub fn is_cd_rom(&self) -> bool {
        !self.boot_images.is_empty()
            && !self.has_boot_code()
            && !self.has_partitions_only_for_uefi()
    }

    fn has_partitions_only_for_uefi(&self) -> bool {
        partitions::has_signature(&self.disk, 0)
            && self.boot_images.iter().all(|it| !it.is_for_bios)
    }

    fn has_boot_code(&self) -> bool {
        let code = self.disk.read::<[u8; BOOT_CODE]>(0);
        partitions::has_signature(&self.disk, 0) && code.is_ok_and(|code| code != [0; _])
    }
}
