//! Starting processes, and ending them all.

use alloc::format;
use alloc::string::String;

use hardtack_manifest::layout::exit;
use linux_raw_sys::errno::{EACCES, ENOENT, ENOTDIR};
use linux_raw_sys::general::{O_RDWR, SIGKILL};

use super::sys::{self, Errno, File, Result, say};
use crate::config::Process;

/// As containerd's.
const OPEN_FILES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Console {
    /// It is the init's controlling terminal, and the process is in its foreground.
    Owned,
    /// The process may write to it.
    Shared,
    None,
}

/// Runs `command` with the user, folder and environment of `process`, in a process group of its
/// own. A failure to run it is the exit status 126 or 127, as in a shell.
pub fn spawn(process: &Process, command: &[String], console: Console) -> Result<i32> {
    let id = sys::fork()?;
    if id != 0 {
        return Ok(id);
    }
    let (status, why) = match prepare(process, console) {
        Ok(()) => execute(process, command),
        Err(why) => (126, why),
    };
    say!("{why}");
    sys::exit(status)
}

fn prepare(process: &Process, console: Console) -> Result {
    if console == Console::Owned {
        sys::enter_foreground();
    } else {
        sys::start_session();
    }
    sys::set_signal_mask(0);
    if console == Console::None {
        sys::redirect(&File::open("/dev/null", O_RDWR)?);
    }
    sys::raise_file_limit(OPEN_FILES);
    sys::make_folder(&process.workdir, 0o755);
    sys::change_folder(&process.workdir)?;
    sys::set_user(process.uid, process.gid, &process.groups)
}

fn execute(process: &Process, command: &[String]) -> (u32, String) {
    let (name, mut failure) = (&command[0], Errno(ENOENT));
    for path in process.candidates(name) {
        match sys::execute(&path, command, &process.env) {
            Errno(ENOENT | ENOTDIR) => {}
            Errno(EACCES) => failure = Errno(EACCES),
            other => return (126, format!("cannot run {path}: {other}")),
        }
    }
    (if failure == Errno(ENOENT) { 127 } else { 126 }, format!("cannot run {name}: {failure}"))
}

/// A wait status, as the host is told it.
pub fn report(status: u32) -> u16 {
    match status.to_le_bytes() {
        [0, code, ..] => exit::STATUS | u16::from(code),
        [signal, ..] => exit::SIGNAL | u16::from(signal & 0x7f),
    }
}

/// Kills every other process, and waits for them.
pub fn kill_all() {
    sys::kill(-1, SIGKILL);
    while sys::reap(-1, true).is_some() {}
}
