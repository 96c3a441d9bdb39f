//! A guest of two vCPUs, with a queue for each on every disk.

use hardtack_system_tests::{Appliance, sh};

use crate::support::{NVME, disk_errors};

/// Both vCPUs at once write 4 MiB of their own to each disk. Then each reads back the other's.
const TRANSFERS: &str = "cd /tmp; for cpu in 0 1; do head -c 4194304 /dev/urandom >in$cpu; done; \
    on() { taskset $((1 << $1)) dd bs=64k count=64 $2 2>/dev/null; }; \
    for disk in vda vdb; do \
        (for cpu in 0 1; do on $cpu \"if=in$cpu of=/dev/$disk seek=$((cpu * 64)) oflag=direct conv=fsync\" & done; wait); \
        (for cpu in 0 1; do on $((1 - cpu)) \"of=$disk$cpu if=/dev/$disk skip=$((cpu * 64)) iflag=direct\" & done; wait); \
    done; \
    cmp in0 vda0 && cmp in1 vda1 && cmp in0 vdb0 && cmp in1 vdb1 && sha256sum <in1";

#[test]
#[ignore = "slow"]
fn each_vcpu_completes_its_own_requests() {
    let outside = NVME.make();
    sh("truncate -s 8M baked.raw");
    let appliance = Appliance::with_guest("linux")
        .set("cpus", "2")
        .set("disks", "[{ partition = 'nvme' }, { image = 'baked.raw', overlay = '16M' }]");
    let mut machine = NVME.attach(appliance.qemu().set("-smp", "3").heavy(), "").boot();

    let guest = &mut machine.guest("linux");
    assert_eq!(guest.run("cat /sys/block/vd?/mq/*/cpu_list"), "0\n1\n0\n1");
    let written = guest.run(TRANSFERS);
    assert_eq!(written, sh("dd if=nvme.raw bs=2M skip=3 count=2 | sha256sum"));
    // Each queue has interrupted its own vCPU, and no other.
    let interrupted = guest.run("awk '/req\\./ { print ($2 > 0) ($3 > 0) }' /proc/interrupts");
    assert_eq!(interrupted, "10\n01\n10\n01");
    assert!(disk_errors(&machine).is_empty() && NVME.outside() == outside);
}
