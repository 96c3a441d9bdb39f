//! The signs of life of one boot: that it becomes ready in time, and that it feeds its watchdog.

use hardtack_manifest::{Supervision, limit};
use hardtack_types::Instant;
use hardtack_vdev::watchdog::Watchdog;

use super::reason::Reason;

/// Times are on the guest's clock.
pub(crate) struct Watch {
    pub dog: Watchdog,
    /// When it must be ready, until it is.
    awaited: Option<Instant>,
    /// Its latest output meanwhile.
    heard: [u8; limit::READY],
}

impl Watch {
    /// For a boot that begins `now`, after one that the watchdog ended or did not.
    pub fn new(policy: &Supervision, now: Instant, timed_out: bool) -> Self {
        let deadline = policy.boot_deadline.map(|time| now.after(time));
        let awaited = deadline.or((!policy.ready.is_empty()).then_some(Instant::NEVER));
        Self { dog: Watchdog::new(timed_out), awaited, heard: [0; _] }
    }

    pub fn is_ready(&self) -> bool {
        self.awaited.is_none()
    }

    pub fn hear(&mut self, byte: u8) {
        self.heard.copy_within(1.., 0);
        let [.., last] = &mut self.heard;
        *last = byte;
    }

    /// Whether the guest has just given the sign that `policy` waits for.
    pub fn becomes_ready(&mut self, policy: &Supervision) -> bool {
        let sign = match &policy.ready[..] {
            [] => self.dog.deadline() != Instant::NEVER,
            text => self.heard.ends_with(text),
        };
        self.awaited.take_if(|_| sign).is_some()
    }

    /// When the boot ends unless the guest does something, and for what reason.
    pub fn deadline(&self) -> (Instant, Reason) {
        match self.awaited.filter(|&due| due < self.dog.deadline()) {
            Some(due) => (due, Reason::NotReady),
            None => (self.dog.deadline(), Reason::Watchdog),
        }
    }
}

#[cfg(test)]
mod tests {
    use core::time::Duration;

    use hardtack_types::Width;

    use super::*;

    const MINUTE: Duration = Duration::from_mins(1);

    fn start_dog(watch: &mut Watch) {
        watch.dog.write_config(0x68, Width::Byte, 2, Instant::ZERO);
    }

    #[test]
    fn text_makes_it_ready_once_and_after_any_false_start() {
        let policy = Supervision { ready: (*b"aab").into(), ..Supervision::default() };
        let mut watch = Watch::new(&policy, Instant::ZERO, false);
        assert_eq!(watch.deadline().0, Instant::NEVER);
        start_dog(&mut watch);
        let mut hear = |byte| {
            watch.hear(byte);
            watch.becomes_ready(&policy)
        };
        assert_eq!(b"aaabaab".map(&mut hear), [false, false, false, true, false, false, false]);
    }

    #[test]
    fn without_text_the_watchdog_takes_over_from_the_deadline() {
        assert!(Watch::new(&Supervision::default(), Instant::ZERO, false).is_ready());
        let policy = Supervision { boot_deadline: Some(MINUTE), ..Supervision::default() };
        let (start, due) = (Instant::ZERO.after(MINUTE), Instant::ZERO.after(2 * MINUTE));
        let mut watch = Watch::new(&policy, start, false);
        assert!(!watch.becomes_ready(&policy));
        assert!(matches!(watch.deadline(), (at, Reason::NotReady) if at == due));
        start_dog(&mut watch);
        assert!(watch.becomes_ready(&policy));
        assert!(matches!(watch.deadline(), (at, Reason::Watchdog) if at > due));
    }
}
