//! Disks that are laid out as distributions' are, and made from Debian's packages.

use std::fs;

use hardtack_system_tests::{Appliance, Machine, folder, products, sh};

use crate::grub::check_machine;

/// The root partition's type for x86-64, in the Discoverable Partitions Specification.
const ROOT_TYPE: &str = "4f68bce3-e8cd-4db1-96e7-fbcaf984b709";

/// Links `parts` to the recipe's products, and fills the folder `boot` as a /boot with GRUB's menu.
fn prepare() {
    sh(&format!(
        "ln -s '{}' parts; mkdir -p boot/grub esp/EFI/BOOT; cp parts/{{kernel,initrd}} boot
        printf '%s\\n' 'probe --set=fs --fs $root' 'set timeout=0' 'menuentry Linux {{' \
            'linux /kernel console=ttyS0 quiet boot_fs=$fs' 'initrd /initrd' }} >boot/grub/grub.cfg",
        products("ci/system/guests/loaders.toml").display()
    ));
}

/// Makes `disk`: an EFI system partition with the folder `esp`, and the file `volume` as a partition
/// of the type `kind`.
fn make_gpt_disk(kind: &str) {
    sh(&format!(
        "mformat -C -F -T $((64 * 2048)) -i fat ::; mcopy -s -i fat esp/* ::
        truncate -s 1M gap; cat gap fat volume gap | cp --sparse=always /dev/stdin disk
        printf '%s\\n' 'label: gpt' 1M,64M,uefi 65M,$(($(stat -c %s volume) / 512)),{kind} | sfdisk disk"
    ));
}

/// Puts shim and GRUB in `esp` as a cloud image has them. The disk's default loader is shim, whose
/// fallback makes the boot entry that BOOTX64.CSV describes, and starts that.
fn add_shim_and_grub() {
    sh("mkdir esp/EFI/debian; cp parts/{shimx64.efi,grubx64.efi,BOOTX64.CSV} esp/EFI/debian
        cp parts/shimx64.efi esp/EFI/BOOT/BOOTX64.EFI; cp parts/fbx64.efi esp/EFI/BOOT
        printf '%s\\n' 'search --set=root --label boot' 'configfile /grub/grub.cfg' >esp/EFI/debian/grub.cfg");
}

fn appliance() -> Appliance {
    Appliance::with_guest("linux").unset("source").unset("cmdline").set("disks", "'disk'")
}

/// Boots `disk` with no `firmware`, and checks that the builder warns that it chose that one.
fn boot_by_fallback(firmware: &str) -> Machine {
    let qemu = appliance().qemu();
    let appliance = hardtack_bake::Appliance::load(&folder().join("appliance.toml"), &[]).unwrap();
    let [warning] = appliance.warnings() else { panic!("{:?}", appliance.warnings()) };
    let words = format!("linux will boot by firmware = \"{firmware}\"");
    assert!(warning.to_string().contains(&words), "{warning}");
    let mut machine = qemu.heavy().boot();
    check_machine(&mut machine, firmware, "1");
    machine
}

/// The file system that GRUB loaded the kernel from.
fn boot_fs(machine: &mut Machine) -> String {
    machine.guest("linux").run("sed 's/.*boot_fs=//' /proc/cmdline")
}

#[test]
#[ignore = "slow"]
fn shim_starts_grub() {
    prepare();
    add_shim_and_grub();
    sh("mke2fs -q -t ext4 -L boot -d boot volume 64M");
    make_gpt_disk("linux");
    let mut machine = appliance().set("firmware", "'uefi'").qemu().heavy().boot();
    check_machine(&mut machine, "uefi", "1");
    // shim hands the kernel this table.
    machine.guest("linux").run("test -s /sys/firmware/efi/mok-variables/MokListRT");
}

#[test]
#[ignore = "slow"]
fn systemd_boot_starts_a_uki_that_finds_its_root_by_type() {
    prepare();
    sh("cp parts/systemd-bootx64.efi esp/EFI/BOOT/BOOTX64.EFI; install -D -t esp/EFI/Linux parts/uki.efi
        fakeroot mke2fs -q -t ext4 -d parts/root volume 32M");
    make_gpt_disk(ROOT_TYPE);
    let appliance = appliance().set("firmware", "'uefi'").set("memory", "'512M'");
    let mut machine = appliance.qemu().heavy().boot();
    check_machine(&mut machine, "uefi", "1");
    let mut guest = machine.guest("linux");
    assert!(!guest.run("cat /proc/cmdline").contains("root="));
    assert_eq!(guest.run("awk '$2 == \"/\" { print $1, $3 }' /proc/mounts"), "/dev/vda2 ext4");
    let loader = guest.run("cat /sys/firmware/efi/efivars/LoaderInfo-* | tr -cd ' -~'");
    assert!(loader.starts_with("systemd-boot "), "{loader}");
}

#[test]
#[ignore = "slow"]
fn a_disk_with_boot_on_xfs_gets_uefi() {
    /// The folder `boot`, as a prototype file of mkfs.xfs(8).
    const PROTOTYPE: &str = "none\n0 0\nd--755 0 0
        kernel ---644 0 0 boot/kernel
        initrd ---644 0 0 boot/initrd
        grub d--755 0 0
            grub.cfg ---644 0 0 boot/grub/grub.cfg
        $\n$\n";
    prepare();
    add_shim_and_grub();
    fs::write(folder().join("prototype"), PROTOTYPE).unwrap();
    sh("truncate -s 300M volume; mkfs.xfs -L boot -p prototype volume");
    make_gpt_disk("linux");
    assert_eq!(boot_fs(&mut boot_by_fallback("uefi")), "xfs");
}

#[test]
#[ignore = "slow"]
fn a_disk_with_boot_on_btrfs_and_an_mbr_gets_a_bios() {
    prepare();
    // GRUB's first sector loads the rest of it from the sectors that follow.
    sh("truncate -s 128M volume; mkfs.btrfs --rootdir boot volume
        grub-mkimage -O i386-pc -p '(,msdos1)/grub' -o core.img biosdisk part_msdos btrfs normal probe linux
        cat /usr/lib/grub/i386-pc/boot.img core.img >gap; truncate -s 1M gap
        dd if=/dev/zero of=gap bs=1 seek=440 count=70 conv=notrunc
        cat gap volume | cp --sparse=always /dev/stdin disk; echo '1M,,linux,*' | sfdisk --wipe never disk");
    assert_eq!(boot_fs(&mut boot_by_fallback("bios")), "btrfs");
}
