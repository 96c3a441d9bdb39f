//! A guest that cannot have its PCI functions says why, and the others run.

use hardtack_system_tests::{Appliance, Machine};

use crate::disks::{Disk, NVME, expect_all};
use crate::support::{VT_D, with_iommu};

/// Each guest's name, its `pci`, and its line about that.
type Case = (&'static str, &'static str, &'static str);

fn with_guests(cases: &[Case]) -> Appliance {
    let appliance = Appliance::default().set_host("cores", "'shared'");
    cases.iter().fold(appliance, |all, (name, pci, _)| {
        all.and_guest(name)
            .tiny("multiboot", "spin")
            .set("memory", "'16M'")
            .set("pci", &format!("[{pci}]"))
    })
}

fn check(machine: &mut Machine, cases: &[Case]) {
    for (name, _, words) in cases {
        let end = if words.contains(") as 00:") {
            "started"
        } else {
            "stopped: it cannot start without its PCI devices"
        };
        expect_all(machine, &[&format!("hardtack: {name} {end}")]);
        let is_it = |line: &String| {
            line.starts_with(&format!("hardtack: {name}: PCI ")) && line.contains(words)
        };
        assert!(machine.lines().iter().any(is_it), "{name}: {words}: {:#?}", machine.lines());
    }
}

#[test]
#[ignore = "slow"]
fn each_function_that_cannot_be_given_away_is_refused_with_its_reason() {
    let cases = [
        ("absent", "'00:17.0'", "no such function"),
        (
            "unknown-mac",
            "'02:00:00:00:00:77'",
            "no NIC that the host has a driver for has this MAC",
        ),
        ("ambiguous", "'1af4:1044'", "has 2 with this ID to give, and the appliance names 1"),
        ("uplink", "'8086:10d3'", "the host uses it for a network"),
        ("drive", "'1b36:0010'", "the host uses it for a guest's `disks`"),
        ("chipset", "'00:1f.0'", "part of the chipset"),
        ("screen", "'1234:1111'", "boot with `screen=off`"),
        ("pin", "'8086:100e'", "only by INTx"),
        ("peer", "'00:08.0'", "not isolated from 00:08.1 (no ACS), which bold has"),
        ("alias-1", "'01:01.0'", "from 01:02.0 (a shared requester ID), which alias-2 has"),
        ("alias-2", "'01:02.0'", "from 01:01.0 (a shared requester ID), which alias-1 has"),
        ("bypass", "'00:0f.0'", "bypasses the IOMMU"),
        ("plain", "'00:09.0'", "(1234:11e8) as 00:0a.0, 1 vector, no way to reset it"),
        ("bold", "'00:08.1'", "(1234:11e8) as 00:0a.0"),
    ];
    let appliance = (with_guests(&cases).set("pci_isolation", "'unchecked'"))
        .set("disks", "{ partition = 'nvme' }")
        .set("net", "true")
        .network("default", "nic = '00:0a.0'");
    let disk = Disk { device: "nvme,addr=b", ..NVME };
    disk.make();
    let devices = [
        "pci-bridge,id=bridge,chassis_nr=1,shpc=off,addr=7",
        "edu,bus=bridge,addr=1",
        "edu,bus=bridge,addr=2",
        "edu,addr=8.0,multifunction=on",
        "edu,addr=8.1",
        "edu,addr=9",
        "e1000e,addr=a,romfile=",
        "virtio-net-pci,addr=f,disable-legacy=on,romfile=",
        "e1000,addr=c,romfile=",
        "virtio-rng-pci,addr=d,disable-legacy=on",
        "virtio-rng-pci,addr=e,disable-legacy=on",
    ];
    let qemu = disk.attach(with_iommu(VT_D, &appliance), "").set("-smp", "2");
    check(
        &mut devices.iter().fold(qemu, |qemu, device| qemu.also("-device", device)).boot(),
        &cases,
    );
}

#[test]
#[ignore = "slow"]
fn no_function_is_given_away_without_an_iommu_that_remaps_interrupts() {
    for (device, options, words) in [
        ("pvpanic", "", "ACPI lists no IOMMU: turn VT-d or AMD-Vi on"),
        ("intel-iommu,intremap=off", "", "interrupts are not remapped"),
        (VT_D, "no-iommu", "boot without `no-iommu`"),
    ] {
        let cases = [("a", "'1234:11e8'", words)];
        let appliance = with_guests(&cases).and_guest("other").tiny("multiboot", "spin");
        let mut machine =
            with_iommu(device, &appliance).set("-append", options).also("-device", "edu").boot();
        check(&mut machine, &cases);
        expect_all(&mut machine, &["hardtack: other started"]);
    }
}
