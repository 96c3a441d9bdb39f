//! The benchmark's image. Instruction counts are deterministic, so a test can catch regressions.

use hardtack_system_tests::{Qemu, stock_image};

#[test]
fn exits_take_no_more_instructions_than_they_did() {
    let image = stock_image(&["build", "--package", "appliance", "--features", "bench"]);
    let qemu = Qemu::new(&["bench"]).file("-kernel", &image).set("-smp", "3");
    let mut machine = qemu.counting().boot();
    for (row, most) in [
        ("CPUID", 315),
        ("hypercall from user mode", 335),
        ("port read, 8259", 475),
        ("port read, UART", 480),
        ("MMIO read, IO-APIC", 780),
        ("MMIO read, PCI device", 810),
        ("timer interrupt", 1670),
        ("self-IPI with sti; hlt", 1320),
        ("IPI to a halted vCPU and back", 4900),
    ] {
        let (start, is_row) =
            (format!("[bench] {row}: "), |line: &&String| line.ends_with(" ticks"));
        let ticks = |lines: &[String]| {
            let rest = lines.iter().filter(is_row).find_map(|line| line.strip_prefix(&start))?;
            rest.split(' ').next()?.parse::<u32>().ok()
        };
        machine.expect_lines(row, |lines| ticks(lines).is_some());
        let ticks = ticks(machine.lines()).unwrap();
        assert!((100..=most).contains(&ticks), "{row} takes {ticks} instructions");
    }
    machine.expect("hardtack: bench stopped: power-off");
}
