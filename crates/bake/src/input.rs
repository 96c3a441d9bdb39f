//! A file that an appliance names.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zerocopy::{FromBytes, IntoBytes};

use crate::error::{SourceSpan, did_you_mean};
use crate::file_kind::FileKind;
use crate::temp_file::TempFile;
use crate::{Error, Result, cache_dir};

/// A readable regular file, and the span of the appliance file that named it.
#[derive(Clone)]
pub struct InputFile {
    /// The path that messages show. [`Self::real_path`] is the one to open.
    pub path: PathBuf,
    /// The name that an image records, which does not depend on where it is built.
    pub origin: String,
    /// The temporary file that holds the bytes, if the builder generated them.
    temp: Option<Arc<TempFile>>,
    pub kind: FileKind,
    pub len: u64,
    pub span: SourceSpan,
}

impl InputFile {
    /// Opens the file at `path`. `hint` is the remedy if it is missing and no file beside it has a
    /// similar name.
    pub fn open(path: PathBuf, span: &SourceSpan, hint: &str) -> Result<Self> {
        if path.try_exists().is_ok_and(|exists| !exists) {
            let remedy = suggest_similar(&path).unwrap_or_else(|| hint.into());
            return Err(span.error(format!("there is no file {}", path.display()), remedy));
        }
        let (kind, len) = FileKind::of(&path).map_err(|error| error.at(span))?;
        Ok(Self { origin: file_name(&path), path, temp: None, kind, len, span: span.clone() })
    }

    /// A temporary file that `fill` writes, and that lasts until its last clone is dropped. It is
    /// in the cache, since `/tmp` is often a tmpfs.
    pub fn generate(
        path: PathBuf,
        span: &SourceSpan,
        fill: impl FnOnce(&TempFile) -> Result<()>,
    ) -> Result<Self> {
        let create = || {
            let folder = cache_dir();
            let temp = fs::create_dir_all(&folder).and_then(|()| TempFile::new(&folder));
            let temp = temp.map_err(Error::io("write in", &folder))?;
            fill(&temp)?;
            let (kind, len) = FileKind::of(&temp.path())?;
            let origin = file_name(&path);
            Ok(Self { path, origin, temp: Some(temp.into()), kind, len, span: span.clone() })
        };
        create().map_err(|error: Error| error.at(span))
    }

    /// A temporary file that holds `bytes`.
    pub fn from_bytes(path: PathBuf, span: &SourceSpan, bytes: &[u8]) -> Result<Self> {
        Self::generate(path, span, |temp| temp.file().write_all(bytes).map_err(cache_write_error))
    }

    pub fn with_origin(self, origin: String) -> Self {
        Self { origin, ..self }
    }

    /// The path by which to open it.
    pub fn real_path(&self) -> PathBuf {
        self.temp.as_ref().map_or_else(|| self.path.clone(), |temp| temp.path())
    }

    pub fn file(&self) -> Result<File> {
        let file = File::open(self.real_path());
        file.map_err(|error| Error::io("read", &self.path)(error).at(&self.span))
    }

    /// Reads a structure at `offset`. If the file is too short for it, reports truncation.
    pub fn read<T: FromBytes + IntoBytes>(&self, offset: u64) -> Result<T> {
        let mut value = T::new_zeroed();
        self.require_len(offset.saturating_add(size_of::<T>() as u64))?;
        let read = self.file()?.read_exact_at(value.as_mut_bytes(), offset);
        read.map_err(|error| Error::io("read", &self.path)(error).at(&self.span))?;
        Ok(value)
    }

    /// Reports truncation if the file is shorter than the `len` that its own headers describe.
    pub fn require_len(&self, len: u64) -> Result<()> {
        if self.len >= len {
            return Ok(());
        }
        let cause = format!("is truncated: it has {} bytes, and describes {len}", self.len);
        Err(self.error(&cause, "copy or download it again"))
    }

    /// An error whose cause is the file's path and then `predicate`.
    pub fn error(&self, predicate: &str, remedy: impl Into<String>) -> Error {
        self.span.error(format!("{} {predicate}", self.path.display()), remedy)
    }

    /// Records a warning of the same form as [`Self::error`].
    pub fn warn(&self, predicate: &str, remedy: impl Into<String>) {
        self.span.warn(format!("{} {predicate}", self.path.display()), remedy);
    }

    /// The error for a file that is not of the `wanted` kind.
    pub fn wrong_kind(&self, wanted: &str, remedy: impl Into<String>) -> Error {
        self.error(&format!("is {}, not {wanted}", self.kind), remedy)
    }

    /// The last part of the path.
    pub fn name(&self) -> String {
        file_name(&self.path)
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

impl PartialEq for InputFile {
    fn eq(&self, other: &Self) -> bool {
        (self.real_path(), self.len) == (other.real_path(), other.len)
    }
}

/// For `map_err`, where writing the file of [`InputFile::generate`] failed.
pub fn cache_write_error(error: io::Error) -> Error {
    Error::io("write in", &cache_dir())(error)
}

fn suggest_similar(missing: &Path) -> Option<String> {
    let entries = fs::read_dir(missing.with_file_name(".")).ok()?.flatten();
    let files = entries.filter(|entry| entry.path().is_file());
    let names: Vec<_> = files.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    did_you_mean(missing.file_name()?.to_str()?, names.iter().map(String::as_str))
}
