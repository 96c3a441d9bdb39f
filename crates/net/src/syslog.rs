//! The console's lines as syslog messages over UDP (RFC 5424 and 5426).

use core::fmt::Write;
use core::net::Ipv4Addr;
use core::time::Duration;

use hardtack_manifest::network::{Label, Mac};
use hardtack_sync::Ring;
use hardtack_types::Instant;

use crate::draft::Draft;
use crate::route::{Hop, Router};
use crate::spec::port;
use crate::switch::Payer;

/// Longer lines are split.
const LINE: usize = 960;
/// The bytes of one source that one poll reads.
const TURN: usize = 4096;
const RETRY: Duration = Duration::from_millis(250);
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

/// Where in its text a source is (ECMA-48, 5.4 and 5.6).
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Text,
    /// More text would overwrite the line.
    Returned,
    Escape,
    Sequence,
    String,
    /// The line is complete, and not yet sent.
    Ended,
}

pub struct Source {
    tap: &'static Tap,
    line: heapless::Vec<u8, LINE>,
    state: State,
}

impl Source {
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

    /// The machine is known by its address. The server adds the time.
    fn message(&self, from: Ipv4Addr) -> heapless::Vec<u8, { LINE + 80 }> {
        let mut head = heapless::String::<{ LINE + 80 }>::new();
        let _fits = match self.tap.name {
            name if name.is_empty() => write!(head, "<{HOST_PRIORITY}>1 - {from} hardtack - - - "),
            name => write!(head, "<{GUEST_PRIORITY}>1 - {from} {name} - - - "),
        };
        let mut message = head.into_bytes();
        let _fits = message.extend_from_slice(&self.line);
        message
    }

    /// Sends the lines that are complete, and returns when to go on. They wait for the uplink.
    pub fn poll(&mut self, router: &mut Router) -> Instant {
        for _ in 0..TURN {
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
        let station = router.stations.get(usize::from(syslog.uplink)).and_then(Option::as_ref);
        let route = station.and_then(|station| {
            let (lease, server) = (station.lease.as_ref()?, syslog.server.get()?);
            Some(((station.mac?, lease.address.ip()), server, lease.next_hop(server)?))
        });
        let (from, server, hop) = route.ok_or(Instant::NEVER)?;
        let ports = [port::SYSLOG, syslog.port.get()];
        let mut draft = Draft::udp(from, (Mac::BROADCAST, server), ports, &self.message(from.1));
        let Some(mut packet) = draft.packet() else { return Ok(()) };
        let sent = router.forward(
            &mut Hop::Neighbour(syslog.uplink, hop),
            None,
            Payer::HOST,
            &mut packet,
            &mut 0,
        );
        sent.map_err(|until| if until > now { until } else { now.after(RETRY) })
    }
}
