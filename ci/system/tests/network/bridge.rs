//! Guests on the LAN itself.

use hardtack_system_tests::{Appliance, Qemu};

use crate::lan::{Lan, ROUTER6, Settings};
use crate::support::download_and_upload;

/// Two LANs, the inner one a VLAN, and between them a guest that routes. `inner` is on the inner.
#[test]
fn a_firewall_guest_stands_between_two_nics() {
    let outer = Lan::new(Settings::default());
    let inner = Lan::new(Settings {
        server: [203, 0, 113, 7].into(),
        vlan: Some(7),
        ..Settings::default()
    });
    let appliance = Appliance::with_guest("firewall")
        .set("net", "[{ network = 'wan', router = true }, { network = 'lan', router = true, mac = '02:00:00:00:00:fe' }]")
        .and_guest("inner")
        .set("net", "'lan'")
        .network("wan", "uplink = 'bridge'\nnic = '00:08.0'")
        .network("lan", "uplink = 'bridge'\nnic = '00:09.0'\nvlan = 7");
    let qemu = outer.plug(appliance.qemu(), "wan", "e1000e,addr=8");
    let mut machine = inner.plug(qemu, "lan", "igb,addr=9").boot();

    // The guest is on its LAN, with that LAN's lease, over IPv4 and IPv6.
    let guest = &mut machine.guest("inner");
    guest.run("until ip route | grep -q default; do sleep 0.1; done");
    download_and_upload(guest, &inner, "files.example", 100_000);
    let address = guest.run("ip -4 -o address show eth0 | tr -s ' /' '\\n' | grep -m 1 ^192");
    assert_eq!(inner.with_record(|record| record.clients[0].clone()), address);
    guest.run(&format!(
        "ip address add 2001:db8::2/64 dev eth0; until ping -c 1 -W 1 {ROUTER6}; do sleep 0.2; done"
    ));

    // Both LANs use one subnet, so the firewall keeps an address on the outer one only, and routes
    // the guest's by itself.
    machine.guest("firewall").run(&format!(
        "until [ $(ip -4 -o address | grep -c 192.0.2) = 2 ]; do sleep 0.1; done; \
         ip address flush dev eth0; ip address flush dev eth1; ip address add 192.0.2.50/24 dev eth0; \
         ip route add default via 192.0.2.1; ip route add {address} dev eth1; \
         cd /proc/sys/net/ipv4; echo 1 >ip_forward; echo 1 >conf/all/proxy_arp"
    ));
    let guest = &mut machine.guest("inner");
    guest.run("arp -s 192.0.2.254 02:00:00:00:00:fe; ip route add 198.51.100.7 via 192.0.2.254");
    download_and_upload(guest, &outer, "198.51.100.7", 300_000);
    assert_eq!(outer.with_record(|record| record.clients[0].clone()), address);

    machine.guest("firewall").run("ip route add prohibit 198.51.100.7");
    let refusal = machine.guest("inner").run("! wget -qO- http://198.51.100.7/1");
    assert!(refusal.contains("No route to host"), "{refusal}");
    let mac = machine.guest("inner").run("tr -d : </sys/class/net/eth0/address");
    let saw = |lan: &Lan| {
        lan.with_record(|record| {
            record.sources.iter().any(|seen| seen.map(|byte| format!("{byte:02x}")).concat() == mac)
        })
    };
    assert_eq!((saw(&inner), saw(&outer)), (true, false));
}

#[test]
fn a_bridged_mac_is_the_same_at_each_boot_and_differs_between_machines() {
    let image = Appliance::with_guest("web")
        .set("net", "true")
        .network("default", "uplink = 'bridge'")
        .bake();
    let [first, again, other] = [1, 1, 2].map(|last| {
        let qemu =
            Qemu::new(&["web"]).file("-kernel", &image).also("-netdev", "user,id=user,restrict=on");
        let device = format!("e1000,netdev=user,romfile=,mac=52:54:00:00:00:0{last}");
        qemu.also("-device", &device).boot().expect("hardtack: web: on network default as 02:")
    });
    assert!(first == again && first != other, "{first}\n{again}\n{other}");
}
