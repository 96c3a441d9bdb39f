//! The serial port's bytes as the lines that an operator sees.

const ESCAPE: char = '\x1b';

#[derive(Default)]
pub struct Transcript {
    pub bytes: Vec<u8>,
    /// The finished lines.
    pub lines: Vec<String>,
    /// The line that the cursor is in, and where it starts in `bytes`.
    open: String,
    start: usize,
}

impl Transcript {
    pub fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.bytes.push(byte);
            if byte == b'\n' {
                self.lines.push(visible(&self.bytes[self.start..]));
                self.start = self.bytes.len();
            }
        }
        self.open = visible(&self.bytes[self.start..]);
    }

    /// The lines from number `first` on with their numbers, the unfinished one last.
    pub fn since(&self, first: usize) -> impl Iterator<Item = (usize, &str)> {
        self.lines.iter().chain([&self.open]).map(String::as_str).enumerate().skip(first)
    }
}

/// Drops escape sequences, and text that is overwritten after a carriage return.
fn visible(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(line);
    let mut characters = line.trim_end_matches(['\r', '\n']).chars();
    let mut text = String::new();
    while let Some(character) = characters.next() {
        match character {
            '\r' => text.clear(),
            // ECMA-35, 13.2, and for control sequences ECMA-48, 5.4.
            ESCAPE => {
                if characters.find(|&last| last >= '0') == Some('[') {
                    characters.find(|&last| last >= '@');
                }
            }
            _ if character.is_control() => {}
            _ => text.push(character),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_however_the_bytes_arrive() {
        let bytes =
            "\x1b(B\x1b[?1049l[a] \x1b[0;32mé\r\n[b] lo\r[b] hi\x1b[K\r\n[a] login: ".as_bytes();
        for size in 1..=bytes.len() {
            let mut transcript = Transcript::default();
            bytes.chunks(size).for_each(|chunk| transcript.push(chunk));
            let lines: Vec<_> = transcript.since(0).collect();
            assert_eq!(lines, [(0, "[a] é"), (1, "[b] hi"), (2, "[a] login: ")]);
        }
    }
}
