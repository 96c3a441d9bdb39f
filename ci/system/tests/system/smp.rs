//! Guests of several vCPUs.

use hardtack_system_tests::{Appliance, Guest, Machine, sh};

use crate::kernels::assert_clean_log;

fn boot(appliance: Appliance, cpus: u8) -> Machine {
    let qemu = appliance.set("cpus", &cpus.to_string()).qemu();
    qemu.set("-smp", &(cpus + 1).to_string()).heavy().boot()
}

/// Each CPU's count of the interrupts whose line in /proc/interrupts matches.
fn interrupts(guest: &mut Guest, pattern: &str) -> Vec<u64> {
    let line = guest.run(&format!("grep -E '{pattern}' /proc/interrupts"));
    line.split_whitespace().skip(1).map_while(|count| count.parse().ok()).collect()
}

#[track_caller]
fn assert_all_up_and_in_step(guest: &mut Guest, cpus: u8) {
    assert_eq!(guest.run("nproc"), cpus.to_string());
    assert_eq!(guest.run("cat /sys/devices/system/cpu/cpu1/topology/core_id"), "1");
    assert_eq!(guest.run("cat /sys/devices/system/clocksource/*/current_clocksource"), "tsc");
    assert_eq!(guest.run("dmesg | awk '/TSC.*(warp|unstable|synchron)/'"), "");
    assert!(!interrupts(guest, "LOC:").contains(&0));
    assert_clean_log(guest);
}

/// Sends each other CPU an NMI, through which it prints its stack.
fn assert_nmis_arrive(guest: &mut Guest) {
    for round in 1..=2 {
        guest.run("taskset 1 sh -c 'echo l >/proc/sysrq-trigger'");
        let count = guest.run("dmesg | grep -c 'NMI backtrace for cpu 1'");
        assert_eq!(count, round.to_string());
    }
}

#[test]
fn cpus_start_stop_serve_devices_and_reboot_together() {
    sh("seq 100000 >disk.raw; truncate -s 1M disk.raw");
    let appliance = Appliance::with_guest("linux").set("disks", "[{ image = 'disk.raw' }]");
    let mut machine = boot(appliance, 2);
    let guest = &mut machine.guest("linux");
    assert_all_up_and_in_step(guest, 2);
    for cpu in 0..2 {
        guest.run("echo 3 >/proc/sys/vm/drop_caches");
        guest.run(&format!("taskset {} grep -qx 100000 /dev/vda", 1 << cpu));
    }
    guest.run("echo 2 >/proc/irq/4/smp_affinity");
    guest.run("true");
    assert_ne!(interrupts(guest, "ttyS0")[1], 0);
    for online in [0, 1, 0, 1] {
        guest.run(&format!("echo {online} >/sys/devices/system/cpu/cpu1/online"));
        assert_eq!(guest.run("grep -c ^processor /proc/cpuinfo"), (online + 1).to_string());
    }
    assert_all_up_and_in_step(guest, 2);
    assert_nmis_arrive(guest);

    guest.send("taskset 2 reboot -f");
    machine.expect("hardtack: linux restarted");
    assert_all_up_and_in_step(&mut machine.guest("linux"), 2);
    machine.guest("linux").send("halt -f");
    machine.expect("hardtack: linux stopped: every CPU halted with interrupts off");
}

#[test]
#[ignore = "slow"]
fn three_cpus_with_xapics_on_a_host_with_xapics() {
    let appliance = Appliance::with_guest("linux").options("quiet nox2apic nopv").set("cpus", "3");
    let mut machine = appliance.qemu().set("-cpu", "max,-x2apic").set("-smp", "4").heavy().boot();
    let guest = &mut machine.guest("linux");
    assert_eq!(guest.run("nproc"), "3");
    guest.run("for mask in 1 2 4; do taskset $mask sleep 0.1 & done; wait");
    assert!(!interrupts(guest, "CAL:").contains(&0));
    assert_clean_log(guest);
    assert_nmis_arrive(guest);
}

fn stressed_debian(cpus: u8) -> Machine {
    let appliance = Appliance::with_guest("debian").recipe("ci/system/guests/debian-stress.toml");
    let mut machine = boot(appliance.set("memory", "'1G'"), cpus);
    let debian = &mut machine.guest("debian");
    assert_eq!(debian.run("systemctl is-system-running --wait"), "running");
    let stressors = "--cpu 1 --vecmath 1 --vm 1 --vm-bytes 32M --hdd 1 --hdd-bytes 16M --switch 1 \
                     --futex 1 --tlb-shootdown 1 --timer 1 --timer-freq 200";
    debian.run(&format!("stress-ng {stressors} --verify --timeout 20"));
    assert_all_up_and_in_step(debian, cpus);
    machine
}

#[test]
#[ignore = "slow"]
fn debian_on_two_cpus_stands_up_to_stress_ng_and_gdb() {
    let mut machine = stressed_debian(2);
    let commands =
        ["starti", "stepi", "p/x $pc", "stepi", "p/x $pc", "watch -l *(long *)($sp - 8)", "c"];
    let commands = commands.map(|command| format!("-ex '{command}'")).join(" ");
    let session = machine.guest("debian").run(&format!("gdb -batch {commands} /bin/true"));
    let value = |name| session.lines().find_map(|line| line.strip_prefix(name)).expect(&session);
    assert_ne!(value("$1 = "), value("$2 = "));
    assert!(
        session.contains("Hardware watchpoint 1") && session.contains("New value"),
        "{session}"
    );
}

#[test]
#[ignore = "slow"]
fn debian_on_four_cpus_stands_up_to_stress_ng() {
    let mut machine = stressed_debian(4);
    machine.guest("debian").send("poweroff");
    machine.expect_power_off();
}
