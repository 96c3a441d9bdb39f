//! Pulls the images of an appliance's container guests, and pins them in its lock file.

use std::collections::BTreeSet;
use std::path::Path;

use hardtack_oci::{Error, Lock, Reference, Source, Store};
use miette::{Report, Result, miette};

use super::pull::pull;

/// The name and image of each guest whose image is in a registry, among `guests` or among all.
pub fn list(file: &Path, guests: &[String]) -> Result<Vec<(String, Reference)>> {
    let in_registry = |(guest, source)| match source {
        Source::Registry(reference) => Some((guest, reference)),
        _ => None,
    };
    Ok(hardtack_bake::containers(file, guests)?.into_iter().filter_map(in_registry).collect())
}

/// Pulls `images`. With `update`, each tag is looked up even if it is pinned.
pub fn fetch(file: &Path, images: &[(String, Reference)], update: bool) -> Result<()> {
    let store = Store::new(&hardtack_bake::cache_dir());
    // Guests that have one tag get one image, even if the tag moves meanwhile.
    let mut updated = BTreeSet::new();
    for (guest, reference) in images {
        let renew = update && reference.digest.is_none() && updated.insert(reference);
        fetch_one(file, guest, reference, renew, &store).map_err(|error| {
            report(error).wrap_err(format!("cannot fetch {guest} ({reference})"))
        })?;
    }
    Ok(())
}

fn fetch_one(
    file: &Path,
    guest: &str,
    reference: &Reference,
    renew: bool,
    store: &Store,
) -> Result<(), Error> {
    let _writing = store.lock(|| eprintln!("{guest}: waiting for another fetch of a container"))?;
    let lock = Lock::read(file)?;
    let old = lock.get(reference);
    let new = pull(guest, reference, old.filter(|_| !renew), store)?;
    // The pin comes last, so a failed update leaves an appliance that still builds.
    if old != Some(&new) {
        Lock::edit(file, |pins| _ = pins.insert(reference.clone(), new.clone()))?;
    }
    let (path, pin) = (Lock::path(file), new.short());
    match old {
        None => eprintln!("{guest}: ready, and pinned to {pin} in {}", path.display()),
        Some(old) if *old != new => {
            eprintln!("{guest}: ready, updated from {} to {pin}", old.short())
        }
        Some(_) => eprintln!("{guest}: ready at {pin}"),
    }
    Ok(())
}

/// Removes each pin that none of `images`, which are all of the appliance's, uses.
pub fn prune(file: &Path, images: &[(String, Reference)]) -> Result<()> {
    let is_used = |pinned: &Reference| images.iter().any(|(_, reference)| reference == pinned);
    Lock::edit(file, |pins| pins.retain(|pinned, _| is_used(pinned))).map_err(report)
}

fn report(Error { cause, remedy }: Error) -> Report {
    miette!(help = remedy, "{cause}")
}
