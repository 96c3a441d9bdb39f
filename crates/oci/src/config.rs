//! An image's configuration (OCI image specification, config.md, and Docker's additions).

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::de::{self, DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::{Digest, Error, Result};

/// How an image asks to be run. What it leaves unset is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunConfig {
    /// The program and its first arguments.
    pub entrypoint: Vec<String>,
    /// The remaining arguments, or the program if there is no entrypoint.
    pub cmd: Vec<String>,
    /// `NAME=value`
    pub env: Vec<String>,
    /// `USER[:GROUP]`, by name or number.
    pub user: String,
    /// The working folder.
    pub workdir: String,
    /// A signal's name or number.
    pub stop_signal: String,
    /// The folders that are meant for lasting data, sorted.
    pub volumes: Vec<String>,
    /// The command that tells whether it is healthy.
    pub healthcheck: Option<Healthcheck>,
}

/// A Dockerfile's `HEALTHCHECK`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Healthcheck {
    /// The program and its arguments. A shell command is already wrapped in the image's shell.
    pub command: Vec<String>,
    /// How long one check may take.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Platform {
    #[serde(default)]
    os: String,
    #[serde(default)]
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    pub fn is_linux_amd64(&self) -> bool {
        self.os == "linux" && self.architecture == "amd64"
    }

    /// Whether it needs no more than the first x86-64 CPUs had.
    pub fn is_baseline(&self) -> bool {
        self.is_linux_amd64() && matches!(self.variant.as_deref(), None | Some("" | "v1"))
    }

    /// BuildKit gives this platform to attestations, so that no runtime picks one.
    pub fn is_unknown(&self) -> bool {
        self.os == "unknown" && self.architecture == "unknown"
    }

    /// The error for an image that is only for the `others`.
    pub fn unsupported(others: &[Self]) -> Error {
        let others = Vec::from_iter(others.iter().map(Self::to_string)).join(", ");
        Error::new(
            format!("the image is for {others}, and not for linux/amd64"),
            "choose another, or build or pull it with `--platform linux/amd64`",
        )
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os.escape_debug(), self.architecture.escape_debug())?;
        self.variant.iter().try_for_each(|variant| write!(f, "/{}", variant.escape_debug()))
    }
}

// Go writes `null` for a list or a map that is unset, hence the `Option`s.
#[derive(Deserialize)]
pub struct Config {
    #[serde(flatten)]
    pub platform: Platform,
    rootfs: RootFs,
    #[serde(default, deserialize_with = "in_any_case")]
    config: Option<Execution>,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<Digest>>,
}

/// Nix passes on these keys as they were typed, and Go matches them in any case.
#[derive(Default, Deserialize)]
struct Execution {
    entrypoint: Option<Words>,
    cmd: Option<Words>,
    env: Option<Vec<String>>,
    user: Option<String>,
    workingdir: Option<String>,
    stopsignal: Option<String>,
    volumes: Option<BTreeMap<String, IgnoredAny>>,
    #[serde(default, deserialize_with = "in_any_case")]
    healthcheck: Option<HealthConfig>,
    shell: Option<Words>,
}

#[derive(Deserialize)]
struct HealthConfig {
    test: Option<Vec<String>>,
    /// In nanoseconds. Zero is unset.
    timeout: Option<u64>,
}

/// Docker takes a string for a list of one word.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a command is not a list of strings")]
enum Words {
    One(String),
    List(Vec<String>),
}

fn words(words: Option<Words>) -> Vec<String> {
    match words {
        Some(Words::One(word)) => vec![word],
        Some(Words::List(words)) => words,
        None => Vec::new(),
    }
}

/// Reads an object, or `null`, with its keys in lowercase.
fn in_any_case<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    source: D,
) -> Result<Option<T>, D::Error> {
    let Some(object) = Option::<Map<String, Value>>::deserialize(source)? else { return Ok(None) };
    let object = object.into_iter().map(|(key, value)| (key.to_ascii_lowercase(), value));
    serde_json::from_value(object.collect()).map_err(de::Error::custom)
}

impl Config {
    /// The digest of each layer's uncompressed tar archive.
    pub fn diff_ids(&self) -> &[Digest] {
        self.rootfs.diff_ids.as_deref().unwrap_or_default()
    }

    pub fn into_run_config(self) -> Result<RunConfig> {
        let config = self.config.unwrap_or_default();
        let healthcheck = config.healthcheck.map(|health| health.resolve(words(config.shell)));
        Ok(RunConfig {
            entrypoint: words(config.entrypoint),
            cmd: words(config.cmd),
            env: config.env.unwrap_or_default(),
            user: config.user.unwrap_or_default(),
            workdir: config.workingdir.unwrap_or_default(),
            stop_signal: config.stopsignal.unwrap_or_default(),
            volumes: config.volumes.unwrap_or_default().into_keys().collect(),
            healthcheck: healthcheck.transpose()?.flatten(),
        })
    }
}

impl HealthConfig {
    fn resolve(self, shell: Vec<String>) -> Result<Option<Healthcheck>> {
        let test = self.test.unwrap_or_default();
        let Some((kind, words)) = test.split_first() else { return Ok(None) };
        let mut command = match (kind.as_str(), words) {
            ("NONE", _) => return Ok(None),
            ("CMD", [_, ..]) => Vec::new(),
            ("CMD-SHELL", [_, ..]) if shell.is_empty() => vec!["/bin/sh".into(), "-c".into()],
            ("CMD-SHELL", [_, ..]) => shell,
            _ => return Err(Error::damaged(format!("the health check {test:?} is not a command"))),
        };
        command.extend_from_slice(words);
        let timeout = self.timeout.filter(|&nanos| nanos != 0).map(Duration::from_nanos);
        Ok(Some(Healthcheck { command, timeout }))
    }
}
