//! The host's own footprint: boot time, memory and code size.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Instant;

use hardtack_bake::HostSource;
use hardtack_system_tests::{Appliance, Machine, Qemu, checkout, folder};
use object::{Object, ObjectSection};

use crate::exits;
use crate::figure::{DONE, Figure, figures, values};
use crate::host::Host;
use crate::linux::{Device, GUEST_MIB, Job, MACHINE_MIB, NAMES};

/// How many times a boot is timed.
pub const BOOTS: usize = 3;

/// Each boot's time until `count` lines have `words` in them: from power-on, or else from the line
/// that starts with `first`.
fn millis(name: &str, first: Option<&str>, words: &str, count: usize, qemu: &Qemu) -> Vec<Figure> {
    let time = |_| {
        let (mut start, mut machine) = (Instant::now(), qemu.clone().boot());
        if let Some(first) = first {
            machine.expect(first);
            start = Instant::now();
        }
        figures(&mut machine, words, count);
        Figure::new(name, (start.elapsed().as_secs_f64() * 1e3).round())
    };
    (0..BOOTS).map(time).collect()
}

pub fn boot(host: Host) -> Vec<Figure> {
    let qemu = Job::new(&[""], &[]).on(host, Device::None);
    millis("power-on to a guest's init", None, DONE, 1, &qemu)
}

/// The banner's MiB: the total, the payload, the guests, and what is unused.
pub fn memory_line(machine: &mut Machine) -> [f64; 4] {
    let line = machine.expect("hardtack: memory: ");
    let numbers = Vec::from_iter(line.split([' ', ',', ';']).filter_map(|word| word.parse().ok()));
    let [all, payload, guests, _, unused, ..]: [u32; 6] = numbers.try_into().unwrap();
    [all, payload, guests, unused].map(f64::from)
}

/// The host's own MiB.
fn own_memory(machine: &mut Machine) -> f64 {
    let [all, payload, guests, unused] = memory_line(machine);
    all - payload - guests - unused
}

/// The MiB in use on a KVM host, with its guests' RAM and without.
pub fn kvm_memory(mut machine: Machine) -> [f64; 2] {
    machine.type_keys("\r");
    let found = figures(&mut machine, "memory is counted", 1);
    let kib = |name| values(&found, name).next().unwrap();
    // Files that nothing maps are the payload, or would have stayed on a disk.
    let spare = kib("MemFree") + kib("Cached") - kib("Mapped");
    [spare, spare + kib("Guests")].map(|kib| MACHINE_MIB as f64 - (kib / 1024.0).floor())
}

pub fn memory(host: Host) -> Vec<Figure> {
    let mut machine = Job::new(&["", ""], &[]).on(host, Device::Link).boot();
    let mib = if host == Host::Kvm {
        machine.expect(DONE);
        kvm_memory(machine)[1]
    } else {
        own_memory(&mut machine)
    };
    vec![Figure::new("host memory, two guests on a network", mib)]
}

/// The bytes of `.text` in a host with these `features`.
fn text_with(features: &[&str]) -> u64 {
    let manifest = format!(
        "[package]\nname = 'host'\nedition = '2024'\n[[bin]]\nname = 'host'\npath = 'main.rs'\n\
         [dependencies.hardtack]\npath = '{}/crates/host'\ndefault-features = false\n\
         features = {features:?}\n[workspace]\n",
        checkout().display()
    );
    fs::write(folder().join("Cargo.toml"), manifest).unwrap();
    fs::write(folder().join("main.rs"), "#![no_std]\n#![no_main]\nhardtack::main!();\n").unwrap();
    fs::copy(checkout().join("Cargo.lock"), folder().join("Cargo.lock")).unwrap();
    let host = HostSource::Package(folder()).build().unwrap();
    object::File::parse(host.elf()).unwrap().section_by_name(".text").unwrap().size()
}

/// The smallest hosts, and what each feature adds to the smallest host that can have it.
pub fn code(_: Host) -> Vec<Figure> {
    let mut sizes = BTreeMap::new();
    let mut size = |features: &[&'static str]| {
        let features = BTreeSet::from_iter(features.iter().copied());
        *sizes.entry(features).or_insert_with_key(|it| text_with(&Vec::from_iter(it.clone())))
    };
    let figure = |name: &str, bytes: u64| Figure::new(name, bytes.div_ceil(1024) as f64);
    let mut figures = vec![
        figure("the smallest host: only `svm`", size(&["svm"])),
        figure("only `vmx`", size(&["vmx"])),
        figure("everything", size(&["default"])),
    ];
    for (base, features) in [
        (
            &["svm"][..],
            &[
                "vmx",
                "baked-disks",
                "firmware",
                "direct-interrupts",
                "iommu",
                "machines",
                "network",
                "storage",
            ][..],
        ),
        (&["iommu"], &["passthrough"]),
        (&["network"], &["intel-nic", "virtio-net", "metrics", "ntp", "resolver"]),
        (&["network", "passthrough"], &["linux-driver"]),
        (&["storage"], &["ahci", "nvme", "virtio-blk", "virtio-scsi", "partitioning"]),
        (&["partitioning"], &["secrets", "updates"]),
    ] {
        for &feature in features {
            let without = size(&[base, &["svm"]].concat());
            let name = format!("`{feature}` adds to `{}`", base.join("` and `"));
            figures.push(figure(&name, size(&[base, &["svm", feature]].concat()) - without));
        }
    }
    figures
}

/// The guests share one CPU, as the TSC would count another's instructions too.
pub fn scale(_: Host) -> Vec<Figure> {
    let machine =
        |appliance: Appliance| appliance.set_host("cores", "'shared'").qemu().set("-smp", "1");
    let counted = figures(&mut machine(exits::appliance(16)).counting().boot(), "] CPUID: ", 16);
    let worst = values(&counted, "CPUID").fold(0.0, f64::max);
    let mut all = vec![Figure::new("QEMU, AMD-V: CPUID, 16 guests", worst)];

    let _files = Job::new(&[""], &[]);
    for (guests, words) in [(1, "1 guest"), (16, "16 guests")] {
        // The guests stay idle, as booting ones would compete for the CPU with those that are being
        // loaded.
        let idle = |appliance: Appliance, &name| {
            (appliance.and_guest(name).assembled("idle.s", "multiboot"))
                .set("initrd", "['kernel', 'initrd']")
                .set("memory", &format!("'{GUEST_MIB}M'"))
        };
        let qemu = machine(NAMES[..guests].iter().fold(Appliance::default(), idle)).set("-m", "7G");
        all.push(Figure::new(
            &format!("host memory, {words}"),
            own_memory(&mut qemu.clone().boot()),
        ));
        // Otherwise most of the time is the emulator's, faulting its RAM in.
        let qemu = (qemu.set("-object", "memory-backend-ram,id=ram,size=7G,prealloc=on"))
            .set("-machine", "memory-backend=ram");
        let name = format!("banner to the last start, {words}");
        all.extend(millis(&name, Some("hardtack: version"), " started", guests, &qemu));
    }
    all
}
