//! Devices of an appliance's own.
//!
//! At boot, the function that the host names gets each guest's [`Board`], and puts devices on it.
//! They live in that guest's own memory, which no other guest's CPUs map. Each has a lock, and runs
//! on the CPU of the vCPU that touched it, so it must be quick. It gets values that the guest chose,
//! and must not panic, which would stop the machine.

use core::fmt;
use core::ops::RangeInclusive;

use hardtack_manifest::layout::{self, irq, slot};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_sync::Lock;
pub use hardtack_types::{GuestPhysAddr, GuestRam, Instant, NotRam, Width};
use hardtack_types::{PAGE_SIZE, to_usize};

use crate::guest::outside::{Mapped, Space, State};
use crate::guest::virtio::{self as function, Kind, Virtio};
use crate::vcpu::is_built_in;

/// What a virtio device is written with. The host provides PCI, the queues and the interrupts.
pub mod virtio {
    pub use hardtack_vdev::budget::Budget;
    pub use hardtack_vdev::virtio::{Chain, Device, Fault, Features, Id, MAX_QUEUES, Pass};
}

/// The most devices on ports and in memory that one guest can have.
pub const MAX_MAPPED: usize = 16;
/// The most virtio devices.
pub const MAX_VIRTIO: usize = (slot::WATCHDOG - slot::FIRST_OUTSIDE) as usize;

/// Puts devices on one guest's board.
pub type Attach = fn(&mut Board) -> Result<(), Refusal>;

/// A device with registers at ports or in memory.
pub trait Device: Send + 'static {
    /// Answers a read. Bits beyond the access's width are dropped.
    fn read(&mut self, access: &Access) -> u64;

    /// Takes a write.
    fn write(&mut self, access: &Access, value: u64);

    /// Comes before each boot of the guest, the first too.
    fn reset(&mut self);

    /// The level of its interrupt line, which is asked for after each access. The guest is
    /// interrupted when it rises.
    fn is_interrupting(&self) -> bool {
        false
    }
}

/// One read or write of a register.
#[non_exhaustive]
pub struct Access<'a> {
    /// Where it starts, from the device's first port or address. It may end beyond the last.
    pub offset: u64,
    /// How wide it is.
    pub width: Width,
    /// The time on the guest's clock.
    pub now: Instant,
    /// All of the guest's RAM.
    pub ram: &'a dyn GuestRam,
}

impl<'a> Access<'a> {
    /// One to test a device with.
    pub fn new(offset: u64, width: Width, now: Instant, ram: &'a dyn GuestRam) -> Self {
        Self { offset, width, now, ram }
    }
}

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
    guest: &'a str,
    arena: &'a mut Arena<'pool>,
    pub(crate) mapped: heapless::Vec<Mapped, MAX_MAPPED>,
    /// In the order of their slots.
    pub(crate) functions: heapless::Vec<&'static mut dyn Virtio, MAX_VIRTIO>,
}

impl<'a, 'pool> Board<'a, 'pool> {
    pub(crate) fn new(guest: &'a str, arena: &'a mut Arena<'pool>) -> Self {
        Self { guest, arena, mapped: heapless::Vec::new(), functions: heapless::Vec::new() }
    }

    /// The guest's name.
    pub fn guest(&self) -> &'a str {
        self.guest
    }

    /// Puts `device` at `ports`, with an ISA interrupt `line` or none. The free lines are 3, 5, 6,
    /// 7, 10, 11, 14 and 15.
    pub fn ports(
        &mut self,
        ports: RangeInclusive<u16>,
        line: Option<u8>,
        device: impl Device,
    ) -> Result<(), Refusal> {
        let is_taken = |&port: &u16| {
            is_built_in(port) || self.mapped.iter().any(|m| m.has(Space::Ports, port.into()))
        };
        let empty = ports.is_empty().then_some(*ports.start());
        if let Some(port) = empty.or(ports.clone().find(is_taken)) {
            return Err(Refusal::Port(port));
        }
        let device = self.arena.place(device)?;
        self.map(Space::Ports, u64::from(*ports.start())..=u64::from(*ports.end()), line, device)
    }

    /// Likewise at guest-physical `addresses`, which lie between 0xE010_0000 and 4 GiB, and outside
    /// the APICs' pages.
    pub fn memory(
        &mut self,
        addresses: RangeInclusive<u64>,
        line: Option<u8>,
        device: impl Device,
    ) -> Result<(), Refusal> {
        let (first, last) = (*addresses.start(), *addresses.end());
        let page = |at: GuestPhysAddr| at.0..=at.0 | (PAGE_SIZE - 1);
        let fixed = [
            0..=layout::ECAM.end - 1,
            page(layout::IO_APIC),
            page(layout::LOCAL_APIC),
            layout::HIGH_RAM..=u64::MAX,
        ];
        let others = self.mapped.iter().filter(|mapped| mapped.space == Space::Memory);
        let mut taken = fixed.into_iter().chain(others.map(|mapped| mapped.range.clone()));
        let clash = taken.find(|other| first <= *other.end() && *other.start() <= last);
        let clash = clash.map(|other| first.max(*other.start()));
        if let Some(at) = addresses.is_empty().then_some(first).or(clash) {
            return Err(Refusal::Address(at));
        }
        let device = self.arena.place(device)?;
        self.map(Space::Memory, addresses, line, device)
    }

    /// Puts `device` on the PCI bus, after the guest's disks and NICs.
    pub fn virtio(&mut self, device: impl virtio::Device + Send + 'static) -> Result<(), Refusal> {
        let slot = (slot::FIRST_OUTSIDE..slot::WATCHDOG).nth(self.functions.len());
        let slot = slot.ok_or(Refusal::TooMany)?;
        let function = function::place(self.arena, slot, device, |_| Kind::Outside)?;
        self.functions.push(function).map_err(|_| Refusal::TooMany)
    }

    /// Zeroed bytes for a device to keep. A device itself passes through the stack, so whatever is
    /// larger than a few pages belongs here.
    pub fn buffer(&mut self, bytes: u64) -> Result<&'static mut [u8], Refusal> {
        let pages = self.arena.pages(bytes.max(1))?;
        pages.fill(0);
        pages.get_mut(..to_usize(bytes)).ok_or(Refusal::OutOfMemory)
    }

    fn map(
        &mut self,
        space: Space,
        range: RangeInclusive<u64>,
        line: Option<u8>,
        device: &'static mut dyn Device,
    ) -> Result<(), Refusal> {
        let is_taken =
            |n: &u8| !irq::FREE.contains(n) || self.mapped.iter().any(|m| m.line == Some(*n));
        if let Some(line) = line.filter(is_taken) {
            return Err(Refusal::Line(line));
        }
        let state = Lock::new(State { device, interrupting: false });
        self.mapped.push(Mapped { space, range, line, state }).map_err(|_| Refusal::TooMany)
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

    use super::virtio::{Fault, Id, Pass};
    use super::*;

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
        test(&mut Board::new("web", &mut Arena::new(&pool)));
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
