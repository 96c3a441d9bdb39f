//! Paths in the Compose file, and how the appliance file names the same places.

use std::env;
use std::path::{Component, Path, PathBuf};

use miette::{IntoDiagnostic, Result, WrapErr, miette};

/// Two folders, both absolute and free of symbolic links, so that `..` leads from one to the other.
pub struct Paths {
    compose: PathBuf,
    pub appliance: PathBuf,
}

impl Paths {
    pub fn new(compose: &Path, appliance: &Path) -> Result<Self> {
        let here =
            env::current_dir().into_diagnostic().wrap_err("cannot find the current folder")?;
        let real = |folder| walk(&here.join(folder), |path| path.canonicalize().unwrap_or(path));
        Ok(Self { compose: real(compose), appliance: real(appliance) })
    }

    /// The absolute path of one that is `typed` in the Compose file.
    pub fn resolve(&self, typed: &str) -> PathBuf {
        match (Path::new(typed).strip_prefix("~"), env::home_dir()) {
            (Ok(rest), Some(home)) => clean(&home.join(rest)),
            _ => clean(&self.compose.join(typed)),
        }
    }

    /// How the appliance file spells a `typed` path: relative to itself, unless the path is
    /// absolute and outside the Compose file's folder.
    pub fn rebase(&self, typed: &str) -> Result<String> {
        let (path, whole) = (Path::new(typed), self.resolve(typed));
        if (path.is_absolute() || path.starts_with("~")) && !whole.starts_with(&self.compose) {
            return Ok(typed.into());
        }
        let relative = pathdiff::diff_paths(&whole, &self.appliance).unwrap_or(whole);
        match relative.to_str() {
            Some("") => Ok(".".into()),
            Some(text) => Ok(text.into()),
            None => Err(miette!(help = "rename it", "{} is not UTF-8", relative.display())),
        }
    }
}

/// Removes `.`, `..` and extra slashes from an absolute path by its text alone, as Compose does.
pub fn clean(path: &Path) -> PathBuf {
    walk(path, |path| path)
}

/// Rebuilds an absolute `path` one component at a time, and passes each result through `step`.
fn walk(path: &Path, step: impl Fn(PathBuf) -> PathBuf) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut done, component| {
        if component == Component::ParentDir {
            done.pop();
        } else {
            done.push(component);
        }
        step(done)
    })
}
