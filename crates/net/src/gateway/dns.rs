//! The DNS server for guests' names, forward and reverse (RFC 1035). Any other query goes to the
//! uplink's server.

use core::net::Ipv4Addr;

use hardtack_manifest::network::Label;
use hardtack_types::{Instant, low8, low16};

use super::DOMAIN;
use crate::spec::Fields;
use crate::switch::Port;

const HEADER: usize = 12;
const FLAGS: usize = 2;
/// The number of records in each of the four sections.
const COUNTS: usize = 4;
const RESPONSE: u16 = 1 << 15;
const OPCODE: u16 = 0xf << 11;
const AUTHORITATIVE: u16 = 1 << 10;
const RECURSION_DESIRED: u16 = 1 << 8;
const RECURSION_AVAILABLE: u16 = 1 << 7;
const SERVER_FAILURE: u16 = 2;
const NO_SUCH_NAME: u16 = 3;
const MAX_LABEL: u8 = 63;
/// Record types, and then a class. [`ANY`] is both a type and a class.
const A: u16 = 1;
const PTR: u16 = 12;
const ANY: u16 = 255;
const INTERNET: u16 = 1;
const REVERSE: &[u8] = b"in-addr.arpa";
/// A compression pointer to the question's name.
const SAME_NAME: [u8; 2] = [0xc0, 12];
const TTL_SECONDS: u32 = 60;
/// The first bytes of an EDNS OPT record, and the offset of its version (RFC 6891, 6.1.2).
const OPT: [u8; 3] = [0, 0, 41];
const OPT_VERSION: usize = 6;
const OPT_SIZE: u16 = 1232;
/// The upper bits of the response code BADVERS.
const BAD_VERSION: u8 = 1;

/// Room for any answer of the host's own.
pub const MAX_ANSWER: usize = 384;
pub type Message = heapless::Vec<u8, MAX_ANSWER>;

/// The guests whose names one NIC may ask for: those on its network.
pub struct Zone<'a> {
    pub ports: &'a [Port],
    pub client: &'a Port,
    pub now: Instant,
    /// There is no server to ask for other names, and none to wait for.
    pub no_upstream: bool,
}

impl Zone<'_> {
    fn guests(&self) -> impl Iterator<Item = (&Label, Ipv4Addr)> {
        let ports = self.ports.iter().filter(|port| port.segment == self.client.segment);
        ports.filter_map(|port| Some((&port.nic.name, port.guard.address(self.now)?)))
    }
}

pub struct Query<'a> {
    header: &'a [u8],
    /// The name, type and class as they came.
    question: &'a [u8],
    /// With a dot after each label.
    name: heapless::Vec<u8, 255>,
    /// The version of EDNS, if it uses that.
    edns: Option<u8>,
}

/// Whether `message` is a DNS request of any kind, which an upstream server might understand.
pub fn is_request(message: &[u8]) -> bool {
    message.len() >= HEADER && message.word(FLAGS) & RESPONSE == 0
}

/// The labels of `name` before `domain`, if `name` is in that domain.
fn strip_domain<'a>(name: &'a [u8], domain: &[u8]) -> Option<&'a [u8]> {
    let (host, end) = name.split_at_checked(name.len().checked_sub(domain.len())?)?;
    host.strip_suffix(b".").filter(|_| end.eq_ignore_ascii_case(domain))
}

impl<'a> Query<'a> {
    /// Reads a standard query. It needs only the start of `message`.
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let (header, body) = message.split_at_checked(HEADER)?;
        (header.word(FLAGS) & (RESPONSE | OPCODE) == 0 && header.word(COUNTS) == 1).then_some(())?;
        let (mut name, mut rest) = (heapless::Vec::new(), body);
        while let len @ 1.. = *rest.split_off_first()? {
            let label = rest.split_off(..usize::from(len)).filter(|_| len <= MAX_LABEL)?;
            // A dot within a label must not pass for the end of one.
            let label = label.iter().map(|&byte| if byte == b'.' { 0 } else { byte });
            label.chain([b'.']).try_for_each(|byte| name.push(byte)).ok()?;
        }
        rest.split_off(..size_of::<[u16; 2]>())?;
        let question = body.get(..body.len().wrapping_sub(rest.len()))?;
        let has_opt = matches!(header.field(COUNTS), [_, _, 0, 0, 0, 0, _, 1..=u8::MAX])
            && rest.starts_with(&OPT);
        Some(Self { header, question, name, edns: has_opt.then(|| rest.byte(OPT_VERSION)) })
    }

    /// The host's answer, or `None` if the query must go upstream. With no upstream server, such a
    /// query gets SERVFAIL.
    pub fn answer(&self, zone: &Zone) -> Option<Message> {
        self.look_up(zone).or_else(|| zone.no_upstream.then(|| self.reply(SERVER_FAILURE, None)))
    }

    /// The answer, if the name is a guest's, is under [`DOMAIN`], or is the reverse name of an
    /// address on the network.
    fn look_up(&self, zone: &Zone) -> Option<Message> {
        let name = self.name.strip_suffix(b".")?;
        if let Some(reversed) = strip_domain(name, REVERSE) {
            let reversed: Ipv4Addr = str::from_utf8(reversed).ok()?.parse().ok()?;
            let address = Ipv4Addr::from_bits(reversed.to_bits().swap_bytes());
            let Some((guest, _)) = zone.guests().find(|&(_, own)| own == address) else {
                return zone.client.network.host.contains(address).then(|| self.no_such_name());
            };
            let mut target = heapless::Vec::<u8, 64>::new();
            let labels =
                [guest, DOMAIN].into_iter().flat_map(|name| name.split(|&byte| byte == b'.'));
            for label in labels.filter(|label| !label.is_empty()).chain([&[][..]]) {
                let _fits = target.push(low8(label.len() as u64));
                let _fits = target.extend_from_slice(label);
            }
            return Some(self.reply(AUTHORITATIVE, Some((PTR, &target))));
        }
        let own = strip_domain(name, DOMAIN);
        match zone.guests().find(|(guest, _)| guest.eq_ignore_ascii_case(own.unwrap_or(name))) {
            Some((_, address)) => Some(self.reply(AUTHORITATIVE, Some((A, &address.octets())))),
            // NXDOMAIN for the domain would deny every name under it (RFC 8020).
            None if name.eq_ignore_ascii_case(DOMAIN) => Some(self.reply(AUTHORITATIVE, None)),
            None => own.map(|_| self.no_such_name()),
        }
    }

    fn no_such_name(&self) -> Message {
        self.reply(AUTHORITATIVE | NO_SUCH_NAME, None)
    }

    /// `record` is the type and data of the name's only record. It is left out unless the query
    /// asks for that type.
    fn reply(&self, flags: u16, record: Option<(u16, &[u8])>) -> Message {
        let type_and_class = self.question.tail(self.name.len().saturating_add(1));
        let is_known = self.edns.is_none_or(|version| version == 0);
        let record = record.filter(|&(kind, _)| {
            is_known
                && [kind, ANY].contains(&type_and_class.word(0))
                && [INTERNET, ANY].contains(&type_and_class.word(2))
        });
        let flags = if is_known { flags } else { 0 }
            | RESPONSE
            | RECURSION_AVAILABLE
            | self.header.word(FLAGS) & RECURSION_DESIRED;
        let mut message = Message::new();
        let mut add =
            |parts: &[&[u8]]| parts.iter().for_each(|part| _ = message.extend_from_slice(part));
        let (answers, additional) = (record.is_some().into(), self.edns.is_some().into());
        let header = [self.header.word(0), flags, 1, answers, 0, additional].map(u16::to_be_bytes);
        add(&[header.as_flattened(), self.question]);
        if let Some((kind, data)) = record {
            let [kind, class, len] =
                [kind, INTERNET, low16(data.len() as u64)].map(u16::to_be_bytes);
            add(&[&SAME_NAME, &kind, &class, &TTL_SECONDS.to_be_bytes(), &len, data]);
        }
        if self.edns.is_some() {
            let extended_code = if is_known { 0 } else { BAD_VERSION };
            add(&[&OPT, &OPT_SIZE.to_be_bytes(), &[extended_code], &[0; 5]]);
        }
        message
    }
}
