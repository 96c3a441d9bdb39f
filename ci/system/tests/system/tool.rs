//! `hardtack run` on a terminal, with a real QEMU.

use std::fs;

use hardtack_system_tests::{Appliance, Machine, command, commands_of, folder, on_terminal, sh};

/// Defines `hardtack` as `program`, restricted to an emulated CPU and an isolated network, and
/// `intact`, which checks that the terminal is as it was.
pub fn prelude(program: &str) -> String {
    format!(
        r#"hardtack() {{
            [ "$1" != run ] || set -- run --offline --emulator qemu "${{@:2}}"
            '{program}' "$@"
        }}
        state() {{ stty -g; grep -h ^flags /proc/$$/fdinfo/[02]; }}
        stty erase ^H; before=$(state)
        intact() {{ [ "$(state)" = "$before" ]; echo intact; }}
        "#
    )
}

fn with_full_host(script: &str, guests: &[&str]) -> Machine {
    let prelude = prelude(command().to_str().unwrap());
    on_terminal(&format!("export HARDTACK_FULL_HOST=1\n{prelude}{script}"), guests)
}

/// Has a BusyBox guest serve a page, and fetches that through the port that `run` announced.
#[track_caller]
fn assert_reached(machine: &mut Machine, guest: &str) {
    let line = machine.expect("tcp 127.0.0.1:");
    machine.expect("hardtack: network default: address ");
    machine.guest(guest).run("echo $((6 * 7)) >/tmp/page; httpd -h /tmp >/dev/null 2>&1");
    // The guest's DHCP client may have gone into the background.
    machine.guest(guest).run("until ip route | grep -q default; do sleep 1; done");
    let address = line.split(' ').nth(1).unwrap();
    assert_eq!(sh(&format!("curl --noproxy '*' -fsS --max-time 120 http://{address}/page")), "42");
}

#[test]
fn the_readme_leads_from_an_empty_folder_to_a_guest_that_answers() {
    let script = commands_of("README.md", "hardtack new") + "intact";
    let mut machine = with_full_host(&script, &["busybox"]);
    assert_reached(&mut machine, "busybox");

    // The run ends while the guest has the alternate screen and has hidden the cursor.
    machine.guest("busybox").send(r"printf '\033[?1049h\033[?25l%s' $((6 * 7))-drawn");
    machine.expect_bytes("42-drawn");
    machine.type_keys("\x01x");
    machine.expect_bytes("\x1b[?1049l");
    machine.expect_bytes("\x1b[?25h");
    machine.expect("intact");
    machine.expect_power_off();
}

#[test]
fn the_machine_has_what_the_appliance_names_and_a_killed_run_leaves_the_terminal_intact() {
    sh("seq 1000 >data.raw; truncate -s 1M data.raw");
    let tiny = Appliance::with_guest("tiny").tiny("pvh", "spin").set("net", "true");
    let tiny = tiny.network("default", "nic = '02:00.0'");
    tiny.set("disks", "[{ partition = 'my data', image = 'data.raw' }, { serial = 'S1' }]").bake();
    let run = "hardtack run appliance.img -- -pidfile pid";
    let mut machine = with_full_host(&format!("{run} || echo failed; intact; {run}; intact"), &[]);

    machine.expect("hardtack: NIC 02:00.0: virtio-net");
    machine.expect("[tiny] spinning");
    sh("kill -KILL $(cat pid)");
    machine.expect("failed");
    machine.expect("intact");

    // This time the `hardtack` process gets the signal, not QEMU.
    machine.expect("[tiny] spinning");
    let qemu = fs::read_to_string(folder().join("pid")).unwrap();
    sh(&format!("kill -TERM $(sed -n 's/^PPid://p' /proc/{}/status)", qemu.trim()));
    machine.expect("intact");
    machine.expect_power_off();
    sh("test ! -e pid");
}

#[test]
#[ignore = "slow"]
fn a_rented_servers_address_works_in_a_run_too() {
    let web = Appliance::with_guest("web").set("net", "true").set("forward", "'tcp:8180:80'");
    web.network("default", "address = '192.0.2.77/32'\ngateway = '192.0.2.1'").bake();
    assert_reached(&mut with_full_host("hardtack run appliance.img", &["web"]), "web");
}
