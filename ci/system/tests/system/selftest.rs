//! The image that qualifies a machine.

use std::path::PathBuf;

use hardtack_system_tests::{Machine, Qemu, folder, sh, stock_image};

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

/// The tests that are skipped on QEMU's AMD-V.
const UNSUPPORTED: [&str; 8] = [
    "cr4-shadow",
    "vmcs-instructions",
    "alignment-check",
    "idle-hlt",
    "ipi-posted",
    "pause-loop",
    "bus-lock",
    "debug-loop",
];
const NEED_THREE_CPUS: [&str; 2] = ["direct-ipi", "direct-hotplug"];

pub fn direct_tests() -> Vec<&'static str> {
    hardtack_selftest::names().filter(|name| name.starts_with("direct-")).collect()
}

/// The tests that need more than this many CPUs.
pub fn beyond(cpus: usize) -> Vec<&'static str> {
    let pairs = ["smp-start", "tsc-warp", "smp-wake", "ipi-xapic", "ipi-x2apic", "ipi-busy"];
    match cpus {
        1 => [&pairs, &direct_tests()[..]].concat(),
        2 => NEED_THREE_CPUS.into(),
        _ => Vec::new(),
    }
}

/// Guests run on CPU 0 here, which QEMU 10.0 gets right only with one thread for all CPUs.
fn qemu(cpus: usize) -> Qemu {
    let qemu = Qemu::new(&[]).set("-accel", "tcg,thread=single").set("-smp", &cpus.to_string());
    qemu.file("-kernel", &image())
}

#[test]
#[ignore = "slow"]
fn passes_on_one_cpu() {
    assert_passes(qemu(1).boot(), 1, &[&UNSUPPORTED[..], &beyond(1)].concat());
}

#[test]
fn passes_on_two_cpus() {
    assert_passes(qemu(2).boot(), 2, &[&UNSUPPORTED[..], &beyond(2)].concat());
}

#[test]
fn a_direct_guest_of_two_vcpus_passes_on_three_cpus() {
    let mut machine =
        qemu(3).set("-append", &format!("selftest={}", NEED_THREE_CPUS.join(","))).boot();
    machine.expect(&format!("{REPORT}6 of 6 ok"));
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

/// A machine with a NIC and a disk of a supported kind, and one of each that is not. The trace has
/// each command that the disk is sent.
fn with_devices(words: &str) -> (Vec<String>, String) {
    sh("rm -f disk; truncate -s 8M disk; printf 'label: gpt\\nname=data\\n' | sfdisk -q disk");
    let path = |name| folder().join(name).display().to_string();
    let mut machine = (qemu(1).set("-machine", "q35").set("-append", words))
        .set("-netdev", "user,id=lan,restrict=on")
        .set("-drive", &format!("id=disk,if=none,format=raw,file={}", path("disk")))
        .also("-device", "e1000e,addr=3,netdev=lan,romfile=")
        .also("-device", "nvme,addr=4,drive=disk,serial=S1")
        .also("-device", "vmxnet3,addr=5,romfile=")
        .also("-device", "megasas,addr=6")
        .set("-trace", "pci_nvme_io_cmd")
        .set("-D", &path("trace"))
        .boot();
    machine.expect(&format!("{REPORT}1 of 1 ok"));
    machine.expect_power_off();
    (machine.lines().to_vec(), sh("cat trace"))
}

#[track_caller]
fn assert_says(lines: &[String], starts: &[&str]) {
    for start in starts.iter().map(|start| format!("hardtack: {start}")) {
        assert!(lines.iter().any(|line| line.starts_with(&start)), "{start} in {lines:#?}");
    }
}

#[test]
fn lists_the_devices_and_leaves_them_alone() {
    let (lines, _) = with_devices("selftest=cpuid");
    let listed = [
        "device 00:03.0: NIC 8086:10d3, class 020000: supported, by the driver intel",
        "device 00:04.0: disk controller 1b36:0010, class 010802: supported, by the driver nvme",
        "device 00:05.0: NIC 15ad:07b0, class 020000: not supported: it has no driver: use",
        "device 00:06.0: disk controller 1000:0060, class 010400: not supported: hardware RAID",
        "device 00:1f.2: disk controller 8086:2922, class 010601: supported, by the driver ahci",
        "devices: not driven",
    ];
    assert_says(&lines, &listed);
    assert!(!lines.iter().any(|line| line.contains("10.0.2.15") || line.contains("\"data\"")));
}

#[test]
fn on_request_takes_a_lease_and_only_reads_the_partition_table() {
    let (lines, commands) = with_devices("selftest=cpuid probe-devices");
    let found = [
        "disk 0 (NVMe 00:04.0): partition \"data\"",
        "network a: uses NIC 00:03.0",
        "network a: address 10.0.2.15/24",
        "devices: 1 of 1 NICs got a DHCP lease",
    ];
    assert_says(&lines, &found);
    assert!(
        !commands.is_empty() && commands.lines().all(|line| line.contains("NVME_NVM_CMD_READ"))
    );
}
