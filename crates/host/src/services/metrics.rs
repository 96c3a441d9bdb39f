//! Pushing a heartbeat and the status table's counters, as StatsD gauges with DogStatsD's tags
//! or in InfluxDB's line protocol.
//!
//! Counters go as their totals, so a lost datagram loses nothing.

use core::fmt::{self, Display, Write};
use core::sync::atomic::Ordering;
use core::time::Duration;

use hardtack_manifest::Name;
use hardtack_manifest::network::{Label, Trailer};
use hardtack_mmu::OutOfMemory;
use hardtack_net::Fabric;
use hardtack_net::client::Peer;
use hardtack_types::Instant;
use hardtack_vmm::ControlChannel;

use super::drive_stats::{self, DriveStats, DriveTable};
use super::guest_handle::GuestHandle;
use super::service::Setup;

const INTERVAL: Duration = Duration::from_secs(15);
/// It fits in the least MTU that a network may have.
const DATAGRAM: usize = 1200;

type Tags<'a> = &'a [(&'a str, &'a dyn Display)];
/// Takes a metric's name in two parts, the tags besides the machine's, and its value.
type Sink<'a> = &'a mut dyn FnMut([&str; 2], Tags, u64);

pub(super) struct Metrics {
    server: Peer,
    is_influx: bool,
    guests: &'static [GuestHandle],
    /// Each guest's name and its RAM.
    facts: &'static [(Name, u64)],
    drives: &'static DriveTable,
    image: (Label, u64),
    /// The next subject of this round, and how many of its lines have left. The machine is the first,
    /// the guests follow, and then the drives.
    cursor: (usize, usize),
    due: Instant,
}

/// Text that a user or a device has chosen, as a tag's value.
fn tag(text: &[u8]) -> impl Display {
    let plain = |&byte: &u8| {
        if byte.is_ascii_alphanumeric() || b"-.".contains(&byte) { byte } else { b'_' }
    };
    fmt::from_fn(move |f| text.iter().map(plain).try_for_each(|byte| f.write_char(byte.into())))
}

fn line(
    is_influx: bool,
    machine: &dyn Display,
    [kind, name]: [&str; 2],
    tags: Tags,
    value: u64,
) -> impl Display {
    let is = if is_influx { '=' } else { ':' };
    let tags = fmt::from_fn(move |f| {
        write!(f, "machine{is}{machine}")?;
        tags.iter().try_for_each(|(key, value)| write!(f, ",{key}{is}{value}"))
    });
    fmt::from_fn(move |f| match is_influx {
        true => write!(f, "hardtack,{tags} {kind}{name}={value}i"),
        false => write!(f, "hardtack_{kind}{name}:{value}|g|#{tags}"),
    })
}

fn of_guest((name, memory): &(Name, u64), channel: &ControlChannel, now: Instant, sink: Sink) {
    let stats = &channel.vitals;
    for (metric, value) in [
        ("state", stats.stage() as u64),
        ("state_seconds", now.since(stats.since()).as_secs()),
        ("restarts", stats.boots.get().saturating_sub(1)),
        ("failed", channel.has_failed().into()),
        ("memory_bytes", *memory),
        ("disk_requests", stats.disks.requests.get()),
        ("disk_bytes", stats.disks.bytes.get()),
        ("disk_errors", stats.disks.errors.get()),
        ("frames_sent", stats.frames.sent.get()),
        ("frames_received", stats.frames.received.get()),
        ("frames_dropped", stats.frames.dropped.get()),
        ("console_bytes", channel.output.pushed()),
        ("console_dropped", channel.dropped.load(Ordering::Relaxed)),
    ] {
        sink(["guest_", metric], &[("guest", name)], value);
    }
    for (kind, count) in stats.exits().filter(|&(_, count)| count != 0) {
        sink(["guest_", "exits"], &[("guest", name), ("kind", &tag(kind.as_bytes()))], count);
    }
}

fn of_drive(index: usize, DriveStats { serial, values }: &DriveStats, sink: Sink) {
    let serial = tag(if serial.is_empty() { b"none" } else { serial.as_bytes() });
    for (metric, value) in drive_stats::NAMES.iter().zip(values) {
        value.inspect(|&value| {
            sink(["drive_", metric], &[("drive", &index), ("serial", &serial)], value)
        });
    }
}

impl Metrics {
    pub fn new(setup: &mut Setup, trailer: &'static Trailer) -> Result<Option<Self>, OutOfMemory> {
        let server = Peer::metrics(&trailer.metrics).filter(|_| cfg!(feature = "metrics"));
        let (Some(server), Setup { plan, guests, .. }) = (server, &*setup) else { return Ok(None) };
        let (plan, guests, arena) = (*plan, *guests, &mut setup.io.arena);
        let facts = arena.collect(plan.guests.iter().map(|it| (it.name.clone(), it.memory)))?;
        let drives = &*arena.place(DriveTable::default())?;
        setup.drive_table = Some(drives);
        let image = (plan.payload.host().name, plan.payload.hash());
        let is_influx = trailer.metrics_are_influx != 0;
        Ok(Some(Self {
            server,
            is_influx,
            guests,
            facts,
            drives,
            image,
            cursor: (0, 0),
            due: Instant::ZERO,
        }))
    }

    /// Sends at most one datagram, and returns when it is next due. A time server last answered at
    /// `synchronized`.
    pub fn poll(
        &mut self,
        fabric: &mut Fabric,
        synchronized: Option<Instant>,
        now: Instant,
    ) -> Instant {
        let due =
            if cfg!(feature = "resolver") { self.server.resolve(fabric) } else { Instant::NEVER };
        due.min(if now < self.due { self.due } else { self.send(fabric, synchronized, now) })
    }

    #[cold]
    fn send(
        &mut self,
        fabric: &mut Fabric,
        synchronized: Option<Instant>,
        now: Instant,
    ) -> Instant {
        // Only a packet can bring an address, and a poll follows each.
        let Some(machine) = self.server.own_name(fabric) else { return Instant::NEVER };
        let ((subject, mut skipped), mut text) = (self.cursor, heapless::String::<DATAGRAM>::new());
        let (mut sent, mut is_full) = (skipped, false);
        let found = self.each(subject, synchronized, now, &mut |name, tags, value| {
            let len = text.len();
            if let Some(left) = skipped.checked_sub(1) {
                skipped = left;
            } else if is_full
                || writeln!(text, "{}", line(self.is_influx, &machine, name, tags, value)).is_err()
            {
                text.truncate(len);
                is_full = true;
            } else {
                sent = sent.saturating_add(1);
            }
        });
        if found.is_none() {
            (self.cursor, self.due) = ((0, 0), now.after(INTERVAL));
        } else if let Some(Err(due)) =
            (!text.is_empty()).then(|| self.server.send(fabric, text.trim_end().as_bytes()))
        {
            self.due = due.min(now.after(INTERVAL));
        } else {
            self.cursor = if is_full { (subject, sent) } else { (subject.saturating_add(1), 0) };
        }
        now
    }

    /// Gives `sink` the metrics of `subject`, if there is such a one.
    fn each(
        &self,
        subject: usize,
        synchronized: Option<Instant>,
        now: Instant,
        sink: Sink,
    ) -> Option<()> {
        let Some(index) = subject.checked_sub(1) else {
            let (name, hash) = &self.image;
            sink(["", "uptime_seconds"], &[], now.since(Instant::ZERO).as_secs());
            sink(["", "image"], &[("hash", &format_args!("{hash:016x}")), ("name", &tag(name))], 1);
            synchronized
                .inspect(|&at| sink(["", "time_age_seconds"], &[], now.since(at).as_secs()));
            return Some(());
        };
        match index.checked_sub(self.guests.len()) {
            Some(drive) => of_drive(drive, self.drives.lock().get(drive)?, sink),
            None => of_guest(self.facts.get(index)?, self.guests.get(index)?.channel, now, sink),
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_drives_text_cannot_end_its_tag_or_its_line() {
        assert_eq!(super::tag(b"S4-1.a,b:c|g\n#\xff").to_string(), "S4-1.a_b_c_g___");
    }
}
