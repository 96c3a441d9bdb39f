//! A guest's RAM that watches the device, and that a second CPU changes under it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};

use hardtack_types::{GuestPhysAddr, GuestRam, NotRam, to_usize};

pub const SIZE: u64 = 0x3_8000;
/// What the host's memory holds before a device gets it.
pub const HOST_BYTE: u8 = 0xdb;

/// A store of the second CPU's, which comes after so many more accesses of the device's.
pub struct Store {
    pub after: u8,
    pub at: u64,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Ram {
    bytes: RefCell<Vec<u8>>,
    pub stores: RefCell<VecDeque<Store>>,
    /// An index that the second CPU moves on each time that the device has loaded it.
    pub refilled: Cell<Option<u64>>,
    /// The start and length of all that the device may write: each buffer that it has seen a
    /// descriptor call writable, and what the test adds.
    pub granted: RefCell<BTreeSet<(u64, u64)>>,
    /// Bytes that the device has copied, either way.
    pub traffic: Cell<usize>,
}

impl Ram {
    pub fn new() -> Self {
        Self { bytes: RefCell::new(vec![0; to_usize(SIZE)]), ..Self::default() }
    }

    pub fn put(&self, at: u64, bytes: &[u8]) {
        self.bytes.borrow_mut()[to_usize(at)..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn word(&self, at: u64) -> u16 {
        u16::from_le_bytes(*self.bytes.borrow()[to_usize(at)..].first_chunk().unwrap())
    }

    fn with(&self, at: u64, len: usize, act: impl FnOnce(&mut [u8])) -> Result<(), NotRam> {
        let mut stores = self.stores.borrow_mut();
        while let Some(store) = stores.pop_front_if(|store| store.after == 0) {
            self.put(store.at, &store.bytes);
        }
        if let Some(store) = stores.front_mut() {
            store.after -= 1;
        }
        self.traffic.set(self.traffic.get() + len);
        let mut bytes = self.bytes.borrow_mut();
        bytes.get_mut(to_usize(at)..).and_then(|rest| rest.get_mut(..len)).map(act).ok_or(NotRam)
    }

    fn load<const N: usize>(&self, at: GuestPhysAddr) -> Result<[u8; N], NotRam> {
        let mut bytes = [0; N];
        aligned(at, N).and_then(|()| self.read(at, &mut bytes)).map(|()| bytes)
    }
}

fn aligned(at: GuestPhysAddr, to: usize) -> Result<(), NotRam> {
    to_usize(at.0).is_multiple_of(to).then_some(()).ok_or(NotRam)
}

impl GuestRam for Ram {
    fn read(&self, at: GuestPhysAddr, into: &mut [u8]) -> Result<(), NotRam> {
        const WRITABLE: u128 = 2 << 96;
        self.with(at.0, into.len(), |bytes| into.copy_from_slice(bytes))?;
        if let Ok(descriptor) = (*into).try_into().map(u128::from_le_bytes)
            && descriptor & WRITABLE != 0
        {
            self.granted.borrow_mut().insert((descriptor as u64, (descriptor >> 64) as u32 as u64));
        }
        Ok(())
    }

    fn write(&self, GuestPhysAddr(at): GuestPhysAddr, from: &[u8]) -> Result<(), NotRam> {
        let len = from.len() as u64;
        let covers = |&(start, room): &(u64, u64)| (at - start).saturating_add(len) <= room;
        let is_granted = self.granted.borrow().range(..=(at, u64::MAX)).rev().any(covers);
        assert!(is_granted, "the device wrote {len} bytes at {at:#x}, which it was not given");
        assert!(!from.ends_with(&[HOST_BYTE; 256]), "the host's memory reached the guest");
        self.with(at, from.len(), |bytes| bytes.copy_from_slice(from))
    }

    fn load_u16(&self, at: GuestPhysAddr) -> Result<u16, NotRam> {
        let value = u16::from_le_bytes(self.load(at)?);
        if self.refilled.get() == Some(at.0) {
            self.put(at.0, &value.wrapping_add(1).to_le_bytes());
        }
        Ok(value)
    }

    fn store_u16(&self, at: GuestPhysAddr, value: u16) -> Result<(), NotRam> {
        aligned(at, 2).and_then(|()| self.write(at, &value.to_le_bytes()))
    }

    fn load_u32(&self, at: GuestPhysAddr) -> Result<u32, NotRam> {
        self.load(at).map(u32::from_le_bytes)
    }

    fn store_u32(&self, at: GuestPhysAddr, value: u32) -> Result<(), NotRam> {
        aligned(at, 4).and_then(|()| self.write(at, &value.to_le_bytes()))
    }

    fn load_u64(&self, at: GuestPhysAddr) -> Result<u64, NotRam> {
        self.load(at).map(u64::from_le_bytes)
    }
}
