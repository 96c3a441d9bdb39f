//! Uplinks whose NIC a Linux guest drives.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use hardtack_system_tests::{Appliance, Machine, sh};

use crate::support::{AMD_VI, VT_D, with_iommu};

const UUID: &str = "6f0c1e52-7d3a-4b9e-8a41-52c7e0d9b316";

/// Boots `web` behind NAT on a vmxnet3, and waits for the uplink's lease. The host has a driver for
/// the NIC before it, which leads nowhere. The vmxnet3 is at 00:08.0, or below a root port there.
fn boot(iommu: &str, has_port: bool, keys: &str) -> Machine {
    let appliance = (Appliance::with_guest("web").set("net", "true"))
        .set("forward", "'tcp:8080:80'")
        .network("default", &format!("driver = 'linux'\n{keys}"));
    let mut qemu = with_iommu(iommu, &appliance).set("-smp", "3").set("-uuid", UUID).heavy();
    let (place, address) = if has_port { ("bus=port0", "01:00.0") } else { ("addr=8", "00:08.0") };
    if has_port {
        qemu = qemu.also("-device", "pcie-root-port,id=port0,chassis=1,addr=8");
    }
    let mut machine = qemu
        .also("-device", "e1000e,addr=7,romfile=")
        .also("-netdev", "user,id=lan,restrict=on,hostfwd=tcp:127.0.0.1:0-:8080")
        .also("-device", &format!("vmxnet3,netdev=lan,{place},romfile="))
        .boot();
    // A DHCP reservation holds only while every release derives the same MAC.
    let nic = machine.expect(&format!("hardtack: NIC {address}: Linux in the guest nic-default, "));
    assert!(nic.ends_with(", 02:66:0e:bd:27:da"), "{nic}");
    machine.expect("hardtack: network default: address 10.0.2.15/24");
    machine.guest("web").run("until ip address show eth0 | grep -q 'inet '; do sleep 1; done");
    machine
}

fn curl_reaches_a_guest(iommu: &str, keys: &str) -> Machine {
    let mut machine = boot(iommu, false, keys);
    let serve = "head -c 1000000 /dev/urandom >/tmp/file; httpd -h /tmp; md5sum </tmp/file";
    let (sum, port) = (machine.guest("web").run(serve), machine.forwarded_port(8080));
    let curl = format!("curl --noproxy '*' -fsS --max-time 300 http://127.0.0.1:{port}/file");
    assert_eq!(sh(&format!("{curl} | md5sum")), sum);
    assert_eq!(machine.lines().iter().find(|line| line.contains("iommu: blocked")), None);
    machine
}

#[test]
#[ignore = "slow"]
fn curl_reaches_a_guest_through_a_vmxnet3_behind_vt_d() {
    let mut machine = curl_reaches_a_guest(VT_D, "");
    for (state, link) in [("off", "down"), ("on", "up")] {
        machine.monitor(&format!("set_link lan {state}"));
        machine.expect(&format!("hardtack: NIC 00:08.0: link is {link}"));
    }

    machine.guest("web").send("poweroff -f");
    machine.expect("hardtack: web stopped: power-off");
    assert_eq!(
        machine.expect("hardtack: nic-default stopped"),
        "hardtack: nic-default stopped: power-off"
    );
    machine.expect_power_off();
}

#[test]
#[ignore = "slow"]
fn curl_reaches_a_guest_through_a_vmxnet3_behind_amd_vi() {
    curl_reaches_a_guest(AMD_VI, "nic = '15ad:07b0'\ndriver_modules = 'vmxnet3'");
}

fn a_connection_outlasts_a_panic(has_port: bool, address: &str) {
    // The guest has no shell, so this has it show its firmware, and panic at the first line that is
    // typed.
    sh("mkdir -p firmware/maker; echo 'a blob' >firmware/maker/nic.fw");
    let keys = r#"driver_firmware = 'firmware/maker/nic.fw'
        driver_cmdline = '''rdinit=/bin/sh -- -c "busybox cat /lib/firmware/maker/nic.fw;
            busybox mknod /dev/null c 1 3;
            (read line </dev/console; echo c >/proc/sysrq-trigger) & exec /init"'''"#;
    let mut machine = boot(VT_D, has_port, &format!("nic = '{address}'\n{keys}"));
    assert!(machine.lines().iter().any(|line| line == "[nic-default] a blob"));
    machine.guest("web").run(
        "(nc -l -p 80 -e cat >/dev/null 2>&1 &); until netstat -ltn | grep -q :80; do sleep 1; done",
    );
    let stream = TcpStream::connect(("127.0.0.1", machine.forwarded_port(8080))).unwrap();
    stream.set_read_timeout(Some(Duration::from_mins(5))).unwrap();
    let mut echoes = BufReader::new(&stream).lines().map(Result::unwrap);
    writeln!(&stream, "before").unwrap();
    assert_eq!(echoes.next().unwrap(), "before");

    machine.type_keys("\x1d2");
    machine.expect("hardtack: keyboard: nic-default");
    machine.type_keys("\r");
    machine.expect("hardtack: nic-default stopped: panic");
    writeln!(&stream, "during").unwrap();
    machine.expect("hardtack: nic-default restarted");
    machine.expect(&format!("hardtack: NIC {address}: link is up"));
    writeln!(&stream, "after").unwrap();
    assert_eq!(Vec::from_iter(echoes.take(2)), ["during", "after"]);
}

#[test]
#[ignore = "slow"]
fn a_connection_outlasts_a_panic_of_the_driver_guest() {
    a_connection_outlasts_a_panic(true, "01:00.0");
}

/// QEMU's vmxnet3 can be reset only with its bus, and so on bus 0 not at all.
#[test]
#[ignore = "slow"]
fn a_connection_outlasts_a_panic_with_a_nic_that_has_no_reset() {
    a_connection_outlasts_a_panic(false, "00:08.0");
}

#[test]
#[ignore = "slow"]
fn with_no_nic_to_drive_the_other_guests_run() {
    let appliance = Appliance::with_guest("web").set("net", "true");
    let appliance = appliance.network("default", "driver = 'linux'");
    let qemu = with_iommu(VT_D, &appliance).set("-smp", "3");
    let mut machine = qemu.also("-device", "e1000e,romfile=").boot();
    assert!(machine.expect("hardtack: nic-default: PCI auto: ").ends_with("remove its `driver`"));
    machine.expect("hardtack: nic-default stopped: it cannot start without its PCI devices");
    machine.guest("web").send("poweroff -f");
    machine.expect_power_off();
}
