//! A machine for unit tests, on which a whole driver runs against a model of its device.
//!
//! Each test's thread has a machine of its own. Time is virtual: it passes only while a driver
//! looks at the clock, or a test calls [`sleep`]. A driver fails its test if it reaches a BAR that
//! does not decode, or has its device do DMA without bus mastering or outside RAM.

#![expect(unsafe_code, reason = "stands in for registers and does DMA")]
#![allow(dead_code, reason = "each driver's tests use a part of it")]

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use hardtack_cpu::ApicId;
use hardtack_mmu::{Arena, FramePool, OutOfMemory};
use hardtack_types::{Instant, low8, low16, low32, pci, to_usize};

use crate::Bus;

/// How long one look at the clock takes.
const TICK: Duration = Duration::from_micros(10);
const RAM: usize = 16 << 20;
/// BAR `b` of function `f` is at `MMIO | f << FUNCTION_SHIFT | b << BAR_SHIFT`.
const MMIO: u32 = 1 << 31;
const FUNCTION_SHIFT: u32 = 27;
const BAR_SHIFT: u32 = 24;

/// Where each function has its MSI capability.
const MSI: u8 = 0x50;

/// The registers behind a function's BARs.
pub trait Device: 'static {
    fn read(&mut self, bar: u8, offset: usize, len: usize) -> u64;

    fn write(&mut self, bar: u8, offset: usize, len: usize, value: u64);

    /// Time has passed.
    fn tick(&mut self) {}
}

struct Slot {
    function: Function,
    config: [u8; 256],
    device: Option<Rc<RefCell<dyn Device>>>,
}

thread_local! {
    static SLOTS: RefCell<Vec<Slot>> = const { RefCell::new(Vec::new()) };
    pub static FOLLOWS_HANDOVER: Cell<bool> = const { Cell::new(false) };
    static NOW: Cell<Instant> = const { Cell::new(Instant::ZERO) };
    /// For each vector given out, whether it has come.
    static VECTORS: RefCell<Vec<bool>> = const { RefCell::new(Vec::new()) };
    static POOL: (&'static FramePool, Range<u64>) = {
        let ram = vec![0; RAM].leak();
        let start = ram.as_ptr().addr() as u64;
        (Box::leak(Box::new(FramePool::over(ram))), start..start + RAM as u64)
    };
}

pub fn bus() -> Bus<'static> {
    Bus::new(&Machine, ApicId::default())
}

/// The RAM that DMA can reach.
pub fn pool() -> &'static FramePool {
    POOL.with(|(pool, _)| *pool)
}

pub fn arena() -> Arena<'static> {
    Arena::new(pool())
}

/// The time, without letting any pass.
pub fn now() -> Instant {
    NOW.get()
}

/// Lets `time` pass, and then gives each device a [`tick`](Device::tick).
pub fn sleep(time: Duration) {
    NOW.set(now().after(time));
    for index in 0..SLOTS.with_borrow(Vec::len) {
        if let Some(device) = SLOTS.with_borrow(|slots| slots[index].device.clone()) {
            device.borrow_mut().tick();
        }
    }
}

#[derive(Clone, Copy)]
pub struct Clock;

impl Clock {
    pub fn now(&self) -> Instant {
        sleep(TICK);
        now()
    }
}

/// As [`hardtack_platform::internal::wait`], in virtual time.
pub fn wait(clock: &Clock, limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let deadline = clock.now().after(limit);
    while clock.now() < deadline {
        if done() {
            return true;
        }
    }
    done()
}

pub struct Machine;

impl Machine {
    pub fn follows_handover(&self) -> bool {
        FOLLOWS_HANDOVER.get()
    }

    pub fn clock(&self) -> Clock {
        Clock
    }

    pub fn pci(&self) -> impl Iterator<Item = Function> {
        SLOTS.with_borrow(|slots| Vec::from_iter(slots.iter().map(|s| s.function))).into_iter()
    }

    pub fn map_device(&self, _: Range<u64>) -> Result<(), OutOfMemory> {
        Ok(())
    }

    pub fn route_msi(&self, _: Function, interrupt: &Interrupt) -> (u32, u16) {
        (0xfee0_0000, low16(interrupt.0 as u64))
    }

    pub fn route_intx(&self, _: u8, _: &Interrupt) {}
}

pub struct Interrupt(usize);

impl Interrupt {
    pub fn new(_: ApicId) -> Option<Self> {
        VECTORS.with_borrow_mut(|vectors| {
            vectors.push(false);
            Some(Self(vectors.len() - 1))
        })
    }

    pub fn for_disks(self) -> DiskInterrupt {
        DiskInterrupt(self.0)
    }

    pub fn take(&self) -> bool {
        VECTORS.with_borrow_mut(|vectors| std::mem::take(&mut vectors[self.0]))
    }
}

#[derive(Clone, Copy)]
pub struct DiskInterrupt(usize);

impl DiskInterrupt {
    pub fn has_come(self) -> bool {
        VECTORS.with_borrow(|vectors| vectors[self.0])
    }
}

/// A PCI function whose configuration space is plain memory. Each is alone on its bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    pub segment: u16,
    pub number: u16,
}

/// What tests and models do with it.
impl Function {
    /// Adds a function with six memory BARs of 16 MiB, and MSI.
    pub fn new(id: (u16, u16), class: [u8; 3]) -> Self {
        let index = low8(SLOTS.with_borrow(Vec::len) as u64);
        let function = Self { segment: 0, number: u16::from(index) << 8 };
        SLOTS.with_borrow_mut(|slots| slots.push(Slot { function, config: [0; _], device: None }));
        function.set(pci::VENDOR_ID, &[id.0.to_le_bytes(), id.1.to_le_bytes()].concat());
        function.set(pci::CLASS_REVISION + 1, &[class[2], class[1], class[0]]);
        for bar in 0..6 {
            let address = MMIO | u32::from(index) << FUNCTION_SHIFT | u32::from(bar) << BAR_SHIFT;
            function.set(pci::BASE_ADDRESS_0 + 4 * bar, &address.to_le_bytes());
        }
        function.add_capability(pci::CAP_ID_MSI, MSI, &[]);
        function
    }

    /// Adds a bridge, which leads to the function that is added next.
    pub fn bridge() -> Self {
        Self::new((0x8086, 0), [6, 4, 0])
    }

    /// Puts `device` behind its BARs.
    pub fn attach<D: Device>(self, device: D) -> Rc<RefCell<D>> {
        let device = Rc::new(RefCell::new(device));
        self.slot(|slot| slot.device = Some(device.clone()));
        device
    }

    /// Changes its configuration space.
    pub fn set(self, offset: u8, bytes: &[u8]) {
        self.slot(|slot| slot.config[offset.into()..][..bytes.len()].copy_from_slice(bytes));
    }

    /// `body` follows the capability's ID and link.
    pub fn add_capability(self, id: u8, at: u8, body: &[u8]) {
        self.set(at, &[&[id, self.read8(pci::CAPABILITY_LIST)], body].concat());
        self.set(pci::CAPABILITY_LIST, &[at]);
    }

    pub fn is_bus_master(self) -> bool {
        self.read16(pci::COMMAND) & pci::COMMAND_MASTER != 0
    }

    /// Sends its MSI, if that is on.
    pub fn send_msi(self) {
        if self.read16(MSI + pci::CAP_FLAGS) & pci::MSI_FLAGS_ENABLE != 0 && self.is_bus_master() {
            VECTORS.with_borrow_mut(|vectors| vectors[usize::from(self.read16(MSI + 8))] = true);
        }
    }

    pub fn dma_read(self, address: u64, len: usize) -> Vec<u8> {
        // SAFETY: `dma` gives a place in the leaked RAM, which no other thread uses.
        unsafe { std::slice::from_raw_parts(self.dma(address, len), len) }.to_vec()
    }

    pub fn dma_write(self, address: u64, bytes: &[u8]) {
        // SAFETY: as in `dma_read`.
        unsafe { self.dma(address, bytes.len()).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    fn dma(self, address: u64, len: usize) -> *mut u8 {
        assert!(self.is_bus_master(), "DMA without bus mastering");
        let ram = POOL.with(|(_, ram)| ram.clone());
        assert!(ram.contains(&address) && address + len as u64 <= ram.end, "DMA to {address:#x}");
        std::ptr::with_exposed_provenance_mut(to_usize(address))
    }

    fn slot<T>(self, work: impl FnOnce(&mut Slot) -> T) -> T {
        SLOTS.with_borrow_mut(|slots| work(&mut slots[usize::from(self.number >> 8)]))
    }
}

/// What drivers do with it, as with [`hardtack_platform::pci::Function`].
impl Function {
    pub fn id(self) -> (u16, u16) {
        (self.read16(pci::VENDOR_ID), self.read16(pci::DEVICE_ID))
    }

    pub fn class(self) -> [u8; 3] {
        [3, 2, 1].map(|byte| self.read8(pci::CLASS_REVISION + byte))
    }

    pub fn leads_to(self, other: Self) -> bool {
        self.class() == [6, 4, 0] && other.number == self.number + (1 << 8)
    }

    pub fn capabilities(self) -> impl Iterator<Item = (u8, u8)> {
        let follow = move |link| Some(self.read8(link)).filter(|&at| at != 0);
        std::iter::successors(follow(pci::CAPABILITY_LIST), move |at| follow(at + 1))
            .map(move |at| (self.read8(at), at))
    }

    pub fn window(self) -> Option<Range<u64>> {
        None
    }

    pub fn stop_mastering(self) {
        self.set(pci::COMMAND, &(self.read16(pci::COMMAND) & !pci::COMMAND_MASTER).to_le_bytes());
    }

    pub fn read8(self, offset: u8) -> u8 {
        self.slot(|slot| slot.config[usize::from(offset)])
    }

    pub fn read16(self, offset: u8) -> u16 {
        u16::from_le_bytes([0, 1].map(|byte| self.read8(offset & !1 | byte)))
    }

    pub fn read32(self, offset: u8) -> u32 {
        u32::from_le_bytes([0, 1, 2, 3].map(|byte| self.read8(offset & !3 | byte)))
    }

    pub unsafe fn write16(self, offset: u8, value: u16) {
        self.set(offset & !1, &value.to_le_bytes());
    }

    pub unsafe fn write32(self, offset: u8, value: u32) {
        self.set(offset & !3, &value.to_le_bytes());
    }
}

/// The device, BAR and offset that `address` reaches.
fn decode(address: usize) -> (Rc<RefCell<dyn Device>>, u8, usize) {
    let address = low32(address as u64) & !MMIO;
    let function = Function { segment: 0, number: low16((address >> FUNCTION_SHIFT << 8).into()) };
    assert!(function.read16(pci::COMMAND) & pci::COMMAND_MEMORY != 0, "its BARs do not decode");
    let device = function.slot(|slot| slot.device.clone()).expect("it has no model");
    (device, low8((address >> BAR_SHIFT & 7).into()), address as usize % (1 << BAR_SHIFT))
}

/// # Safety
/// Any bits must be a `T`.
pub unsafe fn read_volatile<T>(at: *const T) -> T {
    assert!(size_of::<T>() <= size_of::<u64>());
    let (device, bar, offset) = decode(at.addr());
    let value = device.borrow_mut().read(bar, offset, size_of::<T>());
    // SAFETY: `value` is long enough, and the caller promises the rest.
    unsafe { std::mem::transmute_copy(&value) }
}

/// # Safety
/// A `T` must have no padding.
pub unsafe fn write_volatile<T>(at: *mut T, value: T) {
    assert!(size_of::<T>() <= size_of::<u64>());
    let ((device, bar, offset), mut bits) = (decode(at.addr()), 0u64);
    // SAFETY: `bits` is long enough, and the caller promises that all of it stays initialized.
    unsafe { (&raw mut bits).cast::<T>().write_unaligned(value) };
    device.borrow_mut().write(bar, offset, size_of::<T>(), bits);
}
