//! Baked disks, through virtio-blk.

use std::fs;

use hardtack_system_tests::{Appliance, folder, sh};

use crate::interrupts::assert_raises;

#[test]
fn each_format_reads_back_and_only_writable_disks_change() {
    // Text, noise, a hole and a short last chunk.
    sh("{ seq 200000; head -c 1M /dev/urandom; } >a.raw; truncate -s 3M a.raw; seq 9999 >>a.raw
        truncate -s %512 a.raw; tac a.raw >b.raw; qemu-img convert -c -f raw -O qcow2 b.raw b.qcow2
        echo biscuit >ration; xorriso -as mkisofs -R -o c.iso ration");
    let disks =
        "[{ image = 'a.raw' }, { image = 'b.qcow2' }, { image = 'c.iso', read_only = true }]";
    let mut machine = Appliance::with_guest("linux").set("disks", disks).boot();
    let guest = &mut machine.guest("linux");

    for (disk, file) in [("vda", "a.raw"), ("vdb", "b.raw"), ("vdc", "c.iso")] {
        assert_eq!(guest.run(&format!("md5sum </dev/{disk}")), sh(&format!("md5sum <{file}")));
    }
    assert_eq!(guest.run("mount -r -t iso9660 /dev/vdc /mnt && cat /mnt/ration"), "biscuit");
    assert_raises(guest, "PCI-MSI.*virtio1-req", "cat /dev/vda >/dev/null");

    assert_eq!(guest.run("cat /sys/block/vd?/ro"), "0\n0\n1");
    guest.run("! dd if=/dev/zero of=/dev/vdc count=1 conv=fsync");
    for disk in ["/dev/vda", "/dev/vdb"] {
        // From the middle of the data into the middle of the hole.
        let write = "dd if=/bin/busybox bs=512 seek=3001 count=2003 conv=notrunc,fsync";
        guest.run(&format!("cat {disk} >/tmp/copy && {write} of=/tmp/copy && {write} of={disk}"));
        guest.run(&format!("echo 3 >/proc/sys/vm/drop_caches && cmp /tmp/copy {disk}"));
    }
}

#[test]
fn holes_cost_neither_image_nor_ram() {
    const SECTORS: u64 = 4 << 40 >> 9;
    let size = |image| fs::metadata(image).unwrap().len();
    let without = size(Appliance::with_guest("linux").bake());
    sh(&format!(
        "qemu-img create -f qcow2 huge.qcow2 4T; qemu-io -c 'write -P 90 {} 512' huge.qcow2",
        (SECTORS - 1) << 9
    ));
    let appliance = Appliance::with_guest("linux").set("disks", "[{ image = 'huge.qcow2' }]");
    let mut machine = appliance.qemu().set("-m", "1G").boot();
    assert!(size(folder().join("appliance.img")) < without + (1 << 20));

    let guest = &mut machine.guest("linux");
    assert_eq!(guest.run("cat /sys/block/vda/size"), SECTORS.to_string());
    let read =
        |sector| format!("dd if=/dev/vda skip={sector} count=1 status=none | tr -s '\\0Z' .Z");
    let middle = SECTORS / 2;
    assert_eq!(guest.run(&read(SECTORS - 1)), "Z");
    assert_eq!(guest.run(&read(middle)), ".");
    guest.run(&format!("printf biscuit | dd of=/dev/vda seek={middle} conv=fsync"));
    guest.run("echo 3 >/proc/sys/vm/drop_caches");
    assert_eq!(guest.run(&read(middle)), "biscuit.");
    assert_eq!(guest.run(&read(0)), ".");
}
