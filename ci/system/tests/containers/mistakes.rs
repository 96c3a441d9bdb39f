//! What the builder says of a container's keys and image.

use std::fs;

use hardtack_bake::{Appliance, Error};
use hardtack_system_tests::{folder, sh};

use crate::support::{and_container, data_on, image};

fn load(keys: &str) -> Result<Appliance, Error> {
    let file = folder().join("appliance.toml");
    let image = if keys.starts_with("container") || keys.starts_with("kernel") {
        ""
    } else {
        "container = 'oci:image'"
    };
    fs::write(&file, format!("[guests.app]\n{keys}\n{image}")).unwrap();
    Appliance::load(&file, &[])
}

#[test]
fn what_cannot_run_is_refused_at_its_line() {
    image("app", "", "");
    sh(r"printf '#!/bin/sh\r\n' >crlf; echo '#!/bin/bash' >bash; echo text >plain");
    for (keys, cause, remedy) in [
        ("container = 'postgres:17'", "app has not been fetched", "hardtack fetch"),
        ("container = 'Postgres'", "Postgres", ""),
        ("container = 'oci:missing'", "missing", ""),
        ("kernel.env = 1", "must be a string", "quotes"),
        ("user = 'www'", "the image has no user \"www\"", "999:999"),
        ("command = 'nginx'", "has no program \"nginx\"", "`files`"),
        ("command = '/plain'\nfiles = { '/' = 'plain' }", "has no program", "executable"),
        ("command = '/crlf'\nfiles = { '/' = 'crlf' }", "has CRLF", "LF"),
        ("command = '/bash'\nfiles = { '/' = 'bash' }", "needs \"/bin/bash\"", "an image"),
        ("command = 'echo \"'", "ends inside a quote", "list"),
        ("entrypoint = []", "no command to run", "`command`"),
        ("env = { A = \"\\u0000\" }", "zero byte", "`files`"),
        ("env = { 'A=B' = '' }", "cannot be named", "NAME"),
        ("env = ['A=B']", "must be a table", "NAME"),
        ("workdir = 'srv'", "not a plain absolute path", "quotes"),
        ("ready = { healthcheck = true }", "no health check", "port"),
        ("ready = { port = 80, command = 'true' }", "exactly one", "port"),
        ("ready = { command = 'curl' }", "has no program \"curl\"", "`files`"),
        ("volumes = { '/data' = './data' }", "must be a table", "goes in `files`"),
        ("volumes = { '/dev/x' = { partition = 'a' } }", "cannot be mounted at /dev/x", "folder"),
        ("volumes = { '/a' = { partition = 'a' }, '/a/' = { partition = 'b' } }", "twice", "one"),
        ("volumes = { '/a' = { partition = 'a' }, '/b' = { partition = 'a' } }", "already", "one"),
        ("ssh_keys = 'key'", "no use for `ssh_keys`", "`files`"),
    ] {
        let error = load(keys).err().unwrap_or_else(|| panic!("{keys} is accepted"));
        let is_right = error.to_string().contains(cause) && error.remedy().contains(remedy);
        assert!(is_right && error.to_string().contains("toml:2: "), "{keys}: {error:?}");
    }
    let error = load("kernel = 'k'\nenv = {}").err().unwrap();
    assert!(error.to_string().ends_with("this `env` is for a container, and the guest is none"));
}

#[test]
fn data_that_would_be_lost_is_warned_of() {
    image("app", "", "--config.volume /data");
    let warnings = |keys: &str| {
        Vec::from_iter(load(keys).unwrap().warnings().iter().map(|it| it.to_string())).concat()
    };
    assert!(warnings("").contains("keeps data in \"/data\", which is lost"));
    let below = "volumes = { '/data/old' = { partition = 'data' } }";
    assert!(warnings(below).contains("keeps data in \"/data\", which is lost"));
    let kept = format!("volumes = {}", data_on("data"));
    assert_eq!(warnings(&kept), "");
    let files = format!("{kept}\nfiles = {{ '/data/x' = {{ text = '' }} }}");
    assert!(warnings(&files).contains("only when it is first formatted"));
    assert!(warnings(&format!("{kept}\ncommand = 'true && false'")).contains("no shell runs this"));
}

#[test]
fn a_build_gives_the_same_bytes_and_says_what_will_run() {
    image("app", "", "--config.entrypoint env");
    let appliance = and_container(hardtack_system_tests::Appliance::default(), "app");
    let first = fs::read(appliance.bake()).unwrap();
    sh("find image -exec touch -d 2001-01-01 {} +");
    assert!(fs::read(appliance.bake()).unwrap() == first);

    let shown = |keys| load(keys).unwrap().boot_info().next().unwrap().to_string();
    assert!(shown("").contains("image    sha256:") && shown("").contains("command  env start\n"));
    assert!(shown("command = ['a b']").contains("command  env 'a b'\n"));
    assert!(shown("entrypoint = 'true'").contains("command  true\n"));
    assert!(shown("entrypoint = ['']\ncommand = 'true'").contains("command  true\n"));
}

#[test]
fn an_empty_user_leaves_the_images() {
    image("app", "", "--config.user www");
    let error = load("user = ''").err().unwrap();
    assert!(error.to_string().contains("the image has no user \"www\""), "{error}");
}
