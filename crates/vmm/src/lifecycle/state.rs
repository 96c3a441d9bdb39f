//! The state machine that takes a guest from one boot to the next.

use core::sync::atomic::{AtomicBool, Ordering};

use hardtack_cpu::{Platform, State};
use hardtack_manifest::WhenOff;
use hardtack_sync::Lock;
use hardtack_types::Instant;
use hardtack_types::Severity::{Error, Notice, Warning};

use super::backoff::Backoff;
use super::loader::{Loader, Step};
use super::power_on::{BootSource, Epoch};
use crate::exits::ExitHistory;
use crate::machine::pc::Machine;
use crate::scheduler::Poll;
use crate::stats::Stage;
use crate::stop_reason::StopReason;

/// The vCPU on which a guest crashed.
pub(crate) struct CrashInfo {
    pub index: u8,
    pub state: State,
    pub history: ExitHistory,
}

#[expect(clippy::large_enum_variant, reason = "there is one per guest, and no heap")]
pub(super) enum Phase {
    Loading,
    Running(Epoch),
    Stopping(StopReason, Option<CrashInfo>),
    Finished,
    #[cfg(any(test, feature = "handover"))]
    Handover(Epoch, super::paused::Step),
}

/// The masks have a bit for each vCPU.
pub(super) struct Shared {
    pub phase: Phase,
    /// The vCPUs that have joined this boot and not parked.
    pub joined: u64,
    /// The vCPUs that only another can wake: halted with interrupts off, or waiting for a SIPI.
    dormant: u64,
    /// The device task has joined this boot and not left it.
    pub is_served: bool,
}

impl Shared {
    pub fn new(phase: Phase) -> Self {
        Self { phase, joined: 0, dormant: 0, is_served: false }
    }
}

pub(crate) struct Lifecycle {
    pub source: BootSource,
    loader: Loader,
    pub(super) shared: Lock<Shared>,
    /// Set with [`Phase::Stopping`], so that the vCPUs can look without the lock.
    stopping: AtomicBool,
    #[cfg(any(test, feature = "handover"))]
    pub saved: super::paused::Saved,
}

/// What only the BSP needs, to take the guest from one boot to the next.
#[derive(Default)]
pub(crate) struct BspState {
    backoff: Backoff,
    /// When the next boot is due, unless it is the first.
    restart_at: Option<Instant>,
    /// The guest's watchdog ended the last boot.
    after_watchdog: bool,
    /// The last boot's clock.
    last_epoch: Option<Epoch>,
    /// The console has been told that the next boot waits for a device.
    has_logged_wait: bool,
}

pub(super) fn wake_all(machine: &Machine, platform: &impl Platform) {
    let device_task = machine.interrupts.delegation().map(|it| &it.task);
    machine.interrupts.vcpus.iter().chain(device_task).for_each(|task| task.waker.wake(platform));
}

impl Lifecycle {
    /// A guest that `lacks` something stops for that reason before it starts.
    pub fn new(source: BootSource, loader: Loader, lacks: Option<StopReason>) -> Self {
        let phase = lacks.map_or(Phase::Loading, |reason| Phase::Stopping(reason, None));
        Self {
            source,
            loader,
            shared: Lock::new(Shared::new(phase)),
            stopping: false.into(),
            #[cfg(any(test, feature = "handover"))]
            saved: Default::default(),
        }
    }

    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Acquire)
    }

    /// Makes every vCPU park. The first reason is the one that counts.
    pub fn stop(
        &self,
        machine: &Machine,
        platform: &impl Platform,
        reason: StopReason,
        crash: Option<CrashInfo>,
    ) {
        let mut shared = self.shared.lock();
        #[cfg(any(test, feature = "handover"))]
        let next = shared.phase_after(machine, reason, crash);
        #[cfg(not(any(test, feature = "handover")))]
        let next =
            matches!(shared.phase, Phase::Running(_)).then(|| Phase::Stopping(reason, crash));
        if let Some(next) = next {
            shared.phase = next;
            self.stopping.store(true, Ordering::Release);
            wake_all(machine, platform);
        }
    }

    /// Makes a guest that has stopped for good boot again.
    pub fn revive(&self, machine: &Machine) {
        let mut shared = self.shared.lock();
        if matches!(shared.phase, Phase::Finished) {
            shared.phase = Phase::Loading;
            machine.reporter.channel.vitals.enter(Stage::Waiting, Instant::ZERO);
        }
    }

    /// Records that vCPU `index` will not touch the guest again in this boot, and tells the BSP.
    pub fn park(&self, machine: &Machine, platform: &impl Platform, index: u8) {
        self.shared.lock().joined &= !(1 << index);
        if let Some(bsp) = machine.interrupts.vcpus.first() {
            bsp.waker.wake(platform);
        }
    }

    /// Records whether vCPU `index` is dormant, and returns whether all now are, for good. A vCPU
    /// says that it is not before it reads its mailbox, so a signal in flight is always seen.
    pub fn set_dormant(&self, machine: &Machine, index: u8, dormant: bool) -> bool {
        let (mut shared, vcpus) = (self.shared.lock(), machine.interrupts.vcpus);
        shared.dormant = shared.dormant & !(1 << index) | u64::from(dormant) << index;
        shared.dormant == u64::MAX >> 64usize.saturating_sub(vcpus.len())
            && !vcpus.iter().any(|vcpu| vcpu.mailbox.has_signals())
    }

    /// A step for parked vCPU `index`: the boot that it has joined, or when to ask again.
    pub fn join(
        &self,
        machine: &Machine,
        platform: &mut impl Platform,
        index: u8,
        bsp: Option<&mut BspState>,
    ) -> Result<Epoch, Poll> {
        let mut shared = self.shared.lock();
        shared.phase = match (&shared.phase, bsp) {
            (&Phase::Running(epoch), _) => {
                shared.joined |= 1 << index;
                return Ok(epoch);
            }
            (Phase::Finished, _) => return Err(Poll::Done),
            (Phase::Stopping(reason, crash), Some(bsp))
                if shared.joined == 0 && !shared.is_served =>
            {
                report_stop(machine, platform, reason, crash.as_ref());
                // A device that is not done yet is waited for before the next boot.
                let _may_be_busy = machine.quiesce();
                bsp.apply_restart_policy(machine, platform, reason)
            }
            (Phase::Loading, Some(_)) if machine.reporter.channel.is_shutting_down() => {
                Phase::Stopping(StopReason::Shutdown, None)
            }
            (Phase::Loading, Some(_))
                if machine.reporter.channel.refused.load(Ordering::Acquire) =>
            {
                Phase::Stopping(StopReason::NoDependency, None)
            }
            (Phase::Loading, Some(bsp)) => {
                drop(shared);
                return Err(self.load(machine, platform, bsp));
            }
            (Phase::Loading, None) => {
                drop(shared);
                return Err(self.loader.help(machine, platform, self.source.payload, index));
            }
            _ => return Err(Poll::Sleep(Instant::NEVER)),
        };
        Err(Poll::Again)
    }

    /// For the device task, which leaves a boot that has stopped: the boot that it has joined, or when
    /// to ask again.
    pub fn join_devices(&self) -> Result<Epoch, Poll> {
        let mut shared = self.shared.lock();
        shared.is_served = matches!(shared.phase, Phase::Running(_));
        match shared.phase {
            Phase::Running(epoch) => Ok(epoch),
            Phase::Finished => Err(Poll::Done),
            _ => Err(Poll::Sleep(Instant::NEVER)),
        }
    }

    /// Adds a vCPU's state to a crash that the device task has found.
    pub fn add_crash_info(&self, info: impl FnOnce() -> CrashInfo) {
        if let Phase::Stopping(reason, crash @ None) = &mut self.shared.lock().phase {
            *crash = (!reason.is_orderly()).then(info);
        }
    }

    /// Takes a step towards the next boot.
    fn load(&self, machine: &Machine, platform: &mut impl Platform, bsp: &mut BspState) -> Poll {
        let channel = machine.reporter.channel;
        let is_released = !channel.held.load(Ordering::Acquire)
            && (machine.config.supervision.after == 0 || channel.released.load(Ordering::Acquire));
        let due =
            bsp.restart_at.unwrap_or(if is_released { Instant::ZERO } else { Instant::NEVER });
        if platform.host_time() < due {
            return Poll::Sleep(due);
        }
        if let Err(awaited) = machine.quiesce() {
            if !core::mem::replace(&mut bsp.has_logged_wait, true) {
                machine.reporter.log(platform, Warning, format_args!(": waiting for {awaited}"));
            }
            return Poll::Sleep(Instant::NEVER);
        }
        match machine.passthrough().map(|functions| functions.reset(platform.host_time())) {
            Some(Ok(Some(due))) => return Poll::Sleep(due),
            Some(Err(reason)) => {
                self.shared.lock().phase = Phase::Stopping(reason, None);
                return Poll::Again;
            }
            None | Some(Ok(None)) => {}
        }
        match self.loader.lead(machine, self.source.payload) {
            Step::Begun => wake_all(machine, platform),
            Step::Busy => {}
            Step::Waiting => return Poll::Sleep(Instant::NEVER),
            Step::Loaded => self.start(machine, platform, bsp),
            Step::Damaged => self.shared.lock().phase = Phase::Stopping(StopReason::Damaged, None),
        }
        Poll::Again
    }

    /// Powers the loaded guest on, and lets its vCPUs go.
    fn start(&self, machine: &Machine, platform: &mut impl Platform, bsp: &mut BspState) {
        let epoch = self.source.power_on(machine, platform, bsp.last_epoch, bsp.after_watchdog);
        bsp.last_epoch = Some(epoch);
        bsp.has_logged_wait = false;

        let Machine { config, reporter, health, .. } = machine;
        let boots = &reporter.channel.vitals.boots;
        boots.add(1);
        defmt::info!("{=str} starts boot {=u64}", config.name, boots.get());
        reporter.log(
            platform,
            Notice,
            format_args!(" {}started", bsp.restart_at.map_or("", |_| "re")),
        );
        reporter.set_stage(platform, Stage::Booting);
        if health.state.lock().device.is_ready() {
            reporter.set_stage(platform, Stage::Running);
        }
        #[cfg(any(test, feature = "handover"))]
        self.saved.is_resumed.store(false, Ordering::Relaxed);
        self.stopping.store(false, Ordering::Release);
        *self.shared.lock() = Shared::new(Phase::Running(epoch));
        wake_all(machine, platform);
    }
}

fn report_stop(
    Machine { config, reporter, .. }: &Machine,
    platform: &impl Platform,
    reason: &StopReason,
    crash: Option<&CrashInfo>,
) {
    defmt::info!("{=str} has stopped", config.name);
    let severity = if reason.is_failure() { Error } else { Notice };
    reporter.log(platform, severity, format_args!(" stopped: {reason}"));
    if let Some(CrashInfo { index, state, history }) = crash {
        reporter.log(platform, Error, format_args!(": vCPU {index}: {state}"));
        reporter.log(
            platform,
            Error,
            format_args!(": vCPU {index}'s last exits, in order:{history}"),
        );
    }
}

impl BspState {
    /// The boot of `epoch` goes on, which another host began.
    #[cfg(any(test, feature = "handover"))]
    pub fn resume(&mut self, epoch: Epoch) {
        self.last_epoch = Some(epoch);
    }

    /// Decides what follows a stop.
    fn apply_restart_policy(
        &mut self,
        machine: &Machine,
        platform: &impl Platform,
        reason: &StopReason,
    ) -> Phase {
        let Machine { config, reporter, .. } = machine;
        let (now, channel) = (platform.host_time(), reporter.channel);
        if reason.restarts_under(config.restart) && !channel.is_shutting_down() {
            if let Some(pause) =
                self.backoff.next(channel.vitals.ready_for(now), &config.supervision)
            {
                if !pause.is_zero() {
                    reporter.log(
                        platform,
                        Warning,
                        format_args!(": restarting in {} s", pause.as_secs()),
                    );
                }
                self.restart_at = Some(now.after(pause));
                self.after_watchdog = matches!(reason, StopReason::Watchdog);
                reporter.set_stage(platform, Stage::Restarting);
                return Phase::Loading;
            }
            reporter.log(
                platform,
                Error,
                format_args!(": given up, as it has reached `max_restarts`"),
            );
        }
        let when_off = match reason {
            _ if reason.is_success() => config.supervision.when_off,
            // Only a reboot of the machine brings an undamaged payload.
            StopReason::Damaged => WhenOff::Reboot,
            _ => WhenOff::Nothing,
        };
        channel.failed.store(!reason.is_success(), Ordering::Relaxed);
        channel.when_off.store(when_off as u8, Ordering::Relaxed);
        reporter.set_stage(platform, Stage::Stopped);
        wake_all(machine, platform);
        Phase::Finished
    }
}
