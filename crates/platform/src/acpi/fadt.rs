//! The fixed hardware that the FADT describes (ACPI 6.5, 4.8 and 5.2.9).

use super::tables::{Acpi, IrqLine, field, generic_address};
use crate::register::Register;

const SCI: usize = 46;
const SMI_COMMAND: usize = 48;
const ACPI_ENABLE: usize = 52;
const EVENTS_LENGTH: usize = 88;
const GPE_LENGTHS: [usize; 2] = [92, 93];
const CENTURY: usize = 108;
const FLAGS: usize = 112;
const RESET: usize = 116;
const RESET_VALUE: usize = 128;
const SLEEP_CONTROL: usize = 244;
/// The offsets of a block's generic address structure and of its ACPI 1.0 field.
const EVENTS: [(usize, usize); 2] = [(148, 56), (160, 60)];
const CONTROLS: [(usize, usize); 2] = [(172, 64), (184, 68)];
const TIMER: (usize, usize) = (208, 76);
const GPES: [(usize, usize); 2] = [(220, 80), (232, 84)];

const BUTTON_NEEDS_AML: u32 = 1 << 4;
const CAN_RESET: u32 = 1 << 10;
const HARDWARE_REDUCED: u32 = 1 << 20;

/// A block of events: `bytes` of status bits, and then as many of enable bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Events {
    pub status: Register,
    pub bytes: u16,
}

impl Events {
    pub fn enable(self) -> Register {
        self.status.plus(self.bytes)
    }
}

impl Acpi {
    fn has(&self, flag: u32) -> bool {
        field::<u32>(self.fadt, FLAGS).is_some_and(|flags| flags & flag != 0)
    }

    fn block(&self, (generic, old): (usize, usize)) -> Option<Register> {
        let port = field::<u32>(self.fadt, old).and_then(|port| u16::try_from(port).ok());
        let block = generic_address(self.fadt, generic);
        block.or(port.filter(|&port| port != 0).map(Register::Port))
    }

    /// A block that hardware-reduced machines lack, whatever their table says.
    fn legacy_block(&self, fields: (usize, usize)) -> Option<Register> {
        self.block(fields).filter(|_| !self.has(HARDWARE_REDUCED))
    }

    fn events(&self, fields: (usize, usize), length: usize) -> Option<Events> {
        let bytes = u16::from(field::<u8>(self.fadt, length)? / 2);
        Some(Events { status: self.legacy_block(fields).filter(|_| bytes != 0)?, bytes })
    }

    /// The power-management timer.
    pub fn pm_timer(&self) -> Option<Register> {
        self.block(TIMER)
    }

    /// The PM1a and PM1b event blocks, which have the power button.
    pub fn fixed_events(&self) -> [Option<Events>; 2] {
        EVENTS.map(|fields| self.events(fields, EVENTS_LENGTH))
    }

    /// Whether the FADT promises a fixed power button. Most chipsets have one in any case.
    pub fn has_fixed_button(&self) -> bool {
        self.fixed_events()[0].is_some() && !self.has(BUTTON_NEEDS_AML)
    }

    /// The general-purpose event (GPE) blocks, which only AML can handle.
    pub fn general_events(&self) -> impl Iterator<Item = Events> {
        GPES.into_iter().zip(GPE_LENGTHS).filter_map(|(fields, length)| self.events(fields, length))
    }

    /// The line of the SCI. Unlike an ISA line, it is active low unless the MADT overrides that.
    pub fn sci(&self) -> Option<IrqLine> {
        let irq =
            field::<u16>(self.fadt, SCI).filter(|&irq| irq != 0 && !self.has(HARDWARE_REDUCED))?;
        let (gsi, flags) = self.source_override(irq.into());
        Some(IrqLine { gsi, level: true, active_low: flags & 3 != 1 })
    }

    /// The PM1a and PM1b control registers.
    pub fn controls(&self) -> [Option<Register>; 2] {
        CONTROLS.map(|fields| self.legacy_block(fields))
    }

    /// The sleep control register, which a hardware-reduced machine has in place of PM1 control.
    pub fn sleep_control(&self) -> Option<Register> {
        generic_address(self.fadt, SLEEP_CONTROL).filter(|_| self.has(HARDWARE_REDUCED))
    }

    /// SMI_CMD and ACPI_ENABLE: the port and value that ask the firmware for ACPI mode.
    pub fn handover(&self) -> Option<(Register, u8)> {
        let port = u16::try_from(field::<u32>(self.fadt, SMI_COMMAND)?).ok().filter(|&p| p != 0);
        port.map(Register::Port).zip(field(self.fadt, ACPI_ENABLE).filter(|&value| value != 0))
    }

    /// The register and value that reset the machine.
    pub fn reset(&self) -> Option<(Register, u8)> {
        let register = generic_address(self.fadt, RESET).filter(|_| self.has(CAN_RESET));
        register.zip(field(self.fadt, RESET_VALUE))
    }

    /// The CMOS register of the century.
    pub fn century(&self) -> Option<u8> {
        field(self.fadt, CENTURY).filter(|&register| register != 0)
    }

    /// The sleep types of S5 (soft off): the first two constants of `Name(_S5_, Package() {...})`.
    /// Firmware writes it in just this way, which spares us an AML interpreter (20.2.5.4).
    pub fn s5_sleep_types(&self) -> Option<[u8; 2]> {
        fn constant(code: &mut &[u8]) -> Option<u8> {
            let bytes = match *code.split_off_first()? {
                value @ (0 | 1) => return Some(value),
                prefix @ 0x0a..=0x0c => 1 << prefix.wrapping_sub(0x0a),
                _ => return None,
            };
            code.split_off(..bytes)?.first().copied()
        }
        let places = |code: &'static [u8]| (0..code.len()).filter_map(|at| code.get(at..));
        self.named(b"DSDT").chain(self.named(b"SSDT")).flat_map(places).find_map(|code| {
            let mut code = code.strip_prefix(b"_S5_\x12")?;
            let length_and_count = usize::from(code.first()? >> 6).wrapping_add(2);
            code.split_off(..length_and_count)?;
            Some([constant(&mut code)?, constant(&mut code).unwrap_or(0)])
        })
    }
}
