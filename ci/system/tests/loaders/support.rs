//! The small appliance that most of these tests boot, and ways to make machines for it.

use std::fs;
use std::path::PathBuf;

use hardtack_system_tests::{Appliance, Machine, Qemu, cargo, checkout, folder, sh};

/// One guest that prints a few lines and powers off.
pub fn tiny() -> Appliance {
    Appliance::with_guest("tiny").tiny("multiboot", "stop")
}

/// A machine for [`tiny`], with nothing to boot yet.
pub fn machine() -> Qemu {
    Qemu::new(&["tiny"]).set("-m", "512M")
}

/// Checks that each of `words` is in a host line, and that the guest runs to its end.
#[track_caller]
pub fn assert_runs(machine: &mut Machine, words: &[&str]) {
    machine.expect("hardtack: tiny started");
    machine.expect("[tiny] the IO-APIC answers under PAE");
    machine.expect("hardtack: tiny stopped: power-off");
    for words in words {
        let has = |line: &String| line.starts_with("hardtack: ") && line.contains(words);
        assert!(machine.lines().iter().any(has), "no host line has `{words}`");
    }
}

/// Like [`assert_runs`], from power-on to power-off.
#[track_caller]
pub fn assert_boots(qemu: Qemu, words: &[&str]) -> Machine {
    let mut machine = qemu.boot();
    assert_runs(&mut machine, words);
    machine.expect_power_off();
    machine
}

/// The host's load address, from the banner.
pub fn load_address(machine: &Machine) -> u64 {
    let line = machine.lines().iter().find_map(|line| line.strip_prefix("hardtack: boot: "));
    let digits = line.unwrap().split_once(" at 0x").unwrap().1.split([',', ';']).next();
    u64::from_str_radix(digits.unwrap(), 16).unwrap()
}

/// The path of a file in the test's folder, for an option of QEMU's.
pub fn path(name: &str) -> String {
    folder().join(name).to_str().unwrap().into()
}

/// Fills the folder `tftp` from `appliance.img`.
pub fn netboot(options: &[&str]) {
    let (image, output) = (path("appliance.img"), path("tftp"));
    cargo(&[&["hardtack", "netboot", &image, "-o", &output], options].concat(), &[]);
}

/// Bakes the stock appliance as `appliance.img`, and returns a machine for it.
pub fn alpine_and_debian() -> Qemu {
    let (file, image) = (checkout().join("images/appliance.toml"), path("appliance.img"));
    let file = file.to_str().unwrap();
    cargo(&["hardtack", "build", file, "--guests", "alpine,debian", "-o", &image], &[]);
    Qemu::new(&["alpine", "debian"]).set("-m", "5G").heavy()
}

#[track_caller]
pub fn assert_both_answer(qemu: Qemu) {
    let mut machine = qemu.boot();
    for name in ["alpine", "debian"] {
        assert_eq!(machine.guest(name).run(". /etc/os-release; echo $ID"), name);
    }
}

/// Gives `qemu` a disk with GRUB for a BIOS, which runs `script`. It holds the test's `files`.
pub fn with_grub(qemu: Qemu, files: &str, script: &str) -> Qemu {
    fs::write(folder().join("grub.cfg"), format!("{script}\nboot\n")).unwrap();
    sh(&format!(
        "rm -rf cd; mkdir -p cd/boot/grub; mv grub.cfg cd/boot/grub; ln {files} cd
        grub-mkrescue --directory /usr/lib/grub/i386-pc --fonts= --locales= --themes= -o cd.iso cd"
    ));
    qemu.also("-drive", &format!("if=virtio,format=raw,file={}", path("cd.iso")))
}

/// Writes an ACPI table with its header to the test's folder.
pub fn acpi_table(signature: &str, body: &[u8]) -> PathBuf {
    let length = u32::try_from(36 + body.len()).unwrap().to_le_bytes();
    let mut table = [signature.as_bytes(), &length, &[2], &[0; 27], body].concat();
    table[9] = table.iter().fold(0, |sum: u8, &byte| sum.wrapping_sub(byte));
    fs::write(folder().join(signature), table).unwrap();
    folder().join(signature)
}
