//! What a machine must have to run an image.

use std::collections::BTreeMap;

use hardtack_manifest::file::PayloadFile;
use hardtack_manifest::network::{Plan, Trailer};
use hardtack_manifest::trailer::{NewPartition, PciItem, Selector};
use hardtack_manifest::{CHUNK, Cores, DiskRole, Guest, Target, limit, slots, state};
use hardtack_placement::{HostCpu, MAX_CPUS, Placement, Request, place};
use hardtack_types::MIB;
use zerocopy::{FromBytes, FromZeros, TryFromBytes};

use crate::config::host_build::{BACKENDS, DISK_DRIVERS, NIC_DRIVERS};

/// RAM for the firmware, the host, and the waste of aligning to large pages.
const SPARE_MEMORY: u64 = 256 * MIB;
/// The bytes at the end of a partition that is filled from an image, where the host records the
/// fill.
pub(crate) const FILL_RECORD: u64 = 4096;

/// What a machine must have to run an image.
#[non_exhaustive]
pub struct Needs {
    /// The virtualization extensions of which the machine must have one, as the key `backends`
    /// names them.
    pub backends: Vec<&'static str>,
    /// Bytes of RAM, with room for its firmware and for the image.
    pub memory: u64,
    /// Whether guests may take turns on a core.
    pub cores: Cores,
    /// The guests.
    pub guests: Vec<Guest>,
    /// The networks. Each of their uplinks needs a NIC.
    pub networks: Option<Box<Plan>>,
    /// The networks' settings that the plan has no field for. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub network_trailer: Trailer,
    /// For each uplink whose NIC a guest drives: that NIC, and the guest's name.
    /// Internal to Hardtack's crates.
    #[doc(hidden)]
    pub driven_nics: BTreeMap<usize, (Selector, String)>,
    /// The drivers that the host has for NICs, as the key `drivers` names them.
    pub nic_drivers: Vec<&'static str>,
    /// The partitions and whole disks that the machine must have.
    pub storage: Vec<Storage>,
    /// The drivers that the host has for disks.
    pub disk_drivers: Vec<&'static str>,
    /// Whether it must have VT-d or AMD-Vi.
    pub iommu: bool,
    /// The PCI functions that it must have, as `pci` spells them, each with its guest's name.
    pub pci: Vec<(String, String)>,
    /// The names of the guests that ask for direct interrupts.
    pub direct_interrupts: Vec<String>,
}

/// A partition or a whole disk of the machine's.
#[non_exhaustive]
pub struct Storage {
    /// The partition or disk.
    pub target: Target,
    /// The names of the guests that use it. The host's own partition has none.
    pub guests: Vec<String>,
    /// The size that it needs to be filled from its image, or zero if it has none.
    pub len: u64,
    /// How the host creates it, if it does where it is missing.
    pub creation: Option<Creation>,
}

/// How the host creates a partition.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Creation {
    /// Its size in bytes, or `None` for the rest of a disk.
    pub size: Option<u64>,
    /// The partition that must be on another disk, if it names one.
    pub apart_from: Option<Target>,
}

impl Needs {
    /// The needs of an image of `len` bytes. `features` are its host's, or `None` to assume all.
    pub(crate) fn of(payload: &PayloadFile, len: u64, features: Option<&[&str]>) -> Self {
        let guests = Vec::from_iter(payload.manifest().guests());
        let used = guests.iter().map(Self::ram_of).sum::<u64>() + len;
        let built = |kind: &[(&'static str, &str)]| {
            let has = |feature| features.is_none_or(|features| features.contains(&feature));
            kind.iter().filter(|(_, feature)| has(*feature)).map(|&(name, _)| name).collect()
        };
        let (networks, trailer) = networks(payload).unzip();
        let trailer = trailer.unwrap_or(Trailer::ABSENT);
        let settings = settings(payload).unwrap_or_else(FromZeros::new_zeroed);
        let items = settings.pci;
        let direct = guests
            .iter()
            .zip(0..)
            .filter(|(_, it)| settings.direct_interrupts.get() >> it & 1 != 0);
        let name = |item: &PciItem| Some(guests.get(usize::from(item.guest))?.name.to_string());
        let driven_nics = BTreeMap::from_iter((0..limit::NETWORKS).filter_map(|uplink| {
            let item = items.iter().find(|it| Some(it.guest) == trailer.driver_guest(uplink))?;
            Some((uplink, (item.selector, name(item)?)))
        }));
        let is_for_uplink = |item: &&PciItem| {
            (0..limit::NETWORKS).any(|uplink| trailer.driver_guest(uplink) == Some(item.guest))
        };
        let pci = items.iter().filter(|item| !is_for_uplink(item));
        let pci = pci.filter_map(|item| Some((item.selector.to_string(), name(item)?))).collect();
        Self {
            backends: built(BACKENDS),
            // Page tables and overlay indices grow with what they describe.
            memory: (used + used / 32 + SPARE_MEMORY).next_multiple_of(2 * MIB),
            cores: payload.manifest().host().cores,
            networks,
            network_trailer: trailer,
            driven_nics,
            nic_drivers: built(NIC_DRIVERS),
            storage: storage(&guests, &settings.new_partitions),
            disk_drivers: built(DISK_DRIVERS),
            iommu: payload.manifest().needs_iommu() || !items.is_empty(),
            pci,
            direct_interrupts: direct.map(|(guest, _): (_, u8)| guest.name.to_string()).collect(),
            guests,
        }
    }

    pub(crate) fn ram_of(guest: &Guest) -> u64 {
        guest.memory_with_rom() + guest.disks.iter().map(|disk| disk.overlay).sum::<u64>()
    }

    /// Checks that the host could place the guests on a machine. `cores` gives the core of each of
    /// its CPUs, in order. The error is the message that the host would print.
    pub fn place(&self, cores: impl IntoIterator<Item = u32>) -> Result<(), String> {
        self.placement(cores).map(drop)
    }

    fn placement(&self, cores: impl IntoIterator<Item = u32>) -> Result<Placement, String> {
        let cpus = cores.into_iter().map(|core| HostCpu { core, ..HostCpu::default() });
        let guests = self.guests.iter();
        let requests = guests.map(|g| Request { name: &g.name, vcpus: g.cpus, pin: &g.pin });
        let placed = place(&Vec::from_iter(cpus), self.cores, &Vec::from_iter(requests));
        placed.map_err(|refusal| refusal.to_string())
    }

    /// The fewest cores that can run the guests, if each core has this many `threads`. The services
    /// share none with a guest that asks for direct interrupts.
    pub fn fewest_cores(&self, threads: usize) -> Option<usize> {
        self.cores_for(threads, &self.direct_interrupts)
    }

    /// The same, if guests do without direct interrupts.
    pub(crate) fn least_cores(&self, threads: usize) -> Option<usize> {
        self.cores_for(threads, &[])
    }

    fn cores_for(&self, threads: usize, direct: &[String]) -> Option<usize> {
        // Firmware lists the first thread of every core before any second one.
        let place = |cores| self.placement((0..threads).flat_map(|_| (0..).take(cores)));
        let is_direct = |guest: &Guest| direct.iter().any(|it| *it == *guest.name);
        let fits = |cores| {
            place(cores).is_ok_and(|Placement { guests, io }| {
                !self
                    .guests
                    .iter()
                    .zip(guests)
                    .any(|(it, at)| is_direct(it) && at.cpus.contains(&io))
            })
        };
        let counts = Vec::from_iter(1..=MAX_CPUS / threads.max(1));
        counts.get(counts.partition_point(|&cores| !fits(cores))).copied()
    }
}

fn settings(payload: &PayloadFile) -> Option<hardtack_manifest::trailer::Trailer> {
    let mut bytes = payload.small_section(payload.manifest().trailer()?).ok()?;
    bytes.resize(CHUNK, 0);
    let (trailer, _) = hardtack_manifest::trailer::Trailer::try_ref_from_prefix(&bytes).ok()?;
    Some(*trailer)
}

fn networks(payload: &PayloadFile) -> Option<(Box<Plan>, Trailer)> {
    let mut chunk = payload.small_section(payload.manifest().host().networks?).ok()?;
    // The host reads a whole chunk, so a section without a trailer has one of zeros.
    chunk.resize(CHUNK, 0);
    let (plan, rest) = Plan::try_ref_from_prefix(&chunk).ok()?;
    Some((Box::new(*plan), Trailer::read_from_prefix(rest).ok()?.0))
}

fn storage(guests: &[Guest], new: &[NewPartition]) -> Vec<Storage> {
    let target_at = |place: [u8; 2]| {
        let [guest, disk] = place.map(usize::from);
        guests.get(guest)?.disks.get(disk)?.target
    };
    let creation = |target| {
        let found = new.iter().find(|it| target_at(it.place) == Some(target))?;
        let apart_from = target_at(found.apart_from).filter(|&other| other != target);
        Some(Creation { size: (!found.takes_rest).then(|| found.size.get()), apart_from })
    };
    let mut all = BTreeMap::new();
    for (guest, disk) in guests.iter().flat_map(|g| g.disks.iter().map(move |disk| (g, disk))) {
        let Some(target) = disk.target else { continue };
        let len = match guest.role_of(disk) {
            // A label, and two copies with a header each.
            DiskRole::Variables => FILL_RECORD + 2 * (FILL_RECORD + disk.len),
            _ if disk.len == 0 => 0,
            _ => disk.len + FILL_RECORD,
        };
        let new = Storage { target, guests: Vec::new(), len, creation: creation(target) };
        all.entry(target.to_string()).or_insert(new).guests.push(guest.name.to_string());
    }
    let own = [(state::PLACE, state::target()), (slots::PLACE, slots::target())].map(
        |(place, target)| {
            let (size, target) = (new.iter().find(|it| it.place == place)?.size.get(), target?);
            let guests = all.remove(&target.to_string()).map_or(Vec::new(), |it| it.guests);
            let creation = Some(Creation { size: Some(size), apart_from: None });
            Some(Storage { target, guests, len: 0, creation })
        },
    );
    own.into_iter().flatten().chain(all.into_values()).collect()
}
