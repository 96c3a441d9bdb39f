//! Boot loaders' menus, read only as far as their first Linux entry.

use std::collections::HashMap;

pub type Variables = HashMap<String, String>;

#[derive(Debug, Default, PartialEq)]
pub struct Entry {
    pub kernel: String,
    pub initrds: Vec<String>,
    pub options: String,
}

impl Entry {
    fn if_any(self) -> Option<Self> {
        (!self.kernel.is_empty()).then_some(self)
    }
}

/// Each line's first word, and the rest.
fn commands(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().map(str::trim).map(|line| {
        let (verb, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        (verb, rest.trim())
    })
}

/// Splits `text` as GRUB does: quotes go, and a variable that is not set is empty.
fn words(text: &str, variables: &Variables) -> Vec<String> {
    let (mut plain, mut quote, mut chars) = (String::new(), None, text.chars().peekable());
    while let Some(c) = chars.next() {
        match (c, quote) {
            _ if quote == Some(c) => quote = None,
            (_, Some('\'')) => plain.push(c),
            ('"' | '\'', None) => quote = Some(c),
            ('\\', _) => plain.extend(chars.next()),
            (';', None) => break,
            ('#', None) if plain.ends_with(char::is_whitespace) => break,
            ('$', _) => {
                let braced = chars.next_if_eq(&'{').is_some();
                let letter = || chars.next_if(|&c| c.is_alphanumeric() || c == '_');
                let name = String::from_iter(std::iter::from_fn(letter));
                chars.next_if(|&c| braced && c == '}');
                plain.push_str(variables.get(&name).map_or("", String::as_str));
            }
            // It stays within its word until the split below.
            (' ', Some(_)) => plain.push('\0'),
            _ => plain.push(c),
        }
    }
    plain.split_whitespace().map(|word| word.replace('\0', " ")).collect()
}

/// Linux takes an option with a space in it in quotes.
fn options(words: &[String]) -> String {
    let quote =
        |word: &String| if word.contains(' ') { format!("\"{word}\"") } else { word.clone() };
    Vec::from_iter(words.iter().map(quote)).join(" ")
}

/// Drops a GRUB device such as `(hd0,1)`.
fn path(word: &str) -> String {
    word.strip_prefix('(').and_then(|rest| rest.split_once(')')).map_or(word, |x| x.1).into()
}

pub fn grubenv(text: &str) -> Variables {
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

/// Conditions are not evaluated: every `set` before the entry counts.
pub fn grub(text: &str, mut variables: Variables) -> Option<Entry> {
    let mut entry = Entry::default();
    for (verb, rest) in commands(&text.replace("\\\n", "")) {
        let (words, begun) = (words(rest, &variables), !entry.kernel.is_empty());
        match (verb, words.as_slice()) {
            ("linux" | "linux16" | "linuxefi" | "$linux" | "}", _) if begun => break,
            ("linux" | "linux16" | "linuxefi" | "$linux", [kernel, rest @ ..]) => {
                (entry.kernel, entry.options) = (path(kernel), options(rest));
            }
            ("initrd" | "initrd16" | "initrdefi" | "$initrd", _) if begun => {
                entry.initrds = words.iter().map(|word| path(word)).collect();
            }
            ("set", [assignment]) => variables.extend(grubenv(assignment)),
            _ => {}
        }
    }
    entry.if_any()
}

/// Red Hat's entries use GRUB's variables.
pub fn bls(text: &str, variables: &Variables) -> Option<Entry> {
    let (mut entry, mut all) = (Entry::default(), Vec::new());
    for (key, value) in commands(text) {
        match key {
            "linux" => entry.kernel = value.into(),
            "initrd" => entry.initrds.extend(words(value, variables)),
            "options" => all.extend(words(&value.replace(';', "\\;"), variables)),
            _ => {}
        }
    }
    Entry { options: options(&all), ..entry }.if_any()
}

pub fn syslinux(text: &str) -> Option<Entry> {
    let mut entry = Entry::default();
    let list = |files: &str| files.split(',').map(String::from).collect();
    for (verb, rest) in commands(text) {
        match verb.to_lowercase().as_str() {
            "label" if !entry.kernel.is_empty() => break,
            "label" => entry = Entry::default(),
            "linux" | "kernel" if !rest.ends_with(".c32") => entry.kernel = rest.into(),
            "initrd" => entry.initrds = list(rest),
            "append" => {
                let (initrds, options): (Vec<_>, Vec<_>) =
                    rest.split_whitespace().partition(|word| word.starts_with("initrd="));
                entry.initrds.extend(initrds.iter().flat_map(|w| list(&w["initrd=".len()..])));
                entry.options = options.join(" ");
            }
            _ => {}
        }
    }
    entry.if_any()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(kernel: &str, initrds: &[&str], options: &str) -> Option<Entry> {
        let initrds = initrds.iter().map(|&path| path.into()).collect();
        Some(Entry { kernel: kernel.into(), initrds, options: options.into() })
    }

    #[test]
    fn grub_gives_its_first_entry_with_variables_and_quotes_resolved() {
        let text = r#"
            set opts="ro quiet"
            # linux /commented
            menuentry 'One' {
              if [ "${initrdfail}" = 1 ]; then
                linux ($root)/boot/k root=UUID=1 ${opts} $unset \
                    'ds=a;b' x="y z" # why
                initrd /ucode /boot/i
              else
                linux /boot/other
              fi
            }"#;
        let options = r#"root=UUID=1 ro quiet ds=a;b "x=y z""#;
        assert_eq!(grub(text, Variables::new()), entry("/boot/k", &["/ucode", "/boot/i"], options));
        assert_eq!(grub("configfile $prefix/grub.cfg", Variables::new()), None);
    }

    #[test]
    fn a_bls_entry_adds_up_its_lines() {
        let text = "linux /k\ninitrd /a $tuned_initrd\ninitrd /b\noptions $kernelopts\noptions a;b";
        let variables = grubenv("# GRUB\nkernelopts=root=/dev/vda1 ro\n####");
        assert_eq!(bls(text, &variables), entry("/k", &["/a", "/b"], "root=/dev/vda1 ro a;b"));
    }

    #[test]
    fn syslinux_skips_its_own_modules() {
        let text = "LABEL m\n KERNEL menu.c32\n APPEND x\nLABEL a\n KERNEL k\n \
                    APPEND initrd=a,b quiet\nLABEL b\n LINUX other";
        assert_eq!(syslinux(text), entry("k", &["a", "b"], "quiet"));
    }
}
