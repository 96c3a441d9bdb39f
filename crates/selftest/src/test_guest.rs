//! A guest under test: its vCPUs' tasks, which boot it on demand.

use hardtack_cpu::spec::{cr0, efer};
use hardtack_cpu::{Backend, DescriptorTable, Platform, State};
use hardtack_manifest::Entry;
use hardtack_platform::{Cpu, IO_BELL, fatal};
use hardtack_sync::Lock;
use hardtack_types::{GuestPhysAddr, GuestRam, Instant, PAGE_SIZE, low8};
use hardtack_vmm::{Context, Guest, Poll, Task, VcpuTask, Waker};

use crate::calls::Calls;
use crate::catalog::Start;
use crate::load::load;
use crate::map::{self, on_board};
use crate::report::Progress;

/// The exits of one boot that a guest cannot see.
#[derive(Clone, Copy, Default)]
pub struct Exits {
    pub halts: u64,
    pub spinning: bool,
    pub bus_lock: bool,
    /// A CPU of the host's has had an NMI, or the vector of the machine's serial port.
    pub has_strayed: bool,
}

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Off,
    BootRequested(fn(), Start),
    On,
    Killed,
}

/// How the runner reaches a guest.
pub struct TestGuest {
    pub wakers: &'static [Waker],
    /// Present if it has direct interrupts.
    pub device_task: Option<Waker>,
    phase: Lock<Phase>,
    exits: Lock<Exits>,
}

impl TestGuest {
    pub fn new(wakers: &'static [Waker], device_task: Option<Waker>) -> Self {
        Self { wakers, device_task, phase: Lock::default(), exits: Lock::default() }
    }

    /// Boots the guest, which must be off, to run `main`.
    pub fn boot(&self, cpu: &Cpu, main: fn(), start: Start) {
        *self.phase.lock() = Phase::BootRequested(main, start);
        self.wake(cpu);
    }

    /// Asks the BSP's task to stop the guest.
    pub fn kill(&self, cpu: &Cpu) {
        let mut phase = self.phase.lock();
        if matches!(*phase, Phase::On) {
            *phase = Phase::Killed;
            self.wake(cpu);
        }
    }

    pub fn wake(&self, cpu: &Cpu) {
        self.wakers.iter().chain(&self.device_task).for_each(|waker| waker.wake(cpu));
    }

    pub fn is_off(&self) -> bool {
        matches!(*self.phase.lock(), Phase::Off)
    }

    /// The exits of its last boot.
    pub fn exits(&self) -> Exits {
        *self.exits.lock()
    }

    fn is_killed(&self) -> bool {
        matches!(*self.phase.lock(), Phase::Killed)
    }
}

/// The task of a guest's first vCPU.
pub struct BspTask<B: Backend> {
    pub vcpu: &'static mut VcpuTask<B, Calls>,
    pub guest: &'static Guest,
    pub control: &'static TestGuest,
    pub progress: &'static Progress,
    pub own: Waker,
    pub runner: Waker,
    pub tlb_tags: u32,
    /// The halt exits of the boots before this one.
    pub earlier_halts: u64,
    /// The test to load once the guest's RAM has been cleared.
    pub to_load: Option<(fn(), Start)>,
}

impl<B: Backend> BspTask<B> {
    fn step(&mut self, context: &mut Context<B, Cpu>) -> Poll {
        let poll = self.vcpu.run(context);
        if let Some((main, start)) = self.to_load.take_if(|_| !self.vcpu.is_parked()) {
            let hz = context.platform.clock().hz();
            if load(self.guest.memory(), main, hz, self.tlb_tags).is_err() {
                fatal(format_args!("the image's code does not fit in a test guest's RAM"));
            }
            if let Some(state) = registers(start) {
                self.vcpu.start_from(context, &state);
            }
        }
        self.count(on_board!(turns));
        let mut exits = self.control.exits.lock();
        exits.halts = self.vcpu.halt_exits().wrapping_sub(self.earlier_halts);
        exits.has_strayed |= IO_BELL.answer();
        exits.spinning |= poll == Poll::Yield;
        exits.bus_lock |= matches!(poll, Poll::Nap(_));
        poll
    }

    /// Increments a counter in the guest's [`map::Board`].
    fn count(&self, at: u64) {
        let (memory, at) = (self.guest.memory(), GuestPhysAddr(at));
        let _in_ram = memory.load_u32(at).and_then(|n| memory.store_u32(at, n.wrapping_add(1)));
    }
}

/// Repeats `step` for as long as the CPU's APIC is a guest's, as the scheduler would take its interrupts.
fn keeping_the_cpu<B>(
    context: &mut Context<B, Cpu>,
    mut step: impl FnMut(&mut Context<B, Cpu>) -> Poll,
) -> Poll {
    loop {
        let poll = step(context);
        if !context.platform.has_lent_apic() {
            return poll;
        }
    }
}

impl<B: Backend> BspTask<B> {
    fn take_turn(&mut self, context: &mut Context<B, Cpu>) -> Poll {
        let mut phase = self.control.phase.lock();
        match *phase {
            Phase::Off if self.own.bell.answer() => return Poll::Again,
            Phase::Off if self.progress.is_over() => return Poll::Done,
            Phase::Off => return Poll::Sleep(Instant::NEVER),
            Phase::BootRequested(main, start) => {
                (*phase, self.to_load) = (Phase::On, Some((main, start)));
                *self.control.exits.lock() = Exits::default();
                self.earlier_halts = self.vcpu.halt_exits();
                self.vcpu.revive();
            }
            Phase::Killed if !self.vcpu.is_parked() => {
                *phase = Phase::On;
                self.vcpu.kill(&mut context.platform);
            }
            Phase::On | Phase::Killed => {}
        }
        drop(phase);
        match self.step(context) {
            Poll::Done => {
                context.platform.reclaim_apic();
                *self.control.phase.lock() = Phase::Off;
                self.runner.wake(&context.platform);
                Poll::Again
            }
            // The step may have answered the ring that came with the kill.
            _ if self.control.is_killed() && !self.vcpu.is_parked() => Poll::Again,
            poll => poll,
        }
    }
}

impl<B: Backend> Task<B, Cpu> for BspTask<B> {
    fn run(&mut self, context: &mut Context<B, Cpu>) -> Poll {
        keeping_the_cpu(context, |context| self.take_turn(context))
    }

    fn unload(&mut self, context: &mut Context<B, Cpu>) {
        self.vcpu.unload(context);
        self.count(on_board!(unloads));
    }
}

/// A second vCPU or a device task, which waits for the next boot where a real one would be done.
pub struct HelperTask<B: 'static> {
    pub task: &'static mut dyn Task<B, Cpu>,
    pub control: &'static TestGuest,
    pub progress: &'static Progress,
    pub own: Waker,
}

impl<B> Task<B, Cpu> for HelperTask<B> {
    fn run(&mut self, context: &mut Context<B, Cpu>) -> Poll {
        keeping_the_cpu(context, |context| {
            let is_idle = !context.platform.has_lent_apic() && self.control.is_off();
            let poll = if is_idle { Poll::Done } else { self.task.run(context) };
            if poll != Poll::Done {
                return poll;
            }
            context.platform.reclaim_apic();
            match is_idle && self.own.bell.answer() {
                true => Poll::Again,
                false if self.progress.is_over() => Poll::Done,
                false => Poll::Sleep(Instant::NEVER),
            }
        })
    }

    fn unload(&mut self, context: &mut Context<B, Cpu>) {
        self.task.unload(context);
    }
}

/// The registers to start from, unless they are those that the guest's description gives.
fn registers(start: Start) -> Option<State> {
    let flat = State::flat(Entry::CODE_SELECTOR, Entry::DATA_SELECTOR, DescriptorTable::default());
    match start {
        Start::Flat => None,
        Start::RealMode => Some(State::real_mode(low8(map::START / PAGE_SIZE))),
        Start::Pae => Some(State { rip: map::PAE_ENTRY, ..flat }),
        Start::Illegal => {
            Some(State { cr0: flat.cr0 | cr0::PG, efer: efer::LME | efer::LMA, ..flat })
        }
    }
}
