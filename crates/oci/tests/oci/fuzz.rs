//! Fuzzes layers, the documents around them, and references. Each is accepted or refused without
//! a panic, and what is accepted is a sound file system.

use std::fs;

use hardtack_harness::{Input, check};
use hardtack_oci::Reference;
use serde_json::json;
use tar_core::EntryType;

use super::erofs;
use super::support::*;

/// Larger roots, which a sparse file can make, are not read back.
const MAX_READ_BACK: u64 = 16 << 20;

fn path(input: &mut Input) -> String {
    let names = ["a", "a", "a", "b", "b", "b", "c", "c", "", ".", "..", ".wh.a", ".wh..wh..opq"];
    Vec::from_iter((0..=input.below(3)).map(|_| input.pick(&names))).join("/")
}

fn any_entry(input: &mut Input) -> Vec<u8> {
    let name = format!("./{}", path(input));
    match input.below(8) {
        0 | 1 => folder(&name),
        2 => symlink(&name, &path(input)),
        3 => hard_link(&name, &path(input)),
        4 => entry(EntryType::Regular, name, b"12345", |header| {
            let (at, len) = (input.mostly(&[0, 4094]), input.mostly(&[4099, 9000]));
            header.add_pax("GNU.sparse.size", len.to_string());
            header.add_pax("GNU.sparse.map", format!("{at},{}", input.mostly(&[5])));
            header.add_pax("SCHILY.xattr.user.a", vec![1; input.pick(&[0, 1, 4000, 4100])]);
        }),
        _ => file(name, vec![1; input.pick(&[0, 1, 4032, 4033, 4096])]),
    }
}

/// Mangles an entry. The checksum of its first header is made right, so that its fields are read.
fn mangle(input: &mut Input, entry: &mut [u8]) {
    let headers = entry.len().min(640);
    input.mangle(&mut entry[..headers]);
    entry[148..156].fill(b' ');
    let sum: u32 = entry[..512].iter().map(|&byte| u32::from(byte)).sum();
    entry[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
}

pub fn layers(input: &mut Input) {
    let mut layers = vec![Vec::new(); 1 + input.below(3)];
    for layer in &mut layers {
        for _ in 0..input.below(5) {
            let mut entry = any_entry(input);
            if input.once_in(4) {
                mangle(input, &mut entry);
            }
            layer.extend(entry);
        }
    }
    let work = Work::with_layers(&layers);
    let written = work.write("oci:image", &[]);
    input.reach("refused", written.is_err());
    if written.is_ok() && fs::metadata(work.path("root")).unwrap().len() <= MAX_READ_BACK {
        let files = erofs::read(&work.root());
        assert!(files.values().all(|inode| (inode.mode >> 12, inode.rdev) != (2, 0)));
        input.reach("several files", files.len() > 5);
        input.reach("a hard link", files.values().any(|i| i.mode >> 12 != 4 && i.links > 1));
    }
}

pub fn images(input: &mut Input) {
    let layer = [tar(&[file("a", "1")])];
    let mut mangled = |json: serde_json::Value| {
        let mut bytes = json.to_string().into_bytes();
        input.mangle(&mut bytes);
        bytes
    };
    let work = Work::new();
    let run = json!({ "Cmd": ["a"], "Healthcheck": { "Test": ["CMD", "a"], "Timeout": 1 } });
    let config = mangled(
        json!({ "os": "linux", "architecture": "amd64", "rootfs": rootfs(&layer), "config": run }),
    );
    let manifest = mangled(json!({
        "config": work.blob("config.v1+json", &config), "layers": [work.blob("layer.v1.tar", &layer[0])],
    }));
    let index = mangled(json!({ "manifests": [work.blob("manifest.v1+json", &manifest)] }));
    fs::write(work.path("image/index.json"), index).unwrap();
    let list = mangled(json!([{ "Config": "c", "RepoTags": ["a:1"], "Layers": ["l"] }]));
    let mut members =
        [file("manifest.json", list), file("c", config), symlink("l", "t"), file("t", &layer[0])];
    let member = input.below(members.len());
    mangle(input, &mut members[member]);
    fs::write(work.path("saved"), tar(&members)).unwrap();
    for source in ["oci:image", "docker-archive:saved"] {
        let written = work.write(source, &[]);
        input.reach(source, written.is_ok());
        assert!(
            written.map_or_else(|error| !error.remedy.is_empty(), |root| root.stat("/a").is_some())
        );
    }
}

pub fn references(input: &mut Input) {
    let digest = format!("@sha256:{}", "0".repeat(64));
    let parts =
        ["a", "a", "b.c", "1", "/", "/", ":", "-", "_", "A", "[::1]", "é", "\"", "..", &digest];
    let text = String::from_iter((0..input.below(8)).map(|_| input.pick(&parts)));
    if let Ok(reference) = Reference::parse(&text) {
        let full = reference.to_string();
        assert!(full.is_ascii() && !full.contains(['"', '\\']) && !full.contains("/.."), "{full}");
        assert_eq!(Reference::parse(&full).unwrap(), reference);
        input.reach("a digest", reference.digest.is_some());
    }
}

#[test]
fn any_layers_are_flattened_or_refused() {
    check(layers, 1500, &["refused", "several files", "a hard link"]);
}

#[test]
fn corrupt_documents_are_accepted_or_refused() {
    check(images, 500, &["oci:image", "docker-archive:saved"]);
}

#[test]
fn a_reference_is_its_own_full_spelling() {
    check(references, 5000, &["a digest"]);
}
