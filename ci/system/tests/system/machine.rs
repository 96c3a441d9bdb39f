//! A guest's CPU, clock and RAM.

use std::time::Instant;

use hardtack_system_tests::{Appliance, Guest};

/// How far the guest's clock is behind one that started at `origin`, in seconds. An answer can be
/// late but never early, so the least of several is the best.
fn lag(guest: &mut Guest, origin: Instant) -> f64 {
    let sample = |_| {
        let uptime: f64 = guest.run("read up idle </proc/uptime; echo $up").parse().unwrap();
        origin.elapsed().as_secs_f64() - uptime
    };
    (0..10).map(sample).fold(f64::INFINITY, f64::min)
}

#[test]
fn an_idle_guest_sleeps_and_keeps_time() {
    let mut machine = Appliance::with_guest("busybox").boot();
    let guest = &mut machine.guest("busybox");
    let origin = Instant::now();
    let before = lag(guest, origin);
    guest.run("sleep 30");
    let drift = lag(guest, origin) - before;
    assert!(drift.abs() < 30.0 / 100.0, "the clock lost {drift} s in 30");

    machine.expect_asleep();
    machine.guest("busybox").send("while :; do :; done");
    machine
        .watch_cpus("the guest's CPU, not the spare one, to run", |halted| halted == [true, false]);
}

#[test]
#[ignore = "slow"]
fn ram_above_4_gib_holds_what_is_written() {
    let appliance = Appliance::with_guest("big").set("memory", "'5G'");
    let mut machine =
        appliance.program(env!("CARGO_BIN_EXE_fill-ram")).qemu().set("-m", "6G").heavy().boot();
    assert_eq!(machine.guest("big").run("fill-ram 4400"), (4400 * 256).to_string());
}

#[test]
fn one_cpu_is_enough_for_one_guest() {
    let mut machine = Appliance::with_guest("busybox").qemu().set("-smp", "1").boot();
    assert_eq!(machine.guest("busybox").run("sleep 1; echo $((6 * 7))"), "42");
    machine.expect_asleep();

    // The console shares the CPU with a guest that has no reason to leave it.
    machine.guest("busybox").send("echo spin$((1 + 1)); while :; do :; done");
    machine.guest("busybox").expect("spin2");
    machine.type_keys("\x1d1");
    machine.expect("hardtack: keyboard: busybox");
}
