//! Under `kvm_intel`, in Bochs.

use crate::support::{assert_linux_works, assert_passes, assert_uses, linux, selftest};

/// The tests that are skipped, as KVM cannot offer their features on Bochs 2.7.
const UNSUPPORTED: [&str; 4] = ["idle-hlt", "ipi-posted", "pause-loop", "bus-lock"];
/// A VM entry in Bochs 2.7 never clears NMI blocking, so it leaks between KVM's two VMCSs.
const BROKEN_BY_EMULATOR: &str = "nmi-blocking";

#[test]
#[ignore = "slow"]
fn the_selftest_passes() {
    let kvm_host = selftest(&format!("--cpus 2 --append selftest=-{BROKEN_BY_EMULATOR}"));
    let mut machine = kvm_host.bochs().cpus(1).memory(1 << 30).slow().boot();
    assert_uses(&mut machine, "VT-x", &["1g-pages", "vpid", "virtual-interrupts"]);
    assert_passes(machine, &[BROKEN_BY_EMULATOR], &UNSUPPORTED);
}

#[test]
#[ignore = "slow"]
fn linux_boots_sleeps_and_powers_off() {
    // Bochs delivers virtual interrupts to a guest that has interrupts off, which can hang Linux.
    let mut machine = linux("--append no-virtual-interrupts").bochs().memory(1 << 30).slow().boot();
    assert_uses(&mut machine, "VT-x", &["vpid"]);
    assert_linux_works(machine);
}
