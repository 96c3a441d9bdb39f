//! Decides at boot which host CPU runs each vCPU, and which runs the host's services (host I/O). It
//! is a pure function of the CPU topology.
//!
//! No flush of CPU buffers or predictors protects against a sibling (SMT) thread, so one rule holds
//! in every placement: a core with several threads in use runs one guest and nothing else. A core's
//! third thread is used only if pinned.
//!
//! ```
//! use hardtack_manifest::Cores;
//! use hardtack_placement::{HostCpu, Request, place};
//!
//! let cpus = [0, 1, 2].map(|core| HostCpu { core, ..HostCpu::default() });
//! let guests = ["web", "db"].map(|name| Request { name, vcpus: 1, pin: &[] });
//!
//! let placement = place(&cpus, Cores::Own, &guests).unwrap();
//! assert_eq!((placement.guests[0].cpus[0], placement.guests[1].cpus[0]), (1, 2));
//! assert_eq!(placement.io, 0);
//! ```

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

mod compat;
mod error;
mod machine;
mod own;
mod shared;
mod topology;

pub use compat::*;
use error::Cause;
pub use error::PlacementError;
use hardtack_manifest::{Cores, limit};
use heapless::Vec;
use machine::Machine;
pub use topology::{CoreKind, HostCpu};

/// The most host CPUs that [`place`] takes.
pub const MAX_CPUS: usize = 1024;

/// What one guest asks for.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The guest's name, for error messages.
    pub name: &'a str,
    /// From 1 to [`limit::CPUS`].
    pub vcpus: u8,
    /// The CPU number of each vCPU, or empty to leave the choice open.
    pub pin: &'a [u16],
}

/// Where one guest runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GuestPlacement {
    /// The CPU number of each vCPU. No two are the same.
    pub cpus: Vec<u16, { limit::CPUS }>,
    /// The NUMA node that has most of those CPUs, and so should have the guest's memory.
    pub node: u32,
}

/// Where everything runs. About 9 KiB.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// In the order of the requests.
    pub guests: Vec<GuestPlacement, { limit::GUESTS }>,
    /// The CPU that runs the host's services. It may run vCPUs too; its sibling threads run
    /// nothing.
    pub io: u16,
}

/// Places `guests` on `cpus`, where a CPU's number is its index and 0 is the boot CPU.
///
/// [`Cores::Shared`] uses time slices only if it must: guests that fit on cores of their own get
/// them.
pub fn place<'a>(
    cpus: &[HostCpu],
    sharing: Cores,
    guests: &[Request<'a>],
) -> Result<Placement, PlacementError<'a>> {
    let mut placement = Placement::default();
    match attempt(cpus, Cores::Own, guests, &mut placement) {
        Err(_) if sharing == Cores::Shared => attempt(cpus, Cores::Shared, guests, &mut placement),
        result => result,
    }
    .map_err(|cause| PlacementError::new(cause, cpus))?;
    Ok(placement)
}

fn attempt<'a>(
    cpus: &[HostCpu],
    sharing: Cores,
    guests: &[Request<'a>],
    placement: &mut Placement,
) -> Result<(), Cause<'a>> {
    if !(1..=MAX_CPUS).contains(&cpus.len()) || guests.len() > limit::GUESTS {
        return Err(Cause::Limits { guests: guests.len() });
    }
    let mut machine = Machine::new(cpus);
    placement.guests.clear();
    placement.guests.extend(guests.iter().map(|_| GuestPlacement::default()));
    machine.pin(guests, sharing, &mut placement.guests)?;

    // Large guests choose first, while whole cache domains are still free.
    let mut unplaced: Vec<Unplaced, { limit::GUESTS }> = Vec::new();
    for (request, placed) in guests.iter().zip(&mut placement.guests) {
        if request.pin.is_empty() {
            let vcpus = usize::from(request.vcpus);
            let at = unplaced.partition_point(|other| other.vcpus >= vcpus);
            // There is room for every guest.
            let _ = unplaced.insert(at, Unplaced { name: request.name, vcpus, placed });
        }
    }
    match sharing {
        Cores::Own => own::place(&mut machine, &mut unplaced)?,
        Cores::Shared => shared::place(&mut machine, &mut unplaced)?,
    }
    drop(unplaced);

    placement.io = machine.io().ok_or(Cause::NoRoomForIo)?;
    for placed in &mut placement.guests {
        placed.node = main_node(cpus, &placed.cpus);
    }
    Ok(())
}

/// A guest that is not pinned.
struct Unplaced<'a, 's> {
    name: &'a str,
    vcpus: usize,
    placed: &'s mut GuestPlacement,
}

/// The commonest node among `chosen`; of equals, the earliest.
fn main_node(cpus: &[HostCpu], chosen: &[u16]) -> u32 {
    let nodes = || chosen.iter().filter_map(|&cpu| cpus.get(usize::from(cpu))).map(|cpu| cpu.node);
    nodes().rev().max_by_key(|&node| nodes().filter(|&other| other == node).count()).unwrap_or(0)
}
