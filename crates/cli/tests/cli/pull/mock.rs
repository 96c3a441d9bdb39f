//! An HTTP server on loopback, and an image for it to serve.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread;

use hardtack_oci::Digest;
use serde_json::json;

use crate::shell::Shell;

/// Answers each request, given as its text, on a connection of its own. Returns the address.
pub fn serve(mut answer: impl FnMut(&str) -> Vec<u8> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for stream in listener.incoming().map(Result::unwrap) {
            let (mut reader, mut request) = (BufReader::new(&stream), String::new());
            while reader.read_line(&mut request).unwrap() > 2 {}
            let len = header(&request, "content-length").map_or(0, |len| len.parse().unwrap());
            reader.take(len).read_to_string(&mut request).unwrap();
            // The client may hang up on a body that it refuses.
            _ = (&stream).write_all(&answer(&request));
        }
    });
    address
}

pub fn header<'a>(request: &'a str, name: &str) -> Option<&'a str> {
    request.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

pub fn path(request: &str) -> &str {
    request.split(' ').nth(1).unwrap()
}

pub fn response(status: u16, headers: &[&str], body: &[u8]) -> Vec<u8> {
    let headers = String::from_iter(headers.iter().map(|header| format!("{header}\r\n")));
    let len = body.len();
    let head = format!(
        "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {len}\r\n{headers}\r\n"
    );
    [head.as_bytes(), body].concat()
}

/// `db:1`, an index for two platforms. Its file `/version` is `mock`.
#[derive(Clone)]
pub struct Image {
    blobs: BTreeMap<String, Vec<u8>>,
    pub layer: Vec<u8>,
}

impl Image {
    pub fn new(architecture: &str) -> Self {
        let layer = Shell::new().ok("printf mock >version; tar -c version").into_bytes();
        let mut blobs = BTreeMap::new();
        let mut add = |kind: &str, bytes: Vec<u8>| {
            let (digest, size) = (Digest::of(&bytes).to_string(), bytes.len());
            blobs.insert(digest.clone(), bytes);
            json!({ "mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": size })
        };
        let layers = [add("layer.v1.tar", layer.clone())];
        let rootfs = json!({ "diff_ids": [layers[0]["digest"]] });
        let config = json!({ "os": "linux", "architecture": architecture, "rootfs": rootfs });
        let manifest =
            json!({ "config": add("config.v1+json", config.to_string().into()), "layers": layers });
        let absent = json!({
            "digest": Digest::of(b"").as_str(), "size": 0, "platform": { "os": "linux", "architecture": "s390x" },
        });
        let index =
            json!({ "manifests": [absent, add("manifest.v1+json", manifest.to_string().into())] });
        blobs.insert("1".into(), index.to_string().into());
        Self { blobs, layer }
    }

    fn blob(&self, request: &str) -> &Vec<u8> {
        &self.blobs[path(request).rsplit('/').next().unwrap()]
    }

    pub fn is_for_layer(&self, request: &str) -> bool {
        *self.blob(request) == self.layer
    }

    /// What a sound registry would answer.
    pub fn answer(&self, request: &str) -> Vec<u8> {
        match header(request, "range").and_then(|range| range.strip_prefix("bytes=")) {
            Some(from) => response(
                206,
                &[],
                &self.blob(request)[from.trim_end_matches('-').parse().unwrap()..],
            ),
            None => response(200, &[], self.blob(request)),
        }
    }
}
