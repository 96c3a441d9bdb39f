//! The table that the console's `s` key prints.

use core::fmt::{self, Display, Write};
use core::sync::atomic::Ordering;
use core::time::Duration;

use hardtack_manifest::{Name, limit};
use hardtack_types::{Instant, MIB};
use hardtack_vmm::{ControlChannel, Stage};

/// What the table says of a guest beyond its statistics.
pub(crate) struct GuestSummary {
    pub name: Name,
    pub cpus: heapless::Vec<u16, { limit::CPUS }>,
    pub memory: u64,
}

/// As `3d 04:05:06`.
pub(crate) fn uptime(time: Duration) -> impl Display {
    let seconds = time.as_secs();
    fmt::from_fn(move |f| {
        let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
        write!(f, "{days}d {hours:02}:{minutes:02}:{:02}", seconds % 60)
    })
}

/// Writes row number `row` about a guest, or nothing after the last.
pub(crate) fn row(
    out: &mut dyn Write,
    row: usize,
    summary: &GuestSummary,
    channel: &ControlChannel,
    now: Instant,
) -> fmt::Result {
    let (stats, name) = (&channel.vitals, &summary.name);
    let labels = ["state", "restarts", "CPUs", "memory", "exits", "disks", "network", "console"];
    let Some(&label) = row.checked_sub(1).and_then(|row| labels.get(row)) else {
        return if row == 0 { write!(out, "status of {name}") } else { Ok(()) };
    };
    write!(out, "  {label:9}")?;
    match label {
        "state" => {
            let stage = match stats.stage() {
                Stage::Waiting => return out.write_str("waiting to start"),
                Stage::Booting => "not ready, up",
                Stage::Running => "running, up",
                Stage::Restarting => "restarting, down",
                Stage::Stopped => "stopped, down",
            };
            write!(out, "{stage} {}", uptime(now.since(stats.since())))
        }
        "restarts" => write!(out, "{}", stats.boots.get().saturating_sub(1)),
        "CPUs" => list(out, " ", summary.cpus.iter()),
        "memory" => write!(out, "{} MiB", summary.memory / MIB),
        "exits" => {
            let exits = stats.exits().filter(|&(_, count)| count != 0);
            list(
                out,
                ", ",
                exits.map(|(kind, count)| fmt::from_fn(move |f| write!(f, "{count} {kind}"))),
            )
        }
        "disks" => {
            let disks = &stats.disks;
            let [requests, bytes, errors] =
                [&disks.requests, &disks.bytes, &disks.errors].map(|n| n.get());
            write!(out, "{requests} requests, {bytes} bytes, {errors} errors")
        }
        "network" => {
            let frames = &stats.frames;
            let [sent, received, dropped] =
                [&frames.sent, &frames.received, &frames.dropped].map(|n| n.get());
            write!(out, "{sent} frames sent, {received} received, {dropped} dropped")
        }
        _ => {
            let (written, dropped) =
                (channel.output.pushed(), channel.dropped.load(Ordering::Relaxed));
            write!(out, "{written} bytes, {dropped} dropped")
        }
    }
}

fn list(
    out: &mut dyn Write,
    between: &str,
    items: impl Iterator<Item = impl Display>,
) -> fmt::Result {
    let mut items = items.peekable();
    if items.peek().is_none() {
        return out.write_str("none");
    }
    let mut before = "";
    items.try_for_each(|item| write!(out, "{}{item}", core::mem::replace(&mut before, between)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_uptime_of_years_is_in_days() {
        assert_eq!(uptime(Duration::from_secs(1 << 32)).to_string(), "49710d 06:28:16");
    }
}
