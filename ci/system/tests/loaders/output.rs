//! Where an operator sees the console: the right serial port, and the screen.

use std::fs;

use font8x8::legacy::BASIC_LEGACY as FONT;
use hardtack_system_tests::{Appliance, Machine, folder, until};

use crate::support::{acpi_table, assert_boots, machine, path, tiny};

/// An SPCR for a 16550 at `port`, at 19200 baud.
fn spcr(port: u16) -> String {
    let mut body = [0; 44];
    body[4..10].copy_from_slice(&[&[1, 8, 0, 1], &port.to_le_bytes()[..]].concat());
    body[22] = 4;
    format!("file={}", acpi_table("SPCR", &body).display())
}

#[test]
fn the_command_line_overrules_the_appliance_which_overrules_acpi() {
    let with = |image: &_, port| {
        machine().file("-kernel", image).set("-acpitable", &spcr(0x2f8)).serial_port(port)
    };
    assert_boots(with(&tiny().bake(), 1), &["output: ttyS1,19200 by ACPI"]);
    let image = tiny().set_host("console", "'ttyS2,9600'").bake();
    assert_boots(with(&image, 2), &["output: ttyS2,9600 by the appliance"]);
    let typed =
        with(&image, 3).set("-append", "console=ttyS0 console=uart8250,io,0x2e8 console=tty0");
    assert_boots(typed, &["output: ttyS3 by the command line"]);
}

#[test]
fn a_wrong_port_is_named_on_one_that_is_there() {
    let image = tiny().set_host("console", "'ttyS3'").bake();
    let qemu = machine().file("-kernel", &image).set("-append", "console=COM2 screen=off");
    let words = [
        "console=COM2 is ignored: write ttyS0 to ttyS3",
        "the appliance names ttyS3,115200, which is not there",
        "output: ttyS0,115200 by default; no screen",
    ];
    assert_boots(qemu, &words);
}

/// `ttyS1` has an interrupt, and `ttyS2` is polled.
#[test]
fn other_ports_take_input() {
    let image = Appliance::with_guest("tiny").tiny("multiboot", "spin").bake();
    for port in [1, 2] {
        let qemu = machine().file("-kernel", &image).set("-append", &format!("console=ttyS{port}"));
        let mut machine = qemu.serial_port(port).boot();
        machine.expect("[tiny] spinning");
        machine.type_keys("\x1d1");
        machine.expect("hardtack: keyboard: tiny");
    }
}

fn vga_text(machine: &mut Machine) -> Vec<String> {
    machine.monitor(&format!("pmemsave 0xb8000 4000 \"{}\"", path("text")));
    machine.monitor(&format!("screendump \"{}\"", path("screen.ppm")));
    let row = |row: &[u8]| row.iter().step_by(2).map(|&byte| char::from(byte)).collect();
    fs::read(folder().join("text")).unwrap().chunks(160).map(row).collect()
}

/// Reads a screenshot by matching each cell against the font.
fn framebuffer_text(machine: &mut Machine) -> Vec<String> {
    machine.monitor(&format!("screendump \"{}\"", path("screen.ppm")));
    let picture = fs::read(folder().join("screen.ppm")).unwrap();
    let parts = Vec::from_iter(picture.splitn(5, u8::is_ascii_whitespace));
    let [width, height] =
        [1, 2].map(|n| str::from_utf8(parts[n]).unwrap().parse::<usize>().unwrap());
    let cell = |column: usize, row: usize| {
        let lit = |x, y| parts[4][3 * ((16 * row + 2 * y) * width + 8 * column + x)] != 0;
        let glyph: [u8; 8] =
            std::array::from_fn(|y| (0..8).map(|x| u8::from(lit(x, y)) << x).sum());
        (b' '..=b'~').find(|&byte| FONT[usize::from(byte)] == glyph).map_or('?', char::from)
    };
    (0..height / 16).map(|row| (0..width / 8).map(|column| cell(column, row)).collect()).collect()
}

/// The banner and a guest's lines appear, and after a machine check so does the fatal line.
#[track_caller]
fn assert_shown(mut machine: Machine, read: fn(&mut Machine) -> Vec<String>) {
    let shows = |machine: &mut Machine, lines: &[&str]| {
        let rows = read(machine);
        lines.iter().all(|line| rows.iter().any(|row| row.starts_with(line)))
    };
    machine.expect("[tiny] spinning");
    let running = ["hardtack: memory: ", "hardtack: tiny started  ", "[tiny] spinning  "];
    until("the guest's lines", || shows(&mut machine, &running));
    fs::rename(folder().join("screen.ppm"), folder().join("running.ppm")).unwrap();
    machine.monitor("mce 0 2 0xbd00000000000001 0x5 0x1234000 0");
    until("the fatal line", || shows(&mut machine, &["hardtack: fatal: machine check"]));
}

#[test]
fn vga_text_shows_the_console() {
    assert_shown(Appliance::with_guest("tiny").tiny("multiboot", "spin").boot(), vga_text);
}

#[test]
fn uefis_framebuffer_shows_the_console() {
    let qemu = Appliance::with_guest("tiny").tiny("multiboot", "spin").qemu();
    assert_shown(qemu.set("-m", "512M").uefi("").boot(), framebuffer_text);
}

/// The machine's only serial port is at an address that the host does not probe.
#[test]
fn with_no_serial_port_the_screen_has_it_all() {
    let qemu = tiny().set_host("when_all_stopped", "'halt'").qemu();
    let mut machine = qemu.set("-global", "isa-serial.iobase=0x2e8").boot();
    until("QEMU", || machine.has_monitor());
    until("the last line", || {
        let rows = vga_text(&mut machine);
        let lines = ["output: no serial port", "[tiny] a module", "stopped; halting"];
        lines.iter().all(|line| rows.iter().any(|row| row.contains(line)))
    });
}
