//! The example in `images/web`, built as its file says.

use std::fs;

use hardtack_system_tests::{Qemu, checkout, folder, hardtack, sh};

use crate::support::{Disk, NVME, expect_all};

fn serves_its_page(boots: usize) {
    let (file, image) = ("images/web/appliance.toml", folder().join("web.img"));
    // It needs only the BusyBox guest, which is in the cache.
    hardtack(&["fetch", file]);
    hardtack(&["build", file, "-o", image.to_str().unwrap()]);
    let disk = Disk { name: "web-data", sector: 512, ..NVME };
    disk.make();
    let page = fs::read_to_string(checkout().join("images/web/index.html")).unwrap();

    for boot in 1..=boots {
        let mut machine = disk
            .attach(Qemu::new(&["web"]).file("-kernel", &image), "")
            .also("-netdev", "user,id=user,restrict=on,hostfwd=tcp:127.0.0.1:0-:80")
            .also("-device", "virtio-net-pci,netdev=user,romfile=")
            .boot();
        expect_all(&mut machine, &["network default: address", "serving /mnt/www"]);
        let port = machine.forwarded_port(80);
        // The server prints its line just before it listens.
        let curl = "curl --noproxy '*' -fsS --max-time 60 --retry 7 --retry-all-errors";
        let fetch = |path| sh(&format!("{curl} http://127.0.0.1:{port}/{path}"));
        assert_eq!(fetch(""), page.trim_end());
        assert_eq!(fetch("boots.txt").lines().count(), boot);
    }
}

#[test]
fn the_example_boots_into_its_web_server() {
    serves_its_page(1);
}

#[test]
#[ignore = "slow"]
fn its_data_outlasts_a_power_cut() {
    serves_its_page(2);
}
