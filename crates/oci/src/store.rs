//! The cache of pulled blobs, each named by its digest.

use std::fs::{self, File, TryLockError};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use crate::files::Files;
use crate::{Digest, Error, Result};

/// The folder `containers` of the cache, arranged as the blobs of an OCI layout.
#[derive(Clone, Debug)]
pub struct Store {
    folder: PathBuf,
}

impl Store {
    /// The store in `cache_dir`. It is made when it is first written.
    pub fn new(cache_dir: &Path) -> Self {
        Self { folder: cache_dir.join("containers") }
    }

    pub(crate) fn files(&self) -> Files {
        Files::Folder(self.folder.clone())
    }

    fn path(&self, digest: &Digest) -> PathBuf {
        self.folder.join(digest.blob_path())
    }

    /// Whether the blob is here and undamaged. It reads the whole blob.
    pub fn has(&self, digest: &Digest) -> bool {
        File::open(self.path(digest))
            .and_then(Digest::of_stream)
            .is_ok_and(|found| found == *digest)
    }

    /// An index, a manifest or a configuration, if it is here and undamaged.
    pub fn document(&self, digest: &Digest) -> Option<Vec<u8>> {
        self.files().document(digest).ok()
    }

    /// Excludes other writers until the returned file is dropped. Calls `waiting` if there is one.
    pub fn lock(&self, waiting: impl FnOnce()) -> Result<File> {
        let path = self.folder.join("lock");
        let take = || {
            fs::create_dir_all(&self.folder)?;
            let file = File::create(&path)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    waiting();
                    file.lock()?;
                }
                locked => locked?,
            }
            Ok(file)
        };
        take().map_err(Error::io("lock", &path))
    }

    /// Begins a blob, or resumes an interrupted download of it. Hold the [`lock`](Self::lock).
    pub fn begin(&self, digest: &Digest) -> Result<PartialBlob> {
        let path = self.path(digest).with_extension("partial");
        let file = fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| File::options().create(true).read(true).append(true).open(&path))
            .map_err(Error::io("write", &path))?;
        Ok(PartialBlob { file, path, digest: digest.clone() })
    }

    /// Adds a whole blob, which must have this `digest`. Hold the [`lock`](Self::lock).
    pub fn add(&self, digest: &Digest, bytes: &[u8]) -> Result<()> {
        let mut blob = self.begin(digest)?;
        blob.clear()?;
        blob.append(bytes)?;
        blob.finish()
    }

    /// A file with no name, for what is too large for `/tmp`.
    pub(crate) fn scratch_file(&self) -> Result<File> {
        fs::create_dir_all(&self.folder)
            .and_then(|()| tempfile::tempfile_in(&self.folder))
            .map_err(Error::io("write in", &self.folder))
    }
}

/// A blob that is being downloaded. It appears in the store only when it is whole and verified.
pub struct PartialBlob {
    file: File,
    path: PathBuf,
    digest: Digest,
}

impl PartialBlob {
    /// The number of bytes so far.
    pub fn written(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(Error::io("read", &self.path))?.len())
    }

    /// Discards the bytes so far.
    pub fn clear(&mut self) -> Result<()> {
        self.file.set_len(0).map_err(Error::io("write", &self.path))
    }

    /// Adds `bytes` at the end.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        io::Write::write_all(&mut self.file, bytes).map_err(Error::io("write", &self.path))
    }

    /// Moves the blob into the store if its digest is right, and removes it otherwise.
    pub fn finish(mut self) -> Result<()> {
        let failed = Error::io("write", &self.path);
        let actual = self.file.rewind().and_then(|()| Digest::of_stream(&self.file));
        if let Err(mismatch) = self.digest.verify(&actual.map_err(&failed)?) {
            fs::remove_file(&self.path).map_err(&failed)?;
            let remedy = "try again, and if it stays so, push the image to the registry again";
            return Err(Error::new(mismatch.cause, remedy));
        }
        self.file.sync_all().map_err(&failed)?;
        fs::rename(&self.path, self.path.with_extension("")).map_err(&failed)
    }
}
