//! A GRUB script as a flat list of commands (its manual's "Shell-like scripting").

/// The reserved words that another command may follow on their line.
const LEADING: [&str; 7] = ["if", "then", "elif", "else", "while", "until", "do"];

/// Splits `text` into commands, which keep their quotes. A brace or a reserved word is a command of
/// its own. `None` if a quote is never closed.
pub fn commands(text: &str) -> Option<Vec<String>> {
    let mut commands = Vec::new();
    let mut command = String::new();
    let mut quote = None;
    let mut chars = text.chars().chain(['\n', '\n']).peekable();
    while let Some(c) = chars.next() {
        let is_blank = c.is_ascii_whitespace();
        match (c, quote) {
            ('\\', None | Some('"')) => {
                let escaped = chars.next().filter(|&next| next != '\n');
                command.extend(escaped.into_iter().flat_map(|next| [c, next]));
            }
            (_, Some(_)) | ('"' | '\'', None) => {
                quote = if quote == Some(c) { None } else { quote.or(Some(c)) };
                command.push(c);
            }
            ('{', _) if command.ends_with('$') => {
                command.push(c);
                command.extend(std::iter::from_fn(|| chars.next_if(|&c| !"}\n".contains(c))));
                command.extend(chars.next_if_eq(&'}'));
            }
            ('#', _) if command.is_empty() || command.ends_with([' ', '\t']) => {
                while chars.next_if(|&c| c != '\n').is_some() {}
            }
            _ if "\n;{}".contains(c) || is_blank && LEADING.contains(&command.as_str()) => {
                let brace = "{}".contains(c).then(|| c.to_string());
                commands.extend(Some(command.trim_end().to_owned()).filter(|it| !it.is_empty()));
                commands.extend(brace);
                command.clear();
            }
            _ if is_blank && command.is_empty() => {}
            _ => command.push(c),
        }
    }
    quote.is_none().then_some(commands)
}

/// Takes the block in braces that `commands` starts with, if it does, and returns what is inside.
pub fn take_block<'a>(commands: &mut &'a [String]) -> Option<&'a [String]> {
    let (_, rest) = commands.split_first().filter(|(first, _)| *first == "{")?;
    let mut depth = 1_usize;
    let closes = |command: &String| {
        depth = depth + usize::from(command == "{") - usize::from(command == "}");
        depth == 0
    };
    let (inside, after) = rest.split_at(rest.iter().position(closes).unwrap_or(rest.len()));
    *commands = after.get(1..).unwrap_or_default();
    Some(inside)
}

/// Returns the positional arguments, and the value of the option that has one of the names in
/// `wanted`. That option and those in `with_values` take a value, after a `=` or as the next
/// argument.
pub fn options<'a>(
    arguments: &[&'a str],
    wanted: &[&str],
    with_values: &[&str],
) -> (Vec<&'a str>, Option<&'a str>) {
    let mut plain = Vec::new();
    let mut value = None;
    let mut rest = arguments.iter().copied();
    while let Some(argument) = rest.next() {
        match argument.split_once('=') {
            Some((name, joined)) if wanted.contains(&name) => value = Some(joined),
            _ if wanted.contains(&argument) => value = rest.next(),
            _ if with_values.contains(&argument) => drop(rest.next()),
            _ if argument.starts_with('-') => {}
            _ => plain.push(argument),
        }
    }
    (plain, value)
}
