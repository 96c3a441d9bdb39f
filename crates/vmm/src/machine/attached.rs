//! The devices on a guest's buses, and which of them answers a slot, a port or an address.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_sync::Lock;
use hardtack_vdev::virtio::VirtioPci;

use super::device::BusDevice;
use super::virtio::{VirtioBackend, VirtioFunction};
use crate::channel::Signal;

/// A set of devices is a mask, with a bit for each.
pub(crate) const MAX_DEVICES: usize = u64::BITS as usize;

/// The bus that a device is on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Location {
    /// In this slot, with INTA, and with a BAR for its window.
    Pci(u8),
    /// At ports, with this ISA interrupt.
    Ports(Option<u8>),
    /// At fixed addresses, with this ISA interrupt.
    Mmio(Option<u8>),
}

impl Location {
    pub fn isa_line(self) -> Option<u8> {
        match self {
            Self::Ports(line) | Self::Mmio(line) => line,
            Self::Pci(_) => None,
        }
    }
}

/// A device on a bus.
pub(crate) struct Attached<D: ?Sized = dyn BusDevice> {
    /// Its bit in a set of devices.
    pub index: u8,
    pub location: Location,
    pub reads_have_effects: bool,
    /// The start and size of what it decodes. A torn pair sends one access to the wrong device,
    /// which is all that a guest can expect while it moves a BAR.
    window: [AtomicU64; 2],
    pub state: Lock<State<D>>,
}

pub(crate) struct State<D: ?Sized = dyn BusDevice> {
    /// The level of its interrupt line, as the chipset last saw it.
    pub irq: bool,
    pub device: D,
}

impl Attached {
    pub fn window(&self) -> Range<u64> {
        let [start, size] = self.window.each_ref().map(|half| half.load(Relaxed));
        start..start.wrapping_add(size)
    }

    pub fn set_window(&self, window: Range<u64>) {
        self.window[0].store(window.start, Relaxed);
        self.window[1].store(window.end.wrapping_sub(window.start), Relaxed);
    }

    /// Moves a PCI function's window to where its BAR is now.
    pub fn follow_bar(&self) {
        if let Location::Pci(_) = self.location {
            let state = self.state.lock();
            self.set_window(state.device.bar().unwrap_or_default());
        }
    }
}

/// All of a guest's devices but the UART and the chipset. Where windows overlap, the first wins.
#[derive(Default)]
pub(crate) struct Devices {
    pub all: heapless::Vec<&'static Attached, MAX_DEVICES>,
    /// Each signal of a host service's that has subscribers, and the devices to poll then.
    pub signals: heapless::Vec<(Signal, u64), 2>,
}

impl Devices {
    /// Puts `device` on a bus. The slots and the board's limits keep the count within bounds.
    pub fn attach<D: BusDevice + 'static>(
        &mut self,
        arena: &mut Arena,
        location: Location,
        device: D,
    ) -> Result<&'static Attached<D>, OutOfMemory> {
        let index = hardtack_types::low8(self.all.len() as u64);
        let (window, reads_have_effects) = (Default::default(), device.reads_have_effects());
        let state = Lock::new(State { irq: false, device });
        let attached =
            &*arena.place(Attached { index, location, reads_have_effects, window, state })?;
        self.all.extend([attached as &Attached]);
        Ok(attached)
    }

    /// Puts a virtio device in a PCI `slot`.
    pub fn attach_virtio<B: VirtioBackend>(
        &mut self,
        arena: &mut Arena,
        slot: u8,
        device: B::Device,
        backend: B,
    ) -> Result<&'static Attached, OutOfMemory> {
        let function = VirtioFunction { pci: VirtioPci::new(slot, device), backend };
        Ok(self.attach(arena, Location::Pci(slot), function)?)
    }

    /// Has `device` polled whenever a host service sends a vCPU `signal`.
    pub fn subscribe(&mut self, device: &Attached, signal: Signal) {
        match self.signals.iter_mut().find(|(other, _)| *other == signal) {
            Some((_, set)) => *set |= 1 << device.index,
            None => self.signals.extend([(signal, 1 << device.index)]),
        }
    }

    pub fn in_slot(&self, slot: u8) -> Option<&'static Attached> {
        self.all.iter().copied().find(|device| device.location == Location::Pci(slot))
    }

    /// The device that decodes the port or the address `at`, and the offset in its window.
    #[inline]
    pub fn at(&self, is_port: bool, at: u64) -> Option<(&'static Attached, u64)> {
        self.all.iter().find_map(|&device| {
            let offset = at.wrapping_sub(device.window[0].load(Relaxed));
            let is_on_bus = || matches!(device.location, Location::Ports(_)) == is_port;
            (offset < device.window[1].load(Relaxed) && is_on_bus()).then_some((device, offset))
        })
    }
}
