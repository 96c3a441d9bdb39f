//! When the builder chooses firmware by itself, and what it says of disks that nothing boots.

use hardtack_system_tests::{BUSYBOX, products, sh};

use crate::mistakes::load;

/// Disks with nothing that the builder can boot, and one with a kernel as well as loaders.
fn make_disks() {
    sh(&format!(
        r#"mkdir -p root/EFI/BOOT; echo program >root/EFI/BOOT/BOOTX64.EFI
        truncate -s 20M blank uefi bios
        for disk in uefi bios; do echo 'size=18M' | sfdisk -q $disk; done
        mformat -i uefi@@1M -T 36864; mcopy -s -i uefi@@1M root/EFI ::
        cp uefi both
        for disk in bios both; do printf '\353\376' | dd of=$disk conv=notrunc; done
        cp both direct; mcopy -i direct@@1M '{}/kernel' ::vmlinuz
        mformat -C -f 1440 -i fat
        head -c 2048 /dev/zero >root/boot; xorriso -as mkisofs -b boot -no-emul-boot -o iso root"#,
        products(BUSYBOX).display()
    ));
}

/// The firmware that a guest with these `keys` gets, and the warnings.
fn outcome(keys: &str) -> (String, String) {
    let appliance = load(keys).expect(keys);
    let firmware = appliance.boot_info().next().unwrap().firmware.clone().unwrap_or_default();
    let warnings = appliance.warnings().iter().map(|it| format!("{it}; {}\n", it.remedy()));
    (firmware.rsplit('/').next().unwrap().into(), warnings.collect())
}

#[test]
fn a_disk_with_only_a_loader_gets_the_firmware_for_that() {
    make_disks();
    for (keys, expected) in [
        ("disks = 'uefi'", "uefi"),
        ("disks = 'bios'", "bios"),
        ("disks = 'both'", "uefi"),
        ("disks = 'both'\nmemory = '64M'", "bios"),
        ("disks = ['blank', 'iso']", "bios"),
        ("disks = { partition = 'system' }", "uefi"),
    ] {
        let (firmware, warnings) = outcome(keys);
        assert_eq!((&*firmware, warnings.lines().count()), (expected, 1), "{keys}: {warnings}");
        assert!(warnings.contains(&format!("app will boot by firmware = \"{expected}\", as ")));
        assert_eq!(outcome(&format!("{keys}\nfirmware = '{expected}'")), (firmware, "".into()));
    }
    assert!(outcome("disks = 'uefi'\ncmdline = 'quiet'").1.contains("will not get its `cmdline`"));
    assert_eq!(outcome("disks = 'direct'\ncmdline = 'root=/dev/vda1'").0, "");
}

#[test]
fn a_disk_that_nothing_boots_is_named() {
    make_disks();
    for keys in [
        "disks = 'blank'",
        "disks = 'fat'",
        "disks = 'uefi'\ninitrd = 'blank'",
        "disks = { partition = 'system' }\ncmdline = 'quiet'",
    ] {
        let error = load(keys).err().expect(keys);
        assert!(error.to_string().contains("app has no `kernel`"), "{keys}: {error}");
    }
    for (keys, words) in [
        ("disks = 'blank'\nfirmware = 'uefi'", "BOOTX64.EFI on a FAT volume; use a bootable"),
        ("disks = 'uefi'\nfirmware = 'bios'", "El Torito's; write firmware = \"uefi\""),
        ("disks = 'iso'\nfirmware = 'uefi'", "write firmware = \"bios\""),
    ] {
        let (_, warnings) = outcome(keys);
        assert!(warnings.contains("nothing to boot") && warnings.contains(words), "{warnings}");
    }
}
