//! A model of a VT-d unit, and the tests of what is particular to VT-d.

use std::collections::HashMap;

use hardtack_cpu::ApicId;
use hardtack_types::{GIB, MIB, low16};

use super::machine::*;
use crate::Error;
use crate::builder::dmar::*;
use crate::builder::{at, device};
use crate::topology::Function;

/// CAP and ECAP as Linux prints them on real machines. Ivy Bridge has three levels and small pages,
/// Skylake's graphics unit does not snoop, and a Xeon has eight fault registers.
pub const IVY_BRIDGE: [u64; 2] = [0xc9_0080_2066_0262, 0xf0_105a];
pub const SKYLAKE_GRAPHICS: [u64; 2] = [0x1c0_000c_4066_0462, 0x19e_2ff0_505e];
pub const XEON: [u64; 2] = [0x8d2_078c_106f_0466, 0xf0_20df];

#[derive(Default)]
pub struct Unit {
    cap: u64,
    ecap: u64,
    status: u64,
    /// Registers that only hold what was written.
    registers: HashMap<u64, u64>,
    root: u64,
    interrupt_table: u64,
    head: u64,
    is_dead: bool,
    contexts: HashMap<u16, [u64; 2]>,
    /// Page table entries by domain and address.
    entries: HashMap<(u16, u64), u64>,
    interrupts: HashMap<u64, [u64; 2]>,
    faults: Vec<Option<[u64; 2]>>,
    next_fault: usize,
    has_overflowed: bool,
}

impl Unit {
    /// It is as a kernel before may have left it: with stale entries, and old interrupts allowed.
    pub fn new([cap, ecap]: [u64; 2]) -> Self {
        Self {
            cap,
            ecap,
            status: 1 << 23,
            contexts: (0..0x400).map(|requester| (requester, [0xdead_0001, 0x102])).collect(),
            interrupts: (0..256).map(|index| (index, [0x66_0001, 0])).collect(),
            faults: vec![None; usize::from(low16(cap >> 40) & 0xff) + 1],
            ..Self::default()
        }
    }

    fn pair(&self, address: u64) -> [u64; 2] {
        [address, address + 8].map(|at| load(at, self.ecap & 1 != 0))
    }

    fn fault_register(&self, offset: u64) -> Option<(usize, u64)> {
        let offset = offset.checked_sub((self.cap >> 24 & 0x3ff) * 16)?;
        Some((usize::try_from(offset / 16).unwrap(), offset % 16))
            .filter(|it| it.0 < self.faults.len())
    }

    fn refuse<T>(&mut self, requester: u16, reason: u64, info: u64, is_read: bool) -> Option<T> {
        self.has_overflowed |= self.faults[self.next_fault].is_some();
        if !self.has_overflowed {
            let high = 1 << 63 | u64::from(is_read) << 62 | reason << 32 | u64::from(requester);
            self.faults[self.next_fault] = Some([info, high]);
            self.next_fault = (self.next_fault + 1) % self.faults.len();
        }
        None
    }

    fn command(&mut self, value: u64) {
        const SETTINGS: u64 = 1 << 31 | 1 << 26 | 1 << 25 | 1 << 23;
        let changes = (self.status ^ value) & SETTINGS | value & !SETTINGS;
        assert!(changes.count_ones() <= 1, "two commands at once");
        match changes {
            0x8000_0000 => assert_ne!(self.root, 0),
            0x4000_0000 => self.root = self.registers[&0x20],
            0x0400_0000 => assert_eq!(self.registers[&0x88], 0),
            0x0200_0000 => assert!(self.interrupt_table != 0 && self.ecap & 8 != 0),
            0x0100_0000 => self.interrupt_table = self.registers[&0xb8],
            _ => {}
        }
        self.status = self.status & !SETTINGS | value & !(1 << 27);
    }

    fn run_queue(&mut self, tail: u64) {
        while self.head != tail && self.status & 1 << 26 != 0 && !self.is_dead {
            let [low, high] = [0, 8].map(|at| load(self.registers[&0x90] + self.head + at, true));
            let (domain, source) = (low16(low >> 16), low16(low >> 32));
            match (low & 0xf, low >> 4 & 3) {
                (1, 1) => self.contexts.clear(),
                (1, 3) => {
                    self.contexts.retain(|&id, it| (id, low16(it[1] >> 8)) != (source, domain))
                }
                (2, 1) => self.entries.clear(),
                (2, 2) => self.entries.retain(|key, _| key.0 != domain),
                (4, 0) => self.interrupts.clear(),
                (5, 2) => store(high, low >> 32),
                _ => panic!("the descriptor {low:#x}"),
            }
            self.head = (self.head + 16) % 4096;
        }
    }

    fn walk(&mut self, [low, high]: [u64; 2], address: u64, right: u64) -> Option<(u64, u64)> {
        assert!(self.cap >> 8 >> (high & 7) & 1 != 0 && low & 0xffc == 0);
        let (mut table, mut shift) = (low & ADDRESS, 21 + 9 * (high & 7));
        (address >> (shift + 9) == 0).then_some(())?;
        loop {
            let at = table + (address >> shift & 511) * 8;
            let entry =
                *self.entries.entry((low16(high >> 8), at)).or_insert(load(at, self.ecap & 1 != 0));
            (entry & right != 0).then_some(())?;
            if shift == 12 || entry & 0x80 != 0 {
                assert!(shift == 12 || self.cap >> 34 >> ((shift - 21) / 9) & 1 != 0);
                assert_eq!(
                    entry >> 11 & 1,
                    self.ecap >> 7 & 1,
                    "snooping is forced where it can be"
                );
                return Some((entry & ADDRESS | address & ((1 << shift) - 1), 1 << shift));
            }
            assert_eq!(entry & !ADDRESS, 3);
            (table, shift) = (entry & ADDRESS, shift - 9);
        }
    }
}

impl Model for Unit {
    fn read(&mut self, offset: u64) -> u64 {
        match (offset, self.fault_register(offset)) {
            (0x08, _) => self.cap,
            (0x10, _) => self.ecap,
            (0x1c, _) => self.status,
            (0x34, _) => {
                u64::from(self.has_overflowed)
                    | u64::from(self.faults.iter().any(Option::is_some)) << 1
            }
            (_, Some((index, 0))) => self.faults[index].unwrap_or_default()[0],
            (_, Some((index, at))) => self.faults[index].unwrap_or_default()[1] >> ((at - 8) * 8),
            _ => panic!("a read of {offset:#x}"),
        }
    }

    fn write(&mut self, offset: u64, value: u64) {
        self.registers.insert(offset, value);
        match (offset, self.fault_register(offset)) {
            (0x18, _) => self.command(value),
            (0x34, _) => self.has_overflowed &= value & 1 == 0,
            (0x38, _) => assert_eq!(value, 1 << 31, "faults raise no interrupt"),
            (0x88, _) => self.run_queue(value),
            (0x20 | 0x90 | 0xb8, _) => {}
            (_, Some((index, 12))) if value == 1 << 31 => self.faults[index] = None,
            _ => panic!("a write to {offset:#x}"),
        }
    }

    fn dma(&mut self, requester: u16, address: u64, is_write: bool) -> Option<(u64, u64)> {
        if self.status & 1 << 31 == 0 {
            return Some((address, 0));
        }
        let [bus, slot] = requester.to_be_bytes().map(u64::from);
        let [table, _] = self.pair(self.root + bus * 16);
        let fresh = self.pair(table - 1 + slot * 16);
        let context = *self.contexts.entry(requester).or_insert(fresh);
        let is_present = context[0] & 1 != 0;
        match is_present.then(|| self.walk(context, address, 1 << u8::from(is_write))).flatten() {
            None if context[0] & 2 == 0 => {
                let reason = if is_present { 6 - u64::from(is_write) } else { 2 };
                self.refuse(requester, reason, address & !0xfff, !is_write)
            }
            reached => reached,
        }
    }

    fn interrupt(&mut self, requester: u16, message: (u32, u16)) -> Option<(u64, u64)> {
        let (is_remappable, index) = (message.0 & 0x10 != 0, u64::from(message.0) >> 5 & 0x7fff);
        if self.status & 1 << 25 == 0 || !is_remappable && self.status & 1 << 23 != 0 {
            return plain(message);
        } else if !is_remappable || index >= 2 << (self.interrupt_table & 0xf) {
            return self.refuse(requester, if is_remappable { 0x21 } else { 0x25 }, 0, false);
        }
        let fresh = self.pair((self.interrupt_table & ADDRESS) + index * 16);
        let [low, high] = *self.interrupts.entry(index).or_insert(fresh);
        let ([first, last], [bus, _]) = (low16(high).to_be_bytes(), requester.to_be_bytes());
        let is_allowed = match high >> 16 {
            0 => true,
            4 => requester == low16(high),
            7 => requester >> 3 == low16(high) >> 3,
            8 => (first..=last).contains(&bus),
            _ => panic!("the check {high:#x}"),
        };
        if low & 1 == 0 || !is_allowed {
            return self.refuse(
                requester,
                if is_allowed { 0x22 } else { 0x26 },
                index << 48,
                false,
            );
        }
        let is_x2apic = self.interrupt_table & 1 << 11 != 0;
        assert!(!is_x2apic || self.ecap & 0x10 != 0);
        Some((if is_x2apic { low >> 32 } else { low >> 40 }, low >> 16 & 0xff))
    }
}

fn last_unit() -> Vec<u8> {
    drhd(BASE, true, &[scope(IO_APIC, 2, "00:14.0")])
}

/// One unit for all of `functions`, and `more` records.
pub fn rig(
    unit: Shared<Unit>,
    functions: &[Function],
    more: &[Vec<u8>],
    is_x2apic: bool,
) -> Result<Rig, Error> {
    Rig::new(vec![unit], [&dmar(1, &[last_unit(), more.concat()]), &[]], functions, is_x2apic)
}

fn with_capabilities(capabilities: [u64; 2]) -> Result<Rig, Error> {
    rig(shared(Unit::new(capabilities)), &[device("00:03.0")], &[], true)
}

#[test]
fn pages_are_as_large_as_the_unit_has() {
    let only_2m = [XEON[0] & !(1 << 35), XEON[1]];
    for (capabilities, size) in [(XEON, GIB), (only_2m, 2 * MIB), (IVY_BRIDGE, 4096)] {
        let mut rig = with_capabilities(capabilities).unwrap();
        rig.allow("00:03.0", GIB..2 * GIB).unwrap();
        assert_eq!(rig.units[0].borrow_mut().dma(0x18, GIB + 5, true), Some((GIB + 5, size)));
    }
}

#[test]
fn what_a_unit_lacks_is_named() {
    let refusal = |capabilities| with_capabilities(capabilities).err().unwrap();
    assert_eq!(refusal([XEON[0], XEON[1] & !2]), Error::Lacks(BASE, "queued invalidation"));
    assert_eq!(
        refusal([XEON[0] & !0x1f00, XEON[1]]),
        Error::Lacks(BASE, "second-stage translation")
    );
    assert_eq!(refusal([u64::MAX; 2]), Error::Unresponsive(BASE));

    let mut rig = with_capabilities(IVY_BRIDGE).unwrap();
    assert_eq!(rig.allow("00:03.0", 511 * GIB..511 * GIB + 1), Ok(()));
    assert!(matches!(rig.allow("00:03.0", 512 * GIB..513 * GIB), Err(Error::Lacks(BASE, _))));
    assert!(!rig.writes(0, "00:03.0", 0));
}

#[test]
fn domain_ids_are_never_used_twice() {
    let names = Vec::from_iter((1..=16).map(|slot| format!("00:{slot:x}.0")));
    let functions = Vec::from_iter(names.iter().map(|name| device(name)));
    let unit = shared(Unit::new([XEON[0] & !7, XEON[1]]));
    let mut rig = rig(unit, &functions, &[], true).unwrap();
    names[..15].iter().for_each(|name| rig.allow(name, 0..1).unwrap());
    assert_eq!(rig.allow(&names[15], 0..1), Err(Error::Lacks(BASE, "enough domains")));
}

#[test]
fn a_unit_that_stops_answering_is_given_up() {
    let unit = shared(Unit::new(XEON));
    let mut rig = rig(unit.clone(), &[device("00:03.0")], &[], true).unwrap();
    unit.borrow_mut().is_dead = true;
    assert_eq!(rig.allow("00:03.0", 0..1), Err(Error::Unresponsive(BASE)));
    let tail = unit.borrow().registers[&0x88];
    assert_eq!(rig.allow("00:03.0", 0..1), Err(Error::Unresponsive(BASE)));
    assert_eq!(unit.borrow().registers[&0x88], tail);
}

#[test]
fn each_function_goes_through_its_own_unit() {
    let broadwell = Function { id: (0x8086, 0x1616), ..device("00:02.0") };
    for (graphics, is_translated) in [(device("00:02.0"), true), (broadwell, false)] {
        let units: [Shared<dyn Model>; 2] =
            [XEON, SKYLAKE_GRAPHICS].map(|it| shared(Unit::new(it)) as _);
        let own = drhd(BASE + STRIDE, false, &[scopes(ENDPOINT, &["00:02.0"])]);
        let stolen = rmrr(2 * GIB, 2 * GIB + 64 * MIB - 1, &["00:02.0"]);
        let table = dmar(1, &[own, last_unit(), stolen]);
        let mut rig =
            Rig::new(units.into(), [&table, &[]], &[graphics, device("00:03.0")], true).unwrap();
        rig.allow("00:03.0", 0..1).unwrap();
        assert!(rig.writes(1, "00:02.0", 2 * GIB) && rig.writes(0, "00:03.0", 0));
        assert!(!rig.writes(0, "00:02.0", 2 * GIB));
        assert_eq!(rig.writes(1, "00:02.0", 0), !is_translated);
        let banner = rig.iommu.to_string();
        assert!(banner.starts_with("VT-d, 2 units, pages of up to 1 GiB; interrupts are remapped"));
        assert_eq!(banner.ends_with("; not confined: 00:02.0"), !is_translated);
    }
}

#[test]
fn interrupts_are_left_alone_where_they_cannot_be_remapped() {
    let x58 = Function { id: (0x8086, 0x3405), revision: 0x13, ..device("00:00.0") };
    for (ecap, flags, io_apic, first, why) in [
        (XEON[1] & !8, 1, 2, device("00:00.0"), "the IOMMU cannot do that"),
        (XEON[1], 0, 2, device("00:00.0"), "the firmware has that off"),
        (XEON[1], 1, 0, device("00:00.0"), "ACPI misplaces an IO-APIC"),
        (XEON[1], 1, 2, x58, "this chipset would lose some"),
    ] {
        let table = dmar(flags, &[drhd(BASE, true, &[scope(IO_APIC, io_apic, "f0:1f.0")])]);
        let unit = shared(Unit::new([XEON[0], ecap]));
        let mut rig =
            Rig::new(vec![unit], [&table, &[]], &[first, device("00:03.0")], true).unwrap();
        assert!(rig.iommu.to_string().ends_with(why));
        assert_eq!(rig.iommu.remap_msi(&rig.pool, at("00:03.0"), 0x21, ApicId(1)), Ok(None));
        assert_eq!(rig.signals(0, "00:03.0", (0xfee0_1000, 0x21)), Some((1, 0x21)));
        assert!(!rig.writes(0, "00:03.0", 0));
    }
}
