//! Which of the guests that ask for direct interrupts can have them on this machine.

use hardtack_cpu::ApicId;
use hardtack_platform::internal::{LENDING_LIMIT, LocalApic};
use hardtack_platform::{Machine, say};

use crate::plan::BootPlan;

/// Why the CPU with this ID cannot lend a guest its APIC, unless it can. `has_profile` is what its
/// backend says.
pub fn obstacle_to_direct_interrupts(
    machine: &Machine,
    cpu: ApicId,
    has_profile: bool,
) -> Option<&'static str> {
    Some(if machine.has_option("no-direct-interrupts") {
        "the machine was booted with `no-direct-interrupts`"
    } else if !LocalApic::is_x2apic() {
        "the machine is not in x2APIC mode: turn that on in the firmware set-up"
    } else if !has_profile {
        "this VT-x lacks virtual NMIs, or forces an exit for each interrupt or halt"
    } else if cpu.0 as usize >= LENDING_LIMIT {
        "a CPU's APIC ID is above 4095: `pin` the guest to others"
    } else {
        return None;
    })
}

/// A bit for each guest that gets them. It says what becomes of each in `wanted`.
pub(crate) fn grant(
    machine: &Machine,
    plan: &BootPlan,
    wanted: u64,
    has_profile: &dyn Fn(ApicId) -> bool,
) -> u64 {
    let mut granted = 0;
    for (index, (guest, placed)) in plan.guests.iter().zip(&plan.placement.guests).enumerate() {
        if wanted >> index & 1 == 0 {
            continue;
        }
        let obstacle = placed.cpus.iter().find_map(|&cpu| {
            let users = plan.placement.guests.iter().filter(|other| other.cpus.contains(&cpu));
            let is_shared = cpu == plan.placement.io || users.count() > 1;
            let id = plan.apic_id(cpu);
            obstacle_to_direct_interrupts(machine, id, has_profile(id)).or(is_shared.then_some(
                "the host's services share one of its CPUs: leave them a core, or `pin` it away \
                 from the console's",
            ))
        });
        match obstacle {
            Some(why) => say(format_args!("{}: interrupts are not direct, as {why}", guest.name)),
            None => {
                say(format_args!("{}: interrupts are direct", guest.name));
                granted |= 1 << index;
            }
        }
    }
    granted
}
