//! Each way that an interrupt can reach a guest.

use hardtack_system_tests::{Appliance, Guest, Machine, sh};

use crate::kernels::assert_clean_log;

/// Running `command` raises the count of the interrupts whose lines in /proc/interrupts match.
#[track_caller]
pub fn assert_raises(guest: &mut Guest, pattern: &str, command: &str) {
    let count = format!("awk '/{pattern}/ {{ n += $2 }} END {{ print n + 0 }}' /proc/interrupts");
    let before: u64 = guest.run(&count).parse().unwrap();
    guest.run(command);
    let after: u64 = guest.run(&count).parse().unwrap();
    assert!(after > before, "no `{pattern}` in\n{}", guest.run("cat /proc/interrupts"));
}

fn boot_with(options: &str) -> Machine {
    sh("seq 100000 >disk.raw; truncate -s 1M disk.raw");
    Appliance::with_guest("linux").options(options).set("disks", "[{ image = 'disk.raw' }]").boot()
}

const READ_DISK: &str = "grep -qx 100000 /dev/vda";
/// Sets the RTC's alarm, and polls for up to a minute until the RTC's interrupt count changes.
/// The alarm is two seconds ahead, as the next second may begin while Linux is setting it.
const AWAIT_RTC_ALARM: &str = "before=$(grep rtc0 /proc/interrupts); \
    echo +2 >/sys/class/rtc/rtc0/wakealarm; \
    for try in $(seq 600); do \
        grep -qxF \"$before\" /proc/interrupts || break; usleep 100000; \
    done";

#[test]
fn intx() {
    let mut machine = boot_with("quiet pci=nomsi");
    let guest = &mut machine.guest("linux");
    assert_raises(guest, "IO-APIC.*fasteoi.*virtio1", READ_DISK);
    assert_raises(guest, "IO-APIC.*fasteoi.*virtio0", "head -c 4096 /dev/hwrng >/dev/null");
    assert_raises(guest, "IO-APIC.*rtc0", AWAIT_RTC_ALARM);
    assert_clean_log(guest);
}

#[test]
fn xapic() {
    let mut machine = boot_with("quiet nox2apic");
    let guest = &mut machine.guest("linux");
    guest.run("! grep -qw x2apic /proc/cpuinfo");
    assert_raises(guest, "LOC:", "sleep 1");
    assert_raises(guest, "PCI-MSI.*virtio1-req", READ_DISK);
    assert_clean_log(guest);
}

#[test]
#[ignore = "slow"]
fn the_8259_through_the_local_apic() {
    let mut machine = Appliance::with_guest("linux").options("quiet noapic").boot();
    let guest = &mut machine.guest("linux");
    assert_raises(guest, "XT-PIC.*ttyS0", "true");
    assert_raises(guest, "LOC:", "sleep 1");
}

#[test]
fn the_8259_and_the_8254_alone() {
    let mut machine = Appliance::with_guest("linux").options("quiet nolapic").boot();
    let guest = &mut machine.guest("linux");
    assert_raises(guest, "XT-PIC.*ttyS0", "true");
    assert_raises(guest, "XT-PIC.*timer", "sleep 1");
}
