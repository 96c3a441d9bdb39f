//! The PC that a guest's vCPUs share.

use hardtack_mmu::GuestMemory;
use hardtack_sync::Lock;
use hardtack_vdev::pci::ConfigPorts;
use hardtack_vdev::uart::Uart;

use super::attached::{Attached, Devices};
use super::device::PowerOn;
use super::health::HealthMonitor;
use super::interrupts::InterruptController;
use super::passthrough::Passthrough;
use super::reporter::Reporter;

/// The UART and the chipset are not among the `devices`: guests poll their ports, which the fast
/// path answers, and that may make no indirect call.
pub(crate) struct Machine {
    pub config: hardtack_manifest::Guest,
    pub memory: GuestMemory,
    pub interrupts: InterruptController,
    pub serial: Lock<SerialPort>,
    pub config_ports: Lock<ConfigPorts>,
    pub devices: Devices,
    /// They decode what none of the `devices` does.
    pub passed: Option<&'static Passthrough>,
    /// It is also one of the `devices`, and is shown the serial output while the guest boots.
    pub health: &'static Attached<HealthMonitor>,
    pub reporter: Reporter,
}

#[derive(Default)]
pub(crate) struct SerialPort {
    pub uart: Uart,
    /// The level of its interrupt line, as the chipset last saw it.
    pub irq: bool,
}

impl Machine {
    #[inline(always)]
    pub fn passthrough(&self) -> Option<&'static Passthrough> {
        self.passed.filter(|_| cfg!(feature = "passthrough"))
    }

    /// Quiesces every device. The error is that of one which is not done yet.
    pub fn quiesce(&self) -> Result<(), &'static str> {
        self.passthrough().inspect(|functions| functions.quiesce());
        let results =
            self.devices.all.iter().map(|attached| attached.state.lock().device.quiesce());
        results.fold(Ok(()), Result::and)
    }

    /// Returns every device to its power-on state.
    pub fn reset_devices(&self, power_on: &PowerOn) {
        *self.serial.lock() = SerialPort::default();
        *self.config_ports.lock() = ConfigPorts::default();
        self.passthrough().inspect(|functions| functions.power_on());
        for attached in &self.devices.all {
            let mut state = attached.state.lock();
            state.device.reset(power_on);
            state.irq = false;
            drop(state);
            attached.follow_bar();
        }
    }
}
