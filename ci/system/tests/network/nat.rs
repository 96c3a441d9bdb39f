//! Two guests behind NAT, on a rented server's kind of uplink.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::SystemTime;

use hardtack_system_tests::{Appliance, until};

use crate::lan::{Lan, Settings};
use crate::support::{curl, download_and_upload, sum};

const UPLINK: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 100);
/// Nine seconds before 32 bits of milliseconds, microseconds, nanoseconds and PM timer ticks all
/// wrap at once, after 27 years.
const LONG_UPTIME: &str = "clock-start=858993450";
const LEN: usize = 2_000_000;

#[test]
fn guests_reach_each_other_and_the_world_and_are_reached() {
    let lan = Lan::new(Settings { prefix: 32, lease_seconds: 20, ..Settings::default() });
    let appliance = Appliance::with_guest("web")
        .set("net", "true")
        .set("forward", "['tcp:8080:80', 'udp:6969:69']")
        .and_guest("db")
        .set("net", "[{ address = '10.174.0.9' }]")
        .set_host("syslog", "'198.51.100.7'");
    let mut machine =
        lan.plug(appliance.qemu().set("-append", LONG_UPTIME), "uplink", "virtio-net-pci").boot();
    let title = machine.expect("hardtack: image: ").replace("hardtack: ", "");
    machine.expect(
        "hardtack: network default: address 192.0.2.100/32, gateway 192.0.2.1, DNS 192.0.2.1",
    );

    let web = &mut machine.guest("web");
    assert_eq!(
        web.run("hostname; cat /etc/resolv.conf"),
        "web\nsearch hardtack.internal\nnameserver 10.174.0.1"
    );
    let features = web.run("cat /sys/class/net/eth0/device/features");
    assert!(
        [0, 1, 3, 5, 7, 8, 11, 12, 15, 29].iter().all(|&bit| &features[bit..=bit] == "1"),
        "{features}"
    );
    web.run("grep -q 'MSI.*virtio.-input' /proc/interrupts");
    download_and_upload(web, &lan, "files.example", LEN);
    web.run("ping -c 1 -W 60 files.example");
    let hops = web.run("traceroute -nI -q 1 -w 60 files.example | awk 'NR > 1 { print $2 }'");
    assert_eq!(hops, "10.174.0.1\n198.51.100.7");
    // Left to itself, TCP sizes its frames by the round-trip time.
    web.run("sysctl net.ipv4.tcp_min_tso_segs=40; httpd -h /tmp");
    assert_eq!(curl(lan.expose(SocketAddrV4::new(UPLINK, 8080))), sum(LEN));

    let db = &mut machine.guest("db");
    let counts = "cd /sys/class/net/eth0/statistics; echo $(($(cat rx_bytes) / $(cat rx_packets)))";
    assert_eq!(db.run("wget -qO- http://web/file | sha256sum"), sum(LEN));
    let mean: usize = db.run(counts).parse().unwrap();
    assert!(mean > 3000, "frames of {mean} bytes were cut on their way");
    assert_eq!(db.run(&format!("wget -qO- http://{UPLINK}:8080/file | sha256sum")), sum(LEN));

    // Nothing listens on the forwarded UDP port, so the datagram shows in the guest's NoPorts
    // counter.
    lan.send(SocketAddrV4::new(UPLINK, 6969), b"knock");
    machine
        .guest("web")
        .run("until awk '/^Udp: [0-9]/ { exit $3 == 0 }' /proc/net/snmp; do sleep 0.1; done");

    lan.expect("a renewal", |record| (record.renewals > 0).then_some(()));
    machine.guest("db").run(
        "ip address add 10.174.0.10/24 dev eth0; ! arping -c 1 -w 1 -s 10.174.0.10 10.174.0.1",
    );
    machine.expect("hardtack: db: dropped a frame on default (1 so far): it is from 10.174.0.10");

    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (before, web) = (now(), &mut machine.guest("web"));
    let dates = web.run("until [ $(cut -d. -f1 /proc/uptime) -gt 10 ]; do sleep 1; done; date +%s; cat /sys/class/rtc/rtc0/since_epoch");
    let is_right = |date: &str| (before - 5..now() + 5).contains(&date.parse().unwrap());
    assert!(dates.lines().all(is_right), "{dates}");
    let mut counts = || {
        machine.status("db")["network"]
            .split(", ")
            .map(|part| !part.starts_with("0 "))
            .collect::<Vec<_>>()
    };
    until("db's frames to be counted", || counts() == [true; 3]);
    assert!(machine.lines().iter().any(|line| line.contains(", up 9942d 01:")));

    for name in ["web", "db"] {
        machine.guest(name).send(&format!("echo farewell from {name}; poweroff -f"));
        machine.expect(&format!("hardtack: {name} stopped: power-off"));
    }
    machine.expect_power_off();
    for line in [
        &format!("<29>1 - 192.0.2.100 hardtack - - - {title}"),
        "<29>1 - 192.0.2.100 hardtack - - - web started",
        "<14>1 - 192.0.2.100 db - - - farewell from db",
        "<29>1 - 192.0.2.100 hardtack - - - db stopped: power-off",
    ] {
        lan.expect(line, |record| record.syslog.iter().find(|logged| *logged == line).map(drop));
    }
    let (clients, sources) =
        lan.with_record(|record| (record.clients.clone(), record.sources.len()));
    assert_eq!((clients, sources), (vec![UPLINK.to_string(); 2], 1), "only the host shows outside");
}
