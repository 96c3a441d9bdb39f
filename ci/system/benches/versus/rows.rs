//! The table's rows, and their targets.

use Target::{AtMost, Growth, OfBare, Said, TimesKvm};

use crate::host::Host::{self, Bare, Default, Direct, Kvm, KvmPm};

/// The one rate of which less is better. It can be zero, so it has no ratio.
pub const EXIT_RATE: &str = "exits/s";

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    /// At least this many times better than KVM.
    TimesKvm(f64),
    /// No worse than this percentage of the bare machine's figure.
    OfBare(f64),
    /// At most this many times the figure of the row above.
    Growth(f64),
    /// One that the reader must judge.
    Said(&'static str),
}

pub struct Row {
    /// The name of its figures.
    pub name: &'static str,
    pub unit: &'static str,
    pub targets: &'static [Target],
    /// Whether the chart has it.
    pub is_headline: bool,
}

pub struct Group {
    pub title: &'static str,
    /// The hosts whose figures it shows. Ratios and targets are those of the first.
    pub hosts: &'static [Host],
    pub rows: &'static [Row],
}

impl Row {
    pub fn more_is_better(&self) -> bool {
        self.unit.ends_with("/s") && self.unit != EXIT_RATE
    }
}

const fn row(name: &'static str, unit: &'static str, targets: &'static [Target]) -> Row {
    Row { name, unit, targets, is_headline: false }
}

const fn headline(name: &'static str, unit: &'static str, targets: &'static [Target]) -> Row {
    Row { is_headline: true, ..row(name, unit, targets) }
}

const PASSED: &[Target] = &[TimesKvm(1.0), OfBare(90.0)];
const SEQUENTIAL: &[Target] = &[TimesKvm(1.2), OfBare(70.0)];

const OWN_CORES: &[Row] = &[
    headline("exits, computing and sleeping", EXIT_RATE, &[AtMost(0.0)]),
    row("exits, reading a passed NVMe", EXIT_RATE, &[AtMost(0.0)]),
    headline("one-shot timer interrupt", "instr.", &[OfBare(100.0)]),
    headline("IPI to a halted vCPU and back", "instr.", &[TimesKvm(12.0)]),
    headline("cyclictest beside a flood, worst", "instr.", &[OfBare(105.0)]),
    row("cyclictest beside a flood, mean", "instr.", &[]),
    headline("hackbench", "k instr.", &[OfBare(103.0)]),
    headline("nginx under load", "k instr.", &[OfBare(103.0)]),
    headline("passed NVMe, 4 KiB random reads", "reads/s", PASSED),
    row("passed NVMe, 1 MiB sequential reads", "MiB/s", PASSED),
    row("passed NIC, TCP sent", "MiB/s", PASSED),
    row("passed NIC, TCP received", "MiB/s", PASSED),
    row("passed NVMe, for each 4 KiB read", "instr.", &[]),
    row("passed NVMe, for each MiB read", "instr.", &[]),
    row("passed NIC, for each KiB sent", "instr.", &[]),
    row("passed NIC, for each KiB received", "instr.", &[]),
];

const VIRTIO: &[Row] = &[
    headline("TCP between guests", "MiB/s", &[TimesKvm(1.5), TimesKvm(3.0)]),
    row("TCP round trips between guests", "trips/s", &[TimesKvm(1.5)]),
    row("TCP to the uplink", "MiB/s", &[TimesKvm(1.5)]),
    row("TCP from the uplink", "MiB/s", &[TimesKvm(1.5)]),
    row("NVMe, 4 KiB random reads, 1 at a time", "reads/s", &[TimesKvm(2.0)]),
    row("NVMe, 4 KiB random reads, 32 at a time", "reads/s", &[TimesKvm(2.0)]),
    headline("NVMe, 1 MiB sequential reads", "MiB/s", SEQUENTIAL),
    row("NVMe, 1 MiB sequential writes", "MiB/s", SEQUENTIAL),
];

const BOOT_AND_MEMORY: &[Row] = &[
    headline("power-on to a guest's init", "ms", &[TimesKvm(2.0), OfBare(100.0)]),
    row("power-on to a container's first HTTP answer", "ms", &[TimesKvm(2.0)]),
    row("power-on to the loader, UEFI", "k instr.", &[TimesKvm(1.0)]),
    row("power-on to the loader, BIOS", "k instr.", &[TimesKvm(1.0)]),
    row("host memory, two guests on a network", "MiB", &[AtMost(8.0)]),
    row("all RAM in use, with that container in 128M", "MiB", &[]),
    row("host memory, 1 guest", "MiB", &[]),
    row("host memory, 16 guests", "MiB", &[Growth(16.0)]),
    row("banner to the last start, 1 guest", "ms", &[]),
    row("banner to the last start, 16 guests", "ms", &[Growth(16.0)]),
];

const UPDATES: &[Row] = &[
    row("a new host under a 256M guest", "ms", &[AtMost(300.0)]),
    row("a new host under a 4G guest", "ms", &[AtMost(300.0), Said("the same")]),
    row("a reboot into it, with a 256M guest", "ms", &[]),
];

const EXITS: &[Row] = &[
    row("exits, only computing", EXIT_RATE, &[Said("2 a tick")]),
    row("QEMU, AMD-V: CPUID", "instr.", &[AtMost(250.0), TimesKvm(10.0)]),
    row("QEMU, AMD-V: CPUID, 16 guests", "instr.", &[Growth(1.0)]),
    row("QEMU, AMD-V: hypercall from user mode", "instr.", &[AtMost(250.0), TimesKvm(10.0)]),
    row("QEMU, AMD-V: port read, 8259", "instr.", &[TimesKvm(3.0)]),
    row("QEMU, AMD-V: port read, UART", "instr.", &[TimesKvm(10.0)]),
    row("QEMU, AMD-V: MMIO read, IO-APIC", "instr.", &[TimesKvm(3.0)]),
    row("QEMU, AMD-V: MMIO read, PCI device", "instr.", &[TimesKvm(10.0)]),
    row("QEMU, AMD-V: timer interrupt", "instr.", &[TimesKvm(8.0)]),
    row("QEMU, AMD-V: self-IPI with sti; hlt", "instr.", &[TimesKvm(8.0)]),
    row("QEMU, AMD-V: IPI to a halted vCPU and back", "instr.", &[]),
    row("Bochs, VT-x: CPUID", "instr.", &[AtMost(250.0), TimesKvm(5.0)]),
    row("Bochs, VT-x: hypercall from user mode", "instr.", &[AtMost(250.0), TimesKvm(5.0)]),
    row("Bochs, VT-x: port read, 8259", "instr.", &[TimesKvm(3.0)]),
    row("Bochs, VT-x: port read, UART", "instr.", &[TimesKvm(10.0)]),
    row("Bochs, VT-x: MMIO read, IO-APIC", "instr.", &[TimesKvm(3.0)]),
    row("Bochs, VT-x: MMIO read, PCI device", "instr.", &[TimesKvm(10.0)]),
    row("Bochs, VT-x: timer interrupt", "instr.", &[TimesKvm(8.0)]),
    row("Bochs, VT-x: self-IPI with sti; hlt", "instr.", &[TimesKvm(8.0)]),
    row("Bochs, VT-x: IPI to a halted vCPU and back", "instr.", &[TimesKvm(8.0)]),
    row("Bochs, AMD-V: CPUID", "instr.", &[AtMost(250.0), TimesKvm(5.0)]),
    row("Bochs, AMD-V: hypercall from user mode", "instr.", &[AtMost(250.0), TimesKvm(5.0)]),
];

const CODE: &[Row] = &[
    row("the smallest host: only `svm`", "KiB", &[AtMost(300.0)]),
    row("only `vmx`", "KiB", &[]),
    row("everything", "KiB", &[]),
    row("`vmx` adds to `svm`", "KiB", &[]),
    row("`baked-disks` adds to `svm`", "KiB", &[]),
    row("`firmware` adds to `svm`", "KiB", &[]),
    row("`direct-interrupts` adds to `svm`", "KiB", &[]),
    row("`iommu` adds to `svm`", "KiB", &[]),
    row("`passthrough` adds to `iommu`", "KiB", &[]),
    row("`machines` adds to `svm`", "KiB", &[]),
    row("`network` adds to `svm`", "KiB", &[]),
    row("`intel-nic` adds to `network`", "KiB", &[]),
    row("`virtio-net` adds to `network`", "KiB", &[]),
    row("`metrics` adds to `network`", "KiB", &[]),
    row("`ntp` adds to `network`", "KiB", &[]),
    row("`resolver` adds to `network`", "KiB", &[]),
    row("`linux-driver` adds to `network` and `passthrough`", "KiB", &[]),
    row("`storage` adds to `svm`", "KiB", &[]),
    row("`ahci` adds to `storage`", "KiB", &[]),
    row("`nvme` adds to `storage`", "KiB", &[]),
    row("`virtio-blk` adds to `storage`", "KiB", &[]),
    row("`virtio-scsi` adds to `storage`", "KiB", &[]),
    row("`partitioning` adds to `storage`", "KiB", &[]),
    row("`secrets` adds to `partitioning`", "KiB", &[]),
    row("`updates` adds to `partitioning`", "KiB", &[]),
];

pub const GROUPS: [Group; 6] = [
    Group {
        title: "A guest on its own cores",
        hosts: &[Direct, Default, Kvm, KvmPm, Bare],
        rows: OWN_CORES,
    },
    Group { title: "Virtio devices", hosts: &[Default, Kvm, KvmPm, Bare], rows: VIRTIO },
    Group { title: "Boot and memory", hosts: &[Default, Kvm, Bare], rows: BOOT_AND_MEMORY },
    Group { title: "A guest's silence in an update", hosts: &[Default, Kvm], rows: UPDATES },
    Group { title: "Exits in the default mode", hosts: &[Default, Kvm], rows: EXITS },
    Group { title: "The host's code", hosts: &[Default], rows: CODE },
];
