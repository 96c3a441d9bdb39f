//! The cost of exits, measured by images/bench/exits.s, and the exit rates of a CPU-bound guest.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use hardtack_system_tests::{Appliance, Bochs, Machine, Qemu, checkout, sh};

use crate::kvm::{KvmHost, QEMU};
use crate::linux::{self, Device, Host, NAMES};
use crate::table::{DONE, Figure, Row, figures, rows};

/// An appliance of `guests` guests that measure their exits.
pub fn appliance(guests: usize) -> Appliance {
    sh(&format!("'{}' .", checkout().join("images/bench/assemble.sh").display()));
    NAMES[..guests].iter().fold(Appliance::default(), |appliance, name| {
        let appliance = appliance.and_guest(name).unset("source").unset("cmdline");
        appliance.set("kernel", "'exits.elf'").set("memory", "'16M'")
    })
}

fn kvm_host(vcpus: usize) -> KvmHost {
    let guest = format!("-serial stdio -smp {vcpus} -m 16M -kernel /exits.elf");
    KvmHost::new("exits.elf", "", &format!("{QEMU} {guest}"))
}

/// In both emulators the TSC counts instructions.
fn instructions(emulator: &str, machine: Machine, last: &str) -> Vec<Figure> {
    let rename = |it: Figure| Figure::new(&format!("{emulator}: {}", it.name), it.value, "instr.");
    figures(machine, last, 1).into_iter().map(rename).collect()
}

/// `-icount` makes KVM hang on a machine with several CPUs, so KVM has no figure for an IPI.
pub fn on_qemu() -> Vec<Row> {
    let measure = |qemu: Qemu| instructions("QEMU, AMD-V", qemu.counting().heavy().boot(), DONE);
    let ours = measure(appliance(1).set("cpus", "2").qemu().set("-smp", "3"));
    rows(ours, &measure(kvm_host(1).qemu()), &[])
}

fn on_bochs(emulator: &str, model: &str, vcpus: usize, last: &str) -> Vec<Row> {
    let measure = |bochs: Bochs| instructions(emulator, bochs.model(model).boot(), last);
    // This guest does not hit the Bochs bug that makes Linux need `no-virtual-interrupts`.
    let ours = appliance(1).set("cpus", &vcpus.to_string()).bochs().cpus(vcpus + 1).append("");
    rows(measure(ours), &measure(kvm_host(vcpus).bochs().cpus(vcpus)), &[])
}

pub fn on_vt_x() -> Vec<Row> {
    on_bochs("Bochs, VT-x", "corei7_haswell_4770", 2, DONE)
}

/// Only the rows that next-RIP save matters most to: Bochs's AMD-V loses the timer's interrupt.
pub fn with_next_rip() -> Vec<Row> {
    on_bochs("Bochs, AMD-V", "trinity_apu", 1, "hypercall from user mode")
}

pub fn of_a_computing_guest() -> Vec<Row> {
    let script = "echo computing; while :; do :; done";
    let mut machine = linux::Job::new(&[script], &[]).on(Host::Hardtack, Device::None).boot();
    machine.expect_lines("the loop", |lines| lines.iter().any(|line| line.contains("computing")));
    let mut count = |seconds| {
        thread::sleep(Duration::from_secs(seconds));
        let exits = machine.status(NAMES[0]).remove("exits").unwrap();
        let exits = exits.split(", ").filter_map(|exits| exits.split_once(' '));
        let exits = exits.map(|(count, kind)| (kind.to_owned(), count.parse::<u64>().unwrap()));
        (Instant::now(), BTreeMap::from_iter(exits))
    };
    let ((start, before), (end, after)) = (count(2), count(10));
    let rate = |(kind, count): (String, u64)| {
        let more = count - before.get(&kind).unwrap_or(&0);
        let rate = (more * 1000).div_ceil((end - start).as_millis().try_into().unwrap());
        (rate != 0).then(|| Figure::new(&format!("computing guest: {kind}"), rate, "exits/s"))
    };
    rows(after.into_iter().filter_map(rate).collect(), &[], &[])
}
