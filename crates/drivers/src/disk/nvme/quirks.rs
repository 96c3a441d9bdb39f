//! Quirks of controllers, from Linux's `nvme/host`.
//!
//! Entries of its tables that are not here concern what this driver never uses (power states,
//! suspend, Write Zeroes, namespace identifiers, temperatures), or only speed. Its lists of pages
//! and its buffers start on a page, and it uses one vector, which some controllers require.

use hardtack_manifest::pci::vendor::*;

use super::spec::{opcode, register};

/// How long some controllers must be left alone after they have been disabled.
const DISABLE_DELAY_MILLIS: u32 = 2300;

#[derive(Clone, Copy)]
pub struct Quirks {
    id: (u16, u16),
    pub millis_after_disable: u32,
    /// The DMA limit: where the RAM that it can reach ends.
    pub reach: u64,
    /// Whether MSI works. MSI-X may, even if it does not.
    pub has_msi: bool,
    /// The first version in which it can be trusted to list its namespaces.
    pub lists_from: u32,
    /// For the I/O submission queue: its priority, and the logarithm of the size of an entry.
    pub priority: u32,
    pub entry_shift: u8,
    /// The least ID of an I/O command.
    pub first_id: u16,
}

impl Quirks {
    pub fn of(id: (u16, u16)) -> Self {
        let none = Self {
            id,
            millis_after_disable: 0,
            reach: u64::MAX,
            has_msi: true,
            lists_from: register::VERSION_1_1,
            priority: 0,
            entry_shift: 6,
            first_id: 0,
        };
        match id {
            (SEAGATE, 0x0100)
            | (HGST, 0x0003 | 0x0023)
            | (MEMBLAZE, 0x0540)
            | (SAMSUNG, 0xa821 | 0xa822) => {
                Self { millis_after_disable: DISABLE_DELAY_MILLIS, ..none }
            }
            (AMAZON, 0x0061 | 0x0065 | 0x8061 | 0xcd00..=0xcd02) => Self { reach: 1 << 48, ..none },
            (SANDISK, 0x5008 | 0x5009) => Self { has_msi: false, ..none },
            // The 600p heeds priorities without being asked, and zero is "urgent".
            (INTEL, 0xf1a5) => Self { priority: opcode::MEDIUM_PRIORITY, ..none },
            // Early QEMU.
            (INTEL, 0x5845) => Self { lists_from: register::VERSION_1_2, ..none },
            // The T2, whose queues share one set of command IDs.
            (APPLE, 0x2005) => {
                Self { lists_from: register::VERSION_1_2, entry_shift: 7, first_id: 32, ..none }
            }
            _ => none,
        }
    }

    /// Adds the quirks that only the model number tells. The X5 has the PCI ID of a drive with
    /// none.
    pub fn learn_model(&mut self, model: &[u8; 40]) {
        if self.id.0 == SAMSUNG && model.trim_ascii_end() == b"Samsung Portable SSD X5" {
            self.millis_after_disable = DISABLE_DELAY_MILLIS;
        }
    }

    /// The entries of an I/O queue, up to `wanted`, if its capabilities give `last_entry`.
    pub fn queue_size(self, last_entry: u16, wanted: u16) -> u16 {
        match self.id {
            // It resets itself and loses data if it has two commands at once.
            (APPLE, 0x2001) => 2,
            (APPLE, 0x2005) => last_entry.saturating_add(1).min(wanted).max(34),
            // The PM1725 may say 0.
            (SAMSUNG, 0xa821 | 0xa822) if last_entry == 0 => 64,
            _ => last_entry.saturating_add(1).min(wanted),
        }
    }
}
