//! Stock kernels boot with no errors or warnings about the virtual machine.

use std::time::UNIX_EPOCH;

use hardtack_system_tests::{Appliance, BUSYBOX, Guest, Machine};

/// The kernel's log is complete, and has none of the errors that faulty hardware or firmware
/// causes.
#[track_caller]
pub fn assert_clean_log(guest: &mut Guest) {
    guest.run("dmesg | grep -q 'Linux version'");
    let errors = "unchecked MSR|Firmware Bug|ACPI( BIOS)? (Error|Warning|Exception)|Call Trace";
    assert_eq!(guest.run(&format!("dmesg | awk '/{errors}/'")), "");
}

/// The virtual and the physical address of the kernel's code, and the start of its vmalloc area.
pub fn kernel_addresses(guest: &mut Guest) -> [u64; 3] {
    // Otherwise vmallocinfo has hashes in place of addresses.
    guest.run("echo 1 >/proc/sys/kernel/kptr_restrict");
    [
        "grep -m1 ' _stext$' /proc/kallsyms | cut -d' ' -f1",
        "grep 'Kernel code' /proc/iomem | cut -d- -f1 | tr -d ' '",
        "head -1 /proc/vmallocinfo | cut -c3-18",
    ]
    .map(|command| u64::from_str_radix(&guest.run(command), 16).unwrap())
}

/// Whether the guest started in the builder's stub, as `code32_start` tells.
fn is_unpacked(guest: &mut Guest) -> bool {
    guest.run("xxd -p -s 0x214 -l 4 /sys/kernel/boot_params/data") == "0000ff00"
}

fn assert_real_date(guest: &mut Guest, command: &str) {
    // The RTC counts whole seconds, and is read once by the host and once by the guest.
    const SLACK: u64 = 3;
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (before, date, after) = (now(), guest.run(command).parse().unwrap(), now());
    assert!((before - SLACK..=after + SLACK).contains(&date), "`{command}`: {date} at {before}");
}

fn boot_and_check(recipe: &str, release: &str) -> Machine {
    let appliance = Appliance::with_guest("linux").recipe(recipe);
    let mut machine = appliance.set("cmdline", "'console=ttyS0'").boot();
    let guest = &mut machine.guest("linux");
    assert!(guest.run("uname -r").starts_with(release));
    assert!(is_unpacked(guest));
    // The builder adds the first option, which only decides what follows a panic.
    assert_eq!(guest.run("cat /proc/cmdline"), "panic=-1 console=ttyS0");

    for flag in ["hypervisor", "x2apic", "tsc_deadline_timer", "xsave", "avx2", "pku"] {
        guest.run(&format!("grep -qw {flag} /proc/cpuinfo"));
    }
    guest.run("grep -qw kvm-clock /sys/devices/system/clocksource/*/available_clocksource");
    guest.run("grep -qE 'PCI (ECAM|MMCONFIG)' /proc/iomem");
    guest.run("grep -q 'uart:16550A port:000003F8 irq:4' /proc/tty/driver/serial");
    assert_real_date(guest, "cat /sys/class/rtc/rtc0/since_epoch");
    assert_real_date(guest, "date +%s");

    assert_eq!(guest.run("cat /sys/class/misc/hw_random/rng_current"), "virtio_rng.0");
    let packed = guest.run("head -c 4096 /dev/hwrng | gzip | wc -c");
    assert!(packed.parse::<u32>().unwrap() > 4096, "4096 random bytes pack into {packed}");
    assert_clean_log(guest);
    machine
}

/// Debian's kernels are built with protection keys, and Alpine's is not.
const USES_KEYS: &str = "grep -qw ospke /proc/cpuinfo";

#[test]
#[ignore = "slow"]
fn linux_6_1() {
    boot_and_check("ci/system/guests/busybox-6.1.toml", "6.1.").guest("linux").run(USES_KEYS);
}

#[test]
fn linux_6_12() {
    boot_and_check(BUSYBOX, "6.12.").guest("linux").run(USES_KEYS);
}

#[test]
#[ignore = "slow"]
fn linux_6_18() {
    boot_and_check("ci/system/guests/busybox-6.18.toml", "6.18.");
}

#[test]
#[ignore = "slow"]
fn nokaslr_does_the_same_with_the_decompressor_and_without() {
    let [packed, unpacked] = [false, true].map(|unpacks| {
        let appliance = Appliance::with_guest("linux").options("quiet nokaslr");
        let mut machine = appliance.set("unpack_kernel", &unpacks.to_string()).boot();
        let guest = &mut machine.guest("linux");
        assert_eq!(is_unpacked(guest), unpacks);
        kernel_addresses(guest)
    });
    assert_eq!(packed, [0xffff_ffff_8100_0000, 0x100_0000, 0xffff_c900_0000_0000]);
    assert_eq!(unpacked, packed);
}
