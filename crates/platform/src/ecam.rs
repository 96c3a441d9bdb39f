//! All 4 KiB of one function's configuration space. Unlike the ports, ECAM is for any CPU at any time.

use core::arch::asm;

use hardtack_mmu::Extent;
use hardtack_types::{PAGE_SIZE, Width, low8, low16, pci};

use crate::machine::Machine;
use crate::pci::{Function, ecam_of};

/// The boot map has it. Any other address space must map its [`pages`](Self::pages).
#[derive(Clone, Copy)]
pub struct ConfigSpace(u64);

impl ConfigSpace {
    /// That of `function`, if ACPI lists it and the function answers there.
    pub fn of(machine: &Machine, function: Function) -> Option<Self> {
        let this = Self(ecam_of(machine.firmware.acpi.table(b"MCFG"), function)?);
        machine.map_device(this.pages().range()).ok()?;
        (this.read(0) == function.read32(pci::VENDOR_ID)).then_some(this)
    }

    /// Its page.
    pub fn pages(self) -> Extent {
        Extent::covering(self.0..self.0.saturating_add(PAGE_SIZE))
    }

    fn address(self, register: u16) -> u64 {
        self.0.wrapping_add(u64::from(register) % PAGE_SIZE)
    }

    /// The aligned dword that holds `register`.
    pub fn read(self, register: u16) -> u32 {
        let value;
        // SAFETY: reading configuration space has no effect. Some AMD CPUs decode ECAM only for
        // accesses through EAX.
        unsafe {
            asm!("mov eax, [{}]", in(reg) self.address(register & !3), out("eax") value, options(nostack))
        };
        value
    }

    /// Writes the aligned byte, word or dword that holds `register`.
    ///
    /// # Safety
    /// The write must not make the function decode or write memory that it does not own.
    pub unsafe fn write(self, register: u16, width: Width, value: u32) {
        let (at, wide) =
            (self.address(register & u16::from(width.bytes().min(4)).wrapping_neg()), value.into());
        // SAFETY: the caller's promise.
        unsafe {
            match width {
                Width::Byte => {
                    asm!("mov [{}], al", in(reg) at, in("al") low8(wide), options(nostack))
                }
                Width::Word => {
                    asm!("mov [{}], ax", in(reg) at, in("ax") low16(wide), options(nostack))
                }
                _ => asm!("mov [{}], eax", in(reg) at, in("eax") value, options(nostack)),
            }
        }
    }
}
