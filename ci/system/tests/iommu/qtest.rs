//! A client for QEMU's test protocol, by which a test drives the machine's devices behind the host's
//! back.

use std::io::{BufRead, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;
use std::{process, thread};

use hardtack_system_tests::Qemu;

const ECAM: u64 = 0xb000_0000;

pub struct Qtest(BufReader<UnixStream>);

fn socket_name() -> String {
    format!("hardtack-qtest-{}-{:?}", process::id(), thread::current().id())
}

impl Qtest {
    /// Lets this thread connect to the machine.
    pub fn add_to(qemu: Qemu) -> Qemu {
        let socket = format!("socket,id=qtest,path={},abstract=on", socket_name());
        qemu.also("-chardev", &format!("{socket},server=on,wait=off"))
            .also("-object", "qtest,id=qtest-server,chardev=qtest,log=none")
    }

    pub fn connect() -> Self {
        let address = SocketAddr::from_abstract_name(socket_name()).unwrap();
        let stream = UnixStream::connect_addr(&address).unwrap();
        stream.set_read_timeout(Some(Duration::from_mins(1))).unwrap();
        Self(BufReader::new(stream))
    }

    fn run(&mut self, command: &str) -> String {
        writeln!(self.0.get_mut(), "{command}").unwrap();
        let mut reply = String::new();
        self.0.read_line(&mut reply).unwrap();
        let value = reply.strip_prefix("OK").unwrap_or_else(|| panic!("{command}: {reply}"));
        value.trim().trim_start_matches("0x").into()
    }

    pub fn read(&mut self, at: u64) -> u32 {
        u32::from_str_radix(&self.run(&format!("readl {at:#x}")), 16).unwrap()
    }

    pub fn write(&mut self, at: u64, value: u64) {
        self.run(&format!("writel {at:#x} {value:#x}"));
    }

    /// Whether the RAM at `at` holds `text`.
    pub fn holds(&mut self, at: u64, text: &str) -> bool {
        let hex = String::from_iter(text.bytes().map(|byte| format!("{byte:02x}")));
        self.run(&format!("read {at:#x} {}", text.len())) == hex
    }

    /// The address of a register in the configuration space of `slot` on bus 0.
    pub fn config(slot: u64, offset: u64) -> u64 {
        ECAM | slot << 15 | offset
    }

    /// The address of the registers of the device in `slot`.
    pub fn bar(&mut self, slot: u64) -> u64 {
        (self.read(Self::config(slot, 0x10)) & !0xf).into()
    }
}
