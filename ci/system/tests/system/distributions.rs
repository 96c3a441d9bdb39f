//! Whole distributions.

use std::fs;
use std::path::PathBuf;

use hardtack_system_tests::{
    Appliance, Guest, Qemu, cargo, checkout, command, commands_of, folder, hardtack, products, sh,
    stock_image,
};

use crate::kernels::assert_clean_log;
use crate::recipes::{pack_alpines_packages, serve_alpine};

/// `files` with every kind of node. On Debian, /lib is a link.
const FILES: &str =
    "{ '/' = 'tree', '/lib/mine' = { text = 'in lib' }, '/etc/motd' = { text = 'ours' } }";

fn make_files() {
    sh(r#"mkdir -p tree/{root,'srv/a b/.empty',usr/local/bin}
        echo secret >tree/root/.note; ln -s /root/.note tree/srv/link
        printf '#!/bin/sh\necho ran' >tree/usr/local/bin/mine"#);
}

#[track_caller]
fn assert_has_files(guest: &mut Guest) {
    let read =
        "echo $(cat /lib/mine) $(cat /etc/motd) $(cat /srv/link) $(mine) $(readlink /srv/link)";
    assert_eq!(guest.run(read), "in lib ours secret ran /root/.note");
    let modes = "echo $(stat -c %a:%u /root /root/.note /usr/local/bin/mine /srv/a?b/.empty)";
    assert_eq!(guest.run(modes), "700:0 644:0 755:0 755:0");
    guest.run("test ! -e /.hardtack");
}

/// Of the mock mirror's packages, `greet` needs two and triggers one.
#[track_caller]
fn assert_has_greet(alpine: &mut Guest) {
    let scripts = "echo $(grep -v alpine-base /usr/share/mock/scripts | sort)";
    assert_eq!(alpine.run(scripts), "greet greet-openrc libgreet words-few");
    assert_eq!(alpine.run("cat /usr/share/mock/greet"), "greet");
    alpine.run("grep -x greet /etc/apk/world");
}

fn copy_stock_appliance() {
    sh(&format!("cp -r '{}'/images/{{appliance.toml,guests}} .", checkout().display()));
}

/// Builds `appliance.toml`. There must be no warning that `files` stay in the initramfs.
fn build(options: &str) -> PathBuf {
    let said = sh(&format!(
        "'{}' build --guests alpine,debian -o appliance.img {options} 2>&1",
        command().display()
    ));
    assert!(!said.contains("initramfs"), "{said}");
    folder().join("appliance.img")
}

#[test]
#[ignore = "slow"]
fn cargo_its_alias_and_the_command_make_the_same_image() {
    let by_alias = stock_image(&["image", "--features", "guests=alpine,debian"]);
    let image = stock_image(&["build", "--package", "appliance", "--features", "alpine,debian"]);
    sh(&format!("cmp '{0}' '{1}'; rm '{0}'", by_alias.display(), image.display()));

    copy_stock_appliance();
    let package = checkout().join("images/host");
    sh(&format!(r#"printf '[host]\npackage = "%s"\n' '{}' >>appliance.toml"#, package.display()));
    sh(&format!("cmp '{0}' '{1}'; rm '{0}'", image.display(), build("").display()));
}

#[test]
fn alpine_and_debian_run_side_by_side() {
    copy_stock_appliance();
    make_files();
    pack_alpines_packages();
    let file = folder().join("appliance.toml");
    let text = fs::read_to_string(&file).unwrap();
    let text = text.replace("net = true", &format!("net = true\nfiles = {FILES}"));
    let initrds = "[guests.alpine]\ninitrd = ['source:initrd', 'packages.cpio']";
    fs::write(file, text.replace("[guests.alpine]", initrds)).unwrap();

    let qemu = Qemu::new(&["alpine", "debian"]).set("-smp", "3").set("-m", "4G");
    let mut machine = qemu.file("-kernel", &build("--full-host")).heavy().boot();
    let alpine = &mut machine.guest("alpine");
    assert!(alpine.run("cat /etc/alpine-release").starts_with("3.23."));
    assert_eq!(alpine.run("echo written >/root/file && sync && cat /root/file"), "written");
    assert_eq!(alpine.run("find /etc /home /usr/local -name '*quicksand*'"), "");
    assert_eq!(alpine.run("netstat -ltun | sed 1,2d"), "");
    assert_has_files(alpine);
    assert_has_greet(alpine);
    assert_clean_log(alpine);

    let debian = &mut machine.guest("debian");
    assert!(debian.run("cat /etc/debian_version").starts_with("13."));
    assert_eq!(debian.run("systemctl is-system-running --wait"), "running");
    assert_eq!(debian.run("systemctl --failed --no-legend"), "");
    assert_eq!(debian.run("echo written >/root/file && sync && cat /root/file"), "written");
    assert_eq!(debian.run("awk -F : '$2 !~ /^[!*]/' /etc/shadow"), "", "accounts not locked");
    assert_eq!(debian.run("ss -Hltun 'not ( sport = 68 or sport = 546 )'"), "", "beside DHCP");
    assert_eq!(debian.run("cat /sys/class/watchdog/watchdog0/{state,timeout}"), "active\n300");
    assert_has_files(debian);
    assert_eq!(debian.run("readlink /lib"), "usr/lib");
    assert_clean_log(debian);

    // Each has a CPU of its own.
    for name in ["alpine", "debian"] {
        machine.guest(name).run("while :; do :; done >/dev/null 2>&1 & echo $! >/tmp/spinner");
    }
    machine.watch_cpus("two CPUs to run", |halted| halted == [true, false, false]);

    for name in ["alpine", "debian"] {
        machine.guest(name).send("kill $(cat /tmp/spinner); poweroff");
        machine.expect(&format!("hardtack: {name} stopped: power-off"));
    }
    machine.expect_power_off();
}

#[test]
#[ignore = "slow"]
fn the_manuals_service_answers_on_its_forwarded_port() {
    let programs = command().with_file_name("");
    sh(&format!(
        "PATH='{}':$PATH\n{}",
        programs.display(),
        commands_of("docs/guests.md", "hello.service")
    ));
    let [file, image] = ["hello/appliance.toml", "hello.img"].map(|name| folder().join(name));
    hardtack(&["build", file.to_str().unwrap(), "-o", image.to_str().unwrap()]);
    let mut machine = Qemu::new(&["hello"])
        .file("-kernel", &image)
        .also("-netdev", "user,id=user,restrict=on,hostfwd=tcp:127.0.0.1:0-:8080")
        .also("-device", "virtio-net-pci,netdev=user,romfile=")
        .heavy()
        .boot();
    let guest = &mut machine.guest("hello");
    assert_eq!(guest.run("systemctl is-system-running --wait"), "running");
    assert_eq!(guest.run("systemctl is-enabled hello"), "enabled");
    guest.run("until ss -Hltn | grep -q :8000 && ip -4 route | grep -q default; do sleep 1; done");
    let sockets = machine.monitor("info usernet");
    let port = sockets.split_once("127.0.0.1").unwrap().1.split_whitespace().next().unwrap();
    let answer = sh(&format!("curl --noproxy '*' -fsS --max-time 120 http://127.0.0.1:{port}/"));
    assert_eq!(answer, "Hello from hello");
}

/// Makes `alpine.iso`, laid out like Alpine's and with its real kernel and initramfs. The
/// initramfs also has the key of the mock mirror.
///
/// It cannot have Alpine's signed packages, so what they would install is left in `root`, to join the
/// recipe's apkovl. Adding a serial getty is left to the initramfs.
fn make_alpine_iso() {
    let script = r#"
        mkdir -p root iso/boot iso/apks
        touch iso/apks/.boot_repository
        cp "$wheel/kernel" iso/boot/vmlinuz-virt
        mkdir initramfs
        { gzip -dc "$wheel/initrd" || true; } >initramfs.cpio
        fakeroot sh -ec 'cd initramfs; cpio -id <../initramfs.cpio; cp ../mock/keys/* etc/apk/keys
            find . | cpio --create --format=newc | gzip -1 >../iso/boot/initramfs-virt'
        fakeroot debugfs -R 'rdump / root' "$wheel/disk"
        sed -i /^ttyS0/d root/etc/inittab
        rm -r root/lib/modules root/etc/{local.d/network.start,runlevels/default/local}
        xorriso -as mkisofs -R -J -o alpine.iso iso
        stat --format %s iso/boot/initramfs-virt >initramfs-size
        rm -r iso"#;
    sh(&format!("wheel='{}'{script}", products("images/guests/alpine-wheel.toml").display()));
}

#[test]
#[ignore = "slow"]
fn alpine_boots_from_an_iso() {
    // The recipe takes packages from the mirror that has its ISO.
    let url = format!("{}/mock/good/v3.23/alpine.iso", serve_alpine());
    make_alpine_iso();
    make_files();
    let hash = sh("sha256sum <alpine.iso | cut -d ' ' -f 1; mv alpine.iso mock/good/v3.23");
    sh(&format!(
        "cp -r '{}'/images/{{appliance.toml,guests}} .
        sed -i '/guests.alpine.toml/a packages = \"greet\"' appliance.toml
        sed -i -e '/^url =/d' -e '/^sha256 =/d' guests/alpine.toml
        printf '%s = \"%s\"\\n' url {url} sha256 {hash} >>guests/alpine.toml",
        checkout().display()
    ));
    let (file, cache) = (folder().join("appliance.toml"), folder().join("cache"));
    let fetch = ["hardtack", "fetch", file.to_str().unwrap(), "--guests", "alpine"];
    cargo(&fetch, &[("HARDTACK_CACHE", &cache)]);

    // The image is baked from plain files, as a build in that cache would compile another host.
    let options = sh("ln -s cache/guests/alpine-* fetched; cat fetched/cmdline");
    sh("tail -c +$((($(cat initramfs-size) + 3) / 4 * 4 + 1)) fetched/initrd | cpio --quiet -i
        tar -C root -xf guest.apkovl.tar.gz
        tar -C root --owner=0 --group=0 -c . | gzip -1 >guest.apkovl.tar.gz
        echo guest.apkovl.tar.gz | cpio --quiet --create --format=newc >root.cpio
        rm -r root");
    let mut machine = Appliance::with_guest("alpine")
        .set("kernel", "'fetched/kernel'")
        .set("initrd", "['fetched/initrd', 'root.cpio']")
        .set("disks", "[{ image = 'fetched/disk' }]")
        .set("memory", "'512M'")
        .set("files", FILES)
        .options(&options)
        .boot();
    machine.guest("alpine").run("grep '^/dev/vda /media/vda iso9660' /proc/mounts");
    machine.guest("alpine").run("rc-service local status && test -x /etc/local.d/network.start");
    assert_has_files(&mut machine.guest("alpine"));
    assert_has_greet(&mut machine.guest("alpine"));
}
