//! What a volume's partition may hold when its guest starts.

use hardtack_system_tests::Appliance;

use crate::support::{
    PARTITION_MIB, and_container, data_on, image, make_disk, on_partition, with_disk,
};

/// The record of a format of 64 MiB, for `printf`.
const RECORD: &str = r"hardtack format\n\1\0\0\0\0\0\0\0\0\0\0\4";

/// Boots a guest that lists its volume, after `prepare` has changed the blank partition. Returns
/// the console, and whether the partition is as it was.
fn boot_after(prepare: &str) -> (String, bool) {
    image("app", "echo has $(ls /data)", "");
    make_disk(&["data"]);
    let before = on_partition(0, &format!("{prepare}; cksum part"));
    let appliance = and_container(Appliance::default(), "app").set("volumes", &data_on("data"));
    let mut machine =
        with_disk(appliance.set("net", "false").set("restart", "'never'").qemu()).boot();
    machine.expect_power_off();
    (machine.lines().join("\n"), on_partition(0, "cksum part") == before)
}

#[test]
fn one_byte_of_somebodys_data_keeps_a_partition_from_being_formatted() {
    let (console, is_intact) = boot_after("printf x | dd of=part bs=1 seek=70000000 conv=notrunc");
    assert!(
        console.contains("is neither blank nor ext4 (it has data at byte 70000000)"),
        "{console}"
    );
    assert!(console.contains("app stopped: exit status 125") && is_intact, "{console}");
}

#[test]
#[ignore = "slow"]
fn another_file_system_is_left_alone() {
    let (console, is_intact) = boot_after("mformat -i part ::");
    assert!(console.contains("is neither blank nor ext4") && is_intact, "{console}");
}

#[test]
#[ignore = "slow"]
fn an_ext4_of_the_users_is_checked_and_keeps_its_files() {
    let (console, _) = boot_after(
        "mkdir own; touch own/mine; mke2fs -qFt ext4 -d own part; debugfs -wR 'ssv state 0' part",
    );
    assert!(
        console.contains("not cleanly unmounted") && console.contains("] has mine\n"),
        "{console}"
    );
}

#[test]
#[ignore = "slow"]
fn a_format_that_a_power_cut_ended_starts_again() {
    let last = PARTITION_MIB * 256 - 1;
    let (console, _) = boot_after(&format!(
        r"dd if=/dev/urandom of=part bs=4K seek=1 count=2K conv=notrunc
        printf '{RECORD}' | dd of=part bs=4K seek={last} conv=notrunc"
    ));
    assert!(console.contains("] has ration\n"), "{console}");
    let check = "e2fsck -fn part >&2; tail -c 4K part | tr -d '\\0'";
    assert_eq!(on_partition(0, check), "");
}

#[test]
#[ignore = "slow"]
fn the_record_of_an_old_format_does_not_cost_newer_data() {
    let last = PARTITION_MIB * 256 - 1;
    let (console, _) = boot_after(&format!(
        r"mkdir own; touch own/mine; mke2fs -qFt ext4 -d own part 64M
        printf '{RECORD}' | dd of=part bs=4K seek={last} conv=notrunc"
    ));
    assert!(console.contains("] has mine\n"), "{console}");
}
