//! Guests on the machine's own disks.

use hardtack_system_tests::{Appliance, Machine, folder, sh};

use crate::support::{AHCI, NVME, UUID, VIRTIO, attach, make_disk, outside};

const MOUNT: &str = "mount -t ext4 /dev/vda /mnt";
/// Appends files, and names each once it has been flushed.
const WRITER: &str = "while :; do f=/mnt/$(cat /proc/sys/kernel/random/uuid); \
                      yes $f | head -c 70000 >$f && sync $f /mnt && echo flushed $f; done";

fn with_data() -> Appliance {
    sh(
        "mkdir -p root; echo biscuit >root/ration; test -e fs || /sbin/mke2fs -q -t ext4 -b 4096 -d root fs 24M",
    );
    let disks = "[{ partition = 'data', image = 'fs' }]";
    Appliance::with_guest("linux").set("disks", disks)
}

fn flushed(lines: &[String]) -> Vec<String> {
    lines
        .iter()
        .filter_map(|line| line.strip_prefix("[linux] flushed /mnt/"))
        .map(String::from)
        .collect()
}

/// Kills the emulator under the writer, and checks the file system as the disk has it.
fn cut_power(mut machine: Machine) {
    let count = 2 + sh("od -An -N1 -tu1 /dev/urandom").trim().parse::<usize>().unwrap() % 8;
    machine.guest("linux").send(WRITER);
    machine.expect_lines("flushes", |lines| flushed(lines).len() >= count);
    let names = flushed(machine.lines()).join(" ");
    drop(machine);
    sh(&format!(
        "dd if=disk.raw of=copy bs=1M skip=2 count=32; /sbin/e2fsck -p -E journal_only copy
        /sbin/e2fsck -fn copy
        for name in {names}; do
            /sbin/debugfs -R \"dump /$name file\" copy
            awk -v f=/mnt/$name 'BEGIN {{ for (i = 0; i < 2000; i++) print f }}' >lines
            head -c 70000 lines | cmp - file
        done"
    ));
}

fn is_filled_used_and_kept(controller: (&str, u32)) {
    let (before, appliance) = (make_disk(controller.1), with_data());
    let mut machine = attach(appliance.qemu(), controller, "").boot();
    machine.expect("hardtack: linux: filling partition \"data\"");
    let guest = &mut machine.guest("linux");
    let facts = guest.run("cd /sys/block/vda; cat serial; echo; cat size queue/logical_block_size");
    assert_eq!(facts, format!("data\n{}\n{}", ((32 << 20) - 4096) / 512, controller.1));
    // Beyond the file system, up to the partition's last byte.
    let (at, direct) = ("bs=1M seek=28 of=/dev/vda", "if=/dev/vda bs=1M skip=28 iflag=direct");
    guest.run(&format!(
        "cat /bin/busybox /bin/busybox /bin/busybox >/tmp/a; ! dd if=/tmp/a {at} conv=fsync"
    ));
    guest.run(&format!("truncate -s 4190208 /tmp/a; dd {direct} | cmp - /tmp/a"));
    guest.run("blkdiscard -o 29360128 -l 1048576 /dev/vda");
    assert_eq!(guest.run(&format!("{MOUNT} && cat /mnt/ration")), "biscuit");
    cut_power(machine);
    assert!(outside() == before);
    sh("cmp -i 30M:0 -n 1M disk.raw /dev/zero");
}

#[test]
fn nvme_with_4k_sectors() {
    is_filled_used_and_kept(NVME);
}

#[test]
#[ignore = "slow"]
fn ahci() {
    is_filled_used_and_kept(AHCI);
}

#[test]
#[ignore = "slow"]
fn virtio_blk() {
    is_filled_used_and_kept(VIRTIO);
}

#[test]
#[ignore = "slow"]
fn data_outlasts_an_upgrade_and_the_way_back() {
    let before = make_disk(512);
    let (old, new) = (with_data(), with_data().recipe("ci/system/guests/busybox-6.18.toml"));
    for (boot, appliance) in [&old, &new, &old].into_iter().enumerate() {
        let mut machine = attach(appliance.qemu(), VIRTIO, "").boot();
        let guest = &mut machine.guest("linux");
        let read = format!("dd if=/dev/vda bs=4096 skip=7000 count=1 status=none | head -c {boot}");
        assert_eq!(guest.run(&read), "xxx"[..boot]);
        guest.run(&format!("printf x | dd of=/dev/vda bs=1 seek={}", 7000 * 4096 + boot));
        guest.send("poweroff");
        machine.expect_power_off();
        let said = |text| machine.lines().iter().any(|line| line.contains(text));
        assert_eq!([said("filling"), said("for another kernel")], [boot == 0, boot == 1]);
    }
    assert!(outside() == before);
}

#[test]
#[ignore = "slow"]
fn a_bad_sector_is_an_error_and_the_disk_goes_on() {
    for controller in [NVME, AHCI, VIRTIO] {
        make_disk(controller.1);
        sh("for event in read_aio write_aio; do
                printf '[inject-error]\\nevent = \"%s\"\\nerrno = \"5\"\\nsector = \"20480\"\\n' $event
            done >faults");
        let appliance = with_data().set("disks", "[{ partition = 'data' }]");
        let driver = format!("blkdebug:{}:", folder().join("faults").display());
        let mut machine = attach(appliance.qemu(), controller, &driver).boot();
        let guest = &mut machine.guest("linux");
        guest.run("! dd if=/dev/vda of=/dev/null bs=1M skip=8 count=1 iflag=direct");
        guest.run("! dd if=/bin/busybox of=/dev/vda bs=1M seek=8 count=1 conv=fsync");
        guest.run("dd if=/bin/busybox of=/dev/vda bs=1M seek=9 count=1 conv=fsync");
        drop(machine);
        sh("! cmp -i 11M:0 -n 1M disk.raw /dev/zero");
    }
}

#[test]
fn a_guest_that_cannot_have_its_disk_is_the_only_one_not_to_start() {
    make_disk(512);
    let mut appliance = Appliance::default().set_host("cores", "'shared'");
    for (name, disk) in [
        ("lost", "partition = 'dta'"),
        ("one", "partition = 'after'"),
        ("two", &format!("partition = '{UUID}', read_only = true")),
        ("fine", "partition = 'data'"),
    ] {
        appliance = appliance
            .and_guest(name)
            .tiny("multiboot", "")
            .set("disks", &format!("[{{ {disk} }}]"));
    }
    let mut machine = attach(appliance.qemu(), VIRTIO, "").boot();
    let expected = [
        "partition \"before\"",
        "lost cannot have partition \"dta\": the machine has none such",
        "one cannot have partition \"after\": it is given twice",
        "lost stopped: it cannot start",
        "one stopped: it cannot start",
        "two stopped: it cannot start",
        "fine started",
    ];
    machine.expect_lines("each guest's fate", |lines| {
        expected.iter().all(|text| lines.iter().any(|line| line.contains(text)))
    });
}
