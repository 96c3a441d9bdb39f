//! Hardware that does not do what the specifications say, by the vendor and device IDs that Linux
//! knows it by.

use hardtack_manifest::pci::vendor::{HIGHPOINT, INTEL, JMICRON, MARVELL_EXT};

const LITE_ON: u16 = 0x1c28;

/// SATA controllers that do some of their DMA as function 1, whether or not that exists.
pub fn uses_function_1(id: (u16, u16)) -> bool {
    matches!(
        id,
        (MARVELL_EXT, 0x9120 | 0x9123 | 0x9125 | 0x9128 | 0x9130 | 0x9170 | 0x9172 | 0x917a)
            | (MARVELL_EXT, 0x9182 | 0x9183 | 0x91a0 | 0x9215 | 0x9220 | 0x9230 | 0x9235)
            | (HIGHPOINT, 0x0642 | 0x0645)
            | (JMICRON, 0x2392)
            | (LITE_ON, 0x0122)
    )
}

/// Broadwell's graphics, which malfunction once their DMA is translated.
pub fn cannot_be_translated((vendor, device): (u16, u16)) -> bool {
    vendor == INTEL
        && (0x1600..0x1640).contains(&device)
        && matches!(device & 0xf, 0x2 | 0x6 | 0xa | 0xb | 0xd | 0xe)
}

/// The host bridges of early 5500, 5520 and X58 chipsets, which lose remapped interrupts.
pub fn breaks_remapping(id: (u16, u16), revision: u8) -> bool {
    matches!((id, revision), ((INTEL, 0x3403 | 0x3405 | 0x3406), ..=0x13) | ((INTEL, 0x3405), 0x22))
}

/// The root ports of the 100 and 200 series chipsets, whose ACS registers are dwords.
pub fn has_wide_acs_registers((vendor, device): (u16, u16)) -> bool {
    vendor == INTEL
        && matches!(device, 0xa110..=0xa11f | 0xa167..=0xa16a | 0xa290..=0xa29f | 0xa2e7..=0xa2ee | 0x9d10..=0x9d1b)
}
