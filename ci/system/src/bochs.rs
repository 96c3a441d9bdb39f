//! Starts Bochs, as `hardtack run --emulator bochs` does.

use std::path::Path;
use std::time::Duration;

use hardtack_bake::emulator::bochs;

use crate::Machine;
use crate::process::{Emulator, Permit, Process};

const RUN_TIMEOUT: Duration = Duration::from_mins(20);

/// A builder for a Bochs machine.
#[must_use]
pub struct Bochs {
    guests: Vec<String>,
    machine: bochs::Machine,
    run_timeout: Duration,
}

impl Bochs {
    /// A machine with VT-x and one CPU, for an image with these guests.
    #[track_caller]
    pub fn new(image: &Path, guests: &[&str]) -> Self {
        let machine = bochs::Machine::for_image(image).unwrap_or_else(|error| panic!("{error}"));
        Self {
            guests: guests.iter().map(|&name| name.into()).collect(),
            machine: bochs::Machine { cpus: 1, ..machine },
            run_timeout: RUN_TIMEOUT,
        }
    }

    /// A machine with VT-x, one CPU and 512 MiB that boots a bzImage directly.
    pub fn linux(kernel: &Path, initrd: Option<&Path>) -> Self {
        let machine = bochs::Machine::new(kernel.into(), 512 << 20);
        let machine = bochs::Machine { initrd: initrd.map(Into::into), ..machine };
        Self { guests: Vec::new(), machine, run_timeout: RUN_TIMEOUT }
    }

    /// Names the guests that will appear on its serial port.
    pub(crate) fn guests(self, guests: &[&str]) -> Self {
        Self { guests: guests.iter().map(|&name| name.into()).collect(), ..self }
    }

    /// Sets how many CPUs it has. One thread emulates them all.
    pub fn cpus(mut self, count: usize) -> Self {
        self.machine.cpus = count;
        self
    }

    /// Sets its bytes of RAM.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.machine.memory = bytes;
        self
    }

    /// Sets the CPUs' model.
    pub fn model(mut self, name: &str) -> Self {
        self.machine.cpu = name.into();
        self
    }

    /// Sets the loader's command line.
    pub fn append(mut self, words: &str) -> Self {
        self.machine.command_line = words.into();
        self
    }

    /// Raises the timeout enough to boot a distribution.
    pub fn slow(self) -> Self {
        Self { run_timeout: Duration::from_mins(60), ..self }
    }

    /// Waits for a free emulator slot, and powers the machine on.
    #[track_caller]
    pub fn boot(self) -> Machine {
        let (permit, log) = (Permit::take(1, self.run_timeout), Process::log(&self.machine));
        let (bochs, serial) = self.machine.start().unwrap_or_else(|error| panic!("{error}"));
        let keys = serial.try_clone().unwrap();
        Machine::new(Process::new(Emulator::Bochs(bochs), keys, serial, log, permit), self.guests)
    }
}
