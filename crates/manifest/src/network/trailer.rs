//! The settings that follow the [`Plan`] in the networks' section.

use core::fmt;
use core::ops::RangeInclusive;

use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Forward, Plan};
use crate::{CHUNK, limit};

/// The settings that the [`Plan`] has no field for. Internal to Hardtack's crates.
///
/// Zeros mean the defaults, and a section reads as zeros beyond its end. So the trailer may be
/// absent, and new fields go at its end.
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Trailer {
    /// For each uplink: nonzero if the host answers no ping there.
    pub no_ping: [u8; limit::NETWORKS],
    /// For each forward: how many ports follow its `port`, and how many its `guest_port`.
    pub more_ports: [[U16; 2]; limit::FORWARDS],
    /// For each uplink: one more than the index of the guest that drives its NIC, or zero if the
    /// host does.
    pub driver_guests: [u8; limit::NETWORKS],
    /// Nonzero if the log's lines start with the marks of their severities. The host sets it in its
    /// own copy.
    pub marks_severity: u8,
    /// The syslog server, if it has a name. The plan has its uplink and its port too.
    pub syslog: Server,
    /// Where metrics go.
    pub metrics: Server,
    /// The time server. Without one, it is that of any lease.
    pub ntp: Server,
    /// Nonzero if the host asks no time server.
    pub no_ntp: u8,
    /// Nonzero if guests wait for the time server's first answer.
    pub awaits_date: u8,
    /// Nonzero for InfluxDB's line protocol in place of StatsD.
    pub metrics_are_influx: u8,
    /// One more than the index of the guest that polls for updates, or zero.
    pub updater: u8,
}

/// A UDP server that the host sends to. Internal to Hardtack's crates.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Server {
    /// The uplink that leads to it.
    pub uplink: u8,
    /// Zero if there is no server.
    pub port: U16,
    /// Zeros if it has a name.
    pub address: [u8; 4],
    /// Its name, and then zeros.
    pub name: [u8; Self::MAX_NAME],
}

impl Server {
    /// The most bytes in a name (RFC 1035, 2.3.4).
    pub const MAX_NAME: usize = 253;
    /// No server.
    pub const NONE: Self = Self { uplink: 0, port: U16::ZERO, address: [0; _], name: [0; _] };

    /// Its name, if it is known by one.
    pub fn name(&self) -> Option<&str> {
        let name = str::from_utf8(&self.name).ok()?.trim_end_matches('\0');
        Some(name).filter(|name| !name.is_empty())
    }
}

static_assertions::const_assert!(size_of::<(Plan, Trailer)>() <= CHUNK);

impl Trailer {
    /// What an absent trailer means.
    pub const ABSENT: Self = Self {
        no_ping: [0; _],
        more_ports: [[U16::ZERO; 2]; _],
        driver_guests: [0; _],
        marks_severity: 0,
        syslog: Server::NONE,
        metrics: Server::NONE,
        ntp: Server::NONE,
        no_ntp: 0,
        awaits_date: 0,
        metrics_are_influx: 0,
        updater: 0,
    };

    /// The index of the guest that drives the NIC of `uplink`, unless the host does.
    pub fn driver_guest(&self, uplink: usize) -> Option<u8> {
        self.driver_guests.get(uplink)?.checked_sub(1)
    }

    /// Whether the host answers ping on `uplink`.
    pub fn answers_ping(&self, uplink: u8) -> bool {
        self.no_ping.get(usize::from(uplink)) == Some(&0)
    }

    /// The forwards of `plan`, each with its ports.
    pub fn forwards<'a>(&self, plan: &'a Plan) -> impl Iterator<Item = (&'a Forward, Ports)> {
        plan.forwards.iter().zip(&self.more_ports).map(|(forward, [more, more_of_guest])| {
            let range =
                |first: U16, more: &U16| first.get()..=first.get().saturating_add(more.get());
            let (outer, inner) =
                (range(forward.port, more), range(forward.guest_port, more_of_guest));
            (forward, Ports { outer, inner })
        })
    }
}

/// The ports of a forward. Displays as an appliance file spells them.
/// Internal to Hardtack's crates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ports {
    /// The uplink's ports.
    pub outer: RangeInclusive<u16>,
    /// The guest's ports: as many as the uplink's, or one that they all lead to.
    pub inner: RangeInclusive<u16>,
}

impl Ports {
    /// The guest's port that `outer` leads to.
    pub fn to_inner(&self, outer: u16) -> u16 {
        translate(outer, &self.outer, &self.inner)
    }

    /// The first of the uplink's ports that leads to `inner`.
    pub fn to_outer(&self, inner: u16) -> u16 {
        translate(inner, &self.inner, &self.outer)
    }

    /// Displays `range` as "80" or "8000-8010".
    pub fn display(range: &RangeInclusive<u16>) -> impl fmt::Display {
        let (first, last) = (*range.start(), *range.end());
        fmt::from_fn(move |f| match first == last {
            true => write!(f, "{first}"),
            false => write!(f, "{first}-{last}"),
        })
    }
}

#[inline]
fn translate(port: u16, from: &RangeInclusive<u16>, to: &RangeInclusive<u16>) -> u16 {
    port.wrapping_sub(*from.start()).saturating_add(*to.start()).min(*to.end())
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", Self::display(&self.outer), Self::display(&self.inner))
    }
}
