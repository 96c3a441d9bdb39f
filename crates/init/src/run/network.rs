//! The NICs, the host name and the resolver.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Write;
use core::time::Duration;

use smoltcp::wire::{DHCP_CLIENT_PORT, DHCP_SERVER_PORT};
use zerocopy::IntoBytes;

use super::dhcp::{Client, Lease};
use super::sys::{self, File, Interface, Result, SocketAddress, say};
use crate::config::Config;

/// `IFF_UP`, `IFF_BROADCAST` and `IFF_MULTICAST`.
const UP: u16 = 0x1003;
/// What Docker sets, and images count on: any user may ping, and listen on any port.
const SYSCTLS: [(&str, &str); 2] =
    [("ip_unprivileged_port_start", "0"), ("ping_group_range", "0 2147483647")];

struct Nic {
    name: String,
    socket: File,
    dhcp: Client,
    applied: Option<Lease>,
}

pub struct Network<'a> {
    config: &'a Config,
    nics: Vec<Nic>,
}

impl<'a> Network<'a> {
    /// Brings the NICs up, and asks for their leases.
    pub fn start(config: &'a Config) -> Result<Self> {
        sys::write_file("/proc/sys/kernel/hostname", &config.hostname)?;
        File::udp("lo", 0)?.interface("lo", Interface::SetFlags, UP.as_bytes())?;
        for (name, value) in SYSCTLS {
            sys::write_file(&format!("/proc/sys/net/ipv4/{name}"), value)?;
        }
        let start = |number| {
            let name = format!("eth{number}");
            let socket = File::udp(&name, DHCP_CLIENT_PORT)?;
            socket.interface(&name, Interface::SetFlags, UP.as_bytes())?;
            let [_, _, a, b, c, d, e, f, ..] = socket.interface(&name, Interface::GetMac, &[])?;
            let transaction = sys::date()?.subsec_nanos();
            let dhcp = Client::new([a, b, c, d, e, f], &config.hostname, transaction);
            Ok(Nic { name, socket, dhcp, applied: None })
        };
        let mut this = Self { config, nics: (0..config.nics).map(start).collect::<Result<_>>()? };
        this.write_files()?;
        this.poll();
        Ok(this)
    }

    pub fn sockets(&self) -> impl Iterator<Item = &File> {
        self.nics.iter().map(|nic| &nic.socket)
    }

    pub fn has_leases(&self) -> bool {
        self.nics.iter().all(|nic| nic.applied.is_some())
    }

    /// Runs DHCP, and returns when to come again.
    pub fn poll(&mut self) -> Duration {
        let mut has_changed = false;
        for (nic, metric) in self.nics.iter_mut().zip(0..) {
            let mut buffer = [0; 1500];
            // One datagram each time, so that a flood cannot keep the init from its other work.
            if let Ok(reply) = nic.socket.read(&mut buffer) {
                nic.dhcp.receive(reply, sys::now());
            }
            if let Some(request) = nic.dhcp.poll(sys::now()) {
                let _sent_again =
                    nic.socket.send_to(&request, SocketAddress::new([255; 4], DHCP_SERVER_PORT));
            }
            if nic.dhcp.lease() != nic.applied.as_ref() {
                (nic.applied, has_changed) = (nic.dhcp.lease().cloned(), true);
                nic.apply(metric).unwrap_or_else(|error| say!("{error}"));
            }
        }
        if has_changed {
            self.write_files().unwrap_or_else(|error| say!("{error}"));
        }
        self.nics.iter().map(|nic| nic.dhcp.due).min().unwrap_or(Duration::MAX)
    }

    fn write_files(&self) -> Result {
        let name = &self.config.hostname;
        let leases = || self.nics.iter().filter_map(|nic| nic.applied.as_ref());
        let own = leases().next().map_or([127, 0, 1, 1].into(), |lease| lease.address);
        let hosts = format!("127.0.0.1 localhost\n::1 localhost\n{own} {name}\n");
        let mut resolver = String::new();
        for server in leases().flat_map(|lease| &lease.dns) {
            _ = writeln!(resolver, "nameserver {server}");
        }
        if let Some(domain) = leases().find_map(|lease| lease.domain.as_ref()) {
            _ = writeln!(resolver, "search {domain}");
        }
        for (file, text) in
            [("hostname", format!("{name}\n")), ("hosts", hosts), ("resolv.conf", resolver)]
        {
            let path = format!("/etc/{file}");
            if !self.config.own_files.contains(&path) {
                // It may be a link to where some daemon would have written it.
                sys::remove(&path);
                sys::write_file(&path, &text)?;
            }
        }
        Ok(())
    }
}

impl Nic {
    /// The first NIC's default route is preferred, by its `metric`.
    fn apply(&self, metric: u16) -> Result {
        let set = |request, address| {
            self.socket.interface(&self.name, request, SocketAddress::new(address, 0).as_bytes())
        };
        // Dropping the address drops its routes too.
        set(Interface::SetAddress, [0; 4])?;
        let Some(lease) = &self.applied else { return Ok(()) };
        set(Interface::SetAddress, lease.address.octets())?;
        set(Interface::SetMask, lease.mask.octets())?;
        if let Some(router) = lease.router {
            self.socket.add_default_route(&self.name, router.octets(), metric)?;
        }
        if let Some(mtu) = lease.mtu {
            self.socket.interface(&self.name, Interface::SetMtu, u32::from(mtu).as_bytes())?;
        }
        Ok(())
    }
}
