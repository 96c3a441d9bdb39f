//! A vCPU's exit counters, and the history of its last exits that a crash report prints.

use core::fmt;

use hardtack_cpu::spec::gpr;
use hardtack_cpu::{Exit, Vcpu};
use hardtack_types::low32;
use zerocopy::FromZeros;

use crate::counter::Counter;

/// How many exits a crash report lists.
const HISTORY: usize = 8;

/// What exits are counted by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ExitKind {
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

/// In the order of [`ExitKind`].
pub(crate) const NAMES: [&str; ExitKind::Other as usize + 1] = [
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

/// One vCPU's exits over all its boots, on cache lines that no other CPU writes.
#[derive(FromZeros)]
#[repr(align(64))]
pub(crate) struct ExitCounters(pub [Counter; NAMES.len()]);

impl ExitCounters {
    #[inline(always)]
    pub fn of(&self, kind: ExitKind) -> Option<&Counter> {
        self.0.get(kind as usize)
    }
}

impl ExitKind {
    fn has_detail(self) -> bool {
        use ExitKind::{Cpuid, Hypercall, Mmio, Port, ReadMsr, WriteMsr};
        matches!(self, Cpuid | Hypercall | ReadMsr | WriteMsr | Port | Mmio)
    }
}

/// The last exits of one boot. It displays as a line for each, the oldest first.
#[derive(Clone, Copy, Default)]
pub(crate) struct ExitHistory {
    kinds: [ExitKind; HISTORY],
    /// The leaf, call, MSR, port or address that each was about.
    details: [u64; HISTORY],
    rips: [u64; HISTORY],
    count: usize,
}

/// What is kept of one exit.
pub(crate) struct ExitRecord {
    kind: ExitKind,
    detail: u64,
    rip: u64,
}

impl ExitRecord {
    /// Call before `exit` is handled, which changes the registers.
    #[inline(always)]
    pub fn new(exit: &Exit, vcpu: &mut impl Vcpu) -> Self {
        let registers = vcpu.registers();
        let (kind, detail) = match *exit {
            Exit::HostEvent => (ExitKind::Interrupt, 0),
            Exit::Timer => (ExitKind::Timer, 0),
            Exit::Halt => (ExitKind::Halt, 0),
            Exit::Cpuid => (ExitKind::Cpuid, low32(registers[gpr::RAX]).into()),
            Exit::Hypercall => (ExitKind::Hypercall, low32(registers[gpr::RAX]).into()),
            Exit::ReadMsr => (ExitKind::ReadMsr, low32(registers[gpr::RCX]).into()),
            Exit::WriteMsr => (ExitKind::WriteMsr, low32(registers[gpr::RCX]).into()),
            Exit::WriteCr4(_) | Exit::WriteCr8(_) | Exit::Xsetbv => (ExitKind::Control, 0),
            Exit::Port(access) => (ExitKind::Port, access.port.into()),
            Exit::Mmio { at, .. } => (ExitKind::Mmio, at.0),
            Exit::Spinning | Exit::BusLock => (ExitKind::Spinning, 0),
            _ => (ExitKind::Other, 0),
        };
        Self { kind, detail, rip: vcpu.rip() }
    }
}

impl ExitHistory {
    #[inline(always)]
    pub fn record(
        &mut self,
        ExitRecord { kind, detail, rip }: ExitRecord,
        counters: &ExitCounters,
    ) {
        let at = self.count % HISTORY;
        #[expect(clippy::indexing_slicing, reason = "a remainder is within bounds")]
        {
            (self.kinds[at], self.details[at], self.rips[at]) = (kind, detail, rip);
        }
        self.count = self.count.wrapping_add(1);
        if let Some(counter) = counters.of(kind) {
            counter.add_exclusive(1);
        }
    }
}

impl fmt::Display for ExitHistory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ring = self.kinds.iter().zip(&self.details).zip(&self.rips).cycle();
        let oldest = self.count.saturating_sub(HISTORY) % HISTORY;
        for ((kind, detail), rip) in ring.skip(oldest).take(self.count.min(HISTORY)) {
            write!(f, "\nrip {rip:x} {}", NAMES.get(*kind as usize).unwrap_or(&""))?;
            if kind.has_detail() {
                write!(f, " {detail:#x}")?;
            }
        }
        Ok(())
    }
}
