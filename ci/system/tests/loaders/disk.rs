//! Booting from a disk, by GRUB or by UEFI alone, and the small kernel with its initrd.

use std::fs;

use hardtack_system_tests::{Qemu, folder, sh};
use object::Object;

use crate::support::{
    assert_boots, assert_runs, load_address, machine, netboot, path, tiny, with_grub,
};

/// Gives `qemu` the test's folder `usb` as a FAT disk.
fn with_stick(qemu: Qemu) -> Qemu {
    let drive = format!("if=none,id=stick,format=raw,readonly=on,file=fat:{}", path("usb"));
    qemu.also("-drive", &drive).also("-device", "virtio-blk-pci,drive=stick,bootindex=0")
}

fn grub_on_uefi(command: &str) -> Qemu {
    tiny().bake();
    sh(&format!(
        "mkdir -p usb/EFI/BOOT; mv appliance.img usb
        printf '%s\\n' 'search --file --set /appliance.img' '{command} /appliance.img' boot >grub.cfg
        grub-mkimage -O x86_64-efi -p / -c grub.cfg -o usb/EFI/BOOT/BOOTX64.EFI \
            part_msdos fat search linux linuxefi boot efi_gop"
    ));
    with_stick(machine().uefi(""))
}

#[test]
fn grub_on_bios() {
    tiny().bake();
    let qemu = with_grub(machine(), "appliance.img", "linux /appliance.img");
    assert_boots(qemu, &["boot: GRUB on BIOS", "VGA text 80x25"]);
}

#[test]
fn grub_on_uefi_by_the_32_bit_entry() {
    assert_boots(grub_on_uefi("linux"), &["boot: GRUB on UEFI", "framebuffer"]);
}

#[test]
#[ignore = "slow"]
fn grub_on_uefi_by_the_handover_entry() {
    let machine = assert_boots(grub_on_uefi("linuxefi"), &["UEFI", "framebuffer"]);
    assert!(machine.lines().iter().any(|line| line == "hardtack: starting"));
}

/// The host writes nothing below its code, where UEFI keeps the headers and may forbid it.
#[test]
fn a_uefi_disk() {
    let image = fs::read(tiny().set_host("when_all_stopped", "'halt'").bake()).unwrap();
    sh("mkdir -p usb/EFI/BOOT; mv appliance.img usb/EFI/BOOT/BOOTX64.EFI");
    let mut machine = with_stick(machine().uefi("")).boot();
    assert_runs(&mut machine, &["boot: UEFI"]);
    let headers = load_address(&machine) - 0x1_0000;
    machine.monitor(&format!("pmemsave {headers:#x} 64 \"{}\"", path("headers")));
    assert_eq!(fs::read(path("headers")).unwrap(), image[..64]);
}

/// OVMF's snakeoil build trusts a key that is published with it.
fn secure_boot(prepare: &str) -> Qemu {
    tiny().bake();
    sh(&format!(
        "mkdir -p usb/EFI/BOOT; keys=/usr/share/ovmf/PkKek-1-snakeoil
        openssl rsa -in $keys.key -passin pass:snakeoil -out db.key
        sbsign --key db.key --cert $keys.pem --output usb/EFI/BOOT/BOOTX64.EFI appliance.img 2>warnings
        ! grep -i warning warnings >&2 && {prepare}"
    ));
    let qemu = machine().uefi(".snakeoil").set("-machine", "q35,smm=on");
    with_stick(qemu.set("-global", "driver=cfi.pflash01,property=secure,value=on"))
}

#[test]
fn a_signed_image_on_a_uefi_disk_with_secure_boot_on() {
    assert_boots(secure_boot("true"), &["boot: UEFI"]);
    let signed = folder().join("usb/EFI/BOOT/BOOTX64.EFI");
    assert_boots(machine().file("-kernel", &signed), &["boot: QEMU on BIOS"]);
}

#[test]
#[ignore = "slow"]
fn the_signature_covers_the_payload() {
    let change = "printf x | dd of=usb/EFI/BOOT/BOOTX64.EFI bs=1 conv=notrunc status=none \
                  seek=$(($(stat -c %s appliance.img) - 1))";
    let mut machine = secure_boot(change).boot();
    machine.expect_bytes("Access Denied");
    assert!(!machine.lines().iter().any(|line| line.contains("hardtack")));
}

/// Firmware that enforces W^X maps each section as its flags say, before relocation.
#[test]
fn the_pe_sections_are_code_or_data_and_relocation_writes_only_data() {
    const EXECUTE: usize = 1 << 29;
    const WRITE: usize = 1 << 31;
    let image = fs::read(tiny().bake()).unwrap();
    let word = |at: usize| u32::from_le_bytes(*image[at..].first_chunk().unwrap()) as usize;
    let [code, data] = [0xf8, 0x120].map(|at| [12, 8, 20, 16, 36].map(|field| word(at + field)));
    let [_, _, _, _, flags] = code;
    assert_eq!([flags, data[4]].map(|flags| flags & (EXECUTE | WRITE)), [EXECUTE, WRITE]);
    assert_eq!(
        [code[0] + code[1], code[2] + code[3], data[2] + data[3]],
        [data[0], data[2], image.len()]
    );
    assert_eq!((code[0] | data[0]) % word(0x78), 0, "the sections are aligned");

    let host = hardtack_bake::HostSource::Stock.build().unwrap();
    let elf = object::File::parse(host.elf()).unwrap();
    let mut places = elf.dynamic_relocations().unwrap().map(|(at, _)| at);
    assert!(!places.any(|at| (code[0] as u64..data[0] as u64).contains(&at)));
}

#[test]
#[ignore = "slow"]
fn the_small_kernel_on_uefi() {
    let image = tiny().bake();
    netboot(&[]);
    let qemu = machine().uefi("").set("-kernel", &path("tftp/appliance.kernel"));
    assert_boots(qemu.file("-initrd", &image), &["UEFI", "payload in the initrd"]);
}

#[test]
fn the_small_kernel_says_what_is_wrong_with_its_initrd() {
    tiny().bake();
    netboot(&[]);
    sh("head -c -5000 appliance.img >short");
    for (initrd, words) in [
        (None, "has no initrd"),
        (Some("module"), "is not the image"),
        (Some("short"), "truncated"),
    ] {
        let qemu = machine().set("-kernel", &path("tftp/appliance.kernel"));
        let qemu = initrd.into_iter().fold(qemu, |qemu, initrd| qemu.set("-initrd", &path(initrd)));
        let line = qemu.boot().expect("hardtack: fatal: ");
        assert!(line.contains(words), "{line}");
    }
}
