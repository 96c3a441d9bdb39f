//! How guests stop, and what follows.

use hardtack_system_tests::{Appliance, Machine};

use crate::kernels::kernel_addresses;

const PANIC: &str = "echo c >/proc/sysrq-trigger";

#[track_caller]
fn stop(machine: &mut Machine, guest: &str, command: &str, reason: &str) {
    machine.guest(guest).send(command);
    let start = format!("hardtack: {guest} stopped: ");
    assert_eq!(machine.expect(&start), start + reason);
}

#[track_caller]
fn assert_no_restart(machine: &Machine) {
    assert!(!machine.lines().iter().any(|line| line.ends_with(" restarted")));
}

#[test]
fn every_kind_of_reboot_restarts_the_guest_and_keeps_the_time_that_it_set() {
    let mut machine = Appliance::with_guest("linux").set("backoff", "'0s'").boot();
    machine.guest("linux").run("date -u -s '2031-03-02 01:00' && hwclock -u -w");
    let (first, mut later) = (kernel_addresses(&mut machine.guest("linux")), Vec::new());
    // The file sets what the kernel's `reboot=` option does.
    for (kind, reason) in [
        ("acpi", "reboot (ACPI reset register)"),
        ("pci", "reboot (port 0xcf9)"),
        ("kbd", "reboot (keyboard controller)"),
        ("triple", "triple fault"),
    ] {
        machine.guest("linux").run(&format!("echo {kind} >/sys/kernel/reboot/type"));
        stop(&mut machine, "linux", "reboot", reason);
        machine.expect("hardtack: linux restarted");
        later.push(kernel_addresses(&mut machine.guest("linux")));
    }
    // Each address has 90 slots or more, so five boots agree less than once in 60 million.
    for which in 0..first.len() {
        assert!(later.iter().any(|it| it[which] != first[which]), "no KASLR: {later:#x?}");
    }
    assert_eq!(machine.guest("linux").run("cat /sys/kernel/reboot/type"), "acpi");
    let dates = "echo $(date -u +%F) $(cat /sys/class/rtc/rtc0/date)";
    assert_eq!(machine.guest("linux").run(dates), "2031-03-02 2031-03-02");
}

#[test]
fn by_default_a_crash_restarts_and_a_power_off_ends_it_all() {
    let appliance = Appliance::with_guest("linux").set("boot_deadline", "'60min'");
    let mut machine = appliance.set("backoff", "'0s'").boot();
    machine.expect("hardtack: linux is ready");
    let entropy = |machine: &mut Machine| machine.guest("linux").run("xxd -p -l 16 /dev/hwrng");
    let first = entropy(&mut machine);
    stop(&mut machine, "linux", PANIC, "panic");
    machine.expect("hardtack: linux restarted");
    assert_ne!(entropy(&mut machine), first);
    stop(&mut machine, "linux", "halt -f", "every CPU halted with interrupts off");
    machine.expect("hardtack: linux restarted");

    let boot_status = "cat /sys/class/watchdog/watchdog0/bootstatus";
    assert_eq!(machine.guest("linux").run(boot_status), "0");
    let starve_watchdog =
        "killall -9 watchdog; until watchdog -F -T 2 -t 999 /dev/watchdog; do :; done";
    stop(&mut machine, "linux", starve_watchdog, "its watchdog ran out");
    machine.expect("hardtack: linux restarted");
    assert_eq!(machine.guest("linux").run(boot_status), "32");
    assert_eq!(machine.status("linux")["restarts"], "3");
    stop(&mut machine, "linux", "poweroff", "power-off");
    machine.expect_power_off();
}

#[test]
fn always_restarts_after_a_power_off() {
    let appliance = Appliance::with_guest("tiny").tiny("pvh", "once");
    let mut machine = appliance.set("restart", "'always'").boot();
    for _ in 0..2 {
        machine.expect("[tiny] the IO-APIC answers");
        machine.expect("hardtack: tiny stopped: power-off");
        machine.expect("hardtack: tiny restarted");
    }
}

#[test]
fn never_leaves_a_crashed_guest_stopped_and_its_neighbour_running() {
    let appliance = Appliance::with_guest("a").set("restart", "'never'").and_guest("b");
    let mut machine = appliance.set_host("when_all_stopped", "'poweroff'").boot();
    machine.guest("b").run("echo before >/tmp/note");
    stop(&mut machine, "a", PANIC, "panic");
    assert_eq!(machine.guest("b").run("cat /tmp/note"), "before");
    stop(&mut machine, "b", "poweroff -f", "power-off");
    machine.expect_power_off();
    assert_no_restart(&machine);
}

#[test]
fn the_machine_can_halt_when_all_have_stopped() {
    let appliance = Appliance::with_guest("linux").set("restart", "'never'");
    let mut machine = appliance.set_host("when_all_stopped", "'halt'").boot();
    stop(&mut machine, "linux", "reboot -f", "reboot (ACPI reset register)");
    machine.expect_asleep();
    assert_no_restart(&machine);
}

#[test]
fn the_machine_can_reboot_when_all_have_stopped() {
    let appliance = Appliance::with_guest("tiny").tiny("pvh", "once");
    let mut machine = appliance.set_host("when_all_stopped", "'reboot'").boot();
    machine.expect("hardtack: tiny stopped: power-off");
    machine.expect("hardtack: cpu: ");
    machine.expect("hardtack: tiny started");
}
