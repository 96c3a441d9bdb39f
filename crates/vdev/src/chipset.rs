//! The PC's fixed devices, wired together as [`hardtack_manifest::layout`] says.

use core::time::Duration;

use hardtack_manifest::layout::{irq, slot};
use hardtack_types::snapshot;
use hardtack_types::{Instant, Vector, Width, low8};

use crate::i8042::I8042;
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
    /// The vector that the 8259s request, cached for [`Self::pic_pending`].
    pic_output: Option<Vector>,
    pit: Pit,
    rtc: Rtc,
    pm: Pm,
    power: PowerPorts,
    i8042: Option<I8042>,
    /// A bit for each PCI slot whose INTA is asserted.
    asserted_slots: u32,
    /// When a timer next raises its line, masked or not.
    next_event: Instant,
    /// The same for the timers that are not masked.
    deadline: Instant,
}

snapshot!(Chipset {
    ioapic,
    pic,
    pic_output,
    pit,
    rtc,
    pm,
    power,
    i8042,
    asserted_slots,
    next_event,
    deadline
});

impl Chipset {
    /// The chipset at power-on, when the date is `unix_seconds`.
    pub fn new(unix_seconds: u64) -> Self {
        Self {
            ioapic: IoApic::default(),
            pic: Pic::default(),
            pic_output: None,
            pit: Pit::default(),
            rtc: Rtc::new(unix_seconds),
            pm: Pm::default(),
            power: PowerPorts::default(),
            i8042: None,
            asserted_slots: 0,
            next_event: Instant::NEVER,
            deadline: Instant::NEVER,
        }
    }

    /// Internal to Hardtack's crates. Resets the chipset for the next boot. `date` is the time
    /// since 1970 at that boot's time zero. Only the RTC keeps any state.
    #[doc(hidden)]
    pub fn reset(&mut self, date: Duration) {
        self.rtc = core::mem::replace(self, Self::new(0)).rtc;
        self.rtc.reset(date);
    }

    /// Internal to Hardtack's crates. Follows each [`reset`](Self::reset) of a guest with firmware,
    /// and adds what firmware and loaders take for granted.
    #[doc(hidden)]
    pub fn prepare_for_firmware(&mut self) {
        (self.pm, self.i8042) = (Pm::for_firmware(), Some(I8042::default()));
    }

    /// Internal to Hardtack's crates. The date by the RTC, which the guest may have set.
    #[doc(hidden)]
    pub fn date_at(&self, at: Instant) -> Option<Duration> {
        self.rtc.date_at(at)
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
        if now >= self.next_event {
            self.advance(now, send);
        }
        let (polled, mut value) = (self.pic.is_polled(), 0);
        for (port, shift) in ports {
            let byte = match port {
                _ if Pic::claims(port) => self.pic.read(port),
                _ if Pit::claims(port) => self.pit.read(port, now),
                _ if Rtc::claims(port) => self.rtc.read(port, now),
                _ if Pm::claims(port) => self.pm.read(port, now),
                power::spec::KEYBOARD_COMMAND if let Some(i8042) = &mut self.i8042 => {
                    i8042.read_status()
                }
                _ => self.power.read(port),
            };
            value |= u32::from(byte) << shift;
        }
        // Reading clears the RTC's flags, and acknowledges for an 8259 that is polled.
        if Rtc::claims(port) {
            self.update_irqs_and_deadlines(send);
        } else if polled {
            self.update_pic_pin(send);
        }
        Some(value)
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
        for (port, shift) in ports {
            let byte = low8((value >> shift).into());
            match port {
                _ if Pic::claims(port) => self.pic.write(port, byte),
                _ if Pit::claims(port) => self.pit.write(port, byte, now),
                _ if Rtc::claims(port) => self.rtc.write(port, byte, now),
                _ if Pm::claims(port) => event = event.or(self.pm.write(port, byte, now)),
                _ => event = event.or(self.power.write(port, byte)),
            }
        }
        self.update_irqs_and_deadlines(send);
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
        self.update_irqs_and_deadlines(send);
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
    #[inline]
    pub fn pic_pending(&self) -> Option<Vector> {
        self.pic_output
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
        self.update_irqs_and_deadlines(send);
    }

    /// When a timer next interrupts. One whose line is masked in both controllers never does.
    #[inline]
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Raises the interrupts that are due by `now`.
    pub fn advance(&mut self, now: Instant, send: &mut impl FnMut(Message)) {
        if self.pit.advance(self.timer_line(), now) {
            self.set_isa_irq(irq::TIMER, true, send);
            self.set_isa_irq(irq::TIMER, false, send);
        }
        self.rtc.advance(now);
        self.pm.advance(now);
        self.update_irqs_and_deadlines(send);
    }

    /// The state of the PIT's line. The IO-APIC never learns that an edge was taken, so on that
    /// route only the rate limit keeps ticks from merging.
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

    /// Recomputes the RTC and SCI lines and the deadlines, after a change to a timer or a mask.
    fn update_irqs_and_deadlines(&mut self, send: &mut impl FnMut(Message)) {
        self.set_isa_irq(irq::RTC, self.rtc.interrupt(), send);
        self.set_isa_irq(irq::SCI, self.pm.sci(), send);
        (self.next_event, self.deadline) = (Instant::NEVER, Instant::NEVER);
        for (line, due) in [
            (irq::TIMER, self.pit.deadline()),
            (irq::RTC, self.rtc.deadline()),
            (irq::SCI, self.pm.deadline()),
        ] {
            self.next_event = self.next_event.min(due);
            if !self.is_masked(line) {
                self.deadline = self.deadline.min(due);
            }
        }
    }

    fn update_pic_pin(&mut self, send: &mut impl FnMut(Message)) {
        self.pic_output = self.pic.pending();
        self.ioapic.set_pin(PIC_PIN, self.pic_output.is_some(), send);
    }
}

/// The IO-APIC pin of an ISA line.
fn pin(line: u8) -> u8 {
    if line == irq::TIMER { irq::TIMER_PIN } else { line }
}

/// The ports that an access covers and the shift of each one's byte, if it is the chipset's.
#[inline]
fn byte_ports(first: u16, width: Width) -> Option<impl Iterator<Item = (u16, u8)>> {
    let decoded = first != power::spec::RESET_CONTROL || width == Width::Byte;
    let byte = move |index: u8| (first.wrapping_add(index.into()), index.wrapping_mul(8));
    (Chipset::claims(first) && decoded).then(|| (0..width.bytes().min(4)).map(byte))
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use hardtack_manifest::layout::{SLEEP_TYPE_OFF, port};

    use super::*;
    use crate::message::DeliveryMode;
    use crate::timing::tests::micros;

    /// The 8254 at 100 Hz.
    const START_TICKING: [(u16, u8); 3] = [(0x43, 0x34), (0x40, 0x9c), (0x40, 0x2e)];
    const MASKED: u64 = 1 << 16;
    const LEVEL: u64 = 1 << 15;

    struct Rig {
        chipset: Chipset,
        now: Instant,
        sent: Vec<Message>,
    }

    impl Rig {
        fn new() -> Self {
            Self { chipset: Chipset::new(0), now: Instant::ZERO, sent: Vec::new() }
        }

        fn read(&mut self, port: u16, width: Width) -> Option<u32> {
            self.chipset.read_port(port, width, self.now, &mut |m| self.sent.push(m))
        }

        fn write(&mut self, port: u16, width: Width, value: u32) -> Option<PowerEvent> {
            self.chipset.write_port(port, width, value, self.now, &mut |m| self.sent.push(m))
        }

        fn out(&mut self, writes: &[(u16, u8)]) {
            for &(port, value) in writes {
                assert_eq!(self.write(port, Width::Byte, value.into()), None);
            }
        }

        fn route(&mut self, pin: u8, entry: u64) {
            for (offset, value) in [(0, 0x10 + 2 * u64::from(pin)), (0x10, entry)] {
                let send = &mut |m| self.sent.push(m);
                self.chipset.write_ioapic(offset, Width::Dword, value, self.now, send);
            }
        }

        fn run_until(&mut self, end: Instant) {
            while self.chipset.deadline() <= end {
                self.now = self.now.max(self.chipset.deadline());
                self.chipset.advance(self.now, &mut |m| self.sent.push(m));
            }
            self.now = end;
        }

        /// The vectors sent since the last call.
        fn vectors(&mut self) -> Vec<u8> {
            self.sent.drain(..).map(|message| message.vector.0).collect()
        }
    }

    #[test]
    fn a_read_sees_the_request_of_a_masked_timer() {
        let mut rig = Rig::new();
        rig.out(&START_TICKING);
        let requests = [9_000, 11_000].map(|time| {
            rig.run_until(micros(time));
            rig.read(pic::spec::MASTER_COMMAND, Width::Byte)
        });
        assert_eq!(requests, [Some(0), Some(1)]);
    }

    #[test]
    fn the_timer_wakes_nobody_while_masked_and_owes_nothing_after() {
        let mut rig = Rig::new();
        rig.out(&START_TICKING);
        assert_eq!(rig.chipset.deadline(), Instant::NEVER);
        rig.route(irq::TIMER_PIN, 0x30);
        rig.run_until(micros(35_000));
        assert_eq!(rig.vectors(), [0x30; 3]);
        rig.route(irq::TIMER_PIN, MASKED | 0x30);
        assert_eq!(rig.chipset.deadline(), Instant::NEVER);
        rig.now = micros(505_000);
        rig.route(irq::TIMER_PIN, 0x30);
        rig.run_until(micros(525_000));
        assert_eq!(rig.vectors(), [0x30; 2]);
    }

    #[test]
    fn a_slow_guest_gets_every_tick_through_the_8259() {
        let mut rig = Rig::new();
        rig.out(&START_TICKING);
        rig.out(&[(0x21, 0xfe)]);
        let mut ticks = 0;
        for millis in 300..=1005 {
            rig.run_until(micros(millis * 1000));
            if let Some(vector) = rig.chipset.pic_pending() {
                rig.chipset.pic_acknowledge(vector, &mut |m| rig.sent.push(m));
                // Linux masks the line while its handler runs.
                rig.out(&[(0x21, 0xff), (0x20, 0x60), (0x21, 0xfe)]);
                ticks += 1;
            }
        }
        assert_eq!((ticks, rig.vectors()), (100, [].into()));
    }

    #[test]
    fn the_8259_can_interrupt_through_the_io_apic() {
        let mut rig = Rig::new();
        rig.route(0, 0x700);
        rig.out(&[(0x21, 0xef)]);
        rig.chipset.set_isa_irq(irq::COM1, true, &mut |m| rig.sent.push(m));
        assert!(matches!(rig.sent[..], [Message { mode: DeliveryMode::ExtInt, .. }]));
        assert_eq!(rig.chipset.pic_pending(), Some(Vector(0x0c)));
    }

    #[test]
    fn the_rtc_interrupts_again_once_its_flags_are_read() {
        let mut rig = Rig::new();
        rig.route(irq::RTC, 0x38);
        assert_eq!(rig.write(0x70, Width::Word, 0x120b), None);
        for end in [3_500_000, 6_500_000] {
            rig.run_until(micros(end));
            assert_eq!(rig.vectors(), [0x38]);
            rig.out(&[(0x70, 0x0c)]);
            assert_eq!(rig.read(0x71, Width::Byte).unwrap() & 0x90, 0x90);
        }
    }

    #[test]
    fn the_power_button_holds_the_sci_until_the_guest_answers() {
        let mut rig = Rig::new();
        rig.route(irq::SCI, LEVEL | 0x39);
        rig.chipset.press_power_button(&mut |m| rig.sent.push(m));
        assert_eq!(rig.vectors(), []);
        assert_eq!(rig.write(port::PM1_EVENT + 2, Width::Word, 0x0120), None);
        rig.chipset.eoi(Vector(0x39), &mut |m| rig.sent.push(m));
        assert_eq!(rig.vectors(), [0x39; 2]);
        assert_eq!(rig.read(port::PM1_EVENT, Width::Dword), Some(0x0120_0100));
        assert_eq!(rig.write(port::PM1_EVENT, Width::Word, 0x0100), None);
        rig.chipset.eoi(Vector(0x39), &mut |m| rig.sent.push(m));
        assert_eq!(rig.vectors(), []);
        let off = 1 << 13 | u32::from(SLEEP_TYPE_OFF) << 10;
        assert_eq!(rig.write(port::PM1_CONTROL, Width::Word, off), Some(PowerEvent::PowerOff));
    }

    #[test]
    fn only_firmware_powers_off_with_sleep_type_0() {
        let mut rig = Rig::new();
        let sleep = |rig: &mut Rig| {
            [0, 1 << 13, 1 << 13 | 1 << 10, 1 << 13 | u32::from(SLEEP_TYPE_OFF) << 10]
                .map(|value| rig.write(port::PM1_CONTROL, Width::Word, value).is_some())
        };
        assert_eq!(sleep(&mut rig), [false, false, false, true]);
        rig.chipset.prepare_for_firmware();
        assert_eq!(sleep(&mut rig), [false, true, false, true]);
    }

    #[test]
    fn with_firmware_every_wait_for_the_8042_ends() {
        let mut rig = Rig::new();
        let statuses =
            |rig: &mut Rig| Vec::from_iter((0..1000).map(|_| rig.read(0x64, Width::Byte).unwrap()));
        assert_eq!(statuses(&mut rig), [0xfd; 1000]);
        rig.chipset.prepare_for_firmware();
        let statuses = statuses(&mut rig);
        assert!(statuses.iter().all(|status| status | 1 == 0xfd), "never busy, and in error");
        let empty_runs = Vec::from_iter(statuses.split(|status| status & 1 != 0).map(<[_]>::len));
        assert!(empty_runs.len() > 2 && empty_runs.iter().all(|&len| len >= 50), "{empty_runs:?}");
        assert!(rig.write(0x64, Width::Byte, 0xfe).is_some(), "it still resets");
    }

    #[test]
    fn slots_that_share_a_pin_are_ored() {
        let mut rig = Rig::new();
        rig.route(irq::pci(2), LEVEL | 0x50);
        for (slot, level, asserted) in [
            (3, true, false),
            (2, true, true),
            (10, true, true),
            (2, false, true),
            (10, false, false),
        ] {
            rig.chipset.set_pci_irq(slot, level, &mut |m| rig.sent.push(m));
            rig.chipset.eoi(Vector(0x50), &mut |m| rig.sent.push(m));
            assert_eq!(rig.vectors().contains(&0x50), asserted);
        }
    }

    #[test]
    fn other_ports_are_left_alone() {
        let mut rig = Rig::new();
        for port in [0x60, 0x80, port::COM1, 0xcf8, 0xcfc, 0xffff] {
            assert_eq!((Chipset::claims(port), rig.read(port, Width::Byte)), (false, None));
        }
        assert_eq!(rig.write(0xcf8, Width::Dword, 0x8000_0600), None);
        assert_eq!(rig.write(0xcf9, Width::Word, 0x06), None);
        assert_eq!(rig.read(0x21, Width::Dword), Some(0xffff_fffb));
    }
}
