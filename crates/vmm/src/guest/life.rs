//! Starting, stopping and restarting a guest.
//!
//! Any vCPU can stop it. All then park, and the first one reports, decides what follows, loads the
//! guest again and lets the others go.

use core::fmt;
use core::sync::atomic::Ordering;
use core::time::Duration;

use hardtack_cpu::{Clock, Platform, State};
use hardtack_emulate::Fetched;
use hardtack_manifest::Restart;
use hardtack_types::{GuestPhysAddr, GuestRam, Instant};
use hardtack_vdev::chipset::Chipset;
use hardtack_vdev::lapic::Lapic;
use hardtack_vdev::power::{PowerEvent, ResetSource};

use super::load::Loader;
use super::{Guest, Serial};
use crate::Poll;

/// A guest that fails at once is started no more often than this.
const RESTART_PERIOD: Duration = Duration::from_secs(1);

/// Why a guest stopped.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reason {
    Power(PowerEvent),
    TripleFault,
    Halted,
    NotRam(GuestPhysAddr),
    Undecodable(GuestPhysAddr, Fetched),
    Refused(&'static str),
    UnknownExit(u64),
    Damaged,
    NoDisk,
    Dismissed,
    /// The machine's power button came between two boots.
    Closing,
    Unanswered,
}

impl Reason {
    /// Whether the guest asked for it, so that its registers are of no interest.
    pub fn is_orderly(&self) -> bool {
        matches!(self, Self::Power(_))
    }

    fn restarts_under(&self, policy: Restart) -> bool {
        match (self, policy) {
            (Self::Damaged | Self::NoDisk, _) | (_, Restart::Never) => false,
            (Self::Power(PowerEvent::PowerOff), _) => policy == Restart::Always,
            _ => true,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Power(PowerEvent::PowerOff) => f.write_str("power-off"),
            Self::Power(PowerEvent::Panic) => f.write_str("panic"),
            Self::Power(PowerEvent::Reset(source)) => f.write_str(match source {
                ResetSource::AcpiRegister => "reboot (ACPI reset register)",
                ResetSource::Port0xCf9 => "reboot (port 0xcf9)",
                ResetSource::KeyboardController => "reboot (keyboard controller)",
                ResetSource::Port0x92 => "reboot (port 0x92)",
            }),
            Self::TripleFault => f.write_str("triple fault"),
            Self::Halted => f.write_str("every CPU halted with interrupts off"),
            Self::NotRam(at) => write!(f, "code, a stack or a table at {at}, which is not RAM"),
            Self::Undecodable(at, code) => {
                write!(f, "an instruction that is not emulated reached for {at}:")?;
                code.iter().try_for_each(|byte| write!(f, " {byte:02x}"))
            }
            Self::Refused(rule) => write!(f, "the CPU refused to enter it: {rule}"),
            Self::UnknownExit(code) => write!(f, "an exit that the host cannot handle: {code:#x}"),
            Self::NoDisk => f.write_str("it cannot start without its disks"),
            Self::Dismissed => f.write_str("the host ended it"),
            Self::Closing => f.write_str("the machine is powering off"),
            Self::Unanswered => f.write_str("it did not answer the power button in time"),
            Self::Damaged => {
                f.write_str("its boot data has been damaged in RAM: reset the machine")
            }
        }
    }
}

#[derive(Default)]
#[expect(clippy::large_enum_variant, reason = "there is one per guest, and no heap")]
enum Phase {
    #[default]
    Loading,
    /// With the clock that began at its power-on.
    Running(Epoch),
    /// With the registers of the vCPU that saw it fail.
    Stopping(Reason, Option<(u8, State)>),
    Finished,
}

/// When one boot of a guest began.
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
}

impl Life {
    /// One that ends before it begins.
    pub fn without_disk() -> Self {
        Self { phase: Phase::Stopping(Reason::NoDisk, None), ..Self::default() }
    }
}

/// What only the first vCPU needs, to lead the others from one boot to the next.
pub(crate) struct Leader {
    pub loader: Loader,
    pub last_start: Option<Instant>,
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
    pub(crate) fn stop(&self, platform: &impl Platform, reason: Reason, by: Option<(u8, State)>) {
        let mut life = self.life.lock();
        if matches!(life.phase, Phase::Running(_)) {
            life.phase = Phase::Stopping(reason, by);
            self.stopping.store(true, Ordering::Release);
            self.wake_all(platform);
        }
    }

    /// The first vCPU's part in the machine's shutdown. Returns whether to press the guest's button.
    #[inline]
    pub(crate) fn heed_orders(&self, platform: &impl Platform) -> bool {
        if !self.is_closing() {
            return false;
        }
        if self.link.overdue.load(Ordering::Acquire) {
            self.stop(platform, Reason::Unanswered, None);
        }
        self.link.button.swap(false, Ordering::Relaxed)
    }

    #[inline]
    fn is_closing(&self) -> bool {
        self.link.closing.load(Ordering::Acquire)
    }

    /// Takes back the end of a guest that has stopped for good.
    pub(crate) fn revive(&self) {
        let mut life = self.life.lock();
        if matches!(life.phase, Phase::Finished) {
            life.phase = Phase::Loading;
            self.link.finished.store(false, Ordering::Release);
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
            (Phase::Stopping(reason, by), Some(_)) if parked => {
                life.phase = self.conclude(platform, reason, by.as_ref());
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
        reason: &Reason,
        by: Option<&(u8, State)>,
    ) -> Phase {
        self.notify(platform, format_args!(" stopped: {reason}"));
        if let Some((index, state)) = by {
            self.notify(platform, format_args!(": vCPU {index}: {state}"));
        }
        if reason.restarts_under(self.config.restart) && !self.is_closing() {
            return Phase::Loading;
        }
        self.link.finished.store(true, Ordering::Release);
        self.console.wake(platform);
        self.wake_all(platform);
        Phase::Finished
    }

    fn load(&self, platform: &mut impl Platform, leader: &mut Leader) -> Poll {
        let earliest = leader.last_start.map_or(Instant::ZERO, |last| last.after(RESTART_PERIOD));
        if platform.clock().now() < earliest {
            return Poll::Sleep(earliest);
        }
        match leader.loader.step(self) {
            Ok(false) => {}
            Ok(true) => {
                let epoch = self.power_on(platform);
                let again = leader.last_start.replace(epoch.host).is_some();
                self.notify(platform, format_args!(" {}started", if again { "re" } else { "" }));
                self.stopping.store(false, Ordering::Release);
                *self.life.lock() = Life { phase: Phase::Running(epoch), joined: 0, dormant: 0 };
                self.wake_all(platform);
            }
            Err(()) => self.life.lock().phase = Phase::Stopping(Reason::Damaged, None),
        }
        Poll::Again
    }

    /// Gives the loaded guest new devices, new entropy and a new clock.
    fn power_on(&self, platform: &mut impl Platform) -> Epoch {
        if let Some((at, len)) = self.config.seed {
            let _in_ram = self.memory.write(at, platform.entropy().get(..len).unwrap_or_default());
        }
        let at = self.config.identity_at;
        let _in_ram = at.uuid.map(|at| self.memory.write(at, &self.identity.smbios()));
        let _in_ram = at.instance.map(|at| self.memory.write(at, &self.identity.hex()));
        self.pci.reset(platform.entropy(), &self.config.disks);
        *self.serial.lock() = Serial::default();
        *self.hypercall_page.lock() = None;
        for (index, peer) in (0..=u8::MAX).zip(self.peers) {
            peer.mailbox.take();
            peer.mailbox.take_vectors(|_, _| ());
            peer.publish(Lapic::new(index).address());
        }
        let tsc = Clock::tsc();
        let epoch = Epoch { tsc, host: platform.clock().at(tsc) };
        *self.chipset.lock() = Chipset::new(self.date_of(epoch).as_secs());
        self.extint.store(0, Ordering::Release);
        epoch
    }

    /// The time since 1970 at which a boot began.
    pub(crate) fn date_of(&self, epoch: Epoch) -> Duration {
        self.date.saturating_add(epoch.host.since(Instant::ZERO))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_policy_restarts_what_it_says() {
        let reboot = PowerEvent::Reset(ResetSource::Port0xCf9);
        let table = [
            (Reason::Power(PowerEvent::PowerOff), [false, false, true]),
            (Reason::Power(reboot), [false, true, true]),
            (Reason::Power(PowerEvent::Panic), [false, true, true]),
            (Reason::Halted, [false, true, true]),
            (Reason::Refused(""), [false, true, true]),
            (Reason::Damaged, [false; 3]),
        ];
        for (reason, expected) in table {
            let policies = [Restart::Never, Restart::OnFailure, Restart::Always];
            assert_eq!(policies.map(|policy| reason.restarts_under(policy)), expected, "{reason}");
        }
    }
}
