//! virtio-scsi and legacy virtio, as providers present them.

use hardtack_system_tests::{Appliance, Qemu, folder, sh};

use crate::support::{CLOUD, SCSI, attach_all, disk_errors, on_all};

/// As OpenStack gives a volume.
const VOLUME: &str = "5f3c1c9e-8a54-4d0b-9b6e-1f2a3b4c5d6e";

/// The option for a drive of a mebibyte, in the file `NAME.raw`, that starts with its name.
fn drive(name: &str) -> String {
    sh(&format!("echo {name} >{name}.raw; truncate -s 1M {name}.raw"));
    format!("if=none,id={name},format=raw,file={}", folder().join(format!("{name}.raw")).display())
}

fn plug(qemu: Qemu, name: &str, options: &str, device: &str) -> Qemu {
    qemu.also("-drive", &format!("{}{options}", drive(name)))
        .also("-device", &format!("{device},bus=scsi0.0,drive={name}"))
}

#[test]
fn disks_are_found_at_any_target_and_lun_and_behind_the_legacy_interface() {
    let before = CLOUD.map(|(disk, _)| disk.make());
    let others = format!("{{ serial = '{VOLUME}' }}, {{ serial = 'drive-scsi1' }}");
    let mut qemu = attach_all(CLOUD, on_all(CLOUD, &others).qemu(), "");
    let twin = VOLUME.replace("5d6e", "0000");
    for (name, options, device) in [
        ("cd", ",readonly=on", "scsi-cd,scsi-id=0,lun=0"),
        ("twin", "", &format!("scsi-hd,scsi-id=0,lun=1,device_id=twin,serial={twin}")),
        ("volume", "", &format!("scsi-hd,scsi-id=255,lun=300,device_id=volume,serial={VOLUME}")),
        ("proxmox", ",readonly=on", "scsi-hd,scsi-id=2,lun=6,device_id=drive-scsi1"),
    ] {
        qemu = plug(qemu, name, options, device);
    }
    let mut machine = qemu.boot();
    let guest = &mut machine.guest("linux");
    assert_eq!(guest.run("head -qn 1 /dev/vdd /dev/vde"), "volume\nproxmox");
    assert_eq!(guest.run("cat /sys/block/vdd/ro /sys/block/vde/ro"), "0\n1");

    // Each of these leaves a unit attention.
    machine.monitor("block_resize scsi 40M");
    machine.monitor(&format!("drive_add 0 {}", drive("late")));
    machine.monitor("device_add scsi-hd,bus=scsi0.0,scsi-id=2,lun=7,drive=late");
    for (_, disk) in CLOUD {
        let copy = format!(
            "mkdir /mnt/{disk}; mount -t ext4 /dev/{disk} /mnt/{disk} && cp /bin/busybox /mnt/{disk} && \
             mount -o remount,ro /mnt/{disk} && echo 3 >/proc/sys/vm/drop_caches && \
             cmp /bin/busybox /mnt/{disk}/busybox && cat /mnt/{disk}/ration"
        );
        assert_eq!(machine.guest("linux").run(&copy), "biscuit");
    }
    assert_eq!(disk_errors(&machine), [""; 0]);
    let listed = |line: &&String| line.contains("(virtio-scsi ") && line.contains(": serial ");
    assert_eq!(machine.lines().iter().filter(listed).count(), 5, "all but the CD-ROM");
    drop(machine);
    for ((disk, _), before) in CLOUD.into_iter().zip(before) {
        disk.check_ext4();
        assert!(disk.outside() == before, "{}", disk.name);
    }
}

#[test]
#[ignore = "slow"]
fn a_detached_disk_can_come_back_and_another_in_its_place_gets_no_writes() {
    SCSI.make();
    let disks = "[{ partition = 'scsi' }, { serial = 'volume' }]";
    let qemu = SCSI.attach(Appliance::with_guest("linux").set("disks", disks).qemu(), "");
    let mut machine = plug(qemu, "volume", "", "scsi-hd,id=unit,scsi-id=1,serial=volume").boot();
    let write = |disk| format!("echo new | dd of=/dev/{disk} oflag=direct conv=sync,fsync");
    assert_eq!(machine.guest("linux").run("head -n 1 /dev/vdb"), "volume");
    for (name, is_the_same) in [("volume", true), ("other", false)] {
        machine.monitor("device_del unit");
        machine.guest("linux").run(&format!("! {}", write("vdb")));
        machine.guest("linux").run(&write("vda"));
        let drive = drive(name).replace(&format!("id={name}"), "id=again");
        machine.monitor(&format!("drive_add 0 {drive}"));
        let device = format!("scsi-hd,id=unit,bus=scsi0.0,scsi-id=1,drive=again,serial={name}");
        machine.monitor(&format!("device_add {device}"));
        let not = if is_the_same { "" } else { "!" };
        machine.guest("linux").run(&format!("{not} {}", write("vdb")));
        machine.guest("linux").run(&write("vda"));
        assert_eq!(sh(&format!("head -n 1 {name}.raw")), if is_the_same { "new" } else { name });
    }
}
