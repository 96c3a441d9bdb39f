//! One host CPU's fixed list of tasks. There is no tick: the one timer is set for the nearest
//! deadline, and a task that has the CPU to itself is never disturbed.

mod turns;

use hardtack_cpu::speculation::{FLUSH_BUFFER, Plan};
use hardtack_cpu::{ApicId, Backend, Platform};
use hardtack_mmu::Domain;
use hardtack_sync::Doorbell;
use hardtack_types::Instant;

use self::turns::{Account, Turns};

/// The way to wake a task from any CPU.
#[derive(Clone, Copy)]
pub struct Waker {
    /// The task's doorbell.
    pub bell: &'static Doorbell,
    /// Its CPU.
    pub cpu: ApicId,
}

impl Waker {
    /// Makes the task run soon, and see all that was posted before.
    #[inline]
    pub fn wake(&self, platform: &impl Platform) {
        if self.bell.ring() {
            platform.kick(self.cpu);
        }
    }
}

/// When a task wants the CPU again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Poll {
    /// Now.
    Again,
    /// After the others.
    Yield,
    /// At this time, or when its doorbell rings.
    Sleep(Instant),
    /// At this time, and not before.
    Nap(Instant),
    /// Never.
    Done,
}

/// What a task runs with.
pub struct Context<B, P> {
    /// This CPU's extension.
    pub backend: B,
    /// This CPU.
    pub platform: P,
    /// This CPU's defences against speculation.
    pub(crate) plan: Plan,
    /// Other tasks use this CPU, so return whenever an interrupt may have been taken.
    pub(crate) shared: bool,
    /// Return by this time.
    pub(crate) until: Instant,
}

/// Work that runs in short steps, in an address space of its own.
pub trait Task<B, P>: Send {
    /// Does the next step. The task answers its own doorbell.
    fn run(&mut self, context: &mut Context<B, P>) -> Poll;

    /// Gives up the registers that it keeps in the CPU between steps.
    fn unload(&mut self, _context: &mut Context<B, P>) {}
}

/// A task's place on its CPU.
pub struct Seat<B: 'static, P: 'static> {
    task: &'static mut dyn Task<B, P>,
    domain: Domain,
    bell: &'static Doorbell,
    is_vcpu: bool,
    account: Account,
    /// Each turn writes the account, and the next CPU's seats follow in memory.
    _own_cache_lines: [CacheLine; 0],
}

#[repr(align(64))]
struct CacheLine;

impl<B, P> Seat<B, P> {
    /// For a vCPU, which only `domain` maps.
    pub fn vcpu(
        task: &'static mut dyn Task<B, P>,
        domain: Domain,
        bell: &'static Doorbell,
    ) -> Self {
        Self {
            task,
            domain,
            bell,
            is_vcpu: true,
            account: Account::default(),
            _own_cache_lines: [],
        }
    }

    /// For host I/O, which leaves a guest's registers alone.
    pub fn io(task: &'static mut dyn Task<B, P>, domain: Domain, bell: &'static Doorbell) -> Self {
        Self { is_vcpu: false, ..Self::vcpu(task, domain, bell) }
    }
}

/// Shares one CPU among its tasks.
pub struct Scheduler<B: 'static, P: 'static> {
    seats: &'static mut [Seat<B, P>],
    context: Context<B, P>,
    filler: &'static [u8; FLUSH_BUFFER],
    turns: Turns,
    /// The task whose address space is in use.
    inside: Option<usize>,
    /// The vCPU whose registers may be loaded.
    resident: Option<usize>,
}

impl<B: Backend, P: Platform> Scheduler<B, P> {
    /// Runs `seats` until all are done, then switches the extension off. `filler` is what the L1
    /// data cache is flushed with, where `plan` does that in software.
    pub fn run(
        seats: &'static mut [Seat<B, P>],
        backend: B,
        platform: P,
        plan: Plan,
        filler: &'static [u8; FLUSH_BUFFER],
    ) -> P {
        let (shared, until) = (seats.len() > 1, Instant::NEVER);
        let context = Context { backend, platform, plan, shared, until };
        defmt::info!("{=str} is on; tasks: {=usize}", B::NAME, seats.len());
        let turns = Turns::default();
        let mut this = Self { seats, context, filler, turns, inside: None, resident: None };
        while this.seats.iter().any(|seat| !seat.account.is_done()) {
            this.take_turn();
        }
        this.unload();
        this.context.backend.disable();
        this.context.platform.set_timer(Instant::NEVER);
        this.context.platform
    }

    fn take_turn(&mut self) {
        if self.context.shared {
            // A task that is busy outside a guest must not keep a device from waking another.
            self.context.platform.take_interrupts();
        }
        let now = self.context.platform.host_time();
        self.context.platform.keep_watch(now);
        let accounts =
            self.seats.iter_mut().map(|seat| (&mut seat.account, seat.bell.is_ringing()));
        let (next, until) = self.turns.pick(accounts, now);
        let Some(next) = next else {
            let Context { platform, plan, .. } = &mut self.context;
            platform.set_timer(until);
            return plan.idle(|| platform.sleep());
        };
        if self.resident != Some(next) && self.seats.get(next).is_some_and(|seat| seat.is_vcpu) {
            self.unload();
            self.resident = Some(next);
        }
        self.context.until = until;
        let poll = self.visit(next, |task, context| task.run(context));
        let used = self.context.platform.host_time().as_nanos().saturating_sub(now.as_nanos());
        if let Some((seat, poll)) = self.seats.get_mut(next).zip(poll) {
            seat.account.charge(used, poll);
        }
    }

    fn unload(&mut self) {
        if let Some(resident) = self.resident.take() {
            self.visit(resident, |task, context| task.unload(context));
            self.context.plan.switch_guest();
        }
    }

    /// Runs `work` in the domain of task `index`.
    fn visit<R>(
        &mut self,
        index: usize,
        work: impl FnOnce(&mut dyn Task<B, P>, &mut Context<B, P>) -> R,
    ) -> Option<R> {
        let left = self.inside.replace(index);
        let moved = left != Some(index);
        if moved && left.and_then(|left| self.seats.get(left)).is_some_and(|seat| seat.is_vcpu) {
            self.context.plan.leave_guest_data();
        }
        let Seat { task, domain, is_vcpu, .. } = self.seats.get_mut(index)?;
        domain.run(|| {
            if moved && *is_vcpu {
                self.context.plan.return_to_guest_data(self.filler);
            }
            work(*task, &mut self.context)
        })
    }
}

const _: () = assert!(align_of::<Seat<(), ()>>() == align_of::<CacheLine>());
