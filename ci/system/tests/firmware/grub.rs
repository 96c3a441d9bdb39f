//! GRUB, and then Linux.

use hardtack_system_tests::{Appliance, BUSYBOX, Machine, products, sh};

/// Makes `disk`, whose GRUB boots the BusyBox guest under either firmware after running `commands`.
fn make_disk(commands: &str) {
    sh(&format!(
        "mkdir -p root/boot/grub; cp '{}'/{{kernel,initrd}} root
        printf '%s\\n' '{commands}' 'linux /kernel console=ttyS0 quiet $more' 'initrd /initrd' boot >root/boot/grub/grub.cfg
        grub-mkrescue --fonts= --locales= --themes= -o disk root",
        products(BUSYBOX).display()
    ));
}

pub fn appliance(firmware: &str) -> Appliance {
    let guest = Appliance::with_guest("linux").unset("source").unset("cmdline");
    guest.set("firmware", &format!("'{firmware}'")).set("disks", "'disk'")
}

/// Checks that the guest has the `firmware`, and that its kernel found nothing wrong with the machine.
pub fn check_machine(machine: &mut Machine, firmware: &str, cpus: &str) {
    let mut guest = machine.guest("linux");
    assert_eq!(guest.run("[ -d /sys/firmware/efi ] && echo uefi || echo bios"), firmware);
    assert_eq!(guest.run("nproc"), cpus);
    assert_eq!(guest.run("cat /sys/class/dmi/id/product_sku"), "linux");
    let complaints =
        "ACPI (BIOS )?(Error|Warning)|can.t claim|Firmware Bug|unchecked MSR|Call Trace";
    assert_eq!(guest.run(&format!("dmesg | grep -E '{complaints}' || true")), "");
}

#[test]
#[ignore = "slow"]
fn a_disk_whose_menu_is_a_program_boots_by_itself() {
    make_disk("for word in one two; do set more=$word; done");
    let mut machine = appliance("uefi").unset("firmware").boot();
    check_machine(&mut machine, "uefi", "1");
    assert!(machine.guest("linux").run("cat /proc/cmdline").ends_with(" two"));
}

fn has_what_any_guest_has(firmware: &str) {
    make_disk("");
    sh("truncate -s 1M second");
    let appliance = (appliance(firmware).network("default", "uplink = 'none'"))
        .set("cpus", "2")
        .set("memory", "'3200M'")
        .set("disks", "['disk', 'second']")
        .set("net", "true")
        .set("credentials", "{ ration = { text = 'biscuit' } }");
    let qemu = appliance.qemu().set("-uuid", "6ba7b810-9dad-11d1-80b4-00c04fd430c8");
    let mut machine = qemu.set("-smp", "3").set("-m", "5G").heavy().boot();
    check_machine(&mut machine, firmware, "2");
    let mut guest = machine.guest("linux");
    assert_eq!(guest.run("cat /sys/block/vdb/size"), "2048");
    guest.run("grep -q '^100000000-.*System RAM' /proc/iomem");
    guest.run("grep -q ration=YmlzY3VpdA== /sys/firmware/dmi/tables/DMI");
    guest.run("ping -c 1 10.174.0.1");
    let uuid = guest.run("cat /sys/class/dmi/id/product_uuid");
    guest.send("reboot -f");
    machine.expect("hardtack: linux stopped: reboot");
    machine.expect("hardtack: linux restarted");

    let mut guest = machine.guest("linux");
    assert_eq!(guest.run("cat /sys/class/dmi/id/product_uuid"), uuid);
    guest.send("killall -9 watchdog; until watchdog -F -T 2 -t 60 /dev/watchdog; do :; done");
    machine.expect("hardtack: linux stopped: its watchdog ran out");
}

#[test]
#[ignore = "slow"]
fn a_uefi_guest_has_what_any_guest_has() {
    has_what_any_guest_has("uefi");
}

#[test]
#[ignore = "slow"]
fn a_bios_guest_has_what_any_guest_has() {
    has_what_any_guest_has("bios");
}

#[test]
#[ignore = "slow"]
fn both_run_with_direct_interrupts() {
    make_disk("sleep 1");
    for firmware in ["bios", "uefi"] {
        let appliance = appliance(firmware).set("interrupts", "'direct'").set("cpus", "2");
        let mut machine = appliance.qemu().set("-smp", "3").heavy().boot();
        machine.expect("hardtack: linux: interrupts are direct");
        check_machine(&mut machine, firmware, "2");
    }
}

fn is_provisioned_and_obeys_the_power_button(firmware: &str) {
    let key = sh("ssh-keygen -q -t ed25519 -N '' -f key; cut -d ' ' -f 2 key.pub");
    sh(&format!(
        "mkdir -p root/boot/grub; cp '{0}'/{{kernel,initrd}} root; cp '{0}/disk' system
        printf '%s\\n' 'linux /kernel console=ttyS0 quiet root=LABEL=debian' 'initrd /initrd' boot >root/boot/grub/grub.cfg
        grub-mkrescue --fonts= --locales= --themes= -o disk root",
        products("ci/system/guests/debian-cloud-init.toml").display()
    ));
    let appliance = (appliance(firmware).set("disks", "['disk', 'system']"))
        .set("memory", "'1G'")
        .set("net", "true")
        .set("ssh_keys", "'key.pub'")
        .set("user_data", r##"{ text = "#!/bin/sh\necho configured >/run/mark" }"##)
        .set("credentials", "{ 'login.motd'.text = 'biscuit' }")
        .set_host("power_button_grace", "'10m'");
    let mut machine = appliance.qemu().heavy().boot();
    let mut guest = machine.guest("linux");
    guest.run("until test -e /run/cloud-init/result.json; do sleep 1; done");
    assert_eq!(guest.run("cat /run/mark /etc/motd.d/50-provision.conf"), "configured\nbiscuit");
    guest.run(&format!("grep '^ssh-ed25519 {}' /root/.ssh/authorized_keys", key.trim()));
    machine.monitor("system_powerdown");
    machine.expect("hardtack: linux stopped: power-off");
    machine.expect_power_off();
}

#[test]
#[ignore = "slow"]
fn a_uefi_guest_is_provisioned_and_obeys_the_power_button() {
    is_provisioned_and_obeys_the_power_button("uefi");
}

#[test]
#[ignore = "slow"]
fn a_bios_guest_is_provisioned_and_obeys_the_power_button() {
    is_provisioned_and_obeys_the_power_button("bios");
}

#[test]
#[ignore = "slow"]
fn a_loader_takes_keys_through_either_firmware() {
    make_disk("echo what else; read more");
    for firmware in ["bios", "uefi"] {
        let mut machine = appliance(firmware).boot();
        machine.expect_bytes("what else");
        machine.type_keys("typed\r");
        assert!(machine.guest("linux").run("cat /proc/cmdline").ends_with(" typed"));
    }
}

#[test]
#[ignore = "slow"]
fn firmware_with_nothing_to_boot_misses_its_deadline() {
    sh("truncate -s 1M disk");
    for (firmware, words) in [("bios", "No bootable device"), ("uefi", "BdsDxe: failed to load")] {
        let mut machine = appliance(firmware).set("boot_deadline", "'30s'").boot();
        machine.expect_bytes(words);
        machine.expect("hardtack: linux stopped: it was not ready by its boot deadline");
    }
}

fn boots_on_vt_x(firmware: &str) {
    make_disk("");
    check_machine(&mut appliance(firmware).bochs().slow().boot(), firmware, "1");
}

#[test]
#[ignore = "slow"]
fn uefi_boots_linux_on_vt_x() {
    boots_on_vt_x("uefi");
}

#[test]
#[ignore = "slow"]
fn a_bios_boots_linux_on_vt_x() {
    boots_on_vt_x("bios");
}
