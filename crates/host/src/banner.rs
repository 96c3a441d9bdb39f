//! The boot banner: what the host found, and where it put the guests.

use core::fmt::{self, Display};

use hardtack_cpu::{Backend, cpuid};
use hardtack_mmu::PageSize;
use hardtack_platform::{Cpus, Machine, Microcode, say};
use hardtack_types::MIB;

use crate::cpu_info::CpuInfo;
use crate::plan::BootPlan;

/// The CPU's brand, without its padding.
fn brand() -> impl Display {
    fmt::from_fn(|f| {
        let leaves = [0x8000_0002, 0x8000_0003, 0x8000_0004].map(|leaf| cpuid::host(leaf, 0));
        let text =
            leaves.map(|leaf| [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx].map(u32::to_le_bytes));
        let text = str::from_utf8(text.as_flattened().as_flattened()).unwrap_or_default();
        f.write_str(text.trim_matches(['\0', ' ']))
    })
}

/// `count` of `thing`.
fn counted(count: usize, thing: &str) -> impl Display {
    fmt::from_fn(move |f| write!(f, "{count} {thing}{}", if count == 1 { "" } else { "s" }))
}

pub(crate) fn machine<B: Backend>(machine: &Machine, cpus: &Cpus<CpuInfo<B>>, update: &Microcode) {
    processor(machine, cpus.reports().count());
    // The cores of a hybrid part differ, so say each thing again wherever it changes.
    let mut last = None::<CpuInfo<B>>;
    for (number, (_, cpu)) in cpus.reports().enumerate() {
        if last.as_ref().is_none_or(|last| last.microcode != cpu.microcode) {
            let how: &dyn Display = if number == 0 { update } else { &"" };
            from_cpu(number, "microcode", &format_args!("{:#x}{how}", cpu.microcode));
        }
        if last.as_ref().is_none_or(|last| last.speed != cpu.speed) {
            from_cpu(number, "speed", &cpu.speed);
        }
        if last.as_ref().is_none_or(|last| last.features != cpu.features) {
            let features = cpu.features.as_ref().map(|features| features as &dyn Display);
            from_cpu(number, B::NAME, features.unwrap_or(&"not usable"));
        }
        if last.as_ref().is_none_or(|last| last.speculation != cpu.speculation) {
            from_cpu(number, "speculation", &cpu.speculation);
        }
        last = Some(cpu);
    }
}

#[inline(never)]
fn processor(machine: &Machine, count: usize) {
    let count = counted(count, "CPU");
    let megahertz = machine.clock().hz().saturating_add(500_000) / 1_000_000;
    say(format_args!("cpu: {}, {count}, TSC at {megahertz} MHz", brand()));
}

/// Says what holds from CPU `number` on.
#[inline(never)]
fn from_cpu(number: usize, subject: &str, what: &dyn Display) {
    match number {
        0 => say(format_args!("{subject}: {what}")),
        _ => say(format_args!("{subject}: from CPU {number}: {what}")),
    }
}

/// `free` is what the pool had before the guests took theirs.
pub(crate) fn guests(machine: &Machine, plan: &BootPlan, free: u64) {
    let left = machine.pool.free();
    let for_guests: u64 = plan.guests.iter().map(hardtack_vmm::Guest::ram_needed).sum();
    say(format_args!(
        "memory: {} MiB: image {}, guests and disks {}, host {}, unused {}; pages of up to {}",
        machine.ram.div_ceil(MIB),
        (machine.payload.len() as u64).div_ceil(MIB),
        for_guests.div_ceil(MIB),
        free.saturating_sub(left).saturating_sub(for_guests).div_ceil(MIB),
        left / MIB,
        if machine.largest_page == PageSize::Huge { "1 GiB" } else { "2 MiB" },
    ));
    for (guest, placed) in plan.guests.iter().zip(&plan.placement.guests) {
        let cpus = fmt::from_fn(|f| {
            f.write_str(if placed.cpus.len() == 1 { "CPU" } else { "CPUs" })?;
            placed.cpus.iter().try_for_each(|cpu| write!(f, " {cpu}"))
        });
        let (name, memory, disks) =
            (&guest.name, guest.memory / MIB, counted(guest.disks.len(), "disk"));
        say(format_args!("{name}: {cpus}, {memory} MiB on node {}, {disks}", placed.node));
    }
    let takes_input = plan.payload.host().console_input;
    let keys = if takes_input { "Ctrl-] then ? lists its keys" } else { "it takes no keys" };
    say(format_args!("console: CPU {}; {keys}", plan.placement.io));
    if !machine.power.has_button() {
        say(format_args!(
            "ACPI lists no fixed power button: shut the machine down from its guests"
        ));
    }
}
