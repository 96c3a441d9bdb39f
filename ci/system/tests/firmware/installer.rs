//! Debian's installer. ci/system/guests/installer.sh says which of its steps are stand-ins.

use std::fs;

use hardtack_system_tests::{Appliance, folder, products, sh};

const OPTIONS: &[&str] = &[
    "console=ttyS0 quiet auto=true priority=critical url=http://mirror/preseed",
    // The installer's DHCP script drops the name server of a lease that has no router.
    "netcfg/no_default_route=true netcfg/get_nameservers=10.174.0.1",
    // With no `screen` and no menus, the console shows the log and any question as lines.
    "DEBIAN_FRONTEND=text TERM=dumb",
    // Retpolines are slow in an emulator.
    "mitigations=off",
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
d-i base-installer/install-recommends boolean false
d-i base-installer/kernel/image select linux-image-cloud-amd64
d-i base-installer/initramfs-tools/driver-policy select dep
";

/// What the installer prints when it waits for an answer.
const QUESTIONS: &[&str] = &["Prompt: ", "Press enter to continue"];

/// Makes the disks `mirror` and `installer`, and `drive`, with the blank partitions `vars` and `debian`.
fn make_disks() {
    fs::write(folder().join("preseed"), PRESEED).unwrap();
    sh(&format!(
        "ln -s '{}' products; xorrisofs -quiet -R -o mirror products/mirror/ preseed
        mkdir -p root/boot/grub; cp products/{{linux,initrd.gz}} root
        printf '%s\\n' 'linux /linux {}' 'initrd /initrd.gz' boot >root/boot/grub/grub.cfg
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
    let entries = debian.run("efibootmgr");
    let current = entries.lines().find_map(|line| line.strip_prefix("BootCurrent: ")).unwrap();
    assert!(entries.contains(&format!("Boot{current}* debian")), "{entries}");
    debian.send("poweroff");
    machine.expect("hardtack: debian stopped: power-off");
}
