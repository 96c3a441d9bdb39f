//! One serial port for every guest.

use hardtack_system_tests::{Appliance, sh};

fn reports_drop(guest: &str, line: &str) -> bool {
    line.starts_with(&format!("hardtack: {guest}: ")) && line.ends_with(" of output dropped")
}

#[test]
fn the_keyboard_moves_and_full_screen_programs_work() {
    let mut machine = Appliance::with_guest("a").and_guest("b").boot();
    for name in ["a", "b"] {
        machine.guest(name).run(&format!("echo {name} >/tmp/name"));
    }
    for name in ["a", "b"] {
        assert_eq!(machine.guest(name).run("cat /tmp/name"), name);
    }

    machine.guest("b").send("vi /tmp/name");
    machine.expect_bytes("\x1b[?1049h");
    machine.expect_bytes("- /tmp/name 1/1");
    machine.type_keys("Aiscuit\x1b");
    machine.expect_bytes("- /tmp/name [Modified]");
    machine.type_keys(":wq\r");
    machine.expect_bytes("\x1b[?1049l");
    assert_eq!(machine.guest("b").run("cat /tmp/name"), "biscuit");
    assert_eq!(machine.guest("a").run("cat /tmp/name"), "a");
}

#[test]
fn two_floods_tear_no_line() {
    let whole = |name: &str| format!("[{name}] <{}>", name.repeat(100));
    let mut machine = Appliance::with_guest("a").and_guest("b").boot();
    machine.guest("b");
    for name in ["a", "b"] {
        machine.guest(name).send(&format!("while :; do echo '<{}>'; done", name.repeat(100)));
        machine.guest(name).expect(&whole(name));
    }
    let first = machine.lines().len();
    machine.expect_lines("the guests to take 200 turns", |lines| {
        lines[first..].windows(2).filter(|pair| pair[0].get(..3) != pair[1].get(..3)).count() >= 200
    });

    // An unfinished line may be shown, but never the tail of a line without its start. Where the
    // host says that it dropped output, a line may have a gap, and still holds nothing of the other
    // guest's.
    for line in &machine.lines()[first..] {
        let is_of = |name| {
            let text = line.strip_prefix(&format!("[{name}] "));
            let has_gap = machine.lines().iter().any(|line| reports_drop(name, line))
                && text
                    .is_some_and(|text| text.replace(name, "").trim_matches(['<', '>']).is_empty());
            text.is_some() && whole(name).starts_with(line) || has_gap || reports_drop(name, line)
        };
        assert!(is_of("a") || is_of("b"), "torn: `{line}`");
    }
}

/// With their prefixes, the lines are more than the pipe from QEMU holds.
#[test]
fn a_guest_never_waits_for_the_uart() {
    let mut machine = Appliance::with_guest("linux").boot();
    machine.guest("linux").send("echo go$((1 + 1)); yes '' | head -n 9000; echo end$((1 + 1))");
    machine.guest("linux").expect("go2");
    // Nobody reads the serial port until the guest has finished, or has been made to wait.
    machine.watch_cpus("the guest to fall idle", |halted| halted[1]);
    let first = machine.lines().len();
    machine.guest("linux").expect("end2");
    assert!(machine.lines().len() - first > 8000);
    assert!(!machine.lines().iter().any(|line| reports_drop("linux", line)));
}

#[test]
fn what_overflows_a_guests_ring_is_reported() {
    let appliance = Appliance::with_guest("tiny").tiny("pvh", "once");
    // It prints its module, which is more than its ring and the pipe from QEMU hold together.
    sh("printf '%0230000d\\n' 0 >module");
    let mut machine = appliance.boot();
    machine.expect("hardtack: tiny started");
    machine.watch_cpus("the guest to finish", |halted| halted[1]);
    machine.expect_power_off();
    assert!(machine.lines().iter().any(|line| reports_drop("tiny", line)));
}
