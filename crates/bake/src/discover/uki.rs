//! Unified kernel images: a kernel, initrd and command line as sections of an EFI program.

use std::os::unix::fs::FileExt;

use zerocopy::little_endian::U32;

use super::Found;
use crate::input::Input;
use crate::{Error, Result};

/// Microsoft's PE format, "File Headers" and "Section Table".
mod spec {
    use zerocopy::little_endian::{U16, U32};
    use zerocopy::{FromBytes, IntoBytes};

    pub const HEADER_POINTER: u64 = 0x3c;
    pub const SIGNATURE_AND_AMD64: [u8; 6] = *b"PE\0\0\x64\x86";

    #[derive(FromBytes, IntoBytes)]
    #[repr(C)]
    pub struct Header {
        pub signature_and_machine: [u8; 6],
        pub sections: U16,
        _symbols: [u8; 12],
        pub optional_len: U16,
        _characteristics: U16,
    }
    static_assertions::const_assert_eq!(size_of::<Header>(), 24);

    #[derive(FromBytes, IntoBytes)]
    #[repr(C)]
    pub struct Section {
        pub name: [u8; 8],
        pub len: U32,
        _address: U32,
        pub padded_len: U32,
        pub offset: U32,
        _rest: [u8; 16],
    }
    static_assertions::const_assert_eq!(size_of::<Section>(), 40);
}

/// None if `file` is something else, such as a boot loader.
pub fn split(file: &Input) -> Result<Option<Found>> {
    let Some(sections) = sections(file) else { return Ok(None) };
    let bytes = |name: &[u8; 8]| {
        let read = |section: &spec::Section| {
            let (offset, len) = (section.offset.get().into(), section.len.min(section.padded_len));
            file.needs(offset + u64::from(len.get()))?;
            let mut bytes = vec![0; len.get() as usize];
            file.file()?
                .read_exact_at(&mut bytes, offset)
                .map_err(Error::io("read", &file.path))?;
            Ok(bytes)
        };
        sections.iter().find(|section| section.name == *name).map(read).transpose()
    };
    let Some(kernel) = bytes(b".linux\0\0")? else { return Ok(None) };
    let part = |bytes: &Vec<u8>| Input::of(file.path.clone(), &file.place, bytes);
    Ok(Some(Found {
        kernel: part(&kernel)?,
        initrds: bytes(b".initrd\0")?.iter().map(part).collect::<Result<_>>()?,
        options: String::from_utf8_lossy(&bytes(b".cmdline")?.unwrap_or_default())
            .replace('\0', ""),
    }))
}

fn sections(file: &Input) -> Option<Vec<spec::Section>> {
    let at = u64::from(file.read::<U32>(spec::HEADER_POINTER).ok()?.get());
    let header: spec::Header = file.read(at).ok()?;
    let table = at + size_of::<spec::Header>() as u64 + u64::from(header.optional_len.get());
    let offsets = (table..).step_by(size_of::<spec::Section>()).take(header.sections.get().into());
    (header.signature_and_machine == spec::SIGNATURE_AND_AMD64)
        .then(|| offsets.map(|at| file.read(at).ok()).collect())?
}
