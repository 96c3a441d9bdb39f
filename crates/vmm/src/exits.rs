//! Counting a vCPU's exits, and remembering the last few.

use core::fmt;

use hardtack_cpu::spec::gpr;
use hardtack_cpu::{Exit, Vcpu};
use hardtack_types::low32;
use zerocopy::FromZeros;

use crate::Count;

/// How many a crash report lists.
const KEPT: usize = 8;

/// What exits are counted by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    #[default]
    Interrupt,
    Timer,
    Halt,
    Cpuid,
    Hypercall,
    ReadMsr,
    WriteMsr,
    Control,
    Port,
    Mmio,
    Spinning,
    Other,
}

/// In the order of [`Kind`].
pub(crate) const NAMES: [&str; Kind::Other as usize + 1] = [
    "interrupt",
    "timer",
    "halt",
    "cpuid",
    "hypercall",
    "rdmsr",
    "wrmsr",
    "control",
    "port",
    "mmio",
    "spinning",
    "other",
];

/// One vCPU's exits over all its boots, on cache lines that no other writes.
#[derive(FromZeros)]
#[repr(align(64))]
pub(crate) struct Tally(pub [Count; NAMES.len()]);

impl Tally {
    #[inline(always)]
    pub fn of(&self, kind: Kind) -> Option<&Count> {
        self.0.get(kind as usize)
    }
}

impl Kind {
    fn has_subject(self) -> bool {
        use Kind::{Cpuid, Hypercall, Mmio, Port, ReadMsr, WriteMsr};
        matches!(self, Cpuid | Hypercall | ReadMsr | WriteMsr | Port | Mmio)
    }
}

#[derive(Clone, Copy, Default)]
struct Entry {
    kind: Kind,
    /// The leaf, call, MSR, port or address that it was about.
    subject: u64,
    rip: u64,
}

/// The last exits of one boot. It displays as a line for each, the oldest first.
#[derive(Clone, Copy, Default)]
pub(crate) struct Trail {
    entries: [Entry; KEPT],
    count: usize,
}

impl Trail {
    #[inline(always)]
    pub fn record(&mut self, exit: &Exit, vcpu: &mut impl Vcpu, tally: &Tally) {
        let registers = vcpu.registers();
        let (kind, subject) = match *exit {
            Exit::HostEvent => (Kind::Interrupt, 0),
            Exit::Timer => (Kind::Timer, 0),
            Exit::Halt => (Kind::Halt, 0),
            Exit::Cpuid => (Kind::Cpuid, low32(registers[gpr::RAX]).into()),
            Exit::Hypercall => (Kind::Hypercall, low32(registers[gpr::RAX]).into()),
            Exit::ReadMsr => (Kind::ReadMsr, low32(registers[gpr::RCX]).into()),
            Exit::WriteMsr => (Kind::WriteMsr, low32(registers[gpr::RCX]).into()),
            Exit::WriteCr4(_) | Exit::WriteCr8(_) | Exit::Xsetbv => (Kind::Control, 0),
            Exit::Port(access) => (Kind::Port, access.port.into()),
            Exit::Mmio { at, .. } => (Kind::Mmio, at.0),
            Exit::Spinning | Exit::BusLock => (Kind::Spinning, 0),
            _ => (Kind::Other, 0),
        };
        if let Some(entry) = self.entries.get_mut(self.count % KEPT) {
            *entry = Entry { kind, subject, rip: vcpu.rip() };
        }
        self.count = self.count.wrapping_add(1);
        tally.of(kind).inspect(|count| count.add_alone(1));
    }
}

impl fmt::Display for Trail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let last = self.count.saturating_sub(KEPT)..self.count;
        for Entry { kind, subject, rip } in last.filter_map(|at| self.entries.get(at % KEPT)) {
            write!(f, "\nrip {rip:x} {}", NAMES.get(*kind as usize).unwrap_or(&""))?;
            if kind.has_subject() {
                write!(f, " {subject:#x}")?;
            }
        }
        Ok(())
    }
}
