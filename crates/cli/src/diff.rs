//! `hardtack diff`: what becomes of each guest when one image takes over from another.

use std::fmt::Write;
use std::path::PathBuf;

use clap::Args;
use hardtack_bake::{Definition, ImageFile};
use miette::{IntoDiagnostic, Result};

#[derive(Args)]
pub struct Options {
    /// The image that runs
    old: PathBuf,
    /// The image that is to replace it
    new: PathBuf,
}

pub fn run(Options { old, new }: &Options) -> Result<()> {
    let (old, new) = (ImageFile::open(old)?, ImageFile::open(new)?);
    let (before, after) =
        (old.definitions().into_diagnostic()?, new.definitions().into_diagnostic()?);
    let rosters = old.roster().zip(new.roster());

    let mut rows = Vec::from_iter(before.iter().enumerate().map(|(index, guest)| {
        // The machine goes by the rosters, which another release may have written.
        let is_kept = rosters.as_ref().is_none_or(|(old, new)| old.is_kept_by(index, new));
        (&guest.name, fate(guest, after.iter().find(|it| it.name == guest.name), is_kept))
    }));
    let added = after.iter().filter(|guest| before.iter().all(|it| it.name != guest.name));
    rows.extend(added.map(|guest| (&guest.name, "starts: it is new".into())));

    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let mut text = String::new();
    for (name, fate) in rows {
        let _infallible = writeln!(text, "{name:width$}  {fate}");
    }
    crate::print(&text)?;
    obstacle(&old, &new).inspect(|why| eprintln!("but {why}"));
    Ok(())
}

fn fate(old: &Definition, new: Option<&Definition>, is_kept: bool) -> String {
    let Some(new) = new else { return "stops: it is removed".into() };
    let differing = old.aspects.iter().zip(&new.aspects).filter(|(old, new)| old != new);
    let changes = Vec::from_iter(differing.map(|((what, _), _)| *what));
    match () {
        () if !changes.is_empty() => format!("restarts: changed {}", changes.join(", ")),
        () if old.is_updater || new.is_updater => {
            "restarts: it must show that the new image reaches its `url`".into()
        }
        () if old.has_passed_devices => "restarts: it has a passed device".into(),
        () if !is_kept => "restarts: the images' releases describe it differently".into(),
        () => "keeps running".into(),
    }
}

/// Why a machine that runs `old` would not hand over to `new`, as far as the images show.
fn obstacle(old: &ImageFile, new: &ImageFile) -> Option<&'static str> {
    let Some(running) =
        old.seal().filter(|seal| seal.keys.as_flattened().iter().any(|&byte| byte != 0))
    else {
        return Some("the old image has no [update], so only a reboot replaces it");
    };
    Some(match new.seal() {
        Some(seal) if seal.is_of(running) => {
            "they are the same image, so sending it changes nothing"
        }
        seal if !seal.is_some_and(|it| running.trusts_signer_of(it)) => {
            "the new image would be refused: sign it with a key that the old one's [update] names"
        }
        Some(seal) if seal.date < running.date && seal.allows_downgrade == 0 => {
            "the new image would be refused, as it is older: sign it again, or with --allow-downgrade"
        }
        _ if old.roster().is_none() || new.roster().is_none() => {
            "their releases cannot hand over to each other, so the machine reboots"
        }
        _ => return None,
    })
}
