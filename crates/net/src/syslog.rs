//! The console's lines as syslog messages over UDP (RFC 5424 and 5426).

use core::fmt::{Display, Write};
use core::net::{Ipv4Addr, SocketAddrV4};

use hardtack_manifest::network::{Label, Syslog};
use hardtack_sync::Ring;
use hardtack_types::{Instant, Severity};

use crate::route::Router;
use crate::spec::port;

/// Longer lines are split.
const MAX_LINE: usize = 960;
/// The most bytes that one poll reads from one tap.
const POLL_BUDGET: usize = 4096;
/// A priority is a facility times eight, plus a severity. A guest's is user.info.
const DAEMON: u8 = 3 * 8;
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
    severity: Severity,
}

impl SyslogSender {
    pub fn new(tap: &'static Tap) -> Self {
        Self { tap, line: heapless::Vec::new(), state: State::Text, severity: Severity::Notice }
    }

    pub fn is_drained(&self) -> bool {
        self.state != State::Ended && self.tap.bytes.is_empty()
    }

    /// Keeps the text, and drops controls and escape sequences.
    fn read(&mut self, byte: u8) {
        self.severity =
            Severity::of_mark(byte).filter(|_| self.line.is_empty()).unwrap_or(self.severity);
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

    /// Formats the line, which is from `host`. The server adds the timestamp.
    fn message(&self, host: &dyn Display) -> heapless::Vec<u8, { MAX_LINE + 96 }> {
        let mut head = heapless::String::<{ MAX_LINE + 96 }>::new();
        let own = DAEMON | self.severity as u8;
        let _fits = match self.tap.name {
            name if name.is_empty() => write!(head, "<{own}>1 - {host} hardtack - - - "),
            name => write!(head, "<{GUEST_PRIORITY}>1 - {host} {name} - - - "),
        };
        let mut message = head.into_bytes();
        let _fits = message.extend_from_slice(&self.line);
        message
    }

    /// Sends the complete lines, and returns when to poll again. Lines are kept until the uplink is
    /// ready.
    pub fn poll(&mut self, router: &mut Router, server: Option<Ipv4Addr>) -> Instant {
        for _ in 0..POLL_BUDGET {
            if self.state == State::Ended {
                if let Err(due) = self.send(router, server) {
                    return due;
                }
                self.line.clear();
                (self.state, self.severity) = (State::Text, Severity::Notice);
            }
            let Some(byte) = self.tap.bytes.pop() else { return Instant::NEVER };
            self.read(byte);
        }
        Instant::ZERO
    }

    fn send(&self, router: &mut Router, server: Option<Ipv4Addr>) -> Result<(), Instant> {
        let Syslog { uplink, port, .. } = router.plan.syslog;
        let message = self.message(&router.host_name(uplink).ok_or(Instant::NEVER)?);
        let server = SocketAddrV4::new(server.ok_or(Instant::NEVER)?, port.get());
        router.send_datagram(uplink, port::SYSLOG, server, &message)
    }
}
