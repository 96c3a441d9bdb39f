//! Guests that run on while one host takes over from another.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use hardtack_bake::HostSource;
use hardtack_system_tests::{Appliance, KvmHost, Machine, folder, hardtack, products, sh};

use crate::support::{STRIDE, agent, dd, expect_update, machine, make_disks, path, release};

const KEYS: &str = "trial = '0s'";

/// Builds `ping` and `pong`, which differ in their last guest, and a disk that has both.
fn ping_and_pong(appliance: impl Fn() -> Appliance) {
    for name in ["ping", "pong"] {
        let both = appliance().and_guest("tiny").tiny("multiboot", &format!("{name} spin"));
        release(both, name, KEYS, &["--allow-downgrade"]);
    }
    make_disks(&["ping", "pong"]);
}

/// Has `agent` send the image that does not run in this `round`, and waits until that is good.
#[track_caller]
fn hand_over(machine: &mut Machine, round: usize, mebibytes: usize) {
    let (index, name) = [(1, "pong"), (0, "ping")][round % 2];
    machine.guest("agent").run(&dd(index, mebibytes));
    expect_update(machine, &[&format!("accepted {name} ("), "handing over"]);
    expect_update(machine, &[&format!("{name} ("), "is on trial, boot 1 of 3"]);
    expect_update(machine, &[&format!("{name} ("), "has passed its trial"]);
}

#[test]
fn a_guest_runs_on_while_its_neighbour_is_replaced() {
    ping_and_pong(|| agent().set("cpus", "2"));
    assert_eq!(
        hardtack(&["diff", &path("ping.img"), &path("pong.img")]),
        "agent  keeps running\ntiny   restarts: changed boot files or settings"
    );
    let qemu = machine(&["agent", "tiny"], "nvme").set("-smp", "4");
    let mut machine = qemu.set("-kernel", &path("ping.img")).heavy().boot().rebooting();
    let sum = machine.guest("agent").run("head -c 4000000 /dev/urandom | tee /tmp/file | md5sum");
    hand_over(&mut machine, 0, 30);
    machine.expect_lines("the new neighbour", |lines| {
        lines.iter().any(|it| it.starts_with("[tiny] ") && it.contains("pong spin"))
    });
    for cpu in [1, 2] {
        assert_eq!(
            machine.guest("agent").run(&format!("usleep 1000; taskset {cpu} md5sum </tmp/file")),
            sum
        );
    }
    machine.guest("agent").send("reboot -f");
    machine.expect("hardtack: agent restarted");
}

/// The banner's figure of unused RAM in each boot so far, in MiB.
fn unused_ram(machine: &Machine) -> Vec<u32> {
    let figure = |line: &String| line.split_once(", unused ")?.1.split_once(';')?.0.parse().ok();
    machine.lines().iter().filter_map(figure).collect()
}

/// Checks that `agent` has started once, and has gone on after each of so many handovers.
#[track_caller]
fn assert_lived_through(machine: &Machine, handovers: usize) {
    let count = |start| machine.lines().iter().filter(|line| line.starts_with(start)).count();
    assert_eq!(
        (count("hardtack: agent started"), count("hardtack: agent goes on")),
        (1, handovers)
    );
}

/// Each job checks its own work, and ends with a failure if that is wrong.
const LOAD: &str = "\
    stress-ng --vm 1 --vm-bytes 64M --vm-keep --vecfp 1 --time-warp 2 --verify --abort -t 0 >/tmp/stress 2>&1 & \
    while fio --name=data --filename=/dev/disk/by-id/virtio-data --size=32M --direct=1 --ioengine=libaio \
    --iodepth=16 --rw=randwrite --bsrange=4k-64k --verify=crc32c --verify_fatal=1 --verify_state_save=0 \
    --randrepeat=0 >/tmp/fio 2>&1; do echo >>/tmp/passes; done &";

#[test]
#[ignore = "slow"]
fn a_busy_guest_and_its_connection_live_through_twenty() {
    const RECIPE: &str = "ci/system/guests/debian-stress.toml";
    sh(&format!(
        "ssh-keygen -q -t ed25519 -N '' -f key; cp --sparse=always '{}/disk' root",
        products(RECIPE).display()
    ));
    let debian = || {
        let disks = "[{ serial = 'root' }, { serial = 'mail', read_only = true }, { partition = 'data', size = '40M' }]";
        let guest = agent()
            .recipe(RECIPE)
            .unset("cmdline")
            .set("disks", disks)
            .set("cpus", "2")
            .set("memory", "'512M'");
        guest.set("net", "true").set("forward", "['tcp:2200:22']").set("ssh_keys", "'key.pub'")
    };
    ping_and_pong(debian);
    // The second host has only the features that its appliance needs, and the first has all.
    let host = HostSource::Stock
        .build_for(&hardtack_bake::Appliance::load(&folder().join("appliance.toml"), &[]).unwrap());
    std::fs::write(folder().join("host.elf"), host.unwrap().elf()).unwrap();
    let both = debian().and_guest("tiny").tiny("multiboot", "pong spin");
    release(both, "pong", KEYS, &["--allow-downgrade", "--host-elf", &path("host.elf")]);
    make_disks(&["ping", "pong"]);

    let mut machine = machine(&["agent", "tiny"], "nvme")
        .set("-smp", "4")
        .set("-kernel", &path("ping.img"))
        .also("-drive", &format!("id=root,if=none,format=raw,cache=unsafe,file={}", path("root")))
        .also("-device", "ide-hd,drive=root,serial=root")
        .also("-netdev", "user,id=lan,restrict=on,hostfwd=tcp:127.0.0.1:0-:2200")
        .also("-device", "e1000e,netdev=lan,romfile=")
        .slow()
        .boot()
        .rebooting();
    machine.forbid(&["agent stopped", "agent restarts", "has lost"]);
    machine.guest("agent").run(
        "until grep -q 10.174.0.1 /etc/resolv.conf && ss -Hltn | grep -q :22; do sleep 1; done",
    );
    let mut ssh = Command::new("timeout")
        .args([
            "3000",
            "ssh",
            "-F",
            "none",
            "-i",
            &path("key"),
            "-oBatchMode=yes",
            "-oIdentitiesOnly=yes",
            "-oIdentityAgent=none",
        ])
        .args([
            "-oStrictHostKeyChecking=accept-new",
            &format!("-oUserKnownHostsFile={}", path("hosts")),
        ])
        .args(["-p", &machine.forwarded_port(2200).to_string(), "root@127.0.0.1", "cat"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut to, mut from) =
        (ssh.stdin.take().unwrap(), BufReader::new(ssh.stdout.take().unwrap()).lines());
    let mut echo = |text: String| {
        writeln!(to, "{text}").unwrap();
        assert_eq!(from.next().expect("the connection has ended").unwrap(), text);
    };
    echo("before".into());
    machine.guest("agent").send(LOAD);

    for round in 0..20 {
        hand_over(&mut machine, round, STRIDE);
        echo(format!("after {round}"));
    }
    drop(to);
    assert!(ssh.wait().unwrap().success());
    let guest = &mut machine.guest("agent");
    guest.run("pidof stress-ng && rm /tmp/passes && until [ -e /tmp/passes ]; do pidof fio || sleep 1; ! grep 'err= *[1-9]' /tmp/fio || exit 1; done");
    guest.run(
        "kill -INT $(pidof stress-ng); until grep -q 'run completed' /tmp/stress; do sleep 1; done",
    );
    guest.run(
        "cat /tmp/stress; grep -q 'failed: 0' /tmp/stress && grep -q ' successful run' /tmp/stress",
    );
    assert_eq!(guest.run("dmesg | awk '/WARNING|BUG|I.O error|unstable| stall|lockup/'"), "");
    assert_lived_through(&machine, 20);
    let unused = unused_ram(&machine);
    assert!((3..=20).all(|boot| unused[boot].abs_diff(unused[2 - boot % 2]) <= 1), "{unused:?}");
}

#[test]
#[ignore = "slow"]
fn a_guest_with_direct_interrupts_runs_on() {
    ping_and_pong(|| agent().set("cpus", "2").set("interrupts", "'direct'"));
    let qemu = machine(&["agent", "tiny"], "nvme").set("-smp", "4");
    let mut machine = qemu.set("-kernel", &path("ping.img")).heavy().boot().rebooting();
    machine.expect("hardtack: agent: interrupts are direct");
    machine
        .guest("agent")
        .send("for cpu in 1 2; do taskset $cpu sh -c 'while usleep 100; do :; done' & done");
    for round in 0..6 {
        hand_over(&mut machine, round, 30);
        machine.guest("agent").run("taskset 1 usleep 50000; taskset 2 usleep 50000");
    }
    assert_eq!(machine.guest("agent").run("dmesg | awk '/WARNING|BUG|unstable| stall/'"), "");
    assert_lived_through(&machine, 6);
}

/// Bochs has no disk that the host drives, so this is QEMU on its KVM.
#[test]
#[ignore = "slow"]
fn a_guest_runs_on_under_vt_x() {
    release(agent().set("memory", "'128M'"), "ping", KEYS, &[]);
    release(agent().set("memory", "'128M'"), "pong", KEYS, &[]);
    // In Bochs a guest with interrupts off blocks Linux's too, so QEMU's I/O gets done only if every
    // loop that waits for a disk exits.
    let script = format!(
        "rmmod kvm_intel; insmod /kvm-intel.ko ple_gap=100000 ple_window=200000 ple_window_grow=0
        truncate -s 200M /disk; dd if=/pong.img of=/mail bs=1M seek={STRIDE}; truncate -s 80M /mail; rm /pong.img
        qemu-system-x86_64 -L /firmware -accel kvm -cpu host -m 320M -nodefaults -display none -serial stdio \
            -kernel /ping.img -append no-virtual-interrupts \
            -drive id=disk,if=none,format=raw,file=/disk -device nvme,drive=disk,serial=disk \
            -drive id=mail,if=none,format=raw,file=/mail -device virtio-blk-pci,drive=mail,serial=mail"
    );
    let kvm_host = KvmHost::new("ping.img pong.img", "", &script).guests(&["agent"]);
    let kvm_host = kvm_host.options("nosoftlockup rcupdate.rcu_cpu_stall_suppress=1");
    let mut machine = kvm_host.bochs().memory(1 << 30).slow().boot();
    machine.expect("hardtack: VT-x: ");
    let sum = machine.guest("agent").run("head -c 100000 /dev/urandom | tee /tmp/file | md5sum");
    hand_over(&mut machine, 0, 26);
    assert_eq!(machine.guest("agent").run("usleep 20000; md5sum </tmp/file"), sum);
    assert_eq!(machine.guest("agent").run("dmesg | awk '/WARNING|BUG|unchecked MSR/'"), "");
    assert_lived_through(&machine, 1);
}

#[test]
#[ignore = "slow"]
fn guests_are_added_and_removed_and_what_cannot_be_carried_restarts_alone() {
    sh("truncate -s 8M baked");
    let common = |first: Appliance| {
        let disks = "[{ serial = 'mail', read_only = true }, { image = 'baked' }]";
        (first.and_guest("agent").set("disks", disks).set("updates", "true"))
            .and_guest("once")
            .tiny("pvh", "once")
            .and_guest("owner")
            .tiny("pvh", "spin")
            .set("pci", "['00:09.0']")
            .set_host("cores", "'shared'")
            .set_host("power_button_grace", "'0s'")
    };
    let first = |name| Appliance::with_guest(name).tiny("pvh", "spin");
    release(common(first("old")), "ping", KEYS, &[]);
    release(common(first("new").and_guest("newer").tiny("pvh", "spin")), "pong", KEYS, &[]);
    make_disks(&["ping", "pong"]);
    assert_eq!(
        Vec::from_iter(hardtack(&["diff", &path("ping.img"), &path("pong.img")]).lines()),
        [
            "old    stops: it is removed",
            "agent  keeps running",
            "once   keeps running",
            "owner  restarts: it has a passed device",
            "new    starts: it is new",
            "newer  starts: it is new",
        ]
    );

    let qemu = machine(&["old", "agent", "once", "owner"], "nvme").set("-smp", "1");
    let qemu = qemu.also("-device", "intel-iommu").also("-device", "edu,addr=9");
    let mut machine = qemu.set("-kernel", &path("ping.img")).heavy().boot().rebooting();
    machine.guest("agent").run("echo changed | dd of=/dev/vdb bs=4k seek=99 conv=sync,fsync");
    hand_over(&mut machine, 0, 30);
    let read = "dd if=/dev/vdb bs=4k skip=99 count=1 iflag=direct 2>/dev/null | head -n 1";
    assert_eq!(machine.guest("agent").run(read), "changed");
    for (line, times) in [
        ("update: owner restarts, as it has a passed device", 1),
        ("update: once stays stopped", 1),
        ("once started", 1),
        ("owner started", 2),
        ("old started", 1),
        ("newer started", 1),
    ] {
        let line = format!("hardtack: {line}");
        machine
            .expect_lines(&line, |lines| lines.iter().filter(|it| **it == line).count() == times);
    }
    assert_lived_through(&machine, 1);
}

#[test]
#[ignore = "slow"]
fn without_room_for_both_images_the_machine_reboots() {
    ping_and_pong(|| agent().set("memory", "'952M'"));
    let mut machine = machine(&["agent", "tiny"], "nvme")
        .set("-kernel", &path("ping.img"))
        .heavy()
        .boot()
        .rebooting();
    machine.guest("agent").send(&dd(1, 30));
    expect_update(
        &mut machine,
        &["accepted pong (", "rebooting, as RAM has no room for both images"],
    );
    machine.expect("hardtack: agent stopped: ");
    expect_update(&mut machine, &["pong (", "is on trial, boot 1 of 3"]);
    machine.expect("hardtack: agent started");
}
