//! Loads a guest's recipe, with the guest's `packages`. A container's is the stock one.

use std::path::Path;

use miette::Diagnostic;

use super::files::open_beside;
use crate::config::container::Container;
use crate::config::{self, Config};
use crate::error::{SourceSpan, Spanned};
use crate::source::{self, Recipe};
use crate::{Result, container};

/// As [`sources`](super::sources), but loads each recipe and gives it the guest's `packages`.
/// Containers have a recipe too.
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
    if let Some(Container { image, .. }) = guest.stock_container() {
        return load(&container::recipe()?, &image.span).map(Some);
    }
    let load = |source: &Spanned<_>| load(&open_beside(appliance, source)?.path, &source.span);
    let recipe = guest.source.as_ref().map(load).transpose()?;
    let Some(Spanned { value: packages, span }) = &guest.packages else { return Ok(recipe) };
    recipe.and_then(|recipe| recipe.with_packages(packages)).map(Some).ok_or_else(|| {
        let cause = format!("{} has no recipe that takes `packages`", guest.name());
        span.error(cause, "use the stock Debian or Alpine as its `source`, or remove `packages`")
    })
}

fn load(path: &Path, named_at: &SourceSpan) -> Result<Recipe> {
    Recipe::load(path).map_err(|error| {
        let remedy = error.help().map_or("correct the recipe".into(), |help| help.to_string());
        let span = match &error {
            source::Error::Invalid { text, span, .. } => {
                let range = span.map_or(0..0, |span| span.offset()..span.offset() + span.len());
                SourceSpan::start(text.name().as_ref(), text.inner()).to(range)
            }
            _ => named_at.clone(),
        };
        span.error(error.to_string(), remedy)
    })
}
