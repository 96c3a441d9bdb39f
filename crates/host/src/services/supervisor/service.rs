//! Connects the supervisor's policy to the guests and to the machine's power button.

use core::fmt;
#[cfg(feature = "updates")]
use core::sync::atomic::Ordering;
use core::time::Duration;

use hardtack_manifest::Name;
use hardtack_platform::{Cpu, Power};
use hardtack_types::{Instant, Severity};
use hardtack_vmm::{BuildError, ControlChannel, Poll};

use super::policy::{Action, GuestState, Progress, SupervisedGuest, Supervisor};
use crate::services::guest_handle::GuestHandle;
#[cfg(feature = "updates")]
use crate::services::handover::Handover;
use crate::services::log::HostLog;
use crate::services::machine_shutdown::{Guests, MachineShutdown};
use crate::services::service::{Service, Setup};

/// For a power button whose interrupt cannot be routed.
const BUTTON_POLL: Duration = Duration::from_millis(20);

pub(in crate::services) struct SupervisorService {
    supervisor: Supervisor<'static>,
    guests: &'static [GuestHandle],
    names: &'static [Name],
    grace: Duration,
    power: Power,
    button_interrupts: bool,
    log: &'static HostLog,
    shutdown: &'static MachineShutdown,
}

impl Service for SupervisorService {
    fn new(setup: &mut Setup) -> Result<Option<Self>, BuildError> {
        let Setup { machine, plan, guests, log, shutdown, .. } = *setup;
        let (arena, grace) = (&mut setup.io.arena, plan.payload.host().power_button_grace);
        let supervised = plan.guests.iter().zip(plan.trailer.requires).map(|(guest, requires)| {
            SupervisedGuest::new(guest.supervision.after, requires.get(), grace)
        });
        let supervisor = Supervisor::new(arena.collect(supervised)?, setup.driver_guests);
        let names = arena.collect(plan.guests.iter().map(|guest| guest.name.clone()))?;
        let (power, button_interrupts) = (machine.power, machine.route_power_button(setup.cpu));
        Ok(Some(Self { supervisor, guests, names, grace, power, button_interrupts, log, shutdown }))
    }

    fn run(&mut self, cpu: &Cpu, now: Instant) -> Poll {
        let Self { guests, names, grace, log, .. } = *self;
        let state = |guest: usize| {
            guests.get(guest).map_or_else(GuestState::default, |GuestHandle { channel, .. }| {
                GuestState {
                    // In this order, so that a guest that has settled by stopping is seen to have
                    // stopped.
                    settled: channel.vitals.has_settled(),
                    finished: channel.is_finished().then(|| channel.when_off()),
                    failed: channel.has_failed(),
                }
            })
        };
        let mut act = |action| {
            let (guest, request): (_, fn(&ControlChannel)) = match action {
                Action::Release(guest) => (guest, ControlChannel::release),
                Action::Refuse(guest, failed) => {
                    let [own, other] = [guest, failed].map(|at| names.get(at).map_or("", |it| it));
                    log.write(
                        Severity::Error,
                        format_args!("{own} requires {other}, which has failed"),
                    );
                    (guest, ControlChannel::refuse)
                }
                Action::AskToStop(guest) => (guest, ControlChannel::ask_to_stop),
                Action::AskToPause(guest) => (guest, ControlChannel::ask_to_pause),
                Action::ForceToStop(guest) => (guest, ControlChannel::force_to_stop),
                Action::Announce(guest) => {
                    let cause = fmt::from_fn(|f| match guest.and_then(|guest| names.get(guest)) {
                        Some(name) => write!(f, "{name} takes the machine down"),
                        None => f.write_str("power button pressed"),
                    });
                    let grace = grace.as_secs();
                    return log.write(
                        Severity::Notice,
                        format_args!("{cause}: guests have {grace} s to shut down"),
                    );
                }
            };
            if let Some(guest) = guests.get(guest) {
                request(guest.channel);
                guest.wake(cpu);
            }
        };
        #[cfg(feature = "updates")]
        let Handover { is_planned, kept, .. } = &self.shutdown.handover;
        #[cfg(feature = "updates")]
        if self.shutdown.is_requested.load(Ordering::Relaxed) {
            self.supervisor.ending = hardtack_manifest::WhenOff::Reboot;
            self.supervisor.kept =
                is_planned.load(Ordering::Relaxed).then(|| kept.load(Ordering::Relaxed));
        }
        let (guests, due) =
            match self.supervisor.poll(now, self.power.button_was_pressed(), &state, &mut act) {
                Progress::Watching(due) => (Guests::Running, due),
                Progress::Finished => (Guests::Stopped, Instant::NEVER),
                Progress::Abandoned => (Guests::Abandoned, Instant::NEVER),
            };
        #[cfg(feature = "updates")]
        if self.shutdown.is_requested.load(Ordering::Relaxed) {
            is_planned.store(self.supervisor.kept.is_some(), Ordering::Relaxed);
        }
        *self.shutdown.guests.lock() = guests;
        *self.shutdown.action.lock() = self.supervisor.ending;
        Poll::Sleep(if self.button_interrupts { due } else { due.min(now.after(BUTTON_POLL)) })
    }
}
