//! A device's register, which firmware may have put at a port or in memory.

use hardtack_mmu::Extent;
use hardtack_types::{Width, low8, low16, low32, to_usize};
use x86::io::{inb, inl, inw, outb, outl, outw};

/// Where a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Register {
    /// At this I/O port.
    Port(u16),
    /// At this physical address.
    Memory(u64),
}

impl Register {
    /// The register `bytes` further on.
    pub fn plus(self, bytes: u16) -> Self {
        match self {
            Self::Port(port) => Self::Port(port.wrapping_add(bytes)),
            Self::Memory(at) => Self::Memory(at.wrapping_add(bytes.into())),
        }
    }

    /// What has to be mapped to reach the `bytes` that start here.
    pub fn pages(self, bytes: u64) -> Option<Extent> {
        let Self::Memory(at) = self else { return None };
        Some(Extent::covering(at..at.saturating_add(bytes)))
    }

    /// Reads up to 32 bits.
    ///
    /// # Safety
    /// It must be a device's, aligned and mapped, and the access must change no RAM.
    pub unsafe fn read(self, width: Width) -> u32 {
        // SAFETY: the caller's promise.
        unsafe {
            match (self, width) {
                (Self::Port(port), Width::Byte) => inb(port).into(),
                (Self::Port(port), Width::Word) => inw(port).into(),
                (Self::Port(port), _) => inl(port),
                (Self::Memory(at), Width::Byte) => pointer::<u8>(at).read_volatile().into(),
                (Self::Memory(at), Width::Word) => pointer::<u16>(at).read_volatile().into(),
                (Self::Memory(at), _) => pointer::<u32>(at).read_volatile(),
            }
        }
    }

    /// Writes up to 32 bits.
    ///
    /// # Safety
    /// As for [`Self::read`].
    pub unsafe fn write(self, width: Width, value: u32) {
        let value = u64::from(value);
        // SAFETY: the caller's promise.
        unsafe {
            match (self, width) {
                (Self::Port(port), Width::Byte) => outb(port, low8(value)),
                (Self::Port(port), Width::Word) => outw(port, low16(value)),
                (Self::Port(port), _) => outl(port, low32(value)),
                (Self::Memory(at), Width::Byte) => pointer::<u8>(at).write_volatile(low8(value)),
                (Self::Memory(at), Width::Word) => pointer::<u16>(at).write_volatile(low16(value)),
                (Self::Memory(at), _) => pointer::<u32>(at).write_volatile(low32(value)),
            }
        }
    }
}

fn pointer<T>(at: u64) -> *mut T {
    core::ptr::with_exposed_provenance_mut(to_usize(at))
}
