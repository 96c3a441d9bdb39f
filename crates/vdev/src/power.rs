//! The ports by which a guest resets itself or reports a panic.

use hardtack_manifest::layout::{ACPI_RESET_VALUE, port};
use hardtack_types::snapshot;

pub(crate) mod spec {
    /// The PIIX's reset control register. It lies within PCI's 32-bit address port.
    pub const RESET_CONTROL: u16 = 0xcf9;
    pub const RESET_CPU: u8 = 1 << 2;
    pub const RESET_KIND: u8 = 1 << 1 | 1 << 3;

    pub const KEYBOARD_COMMAND: u16 = 0x64;
    /// Commands 0xf0 to 0xff pulse the outputs whose bits are clear. Bit 0 is the reset line.
    pub const PULSE: u8 = 0xf0;
    pub const PULSE_RESET_MASK: u8 = 0xf1;
    /// All ones, as from an absent device, except for "input buffer full". A reboot then need not
    /// wait to send its command, and a probe finds an output buffer that never drains, and gives up
    /// within 16 reads. A guest with firmware reads the status of `i8042` instead.
    pub const KEYBOARD_STATUS: u8 = !(1 << 1);

    /// The PS/2's system control port A.
    pub const PORT_A: u16 = 0x92;
    pub const FAST_RESET: u8 = 1 << 0;
    pub const A20_ENABLED: u8 = 1 << 1;

    /// The one pvpanic event on offer (QEMU's docs/specs/pvpanic.rst).
    pub const PANICKED: u8 = 1 << 0;
}

/// A guest has powered off, reset itself or reported a kernel panic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerEvent {
    /// It entered S5.
    PowerOff,
    /// It asked for a reset.
    Reset(ResetSource),
    /// Its kernel reported a panic through pvpanic.
    Panic,
}

/// How a guest asked for a reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResetSource {
    /// The FADT's reset register.
    AcpiRegister,
    /// The chipset's reset control register.
    Port0xCf9,
    /// The 8042's reset line.
    KeyboardController,
    /// The fast reset bit.
    Port0x92,
}

/// The four reset ports and pvpanic. There is no more of an 8042 than its reset line, and A20 is
/// always on.
#[derive(Clone, Debug, Default)]
pub struct PowerPorts {
    reset_kind: u8,
}

snapshot!(PowerPorts { reset_kind });

impl PowerPorts {
    /// Whether `port` is one of these.
    pub const fn claims(port: u16) -> bool {
        matches!(
            port,
            port::ACPI_RESET
                | port::PVPANIC
                | spec::RESET_CONTROL
                | spec::KEYBOARD_COMMAND
                | spec::PORT_A
        )
    }

    /// Reads a port.
    pub fn read(&self, port: u16) -> u8 {
        match port {
            port::ACPI_RESET => 0,
            port::PVPANIC => spec::PANICKED,
            spec::RESET_CONTROL => self.reset_kind,
            spec::KEYBOARD_COMMAND => spec::KEYBOARD_STATUS,
            spec::PORT_A => spec::A20_ENABLED,
            _ => u8::MAX,
        }
    }

    /// Writes a port.
    #[must_use]
    pub fn write(&mut self, port: u16, value: u8) -> Option<PowerEvent> {
        let (resets, source) = match port {
            port::PVPANIC => return (value & spec::PANICKED != 0).then_some(PowerEvent::Panic),
            port::ACPI_RESET => (value == ACPI_RESET_VALUE, ResetSource::AcpiRegister),
            spec::RESET_CONTROL => {
                self.reset_kind = value & spec::RESET_KIND;
                (value & spec::RESET_CPU != 0, ResetSource::Port0xCf9)
            }
            spec::KEYBOARD_COMMAND => {
                (value & spec::PULSE_RESET_MASK == spec::PULSE, ResetSource::KeyboardController)
            }
            spec::PORT_A => (value & spec::FAST_RESET != 0, ResetSource::Port0x92),
            _ => return None,
        };
        resets.then_some(PowerEvent::Reset(source))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_port_ends_the_run_for_its_own_value_only() {
        use PowerEvent::{Panic, Reset};
        for (port, harmless, final_value, event) in [
            (port::ACPI_RESET, 0, ACPI_RESET_VALUE, Reset(ResetSource::AcpiRegister)),
            (0xcf9, 0x02, 0x06, Reset(ResetSource::Port0xCf9)),
            (0x64, 0xff, 0xfe, Reset(ResetSource::KeyboardController)),
            (0x64, 0xaa, 0xf0, Reset(ResetSource::KeyboardController)),
            (0x92, 0x02, 0x03, Reset(ResetSource::Port0x92)),
            (port::PVPANIC, 0x02, 0x01, Panic),
        ] {
            let mut ports = PowerPorts::default();
            assert_eq!(ports.write(port, harmless), None);
            assert_eq!(ports.write(port, final_value), Some(event));
        }
    }

    #[test]
    fn a_read_modify_write_does_not_reset() {
        let mut ports = PowerPorts::default();
        for port in [0xcf9, 0x92] {
            assert_eq!(ports.write(port, ports.read(port) | 2), None);
        }
        assert_eq!(ports.read(0x64) & 3, 1, "ready for a command, and never drained");
    }
}
