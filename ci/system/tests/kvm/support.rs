//! The images and checks that the AMD-V and VT-x tests share.

use hardtack_system_tests::{Appliance, KvmHost, Machine, stock_image};

const REPORT: &str = "hardtack: selftest: ";

/// Runs the self-test on two CPUs, without the tests that are `left_out`.
pub fn selftest(left_out: &[&str]) -> KvmHost {
    let image = stock_image(&["build", "--package", "appliance", "--features", "selftest"]);
    let options = format!("--cpus 2 --append selftest=-{}", left_out.join(",-"));
    KvmHost::hardtack_run(&image, &[], &options)
}

/// Runs a BusyBox guest named `linux`.
pub fn linux(options: &str) -> KvmHost {
    let image = Appliance::with_guest("linux").bake();
    KvmHost::hardtack_run(&image, &["linux"], options)
}

/// Checks that `hardtack run` chose KVM, and that the host uses these features of its `extension`.
#[track_caller]
pub fn assert_uses(machine: &mut Machine, extension: &str, features: &[&str]) {
    machine.expect("starting QEMU with KVM");
    let line = machine.expect(&format!("hardtack: {extension}: "));
    let used = line.split("without").next().unwrap();
    assert!(features.iter().all(|feature| used.contains(feature)), "{line}");
}

/// Waits for the self-test's report. Each test must pass but those `left_out` and `skipped`.
#[track_caller]
pub fn assert_passes(mut machine: Machine, left_out: &[&str], skipped: &[&str]) {
    machine.expect_power_off();
    let report = Vec::from_iter(machine.lines().iter().filter_map(|it| it.strip_prefix(REPORT)));
    for name in hardtack_selftest::names().filter(|name| !left_out.contains(name)) {
        let needs_three_cpus = ["direct-ipi", "direct-hotplug"].contains(&name);
        let outcome = if skipped.contains(&name) || needs_three_cpus { "skipped" } else { "ok" };
        let wanted = format!("{name}: {outcome}");
        assert!(report.iter().any(|line| line.starts_with(&wanted)), "no `{wanted}`");
    }
    assert!(report.last().unwrap().ends_with(" ok"));
}

/// Has the guest of [`linux`] compute, sleep on its timer and power the machine off.
#[track_caller]
pub fn assert_linux_works(mut machine: Machine) {
    let guest = &mut machine.guest("linux");
    assert_eq!(guest.run("echo $((6 * 7))"), "42");
    // With nothing typed meanwhile, only the host's timer can end these halts.
    guest.run("for n in $(seq 10); do usleep 20000; done");
    assert_eq!(guest.run("dmesg | awk '/WARNING|BUG|unchecked MSR|TSC.*(warp|unstable)/'"), "");
    guest.send("poweroff -f");
    machine.expect("hardtack: linux stopped: power-off");
    machine.expect_power_off();
}
