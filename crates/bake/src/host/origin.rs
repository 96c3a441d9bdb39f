//! Where this builder's sources came from. The host's are there too.

use std::fmt;
use std::path::Path;

use crate::{Error, Result};

/// A place from which Cargo can get Hardtack's crates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A folder on this machine.
    Checkout(&'static Path),
    /// A git repository.
    Git {
        /// The repository's URL.
        url: &'static str,
        /// The commit's full hash.
        commit: &'static str,
    },
    /// The default registry, at this version.
    Registry(&'static str),
}

impl Origin {
    /// The origin of this builder's own sources.
    pub fn own() -> Result<Self> {
        if option_env!("HARDTACK_PACKAGED").is_some() {
            return Ok(Self::Registry(env!("CARGO_PKG_VERSION")));
        }
        if let Some((url, commit)) =
            option_env!("HARDTACK_GIT_URL").zip(option_env!("HARDTACK_GIT_COMMIT"))
        {
            return Ok(Self::Git { url, commit });
        }
        let package = Path::new(env!("CARGO_MANIFEST_DIR"));
        let root = package.ancestors().nth(2).unwrap_or(package);
        if !root.join("crates/host/Cargo.toml").is_file() {
            return Err(Error::new(
                format!("this hardtack was built from {}, which is gone", root.display()),
                "put it back, or install with `cargo install --git`, which needs no checkout",
            ));
        }
        Ok(Self::Checkout(root))
    }

    /// The keys of a Cargo dependency on the crate in `crates/<folder>`.
    pub fn dependency(&self, folder: &str) -> String {
        // A JSON string is a TOML string.
        let quote = |text: &str| serde_json::Value::from(text).to_string();
        match *self {
            Self::Checkout(root) => {
                format!("path = {}", quote(&root.join("crates").join(folder).to_string_lossy()))
            }
            Self::Git { url, commit } => format!("git = {}, rev = \"{commit}\"", quote(url)),
            Self::Registry(version) => format!("version = \"={version}\""),
        }
    }

    /// Sets this git commit as the source of each package in `lock_file` that has none. Cargo then
    /// uses the copy that `cargo install` left, even if the repository is gone or unreachable.
    pub(super) fn pin(&self, lock_file: &str) -> String {
        const START: &str = "[[package]]\n";
        let Self::Git { url, commit } = self else { return lock_file.into() };
        let pinned = format!("{START}source = \"git+{url}?rev={commit}#{commit}\"\n");
        let pin = |entry: &str| match entry.contains("\nsource = ") {
            true => entry.into(),
            false => entry.replace(START, &pinned),
        };
        Vec::from_iter(lock_file.split("\n\n").map(pin)).join("\n\n")
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Checkout(root) => write!(f, "the checkout {}", root.display()),
            Self::Git { url, commit } => write!(f, "{url} at {commit:.12}"),
            Self::Registry(version) => write!(f, "the published crates of version {version}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_packages_are_pinned_to_the_commit() {
        let others = "version = 4\n\n[[package]]\nname = 'x86'\nsource = 'registry'\n\n";
        let lock_file = format!("{others}[[package]]\nname = 'hardtack'\n");
        assert_eq!(
            Origin::Git { url: "file:///a", commit: "1f" }.pin(&lock_file),
            format!(
                "{others}[[package]]\nsource = \"git+file:///a?rev=1f#1f\"\nname = 'hardtack'\n"
            )
        );
        assert_eq!(Origin::Registry("1.0.0").pin(&lock_file), lock_file);
    }
}
