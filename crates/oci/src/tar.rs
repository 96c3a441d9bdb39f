//! Reads the entries of a tar archive from a stream. `tar-core` parses the headers.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read, Seek};
use std::ops::Range;

use tar_core::parse::{Limits, ParseError, ParseEvent, ParsedEntry, Parser};
use tar_core::{EntryType, HEADER_SIZE, PaxExtensions};

use crate::error::{quoted, unreadable};
use crate::tree::{Attributes, Device, Kind, Xattr};
use crate::{Error, Result, limit};

const BLOCK: u64 = HEADER_SIZE as u64;
/// The most that one entry's headers and sparse map may take.
const MAX_HEADERS: usize = 2 << 20;

pub struct Entry {
    pub path: Vec<u8>,
    pub attributes: Attributes,
    pub content: Content,
    /// The ranges of the file that the entry's data fills, in order. The rest are holes.
    pub extents: Vec<Range<u64>>,
}

pub enum Content {
    Node(Kind),
    HardLink(Vec<u8>),
}

impl Entry {
    /// The number of bytes that follow the headers.
    pub fn stored_len(&self) -> u64 {
        self.extents.iter().map(|extent| extent.end - extent.start).sum()
    }

    /// The number of bytes in the holes of a sparse file.
    pub fn holes_len(&self) -> u64 {
        match self.content {
            Content::Node(Kind::File { len }) => len - self.stored_len(),
            _ => 0,
        }
    }
}

/// As a [`Read`], it gives the data of the last entry.
pub struct Reader<R> {
    source: R,
    parser: Parser,
    /// Bytes that were taken from the source, and are not yet consumed.
    ahead: VecDeque<u8>,
    position: u64,
    data_end: u64,
}

impl<R: Read> Reader<R> {
    pub fn new(source: R) -> Self {
        let mut parser =
            Parser::new(Limits { max_path_len: Some(limit::PATH), ..Limits::default() });
        // It would refuse a time before 1970, so `attributes` checks PAX's numbers instead.
        parser.set_ignore_pax_errors(true);
        Self { source, parser, ahead: VecDeque::new(), position: 0, data_end: 0 }
    }

    /// The offset in the archive. After `next_entry`, it is that of the entry's data.
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        io::copy(self, &mut io::sink()).map_err(unreadable)?;
        // Go's reader lets an archive end without its last padding and its trailer, and some
        // tools write it so.
        let padding = usize::try_from(self.position.wrapping_neg() % BLOCK).expect("under a block");
        self.fill(padding)?;
        self.consume(padding.min(self.ahead.len()));
        loop {
            let event = self.parser.parse(self.ahead.make_contiguous()).map_err(invalid)?;
            let (consumed, entry) = match event {
                ParseEvent::End { .. } => return Ok(None),
                ParseEvent::Entry { consumed, entry } => (consumed, convert(&entry, None)?),
                ParseEvent::SparseEntry { consumed, entry, sparse_map, real_size } => {
                    let map =
                        sparse_map.iter().map(|e| e.offset..e.offset.saturating_add(e.length));
                    (consumed, convert(&entry, Some((map.collect(), real_size)))?)
                }
                ParseEvent::GlobalExtensions { consumed, .. } => {
                    self.consume(consumed);
                    continue;
                }
                ParseEvent::NeedData { min_bytes } => {
                    let had = self.ahead.len();
                    if had > MAX_HEADERS {
                        return Err(Error::past_limit(
                            "MiB in an entry's headers",
                            MAX_HEADERS >> 20,
                        ));
                    }
                    // Each round parses from the start, so doubling keeps the work linear.
                    self.fill(min_bytes.max(2 * had))?;
                    if self.ahead.len() > had {
                        continue;
                    }
                    let is_trailer = self.ahead.iter().all(|&byte| byte == 0);
                    return if is_trailer { Ok(None) } else { Err(cut_short()) };
                }
            };
            self.consume(consumed);
            self.data_end = self.position.saturating_add(entry.stored_len());
            return Ok(Some(entry));
        }
    }

    /// Reads ahead until `len` bytes are there, or the source ends.
    fn fill(&mut self, len: usize) -> Result<()> {
        let missing = len.saturating_sub(self.ahead.len()) as u64;
        io::copy(&mut (&mut self.source).take(missing), &mut self.ahead).map_err(unreadable)?;
        Ok(())
    }

    fn consume(&mut self, len: usize) {
        self.ahead.drain(..len);
        self.position += len as u64;
        self.data_end = self.position;
    }
}

impl<R: Read + Seek> Reader<R> {
    /// Skips the last entry's data without reading it.
    pub fn seek_past_data(&mut self) -> Result<()> {
        if self.data_end > self.source.seek(io::SeekFrom::End(0)).map_err(unreadable)? {
            return Err(cut_short());
        }
        self.ahead.clear();
        self.position = self.source.seek(io::SeekFrom::Start(self.data_end)).map_err(unreadable)?;
        Ok(())
    }
}

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.data_end - self.position;
        if left == 0 || buffer.is_empty() {
            return Ok(0);
        }
        let len = (&mut self.ahead).chain(&mut self.source).take(left).read(buffer)?;
        self.position += len as u64;
        if len == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(len) }
    }
}

fn cut_short() -> Error {
    Error::damaged("it is cut short, or is not a tar archive")
}

fn invalid(error: ParseError) -> Error {
    match error {
        ParseError::PathTooLong { limit, .. } => Error::past_limit("bytes in a path", limit),
        ParseError::MetadataTooLarge { limit, .. } => {
            Error::past_limit("bytes in a PAX header", limit)
        }
        ParseError::TooManySparseEntries { limit, .. } => {
            Error::past_limit("extents in a sparse file", limit)
        }
        _ => Error::damaged(format!("it is not a valid tar archive, plain, gzip or zstd: {error}")),
    }
}

/// `sparse` has a sparse file's extents and length.
fn convert(entry: &ParsedEntry, sparse: Option<(Vec<Range<u64>>, u64)>) -> Result<Entry> {
    let converted = attributes(entry).and_then(|attributes| {
        let (content, extents) = content(entry, sparse)?;
        Ok(Entry { path: entry.path.to_vec(), attributes, content, extents })
    });
    converted.map_err(|error| error.within(quoted(&entry.path)))
}

/// Only a regular file has data, whatever size another entry's header states.
fn content(
    entry: &ParsedEntry,
    sparse: Option<(Vec<Range<u64>>, u64)>,
) -> Result<(Content, Vec<Range<u64>>)> {
    let target = || {
        let target = entry.link_target.as_deref().filter(|target| !target.contains(&0));
        target.ok_or_else(|| Error::damaged("the link has no valid target"))
    };
    let device = || {
        Device::new(entry.dev_major.unwrap_or(0), entry.dev_minor.unwrap_or(0))
            .ok_or_else(|| Error::damaged("the device number is too large for Linux"))
    };
    let kind = match entry.entry_type {
        EntryType::Link => return Ok((Content::HardLink(target()?.into()), Vec::new())),
        EntryType::Symlink => Kind::Symlink(target()?.into()),
        EntryType::Char => Kind::CharDevice(device()?),
        EntryType::Block => Kind::BlockDevice(device()?),
        EntryType::Fifo => Kind::Fifo,
        EntryType::Directory => Kind::folder(),
        // Before POSIX, a folder was marked only by its slash.
        EntryType::Regular if entry.path.ends_with(b"/") && entry.size == 0 => Kind::folder(),
        EntryType::Regular | EntryType::Continuous | EntryType::GnuSparse => {
            let whole = 0..entry.size;
            let (extents, len) = sparse.unwrap_or_else(|| (vec![whole], entry.size));
            if len > limit::UNPACKED {
                return Err(Error::past_limit("GiB unpacked", limit::UNPACKED >> 30));
            }
            let bounds = extents.iter().flat_map(|extent| [extent.start, extent.end]);
            let stored = extents.iter().map(|extent| extent.end - extent.start);
            if !bounds.chain([len]).is_sorted() || stored.sum::<u64>() != entry.size {
                return Err(Error::damaged("the sparse file's map does not match its data"));
            }
            return Ok((Content::Node(Kind::File { len }), extents));
        }
        other => {
            let flag = quoted(&[other.to_byte()]);
            return Err(Error::damaged(format!("the entry has the unknown type {flag}")));
        }
    };
    Ok((Content::Node(kind), Vec::new()))
}

fn attributes(entry: &ParsedEntry) -> Result<Attributes> {
    let mut mtime = (i64::try_from(entry.mtime).unwrap_or(i64::MAX), 0);
    for record in PaxExtensions::new(entry.pax.unwrap_or_default()).flatten() {
        let (key, value) = (record.key().unwrap_or_default(), record.value().unwrap_or("?"));
        let invalid = || Error::damaged(format!("the PAX header's {key} is {value:?}"));
        match key {
            _ if value.is_empty() => {}
            "mtime" => mtime = parse_time(value).ok_or_else(invalid)?,
            "size" | "uid" | "gid" | "GNU.sparse.size" | "GNU.sparse.major"
            | "GNU.sparse.minor"
                if value.parse::<u64>().is_err() =>
            {
                return Err(invalid());
            }
            _ => {}
        }
    }
    if entry.xattrs.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
        > limit::XATTRS
    {
        return Err(Error::past_limit("bytes of extended attributes", limit::XATTRS));
    }
    if entry.xattrs.iter().any(|(name, _)| name.len() > limit::NAME) {
        return Err(Error::past_limit("bytes in an extended attribute's name", limit::NAME));
    }
    // The last of a name counts, and the order in the archive does not.
    let xattrs = BTreeMap::from_iter(entry.xattrs.iter().map(|(name, value)| (&**name, &**value)));
    let xattrs =
        xattrs.into_iter().map(|(name, value)| Xattr { name: name.into(), value: value.into() });
    let id = |id: u64| {
        u32::try_from(id)
            .map_err(|_| Error::damaged(format!("the owner {id} is too large for Linux")))
    };
    Ok(Attributes {
        permissions: (entry.mode & 0o7777) as u16,
        uid: id(entry.uid)?,
        gid: id(entry.gid)?,
        mtime: mtime.0,
        mtime_nanos: mtime.1,
        xattrs: xattrs.collect(),
    })
}

/// PAX's decimal seconds, as a `timespec`.
fn parse_time(text: &str) -> Option<(i64, u32)> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (seconds, nanos): (i64, u32) =
        (seconds.parse().ok()?, format!("{fraction:0<9.9}").parse().ok()?);
    if text.starts_with('-') && nanos != 0 {
        return Some((seconds.checked_sub(1)?, 1_000_000_000 - nanos));
    }
    Some((seconds, nanos))
}
