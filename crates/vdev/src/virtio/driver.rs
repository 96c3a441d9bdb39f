//! A small driver for tests. It walks the capability list, as a real one does, and spells out the
//! specification's numbers so that a mistake in `spec` shows.

use std::cell::{Cell, RefCell};
use std::vec;
use std::vec::Vec;

use hardtack_types::Width::{self, Byte, Dword, Word};
use hardtack_types::{GuestPhysAddr, GuestRam, NotRam, low16, low32, to_usize};

use super::{Device, Fault, Id, Pass, Progress, VirtioPci};
use crate::msi::Msi;

pub const NEXT: u16 = 1;
pub const WRITE: u16 = 2;
pub const INDIRECT: u16 = 4;

pub const F_INDIRECT: u64 = 1 << 28;
pub const F_EVENT_IDX: u64 = 1 << 29;
pub const F_VERSION_1: u64 = 1 << 32;

/// Where the driver keeps queue 0's areas, an indirect table, and buffers.
pub const TABLE: u64 = 0x0000;
pub const AVAILABLE: u64 = 0x1000;
pub const USED: u64 = 0x2000;
pub const SIDE_TABLE: u64 = 0x3000;
pub const DATA: u64 = 0x8000;
pub const RAM_SIZE: u64 = 0x10_0000;

/// Where [`Driver::open`] puts the areas of any queue.
fn areas(queue: u64) -> [u64; 3] {
    [0, 0x1000, 0x1400].map(|offset| 0xd_0000 + 0x2000 * queue + offset)
}

type Race = fn(&Ram, u64);

pub struct Ram {
    bytes: RefCell<Vec<u8>>,
    /// Bytes that the device has copied, either way.
    pub traffic: Cell<usize>,
    /// Another CPU, which runs just before each index access of the device, given its address.
    pub race: Cell<Race>,
}

impl Ram {
    pub fn get(&self, at: u64, length: usize) -> Vec<u8> {
        self.bytes.borrow()[to_usize(at)..][..length].to_vec()
    }

    pub fn put(&self, at: u64, bytes: &[u8]) {
        self.bytes.borrow_mut()[to_usize(at)..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn word(&self, at: u64) -> u16 {
        u16::from_le_bytes(self.get(at, 2).try_into().unwrap())
    }

    pub fn set_word(&self, at: u64, value: u16) {
        self.put(at, &value.to_le_bytes());
    }

    fn with(
        &self,
        at: GuestPhysAddr,
        length: usize,
        f: impl FnOnce(&mut [u8]),
    ) -> Result<(), NotRam> {
        self.traffic.set(self.traffic.get() + length);
        let mut bytes = self.bytes.borrow_mut();
        bytes.get_mut(to_usize(at.0)..).and_then(|rest| rest.get_mut(..length)).map(f).ok_or(NotRam)
    }

    fn before_atomic(&self, at: GuestPhysAddr) -> Result<(), NotRam> {
        self.race.get()(self, at.0);
        at.0.is_multiple_of(2).then_some(()).ok_or(NotRam)
    }
}

impl GuestRam for Ram {
    fn read(&self, at: GuestPhysAddr, into: &mut [u8]) -> Result<(), NotRam> {
        self.with(at, into.len(), |bytes| into.copy_from_slice(bytes))
    }

    fn write(&self, at: GuestPhysAddr, from: &[u8]) -> Result<(), NotRam> {
        self.with(at, from.len(), |bytes| bytes.copy_from_slice(from))
    }

    fn load_u16(&self, at: GuestPhysAddr) -> Result<u16, NotRam> {
        self.before_atomic(at)?;
        let mut bytes = [0; 2];
        self.read(at, &mut bytes).map(|()| u16::from_le_bytes(bytes))
    }

    fn store_u16(&self, at: GuestPhysAddr, value: u16) -> Result<(), NotRam> {
        self.before_atomic(at)?;
        self.write(at, &value.to_le_bytes())
    }

    fn load_u32(&self, _: GuestPhysAddr) -> Result<u32, NotRam> {
        unreachable!("ring indices have 16 bits")
    }

    fn store_u32(&self, _: GuestPhysAddr, _: u32) -> Result<(), NotRam> {
        unreachable!("ring indices have 16 bits")
    }

    fn load_u64(&self, _: GuestPhysAddr) -> Result<u64, NotRam> {
        unreachable!("ring indices have 16 bits")
    }
}

/// Copies the first bytes of each request to its reply. Its configuration is scratch space.
#[derive(Default)]
pub struct Echo {
    pub config: [u8; 8],
    pub served: Vec<u16>,
}

impl Device for Echo {
    const ID: Id = Id::Console;
    const QUEUES: u16 = 2;

    fn config(&self) -> &[u8] {
        &self.config
    }

    fn write_config(&mut self, offset: usize, bytes: &[u8]) {
        self.config[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn serve(&mut self, queue: u16, pass: &mut Pass<impl GuestRam>) -> Result<(), Fault> {
        self.served.push(queue);
        while let Some(mut chain) = pass.pop()? {
            let mut bytes = vec![0; chain.readable().min(chain.writable()).min(64)];
            chain.read(pass.ram, &mut bytes)?;
            chain.write(pass.ram, &bytes)?;
            pass.complete(chain)?;
        }
        Ok(())
    }
}

/// An address, a length and flags.
pub type Buffer = (u64, u32, u16);

pub struct Driver<D> {
    pub pci: VirtioPci<D>,
    pub ram: Ram,
    pub messages: Vec<Msi>,
    pub size: u16,
    next_descriptor: u16,
}

impl<D: Device> Driver<D> {
    /// The device at power-on.
    pub fn new(device: D) -> Self {
        let bytes = RefCell::new(vec![0; to_usize(RAM_SIZE)]);
        let ram = Ram { bytes, traffic: Cell::new(0), race: Cell::new(|_, _| {}) };
        Self {
            pci: VirtioPci::new(2, device),
            ram,
            messages: Vec::new(),
            size: 0,
            next_descriptor: 0,
        }
    }

    /// The device running, with `size` entries in queue 0.
    pub fn start(device: D, features: u64, size: u16) -> Self {
        let mut driver = Self::new(device);
        driver.restart(features, size);
        driver
    }

    pub fn restart(&mut self, features: u64, size: u16) {
        (self.size, self.next_descriptor) = (size, 0);
        self.ram.put(0, &[0; to_usize(SIDE_TABLE)]);
        self.set_config(0x04, Word, 0b110);
        assert!(self.negotiate(features | F_VERSION_1));
        self.enable_queue(0, [TABLE, AVAILABLE, USED]);
        self.set_common(20, Byte, 0b1111);
    }

    /// Resets the device, and returns whether it then accepts `features`.
    pub fn negotiate(&mut self, features: u64) -> bool {
        self.set_common(20, Byte, 0);
        self.set_common(20, Byte, 0b11);
        for select in 0..2 {
            self.set_common(8, Dword, select);
            self.set_common(12, Dword, features >> (32 * select));
        }
        self.set_common(20, Byte, 0b1011);
        self.common(20, Byte) == 0b1011
    }

    pub fn enable_queue(&mut self, index: u64, areas: [u64; 3]) {
        self.set_common(22, Word, index);
        self.set_common(24, Word, self.size.into());
        for (offset, address) in [32, 40, 48].into_iter().zip(areas) {
            self.set_common(offset, Dword, address);
            self.set_common(offset + 4, Dword, address >> 32);
        }
        self.set_common(28, Word, 1);
    }

    /// Sends configuration changes to vector 0 and queue 0 to vector 1. The data is the vector.
    pub fn enable_msix(&mut self) {
        let capability = self.capability(0x11, None).unwrap();
        self.set_config(capability + 2, Word, 0x8000);
        let table = self.pci.read_config(capability + 4, Dword);
        for (vector, field) in [(0, 16), (1, 26)] {
            self.set_bar(table + 16 * vector, Width::Qword, 0xfee0_0000);
            self.set_bar(table + 16 * vector + 8, Width::Qword, vector);
            self.set_common(field, Word, vector);
        }
    }

    /// The vectors of the messages sent since the last call.
    pub fn vectors(&mut self) -> Vec<u32> {
        self.messages.drain(..).map(|message| message.data).collect()
    }

    pub fn capability(&mut self, id: u64, kind: Option<u64>) -> Option<u16> {
        let mut at = low16(self.pci.read_config(0x34, Byte));
        while at != 0 {
            let mut byte = |offset| self.pci.read_config(at + offset, Byte);
            if byte(0) == id && kind.is_none_or(|kind| byte(3) == kind) {
                return Some(at);
            }
            at = low16(byte(1));
        }
        None
    }

    /// Where in the BAR the structure of this `cfg_type` lies.
    pub fn structure(&mut self, kind: u64) -> u64 {
        let capability = self.capability(0x09, Some(kind)).unwrap();
        self.pci.read_config(capability + 8, Dword)
    }

    pub fn get(&mut self, kind: u64, offset: u64, width: Width) -> u64 {
        let offset = self.structure(kind) + offset;
        self.pci.read_bar(offset, width)
    }

    pub fn common(&mut self, offset: u64, width: Width) -> u64 {
        self.get(1, offset, width)
    }

    pub fn set_common(&mut self, offset: u64, width: Width, value: u64) {
        let offset = self.structure(1) + offset;
        self.set_bar(offset, width, value);
    }

    pub fn isr(&mut self) -> u64 {
        self.get(3, 0, Byte)
    }

    pub fn set_bar(&mut self, offset: u64, width: Width, value: u64) {
        self.pci.write_bar(offset, width, value, &mut |message| self.messages.push(message));
    }

    pub fn set_config(&mut self, register: u16, width: Width, value: u64) {
        self.pci.write_config(register, width, value, &mut |message| self.messages.push(message));
    }

    pub fn describe(&self, table: u64, index: u16, (address, length, flags): Buffer, next: u16) {
        let bytes = u128::from(address)
            | u128::from(length) << 64
            | u128::from(flags) << 96
            | u128::from(next) << 112;
        self.ram.put(table + 16 * u64::from(index), &bytes.to_le_bytes());
    }

    /// Writes `buffers` as an indirect table, and returns the buffer that refers to it.
    pub fn indirect(&self, buffers: &[Buffer]) -> Buffer {
        for (index, &(address, length, flags)) in (0..).zip(buffers) {
            let next = if usize::from(index) + 1 < buffers.len() { NEXT } else { 0 };
            self.describe(SIDE_TABLE, index, (address, length, flags | next), index + 1);
        }
        (SIDE_TABLE, low32(16 * buffers.len() as u64), INDIRECT)
    }

    /// Chains `buffers`, makes them available and notifies.
    pub fn submit(&mut self, buffers: &[Buffer]) {
        let head = self.next_descriptor;
        for (position, &(address, length, flags)) in buffers.iter().enumerate() {
            let index = self.next_descriptor;
            self.next_descriptor = (index + 1) % self.size;
            let next = if position + 1 < buffers.len() { NEXT } else { 0 };
            self.describe(TABLE, index, (address, length, flags | next), self.next_descriptor);
        }
        self.offer(head);
    }

    pub fn offer(&mut self, head: u16) {
        let index = self.ram.word(AVAILABLE + 2);
        self.ram.set_word(AVAILABLE + 4 + 2 * u64::from(index % self.size), head);
        self.ram.set_word(AVAILABLE + 2, index.wrapping_add(1));
        self.notify(0);
    }

    /// The device running with each of `queues`, for [`submit_to`](Self::submit_to).
    pub fn open(device: D, features: u64, queues: impl IntoIterator<Item = u64>) -> Self {
        let mut driver = Self { size: 256, ..Self::new(device) };
        driver.set_config(0x04, Word, 0b110);
        assert!(driver.negotiate(features | F_VERSION_1));
        queues.into_iter().for_each(|queue| driver.enable_queue(queue, areas(queue)));
        driver.set_common(20, Byte, 0b1111);
        driver
    }

    /// Makes a chain available and notifies. A queue's chains all have the same descriptors.
    pub fn submit_to(&mut self, queue: u64, buffers: &[Buffer]) {
        let [table, available, _] = areas(queue);
        for (index, &(address, length, flags)) in (0..).zip(buffers) {
            let next = if usize::from(index) + 1 < buffers.len() { NEXT } else { 0 };
            self.describe(table, index, (address, length, flags | next), index + 1);
        }
        self.ram.set_word(available + 2, self.ram.word(available + 2) + 1);
        self.notify(queue);
    }

    /// How many of a queue's chains have completed.
    pub fn used_of(&self, queue: u64) -> u16 {
        self.ram.word(areas(queue)[2] + 2)
    }

    pub fn notify(&mut self, queue: u64) {
        let capability = self.capability(0x09, Some(2)).unwrap();
        self.set_common(22, Word, queue);
        let offset = self.common(30, Word) * self.pci.read_config(capability + 16, Dword);
        let offset = self.structure(2) + offset;
        self.set_bar(offset, Word, queue);
    }

    /// One slice, which must keep to its budget but for one block, one chain and the ring entries.
    pub fn slice(&mut self) -> Progress {
        self.ram.traffic.set(0);
        let progress = self.pci.serve(&self.ram, &mut |message| self.messages.push(message));
        assert!(self.ram.traffic.get() <= 144 * 1024, "{} bytes", self.ram.traffic.get());
        progress
    }

    /// Serves until the device is idle, and returns the number of slices.
    pub fn run(&mut self) -> usize {
        (1..10_000).find(|_| self.slice() == Progress::Idle).expect("the device never rests")
    }

    pub fn used_index(&self) -> u16 {
        self.ram.word(USED + 2)
    }

    /// The head and the length of the latest completion.
    pub fn last_used(&self) -> [u32; 2] {
        let at = USED + 4 + 8 * u64::from(self.used_index().wrapping_sub(1) % self.size);
        [at, at + 4].map(|at| u32::from_le_bytes(self.ram.get(at, 4).try_into().unwrap()))
    }
}
