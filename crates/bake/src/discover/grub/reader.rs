//! One pass over GRUB's commands, which notes its variables, its menu and what it loads.

use std::collections::HashMap;
use std::mem;

use super::super::volume::{Volume, Volumes};
use super::condition::{self, Branches, Outcome};
use super::devices::Devices;
use super::variables::{self, Variables, unknown, unknown_cause};
use super::{blscfg, syntax};
use crate::{Error, Result};

/// A script can include itself, so these limit the depth of nesting and the total bytes read.
const MAX_DEPTH: usize = 16;
const MAX_BYTES: usize = 8 << 20;

/// One line of the menu.
pub struct MenuItem {
    pub title: String,
    pub id: String,
    /// The file that defines it.
    pub source: String,
    pub body: Vec<String>,
    /// The unknown condition, if any, that decides whether it is in the menu.
    pub depends_on: Option<String>,
}

pub struct Reader<'a> {
    pub devices: Devices<'a>,
    pub variables: Variables,
    pub menu: Vec<MenuItem>,
    /// The arguments of the last `linux` and `initrd` commands, and the unset variables in the
    /// `linux` one.
    pub linux: Vec<String>,
    pub initrds: Vec<String>,
    pub missing: Vec<String>,
    /// The file that is being read.
    pub source: String,
    /// Whether a `boot` or `configfile` has ended the script.
    pub has_ended: bool,
    functions: HashMap<String, Vec<String>>,
    /// The unknown condition, if any, that decides whether the current command would run.
    depends_on: Option<String>,
    depth: usize,
    bytes: usize,
}

impl<'a> Reader<'a> {
    /// A reader for the GRUB that is installed in `folder` of `home`.
    pub fn new(volumes: &'a Volumes, home: &'a Volume, folder: &str, source: String) -> Self {
        let devices = Devices { volumes, home };
        let mut variables = Variables::default();
        let root = devices.name(home);
        let is_efi = volumes.readable.iter().any(|v| v.has("/EFI"));
        for name in ["prefix", "config_directory", "cmdpath", "fw_path"] {
            variables.set(name, &format!("({root}){folder}"));
        }
        variables.set("root", &root);
        variables.set("grub_platform", if is_efi { "efi" } else { "pc" });
        variables.set("grub_cpu", if is_efi { "x86_64" } else { "i386" });
        variables.set("menuentry_id_option", "--id");
        variables.set("?", &unknown("the result of a command"));
        Self {
            devices,
            variables,
            menu: Vec::new(),
            linux: Vec::new(),
            initrds: Vec::new(),
            missing: Vec::new(),
            source,
            has_ended: false,
            functions: HashMap::new(),
            depends_on: None,
            depth: 0,
            bytes: 0,
        }
    }

    /// The error for a boot whose `what` depends on `cause`, which is known only when GRUB runs.
    pub fn undecidable(&self, what: &str, cause: &str) -> Error {
        let cause =
            format!("cannot work out {what} {} boots: that depends on {cause}", self.source);
        self.devices.volumes.boot_error(&format!("has GRUB, and the builder {cause}"))
    }

    pub fn read_text(&mut self, text: &str) -> Result<()> {
        let unclosed = || self.undecidable("what", "a quote that is never closed");
        let commands = syntax::commands(text).ok_or_else(unclosed)?;
        self.bytes += text.len();
        self.read(&commands, self.depends_on.clone())
    }

    /// Reads an entry or a submenu.
    pub fn enter(&mut self, item: &MenuItem) -> Result<()> {
        // Ubuntu's cloud images first try to do without the initrd, and load it at the next boot if
        // that fails. A guest has only one way to boot.
        self.variables.set("initrdfail", "1");
        self.source = item.source.clone();
        self.has_ended = false;
        self.linux.clear();
        self.read(&item.body, None)
    }

    /// Reads `commands`. `cause` is the unknown condition, if any, that decides whether they run at
    /// all.
    fn read(&mut self, mut commands: &[String], cause: Option<String>) -> Result<()> {
        self.bytes += commands.iter().map(String::len).sum::<usize>();
        self.depth += 1;
        let outer = self.depends_on.clone();
        let mut status = Ok(true);
        let mut branches = Branches::new(cause.map_or(Ok(true), Err));
        while let Some(command) = commands.split_off_first().filter(|_| !self.has_ended) {
            let block = syntax::take_block(&mut commands);
            let (words, missing) = self.variables.expand(command);
            let words = Vec::from_iter(words.iter().map(String::as_str));
            self.bytes += words.iter().map(|word| word.len()).sum::<usize>();
            if self.depth > MAX_DEPTH || self.bytes > MAX_BYTES {
                return Err(self.undecidable("what", "more commands than it reads"));
            }
            if let ["for", name, ..] = words[..] {
                self.variables.set(name, &unknown("a loop"));
            }
            let is_reserved = words.first().is_some_and(|word| branches.step(word, &status));
            if !is_reserved && branches.runs() != Ok(false) {
                self.depends_on = branches.runs().err();
                status = self.evaluate(&words, block, missing)?;
            }
        }
        self.depends_on = outer;
        self.depth -= 1;
        Ok(())
    }

    /// Applies the effects of one command, and returns whether it succeeds.
    fn evaluate(
        &mut self,
        words: &[&str],
        block: Option<&[String]>,
        missing: Vec<String>,
    ) -> Result<Outcome> {
        let cause = words.iter().find_map(|word| unknown_cause(word)).map(String::from);
        let cause = cause.unwrap_or_else(|| format!("`{}`", words.join(" ")));
        match (words, block) {
            (["menuentry" | "submenu", arguments @ ..], Some(body)) => {
                self.add_item(arguments, body)
            }
            (["function", name], Some(body)) => {
                drop(self.functions.insert(name.to_string(), body.into()))
            }
            (["set", pair, ..] | [pair], _) if let Some((name, value)) = pair.split_once('=') => {
                self.assign(name, value);
            }
            (["unset", names @ ..], _) => names.iter().for_each(|name| self.assign(name, "")),
            (["[", terms @ .., "]"] | ["test", terms @ ..], _) => {
                let exists = |path: &str| self.devices.exists(&self.variables, path);
                return Ok(condition::test(terms, exists).ok_or(cause));
            }
            (["true"] | ["cpuid", "-l"], _) => {}
            (["false"], _) => return Ok(Ok(false)),
            (["linux" | "linux16" | "linuxefi", arguments @ ..], _) => {
                self.linux = self.loaded(arguments);
                self.initrds = Vec::new();
                self.missing = missing;
            }
            (["initrd" | "initrd16" | "initrdefi", paths @ ..], _) => {
                self.initrds = self.loaded(paths)
            }
            (["boot"], _) => self.has_ended = self.depends_on.is_none(),
            (["load_env", arguments @ ..], _) => self.load_environment(arguments)?,
            (["source" | ".", path, ..], _) => self.include(path, false)?,
            (["configfile", path], _) => self.include(path, true)?,
            (["blscfg" | "bls_import", ..], _) => self.add_bls_entries()?,
            ([verb, arguments @ ..], _) if verb.starts_with("search") => {
                return Ok(self.search(verb, arguments).then_some(true).ok_or(cause));
            }
            ([name, ..], _) if let Some(body) = self.functions.get(*name).cloned() => {
                // The body is read only to mark the variables that it may change as unknown.
                self.read(&body, Some(format!("the function {name}")))?;
                return Ok(Err(cause));
            }
            _ => {
                // Commands such as `probe`, `regexp` and `smbios` set a variable through these
                // options.
                if let (_, Some(name)) = syntax::options(words, &["--set", "-s", "read"], &[]) {
                    self.variables.set(name.rsplit(':').next().unwrap_or(name), &unknown(&cause));
                }
                return Ok(Err(cause));
            }
        }
        Ok(Ok(true))
    }

    /// Sets a variable. Under an unknown condition, a changed value becomes unknown.
    fn assign(&mut self, name: &str, value: &str) {
        let cause = self.depends_on.as_ref().filter(|_| self.variables.get(name) != value);
        self.variables.set(name, &cause.map_or_else(|| value.into(), |cause| unknown(cause)));
    }

    /// The arguments of a `linux` or `initrd`, which are unknown under an unknown condition.
    fn loaded(&self, arguments: &[&str]) -> Vec<String> {
        let known = || arguments.iter().map(|&argument| argument.into()).collect();
        self.depends_on.as_ref().map_or_else(known, |cause| vec![unknown(cause)])
    }

    fn add_item(&mut self, arguments: &[&str], body: &[String]) {
        let (plain, id) =
            syntax::options(arguments, &["--id"], &["--class", "--users", "--hotkey"]);
        let [title, id] = [plain.first().copied(), id].map(|text| text.unwrap_or_default().into());
        let source = self.source.clone();
        let depends_on = self.depends_on.clone();
        self.menu.push(MenuItem { title, id, source, body: body.into(), depends_on });
    }

    fn add_bls_entries(&mut self) -> Result<()> {
        let Devices { volumes, home } = self.devices;
        let folders = [self.variables.get("blsdir"), "/loader/entries", "/boot/loader/entries"];
        for volume in
            volumes.starting_at(self.devices.split(&self.variables, "/").0.unwrap_or(home))
        {
            for folder in folders.iter().filter(|folder| !folder.is_empty()) {
                let items = blscfg::entries(volume, folder)?;
                if !items.is_empty() {
                    self.bytes +=
                        items.iter().flat_map(|i| &i.body).map(String::len).sum::<usize>();
                    let with_condition =
                        |item| MenuItem { depends_on: self.depends_on.clone(), ..item };
                    self.menu.extend(items.into_iter().map(with_condition));
                    return Ok(());
                }
            }
        }
        match volumes.unreadable.is_empty() {
            true => Ok(()),
            false => Err(self.undecidable("which entry", "/loader/entries")),
        }
    }

    /// Reads another file. With `is_new_menu`, as for `configfile`, GRUB does not return from it.
    fn include(&mut self, path: &str, is_new_menu: bool) -> Result<()> {
        if self.devices.exists(&self.variables, path).is_none() {
            let (_, file) = self.devices.split(&self.variables, path);
            return Err(self.undecidable("what", unknown_cause(file).unwrap_or(file)));
        }
        let Some((volume, path)) = self.devices.find(&self.variables, path) else { return Ok(()) };
        let (folder, _) = path.rsplit_once('/').unwrap_or_default();
        let outer_folder = self.variables.get("config_directory").to_owned();
        let outer_source = mem::replace(&mut self.source, volume.locate(&path));
        self.variables.set("config_directory", &format!("({}){folder}", self.devices.name(volume)));
        let ends = is_new_menu && self.depends_on.is_none();
        if ends {
            self.menu.clear();
            self.variables.set("default", "");
        }
        self.read_text(&volume.text(&path)?.unwrap_or_default())?;
        self.has_ended |= ends;
        if !self.has_ended {
            self.variables.set("config_directory", &outer_folder);
            self.source = outer_source;
        }
        Ok(())
    }

    fn load_environment(&mut self, arguments: &[&str]) -> Result<()> {
        let (only, file) = syntax::options(arguments, &["-f", "--file"], &[]);
        let path = file.map_or(format!("{}/grubenv", self.variables.get("prefix")), String::from);
        let Some((volume, path)) = self.devices.find(&self.variables, &path) else { return Ok(()) };
        let text = volume.text(&path)?.unwrap_or_default();
        self.bytes += text.len();
        let is_wanted = |(name, _): &(String, String)| only.is_empty() || only.contains(&&**name);
        for (name, value) in variables::environment_block(&text).into_iter().filter(is_wanted) {
            self.assign(&name, &value);
            if name == "next_entry" && !value.is_empty() {
                self.devices.volumes.disk.warn(
                    &format!(
                        "has {value:?} as GRUB's entry for one boot, and a guest takes it at each"
                    ),
                    "if that is not meant, unset `next_entry` with grub-editenv",
                );
            }
        }
        Ok(())
    }

    /// The `search` command: sets a variable to the volume that has a UUID, a label or a file.
    /// Returns whether one was found.
    fn search(&mut self, verb: &str, arguments: &[&str]) -> bool {
        // A `--set` with no name after it means `root`, so what follows it may be the key.
        let (bare, others): (Vec<_>, Vec<_>) =
            arguments.iter().partition(|&&a| a == "--set" || a == "-s");
        let (plain, named) = syntax::options(&others, &["--set"], &["--hint", "-h"]);
        let (variable, key) = match plain[..] {
            [key, variable, ..] if verb != "search" => (Some(variable), key),
            [variable, key] if !bare.is_empty() => (Some(variable), key),
            [key, ..] => (named.or(bare.first().map(|_| "root")), key),
            [] => return false,
        };
        let found = self.devices.search(key);
        if let Some(variable) = variable {
            let value = found.clone().unwrap_or_else(|| unknown(&format!("the search for {key}")));
            self.assign(variable, &value);
        }
        found.is_some()
    }
}
