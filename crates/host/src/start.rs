//! From a machine that has booted to guests that run. All that can be refused is refused here,
//! before any guest starts.

use core::fmt::Display;

use hardtack_boot::{Cpus, MAX_CPUS, Machine, Microcode, Speed, fatal, say};
use hardtack_cpu::speculation::{Plan, ReadBack};
use hardtack_cpu::{ApicId, Backend, cpuid};
use hardtack_manifest::{Guest, Payload, limit};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_placement::{HostCpu, Placement, Request, place};
use hardtack_types::MIB;
use hardtack_vmm::BuildError;
use hardtack_vmm::device::Attach;
use hardtack_vmm::hypercall::Hypercalls;

use crate::assemble::assemble;
use crate::banner;

#[cfg(feature = "svm")]
type Amd = hardtack_svm::Svm;
#[cfg(not(feature = "svm"))]
type Amd = hardtack_vmx::Vmx;
#[cfg(feature = "vmx")]
type Intel = hardtack_vmx::Vmx;
#[cfg(not(feature = "vmx"))]
type Intel = hardtack_svm::Svm;

/// What each CPU finds out about itself.
pub struct Survey<B: Backend> {
    pub(crate) topology: HostCpu,
    pub(crate) features: Option<B::Features>,
    pub(crate) speculation: ReadBack,
    /// The revision that it runs.
    pub(crate) microcode: u32,
    pub(crate) speed: Speed,
}

impl<B: Backend> Survey<B> {
    /// What the extension offers on CPU `number`, which this describes. Nothing is fatal.
    pub fn features(&self, number: usize) -> B::Features {
        self.features.unwrap_or_else(|| {
            let name = B::NAME;
            fatal(format_args!("CPU {number} cannot use {name} as CPU 0 can: update the firmware"))
        })
    }
}

impl<B: Backend> Clone for Survey<B> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

/// The appliance, and where on the machine it goes.
pub(crate) struct Layout {
    pub payload: Payload<'static>,
    pub guests: &'static [Guest],
    /// By each CPU's number.
    pub ids: heapless::Vec<ApicId, MAX_CPUS>,
    pub placement: Placement,
}

impl Layout {
    /// `free` is what the pool had at first.
    fn new(
        machine: &Machine,
        payload: Payload<'static>,
        free: u64,
        cpus: &mut dyn Iterator<Item = (ApicId, HostCpu)>,
    ) -> Self {
        let read = |_: &mut Arena, index| payload.guest(index).ok_or(OutOfMemory);
        let guests = Arena::new(&machine.pool).slice(payload.guest_count(), read);
        let guests = &*guests.unwrap_or_else(|_| short_of_ram(&payload, free));
        let cpus = cpus.map(|(id, cpu)| (id, HostCpu { node: machine.node_of(id), ..cpu }));
        let (ids, topology): (_, heapless::Vec<_, MAX_CPUS>) = cpus.unzip();
        let requests = guests.iter().map(|g| Request { name: &g.name, vcpus: g.cpus, pin: &g.pin });
        let requests: heapless::Vec<_, { limit::GUESTS }> = requests.collect();
        let placement = or_fatal(place(&topology, payload.host().cores, &requests));
        Self { payload, guests, ids, placement }
    }

    /// The address of CPU `number`.
    pub fn id(&self, number: impl Into<usize>) -> Result<ApicId, OutOfMemory> {
        self.ids.get(number.into()).copied().ok_or(OutOfMemory)
    }
}

pub(crate) fn or_fatal<T>(result: Result<T, impl Display>) -> T {
    result.unwrap_or_else(|error| fatal(format_args!("{error}")))
}

/// Checks the image and the extension, starts every CPU and prints what it found.
#[inline(always)]
pub fn bring_up<B: Backend>(machine: &mut Machine) -> (Payload<'static>, Cpus<Survey<B>>) {
    say(format_args!("boot: {}", machine.origin));
    say(format_args!("output: {}", machine.outlets));
    let payload = or_fatal(Payload::parse(machine.payload));
    say(format_args!("{}", banner::Title::of(&payload)));
    if payload.host().checksum != machine.checksum {
        fatal(format_args!(
            "the image is damaged: the host's code is not what was built with its payload; copy or \
             build it again"
        ));
    }
    or_fatal(payload.verify());

    let (command_line, free) = (machine.command_line, machine.pool.free());
    let microcode = Microcode::load(&payload, &machine.pool);
    let microcode = microcode.unwrap_or_else(|_| short_of_ram(&payload, free));
    let largest_nested = B::largest_page(or_fatal(B::probe(command_line)));
    machine.largest_page = machine.largest_page.min(largest_nested);
    let mitigations = payload.host().mitigations;
    let survey = move || Survey::<B> {
        // First, as it changes what the CPU has.
        microcode: microcode.apply_here(),
        speed: Speed::raise_here(),
        topology: HostCpu::describe(&cpuid::host, 0),
        features: B::probe(command_line).ok(),
        speculation: Plan::apply_here(mitigations),
    };
    let cpus = machine.start_cpus(survey).unwrap_or_else(|_| short_of_ram(&payload, free));
    banner::machine(machine, &cpus, &microcode);
    (payload, cpus)
}

/// Runs the appliance with its own hypercalls and devices, on the backend of the CPU's vendor.
/// Where that was left out, the other says so.
pub fn start<H: Hypercalls>(machine: Machine, attach: Attach) -> ! {
    if Intel::is_native() {
        start_on::<Intel, H>(machine, attach)
    } else {
        start_on::<Amd, H>(machine, attach)
    }
}

fn start_on<B: Backend, H: Hypercalls>(mut machine: Machine, attach: Attach) -> ! {
    let free = machine.pool.free();
    let (payload, cpus) = bring_up::<B>(&mut machine);

    let patience = payload.host().watchdog.filter(|_| !machine.is_told("no-watchdog"));
    patience.inspect(|&limit| machine.find_watchdog(limit));

    let layout = Layout::new(
        &machine,
        payload,
        free,
        &mut cpus.reports().map(|(id, cpu)| (id, cpu.topology)),
    );
    let jobs =
        assemble::<B, H>(&machine, &layout, &cpus, attach).unwrap_or_else(|error| match error {
            BuildError::OutOfMemory => short_of_ram(&layout.payload, free),
            BuildError::Payload(error) => fatal(format_args!("{error}")),
            BuildError::Device(guest, why) => fatal(format_args!("a device of {guest}: {why}")),
        });
    banner::guests(&machine, &layout, free);
    patience.inspect(|&limit| machine.begin_vigil(limit));
    cpus.launch(jobs.iter_mut().map(|job| job as _))
}

fn short_of_ram(payload: &Payload, free: u64) -> ! {
    let total = |of: fn(&Guest) -> u64| payload.guests().map(|guest| of(&guest)).sum::<u64>();
    let (memory, needed) = (total(|guest| guest.memory), total(hardtack_vmm::Guest::ram_needed));
    fatal(format_args!(
        "too little RAM: the guests need {} MiB in pieces of 2 MiB, their disks {} MiB and the \
         host a few, and {} MiB are free: add RAM, or lower the guests' `memory` or the disks' \
         `overlay`",
        memory / MIB,
        needed.saturating_sub(memory).div_ceil(MIB),
        free / MIB,
    ))
}
