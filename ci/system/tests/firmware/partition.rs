//! A UEFI guest on the machine's own disk: what it changes there outlasts a power cut.

use hardtack_system_tests::{Appliance, BUSYBOX, Machine, folder, products, sh};

use crate::grub::{appliance, check_machine};

/// BusyBox with `efibootmgr`, and drivers for FAT and CD-ROMs.
pub const TOOLS: &str = "ci/system/guests/busybox-efi.toml";

/// Makes `disk`, whose EFI system partition boots the guest of `recipe`, and the machine's blank
/// `drive`. The loader in `\EFI\other` adds an option.
fn make_disks(recipe: &str) -> Appliance {
    sh(&format!(
        r#"mkdir -p root/EFI/{{BOOT,other}}; cp '{}'/{{kernel,initrd}} root
        for name in BOOT other; do
            grub-mkimage -O x86_64-efi -p /EFI/$name -o root/EFI/$name/BOOTX64.EFI part_gpt fat normal linux
            printf '%s\n' "linux /kernel console=ttyS0 quiet by=$name" 'initrd /initrd' boot >root/EFI/$name/grub.cfg
        done
        truncate -s 66M disk; echo 'size=64M, type=uefi' | sfdisk -qX gpt disk
        mformat -i disk@@1M -T 131072; mcopy -s -i disk@@1M root/* ::
        truncate -s 80M drive
        printf '%s\n' 'size=70M, name=system' 'size=2M, name=variables' | sfdisk -qX gpt drive"#,
        products(recipe).display()
    ));
    (appliance("uefi").set("disks", "{ partition = 'system', image = 'disk' }"))
        .set("uefi_variables", "{ partition = 'variables' }")
}

fn power_on(appliance: &Appliance) -> Machine {
    let drive =
        format!("if=virtio,format=raw,cache.no-flush=on,file={}", folder().join("drive").display());
    appliance.qemu().also("-drive", &drive).boot()
}

#[test]
fn uefi_boots_linux_from_a_partition_and_saves_its_variables() {
    let mut machine = power_on(&make_disks(BUSYBOX));
    check_machine(&mut machine, "uefi", "1");
    machine.guest("linux").send("poweroff -f");
    machine.expect("hardtack: linux stopped: power-off");
    sh("dd if=drive of=saved bs=1M skip=71 count=2; strings -e l saved | grep BootOrder");
}

#[test]
#[ignore = "slow"]
fn a_newer_kernel_and_a_boot_entry_outlast_a_restart_and_a_power_cut() {
    let newer = products("ci/system/guests/busybox-6.18.toml");
    let appliance =
        (make_disks(TOOLS)).set("disks", "[{ partition = 'system', image = 'disk' }, 'update']");
    sh(&format!("mformat -C -T 65536 -i update; mcopy -i update '{}'/* ::", newer.display()));
    let booted = |machine: &mut Machine| {
        machine
            .guest("linux")
            .run("echo $(uname -r | cut -d . -f 1,2) $(grep -o 'by=.*' /proc/cmdline)")
    };

    let mut machine = power_on(&appliance);
    assert_eq!(booted(&mut machine), "6.12 by=BOOT");
    let mut guest = machine.guest("linux");
    guest.run("mount /dev/vda1 /mnt && mount /dev/vdb /tmp && cp /tmp/* /mnt && umount /mnt");
    guest.run("mount -t efivarfs none /sys/firmware/efi/efivars");
    guest.run(
        r"efibootmgr --create --disk /dev/vda --label Other --loader '\EFI\other\BOOTX64.EFI'",
    );
    guest.send("reboot -f");
    machine.expect("hardtack: linux restarted");
    assert_eq!(booted(&mut machine), "6.18 by=other");

    drop(machine);
    assert_eq!(booted(&mut power_on(&appliance)), "6.18 by=other");
}

#[test]
#[ignore = "slow"]
fn a_partition_with_other_data_is_not_taken_for_variables() {
    let appliance = make_disks(BUSYBOX);
    let checksum = "dd if=drive bs=1M skip=71 count=2 | md5sum";
    let before = sh(&format!("mke2fs -qF -E offset=$((71 << 20)) drive 2M; {checksum}"));
    let mut machine = power_on(&appliance);
    machine.expect_bytes("it has data that is not UEFI variables");
    machine.expect("hardtack: linux stopped: it cannot start without its disks");
    assert_eq!(sh(checksum), before);
}
