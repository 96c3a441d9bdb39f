//! QEMU's firmware configuration device, with DMA (QEMU's `docs/specs/fw_cfg.rst`).
//!
//! It holds no data. The builder lays the items out in the guest's ROM, as
//! [`layout::rom`](hardtack_manifest::layout::rom) says, and the device copies from there. A guest
//! that overwrites them misleads only itself.
//!
//! Internal to Hardtack's crates.

use hardtack_manifest::layout::rom;
use hardtack_types::snapshot;
use hardtack_types::{
    GuestPhysAddr, GuestRam, NotRam, Width, high32, join32, low16, low32, to_usize,
};
use zerocopy::{FromZeros, IntoBytes};

/// The number of its ports.
pub const PORTS: u16 = 12;
/// One transfer's limit, which bounds the work of an exit. No item is longer.
pub const MAX_TRANSFER: u32 = rom::MAX_ITEM;

mod spec {
    use zerocopy::big_endian::{U32, U64};
    use zerocopy::{FromBytes, IntoBytes};

    pub const SELECTOR: u64 = 0;
    pub const DATA: u64 = 1;
    /// The address of a [`Request`], big-endian. Writing the low half starts it.
    pub const DMA_HIGH: u64 = 4;
    pub const DMA_LOW: u64 = 8;
    /// What a read of that address gives.
    pub const DMA_SIGNATURE: u64 = u64::from_le_bytes(*b"QEMU CFG");

    #[derive(FromBytes, IntoBytes)]
    #[repr(C)]
    pub struct Request {
        /// The flags below, and a key in the upper half.
        pub control: U32,
        pub length: U32,
        pub address: U64,
    }
    pub const ERROR: u32 = 1 << 0;
    pub const READ: u32 = 1 << 1;
    pub const SKIP: u32 = 1 << 2;
    pub const SELECT: u32 = 1 << 3;
    pub const WRITE: u32 = 1 << 4;
}

/// The device. Every item is read-only, and reads as zeros past its end.
#[derive(Clone, Copy, Debug, Default)]
pub struct FwCfg {
    /// The address and the length of what is left of the selected item.
    next: u64,
    left: u32,
    dma_high: u32,
}

snapshot!(FwCfg { next, left, dma_high });

impl FwCfg {
    /// Reads at `offset` from its first port.
    pub fn read(&mut self, offset: u64, width: Width, ram: &impl GuestRam) -> u64 {
        match (offset, width) {
            (spec::SELECTOR | spec::DATA, Width::Byte) => {
                let mut byte = [0];
                let _zero_if_not_ram = self.take(&mut byte, ram);
                u8::from_le_bytes(byte).into()
            }
            (spec::DMA_HIGH.., _) => {
                let shift = low32(offset.wrapping_sub(spec::DMA_HIGH)).saturating_mul(8);
                spec::DMA_SIGNATURE.unbounded_shr(shift) & width.mask()
            }
            _ => 0,
        }
    }

    /// Writes at such an offset. A transfer is complete when this returns.
    pub fn write(&mut self, offset: u64, width: Width, value: u64, ram: &impl GuestRam) {
        match (offset, width) {
            (spec::SELECTOR, Width::Word) => self.select(low16(value), ram),
            (spec::DMA_HIGH, Width::Dword) => self.dma_high = low32(value).swap_bytes(),
            (spec::DMA_LOW, Width::Dword) => {
                let high = core::mem::take(&mut self.dma_high);
                let at = GuestPhysAddr(join32(high, low32(value).swap_bytes()));
                let status = self.transfer(at, ram).map_or(spec::ERROR, |()| 0);
                let _lost_if_not_ram = ram.write(at, &status.to_be_bytes());
            }
            _ => {}
        }
    }

    fn select(&mut self, key: u16, ram: &impl GuestRam) {
        let entry = rom::item_entry(key).and_then(|at| ram.load_u64(at).ok()).unwrap_or(0);
        (self.next, self.left) = (low32(entry).into(), high32(entry));
    }

    /// Moves on by `len` bytes, and returns the address and the length of those that the item has.
    fn advance(&mut self, len: u32) -> (GuestPhysAddr, usize) {
        let (at, len) = (self.next, len.min(self.left));
        (self.next, self.left) = (at.saturating_add(len.into()), self.left.saturating_sub(len));
        (GuestPhysAddr(at), to_usize(len.into()))
    }

    /// Fills a buffer of zeros from the item.
    fn take(&mut self, buffer: &mut [u8], ram: &impl GuestRam) -> Result<(), NotRam> {
        let (at, len) = self.advance(low32(buffer.len() as u64));
        buffer
            .get_mut(..len)
            .filter(|part| !part.is_empty())
            .map_or(Ok(()), |part| ram.read(at, part))
    }

    fn transfer(&mut self, at: GuestPhysAddr, ram: &impl GuestRam) -> Result<(), NotRam> {
        const PIECE: usize = 256;
        let mut request = spec::Request::new_zeroed();
        ram.read(at, request.as_mut_bytes())?;
        let (control, length) = (request.control.get(), request.length.get());
        if control & spec::SELECT != 0 {
            self.select(low16((control >> 16).into()), ram);
        }
        if control & spec::READ != 0 && length <= MAX_TRANSFER {
            for done in (0..length).step_by(PIECE) {
                let mut buffer = [0; PIECE];
                let len = to_usize(length.saturating_sub(done).into()).min(PIECE);
                let piece = buffer.get_mut(..len).unwrap_or_default();
                self.take(piece, ram)?;
                let to = GuestPhysAddr(request.address.get()).checked_add(done.into());
                ram.write(to.ok_or(NotRam)?, piece)?;
            }
        } else if control & (spec::READ | spec::WRITE) != 0 {
            return Err(NotRam);
        } else if control & spec::SKIP != 0 {
            self.advance(length);
        }
        Ok(())
    }
}
