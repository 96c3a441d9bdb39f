//! Finding the machine's NICs, and taking over those that have a driver.

use core::fmt;

use hardtack_cpu::ApicId;
use hardtack_drivers::{Bus, Error, driver_for, nic, why_unsupported};
use hardtack_manifest::limit;
use hardtack_manifest::pci::{Driver, IntelMac};
use hardtack_mmu::{Access, OutOfMemory};
use hardtack_net::Adapter;
use hardtack_platform::internal::say_as;
use hardtack_platform::pci::Function;
use hardtack_platform::{Machine, say};
use hardtack_types::{Severity, pci::CAP_ID_VNDR};

use super::dma::probe_confined;
use crate::address_space::AddressSpaceBuilder;

/// The most of the machine's NICs that are taken over.
const ADAPTERS: usize = 16;
const DRIVER_GUESTS: usize = if cfg!(feature = "linux-driver") { limit::NETWORKS } else { 0 };

/// The NICs that the host drives, and then those that guests drive for it.
pub type Adapters = heapless::Vec<Adapter, { ADAPTERS + DRIVER_GUESTS }>;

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
) -> Result<Adapters, OutOfMemory> {
    let (mut bus, mut adapters) = (Bus::new(machine, cpu), Adapters::new());
    // Bridged guests' MACs and the automatic choice come from the first NIC, so those that have
    // gained a driver come last.
    let nics = [false, true].into_iter().flat_map(|is_new| {
        machine.pci().filter(move |&function| {
            matches!(function.class(), [nic::CLASS, ..]) && is_newly_supported(function) == is_new
        })
    });
    for function in nics {
        let (vendor, device) = function.id();
        let found = match adapters.len() == ADAPTERS {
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
        say_as(
            Severity::Warning,
            format_args!("NIC {function}: {vendor:04x}:{device:04x} is not used: {why}"),
        );
    }
    bus.windows().iter().try_for_each(|&window| io.map(window, Access::Device))?;
    Ok(adapters)
}

/// Says what to do on a machine none of whose NICs has a driver.
pub fn report_no_nic(machine: &Machine) {
    let ids = fmt::from_fn(|f| {
        let nics = machine.pci().filter(|function| matches!(function.class(), [nic::CLASS, ..]));
        let mut ids = nics.map(|function| function.id()).peekable();
        if ids.peek().is_none() {
            return f.write_str(" none");
        }
        ids.try_for_each(|(vendor, device)| write!(f, " {vendor:04x}:{device:04x}"))
    });
    say_as(
        Severity::Error,
        format_args!(
            "no supported NIC, so guests reach only each other: give the network driver = \"linux\", or \
         fit a virtio-net, e1000, e1000e, igb or igc; PCI IDs found:{ids}"
        ),
    );
}
