//! A watchdog of any kind, described as ACPI's WDAT does: by the writes that start, feed and stop
//! it.

use core::fmt;
use core::time::Duration;

use hardtack_mmu::Extent;
use hardtack_types::Width;
use spin::Once;

use crate::register::Register;

/// Some bits of a register, and a value for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bits {
    pub at: Register,
    pub width: Width,
    pub mask: u32,
    pub value: u32,
}

/// A write that sets the bits. `Only` preserves the rest of the register, and `All` clears it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Write {
    Only(Bits),
    All(Bits),
}

pub(super) type Script = heapless::Vec<Write, 16>;

/// A hardware watchdog. It does no DMA, and every address space maps its registers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Watchdog {
    pub(super) name: &'static str,
    pub(super) timeout: Duration,
    pub(super) start: Script,
    pub(super) feed: Script,
    pub(super) stop: Script,
    /// The status bits that say that it caused the last reset, and the writes that clear them.
    pub(super) fired: Option<Bits>,
    pub(super) clear_fired: Script,
}

impl Bits {
    fn read(self) -> u32 {
        // SAFETY: see `Watchdog`.
        unsafe { self.at.read(self.width) }
    }

    pub fn is_set(self) -> bool {
        self.read() & self.mask == self.value
    }
}

pub(super) fn run(script: &[Write]) {
    for &write in script {
        let (bits, rest) = match write {
            Write::Only(bits) => (bits, bits.read() & !bits.mask),
            Write::All(bits) => (bits, 0),
        };
        // SAFETY: see `Watchdog`.
        unsafe { bits.at.write(bits.width, rest | bits.value) };
    }
}

impl Watchdog {
    pub fn pages(&self) -> impl Iterator<Item = Extent> {
        let writes = [&self.start, &self.feed, &self.stop, &self.clear_fired].into_iter().flatten();
        let bits = writes.map(|&(Write::Only(bits) | Write::All(bits))| bits).chain(self.fired);
        bits.filter_map(|bits| bits.at.pages(4))
    }

    /// Whether the watchdog caused the last reset. This clears the status.
    pub fn take_reset_cause(&self) -> bool {
        self.fired.filter(|bits| bits.is_set()).inspect(|_| run(&self.clear_fired)).is_some()
    }

    /// Starts it, or gives it this timeout if it runs already.
    pub fn start(self) {
        run(&self.start);
        RUNNING.call_once(|| self);
        feed();
    }
}

static RUNNING: Once<Watchdog> = Once::new();

/// Feeds the watchdog, if one was started.
pub fn feed() {
    run(RUNNING.get().map_or(&[], |watchdog| &watchdog.feed));
}

/// Stops the watchdog, if one was started.
pub fn stop() {
    run(RUNNING.get().map_or(&[], |watchdog| &watchdog.stop));
}

impl fmt::Display for Watchdog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} after {} s", self.name, self.timeout.as_secs())
    }
}
