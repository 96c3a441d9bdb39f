//! `hardtack diff`.

use crate::shell::Shell;

const UPDATE: &str = "[update]\nkey = 'release.pub'";
const WEB: &str = "[guests.web]\nkernel = 'kernel'";

/// Builds `old` and `new` from these appliance files, signed, and compares them.
fn diff(shell: &Shell, old: &str, new: &str) -> String {
    shell.ok("[ -e release ] || hardtack keygen release");
    for (date, name, text) in [(1, "old", old), (2, "new", new)] {
        shell.ok(&format!(
            "cat >{name}.toml <<'END'\n{text}\n{UPDATE}\nEND
            SOURCE_DATE_EPOCH={date} hardtack build {name}.toml --host-elf host.elf --sign release -o {name}"
        ));
    }
    shell.ok("hardtack diff old new")
}

#[test]
fn each_change_to_a_guest_is_named() {
    let shell = Shell::new();
    shell.ok("head -c 4096 /dev/urandom >noise");
    for (change, what) in [
        ("memory = '64M'", "memory"),
        ("cmdline = 'quiet'", "boot files or settings"),
        ("disks = 'noise'", "disks"),
        ("net = true", "network"),
        ("pci = '00:09.0'", "PCI devices"),
        ("restart = 'never'", "supervision"),
        ("cpus = 2", "CPUs"),
    ] {
        let said = diff(&shell, WEB, &format!("{WEB}\n{change}"));
        assert!(said.starts_with("web  restarts: changed ") && said.contains(what), "{said}");
    }
}

#[test]
fn a_guest_is_kept_whatever_comes_and_goes_before_it() {
    let web = format!("{WEB}\ndisks = {{ partition = 'web' }}\nafter = 'db'");
    let [db, cache] =
        ["db", "cache"].map(|name| format!("[guests.{name}]\nkernel = 'kernel'\nready = 'up'"));
    assert_eq!(
        diff(&Shell::new(), &format!("{cache}\n{db}\n{web}"), &format!("{db}\ncpus = 2\n{web}"))
            .lines()
            .map(|line| line.split([':', ',']).next().unwrap())
            .collect::<Vec<_>>(),
        ["cache  stops", "db     restarts", "web    keeps running"]
    );
}

#[test]
fn what_would_prevent_the_handover_is_said() {
    let shell = Shell::new();
    assert_eq!(diff(&shell, WEB, WEB), "web  keeps running\n");
    shell.ok("hardtack build my.toml --host-elf host.elf -o plain");
    for (images, why) in [
        ("old old", "the same image"),
        ("new old", "as it is older"),
        ("old plain", "sign it with a key"),
        ("plain new", "has no [update]"),
    ] {
        shell.says(&format!("hardtack diff {images}"), &[why]);
    }
    shell.fails("hardtack diff old my.toml", &["my.toml"]);
    shell.fails("head -c -5000 new >short; hardtack diff old short", &["short"]);
}
