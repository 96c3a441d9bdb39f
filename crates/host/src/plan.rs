//! The appliance, and where on the machine it goes.

use core::fmt::{self, Display};

use hardtack_cpu::ApicId;
use hardtack_manifest::network::Label;
use hardtack_manifest::records::Records;
use hardtack_manifest::trailer::Trailer;
use hardtack_manifest::{CHUNK, Error, Guest, Part, Payload, Section, limit};
use hardtack_mmu::{Arena, FramePool};
use hardtack_placement::{HostCpu, Placement, Request, place};
use hardtack_platform::{MAX_CPUS, Machine, fatal};
use hardtack_vmm::BuildError;
use zerocopy::TryFromBytes;

pub(crate) struct BootPlan {
    pub payload: Payload<'static>,
    pub guests: &'static [Guest],
    /// The settings in the payload's trailer, which are all defaults if it has none.
    pub trailer: &'static Trailer,
    pub records: Records<'static>,
    pub placement: Placement,
    /// How many cores the machine has, and whether some have two threads.
    #[cfg(feature = "updates")]
    pub cores: (usize, bool),
    /// By each CPU's number.
    apic_ids: heapless::Vec<ApicId, MAX_CPUS>,
}

impl BootPlan {
    /// Places the guests on `cpus`. If they do not fit, `refuse` is told why.
    pub fn new(
        machine: &Machine,
        payload: Payload<'static>,
        cpus: &mut dyn Iterator<Item = (ApicId, HostCpu)>,
        refuse: &dyn Fn(&dyn Display) -> Placement,
    ) -> Result<Self, BuildError> {
        let guests =
            &*Arena::new(&machine.pool).collect(payload.guests().take(payload.guest_count()))?;
        let cpus = cpus.map(|(id, cpu)| (id, HostCpu { node: machine.node_of(id), ..cpu }));
        let (apic_ids, topology): (_, heapless::Vec<_, MAX_CPUS>) = cpus.unzip();
        let requests = guests.iter().map(|g| Request { name: &g.name, vcpus: g.cpus, pin: &g.pin });
        let requests: heapless::Vec<_, { limit::GUESTS }> = requests.collect();
        let placed = place(&topology, payload.host().cores, &requests);
        let placement = placed.unwrap_or_else(|why| refuse(&why));
        let (trailer, records) = read_trailer(&payload, &machine.pool)?;
        Ok(Self {
            payload,
            guests,
            trailer,
            records,
            placement,
            #[cfg(feature = "updates")]
            cores: count_cores(&topology),
            apic_ids,
        })
    }

    /// The APIC ID of a CPU that the placement names.
    #[expect(clippy::indexing_slicing, reason = "the placement names only CPUs that it was given")]
    pub fn apic_id(&self, cpu: u16) -> ApicId {
        self.apic_ids[usize::from(cpu)]
    }
}

#[cfg(feature = "updates")]
fn count_cores(cpus: &[HostCpu]) -> (usize, bool) {
    let is_first =
        |&(index, cpu): &(usize, &HostCpu)| cpus.iter().take(index).all(|it| it.core != cpu.core);
    let cores = cpus.iter().enumerate().filter(is_first).count();
    (cores, cores < cpus.len())
}

/// The payload's trailer, and the records that follow it.
pub(crate) fn read_trailer(
    payload: &Payload,
    pool: &FramePool,
) -> Result<(&'static Trailer, Records<'static>), BuildError> {
    let section = payload.trailer().map(|extent| payload.section(extent)).transpose();
    let section = section.map_err(BuildError::Payload)?;
    let len = section.as_ref().map_or(1, Section::len).next_multiple_of(CHUNK as u64);
    let bytes = Arena::new(pool).pages(len)?;
    bytes.fill(0);
    if let Some(section) = section {
        for (chunk, index) in bytes.as_chunks_mut().0.iter_mut().zip(0..) {
            section.read_chunk(index, chunk).map_err(BuildError::Payload)?;
        }
    }
    let damaged = |_| BuildError::Payload(Error::Damaged(Part::Manifest));
    let (trailer, _) = Trailer::try_ref_from_prefix(bytes).map_err(damaged)?;
    Ok((trailer, Records(bytes.get(CHUNK..).unwrap_or_default())))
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
