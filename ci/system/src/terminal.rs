//! Runs a script that starts a machine itself, on a terminal of its own.

use std::fs;
use std::process::{Command, Stdio};

use crate::process::{Emulator, Permit, Process};
use crate::{Machine, folder};

/// Runs `script` in the test's [`folder`] on a pseudo-terminal, and reads that as the serial port
/// of a machine with these `guests`. Its "power-off" is the script's successful end.
pub fn on_terminal(script: &str, guests: &[&str]) -> Machine {
    let permit = Permit::ordinary();
    fs::write(folder().join("script"), script).unwrap();
    // When `script` dies with the test, the terminal hangs up on all that it started.
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "script", "-qec", "bash -eu script", "/dev/null"]);
    command.current_dir(folder()).env("TERM", "xterm").env("SHELL", "/bin/sh");

    let log = Process::log(&script);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.try_clone().unwrap());
    let mut child = command.spawn().unwrap();
    let (keys, screen) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let emulator = Emulator::Qemu { child, monitor: Default::default() };
    let guests = guests.iter().map(|&name| name.into()).collect();
    Machine::new(Process::new(emulator, keys, screen, log, permit), guests)
}
