//! Putting the host together: first the services, then the guests, then each CPU's tasks.

use core::ops::Range;
use core::time::Duration;

use hardtack_cpu::Backend;
use hardtack_manifest::layout::rom;
use hardtack_manifest::limit;
use hardtack_mmu::{Arena, FramePool, GuestMemory, OutOfMemory, PageSize};
use hardtack_platform::{Cpus, IO_BELL, Machine, read_cmos};
use hardtack_sync::Doorbell;
use hardtack_types::{KIB, low8};
use hardtack_vdev::rtc;
use hardtack_vmm::device::Attach;
use hardtack_vmm::hypercall::Hypercalls;
use hardtack_vmm::{BuildError, DeviceTask, TaskSlot, VcpuTask, Waker};

use crate::address_space::{AddressSpaceBuilder, TASK_STACK};
use crate::cpu_info::CpuInfo;
use crate::guest::{BuiltGuest, GuestSpec, build_guest};
use crate::job::{CpuJob, Epilogue, JobGroup};
use crate::plan::BootPlan;
use crate::services::{self, MachineShutdown, ServiceTask, Setup};
use crate::{direct, strings};

/// Enough to report an NMI or a machine check.
const IDLE_STACK: u64 = 8 * KIB;

/// [`GuestMemory::with_rom`] for a backend's format of nested tables.
type NewMemory =
    fn(&FramePool, &[Range<u64>], Range<u64>, PageSize) -> Result<GuestMemory, OutOfMemory>;

struct Builder<'pool> {
    machine: &'pool Machine,
    /// Every address space maps this arena.
    common: Arena<'pool>,
    /// The services' address space.
    io: AddressSpaceBuilder<'pool>,
    guests: heapless::Vec<BuiltGuest<'pool>, { limit::GUESTS }>,
}

/// Puts everything together, and returns a job for each CPU.
#[inline(never)]
pub(crate) fn build<B: Backend, H: Hypercalls>(
    machine: &Machine,
    plan: &BootPlan,
    cpus: &Cpus<CpuInfo<B>>,
    attach: Attach,
) -> Result<&'static mut [CpuJob<B>], BuildError> {
    let (common, io) = (Arena::new(&machine.pool), AddressSpaceBuilder::new(machine)?);
    let mut builder = Builder { machine, common, io, guests: heapless::Vec::new() };
    let has_profile = |cpu| {
        let found = cpus.reports().find(|&(id, _)| id == cpu);
        found.and_then(|(_, info)| info.features).is_some_and(B::has_direct_profile)
    };
    let mut direct = 0;
    if cfg!(feature = "direct-interrupts") {
        direct = direct::grant(machine, plan, plan.trailer.direct_interrupts.get(), &has_profile);
    }
    let new_memory = GuestMemory::with_rom::<B::Nested>;
    let (mut services, epilogue) =
        builder.build_services_and_guests(plan, direct, new_memory, attach)?;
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

    let spaces = builder.guests.into_iter().map(|guest| guest.space).chain([builder.io, idle]);
    for space in spaces {
        space.finish(&builder.common)?;
    }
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
        let Self { machine, common, io, guests } = self;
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
        let shutdown = &*common.place(MachineShutdown::default())?;
        let setup = &mut Setup::new(machine, plan, io, specs, shutdown)?;
        let services = services::build(setup)?;
        #[cfg(feature = "passthrough")]
        let mut answers = setup.grant_functions(common)?.iter_mut();

        let (date, own) = (date(machine), (setup.this_machine, setup.state));
        own.0.announce(plan.records);
        for ((spec, placed), index) in specs.iter_mut().zip(&plan.placement.guests).zip(0..=u8::MAX)
        {
            machine.prefer_node(placed.node);
            let (ram, largest) = (spec.config.memory_ranges(), machine.largest_page);
            #[cfg_attr(not(feature = "passthrough"), expect(unused_mut))]
            let (mut space, mut memory) = (
                AddressSpaceBuilder::new(machine)?,
                new_memory(&machine.pool, &ram, rom::RANGE, largest)?,
            );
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
        let epilogue =
            common.place(move |cpu, stuck| shutdown.finish(cpu, stuck, power, default))?;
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
