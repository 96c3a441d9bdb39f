//! Guests' names (RFC 1035). A question about any other name is NAT's to pass on.

use core::net::Ipv4Addr;

use super::DOMAIN;
use crate::spec::Fields;

const HEADER: usize = 12;
const FLAGS: usize = 2;
const QUESTIONS: usize = 4;
const RESPONSE: u16 = 1 << 15;
const OPCODE: u16 = 0xf << 11;
const AUTHORITATIVE: u16 = 1 << 10;
const RECURSION_DESIRED: u16 = 1 << 8;
const RECURSION_AVAILABLE: u16 = 1 << 7;
const SERVER_FAILURE: u16 = 2;
const NO_SUCH_NAME: u16 = 3;
const MAX_LABEL: u8 = 63;
/// Type A, class IN.
const ADDRESS: [u8; 4] = [0, 1, 0, 1];
/// A pointer to the question's name.
const SAME_NAME: [u8; 2] = [0xc0, 12];
const TTL_SECONDS: u32 = 60;

pub type Message = heapless::Vec<u8, 512>;

pub struct Query<'a> {
    header: &'a [u8],
    /// The name, type and class as they came.
    question: &'a [u8],
    /// With a dot after each label.
    name: heapless::Vec<u8, 255>,
}

impl<'a> Query<'a> {
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let (header, body) = message.split_at_checked(HEADER)?;
        (header.word(FLAGS) & (RESPONSE | OPCODE) == 0 && header.word(QUESTIONS) == 1)
            .then_some(())?;
        let (mut name, mut rest) = (heapless::Vec::new(), body);
        while let len @ 1.. = *rest.split_off_first()? {
            let label = rest.split_off(..usize::from(len)).filter(|_| len <= MAX_LABEL)?;
            name.extend_from_slice(label).ok().and(name.push(b'.').ok())?;
        }
        let question = body.get(..name.len().saturating_add(ADDRESS.len()).saturating_add(1))?;
        Some(Self { header, question, name })
    }

    /// The answer, if the name is a guest's or under ours. `find` gives a guest's address.
    pub fn answer(&self, find: impl Fn(&[u8]) -> Option<Ipv4Addr>) -> Option<Message> {
        let name = self.name.strip_suffix(b".")?;
        let (host, domain) =
            name.split_at_checked(name.len().wrapping_sub(DOMAIN.len())).unwrap_or_default();
        let own = host.strip_suffix(b".").filter(|_| domain.eq_ignore_ascii_case(DOMAIN));
        match (find(own.unwrap_or(name)), own) {
            (Some(address), _) => Some(
                self.reply(AUTHORITATIVE, self.question.ends_with(&ADDRESS).then_some(address)),
            ),
            (None, Some(_)) => Some(self.reply(AUTHORITATIVE | NO_SUCH_NAME, None)),
            (None, None) => None,
        }
    }

    /// The answer when there is nobody to ask.
    pub fn failure(&self) -> Message {
        self.reply(SERVER_FAILURE, None)
    }

    fn reply(&self, flags: u16, address: Option<Ipv4Addr>) -> Message {
        let flags =
            flags | RESPONSE | RECURSION_AVAILABLE | self.header.word(FLAGS) & RECURSION_DESIRED;
        let header =
            [self.header.word(0), flags, 1, address.is_some().into(), 0, 0].map(u16::to_be_bytes);
        let (ttl, octets) =
            (TTL_SECONDS.to_be_bytes(), address.map_or([0; 4], |address| address.octets()));
        let parts =
            [header.as_flattened(), self.question, &SAME_NAME, &ADDRESS, &ttl, &[0, 4], &octets];
        let mut message = Message::new();
        for part in parts.iter().take(if address.is_some() { parts.len() } else { 2 }) {
            let _fits = message.extend_from_slice(part);
        }
        message
    }
}
