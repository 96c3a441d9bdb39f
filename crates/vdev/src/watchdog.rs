//! The watchdog timer of Intel's 6300ESB, as a PCI function. Its registers are those that Linux's
//! `i6300esb` driver uses.

use hardtack_manifest::layout::slot;
use hardtack_types::snapshot;
use hardtack_types::{GuestPhysAddr, Instant, Width, low32, pci};

use crate::pci::{ByteLanes, Header, Identity};
use crate::timing::later;

mod spec {
    pub const VENDOR: u16 = 0x8086;
    pub const DEVICE: u16 = 0x25ab;
    pub const BAR_SIZE: u64 = 16;

    /// In configuration space.
    pub const CONFIG: u8 = 0x60;
    pub const FIRST_STAGE_INTERRUPT: u32 = 0b11;
    pub const FAST: u32 = 1 << 2;
    pub const NO_RESET: u32 = 1 << 5;
    pub const CONTROL: u8 = 0x68;
    pub const LOCKED: u32 = 1 << 0;
    pub const ENABLED: u32 = 1 << 1;
    pub const FREE_RUNNING: u32 = 1 << 2;

    /// In the BAR. Each write must follow the two keys, written to [`RELOAD`].
    pub const FIRST_STAGE: u64 = 0x0;
    pub const SECOND_STAGE: u64 = 0x4;
    pub const RELOAD: u64 = 0xc;
    pub const KEYS: [u32; 2] = [0x80, 0x86];
    pub const LONGEST_STAGE: u32 = 0xf_ffff;
    pub const RESTART: u32 = 1 << 8;
    pub const TIMED_OUT: u32 = 1 << 9;

    /// The PCI clock's 30 ns, divided by 2^15 or 2^5.
    pub const SLOW_TICK: u64 = 30 << 15;
    pub const FAST_TICK: u64 = 30 << 5;
}

/// The watchdog counts down two stages and then resets the guest. The first stage ends with no
/// interrupt.
#[derive(Clone, Debug)]
pub struct Watchdog {
    header: Header<{ spec::BAR_SIZE }>,
    config: u32,
    control: u32,
    stages: [u32; 2],
    /// How many writes of the unlock sequence have just been made.
    keys: usize,
    expires: Instant,
    /// The watchdog ended the guest's last boot.
    timed_out: bool,
}

snapshot!(Watchdog { header, config, control, stages, keys, expires, timed_out });

impl Watchdog {
    /// The watchdog at power-on. `timed_out` is whether it ended the last boot.
    pub fn new(timed_out: bool) -> Self {
        let (vendor, device, class) = (spec::VENDOR, spec::DEVICE, pci::CLASS_SYSTEM_OTHER);
        Self {
            header: Header::new(Identity { vendor, device, class, revision: 0 }, slot::WATCHDOG),
            config: 0,
            control: 0,
            stages: [spec::LONGEST_STAGE; 2],
            keys: 0,
            expires: Instant::NEVER,
            timed_out,
        }
    }

    /// Leaves out a `pause` in which its guest could not run. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn postpone(&mut self, pause: core::time::Duration) {
        self.expires = self.expires.after(pause);
    }

    /// When the watchdog resets the guest, unless it is reloaded first.
    pub fn deadline(&self) -> Instant {
        let armed = self.control & (spec::ENABLED | spec::FREE_RUNNING) == spec::ENABLED
            && self.config & spec::NO_RESET == 0;
        if armed { self.expires } else { Instant::NEVER }
    }

    /// Where `at` is in its BAR.
    pub fn offset_of(&self, at: GuestPhysAddr) -> Option<u64> {
        at.0.checked_sub(self.header.window()?.start).filter(|&offset| offset < spec::BAR_SIZE)
    }

    /// The addresses that its BAR decodes. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn window(&self) -> Option<core::ops::Range<u64>> {
        self.header.window()
    }

    fn dword(&self, dword: u8) -> u32 {
        match dword {
            spec::CONFIG => self.config,
            spec::CONTROL => self.control,
            _ => self.header.read(dword, false),
        }
    }

    /// Reads a configuration register.
    pub fn read_config(&self, register: u16, width: Width) -> u64 {
        ByteLanes::new(register, width)
            .map_or(width.mask(), |lanes| lanes.extract(self.dword(lanes.dword)))
    }

    /// Writes a configuration register.
    pub fn write_config(&mut self, register: u16, width: Width, value: u64, now: Instant) {
        let Some(lanes) = ByteLanes::new(register, width) else { return };
        let value = lanes.merge(self.dword(lanes.dword), value);
        match lanes.dword {
            spec::CONFIG => {
                self.config = value & (spec::FIRST_STAGE_INTERRUPT | spec::FAST | spec::NO_RESET);
            }
            spec::CONTROL if self.control & spec::LOCKED != 0 => {}
            spec::CONTROL => {
                if self.control & spec::ENABLED == 0 {
                    self.restart(now);
                }
                self.control = value & (spec::LOCKED | spec::ENABLED | spec::FREE_RUNNING);
            }
            dword => self.header.write(dword, value),
        }
    }

    /// Reads at `offset` in its BAR.
    pub fn read_bar(&self, offset: u64) -> u64 {
        u64::from(match offset {
            spec::FIRST_STAGE => self.stages[0],
            spec::SECOND_STAGE => self.stages[1],
            spec::RELOAD if self.timed_out => spec::TIMED_OUT,
            _ => 0,
        })
    }

    /// Writes at `offset` in its BAR.
    pub fn write_bar(&mut self, offset: u64, width: Width, value: u64, now: Instant) {
        let (value, keys) = (low32(value & width.mask()), core::mem::take(&mut self.keys));
        match offset {
            spec::RELOAD if value == spec::KEYS[0] => self.keys = 1,
            spec::RELOAD if value == spec::KEYS[1] && keys == 1 => self.keys = 2,
            _ if keys != spec::KEYS.len() => {}
            spec::FIRST_STAGE => self.stages[0] = value & spec::LONGEST_STAGE,
            spec::SECOND_STAGE => self.stages[1] = value & spec::LONGEST_STAGE,
            spec::RELOAD => {
                self.timed_out &= value & spec::TIMED_OUT == 0;
                if value & spec::RESTART != 0 {
                    self.restart(now);
                }
            }
            _ => {}
        }
    }

    fn restart(&mut self, now: Instant) {
        let tick = if self.config & spec::FAST != 0 { spec::FAST_TICK } else { spec::SLOW_TICK };
        let ticks: u64 = self.stages.into_iter().map(u64::from).sum();
        self.expires = later(now, ticks.saturating_mul(tick));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timing::SECOND;

    fn at(seconds: u64) -> Instant {
        Instant::from_nanos(seconds * SECOND)
    }

    fn unlocked(dog: &mut Watchdog, offset: u64, value: u64, now: Instant) {
        for (offset, value) in [(0xc, 0x80), (0xc, 0x86), (offset, value)] {
            dog.write_bar(offset, Width::Dword, value, now);
        }
    }

    /// Started at second 10, as Linux does for a time-out of 30 s.
    fn started(control: u64) -> Watchdog {
        let mut dog = Watchdog::new(false);
        dog.write_config(0x60, Width::Word, 3, at(0));
        [0, 4].into_iter().for_each(|stage| unlocked(&mut dog, stage, 30 << 9, at(0)));
        assert_eq!(dog.deadline(), Instant::NEVER);
        dog.write_config(0x68, Width::Byte, control, at(10));
        dog
    }

    #[test]
    fn it_runs_out_a_time_out_after_it_was_last_fed() {
        let mut dog = started(2);
        assert!((at(40)..at(41)).contains(&dog.deadline()));
        unlocked(&mut dog, 0xc, 0x100, at(25));
        assert!((at(55)..at(56)).contains(&dog.deadline()));
        dog.write_config(0x68, Width::Byte, 0, at(26));
        assert_eq!(dog.deadline(), Instant::NEVER);
    }

    #[test]
    fn the_keys_open_it_for_one_write() {
        let (mut dog, deadline) = (started(2), started(2).deadline());
        for value in [0x100, 0x86, 0x100, 0x80, 0x100, 0x80, 0x86, 0, 0x100] {
            dog.write_bar(0xc, Width::Word, value, at(20));
        }
        assert_eq!(dog.deadline(), deadline);
    }

    #[test]
    fn a_locked_one_cannot_be_stopped() {
        let mut dog = started(3);
        dog.write_config(0x68, Width::Byte, 0, at(11));
        assert_eq!(
            (dog.read_config(0x68, Width::Byte), dog.deadline()),
            (3, started(2).deadline())
        );
    }

    #[test]
    fn it_tells_the_next_boot_until_that_has_heard() {
        let mut dog = Watchdog::new(true);
        assert_eq!(dog.read_bar(0xc), 0x200);
        unlocked(&mut dog, 0xc, 0x300, at(1));
        assert_eq!(dog.read_bar(0xc), 0);
    }
}
