//! What layers add up to.

use std::fs::{self, File};

use hardtack_oci::{Extra, ExtraKind, Stat};
use serde_json::json;
use tar_core::EntryType;

use super::erofs;
use super::support::*;

/// `cap_dac_override,cap_fowner=ep`, whose mask is a newline.
pub const CAPABILITY: &[u8] = b"\x01\0\0\x02\n\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

#[test]
fn a_whiteout_hides_only_what_lower_layers_have_and_its_data_is_gone() {
    let work = Work::with_layers(&[
        tar(&[
            file("a/x", "SECRET"),
            file("b", "SECRET"),
            file("c", "SECRET"),
            file("d/old", "SECRET"),
        ]),
        tar(&[
            file(".wh.a", ""),
            file("c", "new"),
            file(".wh.c", ""),
            file("d/new", ""),
            file(".wh.d", ""),
        ]),
        tar(&[file("b", "new"), file(".wh.none", ""), file("b/.wh.x", ""), file("d/.wh...", "")]),
        tar(&[file(".wh..wh.plnk/1", "SECRET"), file(".wh.", "")]),
    ]);
    let files = work.flatten("oci:image");
    assert_eq!(paths(&files), "/b /c /d /d/new");
    assert_eq!(files["/c"].data, b"new");
    assert!(!work.root().windows(6).any(|bytes| bytes == b"SECRET"));
}

#[test]
fn an_opaque_marker_means_the_same_anywhere_in_its_layer() {
    let lower =
        tar(&[folder("a"), folder("a/b"), file("a/b/old", ""), file("a/old", ""), file("z", "")]);
    let roots = [0, 1, 2, 3].map(|at| {
        let mut upper = vec![folder("a"), file("a/b/new", "1"), file("a/new", "2")];
        upper.insert(at, file("a/.wh..wh..opq", ""));
        flatten(&[lower.clone(), tar(&upper)])
    });
    assert_eq!(paths(&roots[0]), "/a /a/b /a/b/new /a/new /z");
    assert!(roots.iter().all(|root| *root == roots[0]));
}

#[test]
fn an_opaque_folder_over_a_link_leaves_the_links_target_alone() {
    let lower = tar(&[file("real/x", ""), symlink("a", "real")]);
    let files = flatten(&[lower, tar(&[folder("a"), file("a/.wh..wh..opq", "")])]);
    assert_eq!(paths(&files), "/a /real /real/x");
}

#[test]
fn a_hard_link_keeps_its_data_when_the_target_goes() {
    let files = flatten(&[
        tar(&[file("a", "one"), hard_link("a2", "./a"), file("b", "two"), symlink("s", "a")]),
        tar(&[hard_link("a3", "/a"), hard_link("b2", "b"), hard_link("s2", "s")]),
        tar(&[file("a", "other"), file(".wh.b", "")]),
    ]);
    assert_eq!(files["/a2"], files["/a3"]);
    assert_eq!(files["/s"], files["/s2"]);
    let seen = ["/a", "/a2", "/b2"].map(|path| (&files[path].data[..], files[path].links));
    assert_eq!(seen, [(&b"other"[..], 1), (b"one", 2), (b"two", 1)]);
}

#[test]
fn owners_modes_times_devices_and_odd_names_are_kept() {
    let device = |kind, path, major, minor| entry(kind, path, b"", |h| _ = h.device(major, minor));
    let files = flatten(&[tar(&[
        entry(EntryType::Directory, "./", b"", |h| _ = h.mode(0o1777)),
        entry(EntryType::Regular, "su", b"x", |h| {
            _ = h.mode(0o6711).unwrap().uid(4_000_000_000).unwrap().gid(7)
        }),
        with_pax("early", "mtime", b"-1.25"),
        with_pax("exact", "mtime", b"5000000000.5"),
        device(EntryType::Char, "null", 1, 3),
        device(EntryType::Block, "disk", 259, 0x12345),
        device(EntryType::Char, "whiteout", 0, 0),
        entry(EntryType::Fifo, "fifo", b"", |_| {}),
        file(b"caf\xe9\n", ""),
        file("!", ""),
    ])]);
    assert_eq!(paths(&files), r"/! /caf\xe9\n /disk /early /exact /fifo /null /su");
    assert_eq!((files[""].mode, files["/fifo"].mode), (0o41777, 0o10644));
    assert_eq!((files["/su"].mode, files["/su"].owner), (0o106711, (4_000_000_000, 7)));
    assert_eq!(files["/early"].mtime, (-2, 750_000_000));
    assert_eq!(files["/exact"].mtime, (5_000_000_000, 500_000_000));
    assert_eq!((files["/null"].mode, files["/null"].rdev), (0o20644, 0x103));
    assert_eq!((files["/disk"].mode, files["/disk"].rdev), (0o60644, 0x1231_0345));
}

#[test]
fn capabilities_are_kept_and_overlays_attributes_are_not() {
    let large = vec![7; 60_000];
    let files = flatten(&[tar(&[entry(EntryType::Regular, "ping", b"data", |header| {
        for name in
            ["trusted.overlay.opaque", "security.selinux", "com.apple.quarantine", "trusted.a"]
        {
            header.add_pax(&format!("SCHILY.xattr.{name}"), "y");
        }
        header.add_pax("SCHILY.xattr.user.large", &large);
        header.add_pax("SCHILY.xattr.security.capability", CAPABILITY);
    })])]);
    let kept = [("security.capability", CAPABILITY), ("trusted.a", b"y"), ("user.large", &large)];
    assert_eq!(files["/ping"].xattrs, kept.map(|(name, value)| (name.to_owned(), value.to_vec())));
    assert_eq!(files["/ping"].data, b"data");
}

#[test]
fn links_resolve_within_the_image_and_no_entry_leads_out() {
    let links = [symlink("up", "../../.."), symlink("d/abs", "/usr/lib"), symlink("loop", "loop")];
    let lower = tar(&links);
    let files = flatten(&[
        lower.clone(),
        tar(&[file("up/a", ""), file("d/abs/b", ""), file("/d/../c", "")]),
    ]);
    assert_eq!(paths(&files), "/a /c /d /d/abs /loop /up /usr /usr/lib /usr/lib/b");
    for (entries, words) in [
        (vec![file("d/../../a", "")], "leads outside the image"),
        (vec![hard_link("a", "../etc/passwd")], "leads outside the image"),
        (vec![hard_link("a", "up/etc/passwd")], "where there is no file"),
        (vec![hard_link("a", "d")], "where there is no file"),
        (vec![file("loop/a", "")], "layer 2 of 2: \"loop/a\": there are too many levels"),
        (vec![file("a", ""), file("a/b", "")], "\"a\" is not a folder"),
        (vec![file(".", "")], "the root must be a folder"),
        (vec![with_pax("a", "uid", b"root")], "uid is \"root\""),
    ] {
        Work::with_layers(&[lower.clone(), tar(&entries)]).refuses("oci:image", words);
    }
}

#[test]
fn data_of_every_length_and_folders_of_many_blocks_read_back() {
    let lens = (0..9000).step_by(37).chain([4031, 4032, 4033, 4095, 4096, 4097, 8192, 700_001]);
    let data = |len: usize| Vec::from_iter((0..len).map(|at| (at % 251 + len).to_le_bytes()[0]));
    let name = |len| format!("/d/{len:0>90}");
    let files =
        flatten(&[tar(&Vec::from_iter(lens.clone().map(|len| file(name(len), data(len)))))]);
    lens.for_each(|len| assert!(files[&name(len)].data == data(len), "{len}"));
}

#[test]
fn a_layer_may_lack_its_trailer_but_not_its_data() {
    let whole = file("a", "data");
    assert_eq!(flatten(&[whole[..516].to_vec(), Vec::new()])["/a"].data, b"data");
    for len in [100, 514] {
        Work::with_layers(&[whole[..len].to_vec()]).refuses("oci:image", "cut short");
    }
}

#[test]
fn every_compression_gives_the_same_bytes() {
    let layer = [tar(&[file("a", "x".repeat(5000)), file("b", "y")])];
    let work = Work::with_layers(&layer);
    work.flatten("oci:image");
    let plain = work.root();
    fs::write(work.path("tar"), &layer[0]).unwrap();
    for script in [
        "gzip <tar",
        "head -c 999 tar | gzip; tail -c +1000 tar | gzip",
        "zstd <tar",
        r"skip() { printf 'P*M\x18\2\0\0\0hi'; }; skip; head -c 999 tar | zstd; skip; tail -c +1000 tar | zstd; skip",
    ] {
        work.index(&[work.image(&[work.sh(script)], json!({ "rootfs": rootfs(&layer) }))]);
        work.flatten("oci:image");
        assert!(work.root() == plain, "{script}");
    }
}

#[test]
fn extras_land_above_the_layers_and_the_root_can_be_read() {
    let work = Work::with_layers(&[tar(&[
        folder("usr/etc"),
        file("usr/etc/passwd", "root:x:0:0"),
        symlink("usr/etc/hosts", "passwd"),
        symlink("etc", "usr/etc"),
    ])]);
    fs::write(work.path("text"), "hello").unwrap();
    let text = |len| ExtraKind::File { source: work.path("text"), len, mode: 0o100_755 };
    let extra = |path: &str, kind| Extra { path: path.into(), kind };
    let extras = [
        extra("/etc", ExtraKind::Folder),
        extra("/etc/hosts", text(5)),
        extra("/new/folder", ExtraKind::Folder),
        extra("/new/link", ExtraKind::Link("../etc/passwd".into())),
    ];
    let root = work.write("oci:image", &extras).unwrap();
    assert_eq!(erofs::read(&work.root())["/usr/etc/hosts"].data, b"hello");
    assert_eq!(root.stat("/etc/hosts"), Some(Stat { mode: 0o100_755, uid: 0, gid: 0, len: 5 }));
    let modes = ["/etc", "/new/folder", "/none"].map(|path| root.stat(path).map(|stat| stat.mode));
    assert_eq!(modes, [Some(0o40750), Some(0o40755), None]);
    let out = File::open(work.path("root")).unwrap();
    assert_eq!(root.read("/new/link", &out, 4).unwrap().unwrap(), b"root");
    assert_eq!(root.read("/etc/passwd", &out, u64::MAX).unwrap().unwrap(), b"root:x:0:0");
    assert_eq!(root.read("/etc", &out, 9).unwrap(), None);

    for (extra, words) in [
        (extra("/usr", text(5)), "there is a folder at that path"),
        (extra("/etc/passwd", ExtraKind::Folder), "is not a folder"),
        (extra("/a", text(4)), "changed during the build"),
    ] {
        let cause = work.write("oci:image", &[extra]).err().unwrap().cause;
        assert!(cause.contains(words), "{cause}");
    }
}
