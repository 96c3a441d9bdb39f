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

/// The last exits of one boot. It displays as a line for each, the oldest first.
#[derive(Clone, Copy, Default)]
pub(crate) struct Trail {
    kinds: [Kind; KEPT],
    /// The leaf, call, MSR, port or address that each was about.
    subjects: [u64; KEPT],
    rips: [u64; KEPT],
    count: usize,
}

/// What is kept of one exit.
pub(crate) struct Entry {
    kind: Kind,
    subject: u64,
    rip: u64,
}

impl Entry {
    /// Before `exit` is handled.
    #[inline(always)]
    pub fn new(exit: &Exit, vcpu: &mut impl Vcpu) -> Self {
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
        Self { kind, subject, rip: vcpu.rip() }
    }
}

impl Trail {
    #[inline(always)]
    pub fn record(&mut self, Entry { kind, subject, rip }: Entry, tally: &Tally) {
        let at = self.count % KEPT;
        #[expect(clippy::indexing_slicing, reason = "a remainder is within bounds")]
        {
            (self.kinds[at], self.subjects[at], self.rips[at]) = (kind, subject, rip);
        }
        self.count = self.count.wrapping_add(1);
        tally.of(kind).inspect(|count| count.add_alone(1));
    }
}

impl fmt::Display for Trail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ring = self.kinds.iter().zip(&self.subjects).zip(&self.rips).cycle();
        let oldest = self.count.saturating_sub(KEPT) % KEPT;
        for ((kind, subject), rip) in ring.skip(oldest).take(self.count.min(KEPT)) {
            write!(f, "\nrip {rip:x} {}", NAMES.get(*kind as usize).unwrap_or(&""))?;
            if kind.has_subject() {
                write!(f, " {subject:#x}")?;
            }
        }
        Ok(())
    }
}
