//! Boot deadlines, restart backoff, start and shutdown order, and the status table.

use std::fs;

use hardtack_system_tests::{Appliance, folder};

/// Each guest has a CPU other than the boot CPU, and the banner says which.
#[test]
fn a_guest_waits_for_one_that_is_not_ready_and_the_status_says_so() {
    let appliance = Appliance::with_guest("later").tiny("pvh", "once").set("after", "'stuck'");
    let appliance = appliance.and_guest("stuck").tiny("multiboot", "spin").set("ready", "'login:'");
    let mut machine = appliance.set_host("name", "'shop'").boot();
    let title = machine.expect("hardtack: image: shop, hash ");
    machine.expect("[stuck] spinning");
    let (later, stuck) = (machine.status("later"), machine.status("stuck"));
    assert!(machine.lines().iter().any(|line| line.starts_with(&format!("{title}, up 0d 00:"))));
    assert_eq!((&*later["state"], &*later["exits"]), ("waiting to start", "none"));
    assert!(stuck["state"].starts_with("not ready, up 0d 00:"), "{stuck:?}");
    assert_eq!((&*stuck["restarts"], &*stuck["CPUs"], &*stuck["memory"]), ("0", "2", "16 MiB"));

    // The guest has exited only to print, and to select and read one register.
    let printed = stuck["console"].strip_suffix(" bytes, 0 dropped").unwrap();
    assert!(stuck["exits"].ends_with(&format!("{printed} port, 2 mmio")), "{stuck:?}");
}

#[test]
fn a_guest_that_is_never_ready_is_reported_retried_later_and_later_and_given_up() {
    let appliance = Appliance::with_guest("tiny").tiny("multiboot", "spin");
    let mut machine = appliance.set("boot_deadline", "'1s'").set("max_restarts", "3").boot();
    for sequel in [" restarted", ": restarting in 1 s", ": restarting in 2 s", ": given up"] {
        machine.expect("hardtack: tiny stopped: it was not ready by its boot deadline");
        machine.expect("hardtack: tiny: vCPU 0: rip 10:20");
        machine.expect("hardtack: tiny: vCPU 0's last exits, in order:");
        machine.expect(&format!("hardtack: tiny{sequel}"));
    }
    machine.expect_power_off();
    let is_exit =
        |line: &String| line.starts_with("hardtack: tiny: rip 20") && line.ends_with(" port 0x3f8");
    assert!(machine.lines().iter().any(is_exit));
}

/// The first two need a second press of their buttons, which keeps their stops apart.
#[test]
fn a_chosen_guest_takes_the_others_down_in_order_and_reboots_the_machine() {
    let polite = |appliance: Appliance| {
        appliance
            .assembled("button.s", "multiboot")
            .set("ready", "'waiting'")
            .set("restart", "'always'")
    };
    let appliance =
        polite(polite(Appliance::with_guest("db")).and_guest("app")).set("after", "'db'");
    let appliance = appliance.and_guest("agent").tiny("pvh", "once").set("after", "['app']");
    let mut machine = appliance.set("when_off", "'reboot'").boot();
    let title = machine.expect("hardtack: image: appliance, hash ");
    for line in [
        "agent takes the machine down: guests have 30 s to shut down",
        "app stopped: power-off",
        "db stopped: power-off",
        "all guests have stopped; rebooting",
    ] {
        machine.expect(&format!("hardtack: {line}"));
    }
    for line in ["db is ready", "app is ready", "agent stopped: power-off"] {
        assert!(machine.lines().contains(&format!("hardtack: {line}")), "{line}");
    }
    machine.expect(&title);
}

#[test]
fn console_input_can_be_turned_off() {
    let appliance = Appliance::with_guest("tiny").tiny("multiboot", "spin");
    let mut machine = appliance.set_host("console_input", "false").boot();
    machine.expect("hardtack: console: CPU 0; it takes no keys");
    machine.expect("[tiny] spinning");
    machine.type_keys("\x1d?");
    // Each of these makes the console run.
    for count in 1..=2 {
        machine.monitor("nmi");
        machine.expect(&format!("hardtack: NMI received ({count} since boot)"));
    }
    assert!(!machine.lines().iter().any(|line| line.contains("Ctrl-]")));
}

/// The machine's RAM starts as zeros, so a leak shows as more pages that hold anything.
#[test]
fn a_thousand_restarts_leak_nothing() {
    let [few, many] = [100, 1100].map(|restarts| {
        let appliance = Appliance::with_guest("phoenix").assembled("phoenix.s", "multiboot");
        let appliance =
            (appliance.set("memory", "'4M'").set("disks", "'module'").set("net", "true"))
                .set("backoff", "'0s'")
                .set("max_restarts", &restarts.to_string())
                .set_host("when_all_stopped", "'halt'");
        let mut machine = appliance.qemu().set("-m", "64M").boot();
        machine.expect("hardtack: all guests have stopped; halting");
        assert!(!machine.lines().iter().any(|line| line.contains("stopped: triple fault")));
        assert!(machine.lines().iter().any(|line| line.contains("stopped: reboot")));

        let ram = folder().join("ram");
        machine.monitor(&format!("pmemsave 0 {} \"{}\"", 64 << 20, ram.display()));
        fs::read(ram).unwrap().chunks(4096).filter(|page| *page != [0; 4096]).count()
    });
    // Stacks may reach a little deeper.
    assert!(many <= few + 4, "{few} pages in use became {many}");
}
