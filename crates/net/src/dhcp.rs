//! DHCP messages (RFC 2131), read as leniently as real servers and clients require.

use core::net::Ipv4Addr;

use hardtack_manifest::network::Mac;

use crate::spec::Fields;

/// The offsets of the fixed fields (RFC 2131, 2).
pub mod field {
    pub const OPERATION: usize = 0;
    pub const HARDWARE: usize = 1;
    pub const TRANSACTION: usize = 4;
    pub const SECONDS: usize = 8;
    pub const FLAGS: usize = 10;
    pub const CLIENT_ADDRESS: usize = 12;
    pub const YOUR_ADDRESS: usize = 16;
    pub const RELAY: usize = 24;
    pub const CLIENT: usize = 28;
    pub const SERVER_NAME: usize = 44;
    pub const FILE: usize = 108;
    pub const COOKIE: usize = 236;
    pub const OPTIONS: usize = 240;
}

/// Option codes (RFC 2132, 3046 and 3442).
pub mod option {
    pub const PAD: u8 = 0;
    pub const SUBNET_MASK: u8 = 1;
    pub const ROUTER: u8 = 3;
    pub const DNS: u8 = 6;
    pub const HOST_NAME: u8 = 12;
    pub const DOMAIN_NAME: u8 = 15;
    pub const MTU: u8 = 26;
    pub const NTP: u8 = 42;
    pub const REQUESTED_ADDRESS: u8 = 50;
    pub const LEASE_TIME: u8 = 51;
    pub const OVERLOAD: u8 = 52;
    pub const KIND: u8 = 53;
    pub const SERVER: u8 = 54;
    pub const PARAMETERS: u8 = 55;
    pub const MAX_SIZE: u8 = 57;
    pub const RENEWAL_TIME: u8 = 58;
    pub const REBINDING_TIME: u8 = 59;
    pub const CLIENT_ID: u8 = 61;
    pub const RELAY_INFORMATION: u8 = 82;
    pub const CLASSLESS_ROUTES: u8 = 121;
    /// Classless routes, under the code that Microsoft's servers use.
    pub const MICROSOFT_ROUTES: u8 = 249;
    pub const END: u8 = 255;
}

/// DHCP message types: the values of [`option::KIND`].
pub mod kind {
    pub const DISCOVER: u8 = 1;
    pub const OFFER: u8 = 2;
    pub const REQUEST: u8 = 3;
    pub const DECLINE: u8 = 4;
    pub const ACK: u8 = 5;
    pub const NAK: u8 = 6;
    pub const RELEASE: u8 = 7;
    pub const INFORM: u8 = 8;
}

pub const BOOT_REQUEST: u8 = 1;
pub const BOOT_REPLY: u8 = 2;
pub const BROADCAST: u16 = 1 << 15;
/// The type and length of a hardware address.
pub const ETHERNET: [u8; 2] = [1, 6];
const COOKIE: [u8; 4] = [99, 130, 83, 99];
/// Bits of [`option::OVERLOAD`].
const IN_FILE: u8 = 1;
const IN_SERVER_NAME: u8 = 2;
/// Relays and old clients drop a message that is shorter than BOOTP's (RFC 1542, 2.1).
const MIN_LEN: usize = 300;
/// The longest message that fits in a 1280-byte IP packet.
const MAX_LEN: usize = 1252;

#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub bytes: &'a [u8],
    /// The fields that hold options, in the order in which those are joined (RFC 3396, 5).
    areas: [&'a [u8]; 3],
}

/// Takes the next option from `area`. The end option may be missing, and a truncated option ends
/// the list.
fn next_option<'a>(area: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    loop {
        match *area.split_off_first()? {
            option::PAD => {}
            option::END => return None,
            code => {
                let len = *area.split_off_first()?;
                return Some((code, area.split_off(..usize::from(len))?));
            }
        }
    }
}

impl<'a> Message<'a> {
    /// Parses a message whose first byte must be `operation`. A BOOTP message may have no options.
    pub fn parse(bytes: &'a [u8], operation: u8) -> Option<Self> {
        let name = bytes.get(field::SERVER_NAME..field::FILE)?;
        let file = bytes.get(field::FILE..field::COOKIE)?;
        let has_options = bytes.field(field::COOKIE) == COOKIE;
        let options = if has_options { bytes.tail(field::OPTIONS) } else { &[] };
        let [overload] =
            Self { bytes, areas: [options, &[], &[]] }.get(option::OVERLOAD).unwrap_or([0]);
        let used = |area, bit: u8| if overload & bit != 0 { area } else { &[][..] };
        let areas = [options, used(file, IN_FILE), used(name, IN_SERVER_NAME)];
        (bytes.byte(field::OPERATION) == operation).then_some(Self { bytes, areas })
    }

    /// Concatenates the parts of option `code` in `into`, and returns as much as fits.
    pub fn read<'b>(&self, code: u8, into: &'b mut [u8]) -> &'b [u8] {
        let mut len = 0_usize;
        for mut area in self.areas {
            while let Some((found, part)) = next_option(&mut area) {
                let wanted = if found == code { part } else { &[] };
                for (to, &byte) in into.tail_mut(len).iter_mut().zip(wanted) {
                    (*to, len) = (byte, len.wrapping_add(1));
                }
            }
        }
        into.get(..len).unwrap_or_default()
    }

    /// The first `N` bytes of option `code`. Some servers send an option twice.
    pub fn get<const N: usize>(&self, code: u8) -> Option<[u8; N]> {
        self.read(code, &mut [0; N]).try_into().ok()
    }

    /// The DHCP message type. BOOTP messages have none.
    pub fn kind(&self) -> Option<u8> {
        self.get(option::KIND).map(u8::from_be_bytes)
    }

    pub fn client(&self) -> Mac {
        Mac(self.bytes.field(field::CLIENT))
    }

    /// The address in the fixed field `at`, unless that is zero.
    pub fn address(&self, at: usize) -> Option<Ipv4Addr> {
        Some(Ipv4Addr::from(self.bytes.field(at))).filter(|address| !address.is_unspecified())
    }

    /// The address in option `code`, unless it is missing or zero.
    pub fn address_option(&self, code: u8) -> Option<Ipv4Addr> {
        self.get(code).map(Ipv4Addr::from).filter(|address| !address.is_unspecified())
    }
}

/// A message that is being written.
pub struct Writer {
    /// The caller sets the fixed fields.
    pub bytes: [u8; MAX_LEN],
    len: usize,
    limit: usize,
}

impl Writer {
    /// Starts a message for a receiver that accepts up to `limit` bytes.
    pub fn new(operation: u8, limit: usize) -> Self {
        let mut bytes = [0; MAX_LEN];
        bytes.set(field::OPERATION, [operation]);
        bytes.set(field::COOKIE, COOKIE);
        Self { bytes, len: field::OPTIONS, limit: limit.min(MAX_LEN) }
    }

    /// Adds an option, split into parts if it is long. Skips one that is empty or does not fit
    /// whole.
    pub fn add(&mut self, code: u8, data: &[u8]) {
        let parts = data.chunks(u8::MAX.into());
        if self.len.saturating_add(data.len()).saturating_add(parts.len() << 1) >= self.limit {
            return;
        }
        for part in parts {
            for &byte in [code, u8::try_from(part.len()).unwrap_or(0)].iter().chain(part) {
                self.bytes.set(self.len, [byte]);
                self.len = self.len.wrapping_add(1);
            }
        }
    }

    pub fn finish(&mut self) -> &[u8] {
        self.bytes.set(self.len, [option::END]);
        self.bytes.get(..self.len.saturating_add(1).max(MIN_LEN)).unwrap_or_default()
    }
}
