//! Sends typed bytes to the selected guest, and picks out the chords: Ctrl-] and a command key.

use core::mem;
use core::time::Duration;

use hardtack_types::Instant;

use crate::spec::control::GS;
use crate::{Channels, Slot, Terminal};

/// The most keys read in one poll.
const BATCH: usize = 256;
/// How soon a full input ring is tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(1);
/// How long an input ring may stay full before keys are dropped, so that a chord behind them gets
/// through.
const INPUT_TIMEOUT: Duration = Duration::from_secs(2);

pub const HELP: &str = "Ctrl-] then: 1-9 pick a guest, n next, p previous, f full screen, \
                        s status, ? this list, Ctrl-] send one";

#[derive(Clone, Copy)]
pub enum Chord {
    Pick(usize),
    FullScreen,
    Status,
    Help,
}

#[derive(Default)]
pub struct Keyboard {
    pub guest: usize,
    /// A chord that has not been run yet. No key is read until it has.
    pub chord: Option<Chord>,
    in_chord: bool,
    /// A key that the guest had no room for.
    held: Option<u8>,
    /// Since when the guest's input ring has been full.
    full_since: Option<Instant>,
}

impl Keyboard {
    pub fn pick(&mut self, guest: usize) {
        (self.guest, self.full_since) = (guest, None);
    }

    /// Returns when to call again, even if no key comes.
    pub fn poll(
        &mut self,
        now: Instant,
        slots: &mut [Slot],
        channels: &mut impl Channels,
        terminal: &mut impl Terminal,
    ) -> Instant {
        for _ in 0..BATCH {
            if self.chord.is_some() {
                break;
            }
            if let Some(key) = self.held.take() {
                if !self.deliver(now, key, slots, channels) {
                    self.held = Some(key);
                    return now.after(RETRY_INTERVAL);
                }
                continue;
            }
            let Some(key) = terminal.read() else { return Instant::NEVER };
            match (mem::take(&mut self.in_chord), key) {
                (false, GS) => self.in_chord = true,
                (false, _) | (true, GS) => self.held = Some(key),
                (true, _) => self.chord = Some(self.decode(key, slots.len())),
            }
        }
        now
    }

    /// Returns whether the key was delivered or dropped, and so need not be retried.
    fn deliver(
        &mut self,
        now: Instant,
        key: u8,
        slots: &mut [Slot],
        channels: &mut impl Channels,
    ) -> bool {
        let Some(slot) = slots.get_mut(self.guest) else { return true };
        if channels.input(self.guest, key) {
            self.full_since = None;
            slot.urgent = true;
            slot.detector.key();
        } else if now.since(*self.full_since.get_or_insert(now)) >= INPUT_TIMEOUT {
            slot.lost_input.total = slot.lost_input.total.saturating_add(1);
        } else {
            return false;
        }
        true
    }

    fn decode(&self, key: u8, guests: usize) -> Chord {
        let guest = match key {
            b'f' => return Chord::FullScreen,
            b's' => return Chord::Status,
            b'1'..=b'9' => Some(key.wrapping_sub(b'1').into()),
            b'n' => self.guest.saturating_add(1).checked_rem(guests),
            b'p' => self.guest.checked_sub(1).or(guests.checked_sub(1)),
            _ => None,
        };
        guest.filter(|&guest| guest < guests).map_or(Chord::Help, Chord::Pick)
    }
}
