//! Resident registers as operands of an emulated instruction.

use core::arch::asm;
use core::mem::offset_of;

use hardtack_emulate::interpreter::VectorRegister;
use hardtack_types::low8;

use super::{ExtendedState, Resident, SaveArea};
use crate::spec::xcr0;

// Offsets in `SaveArea::rest` (Intel SDM vol. 1, 10.5.1 and 13.4.2).
const REST: usize = offset_of!(SaveArea, rest);
const X87_REGISTERS: usize = 32 - REST;
const XMM_REGISTERS: usize = 160 - REST;
const COMPONENTS_IN_USE: usize = 512 - REST;
/// In the high byte of the x87 status word.
const TOP_SHIFT: u8 = 3;

impl Resident {
    /// Internal to Hardtack's crates. The guest's PKRU.
    #[doc(hidden)]
    pub fn pkru(&self) -> u32 {
        let mut pkru = self.pkru;
        if self.loaded.is_some_and(ExtendedState::has_keys) {
            // SAFETY: `load` was promised that the instruction exists, and it only reads.
            unsafe { asm!("rdpkru", out("eax") pkru, in("ecx") 0, out("edx") _, options(nostack)) };
        }
        pkru
    }

    /// Internal to Hardtack's crates. Returns a vector register, and writes `value` to it if there
    /// is one. The host has no other use for these registers, so this goes by way of the save area.
    #[doc(hidden)]
    pub fn access_vector(&mut self, register: VectorRegister, value: Option<u64>) -> u64 {
        let loaded = self.loaded;
        self.save();
        let old = self.area.access(register, value);
        if let Some(cpu) = loaded {
            // SAFETY: it was loaded on this CPU, and registers can hold any bytes.
            unsafe { self.load(cpu) };
        }
        old
    }
}

impl SaveArea {
    fn access(&mut self, register: VectorRegister, value: Option<u64>) -> u64 {
        let (at, component) = match register {
            VectorRegister::XmmHalf(half) => {
                (XMM_REGISTERS.wrapping_add(usize::from(half % 32) << 3), xcr0::SSE)
            }
            VectorRegister::Mmx(number) => {
                self.enter_mmx();
                (X87_REGISTERS.wrapping_add(usize::from(number % 8) << 4), xcr0::X87)
            }
        };
        // XRSTOR ignores the bytes of a component that is not marked as in use.
        self.rest[COMPONENTS_IN_USE] |= low8(component);
        let slot = self.rest.get_mut(at..).and_then(<[u8]>::first_chunk_mut::<10>);
        let Some([bytes @ .., exponent_low, exponent_high]) = slot else { return 0 };
        let old = u64::from_le_bytes(*bytes);
        *bytes = value.unwrap_or(old).to_le_bytes();
        if value.is_some() && component == xcr0::X87 {
            (*exponent_low, *exponent_high) = (u8::MAX, u8::MAX);
        }
        old
    }

    /// Each MMX instruction makes register 0 the top of the x87 stack, and every register valid
    /// (vol. 3, 14.2). The area lists the registers from the top.
    fn enter_mmx(&mut self) {
        let [_, status, tags, ..] = &mut self.x87_status;
        let top = usize::from(*status >> TOP_SHIFT & 7);
        (*status, *tags) = (*status & !(7 << TOP_SHIFT), u8::MAX);
        let registers = self.rest.get_mut(X87_REGISTERS..).and_then(<[u8]>::first_chunk_mut::<128>);
        let Some(registers) = registers else { return };
        let stack = *registers;
        for (index, byte) in registers.iter_mut().enumerate() {
            *byte = stack.get(index.wrapping_sub(top << 4) % 128).copied().unwrap_or(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn an_mmx_register_is_found_wherever_the_top_of_the_stack_is() {
        let mut area = SaveArea::new_zeroed();
        // After one `fld`, ST(0) is register 7 and ST(1) is register 0.
        area.x87_status[1] = 0x80 | 7 << 3;
        (area.rest[32 - 28], area.rest[48 - 28]) = (77, 10);
        let read = [7, 0].map(|number| area.access(VectorRegister::Mmx(number), None));
        assert_eq!((read, &area.x87_status[1..3]), ([77, 10], &[0x80, 0xff][..]));
        area.access(VectorRegister::Mmx(1), Some(5));
        assert_eq!(area.rest[48 - 28..][..11], [5, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0]);
    }
}
