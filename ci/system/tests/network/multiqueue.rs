//! A guest of two vCPUs, with a pair of queues for each.

use hardtack_system_tests::{Appliance, Guest};

use crate::lan::{Lan, Settings};
use crate::support::{download_and_upload, sum};

const LEN: usize = 1_000_000;

/// Each vCPU's count of the interrupts of a receive queue.
fn interrupts(guest: &mut Guest, queue: usize) -> Vec<u64> {
    let line = guest.run(&format!("grep input.{queue} /proc/interrupts"));
    line.split_whitespace().skip(1).map_while(|count| count.parse().ok()).collect()
}

#[test]
#[ignore = "slow"]
fn each_vcpu_receives_its_own_flows() {
    let lan = Lan::new(Settings::default());
    let appliance = Appliance::with_guest("web").set("cpus", "2").set("net", "true");
    let qemu = appliance.qemu().set("-smp", "3").heavy();
    let mut machine = lan.plug(qemu, "uplink", "e1000e").boot();
    machine.expect("hardtack: network default: address");

    for boot in 0..2 {
        let guest = &mut machine.guest("web");
        guest.run("until ip route | grep -q default; do sleep 0.1; done");
        assert_eq!(guest.run("echo $(ls /sys/class/net/eth0/queues)"), "rx-0 rx-1 tx-0 tx-1");
        for vcpu in 0..2 {
            guest.run(&format!(
                "echo {mask} >/proc/irq/$(awk -F '[ :]+' '/input.{vcpu}/ {{ print $2 }}' /proc/interrupts)/smp_affinity; \
                 taskset -p {mask} $$",
                mask = 1 << vcpu
            ));
            let before = interrupts(guest, vcpu)[vcpu];
            download_and_upload(guest, &lan, "198.51.100.7", LEN + 2 * boot + vcpu);
            let after = interrupts(guest, vcpu)[vcpu];
            assert!(after > before + 5, "vCPU {vcpu} went from {before} interrupts to {after}");
        }
        let both = guest.run(&format!(
            "for mask in 1 2; do taskset $mask wget -qO /tmp/$mask http://198.51.100.7/{LEN} & done >/dev/null; \
             wait; cmp /tmp/1 /tmp/2 && sha256sum </tmp/1"
        ));
        assert!(both.ends_with(&sum(LEN)), "{both}");
        if boot == 0 {
            guest.send("reboot -f");
            machine.expect("hardtack: web restarted");
        }
    }
}
