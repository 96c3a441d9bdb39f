//! A disk with a GPT, behind each controller.

use std::fs;

use hardtack_system_tests::{Qemu, folder, sh};

/// QEMU's devices, each with its sector size.
pub const NVME: (&str, u32) = ("nvme,logical_block_size=4096,physical_block_size=4096", 4096);
pub const AHCI: (&str, u32) = ("ide-hd,bus=ide.0", 512);
pub const VIRTIO: (&str, u32) = ("virtio-blk-pci", 512);

pub const UUID: &str = "0FC63DAF-1111-4772-8E79-3D69D8477DE4";
const MIB: usize = 1 << 20;

/// Makes `disk.raw`, of noise but for the blank partition `data`, from 2 to 34 MiB.
pub fn make_disk(sector: u32) -> Vec<u8> {
    let per_mib = (1 << 20) / sector;
    let [one, two, last] = [1, 2, 34].map(|mib| mib * per_mib);
    sh(&format!(
        "head -c 36M /dev/urandom >disk.raw; dd if=/dev/zero of=disk.raw bs=1M seek=2 count=32 conv=notrunc
        printf '%s\\n' g n 1 {one} {} n 2 {two} {} n 3 {last} {} \
            x n 1 before n 2 data n 3 after u 3 {UUID} r w | /sbin/fdisk -b {sector} disk.raw",
        two - 1,
        last - 1,
        last + per_mib - 1,
    ));
    outside()
}

/// Every byte that is not in `data`.
pub fn outside() -> Vec<u8> {
    let disk = fs::read(folder().join("disk.raw")).unwrap();
    [&disk[..2 * MIB], &disk[34 * MIB..]].concat()
}

/// `driver` goes before the file's name.
pub fn attach(qemu: Qemu, (device, _): (&str, u32), driver: &str) -> Qemu {
    let file = folder().join("disk.raw");
    qemu.set("-machine", "q35")
        .also(
            "-drive",
            &format!(
                "if=none,id=d,format=raw,discard=on,werror=report,file={driver}{}",
                file.display()
            ),
        )
        .also("-device", &format!("{device},drive=d,serial=S123"))
}
