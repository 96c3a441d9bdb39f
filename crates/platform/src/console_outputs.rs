//! Choosing where the operator sees the console: a serial port, and the screen.

use core::fmt;

use hardtack_manifest::{Uart, UartError};
use hardtack_mmu::Extent;

use crate::command_line::options;
use crate::print::{self, say};
use crate::screen::{self, Surface};
use crate::serial;

/// The serial port and the screen that were found. It displays as a line of the banner.
#[derive(Clone, Copy)]
pub struct ConsoleOutputs {
    /// The port, and the source that named it.
    uart: Option<(Uart, &'static str)>,
    pub(crate) surface: Option<Surface>,
}

impl ConsoleOutputs {
    /// Starts the screen, and the first serial port that exists, of those named by the command
    /// line, the appliance and the firmware. A wrong name is reported, and never leaves the console
    /// silent. `map` makes device memory reachable. Internal to Hardtack's crates.
    ///
    /// # Safety
    /// `surface` must be usable. Every address space must map [`Self::pages`], and the pool must
    /// not give them out.
    #[doc(hidden)]
    pub unsafe fn open(
        map: impl Fn(Extent) -> bool,
        command_line: &str,
        [appliance, firmware]: [Option<Uart>; 2],
        surface: Option<Surface>,
    ) -> Self {
        // `console=tty0` and the like name Linux's screen, and are skipped, as the command line may
        // have been copied from Linux.
        let is_screen = |name: &str| name.trim_end_matches(|c: char| c.is_ascii_digit()) == "tty";
        let named = options(command_line, "console").filter(|name| !is_screen(name)).last();
        let parsed = named.map(str::parse::<Uart>);
        let candidates = [
            (parsed.and_then(Result::ok), "the command line"),
            (appliance, "the appliance"),
            (firmware, "ACPI"),
            (Some(Uart::COM1), "default"),
        ];
        let candidates = candidates.into_iter().filter_map(|(uart, source)| Some((uart?, source)));
        let is_there = |(uart, _): &(Uart, _)| {
            // SAFETY: the registers are mapped, and were named as a UART's.
            serial::first_register(uart).pages(serial::BYTES).is_none_or(&map)
                && unsafe { serial::select(uart) }
        };
        let uart = candidates.clone().find(is_there);

        let wanted = options(command_line, "screen").last() != Some("off");
        let surface = surface.filter(|surface| wanted && map(surface.pages()));
        print::fresh_line();
        if let Some(surface) = surface {
            // SAFETY: it is usable and mapped, and the caller's promise.
            unsafe { screen::init(surface) };
        }
        say(format_args!("version {}", env!("CARGO_PKG_VERSION")));

        if let Some((name, Err::<_, UartError>(remedy))) = named.zip(parsed) {
            say(format_args!("console={name} is ignored: {remedy}"));
        }
        let absent =
            candidates.take_while(|&candidate| Some(candidate) != uart && candidate.1 != "default");
        for (uart, source) in absent {
            say(format_args!("{source} names {uart}, which is not there"));
        }
        Self { uart, surface }
    }

    /// The MMIO pages of the serial port and the screen. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn pages(&self) -> impl Iterator<Item = Extent> {
        let uart =
            self.uart.and_then(|(uart, _)| serial::first_register(&uart).pages(serial::BYTES));
        uart.into_iter().chain(self.surface.map(|surface| surface.pages()))
    }

    /// The serial port, if there is one.
    pub fn uart(&self) -> Option<Uart> {
        self.uart.map(|(uart, _)| uart)
    }
}

impl fmt::Display for ConsoleOutputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.uart {
            Some((uart, source)) => write!(f, "{uart} by {source}; "),
            None => f.write_str("no serial port; "),
        }?;
        match self.surface {
            Some(surface) => surface.fmt(f),
            None => f.write_str("no screen"),
        }
    }
}
