//! The time from a guest's power-on to its loader, as ci/system/guests/stopwatch.s reads it.
//!
//! A tick of the TSC is an instruction. There is no row by the wall clock, as with that OVMF on KVM
//! can make the emulator abort.

use hardtack_system_tests::{Appliance, Machine, Qemu, checkout, folder, products, sh};

use crate::figure::Figure;
use crate::host::Host;
use crate::kvm::{self, KvmHost};

const MEMORY: &str = "256M";
/// Leaves out what a q35 has and Hardtack's machine lacks. With no graphics, SeaBIOS uses the UART.
const LEAN_Q35: &str = "q35,graphics=off,i8042=off,sata=off,smbus=off,smm=off,vmport=off";

/// Copies the `firmware` to the test's folder, and makes a `disk` whose loader is the stopwatch.
fn prepare(firmware: &str) {
    let source = checkout().join("ci/system/guests/stopwatch.s");
    let rom = products("images/guests/firmware.toml").join(firmware);
    sh(&format!(
        "install -m 644 '{}' rom; as --defsym {firmware}=1 '{}' -o loader.o; rm -f disk",
        rom.display(),
        source.display()
    ));
    sh(if firmware == "bios" {
        "objcopy -O binary -j .text loader.o disk; truncate -s 2M disk"
    } else {
        "objcopy -O pe-x86-64 loader.o; mkdir -p EFI/BOOT
        ld -m i386pep --subsystem 10 -e _start loader.o -o EFI/BOOT/BOOTX64.EFI
        mformat -C -T 4096 -i disk ::; mcopy -s -i disk EFI ::"
    });
}

/// QEMU's options for the guest, whose files are in `folder`.
fn options(firmware: &str, folder: &str) -> [(&'static str, String); 6] {
    let rom = match firmware {
        "bios" => ("-bios", format!("{folder}/rom")),
        _ => ("-drive", format!("if=pflash,format=raw,file={folder}/rom")),
    };
    [
        rom,
        ("-machine", LEAN_Q35.into()),
        ("-m", MEMORY.into()),
        ("-drive", format!("id=disk,if=none,format=raw,file={folder}/disk")),
        ("-device", "virtio-blk-pci,disable-legacy=on,drive=disk,bootindex=0".into()),
        ("-device", "virtio-rng-pci,disable-legacy=on".into()),
    ]
}

/// The TSC's ticks from power-on to the loader.
fn ticks(mut machine: Machine) -> u64 {
    let reading = |lines: &[String]| {
        let (_, digits) = lines.iter().find_map(|line| line.split_once("stopwatch "))?;
        u64::from_str_radix(digits, 16).ok()
    };
    machine.expect_lines("the stopwatch", |lines| reading(lines).is_some());
    reading(machine.lines()).unwrap()
}

fn qemu(host: Host, firmware: &str) -> Qemu {
    match host {
        Host::Direct | Host::Default => {
            (Appliance::with_guest("a").unset("source").unset("cmdline"))
                .set("firmware", &format!("'{firmware}'"))
                .set("memory", &format!("'{MEMORY}'"))
                .set("disks", "'disk'")
                .set_host("cores", "'shared'")
                .qemu()
        }
        Host::Kvm | Host::KvmPm => {
            let guest = options(firmware, "").map(|(option, value)| format!("{option} {value}"));
            // Hardtack, too, has its guest's RAM ready before power-on.
            let script =
                format!("{} -serial stdio -mem-prealloc {}", kvm::qemu(host), guest.join(" "));
            KvmHost::new("rom disk", "", &script).qemu()
        }
        Host::Bare => {
            let bare = Qemu::new(&[]).set("-vga", "none").set("-device", "i6300esb");
            (options(firmware, folder().to_str().unwrap()).iter())
                .fold(bare, |qemu, (option, value)| qemu.also(option, value))
        }
    }
}

pub fn to_the_loader(host: Host) -> Vec<Figure> {
    let measure = |firmware: &str| {
        prepare(firmware);
        // One CPU, as the count would take in another's instructions too.
        let ticks = ticks(qemu(host, firmware).set("-smp", "1").counting().heavy().boot());
        let name = format!("power-on to the loader, {}", firmware.to_uppercase());
        Figure::new(&name, (ticks / 1000) as f64)
    };
    ["uefi", "bios"].map(measure).into()
}
