//! Quirks of controllers and disks, from Linux's `ahci.c`, `libahci.c` and `libata-core.c`.
//!
//! Entries of theirs that are not here concern what this driver never uses (link power management,
//! queued TRIM, FUA, port multipliers, ATAPI, suspend), only make a device faster, or are for
//! boards whose CPUs have no nested paging.

use hardtack_manifest::pci::{ahci, vendor};
use hardtack_storage::MAX_DISCARD;
use hardtack_types::{GIB, MIB};

use super::spec::hba;
use crate::disk::MAX_TRANSFER;

// SanDisk's SD7, SD8 and SD9 hang on a TRIM of more than this.
const _: () = assert!(MAX_DISCARD as u64 <= 128 * MIB);
// Dell's BOSS and Intel's SSDSC2KG480G8 hang on a command of 8192 sectors or more.
const _: () = assert!(MAX_TRANSFER < 8192 * 512);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HbaQuirks {
    pub bar: u8,
    /// The DMA limit: where the RAM that it can reach ends, if it claims 64-bit addresses.
    pub reach: u64,
    /// The most bytes in a command.
    pub max_transfer: u32,
    pub has_ncq: bool,
    pub has_msi: bool,
    /// The ports that are SATA's.
    port_mask: u32,
    /// Firmware may have left ports off in Intel's PCS register.
    pub has_pcs: bool,
    /// A link that sticks half-way comes up only once its port has been turned off and on there.
    pub has_sticky_links: bool,
    /// In IDE mode, it can be told to be AHCI.
    pub can_leave_ide_mode: bool,
}

impl HbaQuirks {
    const NONE: Self = Self {
        bar: hba::BAR,
        reach: u64::MAX,
        max_transfer: MAX_TRANSFER,
        has_ncq: true,
        has_msi: true,
        port_mask: u32::MAX,
        has_pcs: false,
        has_sticky_links: false,
        can_leave_ide_mode: false,
    };

    pub fn of(id: (u16, u16), revision: u8) -> Self {
        let none = Self::NONE;
        match id {
            // JMB582 and JMB585 corrupt data above 4 GiB.
            (vendor::JMICRON, 0x0582 | 0x0585) => Self { reach: 4 * GIB, ..none },
            (vendor::JMICRON, 0x2361) => Self { port_mask: 1, ..none },
            // ASM106x.
            (vendor::ASMEDIA, 0x0601 | 0x0602 | 0x0611 | 0x0612 | 0x0621 | 0x0622 | 0x0624) => {
                Self { reach: 1 << 43, ..none }
            }
            // SB600, which takes 255 sectors at most. Commands are limited in whole pages.
            (vendor::ATI, 0x4380) => Self {
                reach: 4 * GIB,
                max_transfer: 248 * 512,
                has_msi: false,
                can_leave_ide_mode: true,
                ..none
            },
            (vendor::ATI, 0x4390) | (vendor::AMD, 0x7800) => {
                Self { can_leave_ide_mode: true, ..none }
            }
            // Avoton.
            (vendor::INTEL, 0x1f32..=0x1f37 | 0x1f3e | 0x1f3f) => {
                Self { has_pcs: true, has_sticky_links: true, ..none }
            }
            (vendor::INTEL, device) => Self { has_pcs: ahci::has_intel_pcs(device), ..none },
            // These show their PATA port as one more. Being polled, they have no interrupt to lose.
            (vendor::MARVELL, device @ (0x6121 | 0x6145)) => {
                let port_mask = if device == 0x6121 { 0x3 } else { 0xf };
                Self { has_ncq: false, has_msi: false, port_mask, ..none }
            }
            (vendor::VIA, 0x3349 | 0x6287) => Self { has_ncq: false, ..none },
            (vendor::SAMSUNG, 0x1600 | 0xa800) | (vendor::ANNAPURNA, 0x0031) => {
                Self { has_msi: false, ..none }
            }
            // MCP65, MCP67 and MCP73.
            (
                vendor::NVIDIA,
                0x044c..=0x044f
                | 0x045c..=0x045f
                | 0x0550..=0x055b
                | 0x0580..=0x058f
                | 0x07f0..=0x07fb,
            ) => Self { has_msi: !matches!(revision, 0xa1 | 0xa2), ..none },
            (vendor::STMICRO, 0xcc06) | (vendor::CAVIUM, 0xa01c) | (vendor::LOONGSON, 0x7a08) => {
                Self { bar: 0, ..none }
            }
            (vendor::ENMOTUS, 0x8000) => Self { bar: 2, ..none },
            (vendor::CAVIUM, 0xa084) => Self { bar: 4, ..none },
            _ => none,
        }
    }

    /// The mask of its ports, given the one that the firmware has `listed`.
    pub fn ports(self, listed: u32, capabilities: u32, version: u32, board_vendor: u16) -> u32 {
        /// The capabilities by which the Acer Switch Alpha 12 is known, which may list no ports.
        const ACER_SWITCH: u32 = 0xc734_ff00;
        let last = capabilities & hba::LAST_PORT;
        let listed = listed & self.port_mask;
        if version < hba::VERSION_1_3 && (listed == 0 || listed.count_ones().wrapping_sub(1) > last)
        {
            u32::MAX >> 31u32.wrapping_sub(last) & self.port_mask
        } else if (listed, capabilities & ACER_SWITCH, board_vendor)
            == (0, ACER_SWITCH, vendor::ACER)
        {
            0b111
        } else {
            listed
        }
    }
}

/// A disk's quirk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DiskQuirk {
    /// It is the configuration device of a port multiplier.
    NotADisk,
    BrokenDma,
    BrokenNcq,
    /// Only behind one of ATI's controllers.
    BrokenNcqOnAti,
    BrokenTrim,
    /// It corrupts data or hangs with commands of more than 1024 sectors.
    ShortCommands,
    /// Its link is reliable only at 1.5 Gb/s.
    SlowLink,
    /// It looks like a PATA disk behind a bridge, and needs none of their limits.
    BridgeOk,
}

impl DiskQuirk {
    /// The quirk of the disk with this model number and firmware revision, both without padding.
    pub fn of(model: &str, firmware: &str) -> Option<Self> {
        let is_a = |families: &[&str]| families.iter().any(|family| model.starts_with(family));
        Some(match (model, firmware) {
            ("Config  Disk" | "ASMT109x- Config", _) => Self::NotADisk,
            // Linux's other disks without DMA have no 48-bit addresses either.
            ("2GB ATA Flash Disk", "ADMA428M") => Self::BrokenDma,
            _ if is_a(&["VRFDFC22048UCHC-TE"]) => Self::BrokenDma,

            ("WDC WD740ADFD-00" | "WDC WD740ADFD-00NLR1" | "FUJITSU MHT2060BH", _)
            | ("Maxtor 7V300F0", "VA111630")
            | ("ST380817AS" | "ST3160023AS", "3.42")
            | ("OCZ CORE_SSD", "02.10104")
            | ("HTS541060G9SA00", "MB3OC60D")
            | ("HTS541080G9SA00", "MB4OC60D")
            | ("HTS541010G9SA00", "MBZOC60D")
            | ("C300-CTFDDAC128MAG", "0001")
            // These hang on a flush after queued commands.
            | (
                "ST31500341AS" | "ST31000333AS" | "ST3640323AS" | "ST3640623AS" | "ST3320613AS"
                | "ST3320813AS",
                "SD15" | "SD16" | "SD17" | "SD18" | "SD19",
            ) => Self::BrokenNcq,
            _ if is_a(&["Maxtor "]) && firmware.starts_with("BANC") => Self::BrokenNcq,
            _ if is_a(&["Samsung SSD 860", "Samsung SSD 870"]) => Self::BrokenNcqOnAti,
            _ if is_a(&["SAMSUNG"]) && model.as_bytes().windows(5).any(|part| part == b"MZ7LH") => {
                Self::BrokenNcqOnAti
            }

            _ if is_a(&["SuperSSpeed S238", "M88V29"]) => Self::BrokenTrim,

            ("ST380013AS", "3.20") => Self::ShortCommands,
            _ if is_a(&["LITEON EP1-"]) || is_a(&["LITEON CX1-JB"]) && model.ends_with("-HP") => {
                Self::ShortCommands
            }

            ("WD My Book" | "Seagate FreeAgent GoFlex", _) => Self::SlowLink,

            ("BUFFALO HD-QSU2/R5", _) | ("QEMU HARDDISK", "2.5+") => Self::BridgeOk,
            _ if is_a(&["MTRON MSP-SATA"]) => Self::BridgeOk,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controllers_that_overstate_their_addresses_are_limited() {
        for (id, bits) in [
            ((0x197b, 0x0582), 32),
            ((0x197b, 0x0585), 32),
            ((0x1002, 0x4380), 32),
            ((0x1b21, 0x0601), 43),
            ((0x1b21, 0x0612), 43),
            ((0x1b21, 0x0624), 43),
        ] {
            assert_eq!(HbaQuirks::of(id, 0).reach, 1 << bits, "{id:04x?}");
        }
        for id in [(0x197b, 0x2363), (0x1b21, 0x1166), (0x1022, 0x7901), (0x8086, 0x19b2)] {
            assert_eq!(HbaQuirks::of(id, 0), HbaQuirks::NONE, "{id:04x?}");
        }
    }

    #[test]
    fn others_lose_what_is_broken_in_them() {
        for (id, revision, expected) in [
            ((0x1002, 0x4380), 0, (5, true, false, false)),
            ((0x11ab, 0x6145), 0, (5, false, false, false)),
            ((0x1106, 0x3349), 0, (5, false, true, false)),
            ((0x144d, 0xa800), 0, (5, true, false, false)),
            ((0x10de, 0x044c), 0xa2, (5, true, false, false)),
            ((0x10de, 0x044c), 0xa3, (5, true, true, false)),
            ((0x1c44, 0x8000), 0, (2, true, true, false)),
            ((0x8086, 0x8c02), 0, (5, true, true, true)),
            ((0x8086, 0x1f32), 0, (5, true, true, true)),
            ((0x8086, 0xa352), 0, (5, true, true, false)),
        ] {
            let HbaQuirks { bar, has_ncq, has_msi, has_pcs, .. } = HbaQuirks::of(id, revision);
            assert_eq!((bar, has_ncq, has_msi, has_pcs), expected, "{id:04x?}");
        }
    }

    #[test]
    fn a_wrong_list_of_ports_is_corrected() {
        let ports = |id, listed, capabilities, version, board| {
            HbaQuirks::of(id, 0).ports(listed, capabilities, version, board)
        };
        assert_eq!(ports((1, 1), 0b10_0001, 1, 0x1_0100, 0), 0b10_0001);
        assert_eq!(ports((1, 1), 0, 3, 0x1_0200, 0), 0b1111);
        assert_eq!(ports((1, 1), 0, 31, 0x1_0200, 0), u32::MAX);
        assert_eq!(ports((1, 1), 0b111, 1, 0x1_0200, 0), 0b11);
        assert_eq!(ports((1, 1), 0, 3, 0x1_0300, 0), 0);
        assert_eq!(ports((0x197b, 0x2361), 0b11, 1, 0x1_0000, 0), 1);
        assert_eq!(ports((0x11ab, 0x6121), 0b111, 2, 0x1_0000, 0), 0b11);
        assert_eq!(ports((0x8086, 0x9d03), 0, 0xc734_ff01, 0x1_0301, 0x1025), 0b111);
    }

    #[test]
    fn a_disk_is_known_by_its_model_and_firmware() {
        for (model, firmware, quirk) in [
            ("ST31500341AS", "SD17", Some(DiskQuirk::BrokenNcq)),
            ("ST31500341AS", "SD1A", None),
            ("Maxtor 6B200M0", "BANC1B10", Some(DiskQuirk::BrokenNcq)),
            ("Samsung SSD 870 EVO 1TB", "SVT02B6Q", Some(DiskQuirk::BrokenNcqOnAti)),
            ("SAMSUNG MZ7LH960HAJR-00005", "HXT7404Q", Some(DiskQuirk::BrokenNcqOnAti)),
            ("Samsung SSD 850 PRO 256GB", "EXM02B6Q", None),
            ("SuperSSpeed S238 128GB", "1", Some(DiskQuirk::BrokenTrim)),
            ("LITEON CX1-JB256-HP", "1", Some(DiskQuirk::ShortCommands)),
            ("LITEON CX1-JB256", "1", None),
            ("ST380013AS", "3.20", Some(DiskQuirk::ShortCommands)),
            ("ASMT109x- Config", "", Some(DiskQuirk::NotADisk)),
            ("WD My Book", "01.01A01", Some(DiskQuirk::SlowLink)),
        ] {
            assert_eq!(DiskQuirk::of(model, firmware), quirk, "{model} {firmware}");
        }
    }
}
