//! The walker against page tables built here.

use std::collections::HashMap;

use hardtack_emulate::{CodeSize, MmioDecoder, Paging, WalkError, decode_mmio};
use hardtack_harness::{Input, check};
use hardtack_types::{GuestPhysAddr, GuestRam, GuestVirtAddr, NotRam};

/// Sparse RAM that ends at 4 GiB, and that nothing under test may write.
#[derive(Default)]
struct Ram {
    bytes: HashMap<u64, u8>,
    /// What every eight bytes hold until they are set.
    fill: u64,
}

impl Ram {
    fn set(&mut self, at: u64, bytes: &[u8]) {
        self.bytes.extend((at..).zip(bytes.iter().copied()));
    }

    fn load<const N: usize>(&self, at: GuestPhysAddr) -> Result<[u8; N], NotRam> {
        assert_eq!(at.0 % N as u64, 0, "misaligned entry");
        let mut bytes = [0; N];
        self.read(at, &mut bytes).map(|()| bytes)
    }
}

impl GuestRam for Ram {
    fn read(&self, at: GuestPhysAddr, into: &mut [u8]) -> Result<(), NotRam> {
        at.checked_add(into.len() as u64).filter(|end| end.0 <= 1 << 32).ok_or(NotRam)?;
        for (at, byte) in (at.0..).zip(into) {
            *byte = *self.bytes.get(&at).unwrap_or(&self.fill.to_le_bytes()[(at % 8) as usize]);
        }
        Ok(())
    }
    fn load_u16(&self, at: GuestPhysAddr) -> Result<u16, NotRam> {
        self.load(at).map(u16::from_le_bytes)
    }
    fn load_u32(&self, at: GuestPhysAddr) -> Result<u32, NotRam> {
        self.load(at).map(u32::from_le_bytes)
    }
    fn load_u64(&self, at: GuestPhysAddr) -> Result<u64, NotRam> {
        self.load(at).map(u64::from_le_bytes)
    }
    fn write(&self, _: GuestPhysAddr, _: &[u8]) -> Result<(), NotRam> {
        panic!("the walker wrote")
    }
    fn store_u16(&self, _: GuestPhysAddr, _: u16) -> Result<(), NotRam> {
        panic!("the walker wrote")
    }
    fn store_u32(&self, _: GuestPhysAddr, _: u32) -> Result<(), NotRam> {
        panic!("the walker wrote")
    }
}

#[derive(Clone, Copy, Debug)]
struct Format {
    paging: Paging,
    root: u64,
    /// The index bits of each level down to the leaf, and the bits of the offset in the page.
    levels: &'static [u32],
    page: u32,
    /// The width of a physical address.
    physical: u32,
}

const fn format(cr4: u64, efer: u64, levels: &'static [u32], page: u32, physical: u32) -> Format {
    // PAE's root need only be 32-byte aligned. Elsewhere CR3's low bits are flags or a PCID.
    let (cr3, root) = if levels[0] == 2 { (0x1ff8, 0x1fe0) } else { (0x1ff8, 0x1000) };
    Format { paging: Paging { cr0: 0x8000_0001, cr3, cr4, efer }, root, levels, page, physical }
}

const LONG: Format = format(0x20, 0x500, &[9, 9, 9, 9], 12, 52);
const FORMATS: &[Format] = &[
    format(0, 0, &[10, 10], 12, 32),
    format(0x10, 0, &[10, 10], 12, 32),
    format(0x10, 0, &[10], 22, 40),
    format(0x20, 0, &[2, 9, 9], 12, 52),
    format(0x20, 0, &[2, 9], 21, 52),
    LONG,
    format(0x20, 0x500, &[9, 9, 9], 21, 52),
    format(0x20, 0x500, &[9, 9], 30, 52),
    format(0x1020, 0x500, &[9, 9, 9, 9, 9], 12, 52),
    format(0x1020, 0x500, &[9, 9, 9, 9], 21, 52),
    format(0x1020, 0x500, &[9, 9, 9], 30, 52),
];

impl Format {
    fn linear_bits(&self) -> u32 {
        self.page + self.levels.iter().sum::<u32>()
    }

    fn canonical(&self, address: u64) -> u64 {
        match 64 - self.linear_bits() {
            32 => address & 0xffff_ffff,
            spare => ((address << spare).cast_signed() >> spare).cast_unsigned(),
        }
    }

    /// Maps the page at `linear`, with one table for each level, and returns where the entries are.
    fn map(&self, ram: &mut Ram, linear: u64, frame: u64, noise: u64) -> Vec<u64> {
        let size = if self.levels[0] == 10 { 4 } else { 8 };
        let flags = 1 | noise & 0xfff0_0000_0000_0f7e;
        let (mut table, mut shift, mut entries) = (self.root, self.linear_bits(), vec![]);
        for bits in self.levels {
            shift -= bits;
            let at = table + (linear >> shift) % (1 << bits) * size as u64;
            table = (table & !0xfff) + 0x1000;
            // A leaf may have its PAT bit set.
            let entry = match self.page {
                page if shift > page => table,
                12 => frame | noise & 0x80,
                22 => frame & 0xffff_ffff | frame >> 32 << 13 | 0x80 | noise & 0x1000,
                _ => frame | 0x80 | noise & 0x1000,
            };
            ram.set(at, &(entry | flags).to_le_bytes()[..size]);
            entries.push(at);
        }
        entries
    }
}

pub(crate) fn harness(input: &mut Input) {
    let (format, mut ram) = (input.pick(FORMATS), Ram::default());
    let linear = format.canonical(input.u64());
    let frame = (input.u64() % (1 << format.physical)) >> format.page << format.page;
    let entries = format.map(&mut ram, linear, frame, input.u64());
    let walk = |ram: &Ram, linear| format.paging.translate(ram, GuestVirtAddr(linear));
    let expected = Ok(GuestPhysAddr(frame + linear % (1 << format.page)));
    assert_eq!(walk(&ram, linear), expected);
    for bit in format.linear_bits()..64 {
        let wraps = format.linear_bits() == 32;
        let beyond = if wraps { expected } else { Err(WalkError::NotMapped) };
        assert_eq!(walk(&ram, linear ^ 1 << bit), beyond);
    }
    for at in &entries {
        let low = ram.bytes[at];
        ram.set(*at, &[low & !1]);
        assert_eq!(walk(&ram, linear), Err(WalkError::NotMapped));
        ram.set(*at, &[low]);
    }

    // Any change to the registers and tables gives a physical address or an error.
    let (mut paging, mut decoder) = (format.paging, MmioDecoder::default());
    for _ in 0..input.below(8) {
        let Paging { cr0, cr3, cr4, efer } = &mut paging;
        match input.below(3) {
            0 => *[cr0, cr3, cr4, efer][input.below(4)] ^= input.number(),
            1 => ram.set(input.pick(&entries), &input.number().to_le_bytes()),
            _ => ram.fill = input.number(),
        }
        let at = GuestVirtAddr(input.mostly(&[linear, linear | 0xff8, u64::MAX]));
        let physical = paging.translate(&ram, at);
        assert!(physical.map_or(true, |to| to.0 < 1 << 52 && to.page_offset() == at.page_offset()));
        let Ok(code) = paging.fetch(&ram, at) else { continue };
        assert!(physical.is_ok() && (1..=15).contains(&code.len()));
        input.reach("a fetch that is cut short", code.len() < 15);
        let is_plain = at.page_offset() <= 0xff8;
        assert_eq!(paging.finds_bare(&ram, at, &code[..1]), is_plain);
        assert!(!paging.finds_bare(&ram, at, &[!code[0]]));
        for _ in 0..2 {
            let size = input.pick(&[CodeSize::Bits16, CodeSize::Bits32, CodeSize::Bits64]);
            assert_eq!(decoder.decode(&code, size).copied(), decode_mmio(&code, size));
        }
    }
}

#[test]
fn finds_what_was_mapped_and_survives_what_was_not() {
    check(harness, 2000, &["a fetch that is cut short"]);
}

#[test]
fn without_paging_an_address_is_physical() {
    let paging = Paging { cr0: 1, cr3: 0x1000, cr4: 0x20, efer: 0x100 };
    let at = paging.translate(&Ram::default(), GuestVirtAddr(0x1_fee0_0020));
    assert_eq!(at, Ok(GuestPhysAddr(0xfee0_0020)));
}

#[test]
fn without_pse_the_size_bit_means_nothing() {
    let mut ram = Ram::default();
    let entries = FORMATS[0].map(&mut ram, 0x5000, 0x9000, 0);
    ram.set(entries[0], &[0x81]);
    assert_eq!(FORMATS[0].paging.translate(&ram, GuestVirtAddr(0x5004)), Ok(GuestPhysAddr(0x9004)));
}

#[test]
fn a_table_outside_ram_is_named() {
    let paging = Paging { cr3: 1 << 32, ..LONG.paging };
    assert_eq!(paging.translate(&Ram::default(), GuestVirtAddr(0)), Err(WalkError::NotRam));
}

#[test]
fn a_fetch_crosses_into_the_next_page_if_there_is_one() {
    let fetch = |ram: &Ram, at| LONG.paging.fetch(ram, GuestVirtAddr(at)).map(|code| code.to_vec());
    let mut ram = Ram::default();
    ram.set(0x9_0ff1, b"the last 15 ...");
    ram.set(0x7_0000, b"and the next");
    assert_eq!(fetch(&ram, 0x40_0ffd), Err(WalkError::NotMapped));

    LONG.map(&mut ram, 0x40_0000, 0x9_0000, 0);
    assert_eq!(fetch(&ram, 0x40_0ff1).unwrap(), b"the last 15 ...");
    assert_eq!(fetch(&ram, 0x40_0ffd).unwrap(), b"...");

    LONG.map(&mut ram, 0x40_1000, 1 << 32, 0);
    assert_eq!(fetch(&ram, 0x40_0ffd).unwrap(), b"...");
    assert_eq!(fetch(&ram, 0x40_1000), Err(WalkError::NotRam));

    LONG.map(&mut ram, 0x40_1000, 0x7_0000, 0);
    assert_eq!(fetch(&ram, 0x40_0ffd).unwrap(), b"...and the next");
}

#[test]
fn a_decoder_answers_afresh_when_the_code_or_its_size_changes() {
    let (mut ram, mut decoder) = (Ram::default(), MmioDecoder::default());
    let (load, far, refused) = (&[0x8b, 0x07][..], &[0x8b, 0x87, 1, 2, 3, 4][..], &[0x90][..]);
    for code in [load, load, far, refused, refused, far, &[0x8b, 0x87, 1, 2, 3, 5], load] {
        ram.set(0x1000, code);
        let code = Paging::default().fetch(&ram, GuestVirtAddr(0x1000)).unwrap();
        for size in [CodeSize::Bits64, CodeSize::Bits64, CodeSize::Bits16, CodeSize::Bits64] {
            assert_eq!(decoder.decode(&code, size).copied(), decode_mmio(&code, size));
        }
    }
}
