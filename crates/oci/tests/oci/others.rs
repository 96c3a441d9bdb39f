//! Against other programs: layers that GNU tar wrote, and the root that umoci unpacks.

use std::fs;

use tar_core::EntryType;

use super::flatten::CAPABILITY;
use super::support::*;

#[test]
fn gnu_tars_long_names_and_sparse_files_are_read_in_each_format() {
    let (work, long) = (Work::new(), "n".repeat(200));
    work.sh(&format!(
        "mkdir -p in/{long}; cd in; ln -s {long}/{long} link; echo last >z
        for at in $(seq 3 3 200); do echo $at | dd of={long}/{long} bs=8K seek=$at; done
        truncate -s 2000001 {long}/{long} holes"
    ));
    let content = fs::read(work.path("in/link")).unwrap();
    for format in ["gnu", "pax --sparse-version=0.0", "pax --sparse-version=0.1", "pax"] {
        let layer = work.sh(&format!("tar -cSC in --sort=name --format={format} ."));
        assert!(layer.len() < content.len(), "the file is not stored as a sparse one");
        let files = flatten(&[layer]);
        assert_eq!(paths(&files), format!("/holes /link /{long} /{long}/{long} /z"), "{format}");
        assert!(files[&format!("/{long}/{long}")].data == content, "{format}");
        assert!(files["/holes"].data == vec![0; content.len()], "{format}");
        assert_eq!(files["/link"].data, format!("{long}/{long}").as_bytes());
        assert_eq!(files["/z"].data, b"last\n");
    }
}

#[test]
fn a_tricky_image_is_what_umoci_unpacks() {
    let many =
        Vec::from_iter((0..400).map(|n| file(format!("usr/lib/{n:-<40}"), "x".repeat(31 * n))));
    let folders = ["usr", "usr/lib", "etc", "etc/deep", "gone", "was-folder"].map(folder);
    let work = Work::with_layers(&[
        tar(&[&folders[..], &many].concat()),
        tar(&[
            symlink("lib", "/usr/../usr/lib"),
            file("etc/deep/old", "old"),
            file("gone/target", "linked"),
            hard_link("link", "gone/target"),
            file("was-folder/x", ""),
            file("was-file", "x"),
            entry(EntryType::Regular, "ping", b"x", |header| {
                header.add_pax("SCHILY.xattr.security.capability", CAPABILITY);
                header
                    .add_pax("SCHILY.xattr.user.a", "b")
                    .mode(0o755)
                    .unwrap()
                    .uid(70_000)
                    .unwrap();
            }),
        ]),
        tar(&[
            hard_link("usr/link", "link"),
            file(".wh.gone", ""),
            file("lib/through", "link"),
            file(format!("lib/.wh.{:-<40}", 7), ""),
            folder("etc"),
            folder("etc/deep"),
            file("etc/deep/new", "new"),
            file("etc/.wh..wh..opq", ""),
            symlink("was-folder", "etc"),
            folder("was-file"),
            file("was-file/x", "y"),
        ]),
    ]);
    let files = work.flatten("oci:image");
    let theirs = work.sh(
        r"umoci unpack --rootless --image image:latest bundle >&2
        fsck.erofs --extract=ours root >&2
        diff -r --no-dereference ours bundle/rootfs >&2
        find bundle/rootfs -mindepth 1 \( -type d -printf '/%P %m\n' -o -printf '/%P %m %n %Ts\n' \) |
            LC_ALL=C sort",
    );
    // umoci leaves the present time on a folder in which it has removed something.
    let ours = files.iter().skip(1).map(|(path, inode)| match inode.mode >> 12 {
        4 => format!("{path} {:o}\n", inode.mode & 0o7777),
        _ => format!("{path} {:o} {} {}\n", inode.mode & 0o7777, inode.links, inode.mtime.0),
    });
    assert_eq!(String::from_iter(ours), String::from_utf8(theirs).unwrap());
}
