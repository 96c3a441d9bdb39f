//! The machine's power button and watchdog, and the state that the host leaves the machine in.

use hardtack_system_tests::{Appliance, Machine, until};

use crate::support::acpi_table;

/// A guest that spins with interrupts off, and so ignores its power button.
fn unresponsive(appliance: Appliance) -> Appliance {
    appliance.tiny("multiboot", "spin")
}

fn press(machine: &mut Machine, grace: u32) {
    machine.monitor("system_powerdown");
    machine.expect(&format!("hardtack: power button pressed: guests have {grace} s to shut down"));
}

#[test]
fn a_guest_that_does_not_answer_is_named() {
    for chipset in ["pc", "q35"] {
        let appliance =
            unresponsive(Appliance::with_guest("deaf")).set_host("power_button_grace", "'1s'");
        let appliance = appliance.set("restart", "'always'").set_host("when_all_stopped", "'halt'");
        let mut machine = appliance.qemu().set("-machine", chipset).boot();
        machine.expect("[deaf] spinning");
        press(&mut machine, 1);
        machine.expect("hardtack: deaf stopped: it did not answer the power button in time");
        machine.expect("hardtack: all guests have stopped; powering off");
        machine.expect_power_off();
    }
}

#[test]
fn a_guest_that_answers_is_not_waited_for_or_restarted() {
    let appliance = Appliance::with_guest("polite").assembled("button.s", "multiboot");
    let mut machine =
        appliance.set("restart", "'always'").set_host("power_button_grace", "'60min'").boot();
    machine.expect("[polite] waiting");
    press(&mut machine, 3600);
    machine.expect("hardtack: polite stopped: power-off");
    machine.expect_power_off();
    assert!(!machine.lines().iter().any(|line| line.contains("restarted")));
}

/// The button is pressed while Debian is still booting.
#[test]
#[ignore = "slow"]
fn debian_shuts_down_cleanly() {
    let debian = Appliance::with_guest("debian").recipe("images/guests/debian.toml");
    let appliance = debian.set("memory", "'512M'").options("quiet systemd.show_status=yes");
    let mut machine = appliance.set_host("power_button_grace", "'10min'").qemu().heavy().boot();
    machine.expect("hardtack: debian started");
    press(&mut machine, 600);
    machine.expect("hardtack: debian stopped: power-off");
    machine.expect_power_off();
    assert!(machine.lines().iter().any(|line| line.contains("Reached target poweroff.target")));
}

#[test]
fn a_halted_machine_powers_off_at_once() {
    let appliance = Appliance::with_guest("tiny").tiny("multiboot", "stop");
    let mut machine = appliance.set_host("when_all_stopped", "'halt'").boot();
    machine.expect("hardtack: all guests have stopped; halting");
    machine.monitor("system_powerdown");
    machine.expect("hardtack: power button pressed: powering off");
    machine.expect_power_off();
}

/// QEMU is told to pause where it would power off or reset, so that the CPUs can be looked at.
#[test]
fn power_off_and_reboot_leave_the_extension_off() {
    for (ending, word) in [("'poweroff'", "powering off"), ("'reboot'", "rebooting")] {
        let appliance = Appliance::with_guest("tiny").tiny("multiboot", "stop");
        let qemu = appliance.set_host("when_all_stopped", ending).qemu();
        let mut machine = qemu.set("-action", "reboot=shutdown,shutdown=pause").boot();
        machine.expect(&format!("hardtack: all guests have stopped; {word}"));
        until("QEMU to pause", || machine.monitor("info status").contains("(shutdown)"));
        assert_eq!(machine.amd_v_is_on(), [false, false]);
    }
}

/// The guest makes no exit of its own, and the lockup detector must not report its CPU. The WDAT
/// describes the same registers of a q35 as the built-in driver uses.
#[test]
#[ignore = "slow"]
fn the_chipsets_watchdog_is_fed_and_a_quiet_guest_is_left_alone() {
    let mut wdat = Vec::from([32, 0xff_00ff, 0xffff, 600, 1023, 4, 1, 3]);
    for (action, port, value, mask) in
        [(0x0201, 0x660, 1, 1), (0x8306, 0x672, 0, 0x3ff), (0x8209, 0x668, 0, 0x800)]
    {
        wdat.extend([action, 0x0200_1001, port, 0, value, mask]);
    }
    let wdat = acpi_table("WDAT", &Vec::from_iter(wdat.into_iter().flat_map(u32::to_le_bytes)));

    for (name, table) in [("Intel's TCO", None), ("ACPI's WDAT", Some(wdat))] {
        let appliance = unresponsive(Appliance::with_guest("deaf")).set_host("watchdog", "'15s'");
        let mut qemu = appliance.qemu().set("-machine", "q35");
        if let Some(table) = table {
            qemu = qemu.set("-acpitable", &format!("file={}", table.display()));
        }
        let mut machine = qemu.boot();
        machine.expect(&format!("hardtack: watchdog: a silent CPU after 15 s; {name} after 30 s"));
        let (mut last, mut feeds) = (u32::MAX, 0);
        until("ten feeds", || {
            let answer = machine.monitor("i /h 0x660");
            let left =
                u32::from_str_radix(&answer.split_once("] = 0x").unwrap().1[..4], 16).unwrap();
            feeds += u32::from(std::mem::replace(&mut last, left) < left);
            feeds == 10
        });
        assert!(machine.status("deaf")["state"].starts_with("running"));
    }
}
