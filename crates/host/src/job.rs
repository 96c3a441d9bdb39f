//! One CPU's life, and the machine's end.

use core::sync::atomic::{AtomicUsize, Ordering};
use core::time::Duration;

use hardtack_boot::{Cpu, Job, Power, fatal, halt, say};
use hardtack_cpu::Backend;
use hardtack_cpu::speculation::FLUSH_BUFFER;
use hardtack_manifest::WhenAllStopped;
use hardtack_mmu::{Arena, Domain, OutOfMemory};
use hardtack_vmm::{Scheduler, Seat};

use crate::start::{Survey, or_fatal};

/// How long the last CPU waits for the others to switch their extension off.
const PATIENCE: Duration = Duration::from_secs(5);

/// What all CPUs with work share.
pub(crate) struct Shared {
    /// How many of them have not finished.
    working: AtomicUsize,
    filler: &'static [u8; FLUSH_BUFFER],
    power: Power,
    ending: WhenAllStopped,
}

impl Shared {
    pub fn new(
        common: &mut Arena,
        power: Power,
        ending: WhenAllStopped,
    ) -> Result<&'static Self, OutOfMemory> {
        let filler = common.zeroed()?;
        Ok(common.place(Self { working: 0.into(), filler, power, ending })?)
    }

    fn end(&self, cpu: &Cpu) {
        if !cpu.wait(PATIENCE, || self.working.load(Ordering::Acquire) == 0) {
            say(format_args!("{} CPUs did not finish", self.working.load(Ordering::Acquire)));
        }
        let announce = |action| say(format_args!("all guests have stopped; {action}"));
        match self.ending {
            WhenAllStopped::PowerOff => {
                announce("powering off");
                self.power.off()
            }
            WhenAllStopped::Reboot => {
                announce("rebooting");
                self.power.reboot()
            }
            WhenAllStopped::Halt => announce("halting"),
        }
    }
}

/// The tasks of one CPU, and what it needs to run them.
pub(crate) struct Work<B: Backend> {
    pub number: usize,
    pub seats: &'static mut [Seat<B, Cpu>],
    pub survey: Survey<B>,
    pub pages: B::Pages,
    /// It has the console, which finishes last.
    pub ends: bool,
}

pub(crate) enum CpuJob<B: Backend> {
    /// Halts, outside the boot map.
    Idle(Domain),
    Busy(Option<Work<B>>, &'static Shared),
}

impl<B: Backend> CpuJob<B> {
    pub fn idle(domain: Domain) -> Self {
        Self::Idle(domain)
    }

    pub fn busy(work: Work<B>, shared: &'static Shared) -> Self {
        shared.working.fetch_add(1, Ordering::Relaxed);
        Self::Busy(Some(work), shared)
    }
}

impl<B: Backend> Job for CpuJob<B> {
    fn run(&mut self, cpu: Cpu) {
        let (work, shared) = match self {
            Self::Idle(domain) => return domain.run(|| halt()).unwrap_or(()),
            Self::Busy(work, shared) => (work.take(), shared),
        };
        let Some(Work { number, seats, survey, pages, ends }) = work else { return };
        let features = survey.features.unwrap_or_else(|| {
            let name = B::NAME;
            fatal(format_args!("CPU {number} cannot use {name} as CPU 0 can: update the firmware"))
        });
        let plan = survey.speculation.plan;
        let backend = or_fatal(B::enable(features, plan, pages));
        let cpu = Scheduler::run(seats, backend, cpu, plan, shared.filler);
        shared.working.fetch_sub(1, Ordering::Release);
        if ends {
            shared.end(&cpu);
        }
    }
}
