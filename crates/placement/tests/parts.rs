//! Real parts, by the registers that their topology is read from. The values are those of
//! InstLatx64's public dumps, less the APIC IDs and the fields that say nothing of topology.

use std::collections::BTreeSet;
use std::ops::Range;

use hardtack_cpu::ApicId;
use hardtack_cpu::cpuid::Leaf;
use hardtack_placement::{CoreKind, HostCpu};

/// Leaf, subleaf, and EAX to EDX.
type Dump = [(u32, u32, [u32; 4])];

/// The CPUs that give these answers, each with its own APIC ID.
fn cpus(dump: &Dump, ids: &[u32]) -> Vec<HostCpu> {
    let describe = |&id: &u32| {
        let answer = |leaf, subleaf| {
            let row = dump.iter().find(|row| (row.0, row.1) == (leaf, subleaf));
            let [eax, ebx, ecx, edx] = row.map_or([0; 4], |row| row.2);
            match leaf {
                1 => Leaf { eax, ebx: ebx | id << 24, ecx, edx },
                0xb | 0x1f | 0x8000_0026 if row.is_some() => Leaf { eax, ebx, ecx, edx: id },
                0x8000_001e => Leaf { eax: id, ebx, ecx, edx },
                _ => Leaf { eax, ebx, ecx, edx },
            }
        };
        let cpu = HostCpu::describe(&answer, 3);
        assert_eq!((cpu.apic_id, cpu.node), (ApicId(id), 3));
        cpu
    };
    ids.iter().map(describe).collect()
}

fn spans(spans: &[Range<u32>]) -> Vec<u32> {
    spans.iter().cloned().flatten().collect()
}

/// The cores in each cache domain, and how many of all are efficiency cores.
fn topology(cpus: &[HostCpu]) -> (Vec<usize>, usize) {
    let cores: BTreeSet<_> = cpus.iter().map(|cpu| (cpu.cache, cpu.core, cpu.kind)).collect();
    let cores = Vec::from_iter(cores);
    let domains = cores.chunk_by(|a, b| a.0 == b.0).map(<[_]>::len).collect();
    (domains, cores.iter().filter(|core| core.2 == CoreKind::Efficiency).count())
}

/// Read from QEMU 10.0's `-accel tcg -cpu max`, which has no topology extensions.
#[test]
fn qemu() {
    let dump = |threads: [u32; 2], package: [u32; 2]| {
        [
            (0, 0, [0, 0x6874_7541, 0, 0]),
            (1, 0, [0x663, package[1] << 16 | 0x800, 0, 0x1fcb_fbfd]),
            (0xb, 0, [threads[0], threads[1], 0x100, 0]),
            (0xb, 1, [package[0], package[1], 0x201, 0]),
            (0x8000_0001, 0, [0, 0, 0x177, 0]),
        ]
    };
    // -smp 3
    assert_eq!(topology(&cpus(&dump([0, 1], [2, 3]), &[0, 1, 2])), (vec![3], 0));
    // -smp sockets=2,cores=3,threads=2
    assert_eq!(topology(&cpus(&dump([1, 2], [3, 6]), &spans(&[0..6, 8..14]))), (vec![3, 3], 0));
}

#[test]
fn xeon_x3210_has_only_leaves_1_and_4() {
    let dump = [
        (0, 0, [0, 0x756e_6547, 0, 0]),
        (1, 0, [0x6f7, 0x0004_0800, 0, 0xbfeb_fbff]),
        (4, 0, [0x0c00_0121, 0, 0, 0]),
        (4, 1, [0x0c00_0122, 0, 0, 0]),
        (4, 2, [0x0c00_4143, 0, 0, 0]),
    ];
    let cpus = cpus(&dump, &[0, 1, 2, 3]);
    assert_eq!(topology(&cpus), (vec![2, 2], 0));
}

#[test]
fn core_i7_6700k() {
    let dump = [
        (0, 0, [0, 0x756e_6547, 0, 0]),
        (1, 0, [0x0005_06e3, 0x0010_0800, 0, 0xbfeb_fbff]),
        (4, 0, [0x1c00_4121, 0, 0, 0]),
        (4, 1, [0x1c00_4122, 0, 0, 0]),
        (4, 2, [0x1c00_4143, 0, 0, 0]),
        (4, 3, [0x1c03_c163, 0, 0, 0]),
        (0xb, 0, [1, 2, 0x100, 0]),
        (0xb, 1, [4, 8, 0x201, 0]),
    ];
    let cpus = cpus(&dump, &[0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(topology(&cpus), (vec![4], 0));
}

#[test]
fn core_i5_13500_is_hybrid() {
    let large = [
        (0, 0, [0, 0x756e_6547, 0, 0]),
        (1, 0, [0x000b_06f2, 0x0080_0800, 0, 0xbfeb_fbff]),
        (4, 0, [0xfc00_4121, 0, 0, 0]),
        (4, 1, [0xfc00_4122, 0, 0, 0]),
        (4, 2, [0xfc01_c143, 0, 0, 0]),
        (4, 3, [0xfc1f_c163, 0, 0, 0]),
        (7, 0, [0, 0, 0, 0xfc1c_c410]),
        (0xb, 0, [1, 2, 0x100, 0]),
        (0xb, 1, [7, 0x14, 0x201, 0]),
        (0x1a, 0, [0x4000_0001, 0, 0, 0]),
        (0x1f, 0, [1, 2, 0x100, 0]),
        (0x1f, 1, [7, 0x14, 0x201, 0]),
    ];
    let small = [
        (0, 0, [0, 0x756e_6547, 0, 0]),
        (1, 0, [0x000b_06f2, 0x0080_0800, 0, 0xbfeb_fbff]),
        (4, 0, [0xfc00_4121, 0, 0, 0]),
        (4, 1, [0xfc00_4122, 0, 0, 0]),
        (4, 2, [0xfc01_c143, 0, 0, 0]),
        (4, 3, [0xfc1f_c163, 0, 0, 0]),
        (7, 0, [0, 0, 0, 0xfc1c_c410]),
        (0xb, 0, [1, 1, 0x100, 0]),
        (0xb, 1, [7, 0x14, 0x201, 0]),
        (0x1a, 0, [0x2000_0001, 0, 0, 0]),
        (0x1f, 0, [1, 1, 0x100, 0]),
        (0x1f, 1, [7, 0x14, 0x201, 0]),
    ];
    let cpus = [
        cpus(&large, &spans(&[0..2, 8..10, 16..18, 24..26, 32..34, 40..42])),
        cpus(&small, &[48, 50, 52, 54, 56, 58, 60, 62]),
    ]
    .concat();
    assert_eq!(topology(&cpus), (vec![14], 8));
}

#[test]
fn core_ultra_9_288v_has_cores_outside_its_l3() {
    let large = [
        (0, 0, [0, 0x756e_6547, 0, 0]),
        (1, 0, [0x000b_06d1, 0x0080_0800, 0, 0xbfeb_fbff]),
        (4, 0, [0xfc00_4121, 0, 0, 0]),
        (4, 1, [0xfc00_4122, 0, 0, 0]),
        (4, 2, [0xfc01_c143, 0, 0, 0]),
        (4, 3, [0xfc0f_c163, 0, 0, 0]),
        (7, 0, [0, 0, 0, 0xfc1c_c430]),
        (0xb, 0, [1, 1, 0x100, 0]),
        (0xb, 1, [7, 8, 0x201, 0]),
        (0x1a, 0, [0x4000_0003, 0, 0, 0]),
        (0x1f, 0, [1, 1, 0x100, 0]),
        (0x1f, 1, [3, 1, 0x201, 0]),
        (0x1f, 2, [7, 8, 0x302, 0]),
    ];
    let small = [
        (0, 0, [0, 0x756e_6547, 0, 0]),
        (1, 0, [0x000b_06d1, 0x0080_0800, 0, 0xbfeb_fbff]),
        (4, 0, [0xfc00_0121, 0, 0, 0]),
        (4, 1, [0xfc00_0122, 0, 0, 0]),
        (4, 2, [0xfc01_c143, 0, 0, 0]),
        (7, 0, [0, 0, 0, 0xfc1c_c430]),
        (0xb, 0, [1, 1, 0x100, 0]),
        (0xb, 1, [7, 8, 0x201, 0]),
        (0x1a, 0, [0x2000_0003, 0, 0, 0]),
        (0x1f, 0, [1, 1, 0x100, 0]),
        (0x1f, 1, [3, 4, 0x201, 0]),
        (0x1f, 2, [7, 8, 0x302, 0]),
    ];
    let cpus = [cpus(&large, &[0, 8, 16, 24]), cpus(&small, &[64, 66, 68, 70])].concat();
    assert_eq!(topology(&cpus), (vec![4, 4], 4));
}

#[test]
fn phenom_ii_x4_has_no_threads() {
    let dump = [
        (0, 0, [0, 0x6874_7541, 0, 0]),
        (1, 0, [0x0010_0f42, 0x0004_0800, 0, 0x178b_fbff]),
        (0x8000_0001, 0, [0, 0, 0x37ff, 0]),
        (0x8000_0008, 0, [0, 0, 0x2003, 0]),
    ];
    let cpus = cpus(&dump, &[0, 1, 2, 3]);
    assert_eq!(topology(&cpus), (vec![4], 0));
}

#[test]
fn fx_8350_has_modules_that_count_as_cores() {
    let dump = [
        (0, 0, [0, 0x6874_7541, 0, 0]),
        (1, 0, [0x0060_0f20, 0x0008_0800, 0, 0x178b_fbff]),
        (0x8000_0001, 0, [0, 0, 0x01eb_bfff, 0]),
        (0x8000_0008, 0, [0, 0, 0x4007, 0]),
        (0x8000_001d, 0, [0x121, 0, 0, 0]),
        (0x8000_001d, 1, [0x4122, 0, 0, 0]),
        (0x8000_001d, 2, [0x4143, 0, 0, 0]),
        (0x8000_001d, 3, [0x0001_c163, 0, 0, 0]),
        (0x8000_001e, 0, [0, 0x100, 0, 0]),
    ];
    let cpus = cpus(&dump, &[16, 17, 18, 19, 20, 21, 22, 23]);
    assert_eq!(topology(&cpus), (vec![4], 0));
}

#[test]
fn a12_9800_has_modules_that_firmware_hides() {
    let dump = [
        (0, 0, [0, 0x6874_7541, 0, 0]),
        (1, 0, [0x0066_0f51, 0x0004_0800, 0, 0x178b_fbff]),
        (0x8000_0001, 0, [0, 0, 0x2fab_bfff, 0]),
        (0x8000_0008, 0, [0, 0, 0x4003, 0]),
        (0x8000_001e, 0, [0, 0x100, 0, 0]),
    ];
    let cpus = cpus(&dump, &[0, 1, 2, 3]);
    assert_eq!(topology(&cpus), (vec![2], 0));
}

#[test]
fn athlon_5350_has_a_module_that_does_not() {
    let dump = [
        (0, 0, [0, 0x6874_7541, 0, 0]),
        (1, 0, [0x0070_0f01, 0x0004_0800, 0, 0x178b_fbff]),
        (0x8000_0001, 0, [0, 0, 0x1540_37ff, 0]),
        (0x8000_0008, 0, [0, 0, 0x3003, 0]),
        (0x8000_001d, 0, [0x121, 0, 0, 0]),
        (0x8000_001d, 1, [0x122, 0, 0, 0]),
        (0x8000_001d, 2, [0xc143, 0, 0, 0]),
    ];
    let cpus = cpus(&dump, &[0, 1, 2, 3]);
    assert_eq!(topology(&cpus), (vec![4], 0));
}

#[test]
fn ryzen_5_1500x_has_gaps_in_its_complexes() {
    let dump = [
        (0, 0, [0, 0x6874_7541, 0, 0]),
        (1, 0, [0x0080_0f11, 0x0008_0800, 0, 0x178b_fbff]),
        (0x8000_0001, 0, [0, 0, 0x35c2_33ff, 0]),
        (0x8000_0008, 0, [0, 0, 0x4007, 0]),
        (0x8000_001d, 0, [0x4121, 0, 0, 0]),
        (0x8000_001d, 1, [0x4122, 0, 0, 0]),
        (0x8000_001d, 2, [0x4143, 0, 0, 0]),
        (0x8000_001d, 3, [0xc163, 0, 0, 0]),
        (0x8000_001e, 0, [0, 0x100, 0, 0]),
    ];
    let cpus = cpus(&dump, &[0, 1, 2, 3, 8, 9, 10, 11]);
    assert_eq!(topology(&cpus), (vec![2, 2], 0));
}

#[test]
fn ryzen_9_3900x_has_four_complexes_of_three() {
    let dump = [
        (0, 0, [0, 0x6874_7541, 0, 0]),
        (1, 0, [0x0087_0f10, 0x0018_0800, 0, 0x178b_fbff]),
        (0xb, 0, [1, 2, 0x100, 0]),
        (0xb, 1, [7, 0x18, 0x201, 0]),
        (0x8000_0001, 0, [0, 0, 0x75c2_37ff, 0]),
        (0x8000_0008, 0, [0, 0, 0x7017, 0]),
        (0x8000_001d, 0, [0x4121, 0, 0, 0]),
        (0x8000_001d, 1, [0x4122, 0, 0, 0]),
        (0x8000_001d, 2, [0x4143, 0, 0, 0]),
        (0x8000_001d, 3, [0x0001_4163, 0, 0, 0]),
        (0x8000_001e, 0, [0, 0x100, 0, 0]),
    ];
    let cpus = cpus(&dump, &spans(&[0..6, 8..14, 16..22, 24..30]));
    assert_eq!(topology(&cpus), (vec![3; 4], 0));
}

#[test]
fn ryzen_9_7950x() {
    let dump = [
        (0, 0, [0, 0x6874_7541, 0, 0]),
        (1, 0, [0x00a6_0f12, 0x0020_0800, 0, 0x178b_fbff]),
        (0xb, 0, [1, 2, 0x100, 0]),
        (0xb, 1, [5, 0x20, 0x201, 0]),
        (0x8000_0001, 0, [0, 0, 0x75c2_37ff, 0]),
        (0x8000_0008, 0, [0, 0, 0x501f, 0]),
        (0x8000_001d, 0, [0x4121, 0, 0, 0]),
        (0x8000_001d, 1, [0x4122, 0, 0, 0]),
        (0x8000_001d, 2, [0x4143, 0, 0, 0]),
        (0x8000_001d, 3, [0x0003_c163, 0, 0, 0]),
        (0x8000_001e, 0, [0, 0x100, 0, 0]),
        (0x8000_0026, 0, [1, 2, 0x100, 0]),
        (0x8000_0026, 1, [4, 0x10, 0x201, 0]),
        (0x8000_0026, 2, [4, 0x10, 0x302, 0]),
        (0x8000_0026, 3, [5, 0x20, 0x403, 0]),
    ];
    let cpus = cpus(&dump, &Vec::from_iter(0..32));
    assert_eq!(topology(&cpus), (vec![8, 8], 0));
}

#[test]
fn ryzen_ai_9_hx_370_has_dense_cores() {
    let large = [
        (0, 0, [0, 0x6874_7541, 0, 0]),
        (1, 0, [0x00b2_0f40, 0x0018_0800, 0, 0x178b_fbff]),
        (0xb, 0, [1, 2, 0x100, 0]),
        (0xb, 1, [5, 0x18, 0x201, 0]),
        (0x8000_0001, 0, [0, 0, 0x75c2_37ff, 0]),
        (0x8000_0008, 0, [0, 0, 0x5017, 0]),
        (0x8000_001d, 0, [0x4121, 0, 0, 0]),
        (0x8000_001d, 1, [0x4122, 0, 0, 0]),
        (0x8000_001d, 2, [0x4143, 0, 0, 0]),
        (0x8000_001d, 3, [0x0001_c163, 0, 0, 0]),
        (0x8000_001e, 0, [0, 0x100, 0, 0]),
        (0x8000_0026, 0, [0x6000_0001, 2, 0x100, 0]),
        (0x8000_0026, 1, [0xc000_0004, 8, 0x201, 0]),
        (0x8000_0026, 2, [0x4000_0005, 0x18, 0x302, 0]),
        (0x8000_0026, 3, [5, 0x18, 0x403, 0]),
    ];
    let small = [
        (0, 0, [0, 0x6874_7541, 0, 0]),
        (1, 0, [0x00b2_0f40, 0x0018_0800, 0, 0x178b_fbff]),
        (0xb, 0, [1, 2, 0x100, 0]),
        (0xb, 1, [5, 0x18, 0x201, 0]),
        (0x8000_0001, 0, [0, 0, 0x75c2_37ff, 0]),
        (0x8000_0008, 0, [0, 0, 0x5017, 0]),
        (0x8000_001d, 0, [0x4121, 0, 0, 0]),
        (0x8000_001d, 1, [0x4122, 0, 0, 0]),
        (0x8000_001d, 2, [0x4143, 0, 0, 0]),
        (0x8000_001d, 3, [0x0003_c163, 0, 0, 0]),
        (0x8000_001e, 0, [0, 0x100, 0, 0]),
        (0x8000_0026, 0, [0x6000_0001, 0x1000_0002, 0x100, 0]),
        (0x8000_0026, 1, [0xc000_0004, 0x10, 0x201, 0]),
        (0x8000_0026, 2, [0x4000_0005, 0x18, 0x302, 0]),
        (0x8000_0026, 3, [5, 0x18, 0x403, 0]),
    ];
    let cpus =
        [cpus(&large, &[0, 1, 2, 3, 4, 5, 6, 7]), cpus(&small, &Vec::from_iter(16..32))].concat();
    assert_eq!(topology(&cpus), (vec![4, 8], 8));
}
