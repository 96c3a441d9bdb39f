//! What the host says when it or its hardware goes wrong.

use std::fs;

use hardtack_system_tests::{Appliance, Machine, Qemu, folder, hardtack};

use crate::binary::host;

/// Boots a host whose console task begins with the code that `patch` makes, given a way to find
/// how far from there another function lies.
fn boot_broken(patch: impl Fn(&dyn Fn(&str) -> i32) -> Vec<u8>) -> Machine {
    let (mut elf, functions) = host();
    let offsets = |parts: &[&str]| {
        let all = functions.values();
        let named = all.filter(|function| parts.iter().all(|part| function.name.contains(part)));
        Vec::from_iter(named.map(|function| function.offset))
    };
    // Each backend has its own copy.
    for start in offsets(&["ConsoleTask", "3run"]) {
        let distance = |name: &str| offsets(&[name])[0].checked_signed_diff(start).unwrap();
        let code = patch(&|name| distance(name).try_into().unwrap());
        elf[start..][..code.len()].copy_from_slice(&code);
    }

    let image = Appliance::with_guest("tiny").tiny("multiboot", "spin").bake();
    let (file, broken) = (folder().join("appliance.toml"), folder().join("broken.elf"));
    fs::write(&broken, elf).unwrap();
    let [file, broken, output] = [&file, &broken, &image].map(|path| path.to_str().unwrap());
    hardtack(&["build", file, "--host-elf", broken, "-o", output]);
    Qemu::new(&["tiny"]).file("-kernel", &image).boot()
}

#[test]
fn a_write_to_the_hosts_code_is_reported_with_registers() {
    // mov r15d, 0xbad; mov [rip], eax
    let mut machine = boot_broken(|_| vec![0x41, 0xbf, 0xad, 0x0b, 0, 0, 0x89, 0x05, 0, 0, 0, 0]);
    machine.expect("hardtack: fatal: exception #PF(0x3) on APIC ID 0");
    machine.expect("hardtack: rip ");
    assert!(machine.expect("hardtack: r12 ").ends_with(" r15 bad"));
    machine.expect_asleep();
}

#[test]
fn a_panic_is_reported_with_registers() {
    // Three pushes of zero make a source location; mov rdi, rsp; call.
    let mut machine = boot_broken(|distance| {
        let code = [0x6a, 0, 0x6a, 0, 0x6a, 0, 0x48, 0x89, 0xe7, 0xe8];
        [&code[..], &(distance("panic_already_borrowed") - 14).to_le_bytes()].concat()
    });
    machine.expect("hardtack: fatal: panic on APIC ID 0 at :0:0: RefCell already borrowed");
    machine.expect("hardtack: r12 ");
    machine.expect_asleep();
}

/// QEMU's NMI goes to the boot CPU, so the one guest runs there, and never leaves of its own accord.
#[test]
fn nmis_reach_the_host_from_a_running_guest() {
    let appliance = Appliance::with_guest("tiny").tiny("multiboot", "spin");
    let mut machine = appliance.qemu().set("-smp", "1").boot();
    machine.expect("[tiny] spinning");
    for count in 1..=2 {
        machine.monitor("nmi");
        machine.expect(&format!("hardtack: NMI received ({count} since boot)"));
    }
    assert!(!machine.lines().iter().any(|line| line.contains("stopped")));
}

/// On the console's CPU. QEMU hands one on a guest's CPU to the guest, whatever is intercepted, so
/// that way in is left to the backend's model.
#[test]
fn a_machine_check_stops_the_machine_and_names_its_bank() {
    let mut machine = Appliance::with_guest("tiny").tiny("multiboot", "spin").boot();
    machine.expect("[tiny] spinning");
    machine.monitor("mce 0 2 0xbd00000000000001 0x5 0x1234000 0");
    machine.expect("hardtack: fatal: machine check on APIC ID 0");
    machine.expect("hardtack: bank 2: status 0xbd00000000000001 address 0x1234000");
    machine.expect_asleep();
}
