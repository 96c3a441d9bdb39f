//! Where an image comes from: the value of a guest's `container` key.

use std::path::PathBuf;

use crate::{Error, Reference, Result};

/// An image's location, in the spelling of Docker and Skopeo.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// `postgres:17`
    Registry(Reference),
    /// `oci:DIR[:TAG]`
    Layout(Local),
    /// `oci-archive:FILE[:TAG]`
    OciArchive(Local),
    /// `docker-archive:FILE[:TAG]`
    DockerArchive(Local),
}

/// An image in a folder or file of this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Local {
    /// The folder or file.
    pub path: PathBuf,
    /// Which image, if there are several. It may be a whole name, such as `web:1`.
    pub tag: Option<String>,
}

impl Source {
    /// Parses `text`. `resolve` makes a typed path real.
    pub fn parse(text: &str, resolve: &dyn Fn(&str) -> PathBuf) -> Result<Self> {
        let local = |rest: &str| {
            let (path, tag) = rest.split_once(':').map_or((rest, None), |(p, t)| (p, Some(t)));
            if path.is_empty() || tag == Some("") {
                let remedy = "write a path after the first `:`, and a tag after any second one";
                return Err(Error::new(format!("{text:?} is incomplete"), remedy));
            }
            Ok(Local { path: resolve(path), tag: tag.map(Into::into) })
        };
        match text.split_once(':') {
            Some(("oci", rest)) => local(rest).map(Self::Layout),
            Some(("oci-archive", rest)) => local(rest).map(Self::OciArchive),
            Some(("docker-archive", rest)) => local(rest).map(Self::DockerArchive),
            Some(("docker-daemon" | "containers-storage", _)) => Err(Error::new(
                format!("{text:?} is inside a container engine"),
                "write it to a file with `docker save` or `podman save`, and name that as \
                 docker-archive:FILE",
            )),
            _ => {
                Reference::parse(text.strip_prefix("docker://").unwrap_or(text)).map(Self::Registry)
            }
        }
    }
}
