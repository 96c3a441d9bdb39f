//! `hardtack keygen`, and the options of `hardtack build` that sign.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use clap::Args;
use hardtack_bake::Appliance;
use hardtack_manifest::seal::Seal;
use miette::{Result, miette};

#[derive(Args, Default)]
pub struct Options {
    /// Sign the image with this private key, from `hardtack keygen`
    #[arg(long = "sign", value_name = "FILE")]
    key: Option<PathBuf>,
    /// Have machines take it even if they run an image that was signed later
    #[arg(long, requires = "key")]
    allow_downgrade: bool,
}

impl Options {
    pub fn apply(&self, appliance: &mut Appliance) -> Result<()> {
        let Some(key) = &self.key else { return Ok(()) };
        Ok(appliance.sign(key, date()?, self.allow_downgrade)?)
    }
}

/// Now, unless the build is to be reproducible.
fn date() -> Result<SystemTime> {
    let Some(text) = std::env::var_os("SOURCE_DATE_EPOCH").filter(|it| !it.is_empty()) else {
        return Ok(SystemTime::now());
    };
    let seconds = text.to_str().and_then(|text| text.trim().parse::<u32>().ok());
    let help = "set it to the seconds since 1970, or unset it";
    let seconds =
        seconds.ok_or_else(|| miette!(help = help, "SOURCE_DATE_EPOCH cannot be {text:?}"))?;
    Ok(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into()))
}

/// Says what the seal of a new image rules out.
pub fn warn(seal: &Seal) {
    if !seal.is_signed() {
        eprintln!("it is not signed, so no machine takes it as an update: add --sign");
    } else if seal.keys.as_flattened().iter().all(|&byte| byte == 0) {
        eprintln!("it has no [update], so a machine that runs it takes no further update");
    } else if !seal.trusts_signer_of(seal) {
        eprintln!(
            "its [update] does not name the key that signed it, so the next image needs another"
        );
    }
}

pub fn keygen(file: &Path) -> Result<()> {
    let public = hardtack_bake::generate_key(file)?;
    eprintln!("wrote {}: keep it secret, and give it to `hardtack build --sign`", file.display());
    eprintln!("wrote {}: name it as the `key` of [update]", public.display());
    Ok(())
}
