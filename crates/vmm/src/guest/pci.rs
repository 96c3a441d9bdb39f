//! A guest's PCI bus: its functions, each behind its own lock, and the routes to them.

use core::fmt::Write;
use core::sync::atomic::{AtomicU64, Ordering};

use hardtack_manifest::layout::slot;
use hardtack_manifest::limit;
use hardtack_mmu::{Arena, GuestMemory};
use hardtack_sync::Lock;
use hardtack_types::{GuestPhysAddr, Width};
use hardtack_vdev::disk::{self, BakedDisk};
use hardtack_vdev::msi::Msi;
use hardtack_vdev::pci::ConfigPorts;
use hardtack_vdev::virtio::{Blk, ChaCha20, Device, Net, RemoteBlk, Rng, VirtioPci};

use super::{BuildError, Lease, Leases, Nic, Nics};

const _: () = assert!(slot::FIRST_DISK as usize + limit::DISKS <= slot::FIRST_NIC as usize);
const _: () = assert!(slot::FIRST_NIC as usize + limit::NICS <= slot::WATCHDOG as usize);

#[expect(clippy::large_enum_variant, reason = "there is no heap")]
pub(crate) enum Virtio {
    Rng(VirtioPci<Rng<ChaCha20>>),
    Disk(VirtioPci<Blk<BakedDisk<'static>>>),
    Leased(VirtioPci<RemoteBlk<Lease>>),
    Net(VirtioPci<Net<Nic>>),
}

/// Evaluates `$body` with `$function` bound to whichever kind of function `$virtio` is.
macro_rules! with_virtio {
    ($virtio:expr, |$function:ident| $body:expr) => {
        match $virtio {
            $crate::guest::pci::Virtio::Rng($function) => $body,
            $crate::guest::pci::Virtio::Disk($function) => $body,
            $crate::guest::pci::Virtio::Leased($function) => $body,
            $crate::guest::pci::Virtio::Net($function) => $body,
        }
    };
}
pub(crate) use with_virtio;

/// Not generic, so that the backends share one copy of the devices' code.
type Post<'a> = &'a mut dyn FnMut(Msi);

impl Virtio {
    /// Gives it a slice of time. A NIC gets two, so that neither direction waits for the other.
    #[inline(never)]
    pub fn serve(&mut self, memory: &GuestMemory, mut send: Post) {
        for _ in 0..if matches!(self, Self::Net(_)) { 2 } else { 1 } {
            let _caller_asks =
                with_virtio!(&mut *self, |function| function.serve(memory, &mut send));
        }
    }

    #[inline(never)]
    pub fn write_bar(&mut self, offset: u64, width: Width, value: u64, mut send: Post) {
        with_virtio!(self, |function| function.write_bar(offset, width, value, &mut send));
    }

    #[inline(never)]
    pub fn write_config(&mut self, register: u16, width: Width, value: u64, mut send: Post) {
        with_virtio!(self, |function| function.write_config(register, width, value, &mut send));
    }
}

pub(crate) struct Wired {
    pub virtio: Virtio,
    /// The level that the chipset last heard.
    pub interrupting: bool,
    /// The operator has heard of a failure in this boot.
    pub(super) complained: bool,
}

impl Wired {
    /// Makes a disk of the machine's drop its requests, and returns whether all have ended.
    pub(super) fn drain(&mut self) -> bool {
        let Virtio::Leased(function) = &mut self.virtio else { return true };
        function.reset();
        function.device_mut().has_let_go()
    }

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
    /// The entropy device, the disks and the NICs.
    functions: &'static [Function],
}

pub(super) fn disk_memory(disk: &hardtack_manifest::Disk) -> u64 {
    BakedDisk::memory_needed(disk.overlay)
}

fn new_disk(
    arena: &mut Arena,
    payload: &'static [u8],
    disk: &hardtack_manifest::Disk,
    lease: Option<Lease>,
    slot: u8,
) -> Result<Virtio, BuildError> {
    if let Some((lease, target)) = lease.zip(disk.target) {
        let (shape, limits, serial) = (lease.shape, lease.limits, target.name().as_bytes());
        let disk = RemoteBlk::new(lease, shape, limits, serial);
        return Ok(Virtio::Leased(VirtioPci::new(slot, disk)));
    }
    let section = super::section(payload, disk.section).map_err(BuildError::Payload)?;
    let memory = arena.pages(disk_memory(disk))?;
    let disk = BakedDisk::new(section, disk.read_only, disk.overlay, memory);
    let mut serial = heapless::String::<20>::new();
    let _fits = write!(serial, "disk{}", slot.wrapping_sub(slot::FIRST_DISK));
    let disk = Blk::new(disk.map_err(|_| BuildError::OutOfMemory)?, &serial);
    Ok(Virtio::Disk(VirtioPci::new(slot, disk)))
}

impl Pci {
    pub fn new(
        arena: &mut Arena,
        config: &hardtack_manifest::Guest,
        payload: &'static [u8],
        nics: Nics,
        mut leases: Leases,
    ) -> Result<Self, BuildError> {
        let count = config.disks.len().saturating_add(nics.len()).saturating_add(1);
        let mut disks = config.disks.iter().enumerate().zip(slot::FIRST_DISK..slot::FIRST_NIC);
        let mut nics = nics.into_iter().zip(slot::FIRST_NIC..slot::COUNT);
        let functions = arena.slice(count, |arena, index| {
            let (slot, virtio) = if index == 0 {
                let rng = Rng::new(ChaCha20::new([0; 32]));
                (slot::RNG, Virtio::Rng(VirtioPci::new(slot::RNG, rng)))
            } else if let Some(((number, disk), slot)) = disks.next() {
                let lease = leases.get_mut(number).and_then(Option::take);
                (slot, new_disk(arena, payload, disk, lease, slot)?)
            } else {
                let (nic, slot) = nics.next().ok_or(BuildError::OutOfMemory)?;
                (slot, Virtio::Net(VirtioPci::new(slot, nic.into_device())))
            };
            let wired = Lock::new(Wired { virtio, interrupting: false, complained: false });
            Ok::<_, BuildError>(Function { slot, wired, window: Default::default() })
        })?;
        Ok(Self { ports: Lock::default(), functions })
    }

    /// Returns to the power-on state, with the disks as they were baked but for those that keep
    /// their changes.
    pub fn reset(&self, seed: [u8; 32], disks: &[hardtack_manifest::Disk]) {
        *self.ports.lock() = ConfigPorts::default();
        for function in self.functions {
            let mut wired = function.wired.lock();
            with_virtio!(&mut wired.virtio, |function| function.reset());
            let disk = disks.get(usize::from(function.slot.wrapping_sub(slot::FIRST_DISK)));
            match &mut wired.virtio {
                Virtio::Rng(rng) => *rng.device_mut() = Rng::new(ChaCha20::new(seed)),
                Virtio::Disk(_) if disk.is_some_and(|disk| disk.keep_changes) => {}
                Virtio::Disk(disk) => disk.device_mut().disk_mut().revert(),
                Virtio::Leased(_) => {}
                Virtio::Net(nic) => nic.device_mut().wire_mut().note_boot(),
            }
            (wired.interrupting, wired.complained) = (false, false);
            function.publish(&wired);
        }
    }

    pub fn in_slot(&self, slot: u8) -> Option<&'static Function> {
        self.functions.iter().find(|function| function.slot == slot)
    }

    pub fn disks(&self) -> impl Iterator<Item = &'static Function> + use<> {
        let slots = slot::FIRST_DISK..slot::FIRST_NIC;
        self.functions.iter().filter(move |function| slots.contains(&function.slot))
    }

    pub fn nics(&self) -> impl Iterator<Item = &'static Function> + use<> {
        self.functions.iter().filter(|function| function.slot >= slot::FIRST_NIC)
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
