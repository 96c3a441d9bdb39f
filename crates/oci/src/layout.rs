//! Chooses an image from an OCI layout's `index.json` (OCI image specification, image-layout.md).

use crate::config::Platform;
use crate::files::Files;
use crate::manifest::{self, IndexOrManifest};
use crate::{Descriptor, Error, Reference, Result};

pub const INDEX: &str = "index.json";
/// A tag or a whole name.
const REF_NAME: &str = "org.opencontainers.image.ref.name";
/// A whole name.
const CONTAINERD_NAME: &str = "io.containerd.image.name";
const MAX_LISTED: usize = 32;

/// The entries, one for each platform, of the image that has this `tag`, or of the only image.
pub fn choose(files: &Files, tag: Option<&str>) -> Result<Vec<Descriptor>> {
    let index = files.open(INDEX)?.ok_or_else(|| {
        let remedy =
            "name an OCI layout, or write `docker-archive:` before what `docker save` wrote";
        Error::new(format!("there is no {INDEX}"), remedy)
    })?;
    let index: IndexOrManifest = manifest::parse(&index.document()?, INDEX)?;
    let mut all = index.manifests.unwrap_or_default();
    all.retain(|entry| !entry.is_artifact());

    let mut chosen =
        with_tag(&all, tag, |entry| names(entry).chain([entry.digest.as_str()]).collect());
    chosen.sort_by_key(|entry| &entry.digest);
    chosen.dedup_by_key(|entry| &entry.digest);
    // Entries with one name are one image, if they are for different platforms.
    let could_run =
        |entry: &&&Descriptor| entry.platform.as_ref().is_none_or(Platform::is_baseline);
    let is_one_image = chosen.first().is_some_and(|first| {
        chosen.iter().all(|entry| names(entry).eq(names(first)))
            && chosen.iter().filter(could_run).count() <= 1
    });
    if is_one_image {
        return Ok(chosen.into_iter().cloned().collect());
    }
    let listed = all.iter().map(|entry| names(entry).next().unwrap_or(entry.digest.as_str()));
    Err(no_single_image(tag, chosen.len(), listed))
}

fn names(entry: &Descriptor) -> impl Iterator<Item = &str> {
    [CONTAINERD_NAME, REF_NAME].into_iter().filter_map(|key| entry.annotation(key))
}

/// The images that `tag` names: by a whole name or a digest, or else by the end of a name.
pub fn with_tag<'a, T>(
    images: &'a [T],
    tag: Option<&str>,
    names: impl Fn(&'a T) -> Vec<&'a str>,
) -> Vec<&'a T> {
    let Some(tag) = tag else { return images.iter().collect() };
    let matching = |is_match: &dyn Fn(&str) -> bool| {
        Vec::from_iter(images.iter().filter(|image| names(image).into_iter().any(is_match)))
    };
    let whole = matching(&|name| name == tag || Reference::same(name, tag));
    let ends_so = |name: &str| name.rsplit_once(':').is_some_and(|(_, end)| end == tag);
    if whole.is_empty() { matching(&ends_so) } else { whole }
}

/// The error for a `tag`, or the lack of one, that gave `found` images out of those `listed`.
pub fn no_single_image<'a>(
    tag: Option<&str>,
    found: usize,
    listed: impl Iterator<Item = &'a str>,
) -> Error {
    let listed = Vec::from_iter(listed.take(MAX_LISTED).map(|name| format!("{name:?}"))).join(", ");
    let cause = match (tag, found) {
        _ if listed.is_empty() => return Error::damaged("there is no image in it"),
        (None, _) => format!("there are several images: {listed}"),
        (Some(tag), 0) => format!("no image has the tag {tag:?}; there are: {listed}"),
        (Some(tag), _) => format!("several images have the tag {tag:?}; there are: {listed}"),
    };
    Error::new(cause, "write one of those names after the path and a `:`")
}
