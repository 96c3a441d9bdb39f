//! The host's own footprint: boot time, memory and code size.

use std::collections::BTreeMap;
use std::fs;
use std::time::Instant;

use hardtack_bake::HostSource;
use hardtack_system_tests::{Appliance, Machine, Qemu, checkout, folder};
use object::{Object, ObjectSection};

use crate::exits;
use crate::linux::{Device, GUEST_MIB, Host, Job, MACHINE_MIB, NAMES};
use crate::table::{DONE, Figure, Row, figures, rows};

/// The best of three runs' times until `count` lines have `words` in them: from power-on, or else
/// from the line that starts with `first`.
fn millis(first: Option<&str>, words: &str, count: usize, qemu: &Qemu) -> u64 {
    let time = |_| {
        let (mut start, mut machine) = (Instant::now(), qemu.clone().boot());
        if let Some(first) = first {
            machine.expect(first);
            start = Instant::now();
        }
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
        let time = millis(None, DONE, 1, &job.on(host, Device::None));
        vec![Figure::new("power-on to a guest's init", time, "ms")]
    });
    rows(ours, &kvm, &bare)
}

/// The banner's MiB: the total, the payload, the guests, and what is unused.
pub fn memory_line(machine: &mut Machine) -> [u64; 4] {
    let line = machine.expect("hardtack: memory: ");
    let numbers = Vec::from_iter(line.split([' ', ',', ';']).filter_map(|word| word.parse().ok()));
    let [all, payload, guests, _, unused, ..]: [u64; 6] = numbers.try_into().unwrap();
    [all, payload, guests, unused]
}

/// The host's own MiB.
fn own_memory(machine: &mut Machine) -> u64 {
    let [all, payload, guests, unused] = memory_line(machine);
    all - payload - guests - unused
}

/// The MiB in use on a KVM host, with its guests' RAM and without.
pub fn kvm_memory(mut machine: Machine) -> [u64; 2] {
    machine.type_keys("\r");
    let found = figures(machine, "memory is counted", 1);
    let kib = |name| found.iter().find(|figure| figure.name == name).unwrap().value;
    // Files that nothing maps are the payload, or would have stayed on a disk.
    let spare = kib("MemFree") + kib("Cached") - kib("Mapped");
    [spare, spare + kib("Guests")].map(|kib| MACHINE_MIB - kib / 1024)
}

pub fn memory() -> Vec<Row> {
    let job = Job::new(&["", ""], &[]);
    let figure = |mib| vec![Figure::new("host memory, two guests on a network", mib, "MiB")];
    let ours = own_memory(&mut job.on(Host::Hardtack, Device::Link).boot());

    let mut machine = job.on(Host::Kvm, Device::Link).boot();
    machine.expect(DONE);
    rows(figure(ours), &figure(kvm_memory(machine)[1]), &[])
}

/// The bytes of `.text` in a host with these `features`, each of which is in quotes.
fn text_with(features: &str) -> u64 {
    let manifest = format!(
        "[package]\nname = 'host'\nedition = '2024'\n[[bin]]\nname = 'host'\npath = 'main.rs'\n\
         [dependencies.hardtack]\npath = '{}/crates/host'\ndefault-features = false\n\
         features = [{features}]\n[workspace]\n",
        checkout().display()
    );
    fs::write(folder().join("Cargo.toml"), manifest).unwrap();
    fs::write(folder().join("main.rs"), "#![no_std]\n#![no_main]\nhardtack::main!();\n").unwrap();
    fs::copy(checkout().join("Cargo.lock"), folder().join("Cargo.lock")).unwrap();
    let host = HostSource::Package(folder()).build().unwrap();
    object::File::parse(host.elf()).unwrap().section_by_name(".text").unwrap().size()
}

/// The smallest hosts, and what each feature adds to the smallest host that can have it.
pub fn code() -> Vec<Row> {
    let figure = |name: &str, bytes: u64| Figure::new(name, bytes.div_ceil(1024), "KiB");
    let mut sizes = BTreeMap::from([("svm", text_with("'svm'"))]);
    let mut figures = vec![
        figure("host code, only `svm`", sizes["svm"]),
        figure("host code, only `vmx`", text_with("'vmx'")),
    ];
    for (base, features) in [
        ("svm", &["vmx", "baked-disks", "firmware", "network", "storage"][..]),
        ("network", &["intel-nic", "virtio-net"]),
        ("storage", &["ahci", "nvme", "virtio-blk", "virtio-scsi"]),
    ] {
        for feature in features {
            let size = text_with(&format!("'svm', '{feature}'"));
            figures.push(figure(&format!("`{feature}` adds to `{base}`"), size - sizes[base]));
            sizes.insert(feature, size);
        }
    }
    figures.push(figure("host code, everything in", text_with("'default'")));
    rows(figures, &[], &[])
}

/// The guests share one CPU, as the TSC would count another's instructions too.
pub fn scale() -> Vec<Row> {
    let mut all = Vec::new();
    for guests in [1, 4, 16] {
        let mut add = |what, value, unit| {
            all.push(Figure::new(&format!("{what}, guests: {guests}"), value, unit))
        };
        let machine =
            |appliance: Appliance| appliance.set_host("cores", "'shared'").qemu().set("-smp", "1");

        let counted = machine(exits::appliance(guests)).counting().boot();
        let counted = figures(counted, "] CPUID: ", guests);
        let cpuid = counted.iter().filter(|figure| figure.name == "CPUID");
        add("CPUID", cpuid.map(|figure| figure.value).max().unwrap(), "instr.");

        // The guests stay idle, as booting ones would compete for the CPU with those that are being
        // loaded.
        let _files = Job::new(&[""], &[]);
        let idle = |appliance: Appliance, &name| {
            (appliance.and_guest(name).assembled("idle.s", "multiboot"))
                .set("initrd", "['kernel', 'initrd']")
                .set("memory", &format!("'{GUEST_MIB}M'"))
        };
        let qemu = machine(NAMES[..guests].iter().fold(Appliance::default(), idle)).set("-m", "7G");
        add("host memory", own_memory(&mut qemu.clone().boot()), "MiB");
        // Otherwise most of the time is the emulator's, faulting its RAM in.
        let qemu = (qemu.set("-object", "memory-backend-ram,id=ram,size=7G,prealloc=on"))
            .set("-machine", "memory-backend=ram");
        let time = millis(Some("hardtack: version"), " started", guests, &qemu);
        add("banner to the last start", time, "ms");
    }
    all.sort_by_key(|figure| figure.unit.clone());
    rows(all, &[], &[])
}
