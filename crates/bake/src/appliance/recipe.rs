//! What a guest takes from the cache: the products of its recipes, and its container's image.

use std::path::Path;

use miette::Diagnostic;

use super::files::open_beside;
use crate::config::container::Container;
use crate::config::firmware::Firmware;
use crate::config::{self, Config};
use crate::error::{SourceSpan, Spanned};
use crate::source::{self, Recipe, stock};
use crate::{Result, container};

/// A guest's parts that `hardtack fetch` gets.
pub struct Fetched {
    /// That of its `source`, or a container's.
    pub recipe: Option<Recipe>,
    pub firmware: Option<Recipe>,
    pub image: Option<hardtack_oci::Image>,
}

impl Fetched {
    pub fn open(appliance: &Path, guest: &config::Guest) -> Result<Self> {
        let image = guest.container.as_ref().map(|keys| container::open(appliance, keys));
        let image = image.transpose()?.flatten();
        Ok(Self { recipe: recipe(appliance, guest)?, firmware: firmware(guest)?, image })
    }

    pub fn recipes(&self) -> impl Iterator<Item = &Recipe> {
        self.recipe.iter().chain(&self.firmware)
    }

    /// The key of `guest` whose files are not in the cache, if there is one.
    pub fn missing<'a>(&self, guest: &'a config::Guest) -> Option<&'a SourceSpan> {
        let lacks =
            |recipe: &Option<Recipe>| recipe.as_ref().is_some_and(|it| it.products().is_none());
        match (&guest.container, &guest.source, &guest.firmware) {
            (Some(keys), ..) if lacks(&self.recipe) || self.image.is_none() => {
                Some(&keys.image.span)
            }
            (_, Some(source), _) if lacks(&self.recipe) => Some(&source.span),
            (.., Some(Firmware::Stock(name))) if lacks(&self.firmware) => Some(&name.span),
            _ => None,
        }
    }
}

/// As [`sources`](super::sources), but loads each recipe and gives it the guest's `packages`.
/// Containers and the stock firmware have recipes too.
///
/// Internal to Hardtack's crates.
#[doc(hidden)]
pub fn recipes(file: &Path, guests: &[String]) -> Result<Vec<(String, Recipe)>> {
    let mut recipes = Vec::new();
    for guest in Config::read(file, guests)?.guests {
        let both = recipe(file, &guest)?.into_iter().chain(firmware(&guest)?);
        recipes.extend(both.map(|recipe| (guest.name().into(), recipe)));
    }
    Ok(recipes)
}

fn firmware(guest: &config::Guest) -> Result<Option<Recipe>> {
    let Some(Firmware::Stock(name)) = &guest.firmware else { return Ok(None) };
    load(&stock::path(stock::FIRMWARE)?, &name.span).map(Some)
}

fn recipe(appliance: &Path, guest: &config::Guest) -> Result<Option<Recipe>> {
    if let Some(Container { image, .. }) = guest.stock_container() {
        return load(&stock::path(stock::CONTAINER)?, &image.span).map(Some);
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
