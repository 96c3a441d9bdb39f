//! The PC's two 8259A interrupt controllers (Intel 8259A data sheet), with the PIIX's edge/level
//! control registers.
//!
//! An edge stays requested until it is acknowledged, even if its line falls first, so a device may
//! pulse its line and there are no spurious interrupts.

use hardtack_types::Vector;
use hardtack_types::snapshot;

pub(crate) mod spec {
    pub const MASTER_COMMAND: u16 = 0x20;
    pub const MASTER_DATA: u16 = 0x21;
    pub const SLAVE_COMMAND: u16 = 0xa0;
    pub const SLAVE_DATA: u16 = 0xa1;
    pub const MASTER_ELCR: u16 = 0x4d0;
    pub const SLAVE_ELCR: u16 = 0x4d1;

    pub const INPUTS: u8 = 8;
    pub const LINES: u8 = 16;
    /// The master's input that the slave drives.
    pub const CASCADE: u8 = 2;
    /// Lines 0, 1, 2, 8 and 13 are always edge-triggered.
    pub const MASTER_ELCR_BITS: u8 = 0xf8;
    pub const SLAVE_ELCR_BITS: u8 = 0xde;
    pub const BIOS_MASTER_BASE: u8 = 0x08;
    pub const BIOS_SLAVE_BASE: u8 = 0x70;

    pub const ICW1: u8 = 1 << 4;
    pub const ICW1_SINGLE: u8 = 1 << 1;
    pub const ICW1_NEEDS_ICW4: u8 = 1 << 0;
    pub const ICW2_BASE: u8 = 0xf8;
    pub const ICW4_AUTO_EOI: u8 = 1 << 1;
    pub const ICW4_FULLY_NESTED: u8 = 1 << 4;

    pub const OCW2_ROTATE: u8 = 1 << 7;
    pub const OCW2_SPECIFIC: u8 = 1 << 6;
    pub const OCW2_EOI: u8 = 1 << 5;

    pub const OCW3: u8 = 1 << 3;
    pub const OCW3_SET_SPECIAL_MASK: u8 = 1 << 6;
    pub const OCW3_SPECIAL_MASK: u8 = 1 << 5;
    pub const OCW3_POLL: u8 = 1 << 2;
    pub const OCW3_SET_READ: u8 = 1 << 1;
    pub const OCW3_READ_ISR: u8 = 1 << 0;
    pub const POLL_FOUND: u8 = 1 << 7;
}

/// The master and its slave.
#[derive(Clone, Debug)]
pub struct Pic {
    master: Chip,
    slave: Chip,
}

snapshot!(Pic { master, slave });

impl Default for Pic {
    /// As a BIOS leaves them, with every line masked.
    fn default() -> Self {
        let chip = |base, imr, cascade| Chip { base, imr, cascade, ..Chip::default() };
        Self {
            master: chip(spec::BIOS_MASTER_BASE, !bit(spec::CASCADE), bit(spec::CASCADE)),
            slave: chip(spec::BIOS_SLAVE_BASE, u8::MAX, 0),
        }
    }
}

impl Pic {
    /// Whether `port` is one of the pair's.
    pub const fn claims(port: u16) -> bool {
        matches!(port & !1, spec::MASTER_COMMAND | spec::SLAVE_COMMAND | spec::MASTER_ELCR)
    }

    /// Reads a port. After a poll command, that acknowledges an interrupt.
    pub fn read(&mut self, port: u16) -> u8 {
        let polled = self.is_polled();
        let value = match port {
            spec::MASTER_COMMAND => self.master.read(false),
            spec::MASTER_DATA => self.master.read(true),
            spec::SLAVE_COMMAND => self.slave.read(false),
            spec::SLAVE_DATA => self.slave.read(true),
            spec::MASTER_ELCR => self.master.elcr,
            spec::SLAVE_ELCR => self.slave.elcr,
            _ => u8::MAX,
        };
        if polled {
            self.cascade();
        }
        value
    }

    /// Whether a poll command is pending, so that a read acknowledges. No other read changes
    /// anything.
    #[inline]
    pub fn is_polled(&self) -> bool {
        self.master.polled || self.slave.polled
    }

    /// Writes a port.
    pub fn write(&mut self, port: u16, value: u8) {
        match port {
            spec::MASTER_COMMAND => self.master.write_command(value),
            spec::MASTER_DATA => self.master.write_data(value),
            spec::SLAVE_COMMAND => self.slave.write_command(value),
            spec::SLAVE_DATA => self.slave.write_data(value),
            spec::MASTER_ELCR => self.master.elcr = value & spec::MASTER_ELCR_BITS,
            spec::SLAVE_ELCR => self.slave.elcr = value & spec::SLAVE_ELCR_BITS,
            _ => {}
        }
        self.cascade();
    }

    /// Drives one of the 16 lines. Line 2 is the slave's.
    pub fn set_line(&mut self, line: u8, high: bool) {
        match line {
            spec::CASCADE | spec::LINES.. => {}
            ..spec::INPUTS => self.master.set_input(line, high),
            _ => self.slave.set_input(line, high),
        }
        self.cascade();
    }

    /// The vector that the CPU would get now. Changes nothing.
    pub fn pending(&self) -> Option<Vector> {
        match self.master.pending()? {
            spec::CASCADE => Some(Vector(self.slave.base | self.slave.pending()?)),
            input => Some(Vector(self.master.base | input)),
        }
    }

    /// The CPU took `vector`, which [`Self::pending`] gave. A line of higher priority may have
    /// risen since: that one stays requested.
    pub fn acknowledge(&mut self, Vector(vector): Vector) {
        let (base, input) = (vector & spec::ICW2_BASE, vector % spec::INPUTS);
        let master = base == self.master.base && input != spec::CASCADE;
        // Nothing stops a guest from giving both chips the same vectors.
        let slave = base == self.slave.base && !(master && self.master.pending() == Some(input));
        if slave {
            self.master.acknowledge(spec::CASCADE);
            self.slave.acknowledge(input);
        } else if master {
            self.master.acknowledge(input);
        }
        self.cascade();
    }

    /// Whether a mask keeps `line` from the CPU.
    pub fn is_masked(&self, line: u8) -> bool {
        match line {
            ..spec::INPUTS => self.master.imr & bit(line) != 0,
            _ => self.slave.imr & bit(line) != 0 || self.is_masked(spec::CASCADE),
        }
    }

    /// Whether `line` waits for an acknowledge, so that another edge would be lost.
    pub fn is_requested(&self, line: u8) -> bool {
        let chip = if line < spec::INPUTS { &self.master } else { &self.slave };
        chip.irr() & bit(line) != 0
    }

    fn cascade(&mut self) {
        self.master.set_input(spec::CASCADE, self.slave.pending().is_some());
    }
}

/// A line's bit in its own chip's registers.
const fn bit(line: u8) -> u8 {
    1 << (line % spec::INPUTS)
}

#[derive(Clone, Debug, Default)]
struct Chip {
    levels: u8,
    /// Inputs that rose since their last acknowledge.
    edges: u8,
    isr: u8,
    imr: u8,
    elcr: u8,
    /// The input that a slave drives.
    cascade: u8,
    base: u8,
    /// The input of highest priority. The others follow it in rotation.
    first: u8,
    expects_icw2: bool,
    expects_icw3: bool,
    expects_icw4: bool,
    auto_eoi: bool,
    auto_rotate: bool,
    fully_nested: bool,
    special_mask: bool,
    reads_isr: bool,
    polled: bool,
}

snapshot!(Chip {
    levels,
    edges,
    isr,
    imr,
    elcr,
    cascade,
    base,
    first,
    expects_icw2,
    expects_icw3,
    expects_icw4,
    auto_eoi,
    auto_rotate,
    fully_nested,
    special_mask,
    reads_isr,
    polled
});

impl Chip {
    fn set_input(&mut self, input: u8, high: bool) {
        let levels = if high { self.levels | bit(input) } else { self.levels & !bit(input) };
        self.edges |= levels & !self.levels & !self.elcr;
        self.levels = levels;
    }

    fn irr(&self) -> u8 {
        let level_triggered = self.elcr | self.cascade;
        self.levels & level_triggered | self.edges & !level_triggered
    }

    /// Of a set of inputs, the one with the highest priority.
    fn highest(&self, inputs: u8) -> Option<u8> {
        let mut by_priority = (0..spec::INPUTS).map(|n| n.wrapping_add(self.first) % spec::INPUTS);
        by_priority.find(|&input| inputs & bit(input) != 0)
    }

    /// The inputs in service. In special mask mode a masked input blocks nothing, and no
    /// non-specific EOI ends it.
    fn in_service(&self) -> u8 {
        if self.special_mask { self.isr & !self.imr } else { self.isr }
    }

    fn pending(&self) -> Option<u8> {
        let requests = self.irr() & !self.imr;
        if requests == 0 {
            return None;
        }
        let reentrant = if self.fully_nested { self.cascade } else { 0 };
        let allowed = requests & (!self.in_service() | reentrant);
        self.highest(requests | self.in_service()).filter(|&input| allowed & bit(input) != 0)
    }

    fn acknowledge(&mut self, input: u8) {
        self.edges &= !bit(input);
        if !self.auto_eoi {
            self.isr |= bit(input);
        } else if self.auto_rotate {
            self.make_lowest(input);
        }
    }

    fn make_lowest(&mut self, input: u8) {
        self.first = input.wrapping_add(1) % spec::INPUTS;
    }

    fn read(&mut self, data_port: bool) -> u8 {
        if core::mem::take(&mut self.polled) {
            let Some(input) = self.pending() else { return 0 };
            self.acknowledge(input);
            spec::POLL_FOUND | input
        } else if data_port {
            self.imr
        } else if self.reads_isr {
            self.isr
        } else {
            self.irr()
        }
    }

    fn write_command(&mut self, value: u8) {
        let has = |flag| value & flag != 0;
        if has(spec::ICW1) {
            *self = Self {
                levels: self.levels,
                elcr: self.elcr,
                cascade: self.cascade,
                base: self.base,
                expects_icw2: true,
                expects_icw3: !has(spec::ICW1_SINGLE),
                expects_icw4: has(spec::ICW1_NEEDS_ICW4),
                ..Self::default()
            };
        } else if has(spec::OCW3) {
            self.polled = has(spec::OCW3_POLL);
            if has(spec::OCW3_SET_READ) {
                self.reads_isr = has(spec::OCW3_READ_ISR);
            }
            if has(spec::OCW3_SET_SPECIAL_MASK) {
                self.special_mask = has(spec::OCW3_SPECIAL_MASK);
            }
        } else if has(spec::OCW2_EOI | spec::OCW2_SPECIFIC) {
            let named = has(spec::OCW2_SPECIFIC).then_some(value % spec::INPUTS);
            let Some(input) = named.or_else(|| self.highest(self.in_service())) else { return };
            if has(spec::OCW2_EOI) {
                self.isr &= !bit(input);
            }
            if has(spec::OCW2_ROTATE) {
                self.make_lowest(input);
            }
        } else {
            self.auto_rotate = has(spec::OCW2_ROTATE);
        }
    }

    fn write_data(&mut self, value: u8) {
        if core::mem::take(&mut self.expects_icw2) {
            self.base = value & spec::ICW2_BASE;
        } else if core::mem::take(&mut self.expects_icw3) {
            // The wiring is the PC's, whatever the guest says.
        } else if core::mem::take(&mut self.expects_icw4) {
            self.auto_eoi = value & spec::ICW4_AUTO_EOI != 0;
            self.fully_nested = value & spec::ICW4_FULLY_NESTED != 0;
        } else {
            self.imr = value;
        }
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    /// Line `n` has vector 0x30 + `n`, and none is masked.
    fn initialised(master_icw4: u8) -> Pic {
        let mut pic = Pic::default();
        for (port, words) in [(0x20, [0x30, 4, master_icw4]), (0xa0, [0x38, 2, 1])] {
            pic.write(port, 0x11);
            words.into_iter().for_each(|word| pic.write(port + 1, word));
        }
        pic
    }

    fn pulse(pic: &mut Pic, lines: &[u8]) {
        for &line in lines {
            pic.set_line(line, true);
            pic.set_line(line, false);
        }
    }

    fn take(pic: &mut Pic) -> Option<u8> {
        let vector = pic.pending()?;
        pic.acknowledge(vector);
        Some(vector.0 - 0x30)
    }

    fn isr(pic: &mut Pic, port: u16) -> u8 {
        pic.write(port, 0x0b);
        pic.read(port)
    }

    #[test]
    fn a_masked_edge_waits_for_its_unmasking() {
        let mut pic = Pic::default();
        assert!((0..16).filter(|&line| line != 2).all(|line| pic.is_masked(line)));
        pulse(&mut pic, &[8]);
        assert_eq!((pic.pending(), pic.read(0xa0)), (None, 1));
        pic.write(0xa1, 0xfe);
        assert_eq!((pic.pending(), pic.read(0xa1)), (Some(Vector(0x70)), 0xfe));
        pic.write(0x21, 0xff);
        assert!(pic.pending().is_none() && pic.is_masked(8));
    }

    #[test]
    fn the_slave_ranks_between_lines_1_and_3() {
        let mut pic = initialised(1);
        pulse(&mut pic, &[3, 15, 8, 1]);
        for line in [1, 8, 15, 3] {
            assert_eq!([take(&mut pic), take(&mut pic)], [Some(line), None]);
            pic.write(0xa0, 0x20);
            pic.write(0x20, 0x20);
        }
    }

    #[test]
    fn a_late_acknowledge_serves_the_vector_that_was_taken() {
        let mut pic = initialised(1);
        pulse(&mut pic, &[12]);
        let taken = pic.pending().unwrap();
        pulse(&mut pic, &[0]);
        pic.acknowledge(taken);
        assert_eq!((isr(&mut pic, 0x20), isr(&mut pic, 0xa0)), (0x04, 0x10));
        assert_eq!(take(&mut pic), Some(0));
        pic.write(0x20, 0x62);
        assert_eq!(isr(&mut pic, 0x20), 0x01);
    }

    #[test]
    fn a_level_requests_for_as_long_as_it_lasts() {
        let mut pic = initialised(1);
        pic.write(0x4d0, 0xff);
        assert_eq!(pic.read(0x4d0), 0xf8);
        pic.set_line(5, true);
        assert_eq!(take(&mut pic), Some(5));
        pic.write(0x20, 0x20);
        assert_eq!(pic.pending(), Some(Vector(0x35)));
        pic.set_line(5, false);
        assert_eq!(pic.pending(), None);
    }

    #[test]
    fn auto_eoi_leaves_nothing_in_service_and_can_rotate() {
        let mut pic = initialised(3);
        pulse(&mut pic, &[0, 4]);
        assert_eq!([take(&mut pic), take(&mut pic)], [Some(0), Some(4)]);
        pic.write(0x20, 0x80);
        pulse(&mut pic, &[0, 4]);
        assert_eq!(take(&mut pic), Some(0));
        pulse(&mut pic, &[0]);
        assert_eq!((take(&mut pic), isr(&mut pic, 0x20)), (Some(4), 0));
    }

    #[test]
    fn priorities_rotate() {
        let mut pic = initialised(1);
        pic.write(0x20, 0xc4);
        pulse(&mut pic, &[0, 4, 5]);
        assert_eq!(take(&mut pic), Some(5));
        pic.write(0x20, 0xa0);
        pulse(&mut pic, &[5]);
        assert_eq!(take(&mut pic), Some(0));
    }

    #[test]
    fn special_mask_mode_lets_lower_lines_in() {
        let mut pic = initialised(1);
        pulse(&mut pic, &[1, 6]);
        assert_eq!(take(&mut pic), Some(1));
        pic.write(0x21, 0x02);
        assert_eq!(pic.pending(), None);
        pic.write(0x20, 0x68);
        assert_eq!(take(&mut pic), Some(6));
        pic.write(0x20, 0x20);
        assert_eq!(isr(&mut pic, 0x20), 0x02);
    }

    #[test]
    fn only_special_fully_nested_mode_lets_the_slave_nest() {
        for (icw4, nested) in [(0x01, None), (0x11, Some(9))] {
            let mut pic = initialised(icw4);
            pulse(&mut pic, &[12]);
            assert_eq!(take(&mut pic), Some(12));
            pulse(&mut pic, &[9, 3]);
            assert_eq!([take(&mut pic), take(&mut pic)], [nested, None]);
        }
    }

    #[test]
    fn a_poll_acknowledges() {
        let mut pic = initialised(1);
        pulse(&mut pic, &[6]);
        for answer in [0x86, 0] {
            pic.write(0x20, 0x0c);
            assert_eq!(pic.read(0x20), answer);
        }
        assert_eq!(isr(&mut pic, 0x20), 0x40);
    }
}
