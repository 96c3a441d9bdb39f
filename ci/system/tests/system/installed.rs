//! The tool and the library away from this checkout. Each test compiles them again, from the last
//! commit.

use hardtack_bake::cache_dir;
use hardtack_system_tests::{
    Machine, Qemu, checkout, commands_of, folder, on_terminal, sh, target,
};

use crate::tool::prelude;

/// Defines `home NAME`, which switches to a fresh user's Cargo home and cache. They have only the
/// guests, the toolchain and the registry's downloads.
fn homes() -> String {
    format!(
        r#"top='{top}' cargo_home=${{CARGO_HOME:-$HOME/.cargo}}
        home() {{
            export CARGO_HOME=$top/$1/cargo HARDTACK_CACHE=$top/$1/cache
            [ ! -e "$CARGO_HOME" ] || return 0
            mkdir -p "$CARGO_HOME" "$HARDTACK_CACHE"
            ln -s '{cache}'/{{guests,sysroot}} "$HARDTACK_CACHE"
            ln -s "$cargo_home"/{{registry,.package-cache,.package-cache-mutate}} "$CARGO_HOME"
            [ ! -e "$cargo_home/config.toml" ] || ln -s "$cargo_home/config.toml" "$CARGO_HOME"
        }}
        "#,
        top = folder().display(),
        cache = cache_dir().display(),
    )
}

fn clone(to: &str) {
    sh(&format!("git clone --quiet '{}' '{to}'", checkout().display()));
}

/// Options for `cargo install` that keep compiled dependencies between runs. Our own crates'
/// fingerprints are deleted, as Cargo would treat them as unchanged, whatever the commit.
fn install_options() -> String {
    let root = folder().join("root");
    let target = target().join("installs").join(folder().file_name().unwrap());
    sh(&format!("rm -rf '{}'/debug/.fingerprint/hardtack*", target.display()));
    format!("--quiet --debug --root '{}' --target-dir '{}'", root.display(), target.display())
}

#[track_caller]
fn assert_answers(machine: &mut Machine) {
    assert_eq!(machine.guest("busybox").run("echo $((6 * 7))"), "42");
    machine.guest("busybox").send("poweroff -f");
    machine.expect_power_off();
}

/// Goes through the README with the installed command. Its `run` gets a port of its own. Then
/// builds and runs the self-test.
fn walk_through(port: u16) {
    let prelude =
        homes() + "home first\n" + &prelude(&format!("{}/root/bin/hardtack", folder().display()));
    let commands = commands_of("README.md", "hardtack new");
    let (before, run) = commands.split_at(commands.find("hardtack run").unwrap());
    // The build runs outside the terminal, so that the emulator's timeout does not apply to it.
    let quiet = prelude.replace("stty erase ^H; before=$(state)", "");
    sh(&format!("{quiet}{before}sed -i s/8080/{port}/ appliance.toml"));
    assert_answers(&mut on_terminal(&format!("{prelude}cd shop; {run}"), &["busybox"]));

    sh(&format!("{quiet}hardtack selftest"));
    let selftest = format!("{prelude}hardtack run selftest.img --append selftest=cpuid");
    assert!(on_terminal(&selftest, &[]).expect("hardtack: selftest: cpuid").ends_with(": ok"));
}

#[test]
#[ignore = "slow"]
fn installed_from_git_it_needs_no_checkout_and_builds_the_same_bytes_anywhere() {
    clone("repository");
    let install = commands_of("README.md", "cargo install");
    let install = install.lines().find(|line| line.starts_with("cargo install")).unwrap();
    let (homes, options) = (homes(), install_options());
    sh(&format!(
        "{homes} home first; (cd repository; {install} {options})
        rm -r $CARGO_HOME/git/checkouts; mv repository away"
    ));
    walk_through(8280);

    // Another user, who has never seen the repository, builds the same file in another folder.
    let with_path = format!("{homes} PATH=$top/root/bin:$PATH\n");
    sh(&format!(
        "{with_path} mv away repository; cp -r shop 'other shop'
        home first; hardtack build shop/appliance.toml -o first.img
        home second; cd 'other shop'; hardtack build; cmp appliance.img ../first.img"
    ));

    sh(&format!("{with_path} home first\n{}", commands_of("docs/library.md", "--cargo")));
    let image = folder().join("mine/target/debug/mine");
    assert_answers(&mut Qemu::new(&["busybox"]).file("-kernel", &image).boot());
}

#[test]
#[ignore = "slow"]
fn installed_from_its_packages_it_builds_the_host_from_them() {
    clone("repository");
    let (homes, options) = (homes(), install_options());
    // A folder of crates stands in for the registry, for every Cargo that runs below this one.
    sh(&format!(
        r#"{homes} home first; cd repository
        cargo package --quiet --workspace --no-verify --target-dir ../packaged
        cargo vendor --quiet --locked --respect-source-config --versioned-dirs ../crates >/dev/null
        cd ..; rm -rf repository
        for crate in packaged/package/*.crate; do
            tar -C crates -xf "$crate"
            printf '{{"files":{{}},"package":"%.64s"}}' "$(sha256sum <"$crate")" \
                >"crates/$(basename "$crate" .crate)/.cargo-checksum.json"
        done
        rm -f "$CARGO_HOME/config.toml"
        printf '[source]\ncrates-io.replace-with = "ours"\nours.directory = "%s"\n' "$top/crates" \
            >"$CARGO_HOME/config.toml"
        cargo install --locked --offline hardtack-cli {options}"#
    ));
    walk_through(8380);
}

#[test]
#[ignore = "slow"]
fn two_checkouts_build_the_same_bytes() {
    for name in ["one", "deeper/and other"] {
        clone(name);
        sh(&format!("cd '{name}'; cargo build --quiet --features busybox --target-dir target"));
    }
    sh("cmp {one,'deeper/and other'}/target/debug/appliance; rm -r one deeper");
}
