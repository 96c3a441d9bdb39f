//! A running emulator. A semaphore limits how many run at once, and each is killed when dropped.

use std::fmt::Debug;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use hardtack_bake::emulator::bochs;

use crate::folder;

/// How many machines run at once. Three keep two cores busy even while one guest is idle.
const SLOTS: usize = 3;

static FREE: Mutex<usize> = Mutex::new(SLOTS);
static FREED: Condvar = Condvar::new();

/// The slots that one machine holds while it runs, and the timeout for its whole run.
pub(crate) struct Permit {
    slots: usize,
    run_timeout: Duration,
}

impl Permit {
    pub fn ordinary() -> Self {
        Self::take(1, Duration::from_mins(6))
    }

    /// Takes enough slots to exclude other heavy machines, and has a longer timeout.
    pub fn heavy() -> Self {
        Self::take(SLOTS - 1, Duration::from_mins(15))
    }

    /// Takes one slot, so that heavy machines need not wait for it, and has the longest timeout.
    pub fn slow() -> Self {
        Self::take(1, Duration::from_mins(90))
    }

    pub fn take(slots: usize, run_timeout: Duration) -> Self {
        // One queue, so that ordinary machines do not keep overtaking a heavy one.
        static QUEUE: Mutex<()> = Mutex::new(());
        let _first = QUEUE.lock().unwrap();
        *FREED.wait_while(FREE.lock().unwrap(), |free| *free < slots).unwrap() -= slots;
        Self { slots, run_timeout }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *FREE.lock().unwrap() += self.slots;
        FREED.notify_all();
    }
}

pub(crate) enum Emulator {
    /// With its monitor's socket, which has a path so that it leads into any network namespace.
    Qemu {
        child: Child,
        monitor: PathBuf,
    },
    Bochs(bochs::Running),
}

pub(crate) struct Process {
    emulator: Emulator,
    keys: Box<dyn Write + Send>,
    /// What the serial port sends, until the emulator exits.
    pub output: Receiver<Vec<u8>>,
    pub transcript: PathBuf,
    started: Instant,
    permit: Permit,
}

fn transcript() -> PathBuf {
    folder().join("transcript.txt")
}

impl Process {
    /// Opens the test's transcript, and notes the `machine` that is about to start.
    pub fn log(machine: &impl Debug) -> File {
        let mut log = File::options().append(true).create(true).open(transcript()).unwrap();
        writeln!(log, "{machine:?}").unwrap();
        log
    }

    pub fn new(
        emulator: Emulator,
        keys: impl Write + Send + 'static,
        mut serial: impl Read + Send + 'static,
        mut log: File,
        permit: Permit,
    ) -> Self {
        // With no buffer here, a test that stops reading stalls the UART.
        let (sender, output) = mpsc::sync_channel(0);
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = serial.read(&mut buffer) {
                log.write_all(&buffer[..length]).unwrap();
                sender.send(buffer[..length].to_vec()).unwrap();
            }
        });
        let (keys, started) = (Box::new(keys), Instant::now());
        Self { emulator, keys, output, transcript: transcript(), started, permit }
    }

    /// The socket of QEMU's monitor.
    #[track_caller]
    pub fn monitor(&self) -> &Path {
        match &self.emulator {
            Emulator::Qemu { monitor, .. } => monitor,
            Emulator::Bochs(_) => panic!("Bochs has no monitor"),
        }
    }

    /// Types on the serial port. If the emulator has exited, the next wait reports it.
    pub fn type_keys(&mut self, keys: &str) {
        let _ = self.keys.write_all(keys.as_bytes());
    }

    /// How long the next event may take. Half the run's timeout without one counts as a hang.
    pub fn wait_timeout(&self) -> Duration {
        self.permit
            .run_timeout
            .saturating_sub(self.started.elapsed())
            .min(self.permit.run_timeout / 2)
    }

    /// Kills the emulator, and drains its remaining output into the transcript's file.
    pub fn stop(&mut self) {
        match &mut self.emulator {
            Emulator::Qemu { child, monitor } => {
                drop((child.kill(), child.wait(), std::fs::remove_file(monitor)))
            }
            Emulator::Bochs(bochs) => bochs.stop(),
        }
        self.output.iter().for_each(drop);
    }

    /// Waits for the emulator to end, as it does when its machine turns itself off.
    #[track_caller]
    pub fn expect_success(&mut self) {
        match &mut self.emulator {
            Emulator::Qemu { child, .. } => {
                let status = child.wait().unwrap();
                assert!(status.success(), "QEMU ended with {status}");
            }
            Emulator::Bochs(bochs) => bochs.wait().unwrap_or_else(|error| panic!("{error}")),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}
