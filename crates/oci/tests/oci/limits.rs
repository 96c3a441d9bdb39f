//! Images past a limit.

use std::fs;

use hardtack_oci::limit;
use serde_json::json;
use tar_core::EntryType;

use super::support::*;

fn sparse(path: &str, len: u64) -> Vec<u8> {
    entry(EntryType::Regular, path, b"", |header| {
        header.add_pax("GNU.sparse.size", len.to_string());
        header.add_pax("GNU.sparse.map", format!("{len},0"));
    })
}

#[test]
fn an_entry_past_a_limit_is_refused_at_its_header() {
    let promise = |len: u64| with_pax("a", "size", len.to_string().as_bytes());
    for (layer, words) in [
        (promise(limit::UNPACKED), "16 GiB unpacked"),
        (promise(u64::MAX), "16 GiB unpacked"),
        (sparse("a", u64::MAX), "16 GiB unpacked"),
        (file("a/".repeat(2048) + "a", ""), "4095 bytes in a path"),
        (symlink("a", &"a".repeat(4096)), "4095 bytes in a path"),
        (file("a".repeat(256), ""), "255 bytes in a file's name"),
        (with_pax("a", "SCHILY.xattr.user.a", &vec![0; 65_536]), "65535 bytes of extended"),
        (
            with_pax("a", &format!("SCHILY.xattr.user.{:a<251}", ""), b"a"),
            "255 bytes in an extended",
        ),
        (with_pax("a", "comment", &vec![b'a'; 1 << 20]), "bytes in a PAX header"),
    ] {
        Work::with_layers(&[layer]).refuses("oci:image", words);
    }
}

#[test]
fn the_limits_count_all_layers() {
    let half = sparse("a", limit::UNPACKED / 2);
    Work::with_layers(&[half.clone(), half])
        .refuses("oci:image", "layer 2 of 2: the limit of 16 GiB");
    let xattrs = with_pax("a", "SCHILY.xattr.user.a", &vec![0; 65_000]).repeat(20);
    Work::with_layers(&vec![xattrs; 60]).refuses("oci:image", "64 MiB of names");
    Work::with_layers(&vec![tar(&[]); limit::LAYERS + 1]).refuses("oci:image", "256 layers");
}

#[test]
fn documents_are_bounded() {
    let work = Work::new();
    let image = work.image(&[], json!({}));
    (0..=limit::MANIFESTS).fold(image, |below, _| work.index(&[below]));
    work.refuses("oci:image", "64 indexes and manifests");
    fs::write(work.path("image/index.json"), vec![b' '; (4 << 20) + 1]).unwrap();
    work.refuses("oci:image", "4 MiB in a JSON document");
}

#[test]
#[ignore = "slow"]
fn bombs_are_refused() {
    let deep = Vec::from_iter((0..251).map(|n| file(format!("{n}/{}a", "a/".repeat(2000)), "")));
    Work::with_layers(&[tar(&deep)]).refuses("oci:image", "500000 entries");
    let zeros = Work::new().sh("head -c 1G /dev/zero | zstd").repeat(1000);
    Work::with_layers(&[zeros]).refuses("oci:image", "16 GiB unpacked");
}
