//! The state of a vCPU with direct interrupts.

use core::time::Duration;

use hardtack_cpu::direct::ApicTimerInfo;
use hardtack_types::Instant;

/// A guest that makes no exit is looked at this often, in case it has halted for good. It is less than
/// the silence after which the lockup detector would kick its CPU by default.
const PROBE_INTERVAL: Duration = Duration::from_secs(25);

/// What a vCPU keeps about its real APIC, for one boot.
#[derive(Default)]
pub(super) struct DirectState {
    pub timer: ApicTimerInfo,
    /// What the real APIC has of [`Lapic::mirrored`](hardtack_vdev::lapic::Lapic::mirrored).
    pub mirrored: Option<[u32; 2]>,
    /// As the guest wrote it in xAPIC mode.
    pub initial_count: u32,
    /// The next `hlt` exits, as it may be the guest's last.
    pub watches_halt: bool,
    /// On the host's clock.
    next_probe: Instant,
}

impl DirectState {
    pub fn new(timer: ApicTimerInfo) -> Self {
        Self { timer, watches_halt: true, ..Self::default() }
    }

    /// When the host must next look at the guest, given its own time.
    #[inline]
    pub fn next_probe(&mut self, now: Instant) -> Instant {
        if now >= self.next_probe {
            self.next_probe = now.after(PROBE_INTERVAL);
        }
        self.next_probe
    }
}
