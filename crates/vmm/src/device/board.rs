//! Attaching custom devices, and refusing those that would clash.

use core::fmt;
use core::marker::PhantomData;
use core::ops::{Range, RangeInclusive};

use hardtack_manifest::layout::{self, irq, slot};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::{GuestPhysAddr, PAGE_SIZE, to_usize};
use hardtack_vdev::virtio;

use super::mapped::{Device, Mapped};
use super::virtio_backend::Custom;
use crate::machine::attached::{Attached, Devices, Location, MAX_DEVICES};
use crate::machine::ports::Port;

/// The most devices on ports and in memory that one guest can have.
pub const MAX_MAPPED: usize = 16;
/// The most custom virtio devices that one guest can have.
pub const MAX_VIRTIO: usize = (slot::WATCHDOG - slot::FIRST_CUSTOM) as usize;
const _: () = assert!(slot::COUNT as usize + MAX_MAPPED < MAX_DEVICES);

/// Puts devices on one guest's board.
pub type Attach = fn(&mut Board) -> Result<(), Refusal>;

/// Why a device was not added. The host says it on the console, and starts no guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// Another device has this port, or it starts an empty range.
    Port(u16),
    /// Likewise this address, or it is no place for a device.
    Address(u64),
    /// Another device has this interrupt line, or there is none such.
    Line(u8),
    /// The guest has as many devices of this kind as it can.
    TooMany,
    /// The machine's RAM ran out.
    OutOfMemory,
}

/// One guest's machine, while it is put together.
pub struct Board<'a, 'pool> {
    guest: &'a hardtack_manifest::Guest,
    arena: &'a mut Arena<'pool>,
    devices: &'a mut Devices,
    /// The devices at ports and in memory.
    mapped: heapless::Vec<&'static Attached, MAX_MAPPED>,
    free_slots: Range<u8>,
}

impl<'a, 'pool> Board<'a, 'pool> {
    /// Custom devices get the slots below `first_taken`.
    pub(crate) fn new(
        guest: &'a hardtack_manifest::Guest,
        first_taken: u8,
        arena: &'a mut Arena<'pool>,
        devices: &'a mut Devices,
    ) -> Self {
        let free_slots = slot::FIRST_CUSTOM..first_taken;
        Self { guest, arena, devices, mapped: heapless::Vec::new(), free_slots }
    }

    /// The guest's name.
    pub fn guest(&self) -> &'a str {
        &self.guest.name
    }

    /// Puts `device` at `ports`, with an ISA interrupt `line` or none. The free lines are 3, 5, 6,
    /// 7, 10, 11, 14 and 15.
    pub fn ports(
        &mut self,
        ports: RangeInclusive<u16>,
        line: Option<u8>,
        device: impl Device,
    ) -> Result<(), Refusal> {
        let is_taken =
            |&port: &u16| Port::is_reserved(port) || self.devices.at(true, port.into()).is_some();
        let empty = ports.is_empty().then_some(*ports.start());
        if let Some(port) = empty.or(ports.clone().find(is_taken)) {
            return Err(Refusal::Port(port));
        }
        self.map(Location::Ports(line), (*ports.start()).into()..=(*ports.end()).into(), device)
    }

    /// Likewise at guest-physical `addresses`, which lie between 0xE010_0000 and 4 GiB, and outside
    /// the APICs' pages. With firmware, they lie between the IO-APIC and 0xFFA0_0000.
    pub fn memory(
        &mut self,
        addresses: RangeInclusive<u64>,
        line: Option<u8>,
        device: impl Device,
    ) -> Result<(), Refusal> {
        let (first, last) = (*addresses.start(), *addresses.end());
        let page = |at: GuestPhysAddr| at.0..=at.0 | (PAGE_SIZE - 1);
        let (below, above) = match self.guest.firmware() {
            Some(_) => (layout::IO_APIC.0 - 1, layout::rom::RANGE.start),
            None => (layout::ECAM.end - 1, layout::HIGH_RAM),
        };
        let fixed = [0..=below, page(layout::IO_APIC), page(layout::LOCAL_APIC), above..=u64::MAX];
        let others = self.mapped.iter().filter(|other| matches!(other.location, Location::Mmio(_)));
        let others = others.map(|other| other.window()).map(|at| at.start..=at.end.wrapping_sub(1));
        let mut taken = fixed.into_iter().chain(others);
        let clash = taken.find(|other| first <= *other.end() && *other.start() <= last);
        let clash = clash.map(|other| first.max(*other.start()));
        if let Some(at) = addresses.is_empty().then_some(first).or(clash) {
            return Err(Refusal::Address(at));
        }
        self.map(Location::Mmio(line), addresses, device)
    }

    /// Puts `device` on the PCI bus, after the guest's disks and NICs.
    pub fn virtio(&mut self, device: impl virtio::Device + Send + 'static) -> Result<(), Refusal> {
        let slot = self.free_slots.next().ok_or(Refusal::TooMany)?;
        let backend = Custom { is_started: false, device: PhantomData };
        self.devices.attach_virtio(self.arena, slot, device, backend)?;
        Ok(())
    }

    /// Zeroed bytes for a device to keep. A device itself passes through the stack, so whatever is
    /// larger than a few pages belongs here.
    pub fn buffer(&mut self, bytes: u64) -> Result<&'static mut [u8], Refusal> {
        let pages = self.arena.pages(bytes.max(1))?;
        pages.fill(0);
        Ok(pages.get_mut(..to_usize(bytes)).unwrap_or_default())
    }

    fn map(
        &mut self,
        location: Location,
        window: RangeInclusive<u64>,
        device: impl Device,
    ) -> Result<(), Refusal> {
        let mut used = self.mapped.iter().filter_map(|other| other.location.isa_line());
        let is_taken = |line: &u8| !irq::FREE.contains(line) || used.any(|other| other == *line);
        if let Some(line) = location.isa_line().filter(is_taken) {
            return Err(Refusal::Line(line));
        }
        if self.mapped.is_full() {
            return Err(Refusal::TooMany);
        }
        let device = Mapped { device, is_started: false };
        let attached: &Attached = self.devices.attach(self.arena, location, device)?;
        attached.set_window(*window.start()..window.end().wrapping_add(1));
        self.mapped.extend([attached]);
        Ok(())
    }
}

impl From<OutOfMemory> for Refusal {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Port(port) => write!(f, "port {port:#x} cannot be had: choose other ports"),
            Self::Address(at) => write!(
                f,
                "address {at:#x} cannot be had: choose others, from {:#x} up to 4 GiB",
                layout::ECAM.end
            ),
            Self::Line(line) => write!(f, "interrupt line {line} cannot be had: choose another"),
            Self::TooMany => write!(
                f,
                "a guest takes {MAX_VIRTIO} virtio devices and {MAX_MAPPED} others: add fewer"
            ),
            Self::OutOfMemory => f.write_str("there is too little RAM: add some"),
        }
    }
}

impl core::error::Error for Refusal {}

#[cfg(test)]
mod tests {
    use hardtack_mmu::FramePool;

    use super::*;
    use crate::device::virtio::{Fault, Id, Pass};
    use crate::device::{Access, GuestRam};

    struct Inert;

    impl Device for Inert {
        fn read(&mut self, _: &Access) -> u64 {
            0
        }

        fn write(&mut self, _: &Access, _: u64) {}

        fn reset(&mut self) {}
    }

    impl virtio::Device for Inert {
        const ID: Id = Id::Rng;
        const QUEUES: u16 = 1;

        fn serve(&mut self, _: u16, _: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
            Ok(())
        }
    }

    fn with_board(test: impl FnOnce(&mut Board)) {
        let pool = FramePool::over(vec![0xaa; 1 << 20].leak());
        test(&mut Board::new(
            &Default::default(),
            slot::WATCHDOG,
            &mut Arena::new(&pool),
            &mut Devices::default(),
        ));
    }

    #[test]
    fn firmware_keeps_its_rom_its_bars_and_a_slot() {
        let (pool, mut guest) =
            (FramePool::over(vec![0; 1 << 20].leak()), hardtack_manifest::Guest::default());
        guest.entry.eip = hardtack_manifest::Entry::RESET_VECTOR;
        let (arena, devices) = (&mut Arena::new(&pool), &mut Devices::default());
        let mut board = Board::new(&guest, slot::FIRMWARE_WATCHDOG, arena, devices);
        for at in [0xfebf_ffff, 0xffa0_0000] {
            assert_eq!(board.memory(at..=at, None, Inert), Err(Refusal::Address(at)));
        }
        assert_eq!(board.memory(0xff00_0000..=0xff9f_ffff, None, Inert), Ok(()));
        assert_eq!(board.free_slots.len(), 4);
    }

    #[test]
    #[expect(clippy::reversed_empty_ranges, reason = "they are refused")]
    fn no_device_gets_what_another_has() {
        with_board(|board| {
            assert_eq!(board.ports(0x700..=0x707, Some(5), Inert), Ok(()));
            assert_eq!(board.memory(0xf000_0000..=0xf000_0fff, None, Inert), Ok(()));
            for (ports, at) in [
                (0x6ff..=0x700, 0x700),
                (0x3f0..=0x3ff, 0x3f8),
                (0x20..=0x20, 0x20),
                (0xcfc..=0xcfc, 0xcfc),
                (0x610..=0x610, 0x610),
                (0x801..=0x800, 0x801),
            ] {
                assert_eq!(board.ports(ports, None, Inert), Err(Refusal::Port(at)));
            }
            for (addresses, at) in [
                (0xf000_0fff..=0xf000_1000, 0xf000_0fff),
                (0x1000..=0x1fff, 0x1000),
                (0xe00f_ffff..=0xe010_0000, 0xe00f_ffff),
                (0xfe00_0000..=0xfed0_0000, 0xfec0_0000),
                (0xfee0_0ff0..=0xfee0_0ff3, 0xfee0_0ff0),
                (0xffff_f000..=0x1_0000_0000, 0x1_0000_0000),
                (0xf100_0001..=0xf100_0000, 0xf100_0001),
            ] {
                assert_eq!(board.memory(addresses, None, Inert), Err(Refusal::Address(at)));
            }
            for line in [0, 2, 4, 5, 8, 9, 16] {
                assert_eq!(board.ports(0x708..=0x708, Some(line), Inert), Err(Refusal::Line(line)));
            }
            assert_eq!(board.ports(0x708..=0x708, Some(3), Inert), Ok(()));
            assert_eq!(board.mapped.len(), 3);
        });
    }

    #[test]
    fn a_board_has_limits_and_hands_out_no_old_bytes() {
        with_board(|board| {
            let ports = (0x700..).map_while(|port| board.ports(port..=port, None, Inert).ok());
            assert_eq!(ports.count(), MAX_MAPPED);
            assert_eq!((0..).map_while(|_| board.virtio(Inert).ok()).count(), MAX_VIRTIO);
            assert_eq!(board.buffer(5000).unwrap(), [0; 5000]);
            assert_eq!(board.buffer(1 << 30), Err(Refusal::OutOfMemory));
        });
    }
}
