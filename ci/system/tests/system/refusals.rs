//! A machine that cannot run the appliance says why in one line and starts no guest.

use std::fs;

use hardtack_system_tests::{Appliance, Qemu};

#[track_caller]
fn assert_refused(qemu: Qemu, words: &[&str]) {
    let line = qemu.boot().expect_fatal();
    assert!(words.iter().all(|word| line.contains(word)), "expected {words:?} in `{line}`");
}

/// A machine that boots an image after `corrupt` has modified it.
fn corrupted(corrupt: impl Fn(&mut Vec<u8>)) -> Qemu {
    let image = Appliance::with_guest("a").and_guest("b").recipe(LINUX_6_1).bake();
    let mut bytes = fs::read(&image).unwrap();
    corrupt(&mut bytes);
    fs::write(&image, bytes).unwrap();
    Qemu::new(&["a", "b"]).file("-kernel", &image)
}

/// A second guest that shares no bytes with the first, which must not start either.
const LINUX_6_1: &str = "ci/system/guests/busybox-6.1.toml";

#[test]
fn no_amd_v() {
    assert_refused(Appliance::with_guest("a").qemu().set("-cpu", "max,-svm"), &["AMD-V"]);
}

#[test]
fn no_nested_paging() {
    assert_refused(Appliance::with_guest("a").qemu().set("-cpu", "max,-npt"), &["nested paging"]);
}

#[test]
fn too_few_cpus() {
    let appliance = Appliance::with_guest("a").and_guest("b").and_guest("c");
    assert_refused(appliance.qemu().set("-smp", "2"), &["CPUs", "3", "2"]);
}

#[test]
fn too_little_ram() {
    let appliance = Appliance::with_guest("a").set("memory", "'2G'");
    assert_refused(appliance.qemu().set("-m", "512M"), &["RAM", "iB"]);
}

#[test]
fn a_truncated_image() {
    assert_refused(corrupted(|bytes| bytes.truncate(bytes.len() * 3 / 4)), &["truncated"]);
}

#[test]
fn a_damaged_image() {
    // Two bits, a page apart, cannot both land in the padding between sections.
    let flip = |bytes: &mut Vec<u8>| {
        let place = bytes.len() * 3 / 4;
        bytes[place] ^= 1;
        bytes[place + 4096] ^= 1;
    };
    assert_refused(corrupted(flip), &["damaged"]);
}
