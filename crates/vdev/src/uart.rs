//! A 16550A serial port (National Semiconductor PC16550D data sheet) with an infinitely fast line.
//!
//! A driver that starts up empties the receiver several times, and even turns its interrupt on for
//! a moment. So input waits in a second queue, which no FIFO reset clears, until the guest has
//! enabled the receive interrupt or is polling, and reads a register.
//!
//! On a real line a byte takes time, so the interrupt falls when the guest reads or writes one, and
//! rises again with the next. Here that time is zero, so [`Uart::take_edge`] reports the fall.

use hardtack_types::snapshot;
use heapless::Deque;

mod spec {
    pub const DATA: u16 = 0;
    pub const IER: u16 = 1;
    pub const IIR: u16 = 2;
    pub const FCR: u16 = 2;
    pub const LCR: u16 = 3;
    pub const MCR: u16 = 4;
    pub const LSR: u16 = 5;
    pub const MSR: u16 = 6;
    pub const SCRATCH: u16 = 7;

    pub const FIFO_SIZE: usize = 16;

    pub const IER_RECEIVED: u8 = 1 << 0;
    pub const IER_EMPTY: u8 = 1 << 1;
    pub const IER_LINE: u8 = 1 << 2;
    pub const IER_MODEM: u8 = 1 << 3;
    pub const IER_BITS: u8 = 0x0f;

    pub const IIR_MODEM: u8 = 0x00;
    pub const IIR_NONE: u8 = 0x01;
    pub const IIR_EMPTY: u8 = 0x02;
    pub const IIR_RECEIVED: u8 = 0x04;
    pub const IIR_LINE: u8 = 0x06;
    pub const IIR_TIMEOUT: u8 = 0x0c;
    pub const IIR_FIFOS: u8 = 0xc0;

    pub const FCR_ENABLE: u8 = 1 << 0;
    pub const FCR_CLEAR_RECEIVER: u8 = 1 << 1;
    pub const FCR_TRIGGER_SHIFT: u32 = 6;
    pub const TRIGGER_LEVELS: [usize; 4] = [1, 4, 8, 14];

    pub const LCR_8N1: u8 = 0x03;
    pub const LCR_DIVISOR: u8 = 1 << 7;

    pub const MCR_DTR: u8 = 1 << 0;
    pub const MCR_RTS: u8 = 1 << 1;
    pub const MCR_OUT1: u8 = 1 << 2;
    pub const MCR_OUT2: u8 = 1 << 3;
    pub const MCR_LOOPBACK: u8 = 1 << 4;
    pub const MCR_BITS: u8 = 0x1f;

    pub const LSR_READY: u8 = 1 << 0;
    pub const LSR_OVERRUN: u8 = 1 << 1;
    pub const LSR_IDLE: u8 = 0x60;

    pub const MSR_CTS: u8 = 1 << 4;
    pub const MSR_DSR: u8 = 1 << 5;
    pub const MSR_RI: u8 = 1 << 6;
    pub const MSR_DCD: u8 = 1 << 7;
    /// From a modem line's bit to the bit that records its change.
    pub const MSR_CHANGE_SHIFT: u32 = 4;
    pub const LOOPBACK_WIRES: [(u8, u8); 4] =
        [(MCR_RTS, MSR_CTS), (MCR_DTR, MSR_DSR), (MCR_OUT1, MSR_RI), (MCR_OUT2, MSR_DCD)];
}

/// The number of ports that a UART takes.
pub const PORTS: u16 = 8;

/// The transmitter is always idle, so a guest that reads the line status this often without sending
/// or receiving is waiting for input.
const POLLS: u8 = 4;

/// A serial port. Its interrupt is not gated by OUT2.
#[derive(Clone, Debug)]
pub struct Uart {
    /// Input that has not yet reached the receive FIFO.
    line: Deque<u8, { spec::FIFO_SIZE }>,
    /// The receive FIFO.
    received: Deque<u8, { spec::FIFO_SIZE }>,
    /// Reads of the LSR since the guest last wrote a register or read a byte.
    polls: u8,
    overrun: bool,
    /// The transmitter emptied, and the guest has not yet seen that in the IIR.
    thre_pending: bool,
    /// The interrupt line has been low since [`Self::take_edge`], if only for no time.
    has_fallen: bool,
    modem_changes: u8,
    divisor_low: u8,
    divisor_high: u8,
    ier: u8,
    fcr: u8,
    lcr: u8,
    mcr: u8,
    scratch: u8,
}

snapshot!(Uart {
    line,
    received,
    polls,
    overrun,
    thre_pending,
    has_fallen,
    modem_changes,
    divisor_low,
    divisor_high,
    ier,
    fcr,
    lcr,
    mcr,
    scratch
});

impl Default for Uart {
    /// At 115,200 baud, 8N1.
    fn default() -> Self {
        Self {
            line: Deque::new(),
            received: Deque::new(),
            polls: 0,
            overrun: false,
            thre_pending: false,
            has_fallen: false,
            modem_changes: 0,
            divisor_low: 1,
            divisor_high: 0,
            ier: 0,
            fcr: 0,
            lcr: spec::LCR_8N1,
            mcr: 0,
            scratch: 0,
        }
    }
}

impl Uart {
    /// Reads the register `offset` ports from the first.
    pub fn read(&mut self, offset: u16) -> u8 {
        match offset {
            spec::DATA if self.is_dlab_set() => self.divisor_low,
            spec::IER if self.is_dlab_set() => self.divisor_high,
            spec::DATA => {
                self.fill_receiver();
                self.polls = 0;
                self.has_fallen = true;
                self.received.pop_front().unwrap_or(0)
            }
            spec::IER => self.ier,
            spec::IIR => {
                self.fill_receiver();
                let cause = self.cause();
                self.thre_pending &= cause != spec::IIR_EMPTY;
                cause | if self.has_fifos() { spec::IIR_FIFOS } else { 0 }
            }
            spec::LCR => self.lcr,
            spec::MCR => self.mcr,
            spec::LSR => {
                self.polls = self.polls.saturating_add(1);
                self.fill_receiver();
                let ready = if self.received.is_empty() { 0 } else { spec::LSR_READY };
                let overrun = core::mem::take(&mut self.overrun);
                spec::LSR_IDLE | ready | if overrun { spec::LSR_OVERRUN } else { 0 }
            }
            spec::MSR => self.modem_lines() | core::mem::take(&mut self.modem_changes),
            spec::SCRATCH => self.scratch,
            _ => u8::MAX,
        }
    }

    /// Writes the register `offset` ports from the first, and returns the byte that this sends.
    #[must_use]
    pub fn write(&mut self, offset: u16, value: u8) -> Option<u8> {
        self.polls = 0;
        match offset {
            spec::DATA if self.is_dlab_set() => self.divisor_low = value,
            spec::IER if self.is_dlab_set() => self.divisor_high = value,
            spec::DATA => return self.transmit(value),
            spec::IER => {
                self.thre_pending |= value & !self.ier & spec::IER_EMPTY != 0;
                self.ier = value & spec::IER_BITS;
            }
            spec::FCR => {
                // The chip also clears when the FIFOs come on, which Linux does after it has
                // enabled the receive interrupt.
                let clear = spec::FCR_ENABLE | spec::FCR_CLEAR_RECEIVER;
                if value & clear == clear {
                    self.received.clear();
                }
                // The first transmitter interrupt after a change of mode is immediate.
                self.thre_pending |= (value ^ self.fcr) & spec::FCR_ENABLE != 0;
                self.fcr = if value & spec::FCR_ENABLE == 0 { 0 } else { value };
            }
            spec::LCR => self.lcr = value,
            spec::MCR => {
                let before = self.modem_lines();
                // On a PC, OUT2 connects the interrupt line, so setting it makes an edge.
                self.has_fallen |= value & !self.mcr & spec::MCR_OUT2 != 0;
                self.mcr = value & spec::MCR_BITS;
                // Of the ring indicator, only the trailing edge counts.
                let changed = (before ^ self.modem_lines()) & (before | !spec::MSR_RI);
                self.modem_changes |= changed >> spec::MSR_CHANGE_SHIFT;
            }
            spec::SCRATCH => self.scratch = value,
            _ => {}
        }
        None
    }

    /// Whether to [`receive`](Self::receive) now: there is room, and the guest has enabled the
    /// receive interrupt or is polling. Any read or write may change it.
    pub fn can_receive(&self) -> bool {
        self.is_listening() && !self.line.is_full()
    }

    /// Takes a byte of input. One that finds no room is an overrun.
    pub fn receive(&mut self, byte: u8) {
        self.overrun |= self.line.push_back(byte).is_err();
    }

    /// The level of the interrupt line. Any read, write or input may change it.
    pub fn interrupt(&self) -> bool {
        self.cause() != spec::IIR_NONE
    }

    /// Whether the line must be seen to fall before it takes the level of [`Self::interrupt`]. Ask
    /// after each access. It falls even while another cause is pending, as on a real line that
    /// one might have come a moment later.
    #[inline]
    pub fn take_edge(&mut self) -> bool {
        core::mem::take(&mut self.has_fallen)
    }

    fn transmit(&mut self, byte: u8) -> Option<u8> {
        (self.thre_pending, self.has_fallen) = (true, true);
        if !self.loops_back() {
            return Some(byte);
        }
        if !self.has_fifos() {
            // Without the FIFO a new byte replaces the old; with it, the new one is lost.
            self.overrun |= self.received.pop_back().is_some();
        }
        self.overrun |= self.received.push_back(byte).is_err();
        None
    }

    fn fill_receiver(&mut self) {
        let room = if self.has_fifos() { spec::FIFO_SIZE } else { 1 };
        while self.is_listening()
            && self.received.len() < room
            && let Some(byte) = self.line.pop_front()
        {
            self.overrun |= self.received.push_back(byte).is_err();
        }
    }

    /// The interrupt of highest priority (table IV). Input below the trigger level times out at
    /// once.
    fn cause(&self) -> u8 {
        let enabled = |source| self.ier & source != 0;
        let has_input = !self.received.is_empty() || !self.line.is_empty() && self.is_listening();
        if enabled(spec::IER_LINE) && self.overrun {
            spec::IIR_LINE
        } else if enabled(spec::IER_RECEIVED) && has_input {
            let level = spec::TRIGGER_LEVELS.get(usize::from(self.fcr >> spec::FCR_TRIGGER_SHIFT));
            let triggered = level.is_some_and(|&level| self.received.len() >= level);
            if triggered { spec::IIR_RECEIVED } else { spec::IIR_TIMEOUT }
        } else if enabled(spec::IER_EMPTY) && self.thre_pending {
            spec::IIR_EMPTY
        } else if enabled(spec::IER_MODEM) && self.modem_changes != 0 {
            spec::IIR_MODEM
        } else {
            spec::IIR_NONE
        }
    }

    fn modem_lines(&self) -> u8 {
        if !self.loops_back() {
            return spec::MSR_CTS | spec::MSR_DSR | spec::MSR_DCD;
        }
        let driven = spec::LOOPBACK_WIRES.into_iter().filter(|(output, _)| self.mcr & output != 0);
        driven.fold(0, |lines, (_, input)| lines | input)
    }

    fn is_listening(&self) -> bool {
        !self.loops_back() && (self.ier & spec::IER_RECEIVED != 0 || self.polls >= POLLS)
    }

    fn loops_back(&self) -> bool {
        self.mcr & spec::MCR_LOOPBACK != 0
    }

    fn has_fifos(&self) -> bool {
        self.fcr & spec::FCR_ENABLE != 0
    }

    fn is_dlab_set(&self) -> bool {
        self.lcr & spec::LCR_DIVISOR != 0
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use proptest::prelude::*;

    use super::*;

    fn write(uart: &mut Uart, writes: &[(u16, u8)]) {
        for &(offset, value) in writes {
            assert_eq!(uart.write(offset, value), None);
        }
    }

    fn drain(uart: &mut Uart) -> Vec<u8> {
        core::iter::from_fn(|| (uart.read(5) & 1 != 0).then(|| uart.read(0))).collect()
    }

    #[test]
    fn the_empty_interrupt_ends_when_seen_and_returns_with_each_byte() {
        let mut uart = Uart::default();
        write(&mut uart, &[(2, 0x01), (1, 0x02)]);
        assert_eq!([uart.read(2), uart.read(2)], [0xc2, 0xc1]);
        assert_eq!(uart.write(0, b'x'), Some(b'x'));
        assert!(uart.interrupt());
        write(&mut uart, &[(1, 0), (2, 0)]);
        assert_eq!([uart.read(2), uart.read(5), uart.read(6)], [0x01, 0x60, 0xb0]);
    }

    /// A UART on an edge-triggered line, whose controller latches each rise.
    #[derive(Default)]
    struct Wired {
        uart: Uart,
        input: Vec<u8>,
        output: Vec<u8>,
        level: bool,
        requested: bool,
    }

    impl Wired {
        fn settle(&mut self) {
            self.level &= !self.uart.take_edge() && self.uart.interrupt();
            while self.uart.can_receive() && !self.input.is_empty() {
                self.uart.receive(self.input.remove(0));
            }
            self.requested |= !self.level && self.uart.interrupt();
            self.level = self.uart.interrupt();
        }

        fn read(&mut self, offset: u16) -> u8 {
            let value = self.uart.read(offset);
            self.settle();
            value
        }

        fn write(&mut self, offset: u16, value: u8) {
            self.output.extend(self.uart.write(offset, value));
            self.settle();
        }

        /// Runs `handler` for each interrupt, until no more come.
        fn serve(&mut self, mut handler: impl FnMut(&mut Self)) {
            for _ in 0..1000 {
                if !core::mem::take(&mut self.requested) {
                    return;
                }
                handler(self);
            }
            panic!("the interrupts never end");
        }
    }

    #[test]
    fn a_driver_that_refills_without_reading_the_iir_sends_everything() {
        for (fcr, burst) in [(0x01, 16), (0x00, 1)] {
            let (mut port, mut text) = (Wired::default(), 0..160);
            port.write(2, fcr);
            port.write(1, 0x02);
            port.serve(|port| text.by_ref().take(burst).for_each(|byte| port.write(0, byte)));
            assert_eq!(port.output, Vec::from_iter(0..160));
        }
    }

    #[test]
    fn a_driver_that_echoes_one_byte_for_each_interrupt_gets_them_all() {
        for (fcr, ier) in [(0x00, 0x01), (0x01, 0x01), (0xc1, 0x01), (0x00, 0x03), (0x81, 0x03)] {
            let mut port = Wired { input: Vec::from_iter(0..160), ..Wired::default() };
            let mut received = Vec::new();
            port.write(2, fcr);
            port.write(1, ier);
            port.serve(|port| {
                if port.read(5) & 1 != 0 {
                    received.push(port.read(0));
                    if ier & 0x02 != 0 {
                        port.write(0, b'*');
                    }
                }
            });
            assert_eq!(received, Vec::from_iter(0..160), "FCR {fcr:#x}, IER {ier:#x}");
        }
    }

    #[test]
    fn setting_out2_or_changing_the_fifo_mode_interrupts_and_other_accesses_do_not() {
        let mut port = Wired::default();
        port.write(1, 0x02);
        let mut interrupts = |access: fn(&mut Wired)| {
            port.requested = false;
            access(&mut port);
            port.requested
        };
        assert!(interrupts(|port| port.write(4, 0x08)));
        assert!(!interrupts(|port| [(4, 0x0b), (7, 1)].iter().for_each(|w| port.write(w.0, w.1))));
        assert!(!interrupts(|port| (1..8).for_each(|offset| _ = port.read(offset))));
        assert!(interrupts(|port| port.write(2, 0x01)));
    }

    #[test]
    fn input_outranks_output_and_times_out_below_the_trigger() {
        let mut uart = Uart::default();
        write(&mut uart, &[(2, 0x41), (1, 0x03)]);
        b"abcd".iter().for_each(|&byte| uart.receive(byte));
        assert_eq!([uart.read(2), uart.read(0), uart.read(2)], [0xc4, b'a', 0xcc]);
        assert_eq!(drain(&mut uart), b"bcd");
        assert_eq!([uart.read(2), uart.read(2)], [0xc2, 0xc1]);
    }

    #[test]
    fn input_survives_a_drivers_probe_and_start_up() {
        let typed = b"typed long before the driver was ready";
        let (mut uart, mut input) = (Uart::default(), typed.iter());
        let mut offer = |uart: &mut Uart| {
            while uart.can_receive()
                && let Some(&byte) = input.next()
            {
                uart.receive(byte);
            }
        };
        let clear = [(2, Some(0x01)), (2, Some(0x07)), (2, Some(0))];
        let discard = [(5, None), (0, None), (2, None), (6, None), (5, None), (5, None)];
        let probe = [(1, Some(0x0f)), (1, None), (1, Some(0))];
        let listen = [(1, Some(0x05)), (2, Some(0x01)), (2, Some(0x81))];
        for (offset, value) in [&probe[..], &clear, &discard, &clear, &discard, &listen].concat() {
            match value {
                Some(value) => write(&mut uart, &[(offset, value)]),
                None => _ = uart.read(offset),
            }
            offer(&mut uart);
        }
        let mut received = Vec::new();
        while uart.interrupt() {
            received.extend(drain(&mut uart));
            offer(&mut uart);
        }
        assert_eq!(received, typed);
    }

    #[test]
    fn polling_for_input_listens_and_polling_to_send_does_not() {
        let mut uart = Uart::default();
        for _ in 0..100 {
            uart.read(5);
            assert!(!uart.can_receive());
            assert_eq!(uart.write(0, b'.'), Some(b'.'));
        }
        assert!((0..10).any(|_| uart.read(5) & 1 == 0 && uart.can_receive()));
        uart.receive(b'y');
        assert_eq!((uart.interrupt(), drain(&mut uart)), (false, b"y".into()));
    }

    #[test]
    fn loopback_keeps_bytes_inside_and_can_overrun() {
        let mut uart = Uart::default();
        write(&mut uart, &[(2, 0x01), (1, 0x05), (4, 0x10)]);
        assert!(!uart.can_receive());
        (0..17).for_each(|byte| write(&mut uart, &[(0, byte)]));
        assert_eq!([uart.read(2), uart.read(5), uart.read(5)], [0xc6, 0x63, 0x61]);
        assert_eq!(drain(&mut uart), Vec::from_iter(0..16));
        write(&mut uart, &[(0, 1), (2, 0x03)]);
        assert_eq!(drain(&mut uart), []);
    }

    #[test]
    fn modem_changes_interrupt_until_read() {
        let mut uart = Uart::default();
        write(&mut uart, &[(1, 0x08), (4, 0x1e)]);
        assert_eq!([uart.read(2), uart.read(6), uart.read(2)], [0x00, 0xd2, 0x01]);
        write(&mut uart, &[(4, 0x1a)]);
        assert_eq!(uart.read(6), 0x94);
    }

    struct Unwired;

    impl vm_superio::Trigger for Unwired {
        type E = ();

        fn trigger(&self) -> Result<(), ()> {
            Ok(())
        }
    }

    proptest! {
        /// The oracle has no FIFO control, overruns, modem changes or interrupt priorities.
        #[test]
        fn registers_and_output_agree_with_vm_superio(
            steps in prop::collection::vec(
                (prop::sample::select(&[0, 1, 3, 4, 7][..]), any::<u8>()),
                0..200,
            ),
        ) {
            let (mut uart, mut sent) = (Uart::default(), Vec::new());
            let mut oracle = vm_superio::Serial::new(Unwired, Vec::new());
            for (offset, value) in [(3, 0x80), (0, 1), (4, 0)].into_iter().chain(steps) {
                let value = if offset == 4 { value & 0x1f } else { value };
                sent.extend(uart.write(offset.into(), value));
                oracle.write(offset, value).unwrap();
                for register in [5, offset] {
                    prop_assert_eq!(uart.read(register.into()), oracle.read(register));
                }
                prop_assert_eq!(uart.read(6) & 0xf0, oracle.read(6));
            }
            prop_assert_eq!(&sent, oracle.writer());
        }
    }
}
