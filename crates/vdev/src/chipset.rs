//! The PC's fixed devices, wired together as [`hardtack_manifest::layout`] says.

use hardtack_manifest::layout::{irq, slot};
use hardtack_types::{Instant, Vector, Width};

use crate::ioapic::IoApic;
use crate::message::Message;
use crate::pic::{self, Pic};
use crate::pit::{Line, Pit};
use crate::pm::Pm;
use crate::power::{self, PowerEvent, PowerPorts};
use crate::rtc::Rtc;

/// The IO-APIC pin that the 8259's output reaches (MultiProcessor Specification 1.4, figure 5-2).
const PIC_PIN: u8 = 0;

/// The IO-APIC, 8259s, 8254, RTC, ACPI hardware and reset ports.
///
/// Interrupts for the local APICs leave through `send`. After any call that takes `&mut self`,
/// [`deadline`](Self::deadline) and [`pic_pending`](Self::pic_pending) may have changed.
#[derive(Clone, Debug)]
pub struct Chipset {
    ioapic: IoApic,
    pic: Pic,
    pit: Pit,
    rtc: Rtc,
    pm: Pm,
    power: PowerPorts,
    /// A bit for each PCI slot whose INTA is asserted.
    asserted_slots: u32,
}

impl Chipset {
    /// The chipset at power-on, when the date is `unix_seconds`.
    pub fn new(unix_seconds: u64) -> Self {
        Self {
            ioapic: IoApic::default(),
            pic: Pic::default(),
            pit: Pit::default(),
            rtc: Rtc::new(unix_seconds),
            pm: Pm::default(),
            power: PowerPorts::default(),
            asserted_slots: 0,
        }
    }

    /// Whether an access that starts at `port` is the chipset's.
    pub const fn claims(port: u16) -> bool {
        Pic::claims(port)
            || Pit::claims(port)
            || Rtc::claims(port)
            || Pm::claims(port)
            || PowerPorts::claims(port)
    }

    /// Reads ports, or returns `None` if the first is not the chipset's. As on the ISA bus, a wide
    /// access is several of a byte, and those that find no device read as all ones.
    pub fn read_port(
        &mut self,
        port: u16,
        width: Width,
        now: Instant,
        send: &mut impl FnMut(Message),
    ) -> Option<u32> {
        let ports = byte_ports(port, width)?;
        self.advance(now, send);
        let mut bytes = [0; 4];
        for (byte, port) in bytes.iter_mut().zip(ports) {
            *byte = match port {
                _ if Pic::claims(port) => self.pic.read(port),
                _ if Pit::claims(port) => self.pit.read(port, now),
                _ if Rtc::claims(port) => self.rtc.read(port, now),
                _ if Pm::claims(port) => self.pm.read(port, now),
                _ => self.power.read(port),
            };
        }
        self.update_lines(send);
        Some(u32::from_le_bytes(bytes))
    }

    /// Writes ports. Does nothing if the first is not the chipset's.
    #[must_use]
    pub fn write_port(
        &mut self,
        port: u16,
        width: Width,
        value: u32,
        now: Instant,
        send: &mut impl FnMut(Message),
    ) -> Option<PowerEvent> {
        let ports = byte_ports(port, width)?;
        self.advance(now, send);
        let mut event = None;
        for (byte, port) in value.to_le_bytes().into_iter().zip(ports) {
            match port {
                _ if Pic::claims(port) => self.pic.write(port, byte),
                _ if Pit::claims(port) => self.pit.write(port, byte, now),
                _ if Rtc::claims(port) => self.rtc.write(port, byte, now),
                _ if Pm::claims(port) => event = event.or(self.pm.write(port, byte, now)),
                _ => event = event.or(self.power.write(port, byte)),
            }
        }
        self.update_lines(send);
        event
    }

    /// Reads at `offset` in the IO-APIC's page.
    pub fn read_ioapic(&self, offset: u64, width: Width) -> u64 {
        self.ioapic.read(offset, width)
    }

    /// Writes at `offset` in the IO-APIC's page.
    pub fn write_ioapic(
        &mut self,
        offset: u64,
        width: Width,
        value: u64,
        now: Instant,
        send: &mut impl FnMut(Message),
    ) {
        // A masked timer has no deadline, so it must catch up while it is still masked.
        self.advance(now, send);
        self.ioapic.write(offset, width, value, send);
    }

    /// Drives the ISA line of a device outside the chipset, such as the UART's.
    pub fn set_isa_irq(&mut self, line: u8, level: bool, send: &mut impl FnMut(Message)) {
        if line < pic::spec::LINES && line != pic::spec::CASCADE {
            self.pic.set_line(line, level);
            self.ioapic.set_pin(pin(line), level, send);
            self.update_pic_pin(send);
        }
    }

    /// Drives a PCI slot's INTA. A pin is asserted while any of its slots is.
    pub fn set_pci_irq(&mut self, slot: u8, level: bool, send: &mut impl FnMut(Message)) {
        let bit = 1_u32.unbounded_shl(slot.into());
        self.asserted_slots = self.asserted_slots & !bit | if level { bit } else { 0 };
        let mut sharers = (0..slot::COUNT).filter(|&other| irq::pci(other) == irq::pci(slot));
        let asserted = sharers.any(|other| self.asserted_slots >> other & 1 != 0);
        self.ioapic.set_pin(irq::pci(slot), asserted, send);
    }

    /// A local APIC ended a level-triggered interrupt.
    pub fn eoi(&mut self, vector: Vector, send: &mut impl FnMut(Message)) {
        self.ioapic.eoi(vector, send);
    }

    /// The vector that the 8259s offer to a CPU that accepts ExtINT.
    pub fn pic_pending(&self) -> Option<Vector> {
        self.pic.pending()
    }

    /// The CPU took `vector`, which [`Self::pic_pending`] gave.
    pub fn pic_acknowledge(&mut self, vector: Vector, send: &mut impl FnMut(Message)) {
        self.pic.acknowledge(vector);
        // The output drops during the acknowledge, so a further request is a new edge.
        self.ioapic.set_pin(PIC_PIN, false, send);
        self.update_pic_pin(send);
    }

    /// Asks the guest to shut down.
    pub fn press_power_button(&mut self, send: &mut impl FnMut(Message)) {
        self.pm.press_power_button();
        self.update_lines(send);
    }

    /// When a timer next interrupts. One whose line is masked in both controllers never does.
    pub fn deadline(&self) -> Instant {
        let unless_masked = |line, due| if self.is_masked(line) { Instant::NEVER } else { due };
        unless_masked(irq::TIMER, self.pit.deadline())
            .min(unless_masked(irq::RTC, self.rtc.deadline()))
            .min(unless_masked(irq::SCI, self.pm.deadline()))
    }

    /// Raises the interrupts that are due by `now`.
    pub fn advance(&mut self, now: Instant, send: &mut impl FnMut(Message)) {
        if self.pit.advance(self.timer_line(), now) {
            self.set_isa_irq(irq::TIMER, true, send);
            self.set_isa_irq(irq::TIMER, false, send);
        }
        self.rtc.advance(now);
        self.pm.advance(now);
        self.update_lines(send);
    }

    /// The IO-APIC never learns that an edge was taken, so there only pacing keeps ticks apart.
    fn timer_line(&self) -> Line {
        if self.is_masked(irq::TIMER) {
            Line::Masked
        } else if self.ioapic.is_masked(irq::TIMER_PIN) && self.pic.is_requested(irq::TIMER) {
            Line::Busy
        } else {
            Line::Ready
        }
    }

    fn is_masked(&self, line: u8) -> bool {
        self.pic.is_masked(line) && self.ioapic.is_masked(pin(line))
    }

    fn update_lines(&mut self, send: &mut impl FnMut(Message)) {
        self.set_isa_irq(irq::RTC, self.rtc.interrupt(), send);
        self.set_isa_irq(irq::SCI, self.pm.sci(), send);
    }

    fn update_pic_pin(&mut self, send: &mut impl FnMut(Message)) {
        self.ioapic.set_pin(PIC_PIN, self.pic.pending().is_some(), send);
    }
}

/// The IO-APIC pin of an ISA line.
fn pin(line: u8) -> u8 {
    if line == irq::TIMER { irq::TIMER_PIN } else { line }
}

/// The ports that an access covers, if it is the chipset's.
fn byte_ports(first: u16, width: Width) -> Option<impl Iterator<Item = u16>> {
    let decoded = first != power::spec::RESET_CONTROL || width == Width::Byte;
    (Chipset::claims(first) && decoded).then(|| (first..=u16::MAX).take(width.bytes().into()))
}
