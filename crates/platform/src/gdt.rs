//! The host's GDT, of which each CPU has a copy that doubles as its per-CPU pointer.

use core::sync::atomic::AtomicU32;

use x86::dtables::{DescriptorTablePointer, lgdt, sgdt};

use crate::vector_owners::Owners;

/// Null, 32-bit code, 64-bit code and data, marked accessed so that the CPU never writes them.
pub(crate) static GDT: [u64; 4] =
    [0, 0x00cf_9b00_0000_ffff, 0x00af_9b00_0000_ffff, 0x00cf_9300_0000_ffff];
pub(crate) const CODE32: u16 = 0x08;
pub(crate) const CODE64: u16 = 0x10;
pub(crate) const DATA: u16 = 0x18;

/// The per-CPU data that an interrupt stub uses. FS and GS are the guest's, so the pointer is GDTR,
/// and each CPU has its own copy of the GDT here.
#[repr(C)]
pub(crate) struct CpuLocal {
    gdt: [u64; 4],
    pub timer_interrupts: AtomicU32,
    pub guest_vectors: Owners,
}

impl CpuLocal {
    pub const fn new() -> Self {
        Self { gdt: GDT, timer_interrupts: AtomicU32::new(0), guest_vectors: Owners::new() }
    }

    /// This CPU's, once it has been installed.
    pub fn current() -> Option<&'static Self> {
        let mut table = DescriptorTablePointer::<u64>::default();
        // SAFETY: after `traps::install`, GDTR points at the static or at the start of a `CpuLocal`.
        unsafe {
            sgdt(&mut table);
            (!core::ptr::eq(table.base, GDT.as_ptr())).then(|| &*table.base.cast::<Self>())
        }
    }

    /// Points this CPU's GDTR here. Call this before the CPU first takes an interrupt.
    pub fn install(&'static self) {
        // SAFETY: the descriptors are those already in use, and every address space maps per-CPU
        // data.
        unsafe { lgdt(&DescriptorTablePointer::new(&self.gdt)) };
    }
}
