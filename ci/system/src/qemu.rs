//! Starts QEMU.

use std::ffi::OsString;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::Machine;
use crate::process::{Emulator, Permit, Process};

/// A builder for a QEMU command line.
#[derive(Clone)]
#[must_use]
pub struct Qemu {
    guests: Vec<String>,
    options: Vec<(&'static str, OsString)>,
    permit: fn() -> Permit,
    /// The serial ports before the one that the test talks to.
    unused_ports: usize,
    /// A command that ends by running its arguments.
    wrapper: Vec<String>,
}

impl Qemu {
    /// A machine for these guests, with nothing to boot yet.
    ///
    /// It has a CPU to spare, which keeps guests off CPU 0: in QEMU 10.0, XRSTOR on any CPU
    /// rewrites CPU 0's SVM state without a lock.
    pub fn new(guests: &[&str]) -> Self {
        let names = guests.iter().map(|&name| name.into()).collect();
        Self {
            guests: names,
            options: Vec::new(),
            permit: Permit::ordinary,
            unused_ports: 0,
            wrapper: Vec::new(),
        }
        .set("-accel", "tcg")
        .set("-cpu", "max")
        .set("-smp", &(guests.len() + 1).to_string())
        .set("-m", "2G")
    }

    /// Sets an option, replacing its last value.
    pub fn set(self, option: &'static str, value: &str) -> Self {
        self.file(option, value.as_ref())
    }

    /// Sets an option that takes a path.
    pub fn file(mut self, option: &'static str, path: &Path) -> Self {
        self.options.retain(|(other, _)| *other != option);
        self.options.push((option, path.into()));
        self
    }

    /// Adds an option, keeping its earlier values.
    pub fn also(mut self, option: &'static str, value: &str) -> Self {
        self.options.push((option, value.into()));
        self
    }

    /// Makes the TSC count instructions (`-icount`). x2APIC is off, as QEMU would abort with both.
    pub fn counting(self) -> Self {
        self.set("-icount", "shift=0,sleep=off").set("-cpu", "max,-x2apic")
    }

    /// Reserves more emulator slots for the machine, and gives it a longer timeout.
    pub fn heavy(self) -> Self {
        Self { permit: Permit::heavy, ..self }
    }

    /// Raises the timeout enough to install a distribution.
    pub fn slow(self) -> Self {
        Self { permit: Permit::slow, ..self }
    }

    /// Connects the test to `ttyS<number>`, and the ports before it to nothing.
    pub fn serial_port(self, number: usize) -> Self {
        Self { unused_ports: number, ..self }
    }

    /// Makes it a q35 with OVMF, of the build whose files have `variant` before `.fd`.
    pub fn uefi(self, variant: &str) -> Self {
        let flash =
            |part| format!("if=pflash,format=raw,file=/usr/share/OVMF/OVMF_{part}_4M{variant}.fd");
        self.set("-machine", "q35")
            .also("-drive", &format!("{},readonly=on", flash("CODE")))
            .also("-drive", &format!("{},snapshot=on", flash("VARS")))
    }

    /// Runs it in a network namespace of its own, which `script` sets up as root.
    pub fn in_namespace(self, script: &str) -> Self {
        let script = format!("PATH=$PATH:/usr/sbin:/sbin\n{script}\nexec \"$@\"");
        let wrapper = ["unshare", "--map-root-user", "--net", "bash", "-euc", &script, "bash"];
        Self { wrapper: wrapper.map(String::from).into(), ..self }
    }

    /// Waits for a free emulator slot, and powers the machine on.
    pub fn boot(self) -> Machine {
        static BOOTS: AtomicUsize = AtomicUsize::new(0);
        let permit = (self.permit)();
        let name = format!("hardtack-{}-{}", process::id(), BOOTS.fetch_add(1, Ordering::Relaxed));
        let monitor = std::env::temp_dir().join(name);

        // setpriv execs QEMU, which then dies with the test even if that is killed.
        let mut command = Command::new("env");
        command
            .args(&self.wrapper)
            .arg("setpriv")
            .args(["--pdeathsig", "KILL", "qemu-system-x86_64", "-nic", "none"])
            .args(["-serial", "null"].repeat(self.unused_ports))
            .args(["-display", "none", "-serial", "stdio", "-mon", "monitor", "-chardev"])
            .arg(format!("socket,id=monitor,path={},server=on,wait=off", monitor.display()));
        for (option, value) in &self.options {
            command.arg(option).arg(value);
        }

        let log = Process::log(&command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.try_clone().unwrap());
        let mut child = command.spawn().unwrap();
        let (keys, serial) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        let process = Process::new(Emulator::Qemu { child, monitor }, keys, serial, log, permit);
        Machine::new(process, self.guests)
    }
}
