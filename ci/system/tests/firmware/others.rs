//! Programs and kernels that are not Linux.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use hardtack_system_tests::{Appliance, BUSYBOX, Machine, checkout, folder, products, sh};

const OTHERS: &str = "ci/system/guests/other-systems.toml";

fn appliance(firmware: &str) -> Appliance {
    let guest = Appliance::with_guest("other").unset("source").unset("cmdline");
    guest.set("firmware", &format!("'{firmware}'")).set("disks", "'disk'")
}

/// Makes `disk`, whose UEFI shell runs `script` beside the EFI programs and the test's `files`.
fn make_shell_disk(script: &str, files: &str) {
    let others = products(OTHERS);
    sh(&format!(
        r"printf '%s\r\n' fs0: {script} >startup.nsh
        truncate -s 8M disk; mformat -i disk; mmd -i disk EFI EFI/BOOT
        mcopy -i disk '{0}/shell.efi' ::EFI/BOOT/BOOTX64.EFI
        mcopy -i disk '{0}'/{{ipxe,memtest}}.efi startup.nsh {files} ::",
        others.display()
    ));
}

/// Makes `disk`, whose GRUB runs `script` beside these `files`.
fn make_grub_disk(script: &str, files: &[PathBuf]) {
    let root = folder().join("root");
    fs::create_dir_all(root.join("boot/grub")).unwrap();
    fs::write(root.join("boot/grub/grub.cfg"), script).unwrap();
    for file in files {
        fs::copy(file, root.join(file.file_name().unwrap())).unwrap();
    }
    sh("grub-mkrescue --fonts= --locales= --themes= -o disk root");
}

#[test]
#[ignore = "slow"]
fn grub_powers_off_under_either_firmware() {
    make_grub_disk("halt", &[]);
    for firmware in ["bios", "uefi"] {
        appliance(firmware).boot().expect("hardtack: other stopped: power-off");
    }
}

#[test]
#[ignore = "slow"]
fn ipxe_takes_a_lease_and_the_uefi_shell_powers_off() {
    sh(
        r"printf '%s\n' '#!ipxe' dhcp 'echo lease ${ip} ${netmask} from ${dhcp-server}' >autoexec.ipxe",
    );
    make_shell_disk("ipxe.efi 'reset -s'", "autoexec.ipxe");
    let appliance = appliance("uefi").network("default", "uplink = 'none'").set("net", "true");
    let mut machine = appliance.boot();
    machine.expect_bytes("lease 10.174.");
    machine.expect("hardtack: other stopped: power-off");
}

#[test]
#[ignore = "slow"]
fn memtest86_finds_no_error() {
    make_shell_disk("'memtest.efi console=ttyS0,115200 nopause'", "");
    let appliance = appliance("uefi").set("cpus", "2").set("memory", "'128M'");
    let mut machine = appliance.qemu().set("-smp", "3").boot();
    machine.expect_bytes("SMP: 2T");
    // A whole pass takes minutes.
    machine.expect_bytes("#5  [");
    let counts = machine.lines().iter().filter_map(|line| line.split_once("Errors:"));
    let counts = BTreeSet::from_iter(counts.map(|(_, count)| count.trim()));
    assert_eq!(counts, ["0"].into());
    machine.type_keys("\x1b");
    machine.expect("hardtack: other stopped: reboot");
}

fn gnu_mach() -> Appliance {
    let source = checkout().join("ci/system/guests/mach-task.s");
    sh(&format!("as '{}' -o task.o; ld task.o -o task", source.display()));
    make_grub_disk(
        "multiboot /gnumach console=com0
        module /task task '$(task-create)' '$(task-resume)'
        boot",
        &[products(OTHERS).join("gnumach"), folder().join("task")],
    );
    appliance("bios")
}

#[test]
#[ignore = "slow"]
fn gnu_mach_runs_a_task_and_its_clock() {
    gnu_mach().boot().expect_bytes("a task's timeout expired");
}

#[test]
#[ignore = "slow"]
fn gnu_mach_runs_on_vt_x() {
    gnu_mach().bochs().boot().expect_bytes("a task's timeout expired");
}

fn xen(firmware: &str) -> Appliance {
    let others = products(OTHERS);
    make_grub_disk(
        "multiboot2 /xen console=com1 com1=115200 dom0_mem=256M
        module2 /dom0 console=hvc0 quiet rdinit=/bin/sh 'PS1=busybox#'
        module2 /initrd
        boot",
        &[others.join("xen"), others.join("dom0"), products(BUSYBOX).join("initrd")],
    );
    appliance(firmware).set("memory", "'512M'")
}

/// On QEMU alone, the same disk also gets to dom0's shell.
fn use_dom0(mut machine: Machine, cpus: u8) {
    let mut dom0 = machine.guest("other");
    dom0.send("/bin/busybox --install -s; mount -t devtmpfs dev /dev; mount -t sysfs sys /sys");
    assert_eq!(dom0.run("cat /sys/hypervisor/type; nproc"), format!("xen\n{cpus}"));
    dom0.send("poweroff -f");
    machine.expect("hardtack: other stopped: power-off");
}

#[test]
#[ignore = "slow"]
fn xen_starts_dom0_under_a_bios() {
    // Xen's errata depend on the CPU's family, and `max` claims an ancient one.
    let qemu = xen("bios").set("cpus", "2").qemu().set("-cpu", "max,family=25,model=1");
    use_dom0(qemu.set("-smp", "3").heavy().boot(), 2);
}

#[test]
#[ignore = "slow"]
fn xen_starts_dom0_under_uefi() {
    use_dom0(xen("uefi").set("cpus", "2").qemu().set("-smp", "3").heavy().boot(), 2);
}

#[test]
#[ignore = "slow"]
fn xen_starts_dom0_on_vt_x() {
    use_dom0(xen("bios").bochs().slow().boot(), 1);
}

/// The BSDs cannot be fetched, so GRUB and Linux look at what they would.
#[test]
#[ignore = "slow"]
fn the_machine_is_as_the_bsds_need_it() {
    let linux = products(BUSYBOX);
    make_grub_disk(
        "inb -v first 0x64; inb -v second 0x64
        linux /kernel console=ttyS0 quiet pci=nomsi status=$first status=$second
        initrd /initrd
        boot",
        &[linux.join("kernel"), linux.join("initrd")],
    );
    let mut machine = appliance("bios").boot();
    let mut guest = machine.guest("other");
    assert_eq!(guest.run("cut -c 2 /sys/block/vda/device/features"), "0", "no SIZE_MAX");
    assert!(guest.run("cat /proc/cmdline").contains("status=fc"), "the 8042 drains");
    // FreeBSD uses no MSI on a bus without a PCI Express device.
    guest.run(
        "head -c 4096 /dev/vda >/dev/null; grep ' [1-9][0-9]* *IO-APIC *18-' /proc/interrupts",
    );
}

/// The cloud kernel cannot read an MP table, and dom0's can.
#[test]
#[ignore = "slow"]
fn the_mp_table_has_the_timer_on_its_pin() {
    make_grub_disk(
        "linux /dom0 console=ttyS0 acpi=off apic=verbose; boot",
        &[products(OTHERS).join("dom0")],
    );
    let mut machine = appliance("bios").boot();
    machine.expect_bytes("IRQ 01, APIC ID");
    assert!(machine.lines().iter().any(|line| line.ends_with("IRQ 00, APIC ID 0, APIC INT 02")));
}
