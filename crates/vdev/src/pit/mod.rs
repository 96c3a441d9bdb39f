//! The 8254 interval timer (Intel 8254 data sheet), and port 0x61, which gates its channel 2.

mod channel;
mod spec;

use hardtack_types::Instant;

use self::channel::Channel;
use self::spec::{CLOCK, control, port_b, read_back};
use crate::timing::Backlog;

/// What would become of an interrupt from channel 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Line {
    /// It would be delivered.
    Ready,
    /// It would merge with the last, which the guest has yet to take. The tick stays owed.
    Busy,
    /// The guest does not want it, so it is not owed.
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

    /// Says whether to pulse the timer's line. `line` is its state since the last call, so call this
    /// before the mask changes too.
    pub fn advance(&mut self, line: Line, now: Instant) -> bool {
        self.run(now);
        let edges = core::mem::take(&mut self.edges);
        let [timer, ..] = &self.channels;
        match timer.period() {
            Some(clocks) if line != Line::Masked => {
                self.backlog.pay(edges, CLOCK.instant(clocks).as_nanos(), line == Line::Ready, now)
            }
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
