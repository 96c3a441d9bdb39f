//! Each kind of host NIC.

use std::net::{Ipv4Addr, TcpListener};

use hardtack_system_tests::{Appliance, Qemu};

use crate::lan::{Lan, Settings};
use crate::support::{curl, download_and_upload, sum};

const MODELS: [&str; 4] = ["e1000", "e1000e", "igb", "virtio-net-pci"];

/// One guest with a network on each model, and one on QEMU's user network. `place` puts NIC number
/// `n` in the machine, and returns its bus.
fn each_nic_works(prepare: impl Fn(Qemu) -> Qemu, place: impl Fn(Qemu, u8) -> (Qemu, String)) {
    let mut appliance = Appliance::with_guest("web")
        .set("net", "['user', 'n0', 'n1', 'n2', 'n3']")
        .set("forward", "'tcp:8080:80'")
        .network("user", "nic = '00:1e.0'");
    for n in 0..4 {
        let address = if n == 1 { "address = '192.0.2.9/32'\ngateway = '192.0.2.1'" } else { "" };
        let keys = format!("nic = '52:54:00:00:00:0{n}'\nsubnet = '10.9.{n}.0/24'\n{address}");
        appliance = appliance.network(&format!("n{n}"), &keys);
    }
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut qemu = prepare(appliance.qemu())
        .also("-netdev", &format!("user,id=user,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:8080"))
        .also("-device", "virtio-net-pci,netdev=user,addr=1e.0,romfile=");
    let mut lans = Vec::new();
    for (n, model) in (0..).zip(MODELS) {
        let lan = Lan::new(Settings {
            server: Ipv4Addr::new(198, 51, 100, 10 + n),
            ..Settings::default()
        });
        let (placed, bus) = place(qemu, n);
        qemu = lan.plug(
            placed,
            &format!("n{n}"),
            &format!("{model},bus={bus},mac=52:54:00:00:00:0{n}"),
        );
        lans.push(lan);
    }
    let mut machine = qemu.boot();
    let addresses =
        |lines: &[String]| lines.iter().filter(|line| line.contains(": address ")).count() == 5;
    machine.expect_lines("five uplinks", addresses);

    for (n, lan) in lans.iter().enumerate() {
        let server = format!("198.51.100.{}", 10 + n);
        machine.guest("web").run(&format!("ip route add {server} via 10.9.{n}.1"));
        // Each descriptor ring wraps more than once.
        download_and_upload(&mut machine.guest("web"), lan, &server, 500_000 + n);
    }
    for state in ["off", "on"] {
        (0..4).for_each(|n| drop(machine.monitor(&format!("set_link n{n} {state}"))));
        let word = if state == "on" { "link is up" } else { "link is down" };
        let count = if state == "on" { 9 } else { 4 };
        machine.expect_lines(word, |lines| {
            lines.iter().filter(|line| line.ends_with(word)).count() == count
        });
    }
    for (n, lan) in lans.iter().enumerate() {
        download_and_upload(
            &mut machine.guest("web"),
            lan,
            &format!("198.51.100.{}", 10 + n),
            20_000,
        );
    }

    machine.guest("web").run("httpd -h /tmp");
    assert_eq!(curl(port), sum(20_000));
    let troubles = ["polled", "resetting", "malformed"];
    let trouble =
        machine.lines().iter().find(|line| troubles.iter().any(|word| line.contains(word)));
    assert_eq!(trouble, None);
}

#[test]
fn each_nic_works_and_outlives_its_link_with_no_core_to_spare() {
    each_nic_works(|qemu| qemu.set("-smp", "1"), |qemu, _| (qemu, "pci.0".into()));
}

#[test]
#[ignore = "slow"]
fn each_nic_works_behind_a_bridge() {
    let place = |qemu: Qemu, n| {
        let bridge =
            if n == 0 { "pcie-pci-bridge".into() } else { format!("pcie-root-port,chassis={n}") };
        (
            qemu.also("-device", &format!("{bridge},id=b{n}")),
            format!("b{n}{}", if n == 0 { ",addr=1" } else { "" }),
        )
    };
    each_nic_works(|qemu| qemu.set("-machine", "q35"), place);
}

#[test]
fn without_a_supported_nic_the_ids_are_listed_and_guests_start() {
    let qemu = Appliance::with_guest("web").set("net", "true").qemu();
    let qemu = qemu
        .also("-netdev", "user,id=user,restrict=on")
        .also("-device", "rtl8139,netdev=user,romfile=");
    let mut machine = qemu.boot();
    let line = machine.expect("hardtack: no supported NIC");
    assert!(line.contains("driver = \"linux\"") && line.ends_with("PCI IDs found: 10ec:8139"));
    machine.expect("hardtack: web started");
}
