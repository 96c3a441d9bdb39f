//! The tables of real machines, after the dumps of the Linux Hardware Project (linuxhw/ACPI). Those
//! have no bus numbers, so the bridges here are made up.

use std::ops::Range;

use crate::Error;
use crate::acpi::Layout;
use crate::builder::dmar::*;
use crate::builder::ivrs::*;
use crate::builder::{at, bridge, device, id};
use crate::topology::Kind::RootPort;
use crate::topology::{Function, Topology};

struct Machine<'a>(Layout<'a>, Topology<'a>);

impl<'a> Machine<'a> {
    fn intel(table: &'a [u8], bridges: &'a [Function]) -> Self {
        Self(Layout::parse(table, &[]).unwrap(), Topology(bridges))
    }

    fn amd(table: &'a [u8]) -> Self {
        Self(Layout::parse(&[], table).unwrap(), Topology(&[]))
    }

    fn units<const N: usize>(&self, functions: [&str; N]) -> [Option<usize>; N] {
        functions.map(|name| self.0.locate(self.1, &device(name)).0)
    }

    fn reserved(&self, function: &str) -> Vec<(u64, u64)> {
        let mut regions = Vec::new();
        let mut collect = |region: crate::acpi::Reserved| {
            let Range { start, end } = region.pages.range();
            regions.push((start, end));
            Ok(())
        };
        self.0.reserved(self.1, at(function), &mut collect).unwrap();
        regions
    }

    fn remaps(&self, io_apics: &[u8]) -> bool {
        self.0.forbids_remapping(self.1, io_apics).is_none()
    }
}

#[test]
fn dell_poweredge_r820_has_a_unit_for_each_socket() {
    let table = dmar(
        3,
        &[
            drhd(
                0xcf00_0000,
                false,
                &[
                    scope(IO_APIC, 2, "40:05.4"),
                    scopes(BRIDGE, &["40:01.0", "40:02.0", "40:02.2", "40:03.0"]),
                    scopes(ENDPOINT, &["40:05.0", "40:05.2"]),
                ],
            ),
            drhd(
                0xc800_0000,
                false,
                &[scope(IO_APIC, 3, "80:05.4"), scopes(ENDPOINT, &["80:05.0"])],
            ),
            drhd(
                0xc400_0000,
                false,
                &[scope(IO_APIC, 4, "c0:05.4"), scopes(ENDPOINT, &["c0:05.0"])],
            ),
            drhd(
                0xdf10_0000,
                true,
                &[
                    scope(IO_APIC, 0, "00:1e.1"),
                    scope(IO_APIC, 1, "00:05.4"),
                    scope(HPET, 0, "00:0f.0"),
                ],
            ),
            rmrr(0xbf45_8000, 0xbf46_ffff, &["00:1a.0", "00:1d.0"]),
            rmrr(0xbf45_0000, 0xbf45_0fff, &["00:1a.0"]),
            rmrr(0xbf45_2000, 0xbf45_2fff, &["00:1d.0"]),
            atsr(&["00:01.0"]),
        ],
    );
    let bridges = [bridge("40:02.2", RootPort, 0x43..=0x45)];
    let machine = Machine::intel(&table, &bridges);
    assert_eq!(machine.units(["44:00.1", "80:05.0", "c0:05.0", "01:00.0"]), [0, 1, 2, 3].map(Some));
    assert_eq!(machine.0.io_apic(machine.1, 4), Some((2, id("c0:05.4"))));
    assert_eq!(
        machine.reserved("00:1d.0"),
        [(0xbf45_8000, 0xbf47_0000), (0xbf45_2000, 0xbf45_3000)]
    );
    assert!(machine.remaps(&[0, 1, 2, 3, 4]));
}

#[test]
fn hp_proliant_dl360_g7_reserves_memory_for_its_nics_and_remaps_no_interrupt() {
    let management = ["00:1c.4/00.0", "00:1c.4/00.2"];
    let nics = ["00:09.0/00.0", "00:09.0/00.1", "00:03.0/00.0", "00:03.0/00.1"];
    let usb = ["00:1d.0", "00:1d.1", "00:1d.2", "00:1d.3", "00:1c.4/00.4"];
    let table = dmar(
        2,
        &[
            drhd(0xe7ff_e000, true, &[scope(IO_APIC, 8, "00:1e.1"), scope(IO_APIC, 0, "00:13.0")]),
            rmrr(0xdf7e_6000, 0xdf7e_7fff, &["00:1d.7"]),
            rmrr(0xdf7d_f000, 0xdf7e_4fff, &[&usb[..], &management].concat()),
            rmrr(0xdf61_e000, 0xdf61_ffff, &[&["00:01.0/00.0"][..], &management, &nics].concat()),
        ],
    );
    let bridges = [bridge("00:03.0", RootPort, 4..=4), bridge("00:1c.4", RootPort, 2..=2)];
    let machine = Machine::intel(&table, &bridges);
    assert_eq!(machine.reserved("04:00.1"), [(0xdf61_e000, 0xdf62_0000)]);
    assert_eq!(
        ["02:00.2", "02:00.4", "04:00.2", "00:00.0"].map(|it| machine.reserved(it).len()),
        [2, 1, 0, 0]
    );
    assert!(!machine.remaps(&[8, 0]));
}

#[test]
fn dell_xps_15_9510_has_units_for_its_graphics_and_its_thunderbolt_ports() {
    let table = dmar(
        5,
        &[
            drhd(0xfed9_0000, false, &[scopes(ENDPOINT, &["00:02.0"])]),
            drhd(0xfed8_6000, false, &[scopes(BRIDGE, &["00:07.0"])]),
            drhd(0xfed8_7000, false, &[scopes(BRIDGE, &["00:07.3"])]),
            drhd(0xfed9_1000, true, &[scope(IO_APIC, 2, "00:1e.7"), scope(HPET, 0, "00:1e.6")]),
            rmrr(0x6c00_0000, 0x707f_ffff, &["00:02.0"]),
        ],
    );
    let bridges = [bridge("00:07.0", RootPort, 3..=0x3b), bridge("00:07.3", RootPort, 0x3c..=0x74)];
    let machine = Machine::intel(&table, &bridges);
    assert_eq!(machine.units(["00:02.0", "3b:00.0", "3c:00.0", "75:00.0"]), [0, 1, 2, 3].map(Some));
    assert!(machine.remaps(&[2]));
}

#[test]
fn mac_mini_6_2_names_an_io_apic_that_it_does_not_have() {
    let last = drhd(0xfed9_1000, true, &[scope(IO_APIC, 0, "f0:1f.0"), scope(HPET, 0, "f0:0f.0")]);
    let table = dmar(1, &[drhd(0xfed9_0000, false, &[scopes(ENDPOINT, &["00:02.0"])]), last]);
    assert!(!Machine::intel(&table, &[]).remaps(&[2]));
}

#[test]
fn thinkpad_e15_keeps_a_stale_table_with_vt_d_off() {
    let table = dmar(
        0,
        &[
            drhd(0xfed9_0000, false, &[scopes(ENDPOINT, &["00:02.0"])]),
            drhd(0xfed8_4000, false, &[scopes(BRIDGE, &["00:07.0"])]),
            drhd(0, true, &[]),
            rmrr(0x7c00_0000, 0x807f_ffff, &["00:02.0"]),
        ],
    );
    assert_eq!(Layout::parse(&table, &[]).err(), Some(Error::Absent));
}

#[test]
fn supermicro_h8dgu_lists_its_devices_and_the_alias_of_its_pci_bus() {
    let table = ivrs(
        0x20_3400,
        &[ivhd(
            [0x10, 0x3e],
            0xf600_0000,
            0,
            &[
                range("00:00.0", "00:00.2"),
                select("00:02.0", 0),
                select("04:00.0", 0),
                select("00:04.0", 0),
                range("02:00.0", "02:1f.7"),
                select("00:11.0", 0),
                range("00:12.0", "00:12.2"),
                range("00:13.0", "00:13.2"),
                select("00:14.0", 0xd7),
                select("00:14.3", 0),
                select("00:14.4", 0),
                padding(),
                alias_range("01:00.0", "01:1f.7", "00:14.4"),
                select("00:14.5", 0),
                io_apic(0, "00:14.0", 0xd7),
                hpet("00:14.0"),
                io_apic(1, "00:00.1", 0),
            ],
        )],
    );
    let machine = Machine::amd(&table);
    assert_eq!(
        machine.units(["02:00.1", "04:00.0", "04:00.1", "00:18.0"]),
        [Some(0), Some(0), None, None]
    );
    assert_eq!(
        machine.0.locate(machine.1, &device("01:04.0")).1.ids,
        ["01:04.0", "00:14.4"].map(id)
    );
    assert!(machine.remaps(&[0, 1]));
}

#[test]
fn asus_zenith_ii_extreme_describes_each_of_four_units_twice() {
    let south = [
        alias_range("ff:00.0", "ff:1f.7", "00:14.4"),
        padding(),
        hpet("00:14.0"),
        io_apic(128, "00:14.0", 0xd7),
    ];
    let units = [
        (0xb318_0000, [range("60:01.0", "ff:1f.6"), io_apic(129, "60:00.1", 0), vec![]]),
        (0xb218_0000, [range("40:01.0", "5f:1f.6"), io_apic(130, "40:00.1", 0), vec![]]),
        (0xfa60_0000, [range("20:01.0", "3f:1f.6"), io_apic(131, "20:00.1", 0), vec![]]),
        (0xe220_0000, [range("00:01.0", "1f:1f.6"), south.concat(), io_apic(132, "00:00.1", 0)]),
    ];
    let features = 0x058f_77ef_2229_4ade;
    let both = units
        .map(|(at, entries)| [0x10, 0x11].map(|kind| ivhd([kind, 0xb0], at, features, &entries)));
    let table = ivrs(0x20_3041, both.as_flattened());
    let machine = Machine::amd(&table);
    assert_eq!(
        machine.units(["61:00.0", "41:00.0", "21:00.0", "01:00.0", "ff:00.0"]),
        [0, 1, 2, 3, 3].map(Some)
    );
    assert!(machine.remaps(&[128, 129, 130, 131, 132]));
    let Layout::Ivrs(ivrs) = machine.0 else { panic!() };
    assert_eq!(Vec::from_iter(ivrs.units().map(|unit| unit.features)), [features; 4]);
}

#[test]
fn mechrevo_wujie_14_has_acpi_devices_and_regions_of_one_byte() {
    let entries =
        [range("00:00.3", "ff:1f.6"), io_apic(33, "00:14.0", 0xd7), io_apic(34, "00:00.1", 0)];
    let uarts =
        ["\\_SB.FUR0", "\\_SB.FUR1"].map(|uid| acpi_device("00:14.5", 0x40, b"AMDI0020", uid));
    let region = |start| ivmd([0x22, 8], ["00:00.0", "0f:1f.7"], start, 1);
    let table = ivrs(
        0x20_3043,
        &[
            ivhd([0x10, 0xb0], 0xfd20_0000, 0, &entries),
            region(0x9618_e000),
            region(0x97d9_d000),
            ivhd(
                [0x40, 0x30],
                0xfd20_0000,
                0x2465_77ef_a205_4ada,
                &[entries.concat(), uarts.concat()],
            ),
        ],
    );
    let machine = Machine::amd(&table);
    assert_eq!(
        machine.reserved("02:00.0"),
        [(0x9618_e000, 0x9618_f000), (0x97d9_d000, 0x97d9_e000)]
    );
    assert_eq!((machine.reserved("10:00.0"), machine.remaps(&[33, 34])), (vec![], true));
}

#[test]
fn msi_ms_7793_leaves_its_io_apic_out() {
    let entries = [
        range("00:01.0", "ff:1f.6"),
        alias_range("03:00.0", "03:1f.7", "00:14.4"),
        padding(),
        hpet("00:14.0"),
    ];
    let table = ivrs(0x20_2840, &[ivhd([0x10, 0xfe], 0xfeb8_0000, 0, &entries)]);
    assert!(!Machine::amd(&table).remaps(&[0]));
}
