//! Writing a payload, in constant memory. This runs at build time and never in the image.

#![expect(
    clippy::arithmetic_side_effects,
    clippy::indexing_slicing,
    reason = "offsets in a file of our own making cannot overflow"
)]

use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::time::Duration;
use std::vec;
use std::vec::Vec;

use hardtack_types::{PAGE_SIZE, to_usize};
use lz4_flex::block::{compress_into, get_maximum_output_size};
use xxhash_rust::xxh64::{Xxh64, xxh64};
use zerocopy::{FromZeros, IntoBytes};

use crate::network::BoundedVec;
use crate::spec::{self, Checksummed, Header, SectionHeader};
use crate::trailer::Trailer;
use crate::{CHUNK, Extent, Guest, Host, Supervision, Uart, checksum, limit};

/// A chunk as it will be stored. Packing is most of the work, and any thread can do it.
pub struct Chunk {
    index: u64,
    stored: Vec<u8>,
    checksum: u64,
}

impl Chunk {
    /// Packs the chunk at `index`, unless it is a hole.
    pub fn pack(index: u64, bytes: &[u8; CHUNK]) -> Option<Self> {
        if *bytes == [0; CHUNK] {
            return None;
        }
        let mut stored = vec![0; get_maximum_output_size(CHUNK)];
        match compress_into(bytes, &mut stored) {
            // Saving less than this is not worth unpacking on every read.
            Ok(len) if len < CHUNK - CHUNK / 64 => stored.truncate(len),
            _ => stored = bytes.to_vec(),
        }
        Some(Self { index, checksum: xxh64(&stored, index), stored })
    }

    /// Its number in its section.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// The bytes that it takes in its section.
    pub fn stored_len(&self) -> u64 {
        self.stored.len() as u64
    }
}

/// Writes one payload: each guest's segments and then its disks, guest by guest, then any
/// microcode, any networks and the log table, then [`Writer::finish`].
pub struct Writer<F, S> {
    file: F,
    spool: S,
    /// Where the payload starts in `file`.
    base: u64,
    /// Where the next section goes in the payload.
    next: u64,
    guests: usize,
    sections: Vec<Extent>,
    trailer: spec::HostTrailer,
}

impl<F: Read + Write + Seek, S: Read + Write + Seek> Writer<F, S> {
    /// Starts a payload for this number of `guests` at the position of `file`. A section's chunk
    /// table waits in `spool` until the section ends.
    pub fn new(mut file: F, spool: S, guests: usize) -> io::Result<Self> {
        let next = spec::manifest_len(guests).ok_or_else(|| misuse("too many guests"))? as u64;
        let (base, trailer) = (file.stream_position()?, FromZeros::new_zeroed());
        Ok(Self { base, file, spool, next, guests, sections: Vec::new(), trailer })
    }

    /// Sets [`Payload::needs_iommu`](crate::Payload::needs_iommu). Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn set_needs_iommu(&mut self, is_needed: bool) {
        self.trailer.iommu = is_needed.into();
    }

    /// Sets [`Payload::tail_len`](crate::Payload::tail_len). Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn set_tail_len(&mut self, len: u32) {
        self.trailer.tail_len = len.into();
    }

    /// Adds a section of `len` bytes from its chunks, in rising order. If an earlier one has the
    /// same content, that one is returned instead.
    pub fn section(
        &mut self,
        len: u64,
        chunks: impl IntoIterator<Item = io::Result<Chunk>>,
    ) -> io::Result<Extent> {
        let mut extent = Extent { offset: self.next, len: self.store(len, chunks)?, checksum: 0 };
        extent.checksum = self.checksum(extent)?;
        for earlier in self.sections.clone() {
            let alike = (earlier.len, earlier.checksum) == (extent.len, extent.checksum);
            if alike && self.same(earlier, extent)? {
                return Ok(earlier);
            }
        }
        self.next += extent.len;
        self.sections.push(extent);
        Ok(extent)
    }

    /// Adds a section that holds `bytes`.
    pub fn section_of(&mut self, bytes: &[u8]) -> io::Result<Extent> {
        let chunks = (0..).zip(bytes.chunks(CHUNK)).filter_map(|(index, part)| {
            let mut chunk = [0; CHUNK];
            chunk[..part.len()].copy_from_slice(part);
            Chunk::pack(index, &chunk).map(Ok)
        });
        self.section(bytes.len() as u64, chunks)
    }

    /// Adds the `trailer`, unless it has only defaults. It goes just before the log table.
    /// Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn trailer(&mut self, trailer: &Trailer, records: &[u8]) -> io::Result<()> {
        let mut bytes = trailer.as_bytes().to_vec();
        if !records.is_empty() {
            bytes.resize(CHUNK, 0);
            bytes.extend(records);
        }
        if bytes != Trailer::new_zeroed().as_bytes() {
            self.trailer.section = encode_extent(self.section_of(&bytes)?);
        }
        Ok(())
    }

    /// Writes the manifest and returns the payload's length. The file may go on past that with
    /// the remains of a duplicate section, which the caller should cut off.
    pub fn finish(mut self, host: &Host, guests: &[Guest], log_table: Extent) -> io::Result<u64> {
        let mut referenced = Vec::new();
        let trailer = Some(Extent::decode(&self.trailer.section)).filter(|extent| extent.len != 0);
        let others = [host.microcode, host.networks, trailer, Some(log_table)];
        for extent in guests.iter().flat_map(Guest::sections).chain(others.into_iter().flatten()) {
            if !referenced.contains(&extent) {
                referenced.push(extent);
            }
        }
        if guests.len() != self.guests || referenced != self.sections {
            return Err(misuse("the manifest does not mention the sections in the order written"));
        }

        let mut records = Vec::new();
        for guest in guests {
            records.extend(encode_guest(guest)?.as_bytes());
        }
        records.extend(self.trailer.as_bytes());
        records.resize(to_usize(self.sections[0].offset) - size_of::<Checksummed<Header>>(), 0);
        let len = self.next + PAGE_SIZE;
        let header = Checksummed::new(Header {
            magic: spec::MAGIC,
            version: spec::VERSION.into(),
            guests: narrow::<u32>(guests.len() as u64)?.into(),
            payload_len: len.into(),
            manifest_checksum: checksum(&records).into(),
            log_table: encode_extent(log_table),
            host: spec::HostRecord {
                checksum: host.checksum.into(),
                cores: host.cores as u8,
                when_all_stopped: host.when_all_stopped as u8,
                mitigations: host.mitigations.into(),
                name: host.name.iter().copied().collect(),
                power_button_grace: encode_time(host.power_button_grace)?,
                reboot_after_fatal: encode_time(host.reboot_after_fatal)?,
                watchdog: encode_time(host.watchdog)?,
                console_input: host.console_input.into(),
                console: host.console.map_or_else(FromZeros::new_zeroed, encode_uart),
                microcode: host.microcode.map_or_else(FromZeros::new_zeroed, encode_extent),
                networks: host.networks.map_or_else(FromZeros::new_zeroed, encode_extent),
            },
        });
        self.seek(0)?.write_all(&[header.as_bytes(), &records].concat())?;
        self.seek(self.next)?.write_all(&spec::END.repeat(spec::PAGE / spec::END.len()))?;
        Ok(len)
    }

    /// Writes a section at `next` and returns its stored length.
    fn store(
        &mut self,
        len: u64,
        chunks: impl IntoIterator<Item = io::Result<Chunk>>,
    ) -> io::Result<u64> {
        let mut offset = size_of::<Checksummed<SectionHeader>>() as u64;
        let mut allowed = 0..len.min(limit::DISK_SIZE).div_ceil(CHUNK as u64);
        let mut count = 0;
        self.seek(self.next + offset)?;
        self.spool.rewind()?;
        let (mut body, mut table) =
            (BufWriter::new(&mut self.file), BufWriter::new(&mut self.spool));
        for chunk in chunks {
            let Chunk { index, stored, checksum } = chunk?;
            if !allowed.contains(&index) {
                return Err(misuse("a chunk is out of order or past its section's end"));
            }
            let record = spec::ChunkRecord {
                index: narrow::<u32>(index)?.into(),
                stored_len: narrow::<u32>(stored.len() as u64)?.into(),
                offset: offset.into(),
                checksum: checksum.into(),
            };
            body.write_all(&stored)?;
            table.write_all(record.as_bytes())?;
            allowed.start = index + 1;
            offset += stored.len() as u64;
            count += 1;
        }

        let spool = table.into_inner().map_err(io::IntoInnerError::into_error)?;
        spool.rewind()?;
        let table_len = count * size_of::<spec::ChunkRecord>() as u64;
        let stored_len = (offset + table_len).next_multiple_of(PAGE_SIZE);
        let padded = spool.take(table_len).chain(io::repeat(0));
        io::copy(&mut padded.take(stored_len - offset), &mut body)?;
        body.into_inner().map_err(io::IntoInnerError::into_error)?;

        let header =
            SectionHeader { len: len.into(), table_offset: offset.into(), chunks: count.into() };
        self.seek(self.next)?.write_all(Checksummed::new(header).as_bytes())?;
        Ok(stored_len)
    }

    fn checksum(&mut self, extent: Extent) -> io::Result<u64> {
        let (mut sum, mut buffer) = (Xxh64::new(0), [0; CHUNK]);
        for at in (0..extent.len).step_by(CHUNK) {
            sum.update(self.read(extent, at, &mut buffer)?);
        }
        Ok(sum.digest())
    }

    fn same(&mut self, one: Extent, other: Extent) -> io::Result<bool> {
        let (mut left, mut right) = ([0; CHUNK], [0; CHUNK]);
        for at in (0..one.len).step_by(CHUNK) {
            if self.read(one, at, &mut left)? != self.read(other, at, &mut right)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Reads back as much of `extent` from `at` as `buffer` holds.
    fn read<'b>(&mut self, extent: Extent, at: u64, buffer: &'b mut [u8]) -> io::Result<&'b [u8]> {
        let len = buffer.len().min(to_usize(extent.len - at));
        self.seek(extent.offset + at)?.read_exact(&mut buffer[..len])?;
        Ok(&buffer[..len])
    }

    fn seek(&mut self, offset: u64) -> io::Result<&mut F> {
        self.file.seek(SeekFrom::Start(self.base + offset))?;
        Ok(&mut self.file)
    }
}

fn encode_guest(guest: &Guest) -> io::Result<spec::GuestRecord> {
    let (seed_at, seed_len) = guest.seed.unwrap_or_default();
    let [uuid, instance] = [guest.identity_at.uuid, guest.identity_at.instance]
        .map(|at| narrow::<u32>(at.unwrap_or_default().0));
    let record = spec::GuestRecord {
        name: guest.name.bytes().collect(),
        memory: guest.memory.into(),
        cpus: guest.cpus,
        restart: guest.restart as u8,
        supervision: encode_supervision(&guest.supervision)?,
        hypercalls: guest.hypercalls as u8,
        pin: guest.pin.iter().map(|&cpu| cpu.into()).collect(),
        segments: BoundedVec::from_iter(guest.segments.iter().map(|segment| spec::SegmentRecord {
            at: segment.at.0.into(),
            section: encode_extent(segment.section),
        })),
        disks: BoundedVec::from_iter(guest.disks.iter().map(|disk| spec::DiskRecord {
            section: encode_extent(disk.section),
            len: disk.len.into(),
            overlay: disk.overlay.into(),
            read_only: disk.read_only.into(),
            keep_changes: disk.keep_changes.into(),
            target: disk.target.unwrap_or_else(FromZeros::new_zeroed),
            kernel: disk.kernel.into(),
        })),
        seed_at: seed_at.0.into(),
        seed_len: narrow(seed_len as u64)?,
        identity_at: [uuid?.into(), instance?.into()],
        eip: guest.entry.eip.into(),
        eax: guest.entry.eax.into(),
        ebx: guest.entry.ebx.into(),
        esi: guest.entry.esi.into(),
        gdt_base: guest.entry.gdt_base.into(),
        gdt_limit: guest.entry.gdt_limit.into(),
    };
    Guest::decode(&record).map(|_| record).ok_or_else(|| misuse("a guest is outside the limits"))
}

fn encode_supervision(policy: &Supervision) -> io::Result<spec::SupervisionRecord> {
    Ok(spec::SupervisionRecord {
        after: policy.after.into(),
        ready: policy.ready.iter().copied().collect(),
        boot_deadline: encode_time(policy.boot_deadline)?,
        backoff: encode_time(policy.backoff)?,
        max_restarts: policy.max_restarts.map_or(spec::NONE, u32::from).into(),
        when_off: policy.when_off as u8,
    })
}

fn encode_time(time: impl Into<Option<Duration>>) -> io::Result<spec::Seconds> {
    time.into().map_or(Ok(spec::NONE), |time| narrow(time.as_secs())).map(Into::into)
}

fn encode_extent(Extent { offset, len, checksum }: Extent) -> spec::ExtentRecord {
    spec::ExtentRecord { offset: offset.into(), len: len.into(), checksum: checksum.into() }
}

fn encode_uart(Uart { at, access, baud }: Uart) -> spec::UartRecord {
    spec::UartRecord { at: at.into(), access: access as u8, baud: baud.unwrap_or(0).into() }
}

fn narrow<T: TryFrom<u64>>(value: u64) -> io::Result<T> {
    T::try_from(value).map_err(|_| misuse("a number is too large for the format"))
}

fn misuse(what: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, what)
}
