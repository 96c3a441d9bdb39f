//! A machine for unit tests, one to a thread. Its units are models that are written from the
//! specifications, with none of the drivers' constants. They cache all that they may.

#![expect(unsafe_code, reason = "stands in for registers, and reads tables as a unit does")]

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;

use hardtack_cpu::Clock;
use hardtack_mmu::{Arena, Extent, FramePool};
use hardtack_types::to_usize;

use crate::acpi::Layout;
use crate::builder::at;
use crate::hardware::Registers;
use crate::topology::{Function, Topology};
use crate::unit::Environment;
use crate::{Error, Iommu};

/// Where unit 0 is, and how far apart the units are.
pub const BASE: u64 = 0xfed0_0000;
pub const STRIDE: u64 = 0x1_0000;
pub const ADDRESS: u64 = 0x000f_ffff_ffff_f000;

pub trait Model {
    fn read(&mut self, offset: u64) -> u64;

    fn write(&mut self, offset: u64, value: u64);

    /// The physical address that a request reaches, and the size of its page.
    fn dma(&mut self, requester: u16, address: u64, is_write: bool) -> Option<(u64, u64)>;

    /// The CPU and the vector that a message reaches.
    fn interrupt(&mut self, requester: u16, message: (u32, u16)) -> Option<(u64, u64)>;
}

pub type Shared<M> = Rc<RefCell<M>>;

thread_local! {
    static UNITS: RefCell<Vec<Shared<dyn Model>>> = const { RefCell::new(Vec::new()) };
    /// The cache lines that have been flushed, as they were then.
    static DRAM: RefCell<HashMap<u64, [u64; 8]>> = RefCell::default();
}

fn unit_at(address: usize) -> (Shared<dyn Model>, u64) {
    let offset = address as u64 - BASE;
    (UNITS.with_borrow(|units| units[to_usize(offset / STRIDE)].clone()), offset % STRIDE)
}

pub unsafe fn read_volatile<T>(at: *mut T) -> T {
    let (unit, offset) = unit_at(at.addr());
    let value = unit.borrow_mut().read(offset);
    // SAFETY: `T` is `u32` or `u64`.
    unsafe { std::mem::transmute_copy(&value) }
}

pub unsafe fn write_volatile<T: Into<u64>>(at: *mut T, value: T) {
    let (unit, offset) = unit_at(at.addr());
    unit.borrow_mut().write(offset, value.into());
}

pub fn flush_line(word: &AtomicU64) {
    let line = word.as_ptr().expose_provenance() as u64 & !63;
    let words = std::array::from_fn(|index| load(line + 8 * index as u64, true));
    DRAM.with_borrow_mut(|dram| dram.insert(line, words));
}

/// A word of RAM, as a unit sees it.
pub fn load(address: u64, snoops: bool) -> u64 {
    if !snoops {
        let line = DRAM.with_borrow(|dram| dram.get(&(address & !63)).copied());
        return line.expect("a line that was never flushed")[to_usize(address % 64 / 8)];
    }
    // SAFETY: a driver that gives its unit a wrong address fails its test one way or another.
    unsafe { *std::ptr::with_exposed_provenance(to_usize(address)) }
}

pub fn store(address: u64, value: u64) {
    // SAFETY: as in `load`.
    unsafe { *std::ptr::with_exposed_provenance_mut(to_usize(address)) = value };
}

pub fn shared<M>(model: M) -> Shared<M> {
    Rc::new(RefCell::new(model))
}

pub struct Rig {
    pub iommu: Iommu,
    pub pool: FramePool,
    pub units: Vec<Shared<dyn Model>>,
}

impl Rig {
    /// The machine has one IO-APIC, with the ID 2. One of `tables`, a DMAR and an IVRS, is empty.
    pub fn new(
        units: Vec<Shared<dyn Model>>,
        tables: [&[u8]; 2],
        functions: &[Function],
        is_x2apic: bool,
    ) -> Result<Self, Error> {
        UNITS.set(units.clone());
        let pool = FramePool::over(vec![0xff; 8 << 20].leak());
        // SAFETY: the accessors above stand in for the registers.
        let map = &|pages| Ok(unsafe { Registers::new(pages) });
        // A model answers at once or never, so a timeout may as well be short.
        let environment =
            Environment { pool: &pool, clock: Clock::new(1_000_000, 0), is_x2apic, map };
        let (layout, arena) = (Layout::parse(tables[0], tables[1])?, &mut Arena::new(&pool));
        let iommu = Iommu::new(&environment, arena, layout, Topology(functions), &[2])?;
        Ok(Self { iommu, pool, units })
    }

    /// Maps `range` at its own address.
    pub fn allow(&mut self, function: &str, range: std::ops::Range<u64>) -> Result<(), Error> {
        self.iommu.map(&self.pool, at(function), range.start, Extent::covering(range))
    }

    /// Whether a write to `address` through `unit` gets there.
    pub fn writes(&self, unit: usize, requester: &str, address: u64) -> bool {
        let reached = self.units[unit].borrow_mut().dma(at(requester).number, address, true);
        reached.inspect(|&(to, _)| assert_eq!(to, address)).is_some()
    }

    pub fn signals(&self, unit: usize, requester: &str, message: (u32, u16)) -> Option<(u64, u64)> {
        self.units[unit].borrow_mut().interrupt(at(requester).number, message)
    }
}

/// What an interrupt that is not remapped reaches.
pub fn plain((address, data): (u32, u16)) -> Option<(u64, u64)> {
    Some((u64::from(address) >> 12 & 0xff, u64::from(data) & 0xff))
}
