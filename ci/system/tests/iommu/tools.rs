//! The self-test, and `hardtack check` and `run`.

use hardtack_system_tests::{Appliance, Qemu, command, hardtack, on_terminal, stock_image};

use crate::disks::{Disk, NVME, expect_all};
use crate::support::VT_D;

#[test]
#[ignore = "slow"]
fn the_self_test_lists_the_groups_and_drives_the_devices_behind_the_iommu() {
    let image = stock_image(&["build", "--package", "appliance", "--features", "selftest"]);
    let qemu = (Qemu::new(&[]).file("-kernel", &image).also("-device", VT_D))
        .set("-append", "selftest=cpuid probe-iommu")
        .also("-device", "pcie-root-port,id=port1,addr=3,chassis=1")
        .also("-device", "pcie-pci-bridge,id=bridge,addr=4")
        .also("-netdev", "user,id=user,restrict=on")
        .also("-device", "e1000,bus=bridge,addr=1,netdev=user,romfile=")
        .also("-device", "edu,bus=bridge,addr=2");
    let disk = Disk { device: "nvme,bus=port1", ..NVME };
    disk.make();
    let mut machine = disk.attach(qemu, "").boot();
    machine.expect_power_off();
    let groups = machine.lines().iter().filter_map(|it| it.strip_prefix("hardtack: VT-d group: "));
    let expected = [
        "00:01.0 1234:1111",
        "02:01.0 8086:100e, 02:02.0 1234:11e8; a shared requester ID; no ACS",
        "00:1f.2 8086:2922, 00:1f.3 8086:2930; no ACS",
        "01:00.0 1b36:0010",
    ];
    assert_eq!(Vec::from_iter(groups), expected);
    let found = ["iommu: VT-d", "partition \"nvme\"", "1 of 1 NICs got a DHCP lease", "1 of 1 ok"];
    expect_all(&mut machine, &found);
    assert!(!machine.lines().iter().any(|line| line.contains("blocked")));
}

#[test]
#[ignore = "slow"]
fn check_asks_for_an_iommu_and_run_provides_one() {
    let guest = Appliance::with_guest("a").assembled("stamp.s", "stamp").set("net", "true");
    let image = guest.set("disks", "[{ serial = 'S1' }]").set_host("iommu", "'on'").bake();
    let image = image.to_str().unwrap();
    assert!(hardtack(&["check", image]).contains("IOMMU    VT-d or AMD-Vi"));
    let run = format!("'{}' run --offline --emulator qemu '{image}'", command().display());
    let found = ["interrupts are remapped", "network default: address", "stamped"];
    expect_all(&mut on_terminal(&run, &["a"]), &found);
}
