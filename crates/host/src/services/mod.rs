//! The host's services. They run on one CPU, in an address space that maps no guest's RAM.
//!
//! To add one, implement [`service::Service`] and list it in [`SERVICES`].

#[cfg(feature = "storage")]
pub(crate) mod block;
mod console;
#[cfg(feature = "network")]
mod date;
#[cfg(any(feature = "network", feature = "storage"))]
mod dma;
#[cfg(any(feature = "network", feature = "storage"))]
mod drive_stats;
#[cfg(feature = "linux-driver")]
mod driver_guests;
mod guest_handle;
#[cfg(feature = "updates")]
mod handover;
#[cfg(feature = "iommu")]
mod iommu;
mod lockup;
mod log;
mod machine_shutdown;
#[cfg(feature = "network")]
mod metrics;
#[cfg(feature = "network")]
mod network;
#[cfg(feature = "network")]
pub(crate) mod nics;
#[cfg(feature = "updates")]
mod saved_network;
mod service;
mod status;
mod supervisor;
#[cfg(feature = "network")]
pub(crate) mod uplink;

use hardtack_platform::fatal;
use hardtack_vmm::BuildError;

#[cfg(feature = "updates")]
pub(crate) use self::handover::Handover;
pub(crate) use self::machine_shutdown::MachineShutdown;
#[cfg(feature = "updates")]
pub(crate) use self::saved_network::SavedNetwork;
use self::service::{DynService, start};
pub(crate) use self::service::{ServiceTask, Setup};

type Start = fn(&mut Setup) -> Result<Option<DynService>, BuildError>;

/// In the order in which they are set up. Those that share a doorbell are neighbours.
const SERVICES: &[Start] = &[
    #[cfg(feature = "iommu")]
    start::<iommu::IommuService>,
    #[cfg(feature = "network")]
    start::<network::NetworkService>,
    #[cfg(feature = "storage")]
    start::<block::BlockService>,
    start::<lockup::LockupService>,
    start::<supervisor::SupervisorService>,
    start::<console::ConsoleService>,
];

/// The most services that a host has.
pub(crate) const COUNT: usize = SERVICES.len();

/// Sets up each service that the appliance needs.
pub(crate) fn build(setup: &mut Setup) -> Result<&'static mut [DynService], BuildError> {
    if !cfg!(feature = "network") && setup.plan.payload.host().networks.is_some() {
        lacks("has networks", "network");
    }
    let mut disks = setup.plan.guests.iter().flat_map(|guest| &guest.disks);
    if !cfg!(feature = "storage") && disks.any(|disk| disk.target.is_some()) {
        lacks("uses the machine's disks", "storage");
    }
    if !cfg!(feature = "iommu") && setup.plan.payload.needs_iommu() {
        lacks("turns the IOMMU on", "iommu");
    }
    if !cfg!(feature = "passthrough") && !setup.plan.trailer.pci.is_empty() {
        lacks("gives PCI functions to guests", "passthrough");
    }
    if !cfg!(feature = "partitioning") && !setup.plan.trailer.new_partitions.is_empty() {
        lacks("creates partitions", "partitioning");
    }
    if !cfg!(feature = "secrets") && setup.plan.trailer.has_state() {
        lacks("keeps state", "secrets");
    }
    if !cfg!(feature = "updates") && setup.plan.payload.tail_len() != 0 {
        lacks("is signed or takes updates", "updates");
    }
    let mut services = heapless::Vec::<_, COUNT>::new();
    for start in SERVICES {
        services.extend(start(setup)?);
    }
    Ok(setup.io.arena.collect(services.into_iter().take(COUNT))?)
}

fn lacks(need: &str, feature: &str) -> ! {
    fatal(format_args!(
        "the appliance {need}, and this host was built without: turn on the feature `{feature}` of \
         the crate hardtack"
    ))
}
