//! The host's drivers work in their domains.

use hardtack_system_tests::{Appliance, Qemu, sh};

use crate::disks::{AHCI, Disk, NVME, VIRTIO, disk_errors, expect_all};
use crate::support::{AMD_VI, VT_D, behind};

/// Without `iommu_platform`, a virtio device bypasses the IOMMU.
const CONFINED_VIRTIO: Disk =
    Disk { device: "virtio-blk-pci,disable-legacy=on,iommu_platform=on", ..VIRTIO };

/// A guest writes to a partition of each of `disks`, reads that back and serves it through `nic`.
/// The keys that it gets come by the IO-APIC. Returns the banner's line.
fn guests_work(iommu: &str, prepare: fn(Qemu) -> Qemu, disks: &[Disk], nic: &str) -> String {
    let partitions =
        Vec::from_iter(disks.iter().map(|it| format!("{{ partition = '{}' }}", it.name)));
    let appliance = Appliance::with_guest("web")
        .set("disks", &format!("[{}]", partitions.join(", ")))
        .set("net", "true")
        .set("forward", "'tcp:80:80'");
    let mut qemu = prepare(behind(iommu, appliance));
    for disk in disks {
        disk.make();
        qemu = disk.attach(qemu, "");
    }
    let mut machine = qemu
        .also("-netdev", "user,id=user,restrict=on,hostfwd=tcp:127.0.0.1:0-:80")
        .also("-device", &format!("{nic},netdev=user,romfile="))
        .boot();
    let banner = machine.expect("hardtack: iommu: ");
    expect_all(&mut machine, &["network default: address"]);

    let port = machine.forwarded_port(80);
    machine.guest("web").run("head -c 524288 /dev/urandom >/tmp/noise; httpd -h /tmp");
    let sum = machine.guest("web").run("sha256sum </tmp/noise");
    for (disk, letter) in disks.iter().zip('a'..) {
        machine.guest("web").run(&format!(
            "dd if=/tmp/noise of=/dev/vd{letter} bs=8192 oflag=direct && \
             dd if=/dev/vd{letter} of=/tmp/copy bs=131072 count=4 iflag=direct"
        ));
        let stored = format!("dd if={}.raw bs=512K skip=4 count=1 | sha256sum", disk.name);
        let served = format!("curl --noproxy '*' -fsS -m 120 127.0.0.1:{port}/copy | sha256sum");
        assert_eq!([sh(&stored), sh(&served)], [&*sum; 2], "on {}", disk.name);
    }
    machine.guest("web").send("poweroff -f");
    machine.expect_power_off();
    // A driver whose interrupt does not come says that it polls.
    let is_trouble = |line: &&String| line.contains("polled") || line.contains("iommu: blocked");
    assert_eq!(machine.lines().iter().find(is_trouble), None);
    assert_eq!(disk_errors(&machine), [""; 0]);
    banner
}

#[test]
#[ignore = "slow"]
fn disks_and_a_network_work_behind_vt_d() {
    let banner = guests_work(VT_D, |qemu| qemu, &[NVME, AHCI, CONFINED_VIRTIO], "e1000e");
    assert!(banner.ends_with("VT-d, 1 unit, pages of up to 1 GiB; interrupts are remapped"));
}

#[test]
#[ignore = "slow"]
fn disks_and_a_network_work_behind_amd_vi() {
    let banner = guests_work(AMD_VI, |qemu| qemu, &[NVME, AHCI, CONFINED_VIRTIO], "e1000e");
    assert!(banner.ends_with("AMD-Vi, 1 unit, pages of up to 1 GiB; interrupts are remapped"));
}

/// The NIC's requests come with the bridge's alias, and its interrupt is a line. The unit has four
/// levels, and caches absent entries. The virtio disk bypasses it.
#[test]
#[ignore = "slow"]
fn they_work_behind_a_root_port_and_a_conventional_bridge_with_an_xapic() {
    let bridges = |qemu: Qemu| {
        qemu.set("-append", "no-x2apic")
            .also("-device", "pcie-root-port,id=port1,chassis=1")
            .also("-device", "pcie-root-port,id=port2,chassis=2")
            .also("-device", "pcie-pci-bridge,id=bridge,bus=port2")
    };
    let nvme = Disk { device: "nvme,bus=port1", ..NVME };
    let ahci = Disk {
        controller: Some("ahci,id=sata,bus=bridge,addr=4"),
        device: "ide-hd,bus=sata.0",
        ..AHCI
    };
    let iommu = "intel-iommu,intremap=on,aw-bits=48,caching-mode=on,snoop-control=on";
    let banner = guests_work(iommu, bridges, &[nvme, ahci, VIRTIO], "e1000,bus=bridge,addr=3");
    assert!(banner.ends_with("interrupts are remapped"));
}

#[test]
#[ignore = "slow"]
fn they_work_where_interrupts_cannot_be_remapped() {
    let nic = "virtio-net-pci,disable-legacy=on,iommu_platform=on";
    for iommu in ["intel-iommu,intremap=off", "amd-iommu,intremap=off,pt=off"] {
        assert!(guests_work(iommu, |qemu| qemu, &[NVME], nic).contains("are not remapped, as"));
    }
}
