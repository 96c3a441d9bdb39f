//! Disk images: formats, holes and overlays.

use hardtack_manifest::CHUNK;
use hardtack_types::{GIB, MIB};

use crate::support::{TestDir, noise, unpack};

fn with_disks(disks: &str) -> String {
    format!("[guests.web]\nkernel = 'vmlinuz'\ndisks = {disks}")
}

/// An ISO 9660 image's system area and primary volume descriptor, for 20 blocks.
fn iso() -> Vec<u8> {
    let mut iso = vec![0; 20 * 2048];
    iso[0x8000..][..7].copy_from_slice(b"\x01CD001\x01");
    (iso[0x8050], iso[0x8081]) = (20, 8);
    iso
}

#[test]
fn every_format_gives_its_sectors() {
    let folder = TestDir::new();
    // Long enough for several rounds of packing, and not a whole number of sectors.
    let mut raw = [noise(70 * CHUNK + 1), vec![0; 3 * CHUNK], b"text".repeat(CHUNK + 1)].concat();
    folder.write("raw.qcow2", &raw);
    folder.write("cd", iso());
    folder.sh("qemu-img convert -f raw -O qcow2 -c raw.qcow2 ./nbd:compressed.raw
               qemu-img convert -f raw -O qcow2 -o compat=0.10 raw.qcow2 old");
    let image = folder.bake(with_disks("['raw.qcow2', 'nbd:compressed.raw', 'old', 'cd']"));
    let disks = image.payload().guest(0).unwrap().disks;
    raw.resize(raw.len().next_multiple_of(512), 0);
    assert!(unpack(&image, disks[0].section) == raw && disks[0].len == raw.len() as u64);
    assert_eq!([disks[1], disks[2]], [disks[0]; 2], "the same sectors are stored once");
    assert_eq!(unpack(&image, disks[3].section), iso());
}

#[test]
fn other_hypervisors_disks_and_compressed_ones_give_the_same_sectors() {
    let folder = TestDir::new();
    folder.write(
        "raw",
        [noise(3 * CHUNK), vec![0; 5 * CHUNK], noise(512), vec![0; 0x7_fe00]].concat(),
    );
    folder.sh("qemu-img convert -O vmdk raw a; qemu-img convert -O vhdx raw b
               qemu-img convert -O vmdk -o subformat=streamOptimized raw c
               xz -0 <raw >d; gzip <a >e; qemu-img convert -c -O qcow2 raw q; zstd <q >f");
    let image = folder.bake(with_disks("['raw', 'a', 'b', 'c', 'd', 'e', 'f', 'f']"));
    let disks = image.payload().guest(0).unwrap().disks;
    assert!(unpack(&image, disks[0].section) == folder.read("raw"));
    assert_eq!(disks[..], [disks[0]; 8]);
}

#[test]
fn holes_cost_nothing() {
    let folder = TestDir::new();
    folder.sh("truncate -s 1T raw; printf data | dd of=raw bs=1G seek=700 conv=notrunc
               qemu-img convert -f raw -O qcow2 raw qcow2; head -c 8M /dev/zero >zeros");
    let bare = folder.bake(with_disks("[]")).bytes().len();
    let image = folder.bake(with_disks("['raw', 'qcow2', 'zeros']"));
    assert_eq!(image.bytes().len(), bare + 2 * 4096);
    let disk = image.payload().guest(0).unwrap().disks[1];
    let section = image.payload().section(disk.section).unwrap();
    assert_eq!(section.len(), 1024 * GIB);
    assert_eq!(Vec::from_iter(section.present()), [700 * GIB / CHUNK as u64]);
}

#[test]
fn an_overlay_is_no_larger_than_its_disk() {
    let folder = TestDir::new();
    folder.sh("truncate -s 1G large; truncate -s 3M small");
    let image = folder.bake(with_disks(
        "['large', 'small', { image = 'large', overlay = '300M' },
          { image = 'small', overlay = '1G' }, { image = 'large', read_only = true }]",
    ));
    let disks = image.payload().guest(0).unwrap().disks;
    let found = Vec::from_iter(disks.iter().map(|disk| (disk.overlay / MIB, disk.read_only)));
    assert_eq!(found, [(256, false), (3, false), (300, false), (3, false), (0, true)]);
}

#[test]
fn other_formats_are_refused_by_name() {
    let folder = TestDir::new();
    for format in ["vpc", "vpc -o subformat=fixed", "vdi", "qed", "qcow", "parallels"] {
        folder.sh(&format!("qemu-img create -f {format} disk 1M"));
        let name = format.split(' ').next().unwrap();
        let (cause, remedy) = (format!("in the {name} format"), format!("convert -f {name} "));
        folder.refuses_keys("disks = ['disk']", &cause, &remedy);
    }
    for (make, cause, remedy) in [
        ("gzip <vmlinuz >disk", "a bzImage kernel", "name a disk image"),
        ("gzip <vmlinuz | gzip >disk", "compressed with gzip", "unpack it"),
        ("xz -F lzma <vmlinuz >disk", "compressed with lzma", "unpack it"),
        ("qemu-img create -f vmdk -o subformat=monolithicFlat disk 1M", "descriptor", "convert"),
        ("tar cf disk vmlinuz", "a tar archive", "name a disk image"),
        ("cp vmlinuz disk", "a bzImage kernel", "name a disk image"),
        ("echo '<!DOCTYPE html>' >disk", "a web page", "name a disk image"),
        (": >disk", "an empty file", "truncate"),
    ] {
        folder.sh(make);
        folder.refuses_keys("disks = ['disk']", cause, remedy);
    }
}

#[test]
fn a_disk_must_be_whole_and_in_one_file() {
    let folder = TestDir::new();
    folder.write("raw", noise(16 * CHUNK));
    folder.write("cd", iso());
    let create = "qemu-img create -f qcow2";
    for (make, cause, remedy) in [
        (format!("{create} -b raw -F raw disk"), "has a backing file", "qemu-img convert"),
        (format!("{create} -o data_file=data disk 1M"), "external data file", "qemu-img convert"),
        (
            format!("{create} disk 1M; printf '\\1' | dd of=disk bs=1 seek=35 conv=notrunc"),
            "encrypted",
            "plain copy",
        ),
        (format!("{create} disk 17T"), "a disk of 17T", "up to 16T"),
        (
            "qemu-img convert -O qcow2 raw disk; truncate -s -200K disk".into(),
            "qemu-img check failed",
            "copy it again",
        ),
        (
            "qemu-img convert -O qcow2 raw disk; truncate -s -1K disk".into(),
            "is truncated",
            "again",
        ),
        ("xz -0 <raw | head -c -9 >disk".into(), "xz cannot unpack", "download it again"),
        ("gzip <raw | head -c -9 >disk".into(), "gzip cannot unpack", "download it again"),
        ("zstd <raw | head -c -9 >disk".into(), "zstd cannot unpack", "download it again"),
        (
            "qemu-img convert -O vmdk raw base; qemu-img create -f vmdk -b base -F vmdk disk".into(),
            "has a backing file",
            "convert -f vmdk",
        ),
        ("qemu-img convert -O vmdk raw disk; truncate -s -1K disk".into(), "is truncated", "again"),
        (
            "qemu-img convert -O vmdk -o subformat=streamOptimized raw disk; truncate -s -200K disk"
                .into(),
            "qemu-img check failed",
            "again",
        ),
        ("qemu-img convert -O vhdx -o block_size=1M raw disk; truncate -s -9K disk".into(), "qemu-img", "again"),
        ("head -c 38912 cd >disk".into(), "is truncated", "download it again"),
    ] {
        folder.sh(&make);
        folder.refuses_keys("disks = ['disk']", cause, remedy);
    }
}

#[test]
fn a_signature_after_a_compressed_disk_is_left_out() {
    let folder = TestDir::new();
    folder.write("raw", noise(1 << 16));
    let text = with_disks("'signed'");
    for tool in ["gzip", "xz", "zstd", "bzip2"] {
        folder.sh(&format!("{tool} <raw >signed; echo '# fake certificate' >>signed"));
        folder.warns(&text, 3, "bytes after the end", "signature");
        folder.sh("printf FWx0............ >>signed");
        assert_eq!(folder.warnings(&text), [""; 0]);
        let image = folder.bake(&text);
        assert!(
            unpack(&image, image.payload().guest(0).unwrap().disks[0].section)
                == folder.read("raw")
        );
    }
}

#[test]
fn a_raw_disk_that_is_cut_short_is_refused_though_its_kernel_is_named() {
    let folder = TestDir::new();
    for make in [
        "/sbin/mke2fs -q disk 8M",
        "mformat -C -T 16384 -i disk",
        "truncate -s 8M disk; echo , | /sbin/sfdisk -q disk",
        "truncate -s 8M disk; echo ,1M | /sbin/sfdisk -qX gpt disk",
    ] {
        folder.sh(&format!("rm -f disk; {make}"));
        assert_eq!(folder.warnings(&with_disks("'disk'")), [""; 0], "{make}");
        folder.sh("truncate -s 5M disk");
        folder.refuses(with_disks("'disk'"), 3, "is truncated", "again");
    }
}
