//! Connects the receiver of updates and the trial to the guests, the log and the machine's shutdown.

use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use hardtack_manifest::handover::Roster;
use hardtack_manifest::seal::Seal;
use hardtack_manifest::{Name, limit};
use hardtack_platform::Cpu;
use hardtack_platform::internal::insist_on_reboot;
use hardtack_storage::update::{News, Staged, Standing, Unstaged, UpdateReceiver};
use hardtack_types::Instant;
use hardtack_types::Severity::{Error, Notice};
use hardtack_vmm::{Signal, Stage};

use super::trial::{Health, Trial, Verdict};
use crate::guest::BuiltGuest;
use crate::services::guest_handle::GuestHandle;
use crate::services::log::HostLog;
use crate::services::machine_shutdown::MachineShutdown;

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
    /// A copy of the running image's.
    roster: Option<&'static Roster>,
    /// Why each guest cannot be handed over, unless it can.
    obstacles: [Option<&'static str>; limit::GUESTS],
}

impl Updates {
    pub(super) fn new(
        receiver: UpdateReceiver,
        trial: Trial,
        guests: &'static [GuestHandle],
        names: &'static [Name],
        log: &'static HostLog,
        shutdown: &'static MachineShutdown,
        roster: Option<&'static Roster>,
    ) -> Self {
        let trial = matches!(receiver.standing(), Standing::OnTrial(_)).then_some(trial);
        shutdown.must_reboot.store(trial.is_some(), Relaxed);
        Self {
            receiver,
            trial,
            began: Instant::NEVER,
            guests,
            names,
            log,
            shutdown,
            roster,
            obstacles: [None; _],
        }
    }

    /// The `guests` have been built.
    pub fn connect(&mut self, guests: &[BuiltGuest]) {
        for (obstacle, built) in self.obstacles.iter_mut().zip(guests) {
            *obstacle = built.guest.obstacle_to_handover();
        }
    }

    /// Whether the drives are to be left running for the next host.
    pub fn is_handing_over(&self) -> bool {
        self.shutdown.handover.is_planned.load(Relaxed)
    }

    /// Decides how the image of `seal`, which `sender` has sent, is to start, and says so.
    fn plan_handover(&self, seal: &Seal, sender: &str) {
        let handover = &self.shutdown.handover;
        let outcome = &handover.staging.lock().outcome;
        let how = match outcome {
            Some(Ok(_)) => "handing over",
            Some(Err(Unstaged::NoRoom)) => "rebooting, as RAM has no room for both images",
            Some(Err(Unstaged::Incompatible)) => {
                "rebooting, as it cannot take over from this release"
            }
            None => "rebooting",
        };
        self.log.write(Notice, format_args!("update: accepted {seal} from {sender}: {how}"));
        let Some(Ok(Staged { roster: next, .. })) = outcome else { return };
        for (index, (name, obstacle)) in self.names.iter().zip(self.obstacles).enumerate() {
            match obstacle {
                _ if !self.roster.is_some_and(|own| own.is_kept_by(index, next)) => {}
                Some(why) => {
                    self.log.write(Notice, format_args!("update: {name} restarts, as {why}"))
                }
                None => _ = handover.kept.fetch_or(1 << index, Relaxed),
            }
        }
        handover.is_planned.store(true, Relaxed);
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
        let mut accepted = None;
        let due = self.receiver.poll(now, wake, &mut |news| match news {
            News::Refused(guest, why) => {
                log.write(Error, format_args!("update: refused from {}: {why}", name(guest)))
            }
            News::Running(guest) => {
                log.write(Notice, format_args!("update: {} sent the image that runs", name(guest)))
            }
            News::Accepted(guest, seal) => {
                accepted = Some((*seal, guest));
            }
            News::Passed => {
                insist_on_reboot(false);
                shutdown.must_reboot.store(false, Relaxed);
                log.write(Notice, format_args!("update: {running} has passed its trial"));
            }
        });
        if let Some((seal, guest)) = accepted {
            self.plan_handover(&seal, name(guest));
            reboot();
        }
        self.trial.map_or(due, |_| due.min(now.after(TRIAL_POLL)))
    }
}
