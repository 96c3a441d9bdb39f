//! Giving the guests a time server's date.

use core::sync::atomic::Ordering;
use core::time::Duration;

use hardtack_manifest::network::Trailer;
use hardtack_net::Fabric;
use hardtack_net::client::TimeClient;
use hardtack_platform::Cpu;
use hardtack_types::{Instant, Severity};

use super::guest_handle::GuestHandle;
use super::log::HostLog;

/// How often the guests' date follows the drift of the host's clock.
const TICK: Duration = Duration::from_secs(1);
/// How long guests wait for the first answer, once the uplinks have had their chance to start.
const PATIENCE: Duration = Duration::from_secs(15);

pub(super) struct DateKeeper {
    pub client: TimeClient,
    guests: &'static [GuestHandle],
    log: &'static HostLog,
    next_tick: Instant,
    /// While guests wait for the date: until when.
    holds_until: Option<Instant>,
}

impl DateKeeper {
    /// The guests in the mask `driver_guests` never wait for the date, which comes through them.
    pub fn new(
        trailer: &'static Trailer,
        guests: &'static [GuestHandle],
        driver_guests: u64,
        log: &'static HostLog,
    ) -> Option<Self> {
        (cfg!(feature = "ntp") && trailer.no_ntp == 0).then_some(())?;
        let holds = trailer.awaits_date != 0;
        for (guest, index) in guests.iter().zip(0..u64::BITS) {
            guest.channel.held.store(holds && driver_guests >> index & 1 == 0, Ordering::Relaxed);
        }
        let (client, holds_until) =
            (TimeClient::new(&trailer.ntp), holds.then_some(Instant::NEVER));
        Some(Self { client, guests, log, next_tick: Instant::ZERO, holds_until })
    }

    /// Returns when it is next due.
    pub fn poll(&mut self, fabric: &mut Fabric, cpu: &Cpu, now: Instant) -> Instant {
        let named = self.client.peer.as_mut().filter(|_| cfg!(feature = "resolver"));
        let mut due = named.map_or(Instant::NEVER, |server| server.resolve(fabric));
        due = due.min(self.client.poll(fabric));
        if self.client.answered.is_some() {
            if now >= self.next_tick {
                self.tick(now);
            }
            due = due.min(self.next_tick);
        }
        let Some(until) = &mut self.holds_until else { return due };
        if !fabric.is_starting() {
            *until = (*until).min(now.after(PATIENCE));
        }
        if self.client.answered.is_none() {
            if now < *until {
                return due.min(*until);
            }
            let text = format_args!("no time server answers, so guests start with the RTC's date");
            self.log.write(Severity::Warning, text);
        }
        self.holds_until = None;
        for guest in self.guests {
            guest.channel.held.store(false, Ordering::Release);
            guest.wake(cpu);
        }
        due
    }

    #[cold]
    fn tick(&mut self, now: Instant) {
        let origin = self.client.discipline.origin(now).unwrap_or(0);
        self.guests.iter().for_each(|it| it.channel.steered_date.store(origin, Ordering::Relaxed));
        self.next_tick = now.after(TICK);
    }
}
