//! Connects the receiver of updates and the trial to the guests, the log and the machine's shutdown.

use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use hardtack_manifest::Name;
use hardtack_platform::Cpu;
use hardtack_platform::internal::insist_on_reboot;
use hardtack_storage::update::{News, Standing, UpdateReceiver};
use hardtack_types::Instant;
use hardtack_types::Severity::{Error, Notice};
use hardtack_vmm::{Signal, Stage};

use super::trial::{Health, Trial, Verdict};
use crate::services::log::HostLog;
use crate::services::machine_shutdown::MachineShutdown;
use crate::services::service::GuestHandle;

/// How often the guests of an image on trial are looked at.
const TRIAL_POLL: Duration = Duration::from_millis(250);

pub struct Updates {
    receiver: UpdateReceiver,
    /// Until its verdict.
    trial: Option<Trial>,
    began: Instant,
    guests: &'static [GuestHandle],
    names: &'static [Name],
    log: &'static HostLog,
    shutdown: &'static MachineShutdown,
}

impl Updates {
    pub(super) fn new(
        receiver: UpdateReceiver,
        trial: Trial,
        guests: &'static [GuestHandle],
        names: &'static [Name],
        log: &'static HostLog,
        shutdown: &'static MachineShutdown,
    ) -> Self {
        let trial = matches!(receiver.standing(), Standing::OnTrial(_)).then_some(trial);
        shutdown.must_reboot.store(trial.is_some(), Relaxed);
        Self { receiver, trial, began: Instant::NEVER, guests, names, log, shutdown }
    }

    /// Call it after each poll of the drives. Returns when it is due again.
    #[inline(never)]
    pub fn poll(&mut self, cpu: &Cpu, now: Instant) -> Instant {
        let Self { guests, names, log, shutdown, .. } = *self;
        let (running, name) =
            (*self.receiver.running(), |at: usize| names.get(at).map_or("", |it| it));
        // The log's line wakes the supervisor.
        let reboot =
            || [&shutdown.must_reboot, &shutdown.is_requested].map(|it| it.store(true, Relaxed));
        self.began = self.began.min(now);
        let health =
            guests.iter().map(|GuestHandle { channel, .. }| match channel.vitals.stage() {
                Stage::Stopped if channel.has_failed() => Health::Failed,
                Stage::Stopped if !channel.is_shutting_down() => {
                    Health::Ready(now.since(channel.vitals.since()))
                }
                Stage::Running => Health::Ready(channel.vitals.ready_for(now)),
                _ => Health::NotReady,
            });
        let verdict = self.trial.and_then(|trial| trial.judge(health, now.since(self.began)));
        self.trial = self.trial.filter(|_| verdict.is_none());
        let fail = |guest, how| {
            reboot();
            log.write(Error, format_args!("update: {} {how}: rebooting {running}", name(guest)));
        };
        match verdict {
            None => {}
            Some(Verdict::Passed) => self.receiver.pass_trial(),
            Some(Verdict::Late(guest)) => fail(guest, "is not ready by the trial's `deadline`"),
            Some(Verdict::Failed(guest)) => fail(guest, "has failed in the trial"),
        }

        let wake = &mut |guest: usize, vcpus| {
            _ = guests.get(guest).map(|it| it.signal(Signal::Storage, vcpus, cpu))
        };
        let due = self.receiver.poll(now, wake, &mut |news| match news {
            News::Refused(guest, why) => {
                log.write(Error, format_args!("update: refused from {}: {why}", name(guest)))
            }
            News::Running(guest) => {
                log.write(Notice, format_args!("update: {} sent the image that runs", name(guest)))
            }
            News::Accepted(guest, seal) => {
                reboot();
                log.write(
                    Notice,
                    format_args!("update: accepted {seal} from {}: rebooting", name(guest)),
                );
            }
            News::Passed => {
                insist_on_reboot(false);
                shutdown.must_reboot.store(false, Relaxed);
                log.write(Notice, format_args!("update: {running} has passed its trial"));
            }
        });
        self.trial.map_or(due, |_| due.min(now.after(TRIAL_POLL)))
    }
}
