//! One guest's description: plain data that borrows nothing, so it can move into the guest's own
//! address space.

use core::ops::Range;

use hardtack_types::GuestPhysAddr;
use heapless::{String, Vec};

use crate::layout::{self, LOW_RAM_LIMIT, RAM_GRANULE, rom};
use crate::spec::{DiskRecord, GuestRecord, SegmentRecord, setting};
use crate::{Extent, IdentityAt, Supervision, Target, limit};

/// A guest's name. It is never empty.
pub type Name = String<{ limit::NAME }>;

setting! {
    /// When a guest that stopped is booted again.
    Restart {
        /// After its own reboot or a crash.
        #[default]
        OnFailure = 0,
        /// After its own power-off too.
        Always = 1,
        /// Not at all.
        Never = 2,
    }
}

setting! {
    /// Who in a guest may call the appliance's hypercalls.
    Hypercalls {
        /// Nobody.
        #[default]
        Off = 0,
        /// Ring 0.
        Kernel = 1,
        /// Any ring.
        User = 2,
    }
}

/// A guest, as the appliance file describes it and the builder laid it out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Guest {
    /// What the console calls it.
    pub name: Name,
    /// Bytes of RAM: a multiple of [`RAM_GRANULE`], up to [`limit::MEMORY`].
    pub memory: u64,
    /// Virtual CPUs: from 1 to [`limit::CPUS`].
    pub cpus: u8,
    /// When to boot it again.
    pub restart: Restart,
    /// The policy for starting and restarting it.
    pub supervision: Supervision,
    /// Who may make hypercalls.
    pub hypercalls: Hypercalls,
    /// The host CPU of each virtual CPU, or empty to let the host choose.
    pub pin: Vec<u16, { limit::CPUS }>,
    /// What to unpack into cleared RAM at each boot. No two overlap.
    pub segments: Vec<Segment, { limit::SEGMENTS }>,
    /// Its disks, in slot order.
    pub disks: Vec<Disk, { limit::DISKS }>,
    /// The address and length of the fresh random bytes that it gets at each boot, after the
    /// segments: at most [`limit::SEED`].
    pub seed: Option<(GuestPhysAddr, usize)>,
    /// Where to write its UUID and instance ID, after the segments.
    pub identity_at: IdentityAt,
    /// How its first CPU starts.
    pub entry: Entry,
}

/// Bytes to put in a guest's RAM before it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Where the section's first byte goes.
    pub at: GuestPhysAddr,
    /// The bytes.
    pub section: Extent,
}

/// A disk baked into the image, or one on the machine's own storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Disk {
    /// Where it is on the machine, unless it is baked.
    pub target: Option<Target>,
    /// With a target: the checksum of the guest's kernel file.
    pub kernel: u64,
    /// Its content, or the initial content of its target, which may be empty.
    pub section: Extent,
    /// Its size in bytes, which is the section's: a multiple of [`Disk::SECTOR`].
    pub len: u64,
    /// Whether the guest's writes are refused.
    pub read_only: bool,
    /// The bytes of RAM that the guest's writes may take: a multiple of [`CHUNK`](crate::CHUNK),
    /// and zero if it is read-only.
    pub overlay: u64,
    /// Whether those writes outlast a restart of the guest.
    pub keep_changes: bool,
}

impl Disk {
    /// Bytes in a sector.
    pub const SECTOR: u64 = 512;
}

/// The first CPU's registers: flat 32-bit protected mode with paging and interrupts off, as the
/// bzImage, PVH and Multiboot protocols all ask. Registers not named here are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    /// The first instruction.
    pub eip: u32,
    /// Multiboot's magic number.
    pub eax: u32,
    /// The PVH or Multiboot information.
    pub ebx: u32,
    /// A bzImage's `boot_params`.
    pub esi: u32,
    /// A GDT in the guest's RAM with flat segments at the two selectors.
    pub gdt_base: u32,
    /// That GDT's limit.
    pub gdt_limit: u16,
}

impl Entry {
    /// The selector in CS.
    pub const CODE_SELECTOR: u16 = 0x10;
    /// The selector in DS, ES, FS, GS and SS.
    pub const DATA_SELECTOR: u16 = 0x18;
    /// As `eip`, it starts the CPU as after a reset instead, in real mode.
    /// Internal to Hardtack's crates.
    #[doc(hidden)]
    pub const RESET_VECTOR: u32 = 0xffff_fff0;
}

/// The kind of a guest's firmware. Internal to Hardtack's crates.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Firmware {
    /// It is only in the ROM.
    Uefi,
    /// A segment has a copy of it in RAM, below 1 MiB.
    Bios,
}

/// What a disk is to its guest. Internal to Hardtack's crates.
///
/// Only a guest with firmware has any but the first. It has no kernel, so its disks' `kernel`
/// fields hold these.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskRole {
    /// A virtio-blk device.
    Block = 0,
    /// A CD-ROM drive.
    CdRom = 1,
    /// No device: it keeps the contents of the guest's flash, and has that length.
    Variables = 2,
}

impl Guest {
    /// Its firmware, if it starts at the reset vector. Internal to Hardtack's crates.
    #[doc(hidden)]
    #[inline]
    pub fn firmware(&self) -> Option<Firmware> {
        let has_copy = self.segments.iter().any(|segment| segment.at.0 < LOW_RAM_LIMIT);
        let kind = if has_copy { Firmware::Bios } else { Firmware::Uefi };
        (self.entry.eip == Entry::RESET_VECTOR).then_some(kind)
    }

    /// The segment with the first contents of its flash, which lies before the firmware's code.
    /// Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn flash(&self) -> Option<&Segment> {
        match (self.firmware(), &self.segments[..]) {
            (Some(Firmware::Uefi), [_tables, flash, _code]) => Some(flash),
            _ => None,
        }
    }

    /// Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn role_of(&self, disk: &Disk) -> DiskRole {
        let is_role = |role: &DiskRole| self.firmware().is_some() && disk.kernel == *role as u64;
        [DiskRole::CdRom, DiskRole::Variables].into_iter().find(is_role).unwrap_or(DiskRole::Block)
    }

    /// Its RAM and its ROM, in rising order. Some may be empty. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn memory_ranges(&self) -> [Range<u64>; 3] {
        let [low, high] = layout::ram(self.memory);
        [low, self.firmware().map_or(0..0, |_| rom::RANGE), high]
    }

    /// The bytes of those ranges. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn memory_with_rom(&self) -> u64 {
        self.memory_ranges().into_iter().map(|range| range.end.saturating_sub(range.start)).sum()
    }

    /// The sections that this guest needs. Others may share them, and one may come twice.
    pub fn sections(&self) -> impl Iterator<Item = Extent> {
        let segments = self.segments.iter().map(|segment| segment.section);
        segments.chain(self.disks.iter().map(|disk| disk.section))
    }

    pub(crate) fn decode(record: &GuestRecord) -> Option<Self> {
        let seed = (GuestPhysAddr(record.seed_at.get()), record.seed_len.into());
        let [uuid, instance] =
            record.identity_at.map(|at| (at != 0).then_some(GuestPhysAddr(at.get().into())));
        // Each list has the same capacity as its record's, so collecting cannot overflow.
        let guest = Self {
            name: str::from_utf8(record.name.checked()?).ok()?.try_into().ok()?,
            memory: record.memory.get(),
            cpus: record.cpus,
            restart: Restart::decode(record.restart)?,
            supervision: Supervision::decode(&record.supervision)?,
            hypercalls: Hypercalls::decode(record.hypercalls)?,
            pin: record.pin.checked()?.iter().map(|cpu| cpu.get()).collect(),
            segments: record.segments.checked()?.iter().map(Segment::decode).collect(),
            disks: record.disks.checked()?.iter().map(Disk::decode).collect(),
            seed: (record.seed_len != 0).then_some(seed),
            identity_at: IdentityAt { uuid, instance },
            entry: Entry {
                eip: record.eip.get(),
                eax: record.eax.get(),
                ebx: record.ebx.get(),
                esi: record.esi.get(),
                gdt_base: record.gdt_base.get(),
                gdt_limit: record.gdt_limit.get(),
            },
        };
        guest.is_within_limits().then_some(guest)
    }

    fn is_within_limits(&self) -> bool {
        let cpus = usize::from(self.cpus);
        !self.name.is_empty()
            && (RAM_GRANULE..=limit::MEMORY).contains(&self.memory)
            && self.memory.is_multiple_of(RAM_GRANULE)
            && (1..=limit::CPUS).contains(&cpus)
            && (self.pin.is_empty() || self.pin.len() == cpus)
            && self.seed.is_none_or(|(_, len)| len <= limit::SEED)
            && self.disks.iter().all(|disk| disk.len.max(disk.overlay) <= limit::DISK_SIZE)
    }
}

impl Segment {
    fn decode(record: &SegmentRecord) -> Self {
        Self { at: GuestPhysAddr(record.at.get()), section: Extent::decode(&record.section) }
    }
}

impl Disk {
    fn decode(record: &DiskRecord) -> Self {
        Self {
            section: Extent::decode(&record.section),
            target: record.target.non_empty(),
            kernel: record.kernel.get(),
            len: record.len.get(),
            read_only: record.read_only != 0,
            overlay: record.overlay.get(),
            keep_changes: record.keep_changes != 0,
        }
    }
}
