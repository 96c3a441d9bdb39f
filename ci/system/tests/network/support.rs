//! Test data, and helpers that transfer and compare it.

use std::fs;

use hardtack_system_tests::{Guest, folder, sh};

use crate::lan::Lan;

/// Pseudo-random bytes, so that a misplaced segment shows.
pub fn noise(len: usize) -> Vec<u8> {
    let step = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    std::iter::successors(Some(len as u64), step)
        .map(|state| state.to_be_bytes()[0])
        .take(len)
        .collect()
}

/// What `sha256sum` prints for that much noise on its standard input.
pub fn sum(len: usize) -> String {
    fs::write(folder().join("noise"), noise(len)).unwrap();
    sh("sha256sum <noise")
}

/// Has a BusyBox guest fetch `len` bytes from `server` into `/tmp/file`, and send them back.
#[track_caller]
pub fn download_and_upload(guest: &mut Guest, lan: &Lan, server: &str, len: usize) {
    let fetched =
        guest.run(&format!("wget -qO /tmp/file http://{server}/{len} && sha256sum </tmp/file"));
    assert_eq!(fetched, sum(len));
    guest.run(&format!(
        "{{ printf 'PUT /{len}\\n\\n'; cat /tmp/file; }} | nc {server} 80 >/dev/null"
    ));
    let uploaded = lan.expect("the upload", |record| {
        record.uploads.iter().find(|body| body.len() == len).cloned()
    });
    assert!(uploaded == noise(len), "the upload differs");
}

/// What a real `curl` gets from a port on loopback, as `sha256sum` prints it.
#[track_caller]
pub fn curl(port: u16) -> String {
    sh(&format!("curl --noproxy '*' -fsS --max-time 120 http://127.0.0.1:{port}/file | sha256sum"))
}
