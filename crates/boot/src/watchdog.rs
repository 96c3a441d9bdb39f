//! The chipset's watchdog, which resets a machine on which no CPU runs the host any more.
//!
//! Each kind is described as ACPI's WDAT describes any: by the writes that start, feed and stop it.

mod chipsets;
pub(crate) mod wdat;

use core::fmt;
use core::time::Duration;

use hardtack_mmu::Extent;
use hardtack_types::Width;

use crate::Machine;
use crate::register::Register;

/// Some bits of a register, and a value for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Bits {
    at: Register,
    width: Width,
    mask: u32,
    value: u32,
}

/// A write that sets the bits, and keeps the rest of the register or clears it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Write {
    Only(Bits),
    All(Bits),
}

type Script = heapless::Vec<Write, 16>;

/// Its registers are a watchdog's, which does no DMA, and every address space maps them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Watchdog {
    name: &'static str,
    timeout: Duration,
    start: Script,
    feed: Script,
    stop: Script,
    /// What reads so if it caused the last reset, and the writes that clear that.
    fired: Option<Bits>,
    forget: Script,
}

impl Bits {
    fn read(self) -> u32 {
        // SAFETY: see `Watchdog`.
        unsafe { self.at.read(self.width) }
    }

    fn hold(self) -> bool {
        self.read() & self.mask == self.value
    }
}

fn run(script: &[Write]) {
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
    /// The machine's, set to run out no sooner than `timeout` after it was fed.
    pub fn find(machine: &Machine, timeout: Duration) -> Option<Self> {
        // Firmware that describes one may be using the registers in ways of its own.
        let found = match machine.acpi.table(b"WDAT") {
            [] => machine.pci().find_map(|function| chipsets::of(machine, function, timeout)),
            table => wdat::parse(table, timeout),
        };
        found.filter(|found| found.pages().all(|pages| machine.map_device(pages.range()).is_ok()))
    }

    pub fn pages(&self) -> impl Iterator<Item = Extent> {
        let writes = [&self.start, &self.feed, &self.stop, &self.forget].into_iter().flatten();
        let bits = writes.map(|&(Write::Only(bits) | Write::All(bits))| bits).chain(self.fired);
        bits.filter_map(|bits| bits.at.pages(4))
    }

    /// Whether it caused the last reset, once.
    pub fn take_blame(&self) -> bool {
        self.fired.filter(|bits| bits.hold()).inspect(|_| run(&self.forget)).is_some()
    }

    pub fn start(&self) {
        run(&self.start);
        self.feed();
    }

    pub fn feed(&self) {
        run(&self.feed);
    }

    pub fn stop(&self) {
        run(&self.stop);
    }
}

impl fmt::Display for Watchdog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} after {} s", self.name, self.timeout.as_secs())
    }
}
