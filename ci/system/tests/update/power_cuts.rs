//! A machine that updates itself without end, and loses its power at random.

use std::thread::sleep;
use std::time::Duration;

use hardtack_system_tests::sh;

use crate::support::{STRIDE, agent, dd, machine, make_disks, path, release};

const CUTS: usize = 50;
/// The lines after which the disk is written, and the milliseconds within which the power then goes.
const PHASES: [(&str, u64); 4] = [
    ("hardtack: image: ", 3000),
    ("hardtack: watchdog: ", 200),
    ("[agent] sending", 6000),
    ("hardtack: update: accepted", 2000),
];

#[test]
#[ignore = "slow"]
fn it_boots_after_each_of_fifty() {
    for (name, next) in [("first", 0), ("ping", 1), ("pong", 0)] {
        let send =
            format!("sh -c 'echo sending; until {} 2>/dev/null; do :; done'", dd(next, STRIDE));
        let inittab =
            format!(r#"{{ '/etc/inittab' = {{ text = "::sysinit:/etc/rc\n::once:{send}\n" }} }}"#);
        release(agent().set("files", &inittab), name, "trial = '0s'", &["--allow-downgrade"]);
    }
    make_disks(&["ping", "pong"]);
    let qemu = || machine(&["agent"], "nvme").set("-kernel", &path("first.img")).heavy();
    let (mut random, mut seen) = (0x9e37_79b9_7f4a_7c15_u64, std::collections::BTreeSet::new());
    for _ in 0..CUTS {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let (line, millis) = PHASES[usize::try_from(random >> 62).unwrap()];
        let mut running = qemu().boot().rebooting();
        running.expect(line);
        sleep(Duration::from_millis((random >> 32) % millis));
        drop(running);

        // The check must not use up a trial's boots.
        sh("cp --sparse=always disk cut");
        let mut check = qemu().boot().rebooting();
        check.forbid(&["fatal", "cannot", "could not", "in place of", "no going back"]);
        let image = check.expect("hardtack: update: ");
        check.expect("hardtack: agent started");
        let is_rolled_back = check.lines().iter().any(|line| line.contains("has failed its trial"));
        seen.extend(["ping", "pong"].into_iter().filter(|name| image.contains(name)));
        drop(check);
        // Three cuts in one trial end the cycle.
        sh(if is_rolled_back {
            "truncate -s 0 disk; truncate -s 200M disk"
        } else {
            "mv cut disk"
        });
    }
    assert_eq!(seen.len(), 2);
}
