//! Appliances at the builder's limits also run, and large inputs do not raise its memory use.

use hardtack_system_tests::{Appliance, command, folder, sh};

const DONE: &str = "] the IO-APIC answers under PAE";

#[test]
fn the_most_guests_disks_and_nics_boot() {
    sh("truncate -s 1M disk");
    let list = |item: &str, count| format!("[{}]", item.repeat(count));
    let mut appliance = Appliance::with_guest("g0").tiny("pvh", "once");
    appliance = appliance.set("disks", &list("'disk',", 16)).set("net", &list("'default',", 8));
    for number in 1..64 {
        let nics = list("'default',", if number < 58 { 2 } else { 1 });
        let guest = appliance.and_guest(format!("g{number}").leak()).unset("source");
        appliance =
            guest.set("kernel", "'pvh.elf'").set("initrd", "'module'").set("memory", "'4M'");
        appliance = appliance.set("net", &nics);
    }
    let mut machine = appliance.set_host("cores", "'shared'").qemu().set("-smp", "1").boot();
    machine.expect_power_off();
    let count = |text| machine.lines().iter().filter(|line| line.contains(text)).count();
    assert_eq!([DONE, " stopped: power-off", ": on network default"].map(count), [64, 64, 128]);
}

#[test]
#[ignore = "slow"]
fn a_guest_has_the_most_vcpus() {
    let appliance = Appliance::with_guest("wide").tiny("pvh", "once").set("cpus", "64");
    let mut machine = appliance.qemu().set("-smp", "65").heavy().boot();
    machine.expect(&format!("[wide{DONE}"));
    machine.expect_power_off();
}

/// The builder is pinned to one CPU, as it uses a few more mebibytes for each CPU that it has.
#[test]
fn the_builder_packs_far_more_than_its_memory() {
    let _ = Appliance::with_guest("tiny").tiny("pvh", "once");
    let (host, _) = crate::binary::host();
    std::fs::write(folder().join("host.elf"), host).unwrap();
    let size = sh(&format!(
        r#"{{ head -c 1M /dev/zero; head -c 127M /dev/urandom; }} >disk
        echo 'guests.tiny = {{ kernel = "pvh.elf", disks = ["disk"] }}' >big.toml
        cpu=$(awk -F '[\t,-]' '/Cpus_allowed_list/ {{ print $2 }}' /proc/self/status)
        taskset -c "$cpu" prlimit --data=$((32 << 20)) \
            '{}' build big.toml --host-elf host.elf -o big.img >&2
        stat -c %s big.img
        rm disk big.img"#,
        command().display()
    ));
    assert!(size.parse::<u64>().unwrap() > 127 << 20);
}
