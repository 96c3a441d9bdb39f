//! `hardtack fetch`: puts the files of an appliance's guests in the cache.

mod containers;
mod http;
mod logins;
mod pull;
mod registry;

use std::path::Path;

use hardtack_bake::source::{Progress, Recipe};
use miette::{Report, Result};

/// Fetches `guests`, or every guest of `file` if none is named. With `update`, containers' tags are
/// pinned anew.
pub fn run(file: &Path, guests: &[String], update: bool) -> Result<()> {
    // Every recipe is read first, so that a mistake in the last does not wait for a download.
    let recipes = hardtack_bake::recipes(file, guests)?;
    let images = containers::list(file, guests)?;
    containers::fetch(file, &images, update)?;
    if update && guests.is_empty() {
        containers::prune(file, &images)?;
    }
    fetch_each(&recipes)?;
    let implied = hardtack_bake::implied_recipes(file, guests)?;
    if recipes.is_empty() && images.is_empty() && implied.is_empty() {
        eprintln!("nothing to fetch: no guest has a `source`, or a `container` in a registry");
    }
    fetch_each(&implied)
}

fn fetch_each(recipes: &[(String, Recipe)]) -> Result<()> {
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
