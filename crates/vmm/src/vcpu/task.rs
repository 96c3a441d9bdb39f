//! One vCPU as a task, and its outer loop.

use core::marker::PhantomData;

use hardtack_cpu::spec::gpr;
use hardtack_cpu::{Backend, DescriptorTable, Platform, Reset, State, Vcpu};
use hardtack_manifest::Entry;
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::Instant;

use super::context::{ExitContext, WORK_INTERVAL};
use super::fastpath;
use super::state::{Activity, VcpuState};
use crate::counter::Counter;
use crate::exits::ExitKind;
use crate::guest::Guest;
use crate::hypercall::Hypercalls;
use crate::lifecycle::{BspState, CrashInfo};
use crate::machine::device::PollReason;
use crate::scheduler::{Context, Poll, Task};
use crate::stop_reason::StopReason;

/// Runs one vCPU of a guest, with the appliance's hypercalls `H`.
pub struct VcpuTask<B: Backend, H> {
    pub(crate) vcpu: B::Vcpu,
    pub(super) state: VcpuState,
    pub(super) bsp: Option<BspState>,
    /// What it did before it last parked, or what it was restored to.
    #[cfg(any(test, feature = "handover"))]
    pub(super) suspended: Activity,
    hypercalls: PhantomData<fn(H)>,
}

impl<B: Backend, H> VcpuTask<B, H> {
    /// The task for vCPU `index`, in its guest's `arena`.
    ///
    /// # Panics
    /// If the guest has no such vCPU.
    pub fn new(
        arena: &mut Arena,
        guest: &'static Guest,
        index: u8,
    ) -> Result<&'static mut Self, OutOfMemory> {
        #[expect(
            clippy::indexing_slicing,
            reason = "the host's own mistake, before any guest runs"
        )]
        let handle = &guest.machine.interrupts.vcpus[usize::from(index)];
        let task = Self {
            bsp: (index == 0).then(BspState::default),
            vcpu: match guest.machine.interrupts.delegation() {
                Some(_) => B::direct_vcpu(arena, guest.memory())?,
                None => B::vcpu(arena, guest.memory())?,
            },
            state: VcpuState::new(guest, handle, index),
            #[cfg(any(test, feature = "handover"))]
            suspended: Activity::Parked,
            hypercalls: PhantomData,
        };
        arena.place(task)
    }

    /// Whether the vCPU is between two boots. The step that ends this has loaded the guest's RAM,
    /// and has not run the guest, so a task that wraps this one can change either first.
    pub fn is_parked(&self) -> bool {
        self.state.activity == Activity::Parked
    }

    /// How many `hlt` instructions have exited in all its boots.
    pub fn halt_exits(&self) -> u64 {
        self.state.counters.of(ExitKind::Halt).map_or(0, Counter::get)
    }

    /// Replaces the registers with `state`, unchecked.
    pub fn start_from<P>(&mut self, context: &mut Context<B, P>, state: &State) {
        self.vcpu.reset(&mut context.backend, Reset::Init, state);
        self.state.cpuid.follow_cr4(state.cr4);
    }

    /// Stops the guest, if it runs.
    pub fn kill(&mut self, platform: &mut impl Platform) {
        ExitContext { vcpu: &mut self.vcpu, state: &mut self.state, platform }
            .stop(StopReason::Killed);
    }

    /// Makes a guest that has stopped for good boot again.
    pub fn revive(&mut self) {
        self.state.guest.lifecycle.revive(&self.state.guest.machine);
    }
}

impl<B: Backend, P: Platform, H: Hypercalls> Task<B, P> for VcpuTask<B, H> {
    fn run(&mut self, context: &mut Context<B, P>) -> Poll {
        loop {
            let poll = match self.step(context) {
                Poll::Again => Poll::Again,
                poll if self.state.is_direct() => self.wait_without_timer(context, poll),
                Poll::Sleep(due) if !context.shared => self.sleep_in_place(context, due),
                poll => poll,
            };
            if context.shared || poll != Poll::Again {
                return poll;
            }
        }
    }

    fn unload(&mut self, context: &mut Context<B, P>) {
        self.vcpu.unload(&mut context.backend);
    }
}

impl<B: Backend, H: Hypercalls> VcpuTask<B, H> {
    /// One turn of the outer loop: do the work that is due, run the fast path, and handle the exit
    /// that ended it.
    #[inline(always)]
    fn step<P: Platform>(&mut self, context: &mut Context<B, P>) -> Poll {
        let rang = self.state.bus.vcpu.waker.bell.answer();
        if self.is_parked() || rang && self.state.guest.lifecycle.is_stopping() {
            return self.between_boots(context);
        }
        let Context { backend, platform, until, .. } = context;
        let mut cx = ExitContext { vcpu: &mut self.vcpu, state: &mut self.state, platform };
        if rang {
            cx.read_mailbox(backend);
        }
        let now = cx.now();
        cx.platform.keep_watch(cx.state.to_host_time(now));
        cx.run_due_work::<H>(now);
        let mut until = *until;
        if let Some(delegation) = cx.state.delegation() {
            delegation.hand_over(&mut cx.state.bus.pending, cx.platform);
            cx.update_direct_apic();
            until = cx.state.direct.next_probe(cx.state.epoch.to_host_time(now));
        }
        let (has_interrupt, retry_nmi) = (cx.offer_interrupt(), cx.inject_nmis());
        if cx.state.bus.vcpu.waker.bell.is_ringing() {
            return Poll::Again;
        }
        if cx.state.activity != Activity::Running && !cx.ends_halt(has_interrupt) {
            return cx.idle();
        }

        let mut due = cx.state.bus.pending.due();
        if retry_nmi || cx.state.bus.pending.busy != 0 || cx.state.offering_extint {
            core::hint::cold_path();
            let interval = if retry_nmi { cx.nmi_retry_interval() } else { WORK_INTERVAL };
            due = due.min(now.after(interval));
        }
        cx.state.outer_due = cx.state.to_host_time(due).min(until);
        cx.set_timer();
        let exit = if cx.state.is_direct() {
            let exit = fastpath::run_direct::<_, _, H>(cx.vcpu, backend, cx.state, cx.platform);
            cx.watch_halts(exit)
        } else {
            cx.arm_apic_assists(has_interrupt);
            fastpath::run::<_, _, H>(cx.vcpu, backend, cx.state, cx.platform)
        };
        cx.acknowledge();
        cx.handle_exit(exit)
    }

    /// Sleeps as the scheduler would, which on a CPU with no other task has nothing to choose.
    #[inline]
    fn sleep_in_place<P: Platform>(&mut self, context: &mut Context<B, P>, due: Instant) -> Poll {
        let Context { platform, plan, .. } = context;
        if !self.state.bus.vcpu.waker.bell.is_ringing() {
            platform.set_timer(due);
            plan.idle(|| platform.sleep());
        }
        Poll::Again
    }

    /// Does what the scheduler would with `poll`, on a CPU that has lent its timer away.
    #[cold]
    fn wait_without_timer<P: Platform>(&mut self, context: &mut Context<B, P>, poll: Poll) -> Poll {
        let Context { platform, plan, .. } = context;
        match (poll, self.state.delegation()) {
            (Poll::Sleep(due), Some(delegation)) => {
                delegation.set_alarm(self.state.index, due, platform);
                plan.idle(|| platform.wait_for_nmi(self.state.bus.vcpu.waker.bell.flag()));
            }
            (Poll::Nap(due), _) => {
                while platform.host_time() < due {
                    core::hint::spin_loop();
                }
            }
            _ => return poll,
        }
        Poll::Again
    }

    /// Parks the vCPU, and joins the next boot once that has begun.
    #[cold]
    fn between_boots<P: Platform>(&mut self, context: &mut Context<B, P>) -> Poll {
        #[cfg(any(test, feature = "handover"))]
        if let Some(poll) = self.hand_over(context) {
            return poll;
        }
        let Context { backend, platform, plan, shared, .. } = context;
        let (Guest { machine, lifecycle, hypercall_page, .. }, index) =
            (self.state.guest, self.state.index);
        platform.keep_watch(platform.host_time());
        let is_direct = self.state.is_direct();
        if is_direct {
            platform.lend_apic();
        }
        if !self.is_parked() {
            platform.reset_lent_apic();
            if is_direct && self.state.is_bsp() {
                let history = self.state.history;
                lifecycle.add_crash_info(|| CrashInfo { index, state: self.vcpu.state(), history });
            }
            self.state.activity = Activity::Parked;
            *hypercall_page.lock() = None;
            lifecycle.park(machine, platform, index);
        }
        let epoch = match lifecycle.join(machine, platform, index, self.bsp.as_mut()) {
            Ok(epoch) => epoch,
            Err(poll) => return poll,
        };
        #[cfg(any(test, feature = "handover"))]
        if self.resume(epoch, platform) {
            return Poll::Again;
        }
        self.state.power_on(epoch, platform, plan);
        let state =
            if index == 0 { entry_state(&machine.config.entry) } else { State::real_mode(0) };
        self.vcpu.reset(backend, Reset::PowerOn, &state);
        self.vcpu.set_tsc_offset(self.state.tsc_offset);
        if *shared && !is_direct {
            self.vcpu.watch_spinning(backend);
        }
        let mut cx = ExitContext { vcpu: &mut self.vcpu, state: &mut self.state, platform };
        cx.reset_direct_apic();
        if cx.state.is_bsp() {
            let started = cx.bus().poll(u64::MAX, PollReason::Start);
            cx.stop_on_error(started);
        }
        // The ring that this step answered may have been for the mailbox too.
        let _already_here = cx.state.bus.vcpu.waker.bell.ring();
        Poll::Again
    }
}

fn entry_state(entry: &Entry) -> State {
    if cfg!(feature = "firmware") && entry.eip == Entry::RESET_VECTOR {
        // Intel SDM vol. 3, table 10-1.
        let mut state = State::real_mode(0xf0);
        (state.cs.base, state.rip) = (0xffff_0000, 0xfff0);
        return state;
    }
    let gdt = DescriptorTable { base: entry.gdt_base.into(), limit: entry.gdt_limit };
    let mut state = State::flat(Entry::CODE_SELECTOR, Entry::DATA_SELECTOR, gdt);
    state.rip = entry.eip.into();
    state.registers[gpr::RAX] = entry.eax.into();
    state.registers[gpr::RBX] = entry.ebx.into();
    state.registers[gpr::RSI] = entry.esi.into();
    state
}

impl<V: Vcpu, P: Platform> ExitContext<'_, V, P> {
    /// Runs the timers that have expired, and a slice of the deferred work.
    #[inline]
    fn run_due_work<H: Hypercalls>(&mut self, now: Instant) {
        self.state.lapic.advance(now);
        let result = self.bus().run_due_work(now);
        self.stop_on_error(result);
        if self.state.paravirt.ringing {
            self.answer_doorbell::<H>();
        }
    }

    /// Ends a halt if an interrupt, an event or a kick calls for that.
    #[inline]
    fn ends_halt(&mut self, has_interrupt: bool) -> bool {
        let wakes = self.state.activity == Activity::Halted
            && (has_interrupt && self.takes_interrupts()
                || self.vcpu.has_event()
                || core::mem::take(&mut self.state.paravirt.unhalt));
        if wakes {
            self.state.activity = Activity::Running;
        }
        wakes
    }

    /// Decides how long a vCPU with no guest code to run may sleep.
    #[inline]
    fn idle(&mut self) -> Poll {
        let polling = self.state.bus.pending.polling;
        if polling != 0 {
            let result = self.bus().poll(polling, PollReason::Idle);
            self.stop_on_error(result);
        }
        if self.state.bus.pending.busy != 0 {
            return Poll::Again;
        }
        let VcpuState { guest, index, .. } = *self.state;
        if !self.takes_interrupts()
            && !core::mem::replace(&mut self.state.dormant, true)
            && guest.lifecycle.set_dormant(&guest.machine, index, true)
        {
            self.stop(StopReason::Halted);
        }
        // A dormant vCPU's own timer can wait until something else wakes it.
        let apic = if self.state.dormant { Instant::NEVER } else { self.state.lapic.deadline() };
        Poll::Sleep(self.state.to_host_time(apic.min(self.state.bus.pending.due())))
    }
}
