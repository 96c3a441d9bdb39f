//! Kernels that are not Linux bzImages.

use hardtack_system_tests::{Appliance, checkout, sh};

/// Makes the last guest ci/system/guests/tiny.s, as a kernel of `kind`.
pub fn tiny_guest(appliance: Appliance, kind: &str, cmdline: &str) -> Appliance {
    let source = checkout().join("ci/system/guests/tiny.s");
    sh(&format!(
        "as --32 --defsym {kind}=1 '{}' -o {kind}.o
        ld -m elf_i386 -n -Ttext-segment 0x200000 --no-warn-rwx-segments {kind}.o -o {kind}.elf
        echo 'a module' >module",
        source.display()
    ));
    appliance
        .set("kernel", &format!("'{kind}.elf'"))
        .set("initrd", "'module'")
        .set("memory", "'16M'")
        .set("cmdline", &format!("'{cmdline}'"))
        .unset("source")
}

#[test]
fn multiboot_and_pvh_kernels_run_with_pae() {
    let multiboot = tiny_guest(Appliance::with_guest("multiboot"), "multiboot", "one");
    let mut machine = tiny_guest(multiboot.and_guest("pvh"), "pvh", "two").boot();
    machine.expect_power_off();
    for (name, cmdline) in [("multiboot", "multiboot.elf one"), ("pvh", "two")] {
        for text in [cmdline, "a module", "the IO-APIC answers under PAE"] {
            assert!(machine.lines().contains(&format!("[{name}] {text}")), "{name}: {text}");
        }
        assert!(machine.lines().contains(&format!("hardtack: {name} stopped: power-off")));
    }
}
