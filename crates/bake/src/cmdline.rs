//! Kernel command lines, split as Linux's `next_arg` splits them.

/// The words of `line`. A space between double quotes is part of its word.
fn words(line: &str) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    let ends_word = move |c: char| {
        quoted ^= c == '"';
        c.is_ascii_whitespace() && !quoted
    };
    line.split(ends_word).filter(|word| !word.is_empty())
}

/// The kernel's own options: the words before any `--`. Those after it go to init.
pub fn options(line: &str) -> impl Iterator<Item = &str> {
    words(line).take_while(|&word| word != "--")
}

/// Whether the kernel gets an option `name=`.
pub fn has(line: &str, name: &str) -> bool {
    options(line).any(|word| is_option(word, name))
}

/// Whether `line` tells Linux, or one of the usual initrds, where the root file system is.
pub fn names_root(line: &str) -> bool {
    const NAMES: [&str; 10] = [
        "root",
        "rdinit",
        "roothash",
        "usrhash",
        "mount.usr",
        "ostree",
        "boot",
        "inst.stage2",
        "modloop",
        "archisobasedir",
    ];
    NAMES.iter().any(|name| has(line, name))
}

/// Whether `word` is `name=VALUE`.
fn is_option(word: &str, name: &str) -> bool {
    word.trim_start_matches('"').split_once('=').is_some_and(|(found, _)| found == name)
}

/// Joins `options`, then a `--` if any of `lines` has one, then their arguments for init.
fn assemble<'a>(options: impl Iterator<Item = &'a str>, lines: &[&'a str]) -> String {
    let for_init = |line: &&'a str| words(line).skip_while(|&word| word != "--");
    let separator = lines.iter().find_map(|line| for_init(line).next());
    let arguments = lines.iter().flat_map(|line| for_init(line).skip(1));
    Vec::from_iter(options.chain(separator).chain(arguments)).join(" ")
}

/// The kernel's options of both lines, and then init's arguments of both.
pub fn join(first: &str, second: &str) -> String {
    if words(first).next().is_none() {
        return second.into();
    }
    assemble(options(first).chain(options(second)), &[first, second])
}

/// `line` without the kernel's options `name=`.
pub fn without(line: &str, name: &str) -> String {
    assemble(options(line).filter(|word| !is_option(word, name)), &[line])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_stay_before_the_dashes_and_arguments_after_them() {
        for (first, second, both) in [
            ("ro -- quiet", "nokaslr", "ro nokaslr -- quiet"),
            ("ro -- a", "b -- c -- d", "ro b -- a c -- d"),
            ("ro", "-- c", "ro -- c"),
            ("ro --", "b", "ro b --"),
            ("ro --- quiet", "b", "ro --- quiet b"),
            ("a=\"b  -- c\"", "d", "a=\"b  -- c\" d"),
            ("", "a  b", "a  b"),
        ] {
            assert_eq!(join(first, second), both);
        }
    }

    #[test]
    fn only_the_kernels_own_options_count() {
        let line = "console=a x=\"y console=b\" \"console=c d\" netconsole=e -- console=f root=g";
        assert_eq!(without(line, "console"), "x=\"y console=b\" netconsole=e -- console=f root=g");
        assert!(has(line, "x") && !has(line, "root"));
    }
}
