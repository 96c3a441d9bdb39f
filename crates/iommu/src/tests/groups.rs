//! Which functions the hardware cannot keep apart.

use hardtack_mmu::{Arena, FramePool};

use crate::acpi::Layout;
use crate::acs;
use crate::builder::dmar::*;
use crate::builder::{bridge, device};
use crate::groups::Groups;
use crate::topology::Kind::*;
use crate::topology::{Function, Topology, first_pages};

fn acs(function: Function) -> Function {
    Function { has_acs: true, ..function }
}

fn groups_by(table: &[u8], functions: &[Function]) -> Vec<String> {
    let (pool, layout) =
        (FramePool::over(vec![0; 1 << 16].leak()), Layout::parse(table, &[]).unwrap());
    let groups = Groups::new(&mut Arena::new(&pool), layout, Topology(functions.to_vec().leak()));
    groups.unwrap().iter().map(|group| group.to_string().replace(" 1234:5678", "")).collect()
}

fn groups(functions: &[Function]) -> Vec<String> {
    groups_by(&dmar(1, &[drhd(0xfed9_0000, true, &[])]), functions)
}

#[test]
fn the_functions_of_a_device_are_apart_only_with_acs() {
    let port = acs(bridge("00:01.0", RootPort, 1..=1));
    let [first, second] = ["01:00.0", "01:00.1"].map(device);
    assert_eq!(
        groups(&[port.clone(), acs(first.clone()), acs(second.clone())]),
        ["01:00.0", "01:00.1"]
    );
    assert_eq!(groups(&[port, acs(first), second]), ["01:00.0, 01:00.1; no ACS"]);
}

#[test]
fn root_ports_without_acs_join_what_is_behind_them_if_they_are_one_device() {
    let ports = [("00:01.0", 1), ("00:01.1", 2), ("00:06.0", 3)];
    let ports = ports.map(|(address, bus)| bridge(address, RootPort, bus..=bus));
    let devices = ["01:00.0", "02:00.0", "03:00.0"].map(device);
    assert_eq!(
        groups(&[ports.clone(), devices.clone()].concat()),
        ["01:00.0, 02:00.0; no ACS", "03:00.0"]
    );
    assert_eq!(groups(&[ports.map(acs), devices].concat()).len(), 3);
}

#[test]
fn a_switch_isolates_only_if_all_its_ports_do_and_the_root_port_too() {
    let count = |has_acs: [bool; 3]| {
        let port = |index: usize, function| Function { has_acs: has_acs[index], ..function };
        let functions = [
            port(0, bridge("00:01.0", RootPort, 1..=4)),
            bridge("01:00.0", UpstreamPort, 2..=4),
            port(1, bridge("02:01.0", DownstreamPort, 3..=3)),
            port(2, bridge("02:02.0", DownstreamPort, 4..=4)),
            device("03:00.0"),
            device("04:00.0"),
        ];
        groups(&functions).len()
    };
    assert_eq!([[true; 3], [true, true, false], [false, true, true]].map(count), [2, 1, 1]);
}

#[test]
fn a_conventional_bus_is_one_group() {
    let bridges = [acs(bridge("00:1c.0", RootPort, 1..=2)), bridge("01:00.0", ExpressToPci, 2..=2)];
    let all = [bridges, ["02:01.0", "02:02.0"].map(device)].concat();
    assert_eq!(groups(&all), ["02:01.0, 02:02.0; a shared requester ID; no ACS"]);
}

#[test]
fn shared_pages_join_groups_in_a_chain() {
    let with_bars = |name, bars: [u32; 3]| Function {
        pages: first_pages(bars.into_iter()).collect(),
        ..device(name)
    };
    let functions = [
        with_bars("00:03.0", [0xf000_0000, 0xe001, 0]),
        with_bars("00:04.0", [0xf000_100c, 0x40, 0xe021]),
        with_bars("00:05.0", [0xf000_1800, 0, 0]),
        with_bars("00:06.0", [0xf000_0800, 0xf000_1204, 0]),
    ];
    assert_eq!(groups(&functions), ["00:03.0, 00:05.0, 00:06.0; registers in one page", "00:04.0"]);
}

#[test]
fn what_the_firmware_uses_or_leaves_out_is_noted() {
    let unit = drhd(0xfed9_0000, false, &[scopes(ENDPOINT, &["00:14.0"])]);
    let table = dmar(1, &[unit, rmrr(0x1000, 0x1fff, &["00:14.0"])]);
    let found = groups_by(&table, &["00:14.0", "00:17.0"].map(device));
    assert_eq!(found, ["00:14.0; used by the firmware", "00:17.0; behind no IOMMU"]);
}

#[test]
fn each_control_that_isolates_is_turned_on_where_the_port_has_it() {
    let narrow = |at| if at == 0x144 { 0x0060_007d } else { 0 };
    assert_eq!(acs::enabling(&narrow, 0x140, (0x8086, 0x2030)), (0x144, 0x001d_007d));
    let wide = |at| if at == 0x144 { 0xf } else { 0 };
    assert_eq!(acs::enabling(&wide, 0x140, (0x8086, 0xa110)), (0x148, 0xf));
}
