//! The IO-APIC (Intel 82093AA data sheet, with the EOI register of the ICH's version 0x20).
//!
//! A pin's level means "asserted": the polarity bit is kept but has no effect.

use hardtack_manifest::layout::irq::PINS;
use hardtack_types::snapshot;
use hardtack_types::{Vector, Width, high32, join32, low8, low32};

use crate::message::spec::{LEVEL, LOGICAL};
use crate::message::{Destination, Message, Trigger};

mod spec {
    pub const SELECT: u64 = 0x00;
    pub const WINDOW: u64 = 0x10;
    pub const EOI: u64 = 0x40;

    pub const ID: u8 = 0x00;
    pub const VERSION: u8 = 0x01;
    pub const ARBITRATION: u8 = 0x02;
    pub const FIRST_ENTRY: u8 = 0x10;

    pub const ID_BITS: u32 = 0x0f00_0000;
    pub const VERSION_VALUE: u32 = (super::PINS as u32 - 1) << 16 | 0x20;

    pub const REMOTE_IRR: u64 = 1 << 14;
    pub const MASKED: u64 = 1 << 16;
    pub const DESTINATION_SHIFT: u32 = 56;
    pub const WRITABLE: u64 = 0xff00_0000_0001_afff;
}

/// An IO-APIC. Every pin starts masked.
#[derive(Clone, Debug, Default)]
pub struct IoApic {
    id: u32,
    selected: u8,
    pins: [Pin; PINS as usize],
}

snapshot!(IoApic { id, selected, pins });

#[derive(Clone, Copy, Debug)]
struct Pin {
    entry: u64,
    asserted: bool,
}

snapshot!(Pin { entry, asserted });

impl Default for Pin {
    fn default() -> Self {
        Self { entry: spec::MASKED, asserted: false }
    }
}

impl Pin {
    /// Sends the pin's message if it is due: on an edge, or for a level that awaits no EOI.
    fn update(&mut self, rose: bool, send: &mut impl FnMut(Message)) {
        if !self.asserted || self.entry & spec::MASKED != 0 {
            return;
        }
        let id = low8(self.entry >> spec::DESTINATION_SHIFT);
        let destination = Destination::xapic(id, self.entry & LOGICAL != 0);
        let Some(message) = Message::from_device(destination, self.entry) else { return };
        match message.trigger {
            Trigger::Edge if rose => send(message),
            Trigger::Level if self.entry & spec::REMOTE_IRR == 0 => {
                self.entry |= spec::REMOTE_IRR;
                send(message);
            }
            _ => {}
        }
    }
}

impl IoApic {
    /// Reads at `offset` in the IO-APIC's page.
    pub fn read(&self, offset: u64, width: Width) -> u64 {
        let value = match offset {
            spec::SELECT => self.selected.into(),
            spec::WINDOW => self.read_selected(),
            _ => 0,
        };
        u64::from(value) & width.mask()
    }

    /// Writes at `offset` in the IO-APIC's page. The window takes no less than 32 bits.
    pub fn write(&mut self, offset: u64, width: Width, value: u64, send: &mut impl FnMut(Message)) {
        match offset {
            spec::SELECT => self.selected = low8(value),
            spec::WINDOW if width >= Width::Dword => self.write_selected(low32(value), send),
            spec::EOI => self.eoi(Vector(low8(value)), send),
            _ => {}
        }
    }

    /// Drives a pin. An edge on a masked pin is lost.
    pub fn set_pin(&mut self, pin: u8, asserted: bool, send: &mut impl FnMut(Message)) {
        if let Some(pin) = self.pins.get_mut(usize::from(pin))
            && pin.asserted != asserted
        {
            pin.asserted = asserted;
            pin.update(asserted, send);
        }
    }

    /// Ends a level-triggered interrupt. Each pin with that vector that is still asserted sends
    /// again.
    pub fn eoi(&mut self, vector: Vector, send: &mut impl FnMut(Message)) {
        for pin in self.pins.iter_mut().filter(|pin| low8(pin.entry) == vector.0) {
            pin.entry &= !spec::REMOTE_IRR;
            pin.update(false, send);
        }
    }

    /// Whether a pin sends nothing.
    pub fn is_masked(&self, pin: u8) -> bool {
        self.pins.get(usize::from(pin)).is_none_or(|pin| pin.entry & spec::MASKED != 0)
    }

    /// The selected entry's index, and whether its high half is meant.
    fn selected_entry(&self) -> (usize, bool) {
        let half = self.selected.wrapping_sub(spec::FIRST_ENTRY);
        (usize::from(half / 2), half % 2 == 1)
    }

    fn read_selected(&self) -> u32 {
        let (index, high) = self.selected_entry();
        match (self.selected, self.pins.get(index)) {
            (spec::ID | spec::ARBITRATION, _) => self.id,
            (spec::VERSION, _) => spec::VERSION_VALUE,
            (_, Some(pin)) if high => high32(pin.entry),
            (_, Some(pin)) => low32(pin.entry),
            (_, None) => 0,
        }
    }

    fn write_selected(&mut self, value: u32, send: &mut impl FnMut(Message)) {
        let (index, high) = self.selected_entry();
        if self.selected == spec::ID {
            self.id = value & spec::ID_BITS;
        } else if let Some(pin) = self.pins.get_mut(index) {
            let old = pin.entry;
            let new = if high { join32(value, low32(old)) } else { join32(high32(old), value) };
            // Guests clear a stuck remote IRR by making the pin edge-triggered for a moment.
            let kept = if new & LEVEL == 0 { 0 } else { old & spec::REMOTE_IRR };
            pin.entry = new & spec::WRITABLE | kept;
            pin.update(false, send);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;
    use crate::message::DeliveryMode;

    #[derive(Default)]
    struct Rig {
        ioapic: IoApic,
        sent: Vec<Message>,
    }

    impl Rig {
        fn poke(&mut self, offset: u64, value: u64) {
            self.ioapic.write(offset, Width::Dword, value, &mut |message| self.sent.push(message));
        }

        fn write(&mut self, register: u64, value: u64) {
            self.poke(0x00, register);
            self.poke(0x10, value);
        }

        fn read(&mut self, register: u64) -> u64 {
            self.poke(0x00, register);
            self.ioapic.read(0x10, Width::Dword)
        }

        /// Drives pin 3, whose entry is registers 0x16 and 0x17.
        fn drive(&mut self, levels: &[bool]) {
            for &level in levels {
                self.ioapic.set_pin(3, level, &mut |message| self.sent.push(message));
            }
        }
    }

    #[test]
    fn only_the_writable_bits_stick() {
        let mut rig = Rig::default();
        assert_eq!(rig.read(0x3e), 0x1_0000);
        for (register, value) in [
            (0x00, 0x0f00_0000),
            (0x01, 0x0017_0020),
            (0x02, 0x0f00_0000),
            (0x03, 0),
            (0x3e, 0x0001_afff),
            (0x3f, 0xff00_0000),
            (0x40, 0),
        ] {
            rig.write(register, 0xffff_ffff);
            assert_eq!(rig.read(register), value, "{register:#x}");
        }
    }

    #[test]
    fn each_unmasked_edge_sends_once() {
        let mut rig = Rig::default();
        rig.drive(&[true]);
        rig.write(0x17, 0x0d00_0000);
        rig.write(0x16, 0x2951);
        assert_eq!(rig.sent, []);
        rig.drive(&[false, true, true, false, true]);
        let message = Message {
            destination: Destination::Logical(0x0d),
            mode: DeliveryMode::LowestPriority,
            vector: Vector(0x51),
            trigger: Trigger::Edge,
        };
        assert_eq!(rig.sent, [message; 2]);
    }

    #[test]
    fn a_level_sends_once_per_eoi_while_it_lasts() {
        let mut rig = Rig::default();
        rig.write(0x16, 0x1_8051);
        rig.drive(&[true]);
        assert_eq!(rig.sent, []);
        rig.write(0x16, 0x8051);
        rig.drive(&[false, true]);
        rig.write(0x17, 0x0100_0000);
        rig.poke(0x40, 0x52);
        assert_eq!((rig.sent.len(), rig.read(0x16)), (1, 0xc051));
        rig.poke(0x40, 0x51);
        assert_eq!(rig.sent[1].destination, Destination::Physical(1));
        rig.drive(&[false]);
        rig.poke(0x40, 0x51);
        assert_eq!((rig.sent.len(), rig.read(0x16)), (2, 0x8051));
    }

    #[test]
    fn a_moment_as_an_edge_clears_remote_irr() {
        let mut rig = Rig::default();
        rig.write(0x16, 0x8051);
        rig.drive(&[true]);
        rig.write(0x16, 0x1_0051);
        rig.write(0x16, 0x8051);
        assert_eq!(rig.sent.len(), 2);
    }

    #[test]
    fn an_nmi_waits_for_no_eoi() {
        let mut rig = Rig::default();
        rig.write(0x16, 0x8400);
        rig.drive(&[true, false, true]);
        assert_eq!((rig.sent.len(), rig.read(0x16)), (2, 0x8400));
    }
}
