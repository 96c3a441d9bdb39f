//! The IO-APIC (Intel 82093AA data sheet, with the EOI register of the ICH's version 0x20).
//!
//! A pin's level means "asserted": the polarity bit is kept but has no effect.

use hardtack_manifest::layout::irq::PINS;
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

/// An IO-APIC with every pin masked, at first.
#[derive(Clone, Debug, Default)]
pub struct IoApic {
    id: u32,
    selected: u8,
    pins: [Pin; PINS as usize],
}

#[derive(Clone, Copy, Debug)]
struct Pin {
    entry: u64,
    asserted: bool,
}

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
