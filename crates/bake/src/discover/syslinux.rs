//! The label that Syslinux starts when nobody presses a key (`syslinux.cfg(5)`, and `menu.txt`).

use super::volume::{Volume, Volumes};
use super::{Entry, Location, keys_and_values};
use crate::{Result, cmdline};

const FILES: [&str; 7] = [
    "extlinux.conf",
    "extlinux/extlinux.conf",
    "syslinux.cfg",
    "syslinux/syslinux.cfg",
    "isolinux/isolinux.cfg",
    "isolinux.cfg",
    "EFI/BOOT/syslinux.cfg",
];
/// Limits on the files that are read, and on the jumps from one label to another.
const MAX_FILES: usize = 256;
const MAX_JUMPS: usize = 16;

#[derive(Clone, Default)]
struct Label {
    name: String,
    /// The directive that says what the label starts, such as `KERNEL`, and its argument.
    starts: Option<(String, String)>,
    append: Option<String>,
    initrd: Option<String>,
}

#[derive(Default)]
struct Config {
    labels: Vec<Label>,
    append: Option<String>,
    default: Option<String>,
    /// The label with `MENU DEFAULT`, outside any submenu.
    menu_default: Option<String>,
    on_timeout: Option<String>,
    has_ui: bool,
    has_prompt: bool,
    has_timeout: bool,
    submenus: usize,
    files: usize,
}

pub fn default_entry(volumes: &Volumes) -> Result<Option<Entry<'_>>> {
    for (volume, boot) in volumes.boot_folders() {
        for path in FILES.map(|name| format!("{boot}/{name}")) {
            let (folder, _) = path.rsplit_once('/').unwrap_or_default();
            if let Some(entry) = follow(volumes, volume, folder.into(), path.clone())? {
                return Ok(Some(entry));
            }
        }
    }
    Ok(None)
}

fn resolve(folder: &str, path: &str) -> String {
    if path.starts_with('/') { path.into() } else { format!("{folder}/{path}") }
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).unwrap_or((text, ""))
}

/// Follows the configuration at `path` to a kernel, through any modules that only choose a label.
fn follow<'a>(
    volumes: &Volumes,
    volume: &'a Volume,
    mut folder: String,
    mut path: String,
) -> Result<Option<Entry<'a>>> {
    let mut config = Config::default();
    config.read(volume, &folder, &path)?;
    let Some(mut typed) = config.first_command() else { return Ok(None) };
    for _ in 0..MAX_JUMPS {
        let (name, more) = first_word(&typed);
        let label = config.label(name);
        let (how, file) = label.starts.clone().unwrap_or(("kernel".into(), name.into()));
        let append = label.append.as_ref().or(config.append.as_ref()).filter(|a| *a != "-");
        let (file, arguments) = first_word(&file);
        let options = format!("{arguments} {} {more}", append.map_or("", String::as_str));
        let mut words = options.split_whitespace();
        let next = match (how.as_str(), file.rsplit('/').next().unwrap_or_default()) {
            ("config", _) => {
                path = resolve(&folder, file);
                folder = first_word(options.trim())
                    .0
                    .strip_prefix('/')
                    .map_or(folder, |to| format!("/{to}"));
                config = Config::default();
                config.read(volume, &folder, &path)?;
                config.first_command()
            }
            (_, "menu.c32" | "vesamenu.c32") => config.menu_choice(),
            // `ifcpu64` names the label for 64-bit CPUs first. `whichsys` names one for each kind
            // of medium.
            (_, "ifcpu64.c32") => words.next().map(String::from),
            (_, "whichsys.c32") => {
                words.skip_while(|w| !["-sys-", "-iso-"].contains(w)).nth(1).map(String::from)
            }
            ("linux" | "kernel", name) if !name.ends_with(".c32") => {
                let location = |path: &str| Location::new(volume, &folder, path);
                // The last `initrd=` wins, and an `INITRD` directive overrides those in `APPEND`.
                let listed = words.filter_map(|word| word.strip_prefix("initrd=")).next_back();
                let initrds =
                    label.initrd.as_deref().or(listed).into_iter().flat_map(|l| l.split(','));
                return Ok(Some(Entry {
                    name: Some(Entry::name(Some(&label.name), &volume.locate(&path))),
                    initrds: initrds.map(|path| location(path.trim())).collect(),
                    options: cmdline::without(&options, "initrd"),
                    ..Entry::of(location(file))
                }));
            }
            _ => None,
        };
        match next {
            Some(next) => typed = next,
            None => break,
        }
    }
    let menu = volume.locate(&path);
    Err(volumes.boot_error(&format!(
        "starts \"{typed}\" of {menu}, which the builder cannot follow to a kernel"
    )))
}

impl Config {
    fn read(&mut self, volume: &Volume, folder: &str, path: &str) -> Result<()> {
        self.files += 1;
        let text = if self.files <= MAX_FILES { volume.text(path)? } else { None };
        let mut is_help = false;
        for (key, value) in keys_and_values(text.as_deref().unwrap_or_default()) {
            let (key, value) = match key.eq_ignore_ascii_case("menu") {
                true => (format!("menu {}", first_word(value).0), first_word(value).1.trim()),
                false => (key.into(), value),
            };
            let key = key.to_lowercase();
            let owned = Some(value.to_owned());
            match (key.as_str(), self.labels.last_mut()) {
                ("text" | "endtext", _) => is_help = key == "text",
                _ if is_help => {}
                ("include" | "menu include", _) => {
                    self.read(volume, folder, &resolve(folder, first_word(value).0))?
                }
                ("default", _) => self.default = owned,
                ("ontimeout", _) => self.on_timeout = owned,
                ("ui", _) => self.has_ui = true,
                ("prompt", _) => self.has_prompt = value != "0",
                ("timeout", _) => self.has_timeout = value != "0",
                ("menu begin", _) => self.submenus += 1,
                ("menu end", _) => self.submenus = self.submenus.saturating_sub(1),
                ("menu default", Some(label)) if self.submenus == 0 => {
                    self.menu_default = Some(label.name.clone())
                }
                ("label", _) => {
                    self.labels.push(Label { name: first_word(value).0.into(), ..Label::default() })
                }
                ("append", None) => self.append = owned,
                ("append", Some(label)) => label.append = owned,
                ("initrd", Some(label)) => label.initrd = owned,
                (
                    "linux" | "kernel" | "com32" | "config" | "localboot" | "boot" | "bss" | "pxe"
                    | "fdimage",
                    Some(label),
                ) => {
                    label.starts = Some((key.clone(), value.into()));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The label called `name`. If there is none, the name is that of a kernel or module.
    fn label(&self, name: &str) -> Label {
        let found = self.labels.iter().find(|label| label.name == name).cloned();
        found.unwrap_or_else(|| Label { name: name.into(), ..Label::default() })
    }

    /// The command that Syslinux runs by itself, as if it were typed at the prompt.
    fn first_command(&self) -> Option<String> {
        match &self.default {
            Some(default) if !self.has_ui => {
                let on_timeout =
                    self.on_timeout.as_ref().filter(|_| self.has_prompt && self.has_timeout);
                Some(on_timeout.unwrap_or(default).clone())
            }
            _ => self.menu_choice(),
        }
    }

    fn menu_choice(&self) -> Option<String> {
        let is_label = |name: &&String| self.labels.iter().any(|label| label.name == **name);
        let is_menu =
            |label: &Label| label.starts.as_ref().is_none_or(|s| s.1.ends_with("menu.c32"));
        let first = self.labels.iter().find(|label| !is_menu(label)).map(|label| &label.name);
        let default = self
            .default
            .as_ref()
            .filter(is_label)
            .filter(|name| self.has_ui && !is_menu(&self.label(name)));
        let on_timeout = self.on_timeout.as_ref().filter(|_| self.has_timeout);
        on_timeout.or(default).or(self.menu_default.as_ref()).or(first).cloned()
    }
}
