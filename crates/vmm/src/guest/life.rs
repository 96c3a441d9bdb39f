//! Starting, stopping and restarting a guest.
//!
//! Any vCPU can stop it. All then park, and the first one reports, decides what follows, loads the
//! guest again and lets the others go.

use core::sync::atomic::Ordering;
use core::time::Duration;

use hardtack_cpu::{Platform, State};
use hardtack_manifest::WhenOff;
use hardtack_types::{GuestRam, Instant};
use hardtack_vdev::lapic::Lapic;
use hardtack_vdev::power::PowerEvent;

use super::backoff::Backoff;
use super::load::Loader;
use super::reason::Reason;
use super::watch::Watch;
use super::{Guest, Serial};
use crate::exits::Trail;
use crate::{Poll, Stage};

/// The vCPU that saw a guest fail.
pub(crate) struct Witness {
    pub index: u8,
    pub state: State,
    pub trail: Trail,
}

#[derive(Default)]
#[expect(clippy::large_enum_variant, reason = "there is one per guest, and no heap")]
enum Phase {
    #[default]
    Loading,
    /// With the clock that began at its power-on.
    Running(Epoch),
    Stopping(Reason, Option<Witness>),
    Finished,
}

/// When the clock of one boot of a guest began.
#[derive(Clone, Copy, Default)]
pub(crate) struct Epoch {
    pub tsc: u64,
    pub host: Instant,
}

/// The masks have a bit for each vCPU.
#[derive(Default)]
pub(super) struct Life {
    phase: Phase,
    /// Those that have joined this boot and not parked.
    joined: u64,
    /// Those that only another can wake: halted with interrupts off, or not started.
    dormant: u64,
    /// When this boot became ready.
    ready_at: Option<Instant>,
}

impl Life {
    /// One that ends before it begins.
    pub fn without_disk() -> Self {
        Self { phase: Phase::Stopping(Reason::NoDisk, None), ..Self::default() }
    }
}

/// What only the first vCPU needs, to lead the others from one boot to the next.
pub(crate) struct Leader {
    loader: Loader,
    backoff: Backoff,
    /// When the next boot is due, unless it is the first.
    restart_at: Option<Instant>,
    /// The watchdog ended the last one.
    timed_out: bool,
    /// The last one's clock, by which the RTC has run on.
    last_epoch: Option<Epoch>,
}

impl Leader {
    pub fn new(loader: Loader) -> Self {
        let backoff = Backoff::default();
        Self { loader, backoff, restart_at: None, timed_out: false, last_epoch: None }
    }
}

impl Guest {
    fn all(&self) -> u64 {
        u64::MAX >> 64usize.saturating_sub(self.peers.len())
    }

    fn wake_all(&self, platform: &impl Platform) {
        self.peers.iter().for_each(|peer| peer.waker.wake(platform));
    }

    #[inline]
    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Acquire)
    }

    /// Makes every vCPU park. The first reason is the one that counts.
    pub(crate) fn stop(&self, platform: &impl Platform, reason: Reason, by: Option<Witness>) {
        let mut life = self.life.lock();
        if matches!(life.phase, Phase::Running(_)) {
            life.phase = Phase::Stopping(reason, by);
            self.stopping.store(true, Ordering::Release);
            self.wake_all(platform);
        }
    }

    #[inline]
    pub(crate) fn is_closing(&self) -> bool {
        self.link.closing.load(Ordering::Acquire)
    }

    /// Takes back the end of a guest that has stopped for good.
    pub(crate) fn revive(&self) {
        let mut life = self.life.lock();
        if matches!(life.phase, Phase::Finished) {
            life.phase = Phase::Loading;
            self.link.vitals.enter(Stage::Waiting, Instant::ZERO);
        }
    }

    /// vCPU `index` will not touch the guest again in this boot.
    pub(crate) fn park(&self, platform: &impl Platform, index: u8) {
        self.life.lock().joined &= !(1 << index);
        self.peers.first().inspect(|leader| leader.waker.wake(platform));
    }

    /// Records whether vCPU `index` is dormant, and returns whether all now are, for good. A vCPU
    /// says that it is not before it takes its mail, so a signal in flight is always seen.
    pub(crate) fn set_dormant(&self, index: u8, dormant: bool) -> bool {
        let mut life = self.life.lock();
        life.dormant = life.dormant & !(1 << index) | u64::from(dormant) << index;
        life.dormant == self.all() && !self.peers.iter().any(|peer| peer.mailbox.has_signals())
    }

    /// A step for parked vCPU `index`: the boot that it has joined, or when to ask again.
    pub(crate) fn join(
        &self,
        platform: &mut impl Platform,
        index: u8,
        leader: Option<&mut Leader>,
    ) -> Result<Epoch, Poll> {
        let mut life = self.life.lock();
        let parked = life.joined == 0;
        match (&life.phase, leader) {
            (&Phase::Running(epoch), _) => {
                life.joined |= 1 << index;
                Ok(epoch)
            }
            (Phase::Finished, _) => Err(Poll::Done),
            (Phase::Stopping(reason, by), Some(leader)) if parked => {
                life.phase = self.conclude(platform, leader, (reason, by.as_ref()), life.ready_at);
                Err(Poll::Again)
            }
            (Phase::Loading, Some(_)) if self.is_closing() => {
                life.phase = Phase::Stopping(Reason::Closing, None);
                Err(Poll::Again)
            }
            (Phase::Loading, Some(leader)) => {
                drop(life);
                Err(self.load(platform, leader))
            }
            _ => Err(Poll::Sleep(Instant::NEVER)),
        }
    }

    /// Reports a stop, and returns what follows it.
    fn conclude(
        &self,
        platform: &impl Platform,
        leader: &mut Leader,
        (reason, witness): (&Reason, Option<&Witness>),
        ready_at: Option<Instant>,
    ) -> Phase {
        let (now, policy) = (platform.host_time(), &self.config.supervision);
        defmt::info!("{=str} has stopped", self.config.name);
        self.notify(platform, format_args!(" stopped: {reason}"));
        if let Some(Witness { index, state, trail }) = witness {
            self.notify(platform, format_args!(": vCPU {index}: {state}"));
            self.notify(platform, format_args!(": vCPU {index}'s last exits, in order:{trail}"));
        }
        if reason.restarts_under(self.config.restart) && !self.is_closing() {
            let ready_for = now.since(ready_at.unwrap_or(now));
            if let Some(pause) = leader.backoff.next(ready_for, policy) {
                if !pause.is_zero() {
                    self.notify(platform, format_args!(": restarting in {} s", pause.as_secs()));
                }
                leader.restart_at = Some(now.after(pause));
                leader.timed_out = matches!(reason, Reason::Watchdog);
                self.link.vitals.enter(Stage::Restarting, now);
                return Phase::Loading;
            }
            self.notify(platform, format_args!(": given up, as it has reached `max_restarts`"));
        }
        let wish = match reason {
            Reason::Power(PowerEvent::PowerOff) => policy.when_off,
            // Only the loader has a sound copy.
            Reason::Damaged => WhenOff::Reboot,
            _ => WhenOff::Nothing,
        };
        self.link.last_wish.store(wish as u8, Ordering::Relaxed);
        self.link.vitals.enter(Stage::Stopped, now);
        self.console.wake(platform);
        self.wake_all(platform);
        Phase::Finished
    }

    fn load(&self, platform: &mut impl Platform, leader: &mut Leader) -> Poll {
        let held =
            self.config.supervision.after != 0 && !self.link.released.load(Ordering::Acquire);
        let due = leader.restart_at.unwrap_or(if held { Instant::NEVER } else { Instant::ZERO });
        if platform.host_time() < due {
            return Poll::Sleep(due);
        }
        if !self.drain_disks(platform) {
            return Poll::Sleep(Instant::NEVER);
        }
        match leader.loader.step(self) {
            Ok(false) => {}
            Ok(true) => self.start(platform, leader),
            Err(()) => self.life.lock().phase = Phase::Stopping(Reason::Damaged, None),
        }
        Poll::Again
    }

    /// Lets the vCPUs go.
    fn start(&self, platform: &mut impl Platform, leader: &mut Leader) {
        let (epoch, now) = (self.power_on(platform, leader.last_epoch), platform.host_time());
        leader.last_epoch = Some(epoch);
        let start = Instant::ZERO.after(self.clock_start);
        let watch = Watch::new(&self.config.supervision, start, leader.timed_out);
        let ready_at = watch.is_ready().then_some(now);
        *self.watch.lock() = watch;

        let (vitals, again) = (&self.link.vitals, leader.restart_at.map_or("", |_| "re"));
        vitals.boots.add(1);
        vitals.enter(Stage::Booting, now);
        ready_at.inspect(|&now| vitals.enter(Stage::Running, now));
        defmt::info!("{=str} starts boot {=u64}", self.config.name, vitals.boots.get());
        self.notify(platform, format_args!(" {again}started"));
        self.stopping.store(false, Ordering::Release);
        *self.life.lock() = Life { phase: Phase::Running(epoch), ready_at, ..Life::default() };
        self.wake_all(platform);
    }

    /// The guest has given the sign that its supervision waits for.
    #[cold]
    pub(crate) fn announce_ready(&self, platform: &impl Platform) {
        let now = platform.host_time();
        self.life.lock().ready_at = Some(now);
        self.notify(platform, format_args!(" is ready"));
        self.link.vitals.enter(Stage::Running, now);
        self.console.wake(platform);
    }

    /// Gives the loaded guest new devices, new entropy and a new clock. Its RTC keeps the date of
    /// the `last` boot, if there was one and it left a date there.
    fn power_on(&self, platform: &mut impl Platform, last: Option<Epoch>) -> Epoch {
        if let Some((at, len)) = self.config.seed {
            let _in_ram = self.memory.write(at, platform.entropy().get(..len).unwrap_or_default());
        }
        let at = self.config.identity_at;
        let _in_ram = at.uuid.map(|at| self.memory.write(at, &self.identity.smbios()));
        let _in_ram = at.instance.map(|at| self.memory.write(at, &self.identity.hex()));
        self.pci.reset(platform.entropy(), &self.config.disks);
        self.outside.iter().for_each(super::outside::Mapped::reset);
        *self.serial.lock() = Serial::default();
        *self.hypercall_page.lock() = None;
        for (index, peer) in (0..=u8::MAX).zip(self.peers) {
            peer.mailbox.take();
            peer.mailbox.take_vectors(|_, _| ());
            peer.publish(Lapic::new(index).address());
        }
        let tsc = platform
            .read_tsc()
            .wrapping_sub(platform.clock().ticks(Instant::ZERO.after(self.clock_start).as_nanos()));
        let epoch = Epoch { tsc, host: platform.clock().at(tsc) };
        let mut chipset = self.chipset.lock();
        let kept = last.map(|last| Instant::ZERO.after(epoch.host.since(last.host)));
        let kept = kept.and_then(|at| chipset.date_at(at));
        chipset.reset(kept.unwrap_or(self.date_of(epoch)));
        self.extint.store(0, Ordering::Release);
        epoch
    }

    /// The time since 1970 at which a boot began, by the guest's RTC. Linux asks kvmclock for this
    /// where on a PC it reads the RTC.
    pub(crate) fn wall_clock(&self, epoch: Epoch) -> Duration {
        self.chipset.lock().date_at(Instant::ZERO).unwrap_or(self.date_of(epoch))
    }

    /// The same by the machine's clock.
    pub(crate) fn date_of(&self, epoch: Epoch) -> Duration {
        self.date.saturating_add(epoch.host.since(Instant::ZERO))
    }
}
