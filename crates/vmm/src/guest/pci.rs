//! A guest's PCI bus: its functions, each behind its own lock, and the routes to them.

use core::fmt::Write;
use core::sync::atomic::{AtomicU64, Ordering};

use hardtack_manifest::layout::slot;
use hardtack_mmu::Arena;
use hardtack_sync::Lock;
use hardtack_types::{GuestPhysAddr, to_usize};
use hardtack_vdev::disk::{self, BakedDisk};
use hardtack_vdev::pci::ConfigPorts;
use hardtack_vdev::virtio::{Blk, ChaCha20, Rng, VirtioPci};

use super::BuildError;

pub(crate) enum Virtio {
    Rng(VirtioPci<Rng<ChaCha20>>),
    Disk(VirtioPci<Blk<BakedDisk<'static>>>),
}

/// Evaluates `$body` with `$function` bound to whichever kind of function `$virtio` is.
macro_rules! with_virtio {
    ($virtio:expr, |$function:ident| $body:expr) => {
        match $virtio {
            $crate::guest::pci::Virtio::Rng($function) => $body,
            $crate::guest::pci::Virtio::Disk($function) => $body,
        }
    };
}
pub(crate) use with_virtio;

pub(crate) struct Wired {
    pub virtio: Virtio,
    /// The level that the chipset last heard.
    pub interrupting: bool,
    /// The operator has heard of a failure in this boot.
    complained: bool,
}

impl Wired {
    /// The first failure of this boot that the operator should know of.
    pub fn complaint(&mut self) -> Option<disk::Error> {
        let Virtio::Disk(function) = &mut self.virtio else { return None };
        let error = function.device_mut().take_error()?;
        (!core::mem::replace(&mut self.complained, true)).then_some(error)
    }
}

pub(crate) struct Function {
    pub slot: u8,
    pub wired: Lock<Wired>,
    /// The start and size of its BAR. A torn pair sends one access to the wrong function, which is
    /// all that a guest can expect while it moves a BAR.
    window: [AtomicU64; 2],
}

impl Function {
    /// Lets accesses find the BAR where it is now.
    pub fn publish(&self, wired: &Wired) {
        let window = with_virtio!(&wired.virtio, |function| function.window()).unwrap_or(0..0);
        let [start, size] = &self.window;
        start.store(window.start, Ordering::Relaxed);
        size.store(window.end.wrapping_sub(window.start), Ordering::Relaxed);
    }
}

pub(crate) struct Pci {
    pub ports: Lock<ConfigPorts>,
    /// In the order of their slots, from [`slot::RNG`].
    functions: &'static [Function],
}

pub(super) fn disk_memory(disk: &hardtack_manifest::Disk) -> u64 {
    BakedDisk::memory_needed(disk.overlay)
}

impl Pci {
    pub fn new(
        arena: &mut Arena,
        config: &hardtack_manifest::Guest,
        payload: &'static [u8],
    ) -> Result<Self, BuildError> {
        let functions = arena.slice(config.disks.len().saturating_add(1), |arena, index| {
            let slot = slot::RNG.saturating_add(hardtack_types::low8(index as u64));
            let number = slot.checked_sub(slot::FIRST_DISK).map(usize::from);
            let virtio = match number.and_then(|number| Some((number, config.disks.get(number)?))) {
                None => Virtio::Rng(VirtioPci::new(slot, Rng::new(ChaCha20::new([0; 32])))),
                Some((number, disk)) => {
                    let section =
                        super::section(payload, disk.section).map_err(BuildError::Payload)?;
                    let memory = arena.pages(disk_memory(disk))?;
                    let disk = BakedDisk::new(section, disk.read_only, disk.overlay, memory);
                    let mut serial = heapless::String::<20>::new();
                    let _fits = write!(serial, "disk{number}");
                    let disk = Blk::new(disk.map_err(|_| BuildError::OutOfMemory)?, &serial);
                    Virtio::Disk(VirtioPci::new(slot, disk))
                }
            };
            let wired = Lock::new(Wired { virtio, interrupting: false, complained: false });
            Ok::<_, BuildError>(Function { slot, wired, window: Default::default() })
        })?;
        Ok(Self { ports: Lock::default(), functions })
    }

    /// Returns to the power-on state, with the disks as they were baked.
    pub fn reset(&self, seed: [u8; 32]) {
        *self.ports.lock() = ConfigPorts::default();
        for function in self.functions {
            let mut wired = function.wired.lock();
            with_virtio!(&mut wired.virtio, |function| function.reset());
            match &mut wired.virtio {
                Virtio::Rng(rng) => *rng.device_mut() = Rng::new(ChaCha20::new(seed)),
                Virtio::Disk(disk) => disk.device_mut().disk_mut().revert(),
            }
            (wired.interrupting, wired.complained) = (false, false);
            function.publish(&wired);
        }
    }

    pub fn in_slot(&self, slot: u8) -> Option<&'static Function> {
        self.functions.get(to_usize(slot.checked_sub(slot::RNG)?.into()))
    }

    /// The function whose BAR has `at`, and the offset in it.
    pub fn at(&self, at: GuestPhysAddr) -> Option<(&'static Function, u64)> {
        self.functions.iter().find_map(|function| {
            let [start, size] = function.window.each_ref().map(|word| word.load(Ordering::Relaxed));
            let offset = at.0.wrapping_sub(start);
            (offset < size).then_some((function, offset))
        })
    }
}
