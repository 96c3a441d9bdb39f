//! How a guest's CPUs tell the console and the supervisor what happens to it.

use core::fmt;

use hardtack_cpu::Platform;
use hardtack_manifest::Name;
use hardtack_sync::Lock;
use hardtack_types::Severity;

use crate::channel::ControlChannel;
use crate::scheduler::Waker;
use crate::stats::Stage;

pub(crate) struct Reporter {
    pub channel: &'static ControlChannel,
    /// It wakes the supervisor too.
    pub console: Waker,
    /// The guest's name. The lock gives the ring of notices one producer at a time.
    pub name: Lock<Name>,
}

impl Reporter {
    /// Has the console print lines that start with the guest's name.
    pub fn log(&self, platform: &impl Platform, severity: Severity, text: fmt::Arguments) {
        self.channel.notify(&self.name.lock(), severity, text);
        self.console.wake(platform);
    }

    pub fn set_stage(&self, platform: &impl Platform, stage: Stage) {
        self.channel.vitals.enter(stage, platform.host_time());
        self.console.wake(platform);
    }
}
