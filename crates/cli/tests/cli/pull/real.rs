//! Against `docker-registry`, on loopback and with authentication.

use std::io::{self, BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::thread;

use serde_json::json;

use super::{ISOLATE, LOGIN, shell_with, version, write};
use crate::shell::Shell;

/// The bcrypt hash of the password in [`LOGIN`].
const HTPASSWD: &str = "me:$2b$04$FwKUMySNBlZtX5WSvedPr.IpHYyPTQA.nG0tBWvqwsgv5G1Q2XHgW";

struct Registry {
    process: Child,
    files: Shell,
    address: String,
}

impl Registry {
    fn start(with_tls: bool) -> Self {
        let files = Shell::new();
        let mut config = json!({
            "version": "0.1",
            "storage": { "filesystem": { "rootdirectory": files.0.path().join("data") } },
            "auth": { "htpasswd": { "realm": "test", "path": "htpasswd" } },
            "http": { "addr": "127.0.0.1:0" },
        });
        if with_tls {
            files.ok("new='openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
                $new -subj /CN=ca -keyout ca.key -out ca.pem
                $new -subj /CN=registry -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
                    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE");
            config["http"]["tls"] = json!({ "certificate": "cert.pem", "key": "key.pem" });
        }
        write(&files, "config.yml", config);
        write(&files, "htpasswd", HTPASSWD);
        let mut process = Command::new("docker-registry")
            .args(["serve", "config.yml"])
            .current_dir(&files.0)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .expect("docker-registry is installed");
        let mut log = BufReader::new(process.stderr.take().unwrap());
        let address = log.by_ref().lines().find_map(|line| {
            let line = line.unwrap();
            Some(line.split_once("listening on ")?.1.split([',', '"']).next()?.to_owned())
        });
        thread::spawn(move || io::copy(&mut log, &mut io::sink()));
        Self { process, files, address: address.expect("docker-registry starts") }
    }

    /// Pushes an image whose file `/version` is `version`, and returns its reference.
    fn push(&self, name: &str, version: &str, options: &str) -> String {
        let reference = format!("{}/{name}", self.address);
        self.files.ok(&format!(
            "{ISOLATE}; rm -rf image; printf {version} >version; seq 50000 >large
            umoci init --layout image; umoci new --image image:it
            for file in large version; do tar -cf layer $file; umoci raw add-layer --image image:it layer; done
            skopeo --insecure-policy copy -q --dest-tls-verify=false --dest-creds me:s3cret:x {options} \
                oci:image:it docker://{reference}"
        ));
        reference
    }

    fn log_in(&self, shell: &Shell, file: &str) {
        write(shell, file, json!({ "auths": { &self.address: { "auth": LOGIN } } }));
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

#[test]
fn a_tag_stays_pinned_until_an_update_and_then_needs_no_registry() {
    let registry = Registry::start(false);
    let image = registry.push("team/db:1", "old", "--format v2s2");
    let shell = shell_with(&image);
    registry.log_in(&shell, "home/.docker/config.json");
    assert_eq!(version(&shell, &image), None);
    shell.says("hardtack fetch", &["pulling db's layer 2 of 2", "db: ready, and pinned to"]);
    let old_lock = shell.ok("cat appliance.lock");

    registry.push("team/db:1", "new", "--dest-compress-format zstd");
    shell.says("rm -r cache/containers; hardtack fetch", &["pulling", "db: ready at"]);
    assert_eq!(version(&shell, &image).unwrap(), "old");
    shell.says("hardtack fetch --update", &["db: ready, updated from"]);
    assert_eq!(version(&shell, &image).unwrap(), "new");

    let by_digest = format!("{image}@{}", old_lock.rsplit('"').nth(1).unwrap());
    let other = shell_with(&by_digest);
    registry.log_in(&other, "home/.docker/config.json");
    other.ok("hardtack fetch --update; test ! -e appliance.lock");
    assert_eq!(version(&other, &by_digest).unwrap(), "old");

    shell.says(
        "for f in cache/containers/blobs/*/*; do echo >>$f; done; hardtack fetch",
        &["pulling"],
    );
    drop(registry);
    assert!(!shell.says("hardtack fetch", &["db: ready at"]).contains("pulling"));
    assert_eq!(version(&shell, &image).unwrap(), "new");
}

#[test]
fn the_lock_is_sorted_and_only_a_whole_update_drops_pins() {
    let registry = Registry::start(false);
    let (z, a) = (registry.push("z:1", "z", ""), registry.push("a:1", "a", ""));
    let shell = shell_with(&z);
    registry.log_in(&shell, "home/.docker/config.json");
    let pinned = |script: &str| {
        let lock = shell.ok(&format!("{script} >log 2>&1; cat appliance.lock"));
        Vec::from_iter(lock.lines().filter_map(|line| Some(line.split('"').nth(1)?.to_owned())))
    };
    assert_eq!(pinned("hardtack fetch"), [&*z]);
    write(&shell, "appliance.toml", format!("[guests.db]\nkernel = 'k'\ncontainer = '{a}'"));
    assert_eq!(pinned("hardtack fetch --update --guests db"), [&*a, &z]);
    assert_eq!(pinned("hardtack fetch --update"), [&*a]);

    write(&shell, "appliance.toml", format!("[guests.db]\nkernel = 'k'\ncontainer = '{a}0'"));
    shell.fails("hardtack fetch --update", &["cannot fetch db", "does not have manifests/10"]);
    assert_eq!(pinned("true"), [&*a]);
}

#[test]
fn logins_are_found_where_docker_and_podman_keep_them() {
    let registry = Registry::start(false);
    let (image, address) = (registry.push("team/db:1", "1", ""), &registry.address);
    let shell = shell_with(&image);
    shell.fails("hardtack fetch", &["needs a login", &format!("docker login {address}")]);
    for (file, variable) in [
        ("d/config.json", "DOCKER_CONFIG=d"),
        ("auth.json", "REGISTRY_AUTH_FILE=auth.json"),
        ("run/containers/auth.json", ""),
        ("home/.config/containers/auth.json", ""),
    ] {
        registry.log_in(&shell, file);
        shell.ok(&format!("WITH={variable} hardtack fetch --update; rm {file}"));
    }

    let secret = r#"{"Username": "me", "Secret": "s3cret:x"}"#;
    shell.program("docker-credential-has", &format!("[ $(cat) = {address} ] && echo '{secret}'"));
    shell.program(
        "docker-credential-lacks",
        "cat >asked; echo credentials not found in native keychain; exit 1",
    );
    let wrong = json!({ "auth": "bWU6d3Jvbmc=" });
    for (config, failure) in [
        (json!({ "credHelpers": { address: "has" }, "credsStore": "lacks" }), None),
        (json!({ "auths": { address: { "auth": "" } }, "credsStore": "has" }), None),
        (
            json!({ "auths": { address: wrong, format!("{address}/team"): { "auth": LOGIN } } }),
            None,
        ),
        (json!({ "auths": { address: wrong } }), Some("refused the login from")),
        (json!({ "credsStore": "lacks" }), Some("needs a login")),
        (json!({ "credsStore": "absent" }), Some("cannot run docker-credential-absent")),
    ] {
        write(&shell, "home/.docker/config.json", format!("\u{feff}{config}\r\n"));
        match failure {
            None => shell.ok("hardtack fetch --update"),
            Some(words) => shell.fails("hardtack fetch --update", &[words]),
        };
    }
}

#[test]
fn a_certificate_must_come_from_a_trusted_ca() {
    let registry = Registry::start(true);
    let image = registry.push("db:1", "1", "");
    let shell = shell_with(&image);
    registry.log_in(&shell, "home/.docker/config.json");
    let said = shell.fails("hardtack fetch", &["certificate", "SSL_CERT_FILE"]);
    assert!(!said.contains("trying again"), "{said}");
    write(&shell, "ca.pem", registry.files.ok("cat ca.pem"));
    shell.ok("SSL_CERT_FILE=ca.pem hardtack fetch");
    assert_eq!(version(&shell, &image).unwrap(), "1");
}
