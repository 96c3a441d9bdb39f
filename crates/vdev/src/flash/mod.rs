//! The NOR flash in which UEFI keeps its variables: as much of Intel's command set as OVMF uses
//! (edk2's `QemuFlash.c`).
//!
//! Reads take no exit. The guest has a read-only copy of the array in its ROM, which the device keeps
//! up to date. So the status register shows only at the address that it was asked for at.
//!
//! Internal to Hardtack's crates.

pub mod store;

use core::ops::Range;

use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::{GuestPhysAddr, GuestRam};

/// The unit of erasing.
pub const BLOCK: usize = 4096;

mod spec {
    pub const PROGRAM: u8 = 0x10;
    pub const ERASE: u8 = 0x20;
    pub const CLEAR_STATUS: u8 = 0x50;
    pub const READ_STATUS: u8 = 0x70;
    pub const CONFIRM_ERASE: u8 = 0xd0;
    pub const READ_ARRAY: u8 = 0xff;

    /// OVMF takes the device for flash only if a cleared status is zero, as QEMU's is.
    pub const STATUS_CLEARED: u8 = 0;
    pub const STATUS_READY: u8 = 1 << 7;
    pub const ERASED: u8 = 0xff;
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    ReadArray,
    ReadStatus { offset: usize },
    Program,
    Erase,
}

/// What a write has done.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    /// Nothing to the array.
    None,
    /// It has changed these bytes.
    Changed(Range<usize>),
    /// It ends an operation, whose changes the firmware now takes to be durable.
    Finished,
}

/// The device.
pub struct Flash<'a> {
    array: &'a mut [u8],
    /// The address of the guest's copy.
    base: GuestPhysAddr,
    mode: Mode,
    status: u8,
}

impl<'a> Flash<'a> {
    /// A flash at `base`, whose `array` is a whole number of [`BLOCK`]s.
    pub fn new(base: GuestPhysAddr, array: &'a mut [u8]) -> Self {
        Self { array, base, mode: Mode::ReadArray, status: spec::STATUS_READY }
    }

    /// Its contents.
    pub fn array(&self) -> &[u8] {
        self.array
    }

    /// Takes as its contents what has been loaded into the guest's ROM.
    pub fn adopt(&mut self, rom: &impl GuestRam) {
        let _in_rom = rom.read(self.base, self.array);
    }

    /// Returns to the power-on state, and gives the guest its copy.
    pub fn power_on(&mut self, rom: &impl GuestRam) {
        (self.mode, self.status) = (Mode::ReadArray, spec::STATUS_READY);
        self.publish(0..self.array.len(), rom);
    }

    /// Writes a command, or the byte that one awaits.
    pub fn write(&mut self, offset: usize, value: u8, rom: &impl GuestRam) -> Effect {
        let mode = core::mem::replace(&mut self.mode, Mode::ReadArray);
        if let Mode::ReadStatus { offset } = mode {
            self.publish(offset..offset.saturating_add(1), rom);
        }
        match (mode, value) {
            _ if offset >= self.array.len() => {}
            (Mode::Program, _) => return self.fill(offset, 1, value, rom),
            (Mode::Erase, spec::CONFIRM_ERASE) => {
                return self.fill(offset & !(BLOCK - 1), BLOCK, spec::ERASED, rom);
            }
            (Mode::Erase, _) => {}
            (_, spec::PROGRAM) => self.mode = Mode::Program,
            (_, spec::ERASE) => self.mode = Mode::Erase,
            (_, spec::CLEAR_STATUS) => self.status = spec::STATUS_CLEARED,
            (_, spec::READ_STATUS) => {
                self.mode = Mode::ReadStatus { offset };
                self.show(offset, &[self.status], rom);
            }
            (_, spec::READ_ARRAY) => return Effect::Finished,
            _ => {}
        }
        Effect::None
    }

    fn fill(&mut self, start: usize, len: usize, value: u8, rom: &impl GuestRam) -> Effect {
        let range = start..start.saturating_add(len);
        self.status = spec::STATUS_READY;
        let bytes = self.array.get_mut(range.clone()).unwrap_or_default();
        // OVMF probes by writing a byte back, which is no reason to write a disk.
        if bytes.iter().all(|&byte| byte == value) {
            return Effect::None;
        }
        bytes.fill(value);
        self.publish(range.clone(), rom);
        Effect::Changed(range)
    }

    fn publish(&self, range: Range<usize>, rom: &impl GuestRam) {
        self.show(range.start, self.array.get(range).unwrap_or_default(), rom);
    }

    fn show(&self, offset: usize, bytes: &[u8], rom: &impl GuestRam) {
        let _in_rom = rom.write(GuestPhysAddr(self.base.0.wrapping_add(offset as u64)), bytes);
    }
}

impl Snapshot for Flash<'_> {
    fn visit(&mut self, archive: &mut Archive) {
        let Self { array, base: _, mode, status } = self;
        let offset = archive.pass(if let Mode::ReadStatus { offset } = *mode { offset } else { 0 });
        archive.one_of(
            mode,
            &[Mode::ReadArray, Mode::ReadStatus { offset }, Mode::Program, Mode::Erase],
        );
        status.visit(archive);
        archive.bytes(array);
    }
}
