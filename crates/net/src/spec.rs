//! The offsets of the header fields that are accessed in place, and accessors that cannot panic.

/// IEEE 802.3.
pub mod ethernet {
    pub const DESTINATION: usize = 0;
    pub const SOURCE: usize = 6;
    pub const TYPE: usize = 12;
    pub const HEADER: usize = 14;
    pub const MTU: u16 = 1500;

    /// Below this, the type is a length and LLC follows.
    pub const FIRST_TYPE: u16 = 0x0600;
    pub const IPV4: u16 = 0x0800;
    pub const ARP: u16 = 0x0806;
    pub const IPV6: u16 = 0x86dd;
    /// IEEE 802.1Q.
    pub const VLAN: u16 = 0x8100;
    pub const TAGS: [u16; 3] = [VLAN, 0x88a8, 0x9100];
    pub const TAG: usize = 4;
    pub const TAG_SHIFT: i16 = 4;
    pub const VLAN_ID: u16 = 0x0fff;
    /// With a last byte under 16, the link-local addresses that no bridge forwards: pause frames,
    /// STP, LACP, 802.1X.
    pub const LINK_LOCAL: [u8; 5] = [0x01, 0x80, 0xc2, 0, 0];
}

/// RFC 791.
pub mod ipv4 {
    pub const LENGTH: usize = 2;
    pub const ID: usize = 4;
    pub const FRAGMENT: usize = 6;
    pub const TTL: usize = 8;
    pub const PROTOCOL: usize = 9;
    pub const CHECKSUM: usize = 10;
    pub const SOURCE: usize = 12;
    pub const DESTINATION: usize = 16;
    pub const HEADER: usize = 20;
    pub const MAX_HEADER: usize = 60;
    /// The packet size that every host must accept.
    pub const MIN_MTU: u16 = 576;

    pub const DONT_FRAGMENT: u16 = 1 << 14;
    pub const MORE_FRAGMENTS: u16 = 1 << 13;
    pub const FRAGMENT_OFFSET: u16 = 0x1fff;
}

/// RFC 8200.
pub mod ipv6 {
    pub const LENGTH: usize = 4;
    pub const NEXT: usize = 6;
    pub const SOURCE: usize = 8;
    pub const DESTINATION: usize = 24;
    pub const HEADER: usize = 40;

    pub const HOP_BY_HOP: u8 = 0;
    pub const ROUTING: u8 = 43;
    pub const FRAGMENT: u8 = 44;
    pub const AUTHENTICATION: u8 = 51;
    pub const OPTIONS: u8 = 60;
    pub const FRAGMENT_OFFSET: u16 = 0xfff8;

    /// RFC 4443 and 4861. Types below [`FIRST_QUERY`] are errors.
    pub const ICMP: u8 = 58;
    pub const TOO_BIG: u8 = 2;
    pub const FIRST_QUERY: u8 = 128;
    pub const ROUTER_ADVERTISEMENT: u8 = 134;
    pub const NEIGHBOUR_ADVERTISEMENT: u8 = 136;
    pub const REDIRECT: u8 = 137;
    pub const TARGET: usize = 8;
}

/// RFC 9293.
pub mod tcp {
    pub const PROTOCOL: u8 = 6;
    pub const SEQUENCE: usize = 4;
    pub const ACKNOWLEDGEMENT: usize = 8;
    pub const DATA_OFFSET: usize = 12;
    pub const FLAGS: usize = 13;
    pub const WINDOW: usize = 14;
    pub const CHECKSUM: usize = 16;
    pub const HEADER: usize = 20;
    pub const MAX_HEADER: usize = 60;

    pub const FIN: u8 = 1 << 0;
    pub const SYN: u8 = 1 << 1;
    pub const RST: u8 = 1 << 2;
    pub const PSH: u8 = 1 << 3;
    pub const ACK: u8 = 1 << 4;
    pub const ECE: u8 = 1 << 6;
    pub const CWR: u8 = 1 << 7;

    /// Options.
    pub const NO_OPERATION: u8 = 1;
    pub const MSS: u8 = 2;

    /// The length of the header that `segment` starts with.
    pub fn header_len(segment: &[u8]) -> usize {
        usize::from(super::Fields::byte(segment, DATA_OFFSET) >> 4) << 2
    }
}

/// RFC 768. The ports are where TCP has them.
pub mod udp {
    pub const PROTOCOL: u8 = 17;
    pub const SOURCE: usize = 0;
    pub const DESTINATION: usize = 2;
    pub const LENGTH: usize = 4;
    pub const CHECKSUM: usize = 6;
    pub const HEADER: usize = 8;
}

/// RFC 792.
pub mod icmp {
    pub const PROTOCOL: u8 = 1;
    pub const CHECKSUM: usize = 2;
    pub const ID: usize = 4;
    pub const HEADER: usize = 8;

    pub const ECHO_REPLY: u8 = 0;
    pub const UNREACHABLE: u8 = 3;
    pub const ECHO: u8 = 8;
    pub const TIME_EXCEEDED: u8 = 11;
    pub const ERRORS: [u8; 3] = [UNREACHABLE, TIME_EXCEEDED, 12];

    /// Codes of [`UNREACHABLE`]; the last is from RFC 1812.
    pub const NO_NETWORK: u8 = 0;
    pub const NO_PROTOCOL: u8 = 2;
    pub const NO_PORT: u8 = 3;
    pub const FRAGMENTATION_NEEDED: u8 = 4;
    pub const PROHIBITED: u8 = 13;
}

pub mod port {
    pub const DNS: u16 = 53;
    pub const DHCP_SERVER: u16 = 67;
    pub const DHCP_CLIENT: u16 = 68;
    pub const NTP: u16 = 123;
    pub const SYSLOG: u16 = 514;
    pub const DHCP6_SERVER: u16 = 547;
}

/// Big-endian fields. One that is not all there reads as zeros, and is not written.
pub trait Fields {
    fn field<const N: usize>(&self, at: usize) -> [u8; N];
    fn set<const N: usize>(&mut self, at: usize, value: [u8; N]);
    fn tail(&self, at: usize) -> &[u8];
    fn tail_mut(&mut self, at: usize) -> &mut [u8];

    fn byte(&self, at: usize) -> u8 {
        u8::from_be_bytes(self.field(at))
    }

    fn word(&self, at: usize) -> u16 {
        u16::from_be_bytes(self.field(at))
    }

    fn set_word(&mut self, at: usize, value: u16) {
        self.set(at, value.to_be_bytes());
    }
}

impl Fields for [u8] {
    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        self.tail(at).first_chunk().copied().unwrap_or([0; N])
    }

    fn set<const N: usize>(&mut self, at: usize, value: [u8; N]) {
        if let Some(field) = self.tail_mut(at).first_chunk_mut() {
            *field = value;
        }
    }

    fn tail(&self, at: usize) -> &[u8] {
        self.get(at..).unwrap_or_default()
    }

    fn tail_mut(&mut self, at: usize) -> &mut [u8] {
        self.get_mut(at..).unwrap_or_default()
    }
}
