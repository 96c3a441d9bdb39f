//! The code that starts an unpacked Linux, `stub.s`, and the places that it may choose from.

use std::ops::Range;

use hardtack_manifest::{layout, limit};
use hardtack_types::{GIB, KIB, PAGE_SIZE, low32};
use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};
use static_assertions::{const_assert, const_assert_eq};
use zerocopy::little_endian::U32;
use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::spec::linux::{KERNEL_IMAGE_SIZE, MIN_KERNEL_ALIGN};
use super::vmlinux::Layout;

/// The RAM just below the kernel that the stub has, for its code, stack and page tables.
pub const STUB_LEN: u64 = 64 * KIB;

// What the stub's three PDPTs reach, and the two words that it reads of the seed.
const_assert!(limit::MEMORY + layout::HIGH_RAM + GIB <= 3 * 512 * GIB);
const_assert!(limit::SEED >= 16);

/// The stub's code, unless build.rs could not assemble it.
pub fn code() -> Option<&'static [u8]> {
    assembled(include_bytes!(concat!(env!("OUT_DIR"), "/stub.o")))
}

/// The code in an `object` of build.rs's.
pub fn assembled(object: &[u8]) -> Option<&[u8]> {
    let sections = FileHeader64::parse(object).ok()?.sections(LittleEndian, object).ok()?;
    let (_, section) = sections.section_by_name(LittleEndian, b".stub")?;
    section.data(LittleEndian, object).ok().filter(|code| code.len() as u64 <= PAGE_SIZE)
}

/// What the stub is told. Its addresses are those from before the kernel moves, and a slot is a move
/// by a multiple of `alignment`.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct Parameters {
    stub: U32,
    seed: U32,
    image: U32,
    image_end: U32,
    relocations: U32,
    entry: U32,
    alignment: U32,
    virtual_slots: U32,
    /// The sum of the areas' slots.
    physical_slots: U32,
    areas: [Area; 3],
}

/// A run of physical slots.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct Area {
    first: U32,
    slots: U32,
}

const_assert_eq!(std::mem::offset_of!(Parameters, areas), 36);

impl Parameters {
    /// Has the kernel run where it is loaded, and at the address that it was linked for. `seed` is
    /// the address of the random bytes that the host writes at each boot.
    pub fn fixed(kernel: &Layout, seed: u64) -> Self {
        let word = |value| U32::new(low32(value));
        let mut areas: [Area; 3] = FromZeros::new_zeroed();
        areas[0].slots.set(1);
        Self {
            stub: word(kernel.image.start - STUB_LEN),
            seed: word(seed),
            image: word(kernel.image.start),
            image_end: word(kernel.image.end),
            relocations: word(kernel.relocations),
            entry: word(kernel.entry),
            alignment: word(kernel.alignment),
            virtual_slots: word(1),
            physical_slots: word(1),
            areas,
        }
    }

    /// Offers the kernel the slots that its decompressor's KASLR would, in a guest with `memory`
    /// bytes and this `initrd`: all from its load address up.
    pub fn randomized(kernel: &Layout, seed: u64, memory: u64, initrd: &Range<u64>) -> Self {
        let base = kernel.image.start;
        // Linux maps itself with large pages, and all of the last must be RAM.
        let len = kernel.init_size.next_multiple_of(MIN_KERNEL_ALIGN);
        let area = |free: Range<u64>| {
            let first = free.start.saturating_sub(base).div_ceil(kernel.alignment);
            let end =
                free.end.checked_sub(base + len).map_or(0, |room| room / kernel.alignment + 1);
            Area { first: low32(first).into(), slots: low32(end.saturating_sub(first)).into() }
        };
        let [low, high] = layout::ram(memory);
        let areas = [0..initrd.start, initrd.end..low.end, high].map(area);

        let mut this = Self::fixed(kernel, seed);
        this.virtual_slots = area(0..KERNEL_IMAGE_SIZE).slots;
        // With so little RAM that there is no slot, it stays where it is loaded.
        if let slots @ 1.. = areas.iter().map(|area| area.slots.get()).sum() {
            (this.physical_slots, this.areas) = (slots.into(), areas);
        }
        this
    }
}

#[cfg(test)]
mod tests {
    use hardtack_types::MIB;

    use super::*;

    /// The virtual slots, and each area's first and last address, for a kernel of 55M at 16M.
    fn slots(alignment: u64, memory: u64, initrd: Range<u64>) -> (u32, Vec<[u64; 2]>) {
        let (image, init_size) = (16 * MIB..50 * MIB, 55 * MIB);
        let kernel = Layout { image, relocations: 0, entry: 0, alignment, init_size };
        let Parameters { virtual_slots, physical_slots, areas, .. } =
            Parameters::randomized(&kernel, 0, memory, &initrd);
        let areas = areas.map(|Area { first, slots }| (first.get(), slots.get()));
        assert_eq!(physical_slots, areas.iter().map(|(_, slots)| slots).sum::<u32>());
        let mib = |slot| 16 + u64::from(slot) * alignment / MIB;
        let areas = areas.into_iter().filter(|&(_, slots)| slots != 0);
        let bounds = areas.map(|(first, slots)| [mib(first), mib(first + slots - 1)]);
        (virtual_slots.get(), bounds.collect())
    }

    #[test]
    fn the_slots_are_all_of_ram_but_the_initrd() {
        assert_eq!(slots(2 * MIB, 256 * MIB, 0..0), (477, vec![[16, 200]]));
        assert_eq!(slots(16 * MIB, 256 * MIB, 247 * MIB..256 * MIB), (60, vec![[16, 176]]));
        assert_eq!(
            slots(2 * MIB, limit::MEMORY, 2 * GIB - 3 * MIB..2 * GIB - 1).1,
            [[16, 1988], [2048, 3016], [4096, 1025 * 1024 - 56]]
        );
    }

    #[test]
    fn a_kernel_that_only_just_fits_stays_where_it_is() {
        assert_eq!(slots(2 * MIB, 72 * MIB, 71 * MIB..72 * MIB), (477, vec![[16, 16]]));
    }

    #[test]
    fn the_stub_needs_no_linker() {
        use object::elf::SHT_RELA;
        let object: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/stub.o"));
        let sections = FileHeader64::parse(object).unwrap().sections(LittleEndian, object).unwrap();
        assert!(sections.iter().all(|section| section.sh_type(LittleEndian) != SHT_RELA));
        assert!(code().is_some());
    }
}
