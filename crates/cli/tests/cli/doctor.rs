//! `doctor`, on a made-up machine.

use crate::examine::APPLIANCE;
use crate::shell::Shell;

/// A server with two cores of two threads, an I210, a Realtek NIC and two disks.
const SERVER: &str = r#"
    rm -rf root; mkdir root; cd root
    put() { mkdir -p "${1%/*}"; printf "$2\n" >"$1"; }
    put proc/cpuinfo 'flags\t\t: fpu vmx ept\nvmx flags\t: vnmi unrestricted_guest'
    put proc/meminfo 'MemTotal:        4194304 kB'
    put sys/kernel/kexec_loaded 0; put sys/firmware/acpi/pm_profile 4
    put sys/class/tty/ttyS0/type 0; put sys/class/tty/ttyS1/type 4
    for cpu in 0 1 2 3; do
        put sys/devices/system/cpu/cpu$cpu/topology/thread_siblings_list $((cpu % 2)),$((cpu % 2 + 2))
    done
    pci() { at=sys/bus/pci/devices/$1; put $at/class $2; put $at/vendor $3; put $at/device $4; }
    pci 0000:01:00.0 0x020000 0x8086 0x1533; pci 0000:02:00.0 0x020000 0x10ec 0x8168
    mkdir sys/class/block
    disk() { put $at/$1/size 8192; put $at/$1/$2 "$3"; ln -s "$PWD/$at/$1" sys/class/block; }
    pci 0000:03:00.0 0x010802 0x144d 0xa808; disk nvme0n1p2 uevent 'PARTN=2\nPARTNAME=web-data'
    pci 0000:04:00.0 0x010601 0x8086 0xa352; disk sda device/vpd_pg80 '\0\200\0\024    S123'
    cd .."#;

#[test]
fn a_machine_is_compared_with_an_image() {
    let shell = Shell::new();
    shell.ok(APPLIANCE);
    shell.program("kexec", "false");
    let doctor = |change: &str| format!("{SERVER}\n{change}\nhardtack doctor --kexec my.img");
    shell.says(
        &doctor(""),
        &[
            "This machine can kexec into my.img",
            "ok    cores: 2, threads: 4",
            "ok    the serial port ttyS1",
            "ok    the NIC 0000:01:00.0: intel",
            "note  the NIC 0000:02:00.0 (10ec:8168) would not be used: it has no driver: use a",
            "ok    the disk controller 0000:03:00.0: nvme",
            "ok    disk \"S123\" is sda: 4M, ahci",
            "ok    partition \"web-data\" is nvme0n1p2: 4M, nvme",
        ],
    );
    for (change, line) in [
        ("put root/proc/cpuinfo 'flags : fpu'", "the CPU offers no AMD-V or VT-x"),
        ("put root/proc/cpuinfo 'flags : hypervisor'", "this is a virtual machine without"),
        ("put root/proc/cpuinfo 'flags : svm'", "the CPU's amd-v lacks `npt`"),
        ("rm -r root/sys/devices/system/cpu/cpu[13]", ""),
        ("put root/proc/meminfo 'MemTotal: 1048576 kB'", "1G of RAM, and 1.8G are needed"),
        ("rm -r root/sys/firmware", "Linux found no ACPI"),
        ("rm root/sys/kernel/kexec_loaded", "this kernel has no kexec"),
        ("put root/proc/sys/kernel/kexec_load_disabled 1", "kernel.kexec_load_disabled is 1"),
        ("rm -r root/sys/bus/pci/devices/0000:01:00.0", "network default needs a NIC"),
        ("rm root/sys/class/block/sda", "0 disks have disk \"S123\""),
        ("put root/sys/class/block/nvme0n1p2/size 4096", "partition \"web-data\" has 2M: grow"),
    ] {
        let text = shell.fails(&doctor(change), &["cannot kexec", &format!("  NO    {line}")]);
        assert_eq!(text.matches("  NO  ").count(), 1, "{text}");
    }
}

/// Moves the server's NVMe partition to where Linux puts one that may have several paths.
const MULTIPATH: &str = r#"
    rm sys/class/block/nvme0n1p2; at=sys/devices/virtual/nvme-subsystem/nvme-subsys0/nvme0n1
    disk nvme0n1p2 uevent PARTNAME=web-data; put $at/nvme0n1p2/partition 2
    mkdir -p sys/bus/pci/devices/0000:03:00.0/nvme/nvme0
    ln -s "$PWD/sys/bus/pci/devices/0000:03:00.0/nvme/nvme0" $at/.."#;

/// Moves the server's NVMe controller behind VMD.
const VMD: &str = r#"
    pci 0000:00:0e.0 0x010400 0x8086 0x467f; mv $at/../0000:03:00.0 $at
    ln -s "$PWD/$at/0000:03:00.0" $at/.."#;

#[test]
fn devices_are_judged_as_the_host_would_with_its_remedies() {
    let shell = Shell::new();
    shell.ok(APPLIANCE);
    shell.program("kexec", "false");
    let doctor = |change: &str| {
        format!("{SERVER}\ncd root\n{change}\ncd ..\nhardtack doctor --kexec my.img")
    };
    let sata = |ids: &str| format!("pci 0000:04:00.0 {ids}");
    for (change, line) in [
        ("pci 0000:01:00.0 0x020000 0x8086 0x125c".into(), "ok    the NIC 0000:01:00.0: intel"),
        (
            "pci 0000:01:00.0 0x020000 0x1af4 0x1000; put $at/subsystem_device 0x0001".into(),
            "ok    the NIC 0000:01:00.0: virtio-net",
        ),
        (sata("0x010000 0x1af4 0x1001; put $at/subsystem_device 0x0002"), "sda: 4M, virtio-blk"),
        ("put $at/remapped_nvme 1".into(), "hides NVMe drives, as it is in RAID mode: set the"),
        (MULTIPATH.into(), "is nvme0n1p2: 4M, nvme"),
    ] {
        shell.says(&doctor(&change), &["can kexec", line]);
    }
    let vmd = "on 0000:03:00.0: Intel VMD hides the drives behind it: turn VMD off in the firmware";
    for (change, words) in [
        (sata("0x010400 0x8086 0x27df"), "sda, on 0000:04:00.0: it is in RAID mode: set the SATA"),
        (sata("0x01018f 0x8086 0x1c00"), "sda, on 0000:04:00.0: it is in IDE mode: set the SATA"),
        (sata("0x010400 0x1000 0x005d"), "sda, on 0000:04:00.0: hardware RAID has no driver"),
        (sata("0x0c0330 0x8086 0xa36d"), "sda, on 0000:04:00.0: only NICs and disk controllers"),
        (VMD.into(), vmd),
        (format!("{MULTIPATH}{VMD}"), vmd),
        (format!("{MULTIPATH}; rm $at/../nvme0"), "nvme0n1p2: only NICs and disk controllers on"),
    ] {
        let text = shell.fails(&doctor(&change), &["cannot kexec"]);
        let refusals = Vec::from_iter(text.lines().filter(|line| line.starts_with("  NO  ")));
        assert!(matches!(refusals[..], [line] if line.contains(words)), "{text}");
    }
}

#[test]
fn without_kexec_only_the_tools_decide() {
    let shell = Shell::new();
    shell.qemu("10.0.2");
    shell.says("hardtack doctor", &["can build images", "ok    QEMU 10.0", "cannot kexec into"]);
    shell.qemu("7.2.0");
    shell.fails("hardtack doctor", &["can build images", "cannot try them", "NO    QEMU 7.2"]);
    shell.fails("RUSTC=missing hardtack doctor", &["cannot build images", "cannot run missing"]);
}

#[test]
fn what_could_be_passed_through_is_listed() {
    let shell = Shell::new();
    shell.program("kexec", "false");
    shell.ok("echo \"pci = ['01:00.0', '10ec:8168']\" >>my.toml");
    let iommu = "put root/sys/firmware/acpi/tables/DMAR ''; cd root/sys/bus/pci/devices
        mkdir -p 0000:01:00.0/iommu_group/devices/0000:{00:1c,01:00}.0
        mkdir -p 0000:02:00.0/iommu_group/devices/0000:{02,04}:00.0; cd - >/dev/null";
    let doctor = |changes: &str| format!("{SERVER}\n{changes}\nhardtack doctor --kexec my.toml");
    shell.says(
        &doctor(iommu),
        &[
            "ok    the IOMMU: VT-d",
            "for `pci`: 0000:01:00.0 (8086:1533), alone in its group",
            "for `pci`: 0000:02:00.0 (10ec:8168), in one group with 0000:04:00.0",
        ],
    );
    shell.fails(&doctor(""), &["NO    ACPI lists no IOMMU"]);
    let without = format!("{iommu}; rm -r root/sys/bus/pci/devices/0000:02:00.0");
    shell.fails(
        &doctor(&without),
        &["NO    web has 10ec:8168 in `pci`: the appliance names 1, and this machine has 0"],
    );
}
