//! A NIC for each uplink, on QEMU's user network, and the forwarded ports on loopback.

use std::collections::HashSet;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::RangeInclusive;

use hardtack_bake::Needs;
use hardtack_manifest::network::{Choice, Forward, Mac, Plan, Ports, Subnet, Uplink};
use hardtack_manifest::trailer::{Selector, SelectorKind};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A NIC that the host has no driver for, and its IDs.
const DRIVEN_MODEL: &str = "vmxnet3";
const DRIVEN_ID: &str = "15ad:07b0";
/// The gateway of QEMU's user network, and the first address that its DHCP server leases.
const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
const LEASED: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
/// The prefixes that QEMU takes and that leave room for its own addresses.
const PREFIXES: RangeInclusive<u8> = 4..=28;
/// Bus 0's slots from here on are left to NICs that ask for them, and its last ones to bridges.
const FIRST_FREE_SLOT: u8 = 3;
const FIRST_BRIDGE_SLOT: u8 = 24;
const BRIDGES: u8 = 8;
/// Added to a port that cannot be bound, so that 80 becomes 10080.
const FALLBACK_OFFSET: u16 = 10_000;
/// Each port is an option on QEMU's command line, and Linux allows that 2 MiB in all.
const MAX_PORTS: usize = 20_000;
/// The file descriptors that QEMU needs besides a socket for each port of a range.
const SPARE_FILES: u64 = 768;

/// QEMU's network arguments. Prints where each forwarded port leads, and what QEMU cannot provide.
pub fn arguments(needs: &Needs, offline: bool) -> Vec<String> {
    let Some(plan) = needs.networks.as_deref() else { return Vec::new() };
    let has_virtio = needs.nic_drivers.contains(&"virtio-net");
    let hosts_model = if has_virtio { "virtio-net-pci" } else { "e1000e" };
    let mut pinned = Vec::new();
    let mut others = Vec::new();
    let mut bridges = 0;
    let mut loopback = Loopback::new();
    let mut ranges = Vec::new();
    for (index, uplink) in (0u8..).zip(&*plan.uplinks) {
        let driven = needs.driven_nics.get(&index.into()).map(|&(nic, _)| nic);
        let (model, uplink) = match driven.map(|nic| with_driven_nic(uplink, nic)) {
            None => (hosts_model, *uplink),
            Some(Some(uplink)) => (DRIVEN_MODEL, uplink),
            Some(None) => {
                let why = format!("the NIC that Linux drives in QEMU is a {DRIVEN_ID}");
                eprintln!("network {} gets no NIC here: {why}", uplink.name);
                continue;
            }
        };
        let uplink = &uplink;
        let ((bus, location), user_network) =
            match nic_location(uplink).and_then(|at| Ok((at, UserNetwork::of(uplink)?))) {
                Ok(found) => found,
                Err(why) => {
                    eprintln!("network {} gets no NIC here: {why}", uplink.name);
                    continue;
                }
            };
        let restrict = if offline { "on" } else { "off" };
        let mut netdev =
            format!("user,id=uplink{index},restrict={restrict}{}", user_network.options);
        for (forward, ports) in needs.network_trailer.forwards(plan) {
            if plan.nic(forward.nic).is_none_or(|(_, network)| network.uplink != index) {
                continue;
            }
            // One argument may have only 128 KiB, so a range's ports each get their own.
            for option in user_network.forward(plan, forward, &ports, &mut loopback) {
                match ports.outer.len() {
                    1 => netdev += &format!(",{option}"),
                    _ => ranges.extend(["-set".into(), format!("netdev.uplink{index}.{option}")]),
                }
            }
        }
        bridges = bridges.max(bus);
        let device = format!("{model},netdev=uplink{index},romfile={location}");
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
    bridges.chain(pinned).chain(others).chain(ranges).collect()
}

/// `uplink` as if the host were to select the `nic` that a guest drives for it, if QEMU has such a
/// NIC.
fn with_driven_nic(uplink: &Uplink, nic: Selector) -> Option<Uplink> {
    let choice = match nic.kind {
        SelectorKind::Address => Choice::Pci,
        SelectorKind::Id if nic.to_string() != DRIVEN_ID => return None,
        _ => Choice::Automatic,
    };
    Some(Uplink { choice, key: nic.key, ..*uplink })
}

/// The PCI bus of the NIC that `uplink` selects, and the `-device` options that give it that MAC or
/// PCI address.
fn nic_location(uplink: &Uplink) -> Result<(u8, String), &'static str> {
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

/// A QEMU user network (slirp) that matches an uplink's address settings.
struct UserNetwork {
    options: String,
    /// The uplink's address.
    host: Ipv4Addr,
    /// The address that clients on loopback appear to come from.
    gateway: Ipv4Addr,
}

impl UserNetwork {
    fn of(uplink: &Uplink) -> Result<Self, &'static str> {
        let Some(host) = uplink.address.address.get() else {
            return Ok(Self { options: String::new(), host: LEASED, gateway: GATEWAY });
        };
        let gateway = uplink.gateway.get();
        let longest = uplink.address.prefix;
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
        let dns = dns.unwrap_or_else(|| spare(None));
        let prefix = subnet.prefix;
        let options = format!(",net={base}/{prefix},host={gateway},dns={dns},dhcpstart={leased}");
        Ok(Self { options, host, gateway })
    }

    /// The `hostfwd` options that lead from loopback to the `ports` of `forward`.
    fn forward(
        &self,
        plan: &Plan,
        forward: &Forward,
        ports: &Ports,
        loopback: &mut Loopback,
    ) -> Vec<String> {
        let Some((nic, _)) = plan.nic(forward.nic) else { return Vec::new() };
        let protocol = forward.protocol_name();
        let guest = |first, last| {
            let inner = ports.to_inner(first)..=ports.to_inner(last);
            let plural = if inner.len() == 1 { "" } else { "s" };
            format!("{}'s port{plural} {}", nic.name, Ports::display(&inner))
        };
        if !forward.from.is_empty() && !forward.from.iter().any(|from| from.contains(self.gateway))
        {
            let guest = guest(*ports.outer.start(), *ports.outer.end());
            eprintln!("{guest} is not forwarded: its `from` leaves out {}", self.gateway);
            return Vec::new();
        }
        let found = loopback.take_all(protocol, ports.outer.clone());
        let shift = |&(port, local): &(u16, Option<u16>)| Some(local?.wrapping_sub(port));
        for run in found.chunk_by(|a, b| shift(a) == shift(b)) {
            let ((first, start), (last, end)) = (run[0], run[run.len() - 1]);
            let guest = guest(first, last);
            let outer = first..=last;
            let Some(local) = start.zip(end).map(|(start, end)| start..=end) else {
                let limit = loopback.limit;
                eprintln!("{guest} cannot be reached: ranges get at most {limit} ports here");
                continue;
            };
            let note = match local == outer {
                true => String::new(),
                false => format!(", as {} cannot be had", Ports::display(&outer)),
            };
            eprintln!("{protocol} 127.0.0.1:{} leads to {guest}{note}", Ports::display(&local));
        }
        let option = |(port, local): (u16, Option<u16>)| {
            Some(format!("hostfwd={protocol}:127.0.0.1:{}-{}:{port}", local?, self.host))
        };
        found.into_iter().filter_map(option).collect()
    }
}

/// The ports of 127.0.0.1 that QEMU is to listen on.
struct Loopback {
    /// The ports that have been allocated, or found to be in use.
    tried: HashSet<(&'static str, u16)>,
    /// The total number of ports that ranges may have, and how many of those are left.
    limit: usize,
    left: usize,
}

impl Loopback {
    /// Raises the limit on open files, which QEMU inherits.
    fn new() -> Self {
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let wanted = maximum.unwrap_or(u64::MAX).min(MAX_PORTS as u64 + SPARE_FILES);
        let mut files = current.unwrap_or(u64::MAX);
        if files < wanted
            && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok()
        {
            files = wanted;
        }
        let limit = usize::try_from(files.min(wanted).saturating_sub(SPARE_FILES)).unwrap_or(0);
        Self { tried: HashSet::new(), limit, left: limit }
    }

    /// Pairs each of `ports` with its port on loopback, or with `None` once the limit is reached.
    fn take_all(
        &mut self,
        protocol: &'static str,
        ports: RangeInclusive<u16>,
    ) -> Vec<(u16, Option<u16>)> {
        let granted = if ports.len() == 1 { 1 } else { ports.len().min(self.left) };
        self.left = self.left.saturating_sub(granted);
        let take =
            |(nth, port)| (port, (nth < granted).then(|| self.take(protocol, port)).flatten());
        ports.enumerate().map(take).collect()
    }

    /// Allocates `port` if it is free, or else the first free one from `port + FALLBACK_OFFSET` on.
    fn take(&mut self, protocol: &'static str, port: u16) -> Option<u16> {
        let is_free = |&port: &u16| match protocol {
            _ if !self.tried.insert((protocol, port)) => false,
            "tcp" => TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok(),
            _ => UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).is_ok(),
        };
        let fallback = port.checked_add(FALLBACK_OFFSET).unwrap_or(FALLBACK_OFFSET);
        [port].into_iter().chain(fallback..=u16::MAX).find(is_free)
    }
}
