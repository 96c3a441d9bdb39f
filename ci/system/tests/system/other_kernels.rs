//! Kernels that are not Linux bzImages.

use hardtack_system_tests::Appliance;

#[test]
fn multiboot_and_pvh_kernels_run_with_pae() {
    let multiboot = Appliance::with_guest("multiboot").tiny("multiboot", "one");
    let mut machine = multiboot.and_guest("pvh").tiny("pvh", "two").boot();
    machine.expect_power_off();
    for (name, cmdline) in [("multiboot", "multiboot.elf one"), ("pvh", "two")] {
        for text in [cmdline, "a module", "the IO-APIC answers under PAE"] {
            assert!(machine.lines().contains(&format!("[{name}] {text}")), "{name}: {text}");
        }
        assert!(machine.lines().contains(&format!("hardtack: {name} stopped: power-off")));
    }
}
