//! Checking the image and the machine, and starting every CPU.

use hardtack_cpu::speculation::MitigationPlan;
use hardtack_cpu::{Backend, cpuid};
use hardtack_manifest::Payload;
use hardtack_placement::HostCpu;
use hardtack_platform::{Cpus, Machine, Microcode, Speed, fatal, say};

use crate::banner;
use crate::cpu_info::CpuInfo;
use crate::plan::{ImageTitle, or_fatal};
use crate::refusal::{refuse, short_of_ram};

/// Checks the image and the extension, starts every CPU and prints what it found.
#[inline(always)]
pub fn bring_up<B: Backend>(machine: &mut Machine) -> (Payload<'static>, Cpus<CpuInfo<B>>) {
    say(format_args!("boot: {}", machine.origin));
    say(format_args!("output: {}", machine.outlets));
    let payload = or_fatal(Payload::parse(machine.payload));
    say(format_args!("{}", ImageTitle::of(&payload)));
    if payload.host().checksum != machine.checksum {
        fatal(format_args!(
            "the image is damaged: the host's code is not what was built with its payload; copy or \
             build it again"
        ));
    }
    #[cfg(feature = "network")]
    let _is_refused_later = crate::services::uplink::keep_last_words(machine, &payload);
    #[cfg(feature = "updates")]
    crate::services::block::choose_image(machine, &payload);
    // The last host has checked the digest of these very bytes, while the guests still ran.
    if !(cfg!(feature = "updates") && machine.follows_handover()) {
        or_fatal(payload.verify());
    }

    let (command_line, free) = (machine.command_line, machine.pool.free());
    let microcode = Microcode::load(&payload, &machine.pool);
    let microcode = microcode.unwrap_or_else(|_| short_of_ram(machine, &payload, free));
    let features = B::probe(command_line).unwrap_or_else(|why| refuse(machine, &payload, &why));
    let largest_nested = B::largest_page(features);
    machine.largest_page = machine.largest_page.min(largest_nested);
    let mitigations = payload.host().mitigations;
    let probe = move || CpuInfo::<B> {
        // First, as it changes what the CPU has.
        microcode: microcode.apply_here(),
        speed: Speed::raise_here(),
        topology: HostCpu::describe(&cpuid::host, 0),
        features: B::probe(command_line).ok(),
        speculation: MitigationPlan::apply_here(mitigations),
    };
    let cpus = machine.start_cpus(probe).unwrap_or_else(|_| short_of_ram(machine, &payload, free));
    banner::machine(machine, &cpus, &microcode);
    (payload, cpus)
}
