//! The appliance, and where on the machine it goes.

use core::fmt::{self, Display};

use hardtack_cpu::ApicId;
use hardtack_manifest::network::Label;
use hardtack_manifest::trailer::Trailer;
use hardtack_manifest::{CHUNK, Error, Guest, Part, Payload, limit};
use hardtack_mmu::Arena;
use hardtack_placement::{HostCpu, Placement, Request, place};
use hardtack_platform::{MAX_CPUS, Machine, fatal};
use hardtack_types::MIB;
use zerocopy::TryFromBytes;

pub(crate) struct BootPlan {
    pub payload: Payload<'static>,
    pub guests: &'static [Guest],
    /// The settings in the payload's trailer, which are all defaults if it has none.
    pub trailer: &'static Trailer,
    pub placement: Placement,
    /// By each CPU's number.
    apic_ids: heapless::Vec<ApicId, MAX_CPUS>,
}

impl BootPlan {
    /// Places the guests on `cpus`, or fails fatally. `free` is what the pool had at first.
    pub fn new(
        machine: &Machine,
        payload: Payload<'static>,
        free: u64,
        cpus: &mut dyn Iterator<Item = (ApicId, HostCpu)>,
    ) -> Self {
        let guests =
            Arena::new(&machine.pool).collect(payload.guests().take(payload.guest_count()));
        let guests = &*guests.unwrap_or_else(|_| short_of_ram(&payload, free));
        let cpus = cpus.map(|(id, cpu)| (id, HostCpu { node: machine.node_of(id), ..cpu }));
        let (apic_ids, topology): (_, heapless::Vec<_, MAX_CPUS>) = cpus.unzip();
        let requests = guests.iter().map(|g| Request { name: &g.name, vcpus: g.cpus, pin: &g.pin });
        let requests: heapless::Vec<_, { limit::GUESTS }> = requests.collect();
        let placement = or_fatal(place(&topology, payload.host().cores, &requests));
        let chunk = Arena::new(&machine.pool).zeroed();
        let chunk = chunk.unwrap_or_else(|_| short_of_ram(&payload, free));
        let trailer = or_fatal(read_trailer(&payload, chunk));
        Self { payload, guests, trailer, placement, apic_ids }
    }

    /// The APIC ID of a CPU that the placement names.
    #[expect(clippy::indexing_slicing, reason = "the placement names only CPUs that it was given")]
    pub fn apic_id(&self, cpu: u16) -> ApicId {
        self.apic_ids[usize::from(cpu)]
    }
}

fn read_trailer<'a>(payload: &Payload, chunk: &'a mut [u8; CHUNK]) -> Result<&'a Trailer, Error> {
    if let Some(extent) = payload.trailer() {
        payload.section(extent)?.read_chunk(0, chunk)?;
    }
    Ok(Trailer::try_ref_from_prefix(chunk).map_err(|_| Error::Damaged(Part::Manifest))?.0)
}

/// The image's name and hash, as the banner, the status table and syslog have them.
pub(crate) struct ImageTitle(Label, u64);

impl ImageTitle {
    pub fn of(payload: &Payload) -> Self {
        Self(payload.host().name, payload.hash())
    }
}

impl Display for ImageTitle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "image: {}, hash {:016x}", self.0, self.1)
    }
}

pub(crate) fn or_fatal<T>(result: Result<T, impl Display>) -> T {
    result.unwrap_or_else(|error| fatal(format_args!("{error}")))
}

pub(crate) fn short_of_ram(payload: &Payload, free: u64) -> ! {
    let total = |of: fn(&Guest) -> u64| payload.guests().map(|guest| of(&guest)).sum::<u64>();
    let (memory, needed) = (total(Guest::memory_with_rom), total(hardtack_vmm::Guest::ram_needed));
    fatal(format_args!(
        "too little RAM: the guests need {} MiB in pieces of 2 MiB, their disks {} MiB and the \
         host a few, and {} MiB are free: add RAM, or lower the guests' `memory` or the disks' \
         `overlay`",
        memory / MIB,
        needed.saturating_sub(memory).div_ceil(MIB),
        free / MIB,
    ))
}
