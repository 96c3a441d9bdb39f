//! `hardtack fetch` of containers: from a real `docker-registry`, and from a mock that misbehaves.

mod faults;
mod mock;
mod real;

use std::fs;

use hardtack_oci::{Image, Lock, Source, Store};

use crate::shell::Shell;

/// Keeps the logins and the proxy of whoever runs the tests out of them.
const ISOLATE: &str = "export HOME=$PWD/home XDG_RUNTIME_DIR=$PWD/run
    unset DOCKER_CONFIG REGISTRY_AUTH_FILE XDG_CONFIG_HOME {HTTP,HTTPS,ALL}_PROXY {http,https,all}_proxy";
/// `me:s3cret:x`
const LOGIN: &str = "bWU6czNjcmV0Ong=";

/// A shell whose `hardtack` has a home of its own, and whose appliance has the one guest `db`.
fn shell_with(image: &str) -> Shell {
    let shell = Shell::new();
    let hardtack = env!("CARGO_BIN_EXE_hardtack");
    shell.program("hardtack", &format!("{ISOLATE}\nexec env $WITH '{hardtack}' \"$@\""));
    // With a kernel of its own, the guest has nothing to fetch but its image.
    shell.ok(&format!(
        "printf '[guests.db]\\ncontainer = \"{image}\"\\nkernel = \"k\"\\n' >appliance.toml"
    ));
    shell
}

fn write(shell: &Shell, path: &str, text: impl ToString) {
    let path = shell.0.path().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text.to_string()).unwrap();
}

/// The file `/version` of `image`, as a build would see it, if it has been fetched.
fn version(shell: &Shell, image: &str) -> Option<String> {
    let source = Source::parse(image, &|_| unreachable!()).unwrap();
    let lock = Lock::read(&shell.0.path().join("appliance.toml")).unwrap();
    let image = Image::open(&source, &lock, &Store::new(&shell.0.path().join("cache"))).unwrap()?;
    let out = tempfile::tempfile().unwrap();
    let bytes = image.write_root(&[], &out).unwrap().read("/version", &out, 99).unwrap().unwrap();
    Some(String::from_utf8(bytes).unwrap())
}

#[test]
fn a_local_image_needs_no_fetch_and_a_wrong_name_is_shown_in_place() {
    shell_with("oci:web").says("hardtack fetch; test ! -e appliance.lock", &["nothing to fetch"]);
    shell_with("localhost:1/Web").fails("hardtack fetch", &["appliance.toml:2", "lowercase"]);
}
