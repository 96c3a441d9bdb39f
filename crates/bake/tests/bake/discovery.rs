//! Guests with no `kernel`: what is found on their disks boots as if it had been named.

use crate::support::{EXT4, FAT, ISO, TestDir};

/// Puts the kernel and initrd in the folder `boot` of a fresh `root`, beside an older pair.
fn install(folder: &TestDir, boot: &str) {
    folder.sh(&format!(
        "rm -rf root; mkdir -p root/{boot}; cp vmlinuz root/{boot}/vmlinuz-6.12.0-Cloud
         cp initrd root/{boot}/initrd.img-6.12.0-Cloud
         echo old | tee root/{boot}/vmlinuz-6.9.0 >root/{boot}/initrd.img-6.9.0"
    ));
}

#[track_caller]
fn assert_boots(folder: &TestDir, disks: &str, options: &str) {
    let boot = |keys: String| folder.boot(&format!("disks = {disks}\n{keys}"));
    let named = boot(format!("kernel = 'vmlinuz'\ninitrd = 'initrd'\ncmdline = '{options} own'"));
    let found = boot("cmdline = 'own'".into());
    assert!(found.segments == named.segments);
}

#[test]
fn each_menu_is_followed_on_each_file_system() {
    let folder = TestDir::new();
    let (kernel, initrd) = ("vmlinuz-6.12.0-Cloud", "initrd.img-6.12.0-Cloud");
    let options = "root=LABEL=a console=tty0 ro";
    let grub = format!("menuentry a {{\nlinux /boot/{kernel} {options}\ninitrd /boot/{initrd}\n}}");
    let bls = format!("linux /{kernel}\ninitrd /{initrd}\noptions {options}");
    let syslinux = format!("LABEL a\nLINUX {kernel}\nINITRD {initrd}\nAPPEND {options}");
    for (path, text) in
        [("grub/grub.cfg", grub), ("loader/entries/a-6.12.conf", bls), ("extlinux.conf", syslinux)]
    {
        install(&folder, "boot");
        folder.put(&format!("boot/{path}"), &text);
        if path.starts_with("loader") {
            folder.put("boot/loader/entries/a-6.9.conf", "linux /vmlinuz-6.9.0");
            folder.put("boot/loader/entries/a-7-rescue.conf", "linux /vmlinuz-6.9.0");
        }
        for make in [EXT4, FAT, ISO] {
            folder.sh(make);
            assert_boots(&folder, "'disk'", "root=LABEL=a ro");
        }
    }
}

#[test]
fn a_unified_kernel_image_is_taken_apart() {
    let folder = TestDir::new();
    folder.uki("root/EFI/Linux/a.efi", "root=/dev/vda2");
    folder.sh(FAT);
    assert_boots(&folder, "'disk'", "root=/dev/vda2");

    let named = folder.boot("kernel = 'vmlinuz'\ninitrd = 'initrd'\ncmdline = 'root=/dev/vda2'");
    assert!(folder.boot("kernel = 'root/EFI/Linux/a.efi'").segments == named.segments);
}

#[test]
fn ext_is_read_however_it_was_made() {
    let folder = TestDir::new();
    install(&folder, "boot");
    folder
        .sh("mkdir root/etc; cd root/boot; seq 400 | xargs touch; ln -s vmlinuz-6.12.0-Cloud now");
    folder
        .put("boot/grub/grub.cfg", "linux /boot/now root=a\ninitrd /boot/initrd.img-6.12.0-Cloud");
    for options in [
        "-t ext2",
        "-t ext2 -r 0",
        "-t ext3 -b 4096",
        "-t ext4 -I 128",
        "-t ext4 -O meta_bg,^resize_inode -g 256 -N 2000",
        "-t ext4 -O inline_data",
        "-t ext4 -O bigalloc -C 16384",
        "-t ext4 -O 64bit,metadata_csum_seed,orphan_file,large_dir,ea_inode,casefold",
        "-t ext4 -O sparse_super2,^flex_bg,^64bit,^metadata_csum",
    ] {
        println!("{options}");
        folder.sh(&format!("rm -f disk; /sbin/mke2fs -q {options} -d root disk 16M"));
        folder.sh("/sbin/e2fsck -fyD disk || [ $? = 1 ]");
        assert_boots(&folder, "'disk'", "root=a");
    }
}

#[test]
fn a_hybrid_iso_may_have_its_kernel_in_its_esp() {
    let folder = TestDir::new();
    install(&folder, "arch");
    let entry = "linux /arch/vmlinuz-6.12.0-Cloud\ninitrd /arch/initrd.img-6.12.0-Cloud\noptions a";
    folder.put("loader/entries/live.conf", entry);
    folder.sh(&format!("{FAT}; mv disk esp; rm -r root; mkdir root; touch root/a"));
    for how in ["-append_partition 2 0xef esp", "-e esp -no-emul-boot esp"] {
        folder.sh(&format!("rm -f disk; xorriso -as mkisofs -R -o disk root {how}"));
        assert_boots(&folder, "'disk'", "a");
    }
}

/// A disk with a table, whose partitions 1 and 3 are the files `boot` and `system`.
fn partition(folder: &TestDir, gpt_sector: Option<usize>) {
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
    let folder = TestDir::new();
    install(&folder, ".");
    folder.sh(&format!("{EXT4}; mv disk boot; rm -r root; truncate -s 1M blank"));
    folder.put("etc/fstab", "");
    folder.sh(&format!("{EXT4}; mv disk system"));
    for table in [None, Some(512), Some(4096)] {
        partition(&folder, table);
        folder.sh("qemu-img convert -O qcow2 disk qcow2; zstd <qcow2 >download");
        assert_boots(&folder, "['blank', 'download']", "root=/dev/vdb3");
    }
}

#[test]
fn what_cannot_be_read_is_named() {
    let folder = TestDir::new();
    let text = "[guests.web]\ndisks = 'disk'";
    folder
        .sh(&format!("mkdir root; {EXT4}; mv disk boot; echo XFSB >system; truncate -s 4M system"));
    partition(&folder, Some(512));
    let cause = "partition 1 of disk is ext, and has none; partition 3 of disk is XFS, which";
    folder.refuses(text, 1, cause, "add kernel");
    folder.sh("truncate -s 8M disk");
    folder.refuses(text, 2, "is truncated", "again");

    install(&folder, "boot");
    folder.put("boot/grub/grub.cfg", "linux /boot/vmlinuz-6.12.0-Cloud\ninitrd /boot/gone");
    folder.sh(ISO);
    folder.refuses(text, 2, "boots /boot/gone, which is on none", "`initrd` yourself");
}
