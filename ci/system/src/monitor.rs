//! A client for QEMU's human monitor, which shows the state of the emulated CPUs.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

const PROMPT: &[u8] = b"(qemu) ";
const READ_TIMEOUT: Duration = Duration::from_mins(1);

pub struct Monitor(UnixStream);

impl Monitor {
    pub fn connect(socket: &Path) -> io::Result<Self> {
        let mut this = Self(UnixStream::connect(socket)?);
        this.0.set_read_timeout(Some(READ_TIMEOUT))?;
        this.reply()?;
        Ok(this)
    }

    /// Whether each CPU is in HLT at this moment.
    pub fn halted(&mut self) -> io::Result<Vec<bool>> {
        let registers = self.run("info registers -a")?;
        let flags = registers.split(" HLT=").skip(1);
        let halted: Vec<_> = flags.map(|flag| flag.starts_with('1')).collect();
        if halted.is_empty() { Err(io::Error::other(registers)) } else { Ok(halted) }
    }

    pub fn run(&mut self, command: &str) -> io::Result<String> {
        writeln!(self.0, "{command}")?;
        self.reply()
    }

    fn reply(&mut self) -> io::Result<String> {
        let (mut reply, mut buffer) = (Vec::new(), [0; 4096]);
        while !reply.ends_with(PROMPT) {
            match self.0.read(&mut buffer)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                length => reply.extend(&buffer[..length]),
            }
        }
        Ok(String::from_utf8_lossy(&reply).into())
    }
}
