//! The filter of a passed function, under any guest and over any hardware.

use std::time::Duration;

use hardtack_harness::Input;
use hardtack_types::Width::{Byte, Dword, Qword, Word};
use hardtack_types::{GIB, Instant};
use hardtack_vdev::msi::Msi;
use hardtack_vdev::passthrough::{Bar, Function, Reset, assign_addresses};

use super::physical::{EXPRESS, MSI, MSIX, Model, PM, TABLE_BAR};

/// The host's message for an interrupt has its number as data.
const HOST_ADDRESS: u32 = 0xfee0_0018;
const VECTORS: u16 = 3;

fn route(number: u16, _: Msi) -> Msi {
    assert!(number < VECTORS);
    Msi { address: HOST_ADDRESS.into(), data: number.into() }
}

fn powered_on(model: &Model) -> Function<'_> {
    let mut functions = [Function::new(model, VECTORS)];
    assign_addresses(&mut functions, GIB);
    let [mut function] = functions;
    function.power_on();
    function
}

fn config_space(function: &Function) -> Vec<u64> {
    (0..0x200).step_by(4).map(|at| function.read_config(at, Dword)).collect()
}

/// Accesses that are mostly to what has a virtual copy.
fn do_anything(input: &mut Input, function: &mut Function) {
    let width = input.pick(&[Dword, Dword, Word, Byte, Qword]);
    let value = input.mostly(&[0, u64::MAX, 0x8000_0000, 0x0001_0000, 6, 0xfee0_1000]);
    if input.flag() {
        let near =
            input.mostly(&[0, 0x10, 0x30, PM, MSI, MSIX, EXPRESS, 0xe0, 0x100].map(u64::from));
        let register =
            (near as u16).wrapping_add(input.below(8u16) * 4 + input.pick(&[0, 0, 2, 3]));
        function.write_config(register, width, value, &mut route);
        assert!(function.read_config(register, width) <= width.mask());
    } else {
        let (bar, offset) =
            (input.pick(&[TABLE_BAR, 0]), input.below(24) * 4 + input.pick(&[0, 0, 0, 3]));
        function.write(bar, offset, width, value, &mut route);
        function.read(bar, offset, width);
    }
    for bar in 0..6 {
        let is_decoded =
            |at| [false, true].into_iter().any(|is_port| function.decode(is_port, at).is_some());
        assert!(function.window(bar).is_none_or(|window| is_decoded(window.end - 1)));
    }
}

/// No guest changes what is the host's, or gets a message of its own into the hardware.
pub fn filter(input: &mut Input) {
    let model = Model::i210();
    let mut function = powered_on(&model);
    let at_power_on = config_space(&function);
    while input.more() {
        do_anything(input, &mut function);
    }
    function.power_on();
    assert!(config_space(&function) == at_power_on, "state outlives a boot");

    let state = model.state();
    for &(register, len, value) in &state.writes {
        let is_allowed = match (register, len) {
            (0x48..0x50 | 0x68..0x70 | 0x7c..0xa0 | 0xdc.., _) => true,
            (0x52, 2) | (0x60, 4) => value <= 1,
            (0x54, 4) => value == HOST_ADDRESS,
            (0x58, 4) | (0x5c, 2) => value == 0,
            (0x72, 2) => value & 0x3fff == 0,
            (0xa8, 2) => value & !0x7010 == 0x0020 && value >= 0x1000,
            _ => false,
        };
        assert!(is_allowed, "{value:#x} was written at {register:#x}");
        input.reach("MSI", (register, value) == (0x52, 1));
        input.reach("a vendor's register", register >= 0xdc);
    }
    for &(_, offset, len, value) in state.stores.iter().filter(|it| it.0 == TABLE_BAR && it.1 < 80)
    {
        let is_offered = offset / 16 < VECTORS.into();
        let allowed = [HOST_ADDRESS.into(), 0, offset / 16, 0][offset as usize / 4 % 4];
        assert!(len == 4 && (is_offered && value == allowed || (offset % 16, value) == (12, 1)));
        input.reach("MSI-X", (offset % 16, value) == (12, 0));
    }
}

/// Any lists of capabilities are survived, and nothing outside them is written.
pub fn capabilities(input: &mut Input) {
    let (mut model, mut places) = (Model::i210(), vec![0x40]);
    model.is_alone_on_its_bus = input.flag();
    for _ in 0..input.below(12) {
        let (at, next) = (input.pick(&places), input.mostly(&[0, 0x44, 0x60, 0xf8, 0xfc]) as u8);
        let id = input.mostly(&[1, 5, 7, 9, 0x10, 0x11, 0x13]) as u8;
        model.set(at, input.u32() << 16 | u32::from(next) << 8 | u32::from(id));
        model.set(input.pick(&[at + 4, 0x100, 0x140, 0xffc]), input.u32());
        places.push(u16::from(next & !3).max(0x40));
    }
    let function = &mut powered_on(&model);
    input.reach("no interrupt", function.needs_intx());
    for _ in 0..input.below(32) {
        do_anything(input, function);
    }
    assert!(function.vectors() <= VECTORS);
    assert!(reset(std::slice::from_ref(function)).is_some());
}

/// How long a reset takes, unless it fails.
fn reset(functions: &[Function]) -> Option<Duration> {
    let (mut reset, mut now) = (Reset::Due, Instant::ZERO);
    while let Some(due) = reset.poll(functions, now).ok()? {
        assert!(due > now);
        now = due;
    }
    Some(now.since(Instant::ZERO))
}

#[test]
fn no_guest_gets_past_the_filter() {
    hardtack_harness::check(filter, 200, &["MSI", "MSI-X", "a vendor's register"]);
}

#[test]
fn any_capabilities_are_survived() {
    hardtack_harness::check(capabilities, 300, &["no interrupt"]);
}

#[test]
fn the_guest_sees_an_integrated_endpoint_without_what_it_cannot_use() {
    let model = Model::i210();
    let function = powered_on(&model);
    for (register, expected) in [
        (0x00, 0x1533_8086),
        (0x04, 0x0010_0000),
        (0x0c, 0),
        (0x30, 0),
        (0x3c, 0),
        (PM, 0x0023_5001),
        (MSIX, 0x0002_a011),
        (EXPRESS, 0x0092_0010),
        (EXPRESS + 4, 0x0000_8cc2),
        (0x100, 0x1400_0000),
        (0x140, 0x1a01_0003),
        (0x1a0, 0),
    ] {
        assert_eq!(function.read_config(register, Dword), expected, "at {register:#x}");
    }
    assert_eq!([TABLE_BAR, 0].map(|bar| function.trapped(bar)), [0..0x1000, 0..0]);
}

#[test]
fn bars_of_every_kind_are_placed_sized_and_moved() {
    let bar = |size, flags| Some(Bar { size, flags });
    let model = Model::new(
        &[],
        [bar(64 * GIB, 0xc), None, bar(256 << 20, 8), bar(256, 0), bar(32, 1), None],
    );
    let mut function = powered_on(&model);
    let registers =
        |it: &Function| [0x10, 0x14, 0x18, 0x1c, 0x20, 0x24].map(|at| it.read_config(at, Dword));
    assert_eq!(registers(&function), [0xc, 0x10, 0xd000_0008, 0xcfff_f000, 0xffe1, 0]);
    assert_eq!(function.decode(false, 64 * GIB), None);
    function.write_config(4, Word, 3, &mut route);
    assert_eq!(
        [function.decode(false, 65 * GIB), function.decode(true, 0xffe4)],
        [Some((0, GIB)), Some((4, 4))]
    );

    (0x10..0x28).step_by(4).for_each(|at| function.write_config(at, Dword, u64::MAX, &mut route));
    assert_eq!(registers(&function), [0xc, 0xffff_fff0, 0xf000_0008, 0xffff_f000, 0xffff_ffe1, 0]);
    function.write_config(0x14, Dword, 0x25, &mut route);
    assert_eq!(function.window(0), Some(128 * GIB..192 * GIB));
    assert!(!assign_addresses(&mut [Function::new(&model, 1), Function::new(&model, 1)], GIB));
}

#[test]
fn each_function_is_reset_in_the_best_way_that_it_has() {
    let check = |changes: &[(u16, u32)], is_alone, writes: &[_], events: &[&str], millis| {
        let mut model = Model::i210();
        changes.iter().for_each(|&(at, value)| model.set(at, value));
        model.is_alone_on_its_bus = is_alone;
        assert_eq!(reset(&[Function::new(&model, 1)]), Some(Duration::from_millis(millis)));
        let state = model.state();
        assert_eq!(
            (&*state.writes, &state.events[1..]),
            (writes, &[events, &["restore"]].concat()[..])
        );
        assert_eq!(state.events[0], "no master");
    };
    let (flr, no_flr, forgets) = ([(0xa8, 2, 0xa030)], (EXPRESS + 4, 0), (PM + 4, 0));
    check(&[], true, &flr, &[], 110);
    check(&[(EXPRESS + 8, 0x0020_2030)], true, &flr, &[], 810);
    check(&[(EXPRESS, 0x0306_0013)], true, &[(0xa4, 1, 1)], &[], 110);
    check(&[no_flr, forgets], true, &[], &["bus down", "bus up"], 1010);
    check(&[no_flr, forgets], false, &[(0x44, 2, 3), (0x44, 2, 0)], &[], 110);
    check(&[no_flr], false, &[], &[], 110);

    let model = Model::i210();
    let functions = [Function::new(&model, 1)];
    model.set(0, 0xffff_0001);
    assert!(reset(&functions).is_none() && !model.state().events.contains(&"restore"));
}
