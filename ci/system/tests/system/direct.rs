//! Stock Linux with `interrupts = "direct"`. The self-test has the details.

use hardtack_system_tests::{Appliance, BUSYBOX, Machine, products, sh};

use crate::interrupts::assert_raises;
use crate::kernels::assert_clean_log;

fn direct(cpus: u8) -> Appliance {
    Appliance::with_guest("rt").set("interrupts", "'direct'").set("cpus", &cpus.to_string())
}

/// The exits that the guest makes for a `command`, beyond those for typing it.
fn exits_for(machine: &mut Machine, command: &str) -> u64 {
    let others = |machine: &mut Machine| {
        let exits = machine.exits("rt");
        ["interrupt", "timer", "halt", "wrmsr"].map(|kind| exits.get(kind).unwrap_or(&0).to_owned())
    };
    // The echo of each key can cost a halt its exit, so the command that counts is short.
    machine.guest("rt").run(&format!("echo '{command}' >f"));
    let before = others(machine);
    machine.guest("rt").run("sh f");
    others(machine).iter().zip(before).map(|(after, before)| after - before).sum()
}

#[test]
fn linux_sleeps_without_exits_takes_cpus_offline_and_is_restarted() {
    let mut machine = direct(2).qemu().set("-smp", "3").heavy().boot();
    machine.expect("hardtack: rt: interrupts are direct");
    let mut guest = machine.guest("rt");
    assert_eq!(guest.run("nproc"), "2");
    guest.run("for n in 0 1 0 1 0; do echo $n >/sys/devices/system/cpu/cpu1/online; done");
    assert_eq!(guest.run("nproc"), "1");

    // With virtual interrupts, each sleep takes a halt, the timer's interrupt and a write to set it.
    let exits = exits_for(&mut machine, "for n in $(seq 300); do usleep 1000; done");
    assert!(exits < 100, "{exits} exits");
    assert_clean_log(&mut machine.guest("rt"));

    machine.guest("rt").send("echo c >/proc/sysrq-trigger");
    machine.expect("hardtack: rt stopped: panic");
    machine.expect("hardtack: rt restarted");
    machine.guest("rt").send("halt -f");
    machine.expect("hardtack: rt stopped: every CPU halted");
}

#[test]
fn a_machine_that_cannot_says_why_and_runs_the_guest() {
    let appliance = Appliance::with_guest("rt").tiny("pvh", "once").set("interrupts", "'direct'");
    for (option, value, why) in [
        ("-smp", "1", "the host's services share one of its CPUs"),
        ("-cpu", "max,-x2apic", "the machine is not in x2APIC mode"),
        ("-append", "no-direct-interrupts", "the machine was booted with"),
    ] {
        let mut machine = appliance.qemu().set(option, value).boot();
        machine.expect(&format!("hardtack: rt: interrupts are not direct, as {why}"));
        machine.expect("hardtack: rt stopped: power-off");
    }
}

/// A guest with a disk that ends in the line 100000.
fn with_disk(cpus: u8, options: &str) -> Appliance {
    sh("seq 100000 >disk.raw; truncate -s 1M disk.raw");
    direct(cpus).options(options).set("disks", "[{ image = 'disk.raw' }]")
}

#[test]
#[ignore = "slow"]
fn every_other_way_to_interrupt_works() {
    const READ_DISK: &str = "grep -qx 100000 /dev/vda";
    for (options, device, command, timer) in [
        ("quiet pci=nomsi", "IO-APIC.*fasteoi.*virtio1", READ_DISK, "LOC:"),
        ("quiet nox2apic", "PCI-MSI.*virtio1-req", READ_DISK, "LOC:"),
        ("quiet nolapic", "XT-PIC.*ttyS0", "true", "XT-PIC.*timer"),
    ] {
        let mut machine = with_disk(1, options).boot();
        machine.expect("hardtack: rt: interrupts are direct");
        let guest = &mut machine.guest("rt");
        assert_raises(guest, device, command);
        assert_raises(guest, timer, "sleep 1");
    }
}

#[test]
#[ignore = "slow"]
fn a_guest_receives_frames_without_exits() {
    let appliance = (direct(1).set("net", "true").and_guest("peer").set("net", "true"))
        .network("default", "uplink = 'none'");
    let mut machine = appliance.boot();
    machine.guest("rt").run("until ping -c 1 -W 1 peer; do :; done");
    let before = machine.exits("rt");
    machine.guest("peer").run("ping -q -c 200 -A rt | grep -q ' 0% packet loss'");
    let after = machine.exits("rt");
    assert!(after["interrupt"] - before["interrupt"] < 20, "{before:?}, then {after:?}");
}

#[test]
#[ignore = "slow"]
fn a_guest_starts_another_kernel_by_kexec() {
    sh(&format!("cp '{}'/{{kernel,initrd}} .", products(BUSYBOX).display()));
    let appliance = (direct(2).program("kexec").set("memory", "'512M'"))
        .set("files", "{ '/kernel' = 'kernel', '/initrd' = 'initrd' }");
    let mut machine = appliance.qemu().set("-smp", "3").heavy().boot();
    let mut guest = machine.guest("rt");
    guest.run("kexec -l /kernel --initrd /initrd --append 'console=ttyS0 second'");
    guest.send("kexec -e");
    guest.expect("Run /init");
    guest.log_in();
    assert_eq!(guest.run("nproc; sleep 1; grep -o second /proc/cmdline"), "2\nsecond");
}

/// Linux cannot use the XSAVE layout that Bochs's later models report.
#[test]
#[ignore = "slow"]
fn linux_runs_on_vt_x_with_the_tsc_deadline() {
    let mut machine =
        with_disk(1, "quiet").bochs().cpus(2).model("corei7_ivy_bridge_3770k").slow().boot();
    machine.expect("hardtack: rt: interrupts are direct");
    let mut guest = machine.guest("rt");
    guest.run("grep -qw tsc_deadline_timer /proc/cpuinfo");
    assert_raises(&mut guest, "PCI-MSI.*virtio1-req", "grep -qx 100000 /dev/vda");
    let exits = exits_for(&mut machine, "for n in $(seq 300); do usleep 1000; done");
    assert!(exits < 100, "{exits} exits");
    assert_clean_log(&mut machine.guest("rt"));
}
