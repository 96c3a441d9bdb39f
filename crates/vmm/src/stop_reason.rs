//! Why a guest stopped.

use core::fmt;

use hardtack_emulate::Fetched;
use hardtack_manifest::Restart;
use hardtack_manifest::layout::exit;
use hardtack_manifest::trailer::Selector;
use hardtack_types::GuestPhysAddr;
use hardtack_vdev::power::{PowerEvent, ResetSource};

#[derive(Clone, Copy, Debug)]
pub(crate) enum StopReason {
    Power(PowerEvent),
    /// A container's process exited with this status.
    Exited(u8),
    /// A container's process was killed by this signal.
    Signalled(u8),
    TripleFault,
    Halted,
    Watchdog,
    NotReady,
    NotRam(GuestPhysAddr),
    Undecodable(GuestPhysAddr, Fetched),
    Refused(&'static str),
    UnknownExit(u64),
    Damaged,
    NoDisk,
    NoDevice,
    NoSecret,
    NoDependency,
    /// The passed function at this address has not come back from its reset.
    Unresponsive(Selector),
    Killed,
    /// The machine's shutdown came between two boots.
    Shutdown,
    ShutdownTimeout,
    /// It is to be paused, and to go on under the next image.
    #[cfg(any(test, feature = "handover"))]
    Handover,
}

impl StopReason {
    /// The stop that a guest asks for by writing `code` to its exit port, if any.
    pub fn from_exit_code(code: u16) -> Option<Self> {
        let [number, _] = code.to_le_bytes();
        match code & 0xff00 {
            exit::STATUS => Some(Self::Exited(number)),
            exit::SIGNAL => Some(Self::Signalled(number)),
            _ => None,
        }
    }

    /// Whether the guest has finished, and not failed.
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Power(PowerEvent::PowerOff) | Self::Exited(0))
    }

    /// Whether something has gone wrong.
    pub fn is_failure(&self) -> bool {
        !self.is_success() && !matches!(self, Self::Power(PowerEvent::Reset(_)) | Self::Shutdown)
    }

    /// Whether the guest asked for this stop, so that no crash report is needed.
    pub fn is_orderly(&self) -> bool {
        use PowerEvent::{PowerOff, Reset};
        matches!(self, Self::Power(PowerOff | Reset(_)) | Self::Exited(_) | Self::Signalled(_))
    }

    pub fn restarts_under(&self, policy: Restart) -> bool {
        match (self, policy) {
            (Self::NoDisk | Self::NoDevice | Self::NoSecret | Self::NoDependency, _) => false,
            (Self::Damaged, _) | (_, Restart::Never) => false,
            (_, Restart::OnFailure) => !self.is_success(),
            (_, Restart::Always) => true,
        }
    }
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Power(PowerEvent::PowerOff) => "power-off",
            Self::Power(PowerEvent::Panic) => "panic",
            Self::Power(PowerEvent::Reset(source)) => match source {
                ResetSource::AcpiRegister => "reboot (ACPI reset register)",
                ResetSource::Port0xCf9 => "reboot (port 0xcf9)",
                ResetSource::KeyboardController => "reboot (keyboard controller)",
                ResetSource::Port0x92 => "reboot (port 0x92)",
            },
            Self::TripleFault => "triple fault",
            Self::Halted => "every CPU halted with interrupts off",
            Self::Watchdog => "its watchdog ran out",
            Self::NotReady => "it was not ready by its boot deadline",
            Self::NoDisk => "it cannot start without its disks",
            Self::NoDevice => "it cannot start without its PCI devices",
            Self::NoSecret => "it cannot start without its secrets",
            Self::NoDependency => "a guest that it requires has failed",
            Self::Unresponsive(at) => {
                return write!(f, "PCI {at} did not come back from its reset");
            }
            Self::Killed => "the host ended it",
            Self::Shutdown => "the machine is shutting down",
            Self::ShutdownTimeout => "it did not answer the power button in time",
            #[cfg(any(test, feature = "handover"))]
            Self::Handover => "it could not be paused for the next image",
            Self::Damaged => "its boot data has been damaged in RAM",
            Self::Exited(status) => return write!(f, "exit status {status}"),
            Self::Signalled(signal) => return write!(f, "killed by signal {signal}"),
            Self::NotRam(at) => {
                return write!(f, "code, a stack or a table at {at}, which is not RAM");
            }
            Self::Undecodable(at, code) => {
                write!(f, "an instruction that is not emulated reached for {at}:")?;
                return code.iter().try_for_each(|byte| write!(f, " {byte:02x}"));
            }
            Self::Refused(rule) => return write!(f, "the CPU refused to enter it: {rule}"),
            Self::UnknownExit(code) => {
                return write!(f, "an exit that the host cannot handle: {code:#x}");
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_policy_restarts_what_it_says() {
        let reboot = PowerEvent::Reset(ResetSource::Port0xCf9);
        let table = [
            (StopReason::Power(PowerEvent::PowerOff), [false, false, true]),
            (StopReason::Power(reboot), [false, true, true]),
            (StopReason::Power(PowerEvent::Panic), [false, true, true]),
            (StopReason::Exited(0), [false, false, true]),
            (StopReason::Exited(3), [false, true, true]),
            (StopReason::Signalled(9), [false, true, true]),
            (StopReason::Halted, [false, true, true]),
            (StopReason::Watchdog, [false, true, true]),
            (StopReason::Refused(""), [false, true, true]),
            (StopReason::Damaged, [false; 3]),
        ];
        for (reason, expected) in table {
            let policies = [Restart::Never, Restart::OnFailure, Restart::Always];
            assert_eq!(policies.map(|policy| reason.restarts_under(policy)), expected, "{reason}");
        }
    }
}
