//! Writes an appliance file and bakes it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use hardtack_bake::source::Recipe;

use crate::{Bochs, Machine, Qemu, checkout, folder, hardtack, pack_programs, sh};

/// The default recipe for a guest.
pub const BUSYBOX: &str = "images/guests/busybox.toml";

/// The folder of a recipe's products. `recipe` is relative to the checkout.
#[track_caller]
pub fn products(recipe: &str) -> PathBuf {
    let products = Recipe::load(&checkout().join(recipe)).unwrap().products();
    products.unwrap_or_else(|| panic!("{recipe} has not been fetched: run ci/setup"))
}

/// Keys, and their values in TOML.
type Table = BTreeMap<&'static str, String>;

/// A builder for an appliance file. Methods that set a guest's keys act on the guest added last,
/// and paths are relative to the test's [`folder`].
#[derive(Default)]
#[must_use]
pub struct Appliance {
    host: Table,
    /// The other tables, in TOML.
    tables: String,
    guests: Vec<(&'static str, Table)>,
}

impl Appliance {
    /// An appliance of one BusyBox guest.
    pub fn with_guest(name: &'static str) -> Self {
        Self::default().and_guest(name)
    }

    /// Adds a BusyBox guest, whose kernel is `quiet` as console output is slow in an emulator.
    pub fn and_guest(mut self, name: &'static str) -> Self {
        self.guests.push((name, Table::new()));
        self.recipe(BUSYBOX).options("quiet").set("memory", "'256M'")
    }

    /// Adds a guest that is the container `image`.
    pub fn and_container(mut self, name: &'static str, image: &str) -> Self {
        self.guests.push((name, Table::new()));
        self.set("container", &format!("'{image}'")).set("memory", "'128M'")
    }

    /// Sets a key of the guest to a value in TOML.
    pub fn set(mut self, key: &'static str, value: &str) -> Self {
        self.guests.last_mut().unwrap().1.insert(key, value.into());
        self
    }

    /// Removes a key of the guest.
    pub fn unset(mut self, key: &str) -> Self {
        self.guests.last_mut().unwrap().1.remove(key);
        self
    }

    /// Sets a key of `[host]` to a value in TOML.
    pub fn set_host(mut self, key: &'static str, value: &str) -> Self {
        self.host.insert(key, value.into());
        self
    }

    /// Declares a network with these lines of TOML.
    pub fn network(mut self, name: &str, keys: &str) -> Self {
        writeln!(self.tables, "[networks.{name}]\n{keys}").unwrap();
        self
    }

    /// Lists a machine with these lines of TOML.
    pub fn machine(mut self, id: &str, keys: &str) -> Self {
        writeln!(self.tables, "[machines.'{id}']\n{keys}").unwrap();
        self
    }

    /// Adds `[update]` with these lines of TOML.
    pub fn update(mut self, keys: &str) -> Self {
        writeln!(self.tables, "[update]\n{keys}").unwrap();
        self
    }

    /// Takes the guest from a recipe, relative to the checkout.
    pub fn recipe(self, recipe: &str) -> Self {
        self.set("source", &format!("'{}'", checkout().join(recipe).display()))
    }

    /// Makes the guest ci/system/guests/tiny.s, as a kernel of `kind`: "multiboot" or "pvh".
    pub fn tiny(self, kind: &str, cmdline: &str) -> Self {
        self.assembled("tiny.s", kind).set("cmdline", &format!("'{cmdline}'"))
    }

    /// Makes the guest a 32-bit kernel of ci/system/guests, assembled with the symbol `kind`.
    pub fn assembled(self, source: &str, kind: &str) -> Self {
        let source = checkout().join("ci/system/guests").join(source);
        sh(&format!(
            "as --32 --defsym {kind}=1 '{}' -o {kind}.o
            ld -m elf_i386 -n -Ttext-segment 0x200000 --no-warn-rwx-segments {kind}.o -o {kind}.elf
            echo 'a module' >module",
            source.display()
        ));
        self.set("kernel", &format!("'{kind}.elf'"))
            .set("initrd", "'module'")
            .set("memory", "'16M'")
            .unset("source")
    }

    /// Gives the guest's kernel options besides its console.
    pub fn options(self, options: &str) -> Self {
        self.set("cmdline", &format!("'console=ttyS0 {options}'"))
    }

    /// Puts a program of this machine in the guest's `/bin`.
    pub fn program(self, program: &str) -> Self {
        let archive = pack_programs(&[program]);
        self.set("initrd", &format!("['source:initrd', '{}']", archive.display()))
    }

    /// Runs `hardtack build`, and returns the image's path.
    #[track_caller]
    pub fn bake(&self) -> PathBuf {
        self.bake_with(&[])
    }

    /// The same, with more `options`.
    #[track_caller]
    pub fn bake_with(&self, options: &[&str]) -> PathBuf {
        let mut text = self.tables.clone();
        let guests = self.guests.iter().map(|(name, table)| (format!("guests.{name}"), table));
        for (header, table) in [("host".into(), &self.host)].into_iter().chain(guests) {
            writeln!(text, "[{header}]").unwrap();
            table.iter().for_each(|(key, value)| writeln!(text, "{key} = {value}").unwrap());
        }
        let (file, image) = (folder().join("appliance.toml"), folder().join("appliance.img"));
        fs::write(&file, text).unwrap();
        hardtack(
            &[&["build", file.to_str().unwrap(), "-o", image.to_str().unwrap()], options].concat(),
        );
        image
    }

    /// Bakes, and prepares a machine that has a CPU for each guest and one to spare.
    #[track_caller]
    pub fn qemu(&self) -> Qemu {
        let names: Vec<_> = self.guests.iter().map(|(name, _)| *name).collect();
        Qemu::new(&names).file("-kernel", &self.bake())
    }

    /// Bakes, and prepares a machine with VT-x.
    #[track_caller]
    pub fn bochs(&self) -> Bochs {
        Bochs::new(&self.bake(), &Vec::from_iter(self.guests.iter().map(|(name, _)| *name)))
    }

    /// Bakes and boots.
    #[track_caller]
    pub fn boot(&self) -> Machine {
        self.qemu().boot()
    }
}
