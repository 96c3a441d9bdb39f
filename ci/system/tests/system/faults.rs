//! What the host says when it or its hardware goes wrong.

use std::fs;
use std::path::PathBuf;

use hardtack_system_tests::{Appliance, Bochs, Qemu, folder, hardtack};

use crate::binary::{find, host};

const CONSOLE: &[&str] = &["ConsoleService", "3run"];
const FAST_PATH: &[&str] = &["8fastpath3run"];
/// cli; jmp .
const HANG: [u8; 3] = [0xfa, 0xeb, 0xfe];

fn spinner() -> Appliance {
    Appliance::with_guest("tiny").tiny("multiboot", "spin")
}

/// Builds an image with a patched host. Each function whose symbol contains all of `parts` starts
/// with the code that `patch` returns. `patch` gets a closure that gives the offset from that
/// function to another.
fn broken(
    appliance: Appliance,
    parts: &[&str],
    patch: impl Fn(&dyn Fn(&str) -> i32) -> Vec<u8>,
) -> PathBuf {
    let (mut elf, functions) = host();
    let offsets = |parts: &[&str]| {
        Vec::from_iter(find(&functions, parts).iter().map(|at| functions[at].offset))
    };
    // Each backend has its own copy.
    for start in offsets(parts) {
        let distance = |name: &str| offsets(&[name])[0].checked_signed_diff(start).unwrap();
        let code = patch(&|name| distance(name).try_into().unwrap());
        elf[start..][..code.len()].copy_from_slice(&code);
    }

    let image = appliance.bake();
    let (file, broken) = (folder().join("appliance.toml"), folder().join("broken.elf"));
    fs::write(&broken, elf).unwrap();
    let [file, broken, output] = [&file, &broken, &image].map(|path| path.to_str().unwrap());
    hardtack(&["build", file, "--host-elf", broken, "-o", output]);
    image
}

fn qemu(image: PathBuf) -> Qemu {
    Qemu::new(&["tiny"]).file("-kernel", &image)
}

#[test]
fn a_write_to_the_hosts_code_is_reported_with_registers() {
    // mov r15d, 0xbad; mov [rip], eax
    let code = [0x41, 0xbf, 0xad, 0x0b, 0, 0, 0x89, 0x05, 0, 0, 0, 0];
    let mut machine = qemu(broken(spinner(), CONSOLE, |_| code.into())).boot();
    machine.expect("hardtack: fatal: exception #PF(0x3) on APIC ID 0");
    machine.expect("hardtack: rip ");
    assert!(machine.expect("hardtack: r12 ").ends_with(" r15 bad"));
    machine.expect("hardtack: rebooting in 30 s");
}

#[test]
fn a_panic_is_reported_with_registers_and_the_machine_reboots() {
    // Three pushes of zero make a source location; mov rdi, rsp; call.
    let image = broken(spinner().set_host("reboot_after_fatal", "'1s'"), CONSOLE, |distance| {
        let code = [0x6a, 0, 0x6a, 0, 0x6a, 0, 0x48, 0x89, 0xe7, 0xe8];
        [&code[..], &(distance("panic_already_borrowed") - 14).to_le_bytes()].concat()
    });
    let mut machine = qemu(image).boot();
    machine.expect("hardtack: fatal: panic on APIC ID 0 at :0:0: RefCell already borrowed");
    machine.expect("hardtack: r12 ");
    machine.expect("hardtack: rebooting in 1 s");
    machine.expect("hardtack: version ");
}

/// QEMU's NMI goes to the boot CPU, so the one guest runs there, and makes no exit of its own.
#[test]
fn nmis_reach_the_host_from_a_running_guest() {
    let mut machine = spinner().qemu().set("-smp", "1").boot();
    machine.expect("[tiny] spinning");
    for count in 1..=2 {
        machine.monitor("nmi");
        machine.expect(&format!("hardtack: NMI received ({count} since boot)"));
    }
    assert!(!machine.lines().iter().any(|line| line.contains("stopped")));
}

/// The machine check is on the console's CPU. On a guest's CPU, QEMU delivers it to the guest
/// despite the intercept, so only the backend's model tests that path.
#[test]
fn a_machine_check_stops_the_machine_and_names_its_bank() {
    let mut machine = spinner().set_host("reboot_after_fatal", "'never'").boot();
    machine.expect("[tiny] spinning");
    machine.monitor("mce 0 2 0xbd00000000000001 0x5 0x1234000 0");
    machine.expect("hardtack: fatal: machine check on APIC ID 0");
    machine.expect("hardtack: bank 2: status 0xbd00000000000001 address 0x1234000");
    machine.expect("hardtack: halted: reset the machine");
    machine.expect_asleep();
    assert_eq!(machine.amd_v_is_on(), [false, false]);

    let [image, capture] = ["appliance.img", "transcript.txt"].map(|name| folder().join(name));
    let logs = hardtack(&["logs", image.to_str().unwrap(), capture.to_str().unwrap()]);
    let mut messages = Vec::from_iter(logs.lines().map(|line| line.split_once(' ').unwrap().1));
    messages.sort();
    let started = "APIC ID 1: tiny starts boot 1";
    assert_eq!(
        messages,
        ["APIC ID 0: AMD-V is on; tasks: 1", "APIC ID 1: AMD-V is on; tasks: 1", started]
    );
}

#[test]
fn a_guests_cpu_that_hangs_is_named() {
    let appliance = spinner().set_host("watchdog", "'2s'");
    let mut machine = qemu(broken(appliance, FAST_PATH, |_| HANG.into())).boot();
    machine.expect("hardtack: fatal: the CPU with APIC ID 1 has not answered for 2 s");
    machine.expect("hardtack: rebooting in 30 s");
}

/// The guest's restarts bring its CPU back to the host.
#[test]
fn the_consoles_cpu_is_watched_by_the_others() {
    let appliance = Appliance::with_guest("tiny").tiny("pvh", "once").set("restart", "'always'");
    let appliance = appliance.set("backoff", "'0s'").set_host("watchdog", "'2s'");
    let mut machine = qemu(broken(appliance, CONSOLE, |_| HANG.into())).boot();
    machine.expect("hardtack: fatal: the CPU with APIC ID 0 has not answered for 2 s");
}

#[test]
fn the_chipset_resets_a_machine_whose_only_cpu_hangs() {
    let image = broken(spinner().set_host("watchdog", "'2s'"), FAST_PATH, |_| HANG.into());
    let mut machine = qemu(image).set("-machine", "q35").set("-smp", "1").boot();
    machine.expect("hardtack: watchdog: a silent CPU after 2 s; Intel's TCO after 4 s");
    machine.expect("hardtack: the chipset's watchdog caused the last reset");
}

#[test]
#[ignore = "slow"]
fn a_cpu_that_hangs_in_vt_x_tells_where() {
    let image = broken(spinner().set_host("watchdog", "'2s'"), FAST_PATH, |_| HANG.into());
    let mut machine = Bochs::new(&image, &["tiny"]).cpus(2).boot();
    machine.expect("hardtack: fatal: the CPU with APIC ID 1 has not answered for 2 s");
    machine.expect("hardtack: rip ");
    machine.expect("hardtack: rebooting in 30 s");
}

#[test]
#[ignore = "slow"]
fn a_machine_reboots_out_of_vt_x() {
    let ud2 = [0x0f, 0x0b];
    let image = broken(spinner().set_host("reboot_after_fatal", "'0s'"), FAST_PATH, |_| ud2.into());
    let mut machine = Bochs::new(&image, &["tiny"]).cpus(1).boot();
    machine.expect("hardtack: fatal: exception #UD");
    machine.expect("hardtack: rebooting in 0 s");
    machine.expect("hardtack: VT-x: ");
}
