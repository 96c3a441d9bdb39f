//! A vCPU's share of watching its guest. Whichever one last used the watch keeps its deadline.

use hardtack_cpu::{Platform, Vcpu};
use hardtack_types::Instant;

use super::Run;
use crate::guest::watch::Watch;

impl<V: Vcpu, P: Platform> Run<'_, V, P> {
    /// Lets `act` use the watch at the time that it is given, and stops the guest if that is late.
    pub(super) fn watch(&mut self, act: impl FnOnce(&mut Watch, Instant)) {
        let (guest, now) = (self.model.guest, self.model.clock.at(self.platform.read_tsc()));
        let mut watch = guest.watch.lock();
        act(&mut watch, now);
        let (is_ready, (due, reason)) =
            (watch.becomes_ready(&guest.config.supervision), watch.deadline());
        drop(watch);
        self.model.watch_due = due;
        if now >= due {
            self.stop(reason);
        } else if is_ready {
            guest.announce_ready(self.platform);
        }
    }
}
