//! Starts QEMU, no more of them at once than this machine can bear, and ends each.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{process, thread};

use crate::{Machine, folder};

/// How many machines run at once.
const SEATS: usize = 2;
/// How long an ordinary machine may run, and a heavy one.
const LIMIT: Duration = Duration::from_mins(6);
const HEAVY_LIMIT: Duration = Duration::from_mins(15);

/// A QEMU command line in the making.
#[must_use]
pub struct Qemu {
    guests: Vec<String>,
    options: Vec<(&'static str, OsString)>,
    heavy: bool,
    /// The serial ports before the one that the test talks to.
    unused_ports: usize,
    /// A command that ends by running its arguments.
    wrapper: Vec<String>,
}

impl Qemu {
    /// A machine for these guests, with nothing to boot yet.
    ///
    /// It has a CPU to spare, which keeps guests off CPU 0: in QEMU 10.0, XRSTOR on any CPU
    /// rewrites that one's SVM state without a lock.
    pub fn new(guests: &[&str]) -> Self {
        let names = guests.iter().map(|&name| name.into()).collect();
        Self {
            guests: names,
            options: Vec::new(),
            heavy: false,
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

    /// Gives an option once more.
    pub fn also(mut self, option: &'static str, value: &str) -> Self {
        self.options.push((option, value.into()));
        self
    }

    /// Runs it alone, and for longer.
    pub fn heavy(self) -> Self {
        Self { heavy: true, ..self }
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

    /// Runs it in a network namespace of its own, which `script` sets up as root. The monitor
    /// cannot be reached from outside.
    pub fn in_namespace(self, script: &str) -> Self {
        let script = format!("PATH=$PATH:/usr/sbin:/sbin\n{script}\nexec \"$@\"");
        let wrapper = ["unshare", "--map-root-user", "--net", "bash", "-euc", &script, "bash"];
        Self { wrapper: wrapper.map(String::from).into(), ..self }
    }

    /// Waits for its turn, and powers it on.
    pub fn boot(self) -> Machine {
        static BOOTS: AtomicUsize = AtomicUsize::new(0);
        let (seats, limit) = if self.heavy { (SEATS, HEAVY_LIMIT) } else { (1, LIMIT) };
        let seats = Seats::take(seats);
        let monitor =
            format!("hardtack-{}-{}", process::id(), BOOTS.fetch_add(1, Ordering::Relaxed));

        // setpriv becomes QEMU, which then dies with the test even if that is killed.
        let mut command = Command::new("env");
        command
            .args(&self.wrapper)
            .arg("setpriv")
            .args(["--pdeathsig", "KILL", "qemu-system-x86_64", "-nic", "none"])
            .args(["-serial", "null"].repeat(self.unused_ports))
            .args(["-display", "none", "-serial", "stdio", "-mon", "monitor", "-chardev"])
            .arg(format!("socket,id=monitor,path={monitor},abstract=on,server=on,wait=off"));
        for (option, value) in &self.options {
            command.arg(option).arg(value);
        }

        let transcript = folder().join("transcript.txt");
        let mut log = File::options().append(true).create(true).open(&transcript).unwrap();
        writeln!(log, "{command:?}").unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.try_clone().unwrap());
        let mut child = command.spawn().unwrap();
        let mut serial = child.stdout.take().unwrap();
        // With no buffer here, a test that stops reading stalls the UART.
        let (sender, output) = mpsc::sync_channel(0);
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = serial.read(&mut buffer) {
                log.write_all(&buffer[..length]).unwrap();
                sender.send(buffer[..length].to_vec()).unwrap();
            }
        });
        Machine::new(
            Process {
                child,
                output,
                monitor,
                transcript,
                started: Instant::now(),
                limit,
                _seats: seats,
            },
            self.guests,
        )
    }
}

/// A running QEMU.
pub(crate) struct Process {
    child: Child,
    /// What the serial port sends, until QEMU exits.
    pub output: Receiver<Vec<u8>>,
    /// The name of the monitor's abstract socket.
    pub monitor: String,
    pub transcript: PathBuf,
    started: Instant,
    limit: Duration,
    _seats: Seats,
}

impl Process {
    /// Types on the serial port. If QEMU has exited, the next wait reports it.
    pub fn type_keys(&mut self, keys: &str) {
        let _ = self.child.stdin.as_ref().unwrap().write_all(keys.as_bytes());
    }

    /// How long the next event may take. Half the limit without one means that it has hung.
    pub fn patience(&self) -> Duration {
        self.limit.saturating_sub(self.started.elapsed()).min(self.limit / 2)
    }

    /// Ends QEMU, and lets its last words reach the transcript's file.
    pub fn stop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        self.output.iter().for_each(drop);
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Seats(usize);

static FREE: Mutex<usize> = Mutex::new(SEATS);
static FREED: Condvar = Condvar::new();

impl Seats {
    fn take(count: usize) -> Self {
        // One queue, so that ordinary machines do not keep overtaking a heavy one.
        static QUEUE: Mutex<()> = Mutex::new(());
        let _first = QUEUE.lock().unwrap();
        *FREED.wait_while(FREE.lock().unwrap(), |free| *free < count).unwrap() -= count;
        Self(count)
    }
}

impl Drop for Seats {
    fn drop(&mut self) {
        *FREE.lock().unwrap() += self.0;
        FREED.notify_all();
    }
}
