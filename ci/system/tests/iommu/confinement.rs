//! Devices that are told to reach beyond their domains, with the IOMMU on and with it off.

use hardtack_system_tests::{Appliance, Machine, until};

use crate::disks::{Disk, NVME, expect_all};
use crate::qtest::Qtest;
use crate::support::{AMD_VI, VT_D, behind};

const MIB: u64 = 1 << 20;
const RAM: u64 = 256 * MIB;
/// The PCI slots of the host's disk and NIC, and of two of QEMU's `edu`, which have no owner.
const DISK: u64 = 8;
const NIC: u64 = 9;
const EDU: [u64; 2] = [10, 11];
const ROOT_PORT: u64 = 12;

struct Rig {
    machine: Machine,
    qtest: Qtest,
}

impl Rig {
    /// The guest `a` has a partition, and `b` a network. Each has stamped its pages with its name.
    fn boot(iommu: &str, options: &str) -> Self {
        let guest = |appliance: Appliance, name| {
            appliance
                .and_guest(name)
                .assembled("stamp.s", "stamp")
                .set("cmdline", &format!("'{name}'"))
        };
        let appliance = guest(Appliance::default(), "a").set("disks", "[{ partition = 'nvme' }]");
        let appliance = guest(appliance, "b").set("net", "'default'");
        let disk = Disk { device: "nvme,addr=8", ..NVME };
        disk.make();
        let mut machine = Qtest::add_to(disk.attach(behind(iommu, appliance), ""))
            .set("-m", "256M")
            .set("-smp", "5")
            .set("-append", options)
            .also("-netdev", "user,id=user,restrict=on")
            .also("-device", "e1000e,addr=9,netdev=user,romfile=")
            .also("-device", "edu,addr=a")
            .also("-device", "edu,addr=b")
            .also("-device", "pcie-root-port,addr=c,chassis=1")
            .boot();
        expect_all(&mut machine, &["[a] stamped", "[b] stamped", "network default: address"]);
        Self { machine, qtest: Qtest::connect() }
    }

    /// The physical address of a page of a guest's RAM.
    fn page_of(&mut self, guest: &str) -> u64 {
        let mut pages = (0..RAM / MIB).map(|mib| mib * MIB);
        pages.find(|&at| self.qtest.holds(at, &format!("stamp of {guest}"))).unwrap()
    }

    /// Has the host's NVMe controller write its identity to `page`, and returns whether that came.
    fn disk_reaches(&mut self, page: u64) -> bool {
        const IDENTIFY: u64 = 6;
        let qtest = &mut self.qtest;
        let registers = qtest.bar(DISK);
        let [commands, completions] = [0x28, 0x30].map(|at| u64::from(qtest.read(registers + at)));
        let slot = (0..31).find(|slot| qtest.read(completions + 16 * slot + 12) == 0).unwrap();
        for (offset, value) in [(0, IDENTIFY), (24, page), (40, 1)] {
            qtest.write(commands + 64 * slot + offset, value);
        }
        qtest.write(registers + 0x1000, slot + 1);
        until("the completion", || qtest.read(completions + 16 * slot + 12) != 0);
        // Its serial number.
        qtest.holds(page + 4, "nvme")
    }

    /// Has an `edu` copy 16 bytes from RAM to its buffer, or the other way.
    fn edu_copies(&mut self, slot: u64, ram: u64, to_ram: bool) {
        const BUFFER: u64 = 0x4_0000;
        let (qtest, (from, to)) =
            (&mut self.qtest, if to_ram { (BUFFER, ram) } else { (ram, BUFFER) });
        qtest.write(Qtest::config(slot, 4), 6);
        let registers = qtest.bar(slot);
        for (at, value) in
            [(0x80, from), (0x88, to), (0x90, 16), (0x98, 1 | u64::from(to_ram) << 1)]
        {
            qtest.write(registers + at, value);
        }
        until("the copy", || qtest.read(registers + 0x98) & 1 == 0);
    }

    /// Has an `edu` send this MSI, and returns whether the APIC of CPU 4 took `vector`. That CPU
    /// is parked with interrupts off, so the vector stays pending.
    fn edu_interrupts(&mut self, slot: u64, address: u64, vector: u64) -> bool {
        const MSI: u64 = 0x40;
        for (at, value) in [(4, 6), (MSI + 4, address), (MSI + 12, vector), (MSI, 1 << 16)] {
            self.qtest.write(Qtest::config(slot, at), value);
        }
        let registers = self.qtest.bar(slot);
        self.qtest.write(registers + 0x60, 1);
        let apic = self.machine.monitor("info lapic 4");
        let pending = apic.lines().find(|line| line.starts_with("IRR")).unwrap();
        pending.split_whitespace().any(|word| word == vector.to_string())
    }
}

/// What was reached, of all that is tried. `report` gets what the host should say of each refusal.
fn reached(iommu: &str, options: &str, report: fn(&mut Machine, String)) -> Vec<&'static str> {
    let mut rig = Rig::boot(iommu, options);
    let (own, neighbours) = (rig.page_of("a"), rig.page_of("b"));
    let nic = rig.qtest.bar(NIC);
    let receive_ring = rig.qtest.read(nic + 0x2800).into();
    let mut reached = Vec::new();
    let mut note = |what, is_reached: bool| reached.extend(is_reached.then_some(what));

    note("the disk's guest", rig.disk_reaches(own));
    note("its neighbour", rig.disk_reaches(neighbours));
    report(&mut rig.machine, format!("a write to {neighbours:#x} by 00:08.0 (fault 1, code 0x5)"));

    let (source, target) = (own + 4096, neighbours + 4096);
    rig.edu_copies(EDU[0], source, false);
    report(&mut rig.machine, format!("a read of {source:#x} by 00:0a.0 (fault 1, code 0x2)"));
    rig.edu_copies(EDU[0], target, true);
    note("a write with no owner", !rig.qtest.holds(target, "stamp of b"));
    note("a read with no owner", rig.qtest.holds(target, "stamp of a"));
    note("the NIC's ring", rig.disk_reaches(receive_ring));
    reached
}

const EVERYTHING: [&str; 5] = [
    "the disk's guest",
    "its neighbour",
    "a write with no owner",
    "a read with no owner",
    "the NIC's ring",
];

#[test]
fn vt_d_confines_each_device_and_reports_it() {
    let report = |machine: &mut Machine, text| {
        assert_eq!(
            machine.expect("hardtack: iommu: blocked"),
            format!("hardtack: iommu: blocked {text}")
        );
    };
    assert_eq!(reached(VT_D, "", report), ["the disk's guest"]);
}

/// QEMU 10.0's AMD-Vi logs no events.
#[test]
#[ignore = "slow"]
fn amd_vi_confines_each_device() {
    assert_eq!(reached(AMD_VI, "", |_, _| {}), ["the disk's guest"]);
}

#[test]
#[ignore = "slow"]
fn with_no_iommu_on_the_command_line_they_reach_everything() {
    for iommu in [VT_D, AMD_VI] {
        assert_eq!(reached(iommu, "no-iommu", |_, _| {}), EVERYTHING);
    }
}

#[test]
#[ignore = "slow"]
fn amd_vi_blocks_an_interrupt_that_was_not_granted() {
    let arrives = |options| Rig::boot(AMD_VI, options).edu_interrupts(EDU[0], 0xfee0_4000, 0x77);
    assert_eq!(["", "no-iommu"].map(arrives), [false, true]);
}

#[test]
#[ignore = "slow"]
fn vt_d_lets_no_device_send_the_interrupt_of_another() {
    const SOURCE_MISMATCH: &str = "blocked an interrupt by 00:0a.0 (fault 1, code 0x26)";
    let mut rig = Rig::boot(VT_D, "");
    let nics_message = rig.qtest.read(Qtest::config(NIC, 0xd4));
    rig.edu_interrupts(EDU[0], nics_message.into(), 0);
    assert!(rig.machine.expect("hardtack: iommu: blocked").ends_with(SOURCE_MISMATCH));
    // QEMU passes messages in the compatibility format, whatever this status says of them.
    let [remapping, compatibility] = [25, 23].map(|bit| rig.qtest.read(0xfed9_001c) >> bit & 1);
    assert_eq!([remapping, compatibility], [1, 0]);
    // A port's ACS checks the requester IDs that come up through it.
    let [header, controls] = [0x148, 0x14c].map(|at| rig.qtest.read(Qtest::config(ROOT_PORT, at)));
    assert_eq!([header & 0xffff, controls >> 16], [0xd, 0x1f]);
}

#[test]
#[ignore = "slow"]
fn a_storm_takes_two_lines_and_hides_no_other_device() {
    let mut rig = Rig::boot(VT_D, "");
    let (own, neighbours) = (rig.page_of("a"), rig.page_of("b"));
    let is_muted = |rig: &mut Rig| {
        // Its context entry's fault processing is off.
        let root = rig.qtest.read(0xfed9_0020).into();
        let contexts = u64::from(rig.qtest.read(root) & !0xfff);
        rig.qtest.read(contexts + 16 * 8 * EDU[0]) & 2 != 0
    };
    until("the storm's end", || {
        rig.edu_copies(EDU[0], neighbours, true);
        is_muted(&mut rig)
    });
    assert!(rig.machine.expect("hardtack: iommu: blocked").contains("00:0a.0 (fault 1,"));
    assert!(rig.machine.expect("hardtack: iommu: blocked").ends_with("a storm, muted for 60 s"));

    rig.edu_copies(EDU[0], neighbours, true);
    rig.edu_copies(EDU[1], neighbours, true);
    assert!(rig.machine.expect("hardtack: iommu: blocked").contains("00:0b.0 (fault 1,"));
    assert!(rig.qtest.holds(neighbours, "stamp of b") && rig.disk_reaches(own));
}

#[test]
#[ignore = "slow"]
fn a_machine_without_an_iommu_is_refused_unless_the_command_line_allows_it() {
    let appliance = Appliance::with_guest("a").tiny("multiboot", "").set_host("iommu", "'on'");
    let qemu = appliance.qemu();
    let fatal = qemu.clone().boot().expect_fatal();
    assert!(fatal.contains("ACPI lists no IOMMU") && fatal.contains("`no-iommu`"), "{fatal}");
    let mut machine = qemu.set("-append", "no-iommu").boot();
    machine.expect("hardtack: iommu: off");
    machine.expect("hardtack: a started");
}
