//! A virtio function of any kind, as the bus sees it.
//!
//! Only [`place`] names a kind's code, so a host that never places one has none of it, and the
//! backends share one copy of the rest.

use core::ops::Range;

use hardtack_mmu::{Arena, GuestMemory, OutOfMemory};
use hardtack_types::Width;
use hardtack_vdev::disk::BakedDisk;
use hardtack_vdev::msi::Msi;
use hardtack_vdev::virtio::{Blk, Device, Net, RemoteBlk, Rng, VirtioPci};

use super::{Lease, Nic};

type Post<'a> = &'a mut dyn FnMut(Msi);

/// The device inside a function, for what only its kind needs.
pub(crate) enum Kind<'a> {
    Rng(&'a mut Rng),
    Disk(&'a mut Blk<BakedDisk<'static>>),
    Leased(&'a mut RemoteBlk<Lease>),
    Net(&'a mut Net<Nic>),
    /// One of the appliance's own.
    Outside,
}

/// The methods are [`VirtioPci`]'s.
pub(crate) trait Virtio: Send {
    fn kind(&mut self) -> Kind<'_>;
    fn read_config(&mut self, register: u16, width: Width) -> u64;
    fn write_config(&mut self, register: u16, width: Width, value: u64, send: Post);
    fn read_bar(&mut self, offset: u64, width: Width) -> u64;
    fn write_bar(&mut self, offset: u64, width: Width, value: u64, send: Post);
    fn window(&self) -> Option<Range<u64>>;
    fn wake(&mut self, queue: u16);
    fn reset(&mut self);
    /// The level of INTA, and whether it has work.
    fn status(&self) -> (bool, bool);
    /// Gives it a slice of time for each of two queues, so that neither of a NIC's directions waits
    /// for the other.
    fn serve(&mut self, memory: &GuestMemory, send: Post);
}

struct Function<D> {
    pci: VirtioPci<D>,
    kind: fn(&mut D) -> Kind,
}

/// Makes `device` the function in `slot`.
pub(crate) fn place<D: Device + Send + 'static>(
    arena: &mut Arena,
    slot: u8,
    device: D,
    kind: fn(&mut D) -> Kind,
) -> Result<&'static mut dyn Virtio, OutOfMemory> {
    Ok(arena.place(Function { pci: VirtioPci::new(slot, device), kind })?)
}

impl<D: Device + Send> Virtio for Function<D> {
    fn kind(&mut self) -> Kind<'_> {
        (self.kind)(self.pci.device_mut())
    }

    fn read_config(&mut self, register: u16, width: Width) -> u64 {
        self.pci.read_config(register, width)
    }

    fn write_config(&mut self, register: u16, width: Width, value: u64, mut send: Post) {
        self.pci.write_config(register, width, value, &mut send);
    }

    fn read_bar(&mut self, offset: u64, width: Width) -> u64 {
        self.pci.read_bar(offset, width)
    }

    fn write_bar(&mut self, offset: u64, width: Width, value: u64, mut send: Post) {
        self.pci.write_bar(offset, width, value, &mut send);
    }

    fn window(&self) -> Option<Range<u64>> {
        self.pci.window()
    }

    fn wake(&mut self, queue: u16) {
        self.pci.wake(queue);
    }

    fn reset(&mut self) {
        self.pci.reset();
    }

    fn status(&self) -> (bool, bool) {
        (self.pci.intx(), self.pci.has_work())
    }

    fn serve(&mut self, memory: &GuestMemory, mut send: Post) {
        for _ in 0..D::QUEUES.min(2) {
            let _caller_asks = self.pci.serve(memory, &mut send);
        }
    }
}
