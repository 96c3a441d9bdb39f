//! A guest behind NAT on a cloud's kind of uplink, whose lease has a small MTU.

use std::net::{Ipv4Addr, SocketAddrV4};

use hardtack_system_tests::Appliance;

use crate::lan::{Lan, Settings};
use crate::services::MANY_ADDRESSES;
use crate::support::{curl, download_and_upload, sum};

const UPLINK: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 100);
const LEN: usize = 200_000;

/// A command that asks the gateway for the addresses of `name` over TCP, and prints the last.
fn ask_over_tcp(name: &str) -> String {
    let labels = name
        .split('.')
        .flat_map(|label| [u8::try_from(label.len()).unwrap()].into_iter().chain(label.bytes()));
    let header = [0, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    let query = Vec::from_iter(header.into_iter().chain(labels).chain([0, 0, 1, 0, 1]));
    let framed = [0, u8::try_from(query.len()).unwrap()].into_iter().chain(query);
    let escaped = String::from_iter(framed.map(|byte| format!("\\{byte:o}")));
    format!("echo $(printf '{escaped}' | nc 10.174.0.1 53 | tail -c 4 | od -An -tu1)")
}

#[test]
fn long_packets_pass_an_uplink_with_a_small_mtu() {
    let lan = Lan::new(Settings { mtu: Some(1460), ..Settings::default() });
    let appliance = Appliance::with_guest("web")
        .set("net", "[{ address = '10.174.0.9' }]")
        .set("forward", "['8080:80', '9000-9010:80']");
    let mut machine = lan.plug(appliance.qemu(), "uplink", "virtio-net-pci").boot();
    let lease = machine.expect("hardtack: network default: address 192.0.2.100/24");
    assert!(lease.ends_with(", MTU 1460"), "{lease}");

    let web = &mut machine.guest("web");
    assert_eq!(web.run("cat /sys/class/net/eth0/mtu"), "1460");
    web.run("ping -c 1 -W 60 -s 3000 files.example");
    web.run("ping -c 1 -W 60 -s 3000 10.174.0.1");
    web.run("nslookup 10.174.0.9 | grep 'name = web.hardtack.internal'");
    assert_eq!(web.run(&ask_over_tcp("web")), "10 174 0 9");
    assert_eq!(web.run(&ask_over_tcp("many.example")), format!("203 0 113 {MANY_ADDRESSES}"));

    // A guest that ignores the MTU. The LAN fails on a frame that is too long.
    web.run("ip link set eth0 mtu 1500; ping -c 1 -W 60 -s 3000 files.example");
    download_and_upload(web, &lan, "files.example", LEN);
    web.run("httpd -h /tmp");
    for port in [8080, 9007] {
        assert_eq!(curl(lan.expose(SocketAddrV4::new(UPLINK, port))), sum(LEN));
    }

    lan.ping(UPLINK, 3000);
    lan.expect("the host's answer", |record| (record.echoes == [3000]).then_some(()));
    assert_eq!(machine.lines().iter().find(|line| line.contains(": dropped a ")), None);
}
