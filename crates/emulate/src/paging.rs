//! Walks a guest's own page tables (AMD APM volume 2, chapter 5).

use core::fmt;
use core::ops::Deref;

use hardtack_types::{GuestPhysAddr, GuestRam, GuestVirtAddr, NotRam, PAGE_SIZE, Width, to_usize};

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

/// Why a linear address leads nowhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
#[derive(Clone, Copy, Debug)]
pub struct Fetched {
    bytes: [u8; MAX_LENGTH as usize],
    length: usize,
}

impl Deref for Fetched {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }
}

impl Paging {
    /// Where `address` leads, which need not be RAM. Outside long mode it wraps at 4 GiB.
    ///
    /// This is for accesses that the CPU has already allowed: it checks neither permissions nor
    /// reserved bits, and sets no accessed or dirty bit. PAE's four top entries are read from
    /// memory, as AMD-V's nested paging reads them.
    pub fn translate(
        &self,
        ram: &impl GuestRam,
        address: GuestVirtAddr,
    ) -> Result<GuestPhysAddr, WalkError> {
        let short = address.0 & Width::Dword.mask();
        let [_, mib2, gib1, level4, level5] = SHIFTS;
        if self.cr0 & CR0_PG == 0 {
            Ok(GuestPhysAddr(short))
        } else if self.efer & EFER_LMA != 0 {
            let top = if self.cr4 & CR4_LA57 != 0 { level5 } else { level4 };
            let sign_bits = address.0.cast_signed() >> top >> INDEX.ilog2();
            if !matches!(sign_bits, 0 | -1) {
                return Err(WalkError::NotMapped);
            }
            walk(ram, self.cr3 & FRAME, address.0, top, gib1)
        } else if self.cr4 & CR4_PAE != 0 {
            walk(ram, self.cr3 & PAE_ROOT, short, gib1, mib2)
        } else {
            self.walk32(ram, short)
        }
    }

    fn walk32(&self, ram: &impl GuestRam, address: u64) -> Result<GuestPhysAddr, WalkError> {
        let entry = |table: u64, shift: u32| {
            let offset = (address >> shift & INDEX32).wrapping_mul(Width::Dword as u64);
            present(ram.load_u32(GuestPhysAddr(table & FRAME32 | offset))?.into())
        };
        let [small, large] = SHIFTS32;
        let directory = entry(self.cr3, large)?;
        if self.cr4 & CR4_PSE != 0 && directory & LARGE != 0 {
            let (high_bits, up) = PSE36;
            return Ok(within(directory | (directory & high_bits) << up, large, address));
        }
        Ok(within(entry(directory, small)?, small, address))
    }

    /// The bytes at `address`, as many as an instruction can have. There are fewer if they run into
    /// a page that is absent, which a short instruction does not need.
    pub fn fetch(&self, ram: &impl GuestRam, address: GuestVirtAddr) -> Result<Fetched, WalkError> {
        let read =
            |at, into: &mut [u8]| Ok::<_, WalkError>(ram.read(self.translate(ram, at)?, into)?);
        let mut bytes = [0; _];
        let room = PAGE_SIZE.wrapping_sub(address.page_offset()).min(MAX_LENGTH.into());
        let (head, tail) = bytes.split_at_mut(to_usize(room));
        read(address, head)?;
        let next_page = GuestVirtAddr(address.0.wrapping_add(room));
        let whole = tail.is_empty() || read(next_page, tail).is_ok();
        Ok(Fetched { length: if whole { bytes.len() } else { to_usize(room) }, bytes })
    }
}

/// Follows 64-bit entries down from the level at shift `top`, with pages of up to `1 << largest`.
fn walk(
    ram: &impl GuestRam,
    mut table: u64,
    address: u64,
    top: u32,
    largest: u32,
) -> Result<GuestPhysAddr, WalkError> {
    for shift in SHIFTS.into_iter().rev().filter(|&shift| shift <= top) {
        let offset = (address >> shift & INDEX).wrapping_mul(Width::Qword as u64);
        let entry = present(ram.load_u64(GuestPhysAddr(table | offset))?)?;
        table = entry & FRAME;
        if entry & LARGE != 0 && shift <= largest {
            return Ok(within(table, shift, address));
        }
    }
    Ok(within(table, PAGE_SIZE.ilog2(), address))
}

fn present(entry: u64) -> Result<u64, WalkError> {
    if entry & PRESENT != 0 { Ok(entry) } else { Err(WalkError::NotMapped) }
}

/// `address`'s place in a page of `1 << shift` bytes. The low bits of `page` are flags.
fn within(page: u64, shift: u32, address: u64) -> GuestPhysAddr {
    let frame = u64::MAX << shift;
    GuestPhysAddr(page & frame | address & !frame)
}
