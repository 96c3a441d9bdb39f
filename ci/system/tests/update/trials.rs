//! Images that a guest sends.

use std::fs;

use hardtack_system_tests::{Machine, folder, sh};
use object::{Object, ObjectSection};

use crate::support::{
    agent, dd, expect_rollback, expect_update, machine, make_disks, path, release, tiny,
};

fn boot_first() -> Machine {
    let qemu = machine(&["agent"], "nvme").also("-device", "lsi53c895a");
    let mut machine = qemu.set("-kernel", &path("first.img")).heavy().boot().rebooting();
    expect_update(&mut machine, &["first (", "is good"]);
    let warnings = machine.lines().iter().filter(|it| it.contains("1000:0012 is not used")).count();
    assert_eq!(warnings, 1, "the drives are scanned twice, and reported once");
    machine
}

#[track_caller]
fn expect_refusal(machine: &mut Machine, index: usize, why: &str) {
    assert_eq!(machine.guest("agent").run(&format!("{} &>/dev/null; echo $?", dd(index, 4))), "1");
    let is_it =
        |line: &String| line.starts_with(&format!("hardtack: update: refused from agent: {why}"));
    machine.expect_lines(why, |lines| lines.iter().any(is_it));
}

#[test]
fn a_bad_image_is_rolled_back_and_a_good_one_stays() {
    release(agent(), "first", "", &[]);
    release(tiny("stop"), "bad", "", &[]);
    release(tiny("spin"), "good", "trial = '1s'", &[]);
    sh("cp good.img damaged.img; printf x | dd of=damaged.img bs=1 seek=99999 conv=notrunc");
    make_disks(&["damaged", "bad", "good"]);

    let mut machine = boot_first();
    expect_refusal(&mut machine, 0, "it is damaged");
    machine.guest("agent").send(&dd(1, 4));
    expect_update(&mut machine, &["accepted bad ("]);
    expect_rollback(&mut machine, "bad", "hardtack: all guests have stopped; rebooting", "first");

    machine.expect("hardtack: agent started");
    expect_refusal(&mut machine, 1, "it has failed a trial here");
    machine.guest("agent").send(&dd(2, 4));
    expect_update(&mut machine, &["good (", "has passed its trial"]);
    machine.monitor("system_reset");
    expect_update(&mut machine, &["good (", "is good"]);
    machine.expect("[tiny] spinning");
}

#[test]
#[ignore = "slow"]
fn what_the_machine_cannot_run_or_trust_is_refused() {
    release(tiny("spin"), "older", "", &[]);
    release(agent(), "first", "", &[]);
    release(tiny("spin").set("memory", "'2G'"), "hungry", "", &[]);
    release(tiny("spin").set("cpus", "3"), "wide", "", &[]);
    // It is of another appliance, which has no [update], and it is signed for Secure Boot too.
    let _image = tiny("spin").set_host("name", "'other'").bake_with(&["--sign", &path("release")]);
    sh("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout db.key -out db.pem 2>&1
        sbsign --key db.key --cert db.pem --output other.img appliance.img 2>&1; mv release ours; rm release.pub");
    release(tiny("spin"), "foreign", "", &[]);
    make_disks(&["older", "hungry", "wide", "foreign", "other"]);

    let mut machine = boot_first();
    for (index, why) in
        ["it is older", "it needs 205", "it needs 3 cores", "it is signed by the wrong key"]
            .iter()
            .enumerate()
    {
        expect_refusal(&mut machine, index, why);
    }
    expect_refusal(&mut machine, 9, "it is no image");
    let read = machine
        .guest("agent")
        .run("cat /sys/block/vdb/serial; head -c 4194304 /dev/vdb | tr -d '\\0' | wc -c");
    assert_eq!(read, "hardtack-update0");
    machine.guest("agent").send(&dd(4, 4));
    expect_update(&mut machine, &["other (", "has passed its trial"]);

    // A guest that has a whole disk could write this.
    sh("echo name=hardtack-update | sfdisk -q -X gpt mail");
    machine.monitor("system_reset");
    assert!(machine.expect("hardtack: update: ").contains("entering other ("));
}

#[test]
#[ignore = "slow"]
fn guests_that_never_get_ready_and_a_host_that_dies_are_rolled_back() {
    release(agent(), "first", "", &[]);
    release(tiny("spin").set("ready", "'never'"), "late", "deadline = '2s'", &[]);
    release(
        tiny("spin").set_host("reboot_after_fatal", "'never'").set("memory", "'1016M'"),
        "dead",
        "",
        &[],
    );
    make_disks(&["late", "dead"]);
    let mut machine = boot_first();
    machine.guest("agent").send(&dd(0, 4));
    expect_rollback(&mut machine, "late", "hardtack: update: tiny is not ready", "first");
    machine.expect("hardtack: agent started");
    machine.guest("agent").send(&dd(1, 4));
    expect_rollback(&mut machine, "dead", "hardtack: fatal: too little RAM", "first");
}

#[test]
#[ignore = "slow"]
fn the_chipsets_watchdog_ends_a_host_that_hangs_at_its_first_instruction() {
    release(agent(), "first", "", &[]);
    let host = hardtack_bake::HostSource::Stock.build().unwrap();
    let (mut elf, parsed) = (host.elf().to_vec(), object::File::parse(host.elf()).unwrap());
    let entry = usize::try_from(parsed.section_by_name(".text").unwrap().file_range().unwrap().0)
        .unwrap()
        + 0x200;
    // `cli`, `hlt`, and a jump back.
    elf[entry..][..4].copy_from_slice(&[0xfa, 0xf4, 0xeb, 0xfd]);
    fs::write(folder().join("host.elf"), elf).unwrap();
    release(
        tiny("spin").set_host("watchdog", "'30s'"),
        "hung",
        "",
        &["--host-elf", &path("host.elf")],
    );
    make_disks(&["hung"]);
    let mut machine = boot_first();
    machine.guest("agent").send(&dd(0, 4));
    (0..3).for_each(|_| expect_update(&mut machine, &["entering hung ("]));
    expect_update(&mut machine, &["hung (", "has failed its trial"]);
    machine.expect("hardtack: agent started");
}
