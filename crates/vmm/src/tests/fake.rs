//! A backend whose guests make the exits that a test scripts, and a platform whose time it sets.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hardtack_cpu::direct::{ApicTimerInfo, DirectAccess};
use hardtack_cpu::spec::rflags;
use hardtack_cpu::speculation::{CpuIdentity, MitigationPlan, MsrValues};
use hardtack_cpu::{ApicId, Backend, Clock, Exception, Exit, NmiStatus, Platform, Reset, State};
use hardtack_cpu::{SavedVcpu, Vcpu, cpuid};
use hardtack_emulate::{CodeSize, Fetched, Paging, Registers, Segment};
use hardtack_mmu::{Access, Arena, Format, FramePool, GuestMemory, OutOfMemory};
use hardtack_types::{GuestVirtAddr, Instant, Vector};

pub struct FakeFormat;

impl Format for FakeFormat {
    const TABLE: u64 = 1;

    fn leaf(_: Access) -> u64 {
        1
    }
}

/// A plan with no mitigations, which runs no privileged instruction.
pub fn plan() -> MitigationPlan {
    MitigationPlan::decide(
        &CpuIdentity::new(&|_, _| cpuid::Leaf::default(), MsrValues::default()),
        false,
    )
}

pub struct FakeBackend;

impl Backend for FakeBackend {
    const NAME: &'static str = "fake";
    type Nested = FakeFormat;
    type Features = bool;
    type Unusable = bool;
    type Pages = ();
    type Vcpu = FakeVcpu;

    fn is_native() -> bool {
        true
    }

    fn probe(_: &str) -> Result<bool, bool> {
        Ok(true)
    }

    fn pages(_: &FramePool) -> Result<(), OutOfMemory> {
        Ok(())
    }

    fn enable(_: bool, _: MitigationPlan, (): ()) -> Result<Self, bool> {
        Ok(Self)
    }

    fn disable(self) {}

    fn vcpu(_: &mut Arena, memory: &'static GuestMemory) -> Result<FakeVcpu, OutOfMemory> {
        Ok(FakeVcpu { memory: Some(memory), ..FakeVcpu::default() })
    }
}

/// Each entry makes the next exit of `script`, and after those [`Exit::HostEvent`].
#[derive(Default)]
pub struct FakeVcpu {
    memory: Option<&'static GuestMemory>,
    pub state: State,
    pub script: VecDeque<Exit>,
    /// Calls of [`Vcpu::run`]: one for each turn of the outer loop that enters the guest.
    pub runs: u32,
    /// The interrupts that the guest has taken.
    pub interrupts: Vec<u8>,
    pub exceptions: Vec<Exception>,
    pub nmis: u32,
    /// The guest is in an interrupt shadow, and takes no NMI.
    pub is_in_shadow: bool,
    /// Calls of [`Vcpu::flush_nested`].
    pub flushes: u32,
    pub access: DirectAccess,
    offered: Option<Vector>,
    taken: Option<Vector>,
    pat: u64,
}

impl Vcpu for FakeVcpu {
    type Backend = FakeBackend;

    fn run(
        &mut self,
        _: &mut FakeBackend,
        mut handle: impl FnMut(&mut Self, Exit) -> Option<Exit>,
    ) -> Exit {
        self.runs += 1;
        loop {
            if let Some(vector) = self.offered.take_if(|_| self.state.rflags & rflags::IF != 0) {
                self.interrupts.push(vector.0);
                self.taken = Some(vector);
            }
            let exit = self.script.pop_front().unwrap_or(Exit::HostEvent);
            if let Some(exit) = handle(self, exit) {
                return exit;
            }
        }
    }

    fn set_direct_access(&mut self, access: DirectAccess) {
        self.access = access;
    }

    fn unload(&mut self, _: &mut FakeBackend) {}

    fn reset(&mut self, _: &mut FakeBackend, _: Reset, state: &State) {
        (self.state, self.offered, self.taken) = (state.clone(), None, None);
    }

    fn state(&mut self) -> State {
        self.state.clone()
    }

    fn save(&mut self, _: &mut FakeBackend, saved: &mut SavedVcpu) -> Option<u8> {
        (saved.state, saved.pat) = (self.state.clone(), self.pat);
        Some(0)
    }

    /// It refuses a PAT of all ones.
    fn restore(&mut self, cpu: &mut FakeBackend, saved: &SavedVcpu) -> bool {
        self.reset(cpu, Reset::PowerOn, &saved.state);
        self.pat = saved.pat;
        saved.pat != u64::MAX
    }

    fn watch_spinning(&mut self, _: &FakeBackend) {}

    fn registers(&mut self) -> &mut Registers {
        &mut self.state.registers
    }

    fn rip(&mut self) -> u64 {
        self.state.rip
    }

    fn rflags(&mut self) -> u64 {
        self.state.rflags
    }

    fn privilege(&mut self) -> u8 {
        u8::try_from(self.state.cs.selector & 3).unwrap()
    }

    fn code_size(&mut self) -> CodeSize {
        CodeSize::Bits32
    }

    fn segment_base(&mut self, _: Segment) -> u64 {
        0
    }

    fn paging(&mut self) -> Paging {
        let State { cr0, cr3, cr4, efer, .. } = self.state;
        Paging { cr0, cr3, cr4, efer }
    }

    fn instruction(&mut self) -> Option<Fetched> {
        self.paging().fetch(self.memory?, GuestVirtAddr(self.state.rip)).ok()
    }

    /// Every instruction that the backend would measure is one byte long.
    fn skip(&mut self) {
        self.skip_bytes(1);
    }

    fn skip_bytes(&mut self, length: u8) {
        self.state.rip += u64::from(length);
    }

    fn raise(&mut self, exception: Exception) {
        self.exceptions.push(exception);
    }

    fn flush_nested(&mut self) {
        self.flushes += 1;
    }

    fn set_cr4(&mut self, value: u64) {
        self.state.cr4 = value;
    }

    fn set_cr8(&mut self, _: u8) {}

    fn set_efer(&mut self, value: u64) {
        self.state.efer = value;
    }

    fn pat(&mut self) -> u64 {
        self.pat
    }

    fn set_pat(&mut self, value: u64) {
        self.pat = value;
    }

    fn xcr0(&self) -> u64 {
        1
    }

    fn set_xcr0(&mut self, value: u64) -> bool {
        value == 1
    }

    fn set_tsc_offset(&mut self, _: u64) {}

    fn offer(&mut self, vector: Option<Vector>) {
        self.offered = vector;
    }

    fn taken(&mut self) -> Option<Vector> {
        self.taken.take()
    }

    fn send_nmi(&mut self) -> NmiStatus {
        if self.is_in_shadow {
            return NmiStatus::Busy;
        }
        self.nmis += 1;
        NmiStatus::Taken
    }

    fn has_event(&mut self) -> bool {
        false
    }
}

/// What the CPUs of a fake machine share. A tick of its TSC is a nanosecond.
#[derive(Default)]
pub struct FakeHost {
    tsc: AtomicU64,
    /// The CPUs that have been sent an IPI.
    pub kicks: Mutex<Vec<u32>>,
    /// The guests' vectors that have been sent to lent APICs, each after its CPU.
    pub raised: Mutex<Vec<(u32, u8)>>,
    /// The writes to lent APICs.
    pub apic_writes: Mutex<Vec<(u32, u64)>>,
}

impl FakeHost {
    pub fn advance(&self, time: Duration) {
        self.tsc.fetch_add(time.as_nanos().try_into().unwrap(), Ordering::Relaxed);
    }

    pub fn now(&self) -> Instant {
        Instant::from_nanos(self.tsc.load(Ordering::Relaxed))
    }
}

pub struct FakePlatform {
    host: Arc<FakeHost>,
    clock: Clock,
    pub timer: Instant,
}

impl FakePlatform {
    pub fn new(host: &Arc<FakeHost>) -> Self {
        Self { host: host.clone(), clock: Clock::new(1_000_000_000, 0), timer: Instant::NEVER }
    }
}

impl Platform for FakePlatform {
    fn clock(&self) -> &Clock {
        &self.clock
    }

    fn read_tsc(&self) -> u64 {
        self.host.now().as_nanos()
    }

    fn set_timer(&mut self, deadline: Instant) {
        self.timer = deadline;
    }

    fn sleep(&mut self) {
        assert_ne!(self.timer, Instant::NEVER, "the CPU sleeps for ever");
        self.host.advance(self.timer.since(self.host.now()));
    }

    fn take_interrupts(&mut self) {}

    fn kick(&self, cpu: ApicId) {
        self.host.kicks.lock().unwrap().push(cpu.0);
    }

    fn notify(&self, cpu: ApicId) {
        self.kick(cpu);
    }

    fn beat(&self) {}

    fn keep_watch(&self, _: Instant) {}

    fn entropy(&mut self) -> [u8; 32] {
        [self.host.now().as_nanos().to_le_bytes(); 4].as_flattened().try_into().unwrap()
    }

    fn machine_check(&mut self) {}

    fn lend_apic(&mut self) -> ApicTimerInfo {
        ApicTimerInfo { hz: 25_000_000, has_deadline: true }
    }

    fn write_lent_apic(&self, msr: u32, value: u64) {
        self.host.apic_writes.lock().unwrap().push((msr, value));
    }

    fn raise(&self, cpu: ApicId, vector: Vector) {
        self.host.raised.lock().unwrap().push((cpu.0, vector.0));
    }
}
