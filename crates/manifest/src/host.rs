//! The settings of the machine as a whole.

use core::time::Duration;

use crate::network::Label;
use crate::spec::{HostRecord, seconds, setting};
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
    /// What the banner calls the image.
    pub name: Label,
    /// How guests get CPU time.
    pub cores: Cores,
    /// What the machine does once its last guest has stopped.
    pub when_all_stopped: WhenAllStopped,
    /// Whether to defend against speculative execution.
    pub mitigations: bool,
    /// How long guests have to shut down after the machine's power button, in whole seconds.
    pub power_button_grace: Duration,
    /// How long after a fatal error the machine reboots, if it does.
    pub reboot_after_fatal: Option<Duration>,
    /// The lockup detector's timeout, or `None` if that is off.
    pub watchdog: Option<Duration>,
    /// Whether what is typed at the console is read.
    pub console_input: bool,
    /// The console's serial port, or `None` to leave the choice to the firmware.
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
            name: Label::from_iter([]),
            cores: Cores::default(),
            when_all_stopped: WhenAllStopped::default(),
            mitigations: true,
            power_button_grace: Duration::from_secs(30),
            reboot_after_fatal: Some(Self::REBOOT_AFTER_FATAL),
            watchdog: Some(Duration::from_mins(1)),
            console_input: true,
            console: None,
            microcode: None,
            networks: None,
            checksum: 0,
        }
    }
}

impl Host {
    /// The default, which also holds for an image whose manifest cannot be read.
    pub const REBOOT_AFTER_FATAL: Duration = Duration::from_secs(30);

    pub(crate) fn decode(record: &HostRecord) -> Option<Self> {
        Some(Self {
            name: record.name.checked()?.iter().copied().collect(),
            cores: Cores::decode(record.cores)?,
            when_all_stopped: WhenAllStopped::decode(record.when_all_stopped)?,
            mitigations: record.mitigations != 0,
            power_button_grace: seconds(record.power_button_grace)?,
            reboot_after_fatal: seconds(record.reboot_after_fatal),
            watchdog: seconds(record.watchdog),
            console_input: record.console_input != 0,
            console: Uart::decode(&record.console),
            microcode: Some(Extent::decode(&record.microcode)).filter(|extent| extent.len != 0),
            networks: Some(Extent::decode(&record.networks)).filter(|extent| extent.len != 0),
            checksum: record.checksum.get(),
        })
    }
}
