//! One guest with a CPU for each vCPU, and the means to act as its kernel.

use std::sync::Arc;
use std::time::Duration;

use hardtack_cpu::spec::{gpr, rflags};
use hardtack_cpu::{ApicId, Exit, PortAccess, msr};
use hardtack_manifest::layout::{self, ECAM, IO_APIC, PCI_SLOT_STRIDE, PCI_WINDOW};
use hardtack_mmu::{Arena, FramePool, GuestMemory, PageSize};
use hardtack_sync::Doorbell;
use hardtack_types::{GuestPhysAddr, GuestRam, Instant, MIB, Width, high32, low32, snapshot};

use super::fake::{self, FakeBackend, FakeFormat, FakeHost, FakePlatform, FakeVcpu};
use crate::hypercall::{Call, FIRST, Hypercalls};
use crate::{
    Context, ControlChannel, DeviceTask, Extras, Fate, Guest, Parts, Passed, Poll, Signal, Task,
    VcpuTask, Waker,
};

pub const SECOND: Duration = Duration::from_secs(1);
/// The CPU of the host's services.
pub const IO_CPU: u32 = 99;
/// The x2APIC's registers.
pub const EOI: u32 = 0x80b;
pub const ICR: u32 = 0x830;
/// Where [`Rig::start_virtio`] puts queue 0. The next follows a page later.
const RINGS: u64 = 0x1_0000;
pub const CODE: u64 = 0x8000;
/// Where a record has the host's address of its guest's RAM.
pub const RAM_ADDRESS: std::ops::Range<usize> = 21..29;

pub struct Adder;

impl Hypercalls for Adder {
    fn call(call: &Call) -> Option<u64> {
        (call.number == FIRST).then(|| call.arguments.iter().sum())
    }
}

pub fn waker(cpu: u32) -> Waker {
    Waker { bell: Box::leak(Box::new(Doorbell::new())), cpu: ApicId(cpu) }
}

pub fn bar(slot: u8) -> u64 {
    PCI_WINDOW.start + PCI_SLOT_STRIDE * u64::from(slot)
}

pub fn config_space(slot: u8) -> u64 {
    ECAM.start + (u64::from(slot) << 15)
}

type Cpu = (&'static mut VcpuTask<FakeBackend, Adder>, Context<FakeBackend, FakePlatform>);

pub struct Rig {
    pub host: Arc<FakeHost>,
    pub guest: &'static Guest,
    pub channel: &'static ControlChannel,
    pub wakers: Vec<Waker>,
    /// The vCPU that the methods act on.
    pub current: usize,
    cpus: Vec<Cpu>,
    device_task: Option<(DeviceTask, Context<FakeBackend, FakePlatform>)>,
}

impl Rig {
    /// A guest that has not run. It has one vCPU and no devices, unless `adjust` says otherwise.
    pub fn new(adjust: impl FnOnce(&mut Parts, &mut Arena)) -> Self {
        Self::with_pci(adjust, |_, _, _| Passed::None)
    }

    /// Likewise, with the functions that `pass` makes for its RAM and its vCPUs.
    pub fn with_pci(
        adjust: impl FnOnce(&mut Parts, &mut Arena),
        pass: impl FnOnce(&FramePool, &mut GuestMemory, &[Waker]) -> Passed,
    ) -> Self {
        Self::build(adjust, pass, Extras::default())
    }

    /// A guest with direct interrupts, at its first instruction.
    pub fn direct(adjust: impl FnOnce(&mut Parts, &mut Arena)) -> Self {
        let extras = Extras { device_task: Some(waker(IO_CPU)), ..Extras::default() };
        let mut rig = Self::build(adjust, |_, _, _| Passed::None, extras);
        rig.settle();
        assert_eq!(rig.log(), "web started\n");
        rig
    }

    pub fn build(
        adjust: impl FnOnce(&mut Parts, &mut Arena),
        pass: impl FnOnce(&FramePool, &mut GuestMemory, &[Waker]) -> Passed,
        extras: Extras,
    ) -> Self {
        let pool = FramePool::over(vec![0; 8 << 20].leak());
        let (arena, host) = (&mut Arena::new(&pool), Arc::default());
        let (name, memory) = ("web".try_into().unwrap(), 2 * MIB);
        let channel = &*arena.zeroed().unwrap();
        let mut parts = Parts {
            config: hardtack_manifest::Guest { name, memory, cpus: 1, ..Default::default() },
            identity: Default::default(),
            memory: GuestMemory::new::<FakeFormat>(&pool, &layout::ram(memory), PageSize::Large)
                .unwrap(),
            payload: &[],
            link: channel,
            console: waker(IO_CPU),
            nics: Default::default(),
            leases: Default::default(),
            attach: |_| Ok(()),
            date: Duration::ZERO,
            clock_start: Duration::ZERO,
        };
        adjust(&mut parts, arena);
        let count = parts.config.cpus;
        let wakers = Vec::from_iter((0..count.into()).map(waker));
        let passed = pass(&pool, &mut parts.memory, &wakers);
        let guest = Guest::with_extras(arena, parts, &wakers, Extras { passed, ..extras }).unwrap();
        let context = || {
            let (platform, plan, until) = (FakePlatform::new(&host), fake::plan(), Instant::NEVER);
            // On a shared CPU, a task returns after each turn of its outer loop.
            Context { backend: FakeBackend, platform, plan, shared: true, until }
        };
        let cpus =
            (0..count).map(|it| (VcpuTask::new(arena, guest, it).unwrap(), context())).collect();
        let device_task = DeviceTask::new(guest).map(|task| (task, context()));
        Self { host, guest, channel, wakers, current: 0, cpus, device_task }
    }

    /// Likewise, at its first instruction.
    pub fn boot(adjust: impl FnOnce(&mut Parts, &mut Arena)) -> Self {
        let mut rig = Self::new(adjust);
        rig.settle();
        assert_eq!(rig.log(), "web started\n");
        rig
    }

    pub fn plain() -> Self {
        Self::boot(|_, _| ())
    }

    pub fn on(&mut self, vcpu: usize) -> &mut Self {
        self.current = vcpu;
        self
    }

    pub fn vcpu(&mut self) -> &mut FakeVcpu {
        &mut self.cpus[self.current].0.vcpu
    }

    /// What the current vCPU's CPU has set its timer for.
    pub fn timer(&self) -> Instant {
        self.cpus[self.current].1.platform.timer
    }

    /// One turn of the outer loop.
    pub fn step(&mut self) -> Poll {
        let (task, context) = &mut self.cpus[self.current];
        task.run(context)
    }

    /// One turn of the device task, if there is one.
    pub fn serve_devices(&mut self) -> Option<Poll> {
        self.device_task.as_mut().map(|(task, context)| task.run(context))
    }

    /// Gives all vCPUs more turns than a stop and a boot take, and returns the current one's last.
    pub fn settle(&mut self) -> Poll {
        for _ in 0..32 {
            self.cpus.iter_mut().for_each(|(task, context)| _ = task.run(context));
            self.serve_devices();
        }
        self.step()
    }

    pub fn wait(&mut self, time: Duration) -> Poll {
        self.host.advance(time);
        self.settle()
    }

    /// Has the guest make `exit` with these registers, and returns what the task asked for then.
    pub fn exit(&mut self, exit: Exit, registers: &[(usize, u64)]) -> Poll {
        for &(register, value) in registers {
            self.vcpu().state.registers[register] = value;
        }
        self.vcpu().script.push_back(exit);
        let step = |_| Some(self.step()).filter(|_| self.vcpu().script.is_empty());
        (0..16).find_map(step).expect("the vCPU does not enter its guest")
    }

    pub fn register(&mut self, register: usize) -> u64 {
        self.vcpu().state.registers[register]
    }

    pub fn port_in(&mut self, port: u16, width: Width) -> u64 {
        self.exit(Exit::Port(PortAccess { port, width, write: false, string: false }), &[]);
        self.register(gpr::RAX) & width.mask()
    }

    pub fn port_out(&mut self, port: u16, width: Width, value: u64) {
        let access = PortAccess { port, width, write: true, string: false };
        self.exit(Exit::Port(access), &[(gpr::RAX, value)]);
    }

    pub fn print(&mut self, text: &str) {
        text.bytes().for_each(|byte| self.port_out(layout::port::COM1, Width::Byte, byte.into()));
    }

    /// Runs `code`, which reaches for the address in EBX.
    pub fn mmio(&mut self, code: &[u8], at: u64, write: bool) {
        self.guest.memory().write(GuestPhysAddr(CODE), code).unwrap();
        self.vcpu().state.rip = CODE;
        self.exit(Exit::Mmio { at: GuestPhysAddr(at), write }, &[(gpr::RBX, at)]);
    }

    pub fn load(&mut self, at: u64) -> u64 {
        self.mmio(&[0x8b, 0x03], at, false);
        self.register(gpr::RAX)
    }

    pub fn store(&mut self, at: u64, width: Width, value: u64) {
        self.vcpu().state.registers[gpr::RAX] = value;
        let code: &[u8] = match width {
            Width::Byte => &[0x88, 0x03],
            Width::Word => &[0x66, 0x89, 0x03],
            _ => &[0x89, 0x03],
        };
        self.mmio(code, at, true);
    }

    pub fn write_msr(&mut self, number: u32, value: u64) {
        let halves = [(gpr::RDX, high32(value).into()), (gpr::RAX, low32(value).into())];
        self.exit(Exit::WriteMsr, &[(gpr::RCX, number.into()), halves[0], halves[1]]);
    }

    /// Turns on the x2APIC and interrupts.
    pub fn enable_interrupts(&mut self) -> &mut Self {
        self.write_msr(msr::APIC_BASE, 0xfee0_0c00);
        self.write_msr(0x80f, 0x1ff);
        self.vcpu().state.rflags |= rflags::IF;
        self
    }

    /// Sends an IO-APIC pin to vCPU 0. `entry` has the vector and the trigger.
    pub fn route(&mut self, pin: u8, entry: u64) {
        self.store(IO_APIC.0, Width::Dword, 0x10 + 2 * u64::from(pin));
        self.store(IO_APIC.0 + 0x10, Width::Dword, entry);
    }

    /// Starts vCPU 1 at 0x9000 from vCPU 0, and makes it the current one.
    pub fn start_second_vcpu(&mut self) -> &mut Self {
        self.on(0).write_msr(ICR, 1 << 32 | 0x4500);
        self.write_msr(ICR, 1 << 32 | 0x4609);
        self.settle();
        self.on(1)
    }

    /// Starts vCPU 1 too, and turns interrupts on for both.
    pub fn enable_both_vcpus(&mut self) -> &mut Self {
        self.on(0).enable_interrupts().start_second_vcpu().enable_interrupts()
    }

    /// Does what a service does for the mask of `vcpus`, and returns that mask.
    pub fn signal(&mut self, signal: Signal, vcpus: u64) -> u64 {
        for vcpu in (0..self.wakers.len()).filter(|vcpu| vcpus >> vcpu & 1 != 0) {
            self.channel.flag(signal, vcpu).store(true, std::sync::atomic::Ordering::Release);
            let _first_ring = self.wakers[vcpu].bell.ring();
        }
        vcpus
    }

    /// Takes the interrupts that the current vCPU has had.
    pub fn interrupts(&mut self) -> Vec<u8> {
        self.settle();
        std::mem::take(&mut self.vcpu().interrupts)
    }

    /// Takes the host's lines about the guest.
    pub fn log(&mut self) -> String {
        let mut bytes = std::iter::from_fn(|| self.channel.notices.pop());
        let mut text = String::new();
        // Each line follows its position in the guest's output.
        while bytes.nth(7).is_some() {
            text.extend(bytes.by_ref().take_while(|&byte| byte != b'\n').map(char::from));
            text.push('\n');
        }
        text
    }

    /// Asks for the pause of a handover.
    pub fn pause(&mut self) {
        self.channel.ask_to_pause();
        let device_task = self.guest.machine.interrupts.delegation().map(|it| it.task.waker);
        let _first_ring = device_task.unwrap_or(self.wakers[0]).bell.ring();
        self.settle();
    }

    /// The record of a guest that has been paused.
    pub fn record(&self) -> Vec<u8> {
        let mut room = vec![0; 1 << 16];
        let len = snapshot::save(&mut room, &mut |archive| self.guest.save(archive));
        room[..len.expect("it is paused")].into()
    }

    /// Takes the time and the RAM of `old`, and restores its `record`. The RAM is a copy, so its address in
    /// the record is replaced.
    pub fn take_over(&mut self, old: &Self, mut record: Vec<u8>) -> Option<Fate> {
        let (ram, at) = (&mut vec![0; 1 << 18], GuestPhysAddr(0));
        old.guest.memory().read(at, ram).and_then(|()| self.guest.memory().write(at, ram)).unwrap();
        self.host.advance(old.host.now().since(self.host.now()));
        let address = self.guest.memory().regions()[0].extent.start().0.to_le_bytes();
        record.get_mut(RAM_ADDRESS).into_iter().for_each(|place| place.copy_from_slice(&address));
        self.guest.restore(&record, [1; 32])
    }

    /// Sets a virtio device up as a driver would, with queues of 4 descriptors and INTx.
    pub fn start_virtio(&mut self, slot: u8, queues: u64) {
        self.start_virtio_with(slot, queues, 0);
    }

    /// Has `queue` of a virtio device send `vector` to `vcpu`, by MSI-X.
    pub fn aim(&mut self, slot: u8, queue: u64, vcpu: u64, vector: u64) {
        self.store(config_space(slot) + 0x42, Width::Word, 0x8000);
        for (offset, value) in [(0, 0xfee0_0000 | vcpu << 12), (8, vector), (12, 0)] {
            self.store(bar(slot) + 0x3000 + 16 * queue + offset, Width::Dword, value);
        }
        [22, 26].into_iter().for_each(|at| self.store(bar(slot) + at, Width::Word, queue));
    }

    /// Like [`Self::start_virtio`], with the device's own `features`.
    pub fn start_virtio_with(&mut self, slot: u8, queues: u64, features: u64) {
        self.store(config_space(slot) + 4, Width::Word, 0b110);
        let mut set = |offset, width, value| self.store(bar(slot) + offset, width, value);
        set(12, Width::Dword, features);
        set(8, Width::Dword, 1);
        set(12, Width::Dword, 1);
        set(20, Width::Byte, 0b1011);
        for queue in 0..queues {
            set(22, Width::Word, queue);
            set(24, Width::Word, 4);
            for area in 0..3 {
                set(32 + 8 * area, Width::Dword, RINGS + queue * 0x1000 + area * 0x100);
            }
            set(28, Width::Word, 1);
        }
        set(20, Width::Byte, 0b1111);
    }

    /// Makes a queue's first request out of `(address, length, is_writable)`, and notifies.
    pub fn submit(&mut self, slot: u8, queue: u64, buffers: &[(u64, u64, bool)]) {
        let (ram, rings) = (self.guest.memory(), RINGS + queue * 0x1000);
        for (&(at, len, is_writable), index) in buffers.iter().zip(0..) {
            let flags = u64::from(index + 1 < buffers.len() as u64) | u64::from(is_writable) << 1;
            let descriptor = [at, len | flags << 32 | (index + 1) << 48].map(u64::to_le_bytes);
            ram.write(GuestPhysAddr(rings + 16 * index), descriptor.as_flattened()).unwrap();
        }
        ram.write(GuestPhysAddr(rings + 0x100), &[0, 0, 1, 0, 0, 0]).unwrap();
        self.store(bar(slot) + 0x2000 + 4 * queue, Width::Word, queue);
        self.settle();
    }

    /// How many of a queue's requests have completed.
    pub fn completed(&self, queue: u64) -> u32 {
        self.guest.memory().load_u32(GuestPhysAddr(RINGS + queue * 0x1000 + 0x200)).unwrap() >> 16
    }
}
