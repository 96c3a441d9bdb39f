//! Under `kvm_intel`, in Bochs.

use crate::support::{assert_linux_works, assert_passes, assert_uses, linux, selftest};

/// The tests that are skipped, as KVM cannot offer their features on Bochs 2.7.
const UNSUPPORTED: [&str; 4] = ["idle-hlt", "ipi-posted", "pause-loop", "bus-lock"];
/// A VM entry in Bochs 2.7 never clears NMI blocking, so it leaks between KVM's two VMCSs.
const NEED_NMI_UNBLOCKING: [&str; 2] = ["nmi-blocking", "direct-nmi"];
/// These spin with interrupts off, which in Bochs 2.7 also blocks those of Linux, on its only CPU.
const NEED_PREEMPTION: [&str; 2] = ["direct-masked", "direct-watchdog"];
/// These halt with an interrupt pending. KVM 6.12 forgets its interrupt window when the halt exits
/// to Hardtack, and does not look at the APIC again on the next nested entry.
const NEED_INTERRUPT_WINDOW: [&str; 5] =
    ["direct-timer", "direct-priority", "direct-kexec", "direct-halt", "direct-next-boot"];

#[test]
#[ignore = "slow"]
fn the_selftest_passes() {
    let left_out = [&NEED_NMI_UNBLOCKING[..], &NEED_PREEMPTION, &NEED_INTERRUPT_WINDOW].concat();
    let mut machine = selftest(&left_out).bochs().cpus(1).memory(1 << 30).slow().boot();
    assert_uses(&mut machine, "VT-x", &["1g-pages", "vpid", "virtual-interrupts"]);
    assert_passes(machine, &left_out, &UNSUPPORTED);
}

#[test]
#[ignore = "slow"]
fn linux_boots_sleeps_and_powers_off() {
    // Bochs delivers virtual interrupts to a guest that has interrupts off, which can hang Linux.
    let mut machine = linux("--append no-virtual-interrupts").bochs().memory(1 << 30).slow().boot();
    assert_uses(&mut machine, "VT-x", &["vpid"]);
    assert_linux_works(machine);
}
