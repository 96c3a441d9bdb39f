//! What the host itself takes: time to boot, memory and code.

use std::time::Instant;

use hardtack_bake::{Appliance, HostBinary, HostSource};
use hardtack_system_tests::{Machine, Qemu, folder};
use object::{Object, ObjectSection};

use crate::exits;
use crate::linux::{Device, Host, Job, MACHINE_MIB};
use crate::table::{DONE, Figure, Row, figures, rows};

/// The least of three times from power-on until `count` lines have `words` in them.
fn millis_until(words: &str, count: usize, qemu: &Qemu) -> u64 {
    let time = |_| {
        let (start, mut machine) = (Instant::now(), qemu.clone().boot());
        machine.expect_lines(words, |lines| {
            lines.iter().filter(|line| line.contains(words)).count() >= count
        });
        start.elapsed().as_millis().try_into().unwrap()
    };
    (0..3).map(time).min().unwrap()
}

pub fn boot() -> Vec<Row> {
    let job = Job::new(&[""], &[]);
    let [ours, kvm, bare] = [Host::Hardtack, Host::Kvm, Host::Bare].map(|host| {
        let time = millis_until(DONE, 1, &job.on(host, Device::None));
        vec![Figure::new("power-on to a guest's init", time, "ms")]
    });
    rows(ours, &kvm, &bare)
}

/// The MiB that the banner does not give to the payload or the guests, or call unused.
fn own_memory(machine: &mut Machine) -> u64 {
    let line = machine.expect("hardtack: memory: ");
    let numbers = Vec::from_iter(line.split([' ', ',', ';']).filter_map(|word| word.parse().ok()));
    let [all, payload, guests, _, unused, ..]: [u64; 6] = numbers.try_into().unwrap();
    all - payload - guests - unused
}

pub fn memory() -> Vec<Row> {
    let job = Job::new(&["", ""], &[]);
    let figure = |mib| vec![Figure::new("host memory, two guests on a network", mib, "MiB")];
    let ours = own_memory(&mut job.on(Host::Hardtack, Device::Link).boot());

    let mut machine = job.on(Host::Kvm, Device::Link).boot();
    machine.expect(DONE);
    machine.type_keys("\r");
    let found = figures(machine, "memory is counted", 1);
    let kib = |name| found.iter().find(|figure| figure.name == name).unwrap().value;
    // Files that nothing maps are the payload, or would have stayed on a disk.
    let spare = kib("MemFree") + kib("Cached") - kib("Mapped");
    rows(figure(ours), &figure(MACHINE_MIB - (spare + kib("Guests")) / 1024), &[])
}

pub fn code() -> Vec<Row> {
    let figure = |name, host: HostBinary| {
        let elf = object::File::parse(host.elf()).unwrap();
        Figure::new(name, elf.section_by_name(".text").unwrap().size().div_ceil(1024), "KiB")
    };
    let _image = exits::appliance(1).set_host("backends", "['amd-v']").bake();
    let least = Appliance::load(&folder().join("appliance.toml"), &[]).unwrap();
    let figures = vec![
        figure("host code, everything in", HostSource::Stock.build().unwrap()),
        figure("host code, AMD-V and no disk or NIC", least.host().build_for(&least).unwrap()),
    ];
    rows(figures, &[], &[])
}

/// The guests share two CPUs.
pub fn scale() -> Vec<Row> {
    let mut all = Vec::new();
    for guests in [1, 4, 16] {
        let mut add = |what, value, unit| {
            all.push(Figure::new(&format!("{what}, guests: {guests}"), value, unit))
        };
        let machine = |qemu: Qemu| qemu.set("-smp", "2").set("-accel", "tcg,thread=single");

        let appliance = exits::appliance(guests).set_host("cores", "'shared'");
        let counted = figures(machine(appliance.qemu()).counting().boot(), "] CPUID: ", guests);
        let cpuid = counted.iter().filter(|figure| figure.name == "CPUID");
        add("CPUID", cpuid.map(|figure| figure.value).max().unwrap(), "instr.");

        let appliance = Job::new(&vec![""; guests], &[]).appliance(Device::None);
        let qemu = machine(appliance.set_host("cores", "'shared'").qemu()).set("-m", "7G");
        add("host memory", own_memory(&mut qemu.clone().boot()), "MiB");
        add("power-on to the last start", millis_until(" started", guests, &qemu), "ms");
    }
    all.sort_by_key(|figure| figure.unit.clone());
    rows(all, &[], &[])
}
