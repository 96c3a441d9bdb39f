//! The names that version 0.1 had, in `hardtack-boot`.

use core::time::Duration;

use hardtack_cpu::ApicId;

pub use crate::console_outputs::ConsoleOutputs as Outlets;
use crate::cpu::Cpu;
pub use crate::lockup_detector::next_lockup_check as next_look;
use crate::machine::Machine;

impl Cpu {
    /// Now [`Self::set_monitored`].
    pub fn set_on_duty(&self, on_duty: bool) {
        self.set_monitored(on_duty);
    }
}

impl Machine {
    /// Now [`Self::has_option`].
    pub fn is_told(&self, word: &str) -> bool {
        self.has_option(word)
    }

    /// Now [`Self::start_lockup_detector`].
    pub fn begin_vigil(&self, limit: Duration) {
        self.start_lockup_detector(limit);
    }

    /// [`Self::route_serial_input`] and [`Self::route_power_button`]: whether both succeed.
    pub fn listen_on(&self, cpu: ApicId, input: bool) -> bool {
        self.route_serial_input(cpu, input) & self.route_power_button(cpu)
    }
}
