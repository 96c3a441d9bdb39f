//! The rival: Debian's kernel, KVM and QEMU, in an initramfs.

use std::fs;
use std::path::PathBuf;

use hardtack_system_tests::{BUSYBOX, Bochs, Qemu, folder, pack_programs, products, sh};

/// QEMU with nothing but what the guest needs, and the host's own CPU.
pub const QEMU: &str = "qemu-system-x86_64 -L /firmware -accel kvm -cpu host -machine q35 \
                        -nodefaults -display none -device i6300esb";
const CMDLINE: &str = "console=ttyS0 quiet rdinit=/start";
const PROLOGUE: &str = "#!/bin/sh
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
. /modules
";

/// A machine's software.
pub struct Rig {
    kernel: PathBuf,
    initrd: PathBuf,
}

impl Rig {
    /// One that loads KVM and `modules` and runs `script`, with the test's `files` in its root.
    pub fn new(files: &str, modules: &str, script: &str) -> Self {
        let (debian, busybox) = (products("images/guests/debian.toml"), products(BUSYBOX));
        fs::write(folder().join("start"), format!("{PROLOGUE}{script}\nexec sleep 1d\n")).unwrap();
        sh(&format!(
            r#"rm -rf root modules; mkdir -p root/firmware modules/lib
            install start {files} root
            cp /usr/share/seabios/bios-256k.bin /usr/share/qemu/{{kvmvapic,linuxboot_dma,pvh}}.bin root/firmware
            fakeroot debugfs -R 'rdump /usr/lib/modules modules/lib' '{debian}/disk'
            modprobe -C /dev/null -d modules -S "$(ls modules/lib/modules)" -D -a kvm-amd kvm-intel {modules} |
                awk '$1 == "insmod" && !seen[$2]++ {{ print $2 }}' |
                while read -r module; do
                    name=$(basename "$module" .xz)
                    xz -dc "$module" >"root/$name"
                    echo "insmod /$name 2>/dev/null"
                done >root/modules"#,
            debian = debian.display(),
        ));
        let programs = pack_programs(&["qemu-system-x86_64"]);
        sh(&format!("cat '{}/initrd' '{}' >rig.cpio", busybox.display(), programs.display()));
        Self { kernel: debian.join("kernel"), initrd: folder().join("rig.cpio") }
    }

    pub fn qemu(&self) -> Qemu {
        let qemu = Qemu::new(&[]).file("-kernel", &self.kernel).file("-initrd", &self.initrd);
        qemu.set("-append", CMDLINE)
    }

    pub fn bochs(&self) -> Bochs {
        Bochs::linux(&self.kernel, &self.initrd).append(CMDLINE)
    }
}
