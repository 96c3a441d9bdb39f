//! The machine's power button, and the state that the host leaves the machine in.

use hardtack_system_tests::{Appliance, Machine, until};

/// It has interrupts off, so it hears no button.
fn deaf(appliance: Appliance) -> Appliance {
    appliance.tiny("multiboot", "spin")
}

fn press(machine: &mut Machine, grace: u32) {
    machine.monitor("system_powerdown");
    machine.expect(&format!("hardtack: power button pressed: guests have {grace} s to shut down"));
}

#[test]
fn a_guest_that_does_not_answer_is_named() {
    for chipset in ["pc", "q35"] {
        let appliance = deaf(Appliance::with_guest("deaf")).set_host("power_button_grace", "'1s'");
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

/// The press comes while it is booting.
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
