//! The running machine: ACPI, the APICs, per-CPU data, SMP, traps, time, power, PCI, the serial
//! port and the screen, and the watchdogs.
//!
//! This is the only crate that touches the machine's chipset and interrupt controllers once it has
//! booted. It holds no policy. `hardtack-boot` hands a [`Machine`] to the host.
//!
//! ```no_run
//! fn start(machine: hardtack_platform::Machine) -> ! {
//!     hardtack_platform::say(format_args!("{} bytes free", machine.pool.free()));
//!     machine.power.off()
//! }
//! ```

#![cfg_attr(not(test), no_std)]
#![expect(unsafe_code, reason = "drives the machine's own hardware")]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

mod acpi;
mod apic;
mod calibrate;
mod cmos;
mod command_line;
mod compat;
mod console_outputs;
mod cpu;
mod cpu_registers;
mod ecam;
mod entropy;
mod errata;
mod fatal;
mod gdt;
mod guest_vectors;
mod heartbeat;
mod image;
mod interrupts;
mod ioapic;
mod last_words;
mod lent_apic;
mod lockup_detector;
mod machine;
mod mce;
mod microcode;
mod msr_reset;
mod nmi_kick;
mod park;
pub mod pci;
mod percpu;
mod power;
mod print;
mod register;
mod remapping;
mod screen;
mod serial;
mod smp;
mod speed;
mod timer;
mod trace;
mod trace_logger;
mod trampoline;
mod traps;
mod tsc;
mod vector_owners;
mod wait;
mod watchdog;

pub use cmos::read_cmos;
pub use compat::*;
pub use console_outputs::ConsoleOutputs;
pub use cpu::Cpu;
pub use entropy::gather as gather_entropy;
pub use fatal::fatal;
pub use image::code_and_constants;
pub use interrupts::{DEVICE_BELL, DISK_BELL, DiskInterrupt, IO_BELL, Interrupt, nmis};
pub use lockup_detector::next_lockup_check;
pub use machine::{Machine, Origin};
pub use microcode::Microcode;
pub use percpu::MAX_CPUS;
pub use power::Power;
pub use print::say;
pub use screen::Screen;
pub use serial::Serial;
pub use smp::{Cpus, Job};
pub use speed::Speed;
pub use traps::panicked;
pub use wait::halt;

/// What it takes to bring a [`Machine`] up. Internal to Hardtack's crates.
#[doc(hidden)]
pub mod internal {
    pub use crate::acpi::{Acpi, PhysMemory, field};
    pub use crate::apic::LocalApic;
    pub use crate::calibrate::{APIC_HZ, tsc_hz};
    pub use crate::command_line::{has_word, options};
    pub use crate::cpu::{prepare_cpu, read_cr4};
    pub use crate::ecam::ConfigSpace;
    pub use crate::fatal::{configure_fatal, insist_on_reboot};
    pub use crate::guest_vectors::{GUEST_VECTORS, claim_vectors};
    pub use crate::image::{constant, host_range, physical_limit};
    pub use crate::ioapic::mask_all_interrupts;
    pub use crate::last_words::{Messenger, keep_last_words, lacks_messenger, set_messenger};
    pub use crate::machine::{BootPath, Firmware};
    pub use crate::nmi_kick::LENDING_LIMIT;
    pub use crate::park::{MAY_SLEEP_DEEPLY, park};
    pub use crate::pci::functions as pci_functions;
    pub use crate::percpu::create_percpu;
    pub use crate::print::{copy_lines_to, say_as};
    pub use crate::register::Register;
    pub use crate::remapping::{InterruptSource, Remapper, install_remapper, remapper};
    pub use crate::screen::Surface;
    pub use crate::smp::stop_others;
    pub use crate::trampoline::Trampoline;
    pub use crate::wait::wait;
    pub use crate::watchdog::{feed as feed_watchdog, parse_wdat, stop as stop_watchdog};
}
