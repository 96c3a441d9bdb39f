//! The machine's 8259s and IO-APICs: all masked, but for the lines that the host listens to.

use hardtack_cpu::ApicId;
use hardtack_types::to_usize;
use x86::io::outb;

use crate::acpi::{Acpi, IoApic, Line};
use crate::apic::SERIAL_VECTOR;

const PIC_MASKS: [u16; 2] = [0x21, 0xa1];
const VERSION: u32 = 1;
const REDIRECTIONS: u32 = 0x10;
const ACTIVE_LOW: u32 = 1 << 13;
const LEVEL: u32 = 1 << 15;
const MASKED: u32 = 1 << 16;

impl IoApic {
    fn window(&self, register: u32) -> *mut u32 {
        let select = core::ptr::with_exposed_provenance_mut::<u32>(to_usize(self.address.into()));
        // SAFETY: ACPI says that an IO-APIC is here, and the boot map has all of the low 4 GiB.
        unsafe { select.write_volatile(register) };
        select.wrapping_byte_add(0x10)
    }

    fn pins(&self) -> u32 {
        // SAFETY: as in `window`.
        (unsafe { self.window(VERSION).read_volatile() } >> 16 & 0xff).wrapping_add(1)
    }

    fn route(&self, pin: u32, ApicId(cpu): ApicId, entry: u32) {
        let register = REDIRECTIONS.wrapping_add(pin << 1);
        // SAFETY: as in `window`.
        unsafe {
            self.window(register).write_volatile(MASKED);
            self.window(register | 1).write_volatile(cpu << 24);
            self.window(register).write_volatile(entry);
        }
    }
}

pub(crate) fn mask_all(acpi: &Acpi) {
    for port in PIC_MASKS {
        // SAFETY: masking an 8259, or writing where none is, touches no memory.
        unsafe { outb(port, 0xff) };
    }
    for io_apic in acpi.io_apics() {
        (0..io_apic.pins()).for_each(|pin| io_apic.route(pin, ApicId(0), MASKED));
    }
}

/// Sends `line` to `cpu` as `vector`, if that can be done.
pub(crate) fn route(acpi: &Acpi, line: Line, vector: u8, cpu: ApicId) -> Option<()> {
    acpi.io_apics().filter(|_| cpu.0 < 0xff).find_map(|io_apic| {
        let pin = line.gsi.checked_sub(io_apic.first_gsi).filter(|&pin| pin < io_apic.pins())?;
        let polarity = if line.active_low { ACTIVE_LOW } else { 0 };
        let trigger = if line.level { LEVEL } else { 0 };
        io_apic.route(pin, cpu, u32::from(vector) | polarity | trigger);
        Some(())
    })
}

/// Makes `line` ring the I/O doorbell on `cpu`. A level is taken by its edge: the handler does not
/// quiet the device, and a line that sticks must not be a storm.
pub(crate) fn ring_for(acpi: &Acpi, line: Line, cpu: ApicId) -> bool {
    route(acpi, Line { level: false, ..line }, SERIAL_VECTOR, cpu).is_some()
}
