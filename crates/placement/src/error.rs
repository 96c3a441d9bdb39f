//! Why guests cannot be placed, as a message for the operator.

use core::fmt;

use hardtack_manifest::limit;

use crate::{HostCpu, MAX_CPUS};

/// Displays as one line: what was asked, what there is, and the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlacementError<'a> {
    cause: Cause<'a>,
    cpus: usize,
    cores: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause<'a> {
    Limits { guests: usize },
    Malformed { name: &'a str, vcpus: u8, pins: usize },
    NoSuchCpu { name: &'a str, cpu: u16 },
    PinnedTwice { name: &'a str, cpu: u16 },
    Clash { names: [&'a str; 2], cpus: [u16; 2] },
    NoRoomForIo,
    TooFewCores { guests: usize, vcpus: usize, needed: usize, pinned: usize },
    TooWide { name: &'a str, vcpus: usize },
}

impl<'a> PlacementError<'a> {
    pub(crate) fn new(cause: Cause<'a>, cpus: &[HostCpu]) -> Self {
        let first_of_core = |&(index, cpu): &(usize, &HostCpu)| {
            cpus.iter().position(|other| other.core == cpu.core) == Some(index)
        };
        let cores = cpus.iter().enumerate().filter(first_of_core).count();
        Self { cause, cpus: cpus.len(), cores }
    }
}

/// A number and its noun.
struct Count(usize, &'static str);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
    }
}

impl fmt::Display for PlacementError<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const PINS: &str = "cannot pin to these CPUs";
        let remedy = match self.cause {
            Cause::Limits { guests } => {
                let (guests, most) = (Count(guests, "guest"), limit::GUESTS);
                write!(f, "the limits are {most} guests and 1 to {MAX_CPUS} CPUs: ")?;
                write!(f, "asked for {guests}")?;
                "remove guests, or turn CPUs off in the firmware set-up"
            }
            Cause::Malformed { name, vcpus, pins } => {
                let (vcpus, pins) = (Count(vcpus.into(), "vCPU"), Count(pins, "pin"));
                let most = limit::CPUS;
                write!(f, "a guest has 1 to {most} CPUs: {name} asks for {vcpus} with {pins}")?;
                "correct `cpus`, and pin every vCPU or none"
            }
            Cause::NoSuchCpu { name, cpu } => {
                write!(f, "{PINS}: {name} asks for CPU {cpu}")?;
                "change its `pin` (CPUs count from 0), or remove it"
            }
            Cause::PinnedTwice { name, cpu } => {
                write!(f, "{PINS}: {name} asks for CPU {cpu} twice")?;
                "give each of its vCPUs a CPU of its own in `pin`"
            }
            Cause::Clash { names: [a, b], cpus: [cpu, other] } if cpu == other => {
                write!(f, "{PINS}: {a} and {b} both ask for CPU {cpu}")?;
                "change one `pin`, or set `cores = \"shared\"`"
            }
            Cause::Clash { names: [a, b], cpus: [cpu, other] } => {
                write!(
                    f,
                    "{PINS}: {a} asks for CPU {cpu} and {b} for CPU {other}, threads of one core"
                )?;
                "pin them to different cores"
            }
            Cause::NoRoomForIo => {
                write!(
                    f,
                    "{PINS}: they take sibling threads of every core, which leaves host I/O none"
                )?;
                "pin at most one thread of some core"
            }
            Cause::TooFewCores { guests, vcpus, needed, pinned } => {
                let (guests, vcpus) = (Count(guests, "guest"), Count(vcpus, "vCPU"));
                let needed = Count(needed, "whole core");
                write!(f, "too few CPUs: {vcpus} in {guests} would take {needed}")?;
                if pinned != 0 {
                    write!(f, " beside the {pinned} pinned")?;
                }
                "add CPUs, lower `cpus`, or set `cores = \"shared\"`"
            }
            Cause::TooWide { name, vcpus } => {
                let vcpus = Count(vcpus, "vCPU");
                write!(f, "too few CPUs: {name} asks for {vcpus}, each on a CPU of its own")?;
                if self.cpus > self.cores {
                    write!(f, " whose sibling thread runs no other guest and no host I/O")?;
                }
                "add CPUs, or lower its `cpus`"
            }
        };
        let (cpus, cores) = (Count(self.cpus, "CPU"), Count(self.cores, "core"));
        write!(f, "; this machine has {cpus} in {cores}; {remedy}")
    }
}

impl core::error::Error for PlacementError<'_> {}
