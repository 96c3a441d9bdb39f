//! Unified kernel images: a kernel, initrd and command line as sections of an EFI program.

use std::io::{self, Read, Seek, SeekFrom};

use zerocopy::little_endian::U32;

use crate::input::{InputFile, cache_write_error};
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

/// A unified kernel image, or an add-on to one.
pub struct Uki {
    file: InputFile,
    /// The common sections, and then those of the first profile, which take precedence.
    sections: Vec<spec::Section>,
}

impl Uki {
    /// `None` if `file` is not an EFI program for x86-64.
    pub fn open(file: &InputFile) -> Option<Self> {
        let mut profiles = 0;
        let sections = sections(file)?.into_iter().take_while(|section| {
            profiles += u32::from(section.name == *b".profile");
            profiles < 2
        });
        Some(Self { file: file.clone(), sections: sections.collect() })
    }

    /// Whether it holds a kernel, unlike a boot loader or an add-on.
    pub fn has_kernel(&self) -> bool {
        self.section(".linux").is_some()
    }

    /// The section `name` as a file.
    pub fn part(&self, name: &str) -> Result<Option<InputFile>> {
        let Some(mut section) = self.reader(name)? else { return Ok(None) };
        let part = InputFile::generate(self.file.path.clone(), &self.file.span, |temp| {
            io::copy(&mut section, &mut temp.file()).map(drop).map_err(cache_write_error)
        });
        Ok(Some(part?.with_origin(format!("{name} of {}", self.file.origin))))
    }

    /// The section `name` as text, which is empty if there is none.
    pub fn text(&self, name: &str) -> Result<String> {
        let mut bytes = Vec::new();
        if let Some(mut section) = self.reader(name)? {
            section.read_to_end(&mut bytes).map_err(Error::io("read", &self.file.path))?;
        }
        Ok(String::from_utf8_lossy(&bytes).replace('\0', ""))
    }

    fn section(&self, name: &str) -> Option<&spec::Section> {
        let is_named =
            |s: &&spec::Section| s.name.split(|&b| b == 0).next() == Some(name.as_bytes());
        self.sections.iter().rfind(is_named)
    }

    fn reader(&self, name: &str) -> Result<Option<impl Read>> {
        let Some(section) = self.section(name) else { return Ok(None) };
        let [offset, len] =
            [section.offset, section.len.min(section.padded_len)].map(|n| n.get().into());
        self.file.require_len(offset + len)?;
        let mut file = self.file.file()?;
        file.seek(SeekFrom::Start(offset)).map_err(Error::io("read", &self.file.path))?;
        Ok(Some(file.take(len)))
    }
}

fn sections(file: &InputFile) -> Option<Vec<spec::Section>> {
    let at = u64::from(file.read::<U32>(spec::HEADER_POINTER).ok()?.get());
    let header: spec::Header = file.read(at).ok()?;
    let table = at + size_of::<spec::Header>() as u64 + u64::from(header.optional_len.get());
    let offsets = (table..).step_by(size_of::<spec::Section>()).take(header.sections.get().into());
    (header.signature_and_machine == spec::SIGNATURE_AND_AMD64)
        .then(|| offsets.map(|at| file.read(at).ok()).collect())?
}
