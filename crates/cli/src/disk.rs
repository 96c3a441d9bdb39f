//! `hardtack disk`: a file for a USB stick or an internal disk, which boots an image.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::Args;
use hardtack_bake::{ImageFile, Size, boot_disk};
use hardtack_manifest::limit;
use hardtack_manifest::state::MAX_SECRET;
use miette::{IntoDiagnostic, Result, WrapErr, bail};

#[derive(Args)]
pub struct Options {
    /// An image that `hardtack build` made
    image: PathBuf,
    /// The file to write [default: the image's name, with .disk]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Give the machine this secret. Whoever holds the disk can read it
    #[arg(long, value_name = "NAME=FILE")]
    secret: Vec<String>,
}

pub fn run(Options { image, output, secret }: &Options) -> Result<()> {
    let output = output.clone().unwrap_or(image.with_extension("disk"));
    let (mut inputs, mut secrets) = (vec![image.clone()], Vec::new());
    for argument in secret {
        let is_name = |name: &str| {
            (1..=limit::NAME).contains(&name.len())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        // The argument is not repeated, as it may be the secret itself.
        let Some((name, file)) = argument.split_once('=').filter(|&(name, _)| is_name(name)) else {
            bail!(help = "write the secret's name, `=` and a file", "a --secret is not NAME=FILE");
        };
        if secrets.iter().any(|(other, _)| other == name) {
            bail!(help = "keep one", "the secret {name} is given twice");
        }
        let value = read_secret(file.as_ref());
        secrets.push((
            name.to_owned(),
            value.wrap_err(format!("cannot use the file of the secret {name}"))?,
        ));
        inputs.push(file.into());
    }
    let len = boot_disk::write(&ImageFile::open(image)?, &secrets, &inputs, &output)?;
    eprintln!(
        "wrote {} ({}). Writing it to a disk loses all that the disk has",
        output.display(),
        Size(len)
    );
    Ok(())
}

/// One line of text loses any byte-order mark and its line ending. Anything else is taken as it is.
fn read_secret(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = File::open(path).into_diagnostic()?;
    file.take(2 * MAX_SECRET as u64).read_to_end(&mut bytes).into_diagnostic()?;
    if matches!(bytes[..], [0xff, 0xfe, _, 0, ..] | [0xfe, 0xff, 0, ..]) {
        bail!(help = "save it as UTF-8", "it is in UTF-16");
    }
    let text = str::from_utf8(&bytes)
        .ok()
        .map(|text| text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']));
    let value = text.filter(|text| !text.contains(['\n', '\0'])).map_or(&bytes[..], str::as_bytes);
    if !(1..=MAX_SECRET).contains(&value.len()) {
        bail!(help = format!("a secret has 1 to {MAX_SECRET} bytes"), "it is empty, or too long");
    }
    Ok(value.into())
}
