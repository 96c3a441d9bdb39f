//! Disks that fail, and disks that do not answer.

use hardtack_system_tests::{Appliance, Machine, folder, sh};

use crate::support::{ALL, attach_all, complaints};

fn boot(driver: &str) -> Machine {
    ALL.iter().for_each(|(disk, _)| drop(disk.make()));
    let disks = ALL.map(|(disk, _)| format!("{{ partition = '{}' }}", disk.name)).join(", ");
    attach_all(Appliance::with_guest("linux").set("disks", &format!("[{disks}]")).qemu(), driver)
        .boot()
}

/// Writes and flushes a mebibyte of `device`, and checks that it reads back.
fn works(machine: &mut Machine, device: &str) {
    machine.guest("linux").run(&format!(
        "head -c 1048576 /bin/busybox >/tmp/a && dd if=/tmp/a of=/dev/{device} bs=1M seek=9 conv=fsync && \
         dd if=/dev/{device} bs=1M skip=9 count=1 iflag=direct | cmp - /tmp/a"
    ));
}

#[test]
#[ignore = "slow"]
fn a_bad_sector_is_an_error_and_the_disk_goes_on() {
    // At 8 MiB of each partition.
    sh("for event in read_aio write_aio; do
            printf '[inject-error]\\nevent = \"%s\"\\nerrno = \"5\"\\nsector = \"20480\"\\n' $event
        done >faults");
    let mut machine = boot(&format!("blkdebug:{}:", folder().join("faults").display()));
    for (_, device) in ALL {
        let guest = &mut machine.guest("linux");
        let read = format!("dd if=/dev/{device} of=/dev/null iflag=direct");
        // Beside sound reads, which must not suffer.
        let errors = guest.run(&format!(
            "{read} bs=4k count=1000 & ! {read} bs=1M skip=8 count=1 && \
             ! dd if=/bin/busybox of=/dev/{device} bs=1M seek=8 count=1 oflag=direct && wait $!"
        ));
        assert_eq!(errors.matches("Input/output error").count(), 2, "{errors}");
        works(&mut machine, device);
    }
    for driver in ["NVMe", "AHCI", "virtio-blk"] {
        machine.expect_lines(driver, |lines| {
            lines.iter().any(|line| line.contains(driver) && line.contains("it reported an error"))
        });
    }
}

#[test]
#[ignore = "slow"]
fn silence_is_an_error_and_a_reset_brings_the_disk_back() {
    let mut machine = boot("");
    for (disk, device) in ALL {
        works(&mut machine, device);
        // After one read of 4K, the next waits 50 s.
        machine.monitor(&format!("block_set_io_throttle {} 80 0 0 0 0 0", disk.name));
        let read = format!("dd if=/dev/{device} of=/dev/null bs=4k count=2 iflag=direct");
        assert!(machine.guest("linux").run(&format!("! {read}")).contains("Input/output error"));
        machine.monitor(&format!("block_set_io_throttle {} 0 0 0 0 0 0", disk.name));
        works(&mut machine, device);
    }
    let complaints = complaints(&machine);
    assert_eq!(complaints.len(), 3, "{complaints:?}");
    assert!(complaints.iter().all(|line| line.contains("did not answer in 30 s")));
}
