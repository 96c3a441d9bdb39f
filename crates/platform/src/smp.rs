//! Starting the other CPUs, and giving each its work.

use core::sync::atomic::Ordering;
use core::time::Duration;

use hardtack_cpu::{ApicId, Platform};
use hardtack_mmu::{Arena, Extent, FramePool, OutOfMemory, Stack};
use hardtack_sync::Lock;
use hardtack_types::KIB;

use crate::apic::LocalApic;
use crate::cpu::{Cpu, prepare_cpu};
use crate::cpu_registers::ThisCpu;
use crate::park::park;
use crate::print::say;
use crate::timer::Clocks;
use crate::trampoline::Trampoline;
use crate::tsc::{Reference, Synchronizer};
use crate::wait::{halt, wait};
use crate::{errata, percpu};

const STACK: u64 = 16 * KIB;
const INIT_DELAY: Duration = Duration::from_millis(10);
const START_TIMEOUT: Duration = Duration::from_secs(2);

/// What a CPU runs once it has been launched.
pub trait Job: Send {
    /// Runs on that CPU, in the boot map, which it should leave. The CPU sleeps for good if this
    /// returns.
    fn run(&mut self, cpu: Cpu);
}

/// What the CPUs, which start one at a time, share to synchronize their TSCs.
#[derive(Default)]
struct TscSync {
    reference: Reference,
    synchronizer: Lock<Synchronizer>,
}

/// What the boot CPU shares with one AP while that starts.
struct Handshake<T: 'static> {
    clocks: Clocks,
    tsc: &'static TscSync,
    probe: &'static (dyn Fn() -> T + Sync),
    report: Lock<Option<T>>,
    job: Lock<Option<&'static mut dyn Job>>,
}

struct Started<T: 'static> {
    id: ApicId,
    stack: Stack,
    handshake: &'static Handshake<T>,
}

/// The CPUs that started, numbered from the boot CPU. Each has reported a `T`, and sleeps.
pub struct Cpus<T: 'static> {
    started: heapless::Vec<Started<T>, { percpu::MAX_CPUS }>,
    boot: Cpu,
}

/// Sends INIT to every CPU but the boot CPU, which this is. Returns whether there is any.
#[inline]
pub fn stop_others() -> bool {
    let others = percpu::all().get(1..).unwrap_or_default();
    others.iter().for_each(|cpu| LocalApic::current().send_init(cpu.id));
    !others.is_empty()
}

impl<T: Clone + Send> Cpus<T> {
    /// Starts every CPU, and has each run `probe`. One that does not answer is named
    /// and left out.
    pub(crate) fn start(
        pool: &FramePool,
        trampoline: &mut Trampoline,
        clocks: Clocks,
        probe: impl Fn() -> T + Sync + 'static,
    ) -> Result<Self, OutOfMemory> {
        let apic = LocalApic::current();
        if stop_others() {
            wait(&clocks.tsc, INIT_DELAY, || false);
        }
        let mut arena = Arena::new(pool);
        let probe = &*arena.place(probe)?;
        let tsc = &*arena.place(TscSync::default())?;
        let mut this = Self { started: heapless::Vec::new(), boot: Cpu::new(apic, clocks) };
        for id in percpu::all().iter().map(|cpu| cpu.id) {
            let handshake =
                Handshake { clocks, tsc, probe, report: Lock::new(None), job: Lock::new(None) };
            let cpu =
                Started { id, stack: Stack::new(pool, STACK)?, handshake: arena.place(handshake)? };
            if this.started.is_empty() {
                *cpu.handshake.report.lock() = Some(probe());
            } else if !cpu.start_ap(trampoline) {
                say(format_args!("the CPU with APIC ID {} did not start, and is left out", id.0));
                continue;
            }
            this.started.extend([cpu]);
        }
        tsc.synchronizer.lock().report(say);
        Ok(this)
    }

    /// Each CPU's APIC ID, and what its probe returned.
    pub fn reports(&self) -> impl Iterator<Item = (ApicId, T)> {
        self.started.iter().filter_map(|cpu| Some((cpu.id, cpu.handshake.report.lock().clone()?)))
    }

    /// Each CPU's stack. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn stacks(&self) -> impl Iterator<Item = Extent> + Clone {
        self.started.iter().map(|cpu| cpu.stack.extent())
    }

    /// The APIC ID of CPU `number`.
    pub fn id(&self, number: usize) -> Option<ApicId> {
        self.started.get(number).map(|cpu| cpu.id)
    }

    /// The stack that CPU `number` runs its job on.
    pub fn stack(&self, number: usize) -> Option<Extent> {
        self.started.get(number).map(|cpu| cpu.stack.extent())
    }

    /// Gives the CPUs their jobs, in order, and does the boot CPU's.
    pub fn launch(self, jobs: impl IntoIterator<Item = &'static mut dyn Job>) -> ! {
        let Self { mut started, boot } = self;
        let mut work = started.iter_mut().zip(jobs);
        let own = work.next();
        for (cpu, job) in work {
            *cpu.handshake.job.lock() = Some(job);
            boot.kick(cpu.id);
        }
        if let Some((cpu, job)) = own {
            // Nothing may stay behind on the boot stack, which only the boot map has.
            let clocks = cpu.handshake.clocks;
            cpu.stack.run(move || run_job(job, clocks));
        }
        halt()
    }
}

impl<T: Send> Started<T> {
    fn start_ap(&self, trampoline: &mut Trampoline) -> bool {
        let (apic, clock) = (LocalApic::current(), &self.handshake.clocks.tsc);
        let handshake = core::ptr::from_ref(self.handshake).expose_provenance() as u64;
        trampoline.set_entry(
            ap_entry::<T> as *const () as u64,
            handshake,
            self.stack.extent().range().end,
        );
        percpu::OTHERS_STARTED.store(true, Ordering::SeqCst);
        let answered = [Duration::from_millis(1), START_TIMEOUT].into_iter().any(|limit| {
            apic.send_startup(self.id, trampoline.page());
            wait(clock, limit, || {
                self.handshake.tsc.reference.serve();
                self.handshake.report.try_lock().is_some_and(|report| report.is_some())
            })
        });
        if !answered {
            // Were it to start late, it would take the next CPU's stack.
            apic.send_init(self.id);
            wait(clock, INIT_DELAY, || false);
        }
        answered
    }
}

extern "sysv64" fn ap_entry<T>(handshake: &'static Handshake<T>) -> ! {
    prepare_cpu();
    let apic = LocalApic::init_secondary();
    // This works on a copy, since an AP that times out gets an INIT, and must hold no lock then.
    let mut synchronizer = handshake.tsc.synchronizer.lock().clone();
    synchronizer.join_here(apic.id(), &handshake.tsc.reference);
    *handshake.tsc.synchronizer.lock() = synchronizer;
    let mut cpu = Cpu::new(apic, handshake.clocks);
    let report = (handshake.probe)();
    *handshake.report.lock() = Some(report);
    loop {
        let job = handshake.job.lock().take();
        match job {
            Some(job) => run_job(job, handshake.clocks),
            None => cpu.sleep(),
        }
    }
}

#[inline(never)]
fn run_job(job: &mut dyn Job, clocks: Clocks) -> ! {
    // Firmware may have undone a workaround when it handed ACPI over.
    errata::work_around(&ThisCpu);
    job.run(Cpu::new(LocalApic::current(), clocks));
    park()
}
