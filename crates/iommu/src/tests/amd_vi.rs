//! A model of an AMD-Vi unit, and the tests of what is particular to AMD-Vi.

use std::collections::HashMap;

use hardtack_cpu::ApicId;
use hardtack_types::{Instant, low16};

use super::machine::*;
use crate::Error;
use crate::builder::ivrs::*;
use crate::builder::{at, device, id};
use crate::topology::Function;

/// The extended features of a Zen 2. The units of family 15h have none that matter here.
pub const ZEN_2: u64 = 0x058f_77ef_2229_4ade;

#[derive(Default)]
pub struct Unit {
    features: u64,
    registers: HashMap<u64, u64>,
    is_logging: bool,
    has_overflowed: bool,
    devices: HashMap<u16, [u64; 4]>,
    /// Page table entries by domain and address, and interrupt entries by requester and address.
    entries: HashMap<(u16, u64), u64>,
    interrupts: HashMap<(u16, u64), [u64; 2]>,
}

impl Unit {
    /// It is as a kernel before may have left it: with stale entries, and a device table in segments.
    pub fn new(features: u64) -> Self {
        Self {
            features,
            registers: [(0x18, 1 << 34 | 1 << 22 | 1 << 17), (0x20, 3), (0x2000, 0x70)].into(),
            devices: [0x18, 0x20, 0xfff8].map(|requester| (requester, [0; 4])).into(),
            ..Self::default()
        }
    }

    fn get(&self, offset: u64) -> u64 {
        self.registers.get(&offset).copied().unwrap_or(0)
    }

    /// The address and the bytes of the ring whose base register is at `offset`.
    fn ring(&self, offset: u64) -> (u64, u64) {
        assert!(self.get(offset) >> 56 >= 8);
        (self.get(offset) & ADDRESS, 16 << (self.get(offset) >> 56))
    }

    fn device(&mut self, requester: u16) -> [u64; 4] {
        assert_eq!((self.get(0) & 0xfff, self.get(0x20), self.get(0x18) >> 34 & 7), (511, 0, 0));
        let entry = (self.get(0) & ADDRESS) + u64::from(requester) * 32;
        *self.devices.entry(requester).or_insert([0, 8, 16, 24].map(|at| load(entry + at, true)))
    }

    fn log(&mut self, event: [u64; 2]) {
        let ((log, bytes), tail) = (self.ring(0x10), self.get(0x2018));
        if self.is_logging && (tail + 16) % bytes == self.get(0x2010) {
            (self.is_logging, self.has_overflowed) = (false, true);
        } else if self.is_logging {
            store(log + tail, event[0]);
            store(log + tail + 8, event[1]);
            self.registers.insert(0x2018, (tail + 16) % bytes);
        }
    }

    fn refuse<T>(&mut self, requester: u16, flags: u64, address: u64) -> Option<T> {
        if self.device(requester)[1] >> 34 & 1 == 0 {
            self.log([2 << 60 | flags << 48 | u64::from(requester), address]);
        }
        None
    }

    fn run_commands(&mut self) {
        while self.get(0x2000) != self.get(0x2008) && self.get(0x18) & 0x1001 == 0x1001 {
            let ((buffer, bytes), head) = (self.ring(0x08), self.get(0x2000));
            let [low, high] = [0, 8].map(|at| load(buffer + head + at, true));
            match (low >> 60, high) {
                (1, _) if low & 7 == 1 => store(low & 0x000f_ffff_ffff_fff8, high),
                (2, 0) => drop(self.devices.remove(&low16(low))),
                (3, 0x7fff_ffff_ffff_f003) => {
                    self.entries.retain(|key, _| key.0 != low16(low >> 32))
                }
                (5, 0) => self.interrupts.retain(|key, _| key.0 != low16(low)),
                (8, 0) if self.features & 1 << 6 != 0 => self.devices.clear(),
                _ => panic!("the command {low:#x} {high:#x}"),
            }
            self.registers.insert(0x2000, (head + 16) % bytes);
        }
    }
}

impl Model for Unit {
    fn read(&mut self, offset: u64) -> u64 {
        if offset == 0x2020 { self.has_overflowed.into() } else { self.get(offset) }
    }

    fn write(&mut self, offset: u64, value: u64) {
        let control = self.get(0x18);
        self.registers.insert(offset, value);
        match offset {
            0x18 if value & 4 != control & 4 => {
                self.is_logging = value & 4 != 0 && !self.has_overflowed
            }
            0x00 | 0x08 | 0x10 | 0x2000 | 0x2018 => assert_eq!(control & 0x1005, 0),
            0x2020 => self.has_overflowed &= value & 1 == 0,
            _ => {}
        }
        self.run_commands();
    }

    fn dma(&mut self, requester: u16, address: u64, is_write: bool) -> Option<(u64, u64)> {
        let [mut entry, second, ..] = self.device(requester);
        if self.get(0x18) & 1 == 0 || entry & 3 != 3 {
            return Some((address, 0));
        }
        let mut shift = 12 + 9 * (entry >> 9 & 7);
        while entry & 1 != 0 && entry >> (61 + u8::from(is_write)) & 1 != 0 && address >> 48 == 0 {
            if entry >> 9 & 7 == 0 {
                assert_eq!(entry >> 60 & 1, 1, "snooping is forced");
                return Some((entry & ADDRESS | address & ((1 << shift) - 1), 1 << shift));
            }
            assert_eq!(shift, 12 + 9 * (entry >> 9 & 7));
            shift -= 9;
            let at = (entry & ADDRESS) + (address >> shift & 511) * 8;
            entry = *self.entries.entry((low16(second), at)).or_insert(load(at, true));
        }
        self.refuse(requester, u64::from(is_write) << 5, address)
    }

    fn interrupt(&mut self, requester: u16, message: (u32, u16)) -> Option<(u64, u64)> {
        let ([_, _, third, _], is_wide) = (self.device(requester), self.get(0x18) >> 17 & 1 != 0);
        assert!(!is_wide || self.features & 1 << 7 != 0);
        if third & 1 == 0 {
            return plain(message);
        } else if third >> 60 & 3 != 2 {
            return self.refuse(requester, 8, message.0.into());
        }
        assert_eq!(third >> 1 & 0xf, 9);
        let at =
            (third & 0x000f_ffff_ffff_ffc0) + u64::from(message.1) * if is_wide { 16 } else { 4 };
        let fresh = [load(at & !7, true) >> (at % 8 * 8), load((at & !7) + 8, true)];
        match *self.interrupts.entry((requester, at)).or_insert(fresh) {
            [low, high] if low & 0xff == 1 && is_wide => Some((low >> 8, high)),
            [low, _] if low & 0xff == 1 => Some((low >> 8 & 0xff, low >> 16 & 0xffff)),
            _ => self.refuse(requester, 8, message.0.into()),
        }
    }
}

/// One unit for all of `functions`, with `entries` of its own, and `more` records.
pub fn rig(
    unit: Shared<Unit>,
    functions: &[Function],
    entries: &[Vec<u8>],
    more: &[Vec<u8>],
) -> Result<Rig, Error> {
    let features = unit.borrow().features;
    let entries = [range("00:01.0", "ff:1f.6"), entries.concat(), io_apic(2, "00:14.0", 0xd7)];
    let own = ivhd([if features == 0 { 0x10 } else { 0x11 }, 0x3e], BASE, features, &entries);
    Rig::new(vec![unit], [&[], &ivrs(1, &[own, more.concat()])], functions, true)
}

#[test]
fn the_firmwares_settings_reach_the_unit() {
    let unit = shared(Unit::new(ZEN_2));
    let mut rig = rig(unit.clone(), &[device("00:14.0")], &[], &[]).unwrap();
    rig.iommu.remap_io_apic(&rig.pool, 2, 0x20, ApicId(0)).unwrap();
    rig.allow("00:14.0", 0..1).unwrap();
    // SysMgt, and INIT, ExtINT, NMI, LINT0 and LINT1 beside the remapping.
    let special = |name| {
        let [_, second, third, _] = unit.borrow_mut().device(id(name));
        (second >> 40, third >> 56)
    };
    assert_eq!([special("00:14.0"), special("00:14.1")], [(1, 0xe7), (0, 0)]);
    assert_eq!(unit.borrow().get(0x18), 1 << 50 | 1 << 22 | 1 << 17 | 0x1f05);
}

#[test]
fn an_alias_in_the_table_shares_the_domain_and_the_interrupts() {
    let aliases = [alias_range("03:00.0", "03:1f.7", "00:14.4")];
    let mut rig = rig(shared(Unit::new(ZEN_2)), &[device("03:05.0")], &aliases, &[]).unwrap();
    rig.allow("03:05.0", 0..1).unwrap();
    let message = rig.iommu.remap_msi(&rig.pool, at("03:05.0"), 0x21, ApicId(3)).unwrap().unwrap();
    assert!(rig.writes(0, "00:14.4", 0) && !rig.writes(0, "00:14.5", 0));
    assert_eq!(rig.signals(0, "00:14.4", message), Some((3, 0x21)));
}

#[test]
fn a_function_that_the_table_leaves_out_gets_no_domain() {
    let mut rig = rig(shared(Unit::new(ZEN_2)), &[device("00:00.1")], &[], &[]).unwrap();
    assert_eq!(rig.allow("00:00.1", 0..1), Err(Error::NotCovered(at("00:00.1"))));
    assert!(rig.iommu.to_string().ends_with("not confined: 00:00.1"));
}

#[test]
fn a_region_may_be_read_only() {
    let region = [ivmd([0x21, 3], ["00:03.0"; 2], 0x5000, 1)];
    let rig = rig(shared(Unit::new(ZEN_2)), &[device("00:03.0")], &[], &region).unwrap();
    assert!(rig.units[0].borrow_mut().dma(0x18, 0x5fff, false).is_some());
    assert!(!rig.writes(0, "00:03.0", 0x5fff));
}

#[test]
fn an_event_that_is_written_late_is_not_lost_and_one_that_never_is_blocks_no_other() {
    let unit = shared(Unit::new(ZEN_2));
    let mut rig = rig(unit.clone(), &[], &[], &[]).unwrap();
    let event = |requester| [2 << 60 | u64::from(id(requester)), 0x5000];
    for written in [event("00:03.0"), [0; 2], [0; 2], event("00:05.0")] {
        unit.borrow_mut().log(written);
    }
    let mut poll = || rig.iommu.poll_faults(Instant::ZERO).unwrap().to_string();
    assert!(poll().contains("00:03.0"));
    store(unit.borrow().ring(0x10).0 + 16, event("00:04.0")[0]);
    assert!(poll().contains("00:04.0") && poll().contains("00:05.0"));
}
