//! Whole distributions.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::{fs, thread};

use hardtack_system_tests::{Appliance, Qemu, cargo, checkout, folder, products, sh, stock_image};

use crate::kernels::assert_clean_log;

#[test]
fn alpine_and_debian_run_side_by_side() {
    let by_alias = stock_image(&["image", "--features", "guests=alpine,debian"]);
    let image = stock_image(&["build", "--package", "appliance", "--features", "alpine,debian"]);
    sh(&format!("cmp '{0}' '{1}'; rm '{0}'", by_alias.display(), image.display()));

    let qemu = Qemu::new(&["alpine", "debian"]).set("-smp", "3").set("-m", "4G");
    let mut machine = qemu.file("-kernel", &image).heavy().boot();
    let alpine = &mut machine.guest("alpine");
    assert!(alpine.run("cat /etc/alpine-release").starts_with("3.23."));
    assert_eq!(alpine.run("echo written >/root/file && sync && cat /root/file"), "written");
    assert_eq!(alpine.run("find /etc /home /usr/local -name '*quicksand*'"), "");
    assert_eq!(alpine.run("netstat -ltun | sed 1,2d"), "");
    assert_clean_log(alpine);

    let debian = &mut machine.guest("debian");
    assert!(debian.run("cat /etc/debian_version").starts_with("13."));
    assert_eq!(debian.run("systemctl is-system-running --wait"), "running");
    assert_eq!(debian.run("systemctl --failed --no-legend"), "");
    assert_eq!(debian.run("echo written >/root/file && sync && cat /root/file"), "written");
    assert_eq!(debian.run("awk -F : '$2 !~ /^[!*]/' /etc/shadow"), "", "accounts not locked");
    assert_eq!(debian.run("ss -Hltun 'not ( sport = 68 or sport = 546 )'"), "", "beside DHCP");
    assert_eq!(debian.run("cat /sys/class/watchdog/watchdog0/{state,timeout}"), "active\n300");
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

/// Serves one request for a file on loopback, and returns its URL.
fn serve(file: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/alpine.iso", listener.local_addr().unwrap());
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        stream.write_all(&fs::read(file).unwrap()).unwrap();
    });
    url
}

/// Makes `alpine.iso`, laid out like Alpine's and with its real kernel and initramfs.
///
/// It cannot have Alpine's signed packages, so what they would install is left in `root`, to join the
/// recipe's apkovl. Adding a serial getty is left to the initramfs.
fn make_alpine_iso() {
    let script = r#"
        mkdir -p root iso/boot iso/apks
        touch iso/apks/.boot_repository
        cp "$wheel/kernel" iso/boot/vmlinuz-virt
        cp "$wheel/initrd" iso/boot/initramfs-virt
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
    make_alpine_iso();
    let url = serve(folder().join("alpine.iso"));
    let hash = sh("sha256sum <alpine.iso | cut -d ' ' -f 1");
    sh(&format!(
        "cp -r '{}'/images/{{appliance.toml,guests}} .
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
        .options(&options)
        .boot();
    machine.guest("alpine").run("grep '^/dev/vda /media/vda iso9660' /proc/mounts");
    machine.guest("alpine").run("rc-service local status && test -x /etc/local.d/network.start");
}
