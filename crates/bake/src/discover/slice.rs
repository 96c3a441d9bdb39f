//! The bytes of one volume of a disk image.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use hardtack_types::to_usize;
use zerocopy::{FromBytes, IntoBytes};

use crate::input::InputFile;

/// A read-only byte range of a disk image.
pub struct DiskSlice {
    file: File,
    start: u64,
    len: u64,
    position: u64,
}

impl DiskSlice {
    pub fn new(disk: &InputFile, Range { start, end }: Range<u64>) -> io::Result<Self> {
        let file = File::open(disk.real_path())?;
        Ok(Self { file, start, len: end.saturating_sub(start), position: 0 })
    }

    pub fn has(&self, at: u64, magic: &[u8]) -> bool {
        let mut found = vec![0; magic.len()];
        self.read_at(at, &mut found).is_ok() && found == magic
    }

    pub fn read_struct<T: FromBytes + IntoBytes>(&self, at: u64) -> io::Result<T> {
        let mut record = T::new_zeroed();
        self.read_at(at, record.as_mut_bytes()).map(|()| record)
    }

    pub fn read_at(&self, at: u64, into: &mut [u8]) -> io::Result<()> {
        if into.len() as u64 > self.len.saturating_sub(at) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.file.read_exact_at(into, self.start.saturating_add(at))
    }
}

impl Read for DiskSlice {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = into.len().min(to_usize(self.len.saturating_sub(self.position)));
        self.read_at(self.position, &mut into[..len])?;
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for DiskSlice {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
            SeekFrom::End(by) => self.len.checked_add_signed(by),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// `fatfs` asks for this even of a volume that it only reads.
impl Write for DiskSlice {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
