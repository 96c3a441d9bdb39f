//! Parsing a disk's IDENTIFY DEVICE data (ACS-3, 7.12.7).

use hardtack_storage::{Geometry, Serial, Why};

use super::NO_DISK;
use super::quirks::DiskQuirk;
use super::spec::ata::{self, Feature};
use crate::disk::{MAX_TRANSFER, geometry, serial};

pub struct Identity(pub [u16; 256]);

/// How a disk is to be driven.
pub struct Settings {
    pub shape: Geometry,
    /// The NCQ depth, if the disk has NCQ.
    pub queue_depth: Option<u8>,
    /// The most bytes in a command.
    pub max_transfer: u32,
    pub flush_command: u8,
    pub needs_slow_link: bool,
}

impl Identity {
    fn word(&self, index: usize) -> u16 {
        self.0.get(index).copied().unwrap_or(0)
    }

    fn has(&self, (index, mask, value): Feature) -> bool {
        self.word(index) & mask == value
    }

    fn text<const N: usize>(&self, first: usize) -> [u8; N] {
        core::array::from_fn(|at| {
            let [high, low] = self.word(first.wrapping_add(at / 2)).to_be_bytes();
            if at % 2 == 0 { high } else { low }
        })
    }

    fn number(&self, words: core::ops::Range<usize>) -> u64 {
        words.rfold(0, |number, index| number << 16 | u64::from(self.word(index)))
    }

    pub fn serial(&self) -> Serial {
        serial(self.text(ata::SERIAL))
    }

    /// The serial number and capacity, which tell this disk from another.
    pub fn fingerprint(&self) -> ([u8; 20], u64) {
        (self.text(ata::SERIAL), self.number(ata::SECTORS))
    }

    /// Whether it has powered up in standby, and does nothing until it is told to spin up.
    pub fn awaits_spin_up(&self) -> bool {
        ata::AWAITS_SPIN_UP.contains(&self.word(ata::SPECIFIC_CONFIGURATION))
    }

    pub fn has_smart(&self) -> bool {
        ata::SMART_IS_ON.into_iter().all(|feature| self.has(feature))
    }

    pub fn settings(&self, is_behind_ati: bool) -> Result<Settings, Why> {
        let (model, firmware) = (self.text::<40>(ata::MODEL), self.text::<8>(ata::FIRMWARE));
        let [model, firmware] = [&model[..], &firmware]
            .map(|text| str::from_utf8(text).unwrap_or_default().trim_matches([' ', '\0']));
        let quirk = DiskQuirk::of(model, firmware);
        match quirk {
            Some(DiskQuirk::NotADisk) => return Err(NO_DISK),
            Some(DiskQuirk::BrokenDma) => return Err("its disk's DMA is known to be broken"),
            _ if !self.has(ata::HAS_LBA48) => return Err("it has no 48-bit addresses"),
            _ if self.has(ata::IS_LOCKED) => {
                return Err("its disk is locked: remove its password in the firmware set-up");
            }
            _ => {}
        }

        let sector = match self.has(ata::HAS_LONG_SECTORS) {
            true => u32::try_from(self.number(ata::SECTOR_WORDS) << 1).unwrap_or(0),
            false => ata::BLOCK,
        };
        // A bit for each standard. Neither 0 nor all ones is valid.
        let versions = Some(self.word(ata::VERSIONS)).filter(|&bits| bits != u16::MAX).unwrap_or(0);
        let discards =
            self.has(ata::HAS_TRIM) && versions >> 7 != 0 && quirk != Some(DiskQuirk::BrokenTrim);
        let is_sata = self.word(ata::PATA_RESET_RESULT) == 0 && versions >> 5 != 0;
        let has_ncq = match quirk {
            Some(DiskQuirk::BrokenNcq) => false,
            Some(DiskQuirk::BrokenNcqOnAti) if is_behind_ati => false,
            _ => self.has(ata::HAS_NCQ),
        };
        let [last_tag, _] = (self.word(ata::QUEUE_DEPTH) & 31).to_le_bytes();
        Ok(Settings {
            shape: geometry(self.number(ata::SECTORS).min(1 << 48), sector, discards)?,
            queue_depth: has_ncq.then_some(last_tag.wrapping_add(1)),
            max_transfer: match quirk {
                Some(DiskQuirk::BridgeOk) => MAX_TRANSFER,
                // Bridges to PATA fail with longer commands.
                _ if !is_sata => 256 * ata::BLOCK,
                Some(DiskQuirk::ShortCommands) => 1024 * ata::BLOCK,
                _ => MAX_TRANSFER,
            },
            flush_command: if self.has(ata::HAS_FLUSH_EXT) { ata::FLUSH_EXT } else { ata::FLUSH },
            needs_slow_link: quirk == Some(DiskQuirk::SlowLink),
        })
    }
}
