//! What each boot starts with: reset devices, fresh entropy, the guest's identity and a new clock.

use core::sync::atomic::{AtomicU64, Ordering};
use core::time::Duration;

use hardtack_cpu::Platform;
use hardtack_manifest::Identity;
use hardtack_types::{GuestPhysAddr, GuestRam, Instant};

use crate::machine::device::PowerOn;
use crate::machine::pc::Machine;

/// When the clock of one boot read zero.
#[derive(Clone, Copy, Default)]
pub(crate) struct Epoch {
    pub tsc: u64,
    pub host: Instant,
}

impl Epoch {
    /// When the guest's clock reads `time`, on the host's.
    #[inline]
    pub fn to_host_time(self, time: Instant) -> Instant {
        Instant::from_nanos(time.as_nanos().saturating_add(self.host.as_nanos()))
    }
}

/// What all boots of a guest are made from.
pub(crate) struct BootSource {
    pub payload: &'static [u8],
    pub identity: Identity,
    /// The time since 1970 at which the host's clock began.
    pub date: Duration,
    /// The same in nanoseconds by a time server, once one has answered.
    pub steered_date: &'static AtomicU64,
    /// What only this machine knows of the guest's SMBIOS strings, and its place.
    pub strings: Option<(GuestPhysAddr, &'static [u8])>,
    /// What the guest's clock reads at each power-on.
    pub clock_start: Duration,
}

impl BootSource {
    /// Powers on a `machine` whose RAM is loaded. Its RTC has run on through the `last` boot, if
    /// there was one and it left a valid date, unless a time server knows better.
    pub(super) fn power_on(
        &self,
        machine: &Machine,
        platform: &mut impl Platform,
        last: Option<Epoch>,
        after_watchdog: bool,
    ) -> Epoch {
        let Machine { config, memory, interrupts, .. } = machine;
        if let Some((at, len)) = config.seed {
            let _in_ram = memory.write(at, platform.entropy().get(..len).unwrap_or_default());
        }
        if let Some(at) = config.identity_at.uuid {
            let _in_ram = memory.write(at, &self.identity.smbios());
        }
        if let Some(at) = config.identity_at.instance {
            let _in_ram = memory.write(at, &self.identity.hex());
        }
        if let Some((at, strings)) = self.strings {
            let _in_ram = memory.write(at, strings);
        }
        let now = Instant::ZERO.after(self.clock_start);
        machine.reset_devices(&PowerOn { config, now, seed: platform.entropy(), after_watchdog });

        let tsc = platform.read_tsc().wrapping_sub(platform.clock().ticks(now.as_nanos()));
        let epoch = Epoch { tsc, host: platform.clock().at(tsc) };
        let last = last.filter(|_| self.steered().is_none());
        let on_last_clock = last.map(|last| Instant::ZERO.after(epoch.host.since(last.host)));
        let kept = on_last_clock.and_then(|at| interrupts.chipset.lock().date_at(at));
        interrupts.reset(kept.unwrap_or(self.date_of(epoch)));
        if cfg!(feature = "firmware") && config.firmware().is_some() {
            interrupts.chipset.lock().prepare_for_firmware();
        }
        epoch
    }

    /// The time since 1970 at which a boot began, by the host's clock.
    pub fn date_of(&self, epoch: Epoch) -> Duration {
        self.steered().unwrap_or(self.date).saturating_add(epoch.host.since(Instant::ZERO))
    }

    fn steered(&self) -> Option<Duration> {
        let date = Duration::from_nanos(self.steered_date.load(Ordering::Relaxed));
        Some(date).filter(|date| !date.is_zero())
    }
}
