//! An appliance's networks, as one record that the host reads in place.
//!
//! The builder has chosen every address and rejected every conflict. The host ignores a record that
//! has an index out of range.

mod trailer;

use core::fmt;
use core::net::Ipv4Addr;
use core::ops::{Deref, DerefMut};

use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

#[doc(hidden)]
pub use self::trailer::{Ports, Server, Trailer};
pub use crate::compat::{Choice, Few};
use crate::{CHUNK, limit};

/// Declares types whose bytes are the format.
macro_rules! records {
    ($($item:item)*) => {
        $(#[derive(Clone, Copy, Debug, PartialEq, Eq, FromZeros, IntoBytes, Immutable, KnownLayout, Unaligned)]
        $item)*
    };
}

records! {
    /// The whole network configuration.
    #[repr(C)]
    pub struct Plan {
        /// The networks that guests are on.
        pub networks: BoundedVec<Network, { limit::NETWORKS }>,
        /// The networks' uplinks. Networks on the same NIC and VLAN share one.
        pub uplinks: BoundedVec<Uplink, { limit::NETWORKS }>,
        /// The guests' NICs, each guest's in slot order.
        pub nics: BoundedVec<Nic, { limit::ALL_NICS }>,
        /// The forwarded ports.
        pub forwards: BoundedVec<Forward, { limit::FORWARDS }>,
        /// Where log lines go.
        pub syslog: Syslog,
    }

    /// A `[networks.NAME]` table.
    #[repr(C)]
    pub struct Network {
        /// Its name.
        pub name: Label,
        /// How it is connected to its uplink.
        pub mode: Mode,
        /// The index of its uplink.
        pub uplink: u8,
        /// The host's own address on it, with the subnet's prefix. A bridge has none.
        pub host: Subnet,
        /// Whether the host answers DHCP.
        pub dhcp: bool,
        /// The router that DHCP names.
        pub router: Ip,
        /// The DNS servers that DHCP names.
        pub dns: BoundedVec<Ip, { limit::DNS }>,
        /// The MTU.
        pub mtu: U16,
        /// The private addresses that NAT lets guests reach.
        pub allow: BoundedVec<Subnet, { limit::SUBNETS }>,
    }

    /// How a network is connected to its uplink.
    #[repr(u8)]
    pub enum Mode {
        /// It has no uplink.
        Isolated = 0,
        /// The host routes between them, and guests share its address.
        Nat = 1,
        /// The network and its uplink are one Ethernet segment.
        Bridge = 2,
    }

    /// A LAN beyond one of the machine's NICs.
    #[repr(C)]
    pub struct Uplink {
        /// The name of its first network.
        pub name: Label,
        /// How its NIC is selected, together with `key`.
        pub choice: NicSelector,
        /// The NIC's MAC; or its PCI segment and then its function's number, big-endian.
        pub key: [u8; 6],
        /// The VLAN, or zero.
        pub vlan: U16,
        /// Whether the host has an address there.
        pub has_host: bool,
        /// That address, or none to ask DHCP.
        pub address: Subnet,
        /// The gateway of a static address.
        pub gateway: Ip,
        /// The DNS servers, or none for those of DHCP.
        pub dns: BoundedVec<Ip, { limit::DNS }>,
    }

    /// How an uplink's NIC is found.
    #[repr(u8)]
    pub enum NicSelector {
        /// The first with a link.
        Automatic = 0,
        /// By its MAC.
        Mac = 1,
        /// By its PCI address.
        Pci = 2,
    }

    /// A guest's NIC.
    #[repr(C)]
    pub struct Nic {
        /// The guest's index.
        pub guest: u8,
        /// The guest's name.
        pub name: Label,
        /// The network's index.
        pub network: u8,
        /// Its MAC, or with `per_machine` the seed from which [`Nic::mac_on`] derives one.
        pub mac: Mac,
        /// Whether its MAC depends on the machine.
        pub per_machine: bool,
        /// Its IPv4 address, or none for whichever another DHCP server gives it.
        pub address: Ip,
        /// Whether it may send from any address.
        pub router: bool,
    }

    /// A port of an uplink's address that leads to a guest.
    #[repr(C)]
    pub struct Forward {
        /// The guest's NIC, which has an address and is behind NAT.
        pub nic: u8,
        /// TCP's or UDP's number in an IP header.
        pub protocol: u8,
        /// The uplink's port.
        pub port: U16,
        /// The guest's port.
        pub guest_port: U16,
        /// The sources that may use it. Empty means any.
        pub from: BoundedVec<Subnet, { limit::SUBNETS }>,
    }

    /// A syslog server.
    #[repr(C)]
    pub struct Syslog {
        /// The uplink that leads to it.
        pub uplink: u8,
        /// Its address, or none to send nothing.
        pub server: Ip,
        /// Its UDP port.
        pub port: U16,
    }

    /// An Ethernet address.
    #[repr(C)]
    pub struct Mac(pub [u8; 6]);

    /// An IPv4 address, or with all zeros none.
    #[repr(C)]
    pub struct Ip([u8; 4]);

    /// An IPv4 address and the length of its network's prefix.
    #[repr(C)]
    pub struct Subnet {
        /// The address.
        pub address: Ip,
        /// Up to 32.
        pub prefix: u8,
    }
}

/// A list of up to `N` items, stored inline.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct BoundedVec<T, const N: usize> {
    len: u8,
    /// Those from `len` on are zero.
    items: [T; N],
}

/// A guest's or a network's name.
pub type Label = BoundedVec<u8, { limit::NAME }>;

static_assertions::const_assert!(size_of::<Plan>() <= CHUNK && align_of::<Plan>() == 1);

impl Plan {
    /// The NIC at `index`, and its network.
    pub fn nic(&self, index: u8) -> Option<(&Nic, &Network)> {
        let nic = self.nics.get(usize::from(index))?;
        Some((nic, self.networks.get(usize::from(nic.network))?))
    }
}

impl Nic {
    /// The NIC's MAC on the machine that the MAC `machine` identifies.
    pub fn mac_on(&self, machine: Mac) -> Mac {
        if self.per_machine { Mac::local([self.mac, machine].as_bytes()) } else { self.mac }
    }
}

impl Forward {
    /// Its protocol, as an appliance file spells it.
    pub fn protocol_name(&self) -> &'static str {
        const TCP: u8 = 6;
        if self.protocol == TCP { "tcp" } else { "udp" }
    }
}

impl Mac {
    /// The broadcast address.
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// The host's MAC on every network that is not bridged.
    pub const HOST: Self = Self([2, 0, 0, 0, 0, 1]);

    /// A locally administered address that depends on `seed` alone.
    pub fn local(seed: &[u8]) -> Self {
        let [a, b, c, d, e, ..] = crate::checksum(seed).to_le_bytes();
        Self([2, a, b, c, d, e])
    }

    /// Whether it is a multicast or broadcast address.
    pub fn is_group(self) -> bool {
        self.0[0] & 1 != 0
    }

    /// Whether it is a valid unicast address.
    pub fn is_station(self) -> bool {
        !self.is_group() && self.0 != [0; 6]
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, rest @ ..] = self.0;
        write!(f, "{first:02x}")?;
        rest.iter().try_for_each(|byte| write!(f, ":{byte:02x}"))
    }
}

/// The subnets that NAT closes unless `allow` lists them (RFC 1918, 6598 and 3927).
/// Internal to Hardtack's crates.
#[doc(hidden)]
pub const PRIVATE: [Subnet; 5] = [
    Subnet::new(Ipv4Addr::new(10, 0, 0, 0), 8),
    Subnet::new(Ipv4Addr::new(172, 16, 0, 0), 12),
    Subnet::new(Ipv4Addr::new(192, 168, 0, 0), 16),
    Subnet::new(Ipv4Addr::new(100, 64, 0, 0), 10),
    Subnet::new(Ipv4Addr::new(169, 254, 0, 0), 16),
];

/// Whether `address` is valid for a single host: it is not "this network", loopback, multicast or
/// reserved.
pub fn is_host(address: Ipv4Addr) -> bool {
    !matches!(address.octets(), [0 | 127 | 224.., ..])
}

impl Ip {
    /// No address.
    pub const NONE: Self = Self([0; 4]);

    /// The address, if there is one.
    pub fn get(self) -> Option<Ipv4Addr> {
        (self != Self::NONE).then_some(self.0.into())
    }
}

impl From<Ipv4Addr> for Ip {
    fn from(address: Ipv4Addr) -> Self {
        Self(address.octets())
    }
}

impl Subnet {
    /// `address` with `prefix`.
    pub const fn new(address: Ipv4Addr, prefix: u8) -> Self {
        Self { address: Ip(address.octets()), prefix }
    }

    /// Its address, even if that is zero.
    pub fn ip(self) -> Ipv4Addr {
        self.address.0.into()
    }

    /// The netmask.
    pub fn mask(self) -> Ipv4Addr {
        (!u32::MAX.unbounded_shr(self.prefix.into())).into()
    }

    /// Whether `address` has the prefix.
    pub fn contains(self, address: Ipv4Addr) -> bool {
        address & self.mask() == self.ip() & self.mask()
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.ip(), self.prefix)
    }
}

impl<T, const N: usize> BoundedVec<T, N> {
    /// Its items, unless its stored length is beyond `N`.
    pub(crate) fn checked(&self) -> Option<&[T]> {
        self.items.get(..self.len.into())
    }
}

impl<T, const N: usize> Deref for BoundedVec<T, N> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.items.get(..self.len.into()).unwrap_or_default()
    }
}

impl<T, const N: usize> DerefMut for BoundedVec<T, N> {
    fn deref_mut(&mut self) -> &mut [T] {
        self.items.get_mut(..self.len.into()).unwrap_or_default()
    }
}

/// Keeps the first `N`.
impl<T: FromZeros, const N: usize> FromIterator<T> for BoundedVec<T, N> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        const { assert!(N <= u8::MAX as usize) };
        let mut list = Self::new_zeroed();
        for ((slot, item), len) in list.items.iter_mut().zip(items).zip(1..=u8::MAX) {
            (*slot, list.len) = (item, len);
        }
        list
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(self).unwrap_or_default())
    }
}
