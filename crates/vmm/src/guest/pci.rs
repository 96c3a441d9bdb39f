//! A guest's PCI bus: its functions, each behind its own lock, and the routes to them.

use core::fmt::Write;
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering};

use hardtack_manifest::layout::slot;
use hardtack_manifest::limit;
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_sync::Lock;
use hardtack_types::{GuestPhysAddr, Random};
use hardtack_vdev::disk::{self, BakedDisk};
use hardtack_vdev::pci::ConfigPorts;
use hardtack_vdev::virtio::{Blk, Device, RemoteBlk, Rng};

use super::virtio::{Kind, Virtio, place};
use super::{BuildError, Lease, Leases, Nics};

const DISKS: Range<u8> = slot::FIRST_DISK..slot::FIRST_NIC;
const NICS: Range<u8> = slot::FIRST_NIC..slot::FIRST_OUTSIDE;
const _: () = assert!(DISKS.start as usize + limit::DISKS <= DISKS.end as usize);
const _: () = assert!(NICS.start as usize + limit::NICS <= NICS.end as usize);

pub(crate) struct Wired {
    pub virtio: &'static mut dyn Virtio,
    /// The level that the chipset last heard.
    pub interrupting: bool,
    /// The operator has heard of a failure in this boot.
    pub(super) complained: bool,
}

impl Wired {
    /// Makes a disk of the machine's drop its requests, and returns whether all have ended.
    pub(super) fn drain(&mut self) -> bool {
        if matches!(self.virtio.kind(), Kind::Leased(_)) {
            self.virtio.reset();
        }
        let Kind::Leased(disk) = self.virtio.kind() else { return true };
        disk.has_let_go()
    }

    /// The first failure of this boot that the operator should know of.
    pub fn complaint(&mut self) -> Option<disk::Error> {
        let Kind::Disk(disk) = self.virtio.kind() else { return None };
        let error = disk.take_error()?;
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
        let window = wired.virtio.window().unwrap_or(0..0);
        let [start, size] = &self.window;
        start.store(window.start, Ordering::Relaxed);
        size.store(window.end.wrapping_sub(window.start), Ordering::Relaxed);
    }
}

pub(crate) struct Pci {
    pub ports: Lock<ConfigPorts>,
    /// The entropy device, the disks, the NICs and the appliance's own.
    functions: &'static [Function],
}

pub(super) fn disk_memory(disk: &hardtack_manifest::Disk) -> u64 {
    BakedDisk::memory_needed(disk.overlay)
}

fn leased_disk(
    arena: &mut Arena,
    slot: u8,
    lease: Lease,
    serial: &str,
) -> Result<&'static mut dyn Virtio, OutOfMemory> {
    let (shape, limits) = (lease.shape, lease.limits);
    let disk = RemoteBlk::new(lease, shape, limits, serial.as_bytes());
    place(arena, slot, disk, |disk| Kind::Leased(disk))
}

fn baked_disk(
    arena: &mut Arena,
    slot: u8,
    disk: &hardtack_manifest::Disk,
    payload: &'static [u8],
) -> Result<&'static mut dyn Virtio, BuildError> {
    let section = super::section(payload, disk.section).map_err(BuildError::Payload)?;
    let memory = arena.pages(disk_memory(disk))?;
    let disk = BakedDisk::new(section, disk.read_only, disk.overlay, memory);
    let mut serial = heapless::String::<20>::new();
    let _fits = write!(serial, "disk{}", slot.wrapping_sub(slot::FIRST_DISK));
    let disk = Blk::new(disk.map_err(|_| BuildError::OutOfMemory)?, &serial);
    Ok(place(arena, slot, disk, |disk| Kind::Disk(disk))?)
}

impl Pci {
    /// The builder refuses a host whose features leave out a device that a guest has.
    pub fn new(
        arena: &mut Arena,
        config: &hardtack_manifest::Guest,
        payload: &'static [u8],
        (nics, leases): (Nics, Leases),
        outside: impl IntoIterator<Item = &'static mut dyn Virtio>,
    ) -> Result<Self, BuildError> {
        let mut all = heapless::Vec::<_, { slot::COUNT as usize }>::new();
        let mut add = |slot, virtio| all.push((slot, virtio)).map_err(|_| OutOfMemory);
        let rng = Rng::new(Random::new([0; 32]));
        add(slot::RNG, place(arena, slot::RNG, rng, |rng| Kind::Rng(rng))?)?;
        for ((disk, lease), slot) in config.disks.iter().zip(leases).zip(DISKS) {
            match (disk.target, lease) {
                (Some(target), Some(lease)) if cfg!(feature = "storage") => {
                    add(slot, leased_disk(arena, slot, lease, target.name())?)?;
                }
                (None, _) if cfg!(feature = "baked-disks") => {
                    add(slot, baked_disk(arena, slot, disk, payload)?)?;
                }
                // A guest that has no lease for its partition never starts.
                _ => {}
            }
        }
        if cfg!(feature = "network") {
            for (nic, slot) in nics.into_iter().zip(NICS) {
                add(slot, place(arena, slot, nic.into_device(), |nic| Kind::Net(nic))?)?;
            }
        }
        for (virtio, slot) in outside.into_iter().zip(slot::FIRST_OUTSIDE..slot::WATCHDOG) {
            add(slot, virtio)?;
        }

        let (count, mut all) = (all.len(), all.into_iter());
        let functions = arena.slice(count, |_, _| {
            let (slot, virtio) = all.next().ok_or(OutOfMemory)?;
            let wired = Lock::new(Wired { virtio, interrupting: false, complained: false });
            Ok::<_, OutOfMemory>(Function { slot, wired, window: Default::default() })
        })?;
        Ok(Self { ports: Lock::default(), functions })
    }

    /// Returns to the power-on state, with the disks as they were baked but for those that keep
    /// their changes.
    pub fn reset(&self, seed: [u8; 32], disks: &[hardtack_manifest::Disk]) {
        *self.ports.lock() = ConfigPorts::default();
        for function in self.functions {
            let mut wired = function.wired.lock();
            wired.virtio.reset();
            let disk = disks.get(usize::from(function.slot.wrapping_sub(slot::FIRST_DISK)));
            match wired.virtio.kind() {
                Kind::Rng(rng) => *rng = Rng::new(Random::new(seed)),
                Kind::Disk(_) if disk.is_some_and(|disk| disk.keep_changes) => {}
                Kind::Disk(disk) => disk.disk_mut().revert(),
                Kind::Net(nic) => nic.wire_mut().note_boot(),
                Kind::Leased(_) | Kind::Outside => {}
            }
            (wired.interrupting, wired.complained) = (false, false);
            function.publish(&wired);
        }
    }

    pub fn in_slot(&self, slot: u8) -> Option<&'static Function> {
        self.functions.iter().find(|function| function.slot == slot)
    }

    /// Those whose slot has its bit in `mask`.
    pub fn in_slots(&self, mask: u32) -> impl Iterator<Item = &'static Function> + use<> {
        self.functions.iter().filter(move |function| mask >> function.slot & 1 != 0)
    }

    pub fn disks(&self) -> impl Iterator<Item = &'static Function> + use<> {
        self.functions.iter().filter(|function| DISKS.contains(&function.slot))
    }

    pub fn nics(&self) -> impl Iterator<Item = &'static Function> + use<> {
        self.functions.iter().filter(|function| NICS.contains(&function.slot))
    }

    /// The function whose BAR has `at`, and the offset in it.
    pub fn at(&self, at: GuestPhysAddr) -> Option<(&'static Function, u64)> {
        self.functions.iter().find_map(|function| {
            let [start, size] = &function.window;
            let offset = at.0.wrapping_sub(start.load(Ordering::Relaxed));
            (offset < size.load(Ordering::Relaxed)).then_some((function, offset))
        })
    }
}
