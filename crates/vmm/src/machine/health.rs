//! A guest's health checks: that it becomes ready in time, and that it feeds its watchdog.

use core::ops::Range;

use hardtack_manifest::{Supervision, limit};
#[cfg(any(test, feature = "handover"))]
use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::{Instant, Width};
use hardtack_vdev::watchdog::Watchdog;

use super::device::{BusDevice, DeviceIo, PollReason, PowerOn, Status};
use crate::stop_reason::StopReason;

/// On the bus, it is the watchdog. Times are on the guest's clock.
pub(crate) struct HealthMonitor {
    watchdog: Watchdog,
    /// The boot deadline, until the guest is ready.
    ready_by: Option<Instant>,
    /// The end of the guest's serial output so far.
    recent_output: [u8; limit::READY],
}

impl HealthMonitor {
    /// For a boot that begins `now`.
    pub fn new(policy: &Supervision, now: Instant, after_watchdog: bool) -> Self {
        let deadline = policy.boot_deadline.map(|time| now.after(time));
        let ready_by = deadline.or((!policy.ready.is_empty()).then_some(Instant::NEVER));
        Self { watchdog: Watchdog::new(after_watchdog), ready_by, recent_output: [0; _] }
    }

    pub fn is_ready(&self) -> bool {
        self.ready_by.is_none()
    }

    /// Leaves out a `pause` in which the guest could not run.
    #[cfg(any(test, feature = "handover"))]
    pub fn postpone(&mut self, pause: core::time::Duration) {
        self.watchdog.postpone(pause);
        self.ready_by = self.ready_by.map(|due| due.after(pause));
    }

    pub fn see_output(&mut self, byte: u8) {
        self.recent_output.copy_within(1.., 0);
        let [.., last] = &mut self.recent_output;
        *last = byte;
    }

    /// Whether the guest has just given the sign that `policy` waits for.
    fn becomes_ready(&mut self, policy: &Supervision) -> bool {
        let sign = match &policy.ready[..] {
            [] => self.watchdog.deadline() != Instant::NEVER,
            text => self.recent_output.ends_with(text),
        };
        self.ready_by.take_if(|_| sign).is_some()
    }

    /// When the boot ends unless the guest does something, and for what reason.
    fn deadline(&self) -> (Instant, StopReason) {
        match self.ready_by.filter(|&due| due < self.watchdog.deadline()) {
            Some(due) => (due, StopReason::NotReady),
            None => (self.watchdog.deadline(), StopReason::Watchdog),
        }
    }
}

impl BusDevice for HealthMonitor {
    fn read(&mut self, offset: u64, _: Width, _: &dyn DeviceIo) -> u64 {
        self.watchdog.read_bar(offset)
    }

    fn reads_have_effects(&self) -> bool {
        false
    }

    fn write(&mut self, offset: u64, width: Width, value: u64, io: &dyn DeviceIo) {
        self.watchdog.write_bar(offset, width, value, io.now());
    }

    fn read_config(&mut self, register: u16, width: Width) -> u64 {
        self.watchdog.read_config(register, width)
    }

    fn write_config(&mut self, register: u16, width: Width, value: u64, io: &dyn DeviceIo) {
        self.watchdog.write_config(register, width, value, io.now());
    }

    fn bar(&self) -> Option<Range<u64>> {
        self.watchdog.window()
    }

    fn update(&mut self, io: &dyn DeviceIo) -> Status {
        if self.becomes_ready(&io.config().supervision) {
            io.set_ready();
        }
        Status { deadline: self.deadline().0, ..Status::IDLE }
    }

    fn poll(&mut self, _: PollReason, io: &dyn DeviceIo) -> Result<(), StopReason> {
        let (deadline, reason) = self.deadline();
        if io.now() >= deadline { Err(reason) } else { Ok(()) }
    }

    fn reset(&mut self, power_on: &PowerOn) {
        *self = Self::new(&power_on.config.supervision, power_on.now, power_on.after_watchdog);
    }

    #[cfg(any(test, feature = "handover"))]
    fn visit(&mut self, archive: &mut Archive) {
        let Self { watchdog, ready_by, recent_output } = self;
        watchdog.visit(archive);
        ready_by.visit(archive);
        archive.bytes(recent_output);
    }
}

#[cfg(test)]
mod tests {
    use core::time::Duration;

    use super::*;

    const MINUTE: Duration = Duration::from_mins(1);

    fn start_watchdog(monitor: &mut HealthMonitor) {
        monitor.watchdog.write_config(0x68, Width::Byte, 2, Instant::ZERO);
    }

    #[test]
    fn text_makes_it_ready_once_and_after_any_false_start() {
        let policy = Supervision { ready: (*b"aab").into(), ..Supervision::default() };
        let mut monitor = HealthMonitor::new(&policy, Instant::ZERO, false);
        assert_eq!(monitor.deadline().0, Instant::NEVER);
        start_watchdog(&mut monitor);
        let mut see_output = |byte| {
            monitor.see_output(byte);
            monitor.becomes_ready(&policy)
        };
        assert_eq!(
            b"aaabaab".map(&mut see_output),
            [false, false, false, true, false, false, false]
        );
    }

    #[test]
    fn without_text_the_watchdog_takes_over_from_the_deadline() {
        assert!(HealthMonitor::new(&Supervision::default(), Instant::ZERO, false).is_ready());
        let policy = Supervision { boot_deadline: Some(MINUTE), ..Supervision::default() };
        let (start, due) = (Instant::ZERO.after(MINUTE), Instant::ZERO.after(2 * MINUTE));
        let mut monitor = HealthMonitor::new(&policy, start, false);
        assert!(!monitor.becomes_ready(&policy));
        assert!(matches!(monitor.deadline(), (at, StopReason::NotReady) if at == due));
        start_watchdog(&mut monitor);
        assert!(monitor.becomes_ready(&policy));
        assert!(matches!(monitor.deadline(), (at, StopReason::Watchdog) if at > due));
    }
}
