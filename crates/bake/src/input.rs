//! A file that an appliance names.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use zerocopy::{FromBytes, IntoBytes};

use crate::error::{Place, did_you_mean};
use crate::kind::Kind;
use crate::{Error, Result};

/// A regular file that could be read, and the line that named it.
pub struct Input {
    pub path: PathBuf,
    pub kind: Kind,
    pub len: u64,
    pub place: Place,
}

impl Input {
    /// `hint` is the remedy if the file is missing and none beside it has a similar name.
    pub fn open(path: PathBuf, place: &Place, hint: &str) -> Result<Self> {
        if path.try_exists().is_ok_and(|exists| !exists) {
            let remedy = similar(&path).unwrap_or_else(|| hint.into());
            return Err(place.error(format!("there is no file {}", path.display()), remedy));
        }
        let (kind, len) = Kind::of(&path).map_err(|error| error.at(place))?;
        Ok(Self { path, kind, len, place: place.clone() })
    }

    pub fn file(&self) -> Result<File> {
        File::open(&self.path).map_err(|error| Error::io("read", &self.path)(error).at(&self.place))
    }

    /// Reads a structure at `offset`, which the file's own headers promised.
    pub fn read<T: FromBytes + IntoBytes>(&self, offset: u64) -> Result<T> {
        let mut value = T::new_zeroed();
        self.needs(offset.saturating_add(size_of::<T>() as u64))?;
        let read = self.file()?.read_exact_at(value.as_mut_bytes(), offset);
        read.map_err(|error| Error::io("read", &self.path)(error).at(&self.place))?;
        Ok(value)
    }

    /// Checks that the file has the `len` that its own headers promised.
    pub fn needs(&self, len: u64) -> Result<()> {
        if self.len >= len {
            return Ok(());
        }
        let cause = format!("is truncated: it has {} bytes, and describes {len}", self.len);
        Err(self.error(&cause, "copy or download it again"))
    }

    /// An error whose cause is the file's path and then `predicate`.
    pub fn error(&self, predicate: &str, remedy: impl Into<String>) -> Error {
        self.place.error(format!("{} {predicate}", self.path.display()), remedy)
    }

    /// The error for a file that is not `wanted`.
    pub fn is_not(&self, wanted: &str, remedy: impl Into<String>) -> Error {
        self.error(&format!("is {}, not {wanted}", self.kind), remedy)
    }

    /// The last part of the path.
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }
}

fn similar(missing: &Path) -> Option<String> {
    let entries = fs::read_dir(missing.with_file_name(".")).ok()?.flatten();
    let files = entries.filter(|entry| entry.path().is_file());
    let names: Vec<_> = files.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    did_you_mean(missing.file_name()?.to_str()?, names.iter().map(String::as_str))
}
