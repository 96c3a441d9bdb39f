//! Walks a guest's own page tables (AMD APM volume 2, chapter 5).

use core::fmt;
use core::ops::Deref;

use hardtack_types::{
    GuestPhysAddr, GuestRam, GuestVirtAddr, NotRam, PAGE_SIZE, Width, low8, to_usize,
};

use crate::spec::MAX_LENGTH;
use crate::spec::page::*;

/// The registers that decide how a vCPU translates linear addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named by its register")]
pub struct Paging {
    pub cr0: u64,
    pub cr3: u64,
    pub cr4: u64,
    pub efer: u64,
}

/// Why a linear address cannot be translated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// As wide as an address, so that a walk's result comes back in two registers.
#[repr(u64)]
pub enum WalkError {
    /// The address is not canonical, or an entry on its way is not present.
    NotMapped,
    /// A table, or the code to be fetched, lies outside the guest's RAM.
    NotRam,
}

impl From<NotRam> for WalkError {
    fn from(_: NotRam) -> Self {
        Self::NotRam
    }
}

impl fmt::Display for WalkError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotMapped => "the guest's page tables do not map the address",
            Self::NotRam => "the guest's page tables lead outside its RAM",
        })
    }
}

impl core::error::Error for WalkError {}

/// One to 15 bytes of code, as a slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(align(8))]
pub struct Fetched([u8; Self::SIZE]);

impl Fetched {
    /// The length goes after the code, which makes two words to move and compare.
    const SIZE: usize = MAX_LENGTH as usize + 1;

    #[inline(always)]
    fn new(mut bytes: [u8; Self::SIZE], length: u8) -> Self {
        let [.., last] = &mut bytes;
        *last = length;
        Self(bytes)
    }
}

impl Deref for Fetched {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let [bytes @ .., length] = &self.0;
        bytes.get(..usize::from(*length)).unwrap_or_default()
    }
}

impl Paging {
    /// Translates `address` to a guest-physical one, which need not be RAM. Outside long mode it
    /// wraps at 4 GiB.
    ///
    /// This is for accesses that the CPU has already allowed: it checks neither permissions nor
    /// reserved bits, and sets no accessed or dirty bit. PAE's four top entries are read from
    /// memory, as AMD-V's nested paging reads them.
    #[inline(always)]
    pub fn translate(
        &self,
        ram: &impl GuestRam,
        address: GuestVirtAddr,
    ) -> Result<GuestPhysAddr, WalkError> {
        let Self { cr0, cr3, cr4, efer } = *self;
        if efer & EFER_LMA == 0 || cr4 & CR4_LA57 != 0 {
            return translate_slow(ram, address.0, cr0, cr3, cr4, efer);
        }
        let [.., level4, _] = SHIFTS;
        check_canonical(address.0, level4)?;
        walk_four_levels(ram, cr3, address.0)
    }

    /// The bytes at `address`, as many as an instruction can have. There are fewer if they run into
    /// a page that is absent, which a short instruction does not need.
    #[inline(always)]
    pub fn fetch(&self, ram: &impl GuestRam, address: GuestVirtAddr) -> Result<Fetched, WalkError> {
        let (at, mut bytes) = (self.translate(ram, address)?, [0; _]);
        let room = PAGE_SIZE.wrapping_sub(address.page_offset());
        if room <= MAX_LENGTH.into() {
            let next_page = GuestVirtAddr(address.0.wrapping_add(room));
            return { *self }.fetch_across(ram, at, room, next_page);
        }
        ram.read(at, &mut bytes)?;
        Ok(Fetched::new(bytes, MAX_LENGTH))
    }

    /// A fast check that the instruction at `address` is `opcode` without a prefix. It also returns
    /// false near the end of a page, so fall back on [`Self::fetch`].
    #[inline(always)]
    pub fn finds_bare(&self, ram: &impl GuestRam, address: GuestVirtAddr, opcode: &[u8]) -> bool {
        const WORD: usize = size_of::<u64>();
        let mut bytes = [0; WORD];
        address.page_offset() <= const { PAGE_SIZE - WORD as u64 }
            && self.translate(ram, address).is_ok_and(|at| ram.read(at, &mut bytes).is_ok())
            && bytes.starts_with(opcode)
    }

    /// Fetches across a page boundary, with only `room` bytes left in the page from `at`.
    #[cold]
    fn fetch_across(
        &self,
        ram: &impl GuestRam,
        at: GuestPhysAddr,
        room: u64,
        next_page: GuestVirtAddr,
    ) -> Result<Fetched, WalkError> {
        let mut bytes = [0; _];
        let (head, tail) = bytes.split_at_mut_checked(to_usize(room)).ok_or(NotRam)?;
        ram.read(at, head)?;
        let whole = self.translate(ram, next_page).is_ok_and(|at| ram.read(at, tail).is_ok());
        Ok(Fetched::new(bytes, if whole { MAX_LENGTH } else { low8(room) }))
    }
}

/// The uncommon modes: no paging, or two, three or five levels. The registers are separate
/// arguments, so that the fast path need not spill them to memory for the call.
#[cold]
fn translate_slow(
    ram: &impl GuestRam,
    address: u64,
    cr0: u64,
    cr3: u64,
    cr4: u64,
    efer: u64,
) -> Result<GuestPhysAddr, WalkError> {
    let (short, [_, _, gib1, _, level5]) = (address & Width::Dword.mask(), SHIFTS);
    if efer & EFER_LMA != 0 {
        check_canonical(address, level5)?;
        walk_four_levels(ram, entry(ram, cr3 & FRAME, address, level5)?, address)
    } else if cr0 & CR0_PG == 0 {
        Ok(GuestPhysAddr(short))
    } else if cr4 & CR4_PAE == 0 {
        walk32(ram, cr3, cr4, short)
    } else {
        walk_directory(ram, entry(ram, cr3 & PAE_ROOT, short, gib1)?, short)
    }
}

fn walk32(
    ram: &impl GuestRam,
    cr3: u64,
    cr4: u64,
    address: u64,
) -> Result<GuestPhysAddr, WalkError> {
    let entry = |table: u64, shift: u32| {
        let offset = (address >> shift & INDEX32).wrapping_mul(Width::Dword as u64);
        present(ram.load_u32(GuestPhysAddr(table & FRAME32 | offset))?.into())
    };
    let [small, large] = SHIFTS32;
    let directory = entry(cr3, large)?;
    if cr4 & CR4_PSE != 0 && directory & LARGE != 0 {
        let (high_bits, up) = PSE36;
        return Ok(address_in_page(directory | (directory & high_bits) << up, large, address));
    }
    Ok(address_in_page(entry(directory, small)?, small, address))
}

/// For tables whose top level is at `shift`.
#[inline(always)]
fn check_canonical(address: u64, shift: u32) -> Result<(), WalkError> {
    match address.cast_signed() >> shift >> INDEX.ilog2() {
        0 | -1 => Ok(()),
        _ => Err(WalkError::NotMapped),
    }
}

/// Walks four levels from `root`, which is CR3 or an entry of a fifth level.
#[inline(never)]
fn walk_four_levels(
    ram: &impl GuestRam,
    root: u64,
    address: u64,
) -> Result<GuestPhysAddr, WalkError> {
    let [_, _, gib1, level4, _] = SHIFTS;
    let pointers = entry(ram, root & FRAME, address, level4)?;
    let directory = entry(ram, pointers & FRAME, address, gib1)?;
    if directory & LARGE != 0 {
        return Ok(address_in_page(directory & FRAME, gib1, address));
    }
    walk_directory(ram, directory, address)
}

/// The 64-bit entry for `address` in a table of the level at `shift`.
#[inline(always)]
fn entry(ram: &impl GuestRam, table: u64, address: u64, shift: u32) -> Result<u64, WalkError> {
    let offset = (address >> shift & INDEX).wrapping_mul(Width::Qword as u64);
    present(ram.load_u64(GuestPhysAddr(table | offset))?)
}

/// The last two levels, from the entry that points to the page directory.
#[inline(always)]
fn walk_directory(
    ram: &impl GuestRam,
    directory: u64,
    address: u64,
) -> Result<GuestPhysAddr, WalkError> {
    let [kib4, mib2, ..] = SHIFTS;
    let table = entry(ram, directory & FRAME, address, mib2)?;
    if table & LARGE != 0 {
        return Ok(address_in_page(table & FRAME, mib2, address));
    }
    Ok(address_in_page(entry(ram, table & FRAME, address, kib4)? & FRAME, kib4, address))
}

#[inline]
fn present(entry: u64) -> Result<u64, WalkError> {
    if entry & PRESENT != 0 { Ok(entry) } else { Err(WalkError::NotMapped) }
}

/// The physical address of `address` in a page of `1 << shift` bytes. The low bits of `page` are
/// flags.
#[inline]
fn address_in_page(page: u64, shift: u32, address: u64) -> GuestPhysAddr {
    let frame = u64::MAX << shift;
    GuestPhysAddr(page & frame | address & !frame)
}
