//! HTTP as a registry needs it: TLS unless on loopback, redirects that carry no login elsewhere,
//! and failures that say whether to try again.

use std::io::{self, Read};
use std::net::IpAddr;
use std::time::Duration;

use hardtack_oci::{Error, limit};
use ureq::http::{Uri, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, RequestBuilder};

pub type Response = ureq::http::Response<Body>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a server may send nothing.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 10;

pub struct Failure {
    pub error: Error,
    /// Whether the same request could succeed in a moment.
    pub is_transient: bool,
}

impl Failure {
    /// A connection that failed, or that broke.
    pub fn of_connection(host: &str, error: impl Into<ureq::Error>) -> Self {
        let error = error.into();
        let is_tls = match &error {
            ureq::Error::Io(error) => error.get_ref().is_some_and(|e| e.is::<rustls::Error>()),
            error => matches!(error, ureq::Error::Rustls(_) | ureq::Error::Tls(_)),
        };
        let remedy = if is_tls {
            "a registry needs HTTPS unless it is on loopback: add its CA to this system's store, \
             or name the CA's certificate in SSL_CERT_FILE"
        } else {
            "check the registry's name, the network, and HTTPS_PROXY if there is a proxy"
        };
        let cause = format!("the connection to {host} failed: {error}");
        Self { error: Error::new(cause, remedy), is_transient: !is_tls }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, is_transient: false }
    }
}

pub struct Client {
    agent: Agent,
    /// Whether the registry is on loopback. No other may send this machine there without TLS.
    is_local: bool,
}

impl Client {
    /// A client for the registry at `authority`.
    pub fn new(authority: &str) -> Self {
        #[allow(deprecated, reason = "AWS-LC adds post-quantum key exchange, and a long build")]
        let provider = rustls::crypto::ring::default_provider();
        // It fails only if an earlier client has installed it.
        _ = provider.install_default();
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .user_agent(concat!("hardtack/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(READ_TIMEOUT))
            .http_status_as_error(false)
            .max_redirects(0);
        let is_local = format!("https://{authority}/").parse().is_ok_and(|uri| is_loopback(&uri));
        Self { agent: config.build().new_agent(), is_local }
    }

    pub fn is_local(&self) -> bool {
        self.is_local
    }

    /// Gets `url` with `query`, and follows redirects. Only its own origin sees `authorization`.
    pub fn get(
        &self,
        url: &str,
        query: &[(&str, &str)],
        headers: &[(&str, &str)],
        authorization: Option<&str>,
    ) -> Result<Response, Failure> {
        let first = self.check(url)?;
        let (mut uri, mut query) = (first.clone(), query);
        for _ in 0..=MAX_REDIRECTS {
            let is_own = origin(&uri) == origin(&first);
            let login = authorization.filter(|_| is_own).map(|value| ("authorization", value));
            let mut request = direct(self.agent.get(&uri), &uri).query_pairs(query.iter().copied());
            for &(name, value) in headers.iter().chain(&login) {
                request = request.header(name, value);
            }
            let mut response = request.call().map_err(|e| Failure::of_connection(host(&uri), e))?;
            let location =
                text(&response, "location").filter(|_| response.status().is_redirection());
            uri = match location {
                Some(path) if path.starts_with('/') => self.check(&(origin(&uri) + path))?,
                Some(url) => self.check(url)?,
                None => {
                    // Nor may another origin say where the login is to be sent.
                    if !is_own {
                        response.headers_mut().remove(header::WWW_AUTHENTICATE);
                    }
                    return Ok(response);
                }
            };
            query = &[];
        }
        Err(misconfigured(format!("{} redirects more than {MAX_REDIRECTS} times", host(&first))))
    }

    pub fn post(&self, url: &str, form: &[(&str, &str)]) -> Result<Response, Failure> {
        let uri = self.check(url)?;
        let response = direct(self.agent.post(&uri), &uri).send_form(form.iter().copied());
        response.map_err(|error| Failure::of_connection(host(&uri), error))
    }

    fn check(&self, url: &str) -> Result<Uri, Failure> {
        // A query may hold a signature, so it stays out of messages.
        let shown = url.split('?').next().unwrap_or_default();
        let uri: Uri = url.parse().map_err(|_| misconfigured(format!("{shown:?} is not a URL")))?;
        match uri.scheme_str() {
            Some("https") => Ok(uri),
            Some("http") if self.is_local && is_loopback(&uri) => Ok(uri),
            _ => {
                Err(misconfigured(format!("the registry refers to {shown:?}, which is not HTTPS")))
            }
        }
    }
}

/// A header's value.
pub fn text<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The body of a response that is a JSON document.
pub fn document(response: Response, host: &str) -> Result<Vec<u8>, Failure> {
    let (mut body, mut bytes) =
        (response.into_body().into_reader().take(limit::DOCUMENT + 1), Vec::new());
    io::copy(&mut body, &mut bytes).map_err(|error| Failure::of_connection(host, error))?;
    if body.limit() == 0 {
        let most = limit::DOCUMENT >> 20;
        return Err(misconfigured(format!(
            "{host} sent a JSON document past the limit of {most} MiB"
        )));
    }
    Ok(bytes)
}

pub fn misconfigured(cause: String) -> Failure {
    Error::new(cause, "check the image's name, or tell the registry's operator").into()
}

/// A proxy's loopback is not this machine's.
fn direct<B>(request: RequestBuilder<B>, uri: &Uri) -> RequestBuilder<B> {
    if is_loopback(uri) { request.config().proxy(None).build() } else { request }
}

fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn host(uri: &Uri) -> &str {
    uri.authority().map_or("", |authority| authority.as_str())
}

fn origin(uri: &Uri) -> String {
    format!("{}://{}", uri.scheme_str().unwrap_or_default(), host(uri))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_only_for_a_registry_on_loopback_and_only_to_loopback() {
        for (registry, url, is_allowed) in [
            ("localhost:5000", "http://localhost:5000/v2/", true),
            ("127.0.0.2", "http://[::1]:5001/token", true),
            ("[::1]:5000", "https://auth.example/token", true),
            ("localhost:5000", "http://auth.example/token", false),
            ("localhost:5000", "http://localhost.example/", false),
            ("localhost:5000", "http://localhost@auth.example/", false),
            ("registry.example", "http://registry.example/v2/", false),
            ("registry.example", "http://localhost/", false),
            ("registry.example", "ftp://registry.example/", false),
        ] {
            assert_eq!(Client::new(registry).check(url).is_ok(), is_allowed, "{registry}: {url}");
        }
    }
}
