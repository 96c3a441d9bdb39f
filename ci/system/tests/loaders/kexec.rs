//! Booting from a running Linux.

use std::fs;

use hardtack_system_tests::{
    BUSYBOX, Machine, Qemu, checkout, folder, pack_programs, products, sh,
};

use crate::support::{
    alpine_and_debian, assert_boots, assert_both_answer, assert_runs, load_address, machine, path,
    tiny,
};

const LOAD: &str = "--kexec-syscall -l";
const FILE_LOAD: &str = "-s -l";

/// Makes `qemu` boot BusyBox on Debian's kernel, which starts `appliance.img` with `kexec`.
fn from_busybox(qemu: Qemu, options: &str) -> Qemu {
    sh(&format!(
        "mkdir root; mv appliance.img root
        printf '%s\\n' '#!/bin/sh' /etc/rc '/bin/kexec {options} /appliance.img' '/bin/kexec -e' >root/start
        chmod +x root/start"
    ));
    let (linux, programs) = (products(BUSYBOX), pack_programs(&["kexec"]));
    sh(&format!("cat '{}/initrd' '{}' >initrd", linux.display(), programs.display()));
    qemu.file("-kernel", &linux.join("kernel"))
        .set("-initrd", &path("initrd"))
        .set("-append", "console=ttyS0 quiet rdinit=/start")
}

#[track_caller]
fn assert_entered_high_with_5_level_paging(machine: &Machine) {
    assert!(load_address(machine) >= 1 << 32);
    assert!(machine.lines().iter().any(|line| line.contains("left 5-level paging")));
}

#[test]
fn kexec_load_on_bios() {
    tiny().bake();
    assert_boots(from_busybox(machine().set("-cpu", "max,-la57"), LOAD), &["boot: kexec on BIOS"]);
}

#[test]
fn kexec_file_load_on_uefi_above_4_gib_with_five_levels() {
    tiny().bake();
    let qemu = from_busybox(machine().uefi("").set("-m", "5G"), FILE_LOAD);
    assert_entered_high_with_5_level_paging(&assert_boots(
        qemu,
        &["boot: kexec on UEFI", "framebuffer"],
    ));
}

#[test]
#[ignore = "slow"]
fn alpine_and_debian_by_kexec() {
    assert_both_answer(from_busybox(alpine_and_debian(), FILE_LOAD));
}

/// Makes `qemu` boot Debian from a disk, with the manual's unit. In place of the unit's pause,
/// Debian uses its NIC.
fn from_debian(qemu: Qemu, options: &str) -> Qemu {
    const PAUSE: &str = "/bin/sleep 120";
    let manual = fs::read_to_string(checkout().join("docs/deploying.md")).unwrap();
    let unit = manual.split_once("```ini\n").unwrap().1.split_once("```").unwrap().0;
    assert!(unit.contains(PAUSE) && unit.contains(FILE_LOAD));
    let unit = unit.replace(PAUSE, "/bin/bash /use-nic").replace(FILE_LOAD, options);
    fs::write(folder().join("hardtack.service"), unit).unwrap();
    let use_nic = "ip link set eth0 up; ip address replace 10.0.2.15/24 dev eth0
        until grep -q '^[1-9]' /sys/class/net/eth0/statistics/rx_packets; do
            echo >/dev/udp/10.0.2.2/69; sleep 1
        done
        echo 'the NIC has received' >/dev/console";
    fs::write(folder().join("use-nic"), use_nic).unwrap();

    let debian = products("images/guests/debian.toml");
    sh(&format!(
        r#"cp --sparse=always --no-preserve=mode '{}/disk' disk; kexec=$(command -v kexec)
        {{
            echo "write $kexec /usr/sbin/kexec"
            for library in $(ldd "$kexec" | grep -o '/[^ ]*/libxen[^ ]*'); do
                echo "write $library /usr/lib/${{library##*/}}"
            done
            echo 'write appliance.img /boot/hardtack.img'
            echo 'write use-nic /use-nic'
            echo 'write hardtack.service /etc/systemd/system/hardtack.service'
            echo 'symlink /etc/systemd/system/multi-user.target.wants/hardtack.service ../hardtack.service'
        }} | debugfs -w -f - disk"#,
        debian.display()
    ));
    let no_login = "systemd.mask=serial-getty@ttyS0.service";
    qemu.file("-kernel", &debian.join("kernel"))
        .file("-initrd", &debian.join("initrd"))
        .set("-append", &format!("console=ttyS0 root=/dev/vda quiet net.ifnames=0 {no_login}"))
        .also("-drive", &format!("if=virtio,format=raw,file={}", path("disk")))
        .set("-netdev", "user,id=lan,restrict=on,ipv6=off")
        .also("-device", "virtio-net-pci,netdev=lan,romfile=")
        .set("-m", "5G")
        .heavy()
}

#[track_caller]
fn assert_debian_enters(qemu: Qemu, options: &str, firmware: &str) {
    tiny().bake();
    let machine =
        assert_boots(from_debian(qemu, options), &[&format!("boot: kexec on {firmware}")]);
    assert!(machine.lines().iter().any(|line| line.contains("the NIC has received")));
    assert_entered_high_with_5_level_paging(&machine);
}

#[test]
#[ignore = "slow"]
fn debian_on_bios_by_kexec_load() {
    assert_debian_enters(machine(), LOAD, "BIOS");
}

#[test]
#[ignore = "slow"]
fn debian_on_uefi_by_kexec_load() {
    assert_debian_enters(machine().uefi(""), LOAD, "UEFI");
}

#[test]
#[ignore = "slow"]
fn debian_on_uefi_by_kexec_file_load() {
    assert_debian_enters(machine().uefi(""), FILE_LOAD, "UEFI");
}

#[test]
#[ignore = "slow"]
fn debian_on_bios_by_kexec_file_load_and_again_after_a_reset() {
    tiny().set_host("when_all_stopped", "'reboot'").bake();
    let mut machine = from_debian(machine(), FILE_LOAD).boot();
    for _ in 0..2 {
        assert_runs(&mut machine, &["boot: kexec on BIOS"]);
    }
    assert_entered_high_with_5_level_paging(&machine);
}
