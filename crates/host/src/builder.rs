//! Putting the host together: first the services, then the guests, then each CPU's tasks.

use core::ops::Range;
use core::time::Duration;

use hardtack_cpu::Backend;
use hardtack_manifest::layout::rom;
use hardtack_manifest::limit;
use hardtack_mmu::{Arena, Frames, GuestMemory, OutOfMemory};
use hardtack_platform::{Cpu, Cpus, IO_BELL, Machine, read_cmos};
use hardtack_sync::Doorbell;
use hardtack_types::{KIB, low8};
use hardtack_vdev::rtc;
use hardtack_vmm::device::Attach;
use hardtack_vmm::hypercall::Hypercalls;
use hardtack_vmm::{BuildError, DeviceTask, TaskSlot, VcpuTask, Waker};

use crate::address_space::{AddressSpaceBuilder, TASK_STACK};
use crate::cpu_info::CpuInfo;
use crate::guest::{BuiltGuest, GuestSpec, build_guest};
#[cfg(feature = "updates")]
use crate::handover::{Heir, KeptMemory, Spare, Successor};
use crate::job::{CpuJob, Epilogue, JobGroup};
use crate::plan::BootPlan;
use crate::services::{self, MachineShutdown, ServiceTask, Setup};
use crate::{banner, direct, strings};

/// Enough to report an NMI or a machine check.
const IDLE_STACK: u64 = 8 * KIB;

/// The RAM that the last host has left a guest.
type KeptRam<'a> = Option<&'a mut dyn Iterator<Item = Frames>>;
type NewMemory = fn(&Machine, &[Range<u64>], KeptRam) -> Result<GuestMemory, OutOfMemory>;

fn new_memory<B: Backend>(
    machine: &Machine,
    ranges: &[Range<u64>],
    kept: KeptRam,
) -> Result<GuestMemory, OutOfMemory> {
    let kept = kept.filter(|_| cfg!(feature = "updates"));
    GuestMemory::adopting::<B::Nested>(
        &machine.pool,
        ranges,
        rom::RANGE,
        machine.largest_page,
        kept,
    )
}

struct Builder<'pool> {
    machine: &'pool Machine,
    /// Every address space maps this arena.
    common: Arena<'pool>,
    /// The services' address space.
    io: AddressSpaceBuilder<'pool>,
    guests: heapless::Vec<BuiltGuest<'pool>, { limit::GUESTS }>,
    shutdown: &'static MachineShutdown,
    #[cfg(feature = "updates")]
    successor: Option<Successor>,
}

/// Puts everything together, ends the banner, and returns a job for each CPU. `free` is the RAM that there
/// was at first.
#[inline(never)]
pub(crate) fn build<B: Backend, H: Hypercalls>(
    machine: &Machine,
    plan: &BootPlan,
    cpus: &Cpus<CpuInfo<B>>,
    attach: Attach,
    free: u64,
) -> Result<&'static mut [CpuJob<B>], BuildError> {
    let (mut common, io) = (Arena::new(&machine.pool), AddressSpaceBuilder::new(machine)?);
    let shutdown = &*common.place(MachineShutdown::default())?;
    let mut builder = Builder {
        machine,
        common,
        io,
        guests: heapless::Vec::new(),
        shutdown,
        #[cfg(feature = "updates")]
        successor: None,
    };
    let has_profile = |cpu| {
        let found = cpus.reports().find(|&(id, _)| id == cpu);
        found.and_then(|(_, info)| info.features).is_some_and(B::has_direct_profile)
    };
    let mut direct = 0;
    if cfg!(feature = "direct-interrupts") {
        direct = direct::grant(machine, plan, plan.trailer.direct_interrupts.get(), &has_profile);
    }
    let (mut services, epilogue) =
        builder.build_services_and_guests(plan, direct, new_memory::<B>, attach)?;
    let Builder { common, io, guests, .. } = &mut builder;
    let (group, mut idle) = (JobGroup::new(common)?, AddressSpaceBuilder::new(machine)?);

    let each_cpu = cpus.reports().zip(cpus.stacks()).enumerate();
    let jobs =
        Arena::new(&machine.pool).try_map(each_cpu, |_, (number, ((id, info), stack))| {
            machine.prefer_node(machine.node_of(id));
            let mut slots = heapless::Vec::<_, { limit::GUESTS + services::COUNT }>::new();
            for BuiltGuest { space, guest, wakers, device_task } in guests.iter_mut() {
                if let Some((index, waker)) =
                    wakers.iter().enumerate().find(|(_, vcpu)| vcpu.cpu == id)
                {
                    let task = VcpuTask::<B, H>::new(&mut space.arena, guest, low8(index as u64))?;
                    let domain = space.domain(stack, TASK_STACK)?;
                    slots.extend([TaskSlot::vcpu(task, domain, waker.bell)]);
                }
                if let Some(Waker { bell, .. }) = device_task.filter(|task| task.cpu == id)
                    && let Some(task) = DeviceTask::new(guest)
                {
                    let task = space.arena.place(task)?;
                    slots.extend([TaskSlot::io(task, space.domain(stack, TASK_STACK)?, bell)]);
                }
            }
            let is_io = number == usize::from(plan.placement.io);
            for task in if is_io { core::mem::take(&mut services) } else { &mut [] } {
                let bell = task.bell;
                slots.extend([TaskSlot::io(task, io.domain(stack, TASK_STACK)?, bell)]);
            }
            if slots.is_empty() {
                return Ok(CpuJob::idle(idle.domain(stack, IDLE_STACK)?));
            }
            let count = slots.len();
            let slots = common.collect(slots.into_iter().take(count))?;
            group.job(machine, number, info, slots, is_io.then_some(epilogue))
        })?;

    #[cfg(feature = "updates")]
    let spare = match (jobs.first_mut(), builder.successor) {
        (Some(job), successor @ Some(_)) => {
            job.successor = successor;
            Some(Spare::map(machine, &mut builder.io, plan.guests.len())?)
        }
        _ => None,
    };
    let spaces = builder.guests.into_iter().map(|guest| guest.space).chain([builder.io, idle]);
    for space in spaces {
        space.finish(&builder.common)?;
    }
    banner::guests(machine, plan, free);
    #[cfg(feature = "updates")]
    spare.into_iter().for_each(|spare| spare.claim(machine, &shutdown.handover));
    Ok(jobs)
}

impl Builder<'_> {
    /// The part that is the same on either backend. The services take their RAM before the guests
    /// do, since some controllers reach only the low 4 GiB. `direct` has a bit for each guest with direct
    /// interrupts.
    #[inline(never)]
    fn build_services_and_guests(
        &mut self,
        plan: &BootPlan,
        direct: u64,
        new_memory: NewMemory,
        attach: Attach,
    ) -> Result<(&'static mut [ServiceTask], Epilogue), BuildError> {
        let Self { machine, common, io, guests, .. } = self;
        let shutdown = self.shutdown;
        let each_guest = plan.guests.iter().zip(&plan.placement.guests);
        let specs = Arena::new(&machine.pool).try_map(each_guest, |_, (config, placed)| {
            let wakers = common.try_map(&placed.cpus, |common, &cpu| {
                let bell = common.place(Doorbell::new())?;
                Ok::<_, OutOfMemory>(Waker { bell, cpu: plan.apic_id(cpu) })
            })?;
            machine.prefer_node(placed.node);
            GuestSpec::new(&machine.pool, config.clone(), wakers)
        })?;

        let console = Waker { bell: &IO_BELL, cpu: plan.apic_id(plan.placement.io) };
        for (_, spec) in specs.iter_mut().enumerate().filter(|(index, _)| direct >> index & 1 != 0)
        {
            spec.device_task = Some(Waker { bell: common.place(Doorbell::new())?, ..console });
        }
        machine.prefer_node(machine.node_of(console.cpu));
        let setup = &mut Setup::new(machine, plan, io, specs, shutdown)?;
        let services = services::build(setup)?;
        #[cfg(feature = "passthrough")]
        let mut answers = setup.grant_functions(common)?.iter_mut();

        let (date, own) = (|| date(machine), (setup.this_machine, setup.state));
        #[cfg(feature = "updates")]
        let (heir, network) = (Heir::take(machine), setup.network);
        #[cfg(feature = "updates")]
        let date = || heir.as_ref().map_or_else(date, Heir::date);
        let date = date();
        own.0.announce(plan.records);
        for ((spec, placed), index) in specs.iter_mut().zip(&plan.placement.guests).zip(0..=u8::MAX)
        {
            machine.prefer_node(placed.node);
            #[cfg(feature = "updates")]
            let mut kept = heir.as_ref().and_then(|heir| heir.claim(index, &spec.config)).map(
                |KeptMemory { ram, overlays }| {
                    spec.overlays = overlays;
                    ram.into_iter()
                },
            );
            #[cfg(not(feature = "updates"))]
            let mut kept = None::<core::iter::Empty<_>>;
            let (ram, kept) = (spec.config.memory_ranges(), kept.as_mut().map(|it| it as _));
            #[cfg_attr(not(feature = "passthrough"), expect(unused_mut))]
            let (mut space, mut memory) =
                (AddressSpaceBuilder::new(machine)?, new_memory(machine, &ram, kept)?);
            #[cfg(feature = "passthrough")]
            {
                let answer = answers.next().and_then(Option::take);
                spec.passed =
                    crate::passthrough::wire(machine, spec, answer, &mut space, &mut memory)?;
            }
            if cfg!(any(feature = "machines", feature = "secrets")) {
                strings::provide(plan, own, index, spec, &mut space.arena)?;
            }
            guests.extend([build_guest(machine, spec, space, memory, console, attach, date)?]);
        }
        let (power, default) = (machine.power, plan.payload.host().when_all_stopped);
        #[cfg(feature = "updates")]
        {
            heir.into_iter().for_each(|heir| heir.restore(machine, plan.guests, guests, network));
            let successor = || Successor::new(machine, &shutdown.handover, guests, network, date);
            self.successor = plan.trailer.has_slots().then(successor).transpose()?;
        }
        #[cfg(feature = "updates")]
        let boot_cpu = plan.apic_id(0);
        let epilogue = common.place(move |cpu: &mut Cpu, stuck| {
            #[cfg(feature = "updates")]
            if stuck == 0 && shutdown.handover.begin(cpu, boot_cpu) {
                return;
            }
            shutdown.finish(cpu, stuck, power, default)
        })?;
        Ok((ServiceTask::group(machine, services, &mut io.arena, guests)?, epilogue))
    }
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
