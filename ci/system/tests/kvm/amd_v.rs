//! Under `kvm_amd`, in QEMU.

use crate::support::{assert_linux_works, assert_passes, assert_uses, linux, selftest};

/// The tests that need what QEMU's AMD-V gets wrong. Through KVM the self-test cannot tell that it
/// is on QEMU, so it does not skip them itself. The last needs the low four bits of the machine's TPR,
/// which `kvm_amd` clears at each exit.
const BROKEN_BY_EMULATOR: [&str; 5] =
    ["cr4-shadow", "vmcs-instructions", "alignment-check", "debug-loop", "direct-xapic"];
/// The tests that are skipped, as KVM cannot offer their features on QEMU.
const UNSUPPORTED: [&str; 4] = ["idle-hlt", "ipi-posted", "pause-loop", "bus-lock"];

#[test]
fn the_selftest_passes() {
    let mut machine = selftest(&BROKEN_BY_EMULATOR).qemu().boot();
    assert_uses(&mut machine, "AMD-V", &["clean-bits"]);
    assert_passes(machine, &BROKEN_BY_EMULATOR, &UNSUPPORTED);
}

#[test]
fn linux_boots_sleeps_and_powers_off() {
    let mut machine = linux("").qemu().boot();
    assert_uses(&mut machine, "AMD-V", &["clean-bits"]);
    assert_linux_works(machine);
}
