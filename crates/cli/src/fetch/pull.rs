//! Copies what the store lacks of an image from its registry.

use std::io::Read;
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};
use hardtack_bake::Size;
use hardtack_oci::{Descriptor, Digest, Document, Error, Manifest, Reference, Store};
use ureq::http::StatusCode;

use super::http::{self, Failure};
use super::registry::Repository;
use crate::progress::Step;

/// Waits of 0.5, 1, 2, 4 and 8 seconds.
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(500)).with_max_times(5);
const BUFFER_LEN: usize = 128 << 10;

/// Makes the image whole in `store`, and returns its digest: `pin`, or else what the tag names now.
/// An image that is pinned and whole needs no network.
pub fn pull(
    guest: &str,
    reference: &Reference,
    pin: Option<&Digest>,
    store: &Store,
) -> Result<Digest, Error> {
    let mut pull = Pull { guest, store, repository: Repository::new(reference) };
    let top = match pin {
        Some(pin) => pin.clone(),
        None => {
            eprintln!("{guest}: looking up {reference}");
            pull.look_up(reference.tag.as_deref().expect("a digest is its own pin"))?
        }
    };
    let manifest = Manifest::find(&top, &mut |kind, digest| pull.document(kind, digest))?;
    for (index, layer) in manifest.layers.iter().enumerate() {
        if !store.has(&layer.digest) {
            let what = format!("{guest}'s layer {} of {}", index + 1, manifest.layers.len());
            let step = Step::begin("pulling", format!("{what} ({})", Size(layer.size)));
            let report = |done| step.count(&what, done, layer.size);
            retry(guest, |line| step.say(line), || pull.layer(layer, &report))?;
        }
    }
    Ok(top)
}

struct Pull<'a> {
    guest: &'a str,
    store: &'a Store,
    repository: Repository<'a>,
}

impl Pull<'_> {
    fn look_up(&mut self, tag: &str) -> Result<Digest, Error> {
        let bytes = retry(self.guest, say, || self.repository.manifest(tag))?;
        let digest = Digest::of(&bytes);
        self.store.add(&digest, &bytes).map(|()| digest)
    }

    fn document(&mut self, kind: Document, digest: &Digest) -> Result<Vec<u8>, Error> {
        if let Some(bytes) = self.store.document(digest) {
            return Ok(bytes);
        }
        let repository = &mut self.repository;
        let bytes = retry(self.guest, say, || match kind {
            Document::Manifest => repository.manifest(digest.as_str()),
            Document::Config => http::document(repository.blob(digest, 0)?, repository.host()),
        })?;
        self.store.add(digest, &bytes).map(|()| bytes)
    }

    /// One attempt, which goes on from where the last one stopped, even in an earlier run.
    fn layer(&mut self, layer: &Descriptor, report: &dyn Fn(u64)) -> Result<(), Failure> {
        let mut blob = self.store.begin(&layer.digest)?;
        let mut start = blob.written()?;
        if start < layer.size {
            let response = self.repository.blob(&layer.digest, start)?;
            if response.status() != StatusCode::PARTIAL_CONTENT {
                blob.clear()?;
                start = 0;
            }
            let broken = |error| Failure::of_connection(self.repository.host(), error);
            let mut body = response.into_body().into_reader().take(layer.size - start);
            let mut buffer = vec![0; BUFFER_LEN];
            while body.limit() != 0 {
                report(layer.size - body.limit());
                match body.read(&mut buffer).map_err(broken)? {
                    0 => return Err(broken(std::io::ErrorKind::UnexpectedEof.into())),
                    len => blob.append(&buffer[..len])?,
                }
            }
        }
        // If the part that was kept is to blame, a download from the start will do.
        blob.finish().map_err(|error| Failure { error, is_transient: start != 0 })
    }
}

fn retry<T>(
    guest: &str,
    say: impl Fn(&str),
    attempt: impl FnMut() -> Result<T, Failure>,
) -> Result<T, Error> {
    let announce = |failure: &Failure, wait: Duration| {
        say(&format!("{guest}: {}; trying again in {wait:?}", failure.error));
    };
    let result =
        attempt.retry(BACKOFF).when(|failure| failure.is_transient).notify(announce).call();
    result.map_err(|failure| failure.error)
}

fn say(line: &str) {
    eprintln!("{line}");
}
