//! What can go wrong with a recipe.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;

use miette::{Diagnostic, NamedSource, SourceSpan};

/// Why a recipe could not be read or fetched.
#[derive(Debug, thiserror::Error, Diagnostic)]
#[allow(missing_docs, reason = "each variant's message documents it")]
pub enum Error {
    #[error("cannot read {path}: {cause}")]
    #[diagnostic(help("a path in a recipe is relative to the recipe"))]
    Read { path: PathBuf, cause: io::Error },

    #[error("this recipe is not valid: {cause}")]
    #[diagnostic(help("docs/guests.md lists a recipe's keys"))]
    Invalid {
        cause: String,
        #[source_code]
        text: Arc<NamedSource<String>>,
        #[label]
        span: Option<SourceSpan>,
    },

    #[error("the recipe {recipe} leads back to itself")]
    #[diagnostic(help("remove it from a `needs` or `stand_in`"))]
    Cycle { recipe: PathBuf },

    #[error("the recipe {recipe} gives its script two files named {name}")]
    #[diagnostic(help("`script`, `files`, `downloads` and `needs` share one folder: rename one"))]
    Clash { recipe: PathBuf, name: String },

    #[error("the recipe {recipe} needs programs that are not installed: {}", tools.join(", "))]
    #[diagnostic(help(
        "install them; on Debian, ci/setup does that for the stock guests. Or fetch on another \
         machine, and copy its cache"
    ))]
    MissingTools { recipe: PathBuf, tools: Vec<String> },

    #[error("cannot run {program}: {cause}")]
    Spawn { program: String, cause: io::Error },

    #[error("cannot download {url}: curl ended with {status}")]
    #[diagnostic(help("check the address, the network and any `https_proxy`, then fetch again"))]
    Download { url: String, status: ExitStatus },

    #[error("{url} has the SHA-256 {found}, but {recipe} expects {expected}")]
    #[diagnostic(help(
        "nothing was kept. Fetch again; if the same happens, ask the file's publisher before \
         changing `sha256`"
    ))]
    WrongHash { recipe: PathBuf, url: String, expected: String, found: String },

    #[error("the script {script} ended with {status}")]
    #[diagnostic(help("its own messages are above; nothing was kept"))]
    Script { script: PathBuf, status: ExitStatus },

    #[error("the script {script} made nothing")]
    #[diagnostic(help("it must put the guest's files in the folder $OUT"))]
    NoProducts { script: PathBuf },

    #[error("cannot use {path} in the cache: {cause}")]
    #[diagnostic(help("check its owner and free space, or set HARDTACK_CACHE to another folder"))]
    Cache { path: PathBuf, cause: io::Error },
}

impl Error {
    pub(super) fn read(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Read { path: path.into(), cause }
    }

    pub(super) fn cache(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Cache { path: path.into(), cause }
    }
}
