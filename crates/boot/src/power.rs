//! Turning the machine off, and resetting it.

use core::time::Duration;

use hardtack_cpu::Clock;
use x86::dtables::{DescriptorTablePointer, lidt};
use x86::io::{inw, outb, outw};

use crate::acpi::Acpi;
use crate::cpu::wait;
use crate::{Serial, halt, say};

const SCI_ENABLED: u16 = 1;
const SLEEP_TYPE_SHIFT: u16 = 10;
const SLEEP_ENABLE: u16 = 1 << 13;
/// The chipset's reset control, primed and then fired, and the keyboard controller's reset line.
const RESETS: [(u16, u8); 3] = [(0xcf9, 0x02), (0xcf9, 0x06), (0x64, 0xfe)];

/// How this machine is turned off and reset. Every CPU's extension must be off first.
#[derive(Clone, Copy)]
pub struct Power {
    soft_off: [Option<(u16, u8)>; 2],
    handover: Option<(u16, u8)>,
    reset: Option<(u16, u8)>,
    clock: Clock,
}

impl Power {
    pub(crate) fn new(acpi: &Acpi, clock: Clock) -> Self {
        Self { soft_off: acpi.soft_off(), handover: acpi.handover(), reset: acpi.reset(), clock }
    }

    /// Enters ACPI's S5.
    pub fn off(&self) -> ! {
        Serial::drain();
        let controls = self.soft_off.into_iter().flatten();
        // SAFETY: ACPI names these ports, and nothing runs afterwards.
        unsafe {
            let in_acpi_mode = || controls.clone().any(|(port, _)| inw(port) & SCI_ENABLED != 0);
            if let Some((port, value)) = self.handover.filter(|_| !in_acpi_mode()) {
                outb(port, value);
                wait(&self.clock, Duration::from_secs(3), in_acpi_mode);
            }
            for enable in [0, SLEEP_ENABLE] {
                for (port, kind) in controls.clone() {
                    let others = inw(port) & !(0xf << SLEEP_TYPE_SHIFT);
                    outw(port, others | u16::from(kind & 7) << SLEEP_TYPE_SHIFT | enable);
                }
            }
        }
        wait(&self.clock, Duration::from_secs(5), || false);
        say(format_args!("ACPI did not power the machine off; it is halted and safe to turn off"));
        halt()
    }

    /// Tries each way to reset, of which the last cannot fail.
    pub fn reboot(&self) -> ! {
        Serial::drain();
        for (port, value) in self.reset.into_iter().chain(RESETS) {
            // SAFETY: nothing runs afterwards.
            unsafe { outb(port, value) };
            wait(&self.clock, Duration::from_millis(200), || false);
        }
        // SAFETY: with no IDT this is a triple fault, and nothing runs afterwards.
        unsafe {
            lidt(&DescriptorTablePointer::<u8>::default());
            core::arch::asm!("ud2", options(noreturn));
        }
    }
}
