//! The simplest boot path, with a Linux guest. The test binary `loaders` covers the others.

use hardtack_system_tests::Appliance;

#[test]
fn the_16_bit_entry_from_qemu() {
    let mut machine = Appliance::with_guest("linux").qemu().set("-machine", "q35").boot();
    machine.expect("hardtack: linux started");
    for topic in ["boot", "output", "cpu", "microcode", "speed", "AMD-V", "memory", "linux"] {
        let start = format!("hardtack: {topic}: ");
        assert!(machine.lines().iter().any(|line| line.starts_with(&start)), "no `{start}`");
    }
    assert_eq!(machine.guest("linux").run("echo $((6 * 7))"), "42");
    machine.guest("linux").send("poweroff -f");
    machine.expect_power_off();
}
