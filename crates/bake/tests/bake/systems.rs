//! Provisioning keys against the system that a guest ends up running.

use crate::support::{EXT4, TestDir, cpio};

const KEY: &str = "ssh_keys = \
    'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA a@b'";
const ON_DISK: &str = "kernel = 'vmlinuz'\ndisks = 'disk'\ncmdline = 'root=/dev/vda'";
const SYSTEMD: &str = "usr/lib/systemd/systemd";

/// A test directory with a `disk` that has these files.
fn system(files: &[&str]) -> TestDir {
    let folder = TestDir::new();
    files.iter().chain(&["sbin/init"]).for_each(|file| folder.put(file, ""));
    folder.sh(EXT4);
    folder
}

#[test]
fn a_cloud_image_gets_the_seed_that_it_needs_to_come_up() {
    let folder = system(&["usr/bin/cloud-init"]);
    for (keys, has_seed) in [("", false), ("net = true", true), (KEY, true)] {
        assert_eq!(folder.boot_info(&format!("{ON_DISK}\n{keys}")).seed_disk, has_seed, "{keys}");
    }
    let image = folder.bake(format!("[guests.web]\n{ON_DISK}\n{KEY}"));
    let seed = image.payload().guest(0).unwrap().disks[1].section;
    folder.write("seed", crate::support::unpack(&image, seed));
    assert!(folder.sh("mtype -i seed ::meta-data").contains("public-keys: [\"ssh-ed25519 "));

    let keys = format!("{ON_DISK}\nnet = true");
    assert!(!folder.boot_info(&keys.replace("root=", "ds=nocloud root=")).seed_disk);
    assert!(!system(&[SYSTEMD]).boot_info(&keys).seed_disk);
    assert!(
        !system(&["usr/bin/cloud-init", "etc/cloud/cloud-init.disabled"])
            .boot_info(&keys)
            .seed_disk
    );
}

#[test]
fn a_key_that_the_system_cannot_take_is_warned_of() {
    for (files, keys, cause, remedy) in [
        (
            &[SYSTEMD][..],
            "files = { '/a' = { text = '' } }",
            "leaves for its root",
            "tmpfiles.extra",
        ),
        (&[SYSTEMD], "user_data = { text = '#cloud-config' }", "does not have", "cloud image"),
        (&[], "credentials = { a = { text = '' } }", "are for systemd", "`files`"),
        (&[SYSTEMD], KEY, "no SSH server", "install"),
        (&["usr/sbin/sshd"], KEY, "neither systemd nor cloud-init", "authorized_keys"),
    ] {
        system(files).warns(&format!("[guests.web]\n{ON_DISK}\n{keys}"), 5, cause, remedy);
    }
    let folder = system(&[SYSTEMD, "usr/sbin/sshd"]);
    assert_eq!(folder.warnings(&format!("[guests.web]\n{ON_DISK}\n{KEY}")), [""; 0]);
    folder.write("initrd", cpio(&[("init", "#!/bin/sh")]));
    let in_ram = "[guests.web]\nkernel = 'vmlinuz'\ninitrd = 'initrd'\nfiles = { '/a' = 'initrd' }";
    assert_eq!(folder.warnings(in_ram), [""; 0]);
}
