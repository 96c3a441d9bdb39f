//! What the builder tells the init, in a file of the initramfs.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};

/// The file's name.
pub const FILE: &str = "container";
/// The line by which the init tells the host that the readiness probe has passed.
pub const READY: &str = "init: the container is ready";
/// What precedes `NAME=VALUE` in an SMBIOS string by which the host sets a variable.
pub const VARIABLE: &str = "hardtack.env:";
/// Linux's `MAX_ARG_STRLEN`: the room for one argument or variable, with its final zero.
pub const MAX_TEXT: usize = 128 << 10;

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Config {
    pub hostname: String,
    /// The block device of the image's EROFS file system.
    pub root: String,
    /// Parents before their children.
    pub volumes: Vec<Volume>,
    pub nics: usize,
    /// Those of the files in `/etc` that the init would write, and that the appliance gives itself.
    pub own_files: Vec<String>,
    pub process: Process,
    /// The host has variables for it: secrets, or this machine's own.
    pub has_host_variables: bool,
    pub stop_signal: u32,
    /// How long the process has after its stop signal, before it is killed.
    pub stop_timeout: Duration,
    pub probe: Option<Probe>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Process {
    pub command: Vec<String>,
    /// Each is `NAME=VALUE`.
    pub env: Vec<String>,
    pub workdir: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Volume {
    pub path: String,
    pub device: String,
    /// For messages.
    pub partition: String,
    /// The most of the partition to format.
    pub size: Option<u64>,
    pub read_only: bool,
}

/// What tells that the container is ready.
#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub enum Probe {
    /// Something listens on this TCP port, for other machines too.
    Port(u16),
    /// This command succeeds within this time.
    Command(Vec<String>, Duration),
}

impl Config {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("a vector takes any length")
    }
}

impl Process {
    /// Sets the variables that the host has put in the SMBIOS `tables`. Fails if one is not UTF-8.
    pub fn take_variables(&mut self, tables: &[u8]) -> Result<(), core::str::Utf8Error> {
        let strings = tables.split(|&byte| byte == 0);
        for variable in strings.filter_map(|string| string.strip_prefix(VARIABLE.as_bytes())) {
            let variable = str::from_utf8(variable)?;
            self.env.retain(|old| old.split('=').next() != variable.split('=').next());
            self.env.push(variable.into());
        }
        Ok(())
    }

    /// Where the program `name` may be, in the order in which a shell would look.
    pub fn candidates(&self, name: &str) -> Vec<String> {
        let path = self.env.iter().find_map(|variable| variable.strip_prefix("PATH="));
        let folders = if name.contains('/') { "" } else { path.unwrap_or_default() };
        let join = |folder: &str| match (name.starts_with('/'), folder.starts_with('/')) {
            (true, _) => name.into(),
            (_, true) => [folder, name].join("/"),
            _ => [&self.workdir, folder, name].join("/"),
        };
        folders.split(':').map(join).collect()
    }
}
