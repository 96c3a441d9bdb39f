//! Reads one repository of a registry (OCI distribution specification, "Pull"), logging in as
//! Docker's token authentication describes.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use docker_credential::DockerCredential::{self, IdentityToken, UsernamePassword};
use hardtack_oci::{Digest, Error, Reference};
use http_auth::ChallengeRef;
use serde_json::Value;
use ureq::http::StatusCode;

use super::http::{self, Client, Failure, Response};
use super::logins;

const DEFAULT_REGISTRY_HOST: &str = "registry-1.docker.io";
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
/// The characters of a registry's own message that are shown.
const MAX_MESSAGE: usize = 200;

pub struct Repository<'a> {
    reference: &'a Reference,
    host: &'a str,
    client: Client,
    scheme: &'static str,
    /// The `Authorization` header that answered the last challenge.
    authorization: Option<String>,
    /// Where the login in use is stored.
    login_file: Option<PathBuf>,
}

impl<'a> Repository<'a> {
    /// Connects to nothing yet.
    pub fn new(reference: &'a Reference) -> Self {
        let is_default = reference.registry == Reference::DEFAULT_REGISTRY;
        let host = if is_default { DEFAULT_REGISTRY_HOST } else { &reference.registry };
        let client = Client::new(host);
        let scheme = if client.is_local() { "http" } else { "https" };
        Self { reference, host, client, scheme, authorization: None, login_file: None }
    }

    pub fn host(&self) -> &'a str {
        self.host
    }

    /// The manifest or index that has this tag or digest.
    pub fn manifest(&mut self, name: &str) -> Result<Vec<u8>, Failure> {
        let response = self.get(&format!("manifests/{name}"), &[("accept", MANIFEST_TYPES)])?;
        let stated = http::text(&response, "docker-content-digest");
        let stated = stated.and_then(|digest| Digest::try_from(digest.to_owned()).ok());
        let bytes = http::document(response, self.host)?;
        if let Some(Err(mismatch)) = stated.map(|digest| digest.verify(&Digest::of(&bytes))) {
            return Err(http::misconfigured(mismatch.cause));
        }
        Ok(bytes)
    }

    /// A blob from the offset `from` if the status is 206, and from its start otherwise.
    pub fn blob(&mut self, digest: &Digest, from: u64) -> Result<Response, Failure> {
        let range = format!("bytes={from}-");
        self.get(&format!("blobs/{digest}"), (from != 0).then_some(("range", &*range)).as_slice())
    }

    fn get(&mut self, path: &str, headers: &[(&str, &str)]) -> Result<Response, Failure> {
        let send = |this: &Self| {
            let url =
                format!("{}://{}/v2/{}/{path}", this.scheme, this.host, this.reference.repository);
            this.client.get(&url, &[], headers, this.authorization.as_deref())
        };
        let mut response = send(self)?;
        // That is how a registry on loopback that does have TLS answers plain HTTP.
        if self.scheme == "http" && response.status() == StatusCode::BAD_REQUEST {
            self.scheme = "https";
            response = send(self)?;
        }
        // The first request is challenged, and so is any whose token has expired.
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(authorization) = self.answer(&response)?
        {
            self.authorization = Some(authorization);
            response = send(self)?;
        }
        self.check(response, path)
    }

    /// The `Authorization` header that answers a 401, if there is one to give.
    fn answer(&mut self, response: &Response) -> Result<Option<String>, Failure> {
        let headers = response.headers().get_all("www-authenticate").into_iter();
        let parsed =
            headers.filter_map(|value| http_auth::parse_challenges(value.to_str().ok()?).ok());
        let challenges = Vec::from_iter(parsed.flatten());
        let offered = |scheme| challenges.iter().find(|c| c.scheme.eq_ignore_ascii_case(scheme));
        let login = logins::find(self.reference)?;
        self.login_file = login.as_ref().map(|login| login.file.clone());
        let credential = login.map(|login| login.credential);
        if let Some(challenge) = offered("bearer") {
            return Ok(Some(format!("Bearer {}", self.token(challenge, credential.as_ref())?)));
        }
        Ok(offered("basic").and(credential.as_ref()).and_then(basic))
    }

    /// Asks the server that `challenge` names for a token. A public image needs no `credential`.
    fn token(
        &self,
        challenge: &ChallengeRef,
        credential: Option<&DockerCredential>,
    ) -> Result<String, Failure> {
        let parameter = |name: &str| {
            let found = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let (realm, service) = (parameter("realm").unwrap_or_default(), parameter("service"));
        let scope = format!("repository:{}:pull", self.reference.repository);
        let mut fields = vec![("scope", &*scope)];
        fields.extend(service.as_deref().map(|service| ("service", service)));
        let response = if let Some(IdentityToken(token)) = credential {
            let grant = [
                ("grant_type", "refresh_token"),
                ("refresh_token", token),
                ("client_id", "hardtack"),
            ];
            self.client.post(&realm, &[&fields[..], &grant].concat())?
        } else {
            self.client.get(&realm, &fields, &[], credential.and_then(basic).as_deref())?
        };
        let body = http::document(self.check(response, "a token")?, self.host)?;
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let is_valid =
            |token: &&str| !token.is_empty() && token.chars().all(|c| c.is_ascii_graphic());
        let token =
            ["token", "access_token"].iter().find_map(|key| body[key].as_str().filter(is_valid));
        let missing =
            || http::misconfigured(format!("the login server of {} sent no token", self.host));
        token.map(Into::into).ok_or_else(missing)
    }

    /// Turns a status other than success into an error.
    fn check(&self, response: Response, asked_for: &str) -> Result<Response, Failure> {
        let (status, registry) = (response.status(), &self.reference.registry);
        if status.is_success() {
            return Ok(response);
        }
        let body = http::document(response, self.host).unwrap_or_default();
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let message = body["errors"][0]["message"].as_str();
        let message = message
            .map(|text| format!(": {:?}", String::from_iter(text.chars().take(MAX_MESSAGE))));
        let answer = format!("{status}{}", message.unwrap_or_default());
        let log_in = format!(
            "check the image's name, and run `docker login {registry}` or `podman login {registry}`"
        );
        let is_transient = matches!(status.as_u16(), 408 | 429 | 500 | 502..=504);
        let error = match (status.as_u16(), &self.login_file) {
            (401 | 403, Some(file)) => Error::new(
                format!("{registry} refused the login from {} ({answer})", file.display()),
                log_in,
            ),
            (401 | 403, None) => Error::new(
                format!("{registry} needs a login, and none is stored ({answer})"),
                log_in,
            ),
            (404, _) => Error::new(
                format!("{registry} does not have {asked_for} ({answer})"),
                "check the image's name and tag. If a pinned image was deleted, run `hardtack fetch --update`",
            ),
            (429, _) => Error::new(
                format!("{registry} has a rate limit, which was reached ({answer})"),
                "try again later, or log in, which often raises it",
            ),
            _ => Error::new(
                format!("{registry} failed to send {asked_for} ({answer})"),
                "try again later, or tell the registry's operator",
            ),
        };
        Err(Failure { error, is_transient })
    }
}

fn basic(credential: &DockerCredential) -> Option<String> {
    let UsernamePassword(user, password) = credential else { return None };
    Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
}
