//! `hardtack fetch`: puts the files of an appliance's guests in the cache.

use std::path::Path;

use hardtack_bake::source::{Progress, Recipe};
use miette::{Report, Result};

/// Fetches `guests`, or every guest of `file` if none is named.
pub fn run(file: &Path, guests: &[String]) -> Result<()> {
    // Every recipe is read first, so that a mistake in the last does not wait for a download.
    let mut recipes = Vec::new();
    for (guest, path) in hardtack_bake::sources(file, guests)? {
        recipes.push((guest, Recipe::load(&path)?));
    }
    if recipes.is_empty() {
        eprintln!("nothing to fetch: no guest has a `source`");
    }
    for (guest, recipe) in recipes {
        let mut report = |step: Progress| match step {
            Progress::Waiting => eprintln!("{guest}: waiting for another fetch of this guest"),
            Progress::Making(description) => eprintln!("{guest}: fetching {description}"),
            Progress::Downloading(url) => eprintln!("{guest}: downloading {url}"),
        };
        let folder = recipe
            .fetch(&mut report)
            .map_err(|error| Report::new(error).wrap_err(format!("cannot fetch {guest}")))?;
        eprintln!("{guest}: ready in {}", folder.display());
    }
    Ok(())
}
