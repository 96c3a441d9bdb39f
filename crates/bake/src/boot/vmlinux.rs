//! Unpacks the kernel inside a bzImage, so that its guest need not run the decompressor.
//!
//! The format is that of Linux's `arch/x86/boot/compressed`, and no part of the boot protocol. So
//! whatever is not as expected leaves the kernel packed, for its own decompressor to deal with.

use std::io::BufReader;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use hardtack_types::{low32, to_usize};
use object::elf::FileHeader64;

use super::spec::linux::{self, KERNEL_IMAGE_SIZE, MIN_KERNEL_ALIGN, SetupHeader};
use super::stub::{self, STUB_LEN};
use super::{Elf, LoadSegment};
use crate::file_kind::FileKind;
use crate::input::InputFile;
use crate::{Error, Result, cmdline, compression, config};

/// With these the decompressor's KASLR keeps out of some RAM, and the stub's would not.
const MEMORY_OPTIONS: [&str; 4] = ["mem", "memmap", "efi_fake_mem", "hugepagesz"];

/// An unpacked kernel.
#[derive(Clone)]
pub struct Vmlinux {
    /// What is loaded: the stub, and from [`STUB_LEN`] on, the image.
    pub(super) file: InputFile,
    pub(super) layout: Layout,
}

/// The physical addresses that a kernel is linked for.
#[derive(Clone)]
pub(super) struct Layout {
    /// The kernel but for the zeros at its end, and then its relocations.
    pub image: Range<u64>,
    /// Three lists of 32-bit addresses, each ended by a zero. They are of the 64-bit words that grow
    /// by the kernel's virtual offset, the 32-bit words that shrink by it, and those that grow.
    pub relocations: u64,
    pub entry: u64,
    pub alignment: u64,
    /// The bytes of RAM that it needs from the image's start.
    pub init_size: u64,
}

impl Vmlinux {
    /// Whether `guest` can do without its kernel's decompressor.
    pub fn suits(guest: &config::Guest) -> bool {
        guest.unpack_kernel
            && !MEMORY_OPTIONS.iter().any(|name| cmdline::has(&guest.cmdline.value, name))
    }

    /// Unpacks `kernel`, if it is a bzImage of a 64-bit Linux that is built for KASLR.
    pub fn unpack(kernel: &InputFile) -> Result<Option<Self>> {
        let header = kernel.read::<SetupHeader>(linux::SETUP_HEADER as u64).ok();
        let header = header.filter(|header| kernel.kind == FileKind::BzImage && is_known(header));
        let Some((header, code)) = header.zip(stub::code()) else { return Ok(None) };
        let Some((layout, mut bytes)) =
            decompress(kernel, &header)?.and_then(|it| lay_out(&it, &header))
        else {
            return Ok(None);
        };
        bytes[..code.len()].copy_from_slice(code);
        let file = InputFile::from_bytes(kernel.path.clone(), &kernel.span, &bytes)?;
        Ok(Some(Self { file, layout }))
    }
}

pub(super) fn is_known(header: &SetupHeader) -> bool {
    let (base, alignment) = (header.pref_address.get(), u64::from(header.kernel_alignment.get()));
    header.version == linux::UNPACKABLE_VERSION
        && header.xloadflags.get() & linux::XLF_KERNEL_64 != 0
        && header.relocatable_kernel != 0
        && alignment.is_power_of_two()
        && (MIN_KERNEL_ALIGN..=base).contains(&alignment)
        && base.is_multiple_of(alignment)
        && base.saturating_add(header.init_size.get().into()) <= KERNEL_IMAGE_SIZE
}

/// The bzImage's payload: an ELF file, and its relocations.
fn decompress(kernel: &InputFile, header: &SetupHeader) -> Result<Option<Vec<u8>>> {
    let start = header.setup_len() + u64::from(header.payload_offset.get());
    let len = u64::from(header.payload_length.get());
    if start + len > kernel.len {
        return Ok(None);
    }
    let (file, failed) = (kernel.file()?, Error::io("read", &kernel.path));
    let mut packed = vec![0; to_usize(len)];
    file.read_exact_at(&mut packed, start).map_err(&failed)?;
    let (FileKind::Compressed { tool, linux: true }, Some((stream, &unpacked_len))) =
        (FileKind::at(&file, start).map_err(&failed)?, packed.split_last_chunk())
    else {
        return Ok(None);
    };
    let unpacked_len = u32::from_le_bytes(unpacked_len);
    if unpacked_len > header.init_size.get() {
        return Ok(None);
    }
    // A gzip stream ends with that length. Linux appends it to the others.
    let stream = if tool == "gzip" { &packed } else { stream };
    let stream = InputFile::from_bytes(kernel.path.clone(), &kernel.span, stream)?;
    let mut unpacked = vec![0; to_usize(unpacked_len.into())];
    let mut room = &mut unpacked[..];
    let decoded = compression::decode(tool, &mut BufReader::new(stream.file()?), &mut room);
    Ok((decoded.is_ok() && room.is_empty()).then_some(unpacked))
}

/// Turns the `payload` of a bzImage whose header [`is_known`] into what is loaded, less the stub's
/// code.
pub(super) fn lay_out(payload: &[u8], header: &SetupHeader) -> Option<(Layout, Vec<u8>)> {
    let elf = Elf::parse::<FileHeader64<_>>(payload).ok()??;
    let (base, init_size) = (header.pref_address.get(), u64::from(header.init_size.get()));
    let offset = |address: u64| to_usize(address - base + STUB_LEN);

    let mut bytes = Vec::new();
    let mut free = base..base + init_size;
    for LoadSegment { memory, file } in &elf.loads {
        if memory.start < free.start || memory.end > free.end {
            return None;
        }
        bytes.resize(offset(memory.start), 0);
        bytes.extend(payload.get(to_usize(file.start)..to_usize(file.end))?);
        free.start = memory.end;
    }
    let stored = elf.loads.first()?.memory.start..base + bytes.len() as u64 - STUB_LEN;
    if stored.start != base || !stored.contains(&elf.entry) {
        return None;
    }

    let lists = relocations(payload.get(to_usize(elf.end)..)?)?;
    let mut end = elf.entry + 1;
    for (list, width) in lists.iter().zip([8, 4, 4]) {
        for &address in list {
            let address = u64::from(address);
            if address < base || address + width > stored.end {
                return None;
            }
            end = end.max(address + width);
        }
    }
    // Megabytes of zeros end most kernels. The guest's RAM is cleared, so they need not be moved.
    let zeros = bytes[offset(end)..].rchunks_exact(ZEROS.len()).take_while(|it| *it == ZEROS);
    bytes.truncate(bytes.len() - zeros.count() * ZEROS.len());
    bytes.resize(bytes.len().next_multiple_of(size_of::<u64>()), 0);

    let relocations = base + bytes.len() as u64 - STUB_LEN;
    for list in lists {
        list.iter().chain(&[0]).for_each(|address| bytes.extend_from_slice(&address.to_le_bytes()));
    }
    bytes.resize(bytes.len().next_multiple_of(size_of::<u64>()), 0);
    let image = base..base + bytes.len() as u64 - STUB_LEN;
    let alignment = header.kernel_alignment.get().into();
    let layout = Layout { image, relocations, entry: elf.entry, alignment, init_size };
    (layout.image.end <= free.end).then_some((layout, bytes))
}

const ZEROS: [u8; 4096] = [0; 4096];

/// The lists of [`Layout::relocations`], from the `table` that follows the ELF file. There, each
/// starts with a zero, and has the low halves of virtual addresses. Linux 6.18 has no second.
fn relocations(table: &[u8]) -> Option<[Vec<u32>; 3]> {
    let (words, []) = table.as_chunks() else { return None };
    let physical = |list: &[[u8; 4]]| -> Vec<_> {
        let address = |&word| u32::from_le_bytes(word).wrapping_sub(low32(linux::START_KERNEL_MAP));
        list.iter().map(address).collect()
    };
    match Vec::from_iter(words.splitn(5, |&word| word == [0; 4]))[..] {
        [[], wide, inverse, narrow] => Some([wide, inverse, narrow].map(physical)),
        [[], wide, narrow] => Some([wide, &[], narrow].map(physical)),
        _ => None,
    }
    .filter(|[wide, _, narrow]| !wide.is_empty() && !narrow.is_empty())
}
