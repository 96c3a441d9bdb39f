//! Guests that share a CPU in time slices.

use hardtack_system_tests::Appliance;

use crate::kernels::assert_clean_log;

#[test]
fn a_guest_that_spins_with_interrupts_off_starves_nobody() {
    let appliance = Appliance::with_guest("a").and_guest("b");
    let appliance = appliance.and_guest("hog").tiny("multiboot", "spin");
    let mut machine = appliance.set_host("cores", "'shared'").qemu().set("-smp", "1").boot();
    machine.expect("[hog] spinning");

    // Both keep different values in vector registers, through many context switches.
    let sum = |scale| format!("awk 'BEGIN {{ while (n++ < 40000) s += n * {scale}; print s }}'");
    machine.guest("b");
    machine.guest("a").run(&format!("{} >/tmp/sum 2>&1 &", sum(0.5)));
    assert_eq!(machine.guest("b").run(&sum(0.25)), "200005000");
    assert_eq!(machine.guest("a").run("until grep . /tmp/sum; do sleep 1; done"), "400010000");
    ["a", "b"].into_iter().for_each(|name| assert_clean_log(&mut machine.guest(name)));
}

#[test]
#[ignore = "slow"]
fn sixteen_guests_boot_on_two_cpus() {
    let names: Vec<&str> = (1..=16).map(|number| &*format!("g{number}").leak()).collect();
    let add = |appliance: Appliance, &name| appliance.and_guest(name).set("memory", "'128M'");
    let appliance = names.iter().fold(Appliance::default(), add).set_host("cores", "'shared'");
    // Guests run on CPU 0 here, which QEMU 10.0 gets right only with one thread for all CPUs.
    let qemu = appliance.qemu().set("-accel", "tcg,thread=single").set("-smp", "2").set("-m", "3G");
    let mut machine = qemu.heavy().boot();
    machine.expect_lines("sixteen shells", |lines| {
        let greeted =
            |name| lines.iter().any(|line| line.starts_with(&format!("[{name}] BusyBox v")));
        names.iter().all(greeted)
    });
    for cpu in ["CPU 0,", "CPU 1,"] {
        assert_eq!(machine.lines().iter().filter(|line| line.contains(cpu)).count(), 8);
    }
    assert!(!machine.lines().iter().any(|line| line.contains("stopped")));
    assert_eq!(machine.guest("g9").run("echo $((6 * 7))"), "42");
}

#[test]
fn guests_get_whole_cores_within_a_node() {
    let wide = Appliance::with_guest("wide").tiny("pvh", "once").set("cpus", "2");
    let pinned = wide.and_guest("pinned").tiny("pvh", "once").set("pin", "[3]");
    let node = |n: u8| format!("node,nodeid={n},cpus={}-{},memdev=m{n}", n * 4, n * 4 + 3);
    let mut machine = (pinned.set_host("mitigations", "'off'").qemu())
        .set("-smp", "8,sockets=2,cores=2,threads=2")
        .also("-object", "memory-backend-ram,id=m0,size=1G")
        .also("-object", "memory-backend-ram,id=m1,size=1G")
        .also("-numa", &node(0))
        .also("-numa", &node(1))
        .boot();
    assert!(machine.expect("hardtack: speculation: ").contains("off"));
    machine.expect("hardtack: wide: CPUs 4 6, 16 MiB on node 1");
    machine.expect("hardtack: pinned: CPU 3, 16 MiB on node 0");
    machine.expect("hardtack: console: CPU 0");
    machine.expect_power_off();
}
