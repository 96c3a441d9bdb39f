//! Initrds that Linux can unpack to their end, or else a refusal.

use crate::support::{TestDir, cpio, noise};

const GUEST: &str = "[guests.web]\nkernel = 'vmlinuz'\ninitrd = 'packed'";
const FILES: &str = "files = { '/a' = { text = 'b' } }";
/// Those that Linux's decompressors take.
const TOOLS: [&str; 7] =
    ["gzip", "bzip2", "xz --check=crc32", "xz --format=lzma", "zstd", "lz4 -l", "lzop"];

/// A test directory with an `archive` that is longer than any tool's header.
fn folder() -> TestDir {
    let folder = TestDir::new();
    folder.write("archive", cpio(&[("etc/", ""), ("init", &format!("{:02x?}", noise(3000)))]));
    folder
}

#[track_caller]
fn initrd(folder: &TestDir, keys: &str) -> Vec<u8> {
    folder.boot(&format!("kernel = 'vmlinuz'\n{keys}")).segments.pop().unwrap().1
}

#[test]
fn what_linux_unpacks_is_left_as_it_is_and_what_follows_is_reached() {
    let folder = folder();
    let files = initrd(&folder, FILES);
    for tool in TOOLS {
        folder.sh(&format!("{tool} <archive >packed"));
        let mut expected = folder.read("packed");
        assert_eq!(initrd(&folder, "initrd = 'packed'"), expected, "{tool}");
        assert_eq!(folder.warnings(GUEST), [""; 0], "{tool}");

        let zeros = if tool == "lz4 -l" { 4 } else { 0 };
        expected.resize((expected.len() + zeros).next_multiple_of(4), 0);
        for (keys, next) in [
            (format!("'packed'\n{FILES}"), &files),
            ("['packed', 'archive']".into(), &folder.read("archive")),
        ] {
            assert!(
                initrd(&folder, &format!("initrd = {keys}")) == [&expected[..], next].concat(),
                "{tool}"
            );
        }
    }
}

#[test]
fn what_only_the_usual_tool_unpacks_is_unpacked_for_linux() {
    let folder = folder();
    for tool in ["xz", "xz --check=sha256"] {
        folder.sh(&format!("{tool} <archive >packed; cat archive packed >both"));
        assert!(initrd(&folder, "initrd = 'packed'") == folder.read("archive"));
        assert!(initrd(&folder, "initrd = 'both'") == folder.read("archive").repeat(2));
    }
}

#[test]
fn what_cannot_be_unpacked_is_refused() {
    let folder = folder();
    for tool in TOOLS.iter().chain(&["cat"]) {
        for before in ["/dev/null", "archive"] {
            println!("{tool} after {before}");
            folder.sh(&format!("{tool} <archive | head -c 2000 | cat {before} - >packed"));
            folder.refuses(GUEST, 3, "is truncated", "again");
        }
    }
    folder.sh("gzip <archive >packed; printf xx | dd of=packed bs=1 seek=999 conv=notrunc");
    folder.refuses(GUEST, 3, "is damaged", "again");
    folder.sh("tar czf packed archive");
    folder.refuses(GUEST, 3, "inside gzip, not an initrd", "cpio -o -H newc");
    folder.sh("echo archive | cpio --quiet -o | gzip >packed");
    folder.refuses(GUEST, 3, "not an initrd", "-H newc");
    folder.sh("lz4 <archive >packed");
    folder.refuses(GUEST, 3, "not an initrd", "as Linux accepts");
    folder.sh("head -c 200M /dev/zero | cat archive - | zstd >packed");
    folder.refuses(format!("{GUEST}\nmemory = '64M'"), 3, "more than the guest's 64M", "`memory`");
}

#[test]
fn what_linux_would_stop_at_is_left_out_with_a_warning() {
    let folder = folder();
    folder.sh("cp archive packed; echo signature >>packed");
    folder.warns(GUEST, 3, "has no archive at byte", "newc");
    assert!(initrd(&folder, "initrd = ['packed', 'archive']") == folder.read("archive").repeat(2));
}
