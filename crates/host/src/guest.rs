//! Giving a guest its RAM, its state and an address space that holds nothing of another's.

use core::ops::Range;
use core::time::Duration;

use hardtack_manifest::layout::rom;
use hardtack_manifest::{Identity, limit};
use hardtack_mmu::{Access, Arena, Extent, FramePool, GuestMemory, OutOfMemory, PageSize};
use hardtack_platform::Machine;
use hardtack_vmm::device::Attach;
use hardtack_vmm::{BlockChannels, BuildError, ControlChannel, Guest, Nics, Parts, Waker};

use crate::address_space::AddressSpaceBuilder;

/// [`GuestMemory::with_rom`] for a backend's format of nested tables.
pub type NewMemory =
    fn(&FramePool, &[Range<u64>], Range<u64>, PageSize) -> Result<GuestMemory, OutOfMemory>;

/// A guest that has no RAM yet. The services add its NICs and disks.
pub struct GuestSpec {
    pub(crate) config: hardtack_manifest::Guest,
    /// Its console rings and statistics.
    pub channel: &'static ControlChannel,
    pub(crate) wakers: &'static [Waker],
    pub(crate) nics: Nics,
    pub(crate) disks: BlockChannels,
    /// If it has `pci`: its functions, unless it cannot have them all.
    #[cfg(feature = "passthrough")]
    pub(crate) pci: Option<Option<crate::passthrough::Grant>>,
    /// What its address space must map for `nics` and `disks`.
    pub(crate) shared_pages: heapless::Vec<Extent, { limit::NICS + 2 * limit::DISKS }>,
}

impl GuestSpec {
    /// A guest with a vCPU for each of `wakers`.
    pub fn new(
        pool: &FramePool,
        config: hardtack_manifest::Guest,
        wakers: &'static [Waker],
    ) -> Result<Self, OutOfMemory> {
        let channel = Arena::new(pool).zeroed()?;
        let (nics, disks, shared_pages) = Default::default();
        Ok(Self {
            config,
            channel,
            wakers,
            nics,
            disks,
            #[cfg(feature = "passthrough")]
            pci: None,
            shared_pages,
        })
    }
}

/// A guest whose vCPUs have yet to get their tasks.
pub struct BuiltGuest<'pool> {
    /// Its address space.
    pub space: AddressSpaceBuilder<'pool>,
    /// The guest itself.
    pub guest: &'static Guest,
    /// Its vCPUs' doorbells and CPUs.
    pub wakers: &'static [Waker],
}

/// Builds the guest of `spec`, with RAM at `ram`. `date` is when the host's clock began.
#[inline(never)]
pub fn build_guest<'pool>(
    machine: &'pool Machine,
    spec: &mut GuestSpec,
    ram: &[Range<u64>],
    new_memory: NewMemory,
    console: Waker,
    attach: Attach,
    date: Duration,
) -> Result<BuiltGuest<'pool>, BuildError> {
    let mut space = AddressSpaceBuilder::new(machine)?;
    for section in spec.config.sections() {
        let bytes = machine.payload.get(section.range()).unwrap_or_default();
        space.map(Extent::holding(bytes), Access::ReadOnly)?;
    }
    #[cfg_attr(not(feature = "passthrough"), expect(unused_mut))]
    let mut memory = new_memory(&machine.pool, ram, rom::RANGE, machine.largest_page)?;
    #[cfg(feature = "passthrough")]
    let passed = crate::passthrough::wire(machine, spec, &mut space, &mut memory)?;
    #[cfg(not(feature = "passthrough"))]
    let passed = hardtack_vmm::Passed::None;
    let ram = memory.regions().iter().map(|region| region.extent);
    for pages in ram.chain([Extent::holding(spec.channel)]).chain(spec.shared_pages.clone()) {
        space.map(pages, Access::Data)?;
    }
    let identity = machine.uuid.map(|uuid| Identity::new(uuid, &spec.config.name));
    let parts = Parts {
        config: spec.config.clone(),
        identity: identity.unwrap_or_default(),
        memory,
        payload: machine.payload,
        link: spec.channel,
        console,
        nics: core::mem::take(&mut spec.nics),
        leases: core::mem::take(&mut spec.disks),
        attach,
        date,
        clock_start: machine.clock_start,
    };
    let guest = Guest::with_pci(&mut space.arena, parts, spec.wakers, passed)?;
    Ok(BuiltGuest { space, guest, wakers: spec.wakers })
}
