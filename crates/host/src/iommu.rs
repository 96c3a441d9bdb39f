//! The IOMMUs, as the host's drivers and the guests' passed functions share them.

use hardtack_cpu::ApicId;
use hardtack_iommu::{Error, Iommu, Report};
use hardtack_mmu::{Access, Arena, Extent, FramePool, OutOfMemory};
use hardtack_platform::internal::{InterruptSource, Remapper, install_remapper};
use hardtack_platform::pci::Function;
use hardtack_platform::{Machine, fatal, say};
use hardtack_sync::Lock;
use hardtack_types::Instant;

use crate::address_space::AddressSpaceBuilder;

/// The IOMMUs, as the drivers and the service share them.
pub struct SharedIommu {
    iommu: Lock<Iommu>,
    /// What an address space must map to use them.
    pages: &'static [(Extent, Access)],
}

impl core::ops::Deref for SharedIommu {
    type Target = Lock<Iommu>;

    fn deref(&self) -> &Lock<Iommu> {
        &self.iommu
    }
}

/// Blocks every device, and has the drivers that come later go through the IOMMUs.
pub fn enable_iommu(
    machine: &Machine,
    io: &mut AddressSpaceBuilder,
) -> Result<&'static SharedIommu, Error> {
    // An arena of its own, as a guest's CPU that retargets interrupts must not see the services'.
    let arena = &mut Arena::new(&machine.pool);
    let iommu = Iommu::enable(machine, arena)?;
    say(format_args!("iommu: {iommu}"));
    let shared = arena.place(SharedIommu { iommu: Lock::new(iommu), pages: &[] })?;
    let iommu = shared.iommu.get_mut();
    let pages = || {
        let tables = arena.extents().iter().map(|&pages| (pages, Access::Data));
        tables.chain(iommu.registers().map(|pages| (pages, Access::Device)))
    };
    shared.pages = io.arena.collect(pages().take(pages().count()))?;
    shared.map_into(io)?;
    install_remapper(shared);
    Ok(shared)
}

/// An appliance that asks for its devices to be confined does not run without that.
pub fn refuse(error: Error) -> ! {
    fatal(format_args!("{error}, or boot with `no-iommu` to leave devices unconfined"))
}

pub fn or_refuse<T>(result: Result<T, Error>) -> Result<T, OutOfMemory> {
    result.map_err(|error| if error == Error::OutOfMemory { OutOfMemory } else { refuse(error) })
}

impl SharedIommu {
    /// Lets the tasks of `space` use the IOMMUs.
    pub fn map_into(&self, space: &mut AddressSpaceBuilder) -> Result<(), OutOfMemory> {
        self.pages.iter().try_for_each(|&(pages, access)| space.map(pages, access))
    }

    /// As [`Iommu::poll_faults`].
    pub fn poll_faults(&self, now: Instant) -> Option<Report> {
        self.lock().poll_faults(now)
    }
}

impl Remapper for SharedIommu {
    fn covers(&self, function: Function) -> bool {
        self.lock().covers(function.into())
    }

    fn map(&self, pool: &FramePool, function: Function, pages: Extent) -> Result<(), OutOfMemory> {
        or_refuse(self.lock().map(pool, function.into(), pages.start().0, pages))
    }

    fn remap(
        &self,
        pool: &FramePool,
        source: InterruptSource,
        vector: u8,
        cpu: ApicId,
    ) -> Option<(u32, u16)> {
        let iommu = &mut self.lock();
        let message = match source {
            InterruptSource::Function(it) => iommu.remap_msi(pool, it.into(), vector, cpu),
            InterruptSource::IoApic(id) => iommu.remap_io_apic(pool, id, vector, cpu),
        };
        message.unwrap_or_else(|error| refuse(error))
    }
}
