//! Giving a guest its RAM, its state and an address space that holds nothing of another's.

use core::time::Duration;

use hardtack_manifest::{Identity, limit};
use hardtack_mmu::{Access, Arena, Extent, FramePool, GuestMemory, OutOfMemory};
use hardtack_platform::Machine;
use hardtack_types::GuestPhysAddr;
use hardtack_vdev::virtio::MAX_MULTIQUEUE;
use hardtack_vmm::device::Attach;
use hardtack_vmm::{
    BlockChannels, BuildError, ControlChannel, Extras, Guest, Nics, Parts, Passed, RxQueues, Waker,
};

use crate::address_space::AddressSpaceBuilder;

/// A NIC has a channel for each receive queue, and a disk has a channel and a bounce buffer.
const SHARED_EXTENTS: usize = MAX_MULTIQUEUE as usize * limit::NICS + 2 * limit::DISKS;

/// A guest that has no RAM yet. The services add its NICs and disks.
pub struct GuestSpec {
    pub(crate) config: hardtack_manifest::Guest,
    /// Its console rings and statistics.
    pub channel: &'static ControlChannel,
    pub(crate) wakers: &'static [Waker],
    /// Present if it has direct interrupts.
    pub device_task: Option<Waker>,
    pub(crate) nics: Nics,
    pub(crate) rx_queues: [RxQueues; limit::NICS],
    pub(crate) disks: BlockChannels,
    /// Its PCI functions, once they are wired to its RAM.
    pub passed: Passed,
    /// Its own SMBIOS strings, and whether a secret is missing from them.
    pub(crate) strings: Option<(GuestPhysAddr, &'static [u8])>,
    pub(crate) lacks_secrets: bool,
    /// The memory of its baked disks, if the last host has left it.
    #[cfg(feature = "updates")]
    pub(crate) overlays: heapless::Vec<Option<hardtack_mmu::Frames>, { limit::DISKS }>,
    /// What its address space must map for `nics` and `disks`.
    pub(crate) shared_pages: heapless::Vec<Extent, SHARED_EXTENTS>,
}

impl GuestSpec {
    /// A guest with a vCPU for each of `wakers`.
    pub fn new(
        pool: &FramePool,
        config: hardtack_manifest::Guest,
        wakers: &'static [Waker],
    ) -> Result<Self, OutOfMemory> {
        let channel = Arena::new(pool).zeroed()?;
        let (nics, rx_queues, disks, shared_pages) = Default::default();
        Ok(Self {
            config,
            channel,
            wakers,
            device_task: None,
            nics,
            rx_queues,
            disks,
            passed: Passed::None,
            strings: None,
            lacks_secrets: false,
            #[cfg(feature = "updates")]
            overlays: heapless::Vec::new(),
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
    /// Those of its device task, if it has direct interrupts.
    pub device_task: Option<Waker>,
}

/// Builds the guest of `spec`, in `space` and with `memory`. `date` is when the host's clock began.
#[inline(never)]
pub fn build_guest<'pool>(
    machine: &'pool Machine,
    spec: &mut GuestSpec,
    mut space: AddressSpaceBuilder<'pool>,
    memory: GuestMemory,
    console: Waker,
    attach: Attach,
    date: Duration,
) -> Result<BuiltGuest<'pool>, BuildError> {
    for section in spec.config.sections() {
        let bytes = machine.payload.get(section.range()).unwrap_or_default();
        space.map(Extent::holding(bytes), Access::ReadOnly)?;
    }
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
    let GuestSpec { wakers, passed, device_task, strings, lacks_secrets, .. } = *spec;
    let extras = Extras {
        passed,
        device_task,
        rx_queues: &mut spec.rx_queues,
        strings,
        lacks_secrets,
        overlays: &mut [],
    };
    #[cfg(feature = "updates")]
    let extras = Extras { overlays: &mut spec.overlays, ..extras };
    let guest = Guest::with_extras(&mut space.arena, parts, wakers, extras)?;
    Ok(BuiltGuest { space, guest, wakers, device_task })
}
