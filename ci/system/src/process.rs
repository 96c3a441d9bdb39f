//! A running emulator. No more of them run at once than this machine can bear, and each is ended.

use std::fmt::Debug;
use std::fs::File;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::Child;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use hardtack_bake::bochs;

use crate::folder;

/// How many machines run at once. With one more than two cores, neither idles while a guest does.
const SEATS: usize = 3;

static FREE: Mutex<usize> = Mutex::new(SEATS);
static FREED: Condvar = Condvar::new();

/// The right to run one machine for a while.
pub(crate) struct Turn {
    seats: usize,
    limit: Duration,
}

impl Turn {
    pub fn ordinary() -> Self {
        Self::take(1, Duration::from_mins(6))
    }

    /// Beside no other heavy one, and for longer.
    pub fn heavy() -> Self {
        Self::take(SEATS - 1, Duration::from_mins(15))
    }

    pub fn take(seats: usize, limit: Duration) -> Self {
        // One queue, so that ordinary machines do not keep overtaking a heavy one.
        static QUEUE: Mutex<()> = Mutex::new(());
        let _first = QUEUE.lock().unwrap();
        *FREED.wait_while(FREE.lock().unwrap(), |free| *free < seats).unwrap() -= seats;
        Self { seats, limit }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *FREE.lock().unwrap() += self.seats;
        FREED.notify_all();
    }
}

pub(crate) enum Emulator {
    /// With the name of its monitor's abstract socket.
    Qemu {
        child: Child,
        monitor: String,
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
    turn: Turn,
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
        turn: Turn,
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
        Self { emulator, keys, output, transcript: transcript(), started, turn }
    }

    /// The name of QEMU's monitor.
    #[track_caller]
    pub fn monitor(&self) -> &str {
        match &self.emulator {
            Emulator::Qemu { monitor, .. } => monitor,
            Emulator::Bochs(_) => panic!("Bochs has no monitor"),
        }
    }

    /// Types on the serial port. If the emulator has exited, the next wait reports it.
    pub fn type_keys(&mut self, keys: &str) {
        let _ = self.keys.write_all(keys.as_bytes());
    }

    /// How long the next event may take. Half the limit without one means that it has hung.
    pub fn patience(&self) -> Duration {
        self.turn.limit.saturating_sub(self.started.elapsed()).min(self.turn.limit / 2)
    }

    /// Ends the emulator, and lets its last words reach the transcript's file.
    pub fn stop(&mut self) {
        match &mut self.emulator {
            Emulator::Qemu { child, .. } => drop((child.kill(), child.wait())),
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
