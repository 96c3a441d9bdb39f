//! virtio-net with only the legacy interface, as Google Cloud has it.

use std::net::Ipv4Addr;

use hardtack_system_tests::Appliance;

use crate::lan::{Lan, Settings};
use crate::support::download_and_upload;

/// Both lengths of header, with and without a descriptor of its own, in rings of several sizes.
const MODELS: [&str; 4] = [
    "any_layout=off,rx_queue_size=1024,host_mtu=1460",
    "any_layout=off,mrg_rxbuf=off",
    "mrg_rxbuf=off,rx_queue_size=512",
    "vectors=0",
];

#[test]
fn each_kind_of_legacy_nic_works() {
    let mut appliance = Appliance::with_guest("web").set("net", "['n0', 'n1', 'n2', 'n3']");
    for n in 0..4 {
        let keys = format!("nic = '52:54:00:00:00:0{n}'\nsubnet = '10.9.{n}.0/24'");
        appliance = appliance.network(&format!("n{n}"), &keys);
    }
    // The NICs are behind a bridge, which must pass their I/O ports on.
    let mut qemu = appliance.qemu().also("-device", "pci-bridge,id=bridge,chassis_nr=1");
    let mut lans = Vec::new();
    for (n, options) in (0..).zip(MODELS) {
        let server = Ipv4Addr::new(198, 51, 100, 10 + n);
        let lan = Lan::new(Settings { server, ..Settings::default() });
        let model = format!("virtio-net-pci,disable-modern=on,bus=bridge,{options}");
        qemu = lan.plug(qemu, &format!("n{n}"), &format!("{model},mac=52:54:00:00:00:0{n}"));
        lans.push((lan, server));
    }
    let mut machine = qemu.boot();
    machine.expect_lines("four uplinks", |lines| {
        lines.iter().filter(|line| line.contains(": address ")).count() == 4
    });
    for (n, (lan, server)) in lans.iter().enumerate() {
        let guest = &mut machine.guest("web");
        guest.run(&format!("ip route add {server} via 10.9.{n}.1"));
        // Even the longest ring wraps.
        download_and_upload(
            guest,
            lan,
            &server.to_string(),
            if n == 0 { 1_600_000 } else { 400_000 },
        );
    }
    assert_eq!(machine.lines().iter().find(|line| line.contains("resetting")), None);
}
