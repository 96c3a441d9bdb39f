//! Temporary files that leave nothing behind if a build is interrupted.

use std::fs::{File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{io, process};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};
use tempfile::{Builder, NamedTempFile};

/// Leaves the choice to the umask, as for any new file.
const MODE: u32 = 0o666;
const PREFIX: &str = ".hardtack-";

/// A file that gets its name only once it is complete.
pub enum TempFile {
    /// Opened with `O_TMPFILE`.
    Anonymous(File),
    /// The fallback where `O_TMPFILE` or `/proc` is not available.
    Named(NamedTempFile),
}

impl TempFile {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let anonymous = open(folder, flags, Mode::from(MODE)).map(|fd| Self::Anonymous(fd.into()));
        if let Ok(temp) = anonymous
            && temp.path().exists()
        {
            return Ok(temp);
        }
        let mut named = Builder::new();
        named.prefix(PREFIX).permissions(Permissions::from_mode(MODE));
        named.tempfile_in(folder).map(Self::Named)
    }

    pub fn file(&self) -> &File {
        match self {
            Self::Anonymous(file) => file,
            Self::Named(file) => file.as_file(),
        }
    }

    /// A path by which another program can open it.
    pub fn path(&self) -> PathBuf {
        match self {
            Self::Anonymous(file) => {
                format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()).into()
            }
            Self::Named(file) => file.path().into(),
        }
    }

    /// Atomically replaces `target` with this file.
    pub fn persist(self, target: &Path) -> io::Result<()> {
        let link = |name: &Path| Ok(linkat(CWD, self.path(), CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        let named = match self {
            Self::Anonymous(_) => {
                let folder = target.with_file_name("");
                Builder::new().prefix(PREFIX).make_in(folder, link)?.into_temp_path()
            }
            Self::Named(file) => file.into_temp_path(),
        };
        Ok(named.persist(target)?)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_folder_shows_nothing_until_the_file_is_persisted() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, target) = (folder.path(), folder.path().join("image"));
        fs::write(&target, "old").unwrap();
        let temp = TempFile::new(folder).unwrap();
        fs::write(temp.path(), "new").unwrap();
        let seen = || (fs::read_dir(folder).unwrap().count(), fs::read_to_string(&target).unwrap());
        assert_eq!(seen(), (1, "old".into()));
        temp.persist(&target).unwrap();
        assert_eq!(seen(), (1, "new".into()));
    }
}
