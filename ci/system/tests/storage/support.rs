//! Disks with a GPT, behind each controller.

use std::fs::File;
use std::os::unix::fs::FileExt;

use hardtack_system_tests::{Appliance, Machine, Qemu, folder, sh};

pub const UUID: &str = "0FC63DAF-1111-4772-8E79-3D69D8477DE4";
const MIB: usize = 1 << 20;

/// The file `NAME.raw`: random bytes, except for the blank partition `NAME`, from 2 to 34 MiB. Its
/// neighbours are `before` and `NAME-after`.
#[derive(Clone, Copy)]
pub struct Disk {
    pub name: &'static str,
    /// The QEMU `-device` for its controller, if it needs a separate one.
    pub controller: Option<&'static str>,
    /// The QEMU `-device` for the disk, which gets the serial number `NAME`.
    pub device: &'static str,
    pub sector: u32,
}

pub const VIRTIO: Disk =
    Disk { name: "virtio", controller: None, device: "virtio-blk-pci", sector: 512 };
pub const NVME: Disk = Disk { name: "nvme", device: "nvme,id=controller", sector: 4096, ..VIRTIO };
pub const AHCI: Disk = Disk { name: "ahci", device: "ide-hd,bus=ide.0", ..VIRTIO };
/// Its target has no LUN 0, as under Proxmox.
pub const SCSI: Disk = Disk {
    name: "scsi",
    controller: Some("virtio-scsi-pci,id=scsi0,disable-legacy=on,num_queues=4"),
    device: "scsi-hd,bus=scsi0.0,scsi-id=2,lun=5",
    sector: 512,
};
const LEGACY_SCSI: Disk = Disk {
    name: "legacy-scsi",
    controller: Some("virtio-scsi-pci,id=scsi1,disable-modern=on,virtqueue_size=1024"),
    device: "scsi-hd,bus=scsi1.0,scsi-id=1",
    sector: 4096,
};
const LEGACY_BLK: Disk = Disk {
    name: "legacy-blk",
    device: "virtio-blk-pci,disable-modern=on,queue-size=128",
    ..VIRTIO
};

/// Disks, each with the guest's name for its partition in [`on_all`].
pub type DiskSet = [(Disk, &'static str); 3];
pub const ALL: DiskSet = [(NVME, "vda"), (AHCI, "vdb"), (VIRTIO, "vdc")];
/// The kinds of disk that only cloud providers have.
pub const CLOUD: DiskSet = [(SCSI, "vda"), (LEGACY_SCSI, "vdb"), (LEGACY_BLK, "vdc")];

impl Disk {
    /// Creates the file. Returns the bytes [`outside`](Self::outside) the partition, which must
    /// never change.
    pub fn make(self) -> Vec<u8> {
        let Self { name, sector, .. } = self;
        let per_mib = (1 << 20) / sector;
        let [one, two, last] = [1, 2, 34].map(|mib| mib * per_mib);
        sh(&format!(
            "rm -f {name}.raw
            for at in 0 17; do dd if=/dev/urandom of={name}.raw bs=2M seek=$at count=1; done
            printf '%s\\n' g n 1 {one} {} n 2 {two} {} n 3 {last} {} \
                x n 1 before n 2 {name} n 3 {name}-after u 3 {UUID} r w |
                fdisk -b {sector} {name}.raw",
            two - 1,
            last - 1,
            last + per_mib - 1,
        ));
        self.outside()
    }

    /// Every byte that is not in its partition.
    pub fn outside(self) -> Vec<u8> {
        let file = File::open(folder().join(format!("{}.raw", self.name))).unwrap();
        let mut bytes = vec![0; 4 * MIB];
        for (part, at) in bytes.chunks_mut(2 * MIB).zip([0, 34 << 20]) {
            file.read_exact_at(part, at).unwrap();
        }
        bytes
    }

    /// Adds the disk to `qemu`. `driver` is a block driver's prefix for the file's name, such as
    /// `blkdebug:`. The monitor knows the disk by its name.
    pub fn attach(self, qemu: Qemu, driver: &str) -> Qemu {
        let Self { name, controller, device, sector } = self;
        let file = folder().join(format!("{name}.raw"));
        // The page cache survives the emulator, so real flushes would only waste time. They stay on
        // for a `driver`, which must see them.
        let skips = if driver.is_empty() { "on" } else { "off" };
        let options = format!("if=none,format=raw,discard=on,werror=report,cache.no-flush={skips}");
        let sizes = format!("logical_block_size={sector},physical_block_size={sector}");
        controller
            .iter()
            .fold(qemu, |qemu, controller| qemu.also("-device", controller))
            .set("-machine", "q35")
            .set("-action", "reboot=shutdown")
            .also("-drive", &format!("id={name},{options},file={driver}{}", file.display()))
            .also("-device", &format!("{device},drive={name},serial={name},{sizes}"))
    }

    /// Checks the file system as the disk has it, and leaves it in `copy`.
    pub fn check_ext4(self) {
        sh(&format!(
            "dd if={}.raw of=copy bs=1M skip=2 count=24 conv=sparse
            e2fsck -p -E journal_only copy >&2; e2fsck -fn copy >&2",
            self.name
        ));
    }
}

/// A guest with a partition on each controller, which starts as 24 MiB of ext4, and then `others`.
pub fn on_all(set: DiskSet, others: &str) -> Appliance {
    sh("mkdir -p data; echo biscuit >data/ration; mke2fs -qF -t ext4 -b 4096 -d data fs 24M");
    let disks = set.map(|(disk, _)| format!("{{ partition = '{}', image = 'fs' }}", disk.name));
    Appliance::with_guest("linux").set("disks", &format!("[{}, {others}]", disks.join(", ")))
}

pub fn attach_all(set: DiskSet, qemu: Qemu, driver: &str) -> Qemu {
    set.iter().fold(qemu, |qemu, (disk, _)| disk.attach(qemu, driver))
}

/// Waits until each of `texts` is in some line.
#[track_caller]
pub fn expect_all(machine: &mut Machine, texts: &[&str]) {
    machine.expect_lines(&texts.join("`, `"), |lines| {
        texts.iter().all(|text| lines.iter().any(|line| line.contains(text)))
    });
}

/// The host's lines about its disks since a guest started. Every such line reports a fault.
pub fn disk_errors(machine: &Machine) -> Vec<&String> {
    let later = machine.lines().iter().skip_while(|line| !line.ends_with(" started"));
    later.filter(|line| line.starts_with("hardtack: disk ")).collect()
}
