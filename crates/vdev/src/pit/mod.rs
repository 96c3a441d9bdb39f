//! The 8254 interval timer (Intel 8254 data sheet), and port 0x61, which gates its channel 2.

mod channel;
mod spec;

use hardtack_types::Instant;
use hardtack_types::snapshot;

use self::channel::Channel;
use self::spec::{CLOCK, control, port_b, read_back};
use crate::timing::Backlog;

/// The state of channel 0's interrupt line: what would become of a tick now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Line {
    /// It would be delivered.
    Ready,
    /// It would merge with the last, which the guest has yet to take. The tick stays in the
    /// backlog, to be reinjected.
    Busy,
    /// The line is masked, so the tick is dropped.
    Masked,
}

/// The three channels. None counts until the guest starts it.
#[derive(Clone, Debug)]
pub struct Pit {
    channels: [Channel; 3],
    port_b: u8,
    /// The clock that the channels have been run to.
    clock: u64,
    /// Channel 0's edges since the last `advance`.
    edges: u64,
    backlog: Backlog,
}

snapshot!(Pit { channels, port_b, clock, edges, backlog });

impl Default for Pit {
    fn default() -> Self {
        Self {
            channels: [true, true, false].map(|gate| Channel::new(control::BOTH_BYTES, gate)),
            port_b: 0,
            clock: 0,
            edges: 0,
            backlog: Backlog::default(),
        }
    }
}

impl Pit {
    /// Whether `port` is one of the timer's.
    pub const fn claims(port: u16) -> bool {
        matches!(port, spec::CHANNEL_0..=spec::CONTROL | spec::PORT_B)
    }

    /// Reads a port.
    pub fn read(&mut self, port: u16, now: Instant) -> u8 {
        self.run(now);
        if port != spec::PORT_B {
            return self.channel_at(port).map_or(u8::MAX, Channel::read);
        }
        let [.., speaker] = &self.channels;
        let output = if speaker.output() { port_b::OUTPUT } else { 0 };
        let refreshing = self.clock / port_b::REFRESH_CLOCKS % 2 == 1;
        self.port_b | output | if refreshing { port_b::REFRESH } else { 0 }
    }

    /// Writes a port.
    pub fn write(&mut self, port: u16, value: u8, now: Instant) {
        self.run(now);
        match port {
            spec::CONTROL => self.write_control(value),
            spec::PORT_B => {
                let [.., speaker] = &mut self.channels;
                speaker.set_gate(value & port_b::GATE != 0);
                self.port_b = value & port_b::WRITABLE;
            }
            _ if let Some(channel) = self.channel_at(port) => channel.write(value),
            _ => {}
        }
    }

    /// When channel 0 next interrupts, if its line is not masked.
    pub fn deadline(&self) -> Instant {
        let [timer, ..] = &self.channels;
        let clocks = if self.edges == 0 { timer.clocks_to_edge() } else { Some(0) };
        let next = clocks.map(|clocks| CLOCK.instant(self.clock.saturating_add(clocks)));
        self.backlog.deadline(next.unwrap_or(Instant::NEVER))
    }

    /// Says whether to pulse the timer's line. `line` is its state since the last call, so call
    /// this before the mask changes too.
    pub fn advance(&mut self, line: Line, now: Instant) -> bool {
        self.run(now);
        let edges = core::mem::take(&mut self.edges);
        let [timer, ..] = &self.channels;
        match timer.period() {
            Some(clocks) if line != Line::Masked => self.backlog.reinject(
                edges,
                CLOCK.instant(clocks).as_nanos(),
                line == Line::Ready,
                now,
            ),
            _ => edges != 0,
        }
    }

    fn run(&mut self, now: Instant) {
        let clock = CLOCK.cycles(now).max(self.clock);
        let clocks = clock.wrapping_sub(core::mem::replace(&mut self.clock, clock));
        let [edges, ..] = self.channels.each_mut().map(|channel| channel.run(clocks));
        self.edges = self.edges.saturating_add(edges);
    }

    fn channel_at(&mut self, port: u16) -> Option<&mut Channel> {
        self.channels.get_mut(usize::from(port.checked_sub(spec::CHANNEL_0)?))
    }

    fn write_control(&mut self, word: u8) {
        let index = usize::from(word >> control::CHANNEL_SHIFT);
        match self.channels.get_mut(index) {
            Some(channel) if word & control::ACCESS == control::LATCH => channel.latch_count(),
            Some(channel) => {
                channel.program(word);
                if index == 0 {
                    (self.edges, self.backlog) = (0, Backlog::default());
                }
            }
            None => self.read_back(word),
        }
    }

    fn read_back(&mut self, word: u8) {
        for (channel, selected) in self.channels.iter_mut().zip(read_back::CHANNELS) {
            if word & (selected | read_back::NO_COUNT) == selected {
                channel.latch_count();
            }
            if word & (selected | read_back::NO_STATUS) == selected {
                channel.latch_status();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::string::String;
    use std::vec::Vec;

    use super::*;
    use crate::timing::tests::micros;

    fn at(clock: u64) -> Instant {
        CLOCK.instant(clock)
    }

    /// A timer that had this control word and a two-byte count at time zero.
    fn started(word: u8, count: u16) -> Pit {
        let mut pit = Pit::default();
        pit.write(0x43, word, at(0));
        load(&mut pit, 0x40 + u16::from(word >> 6), count, 0);
        pit
    }

    fn load(pit: &mut Pit, port: u16, count: u16, clock: u64) {
        count.to_le_bytes().into_iter().for_each(|byte| pit.write(port, byte, at(clock)));
    }

    fn count(pit: &mut Pit, port: u16, clock: u64) -> u16 {
        u16::from_le_bytes([(); 2].map(|()| pit.read(port, at(clock))))
    }

    /// Channel 2's output at each clock.
    fn wave(pit: &mut Pit, clocks: core::ops::Range<u64>) -> String {
        clocks.map(|clock| if pit.read(0x61, at(clock)) & 0x20 == 0 { '_' } else { '#' }).collect()
    }

    fn ticks(pit: &mut Pit, from: Instant, until: Instant) -> Vec<Instant> {
        let mut times = Vec::new();
        while pit.deadline() <= until {
            let now = pit.deadline().max(from);
            assert!(pit.advance(Line::Ready, now), "woken for nothing at {now:?}");
            times.push(now);
        }
        times
    }

    #[test]
    fn each_mode_has_its_waveform_and_its_use_of_the_gate() {
        // The gate is high for clocks 2 to 13 and from 16 on.
        for (mode, expected) in [
            (0, "__ _____####### ## #######"),
            (1, "## _____####### ## _____##"),
            (2, "## ####_####_## ## ####_##"),
            (3, "## ###__###__## ## ###__##"),
            (4, "## #####_###### ## #######"),
            (5, "## #####_###### ## #####_#"),
        ] {
            let mut pit = started(0xb0 | mode << 1, 5);
            let waves = [(0, 0..2), (1, 2..14), (0, 14..16), (1, 16..23)].map(|(gate, clocks)| {
                pit.write(0x61, gate, at(clocks.start));
                wave(&mut pit, clocks)
            });
            assert_eq!(waves.join(" "), expected, "mode {mode}");
        }
    }

    #[test]
    fn one_shots_interrupt_once_per_count() {
        for (word, clocks) in [(0x30, 1000), (0x38, 1001)] {
            let mut pit = started(word, 1000);
            assert_eq!(ticks(&mut pit, at(0), at(200_000)), [at(clocks)]);
            load(&mut pit, 0x40, 1000, 200_000);
            assert_eq!(ticks(&mut pit, at(0), at(400_000)), [at(200_000 + clocks)]);
        }
    }

    #[test]
    fn a_control_word_stops_the_count() {
        let mut pit = started(0x34, 1000);
        pit.write(0x43, 0x30, at(5500));
        assert_eq!(pit.deadline(), Instant::NEVER);
        assert_eq!(Pit::default().deadline(), Instant::NEVER);
    }

    #[test]
    fn a_new_period_waits_for_the_old_one_or_its_half() {
        for (word, first) in [(0x34, 1000), (0x36, 500 + 200)] {
            let mut pit = started(word, 1000);
            load(&mut pit, 0x40, 400, 100);
            assert_eq!(ticks(&mut pit, at(0), at(first + 400)), [at(first), at(first + 400)]);
        }
    }

    #[test]
    fn counts_read_as_their_mode_and_base_say() {
        assert_eq!(count(&mut started(0x30, 0), 0x40, 1), 0xffff);
        assert_eq!(count(&mut started(0x30, 10), 0x40, 12), 0xfffe);
        assert_eq!(count(&mut started(0x34, 100), 0x40, 230), 70);
        assert_eq!(count(&mut started(0x36, 100), 0x40, 60), 80);
        assert_eq!(count(&mut started(0x31, 0x1200), 0x40, 1), 0x1199);
        assert_eq!(count(&mut started(0x31, 0x0010), 0x40, 12), 0x9998);

        let mut pit = Pit::default();
        pit.write(0x43, 0x24, at(0));
        pit.write(0x40, 0x12, at(0));
        assert_eq!(count(&mut pit, 0x40, 1), 0x1111, "the high byte, twice");
    }

    #[test]
    fn latches_hold_until_read() {
        let mut pit = started(0x34, 0x1000);
        pit.write(0x43, 0x00, at(1));
        pit.write(0x43, 0xc2, at(500));
        assert_eq!(pit.read(0x40, at(600)), 0xb4);
        assert_eq!(count(&mut pit, 0x40, 700), 0x0fff);
        assert_eq!(count(&mut pit, 0x40, 0x800), 0x0800);
        load(&mut pit, 0x40, 5, 0x800);
        pit.write(0x43, 0xe2, at(0x800));
        assert_eq!(pit.read(0x40, at(0x800)), 0xf4, "a count that is not yet loaded");
    }

    #[test]
    fn missed_ticks_are_paid_at_twice_the_rate_up_to_a_second() {
        for (stall, lost) in [(500, 0), (4000, 4000 - 1001)] {
            let times = ticks(&mut started(0x34, 1193), at(stall * 1193), at(10_000 * 1193));
            assert_eq!(times.len(), 10_000 - lost);
            assert!(times.windows(2).all(|pair| pair[1].since(pair[0]).as_micros() >= 499));
        }
    }

    #[test]
    fn a_busy_line_is_owed_its_ticks_and_a_masked_one_is_not() {
        for (line, left) in [(Line::Busy, 100), (Line::Masked, 90)] {
            let mut pit = started(0x34, 1000);
            assert_eq!(pit.advance(line, at(10_000)), line == Line::Masked);
            assert_eq!(ticks(&mut pit, at(0), at(100_000)).len(), left);
        }
    }

    #[test]
    fn no_period_is_shorter_than_the_bound() {
        assert_eq!(ticks(&mut started(0x34, 2), micros(50), micros(10_000)).len(), 100);
    }
}
