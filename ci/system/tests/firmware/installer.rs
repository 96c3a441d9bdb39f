//! Debian's installer, preseeded, with a mirror in another guest on a closed network.

use std::fs;

use hardtack_system_tests::{Appliance, folder, products, sh};

const OPTIONS: &[&str] = &[
    "quiet auto=true priority=critical url=http://mirror/preseed",
    // The installer's DHCP script drops the name server of a lease that has no router.
    "netcfg/no_default_route=true netcfg/get_nameservers=10.174.0.1",
    // With no `screen` and no menus, the console shows the log and any question as lines.
    "DEBIAN_FRONTEND=text TERM=dumb",
    // The installed system inherits what follows the dashes. Retpolines are slow in an emulator, and on
    // a busy one udev can take longer than systemd's 90 s to find a device.
    "--- console=ttyS0 mitigations=off systemd.default_device_timeout_sec=600",
    "systemd.default_timeout_start_sec=600",
];

const PRESEED: &str = "\
d-i debian-installer/locale string C
d-i debian-installer/language string C
d-i debian-installer/country string US
d-i keyboard-configuration/xkb-keymap select us
d-i preseed/early_command string tail -n +1 -f /var/log/syslog >/dev/console 2>&1 3>&- &
d-i debian-installer/allow_unauthenticated boolean true
d-i mirror/country string manual
d-i mirror/http/hostname string mirror
d-i mirror/http/directory string /
d-i mirror/http/proxy string
d-i mirror/suite string stable
d-i anna/no_kernel_modules boolean true
# allow_unauthenticated covers packages, but not an unsigned index.
d-i partman/early_command string hook=/usr/lib/base-installer.d/unsigned-mirror; \
    echo 'echo \"Acquire::AllowInsecureRepositories true;\" >/target/etc/apt/apt.conf.d/unsigned' >$hook; \
    chmod +x $hook
d-i partman-auto/disk string /dev/vda
d-i partman-auto/method string regular
d-i partman-auto/expert_recipe string small :: 64 64 64 free method{ efi } format{ } . \
    500 1000 -1 ext4 method{ format } format{ } use_filesystem{ } filesystem{ ext4 } mountpoint{ / } .
d-i partman-basicfilesystems/no_swap boolean false
d-i partman-partitioning/confirm_write_new_label boolean true
d-i partman/choose_partition select finish
d-i partman/confirm boolean true
d-i partman/confirm_nooverwrite boolean true
d-i base-installer/includes string e2fsprogs efibootmgr
d-i base-installer/install-recommends boolean false
d-i base-installer/kernel/image select linux-image-cloud-amd64
d-i base-installer/initramfs-tools/driver-policy select dep
# Nothing but its boot entry is to lead the firmware to GRUB.
d-i grub-installer/force-efi-extra-removable boolean false
d-i preseed/late_command string in-target passwd --delete root
d-i finish-install/reboot_in_progress note
";

/// What the installer prints when it waits for an answer.
const QUESTIONS: &[&str] = &["Prompt: ", "Press enter to continue"];

/// Makes the disks `mirror` and `installer`, and `drive`, with the blank partitions `vars` and `debian`.
fn make_disks() {
    fs::write(folder().join("preseed"), PRESEED).unwrap();
    sh(&format!(
        "ln -s '{}' products; xorrisofs -quiet -R -o mirror products/mirror/ preseed
        mkdir -p root/boot/grub; cp products/{{linux,initrd.gz,modules}} root
        printf '%s\\n' 'linux /linux {}' 'initrd /initrd.gz /modules' boot >root/boot/grub/grub.cfg
        grub-mkrescue --fonts= --locales= --themes= -o installer root
        truncate -s 2G drive; printf '%s\\n' 'label: gpt' size=2M,name=vars name=debian | sfdisk drive",
        products("ci/system/guests/installer.toml").display(),
        OPTIONS.join(" ")
    ));
}

#[test]
#[ignore = "slow"]
fn debian_installs_onto_a_blank_partition_and_boots() {
    make_disks();
    let appliance = (Appliance::with_guest("mirror").network("default", "uplink = 'none'"))
        .set("disks", "'mirror'")
        .set("net", "true")
        .set("ready", "'serving=42'");
    let appliance = (appliance.and_guest("debian").unset("source").unset("cmdline"))
        .set("firmware", "'uefi'")
        .set("uefi_variables", "{ partition = 'vars' }")
        .set("memory", "'1G'")
        .set("disks", "[{ partition = 'debian' }, { image = 'installer', read_only = true }]")
        .set("net", "true")
        .set("after", "['mirror']");
    let drive = folder().join("drive");
    let drive = format!("id=drive,if=none,format=raw,cache.no-flush=on,file={}", drive.display());
    let qemu = appliance.qemu().also("-drive", &drive).also("-device", "nvme,drive=drive,serial=1");
    let mut machine = qemu.set("-machine", "q35").slow().boot();
    machine.forbid(QUESTIONS);
    machine.guest("mirror").send("mount /dev/vda /mnt && httpd -h /mnt && echo serving=$((6 * 7))");
    machine.expect("hardtack: debian started");
    assert!(machine.expect("hardtack: debian stopped: ").contains("reboot"));
    machine.expect("hardtack: debian restarted");

    machine.forbid(&["Starting system log daemon"]);
    let mut debian = machine.guest("debian");
    assert_eq!(debian.run("findmnt -no SOURCE /"), "/dev/vda2");
    let steps = debian.run("grep -o 'Menu item .* selected' /var/log/installer/syslog");
    for step in ["partman-base", "bootstrap-base", "grub-installer", "finish-install"] {
        assert!(steps.contains(step), "{steps}");
    }
    let entries = debian.run("efibootmgr");
    let current = entries.lines().find_map(|line| line.strip_prefix("BootCurrent: ")).unwrap();
    assert!(entries.contains(&format!("Boot{current}* debian")), "{entries}");
    debian.send("poweroff");
    machine.expect("hardtack: debian stopped: power-off");
}
