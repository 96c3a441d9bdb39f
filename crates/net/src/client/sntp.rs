//! Asking a time server (RFC 4330).

use core::net::SocketAddrV4;
use core::time::Duration;

use hardtack_manifest::network::Server;
use hardtack_types::snapshot;
use hardtack_types::{Instant, Severity, high32, low32};

use super::discipline::Discipline;
use super::peer::{Peer, RETRY};
use crate::Fabric;
use crate::route::{Purpose, Router};
use crate::spec::{Fields, port};

/// The pause between questions doubles from the first of these to the second.
const INTERVALS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(64)];
/// The pause after a kiss-o'-death.
const BACKOFF: Duration = Duration::from_secs(1024);
/// After so many questions in vain, the operator is told.
const COMPLAINT_AFTER: u8 = 8;

const LEN: usize = 48;
/// In the first byte: version 4 and the client's mode, the server's mode, and an unset clock.
const REQUEST: u8 = 4 << 3 | 3;
const SERVER: u8 = 4;
const UNSYNCHRONIZED: u8 = 3 << 6;
const STRATUM: usize = 1;
const ORIGINATE: usize = 24;
const RECEIVE: usize = 32;
const TRANSMIT: usize = 40;
/// NTP's second at the start of 1970.
const UNIX_EPOCH: u32 = 2_208_988_800;

enum Answer {
    /// When the server got the question, and when it answered.
    Dates([Duration; 2]),
    Unsynchronized,
    KissOfDeath,
}

/// Keeps the date by one server.
pub struct TimeClient {
    /// The server, unless it is a lease's.
    pub peer: Option<Peer>,
    /// The date.
    pub discipline: Discipline,
    /// When a server last told the date.
    pub answered: Option<Instant>,
    /// What the last question had for a timestamp, when it left, and where to.
    asked: Option<(u64, Instant, SocketAddrV4)>,
    unanswered: u8,
    interval: Duration,
    due: Instant,
}

snapshot!(TimeClient { discipline, answered; peer, asked, unanswered, interval, due });

impl TimeClient {
    /// A client of `server`, or if that is none, of the first that a lease names.
    pub fn new(server: &'static Server) -> Self {
        Self {
            peer: Peer::new(server, Purpose::TimeServer),
            discipline: Discipline::default(),
            answered: None,
            asked: None,
            unanswered: 0,
            interval: INTERVALS[0],
            due: Instant::ZERO,
        }
    }

    /// Takes any answer, and asks when that is due.
    pub fn poll(&mut self, fabric: &mut Fabric) -> Instant {
        let now = fabric.router.switch.now;
        if let Some((nonce, sent, server)) = self.asked {
            let read = |message: &[u8], arrival| Some((read(message, nonce)?, arrival));
            match fabric.router.read_answer(Purpose::Time, read) {
                Some((Answer::Dates(dates), arrival)) => {
                    if self.discipline.sample([sent, arrival], dates) {
                        let text = format_args!("the date is set by {}", server.ip());
                        fabric.router.switch.log.line(Severity::Notice, text);
                        self.interval = INTERVALS[0];
                    }
                    (self.answered, self.unanswered) = (Some(arrival), 0);
                }
                Some((Answer::KissOfDeath, _)) => self.due = now.after(BACKOFF),
                Some((Answer::Unsynchronized, _)) | None => {}
            }
        }
        if now < self.due {
            return self.due;
        }
        // Only a packet can bring a server, and a poll follows each.
        let Some((uplink, server)) = self.server(&fabric.router) else { return Instant::NEVER };
        let asked = self.ask(&mut fabric.router, uplink, server);
        self.due = asked.unwrap_or_else(|due| due.min(now.after(RETRY)));
        now
    }

    fn server(&self, router: &Router) -> Option<(u8, SocketAddrV4)> {
        if let Some(peer) = &self.peer {
            return Some((peer.server.uplink, peer.address()?));
        }
        (0..=u8::MAX).zip(&*router.ifaces).find_map(|(uplink, iface)| {
            Some((uplink, SocketAddrV4::new(iface.as_ref()?.lease.as_ref()?.ntp?, port::NTP)))
        })
    }

    /// Returns when to ask again. The question tells nothing of the host's own clock.
    #[cold]
    fn ask(
        &mut self,
        router: &mut Router,
        uplink: u8,
        to: SocketAddrV4,
    ) -> Result<Instant, Instant> {
        let (nonce, now, mut message) = (router.random.number(), router.switch.now, [0; LEN]);
        message.set(0, [REQUEST]);
        message.set(TRANSMIT, nonce.to_be_bytes());
        router.ask(Purpose::Time, uplink, to, &message)?;
        self.asked = Some((nonce, now, to));
        if self.unanswered == COMPLAINT_AFTER {
            let text = format_args!("{} does not tell the time: check it, or `ntp`", to.ip());
            router.switch.log.line(Severity::Warning, text);
        }
        self.unanswered = self.unanswered.saturating_add(1);
        let longer = self.interval.saturating_mul(2).min(INTERVALS[1]);
        Ok(now.after(core::mem::replace(&mut self.interval, longer)))
    }
}

/// Reads the answer to the question that had `nonce`.
fn read(message: &[u8], nonce: u64) -> Option<Answer> {
    let stamp = |at| u64::from_be_bytes(message.field(at));
    (message.len() >= LEN && message.byte(0) & 7 == SERVER && stamp(ORIGINATE) == nonce)
        .then_some(())?;
    Some(match message.byte(STRATUM) {
        0 if matches!(&message.field(12), b"RATE" | b"DENY" | b"RSTR") => Answer::KissOfDeath,
        1..16 if message.byte(0) < UNSYNCHRONIZED && stamp(TRANSMIT) != 0 => {
            Answer::Dates([RECEIVE, TRANSMIT].map(|at| since_1970(stamp(at))))
        }
        _ => Answer::Unsynchronized,
    })
}

/// NTP's seconds wrap in 2036. This reads them as between 1970 and 2106.
fn since_1970(stamp: u64) -> Duration {
    let nanos = high32(u64::from(low32(stamp)).saturating_mul(1_000_000_000));
    Duration::new(high32(stamp).wrapping_sub(UNIX_EPOCH).into(), nanos)
}
