//! Powering off, rebooting or halting the machine, once its guests have stopped.

use core::sync::atomic::{AtomicBool, Ordering};
use core::time::Duration;

use hardtack_cpu::Platform;
use hardtack_manifest::{WhenAllStopped, WhenOff};
use hardtack_platform::{Cpu, Power, say};
use hardtack_sync::Lock;

/// How often a halted machine looks at its power button, whose interrupt it may not have.
const BUTTON_POLL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Guests {
    #[default]
    Running,
    /// Every guest has stopped for good.
    Stopped,
    /// Every guest has stopped, or has ignored a forced stop.
    Abandoned,
}

/// What the supervisor has decided.
#[derive(Default)]
pub(crate) struct MachineShutdown {
    pub guests: Lock<Guests>,
    /// What a guest or the power button has asked for, in place of `when_all_stopped`.
    pub action: Lock<WhenOff>,
    /// Asks the supervisor to shut the guests down.
    #[cfg(feature = "updates")]
    pub is_requested: AtomicBool,
    /// An image is on trial, so only the power button may leave the machine off.
    pub must_reboot: AtomicBool,
    #[cfg(feature = "updates")]
    pub handover: super::handover::Handover,
}

impl MachineShutdown {
    /// Powers off, reboots or halts. `stuck` CPUs did not finish their tasks.
    pub fn finish(&self, cpu: &mut Cpu, stuck: usize, power: Power, default: WhenAllStopped) {
        if stuck != 0 {
            say(format_args!("{stuck} CPUs did not finish"));
        }
        let announce = |action| say(format_args!("all guests have stopped; {action}"));
        let ending = match *self.action.lock() {
            _ if cfg!(feature = "updates")
                && self.must_reboot.load(Ordering::Relaxed)
                && !power.button_was_pressed() =>
            {
                WhenAllStopped::Reboot
            }
            WhenOff::Nothing => default,
            WhenOff::PowerOff => WhenAllStopped::PowerOff,
            WhenOff::Reboot => WhenAllStopped::Reboot,
        };
        match ending {
            WhenAllStopped::PowerOff => {
                announce("powering off");
                power.off()
            }
            WhenAllStopped::Reboot => {
                announce("rebooting");
                power.reboot()
            }
            WhenAllStopped::Halt => {
                announce("halting");
                while !power.button_was_pressed() {
                    let now = cpu.host_time();
                    cpu.keep_watch(now);
                    cpu.set_timer(now.after(BUTTON_POLL));
                    cpu.sleep();
                }
                say(format_args!("power button pressed: powering off"));
                power.off()
            }
        }
    }
}
