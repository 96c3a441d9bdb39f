//! The console's lines as syslog messages over UDP (RFC 5424 and 5426).

use core::fmt::Write;
use core::net::Ipv4Addr;
use core::time::Duration;

use hardtack_manifest::network::{Label, Mac};
use hardtack_sync::Ring;
use hardtack_types::Instant;

use crate::builder::PacketBuilder;
use crate::route::{Hop, Router};
use crate::spec::port;
use crate::switch::TxClass;

/// Longer lines are split.
const MAX_LINE: usize = 960;
/// The most bytes that one poll reads from one tap.
const POLL_BUDGET: usize = 4096;
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// Facility times eight, plus severity: daemon.notice, and user.info.
const HOST_PRIORITY: u8 = 3 * 8 + 5;
const GUEST_PRIORITY: u8 = 8 + 6;
const ESCAPE: u8 = 0x1b;
const BELL: u8 = 0x07;

/// What the host or one guest writes on the console.
pub struct Tap {
    /// The guest's name, or none for the host.
    pub name: Label,
    /// The bytes. There is room for a kernel's boot messages to wait for the uplink.
    pub bytes: &'static Ring<{ 64 * 1024 }>,
}

/// The state of the escape-sequence filter (ECMA-48, 5.4 and 5.6).
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Text,
    /// After a carriage return: more text would overwrite the line.
    Returned,
    Escape,
    Sequence,
    String,
    /// The line is complete, and not yet sent.
    Ended,
}

pub struct SyslogSender {
    tap: &'static Tap,
    line: heapless::Vec<u8, MAX_LINE>,
    state: State,
}

impl SyslogSender {
    pub fn new(tap: &'static Tap) -> Self {
        Self { tap, line: heapless::Vec::new(), state: State::Text }
    }

    pub fn is_drained(&self) -> bool {
        self.state != State::Ended && self.tap.bytes.is_empty()
    }

    /// Keeps the text, and drops controls and escape sequences.
    fn read(&mut self, byte: u8) {
        self.state = match (self.state, byte) {
            (_, b'\n') if self.line.is_empty() => State::Text,
            (_, b'\n') => State::Ended,
            (_, ESCAPE) => State::Escape,
            (State::Escape, b'[') => State::Sequence,
            (State::Escape, b']' | b'P' | b'X' | b'^' | b'_') => State::String,
            (State::Escape, b'0'..) | (State::Sequence, b'@'..) | (State::String, BELL) => {
                State::Text
            }
            (State::Escape | State::Sequence | State::String, _) => self.state,
            (_, b'\r') => State::Returned,
            _ if byte.is_ascii_control() && byte != b'\t' => self.state,
            (state, _) => {
                if state == State::Returned {
                    self.line.clear();
                }
                let _has_room = self.line.push(byte);
                if self.line.is_full() { State::Ended } else { State::Text }
            }
        };
    }

    /// Formats the line. The host name is the machine's address, and the server adds the timestamp.
    fn message(&self, from: Ipv4Addr) -> heapless::Vec<u8, { MAX_LINE + 80 }> {
        let mut head = heapless::String::<{ MAX_LINE + 80 }>::new();
        let _fits = match self.tap.name {
            name if name.is_empty() => write!(head, "<{HOST_PRIORITY}>1 - {from} hardtack - - - "),
            name => write!(head, "<{GUEST_PRIORITY}>1 - {from} {name} - - - "),
        };
        let mut message = head.into_bytes();
        let _fits = message.extend_from_slice(&self.line);
        message
    }

    /// Sends the complete lines, and returns when to poll again. Lines are kept until the uplink is
    /// ready.
    pub fn poll(&mut self, router: &mut Router) -> Instant {
        for _ in 0..POLL_BUDGET {
            if self.state == State::Ended {
                if let Err(due) = self.send(router) {
                    return due;
                }
                self.line.clear();
                self.state = State::Text;
            }
            let Some(byte) = self.tap.bytes.pop() else { return Instant::NEVER };
            self.read(byte);
        }
        Instant::ZERO
    }

    fn send(&self, router: &mut Router) -> Result<(), Instant> {
        let (syslog, now) = (router.plan.syslog, router.switch.now);
        let iface = router.ifaces.get(usize::from(syslog.uplink)).and_then(Option::as_ref);
        let route = iface.and_then(|iface| {
            let (lease, server) = (iface.lease.as_ref()?, syslog.server.get()?);
            Some(((iface.mac?, lease.address.ip()), server, lease.next_hop(server)?))
        });
        let (from, server, hop) = route.ok_or(Instant::NEVER)?;
        let ports = [port::SYSLOG, syslog.port.get()];
        let mut frame =
            PacketBuilder::udp(from, (Mac::BROADCAST, server), ports, &self.message(from.1));
        let Some(mut packet) = frame.packet() else { return Ok(()) };
        let mut hop = Hop::Neighbour(syslog.uplink, hop);
        let sent = router.forward(&mut hop, None, TxClass::HOST, &mut packet, &mut 0);
        sent.map_err(|until| if until > now { until } else { now.after(RETRY_INTERVAL) })
    }
}
