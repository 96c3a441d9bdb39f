//! The Multiboot 1 protocol.

use std::io::Read;

use hardtack_manifest::layout;
use hardtack_types::{KIB, low32};
use zerocopy::FromBytes;

use super::spec::multiboot::{self as spec, Addresses, Header, Info, MemoryEntry, Module};
use super::{Elf, LoadSegment, Loader, MAX_CMDLINE};
use crate::input::InputFile;
use crate::{Error, Result, firmware};

/// The file offset of a kernel's Multiboot header.
pub fn find(kernel: &InputFile) -> Result<Option<u64>> {
    let mut head = Vec::new();
    let read = kernel.file()?.take(spec::SEARCH_LEN).read_to_end(&mut head);
    read.map_err(|error| Error::io("read", &kernel.path)(error).at(&kernel.span))?;
    let is_header = |&at: &usize| {
        Header::read_from_prefix(&head[at..]).is_ok_and(|(Header { magic, flags, checksum }, _)| {
            let sum = magic.get().wrapping_add(flags.get()).wrapping_add(checksum.get());
            magic == spec::HEADER_MAGIC && sum == 0
        })
    };
    Ok((0..head.len()).step_by(spec::HEADER_ALIGNMENT).find(is_header).map(|at| at as u64))
}

pub fn load(loader: &mut Loader, header_at: u64, elf: Option<&Elf>) -> Result<()> {
    let kernel = loader.kernel;
    let flags = kernel.read::<Header>(header_at)?.flags.get();
    let unmet = flags & spec::REQUIREMENTS & !(spec::ALIGN_MODULES | spec::WANTS_MEMORY);
    if unmet != 0 {
        return Err(kernel.error(
            &format!("requires a video mode or an unknown feature (Multiboot flags {unmet:#x})"),
            "a guest has only a serial console: clear those flags in the kernel's header",
        ));
    }
    let (loads, entry) = match elf {
        _ if flags & spec::HAS_ADDRESSES != 0 => load_by_address_fields(kernel, header_at)?,
        Some(elf) => (elf.loads.clone(), elf.entry),
        None => return Err(bad_addresses(kernel)),
    };
    loader.place_kernel(&loads)?;
    loader.enter_at(entry, &loads)?;
    let modules = loader.place_modules()?;
    // By convention the kernel's own name comes first, and kernels skip one word.
    let cmdline = loader.add_cmdline(&kernel.name().replace(' ', "_"), MAX_CMDLINE)?;

    let map = Vec::from_iter(
        loader
            .memory_map()
            .map(|range| MemoryEntry { size: low32(size_of_val(&range) as u64).into(), range }),
    );
    let firmware = &mut loader.boot.firmware;
    let modules =
        Vec::from_iter(modules.iter().zip(&loader.initrd.files).map(|(ram, file)| Module {
            start: low32(ram.start).into(),
            end: low32(ram.end).into(),
            string: firmware.add_string(&file.name()).into(),
            reserved: 0.into(),
        }));
    let [low_ram, _] = layout::ram(loader.guest.settings.memory);
    let info = Info {
        flags: spec::INFO_FLAGS.into(),
        mem_lower: low32(layout::bios::EBDA / KIB).into(),
        mem_upper: low32((low_ram.end - firmware::END) / KIB).into(),
        cmdline: cmdline.into(),
        mods_count: low32(modules.len() as u64).into(),
        mods_addr: firmware.add(&modules[..]).into(),
        mmap_length: low32(size_of_val(&map[..]) as u64).into(),
        mmap_addr: firmware.add(&map[..]).into(),
        boot_loader_name: firmware.add_string("Hardtack").into(),
        ..Info::default()
    };
    loader.boot.entry.ebx = firmware.add(&info);
    loader.boot.entry.eax = spec::LOADER_MAGIC;
    Ok(())
}

/// Multiboot 3.1.3: the header's address fields say where the file goes, whatever its format.
/// Returns the segment and the entry point.
fn load_by_address_fields(kernel: &InputFile, header_at: u64) -> Result<(Vec<LoadSegment>, u64)> {
    let fields: Addresses = kernel.read(header_at + size_of::<Header>() as u64)?;
    let [header, start, load_end, bss_end, entry] =
        [fields.header, fields.load, fields.load_end, fields.bss_end, fields.entry]
            .map(|address| u64::from(address.get()));
    let load = || {
        let offset = header_at.checked_sub(header.checked_sub(start)?)?;
        let len = if load_end == 0 { kernel.len - offset } else { load_end.checked_sub(start)? };
        Some(LoadSegment { memory: start..bss_end.max(start + len), file: offset..offset + len })
    };
    Ok((vec![load().ok_or_else(|| bad_addresses(kernel))?], entry))
}

fn bad_addresses(kernel: &InputFile) -> Error {
    kernel.error(
        "has a Multiboot header that does not say where to load it",
        "link it as ELF, or set flag 16 and load_addr <= header_addr <= load_end_addr",
    )
}
