//! `hardtack logs`: decoding the trace that a fatal error prints.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::{fs, iter};

use clap::Args;
use defmt_decoder::{DecodeError, Table};
use hardtack_bake::ImageFile;
use hardtack_manifest::Name;
use miette::{IntoDiagnostic, Result, miette};

const PREFIX: &str = "hardtack: trace ";
const HEADING: &str = "of image ";

#[derive(Args)]
pub struct Options {
    /// The image that the machine ran
    image: PathBuf,
    /// A capture of its serial port, or `-` for the standard input
    capture: PathBuf,
}

/// The traces that one fatal error printed.
#[derive(Debug, PartialEq)]
struct Dump {
    hash: u64,
    /// Each CPU's defmt frames, by APIC ID.
    traces: BTreeMap<u32, Vec<u8>>,
}

pub fn run(Options { image, capture }: &Options) -> Result<()> {
    let built = ImageFile::open(image)?;
    let payload = built.payload().manifest();
    let dumps = dumps(&read(capture)?, &Vec::from_iter(payload.guests().map(|guest| guest.name)));
    let (own, others): (Vec<_>, Vec<_>) =
        dumps.iter().partition(|dump| dump.hash == payload.hash());
    let (image, capture) = (image.display(), capture.display());
    match others.last() {
        None if own.is_empty() => {
            let help = format!("a fatal error prints one, in lines that start with `{PREFIX}`");
            return Err(miette!(help = help, "{capture} holds no trace"));
        }
        Some(Dump { hash, .. }) if own.is_empty() => {
            let cause = format!(
                "the trace is of image {hash:016x}, and {image} is {:016x}",
                payload.hash()
            );
            return Err(miette!(help = "name the image that the machine ran", "{cause}"));
        }
        Some(_) => eprintln!("leaving out {} traces of other images", others.len()),
        None => {}
    }

    let elf = built.payload().small_section(payload.log_table());
    let table = elf.ok().and_then(|elf| Table::parse(&elf).ok()?);
    let table =
        table.ok_or_else(|| miette!(help = "build it again", "{image} has no log table"))?;
    let texts: Vec<_> = own.iter().map(|dump| decode(&table, dump)).collect();
    io::stdout().write_all(texts.join("\n").as_bytes()).into_diagnostic()
}

fn read(capture: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = match capture.to_str() {
        Some("-") => io::stdin().read_to_end(&mut bytes),
        _ => fs::File::open(capture).and_then(|mut file| file.read_to_end(&mut bytes)),
    };
    read.map_err(|error| {
        miette!(help = "name a capture", "cannot read {}: {error}", capture.display())
    })?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Parses the dumps in a serial capture. A line may start with a timestamp, but not with the prefix
/// of one of the `guests`, which could forge a trace.
fn dumps(capture: &str, guests: &[Name]) -> Vec<Dump> {
    let mut dumps = Vec::<Dump>::new();
    let is_stamp = |before: &str| !guests.iter().any(|name| before.contains(&format!("[{name}] ")));
    let lines = capture.split(['\r', '\n']).filter_map(|line| line.split_once(PREFIX));
    for (label, rest) in
        lines.filter(|(before, _)| is_stamp(before)).filter_map(|(_, line)| line.split_once(": "))
    {
        if let Some(Ok(hash)) =
            label.strip_prefix(HEADING).map(|hash| u64::from_str_radix(hash, 16))
        {
            dumps.push(Dump { hash, traces: BTreeMap::new() });
        } else if let Some((dump, cpu)) = dumps.last_mut().zip(label.parse().ok()) {
            let pairs = rest.trim().as_bytes().chunks(2).map(str::from_utf8);
            // A zero byte ends a defmt frame, so line noise loses only the frame that it is in.
            let bytes =
                pairs.map(|pair| u8::from_str_radix(pair.unwrap_or_default(), 16).unwrap_or(0));
            dump.traces.entry(cpu).or_default().extend(bytes);
        }
    }
    dumps
}

/// A line for each message of each CPU, in the order of their times.
fn decode(table: &Table, dump: &Dump) -> String {
    let mut lines = Vec::new();
    for (cpu, bytes) in &dump.traces {
        let mut decoder = table.new_stream_decoder();
        let mut time = String::new();
        decoder.received(bytes);
        lines.extend(iter::from_fn(|| {
            let message = match decoder.decode() {
                Ok(frame) => {
                    time =
                        frame.display_timestamp().map(|time| time.to_string()).unwrap_or_default();
                    frame.display_message().to_string()
                }
                Err(DecodeError::Malformed) => "(a message that was garbled on its way)".into(),
                Err(DecodeError::UnexpectedEof) => return None,
            };
            Some((format!("{time:>20}"), format!(" APIC ID {cpu}: {message}\n")))
        }));
    }
    lines.sort_by(|one, other| one.0.cmp(&other.0));
    lines.into_iter().map(|(time, text)| time.trim_start().to_owned() + &text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_and_noise_are_forgiven_and_a_guests_lines_are_not_read() {
        let capture = "[web] hardtack: trace of image 0b: forged\n\
                       [12:00:01] hardtack: trace of image 0a: x\r\n\
                       Dec 25 12:00:01 hardtack: trace 3: 01?z03\r\n\
                       [12:00:01] [web] [1] hardtack: trace 3: ff\n\
                       hardtack: trace 3: 04\n";
        assert_eq!(
            dumps(capture, &["web".try_into().unwrap()]),
            [Dump { hash: 10, traces: [(3, vec![1, 0, 3, 4])].into() }]
        );
    }
}
