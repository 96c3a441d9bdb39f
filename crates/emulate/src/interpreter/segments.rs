//! Segment loads, with the checks of `mov`, `jmp`, `lldt` and `ltr` (Intel SDM vol. 2).

use hardtack_types::{Width, low8, low16, low32};

use super::{Bus, Cpu, Descriptor, Fault};
use crate::spec::attribute::*;
use crate::spec::page::{CR0_PE, EFER_LMA};
use crate::spec::{flag, selector};
use crate::{CodeSize, Segment};

// Indices into `Cpu::segments`.
const CS: u8 = Segment::Cs as u8;
const SS: u8 = Segment::Ss as u8;
pub(super) const LDTR: u8 = 6;
const TR: u8 = 7;

impl Descriptor {
    #[inline]
    fn unpack(selector: u16, entry: u64) -> Self {
        let attributes = low16(entry >> 40 & 0xff | entry >> 44 & 0xf00);
        let limit = low32(entry & 0xffff | entry >> 32 & 0xf_0000);
        let limit = if attributes & GRANULAR == 0 { limit } else { limit << 12 | 0xfff };
        Self { selector, attributes, limit, base: entry >> 16 & 0xff_ffff | entry >> 56 << 24 }
    }
}

impl Cpu {
    pub(super) fn load_segment<B: Bus + ?Sized>(
        &mut self,
        bus: &mut B,
        index: u8,
        selector: u16,
    ) -> Result<(), Fault> {
        let is_real = self.paging.cr0 & CR0_PE == 0 || self.rflags & flag::VM != 0;
        let (level, old) = (u16::from(self.privilege), self.segments.get(usize::from(index)));
        // The CPU would have faulted before it came to memory.
        let old = *old.filter(|_| index < LDTR || !is_real && level == 0).ok_or(Fault::Changed)?;
        let new = if is_real {
            Descriptor { selector, base: u64::from(selector) << 4, ..old }
        } else if selector > selector::RPL {
            self.fetch_descriptor(bus, index, selector)?
        } else {
            let is_stack = self.size == CodeSize::Bits64 && selector == level && level != 3;
            if index == CS || index == TR || index == SS && !is_stack {
                return Err(Fault::GeneralProtection(0));
            }
            // A null SS still holds the privilege level.
            Descriptor { selector, attributes: level << DPL_SHIFT, limit: 0, base: 0 }
        };
        if index == CS {
            self.size = match new.pointer_width() {
                _ if self.is_long_mode() && new.attributes & LONG != 0 => CodeSize::Bits64,
                Width::Word => CodeSize::Bits16,
                _ => CodeSize::Bits32,
            };
        }
        if let Some(register) = self.segments.get_mut(usize::from(index)) {
            *register = new;
        }
        self.loaded_segment = Some(index);
        Ok(())
    }

    /// Reads and checks a descriptor for the register at `index`, and marks it as accessed or busy.
    fn fetch_descriptor<B: Bus + ?Sized>(
        &mut self,
        bus: &mut B,
        index: u8,
        selector: u16,
    ) -> Result<Descriptor, Fault> {
        let code = selector & !selector::RPL;
        let is_system = index >= LDTR;
        let refused = Fault::GeneralProtection(code);
        let [.., ldt, _] = self.segments;
        let (base, limit) = match selector & selector::LOCAL {
            0 => self.gdt,
            _ if is_system || ldt.attributes & PRESENT == 0 => return Err(refused),
            _ => (ldt.base, ldt.limit),
        };
        let (offset, is_double) = (u32::from(selector & !7), is_system && self.is_long_mode());
        if offset.wrapping_add(if is_double { 15 } else { 7 }) > limit {
            return Err(refused);
        }
        let at = base.wrapping_add(offset.into());
        let mut new = Descriptor::unpack(selector, self.access_table(bus, at, None)?);
        if is_double {
            new.base |= self.access_table(bus, at.wrapping_add(8), None)? << 32;
        }

        let has = |bits| new.attributes & bits == bits;
        let (kind, level) = (new.attributes & KIND, u16::from(self.privilege));
        let (rpl, dpl) = (selector & selector::RPL, new.attributes >> DPL_SHIFT & 3);
        let conforms = has(CODE | CONFORMING);
        let is_allowed = match index {
            LDTR => kind == LDT,
            TR => kind == TSS || kind == TSS16 && !is_double,
            CS if !has(CODE_OR_DATA) => return Err(Fault::Unsupported),
            CS => {
                let is_reachable =
                    if conforms { dpl <= level } else { dpl == level && rpl <= level };
                has(CODE) && is_reachable && !(self.is_long_mode() && has(LONG | BIG))
            }
            SS => has(CODE_OR_DATA | READ_WRITE) && !has(CODE) && rpl == level && dpl == level,
            _ => {
                let is_readable = !has(CODE) || has(READ_WRITE);
                has(CODE_OR_DATA) && is_readable && (conforms || rpl.max(level) <= dpl)
            }
        };
        if !is_allowed || !self.is_canonical(new.base) {
            return Err(refused);
        }
        if !has(PRESENT) {
            return Err(if index == SS { Fault::Stack(code) } else { Fault::NotPresent(code) });
        }
        let mark = if index == TR { BUSY } else { ACCESSED };
        if index != LDTR && !has(mark) {
            new.attributes |= mark;
            self.access_table(bus, at.wrapping_add(OFFSET), Some(low8(new.attributes.into())))?;
        }
        if index == CS {
            new.selector = code | level;
        }
        Ok(new)
    }

    /// Writes one byte of a descriptor table, or without one reads eight. At any privilege level
    /// this is a supervisor's access, which RFLAGS.AC does not exempt from SMAP.
    fn access_table<B: Bus + ?Sized>(
        &mut self,
        bus: &mut B,
        at: u64,
        value: Option<u8>,
    ) -> Result<u64, Fault> {
        let mask = if self.is_long_mode() { Width::Qword } else { Width::Dword }.mask();
        let (width, span) = if value.is_some() { (Width::Byte, 0) } else { (Width::Qword, 7) };
        let saved = (self.privilege, self.rflags);
        (self.privilege, self.rflags) = (0, 0);
        let (first, last) = (at & mask, at.wrapping_add(span) & mask);
        let operand = self.locate_linear(bus, first, last, width, value.is_some());
        (self.privilege, self.rflags) = saved;
        Ok(operand?.access(bus, value.map(u64::from)))
    }

    #[inline]
    fn is_long_mode(&self) -> bool {
        self.paging.efer & EFER_LMA != 0
    }
}
