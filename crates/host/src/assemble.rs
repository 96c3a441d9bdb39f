//! Giving each guest its RAM, its state and an address space that holds nothing of another's.
//!
//! | in the space of | host image, common arena | a CPU's stack | a guest's link and cables | its arena, RAM and sections |
//! |---|---|---|---|---|
//! | that guest | yes | if it runs there | yes | yes |
//! | another guest | yes | if it runs there | no | no |
//! | host I/O | yes | if it runs there | yes | no |

use core::ops::Range;
use core::time::Duration;

use hardtack_boot::{Cpu, Cpus, DEVICE_BELL, DISK_BELL, IO_BELL, Machine, read_cmos};
use hardtack_cpu::Backend;
use hardtack_manifest::{Identity, layout, limit};
use hardtack_mmu::{
    Access, AddressSpace, Arena, Domain, Extent, FramePool, GuestMemory, OutOfMemory, PageSize,
};
use hardtack_sync::Doorbell;
use hardtack_types::{KIB, low8};
use hardtack_vdev::rtc;
use hardtack_vmm::device::Attach;
use hardtack_vmm::hypercall::Hypercalls;
use hardtack_vmm::{BuildError, Guest, Leases, Link, Nics, Parts, Seat, VcpuTask, Waker};

use crate::console::{ConsoleTask, Port, Relay};
use crate::job::{CpuJob, Shared, Work};
use crate::network::{NetworkTask, Networks};
use crate::start::{Layout, Survey};
use crate::status::Facts;
use crate::storage::{Storage, StorageTask};

/// The stack of a vCPU or of host I/O.
pub const TASK_STACK: u64 = 32 * KIB;
/// Enough to report an NMI or a machine check.
const IDLE_STACK: u64 = 8 * KIB;

/// An address space, and the arena that only it maps.
pub struct Home<'pool> {
    pool: &'pool FramePool,
    space: AddressSpace,
    /// The arena.
    pub arena: Arena<'pool>,
}

impl<'pool> Home<'pool> {
    /// One that maps only the host's image.
    pub fn new(machine: &'pool Machine) -> Result<Self, OutOfMemory> {
        Ok(Self {
            pool: &machine.pool,
            space: machine.address_space()?,
            arena: Arena::new(&machine.pool),
        })
    }

    /// Adds `extent`.
    pub fn map(&mut self, extent: Extent, access: Access) -> Result<(), OutOfMemory> {
        self.space.map(self.pool, extent, access)
    }

    /// A place to run here, for the CPU whose own stack is `caller`.
    pub fn domain(&mut self, caller: Extent, stack: u64) -> Result<Domain, OutOfMemory> {
        self.map(caller, Access::Data)?;
        Domain::new(self.pool, &mut self.space, stack)
    }

    /// Maps the arenas, which must be complete.
    pub fn finish(mut self, common: &Arena) -> Result<(), OutOfMemory> {
        self.space.map_arena(self.pool, &self.arena)?;
        self.space.map_arena(self.pool, common)
    }
}

/// A guest in its home.
#[expect(missing_docs, reason = "each is named by its type")]
pub struct Tenant<'pool> {
    pub home: Home<'pool>,
    pub guest: &'static Guest,
    pub wakers: &'static [Waker],
    pub link: &'static Link,
}

/// [`GuestMemory::new`] for a backend's format of nested tables.
pub type Nested = fn(&FramePool, &[Range<u64>], PageSize) -> Result<GuestMemory, OutOfMemory>;

type Tenants<'pool> = heapless::Vec<Tenant<'pool>, { limit::GUESTS }>;

/// The tasks of host I/O, and what all CPUs share.
struct Services {
    console: &'static mut ConsoleTask,
    networks: Option<&'static mut NetworkTask>,
    storage: Option<&'static mut StorageTask>,
    shared: &'static Shared,
}

/// Puts everything together, and returns a job for each CPU.
#[inline(never)]
pub(crate) fn assemble<B: Backend, H: Hypercalls>(
    machine: &Machine,
    layout: &Layout,
    cpus: &Cpus<Survey<B>>,
    attach: Attach,
) -> Result<&'static mut [CpuJob<B>], BuildError> {
    let (placement, io_cpu) = (&layout.placement, usize::from(layout.placement.io));
    let (mut common, mut tenants) = (Arena::new(&machine.pool), Tenants::new());
    let (mut io, mut idle) = (Home::new(machine)?, Home::new(machine)?);
    let nested = GuestMemory::new::<B::Nested>;
    let Services { console, networks, storage, shared } =
        furnish(machine, layout, (nested, attach), &mut common, &mut io, &mut tenants)?;
    let io_tasks =
        [Some(console as _), networks.map(|task| task as _), storage.map(|task| task as _)];
    let io_count = io_tasks.iter().flatten().count();
    let mut io_tasks = (io_tasks.into_iter().zip([&IO_BELL, &DEVICE_BELL, &DISK_BELL]))
        .filter_map(|(task, bell)| Some((task?, bell)));

    let mut surveys = cpus.reports();
    let jobs = common.slice(cpus.reports().count(), |common, number| {
        let ((id, survey), stack) = surveys.next().zip(cpus.stack(number)).ok_or(OutOfMemory)?;
        machine.prefer_node(machine.node_of(id));
        let mut vcpus = placement.guests.iter().enumerate().filter_map(|(guest, seats)| {
            Some((guest, seats.cpus.iter().position(|&cpu| usize::from(cpu) == number)?))
        });
        let count =
            vcpus.clone().count().saturating_add(if number == io_cpu { io_count } else { 0 });
        if count == 0 {
            return Ok(CpuJob::idle(idle.domain(stack, IDLE_STACK)?));
        }
        let seats = common.slice(count, |_, _| {
            let Some((guest, index)) = vcpus.next() else {
                let (task, bell) = io_tasks.next().ok_or(OutOfMemory)?;
                return Ok(Seat::<B, Cpu>::io(task, io.domain(stack, TASK_STACK)?, bell));
            };
            let Tenant { home, guest, wakers, .. } = tenants.get_mut(guest).ok_or(OutOfMemory)?;
            let task = VcpuTask::<B, H>::new(&mut home.arena, guest, low8(index as u64))?;
            let bell = wakers.get(index).ok_or(OutOfMemory)?.bell;
            Ok::<_, OutOfMemory>(Seat::vcpu(task, home.domain(stack, TASK_STACK)?, bell))
        })?;
        let work = Work { number, seats, survey, pages: B::pages(&machine.pool)? };
        Ok::<_, OutOfMemory>(CpuJob::busy(work, shared, number == io_cpu))
    })?;

    let homes = tenants.into_iter().map(|tenant| tenant.home);
    homes.chain([io, idle]).try_for_each(|home| home.finish(&common))?;
    Ok(jobs)
}

/// Makes the guests and host I/O, which are the same on either backend.
#[inline(never)]
fn furnish<'pool>(
    machine: &'pool Machine,
    layout: &Layout,
    (nested, attach): (Nested, Attach),
    common: &mut Arena,
    io: &mut Home<'pool>,
    tenants: &mut Tenants<'pool>,
) -> Result<Services, BuildError> {
    let placement = &layout.placement;
    let console = Waker { bell: &IO_BELL, cpu: layout.id(placement.io)? };
    machine.prefer_node(machine.node_of(console.cpu));
    let mut relay = Relay::new(&mut io.arena)?;
    let mut networks = Networks::new(machine, &layout.payload, io, &mut relay, console.cpu)?;
    let mut storage = Storage::new(machine, &layout.payload, layout.guests, io, console.cpu)?;

    let date = date(machine);
    for (config, seats) in layout.guests.iter().zip(&placement.guests) {
        let wakers = common.slice(seats.cpus.len(), |common, index| {
            let cpu = layout.id(*seats.cpus.get(index).ok_or(OutOfMemory)?)?;
            Ok::<_, OutOfMemory>(Waker { bell: common.place(Doorbell::new())?, cpu })
        })?;
        machine.prefer_node(seats.node);
        let (nics, cables) =
            networks.as_mut().map(|all| all.nics_of(tenants.len())).unwrap_or_default();
        let (leases, pipes) =
            storage.as_mut().map(|all| all.leases_of(tenants.len())).unwrap_or_default();
        let ram = layout::ram(config.memory);
        let mut tenant =
            house(machine, nested, config, &ram, wakers, console, (nics, leases, attach), date)?;
        cables
            .into_iter()
            .chain(pipes)
            .try_for_each(|pages| tenant.home.map(pages, Access::Data))?;
        io.map(Extent::holding(tenant.link), Access::Data)?;
        tenants.push(tenant).map_err(|_| OutOfMemory)?;
    }

    let ports = io.arena.slice(tenants.len(), |_, index| {
        let Tenant { link, wakers, .. } = tenants.get(index).ok_or(OutOfMemory)?;
        let (guest, seats) =
            layout.guests.get(index).zip(placement.guests.get(index)).ok_or(OutOfMemory)?;
        let facts =
            Facts { name: guest.name.clone(), cpus: seats.cpus.clone(), memory: guest.memory };
        Ok::<_, OutOfMemory>(Port::new(link, *wakers.first().ok_or(OutOfMemory)?, facts))
    })?;
    let shared = Shared::new(common, machine.power, layout.payload.host().when_all_stopped)?;
    let console =
        ConsoleTask::new(&mut io.arena, machine, layout, ports, relay, console.cpu, &shared.wish)?;
    let networks = networks.map(|all| all.into_task(&mut io.arena, tenants, relay)).transpose()?;
    let storage = storage.map(|all| all.into_task(&mut io.arena, tenants, relay)).transpose()?;
    Ok(Services { console, networks, storage, shared })
}

/// Gives one guest its home, with RAM at `ram`.
#[inline(never)]
#[expect(clippy::too_many_arguments, reason = "each is a different part of the guest")]
pub fn house<'pool>(
    machine: &'pool Machine,
    nested: Nested,
    config: &hardtack_manifest::Guest,
    ram: &[Range<u64>],
    wakers: &'static [Waker],
    console: Waker,
    (nics, leases, attach): (Nics, Leases, Attach),
    date: Duration,
) -> Result<Tenant<'pool>, BuildError> {
    let mut home = Home::new(machine)?;
    let link = &*Arena::new(home.pool).zeroed::<Link>()?;
    home.map(Extent::holding(link), Access::Data)?;
    for section in config.sections() {
        let bytes = machine.payload.get(section.range()).unwrap_or_default();
        home.map(Extent::holding(bytes), Access::ReadOnly)?;
    }
    let memory = nested(home.pool, ram, machine.largest_page)?;
    for region in memory.regions() {
        home.map(region.extent, Access::Data)?;
    }
    let (config, payload) = (config.clone(), machine.payload);
    let identity = machine.uuid.map(|uuid| Identity::new(uuid, &config.name)).unwrap_or_default();
    let parts = Parts {
        config,
        identity,
        memory,
        payload,
        link,
        console,
        nics,
        leases,
        attach,
        date,
        clock_start: machine.clock_start,
    };
    let guest = Guest::new(&mut home.arena, parts, wakers)?;
    Ok(Tenant { home, guest, wakers, link })
}

/// The time since 1970 at which the host's clock began. Without an RTC, that was 1970.
fn date(machine: &Machine) -> Duration {
    let century = machine.century_register();
    let seconds = read_cmos(century).and_then(|(time, centuries)| {
        let register = |index: u8| time.get(usize::from(index)).copied().or(centuries).unwrap_or(0);
        rtc::Reading::new(century, register).unix_seconds()
    });
    // The reading is half a second old on average.
    let now = Duration::from_secs(seconds.unwrap_or(0)).saturating_add(Duration::from_millis(500));
    now.saturating_sub(Duration::from_nanos(machine.clock().now().as_nanos()))
}
