//! The image that qualifies a machine.

use std::path::PathBuf;

use hardtack_system_tests::{Machine, Qemu, stock_image};

const REPORT: &str = "hardtack: selftest: ";

pub fn image() -> PathBuf {
    stock_image(&["build", "--package", "appliance", "--features", "selftest"])
}

/// Waits for the report of a machine with `cpus`, in which every test must pass but the `skipped`.
#[track_caller]
pub fn assert_passes(machine: Machine, cpus: usize, skipped: &[&str]) {
    assert_report(machine, cpus, &Vec::from_iter(hardtack_selftest::names()), skipped);
}

/// Likewise, where only the tests with these `names` were asked for.
#[track_caller]
pub fn assert_report(mut machine: Machine, cpus: usize, names: &[&str], skipped: &[&str]) {
    machine.expect_power_off();
    let outcomes = names.iter().map(|name| match skipped.contains(name) {
        true => format!("{name}: skipped"),
        false => format!("{name}: ok"),
    });
    let ran = (names.len() - skipped.len()) * cpus;
    let totals = [format!("{} skipped", skipped.len() * cpus), format!("{ran} of {ran} ok")];
    let report = machine.lines().iter().filter_map(|line| line.strip_prefix(REPORT));
    let without_reason = |line: &str| match line.split_once(": skipped: ") {
        Some((name, _)) => format!("{name}: skipped"),
        None => line.into(),
    };
    assert_eq!(Vec::from_iter(report.map(without_reason)), Vec::from_iter(outcomes.chain(totals)));
}

/// What QEMU's AMD-V lacks.
const LACKS: [&str; 8] = [
    "cr4-shadow",
    "vmcs-instructions",
    "alignment-check",
    "idle-hlt",
    "ipi-posted",
    "pause-loop",
    "bus-lock",
    "debug-loop",
];
pub const NEED_TWO_CPUS: [&str; 5] =
    ["smp-start", "smp-wake", "ipi-xapic", "ipi-x2apic", "ipi-busy"];

/// Guests run on CPU 0 here, which QEMU 10.0 gets right only with one thread for all CPUs.
fn qemu(cpus: usize) -> Qemu {
    let qemu = Qemu::new(&[]).set("-accel", "tcg,thread=single").set("-smp", &cpus.to_string());
    qemu.file("-kernel", &image())
}

#[test]
fn passes_on_one_cpu() {
    assert_passes(qemu(1).boot(), 1, &[&LACKS[..], &NEED_TWO_CPUS].concat());
}

#[test]
fn passes_on_two_cpus() {
    assert_passes(qemu(2).boot(), 2, &LACKS);
}

#[test]
fn an_unknown_name_gets_the_list_of_tests() {
    let line = qemu(1).set("-append", "selftest=cr4,cr5").boot().expect_fatal();
    assert!(line.contains("no test is called `cr5`") && line.contains("cpuid, port-io"), "{line}");
}

#[test]
fn stays_on_for_an_operator_at_the_screen() {
    let mut machine = qemu(1).set("-append", "selftest=cpuid stay-on").boot();
    machine.expect(&format!("{REPORT}1 of 1 ok"));
    machine.expect_asleep();
}
