//! The crate's one error.

use std::path::Path;
use std::{fmt, io};

/// Why an image cannot be used.
#[derive(Clone, Debug)]
pub struct Error {
    /// What is wrong.
    pub cause: String,
    /// What to do about it.
    pub remedy: String,
}

impl Error {
    /// An error with this cause and remedy.
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into() }
    }

    /// For `map_err`: the error "cannot `verb` `path`", with a remedy that suits the I/O error.
    pub fn io(verb: &str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| {
            let remedy = match error.kind() {
                io::ErrorKind::NotFound => "check the path",
                io::ErrorKind::PermissionDenied => "check its owner and permissions",
                io::ErrorKind::StorageFull => "make room on that file system",
                _ => "check the path, and the file system that holds it",
            };
            Self::new(format!("cannot {verb} {}: {error}", path.display()), remedy)
        }
    }

    /// An image that breaks its specification, or whose bytes have changed.
    pub(crate) fn damaged(cause: impl Into<String>) -> Self {
        Self::new(cause, "fetch, save or build the image again")
    }

    /// An image that has more of something than [`limit`](crate::limit) allows.
    pub(crate) fn past_limit(what: &str, limit: impl fmt::Display) -> Self {
        Self::new(format!("the limit of {limit} {what} is exceeded"), "use a smaller image")
    }

    /// Says where the error was found.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        Self { cause: format!("{place}: {}", self.cause), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Error {}

/// A name from an image, quoted and with control characters escaped.
pub fn quoted(name: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(name))
}

/// For `map_err`, on reading or decompressing a part of an image.
pub fn unreadable(error: io::Error) -> Error {
    Error::damaged(match error.kind() {
        io::ErrorKind::UnexpectedEof => "it is cut short".into(),
        _ => format!("it cannot be read: {error}"),
    })
}
