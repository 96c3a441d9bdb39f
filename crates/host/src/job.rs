//! What one CPU does from its launch to the machine's end.

use core::sync::atomic::{AtomicUsize, Ordering};
use core::time::Duration;

use hardtack_cpu::Backend;
use hardtack_cpu::speculation::FLUSH_BUFFER;
use hardtack_mmu::{Arena, Domain, OutOfMemory};
use hardtack_platform::internal::park;
use hardtack_platform::{Cpu, Job, Machine};
use hardtack_vmm::{Scheduler, TaskSlot};

use crate::cpu_info::CpuInfo;
use crate::plan::or_fatal;

/// How long a CPU with an epilogue waits for the others to switch their extension off.
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);

/// Ends the machine's run, given how many CPUs did not finish. Every address space must map it.
pub type Epilogue = &'static (dyn Fn(&mut Cpu, usize) + Sync);

/// What all CPUs with tasks share.
pub struct JobGroup {
    /// How many of those CPUs have not finished.
    running: AtomicUsize,
    flush_buffer: &'static [u8; FLUSH_BUFFER],
}

impl JobGroup {
    /// `common` is the arena that every address space maps.
    pub fn new(common: &mut Arena) -> Result<&'static Self, OutOfMemory> {
        let flush_buffer = common.zeroed()?;
        Ok(common.place(Self { running: 0.into(), flush_buffer })?)
    }

    /// The job of CPU `number`, which `info` describes: to run `slots`, and then any `epilogue`.
    pub fn job<B: Backend>(
        &'static self,
        machine: &Machine,
        number: usize,
        info: CpuInfo<B>,
        slots: &'static mut [TaskSlot<B, Cpu>],
        epilogue: Option<Epilogue>,
    ) -> Result<CpuJob<B>, OutOfMemory> {
        self.running.fetch_add(1, Ordering::Relaxed);
        let pages = B::pages(&machine.pool)?;
        Ok(CpuJob::new(Role::Busy(Work { group: self, number, info, pages, slots, epilogue })))
    }
}

/// One CPU's work, until it starts. Only the boot map needs to map it, as the CPU moves it to its
/// stack first.
pub struct CpuJob<B: Backend> {
    role: Option<Role<B>>,
    /// The boot CPU has this, on a host that takes updates.
    #[cfg(feature = "updates")]
    pub(crate) successor: Option<crate::handover::Successor>,
}

enum Role<B: Backend> {
    Busy(Work<B>),
    Idle(Domain),
}

struct Work<B: Backend> {
    group: &'static JobGroup,
    number: usize,
    info: CpuInfo<B>,
    /// The pages that VT-x or AMD-V needs on this CPU.
    pages: B::Pages,
    slots: &'static mut [TaskSlot<B, Cpu>],
    epilogue: Option<Epilogue>,
}

impl<B: Backend> CpuJob<B> {
    fn new(role: Role<B>) -> Self {
        Self {
            role: Some(role),
            #[cfg(feature = "updates")]
            successor: None,
        }
    }

    /// A job that sleeps for good in `domain`, outside the boot map.
    pub(crate) fn idle(domain: Domain) -> Self {
        Self::new(Role::Idle(domain))
    }

    /// Moves it to the caller's stack. If that were inlined, the compiler could put off reading `self` until
    /// the CPU has left the boot map.
    #[inline(never)]
    fn take(&mut self) -> Self {
        Self {
            role: self.role.take(),
            #[cfg(feature = "updates")]
            successor: self.successor.take(),
        }
    }
}

impl<B: Backend> Job for CpuJob<B> {
    fn run(&mut self, cpu: Cpu) {
        let job = self.take();
        let retire = move |_cpu| {
            #[cfg(feature = "updates")]
            if let Some(successor) = job.successor {
                successor.run(_cpu);
            }
            park()
        };
        let Work { group, number, info, pages, slots, epilogue } = match job.role {
            Some(Role::Busy(work)) => work,
            Some(Role::Idle(mut idle)) => return idle.run(|| retire(cpu)).unwrap_or(()),
            None => return,
        };
        let plan = info.speculation.plan;
        let backend = or_fatal(B::enable(info.features(number), plan, pages));
        cpu.set_monitored(true);
        let mut cpu = Scheduler::run(slots, backend, cpu, plan, group.flush_buffer);
        cpu.set_monitored(false);
        group.running.fetch_sub(1, Ordering::Release);
        if let Some(epilogue) = epilogue {
            cpu.wait(FINISH_TIMEOUT, || group.running.load(Ordering::Acquire) == 0);
            epilogue(&mut cpu, group.running.load(Ordering::Acquire));
        }
        retire(cpu)
    }
}
