//! Refusing to run an appliance on this machine, and telling its syslog server so.

use core::fmt::Display;

use hardtack_manifest::{Guest, Payload};
use hardtack_platform::{Machine, fatal};
use hardtack_types::MIB;

/// Fails fatally. If no service has brought the network up, that is done for this alone.
#[cfg_attr(not(feature = "network"), expect(unused_variables))]
pub(crate) fn refuse(machine: &Machine, payload: &Payload, why: &dyn Display) -> ! {
    #[cfg(feature = "network")]
    let _else_it_is_kept = crate::services::uplink::open_alone(machine, payload);
    fatal(format_args!("{why}"))
}

/// `free` is what the pool had at first.
pub(crate) fn short_of_ram(machine: &Machine, payload: &Payload, free: u64) -> ! {
    let total = |of: fn(&Guest) -> u64| payload.guests().map(|guest| of(&guest)).sum::<u64>();
    let (memory, needed) = (total(Guest::memory_with_rom), total(hardtack_vmm::Guest::ram_needed));
    let why = format_args!(
        "too little RAM: the guests need {} MiB in pieces of 2 MiB, their disks {} MiB and the \
         host a few, and {} MiB are free: add RAM, or lower the guests' `memory` or the disks' \
         `overlay`",
        memory / MIB,
        needed.saturating_sub(memory).div_ceil(MIB),
        free / MIB,
    );
    refuse(machine, payload, &why)
}
