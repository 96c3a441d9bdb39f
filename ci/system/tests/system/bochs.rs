//! VT-x, and a second implementation of AMD-V, in Bochs. Tests start in the order of their names,
//! which puts the longest one early.

use hardtack_system_tests::{Appliance, Bochs, Machine, checkout, command, sh};

use crate::kernels::assert_clean_log;
use crate::selftest::{assert_passes, assert_report, beyond, direct_tests, image};

/// The tests that are skipped, as no CPU model of Bochs 2.7 has their features.
const UNSUPPORTED: [&str; 3] = ["idle-hlt", "ipi-posted", "bus-lock"];

fn selftest(cpus: usize) -> Bochs {
    Bochs::new(&image(), &[]).cpus(cpus)
}

/// Boots, and checks that the banner's line that starts with `start` has `text`.
#[track_caller]
fn boot_with(bochs: Bochs, start: &str, text: &str) -> Machine {
    let mut machine = bochs.boot();
    let line = machine.expect(&format!("hardtack: {start}: "));
    assert!(line.contains(text), "{line}");
    machine
}

#[test]
#[ignore = "slow"]
fn the_selftest_passes_on_one_cpu() {
    assert_passes(selftest(1).boot(), 1, &[&UNSUPPORTED[..], &beyond(1)].concat());
}

#[test]
fn the_selftest_passes_on_two_cpus() {
    let all = "1g-pages, vpid, vnmi, preemption-timer, pause-loop, tpr-shadow, virtual-interrupts;";
    assert_passes(boot_with(selftest(2), "VT-x", all), 2, &[&UNSUPPORTED[..], &beyond(2)].concat());
}

/// This model has the TSC deadline, which Haswell's lacks the microcode for.
#[test]
#[ignore = "slow"]
fn the_selftest_passes_with_direct_interrupts_on_three_cpus() {
    let words = "selftest=direct-timer,direct-ipi,direct-hotplug";
    let mut machine = selftest(3).model("tigerlake").append(words).boot();
    machine.expect("hardtack: selftest: 9 of 9 ok");
    assert!(!machine.lines().iter().any(|line| line.contains("TSC deadline")));
}

#[test]
#[ignore = "slow"]
fn the_selftest_passes_with_every_fallback() {
    let words = "no-1g-pages no-vpid no-vnmi no-preemption-timer no-pause-loop no-tpr-shadow";
    let machine = boot_with(selftest(2).append(words), "VT-x", "EPT; without");
    assert_passes(machine, 2, &[&UNSUPPORTED[..], &direct_tests(), &["pause-loop"]].concat());
}

#[test]
#[ignore = "slow"]
fn the_selftest_passes_with_the_tpr_shadow_alone() {
    let sandy_bridge = selftest(1).model("corei7_sandy_bridge_2600k");
    let machine = boot_with(sandy_bridge, "VT-x", "tpr-shadow; without");
    assert_passes(machine, 1, &[&UNSUPPORTED[..], &beyond(1), &["pause-loop"]].concat());
}

#[test]
fn the_selftest_passes_with_speculation_controls() {
    let machine = boot_with(selftest(1).model("tigerlake"), "speculation", "back: enhanced IBRS");
    assert_passes(machine, 1, &[&UNSUPPORTED[..], &beyond(1)].concat());
}

#[test]
#[ignore = "slow"]
fn the_selftest_passes_on_amd_v_with_next_rip_save() {
    /// The tests that need what Bochs's AMD-V gets wrong.
    const BROKEN_BY_EMULATOR: [&[&str]; 4] = [
        // VMRUN does not load CR2.
        &["string-io", "next-guest", "next-boot"],
        // An intercepted #DB does not update DR6.
        &["debug-registers", "single-step"],
        // V_IRQ waits until the guest itself turns interrupts from off to on.
        &["cr8", "apic-timer", "sti-hlt", "ioapic-level", "smp-wake", "ipi-busy"],
        // A guest's triple fault acts on the whole machine.
        &["triple-fault"],
    ];
    let is_usable = |name: &&str| !BROKEN_BY_EMULATOR.concat().contains(name);
    let names = Vec::from_iter(hardtack_selftest::names().filter(is_usable));
    let words = format!("selftest=-{}", BROKEN_BY_EMULATOR.concat().join(",-"));
    let trinity = selftest(2).model("trinity_apu").append(&words);
    assert_report(
        boot_with(trinity, "AMD-V", "ASIDs, next-rip"),
        2,
        &names,
        // This model has no x2APIC.
        &[&UNSUPPORTED[..], &direct_tests()].concat(),
    );
}

#[test]
fn a_cpu_without_ept_is_refused_by_the_bit() {
    let line = selftest(1).model("core2_penryn_t9600").boot().expect_fatal();
    assert!(line.contains("VT-x lacks EPT (MSR 0x48b bit 33)"), "{line}");
}

#[test]
fn hardtack_run_starts_bochs() {
    let (cargo, checkout, image) = (env!("CARGO"), checkout().display(), image());
    let run = |options: &str| {
        sh(&format!(
            "cd '{checkout}'; timeout 300 '{cargo}' hardtack run '{}' --emulator bochs {options} \
             </dev/null 2>&1 || echo failed",
            image.display()
        ))
    };
    let output = run("--cpus 2 --append selftest=smp-start");
    assert!(output.contains("selftest: 2 of 2 ok") && !output.ends_with("failed"), "{output}");
    for (options, cause) in [("--cpus 9", "1 to 8 CPUs"), ("--cpu i7", "bochs --help cpu")] {
        let output = run(options);
        assert!(output.contains(cause) && output.ends_with("failed"), "{output}");
    }
}

#[test]
#[ignore = "slow"]
fn a_host_without_the_backend_says_so() {
    let tiny = Appliance::with_guest("tiny").tiny("pvh", "once");
    let image = tiny.set_host("backends", "'amd-v'").bake();
    // Again, with the host that the file asks for.
    sh(&format!("'{}' build", command().display()));
    let line = Bochs::new(&image, &["tiny"]).boot().expect("hardtack: fatal: ");
    assert!(line.contains("only the AMD-V backend") && line.contains("`backends`"), "{line}");
}

#[test]
fn linux_boots_runs_a_command_and_reboots() {
    let mut machine = Appliance::with_guest("linux").bochs().boot();
    let guest = &mut machine.guest("linux");
    assert_eq!(guest.run("echo $((6 * 7))"), "42");
    for flag in ["GenuineIntel", "x2apic", "tsc_deadline_timer", "avx2", "invpcid", "rdtscp"] {
        guest.run(&format!("grep -qw {flag} /proc/cpuinfo"));
    }
    assert_clean_log(guest);
    guest.send("touch /old; reboot");
    machine.expect("hardtack: linux stopped: reboot");
    machine.expect("hardtack: linux restarted");
    machine.guest("linux").run("test ! -e /old");
    machine.guest("linux").send("poweroff");
    machine.expect("hardtack: linux stopped: power-off");
    machine.expect_power_off();
}

/// Nothing is typed, as Bochs gets virtual interrupts wrong when the host has one of its own.
#[test]
#[ignore = "slow"]
fn linux_boots_with_virtual_interrupts_and_paravirtual_eois() {
    let bochs = Appliance::with_guest("linux").bochs().append("");
    boot_with(bochs, "VT-x", "virtual-interrupts;").expect("[linux] BusyBox v");
}

#[test]
#[ignore = "slow"]
fn linux_brings_up_two_vcpus() {
    let appliance = Appliance::with_guest("linux").set("cpus", "2");
    let mut machine = appliance.bochs().cpus(2).slow().boot();
    let guest = &mut machine.guest("linux");
    assert_eq!(guest.run("nproc"), "2");
    assert_eq!(guest.run("taskset 2 awk '{ print $39 }' /proc/self/stat"), "1");
    guest.run("taskset 1 sh -c 'echo l >/proc/sysrq-trigger'; dmesg | grep 'backtrace for cpu 1'");
    guest.run("cd /sys/devices/system/cpu/cpu1; echo 0 >online && echo 1 >online");
    assert_eq!(guest.run("taskset 2 echo back"), "back");
    assert_eq!(guest.run("dmesg | awk '/TSC.*(warp|unstable|synchron)|unchecked MSR/'"), "");
}

#[test]
#[ignore = "slow"]
fn two_guests_share_one_cpu() {
    let appliance = Appliance::with_guest("a").and_guest("b");
    let mut machine = appliance.set_host("cores", "'shared'").bochs().slow().boot();

    // Both keep different values in vector registers, through many context switches.
    let sum = |scale| format!("awk 'BEGIN {{ while (n++ < 40000) s += n * {scale}; print s }}'");
    machine.guest("b");
    machine.guest("a").run(&format!("{} >/tmp/sum 2>&1 &", sum(0.5)));
    assert_eq!(machine.guest("b").run(&sum(0.25)), "200005000");
    assert_eq!(machine.guest("a").run("until grep . /tmp/sum; do sleep 1; done"), "400010000");
    ["a", "b"].into_iter().for_each(|name| assert_clean_log(&mut machine.guest(name)));
}

/// Logs in to a stock guest, and returns its `release` file.
fn release_of(name: &'static str, recipe: &str, release: &str) -> String {
    let appliance = Appliance::with_guest(name).recipe(recipe).set("memory", "'512M'");
    let mut machine = appliance.bochs().slow().boot();
    let guest = &mut machine.guest(name);
    assert_eq!(guest.run("echo written >/root/file && sync && cat /root/file"), "written");
    assert_clean_log(guest);
    guest.run(&format!("cat {release}"))
}

#[test]
#[ignore = "slow"]
fn alpine_reaches_its_login_prompt() {
    let release = release_of("alpine", "images/guests/alpine-wheel.toml", "/etc/alpine-release");
    assert!(release.starts_with("3.23."), "{release}");
}

#[test]
#[ignore = "slow"]
fn debian_reaches_its_login_prompt() {
    let release = release_of("debian", "images/guests/debian.toml", "/etc/debian_version");
    assert!(release.starts_with("13."), "{release}");
}
