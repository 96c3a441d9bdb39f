//! What a guest takes from the cache: the products of its recipes, and its container's image.

use std::path::Path;
use std::{env, fs};

use miette::Diagnostic;

use super::files::{Files, open_beside};
use super::guest::Guest;
use crate::config::container::Container;
use crate::config::firmware::Firmware;
use crate::config::{self, Config};
use crate::error::{SourceSpan, Spanned};
use crate::source::{self, Recipe, stock};
use crate::{Result, container};

/// A guest's parts that `hardtack fetch` gets.
pub struct Fetched {
    /// That of its `source`, or else the stock one of a container, a driver guest or the updater.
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

    /// The key of `guest` whose files are not in the cache, if there is one.
    pub fn missing<'a>(&self, guest: &'a config::Guest) -> Option<&'a SourceSpan> {
        let lacks =
            |recipe: &Option<Recipe>| recipe.as_ref().is_some_and(|it| it.products().is_none());
        if let Some(driver) = &guest.driver {
            return lacks(&self.recipe).then_some(&driver.span);
        } else if guest.is_updater {
            return lacks(&self.recipe).then_some(&guest.span);
        }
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
/// Containers, driver guests and the stock firmware have recipes too.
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

/// The stock firmware's recipe, if that is not in the cache and a guest turns out to need it. This
/// looks at the guests' disks, so their own [`recipes`] are to be fetched first.
///
/// Internal to Hardtack's crates.
#[doc(hidden)]
pub fn implied_recipes(file: &Path, guests: &[String]) -> Result<Vec<(String, Recipe)>> {
    let Config { host, guests, .. } = Config::read(file, guests)?;
    let (mut opened, mut cache) = Default::default();
    for mut guest in guests {
        let has_kernel = guest.kernel.is_some()
            || guest.container.is_some()
            || guest.driver.is_some()
            || guest.is_updater;
        if has_kernel || guest.firmware.is_some() {
            continue;
        }
        let mut files = Files::new(file, recipe(file, &guest)?, &mut opened, &mut cache);
        files.default_to_products(&mut guest);
        if guest.kernel.is_some() || stock_firmware(&guest.span)?.products().is_some() {
            continue;
        }
        let name = guest.name().into();
        let _reported_by_a_build = Guest::load(guest, None, &host, &mut files);
        if let Some(recipe) = files.firmware {
            return Ok(vec![(name, recipe)]);
        }
    }
    Ok(Vec::new())
}

fn firmware(guest: &config::Guest) -> Result<Option<Recipe>> {
    let Some(Firmware::Stock(name)) = &guest.firmware else { return Ok(None) };
    stock_firmware(&name.span).map(Some)
}

pub fn stock_firmware(needed_at: &SourceSpan) -> Result<Recipe> {
    load(&stock::path(stock::FIRMWARE)?, needed_at)
}

fn recipe(appliance: &Path, guest: &config::Guest) -> Result<Option<Recipe>> {
    if let Some(Container { image, .. }) = guest.stock_container() {
        return load(&stock::path(stock::CONTAINER)?, &image.span).map(Some);
    }
    if let Some(driver) = &guest.driver {
        return load(&stock::path(stock::LINUX_DRIVER)?, &driver.span).map(Some);
    } else if guest.is_updater {
        return load(&stock::path(stock::UPDATER)?, &guest.span).map(Some);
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

/// Fails, with the command to run as the remedy, if a guest's recipe or image has not been fetched.
pub fn check_fetched(file: &Path, guests: &[config::Guest], fetched: &[Fetched]) -> Result<()> {
    let missing = guests.iter().zip(fetched);
    let missing = missing.filter_map(|(guest, parts)| Some((guest.name(), parts.missing(guest)?)));
    let (names, keys): (Vec<_>, Vec<_>) = missing.unzip();
    let Some(first) = keys.first() else { return Ok(()) };
    let verb = if names.len() == 1 { "has" } else { "have" };
    let cause = format!("{} {verb} not been fetched", names.join(" and "));
    // A driver guest cannot be chosen: it comes with the guests that are on its networks.
    let (added, own): (Vec<_>, Vec<_>) = guests.iter().partition(|guest| guest.driver.is_some());
    let lacks_driver = added.iter().any(|guest| names.contains(&guest.name()));
    let chosen = if lacks_driver { own.iter().map(|guest| guest.name()).collect() } else { names };
    Err(first.error(cause, fetch_remedy(file, &chosen)))
}

/// The command that fetches `guests`.
pub fn fetch_remedy(file: &Path, guests: &[&str]) -> String {
    // Under Cargo in a checkout, `hardtack` may not be installed, but the alias is there.
    let here = env::current_dir().unwrap_or_default();
    let has_alias = here.ancestors().any(|up| {
        fs::read_to_string(up.join(".cargo/config.toml")).is_ok_and(|t| t.contains("hardtack ="))
    });
    let cargo = if has_alias && env::var_os("CARGO").is_some() { "cargo " } else { "" };
    let file = shell_quote(&file.to_string_lossy());
    format!("run: {cargo}hardtack fetch {file} --guests {}", guests.join(","))
}

/// Quotes `word` for a POSIX shell, if it needs that.
fn shell_quote(word: &str) -> String {
    let plain = word.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c));
    if plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
