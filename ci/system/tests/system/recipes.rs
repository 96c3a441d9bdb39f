//! How recipes download packages, against mock archives on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::{fs, thread};

use hardtack_system_tests::{checkout, folder, sh};

/// Serves the test's folder on loopback, and returns its URL.
pub fn serve_folder() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, root) = (format!("http://{}", listener.local_addr().unwrap()), folder());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let file = fs::read(root.join(&request[0].split(' ').nth(1).unwrap()[1..]));
            let status = if file.is_ok() { "200 OK" } else { "404 Not Found" };
            write!(stream, "HTTP/1.0 {status}\r\n\r\n").unwrap();
            stream.write_all(&file.unwrap_or_default()).unwrap();
        }
    });
    url
}

/// Runs `commands` as a recipe's script would, in the new folder `work` and after sourcing `library`
/// from the stock recipes. Returns all that they print, and then `failed` if they did.
fn run_with(library: &str, commands: &str) -> String {
    let library = checkout().join("images/guests").join(library);
    fs::write(folder().join("script"), format!(". '{}'\n{commands}", library.display())).unwrap();
    sh("rm -rf work; mkdir work; cd work
        no_proxy=127.0.0.1 LC_ALL=C bash -euo pipefail ../script 2>&1 || echo failed")
}

#[track_caller]
fn assert_refused(said: &str, words: &str) {
    assert!(said.contains(words) && said.ends_with("failed"), "no {words:?} in: {said}");
}

fn make_mock(script: &str) -> String {
    let script = checkout().join("ci/system/guests").join(script);
    sh(&format!("mkdir mock; cd mock; . '{}'", script.display()))
}

/// Limits a script to the programs that any distribution has.
const WITHOUT_APT: &str = r#"mkdir bin
    ln -s $(type -P ar awk curl date gpgv mkdir rm sha256sum tar xz cat) bin; PATH=$PWD/bin
    unset DEBIAN_MIRROR DEBIAN_SECURITY_MIRROR"#;

#[test]
fn debians_packages_are_the_newest_that_a_pinned_key_signed() {
    let (key, url) = (make_mock("mock-debian.sh"), serve_folder());
    let unpack = |archive: &str, packages: &str| {
        let commands = format!(
            "{WITHOUT_APT}
            signing_keys=({key}) DEBIAN_MIRROR={url}/mock/good/ DEBIAN_SECURITY_MIRROR={url}/mock/{archive}
            unpack mock root {packages}; cd root; cat {packages}"
        );
        run_with("debian-archive.sh", &commands)
    };
    assert_eq!(unpack("good", "updated kept patched"), "1.10-1\n1:1-1\n1-1+deb13u1");
    assert_refused(&unpack("good", "absent"), "has no package named absent");
    for (damage, words) in [
        ("package", "deb13u1.deb does not have the SHA-256"),
        ("index", "Packages.xz does not have the SHA-256"),
        ("prefixed", "Packages.xz does not have the SHA-256"),
        ("foreign", "no good signature"),
        ("edited", "no good signature"),
        ("doubled", "no good signature"),
        ("suite", "is for another suite than mock-security"),
        ("expired", "expired on"),
        ("absent", "Cannot download"),
    ] {
        assert_refused(&unpack(damage, "patched"), words);
        sh("test ! -e work/root/patched");
    }

    let with = |settings: &str| {
        run_with("debian-archive.sh", &format!("{WITHOUT_APT}; {settings}\nunpack mock root kept"))
    };
    let mirror = format!("DEBIAN_MIRROR={url}/mock/good");
    assert_refused(&with(&mirror), "no good signature by one of Debian's archive keys");
    assert!(with(&format!("{mirror} signing_keys=({key})")).ends_with("updates are left out"));
    assert_refused(&with(""), "export DEBIAN_MIRROR=");
}

#[test]
fn versions_are_in_dpkgs_order() {
    let compare = r#"RANDOM=1
        parts=(0 1 01 9 10 a Z . + '~' -1 -2) epochs=('' '' '' 1:)
        for ((round = 0; round < 200; round++)); do
            a=${epochs[RANDOM % 4]}1 b=${epochs[RANDOM % 4]}1
            for _ in 1 2 3; do a+=${parts[RANDOM % 12]} b+=${parts[RANDOM % 12]}; done
            expected=$a
            if dpkg --compare-versions "$b" gt "$a"; then expected=$b; fi
            found=$(printf 'Package: p\nVersion: %s\n\n' "$a" "$b" | newest p Version -)
            [ "$found" = "$expected" ] || echo "$a and $b"
        done"#;
    assert_eq!(run_with("debian-archive.sh", compare), "");
}

/// Has the Alpine recipes' downloader leave `packages` in `work/.hardtack/packages`.
fn download_from_alpine(url: &str, mirror: &str, packages: &str) -> String {
    let commands = format!(
        "PACKAGES='{packages}'
        download_packages {url}/mock/{mirror}/v3.23 ../mock/keys .hardtack/packages"
    );
    run_with("alpine-repository.sh", &commands)
}

/// Makes the mock of Alpine's mirrors, and returns the URL that the folder `mock` is under.
pub fn serve_alpine() -> String {
    make_mock("mock-alpine.sh");
    serve_folder()
}

/// Makes `packages.cpio`: what `packages = ["greet"]` adds to Alpine's initramfs.
pub fn pack_alpines_packages() {
    assert_eq!(download_from_alpine(&serve_alpine(), "good", "greet"), "");
    sh("cd work; find .hardtack | cpio --quiet --create --format=newc >../packages.cpio");
}

#[test]
fn alpines_packages_come_with_what_they_need_and_as_they_were_signed() {
    let url = serve_alpine();
    let files =
        || sh("cd work/.hardtack/packages/x86_64; echo $(basename -s -1-r0.apk *.apk | sort)");
    assert_eq!(download_from_alpine(&url, "good", "greet"), "");
    assert_eq!(files(), "alpine-base greet greet-openrc libgreet openrc words-few");
    assert_eq!(download_from_alpine(&url, "good", "greet words-all"), "");
    assert_eq!(files(), "alpine-base greet greet-openrc libgreet openrc words-all");
    assert_eq!(download_from_alpine(&url, "good", "words"), "");
    assert_eq!(sh("cat work/.hardtack/packages/world"), "words-few");

    assert_refused(&download_from_alpine(&url, "good", "gret"), "has no package named gret.");
    for (damage, words) in [
        ("package", "greet-1-r0.apk does not have the checksum"),
        ("data", "greet-1-r0.apk does not have the checksum"),
        ("index", "no good signature"),
        ("foreign", "no good signature"),
    ] {
        assert_refused(&download_from_alpine(&url, damage, "greet"), words);
    }
}
