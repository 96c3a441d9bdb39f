//! Machines that lack something, have a lot of something, or have devices that the loader left
//! running.

use std::fs;

use hardtack_system_tests::{Appliance, Machine, Qemu, folder};

use crate::support::{acpi_table, assert_boots, assert_runs, machine, path, tiny, with_grub};

fn booting_tiny() -> impl Fn() -> Qemu {
    let image = tiny().bake();
    move || machine().file("-kernel", &image)
}

/// GRUB loads the image, and then runs `script` with its output on the serial port.
fn after_grub(qemu: Qemu, script: &str) -> Qemu {
    let script = format!("serial; terminal_output serial\nlinux /appliance.img\n{script}");
    with_grub(qemu, "appliance.img", &script)
}

fn tsc_megahertz(machine: &Machine) -> f64 {
    let line = machine.lines().iter().find_map(|line| line.split_once("TSC at ")).unwrap();
    line.1.trim_end_matches(" MHz").parse().unwrap()
}

#[test]
fn machines_with_no_pit_and_no_8259() {
    let qemu = booting_tiny();
    let q35 = qemu().set("-machine", "q35,pit=off,pic=off");
    let by_timer = tsc_megahertz(&assert_boots(q35, &["by the PM timer"]));
    let microvm = qemu().set("-machine", "microvm,pit=off,pic=off,rtc=on");
    let by_rtc = assert_boots(microvm, &["by the RTC", "no screen", "no fixed power button"]);
    assert!((0.5..2.0).contains(&(tsc_megahertz(&by_rtc) / by_timer)));
}

#[test]
fn a_dead_pm_timer_is_passed_over() {
    tiny().bake();
    for (chipset, clock) in [("pc", "by the HPET"), ("pc,hpet=off", "by the 8254")] {
        let qemu = after_grub(machine().set("-machine", chipset), "setpci -s 00:01.3 80.b=0");
        assert_runs(&mut qemu.boot(), &[clock]);
    }
}

#[test]
fn several_cpu_models() {
    let qemu = booting_tiny();
    for (model, words) in [
        ("phenom,+npt", "; xAPIC"),
        ("qemu64,+svm,+npt", "pages of up to 2 MiB"),
        ("EPYC-Rome,+x2apic", "; x2APIC"),
        ("EPYC-Genoa", "cpu: AMD EPYC-Genoa"),
    ] {
        assert_boots(qemu().set("-cpu", model), &[words]);
    }
}

/// With so much address space in use, QEMU moves an AMD machine's high RAM past 1 TiB.
#[test]
fn ram_far_above_4_gib() {
    let image = tiny().set("memory", "'512M'").bake();
    let qemu = machine().file("-kernel", &image).set("-machine", "q35,max-ram-below-4g=128M");
    let qemu = qemu.set("-m", "1G,slots=1,maxmem=1100G").set("-cpu", "max,phys-bits=48");
    let mut machine = qemu.set("-action", "shutdown=pause").boot();
    assert_runs(&mut machine, &["tiny: CPU 1, 512 MiB"]);
    assert!(machine.monitor("info mtree").contains("0000010000000000-0000010037ffffff"));
}

#[test]
fn a_memory_map_in_a_hundred_pieces() {
    tiny().set("memory", "'300M'").bake();
    let cuts = (0..100).map(|n| format!("cutmem {}M {}M\n", 33 + 4 * n, 34 + 4 * n));
    let qemu = after_grub(machine().set("-m", "704M"), &String::from_iter(cuts));
    assert_boots(qemu, &["memory: 604 MiB"]);
}

/// Such an ID makes the firmware hand over in x2APIC mode. The guest runs on that CPU.
#[test]
fn a_cpu_that_only_an_x2apic_reaches() {
    let qemu = booting_tiny()().set("-machine", "q35").set("-smp", "1,sockets=1024,maxcpus=1024");
    let qemu = qemu.also("-device", "max-x86_64-cpu,socket-id=1023,core-id=0,thread-id=0");
    assert_boots(qemu, &["; x2APIC", ", 2 CPUs", "tiny: CPU 1,"]);
}

/// With room for so many CPUs, the firmware hands all of them over in x2APIC mode.
#[test]
fn x2apic_mode_is_left_if_the_firmware_or_the_operator_asks() {
    let qemu = booting_tiny();
    let roomy = qemu().set("-machine", "q35").set("-smp", "2,sockets=288,maxcpus=288");
    assert_boots(roomy.set("-append", "no-x2apic"), &["; xAPIC", "tiny: CPU 1,"]);
    let dmar = acpi_table("DMAR", &[38, 0b11, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
    assert_boots(qemu().set("-acpitable", &format!("file={}", dmar.display())), &["; xAPIC"]);
}

/// The console service, which starts the shutdown, is on CPU 1 here. QEMU names the CPU of each
/// write to a port.
#[test]
fn the_boot_cpu_resets_the_machine_and_turns_it_off() {
    for (ending, register) in [("reboot", "'piix-reset-control'"), ("poweroff", "'acpi-cnt'")] {
        let appliance =
            tiny().set("pin", "[0]").set_host("when_all_stopped", &format!("'{ending}'"));
        let qemu = machine().file("-kernel", &appliance.bake()).set("-accel", "tcg,thread=single");
        let qemu = qemu.set("-action", "reboot=shutdown").set("-D", &path("writes"));
        assert_boots(qemu.set("-trace", "memory_region_ops_write"), &["console: CPU 1"]);
        let writes = fs::read_to_string(path("writes")).unwrap();
        let last = writes.lines().rfind(|line| line.ends_with(register)).unwrap();
        assert!(last.contains(" cpu 0 "), "{last}");
    }
}

#[test]
#[ignore = "slow"]
fn a_thousand_and_twenty_four_cpus() {
    let image = tiny().set("pin", "[1023]").bake();
    let qemu = machine().file("-kernel", &image).set("-machine", "q35").heavy();
    assert_boots(qemu.set("-smp", "1024,sockets=8,cores=128"), &[", 1024 CPUs", "tiny: CPU 1023,"]);
}

#[test]
fn a_cpu_that_does_not_start_is_named_and_left_out() {
    tiny().bake();
    let cpus = [0, 7, 1].map(|id| [0, 8, id, id, 1, 0, 0, 0]);
    acpi_table("APIC", &[&[0, 0, 0xe0, 0xfe, 1, 0, 0, 0], cpus.as_flattened()].concat());
    let qemu = with_grub(
        machine(),
        "appliance.img APIC",
        "acpi --exclude=apic /APIC\nlinux /appliance.img",
    );
    assert_boots(qemu, &["APIC ID 7 did not start, and is left out", ", 2 CPUs"]);
}

/// The 32 bits at a physical address.
fn peek(machine: &mut Machine, at: u32) -> u32 {
    let answer = machine.monitor(&format!("xp /1wx {at:#x}"));
    u32::from_str_radix(&answer.rsplit_once(": 0x").unwrap().1[..8], 16).unwrap()
}

#[test]
fn dma_and_iommus_that_were_left_on_are_turned_off() {
    const NIC_COMMAND: u32 = 0xb004_8004;
    const BUS_MASTER: u32 = 4;
    tiny().set_host("when_all_stopped", "'halt'").bake();
    for (iommu, command, status, on) in [
        ("intel-iommu,intremap=on", 0xfed9_0018u32, 0xfed9_001c, 0x8200_0000u32),
        ("amd-iommu", 0xfed8_0018, 0xfed8_0018, 1),
    ] {
        let qemu = machine()
            .set("-machine", "q35")
            .also("-device", iommu)
            .also("-device", "e1000e,addr=9");
        let script = format!(
            "insmod memrw; setpci -s 00:09.0 4.w=6; write_dword {command:#x} {on:#x}
            read_word -v nic {NIC_COMMAND:#x}; read_dword -v iommu {status:#x}; echo left $nic $iommu"
        );
        let mut machine = after_grub(qemu, &script).boot();
        assert_runs(&mut machine, &[]);
        assert!(machine.lines().iter().any(|line| line.contains(&format!("left 6 {on:x}"))));
        assert_eq!(
            [peek(&mut machine, NIC_COMMAND) & BUS_MASTER, peek(&mut machine, status) & on],
            [0, 0]
        );
    }
}

/// QEMU ignores an update, so its revision stays at the `ucode-rev` property.
#[test]
fn microcode_is_offered_to_the_cpu_that_it_is_for() {
    let container =
        [0x0041_4d44, 0, 16, 0x83_0f10, 0, 0, 0x8310, 1, 32, 0, 0x0830_107c, 0, 0, 0, 0, 0x8310, 0];
    fs::write(folder().join("amd.bin"), container.map(u32::to_le_bytes).as_flattened()).unwrap();
    let image = tiny().set_host("microcode", "'amd.bin'").bake();
    for (cpu, words) in [
        (
            "EPYC-Rome,-hypervisor,ucode-rev=0x8301055",
            "microcode: 0x8301055; the CPU refused 0x830107c",
        ),
        (
            "EPYC-Rome,-hypervisor,ucode-rev=0x830107d",
            "microcode: 0x830107d, and the image has none newer",
        ),
        ("EPYC-Milan,-hypervisor,ucode-rev=0x1", "microcode: 0x1, and the image has none newer"),
        ("EPYC-Rome,ucode-rev=0x8301055", "0x8301055, not updated: the hypervisor below owns it"),
    ] {
        assert_boots(machine().file("-kernel", &image).set("-cpu", cpu), &[words]);
    }
}

/// QEMU's APIC timer counts for 4.3 s at most, and nothing else wakes this CPU.
#[test]
fn a_timer_that_fires_early_is_set_again() {
    let idle = Appliance::with_guest("idle").assembled("idle.s", "multiboot");
    let idle = idle.set("boot_deadline", "'5s'").set("restart", "'never'");
    let mut machine = idle.set_host("watchdog", "'off'").boot();
    machine.expect("hardtack: idle stopped: it was not ready by its boot deadline");
}
