//! The cost of exits and interrupts, measured by images/bench/exits.s. In both emulators the TSC
//! counts instructions.

use hardtack_system_tests::{Appliance, Bochs, checkout, folder, sh};

use crate::figure::{DONE, Figure, figures, values};
use crate::host::Host;
use crate::kvm::{self, KvmHost};
use crate::linux::NAMES;

fn assemble() {
    sh(&format!("'{}' .", checkout().join("images/bench/assemble.sh").display()));
}

/// An appliance of `guests` guests that measure their exits.
pub fn appliance(guests: usize) -> Appliance {
    assemble();
    NAMES[..guests].iter().fold(Appliance::default(), |appliance, name| {
        let appliance = appliance.and_guest(name).unset("source").unset("cmdline");
        appliance.set("kernel", "'exits.elf'").set("memory", "'16M'")
    })
}

/// Runs the guest as it comes, and then with `cpu-pm=on` and its vCPUs pinned. SeaBIOS would
/// then leave a vCPU halted with interrupts off, which in Bochs keeps the host's out too.
fn kvm_host(vcpus: usize) -> KvmHost {
    assemble();
    let guest = format!("-smp {vcpus} -m 16M -kernel /exits.elf");
    let (stock, tuned, pin) = (kvm::qemu(Host::Kvm), kvm::qemu(Host::KvmPm), kvm::pin_vcpus(0));
    let script = format!(
        "{stock} {guest} -serial stdio\n{tuned} -bios qboot.rom {guest} -serial file:/dev/ttyS0 -daemonize\n{pin}"
    );
    KvmHost::new("exits.elf", "", &script)
}

/// The guest as a bzImage, as Bochs boots from a loader of Linux.
fn bare() -> Bochs {
    assemble();
    sh(&format!(
        "as --32 '{}' -o setup.o; ld -m elf_i386 -e 0 -Ttext 0 --oformat binary setup.o -o setup
        ld -N -Ttext 0x100000 --no-warn-rwx-segments exits.o -o low.elf
        objcopy -O binary -R .note.Xen --set-section-flags .bss=alloc,load,contents low.elf low
        cat setup low >bzImage",
        checkout().join("images/bench/bzimage.s").display()
    ));
    Bochs::linux(&folder().join("bzImage"), None)
}

fn on(emulator: &str, figures: &[Figure]) -> Vec<Figure> {
    figures.iter().map(|it| Figure::new(&format!("{emulator}: {}", it.name), it.value)).collect()
}

/// `-icount` makes KVM hang on a machine with several CPUs, so KVM has no figure for an IPI.
pub fn on_qemu(host: Host) -> Vec<Figure> {
    let qemu = match host {
        Host::Kvm => kvm_host(1).qemu(),
        _ => appliance(1).set("cpus", "2").qemu().set("-smp", "3"),
    };
    on("QEMU, AMD-V", &figures(&mut qemu.counting().heavy().boot(), DONE, 1))
}

fn bochs(host: Host, vcpus: usize) -> Bochs {
    match host {
        Host::Direct | Host::Default => {
            let appliance = host.configure(appliance(1).set("cpus", &vcpus.to_string()));
            // This guest does not hit the Bochs bug that makes Linux need `no-virtual-interrupts`.
            appliance.bochs().cpus(vcpus + 1).append("")
        }
        Host::Kvm | Host::KvmPm => kvm_host(vcpus).bochs().cpus(vcpus),
        Host::Bare => bare().cpus(vcpus),
    }
}

pub fn on_vt_x(host: Host) -> Vec<Figure> {
    let mut machine = host.check(bochs(host, 2).boot());
    let mut all = on("Bochs, VT-x", &figures(&mut machine, DONE, 1));
    // Beside a direct guest, KVM has the better of its two set-ups.
    let runs = figures(&mut machine, DONE, if host == Host::Kvm { 2 } else { 1 });
    for name in ["one-shot timer interrupt", "IPI to a halted vCPU and back"] {
        all.push(Figure::new(name, values(&runs, name).reduce(f64::min).expect(name)));
    }
    all
}

/// Only the rows that next-RIP save matters most to: Bochs's AMD-V loses the timer's interrupt.
pub fn with_next_rip(host: Host) -> Vec<Figure> {
    let mut machine = bochs(host, 1).model("trinity_apu").boot();
    on("Bochs, AMD-V", &figures(&mut machine, "hypercall from user mode", 1))
}
