//! An ISO that has only El Torito images, and so boots from nothing but a CD-ROM drive.

use hardtack_system_tests::{BUSYBOX, Machine, products, sh};

use crate::grub::{appliance, check_machine};
use crate::partition::TOOLS;

/// Makes `disk`, which boots the guest of `recipe`.
fn boot(firmware: &str, recipe: &str) -> Machine {
    sh(&format!(
        "mkdir -p root/boot/grub efi/boot; cp '{}'/{{kernel,initrd}} root
        printf '%s\\n' 'linux /kernel console=ttyS0 quiet' 'initrd /initrd' boot >root/boot/grub/grub.cfg
        grub-mkimage -O i386-pc-eltorito -p /boot/grub -o root/bios.img biosdisk iso9660 normal linux
        grub-mkimage -O x86_64-efi -p /boot/grub -o efi/boot/bootx64.efi iso9660 normal linux
        mformat -C -f 1440 -i root/efi.img; mcopy -s -i root/efi.img efi ::
        xorriso -as mkisofs -R -b bios.img -no-emul-boot -boot-load-size 4 -boot-info-table \
            -eltorito-alt-boot -e efi.img -no-emul-boot -o disk root
        cmp -n 32K disk /dev/zero",
        products(recipe).display()
    ));
    let mut machine = appliance(firmware).boot();
    check_machine(&mut machine, firmware, "1");
    machine
}

#[test]
fn a_bios_boots_linux_from_a_disc() {
    let mut machine = boot("bios", BUSYBOX);
    machine.guest("linux").send("poweroff -f");
    machine.expect("hardtack: linux stopped: power-off");
}

#[test]
#[ignore = "slow"]
fn uefi_boots_linux_from_a_disc_which_that_can_mount() {
    let mut machine = boot("uefi", TOOLS);
    let mut guest = machine.guest("linux");
    guest.run("until test -e /dev/sr0; do sleep 1; done; mount -r /dev/sr0 /mnt");
    assert_eq!(guest.run("md5sum </mnt/kernel"), sh("md5sum <root/kernel").trim());
    assert_eq!(guest.run("dmesg | grep -iE '(scsi|sr0).*(error|fail)' || true"), "");
}
