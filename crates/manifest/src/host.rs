//! The settings of the machine as a whole.

use core::time::Duration;

use crate::spec::{HostRecord, setting};
use crate::{Extent, Uart};

setting! {
    /// How guests get CPU time.
    Cores {
        /// Each guest has whole cores.
        #[default]
        Own = 0,
        /// Guests take turns in time slices.
        Shared = 1,
    }
}

setting! {
    /// What the machine does once its last guest has stopped for good.
    WhenAllStopped {
        /// It turns itself off.
        #[default]
        PowerOff = 0,
        /// It resets.
        Reboot = 1,
        /// It stays on and idle.
        Halt = 2,
    }
}

/// The appliance file's `[host]` table, and what the builder knew of the host binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host {
    /// How guests get CPU time.
    pub cores: Cores,
    /// What follows the last guest.
    pub when_all_stopped: WhenAllStopped,
    /// Whether to defend against speculative execution.
    pub mitigations: bool,
    /// How long guests have to shut down after the machine's power button, in whole seconds.
    pub power_button_grace: Duration,
    /// The serial port, unless that is left to the firmware.
    pub console: Option<Uart>,
    /// A section of [`Patch`](crate::Patch)es for the machine's CPUs.
    pub microcode: Option<Extent>,
    /// A section that holds a [`Plan`](crate::network::Plan), if there is any network.
    pub networks: Option<Extent>,
    /// The [`checksum`](crate::checksum) of the host's bytes from the symbol
    /// `hardtack_sealed_start` to `hardtack_sealed_end`.
    pub checksum: u64,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            cores: Cores::default(),
            when_all_stopped: WhenAllStopped::default(),
            mitigations: true,
            power_button_grace: Duration::from_secs(30),
            console: None,
            microcode: None,
            networks: None,
            checksum: 0,
        }
    }
}

impl Host {
    pub(crate) fn decode(record: &HostRecord) -> Option<Self> {
        Some(Self {
            cores: Cores::decode(record.cores)?,
            when_all_stopped: WhenAllStopped::decode(record.when_all_stopped)?,
            mitigations: record.mitigations != 0,
            power_button_grace: Duration::from_secs(record.power_button_grace.get().into()),
            console: Uart::decode(&record.console),
            microcode: Some(Extent::decode(&record.microcode)).filter(|extent| extent.len != 0),
            networks: Some(Extent::decode(&record.networks)).filter(|extent| extent.len != 0),
            checksum: record.checksum.get(),
        })
    }
}
