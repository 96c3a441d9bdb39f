//! Loads a guest's recipe, with the guest's `packages`.

use std::path::Path;

use miette::Diagnostic;

use super::files::open_beside;
use crate::Result;
use crate::config::{self, Config};
use crate::error::{SourceSpan, Spanned};
use crate::source::{self, Recipe};

/// As [`sources`](super::sources), but loads each recipe and gives it the guest's `packages`.
///
/// Internal to Hardtack's crates.
#[doc(hidden)]
pub fn recipes(file: &Path, guests: &[String]) -> Result<Vec<(String, Recipe)>> {
    let mut recipes = Vec::new();
    for guest in Config::read(file, guests)?.guests {
        recipes.extend(recipe(file, &guest)?.map(|recipe| (guest.name().into(), recipe)));
    }
    Ok(recipes)
}

pub fn recipe(appliance: &Path, guest: &config::Guest) -> Result<Option<Recipe>> {
    let recipe = guest.source.as_ref().map(|source| load(appliance, source)).transpose()?;
    let Some(Spanned { value: packages, span }) = &guest.packages else { return Ok(recipe) };
    recipe.and_then(|recipe| recipe.with_packages(packages)).map(Some).ok_or_else(|| {
        let cause = format!("{} has no recipe that takes `packages`", guest.name());
        span.error(cause, "use the stock Debian or Alpine as its `source`, or remove `packages`")
    })
}

fn load(appliance: &Path, source: &Spanned<String>) -> Result<Recipe> {
    let loaded = Recipe::load(&open_beside(appliance, source)?.path);
    loaded.map_err(|error| {
        let remedy = error.help().map_or("correct the recipe".into(), |help| help.to_string());
        let span = match &error {
            source::Error::Invalid { text, span, .. } => {
                let range = span.map_or(0..0, |span| span.offset()..span.offset() + span.len());
                SourceSpan::start(text.name().as_ref(), text.inner()).to(range)
            }
            _ => source.span.clone(),
        };
        span.error(error.to_string(), remedy)
    })
}
