//! Giving each CPU four test guests. Its runner, and a second vCPU, go on the next CPU.

use core::time::Duration;

use hardtack::parts::{AddressSpaceBuilder, BuiltGuest, CpuInfo, CpuJob, Epilogue, GuestSpec};
use hardtack::parts::{JobGroup, TASK_STACK, bring_up, build_guest, obstacle_to_direct_interrupts};
use hardtack_cpu::{ApicId, Backend, cpuid};
use hardtack_manifest::{Entry, Hypercalls, Restart};
use hardtack_mmu::{Access, Arena, Extent, GuestMemory, OutOfMemory};
use hardtack_platform::{Cpu, Cpus, Machine, fatal, halt};
use hardtack_sync::{Doorbell, Inbox};
use hardtack_types::{low8, low32};
use hardtack_vmm::{BuildError, ControlChannel, DeviceTask, Task, TaskSlot, VcpuTask, Waker};

use crate::calls::Calls;
use crate::catalog::{KINDS, Kind};
use crate::report::{Progress, Tests};
use crate::runner::{Runner, RunnerConfig, say};
use crate::test_guest::{BspTask, HelperTask, TestGuest};
use crate::verdict::Testbed;
use crate::{devices, map, stand_in};

const HYPERVISOR_LEAF: u32 = 0x4000_0000;

/// A CPU's tasks, while they are being gathered: its BSPs, and earlier CPUs' APs, device task and runner.
type Slots<B> = heapless::Vec<TaskSlot<B, Cpu>, { KINDS + 4 }>;

/// A CPU's APIC ID, number and stack.
type Place = (ApicId, (usize, Extent));

/// Runs the self-test on backend `B`.
pub fn start<B: Backend>(mut machine: Machine) -> ! {
    let (_, cpus) = bring_up::<B>(&mut machine);
    let tests = Tests::chosen(machine.command_line).unwrap_or_else(|name| {
        fatal(format_args!(
            "no test is called `{name}`: after `selftest=`, list some of {}",
            Tests::ALL
        ))
    });
    if tests.is_empty() {
        fatal(format_args!("`selftest=` leaves no test to run: name one without a `-`"));
    }
    let listed = devices::report(&machine, cpus.id(0).unwrap_or_default()).map_err(Into::into);
    let jobs = listed.and_then(|()| build(&machine, &cpus, tests)).unwrap_or_else(|_| {
        fatal(format_args!("too little RAM: the self-test needs 16 MiB for each CPU: add RAM"))
    });
    cpus.launch(jobs.iter_mut().map(|job| job as _))
}

/// What every address space maps for the tests of one CPU. It is all made first, as a space can be
/// finished only once the common arena is complete.
struct CpuUnderTest {
    runner: Waker,
    /// In the order of [`Kind`].
    guests: [TestGuest; KINDS],
    /// That of the vCPU of [`Kind::Closed`].
    inbox: Option<Inbox>,
    /// This CPU and the next two.
    cpus: [Place; 3],
}

struct Builder<'a, B: Backend> {
    machine: &'a Machine,
    common: Arena<'a>,
    progress: &'static Progress,
    slots: &'static mut [Slots<B>],
}

#[inline(never)]
fn build<B: Backend>(
    machine: &Machine,
    cpus: &Cpus<CpuInfo<B>>,
    tests: Tests,
) -> Result<&'static mut [CpuJob<B>], BuildError> {
    let (mut common, mut scratch) = (Arena::new(&machine.pool), Arena::new(&machine.pool));
    let all = &*scratch.collect(cpus.reports().map(|(id, _)| id).zip(cpus.stacks().enumerate()))?;
    let progress = &*common.place(Progress::new(tests, all.len()))?;
    // Without a serial port, the machine stays on for an operator who reads the screen.
    let powers_off = !machine.has_option("stay-on") && machine.outlets.uart().is_some();
    let power = powers_off.then_some(machine.power);
    // Any CPU may be the one that hangs, so whichever comes first ends the report.
    let epilogue: Epilogue = common.place(move |_: &mut Cpu, _| {
        if let Some(report) = progress.report.try_lock() {
            report.summarize(say);
            power.map_or_else(|| halt(), |power| power.off())
        }
    })?;
    let group = JobGroup::new(&mut common)?;
    let no_direct = cpus.reports().enumerate().find_map(|(number, (id, info))| {
        obstacle_to_direct_interrupts(machine, id, B::has_direct_profile(info.features(number)))
    });
    let ring = |skipped| all.iter().copied().cycle().skip(skipped);
    let under_test = &*common
        .try_map(all.iter().zip(ring(1)).zip(ring(2)), |common, ((&a, b), c)| {
            CpuUnderTest::new(common, [a, b, c], no_direct.is_none())
        })?;
    let slots = common.collect(all.iter().map(|_| Slots::new()))?;

    let mut builder = Builder { machine, common, progress, slots };
    let pairs = under_test.iter().zip(under_test.iter().cycle().skip(1));
    for (number, ((id, info), (cpu, next))) in cpus.reports().zip(pairs).enumerate() {
        machine.prefer_node(machine.node_of(id));
        let abilities = B::abilities(info.features(number));
        let testbed = Testbed { abilities, cpus: all.len(), no_direct, qemu: is_qemu() };
        builder.build_tests(cpu, next.runner, testbed)?;
    }
    let each_cpu = builder.slots.iter_mut().zip(cpus.reports()).enumerate();
    Ok(scratch.try_map(each_cpu, |_, (number, (slots, (_, info)))| {
        group.job(machine, number, info, slots, Some(epilogue))
    })?)
}

impl CpuUnderTest {
    fn new(common: &mut Arena, cpus: [Place; 3], has_direct: bool) -> Result<Self, OutOfMemory> {
        let [own, next, third] = cpus.map(|(id, _)| id);
        let waker =
            |common: &mut Arena, cpu| Ok(Waker { bell: common.place(Doorbell::new())?, cpu });
        let device_task = (has_direct && own != next).then(|| waker(common, next)).transpose()?;
        let mut guest = |second: ApicId, device_task| {
            let cpus = [own, second].into_iter().take(if second == own { 1 } else { 2 });
            common.try_map(cpus, waker).map(|wakers| TestGuest::new(wakers, device_task))
        };
        let guests =
            [guest(own, None)?, guest(own, None)?, guest(next, None)?, guest(third, device_task)?];
        let inbox = Kind::Closed.of(&guests).wakers.first().map(|vcpu| Inbox::new(vcpu.bell));
        Ok(Self { runner: waker(common, next)?, guests, inbox, cpus })
    }

    /// The number and the stack of the one of its CPUs that `waker` names.
    fn place_of(&self, waker: Waker) -> (usize, Extent) {
        self.cpus.iter().find(|(id, _)| *id == waker.cpu).unwrap_or(&self.cpus[0]).1
    }
}

impl<B: Backend> Builder<'_, B> {
    /// Makes the guests and the runner of one CPU. `next` is the runner whose turn follows.
    #[inline(never)]
    fn build_tests(
        &mut self,
        cpu: &'static CpuUnderTest,
        next: Waker,
        testbed: Testbed,
    ) -> Result<(), BuildError> {
        let mut space = AddressSpaceBuilder::new(self.machine)?;
        let mut build = |kind| {
            let channel = self.build_guest(cpu, kind, testbed)?;
            space.map(Extent::holding(channel), Access::Data)?;
            Ok::<_, BuildError>(channel)
        };
        let channels =
            [build(Kind::Open)?, build(Kind::Closed)?, build(Kind::Pair)?, build(Kind::Direct)?];
        let ([(_, (number, _)), (_, (next_cpu, stack)), _], own) = (cpu.cpus, cpu.runner);
        let (guests, progress) = (&cpu.guests, self.progress);
        let config = RunnerConfig { number, testbed, guests, channels, own, next, progress };
        let task = space.arena.place(Runner::new(config))?;
        self.add(next_cpu, TaskSlot::io(task, space.domain(stack, TASK_STACK)?, own.bell));
        Ok(space.finish(&self.common)?)
    }

    #[inline(never)]
    fn build_guest(
        &mut self,
        cpu: &'static CpuUnderTest,
        kind: Kind,
        testbed: Testbed,
    ) -> Result<&'static ControlChannel, BuildError> {
        let (control, runner, progress) = (kind.of(&cpu.guests), cpu.runner, self.progress);
        let ram = if kind == Kind::Open { &map::RAM[..] } else { &map::RAM[..1] };
        let config = describe(kind, control.wakers.len());
        let spec = &mut GuestSpec::new(&self.machine.pool, config, control.wakers)?;
        let (pool, mut space) = (&self.machine.pool, AddressSpaceBuilder::new(self.machine)?);
        let mut memory = GuestMemory::new::<B::Nested>(pool, ram, self.machine.largest_page)?;
        if let (Kind::Closed | Kind::Direct, [own, ..]) = (kind, control.wakers) {
            let inbox = cpu.inbox.as_ref().filter(|_| kind == Kind::Closed);
            spec.passed = stand_in::pass(pool, &mut space, &mut memory, own.cpu, inbox)?;
        }
        spec.device_task = control.device_task;
        let BuiltGuest { mut space, guest, wakers, device_task } =
            build_guest(self.machine, spec, space, memory, runner, |_| Ok(()), Duration::ZERO)?;
        if let Some((task, own)) = DeviceTask::new(guest).zip(device_task) {
            let ((number, stack), task) = (cpu.place_of(own), space.arena.place(task)?);
            let task = space.arena.place(HelperTask { task, control, progress, own })?;
            self.add(number, TaskSlot::io(task, space.domain(stack, TASK_STACK)?, own.bell));
        }
        for (index, &own) in (0..=u8::MAX).zip(wakers) {
            let (number, stack) = cpu.place_of(own);
            let vcpu = VcpuTask::<B, Calls>::new(&mut space.arena, guest, index)?;
            let task: &mut dyn Task<B, Cpu> = if index == 0 {
                space.arena.place(BspTask {
                    vcpu,
                    guest,
                    control,
                    progress,
                    own,
                    runner,
                    tlb_tags: testbed.abilities.tlb_tags,
                    earlier_halts: 0,
                    to_load: None,
                })?
            } else {
                space.arena.place(HelperTask { task: vcpu, control, progress, own })?
            };
            self.add(number, TaskSlot::vcpu(task, space.domain(stack, TASK_STACK)?, own.bell));
        }
        space.finish(&self.common)?;
        Ok(spec.channel)
    }

    fn add(&mut self, cpu: usize, slot: TaskSlot<B, Cpu>) {
        if let Some(slots) = self.slots.get_mut(cpu) {
            slots.extend([slot]);
        }
    }
}

fn describe(kind: Kind, cpus: usize) -> hardtack_manifest::Guest {
    let (eip, gdt_base) = (low32(map::FLAT_ENTRY), low32(map::GDT));
    hardtack_manifest::Guest {
        name: "guest".try_into().unwrap_or_default(),
        memory: map::RAM[0].end,
        cpus: low8(cpus as u64),
        restart: Restart::Never,
        hypercalls: match kind {
            Kind::Open => Hypercalls::User,
            Kind::Closed => Hypercalls::Off,
            Kind::Pair | Kind::Direct => Hypercalls::Kernel,
        },
        entry: Entry { eip, gdt_base, gdt_limit: const { map::GDT_BYTES - 1 }, ..Entry::default() },
        ..Default::default()
    }
}

/// Whether this CPU is QEMU's emulation of one.
fn is_qemu() -> bool {
    let signature = core::arch::x86_64::__cpuid(HYPERVISOR_LEAF).ebx;
    cpuid::HYPERVISOR.here() && signature.to_le_bytes() == *b"TCGT"
}
