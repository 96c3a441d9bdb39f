//! Joins this terminal to a machine's serial port.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc;
use std::thread;

use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};

/// Ctrl-A, which with `x` quits as in QEMU, and typed twice is itself.
const ESCAPE: u8 = 1;

/// What ended a session.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Quit,
    Hangup,
}

/// Copies both ways, with the terminal raw, until the user quits or the machine hangs up.
pub fn relay(mut serial: TcpStream) -> io::Result<End> {
    let mut keyboard = serial.try_clone()?;
    let cooked = tcgetattr(io::stdin()).ok();
    if let Some(mut raw) = cooked.clone() {
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
    }
    let (ended, end) = mpsc::channel();
    let quit = ended.clone();
    thread::spawn(move || {
        let mut keys = io::stdin().lock().bytes().map_while(Result::ok);
        while let Some(key) = keys.next() {
            let _is_listening = match if key == ESCAPE { keys.next() } else { None } {
                Some(b'x') => quit.send(End::Quit).is_ok(),
                second => keyboard.write_all(&[second.unwrap_or(key)]).is_ok(),
            };
        }
    });
    thread::spawn(move || {
        let (mut buffer, mut screen) = ([0; 4096], io::stdout());
        while let Ok(length @ 1..) = serial.read(&mut buffer)
            && screen.write_all(&buffer[..length]).and_then(|()| screen.flush()).is_ok()
        {}
        ended.send(if serial.peek(&mut buffer).unwrap_or(0) == 0 { End::Hangup } else { End::Quit })
    });
    let end = end.recv().unwrap_or(End::Hangup);
    cooked.map(|cooked| tcsetattr(io::stdin(), OptionalActions::Now, &cooked)).transpose()?;
    Ok(end)
}
