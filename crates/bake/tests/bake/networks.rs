//! Networks: what the builder chooses, and what it refuses.

use hardtack_bake::Image;
use hardtack_manifest::network::{Choice, Mode, Plan, Trailer};
use zerocopy::TryFromBytes;

use crate::support::{TestDir, unpack};

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

fn guest(name: &str, keys: &str) -> String {
    format!("[guests.{name}]\nkernel = 'vmlinuz'\n{keys}\n")
}

fn plan(image: &Image) -> Option<Plan> {
    let bytes = unpack(image, image.payload().host().networks?);
    Some(Plan::try_read_from_bytes(&bytes).unwrap())
}

fn identity(plan: &Plan, name: &str) -> String {
    let nic = plan.nics.iter().find(|nic| *nic.name == *name.as_bytes()).unwrap();
    format!("{} {}", nic.mac, nic.address.get().unwrap())
}

#[test]
fn a_guest_keeps_its_address_whoever_joins_or_leaves() {
    let folder = TestDir::new();
    let alone = plan(&folder.bake(guest("web", "net = true"))).unwrap();
    assert_eq!(identity(&alone, "web"), "02:05:3f:73:38:2b 10.174.0.197", "this is a promise");
    let crowd: String = (0..62).map(|n| guest(&format!("g{n}"), "net = true")).collect();
    let text = guest("db", "net = true") + &guest("web", "net = true") + &crowd;
    let all = plan(&folder.bake(&text)).unwrap();
    assert_eq!(identity(&all, "web"), identity(&alone, "web"));
    let mut addresses = Vec::from_iter(all.nics.iter().map(|nic| nic.address.get()));
    addresses.sort();
    addresses.dedup();
    assert_eq!(addresses.len(), 64);

    let names = Vec::from_iter((30..62).map(|n| format!("g{n}")));
    let chosen = Vec::from_iter(names.iter().map(String::as_str));
    folder.bake_to(text.as_bytes(), &chosen, &folder.path("few.img")).unwrap();
    let few = plan(&Image::read(&folder.path("few.img")).unwrap()).unwrap();
    assert!(chosen.iter().all(|name| identity(&few, name) == identity(&all, name)));
    assert_eq!((few.nics.len(), few.nics[31].guest), (32, 31));
}

#[test]
fn networks_on_one_nic_share_an_uplink_and_unused_ones_are_left_out() {
    let folder = TestDir::new();
    assert_eq!(plan(&folder.bake(guest("web", "net = false\n[networks.idle]"))), None);
    let text =
        guest(
            "web",
            "net = ['a', 'b', 'lan', 'inner']\nforward = { port = 'udp:53', network = 'b' }",
        ) + &guest("gate", "net = { network = 'inner', router = true, address = '10.5.0.2' }")
            + "[host]\nsyslog = { server = '192.0.2.9:1514', network = 'lan' }
        [networks.a]
        [networks.b]\naddress = '203.0.113.5/32'\ngateway = '198.51.100.1'
        [networks.lan]\nuplink = 'bridge'\nnic = '0001:3b:02.1'\nvlan = 9
        [networks.inner]\nuplink = 'none'\nsubnet = '10.5.0.0/16'\nmtu = 9000";
    let plan = plan(&folder.bake(text)).unwrap();
    let ([a, b, lan, inner], [shared, own]) = (&plan.networks[..], &plan.uplinks[..]) else {
        panic!()
    };
    assert_eq!((a.uplink, b.uplink, lan.uplink, lan.mode), (0, 0, 1, Mode::Bridge));
    assert!(a.host != b.host && shared.address.to_string() == "203.0.113.5/32");
    assert_eq!((own.choice, own.key, own.has_host), (Choice::Pci, [0, 1, 0x3b, 0x11, 0, 0], true));
    assert_eq!(
        (inner.host.to_string(), inner.router),
        ("10.5.0.1/16".into(), plan.nics[4].address)
    );
    assert_eq!(
        Vec::from_iter(plan.nics.iter().map(|nic| nic.per_machine)),
        [false, false, true, false, false]
    );
    assert_eq!((plan.forwards[0].nic, plan.forwards[0].guest_port.get()), (1, 53));
    assert_eq!((plan.syslog.uplink, plan.syslog.port.get()), (1, 1514));
}

#[test]
fn forwards_may_be_spelled_as_docker_does() {
    let spellings = [
        ("'8080:80'", "tcp:8080:80"),
        ("'tcp:80'", "tcp:80:80"),
        ("'53:53/udp'", "udp:53:53"),
        ("' 0.0.0.0:53:5353/TCP '", "tcp:53:5353"),
        ("443", "tcp:443:443"),
        ("'UDP:6000-6002:7000-7002'", "udp:6000-6002:7000-7002"),
        ("'10000-65535/udp'", "udp:10000-65535:10000-65535"),
        ("{ port = '9000-9100:22' }", "tcp:9000-9100:22"),
    ];
    let list = spellings.map(|(typed, _)| typed).join(", ");
    let needs =
        TestDir::new().bake(guest("web", &format!("net = true\nforward = [{list}]"))).needs();
    let forwards = needs.network_trailer.forwards(needs.networks.as_ref().unwrap());
    let baked = forwards.map(|(forward, ports)| format!("{}:{ports}", forward.protocol_name()));
    assert_eq!(Vec::from_iter(baked), spellings.map(|(_, meant)| meant));
}

#[test]
fn ping_is_turned_off_for_a_whole_uplink() {
    let folder = TestDir::new();
    let trailer = |keys: &str| {
        let networks = format!("net = ['a', 'b', 'c']\n[networks]\na = {{}}\nc.vlan = 2\n{keys}");
        folder.bake(guest("web", &networks)).needs().network_trailer
    };
    assert_eq!(trailer("b.ping = true"), Trailer::ABSENT);
    let silent = trailer("b.ping = false");
    assert_eq!([0, 1].map(|uplink| silent.answers_ping(uplink)), [false, true]);
}

#[test]
fn keys_without_effect_are_warned_of() {
    let folder = TestDir::new();
    let on = |keys| format!("net = true\n[networks.default]\n{keys}");
    for (keys, cause, remedy) in [
        ("[networks.default]".into(), "no guest is on network default", "net = \"default\""),
        (on("uplink = 'bridge'\nping = false"), "no address on this bridge", "an `address`"),
        (
            "[host]\nsyslog = '192.0.2.1'\n[networks.default]\ndhcp = false".into(),
            "`dhcp` has no effect",
            "net = \"default\"",
        ),
        (on("allow = ['10.0.0.0/8', '10.174.0.9']"), "is on network default", "`forward`"),
        (
            on("address = '192.0.2.5/24'\nallow = ['192.0.2.9', '0.0.0.0/0', '203.0.113.0/24']"),
            "may reach 203.0.113.0/24 anyway",
            "firewall",
        ),
        (on("dns = []"), "an empty `dns`", "list a server"),
        (on("uplink = 'none'\ndhcp = false\ndns = '192.0.2.1'"), "`dhcp` is off", "remove `dns`"),
        (on("address = '192.0.2.5/24'\ndns = '198.51.100.1'"), "cannot be reached", "`gateway`"),
        (
            on("address = '192.0.2.5/24'\n[host]\nsyslog = '198.51.100.1'"),
            "cannot be reached",
            "`gateway`",
        ),
        ("net = true\nforward = '1-100/udp'".into(), "UDP port 68", "split the range"),
    ] {
        folder.warns(&guest("web", &keys), 2 + keys.lines().count(), cause, remedy);
    }
}

#[test]
fn clashes_are_refused() {
    let folder = TestDir::new();
    let second = |first, keys| format!("{first}\n[guests.db]\nkernel = 'vmlinuz'\n{keys}");
    for (keys, cause, remedy) in [
        (
            second("net = true\nforward = 'tcp:80'", "net = true\nforward = 'tcp:80:81'"),
            "TCP port 80 is forwarded to web already",
            "another port",
        ),
        (
            second("net = { address = '10.174.0.5' }", "net = { address = '10.174.0.5' }"),
            "web has the address 10.174.0.5",
            "another",
        ),
        (
            second("net = { mac = '02:00:00:00:00:05' }", "net = { mac = '02-00-00-00-00-05' }"),
            "web has the MAC",
            "another `mac`",
        ),
    ] {
        folder.refuses_keys(&keys, cause, remedy);
    }
    for (keys, cause, remedy) in [
        (
            "net = true\nforward = ['80-90',\n'70-85:1070-1085']",
            "TCP port 80 is forwarded to web already",
            "another port",
        ),
        (
            "net = ['a', 'b']\n[networks]\na.ping = true\nb.ping = false",
            "`dns` or `ping`",
            "one of them only",
        ),
        (
            "[networks.a]\nsubnet = '10.0.0.0/8'\n[networks.b]\nsubnet = '10.1.0.0/24'",
            "overlaps 10.0.0.0/8, the `subnet` of a",
            "another `subnet`",
        ),
        (
            "[networks.a]\naddress = '10.1.0.9/16'\nsubnet = '10.1.5.0/24'",
            "the `address` of a",
            "another `subnet`",
        ),
        (
            "net = ['a', 'b']\n[networks]\na.uplink = 'bridge'\nb.uplink = 'bridge'",
            "they are one bridge",
            "another `nic` or `vlan`",
        ),
        (
            "net = ['a', 'b']\n[networks]\na.address = 'dhcp'\nb.address = '192.0.2.1/24'",
            "differ in `address`",
            "one of them only",
        ),
        (
            "net = { address = '10.174.0.1' }",
            "not an address for a guest",
            "from 10.174.0.2 to 10.174.0.254",
        ),
        ("net = { mac = '02:00:00:00:00:01' }", "the host has the MAC", "another `mac`"),
        ("net = true\nforward = 'udp:68'", "DHCP client", "another port"),
        (
            "net = true\n[host]\nsyslog = '10.174.0.5'",
            "a subnet of the guests'",
            "beyond the uplink",
        ),
    ] {
        folder.refuses_keys(keys, cause, remedy);
    }
    let tiny = format!(
        "[networks.default]\nsubnet = '10.0.0.0/30'\n{}",
        guest("web", "net = ['default',\n'default']")
    );
    folder.refuses(tiny, 6, "no address left for web", "larger `subnet`");
    let manual = format!(
        "[networks.default]\ndhcp = false\n{}",
        guest("web", "net = true\nforward = 'tcp:80'")
    );
    folder.refuses(manual, 6, "no known address", "an `address`");
}

#[test]
fn mistakes_are_refused() {
    let folder = TestDir::new();
    for (keys, cause, remedy) in [
        ("net = 'defualt'", "there is no network `defualt`", "did you mean `default`?"),
        ("net = 1", "must be a string", "quotes"),
        ("net = { mac = '01:00:00:00:00:01' }", "`mac` cannot be", "even first byte"),
        ("net = { ip = '10.174.0.5' }", "unknown key `ip`", "`address`?"),
        ("forward = 'tcp:80'", "has no NIC on a network with NAT", "net = true"),
        ("net = true\nforward = '90-80'", "`forward` cannot be", "\"8000-8010\""),
        ("net = true\nforward = '80-90:80-85'", "`forward` cannot be", "as many ports"),
        ("net = true\nforward = '80:80-85'", "`forward` cannot be", "as many ports"),
        ("net = true\nforward = '80:80/sctp'", "`forward` cannot be", "tcp or udp"),
        ("net = true\nforward = 'tcp:53/udp'", "`forward` cannot be", "\"53:53/udp\""),
        ("net = true\nforward = '127.0.0.1:80:80'", "`forward` cannot be", "`from` limits"),
        ("[networks.a]\nuplink = 'none'\nping = false", "no uplink", "remove `ping`"),
        ("net = true\nforward = 'tcp:65536'", "`forward` cannot be", "\"tcp:8080:80\""),
        ("net = true\nforward = { port = 'tcp:80', from = [] }", "lists nobody", "remove `from`"),
        ("[networks.a]\nuplink = 'bridged'", "cannot be \"bridged\"", "`bridge`?"),
        (
            "[networks.a]\nuplink = 'bridge'\nsubnet = '10.0.0.0/24'",
            "means nothing for a bridge",
            "remove `subnet`",
        ),
        ("[networks.a]\nuplink = 'none'\nvlan = 5", "no uplink", "remove `vlan`"),
        ("[networks.a]\nvlan = 4095", "cannot be 4095", "1 to 4094"),
        ("[networks.a]\nmtu = 9000", "cannot be 9000", "1280 to 1500"),
        ("[networks.a]\nnic = 'eth0'", "`nic` cannot be \"eth0\"", "PCI address"),
        ("[networks.a]\naddress = '192.0.2.5'", "`address` cannot be", "its prefix"),
        ("[networks.a]\ngateway = '192.0.2.1'", "a static `address`", "add an `address`"),
        ("[networks.a]\nallow = ['192.168.1.5/24']", "beyond its prefix", "\"192.168.1.0/24\""),
        ("[networks.a]\nsubnet = '127.0.0.0/24'", "cannot be given addresses", "private subnet"),
        ("[networks.'a b']", "a network cannot be named", "ASCII"),
        ("[host]\nsyslog = '192.0.2.300'", "`syslog` cannot be", "IPv4 address"),
        ("[host]\nmetrics = 'udp://ops.example'", "`metrics` cannot be", "192.0.2.10:8125"),
        ("[host]\nntp = 'dhcp'", "takes no lease", "a time server"),
        (
            "[networks.a]\naddress = '192.0.2.5/24'\n[host]\nntp = 'ops.example'",
            "looked up",
            "`dns`",
        ),
        (
            "[networks.default]\nuplink = 'none'\n[host]\nsyslog = '192.0.2.1'",
            "needs a network with an uplink",
            "\"nat\"",
        ),
        ("ssh_keys = 'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAA'", "not an SSH public key", ".pub"),
        ("ssh_keys = 'key.pub'", "there is no file", "relative to"),
        ("ssh_keys = \"-----BEGIN OPENSSH PRIVATE KEY-----\\n\"", "a private key", ".pub"),
    ] {
        folder.refuses_keys(keys, cause, remedy);
    }
}

#[test]
fn ssh_keys_become_a_credential() {
    let folder = TestDir::new();
    folder.write("keys.pub", format!("\u{feff}# mine\r\n\r\nrestrict {KEY} b\r\n"));
    let loaded = folder.boot(&format!("kernel = 'vmlinuz'\nssh_keys = ['{KEY} a', 'keys.pub']"));
    folder.write("smbios", loaded.bytes(0xf_0000u64, 0x1000));
    let found = folder.sh("grep -ao 'credential.binary:ssh.authorized_keys.root=[[:print:]]*' smbios | cut -d = -f 2- | base64 -d");
    assert_eq!(found.trim_end(), format!("{KEY} a\nrestrict {KEY} b"));
}
