//! A NIC for each uplink, on QEMU's user network, and the forwarded ports on loopback.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};

use hardtack_bake::Needs;
use hardtack_manifest::network::{Choice, Forward, Mac, Plan, Subnet, Uplink};

/// Where QEMU's user network has itself, and the first address that it leases.
const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
const LEASED: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
/// The prefixes that QEMU takes and that leave room for its own addresses.
const PREFIXES: std::ops::RangeInclusive<u8> = 4..=28;
/// Bus 0's slots from here on are left to NICs that ask for them, and its last ones to bridges.
const FIRST_FREE_SLOT: u8 = 3;
const FIRST_BRIDGE_SLOT: u8 = 24;
const BRIDGES: u8 = 8;
/// What is added to a port that cannot be had, so that 80 becomes 10080.
const DETOUR: u16 = 10_000;

/// The arguments for QEMU. Says where each port leads, and what this machine cannot be given.
pub fn arguments(needs: &Needs, offline: bool) -> Vec<String> {
    let Some(plan) = needs.networks.as_deref() else { return Vec::new() };
    let has_virtio = needs.nic_drivers.contains(&"virtio-net");
    let model = if has_virtio { "virtio-net-pci" } else { "e1000e" };
    let (mut pinned, mut others, mut bridges) = (Vec::new(), Vec::new(), 0);
    let mut taken = BTreeSet::new();
    for (index, uplink) in (0..).zip(&*plan.uplinks) {
        let ((bus, place), lan) = match place(uplink).and_then(|at| Ok((at, Lan::of(uplink)?))) {
            Ok(found) => found,
            Err(why) => {
                eprintln!("network {} gets no NIC here: {why}", uplink.name);
                continue;
            }
        };
        let restrict = if offline { "on" } else { "off" };
        let mut netdev = format!("user,id=uplink{index},restrict={restrict}{}", lan.options);
        for forward in plan.forwards.iter() {
            if plan.nic(forward.nic).is_some_and(|(_, network)| network.uplink == index) {
                netdev.extend(lan.forward(plan, forward, &mut taken));
            }
        }
        bridges = bridges.max(bus);
        let device = format!("{model},netdev=uplink{index},romfile={place}");
        let list = if uplink.choice == Choice::Pci { &mut pinned } else { &mut others };
        list.extend(["-netdev".into(), netdev, "-device".into(), device]);
    }
    // The firmware numbers the buses in the order of their bridges' slots.
    let bridges = (1..=bridges).zip(FIRST_BRIDGE_SLOT..).flat_map(|(bus, slot)| {
        [
            "-device".into(),
            format!("pci-bridge,id=bus{bus},chassis_nr={bus},shpc=off,addr={slot:x}"),
        ]
    });
    bridges.chain(pinned).chain(others).collect()
}

/// The bus of the NIC that `uplink` asks for, and the options that make it that NIC.
fn place(uplink: &Uplink) -> Result<(u8, String), &'static str> {
    let [high, low, bus, function, ..] = uplink.key;
    let slot = function >> 3;
    match uplink.choice {
        _ if uplink.vlan != 0 => Err("QEMU's user network has no VLANs"),
        Choice::Automatic => Ok((0, String::new())),
        Choice::Mac => Ok((0, format!(",mac={}", Mac(uplink.key)))),
        Choice::Pci => match ([high, low, function & 7], bus, slot) {
            ([0, 0, 0], 0, FIRST_FREE_SLOT..FIRST_BRIDGE_SLOT) => {
                Ok((0, format!(",addr={slot:x}")))
            }
            ([0, 0, 0], 1..=BRIDGES, _) => Ok((bus, format!(",bus=bus{bus},addr={slot:x}"))),
            _ => Err("QEMU's machine has no such PCI address"),
        },
    }
}

/// A user network that an uplink's settings work on.
struct Lan {
    options: String,
    /// The host's address, and the one that clients on loopback come from.
    host: Ipv4Addr,
    gateway: Ipv4Addr,
}

impl Lan {
    fn of(uplink: &Uplink) -> Result<Self, &'static str> {
        let Some(host) = uplink.address.address.get() else {
            return Ok(Self { options: String::new(), host: LEASED, gateway: GATEWAY });
        };
        let (gateway, longest) = (uplink.gateway.get(), uplink.address.prefix);
        let subnet = (PREFIXES.rev().map(|prefix| Subnet::new(host, prefix)))
            .filter(|subnet| subnet.prefix <= longest.max(*PREFIXES.start()))
            .find(|subnet| gateway.is_none_or(|gateway| subnet.contains(gateway)))
            .ok_or("its gateway is too far from its address for QEMU's user network")?;
        let base = host & subnet.mask();
        let mut spare = (1..).map(|offset| Ipv4Addr::from_bits(base.to_bits() + offset));
        let mut spare = |but: Option<Ipv4Addr>| {
            spare.find(|&ip| ![Some(host), gateway, but].contains(&Some(ip))).unwrap_or(base)
        };
        // QEMU answers DNS at an address of its own, and routes to any that lies outside.
        let dns = uplink.dns.first().and_then(|dns| dns.get());
        let dns = dns.filter(|&dns| subnet.contains(dns) && Some(dns) != gateway);
        let (gateway, leased) = (gateway.unwrap_or_else(|| spare(dns)), spare(dns));
        let (dns, prefix) = (dns.unwrap_or_else(|| spare(None)), subnet.prefix);
        let options = format!(",net={base}/{prefix},host={gateway},dns={dns},dhcpstart={leased}");
        Ok(Self { options, host, gateway })
    }

    /// The option for `forward`, on its own port of loopback or the nearest that can be had.
    fn forward(
        &self,
        plan: &Plan,
        forward: &Forward,
        taken: &mut BTreeSet<(u8, u16)>,
    ) -> Option<String> {
        let (protocol, port) = (forward.protocol_name(), forward.port.get());
        let guest = format!("{}'s port {}", plan.nic(forward.nic)?.0.name, forward.guest_port);
        if !forward.from.is_empty() && !forward.from.iter().any(|from| from.contains(self.gateway))
        {
            eprintln!("{guest} is not forwarded: its `from` leaves out {}", self.gateway);
            return None;
        }
        let is_free = |&port: &u16| match protocol {
            "tcp" => TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok(),
            _ => UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).is_ok(),
        };
        let detour = port.checked_add(DETOUR).unwrap_or(DETOUR);
        let mut ports = [port].into_iter().chain(detour..=u16::MAX).filter(is_free);
        let local = ports.find(|&port| taken.insert((forward.protocol, port)))?;
        let note = if local == port { String::new() } else { format!(", as {port} cannot be had") };
        eprintln!("{protocol} 127.0.0.1:{local} leads to {guest}{note}");
        Some(format!(",hostfwd={protocol}:127.0.0.1:{local}-{}:{port}", self.host))
    }
}
