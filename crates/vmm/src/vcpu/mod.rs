//! One vCPU as a task, and its outer loop.

mod bus;
mod disks;
mod emulate;
mod inner;
mod interrupts;
mod lazy_eoi;
mod msr;
mod nics;
mod outside;
mod paravirt;
mod steer;
mod watch;

use core::marker::PhantomData;
use core::time::Duration;

use hardtack_cpu::spec::{cr4, gpr, rflags};
use hardtack_cpu::speculation::Plan;
use hardtack_cpu::{Backend, Clock, Exception, Exit, Platform, Reset, State, Table, Vcpu, cpuid};
use hardtack_emulate::MmioDecoder;
use hardtack_manifest::Entry;
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::{Instant, join32, low8, low32};
use hardtack_vdev::lapic::Lapic;

pub(crate) use self::bus::is_built_in;
use crate::exits::{Tally, Trail};
use crate::guest::life::{Epoch, Leader, Witness};
use crate::guest::load::Loader;
use crate::guest::reason::Reason;
use crate::guest::{Courier, Peer};
use crate::hypercall::Hypercalls;
use crate::policy::control;
use crate::policy::cpuid::{Cpuid, Position};
use crate::policy::msr::InertMsrs;
use crate::{Context, Guest, Poll, Task};

/// How long the guest runs before the host gets back to work that it has put off.
const SOON: Duration = Duration::from_micros(100);
/// The pause after each bus lock, which leaves the bus to others most of the time.
const BUS_LOCK_PAUSE: Duration = Duration::from_micros(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Activity {
    /// Between two boots of the guest.
    Parked,
    AwaitingStartup,
    Running,
    Halted,
}

/// All of a vCPU that the backend does not hold. Times are on the guest's clock.
struct Model {
    guest: &'static Guest,
    peer: &'static Peer,
    index: u8,
    activity: Activity,
    /// The guest has been told that only another vCPU can wake this one.
    dormant: bool,
    epoch: Epoch,
    clock: Clock,
    tsc_offset: u64,
    cpuid: Cpuid,
    arch_capabilities: Option<u64>,
    /// The host's, so that a guest works around the errata that it has and no others.
    microcode_revision: u64,
    msrs: InertMsrs,
    lapic: Lapic,
    nmis: u8,
    /// The interrupt on offer is the 8259's.
    offering_extint: bool,
    /// When the chipset needs this vCPU, as the last one to touch it.
    chipset_due: Instant,
    /// When the NICs do.
    nics_due: Instant,
    /// When the disks that it polls do.
    disks_due: Instant,
    /// When the watchdog or the boot deadline may have run out.
    watch_due: Instant,
    /// The slots whose devices have work that this vCPU asked for.
    busy_slots: u32,
    /// When the outer loop must run, whatever becomes of the APIC's timer. On the host's clock.
    outer_due: Instant,
    paravirt: paravirt::Registered,
    /// How many more oddities of this boot go in the trace.
    traces_left: u8,
    tally: &'static Tally,
    trail: Trail,
    decoder: MmioDecoder,
}

impl Model {
    fn new(guest: &'static Guest, peer: &'static Peer, index: u8) -> Self {
        Self {
            guest,
            peer,
            index,
            activity: Activity::Parked,
            dormant: false,
            epoch: Epoch::default(),
            clock: Clock::new(1, 0),
            tsc_offset: 0,
            cpuid: Cpuid::default(),
            arch_capabilities: None,
            microcode_revision: 0,
            msrs: InertMsrs::default(),
            lapic: Lapic::new(index),
            nmis: 0,
            offering_extint: false,
            chipset_due: Instant::NEVER,
            nics_due: Instant::NEVER,
            disks_due: Instant::NEVER,
            watch_due: if index == 0 { Instant::ZERO } else { Instant::NEVER },
            busy_slots: 0,
            outer_due: Instant::NEVER,
            paravirt: paravirt::Registered::default(),
            traces_left: 16,
            tally: peer.tally,
            trail: Trail::default(),
            decoder: MmioDecoder::default(),
        }
    }

    /// Starts afresh, on the CPU that `plan` is for.
    #[inline(never)]
    fn boot(&mut self, epoch: Epoch, platform: &impl Platform, plan: &Plan) {
        let Self { guest, peer, index, .. } = *self;
        let position = Position { index, count: guest.config.cpus };
        let host = |leaf, sub| plan.facts().correct_cpuid(leaf, sub, cpuid::host(leaf, sub));
        *self = Self {
            activity: if index == 0 { Activity::Running } else { Activity::AwaitingStartup },
            epoch,
            clock: Clock::new(platform.clock().hz(), epoch.tsc),
            tsc_offset: epoch.tsc.wrapping_neg(),
            cpuid: Cpuid::new(&host, &|leaf, sub| plan.guest_cpuid(leaf, sub), position),
            arch_capabilities: plan.guest().arch_capabilities,
            microcode_revision: plan.facts().microcode_msr(),
            ..Self::new(guest, peer, index)
        };
        self.cpuid.set(cpuid::INVARIANT_TSC, platform.tscs_agree());
    }

    #[inline]
    fn devices_due(&self) -> Instant {
        self.chipset_due.min(self.nics_due).min(self.disks_due).min(self.watch_due)
    }

    /// A time of the guest's on the host's clock.
    #[inline]
    fn on_host(&self, time: Instant) -> Instant {
        Instant::from_nanos(time.as_nanos().saturating_add(self.epoch.host.as_nanos()))
    }
}

/// Runs one vCPU of a guest, with the appliance's hypercalls `H`.
pub struct VcpuTask<B: Backend, H> {
    pub(crate) vcpu: B::Vcpu,
    model: Model,
    leader: Option<Leader>,
    hypercalls: PhantomData<fn(H)>,
}

/// A vCPU on its CPU: what the handlers of exits work with.
struct Run<'a, V, P> {
    vcpu: &'a mut V,
    model: &'a mut Model,
    platform: &'a mut P,
}

impl<B: Backend, H> VcpuTask<B, H> {
    /// The task for vCPU `index`, in its guest's `arena`.
    pub fn new(
        arena: &mut Arena,
        guest: &'static Guest,
        index: u8,
    ) -> Result<&'static mut Self, OutOfMemory> {
        let peer = guest.peers.get(usize::from(index)).ok_or(OutOfMemory)?;
        let loader = (index == 0).then(|| Loader::new(arena)).transpose()?;
        let task = Self {
            vcpu: B::vcpu(arena, guest.memory())?,
            model: Model::new(guest, peer, index),
            leader: loader.map(Leader::new),
            hypercalls: PhantomData,
        };
        arena.place(task)
    }
}

impl<B: Backend, P: Platform, H: Hypercalls> Task<B, P> for VcpuTask<B, H> {
    fn run(&mut self, context: &mut Context<B, P>) -> Poll {
        loop {
            let poll = self.step(context);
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
    /// One turn of the outer loop: catch up, run the inner loop, and deal with what ended it.
    #[inline(always)]
    fn step<P: Platform>(&mut self, context: &mut Context<B, P>) -> Poll {
        let rang = self.model.peer.waker.bell.answer();
        if self.model.activity == Activity::Parked || rang && self.model.guest.is_stopping() {
            return self.between_boots(context);
        }
        let Context { backend, platform, until, .. } = context;
        let mut run = Run { vcpu: &mut self.vcpu, model: &mut self.model, platform };
        if rang {
            run.read_mail(backend);
        }
        let now = run.model.clock.at(run.platform.read_tsc());
        run.platform.keep_watch(run.model.on_host(now));
        run.catch_up::<H>(now);
        let (interrupted, retry) = (run.offer(), run.send_nmis());
        if run.model.peer.waker.bell.is_ringing() {
            return Poll::Again;
        }
        if run.model.activity != Activity::Running && !run.wakes(interrupted) {
            return run.rest();
        }

        let mut due = run.model.devices_due();
        if retry || run.model.busy_slots != 0 || run.model.offering_extint {
            core::hint::cold_path();
            due = due.min(now.after(SOON));
        }
        run.model.outer_due = run.model.on_host(due).min(*until);
        run.set_timer();
        run.spare_exits(interrupted);
        let exit = inner::run::<_, _, H>(run.vcpu, backend, run.model, run.platform);
        run.acknowledge();
        run.handle(exit)
    }

    #[cold]
    fn between_boots<P: Platform>(&mut self, context: &mut Context<B, P>) -> Poll {
        let Model { guest, peer, index, activity, .. } = self.model;
        context.platform.keep_watch(context.platform.host_time());
        if activity != Activity::Parked {
            self.model.activity = Activity::Parked;
            guest.park(&context.platform, index);
        }
        let epoch = match guest.join(&mut context.platform, index, self.leader.as_mut()) {
            Ok(epoch) => epoch,
            Err(poll) => return poll,
        };
        self.model.boot(epoch, &context.platform, &context.plan);
        let state = if index == 0 { entry_state(&guest.config.entry) } else { State::real_mode(0) };
        self.vcpu.reset(&mut context.backend, Reset::PowerOn, &state);
        self.vcpu.set_tsc_offset(self.model.tsc_offset);
        if context.shared {
            self.vcpu.watch_spinning(&context.backend);
        }
        // The ring that this step answered may have been for mail too.
        let _already_here = peer.waker.bell.ring();
        Poll::Again
    }
}

fn entry_state(entry: &Entry) -> State {
    let gdt = Table { base: entry.gdt_base.into(), limit: entry.gdt_limit };
    let mut state = State::flat(Entry::CODE_SELECTOR, Entry::DATA_SELECTOR, gdt);
    state.rip = entry.eip.into();
    state.registers[gpr::RAX] = entry.eax.into();
    state.registers[gpr::RBX] = entry.ebx.into();
    state.registers[gpr::RSI] = entry.esi.into();
    state
}

impl<V: Vcpu, P: Platform> Run<'_, V, P> {
    /// A copy for a call that is not inlined, which lets the original stay in registers.
    #[inline(always)]
    fn reborrow(&mut self) -> Run<'_, V, P> {
        Run { vcpu: self.vcpu, model: self.model, platform: self.platform }
    }

    #[inline]
    fn courier(&self) -> Courier<'_, P> {
        Courier { guest: self.model.guest, sender: self.model.peer, platform: self.platform }
    }

    #[inline(always)]
    fn set_timer(&mut self) {
        let due = self.model.on_host(self.model.lapic.deadline()).min(self.model.outer_due);
        if !self.vcpu.has_timer() {
            return self.platform.set_timer(due);
        }
        // The host's timer stays as the last halt left it, as the next may want the same.
        self.vcpu.set_timer((due != Instant::NEVER).then(|| {
            let (clock, tsc) = (self.platform.clock(), self.platform.read_tsc());
            tsc.saturating_add(clock.ticks(due.as_nanos().saturating_sub(clock.at(tsc).as_nanos())))
        }));
    }

    /// Does what has come due, and a slice of what was put off.
    #[inline]
    fn catch_up<H: Hypercalls>(&mut self, now: Instant) {
        self.model.lapic.advance(now);
        if now >= self.model.chipset_due {
            self.chipset(|chipset, courier| chipset.advance(now, &mut |m| courier.send(m)));
        }
        if now >= self.model.nics_due {
            self.poll_nics();
        }
        if now >= self.model.disks_due {
            self.poll_disks(false);
        }
        if now >= self.model.watch_due {
            self.watch(|_, _| ());
        }
        if self.model.busy_slots != 0 {
            self.serve_devices();
        }
        if self.model.paravirt.ringing {
            self.answer_doorbell::<H>();
        }
    }

    /// Ends a halt if something ends it.
    #[inline]
    fn wakes(&mut self, interrupted: bool) -> bool {
        let wakes = self.model.activity == Activity::Halted
            && (interrupted && self.takes_interrupts()
                || self.vcpu.has_event()
                || core::mem::take(&mut self.model.paravirt.unhalt));
        if wakes {
            self.model.activity = Activity::Running;
        }
        wakes
    }

    #[inline]
    fn takes_interrupts(&mut self) -> bool {
        self.vcpu.rflags() & rflags::IF != 0
    }

    /// There is no guest code to run.
    #[inline]
    fn rest(&mut self) -> Poll {
        if self.model.disks_due != Instant::NEVER {
            self.poll_disks(true);
        }
        if self.model.busy_slots != 0 {
            return Poll::Again;
        }
        if !self.takes_interrupts() && !core::mem::replace(&mut self.model.dormant, true) {
            let all_dormant = self.model.guest.set_dormant(self.model.index, true);
            if all_dormant {
                self.stop(Reason::Halted);
            }
        }
        // A dormant vCPU's own timer can wait until something else wakes it.
        let apic = if self.model.dormant { Instant::NEVER } else { self.model.lapic.deadline() };
        Poll::Sleep(self.model.on_host(apic.min(self.model.devices_due())))
    }

    #[inline]
    fn handle(&mut self, exit: Exit) -> Poll {
        match exit {
            Exit::HostEvent | Exit::Timer | Exit::NmiWindow => {}
            Exit::Cpuid => self.cpuid(),
            Exit::Hypercall => self.hypercall(),
            Exit::ReadMsr => self.read_msr(),
            Exit::WriteMsr => self.write_msr(),
            Exit::Halt => {
                self.vcpu.skip();
                self.model.activity = Activity::Halted;
            }
            Exit::WriteCr4(value) => self.write_cr4(value),
            Exit::WriteCr8(value) => self.write_cr8(value),
            Exit::Xsetbv => self.xsetbv(),
            Exit::Port(access) => self.port(access),
            Exit::Mmio { at, write } => self.mmio(at, write),
            Exit::Spinning => return Poll::Yield,
            Exit::BusLock => return Poll::Nap(self.platform.host_time().after(BUS_LOCK_PAUSE)),
            Exit::MachineCheck => self.platform.machine_check(),
            Exit::NotRam(at) if self.vcpu.has_event() => self.stop(Reason::NotRam(at)),
            Exit::NotRam(at) => self.give_up(Reason::NotRam(at)),
            Exit::Shutdown => self.stop(Reason::TripleFault),
            Exit::Refused(rule) => self.stop(Reason::Refused(rule)),
            Exit::Unknown(code) => self.stop(Reason::UnknownExit(code)),
        }
        Poll::Again
    }

    /// Stops the guest. This vCPU's own doorbell rings with the others, so it does not enter again.
    #[cold]
    fn stop(&mut self, reason: Reason) {
        let Model { index, trail, .. } = *self.model;
        let witness =
            (!reason.is_orderly()).then(|| Witness { index, state: self.vcpu.state(), trail });
        self.model.guest.stop(self.platform, reason, witness);
    }

    /// Ends the instruction if it was `allowed`, and gives it a #GP if not.
    #[inline]
    fn finish(&mut self, allowed: bool) {
        if allowed { self.vcpu.skip() } else { self.vcpu.raise(Exception::GeneralProtection) }
    }

    /// ECX, and EDX:EAX.
    #[inline]
    fn selector_and_value(&mut self) -> (u32, u64) {
        let registers = self.vcpu.registers();
        let value = join32(low32(registers[gpr::RDX]), low32(registers[gpr::RAX]));
        (low32(registers[gpr::RCX]), value)
    }

    fn write_cr4(&mut self, value: u64) {
        let allowed = control::allows_cr4(&self.model.cpuid, self.vcpu.paging(), value);
        if allowed {
            self.vcpu.set_cr4(value);
            self.model.cpuid.follow_cr4(value);
        }
        self.finish(allowed);
    }

    fn write_cr8(&mut self, value: u64) {
        let allowed = value < 16;
        if allowed {
            self.model.lapic.set_cr8(low8(value));
            self.vcpu.set_cr8(low8(value));
        }
        self.finish(allowed);
    }

    /// The intercept comes before the CPU's own checks.
    fn xsetbv(&mut self) {
        if self.vcpu.paging().cr4 & cr4::OSXSAVE == 0 {
            return self.vcpu.raise(Exception::InvalidOpcode);
        }
        let (register, value) = self.selector_and_value();
        let allowed = register == 0 && self.vcpu.privilege() == 0 && self.vcpu.set_xcr0(value);
        self.model.cpuid.follow_xcr0(self.vcpu.xcr0());
        self.finish(allowed);
    }
}
