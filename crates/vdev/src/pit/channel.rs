//! One counter of the 8254. It counts input clocks, and knows nothing of real time.

use core::num::NonZeroU64;

use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::{low8, low16};

use super::spec::{control, status};
use crate::bcd;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    TerminalCount,
    OneShot,
    RateGenerator,
    SquareWave,
    SoftwareStrobe,
    HardwareStrobe,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Channel {
    /// The last control word's access, mode and BCD fields.
    control: u8,
    gate: bool,
    /// The count last written since the control word.
    written: Option<NonZeroU64>,
    /// The count being counted down, and how far that has got.
    loaded: Option<NonZeroU64>,
    elapsed: u64,
    null_count: bool,
    first_byte: Option<u8>,
    reads_second_byte: bool,
    latched_count: Option<u16>,
    latched_status: Option<u8>,
}

impl Snapshot for Channel {
    fn visit(&mut self, archive: &mut Archive) {
        let Self {
            control,
            gate,
            written,
            loaded,
            elapsed,
            null_count,
            first_byte,
            reads_second_byte,
            latched_count,
            latched_status,
        } = self;
        [written, loaded].into_iter().for_each(|count| archive.option(count, || NonZeroU64::MIN));
        [gate, null_count, reads_second_byte].into_iter().for_each(|flag| flag.visit(archive));
        [first_byte, latched_status].into_iter().for_each(|byte| byte.visit(archive));
        control.visit(archive);
        elapsed.visit(archive);
        latched_count.visit(archive);
    }
}

impl Channel {
    /// A channel that has had this control word and waits for a count.
    pub fn new(word: u8, gate: bool) -> Self {
        let control = word & (control::ACCESS | control::MODE | control::BCD);
        Self { control, gate, null_count: true, ..Self::default() }
    }

    pub fn program(&mut self, word: u8) {
        *self = Self::new(word, self.gate);
    }

    /// Lets `clocks` pass, and counts the output's rising edges.
    pub fn run(&mut self, mut clocks: u64) -> u64 {
        let Some(mut count) = self.counting() else { return 0 };
        if !self.is_periodic() {
            let rises = self.clocks_to_edge().is_some_and(|left| left <= clocks);
            self.elapsed = self.elapsed.saturating_add(clocks);
            return rises.into();
        }
        if let Some((left, new, position)) = self.reload()
            && let Some(rest) = clocks.checked_sub(left)
        {
            self.load();
            (count, self.elapsed, clocks) = (new, position, rest);
        }
        let total = self.elapsed.saturating_add(clocks);
        self.elapsed = total % count;
        total / count
    }

    /// Clocks until the output next rises.
    pub fn clocks_to_edge(&self) -> Option<u64> {
        let count = self.counting()?.get();
        if let Some((left, new, position)) = self.reload() {
            return Some(left.saturating_add(new.get().saturating_sub(position)));
        }
        let strobe = matches!(self.mode(), Mode::SoftwareStrobe | Mode::HardwareStrobe);
        count.saturating_add(strobe.into()).checked_sub(self.elapsed).filter(|&left| left != 0)
    }

    /// The clocks in a period, if the channel repeats.
    pub fn period(&self) -> Option<u64> {
        self.counting().filter(|_| self.is_periodic()).map(NonZeroU64::get)
    }

    /// A periodic mode loads a new count at the end of its period, or of a square wave's high half.
    /// Returns the clocks until then, the new count, and the position in its period that it starts
    /// from.
    fn reload(&self) -> Option<(u64, NonZeroU64, u64)> {
        let new = self.written.filter(|_| self.null_count && self.is_periodic())?;
        let old = self.loaded?;
        let (end, position) = if self.mode() == Mode::SquareWave && self.elapsed < high_half(old) {
            (high_half(old), high_half(new))
        } else {
            (old.get(), new.get())
        };
        Some((end.saturating_sub(self.elapsed), new, position))
    }

    pub fn output(&self) -> bool {
        let Some(count) = self.loaded else { return self.mode() != Mode::TerminalCount };
        match self.mode() {
            Mode::TerminalCount | Mode::OneShot => self.elapsed >= count.get(),
            Mode::RateGenerator => !self.gate || self.elapsed.saturating_add(1) != count.get(),
            Mode::SquareWave => !self.gate || self.elapsed < high_half(count),
            Mode::SoftwareStrobe | Mode::HardwareStrobe => self.elapsed != count.get(),
        }
    }

    pub fn set_gate(&mut self, high: bool) {
        if high && !self.gate && (self.is_periodic() || self.is_triggered()) {
            self.load();
        }
        self.gate = high;
    }

    pub fn write(&mut self, byte: u8) {
        let (low, high) = match (self.control & control::ACCESS, self.first_byte.take()) {
            (control::LOW_BYTE, _) => (byte, 0),
            (control::HIGH_BYTE, _) => (0, byte),
            (_, Some(low)) => (low, byte),
            (_, None) => {
                self.first_byte = Some(byte);
                if self.mode() == Mode::TerminalCount {
                    self.loaded = None;
                }
                return;
            }
        };
        let count = if self.is_bcd() {
            let pair = |digits| u64::from(bcd::decode(digits).unwrap_or(99));
            pair(high).wrapping_mul(100).wrapping_add(pair(low))
        } else {
            u16::from_le_bytes([low, high]).into()
        };
        self.written = Some(NonZeroU64::new(count).unwrap_or(self.modulus()));
        self.null_count = true;
        if !self.is_triggered() && self.reload().is_none() {
            self.load();
        }
    }

    pub fn read(&mut self) -> u8 {
        if let Some(status) = self.latched_status.take() {
            return status;
        }
        let latched = self.latched_count.take();
        let [low, high] = latched.unwrap_or_else(|| self.count()).to_le_bytes();
        match self.control & control::ACCESS {
            control::LOW_BYTE => low,
            control::HIGH_BYTE => high,
            _ if core::mem::take(&mut self.reads_second_byte) => high,
            _ => {
                (self.reads_second_byte, self.latched_count) = (true, latched);
                low
            }
        }
    }

    /// A latch holds until it is read: a second command changes nothing.
    pub fn latch_count(&mut self) {
        self.latched_count = self.latched_count.or(Some(self.count()));
    }

    pub fn latch_status(&mut self) {
        let output = if self.output() { status::OUTPUT } else { 0 };
        let null_count = if self.null_count { status::NULL_COUNT } else { 0 };
        self.latched_status.get_or_insert(output | null_count | self.control);
    }

    /// The counting element, as the guest reads it. Past zero it wraps.
    fn count(&self) -> u16 {
        let Some(count) = self.loaded else { return 0 };
        let modulus = self.modulus();
        let (from, steps) = if self.mode() == Mode::SquareWave {
            let in_half = self.elapsed.checked_sub(high_half(count)).unwrap_or(self.elapsed);
            (count.get() & !1, in_half.wrapping_mul(2))
        } else {
            (count.get(), self.elapsed % modulus)
        };
        let value = from.wrapping_add(modulus.get()).wrapping_sub(steps) % modulus;
        if self.is_bcd() {
            u16::from_le_bytes([value % 100, value / 100].map(|pair| bcd::encode(low8(pair))))
        } else {
            low16(value)
        }
    }

    fn load(&mut self) {
        (self.loaded, self.elapsed) = (self.written, 0);
        self.null_count = self.written.is_none();
    }

    /// The loaded count, unless the gate holds it.
    fn counting(&self) -> Option<NonZeroU64> {
        self.loaded.filter(|_| self.gate || self.is_triggered())
    }

    fn mode(&self) -> Mode {
        match (self.control & control::MODE) >> 1 {
            0 => Mode::TerminalCount,
            1 => Mode::OneShot,
            2 | 6 => Mode::RateGenerator,
            3 | 7 => Mode::SquareWave,
            4 => Mode::SoftwareStrobe,
            _ => Mode::HardwareStrobe,
        }
    }

    fn is_periodic(&self) -> bool {
        matches!(self.mode(), Mode::RateGenerator | Mode::SquareWave)
    }

    /// Whether only the gate's rising edge starts a count.
    fn is_triggered(&self) -> bool {
        matches!(self.mode(), Mode::OneShot | Mode::HardwareStrobe)
    }

    fn is_bcd(&self) -> bool {
        self.control & control::BCD != 0
    }

    /// One more than the largest count, and what a count of zero stands for.
    fn modulus(&self) -> NonZeroU64 {
        NonZeroU64::MIN.saturating_add(if self.is_bcd() { 9999 } else { u16::MAX.into() })
    }
}

/// The clocks for which a square wave is high.
fn high_half(count: NonZeroU64) -> u64 {
    count.get().div_ceil(2)
}
