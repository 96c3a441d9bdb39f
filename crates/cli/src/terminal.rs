//! Attaches this terminal to an emulator's serial port, and restores it afterwards.

use std::io::{self, IsTerminal, Read, Write};
use std::net::TcpStream;
use std::process::{Command, ExitStatus};
use std::sync::mpsc;
use std::thread;

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

/// The escape key, Ctrl-A. As in QEMU, `x` after it quits, and typing it twice sends it once.
const ESCAPE: u8 = 1;
/// Resets every terminal mode that the host's console lets a guest set, in case a run ends while a
/// guest has the screen.
const RESTORE: &str = concat!(
    "\x1b7\x1b[?1049l",         // the alternate screen; if it is off, the cursor stays
    "\x1b7\x1b[r\x1b8",         // the scrolling region
    "\x0f\x1b(B\x1b)B\x1b[0m",  // character sets and style
    "\x1b[?1l\x1b>\x1b[?2004l", // what keys send
    "\x1b[4l\x1b[?7h\x1b[?25h", // insertion, wrapping, the cursor
    "\r\n",
);

/// What ended a session.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SessionEnd {
    Quit,
    Hangup,
}

/// The terminal's saved state. Dropping this restores it.
pub struct Terminal {
    modes: Option<Termios>,
    /// The file status flags of standard input and output, which the shell shares and QEMU makes
    /// non-blocking.
    flags: [Option<OFlags>; 2],
}

impl Terminal {
    pub fn save() -> Self {
        let flags = [fcntl_getfl(io::stdin()).ok(), fcntl_getfl(io::stdout()).ok()];
        Self { modes: tcgetattr(io::stdin()).ok(), flags }
    }

    /// Runs a program that uses the terminal itself. A termination signal is forwarded to it as
    /// SIGTERM.
    pub fn run_attached(self, program: &mut Command) -> io::Result<ExitStatus> {
        let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
        let mut child = program.spawn()?;
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            if signals.wait().any(|signal| signal != SIGCHLD) {
                kill_process(Pid::from_child(&child), Signal::TERM)?;
            }
        }
    }

    /// Copies between the terminal, in raw mode, and `serial` until the user quits or the machine
    /// hangs up.
    pub fn relay(self, mut serial: TcpStream) -> io::Result<SessionEnd> {
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
        let mut keyboard = serial.try_clone()?;
        if let Some(mut raw) = self.modes.clone() {
            raw.make_raw();
            tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        }
        let (ended, end) = mpsc::channel();
        let (quit, signalled) = (ended.clone(), ended.clone());
        thread::spawn(move || signals.forever().next().map(|_| signalled.send(SessionEnd::Quit)));
        thread::spawn(move || {
            let mut keys = io::stdin().lock().bytes().map_while(Result::ok);
            while let Some(key) = keys.next() {
                let _is_listening = match if key == ESCAPE { keys.next() } else { None } {
                    Some(b'x') => quit.send(SessionEnd::Quit).is_ok(),
                    second => keyboard.write_all(&[second.unwrap_or(key)]).is_ok(),
                };
            }
        });
        thread::spawn(move || {
            let (mut buffer, mut screen) = ([0; 4096], io::stdout());
            while let Ok(length @ 1..) = serial.read(&mut buffer)
                && screen.write_all(&buffer[..length]).and_then(|()| screen.flush()).is_ok()
            {
            }
            let has_hung_up = serial.peek(&mut buffer).unwrap_or(0) == 0;
            ended.send(if has_hung_up { SessionEnd::Hangup } else { SessionEnd::Quit })
        });
        Ok(end.recv().unwrap_or(SessionEnd::Hangup))
    }
}

impl Drop for Terminal {
    /// Errors are ignored: a terminal that has hung up needs no restoring.
    fn drop(&mut self) {
        let [input, output] = self.flags;
        if let Some(flags) = input {
            let _ = fcntl_setfl(io::stdin(), flags);
        }
        if let Some(flags) = output {
            let _ = fcntl_setfl(io::stdout(), flags);
        }
        if io::stdout().is_terminal() {
            let _ = io::stdout().write_all(RESTORE.as_bytes());
        }
        // Keys that were meant for a guest must not reach the shell.
        if let Some(modes) = &self.modes {
            let _ = tcsetattr(io::stdin(), OptionalActions::Flush, modes);
        }
    }
}
