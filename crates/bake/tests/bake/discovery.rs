//! Guests with no `kernel`: what is found on their disks boots as if it had been named.

use crate::support::Folder;

const EXT4: &str = "rm -f disk; /sbin/mke2fs -q -t ext4 -d root disk 4M";
const FAT: &str = "rm -f disk; mformat -C -T 4096 -i disk; mcopy -s -i disk root/* ::";
const ISO: &str = "rm -f disk; xorriso -as mkisofs -R -o disk root";

/// Puts the kernel and initrd in the folder `boot` of a fresh `root`, beside an older pair.
fn install(folder: &Folder, boot: &str) {
    folder.sh(&format!(
        "rm -rf root; mkdir -p root/{boot}; cp vmlinuz root/{boot}/vmlinuz-6.12.0-Cloud
         cp initrd root/{boot}/initrd.img-6.12.0-Cloud
         echo old | tee root/{boot}/vmlinuz-6.9.0 >root/{boot}/initrd.img-6.9.0"
    ));
}

fn put(folder: &Folder, path: &str, text: &str) {
    folder.sh(&format!("mkdir -p \"$(dirname root/{path})\""));
    folder.write(&format!("root/{path}"), text);
}

#[track_caller]
fn assert_boots(folder: &Folder, disks: &str, options: &str) {
    let bake = |keys: String| folder.bake(format!("[guests.web]\ndisks = {disks}\n{keys}"));
    let named = bake(format!("kernel = 'vmlinuz'\ninitrd = 'initrd'\ncmdline = '{options} own'"));
    assert!(bake("cmdline = 'own'".into()).bytes() == named.bytes());
}

#[test]
fn each_menu_is_followed_on_each_file_system() {
    let folder = Folder::new();
    let (kernel, initrd) = ("vmlinuz-6.12.0-Cloud", "initrd.img-6.12.0-Cloud");
    let options = "root=LABEL=a console=tty0 ro";
    let grub = format!("menuentry a {{\nlinux /boot/{kernel} {options}\ninitrd /boot/{initrd}\n}}");
    let bls = format!("linux /{kernel}\ninitrd /{initrd}\noptions {options}");
    let syslinux = format!("LABEL a\nLINUX {kernel}\nINITRD {initrd}\nAPPEND {options}");
    for (path, text) in
        [("grub/grub.cfg", grub), ("loader/entries/a-6.12.conf", bls), ("extlinux.conf", syslinux)]
    {
        install(&folder, "boot");
        put(&folder, &format!("boot/{path}"), &text);
        if path.starts_with("loader") {
            put(&folder, "boot/loader/entries/a-6.9.conf", "linux /vmlinuz-6.9.0");
            put(&folder, "boot/loader/entries/a-7-rescue.conf", "linux /vmlinuz-6.9.0");
        }
        for make in [EXT4, FAT, ISO] {
            folder.sh(make);
            assert_boots(&folder, "'disk'", "root=LABEL=a ro");
        }
    }
}

#[test]
fn a_unified_kernel_image_is_taken_apart() {
    let folder = Folder::new();
    folder.sh("mkdir -p root/EFI/Linux; printf 'root=/dev/vda2\\n\\0' >cmdline
        for part in linux:vmlinuz initrd:initrd cmdline:cmdline; do
            printf '.section .%s,\"a\"\\n.incbin \"%s\"\\n' ${part%:*} ${part#*:}
        done | as -o uki.o
        objcopy -O pe-x86-64 uki.o uki.obj; ld -m i386pep -s -e 0 uki.obj -o root/EFI/Linux/a.efi");
    folder.sh(FAT);
    assert_boots(&folder, "'disk'", "root=/dev/vda2");
}

/// A disk with a table, whose partitions 1 and 3 are the files `boot` and `system`.
fn partition(folder: &Folder, gpt_sector: Option<usize>) {
    let mut disk = vec![0; 1 << 20];
    let mut put = |at: usize, bytes: &[u8]| disk[at..][..bytes.len()].copy_from_slice(bytes);
    put(510, b"\x55\xaa");
    for (index, start, len) in [(0, 1 << 20, 4 << 20), (2, 5 << 20, 4 << 20)] {
        let number = |value: usize| value.to_le_bytes();
        if let Some(sector) = gpt_sector {
            put(sector, b"EFI PART");
            put(sector + 72, &[number(2), number(128 << 32 | 128)].concat());
            let extent = [start, start + len - 1].map(|at| number(at / sector)).concat();
            put(2 * sector + 128 * index, &[&[1; 32], &extent[..]].concat());
        } else {
            put(446 + 16 * index + 4, &[0x83]);
            put(446 + 16 * index + 8, &number((len / 512) << 32 | (start / 512)));
        }
    }
    folder.write("disk", [disk, folder.read("boot"), folder.read("system")].concat());
}

#[test]
fn without_a_menu_the_newest_kernel_gets_the_partition_that_has_etc() {
    let folder = Folder::new();
    install(&folder, ".");
    folder.sh(&format!("{EXT4}; mv disk boot; rm -r root; truncate -s 1M blank"));
    put(&folder, "etc/fstab", "");
    folder.sh(&format!("{EXT4}; mv disk system"));
    for table in [None, Some(512), Some(4096)] {
        partition(&folder, table);
        folder.sh("qemu-img convert -O qcow2 disk qcow2; zstd <qcow2 >download");
        assert_boots(&folder, "['blank', 'download']", "root=/dev/vdb3");
    }
}

#[test]
fn what_cannot_be_read_is_named() {
    let folder = Folder::new();
    let text = "[guests.web]\ndisks = 'disk'";
    folder
        .sh(&format!("mkdir root; {EXT4}; mv disk boot; echo XFSB >system; truncate -s 4M system"));
    partition(&folder, Some(512));
    let cause = "partition 1 of disk is ext, and has none; partition 3 of disk is XFS, which";
    folder.refuses(text, 1, cause, "add kernel");
    folder.sh("truncate -s 8M disk");
    folder.refuses(text, 2, "is truncated", "again");

    install(&folder, "boot");
    put(&folder, "boot/grub/grub.cfg", "linux /boot/vmlinuz-6.12.0-Cloud\ninitrd /boot/gone");
    folder.sh(ISO);
    folder.refuses(text, 2, "boots /boot/gone, which is on none", "`initrd` yourself");
}
