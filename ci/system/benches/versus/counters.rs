//! Counts from outside the emulated machine, which are the same for any hypervisor: see counters.c.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process;
use std::time::Instant;

use hardtack_system_tests::{Qemu, checkout, folder, sh};

/// The counts of all CPUs since power-on.
pub struct Counters {
    pub time: Instant,
    pub instructions: f64,
    /// Each is the VMRUN that follows it.
    pub exits: f64,
}

fn socket() -> String {
    format!("hardtack-counters-{}", process::id())
}

impl Counters {
    /// Builds the plugin and adds it. One machine at a time can have it.
    pub fn add_to(qemu: Qemu) -> Qemu {
        let source = checkout().join("ci/system/benches/versus/counters.c");
        sh(&format!("cc -O2 -Wall -shared -fPIC -pthread '{}' -o counters.so", source.display()));
        qemu.set("-plugin", &format!("{}/counters.so,socket={}", folder().display(), socket()))
    }

    pub fn read() -> Self {
        let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(socket()).unwrap());
        let answer = io::read_to_string(stream.expect("QEMU is running")).unwrap();
        let (instructions, exits) = answer.split_once(' ').unwrap();
        let [instructions, exits] = [instructions, exits].map(|count| count.parse().unwrap());
        Self { time: Instant::now(), instructions, exits }
    }

    pub fn seconds_since(&self, earlier: &Self) -> f64 {
        (self.time - earlier.time).as_secs_f64()
    }
}
