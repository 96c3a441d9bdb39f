//! What a guest's CPUs share with the host's services. Text crosses by copy.

use core::fmt::{self, Write};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};

use hardtack_manifest::{Name, WhenOff, limit};
use hardtack_sync::Ring;
use hardtack_types::Severity;
use zerocopy::FromZeros;

use crate::stats::{GuestStats, Stage};

/// Eleven seconds of output at the serial port's speed.
const OUTPUT: usize = 128 * 1024;
const NOTICE: usize = 1024;

/// What a service has for a guest's devices. Internal to Hardtack's crates.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    /// A NIC has frames or room.
    Network,
    /// A disk has completions.
    Storage,
}

/// One guest's console rings, statistics and requests from the supervisor. All zeros is empty.
#[derive(FromZeros)]
pub struct ControlChannel {
    /// What the guest writes to its serial port.
    pub output: Ring<OUTPUT>,
    /// What is typed for the guest.
    pub input: Ring<1024>,
    /// The host's lines about the guest, each after the little-endian count of the bytes of output
    /// that came before it.
    pub notices: Ring<{ 4 * NOTICE }>,
    /// Bytes of output that were dropped as the ring was full.
    pub dropped: AtomicU64,
    /// Set by the network service when a NIC has frames or room.
    pub network: AtomicBool,
    /// Set by the block service when a disk has completions.
    pub storage: AtomicBool,
    /// Those two are the first vCPU's. These are the others', by [`Signal`].
    signals: [[AtomicBool; 2]; limit::CPUS - 1],
    /// The guest's state and counters.
    pub vitals: GuestStats,
    /// The [`WhenOff`] that the guest's final stop asks of the machine.
    pub(crate) when_off: AtomicU8,
    /// The guests that this one comes after have settled.
    pub(crate) released: AtomicBool,
    /// The machine is shutting down, so the guest must not boot again.
    shutting_down: AtomicBool,
    /// A press of the guest's power button, which its BSP has yet to deliver.
    pub(crate) power_button: AtomicBool,
    /// The grace period of the shutdown is over.
    pub(crate) must_stop: AtomicBool,
    /// The shutdown is a pause, for a handover.
    pub(crate) must_pause: AtomicBool,
    /// The guest has been paused, and its state is whole.
    pub(crate) paused: AtomicBool,
    /// The guest's final stop was a failure.
    pub(crate) failed: AtomicBool,
    /// A guest that this one requires has failed.
    pub(crate) refused: AtomicBool,
    /// The guest must not start yet. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub held: AtomicBool,
    /// The nanoseconds since 1970 at which the host's clock began, by a time server, or zero. Internal
    /// to Hardtack's crates.
    #[doc(hidden)]
    pub steered_date: AtomicU64,
    /// The guest had the console's keyboard when that last ended. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub has_keyboard: AtomicBool,
    /// Each notice is to start with the mark of its severity. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub marks_severity: AtomicBool,
}

impl ControlChannel {
    /// Whether the guest has stopped for good, and its last notice is queued.
    pub fn is_finished(&self) -> bool {
        self.vitals.stage() == Stage::Stopped
    }

    /// What the guest's final stop asks of the machine. Ask after [`Self::is_finished`].
    pub fn when_off(&self) -> WhenOff {
        let stored = self.when_off.load(Ordering::Relaxed);
        let mut actions = [WhenOff::PowerOff, WhenOff::Reboot].into_iter();
        actions.find(|&action| action as u8 == stored).unwrap_or_default()
    }

    /// Lets a guest that comes after others start. Wake its first vCPU afterwards.
    pub fn release(&self) {
        self.released.store(true, Ordering::Release);
    }

    /// Whether the guest has stopped for good by a failure. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn has_failed(&self) -> bool {
        self.is_finished() && self.failed.load(Ordering::Relaxed)
    }

    /// Stops a guest that has yet to start, as one that it requires has failed. Wake its first vCPU
    /// afterwards. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn refuse(&self) {
        self.refused.store(true, Ordering::Release);
    }

    /// Presses the guest's power button, and makes its next stop the last. Wake its first vCPU
    /// afterwards.
    pub fn ask_to_stop(&self) {
        self.power_button.store(true, Ordering::Relaxed);
        self.shutting_down.store(true, Ordering::Release);
    }

    /// Stops a guest that has ignored its power button. Wake its first vCPU afterwards.
    pub fn force_to_stop(&self) {
        self.must_stop.store(true, Ordering::Release);
    }

    /// Has a running guest paused for a handover, and any other stopped. Either finishes it. Wake its
    /// first vCPU afterwards. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn ask_to_pause(&self) {
        self.must_pause.store(true, Ordering::Relaxed);
        self.shutting_down.store(true, Ordering::Release);
    }

    /// Whether the guest has been paused. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn is_paused(&self) -> bool {
        self.paused.load(Ordering::Acquire)
    }

    /// Keeps a paused guest from going on. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn abandon(&self) {
        self.paused.store(false, Ordering::Release);
    }

    /// The flag that a service sets before it wakes `vcpu`. Internal to Hardtack's crates.
    #[doc(hidden)]
    #[inline]
    pub fn flag(&self, signal: Signal, vcpu: usize) -> &AtomicBool {
        let [network, storage] = match self.signals.get(vcpu.wrapping_sub(1)) {
            Some(flags) => flags.each_ref(),
            None => [&self.network, &self.storage],
        };
        if signal == Signal::Network { network } else { storage }
    }

    /// Whether the guest has been asked to stop. Internal to Hardtack's crates.
    #[doc(hidden)]
    #[inline]
    pub fn is_shutting_down(&self) -> bool {
        self.shutting_down.load(Ordering::Acquire)
    }

    pub(crate) fn write(&self, byte: u8) {
        if !self.output.push(&[byte]) {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Queues a notice for each line of `text`, under the guest's `name`. Those that find no room
    /// are lost, as a guest in a reboot loop must not wait for a terminal.
    pub(crate) fn notify(&self, name: &Name, severity: Severity, text: fmt::Arguments) {
        let mark = if self.marks_severity.load(Ordering::Relaxed) { severity.mark() } else { "" };
        let mut lines = heapless::String::<NOTICE>::new();
        let _cut_short = lines.write_fmt(text);
        let after = self.output.pushed().to_le_bytes();
        for (index, line) in lines.lines().enumerate() {
            let line = [mark, name.as_str(), if index == 0 { "" } else { ": " }, line, "\n"];
            let record: heapless::Vec<u8, { NOTICE + limit::NAME + 12 }> =
                after.into_iter().chain(line.into_iter().flat_map(str::bytes)).collect();
            let _lost = !self.notices.push(&record);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_a_notice_that_knows_its_place() {
        let channel = ControlChannel::new_zeroed();
        b"abc".iter().for_each(|&byte| channel.write(byte));
        channel.notify(&"web".try_into().unwrap(), Severity::Error, format_args!(" one\ntwo"));
        let queued: Vec<_> = core::iter::from_fn(|| channel.notices.pop()).collect();
        assert_eq!(queued, b"\x03\0\0\0\0\0\0\0web one\n\x03\0\0\0\0\0\0\0web: two\n");
    }

    #[test]
    fn output_that_does_not_fit_is_counted() {
        let channel = ControlChannel::new_zeroed();
        (0..OUTPUT + 5).for_each(|_| channel.write(b'x'));
        assert_eq!(channel.dropped.into_inner(), 5);
    }
}
