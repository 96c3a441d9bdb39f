//! Each of the image's entry points, by a loader that uses it.

use hardtack_system_tests::{Appliance, BUSYBOX, Qemu, folder, pack_programs, products, sh};

#[track_caller]
fn assert_boots(qemu: Qemu) {
    let mut machine = qemu.boot();
    machine.expect("hardtack: linux started");
    for topic in ["cpu", "AMD-V", "memory", "linux"] {
        let start = format!("hardtack: {topic}: ");
        assert!(machine.lines().iter().any(|line| line.starts_with(&start)), "no `{start}`");
    }
    assert_eq!(machine.guest("linux").run("echo $((6 * 7))"), "42");
    machine.guest("linux").send("poweroff -f");
    machine.expect_power_off();
}

#[test]
fn the_16_bit_entry_from_qemu() {
    assert_boots(Appliance::with_guest("linux").qemu().set("-machine", "q35"));
}

#[test]
fn the_32_bit_entry_from_grub() {
    Appliance::with_guest("linux").bake();
    sh("mkdir -p cd/boot/grub; mv appliance.img cd; printf 'linux /appliance.img\\nboot\\n' >cd/boot/grub/grub.cfg
        grub-mkrescue --directory /usr/lib/grub/i386-pc -o cd.iso cd");
    assert_boots(Qemu::new(&["linux"]).file("-cdrom", &folder().join("cd.iso")));
}

/// A machine where plain Linux starts the image with `kexec`.
fn kexec(option: &str) -> Qemu {
    Appliance::with_guest("linux").bake();
    sh(&format!(
        "mkdir root; mv appliance.img root
        printf '%s\\n' '#!/bin/sh' /etc/rc '/bin/kexec {option} -l /appliance.img' '/bin/kexec -e' >root/start
        chmod +x root/start"
    ));
    let (linux, programs) = (products(BUSYBOX), pack_programs(&["kexec"]));
    sh(&format!("cat '{}/initrd' '{}' >initrd", linux.display(), programs.display()));
    Qemu::new(&["linux"])
        .file("-kernel", &linux.join("kernel"))
        .file("-initrd", &folder().join("initrd"))
        .set("-append", "console=ttyS0 quiet rdinit=/start")
}

#[test]
fn the_64_bit_entry_from_kexec_load() {
    assert_boots(kexec("--kexec-syscall"));
}

/// With RAM there, the kernel puts the image above 4 GiB.
#[test]
fn the_64_bit_entry_from_kexec_file_load() {
    assert_boots(kexec("--kexec-file-syscall").set("-m", "5G"));
}
