//! Segmentation and paging for an operand, with the checks of Intel SDM vol. 3, 5.6, 6.3 and 6.4.

use hardtack_types::{GuestPhysAddr, GuestVirtAddr, PAGE_SIZE, Width, low8, low32};

use super::{Bus, Cpu, Descriptor, Fault};
use crate::spec::page::*;
use crate::spec::{attribute, fault, flag};
use crate::{CodeSize, Paging, Segment};

/// The guest-physical location of a memory operand that has passed every check.
#[derive(Clone, Copy)]
pub(super) struct PhysicalOperand {
    first: u64,
    /// An address in the page of its last byte, which may be another page.
    last: u64,
    width: Width,
}

impl PhysicalOperand {
    /// Writes `value`, or without one reads. An operand in two pages goes byte by byte.
    pub fn access<B: Bus + ?Sized>(self, bus: &mut B, value: Option<u64>) -> u64 {
        let width = self.width;
        let room = PAGE_SIZE.wrapping_sub(self.first % PAGE_SIZE);
        if room >= width.bytes().into() {
            return bus.memory(GuestPhysAddr(self.first), width, value) & width.mask();
        }
        let second = (self.last & !(PAGE_SIZE - 1)).wrapping_sub(room);
        (0..u64::from(width.bytes())).fold(0, |loaded, byte| {
            let at = if byte < room { self.first } else { second }.wrapping_add(byte);
            let value = value.map(|value| value >> (byte << 3) & Width::Byte.mask());
            let read = bus.memory(GuestPhysAddr(at), Width::Byte, value);
            loaded | u64::from(low8(read)) << (byte << 3)
        })
    }
}

impl Descriptor {
    /// Whether the offsets from `first` to `last` are within the limit.
    #[inline]
    fn spans(&self, first: u64, last: u64) -> bool {
        if self.attributes & (attribute::CODE | attribute::EXPAND_DOWN) != attribute::EXPAND_DOWN {
            return last <= self.limit.into();
        }
        first > self.limit.into() && last <= self.pointer_width().mask()
    }

    /// The width of offsets in this segment, by its D/B bit.
    #[inline]
    pub(super) fn pointer_width(&self) -> Width {
        if self.attributes & attribute::BIG == 0 { Width::Word } else { Width::Dword }
    }

    #[inline]
    fn allows(&self, write: bool) -> bool {
        let has = |bit| self.attributes & bit != 0;
        has(attribute::PRESENT)
            && match has(attribute::CODE) {
                true => !write && has(attribute::READ_WRITE),
                false => !write || has(attribute::READ_WRITE),
            }
    }
}

impl Cpu {
    #[inline]
    pub(super) fn descriptor(&self, segment: Segment) -> &Descriptor {
        let [first, ..] = &self.segments;
        self.segments.get(segment as usize).unwrap_or(first)
    }

    #[inline]
    pub(super) fn is_canonical(&self, address: u64) -> bool {
        let sign_bit = if self.paging.cr4 & CR4_LA57 == 0 { 47 } else { 56 };
        matches!(address.cast_signed() >> sign_bit, 0 | -1)
    }

    /// Finds the operand of `width` at `offset`, if the guest may read it, or `write` it.
    pub(super) fn locate<B: Bus + ?Sized>(
        &self,
        bus: &mut B,
        segment: Segment,
        offset: u64,
        width: Width,
        write: bool,
    ) -> Result<PhysicalOperand, Fault> {
        let descriptor = self.descriptor(segment);
        let span = u64::from(width.bytes()).wrapping_sub(1);
        let is_long = self.size == CodeSize::Bits64;
        let is_flat = is_long && !matches!(segment, Segment::Fs | Segment::Gs);
        let mask = if is_long { Width::Qword } else { Width::Dword }.mask();
        let first = if is_flat { 0 } else { descriptor.base }.wrapping_add(offset) & mask;
        let last = first.wrapping_add(span) & mask;
        let is_allowed = if is_long {
            self.is_canonical(first) && self.is_canonical(last)
        } else {
            descriptor.spans(offset, offset.wrapping_add(span))
                && (self.paging.cr0 & CR0_PE == 0 || descriptor.allows(write))
        };
        if !is_allowed {
            return Err(match segment {
                Segment::Ss => Fault::Stack(0),
                _ => Fault::GeneralProtection(0),
            });
        }
        self.locate_linear(bus, first, last, width, write)
    }

    /// Like [`Self::locate`], from the linear addresses of the operand's first and last bytes.
    pub(super) fn locate_linear<B: Bus + ?Sized>(
        &self,
        bus: &mut B,
        first: u64,
        last: u64,
        width: Width,
        write: bool,
    ) -> Result<PhysicalOperand, Fault> {
        let last_page = last & !(PAGE_SIZE - 1);
        let is_split = last_page != first & !(PAGE_SIZE - 1);
        let first = self.translate(bus, first, write)?;
        let last = if is_split { self.translate(bus, last_page, write)? } else { first };
        Ok(PhysicalOperand { first, last, width })
    }

    /// Like [`Paging::translate`], for an access that the CPU has not made. So this checks the
    /// rights, and sets the accessed and dirty bits.
    fn translate<B: Bus + ?Sized>(
        &self,
        bus: &mut B,
        linear: u64,
        write: bool,
    ) -> Result<u64, Fault> {
        let Paging { cr0, cr3, cr4, efer } = self.paging;
        if cr0 & CR0_PG == 0 {
            return Ok(linear);
        }
        let is_long = efer & EFER_LMA != 0;
        let is_wide = is_long || cr4 & CR4_PAE != 0;
        let ([small, _, gib1, level4, level5], [_, mib4]) = (SHIFTS, SHIFTS32);
        let (mut table, mut shift) = if is_long {
            (cr3 & FRAME, if cr4 & CR4_LA57 == 0 { level4 } else { level5 })
        } else if is_wide {
            (cr3 & PAE_ROOT, gib1)
        } else {
            (cr3 & FRAME32, mib4)
        };
        let (index, size) = if is_wide { (INDEX, Width::Qword) } else { (INDEX32, Width::Dword) };
        let fault = |cause: u32| {
            let write = if write { fault::WRITE } else { 0 };
            let user = if self.privilege == 3 { fault::USER } else { 0 };
            Fault::Page(GuestVirtAddr(linear), cause | write | user)
        };

        let mut rights = WRITABLE | USER;
        loop {
            let at = table | (linear >> shift & index).wrapping_mul(size.bytes().into());
            let word = bus.load_entry(GuestPhysAddr(at & !7)).unwrap_or(0);
            let entry = word >> ((at & 7) << 3) & size.mask();
            if entry & PRESENT == 0 {
                return Err(fault(0));
            }
            table = entry & FRAME;
            // PAE's four top entries have no rights and no accessed bit.
            if is_long || shift != gib1 {
                let is_large = entry & LARGE != 0 && (is_wide || cr4 & CR4_PSE != 0);
                let (is_leaf, offset) = (is_large || shift == small, !(u64::MAX << shift));
                let is_misaligned = is_wide && table & offset & !LARGE_PAT != 0;
                if is_leaf && (shift > gib1 || is_misaligned)
                    || entry & NO_EXECUTE != 0 && efer & EFER_NXE == 0
                {
                    return Err(fault(fault::PRESENT | fault::RESERVED));
                }
                rights &= entry;
                if is_leaf && let Some(cause) = self.permission_fault(rights, entry, write) {
                    return Err(fault(cause));
                }
                let marked = entry | ACCESSED | if is_leaf && write { DIRTY } else { 0 };
                if marked != entry
                    && !bus.replace_entry(GuestPhysAddr(at), low32(entry), low32(marked))
                {
                    return Err(Fault::Changed);
                }
                if is_leaf {
                    let (high_bits, up) = PSE36;
                    let high = if shift == mib4 { (entry & high_bits) << up } else { 0 };
                    return Ok(table & !offset | high | linear & offset);
                }
            }
            shift = shift.wrapping_sub(index.trailing_ones());
        }
    }

    /// The error-code bits of a page fault, unless the `rights` of all levels and the `leaf`'s
    /// protection key allow the access.
    #[inline]
    fn permission_fault(&self, rights: u64, leaf: u64, write: bool) -> Option<u32> {
        let Paging { cr0, cr4, .. } = self.paging;
        let (is_user, is_users_page) = (self.privilege == 3, rights & USER != 0);
        let needs_writable = write && (is_user || cr0 & CR0_WP != 0);
        let has_key = is_users_page && cr4 & CR4_PKE != 0 && self.paging.efer & EFER_LMA != 0;
        let key = self.pkru >> ((leaf >> KEY_SHIFT & 0xf) << 1);
        if has_key && (key & KEY_NO_ACCESS != 0 || needs_writable && key & KEY_NO_WRITE != 0) {
            return Some(fault::PRESENT | fault::KEY);
        }
        let is_wrong_privilege = match is_user {
            true => !is_users_page,
            false => is_users_page && cr4 & CR4_SMAP != 0 && self.rflags & flag::AC == 0,
        };
        (is_wrong_privilege || needs_writable && rights & WRITABLE == 0).then_some(fault::PRESENT)
    }
}
