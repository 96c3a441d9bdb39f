//! Guests that drive the machine's own PCI functions.

use std::fs;

use hardtack_system_tests::{Appliance, BUSYBOX, Machine, Qemu, folder, products, sh};

use crate::disks::expect_all;
use crate::qtest::Qtest;
use crate::support::{AMD_VI, VT_D, with_iommu};

/// BusyBox on a kernel that has drivers for real hardware.
const GENERIC: &str = "ci/system/guests/busybox-generic.toml";
/// The first passed function, in a guest.
const FIRST: &str = "/sys/bus/pci/devices/0000:00:0a.0";
/// Where QEMU loads the host, whose entry code is of no more use, and pages that neither the host
/// nor the guest uses. The guest keeps its own pages at these addresses free.
const HOST: u64 = 0x10_0000;
const SCRATCH: u64 = 0x8_0000;
/// Leaves out the drivers that touch their virtual devices now and then, each time by an MMIO exit.
const NO_STRAY_MMIO: &str = "module_blacklist=i6300esb,virtio_rng";

/// Has the guest `a` tell its `edu` to copy to and from its own RAM, the host's and a neighbour's.
/// Returns what that reached.
fn reached_by_edu(iommu: &str) -> (Machine, Vec<&'static str>) {
    let appliance =
        (Appliance::with_guest("a").set("pci", "['1234:11e8']").set("memory", "'128M'"))
            .options(&format!("quiet {NO_STRAY_MMIO} memmap=64K${HOST:#x} memmap=64K${SCRATCH:#x}"))
            .and_guest("b")
            .assembled("stamp.s", "stamp")
            .set("cmdline", "'b'");
    let qemu = Qtest::add_to(with_iommu(iommu, &appliance)).set("-m", "512M");
    let mut machine = qemu.also("-device", "edu,dma_mask=0xffffffffff").boot();
    expect_all(&mut machine, &[&format!(" at {HOST:#x}"), "[b] stamped"]);
    let mut qtest = Qtest::connect();
    let neighbour =
        (128..512).map(|mib| mib << 20).find(|&at| qtest.holds(at, "stamp of b")).unwrap();

    let mut guest = machine.guest("a");
    guest.send(&format!(
        "cd {FIRST}; bar=$(head -c 18 resource); at() {{ devmem $((bar + $1)) 64 $2; }}"
    ));
    guest.send("dma() { at 0x80 $1; at 0x88 $2; at 0x90 4; at 0x98 $3; until [ $(($(at 0x98) & 1)) = 0 ]; do :; done; }");
    guest.run("printf '\\6' | dd of=config bs=1 seek=4");
    assert_eq!(guest.run("devmem $bar"), "0x010000ED");
    // The device's buffer can be read only by DMA, so what it read is copied on to `own`.
    let (own, mut reached) = (SCRATCH, Vec::new());
    let mut copy = |from: u64, to: u64| {
        guest.run(&format!("dma {from} 0x40000 1; dma 0x40000 {to} 3; devmem {own}"))
    };
    for (target, read, write) in [
        (neighbour, "a read of the neighbour", "a write to it"),
        (HOST, "a read of the host", "a write to it"),
    ] {
        let secret = qtest.read(target);
        assert_ne!(secret, 0);
        let seen = copy(target, own);
        reached.extend(
            (seen == format!("{secret:#010X}") || qtest.read(own) == secret).then_some(read),
        );
        copy(own + 0x1000, target);
        reached.extend((qtest.read(target) != secret).then_some(write));
    }
    let seen = guest.run(&format!(
        "devmem {0} 32 0xb15c; dma {0} 0x40000 1; dma 0x40000 {own} 3; devmem {own}",
        own + 8
    ));
    reached.extend((seen == "0x0000B15C").then_some("its own RAM"));
    (machine, reached)
}

#[test]
fn a_guests_device_reaches_its_ram_and_no_other_behind_vt_d() {
    let (mut machine, reached) = reached_by_edu(VT_D);
    assert_eq!(reached, ["its own RAM"]);
    assert!(
        machine
            .expect("hardtack: iommu: blocked")
            .starts_with("hardtack: iommu: blocked a read of")
    );

    let before = machine.exits("a")["mmio"];
    machine.guest("a").run("for n in $(seq 20); do devmem $bar; done");
    assert_eq!(machine.exits("a")["mmio"], before);

    let mut guest = machine.guest("a");
    guest.run("printf '\\0\\0\\0\\320' | dd of=config bs=4 seek=4");
    assert_eq!(guest.run("devmem 0xd0000000; devmem $bar"), "0x010000ED\n0xFFFFFFFF");
}

#[test]
#[ignore = "slow"]
fn a_guests_device_reaches_its_ram_and_no_other_behind_amd_vi() {
    assert_eq!(reached_by_edu(AMD_VI).1, ["its own RAM"]);
}

/// Without `pt=off`, QEMU's AMD-Vi takes its tables and ignores them.
#[test]
#[ignore = "slow"]
fn with_translation_off_it_reaches_everything_else() {
    let (_, reached) = reached_by_edu("amd-iommu,intremap=on,xtsup=on");
    assert_eq!(
        reached,
        ["a read of the neighbour", "a write to it", "a read of the host", "a write to it"]
    );
}

fn add_nvme(qemu: Qemu, options: &str) -> Qemu {
    let file = folder().join("nvme.raw");
    qemu.also(
        "-drive",
        &format!("if=none,id=nvme,format=raw,cache.no-flush=on,file={}", file.display()),
    )
    .also("-device", &format!("nvme,drive=nvme,serial=passed{options}"))
}

/// Each vCPU has a queue, and so each of the drive's interrupts has another target.
fn verifies_without_exits(iommu: &str) {
    const FIO: &str = "fio --name=passed --filename=/dev/nvme0n1 --direct=1 --rw=randwrite --bs=4k \
                       --size=2M --verify=crc32c --output=/tmp/log";
    sh("truncate -s 16M nvme.raw");
    let appliance = (Appliance::with_guest("nas").recipe(GENERIC).program("fio"))
        .set("pci", "['1b36:0010']")
        .set("interrupts", "'direct'")
        .set("cpus", "2")
        .set("memory", "'768M'");
    let mut machine = add_nvme(with_iommu(iommu, &appliance), "").set("-smp", "3").heavy().boot();
    machine.expect("hardtack: nas: interrupts are direct");
    for _boot in 0..2 {
        machine.guest("nas").run("until ls /dev/nvme0n1; do sleep 1; done");
        // The echo of each key can cost a halt its exit, so the command that counts is short.
        machine
            .guest("nas")
            .run(&format!("echo 'for cpu in 0 1; do {FIO} --cpus_allowed=$cpu || exit; done' >f"));
        let before = machine.exits("nas");
        machine.guest("nas").run("sh f");
        let after = machine.exits("nas");
        // There were 2048 requests, one at a time.
        for kind in ["interrupt", "halt", "mmio"] {
            assert!(after[kind] - before[kind] < 100, "{before:?}, then {after:?}");
        }
        let mut guest = machine.guest("nas");
        assert_eq!(guest.run("dmesg | grep -iE 'timeout|No irq handler' || true"), "");
        guest.run("(while :; do dd if=/dev/nvme0n1 of=/dev/null bs=4k iflag=direct; done >/dev/null 2>&1 &)");
        guest.send("echo c >/proc/sysrq-trigger");
        machine.expect("hardtack: nas restarted");
    }
}

#[test]
#[ignore = "slow"]
fn direct_interrupts_come_from_a_drive_behind_vt_d() {
    verifies_without_exits(VT_D);
}

#[test]
#[ignore = "slow"]
fn direct_interrupts_come_from_a_drive_behind_amd_vi() {
    verifies_without_exits(AMD_VI);
}

/// Adds a NIC with the MAC 02:00:00:00:00:`number` to one of two cables.
fn add_nic(qemu: Qemu, device: &str, number: u8, cable: u8) -> Qemu {
    qemu.also("-netdev", &format!("hubport,id=net{number},hubid={cable}")).also(
        "-device",
        &format!("{device},netdev=net{number},mac=02:00:00:00:00:{number:02},romfile="),
    )
}

/// `router` has an NVMe drive and two NICs on the `buses`, and the chipset's AHCI, which has only MSI.
/// Between the NICs, `left` sends to `right` without end.
fn routes_and_verifies_through_restarts(
    iommu: &str,
    ports: usize,
    buses: [&str; 3],
    nic: &str,
) -> Machine {
    const FIO: &str = "fio --name=passed --filename=/dev/nvme0n1 --ioengine=libaio --direct=1 --iodepth=8 \
                       --rw=randwrite --bs=16k --verify=crc32c --output=/tmp/log";
    const VIRTIO: &str = "virtio-net-pci,disable-legacy=on,iommu_platform=on";
    sh("truncate -s 16M nvme.raw; echo biscuit >sata.raw; truncate -s 1M sata.raw");
    let appliance = (Appliance::with_guest("router").recipe(GENERIC).program("fio"))
        .set("pci", "['1b36:0010', '8086:10c9', '02:00:00:00:00:02', '00:1f.2']")
        .set("cpus", "2")
        .set("memory", "'768M'")
        .set("backoff", "'0s'")
        .and_guest("left")
        .set("pci", "['00:08.0']")
        .and_guest("right")
        .set("pci", "['00:09.0']");
    let mut qemu = with_iommu(iommu, &appliance).set("-smp", "5").slow();
    for port in 0..ports {
        qemu = qemu.also("-device", &format!("pcie-root-port,id=port{port},chassis={port}"));
    }
    qemu = add_nvme(qemu, &format!(",bus={}", buses[0]));
    qemu = add_nic(
        add_nic(qemu, &format!("igb,bus={}", buses[1]), 1, 0),
        &format!("{nic},bus={}", buses[2]),
        2,
        1,
    );
    qemu = add_nic(
        add_nic(qemu, &format!("{VIRTIO},addr=8"), 3, 0),
        &format!("{VIRTIO},addr=9"),
        4,
        1,
    );
    let sata = format!("if=ide,format=raw,file={}", folder().join("sata.raw").display());
    let mut machine = qemu.also("-drive", &sata).boot();

    for (name, network) in [("left", 1), ("right", 2)] {
        let mut guest = machine.guest(name);
        guest.run(&format!("killall udhcpc; ip address add 10.0.{network}.2/24 dev eth0; ip route add default via 10.0.{network}.1"));
    }
    let sum = machine
        .guest("right")
        .run("head -c 65536 /dev/urandom >/tmp/noise; httpd -h /tmp; md5sum </tmp/noise");
    machine
        .guest("left")
        .run("(while :; do ping -q -c 20 -i 0.1 -s 1400 -W 1 10.0.2.2; done >/dev/null 2>&1 &)");
    for boot in 0..=20 {
        let mut router = machine.guest("router");
        router.run(
            "echo 1 >/proc/sys/net/ipv4/ip_forward; until ls /dev/nvme0n1 /dev/sda; do sleep 1; done",
        );
        router.run("for n in 0 1; do ip address add 10.0.$((n + 1)).1/24 dev eth$n; ip link set eth$n up; done");
        router.run(&format!("{FIO} --size=1M --randseed={boot}"));
        assert_eq!(
            router.run("head -n 1 /dev/sda; grep -c 'PCI-MSI-.*ahci' /proc/interrupts"),
            "biscuit\n1"
        );
        let fetch = "until timeout 60 wget -qO /tmp/copy http://10.0.2.2/noise 2>/dev/null; do sleep 1; done; md5sum </tmp/copy";
        assert_eq!(machine.guest("left").run(fetch), sum);
        let mut router = machine.guest("router");
        assert_eq!(
            router.run("dmesg | grep -iE 'timeout|hang|can.t claim|Call Trace' || true"),
            ""
        );
        if boot < 20 {
            // A panic leaves every device running.
            router.run("(while :; do dd if=/dev/nvme0n1 of=/dev/null bs=1M iflag=direct; done >/dev/null 2>&1 &)");
            router.send("echo 1 >/proc/sys/kernel/printk; echo c >/proc/sysrq-trigger");
            machine.expect("hardtack: router restarted");
        }
    }
    assert_eq!(machine.lines().iter().find(|line| line.contains("iommu: blocked")), None);
    machine
}

#[test]
#[ignore = "slow"]
fn a_router_keeps_its_devices_through_20_restarts_behind_vt_d() {
    let mut machine =
        routes_and_verifies_through_restarts(VT_D, 3, ["port0", "port1", "port2"], "e1000e");
    expect_all(&mut machine, &["(1b36:0010) as 00:0a.0", "reset by FLR", "reset with its bus"]);
}

/// QEMU's AMD-Vi works only on bus 0. There only D3hot could reset its e1000e, which ignores that.
#[test]
#[ignore = "slow"]
fn a_router_keeps_its_devices_through_20_restarts_behind_amd_vi() {
    let mut machine = routes_and_verifies_through_restarts(AMD_VI, 0, ["pcie.0"; 3], "igb,addr=c");
    expect_all(&mut machine, &["(8086:10c9) as 00:0c.0", "reset by FLR"]);
}

#[test]
#[ignore = "slow"]
fn either_firmware_boots_from_a_passed_drive() {
    fs::create_dir_all(folder().join("root/boot/grub")).unwrap();
    sh(&format!(
        "cp '{}'/{{kernel,initrd}} root
        printf '%s\\n' 'linux /kernel console=ttyS0 quiet' 'initrd /initrd' boot >root/boot/grub/grub.cfg
        grub-mkrescue --fonts= --locales= --themes= -o nvme.raw root",
        products(BUSYBOX).display()
    ));
    for firmware in ["'bios'", "'uefi'"] {
        let appliance = Appliance::with_guest("nas").unset("source").unset("cmdline");
        let appliance = appliance.set("firmware", firmware).set("pci", "['1b36:0010']");
        let mut machine = add_nvme(with_iommu(VT_D, &appliance), "").boot();
        assert_eq!(machine.guest("nas").run("md5sum </dev/nvme0n1"), sh("md5sum <nvme.raw"));
    }
}

#[test]
#[ignore = "slow"]
fn the_functions_of_a_device_stay_together_with_ports_and_a_bar_of_32_gib() {
    let appliance = Appliance::with_guest("a").set("pci", "['00:08.3', '00:08.0']");
    let mut machine = Qtest::add_to(with_iommu(VT_D, &appliance))
        .also("-object", "memory-backend-ram,id=large,size=32G,reserve=off")
        .also("-device", "ivshmem-plain,memdev=large,addr=8.0,multifunction=on")
        .also("-device", "pci-testdev,addr=8.3")
        .boot();
    let mut guest = machine.guest("a");
    guest.send(&format!("cd {FIRST}; echo 1 >enable; end=$(sed -n 3p resource | cut -d ' ' -f 2)"));
    assert_eq!(guest.run("stat -c %s resource2"), (32u64 << 30).to_string());
    guest.run("devmem $((end - 3)) 32 0xb15c");
    // The first port selects a test, whose name can then be read.
    guest.run("cd ../0000:00:0a.3; echo 1 >enable; printf '\\0' | dd of=resource1 bs=1");
    let name = "dd if=../0000:00:0a.3/resource1 bs=1 skip=16 count=6 2>/dev/null";
    assert_eq!(guest.run(name), "portio");

    let mut qtest = Qtest::connect();
    let [low, high] = [0x18, 0x1c].map(|at| u64::from(qtest.read(Qtest::config(8, at))));
    assert_eq!(qtest.read((high << 32 | low & !0xf) + (32 << 30) - 4), 0xb15c);
}
