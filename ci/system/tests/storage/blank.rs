//! Machines whose disks are blank, or somebody else's.

use hardtack_system_tests::{Appliance, sh};

use crate::support::{AHCI, ALL, NVME, VIRTIO, attach_all, expect_all};

#[test]
fn blank_disks_are_laid_out_and_another_is_left_alone() {
    sh("rm -f *.raw; truncate -s 64M nvme.raw virtio.raw; mke2fs -q ahci.raw 200M; echo jam >seed");
    let foreign = sh("cksum ahci.raw");
    let mirrored = Appliance::with_guest("mirror").set_host("cores", "'shared'").set(
        "disks",
        "[{ partition = 'left', size = '8M', image = 'seed' },
          { partition = 'right', size = '8M', apart_from = 'left' }]",
    );
    let mut machine = attach_all(ALL, mirrored.qemu(), "").boot();
    expect_all(&mut machine, &["not written, as it has an ext file system: to give it"]);
    let guest = &mut machine.guest("mirror");
    assert_eq!(guest.run("head -n 1 /dev/vda; cat /sys/block/vdb/size"), "jam\n16384");
    guest.run("echo biscuit | dd of=/dev/vdb conv=fsync");
    drop(machine);

    // After that power cut comes an image that wants more, and for one guest too much.
    let tiny = |appliance: Appliance, name, size| {
        let disks = format!("[{{ partition = '{name}', size = '{size}' }}]");
        appliance.and_guest(name).tiny("multiboot", "").set("disks", &disks)
    };
    let more = tiny(tiny(mirrored, "rest", "rest"), "large", "100M");
    let mut machine = attach_all(ALL, more.qemu(), "").boot();
    expect_all(&mut machine, &["created partition \"rest\", 54 MiB", "no disk that is blank or"]);
    assert_eq!(machine.guest("mirror").run("head -qn 1 /dev/vda /dev/vdb"), "jam\nbiscuit");
    assert_eq!(machine.lines().iter().filter(|line| line.contains(": created ")).count(), 1);
    drop(machine);

    let labels = [NVME, VIRTIO].map(|disk| {
        sh(&format!(
            "fdisk -b {} -l -o Name {}.raw | sed '1,/^Name/d' | xargs",
            disk.sector, disk.name
        ))
    });
    assert_eq!(labels, ["left rest", "right"]);
    assert!(sh("sgdisk -v virtio.raw").contains("No problems found"));
    assert_eq!(sh(&format!("cksum {}.raw", AHCI.name)), foreign);
}
