//! Drop counters, and the rate-limited log for the operator.

use core::fmt::{self, Write};
use core::time::Duration;

use hardtack_sync::Ring;
use hardtack_types::{Instant, Severity};

/// The log's rate limit: one line in this time for each NIC and drop reason.
const LOG_INTERVAL: Duration = Duration::from_mins(10);
/// The same for background traffic, which every LAN has and the operator cannot fix.
const NOISE_LOG_INTERVAL: Duration = Duration::from_hours(24);

/// Host lines for the console, each whole and with its `\n`.
pub type Log = Ring<4096>;

/// Writes to the [`Log`].
#[derive(Clone, Copy)]
pub struct Logger {
    pub ring: &'static Log,
    pub marks_severity: bool,
}

impl Logger {
    /// Returns false if the log is full, and the line is lost.
    pub fn line(self, severity: Severity, text: fmt::Arguments) -> bool {
        let mark = if self.marks_severity { severity.mark() } else { "" };
        let mut line = heapless::String::<400>::new();
        writeln!(line, "{mark}{text}").is_ok() && self.ring.push(line.as_bytes())
    }
}

/// Counts the frames that came from one NIC, a guest's or the machine's, and those that were
/// dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NicCounters {
    /// All frames from the NIC.
    pub frames: u64,
    /// Frames in the other direction, delivered to a guest.
    pub received: u64,
    /// Dropped as damaged, too long, or with invalid offloads.
    pub malformed: u64,
    /// Dropped for a spoofed source, or as a kind that only a router may send.
    pub forged: u64,
    /// Refused by NAT, or addressed to nothing here.
    pub refused: u64,
    /// Dropped at a full queue or a rate limit, or for lack of a way onward.
    pub lost: u64,
}

pub fn increment(counter: &mut u64) {
    *counter = counter.wrapping_add(1);
}

/// Which of the [`NicCounters`] a drop adds to.
#[derive(Clone, Copy, PartialEq)]
enum DropClass {
    Malformed,
    Forged,
    Refused,
    /// Refused, but normal background traffic on a LAN.
    Noise,
    Lost,
    /// No counter: this was one copy of another NIC's frame, and others may have arrived.
    Copy,
}

macro_rules! reasons {
    ($($name:ident: $class:ident, $text:literal;)*) => {
        /// Why a frame was dropped.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum DropReason {
            $($name,)*
        }

        const REASONS: &[(DropClass, &str)] = &[$((DropClass::$class, $text),)*];
    };
}

reasons! {
    Malformed: Malformed, "it is malformed";
    Oversized: Malformed, "it is longer than the network's `mtu`";
    BadChecksum: Malformed, "its checksum is wrong";
    BadDhcp: Malformed, "it is a DHCP message that cannot be used";
    BadDns: Malformed, "it is no DNS query";
    Forged: Forged, "";
    Prohibited: Refused, "NAT keeps guests from near addresses that `allow` does not list";
    IpOptions: Refused, "NAT passes no IP options";
    Protocol: Refused, "NAT passes only TCP, UDP, and ICMP echoes and errors, over IPv4";
    HopLimit: Refused, "its time to live has run out";
    TooBig: Refused, "it exceeds the MTU ahead and may not be fragmented";
    ClosedPort: Refused, "the host serves only DHCP, DNS and ping";
    NoRoute: Refused, "the network has no uplink, gateway or DNS server to send it to";
    Starting: Refused, "the uplink has no address yet";
    NotListed: Refused, "the forward's `from` leaves out its sender";
    BadSource: Refused, "its source cannot be a host beyond the uplink";
    BadFragment: Refused, "it is a fragment of a datagram that did not pass, or splits a header";
    NoConnection: Refused, "its DNS connection has ended";
    NoLease: Refused, "the host has no address for that DHCP client";
    Declined: Refused, "its DHCP client declines its address, which another NIC seems to use";
    Conflict: Refused, "another machine claims the host's address";
    Unsolicited: Noise, "no flow or forward is waiting for it";
    PingOff: Noise, "`ping` is off";
    OtherVlan: Noise, "no network is on its VLAN";
    UnknownUnicast: Noise, "no other NIC here has its destination's MAC";
    LinkLocal: Noise, "it is for the switch itself, like STP and LLDP";
    BroadcastRate: Lost, "it is beyond the rate limit for broadcasts";
    IcmpRate: Lost, "its answer is beyond the rate limit for ICMP";
    NoArp: Lost, "its next hop does not answer ARP";
    QueueFull: Lost, "its receiver does not keep up";
    LinkDown: Lost, "its receiver has no link or no driver";
    OrphanFragment: Lost, "it is a fragment whose first fragment did not come in time";
    DnsBusy: Lost, "the NIC has too many DNS connections";
    HostFrameLost: Lost, "it is the host's own, and this NIC is down or does not keep up";
    Overrun: Lost, "it was for this NIC, whose driver's buffers are too small for it";
    BroadcastLost: Copy, "it is a broadcast, and this NIC is down or does not keep up";
}

/// One NIC's counters, and the rate limits that keep a flood of drops from flooding the log.
pub struct Stats {
    pub counts: NicCounters,
    /// Indexed by [`DropReason`].
    drops: [LogRateLimit; REASONS.len()],
}

/// The drops for one reason: how many there have been, and when the next may be logged.
#[derive(Clone, Copy, Default)]
struct LogRateLimit {
    total: u64,
    due: Instant,
}

/// Where a frame was dropped.
pub struct DropSite<'a> {
    pub nic: &'a dyn fmt::Display,
    /// The network of a guest NIC. A physical NIC has none.
    pub network: Option<&'a dyn fmt::Display>,
}

impl Stats {
    pub fn new() -> Self {
        Self { counts: NicCounters::default(), drops: [LogRateLimit::default(); _] }
    }

    /// Counts a drop, and logs it if the rate limit allows. `detail` goes straight after the
    /// reason.
    #[cold]
    pub fn note_drop(
        &mut self,
        reason: DropReason,
        detail: fmt::Arguments,
        DropSite { nic, network }: DropSite,
        log: Logger,
        now: Instant,
    ) {
        let found = REASONS.get(reason as usize).zip(self.drops.get_mut(reason as usize));
        let Some((&(class, text), LogRateLimit { total, due })) = found else { return };
        increment(total);
        match class {
            DropClass::Malformed => increment(&mut self.counts.malformed),
            DropClass::Forged => increment(&mut self.counts.forged),
            DropClass::Refused | DropClass::Noise => increment(&mut self.counts.refused),
            DropClass::Lost => increment(&mut self.counts.lost),
            DropClass::Copy => {}
        }
        let is_invalid = matches!(class, DropClass::Malformed | DropClass::Forged);
        let what = if is_invalid { "frame" } else { "packet" };
        let on = fmt::from_fn(|f| network.map_or(Ok(()), |network| write!(f, " on {network}")));
        let line = format_args!("{nic}: dropped a {what}{on} ({total} so far): {text}{detail}");
        let severity = if class == DropClass::Noise { Severity::Notice } else { Severity::Warning };
        if now >= *due && log.line(severity, line) {
            let is_noise = class == DropClass::Noise && network.is_none();
            *due = now.after(if is_noise { NOISE_LOG_INTERVAL } else { LOG_INTERVAL });
        }
    }
}
