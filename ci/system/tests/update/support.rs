//! Signed images, and a machine with a blank disk and one that has images for a guest to send.

use hardtack_system_tests::{Appliance, Machine, Qemu, command, folder, sh};

/// The mebibytes that each image has on the disk `mail`.
pub const STRIDE: usize = 40;

pub fn path(name: &str) -> String {
    folder().join(name).to_str().unwrap().into()
}

/// Builds `NAME.img`, which the key `release` signs. `keys` are more lines for `[update]`.
pub fn release(appliance: Appliance, name: &str, keys: &str, options: &[&str]) {
    sh(&format!("[ -e release ] || '{}' keygen release", command().display()));
    let _image = appliance
        .set_host("name", &format!("'{name}'"))
        .update(&format!("key = 'release.pub'\nslot_size = '64M'\n{keys}"))
        .bake_with(&[&["--sign", &path("release")], options].concat());
    sh(&format!("mv appliance.img {name}.img"));
}

/// These guests do not answer the power button.
fn impatient(guest: &'static str) -> Appliance {
    Appliance::with_guest(guest).set_host("power_button_grace", "'0s'")
}

/// A guest that reads `mail` as /dev/vda, and has the disk for updates as /dev/vdb.
pub fn agent() -> Appliance {
    impatient("agent")
        .set("disks", "[{ serial = 'mail', read_only = true }]")
        .set("updates", "true")
}

/// A guest that does what `cmdline` tells tiny.s to.
pub fn tiny(cmdline: &str) -> Appliance {
    impatient("tiny").tiny("multiboot", cmdline)
}

/// Makes a blank `disk`, and `mail` with these images.
pub fn make_disks(images: &[&str]) {
    sh("rm -f disk mail; truncate -s 200M disk; truncate -s 400M mail");
    for (index, name) in images.iter().enumerate() {
        sh(&format!("dd if={name}.img of=mail bs=1M seek={} conv=notrunc", index * STRIDE));
    }
}

/// A machine with those disks, and nothing to boot yet. `model` is the blank one's.
pub fn machine(guests: &[&str], model: &str) -> Qemu {
    let drive = |name| format!("id={name},if=none,format=raw,cache=unsafe,file={}", path(name));
    Qemu::new(guests)
        .set("-machine", "q35")
        .set("-m", "1G")
        .also("-drive", &drive("disk"))
        .also("-device", &format!("{model},drive=disk,serial=disk"))
        .also("-drive", &format!("{},readonly=on", drive("mail")))
        .also("-device", "virtio-blk-pci,drive=mail,serial=mail")
}

/// The command that sends the image at `index` of `mail`, and what follows it there.
pub fn dd(index: usize, mebibytes: usize) -> String {
    let disk = |serial| format!("/dev/$(grep -l {serial} /sys/block/vd*/serial | cut -d/ -f4)");
    let (from, to, skip) = (disk("mail"), disk("hardtack-update"), index * STRIDE);
    format!("dd if={from} of={to} bs=1M skip={skip} count={mebibytes} conv=fsync")
}

/// Waits for the next line about updates that has all these `words`.
#[track_caller]
pub fn expect_update(machine: &mut Machine, words: &[&str]) {
    while let line = machine.expect("hardtack: update: ")
        && !words.iter().all(|words| line.contains(words))
    {}
}

/// Waits for the three boots of `bad`, after each of which comes a line that starts with `end`, and for
/// the return of `good`.
#[track_caller]
pub fn expect_rollback(machine: &mut Machine, bad: &str, end: &str, good: &str) {
    for boot in 1..=3 {
        expect_update(machine, &[&format!("{bad} ("), &format!("is on trial, boot {boot} of 3")]);
        machine.expect(end);
    }
    expect_update(machine, &[&format!("{bad} ("), "has failed its trial of 3 boots"]);
    assert!(
        machine.expect("hardtack: update: ").starts_with(&format!("hardtack: update: {good} ("))
    );
}
