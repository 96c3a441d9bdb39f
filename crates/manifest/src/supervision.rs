//! The supervisor's policy for one guest.

use core::time::Duration;

use heapless::Vec;

use crate::limit;
use crate::spec::{SupervisionRecord, seconds, setting};

setting! {
    /// What a guest's power-off does to the machine.
    WhenOff {
        /// Nothing.
        #[default]
        Nothing = 0,
        /// The other guests are shut down, and it turns itself off.
        PowerOff = 1,
        /// The other guests are shut down, and it resets.
        Reboot = 2,
    }
}

/// When a guest starts, when it counts as ready, and its timeouts and restart limits. Times are
/// whole seconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Supervision {
    /// A bit for each guest that must have been ready, or have stopped for good, before it starts.
    pub after: u64,
    /// What it prints once it is ready. Without any, a guest with a deadline is ready when it
    /// starts its watchdog, and any other at once.
    pub ready: Vec<u8, { limit::READY }>,
    /// How long each boot has to become ready.
    pub boot_deadline: Option<Duration>,
    /// The longest pause before a restart.
    pub backoff: Duration,
    /// How many restarts in a row may fail before the host gives up.
    pub max_restarts: Option<u16>,
    /// What its power-off does to the machine.
    pub when_off: WhenOff,
}

impl Default for Supervision {
    fn default() -> Self {
        Self {
            after: 0,
            ready: Vec::new(),
            boot_deadline: None,
            backoff: Duration::from_mins(1),
            max_restarts: None,
            when_off: WhenOff::default(),
        }
    }
}

impl Supervision {
    pub(crate) fn decode(record: &SupervisionRecord) -> Option<Self> {
        Some(Self {
            after: record.after.get(),
            ready: Vec::from_slice(record.ready.checked()?).ok()?,
            boot_deadline: seconds(record.boot_deadline),
            backoff: seconds(record.backoff)?,
            max_restarts: record.max_restarts.get().try_into().ok(),
            when_off: WhenOff::decode(record.when_off)?,
        })
    }
}
