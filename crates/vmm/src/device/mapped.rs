//! A custom device with registers at ports or in memory.

#[cfg(any(test, feature = "handover"))]
use hardtack_types::snapshot::Archive;
use hardtack_types::{GuestRam, Instant, Width};

use crate::machine::device::{BusDevice, DeviceIo, PollReason, PowerOn, Status};
use crate::stop_reason::StopReason;

/// A device with registers at ports or in memory.
pub trait Device: Send + 'static {
    /// Answers a read. Bits beyond the access's width are dropped.
    fn read(&mut self, access: &Access) -> u64;

    /// Takes a write.
    fn write(&mut self, access: &Access, value: u64);

    /// Comes before each boot of the guest, the first too.
    fn reset(&mut self);

    /// The level of its interrupt line, which is asked for after each call that can change it. The
    /// guest is interrupted when it rises.
    fn is_interrupting(&self) -> bool {
        false
    }

    /// When [`timer_expired`](Self::timer_expired) is due, on the guest's clock. It is asked for
    /// as often as the interrupt line.
    fn timer_deadline(&self) -> Instant {
        Instant::NEVER
    }

    /// The deadline has come: move it or clear it.
    fn timer_expired(&mut self, _now: Instant, _ram: &dyn GuestRam) {}

    /// The guest is about to run its first instruction. This follows [`reset`](Self::reset).
    fn guest_started(&mut self, _now: Instant) {}

    /// The guest has stopped, to restart or for good.
    fn guest_stopped(&mut self) {}

    /// The state that a handover carries to the next image: a version of your choosing, and plain bytes.
    /// They are copied from the old device to the new one, after its [`reset`](Self::reset). Without
    /// any, or if the version or the length differs, the guest restarts.
    fn saved_state(&mut self) -> Option<(u32, &mut [u8])> {
        None
    }
}

/// One read or write of a register.
#[non_exhaustive]
pub struct Access<'a> {
    /// Where it starts, from the device's first port or address. It may end beyond the last.
    pub offset: u64,
    /// How wide it is.
    pub width: Width,
    /// The time on the guest's clock.
    pub now: Instant,
    /// All of the guest's RAM.
    pub ram: &'a dyn GuestRam,
}

impl<'a> Access<'a> {
    /// An access to test a device with.
    pub fn new(offset: u64, width: Width, now: Instant, ram: &'a dyn GuestRam) -> Self {
        Self { offset, width, now, ram }
    }
}

/// Such a device on the bus.
pub(super) struct Mapped<D> {
    pub device: D,
    pub is_started: bool,
}

impl<D: Device> BusDevice for Mapped<D> {
    fn read(&mut self, offset: u64, width: Width, io: &dyn DeviceIo) -> u64 {
        self.device.read(&Access::new(offset, width, io.now(), io.memory())) & width.mask()
    }

    fn write(&mut self, offset: u64, width: Width, value: u64, io: &dyn DeviceIo) {
        self.device.write(&Access::new(offset, width, io.now(), io.memory()), value & width.mask());
    }

    fn update(&mut self, _: &dyn DeviceIo) -> Status {
        let (irq, deadline) = (self.device.is_interrupting(), self.device.timer_deadline());
        Status { irq, deadline, ..Status::IDLE }
    }

    fn poll(&mut self, reason: PollReason, io: &dyn DeviceIo) -> Result<(), StopReason> {
        let now = io.now();
        if reason == PollReason::Start {
            self.is_started = true;
            self.device.guest_started(now);
        } else if now >= self.device.timer_deadline() {
            self.device.timer_expired(now, io.memory());
        }
        Ok(())
    }

    fn quiesce(&mut self) -> Result<(), &'static str> {
        if core::mem::take(&mut self.is_started) {
            self.device.guest_stopped();
        }
        Ok(())
    }

    fn reset(&mut self, _: &PowerOn) {
        self.device.reset();
    }

    #[cfg(any(test, feature = "handover"))]
    fn can_be_saved(&mut self) -> bool {
        self.device.saved_state().is_some()
    }

    #[cfg(any(test, feature = "handover"))]
    fn visit(&mut self, archive: &mut Archive) {
        visit_state(self.device.saved_state(), archive);
        self.is_started = archive.is_sound();
    }
}

/// Saves or restores what a custom device's `saved_state` has given.
#[cfg(any(test, feature = "handover"))]
pub(super) fn visit_state(state: Option<(u32, &mut [u8])>, archive: &mut Archive) {
    archive.require(state.is_some());
    let (version, bytes) = state.unwrap_or_default();
    archive.expect((version, bytes.len()));
    archive.bytes(bytes);
}
