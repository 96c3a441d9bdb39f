//! All that a guest's CPUs share with the console task. Text crosses by copy.

use core::fmt::{self, Write};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};

use hardtack_manifest::{Name, WhenOff, limit};
use hardtack_sync::Ring;
use zerocopy::FromZeros;

use crate::{Stage, Vitals};

/// Eleven seconds of the serial port's time.
const OUTPUT: usize = 128 * 1024;
const NOTICE: usize = 1024;

/// One guest's console rings. All zeros is empty.
#[derive(FromZeros)]
pub struct Link {
    /// What the guest writes to its serial port.
    pub output: Ring<OUTPUT>,
    /// What is typed for it.
    pub input: Ring<1024>,
    /// Host lines about it, each after the little-endian count of the output that came before.
    pub notices: Ring<{ 4 * NOTICE }>,
    /// Bytes of output that found no room.
    pub dropped: AtomicU64,
    /// The switch has news for its NICs.
    pub network: AtomicBool,
    /// The machine's disks have news for it.
    pub storage: AtomicBool,
    /// Its state and counts.
    pub vitals: Vitals,
    /// The [`WhenOff`] that its end asks of the machine.
    pub(crate) last_wish: AtomicU8,
    /// The guests that it comes after have settled.
    pub(crate) released: AtomicBool,
    /// The machine is shutting down, so it must not boot again.
    pub(crate) closing: AtomicBool,
    /// A press of its power button, which its first vCPU has yet to take.
    pub(crate) button: AtomicBool,
    /// Its time to shut down is over.
    pub(crate) overdue: AtomicBool,
}

impl Link {
    /// Whether it has stopped for good, and its last notice is queued.
    pub fn is_finished(&self) -> bool {
        self.vitals.stage() == Stage::Stopped
    }

    /// What its end asks of the machine. Ask after [`Self::is_finished`].
    pub fn last_wish(&self) -> WhenOff {
        let wish = self.last_wish.load(Ordering::Relaxed);
        [WhenOff::PowerOff, WhenOff::Reboot]
            .into_iter()
            .find(|&w| w as u8 == wish)
            .unwrap_or_default()
    }

    /// Lets a guest that comes after others start. Wake its first vCPU afterwards.
    pub fn release(&self) {
        self.released.store(true, Ordering::Release);
    }

    /// Presses its power button, and makes its next stop the last. Wake its first vCPU afterwards.
    pub fn ask_to_stop(&self) {
        self.button.store(true, Ordering::Relaxed);
        self.closing.store(true, Ordering::Release);
    }

    /// Stops it if it has not done as it was asked. Wake its first vCPU afterwards.
    pub fn force_to_stop(&self) {
        self.overdue.store(true, Ordering::Release);
    }

    pub(crate) fn write(&self, byte: u8) {
        if !self.output.push(&[byte]) {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Queues a notice for each line of `text`, under the guest's `name`. Those that find no room are
    /// lost, as a guest that restarts for ever must not wait for a terminal.
    pub(crate) fn notify(&self, name: &Name, text: fmt::Arguments) {
        let mut lines = heapless::String::<NOTICE>::new();
        let _cut_short = lines.write_fmt(text);
        let after = self.output.pushed().to_le_bytes();
        for (index, line) in lines.lines().enumerate() {
            let line = [name.as_str(), if index == 0 { "" } else { ": " }, line, "\n"];
            let record: heapless::Vec<u8, { NOTICE + limit::NAME + 11 }> =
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
        let link = Link::new_zeroed();
        b"abc".iter().for_each(|&byte| link.write(byte));
        link.notify(&"web".try_into().unwrap(), format_args!(" one\ntwo"));
        let queued: Vec<_> = core::iter::from_fn(|| link.notices.pop()).collect();
        assert_eq!(queued, b"\x03\0\0\0\0\0\0\0web one\n\x03\0\0\0\0\0\0\0web: two\n");
    }

    #[test]
    fn output_that_does_not_fit_is_counted() {
        let link = Link::new_zeroed();
        (0..OUTPUT + 5).for_each(|_| link.write(b'x'));
        assert_eq!(link.dropped.into_inner(), 5);
    }
}
