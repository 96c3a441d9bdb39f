//! Finding the machine's NICs, and taking over those that have a driver.

use core::fmt::{self, Write};

use hardtack_cpu::ApicId;
use hardtack_drivers::{Bus, Error, driver_for, nic, why_unsupported};
use hardtack_manifest::pci::{Driver, IntelMac};
use hardtack_mmu::{Access, OutOfMemory};
use hardtack_net::Adapter;
use hardtack_platform::pci::Function;
use hardtack_platform::{Machine, say};
use hardtack_types::pci::CAP_ID_VNDR;

use super::dma::probe_confined;
use crate::address_space::AddressSpaceBuilder;

/// The most of the machine's NICs that are taken over.
const ADAPTERS: usize = 16;

/// Whether version 0.1 had no driver for this NIC: an igc, or virtio with only the legacy
/// interface.
fn is_newly_supported(function: Function) -> bool {
    let is_legacy = || function.capabilities().all(|(id, _)| id != CAP_ID_VNDR);
    matches!(IntelMac::of(function.id()), Some(IntelMac::I225 | IntelMac::I226))
        || driver_for(function) == Ok(Driver::VirtioNet) && is_legacy()
}

/// Takes over every NIC that has a driver, and names them all.
pub fn find_nics(
    machine: &Machine,
    io: &mut AddressSpaceBuilder,
    cpu: ApicId,
) -> Result<heapless::Vec<Adapter, ADAPTERS>, OutOfMemory> {
    let (mut bus, mut adapters) = (Bus::new(machine, cpu), heapless::Vec::new());
    let mut others = heapless::String::<256>::new();
    // Bridged guests' MACs and the automatic choice come from the first NIC, so those that have
    // gained a driver come last.
    let nics = [false, true].into_iter().flat_map(|is_new| {
        machine.pci().filter(move |&function| {
            matches!(function.class(), [nic::CLASS, ..]) && is_newly_supported(function) == is_new
        })
    });
    for function in nics {
        let (vendor, device) = function.id();
        let found = match adapters.is_full() {
            true => Err(Error::Failed("there are too many")),
            false => {
                probe_confined(machine, io, function, |arena| nic::probe(&mut bus, arena, function))
            }
        };
        let why: &dyn fmt::Display = match found {
            Ok((adapter, driver)) => {
                say(format_args!("NIC {function}: {driver}, {}", adapter.mac));
                adapters.extend([adapter]);
                continue;
            }
            Err(Error::OutOfMemory) => return Err(OutOfMemory),
            Err(Error::Unsupported) => &why_unsupported(function),
            Err(Error::Failed(why)) => &{ why },
        };
        say(format_args!("NIC {function}: {vendor:04x}:{device:04x} is not used: {why}"));
        let _fits = write!(others, " {vendor:04x}:{device:04x}");
    }
    if adapters.is_empty() {
        say(format_args!(
            "no supported NIC, so guests reach only each other: fit a virtio-net, e1000, e1000e, \
             igb or igc; PCI IDs found:{}",
            if others.is_empty() { " none" } else { &others }
        ));
    }
    bus.windows().iter().try_for_each(|&window| io.map(window, Access::Device))?;
    Ok(adapters)
}
