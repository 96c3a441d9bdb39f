//! No guest can hurt another, or see it.

use std::collections::BTreeSet;
use std::fs;

use hardtack_system_tests::{Appliance, Machine, folder, sh};

const PAGE: u64 = 4096;
const PRESENT: u64 = 1 << 0;
const WRITABLE: u64 = 1 << 1;
const LARGE: u64 = 1 << 7;
const GLOBAL: u64 = 1 << 8;
const NO_EXECUTE: u64 = 1 << 63;
const ADDRESS: u64 = 0x000f_ffff_ffff_f000;

/// Adds ci/system/guests/rogue.s, which is "quick", "thorough" or for "bochs".
fn and_rogue(appliance: Appliance, kind: &str) -> Appliance {
    sh("seq 200000 >disk; truncate -s 2M disk");
    let rogue = appliance.and_guest("rogue").assembled("rogue.s", kind).set("cpus", "2");
    (rogue.set("restart", "'never'").set("disks", "[{ image = 'disk' }]"))
        .set("net", "[{ network = 'lan', mac = '02:00:00:00:00:02' }]")
        .network("lan", "uplink = 'none'\nsubnet = '10.174.0.0/24'")
}

/// The rogue is the second guest, and the keyboard returns to the first.
fn run_rogue(machine: &mut Machine) {
    machine.expect_lines("the rogue", |lines| lines.iter().any(|line| line == "[rogue] ready"));
    machine.type_keys("\x1d2");
    machine.expect_bytes("hardtack: keyboard: rogue\r\n");
    machine.type_keys("x\x1d1");
    assert_eq!(machine.expect("hardtack: rogue stopped: "), "hardtack: rogue stopped: power-off");

    let lines = machine.lines();
    assert!(lines.iter().any(|line| line.starts_with("hardtack: rogue: dropped a frame on lan")));
    let forged = Vec::from_iter(lines.iter().filter(|line| line.contains("forged")));
    assert!(!forged.is_empty() && forged.iter().all(|line| line.starts_with("[rogue] ")));
}

/// The neighbour computes, reads its disk and its RAM and uses the network, round after round.
fn a_neighbours_work_is_unchanged(kind: &str) {
    let good = Appliance::with_guest("good")
        .set("disks", "[{ image = 'disk' }]")
        .set("net", "[{ network = 'lan', mac = '02:00:00:00:00:09' }]");
    let mut machine = and_rogue(good, kind).qemu().set("-smp", "4").heavy().boot();
    let expected = sh("{ seq 2000; head -c 262144 disk; cat disk; } | md5sum");
    let guest = &mut machine.guest("good");
    guest.run("cp /dev/vda /tmp/copy");
    guest.run(
        "until [ -e /tmp/stop ]; do \
           { seq 2000; dd if=/dev/vda bs=65536 count=4 iflag=direct 2>/dev/null; cat /tmp/copy; } | md5sum; \
         done >/tmp/sums 2>&1 &",
    );

    run_rogue(&mut machine);

    let guest = &mut machine.guest("good");
    guest.run("n=$(wc -l </tmp/sums); until [ $(wc -l </tmp/sums) -gt $((n + 1)) ]; do :; done");
    assert_eq!(guest.run("touch /tmp/stop; sort -u /tmp/sums"), expected);
    let frames = guest.run("cat /sys/class/net/eth0/statistics/rx_packets");
    assert!(frames.parse::<u32>().unwrap() > 50, "the flood did not come");
    guest.run("until ping -c 1 -W 5 10.174.0.1; do :; done");
}

#[test]
fn a_rogue_does_its_neighbour_no_harm() {
    a_neighbours_work_is_unchanged("quick");
}

#[test]
#[ignore = "slow"]
fn a_rogue_at_every_port_and_page_does_its_neighbour_no_harm() {
    a_neighbours_work_is_unchanged("thorough");
}

#[test]
#[ignore = "slow"]
fn a_rogue_does_vt_x_no_harm() {
    let good = Appliance::with_guest("good").assembled("stamp.s", "stamp");
    let mut machine = and_rogue(good, "bochs").bochs().cpus(3).slow().boot();
    run_rogue(&mut machine);
    assert!(!machine.lines().iter().any(|line| line.starts_with("hardtack: good stopped")));
}

/// All of the machine's RAM, as QEMU has it.
struct Ram(Vec<u8>);

impl Ram {
    fn page(&self, at: u64) -> &[u8] {
        self.0.chunks(4096).nth(usize::try_from(at / PAGE).unwrap()).unwrap_or_default()
    }

    fn words(&self, at: u64) -> Vec<u64> {
        self.page(at).as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
    }

    /// The leaves under a table of `level`, as one entry for each 4 KiB.
    fn leaves(&self, table: u64, level: u32) -> Vec<u64> {
        let under = |entry: u64| match level {
            2.. if entry & LARGE == 0 => self.leaves(entry & ADDRESS, level - 1),
            _ => (0..512_u64.pow(level - 1)).map(|page| entry + page * PAGE).collect(),
        };
        self.words(table).into_iter().filter(|entry| entry & PRESENT != 0).flat_map(under).collect()
    }

    fn mapped_by(&self, root: u64) -> BTreeSet<u64> {
        self.leaves(root, 4).into_iter().map(|entry| entry & ADDRESS).collect()
    }

    /// The nested table's root, if this page is a VMCB (AMD APM vol. 2, appendix B).
    fn nested_root(&self, at: u64) -> Option<u64> {
        const SVME: u64 = 1 << 12;
        let words = self.words(at);
        let [nested, root, efer] = [0x90, 0xb0, 0x4d0].map(|at| words.get(at / 8).copied());
        root.filter(|_| (nested, efer) == (Some(1), Some(SVME)))
    }
}

/// Each CPU's CR3, once all are asleep in the host. The guests never enter long mode.
fn host_roots(machine: &mut Machine) -> Vec<u64> {
    const LMA: u64 = 1 << 10;
    loop {
        machine.expect_asleep();
        let registers = machine.monitor("info registers -a");
        let values = |name| {
            let texts = registers.split(name).skip(1).map(|rest| rest.split_whitespace().next());
            Vec::from_iter(texts.map(|text| u64::from_str_radix(text.unwrap(), 16).unwrap()))
        };
        if values("EFER=").iter().all(|efer| efer & LMA != 0) {
            return values("CR3=");
        }
    }
}

/// Each page's owner is identified by the stamp that the guest wrote in it, not by asking the host.
#[test]
fn no_cpu_maps_another_guests_ram() {
    sh("truncate -s 1M disk");
    let add = |appliance: Appliance, (name, pin)| {
        let guest = appliance.and_guest(name).assembled("stamp.s", "stamp").options(name);
        guest.set("pin", pin).set("net", "true").set("disks", "[{ image = 'disk' }]")
    };
    let appliance = add(add(Appliance::default(), ("a", "[1, 2]")).set("cpus", "2"), ("b", "[3]"));
    let mut machine = appliance.qemu().set("-smp", "5").set("-m", "128M").boot();
    machine.expect_lines("both guests", |lines| {
        lines.iter().filter(|line| line.ends_with("] stamped")).count() == 2
    });
    let roots = host_roots(&mut machine);
    let dump = folder().join("ram");
    machine.monitor(&format!("pmemsave 0 {} \"{}\"", 128 << 20, dump.display()));
    let ram = Ram(fs::read(&dump).unwrap());
    fs::remove_file(dump).unwrap();
    assert_eq!(roots.len(), 5);

    for (name, cpus) in [("a", &[1, 2][..]), ("b", &[3])] {
        let stamp = format!("stamp of {name}");
        let pages = (0..128 << 20).step_by(4096);
        let stamped =
            BTreeSet::from_iter(pages.filter(|&at| ram.page(at).starts_with(stamp.as_bytes())));
        assert_eq!(stamped.len(), 13 * 256);

        let own = ram.mapped_by(roots[cpus[0]]);
        let nested = Vec::from_iter(own.iter().filter_map(|&at| ram.nested_root(at)));
        assert!(nested.len() == cpus.len() && nested.iter().all(|&root| root == nested[0]));
        let reached = ram.mapped_by(nested[0]);
        assert!(
            reached.len() == 16 * 256 && reached.is_superset(&stamped) && own.is_superset(&reached)
        );

        for (cpu, &root) in roots.iter().enumerate() {
            let mapped = ram.mapped_by(root);
            assert_eq!(mapped.is_disjoint(&reached), !cpus.contains(&cpu), "CPU {cpu} and {name}");
            assert!(!mapped.contains(&nested[0]) && !mapped.contains(&root), "a table is mapped");
        }
    }
    for entry in roots.into_iter().flat_map(|root| ram.leaves(root, 4)) {
        assert!(entry & GLOBAL == 0 && entry & (WRITABLE | NO_EXECUTE) != WRITABLE, "{entry:#x}");
    }
}
