//! Debian's kernel, KVM and QEMU in an initramfs: a test bed for Hardtack, and the benchmark's
//! baseline.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{BUSYBOX, Bochs, Qemu, command, folder, pack_programs, products, sh};

const CMDLINE: &str = "console=ttyS0 quiet no_timer_check rdinit=/start";
const PROLOGUE: &str = "#!/bin/sh
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
. /modules
";

/// The software of an emulated machine that runs Linux KVM.
pub struct KvmHost {
    kernel: PathBuf,
    initrd: PathBuf,
    cmdline: String,
    guests: &'static [&'static str],
}

impl KvmHost {
    /// A system that loads KVM and `modules` and runs `script`, with the test's `files` in its
    /// root. QEMU's firmware is in `/firmware`.
    #[track_caller]
    pub fn new(files: &str, modules: &str, script: &str) -> Self {
        Self::with_programs(&[], files, modules, script)
    }

    /// A system in which the `hardtack` command runs `image`, whose guests are `guests`, with
    /// `options`. It powers off once that has succeeded.
    #[track_caller]
    pub fn hardtack_run(image: &Path, guests: &'static [&'static str], options: &str) -> Self {
        sh(&format!(
            "strip -o hardtack '{}'; cp '{}' nested.img; cp /usr/share/seabios/vgabios-stdvga.bin .",
            command().display(),
            image.display()
        ));
        // BusyBox has a setpriv too, which lacks --pdeathsig.
        let script = format!(
            "mv /vgabios-stdvga.bin /firmware; mkdir -p /usr/share; ln -s /firmware /usr/share/qemu
            PATH=/bin hardtack run /nested.img --offline {options} && poweroff -f
            echo 'hardtack: fatal: `hardtack run` failed'"
        );
        let (programs, files) = (["./hardtack", "setpriv"], "nested.img vgabios-stdvga.bin");
        Self { guests, ..Self::with_programs(&programs, files, "", &script) }
    }

    #[track_caller]
    fn with_programs(programs: &[&str], files: &str, modules: &str, script: &str) -> Self {
        let (debian, busybox) = (products("images/guests/debian.toml"), products(BUSYBOX));
        fs::write(folder().join("start"), format!("{PROLOGUE}{script}\nexec sleep 1d\n")).unwrap();
        sh(&format!(
            r#"rm -rf root modules; mkdir -p root/firmware modules/lib
            install start {files} root
            cp /usr/share/seabios/bios-256k.bin /usr/share/qemu/{{kvmvapic,linuxboot_dma,pvh}}.bin \
                /usr/share/qemu/qboot.rom root/firmware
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
        let programs = pack_programs(&[&["qemu-system-x86_64"], programs].concat());
        sh(&format!("cat '{}/initrd' '{}' >kvm-host.cpio", busybox.display(), programs.display()));
        let (kernel, initrd) = (debian.join("kernel"), folder().join("kvm-host.cpio"));
        Self { kernel, initrd, cmdline: CMDLINE.into(), guests: &[] }
    }

    /// Gives its kernel more options.
    #[must_use]
    pub fn options(self, options: &str) -> Self {
        Self { cmdline: format!("{} {options}", self.cmdline), ..self }
    }

    /// Names the guests that will appear on its serial port.
    #[must_use]
    pub fn guests(self, guests: &'static [&'static str]) -> Self {
        Self { guests, ..self }
    }

    /// Prepares a machine with AMD-V and one CPU.
    pub fn qemu(&self) -> Qemu {
        let qemu = Qemu::new(self.guests).file("-kernel", &self.kernel);
        qemu.file("-initrd", &self.initrd).set("-append", &self.cmdline).set("-smp", "1")
    }

    /// Prepares a machine with VT-x and one CPU.
    pub fn bochs(&self) -> Bochs {
        Bochs::linux(&self.kernel, Some(&self.initrd)).guests(self.guests).append(&self.cmdline)
    }
}
