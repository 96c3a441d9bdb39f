//! What one host leaves in RAM for the next, and what an image says of the guests that it can take over.
//! Both are stored formats. Internal to Hardtack's crates.
//!
//! ```text
//! record: header, and frames: the clocks, the uplinks, the time client, and one for each guest
//! guest:  frames: its fingerprint, its RAM, its baked disks' memory, its machine, its NAT flows
//! ```
//!
//! A [frame](hardtack_types::snapshot::Archive::frame) is its length in 32 bits and then its bytes.

use core::ops::Range;
use core::time::Duration;

use hardtack_types::snapshot::{self, Archive, Snapshot};
use hardtack_types::{MIB, PAGE_SIZE, to_usize};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{checksum, limit};

/// Of a record's layout, but for its guests' machines.
pub const VERSION: u64 = 1;
/// Of a guest's machine. That starts with it.
pub const GUEST_VERSION: u32 = 1;

const MAGIC: [u8; 16] = *b"hardtack record\n";
const ROSTER_MAGIC: [u8; 16] = *b"hardtack roster\n";

/// The SHA-256 of a guest's definition and files. Zeros are those of a guest that always restarts.
pub type Fingerprint = [u8; 32];

/// What starts the last page of a sealed image.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Roster {
    magic: [u8; 16],
    /// The oldest and the newest [`VERSION`] that its host reads.
    reads: [U64; 2],
    guests: [Fingerprint; limit::GUESTS],
}

impl Roster {
    /// For an image with these guests.
    pub fn new(fingerprints: impl Iterator<Item = Fingerprint>) -> Self {
        let mut guests = [Fingerprint::default(); _];
        guests.iter_mut().zip(fingerprints).for_each(|(to, from)| *to = from);
        Self { magic: ROSTER_MAGIC, reads: [VERSION.into(); 2], guests }
    }

    /// That of the image which `bytes` end, if that reads the records that this host writes.
    pub fn ending(bytes: &[u8]) -> Option<&Self> {
        let page = bytes.get(bytes.len().checked_sub(to_usize(PAGE_SIZE))?..)?;
        let (roster @ Self { magic, reads: [oldest, newest], .. }, _) =
            Self::ref_from_prefix(page).ok()?;
        (*magic == ROSTER_MAGIC && (oldest.get()..=newest.get()).contains(&VERSION))
            .then_some(roster)
    }

    /// The fingerprint of guest `index`, unless that always restarts.
    pub fn get(&self, index: usize) -> Option<&Fingerprint> {
        self.guests.get(index).filter(|&it| *it != Fingerprint::default())
    }

    /// Whether the `next` image has guest `index` unchanged.
    pub fn is_kept_by(&self, index: usize, next: &Self) -> bool {
        self.get(index).is_some_and(|own| next.guests.contains(own))
    }
}

/// The most bytes that the record of so many guests takes. NAT's flows are under 2 MiB in all, and each
/// guest's vCPUs, flash and console likewise.
pub fn room(guests: usize) -> u64 {
    (guests as u64).saturating_add(1).saturating_mul(2 * MIB)
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    magic: [u8; 16],
    version: U64,
    /// Of the frames.
    len: U64,
    checksum: U64,
}

/// The machine's time, which goes on unbroken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clocks {
    /// The TSC's frequency.
    pub tsc_hz: u64,
    /// What the TSC read when the first host's clock began.
    pub origin: u64,
    /// The APIC timer's frequency, or zero if it has not been measured.
    pub apic_hz: u64,
    /// The time since 1970 at which that clock began, by the RTC.
    pub date: Duration,
}

hardtack_types::snapshot!(Clocks { tsc_hz, origin, apic_hz, date });

/// Saves a part of a record.
pub type Part<'a> = &'a mut dyn FnMut(&mut Archive);

/// Writes a record at the start of `room`. `guests` calls [`save_guest`] for each.
pub fn write<'a>(
    room: &'a mut [u8],
    mut clocks: Clocks,
    [uplinks, time, guests]: [Part; 3],
) -> Option<&'a [u8]> {
    let (head, body) = room.split_at_mut_checked(size_of::<Header>())?;
    let len = snapshot::save(body, &mut |archive| {
        archive.frame(&mut |it| clocks.visit(it));
        archive.frame(uplinks);
        archive.frame(time);
        guests(archive);
    })?;
    let sum = checksum(body.get(..len)?).into();
    Header { magic: MAGIC, version: VERSION.into(), len: (len as u64).into(), checksum: sum }
        .write_to(head)
        .ok()?;
    room.get(..size_of::<Header>().checked_add(len)?)
}

/// Adds a guest's frame. The `memory` is its RAM and then its baked disks'.
pub fn save_guest(
    archive: &mut Archive,
    mut fingerprint: Fingerprint,
    mut memory: [&mut dyn Iterator<Item = Range<u64>>; 2],
    [machine, flows]: [Part; 2],
) {
    archive.frame(&mut |archive| {
        archive.frame(&mut |it| it.bytes(&mut fingerprint));
        for runs in &mut memory {
            archive.frame(&mut |it| runs.for_each(|run| (run.start, run.end).visit(it)));
        }
        archive.frame(machine);
        archive.frame(flows);
    });
}

/// A record whose checksum holds.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// The machine's time.
    pub clocks: Clocks,
    /// For the network service.
    pub uplinks: &'a [u8],
    /// Likewise.
    pub time: &'a [u8],
    frames: &'a [u8],
}

/// One guest of a [`Record`].
#[derive(Clone, Copy)]
pub struct SavedGuest<'a> {
    /// Which guest it is.
    pub fingerprint: &'a Fingerprint,
    ram: &'a [u8],
    overlays: &'a [u8],
    /// Its vCPUs and devices.
    pub machine: &'a [u8],
    /// What the network service knows of it.
    pub flows: &'a [u8],
}

impl<'a> Record<'a> {
    /// Reads the record whose first `len` bytes `memory` gives.
    pub fn read(memory: impl Fn(usize) -> Option<&'a [u8]>) -> Option<Self> {
        let header = Header::ref_from_bytes(memory(size_of::<Header>())?).ok()?;
        let len = Some(header.len.get()).filter(|&len| len <= room(limit::GUESTS))?;
        (header.magic == MAGIC && header.version == VERSION).then_some(())?;
        let frames =
            memory(size_of::<Header>().checked_add(to_usize(len))?)?.get(size_of::<Header>()..)?;
        let (mut parts, mut clocks) = (snapshot::frames(frames), Clocks::default());
        let is_sound = header.checksum == checksum(frames)
            && snapshot::restore(parts.next()?, &mut |it| clocks.visit(it))
            && clocks.tsc_hz != 0;
        is_sound.then_some(Self { clocks, uplinks: parts.next()?, time: parts.next()?, frames })
    }

    /// Its guests.
    pub fn guests(&self) -> impl Iterator<Item = SavedGuest<'a>> + use<'a> {
        snapshot::frames(self.frames).skip(3).take(limit::GUESTS).filter_map(|guest| {
            let mut parts = snapshot::frames(guest);
            let (fingerprint, ram, overlays) =
                (parts.next()?.try_into().ok()?, parts.next()?, parts.next()?);
            Some(SavedGuest {
                fingerprint,
                ram,
                overlays,
                machine: parts.next()?,
                flows: parts.next()?,
            })
        })
    }
}

fn runs(bytes: &[u8]) -> impl Iterator<Item = Range<u64>> {
    let runs = <[[U64; 2]]>::ref_from_bytes(bytes).unwrap_or_default();
    runs.iter().map(|[start, end]| start.get()..end.get())
}

impl<'a> SavedGuest<'a> {
    /// The host's addresses of its RAM, in the order of the guest's.
    pub fn ram(&self) -> impl Iterator<Item = Range<u64>> + use<'a> {
        runs(self.ram)
    }

    /// Those of its baked disks' memory.
    pub fn overlays(&self) -> impl Iterator<Item = Range<u64>> + use<'a> {
        runs(self.overlays)
    }
}
