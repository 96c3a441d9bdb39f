//! Booting from a network: QEMU's isolated user network with its built-in TFTP, or one with a real
//! dnsmasq.

use hardtack_system_tests::{Qemu, folder, sh};

use crate::support::{
    alpine_and_debian, assert_boots, assert_both_answer, machine, netboot, path, tiny, with_grub,
};

/// QEMU's option ROM is iPXE. Without one, OVMF uses its own driver and PXE.
const IPXE_ROM: &str = "virtio-net-pci,netdev=lan,bootindex=0";
const NO_ROM: &str = "virtio-net-pci,netdev=lan,bootindex=1,romfile=";

fn served(qemu: Qemu, nic: &str, file: &str) -> Qemu {
    let network = format!("user,id=lan,restrict=on,ipv6=off,tftp={},bootfile={file}", path("tftp"));
    qemu.set("-netdev", &network).also("-device", nic)
}

/// dnsmasq has an address range, and otherwise only the lines that `hardtack netboot` wrote.
fn served_by_dnsmasq(qemu: Qemu, nic: &str) -> Qemu {
    let script = format!(
        "cd '{}'; ip tuntap add lan mode tap; ip address add 192.0.2.1/24 dev lan; ip link set lan up
        setpriv --pdeathsig KILL dnsmasq --no-daemon --port=0 --no-ping --leasefile-ro --log-facility=- \
            --dhcp-range=192.0.2.10,192.0.2.20 --conf-file=tftp/appliance.dnsmasq &>dnsmasq.log &",
        folder().display()
    );
    let qemu = qemu.set("-netdev", "tap,id=lan,ifname=lan,script=no,downscript=no");
    qemu.also("-device", nic).in_namespace(&script)
}

fn with_ipxe_for_uefi(qemu: Qemu) -> Qemu {
    qemu.uefi("").set("-kernel", "/usr/lib/ipxe/ipxe.efi")
}

fn pxelinux(config: &str) -> Qemu {
    sh(&format!(
        "cd tftp; mkdir -p pxelinux.cfg; printf '{config}' >pxelinux.cfg/default
        cp /usr/lib/PXELINUX/pxelinux.0 /usr/lib/syslinux/modules/bios/ldlinux.c32 ."
    ));
    served(machine(), IPXE_ROM, "pxelinux.0")
}

#[test]
fn ipxe_on_bios_from_dnsmasq() {
    tiny().bake();
    netboot(&["--cmdline", "console=ttyS0,57600"]);
    let words = ["boot: iPXE on BIOS", "payload in the initrd", "ttyS0,57600 by the command line"];
    assert_boots(served_by_dnsmasq(machine(), IPXE_ROM), &words);
}

#[test]
fn uefis_own_pxe_from_dnsmasq() {
    tiny().bake();
    netboot(&[]);
    assert_boots(served_by_dnsmasq(machine().uefi(""), NO_ROM), &["boot: UEFI"]);
    assert!(!sh("cat dnsmasq.log").contains("appliance.ipxe"));
}

#[test]
#[ignore = "slow"]
fn ipxe_on_uefi_from_dnsmasq() {
    tiny().bake();
    netboot(&["--cmdline", "console=ttyS0,57600"]);
    let qemu = served_by_dnsmasq(with_ipxe_for_uefi(machine()), NO_ROM);
    assert_boots(qemu, &["boot: UEFI", "ttyS0,57600 by the command line"]);
    assert!(sh("cat dnsmasq.log").contains("appliance.ipxe"));
}

#[test]
#[ignore = "slow"]
fn ipxe_on_bios_with_the_one_file() {
    tiny().bake();
    sh("mkdir tftp; mv appliance.img tftp");
    assert_boots(
        served(machine(), IPXE_ROM, "appliance.img"),
        &["boot: iPXE on BIOS, at 0x100000;"],
    );
}

#[test]
fn pxelinux_with_the_one_file() {
    tiny().bake();
    sh("mkdir tftp; mv appliance.img tftp");
    let qemu = pxelinux("DEFAULT one\\nLABEL one\\nLINUX appliance.img\\n");
    assert_boots(qemu, &["boot: Syslinux on BIOS, at 0x100000;"]);
}

#[test]
#[ignore = "slow"]
fn pxelinux_with_the_small_kernel() {
    tiny().bake();
    netboot(&[]);
    let qemu = pxelinux("DEFAULT appliance\\nINCLUDE appliance.pxelinux\\n");
    assert_boots(qemu, &["boot: Syslinux on BIOS", "payload in the initrd"]);
}

#[test]
#[ignore = "slow"]
fn alpine_and_debian_by_ipxe() {
    let qemu = alpine_and_debian();
    netboot(&[]);
    assert_both_answer(served(qemu, IPXE_ROM, "appliance.ipxe"));
}

/// GRUB makes the hole in the BIOS's memory map, and then starts iPXE, which loads the image.
#[test]
#[ignore = "slow"]
fn three_hundred_megabytes_boot_as_a_pair_around_a_hole_at_150() {
    sh("head -c 300000000 /dev/urandom >noise; cp /usr/lib/ipxe/ipxe.lkrn .");
    tiny().set("disks", "[{ image = 'noise', read_only = true }]").bake();
    netboot(&[]);
    let qemu = machine().set("-m", "1G").heavy();
    let qemu = with_grub(qemu, "ipxe.lkrn", "cutmem 150M 158M\nlinux16 /ipxe.lkrn");
    let qemu = served(qemu, "virtio-net-pci,netdev=lan,romfile=", "appliance.ipxe");
    assert_boots(qemu, &["boot: iPXE", "payload in the initrd", "memory: 1016 MiB: image 287,"]);
    sh("rm -r noise appliance.img tftp");
}
