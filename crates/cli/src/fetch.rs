//! `hardtack fetch`: puts the files of an appliance's guests in the cache.

mod containers;
mod http;
mod logins;
mod pull;
mod registry;

use std::path::Path;

use hardtack_bake::source::Progress;
use miette::{Report, Result};

/// Fetches `guests`, or every guest of `file` if none is named. With `update`, containers' tags are
/// pinned anew.
pub fn run(file: &Path, guests: &[String], update: bool) -> Result<()> {
    // Every recipe is read first, so that a mistake in the last does not wait for a download.
    let recipes = hardtack_bake::recipes(file, guests)?;
    let images = containers::list(file, guests)?;
    if recipes.is_empty() && images.is_empty() {
        eprintln!("nothing to fetch: no guest has a `source`, or a `container` in a registry");
    }
    containers::fetch(file, &images, update)?;
    if update && guests.is_empty() {
        containers::prune(file, &images)?;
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
