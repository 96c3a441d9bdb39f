//! What can go wrong with a recipe.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;

use miette::{Diagnostic, NamedSource, SourceSpan};

/// Why a recipe could not be read or fetched.
#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum Error {
    /// The recipe, or a file that it names, could not be read.
    #[error("cannot read {path}: {cause}")]
    #[diagnostic(help("a path in a recipe is relative to the recipe"))]
    Read {
        /// The file.
        path: PathBuf,
        /// The I/O error.
        cause: io::Error,
    },

    /// The recipe is not valid TOML, or has a wrong key or value.
    #[error("this recipe is not valid: {cause}")]
    #[diagnostic(help("docs/guests.md lists a recipe's keys"))]
    Invalid {
        /// The parser's message.
        cause: String,
        /// The recipe's text.
        #[source_code]
        text: Arc<NamedSource<String>>,
        /// Where in the text the mistake is, if known.
        #[label]
        span: Option<SourceSpan>,
    },

    /// The recipe depends on itself.
    #[error("the recipe {recipe} leads back to itself")]
    #[diagnostic(help("remove it from a `needs` or `stand_in`"))]
    Cycle {
        /// The recipe's path.
        recipe: PathBuf,
    },

    /// Two files in the script's folder would have the same name.
    #[error("the recipe {recipe} gives its script two files named {name}")]
    #[diagnostic(help("`script`, `files`, `downloads` and `needs` share one folder: rename one"))]
    Clash {
        /// The recipe's path.
        recipe: PathBuf,
        /// The duplicate name.
        name: String,
    },

    /// Programs that the recipe needs are not installed.
    #[error("the recipe {recipe} needs programs that are not installed: {}", tools.join(", "))]
    #[diagnostic(help(
        "install them: ar is in binutils, depmod and modprobe in kmod, and gpgv in gpgv or gnupg. Or \
         fetch on another machine, and copy its cache"
    ))]
    MissingTools {
        /// The recipe's path.
        recipe: PathBuf,
        /// The missing programs.
        tools: Vec<String>,
    },

    /// A program could not be started.
    #[error("cannot run {program}: {cause}")]
    Spawn {
        /// The program's name.
        program: String,
        /// The I/O error.
        cause: io::Error,
    },

    /// A download failed.
    #[error("cannot download {url}: curl ended with {status}")]
    #[diagnostic(help("check the address, the network and any `https_proxy`, then fetch again"))]
    Download {
        /// The download's URL.
        url: String,
        /// curl's exit status.
        status: ExitStatus,
    },

    /// A download's SHA-256 differs from the recipe's.
    #[error("{url} has the SHA-256 {found}, but {recipe} expects {expected}")]
    #[diagnostic(help(
        "nothing was kept. Fetch again; if the same happens, ask the file's publisher before \
         changing `sha256`"
    ))]
    WrongHash {
        /// The recipe's path.
        recipe: PathBuf,
        /// The download's URL.
        url: String,
        /// The SHA-256 in the recipe.
        expected: String,
        /// The SHA-256 of the downloaded file.
        found: String,
    },

    /// The recipe's script failed.
    #[error("the script {script} ended with {status}")]
    #[diagnostic(help("its own messages are above; nothing was kept"))]
    Script {
        /// The script's path.
        script: PathBuf,
        /// The script's exit status.
        status: ExitStatus,
    },

    /// The recipe's script left `$OUT` empty.
    #[error("the script {script} made nothing")]
    #[diagnostic(help("it must put the guest's files in the folder $OUT"))]
    NoProducts {
        /// The script's path.
        script: PathBuf,
    },

    /// An I/O error in the cache.
    #[error("cannot use {path} in the cache: {cause}")]
    #[diagnostic(help("check its owner and free space, or set HARDTACK_CACHE to another folder"))]
    Cache {
        /// The file or folder.
        path: PathBuf,
        /// The I/O error.
        cause: io::Error,
    },
}

impl Error {
    pub(super) fn read(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Read { path: path.into(), cause }
    }

    pub(super) fn cache(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Cache { path: path.into(), cause }
    }
}
