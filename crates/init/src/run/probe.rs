//! The readiness probe.

use core::time::Duration;

use linux_raw_sys::general::SIGKILL;

use super::process::{self, Console};
use super::sys;
use crate::config::{Probe, Process};

const PORT_INTERVAL: Duration = Duration::from_millis(100);
const COMMAND_INTERVAL: Duration = Duration::from_secs(1);
/// Linux lists the sockets that listen first.
const SOCKET_TABLE_LIMIT: usize = 1 << 16;

pub struct Prober<'a> {
    probe: &'a Probe,
    /// The command, while it runs.
    running: Option<i32>,
    has_succeeded: bool,
    /// When [`Self::poll`] has something to do.
    pub due: Duration,
}

impl<'a> Prober<'a> {
    pub fn new(probe: &'a Probe) -> Self {
        Self { probe, running: None, has_succeeded: false, due: Duration::ZERO }
    }

    /// Takes the wait status of any child.
    pub fn reaped(&mut self, id: i32, status: u32) {
        if self.running.take_if(|running| *running == id).is_some() {
            self.has_succeeded = status == 0;
            self.due = sys::now() + COMMAND_INTERVAL;
        }
    }

    /// Returns whether the container is ready.
    pub fn poll(&mut self, process: &Process) -> bool {
        let now = sys::now();
        match (self.probe, self.running) {
            _ if self.has_succeeded || now < self.due => {}
            (&Probe::Port(port), _) => {
                let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter();
                let mut tables =
                    tables.filter_map(|path| sys::read_file(path, SOCKET_TABLE_LIMIT).ok());
                self.has_succeeded = tables.any(|table| listens(&table, port));
                self.due = now + PORT_INTERVAL;
            }
            (Probe::Command(command, timeout), None) => {
                self.running = process::spawn(process, command, Console::None).ok();
                self.due = now + *timeout;
            }
            (Probe::Command(..), Some(id)) => {
                sys::kill(-id, SIGKILL);
                self.due = now + COMMAND_INTERVAL;
            }
        }
        self.has_succeeded
    }
}

/// Whether a table of sockets has one that listens on `port`, and not just on loopback, as a
/// database's does while it sets itself up.
fn listens(table: &[u8], port: u16) -> bool {
    const LISTEN: &str = "0A";
    const IPV6_LOOPBACK: &str = "00000000000000000000000001000000";
    str::from_utf8(table).unwrap_or_default().lines().any(|line| {
        let mut fields = line.split([' ', ':']).filter(|field| !field.is_empty()).skip(1);
        let [address, local_port, _, _, state] =
            [(); 5].map(|()| fields.next().unwrap_or_default());
        // An address's words are little-endian.
        let is_ipv4 = address.len() == 8 || address.starts_with("0000000000000000FFFF0000");
        let is_loopback = address == IPV6_LOOPBACK || is_ipv4 && address.ends_with("7F");
        state == LISTEN && u16::from_str_radix(local_port, 16) == Ok(port) && !is_loopback
    })
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn only_a_listener_that_others_can_reach_counts() {
        let table = b"  sl  local_address rem_address   st\n   0: 00000000:1538 00000000:0000 0A\n\
            1: 0100007F:0050 00000000:0000 0A\n   2: 0200000A:0051 0100000A:1234 01\n\
            3: 00000000000000000000000000000000:0052 00000000000000000000000000000000:0000 0A\n";
        assert_eq!([5432, 80, 81, 82].map(|port| listens(table, port)), [true, false, false, true]);

        let own = TcpListener::bind("127.0.0.1:0").unwrap();
        let real = sys::read_file("/proc/net/tcp", SOCKET_TABLE_LIMIT).unwrap();
        let as_if_open = String::from_utf8_lossy(&real).replace("0100007F:", "00000000:");
        let port = own.local_addr().unwrap().port();
        assert_eq!([listens(&real, port), listens(as_if_open.as_bytes(), port)], [false, true]);
    }
}
