//! Finding, checking and reading a payload.

use core::ops::Range;

use hardtack_types::{PAGE_SIZE, to_usize};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::spec::{self, Checksummed, ExtentRecord, GuestRecord, Header, HostTrailer};
use crate::{Error, Guest, Host, Part, Section, checksum, limit};

/// Where a section lies in its payload: whole pages, which hold nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Bytes from the start of the payload.
    pub offset: u64,
    /// Bytes as stored.
    pub len: u64,
    pub(crate) checksum: u64,
}

impl Extent {
    /// The section's bytes, as indices into the payload.
    pub fn range(self) -> Range<usize> {
        to_usize(self.offset)..to_usize(self.offset.saturating_add(self.len))
    }

    /// The checksum of those bytes. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn checksum(self) -> u64 {
        self.checksum
    }

    pub(crate) fn decode(record: &ExtentRecord) -> Self {
        Self { offset: record.offset.get(), len: record.len.get(), checksum: record.checksum.get() }
    }
}

/// A payload whose manifest is valid. Its sections may not be: see [`Payload::verify`].
#[derive(Clone, Copy)]
pub struct Payload<'a> {
    /// No more than `len`, and fewer if the payload is truncated.
    bytes: &'a [u8],
    len: u64,
    first_section: usize,
    host: Host,
    needs_iommu: bool,
    tail_len: u32,
    guests: &'a [GuestRecord],
    trailer: Extent,
    log_table: Extent,
    hash: u64,
}

impl<'a> Payload<'a> {
    /// The length of the payload that starts with `first_page`: a whole number of pages.
    pub fn total_len(first_page: &[u8]) -> Result<u64, Error> {
        header(first_page).map(|header| header.payload_len.get())
    }

    /// Reads the manifest of the payload that `bytes` starts with.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let header = header(bytes)?;
        let len = header.payload_len.get();
        let bytes = bytes.get(..to_usize(len)).unwrap_or(bytes);
        Self::decode(header, bytes).ok_or_else(|| diagnose(bytes, len, Part::Manifest))
    }

    fn decode(header: &Header, bytes: &'a [u8]) -> Option<Self> {
        let count = to_usize(header.guests.get().into());
        let first_section = spec::manifest_len(count).filter(|_| count <= limit::GUESTS)?;
        let manifest = bytes.get(size_of::<Checksummed<Header>>()..first_section)?;
        let (guests, rest) = <[GuestRecord]>::ref_from_prefix_with_elems(manifest, count).ok()?;
        let (trailer, _) = HostTrailer::ref_from_prefix(rest).ok()?;
        let valid = checksum(manifest) == header.manifest_checksum.get()
            && guests.iter().all(|record| Guest::decode(record).is_some());
        valid.then_some(Self {
            bytes,
            len: header.payload_len.get(),
            first_section,
            host: Host::decode(&header.host)?,
            needs_iommu: trailer.iommu != 0,
            tail_len: trailer.tail_len.get(),
            guests,
            trailer: Extent::decode(&trailer.section),
            log_table: Extent::decode(&header.log_table),
            hash: checksum(header.as_bytes()),
        })
    }

    /// Checks every byte that [`Payload::parse`] did not. Afterwards each guest's sections are
    /// known to be whole pages inside the payload.
    pub fn verify(&self) -> Result<(), Error> {
        let end = self.check_sections(&mut |range| self.bytes.get(range).map(checksum));
        let last = end.map(|end| self.bytes.get(end..to_usize(self.len)).unwrap_or_default());
        last.and_then(|last| is_end(last).then_some(()).ok_or(Part::End))
            .map_err(|part| diagnose(self.bytes, self.len, part))
    }

    /// Checks each section against the checksum that `sum` gives for its bytes, and returns where
    /// the last one ends.
    pub(crate) fn check_sections(
        &self,
        sum: &mut dyn FnMut(Range<usize>) -> Option<u64>,
    ) -> Result<usize, Part> {
        // Sections lie end to end in the order in which the manifest first refers to them, so this
        // is one pass.
        let mut next = self.first_section;
        let mut check = |at: Extent, part: &dyn Fn() -> Part| {
            let range = at.range();
            let valid = (at.offset | at.len).is_multiple_of(PAGE_SIZE)
                && (range.end <= next
                    || range.start == next && sum(range.clone()) == Some(at.checksum));
            next = range.end.max(next);
            if valid { Ok(()) } else { Err(part()) }
        };
        for guest in self.guests() {
            for segment in &guest.segments {
                check(segment.section, &|| Part::BootData(guest.name.clone()))?;
            }
            for (index, disk) in guest.disks.iter().enumerate() {
                check(disk.section, &|| Part::Disk(guest.name.clone(), index))?;
            }
        }
        if let Some(microcode) = self.host.microcode {
            check(microcode, &|| Part::Microcode)?;
        }
        if let Some(networks) = self.host.networks {
            check(networks, &|| Part::Networks)?;
        }
        if let Some(trailer) = self.trailer() {
            check(trailer, &|| Part::Manifest)?;
        }
        check(self.log_table, &|| Part::LogTable)?;
        Ok(next)
    }

    /// Identifies the image. It covers the checksums of the host, the manifest and every section,
    /// and is shown as 16 hexadecimal digits.
    pub fn hash(&self) -> u64 {
        self.hash
    }

    /// The settings of the machine as a whole.
    pub fn host(&self) -> Host {
        self.host
    }

    /// Whether the machine's devices are to be confined. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn needs_iommu(&self) -> bool {
        self.needs_iommu
    }

    /// The bytes of a sealed image that follow the payload, or zero. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn tail_len(&self) -> u64 {
        self.tail_len.into()
    }

    /// The number of guests: at most [`limit::GUESTS`].
    pub fn guest_count(&self) -> usize {
        self.guests.len()
    }

    /// The guest at `index` in the appliance file.
    pub fn guest(&self, index: usize) -> Option<Guest> {
        Guest::decode(self.guests.get(index)?)
    }

    /// The guests, in the appliance file's order.
    pub fn guests(&self) -> impl Iterator<Item = Guest> + use<'a> {
        self.guests.iter().filter_map(Guest::decode)
    }

    /// The section that holds a [`Trailer`](crate::trailer::Trailer), if there is one.
    /// Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn trailer(&self) -> Option<Extent> {
        Some(self.trailer).filter(|extent| extent.len != 0)
    }

    /// An ELF file with the host's `.defmt` symbols, from which its trace can be decoded.
    pub fn log_table(&self) -> Extent {
        self.log_table
    }

    /// Opens one of this payload's sections.
    pub fn section(&self, extent: Extent) -> Result<Section<'a>, Error> {
        let bytes = self.bytes.get(extent.range());
        Section::open(bytes.ok_or_else(|| diagnose(self.bytes, self.len, Part::Section))?)
    }
}

fn header(bytes: &[u8]) -> Result<&Header, Error> {
    let (stored, _) = Checksummed::<Header>::ref_from_prefix(bytes).map_err(|_| Error::Missing)?;
    let Header { magic, version, .. } = stored.body;
    if magic != spec::MAGIC {
        return Err(Error::Missing);
    }
    if version == spec::VERSION {
        return stored.open().ok_or(Error::Damaged(Part::Manifest));
    }
    // If the checksum holds for our own version, the version is what was damaged.
    let mut ours = Checksummed::<Header>::new_zeroed();
    ours.as_mut_bytes().copy_from_slice(stored.as_bytes());
    ours.body.version.set(spec::VERSION);
    Err(ours.open().map_or(Error::Version(version.get()), |_| Error::Damaged(Part::Manifest)))
}

/// Whether `page` is a payload's last.
pub(crate) fn is_end(page: &[u8]) -> bool {
    page.len() == spec::PAGE && page.chunks(spec::END.len()).all(|part| part == spec::END)
}

fn diagnose(bytes: &[u8], len: u64, part: Part) -> Error {
    diagnose_by_end(bytes.get(..to_usize(len)).unwrap_or_default(), len, part)
}

/// The error for a bad `part` of a payload whose last bytes are `end`: truncated or damaged. A
/// loader that truncates an image leaves whatever RAM held in place of the end marker, while damage
/// leaves most of the marker intact.
pub(crate) fn diagnose_by_end(end: &[u8], len: u64, part: Part) -> Error {
    let marker = end.iter().rev().zip(spec::END.iter().rev());
    if marker.filter(|(found, baked)| found == baked).count() > spec::END.len() / 2 {
        Error::Damaged(part)
    } else {
        Error::Truncated { len, from: part }
    }
}
