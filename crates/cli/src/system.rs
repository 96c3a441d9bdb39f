//! This machine, as Linux shows it in `/proc`, `/sys` and `/dev`.

use std::fs::{self, File};
use std::path::PathBuf;
use std::{env, iter};

use clap::Args;

#[derive(Args, Clone)]
pub struct System {
    /// Read the machine's description from a copy in this folder
    #[arg(long, hide = true, default_value = "/", env = "HARDTACK_SYSTEM_ROOT")]
    root: PathBuf,
}

impl System {
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    /// Reads a file, and trims the whitespace around its text.
    pub fn read(&self, path: &str) -> Option<String> {
        Some(fs::read_to_string(self.path(path)).ok()?.trim().into())
    }

    /// The names in a folder, in order.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let mut names = Vec::from_iter(entries.filter_map(|e| e.file_name().into_string().ok()));
        names.sort();
        names
    }

    /// The first value of `key` in a file of lines such as `key : value` or `KEY=value`.
    pub fn field(&self, path: &str, key: &str) -> Option<String> {
        let text = self.read(path)?;
        let mut fields = text.lines().filter_map(|line| line.split_once([':', '=']));
        fields.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().into())
    }

    /// The virtualization extension that KVM offers its guests, as the key `backends` names it, or
    /// why there is none.
    pub fn nested_kvm(&self) -> Result<&'static str, String> {
        let device = File::options().read(true).write(true).open(self.path("dev/kvm"));
        device.map_err(|error| format!("cannot open /dev/kvm: {error}"))?;
        for (module, backend) in [("kvm_amd", "amd-v"), ("kvm_intel", "vt-x")] {
            match self.read(&format!("sys/module/{module}/parameters/nested")).as_deref() {
                Some("1" | "Y") => return Ok(backend),
                Some(_) => return Err(format!("{module} was loaded without nested=1")),
                None => {}
            }
        }
        Err("neither kvm_amd nor kvm_intel is loaded".into())
    }
}

/// Finds a program in `PATH` or `/usr/sbin`, which Debian keeps out of an ordinary user's `PATH`.
pub fn program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(iter::once("/usr/sbin".into()));
    folders.map(|folder| folder.join(name)).find(|program| program.is_file())
}
