//! Runs the `hardtack` command with a cache of its own, the builder's test host, and stubs for the
//! programs that it runs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use tempfile::TempDir;

/// Builds `host.elf`, and a Multiboot `kernel` that `my.toml` names.
const SET_UP: &str = r#"
    as $FIXTURES/host.s -o host.o; ld -T $FIXTURES/host.ld host.o -o host.elf
    as --32 --defsym MULTIBOOT=0 $FIXTURES/kernel.s -o kernel.o
    ld -n -m elf_i386 --defsym BASE=0x100000 -T $FIXTURES/kernel.ld kernel.o -o kernel
    printf '[guests.web]\nkernel = "kernel"\n' >my.toml
    mkdir bin cache tmp; ln -s "$SYSROOTS" cache/sysroot
"#;

pub struct Shell(pub TempDir);

impl Shell {
    pub fn new() -> Self {
        let shell = Self(TempDir::with_prefix("with space").unwrap());
        shell.ok(SET_UP);
        shell
    }

    /// Whether a script succeeded, and all that it printed.
    pub fn run(&self, script: &str) -> (bool, String) {
        let prelude = "exec 2>&1; PATH=$PWD/bin:${HARDTACK%/*}:$PATH
                       export HARDTACK_CACHE=$PWD/cache TMPDIR=$PWD/tmp HARDTACK_SYSTEM_ROOT=$PWD/root";
        let output = Command::new("bash")
            .args(["-ec", &format!("{prelude}\n{script}")])
            .env("HARDTACK", env!("CARGO_BIN_EXE_hardtack"))
            .env("FIXTURES", concat!(env!("CARGO_MANIFEST_DIR"), "/../bake/tests/fixtures"))
            .env("SYSROOTS", hardtack_bake::cache_dir().join("sysroot"))
            .env("NO_COLOR", "1")
            .env_remove("CARGO")
            .env_remove("HARDTACK_FULL_HOST")
            .current_dir(&self.0)
            .stdin(Stdio::null())
            .output()
            .unwrap();
        (output.status.success(), String::from_utf8_lossy(&output.stdout).into())
    }

    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        let (succeeded, text) = self.run(script);
        assert!(succeeded, "{text}");
        text
    }

    #[track_caller]
    pub fn fails(&self, script: &str, words: &[&str]) -> String {
        let (succeeded, text) = self.run(script);
        assert!(!succeeded && words.iter().all(|word| text.contains(word)), "{text}");
        text
    }

    /// Checks that a script succeeds, and prints all of `words`.
    #[track_caller]
    pub fn says(&self, script: &str, words: &[&str]) -> String {
        let text = self.ok(script);
        words.iter().for_each(|word| assert!(text.contains(word), "no `{word}` in:\n{text}"));
        text
    }

    pub fn program(&self, name: &str, script: &str) {
        let path = self.0.path().join("bin").join(name);
        fs::write(&path, format!("#!/bin/bash\n{script}\n")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Makes `host.elf` say that it was built with these `features`.
    pub fn host_with(&self, features: &str) {
        self.ok(&format!(
            r"sed 's/sealed code/hardtack features: {features}\\0/' $FIXTURES/host.s | as -o host.o
            ld -T $FIXTURES/host.ld host.o -o host.elf"
        ));
    }

    /// A QEMU that prints its arguments and copies its `-kernel` to `booted`.
    pub fn qemu(&self, version: &str) {
        let script = format!(
            r#"[ "$1" = --version ] && exec echo 'QEMU emulator version {version} (Debian 1:1.0)'
            echo "$@"; until [ "$1" = -kernel ]; do shift; done; cp "$2" booted"#
        );
        self.program("qemu-system-x86_64", &script);
    }
}
