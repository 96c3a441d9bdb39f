//! One CPU's scheduler. There is no tick: the one timer is set for the nearest deadline, and a task
//! that has the CPU to itself is never disturbed.

use hardtack_cpu::speculation::{FLUSH_BUFFER, MitigationPlan};
use hardtack_cpu::{Backend, Platform};
use hardtack_mmu::Domain;
use hardtack_sync::Doorbell;
use hardtack_types::Instant;

use super::fairness::{Account, RunQueue};
use super::task::{Context, Task};

/// A task, with its address space, its doorbell and its use of the CPU.
pub struct TaskSlot<B: 'static, P: 'static> {
    task: &'static mut dyn Task<B, P>,
    domain: Domain,
    bell: &'static Doorbell,
    is_vcpu: bool,
    account: Account,
    /// Each turn writes the account, and the next CPU's slots follow in memory.
    _own_cache_lines: [CacheLine; 0],
}

#[repr(align(64))]
struct CacheLine;

impl<B, P> TaskSlot<B, P> {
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

    /// For a host service, which leaves the resident guest's registers in the CPU.
    pub fn io(task: &'static mut dyn Task<B, P>, domain: Domain, bell: &'static Doorbell) -> Self {
        Self { is_vcpu: false, ..Self::vcpu(task, domain, bell) }
    }
}

/// Shares one CPU among its tasks.
pub struct Scheduler<B: 'static, P: 'static> {
    slots: &'static mut [TaskSlot<B, P>],
    context: Context<B, P>,
    flush_buffer: &'static [u8; FLUSH_BUFFER],
    queue: RunQueue,
    /// The task whose address space is in use.
    current_domain: Option<usize>,
    /// The vCPU whose registers may be loaded.
    resident: Option<usize>,
}

impl<B: Backend, P: Platform> Scheduler<B, P> {
    /// Runs `slots` until all are done, then switches the extension off. `flush_buffer` is what the
    /// L1 data cache is flushed with, where `plan` does that in software.
    pub fn run(
        slots: &'static mut [TaskSlot<B, P>],
        backend: B,
        platform: P,
        plan: MitigationPlan,
        flush_buffer: &'static [u8; FLUSH_BUFFER],
    ) -> P {
        let (shared, until) = (slots.len() > 1, Instant::NEVER);
        let context = Context { backend, platform, plan, shared, until };
        defmt::info!("{=str} is on; tasks: {=usize}", B::NAME, slots.len());
        let queue = RunQueue::default();
        let mut this =
            Self { slots, context, flush_buffer, queue, current_domain: None, resident: None };
        while this.slots.iter().any(|slot| !slot.account.is_done()) {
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
            self.slots.iter_mut().map(|slot| (&mut slot.account, slot.bell.is_ringing()));
        let (next, until) = self.queue.pick(accounts, now);
        let Some(next) = next else {
            let Context { platform, plan, .. } = &mut self.context;
            platform.set_timer(until);
            return plan.idle(|| platform.sleep());
        };
        if self.resident != Some(next) && self.slots.get(next).is_some_and(|slot| slot.is_vcpu) {
            self.unload();
            self.resident = Some(next);
        }
        self.context.until = until;
        let poll = self.run_in_domain(next, |task, context| task.run(context));
        let used = self.context.platform.host_time().as_nanos().saturating_sub(now.as_nanos());
        if let Some((slot, poll)) = self.slots.get_mut(next).zip(poll) {
            slot.account.charge(used, poll);
        }
    }

    fn unload(&mut self) {
        if let Some(resident) = self.resident.take() {
            self.run_in_domain(resident, |task, context| task.unload(context));
            self.context.plan.switch_guest();
        }
    }

    /// Runs `work` in the domain of task `index`.
    fn run_in_domain<R>(
        &mut self,
        index: usize,
        work: impl FnOnce(&mut dyn Task<B, P>, &mut Context<B, P>) -> R,
    ) -> Option<R> {
        let left = self.current_domain.replace(index);
        let moved = left != Some(index);
        if moved && left.and_then(|left| self.slots.get(left)).is_some_and(|slot| slot.is_vcpu) {
            self.context.plan.leave_guest_data();
        }
        let TaskSlot { task, domain, is_vcpu, .. } = self.slots.get_mut(index)?;
        domain.run(|| {
            if moved && *is_vcpu {
                self.context.plan.return_to_guest_data(self.flush_buffer);
            }
            work(*task, &mut self.context)
        })
    }
}

const _: () = assert!(align_of::<TaskSlot<(), ()>>() == align_of::<CacheLine>());
