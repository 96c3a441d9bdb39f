//! Disks that fail, and disks that time out.

use std::thread;
use std::time::Duration;

use hardtack_system_tests::{Appliance, Machine, Qemu, folder, sh};

use crate::support::{ALL, CLOUD, Disk, disk_errors};

/// Each disk, with the guest's name for it.
fn disks() -> impl Iterator<Item = (Disk, &'static str)> {
    let all = ALL.into_iter().chain(CLOUD).map(|(disk, _)| disk);
    all.zip(["vda", "vdb", "vdc", "vdd", "vde", "vdf"])
}

fn prepare(driver: &str) -> Qemu {
    disks().for_each(|(disk, _)| drop(disk.make()));
    let list =
        Vec::from_iter(disks().map(|(disk, _)| format!("{{ partition = '{}' }}", disk.name)));
    let appliance = Appliance::with_guest("linux").set("disks", &format!("[{}]", list.join(", ")));
    disks().fold(appliance.qemu(), |qemu, (disk, _)| disk.attach(qemu, driver))
}

/// Boots with I/O errors injected into each disk by these blkdebug `rules`.
fn boot_with_errors(rules: &[&str]) -> Machine {
    let section = |rule: &&str| format!("[inject-error]\nerrno = \"5\"\n{rule}\n");
    let path = folder().join("faults");
    std::fs::write(&path, String::from_iter(rules.iter().map(section))).unwrap();
    prepare(&format!("blkdebug:{}:", path.display())).boot()
}

/// Writes and flushes a mebibyte of `device`, and checks that it reads back.
fn assert_works(machine: &mut Machine, device: &str) {
    machine.guest("linux").run(&format!(
        "head -c 1048576 /bin/busybox >/tmp/a && dd if=/tmp/a of=/dev/{device} bs=1M seek=9 conv=fsync && \
         dd if=/dev/{device} bs=1M skip=9 count=1 iflag=direct | cmp - /tmp/a"
    ));
}

/// A command that leaves a write in the disk's cache.
fn write(device: &str) -> String {
    format!("dd if=/bin/busybox of=/dev/{device} bs=4k count=1 oflag=direct")
}

fn expect_failed_fsync(machine: &mut Machine, device: &str) {
    let output = machine.guest("linux").run(&format!("! {} conv=fsync", write(device)));
    assert!(output.contains("Input/output error"), "{device}: {output}");
}

/// Waits until each disk has a line with `text`.
fn expect_of_each(machine: &mut Machine, text: &str) {
    machine.expect_lines(text, |lines| {
        (0..disks().count()).all(|number| {
            let name = format!("hardtack: disk {number} ");
            lines.iter().any(|line| line.starts_with(&name) && line.contains(text))
        })
    });
}

#[test]
fn a_flush_that_fails_once_is_an_error_and_a_write_that_does_is_tried_again() {
    let mut machine = boot_with_errors(&[
        "event = \"flush_to_disk\"\niotype = \"flush\"\nonce = \"on\"\nstate = \"1\"\n\
         [set-state]\nevent = \"flush_to_disk\"\nnew_state = \"2\"",
        // At 9 MiB of each partition.
        "event = \"write_aio\"\niotype = \"write\"\nonce = \"on\"\nsector = \"22528\"",
    ]);
    for (disk, device) in disks() {
        expect_failed_fsync(&mut machine, device);
        // virtio-blk has no error that says to try again.
        if disk.device.starts_with("virtio-blk") {
            machine.guest("linux").run(&format!("! {} seek=2304", write(device)));
        }
        assert_works(&mut machine, device);
    }
    expect_of_each(&mut machine, "it reported an error");
}

#[test]
#[ignore = "slow"]
fn a_bad_sector_is_an_error_and_the_disk_goes_on() {
    // At 8 MiB of each partition.
    let mut machine = boot_with_errors(&[
        "event = \"read_aio\"\nsector = \"20480\"",
        "event = \"write_aio\"\nsector = \"20480\"",
    ]);
    for (_, device) in disks() {
        let guest = &mut machine.guest("linux");
        let read = format!("dd if=/dev/{device} of=/dev/null iflag=direct");
        // Concurrent good reads and a cached write must not be affected.
        guest.run(&write(device));
        let errors = guest.run(&format!(
            "{read} bs=4k count=1000 & ! {read} bs=1M skip=8 count=1 && \
             ! dd if=/bin/busybox of=/dev/{device} bs=1M seek=8 count=1 oflag=direct && wait $!"
        ));
        assert_eq!(errors.matches("Input/output error").count(), 2, "{errors}");
        assert_works(&mut machine, device);
    }
    expect_of_each(&mut machine, "it reported an error");
    assert!(!disk_errors(&machine).iter().any(|line| line.contains("may have lost")));
}

#[test]
#[ignore = "slow"]
fn silence_is_an_error_and_a_reset_brings_the_disk_back_without_hiding_cached_writes() {
    let mut machine = prepare("").heavy().boot();
    for (disk, device) in disks() {
        assert_works(&mut machine, device);
        machine.guest("linux").run(&write(device));
        // After one read of 4K, the next waits 50 s.
        machine.monitor(&format!("block_set_io_throttle {} 80 0 0 0 0 0", disk.name));
        let read = format!("dd if=/dev/{device} of=/dev/null bs=4k count=2 iflag=direct");
        assert!(machine.guest("linux").run(&format!("! {read}")).contains("Input/output error"));
        machine.monitor(&format!("block_set_io_throttle {} 0 0 0 0 0 0", disk.name));
        expect_failed_fsync(&mut machine, device);
        assert_works(&mut machine, device);
    }
    expect_of_each(&mut machine, "did not answer in 30 s");
    expect_of_each(&mut machine, "may have lost unflushed writes");
    assert_eq!(disk_errors(&machine).len(), 2 * disks().count());
}

#[test]
#[ignore = "slow"]
fn a_read_outlasts_a_freeze_of_the_whole_machine() {
    let mut machine = prepare("").file("-pidfile", &folder().join("pid")).boot();
    let each = |command: &str| format!("for disk in vda vdb vdc vdd vde vdf; do {command} done");
    let read = "dd if=/dev/$disk of=/dev/null bs=4k count=1 iflag=direct";
    machine.guest("linux").run(&each(&format!("{read};")));
    // After one read of 4K, the next waits 45 s.
    for (disk, _) in disks() {
        machine.monitor(&format!("block_set_io_throttle {} 90 0 0 0 0 0", disk.name));
    }
    let guest = &mut machine.guest("linux");
    guest.run(&each(&format!("{read}; ({read}; echo $? >/tmp/$disk) &>/dev/null &")));
    guest.run(&each("until grep -q 1 /sys/block/$disk/inflight; do :; done;"));
    sh("kill -STOP $(cat pid)");
    thread::sleep(Duration::from_secs(35));
    sh("kill -CONT $(cat pid)");
    let statuses = guest.run(&each("until test -s /tmp/$disk; do sleep 1; done; cat /tmp/$disk;"));
    assert_eq!(statuses, ["0"; 6].join("\n"));
    assert_eq!(disk_errors(&machine), [""; 0]);
}
