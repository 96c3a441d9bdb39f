//! The machine's 8259s and IO-APICs: all masked, but for the lines that the host listens to.

use hardtack_cpu::ApicId;
use hardtack_mmu::FramePool;
use hardtack_types::Width::Dword;
use x86::io::outb;

use crate::acpi::{Acpi, IoApic, IrqLine};
use crate::apic::{DELIVERY_MODE, IO_VECTOR, LAST_XAPIC, SMI};
use crate::register::Register;
use crate::remapping::{InterruptSource, remapper};

const PIC_MASKS: [u16; 2] = [0x21, 0xa1];
const SELECT: u16 = 0;
const WINDOW: u16 = 0x10;
const EOI: u16 = 0x40;
const VERSION: u32 = 1;
const FIRST_VERSION_WITH_EOI: u32 = 0x20;
const REDIRECTIONS: u32 = 0x10;
const ACTIVE_LOW: u32 = 1 << 13;
const REMOTE_IRR: u32 = 1 << 14;
const LEVEL: u32 = 1 << 15;
const MASKED: u32 = 1 << 16;

/// An IO-APIC's registers, or a fake of them.
trait IoApicRegisters {
    fn read(&self, register: u32) -> u32;
    fn write(&self, register: u32, value: u32);
    /// Ends the level-triggered interrupts that have this vector.
    fn send_eoi(&self, vector: u32);

    fn pins(&self) -> u32 {
        (self.read(VERSION) >> 16 & 0xff).wrapping_add(1)
    }

    fn route(&self, pin: u32, destination: u32, entry: u32) {
        self.write(redirection(pin), MASKED);
        self.write(redirection(pin) | 1, destination);
        self.write(redirection(pin), entry);
    }

    /// Masks every pin but those through which the firmware gets SMIs.
    fn mask_all(&self) {
        for pin in 0..self.pins() {
            let entry = self.read(redirection(pin));
            if entry & DELIVERY_MODE == SMI {
                continue;
            }
            // A kernel that crashed in a handler leaves its pin waiting for an EOI. On chips with
            // no register for that, the change to edge triggering below ends the wait.
            if entry & REMOTE_IRR != 0 && self.read(VERSION) & 0xff >= FIRST_VERSION_WITH_EOI {
                self.write(redirection(pin), entry | LEVEL | MASKED);
                self.send_eoi(entry & 0xff);
            }
            self.route(pin, 0, MASKED);
        }
    }
}

fn redirection(pin: u32) -> u32 {
    REDIRECTIONS.wrapping_add(pin << 1)
}

impl IoApic {
    fn port(&self, offset: u16) -> Register {
        Register::Memory(self.address.into()).plus(offset)
    }
}

impl IoApicRegisters for IoApic {
    fn read(&self, register: u32) -> u32 {
        // SAFETY: ACPI says that an IO-APIC is here, and the boot map has all of the low 4 GiB.
        unsafe {
            self.port(SELECT).write(Dword, register);
            self.port(WINDOW).read(Dword)
        }
    }

    fn write(&self, register: u32, value: u32) {
        // SAFETY: as in `read`.
        unsafe {
            self.port(SELECT).write(Dword, register);
            self.port(WINDOW).write(Dword, value);
        }
    }

    fn send_eoi(&self, vector: u32) {
        // SAFETY: as in `read`.
        unsafe { self.port(EOI).write(Dword, vector) };
    }
}

/// Masks the 8259s and every IO-APIC.
pub fn mask_all_interrupts(acpi: &Acpi) {
    for port in PIC_MASKS {
        // SAFETY: masking an 8259, or writing where none is, touches no memory.
        unsafe { outb(port, 0xff) };
    }
    acpi.io_apics().for_each(|io_apic| io_apic.mask_all());
}

/// Sends `line` to `cpu` as `vector`, if that can be done.
pub(crate) fn route(
    pool: &FramePool,
    acpi: &Acpi,
    line: IrqLine,
    vector: u8,
    cpu: ApicId,
) -> Option<()> {
    acpi.io_apics().filter(|_| cpu <= LAST_XAPIC).find_map(|io_apic| {
        let pin = line.gsi.checked_sub(io_apic.first_gsi).filter(|&pin| pin < io_apic.pins())?;
        let polarity = if line.active_low { ACTIVE_LOW } else { 0 };
        let trigger = if line.level { LEVEL } else { 0 };
        let source = InterruptSource::IoApic(io_apic.id);
        let (destination, vector) =
            match remapper().and_then(|it| it.remap(pool, source, vector, cpu)) {
                // An entry's top 16 bits become bits 4 to 19 of the message's address.
                Some((address, data)) => (address >> 4 << 16, data),
                None => (cpu.0 << 24, vector.into()),
            };
        io_apic.route(pin, destination, u32::from(vector) | polarity | trigger);
        Some(())
    })
}

/// Makes `line` ring the I/O doorbell on `cpu`. The pin is always edge-triggered: the handler does
/// not acknowledge the device, and a stuck line must not cause an interrupt storm.
pub(crate) fn route_to_io_bell(pool: &FramePool, acpi: &Acpi, line: IrqLine, cpu: ApicId) -> bool {
    route(pool, acpi, IrqLine { level: false, ..line }, IO_VECTOR, cpu).is_some()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Three pins, whose remote IRR only an EOI clears.
    struct FakeIoApic([Cell<u32>; 0x16]);

    impl IoApicRegisters for FakeIoApic {
        fn read(&self, register: u32) -> u32 {
            if register == VERSION { 0x2_0020 } else { self.0[register as usize].get() }
        }

        fn write(&self, register: u32, value: u32) {
            self.0[register as usize].update(|old| old & REMOTE_IRR | value & !REMOTE_IRR);
        }

        fn send_eoi(&self, vector: u32) {
            let ended =
                self.0.iter().filter(|entry| entry.get() & (LEVEL | 0xff) == LEVEL | vector);
            ended.for_each(|entry| entry.update(|old| old & !REMOTE_IRR));
        }
    }

    #[test]
    fn every_pin_is_masked_and_idle_but_the_firmwares() {
        let chip = FakeIoApic(Default::default());
        for (pin, entry) in (0..).zip([0x31, SMI, LEVEL | REMOTE_IRR | 0x41]) {
            chip.0[redirection(pin) as usize].set(entry);
        }
        chip.mask_all();
        assert_eq!([0, 1, 2].map(|pin| chip.read(redirection(pin))), [MASKED, SMI, MASKED]);
    }
}
