//! Makes a recipe's products. They are built in a scratch folder under a lock and renamed into
//! place, so a folder of products is always complete.

use std::collections::BTreeSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use sha2::{Digest, Sha256};

use super::{Checksum, Download, Error, Recipe};

/// A step of a fetch. curl and the recipe's script report the rest on standard error themselves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress<'a> {
    /// Another process is fetching the same recipe.
    Waiting,
    /// Work starts on the recipe with this description.
    Making(&'a str),
    /// This URL is being downloaded.
    Downloading(&'a str),
}

impl Recipe {
    /// Makes the recipe's own products unless the cache has them, and returns their folder.
    /// A stand-in is never fetched in their place.
    pub fn fetch(&self, report: &mut dyn FnMut(Progress)) -> Result<PathBuf, Error> {
        let folder = self.folder();
        if folder.is_dir() {
            return Ok(folder);
        }
        self.check()?;
        for need in &self.needs {
            need.fetch(report)?;
        }
        let scratch = Scratch::acquire(&self.cache.join("scratch"), &self.key, report)?;
        if !folder.is_dir() {
            report(Progress::Making(self.description()));
            let products = self.make(&scratch, report)?;
            fs::create_dir_all(self.products_root())
                .and_then(|()| fs::rename(products, &folder))
                .map_err(Error::cache(&folder))?;
        }
        Ok(folder)
    }

    /// Refuses, before any download, a recipe that cannot succeed.
    fn check(&self) -> Result<(), Error> {
        let named = self.spec.downloads.keys().chain(self.spec.needs.keys());
        let files = self.files.iter().map(|(path, _)| file_name(path));
        let mut names = files.chain(named.map(|name| OsStr::new(&name.0)));
        let mut seen = BTreeSet::new();
        if let Some(name) = names.find(|name| !seen.insert(*name)) {
            return Err(Error::Clash {
                recipe: self.path.clone(),
                name: name.display().to_string(),
            });
        }

        let curl = (!self.spec.downloads.is_empty()).then_some("curl");
        let tools: Vec<_> = (self.spec.tools.iter().map(String::as_str).chain(curl))
            .filter(|tool| !env::split_paths(&search_path()).any(|dir| dir.join(tool).is_file()))
            .map(String::from)
            .collect();
        if !tools.is_empty() {
            return Err(Error::MissingTools { recipe: self.path.clone(), tools });
        }
        Ok(())
    }

    /// Runs the script, and returns its output folder. The working folder holds only what the cache
    /// key covers, so the script cannot come to depend on more.
    fn make(&self, scratch: &Scratch, report: &mut dyn FnMut(Progress)) -> Result<PathBuf, Error> {
        let (work, out) = (scratch.folder.join("work"), scratch.folder.join("out"));
        for folder in [&work, &out] {
            fs::create_dir_all(folder).map_err(Error::cache(folder))?;
        }
        for (path, content) in &self.files {
            fs::write(work.join(file_name(path)), content).map_err(Error::cache(&work))?;
        }
        for (name, need) in self.spec.needs.keys().zip(&self.needs) {
            symlink(need.folder(), work.join(&name.0)).map_err(Error::cache(&work))?;
        }
        for (name, download) in &self.spec.downloads {
            report(Progress::Downloading(&download.url));
            self.download(download, &work.join(&name.0), scratch)?;
        }

        let script = self.files[0].0.clone();
        let urls = Vec::from_iter(self.spec.downloads.values().map(|file| file.url.as_str()));
        // The user's own $PACKAGES is no part of the cache key.
        let no_packages = self.spec.takes_packages.then_some(("PACKAGES", ""));
        let status = scratch.run(
            Command::new("bash")
                .args(["-euo", "pipefail", "--"])
                .arg(file_name(&script))
                .current_dir(&work)
                .envs([("LC_ALL", "C"), ("DOWNLOAD_URLS", &urls.join(" "))])
                .envs(no_packages)
                .envs(&self.spec.env)
                .env("OUT", &out),
        )?;
        if !status.success() {
            return Err(Error::Script { script, status });
        }
        match fsync_all(&out).map_err(Error::cache(&out))? {
            0 => Err(Error::NoProducts { script }),
            _ => Ok(out),
        }
    }

    fn download(&self, download: &Download, file: &Path, scratch: &Scratch) -> Result<(), Error> {
        let url = download.url.clone();
        let meter =
            if io::stderr().is_terminal() { "--progress-bar" } else { "--no-progress-meter" };
        let status = scratch.run(
            Command::new("curl")
                .args([meter, "--fail", "--location", "--globoff", "--retry", "2"])
                .args(["--connect-timeout", "20", "--speed-time", "60", "--url", &url, "--output"])
                .arg(file),
        )?;
        if !status.success() {
            return Err(Error::Download { url, status });
        }
        let mut hash = Sha256::new();
        File::open(file)
            .and_then(|mut file| io::copy(&mut file, &mut hash))
            .map_err(Error::cache(file))?;
        let found = Checksum::from(hash);
        if found != download.sha256 {
            let recipe = self.path.clone();
            let expected = download.sha256.0.clone();
            return Err(Error::WrongHash { recipe, url, expected, found: found.0 });
        }
        Ok(())
    }
}

/// A scratch folder for one recipe, and the file lock that guards it.
struct Scratch {
    folder: PathBuf,
    lock: File,
}

impl Scratch {
    fn acquire(parent: &Path, key: &str, report: &mut dyn FnMut(Progress)) -> Result<Self, Error> {
        let folder = parent.join(key);
        let mut acquire = || {
            fs::create_dir_all(parent)?;
            let path = parent.join(format!("{key}.lock"));
            let lock = File::options().read(true).append(true).create(true).open(path)?;
            if lock.try_lock().is_err() {
                report(Progress::Waiting);
                lock.lock()?;
            }
            // Remove what an interrupted fetch left.
            if folder.exists() {
                fs::remove_dir_all(&folder)?;
            }
            Ok(lock)
        };
        let lock = acquire().map_err(Error::cache(&folder))?;
        Ok(Self { folder, lock })
    }

    /// Runs `command` with the empty lock file as its standard input. That way it holds the lock
    /// too, and cannot write into the next fetch's folder if it outlives this process.
    fn run(&self, command: &mut Command) -> Result<ExitStatus, Error> {
        command.env("PATH", search_path()).stdout(io::stderr());
        self.lock.try_clone().and_then(|lock| command.stdin(lock).status()).map_err(|cause| {
            Error::Spawn { program: command.get_program().display().to_string(), cause }
        })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Anything left over is removed, or reported, by the next `acquire`.
        let _ = fs::remove_dir_all(&self.folder);
        let _ = self.lock.unlock();
    }
}

fn file_name(path: &Path) -> &OsStr {
    path.file_name().unwrap_or_default()
}

/// Debian keeps mke2fs and its like out of an ordinary user's `PATH`.
fn search_path() -> OsString {
    let mut path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.push(":/usr/sbin:/sbin");
    path
}

/// Calls fsync on each file in `folder`, recursively, so that a power cut cannot leave empty
/// products under a finished name. Returns the number of files.
fn fsync_all(folder: &Path) -> io::Result<usize> {
    fs::read_dir(folder)?.try_fold(0, |count, entry| {
        let entry = entry?;
        let kind = entry.file_type()?;
        if kind.is_dir() {
            return Ok(count + fsync_all(&entry.path())?);
        }
        if kind.is_file() {
            File::open(entry.path())?.sync_all()?;
        }
        Ok(count + 1)
    })
}
