//! Finds the login that `docker login` or `podman login` stored for a registry.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use docker_credential::{CredentialRetrievalError, DockerCredential};
use hardtack_oci::{Error, Reference};
use serde_json::Value;

/// The name under which Docker stores the login of its default registry.
const DEFAULT_REGISTRY_KEY: &str = "https://index.docker.io/v1/";
/// What a credential helper prints if it has no login for a registry.
const HELPER_HAS_NONE: &str = "credentials not found";

pub struct Login {
    pub credential: DockerCredential,
    /// The file that has it, or that names the helper that has it.
    pub file: PathBuf,
}

/// The login of the first file that has one for `reference`.
pub fn find(reference: &Reference) -> Result<Option<Login>, Error> {
    for file in files() {
        if let Some(credential) = find_in(&file, reference)? {
            return Ok(Some(Login { credential, file }));
        }
    }
    Ok(None)
}

/// Docker's file, and Podman's as containers-auth.json(5) lists them.
fn files() -> impl Iterator<Item = PathBuf> {
    let var = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let in_home = |name| env::home_dir().map(|home| home.join(name));
    let podman = |folder: PathBuf| folder.join("containers/auth.json");
    let uid = rustix::process::getuid().as_raw();
    let without_session = format!("/run/containers/{uid}/auth.json").into();
    [
        var("REGISTRY_AUTH_FILE"),
        var("DOCKER_CONFIG").or_else(|| in_home(".docker")).map(|dir| dir.join("config.json")),
        Some(var("XDG_RUNTIME_DIR").map_or(without_session, podman)),
        var("XDG_CONFIG_HOME").or_else(|| in_home(".config")).map(podman),
    ]
    .into_iter()
    .flatten()
}

fn find_in(file: &Path, reference: &Reference) -> Result<Option<DockerCredential>, Error> {
    let text = match fs::read_to_string(file) {
        // Another user's file, as after `su`, is no reason to refuse a public image.
        Err(error)
            if [io::ErrorKind::NotFound, io::ErrorKind::PermissionDenied]
                .contains(&error.kind()) =>
        {
            return Ok(None);
        }
        text => text.map_err(Error::io("read", file))?,
    };
    let unusable = |cause: String, remedy: &str| {
        Error::new(format!("cannot use the logins of {}: {cause}", file.display()), remedy)
    };
    let text = text.trim_start_matches('\u{feff}').trim_end();
    if text.is_empty() {
        return Ok(None);
    }
    let mut config: Value = serde_json::from_str(text).map_err(|error| {
        unusable(error.to_string(), "correct the file, or remove it and log in")
    })?;
    remove_empty_strings(&mut config);
    let key = key(&config, reference);
    match docker_credential::get_credential_from_reader(config.to_string().as_bytes(), &key) {
        // That is how older versions of docker-credential-pass say that they have none.
        Ok(DockerCredential::UsernamePassword(user, password))
            if user.is_empty() && password.is_empty() =>
        {
            Ok(None)
        }
        Ok(credential) => Ok(Some(credential)),
        Err(CredentialRetrievalError::NoCredentialConfigured) => Ok(None),
        Err(CredentialRetrievalError::HelperFailure { helper, stdout, stderr }) => {
            if stdout.contains(HELPER_HAS_NONE) {
                return Ok(None);
            }
            let cause = format!("{helper} failed: {:?}", (stdout + &stderr).trim());
            Err(unusable(cause, "unlock the helper's store, or log in again"))
        }
        Err(CredentialRetrievalError::HelperCommunicationError) => {
            let helper = config["credHelpers"][&key].as_str().or(config["credsStore"].as_str());
            let cause = format!("cannot run docker-credential-{}", helper.unwrap_or_default());
            Err(unusable(cause, "put that program on the PATH, or remove it from the file"))
        }
        Err(error) => Err(unusable(error.to_string(), "log in again")),
    }
}

/// To Docker, an empty string is a key that is not there.
fn remove_empty_strings(value: &mut Value) {
    if let Value::Object(object) = value {
        object.retain(|_, value| value != "");
        object.values_mut().for_each(remove_empty_strings);
    }
}

/// The name to look up. Podman can store a login for a part of a registry, and the longest counts.
fn key(config: &Value, Reference { registry, repository, .. }: &Reference) -> String {
    let name = format!("{registry}/{repository}");
    let mut prefixes = std::iter::successors(Some(&*name), |name| Some(name.rsplit_once('/')?.0));
    let is_stored =
        |key: &&str| ["auths", "credHelpers"].iter().any(|at| config[at].get(key).is_some());
    let is_default = registry == Reference::DEFAULT_REGISTRY;
    prefixes
        .find(is_stored)
        .unwrap_or(if is_default { DEFAULT_REGISTRY_KEY } else { registry })
        .into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_default_registry_has_a_key_in_each_tools_spelling() {
        let postgres = Reference::parse("postgres").unwrap();
        assert_eq!(key(&json!({}), &postgres), DEFAULT_REGISTRY_KEY);
        let podman = json!({ "auths": { Reference::DEFAULT_REGISTRY: {} } });
        assert_eq!(key(&podman, &postgres), Reference::DEFAULT_REGISTRY);
    }
}
