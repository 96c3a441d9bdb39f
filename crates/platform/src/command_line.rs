//! The words of the loader's command line.

/// The values of each `name=` on a command line.
pub fn options<'a>(line: &'a str, name: &str) -> impl Iterator<Item = &'a str> {
    line.split_ascii_whitespace().filter_map(move |word| word.strip_prefix(name)?.strip_prefix('='))
}

/// Whether the command line has this word.
pub fn has_word(command_line: &str, word: &str) -> bool {
    command_line.split_ascii_whitespace().any(|other| other == word)
}
