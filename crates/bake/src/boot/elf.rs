//! The program headers and notes of an ELF kernel.

use object::elf::{EM_386, EM_X86_64, FileHeader32, FileHeader64, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache, ReadRef};

use super::LoadSegment;
use super::spec::pvh;
use crate::Result;
use crate::input::InputFile;

#[derive(Default)]
pub struct Elf {
    /// The `PT_LOAD` segments, at their physical addresses.
    pub loads: Vec<LoadSegment>,
    /// The physical address of the entry point.
    pub entry: u64,
    /// The end of the section headers, which is the end of a file from `objcopy`.
    pub end: u64,
    pub pvh_entry: Option<u32>,
    pub is_linux: bool,
}

impl Elf {
    pub fn read(kernel: &InputFile) -> Result<Self> {
        // A vmlinux with debug information is far larger than what is loaded of it.
        let data = &ReadCache::new(kernel.file()?);
        let parsed = match object::FileKind::parse(data) {
            Ok(object::FileKind::Elf32) => Self::parse::<FileHeader32<_>>(data),
            _ => Self::parse::<FileHeader64<_>>(data),
        };
        let damaged = |error| format!("is a truncated or damaged ELF file: {error}");
        parsed
            .map_err(|error| kernel.error(&damaged(error), "copy or build it again"))?
            .ok_or_else(|| kernel.error("is built for another processor", "use an x86 kernel"))
    }

    pub(super) fn parse<'a, H: FileHeader<Endian = Endianness>>(
        data: impl ReadRef<'a>,
    ) -> object::Result<Option<Self>> {
        let header = H::parse(data)?;
        let endian = header.endian()?;
        if ![EM_386, EM_X86_64].contains(&header.e_machine(endian)) {
            return Ok(None);
        }
        let entry: u64 = header.e_entry(endian).into();
        let headers = u64::from(header.e_shnum(endian)) * u64::from(header.e_shentsize(endian));
        let end = headers.saturating_add(header.e_shoff(endian).into());
        let mut elf = Self { entry, end, ..Self::default() };
        for segment in header.program_headers(endian, data)? {
            let (offset, stored) = segment.file_range(endian);
            let size = stored.max(segment.p_memsz(endian).into());
            if segment.p_type(endian) == PT_LOAD && size != 0 {
                let start: u64 = segment.p_paddr(endian).into();
                let inside = entry.checked_sub(segment.p_vaddr(endian).into());
                if let Some(inside) = inside.filter(|&inside| inside < size) {
                    elf.entry = start.saturating_add(inside);
                }
                let file = offset..offset.saturating_add(stored);
                elf.loads.push(LoadSegment { memory: start..start.saturating_add(size), file });
            }
            let Some(mut notes) = segment.notes(endian, data)? else { continue };
            while let Some(note) = notes.next()? {
                match (note.name(), note.n_type(endian).0, note.desc()) {
                    (pvh::NOTE_OWNER, pvh::NOTE_PHYS32_ENTRY, address) => {
                        elf.pvh_entry = address.first_chunk().copied().map(u32::from_le_bytes);
                    }
                    (pvh::NOTE_OWNER, pvh::NOTE_GUEST_OS, b"linux\0") | (b"Linux", ..) => {
                        elf.is_linux = true;
                    }
                    _ => {}
                }
            }
        }
        Ok(Some(elf))
    }
}
