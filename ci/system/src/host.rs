//! Folders and commands on the machine that runs the tests.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

/// Each set of features is a host build of its own, so all tests share the one that has everything.
const FULL_HOST: [(&str, &str); 1] = [("HARDTACK_FULL_HOST", "1")];

/// The checkout's root.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Cargo's target folder, where the running test is `<profile>/deps/<name>`.
pub fn target() -> PathBuf {
    env::current_exe().unwrap().ancestors().nth(3).unwrap().into()
}

/// The running test's own folder, which starts empty.
pub fn folder() -> PathBuf {
    thread_local! {
        static FOLDER: LazyCell<PathBuf> = LazyCell::new(|| {
            let test = thread::current().name().expect("a test's thread").replace("::", "-");
            let folder = target().join("system").join(test);
            if folder.exists() {
                fs::remove_dir_all(&folder).unwrap();
            }
            fs::create_dir_all(&folder).unwrap();
            folder
        });
    }
    FOLDER.with(|folder| PathBuf::clone(folder))
}

/// Runs a shell script in the test's [`folder`], and returns what it printed.
#[track_caller]
pub fn sh(script: &str) -> String {
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap());
    let mut bash = Command::new("bash");
    output(bash.args(["-euo", "pipefail", "-c", script]).env("PATH", path).current_dir(folder()))
}

/// Runs cargo in the checkout, with the variables `env`.
#[track_caller]
pub fn cargo(arguments: &[&str], env: &[(&str, &Path)]) {
    let mut cargo = Command::new(env!("CARGO"));
    output(cargo.args(arguments).envs(FULL_HOST).envs(env.iter().copied()).current_dir(checkout()));
}

/// Runs the `hardtack` command directly. Through `cargo run`, it would wait for every other test's
/// build.
#[track_caller]
pub fn hardtack(arguments: &[&str]) -> String {
    output(Command::new(command()).args(arguments).envs(FULL_HOST).current_dir(checkout()))
}

/// The path of the `hardtack` command, which this builds.
#[track_caller]
pub fn command() -> PathBuf {
    static BUILT: Once = Once::new();
    BUILT.call_once(|| cargo(&["build", "--package", "hardtack-cli"], &[]));
    target().join("debug/hardtack")
}

/// Runs a cargo command that leaves an image at `target/debug/appliance`, and moves that into the
/// test's [`folder`] before another test's command can replace it.
#[track_caller]
pub fn stock_image(arguments: &[&str]) -> PathBuf {
    static BUILDING: Mutex<()> = Mutex::new(());
    let _alone = BUILDING.lock();
    cargo(arguments, &[]);
    let image = folder().join(format!("{}.img", arguments[0]));
    fs::rename(target().join("debug/appliance"), &image).unwrap();
    image
}

/// Packs the test's `root/` folder into an initramfs, after adding programs of this machine to its
/// `/bin`, and their libraries.
#[track_caller]
pub fn pack_programs(programs: &[&str]) -> PathBuf {
    sh("mkdir -p root/bin");
    for program in programs {
        sh(&format!(
            r#"program=$(command -v '{program}'); cp "$program" root/bin
            ldd "$program" | grep -o '/[^ ]*' | xargs cp --parents --dereference -t root"#
        ));
    }
    sh("cd root; find . | cpio --quiet --create --format=newc --owner=0:0 >../programs.cpio");
    folder().join("programs.cpio")
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} ended with {}:\n{errors}", output.status);
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}

/// Polls for a condition that the serial port does not announce, with a timeout of two minutes.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_mins(2);
    while !holds() {
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        thread::sleep(Duration::from_millis(100));
    }
}

/// The first block of shell commands in a `page` of the checkout that has `words` in it.
#[track_caller]
pub fn commands_of(page: &str, words: &str) -> String {
    let text = fs::read_to_string(checkout().join(page)).unwrap();
    let mut blocks = text.split("```").filter_map(|block| block.strip_prefix("sh\n"));
    blocks.find(|block| block.contains(words)).expect("such a block").into()
}
