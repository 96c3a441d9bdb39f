//! What a device that the host drives may reach, where the IOMMU is on.

use hardtack_drivers::Error;
use hardtack_mmu::{Arena, Extent, OutOfMemory};
use hardtack_platform::Machine;
use hardtack_platform::internal::remapper;
use hardtack_platform::pci::Function;

use crate::address_space::AddressSpaceBuilder;

/// Lets `function` read and write `pages`.
#[cfg_attr(not(any(feature = "iommu", feature = "storage")), expect(dead_code))]
pub fn allow(machine: &Machine, function: Function, pages: Extent) -> Result<(), OutOfMemory> {
    remapper().map_or(Ok(()), |iommu| iommu.map(&machine.pool, function, pages))
}

/// Runs a driver's `probe` with an arena that `io` maps, and whose DMA buffers `function` reaches.
#[cfg_attr(not(feature = "iommu"), expect(unused_variables))]
pub fn probe_confined<T>(
    machine: &Machine,
    io: &mut AddressSpaceBuilder,
    function: Function,
    probe: impl FnOnce(&mut Arena) -> Result<T, Error>,
) -> Result<T, Error> {
    #[cfg(feature = "iommu")]
    if let Some(iommu) = remapper() {
        if !iommu.covers(function) {
            return Err("no IOMMU covers it: update the firmware, or boot with `no-iommu`".into());
        }
        let allow = |pages| allow(machine, function, pages);
        let mut arena = Arena::for_device(&machine.pool, &allow);
        // A controller whose probe fails may have given drives before that.
        let probed = probe(&mut arena);
        arena.extents().iter().try_for_each(|&pages| io.map(pages, hardtack_mmu::Access::Data))?;
        return probed;
    }
    probe(&mut io.arena)
}
