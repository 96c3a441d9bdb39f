//! Guests on the machine's own disks.

use hardtack_system_tests::{Appliance, folder, pack_programs, sh};

use crate::support::{ALL, CLOUD, Disk, DiskSet, NVME, UUID, VIRTIO};
use crate::support::{attach_all, disk_errors, expect_all, on_all};

/// Each job writes, and then reads back and verifies. Those with an offset are beyond the file
/// system. On sectors of 4K, `skewed` has buffers that must be bounced. `stream` may trigger
/// adaptive polling, depending on the machine's speed.
const JOBS: &str = "
[global]
thread
ioengine=libaio
direct=1
verify=crc32c
verify_fatal=1
verify_state_save=0
[random]
filename=/dev/${DISK}
rw=randwrite
bsrange=4k-32k
iodepth=80
offset=24M
size=2M
[sequential]
filename=/dev/${DISK}
rw=write
bs=1M
iodepth=2
offset=26M
size=2M
[skewed]
filename=/dev/${DISK}
rw=randwrite
bsrange=4k-128k
iomem_align=512
iodepth=16
offset=28M
size=1M
[file]
filename=/mnt/${DISK}/file
rw=randwrite
bs=16k
iodepth=4
fsync=16
size=1M
[stream]
stonewall
filename=/dev/${DISK}
rw=randwrite
bs=4k
iodepth=32
offset=24M
size=2M
";

/// The device `sibling` shares the first disk's controller, and is known by `serial`.
fn fio_and_ext4(set: DiskSet, sibling: &str, serial: &str) {
    let before = set.map(|(disk, _)| disk.make());
    pack_programs(&["fio", "fallocate"]);
    std::fs::write(folder().join("root/jobs"), JOBS).unwrap();
    sh("mke2fs -q -t ext4 -O ^has_journal -d root tools 200M
        echo second >second.raw; truncate -s 1M second.raw");
    let appliance =
        on_all(set, &format!("{{ serial = '{serial}' }}, {{ image = 'tools', read_only = true }}"));
    let second = folder().join("second.raw");
    let mut machine = attach_all(set, appliance.qemu(), "")
        .also("-drive", &format!("if=none,id=second,format=raw,file={}", second.display()))
        .also("-device", &format!("{sibling},drive=second"))
        .boot();
    let first = set[0].0.name;
    machine.expect(&format!("hardtack: linux: filling partition \"{first}\""));

    let guest = &mut machine.guest("linux");
    guest.run("mkdir /tools; mount -r -t ext4 /dev/vde /tools");
    guest.run("ln -s /tools/lib64 /; ln -s /tools/lib/* /lib; ln -s /tools/usr/lib /usr");
    for (Disk { name, sector, .. }, disk) in set {
        let facts =
            format!("cd /sys/block/{disk}; cat serial; echo; cat size queue/logical_block_size");
        assert_eq!(guest.run(&facts), format!("{name}\n{}\n{sector}", ((32 << 20) - 4096) / 512));
        let mount = format!("mkdir /mnt/{disk}; mount -t ext4 /dev/{disk} /mnt/{disk}");
        assert_eq!(guest.run(&format!("{mount} && cat /mnt/{disk}/ration")), "biscuit");
        guest.run(&format!("DISK={disk} /tools/bin/fio --output /tmp/log /tools/jobs"));
        // A discard, a hole that only write-zeroes can make, and a write that runs into the end.
        guest.run(&format!(
            "umount /mnt/{disk} && blkdiscard -o $((26 << 20)) -l $((1 << 20)) /dev/{disk} && \
             /tools/bin/fallocate -p -o 25M -l 516K /dev/{disk} && \
             ! dd if=/bin/busybox of=/dev/{disk} bs=1M seek=31 conv=fsync"
        ));
    }
    assert_eq!(guest.run("head -n 1 /dev/vdd; cat /sys/block/vdd/size"), "second\n2048");
    guest.run("echo whole | dd of=/dev/vdd bs=512 seek=2047 conv=fsync");

    let counts = &machine.status("linux")["disks"];
    let counts = Vec::from_iter(counts.split(' ').flat_map(str::parse::<u64>));
    assert!(counts[0] > 1000 && counts[1] > 3 * 2 * (6 << 20) && counts[2] == 0, "{counts:?}");

    // The guest resets with a read in flight, which QEMU's throttling delays.
    machine.monitor(&format!("block_set_io_throttle {first} 1 0 0 0 0 0"));
    let read = "dd if=/dev/vda of=/dev/null bs=4k count=1 iflag=direct";
    machine.guest("linux").send(&format!(
        "{read}; {read} & until grep -q 1 /sys/block/vda/inflight; do :; done; \
         echo b >/proc/sysrq-trigger"
    ));
    machine.expect("hardtack: linux: waiting for a disk");
    machine.monitor(&format!("block_set_io_throttle {first} 0 0 0 0 0 0"));
    machine.expect("hardtack: linux restarted");

    // Each disk ran hundreds of commands and none fell back to polling, so interrupts work.
    assert_eq!(disk_errors(&machine), [""; 0]);
    drop(machine);
    assert_eq!(sh("tail -c 512 second.raw | head -n 1"), "whole");
    for ((disk @ Disk { name, .. }, _), before) in set.into_iter().zip(before) {
        disk.check_ext4();
        assert!(disk.outside() == before, "{name}");
        let is_zero = |at, len| {
            sh(&format!("! cmp -s -i {at}K:0 -n {len}K {name}.raw /dev/zero || echo yes")) == "yes"
        };
        // The hole and the discard, with their edges.
        let places = [
            (27 * 1024 - 4, 4),
            (27 * 1024, 516),
            (27 * 1024 + 516, 4),
            (28 * 1024, 1024),
            (29 * 1024, 4),
        ];
        assert_eq!(
            places.map(|(at, len)| is_zero(at, len)),
            [false, true, false, true, false],
            "{name}"
        );
    }
}

#[test]
fn fio_and_ext4_on_each_controller() {
    fio_and_ext4(ALL, "nvme-ns,bus=controller,nsid=2", "nvme_2");
}

#[test]
#[ignore = "slow"]
fn fio_and_ext4_on_virtio_scsi_and_legacy_virtio() {
    fio_and_ext4(CLOUD, "scsi-hd,bus=scsi0.0,serial=second", "second");
}

#[test]
#[ignore = "slow"]
fn data_outlasts_an_upgrade_and_the_way_back() {
    let before = [NVME, VIRTIO].map(Disk::make);
    let recipes = ["images/guests/busybox.toml", "ci/system/guests/busybox-6.18.toml"];
    for (boot, release) in [0, 1, 0].into_iter().enumerate() {
        sh(&format!("echo system {release} >system; echo data {release} >data"));
        // `root` has a baked root and a data partition, as recommended. `stranded` has its root on
        // a partition.
        let appliance = Appliance::with_guest("root")
            .recipe(recipes[release])
            .set("disks", "['system', { partition = 'virtio', image = 'data' }]")
            .and_guest("stranded")
            .tiny(["multiboot", "pvh"][release], "")
            .set("disks", "[{ partition = 'nvme', image = 'system' }]");
        let mut machine = NVME.attach(VIRTIO.attach(appliance.qemu(), ""), "").boot();
        let guest = &mut machine.guest("root");
        assert_eq!(guest.run("head -qn 1 /dev/vda /dev/vdb"), format!("system {release}\ndata 0"));
        assert_eq!(guest.run(&format!("tail -c +8 /dev/vdb | head -c {boot}")), "xxx"[..boot]);
        guest.run(&format!("printf x | dd of=/dev/vdb bs=1 seek={}", 7 + boot));
        guest.send("poweroff");
        machine.expect_power_off();
        let count = |text| machine.lines().iter().filter(|line| line.contains(text)).count();
        assert_eq!(count("filling"), if boot == 0 { 2 } else { 0 });
        let stranded = "stranded: partition \"nvme\" was filled for another kernel";
        assert_eq!([count(stranded), count("another kernel")], [release; 2]);
    }
    assert!([NVME, VIRTIO].map(Disk::outside) == before);
}

#[test]
#[ignore = "slow"]
fn two_guests_share_a_disk_that_has_no_interrupt() {
    let disk = Disk { device: "virtio-blk-pci,vectors=0", sector: 4096, ..VIRTIO };
    disk.make();
    let common = "{ partition = 'before', read_only = true }";
    let appliance = Appliance::with_guest("a")
        .set("disks", &format!("[{{ partition = 'virtio' }}, {common}]"))
        .and_guest("b")
        .set("disks", &format!("[{{ partition = 'virtio-after' }}, {common}]"));
    let mut machine = disk.attach(appliance.qemu(), "").boot();
    let copy = |size| format!("dd if=/dev/vdb of=/dev/vda bs={size} iflag=direct oflag=direct");
    machine.guest("a").run(&format!("{0}; while :; do {0}; done &>/dev/null &", copy("1M")));
    let b = &mut machine.guest("b");
    b.run(&format!("{} && cmp /dev/vda /dev/vdb && ! echo x >/dev/vdb", copy("4k")));
    expect_all(&mut machine, &["so it is polled"]);
    drop(machine);
    sh("for at in 2M 34M; do cmp -i 1M:$at -n 1M virtio.raw virtio.raw; done");
}

#[test]
fn a_guest_that_cannot_have_its_disk_is_the_only_one_not_to_start() {
    ALL.iter().for_each(|(disk, _)| drop(disk.make()));
    sh(&format!(
        "printf '%s\\n' x u 3 1{} r w | fdisk -b 4096 nvme.raw
        dd if=/dev/zero of=virtio.raw bs=512 seek=1 count=1 conv=notrunc",
        &UUID[1..]
    ));
    let mut appliance = Appliance::default().set_host("cores", "'shared'");
    for (name, disk) in [
        ("lost", "partition = 'dta'"),
        ("vague", "partition = 'before'"),
        ("one", "partition = 'virtio-after'"),
        ("two", &format!("partition = '{UUID}', read_only = true")),
        ("fine", "partition = 'virtio'"),
        ("whole", "serial = 'ahci'"),
    ] {
        appliance = appliance
            .and_guest(name)
            .tiny("multiboot", "")
            .set("disks", &format!("[{{ {disk} }}]"));
    }
    expect_all(
        &mut attach_all(ALL, appliance.qemu(), "").set("-smp", "2").boot(),
        &[
            "its GPT is damaged, so the backup is used",
            "partition \"virtio-after\"",
            "lost cannot have partition \"dta\": the machine has none such",
            "vague cannot have partition \"before\": the machine has more than one",
            "one cannot have partition \"virtio-after\": it is given twice",
            "lost stopped: it cannot start",
            "vague stopped: it cannot start",
            "one stopped: it cannot start",
            "two stopped: it cannot start",
            "fine started",
            "whole started",
        ],
    );
}
