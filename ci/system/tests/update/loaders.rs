//! Images that the loader brings.

use hardtack_system_tests::{Qemu, command, sh};

use crate::support::{expect_rollback, expect_update, machine, make_disks, path, release, tiny};

/// `serve` makes the loader of a machine start the image of that name.
fn the_last_good_image_takes_over(model: &str, serve: impl Fn(Qemu, &str) -> Qemu) {
    for (name, cmdline) in [("first", "spin"), ("second", "spin"), ("bad", "stop")] {
        let keys = if name == "bad" { "" } else { "trial = '1s'" };
        release(tiny(cmdline).set_host("iommu", "'on'"), name, keys, &[]);
    }
    make_disks(&[]);
    let boot = |name| {
        serve(machine(&["tiny"], model).also("-device", "intel-iommu"), name).boot().rebooting()
    };
    expect_update(&mut boot("first"), &["first (", "is good"]);
    expect_update(&mut boot("second"), &["second (", "has passed its trial"]);
    let mut machine = boot("bad");
    expect_rollback(&mut machine, "bad", "hardtack: all guests have stopped; rebooting", "second");
    machine.expect("[tiny] spinning");
}

#[test]
#[ignore = "slow"]
fn as_an_initrd_on_a_bios_with_sata() {
    the_last_good_image_takes_over("ide-hd,bus=ide.0", |qemu, name| {
        sh(&format!("'{}' netboot {name}.img -o tftp", command().display()));
        qemu.set("-kernel", &path(&format!("tftp/{name}.kernel")))
            .set("-initrd", &path(&format!("{name}.img")))
    });
}

#[test]
#[ignore = "slow"]
fn on_uefi_with_nvme() {
    the_last_good_image_takes_over("nvme", |qemu, name| {
        qemu.uefi("").set("-kernel", &path(&format!("{name}.img")))
    });
}
