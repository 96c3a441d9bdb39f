//! Which bzImages the builder unpacks, and what it then loads.

use hardtack_types::MIB;

use crate::support::{LoadedGuest, TestDir, bzimage};

const BASE: u64 = 16 * MIB;
const STUB: u64 = BASE - 0x1_0000;
const LINKED: u32 = 0x8100_0000;
const TABLE: &[u32] = &[0, LINKED + 8, 0, LINKED + 16, 0, LINKED + 20, LINKED + 0x2000];

/// An ELF file with code at `BASE` and data 8K later, and then this `table` of relocations.
fn payload(table: &[u32]) -> Vec<u8> {
    let header = [0x01_01_02_46_4c_45_7f, 0, 1 << 32 | 62 << 16 | 2, BASE + 1, 64, 0x4000];
    let sizes = [56 << 48 | 64 << 32, 2];
    let load = |offset, at, len| [1, offset, 0xffff_ffff_8000_0000 + at, at, len, len, 2 * MIB];
    let loads = [load(0x200, BASE, 0x100), load(0x400, BASE + 0x2000, 0x3008)];
    let words = [&header[..], &sizes, loads.as_flattened()].concat();
    let mut bytes = Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes));
    bytes.resize(0x4000, 0);
    bytes[0x200..][..4].copy_from_slice(b"code");
    bytes[0x400..][..4].copy_from_slice(b"data");
    bytes.extend(table.iter().flat_map(|word| word.to_le_bytes()));
    bytes
}

/// Writes `vmlinuz` as Linux's build would with `tool`, but for `changes`.
fn pack(folder: &TestDir, payload: &[u8], tool: &str, changes: &[(usize, usize, u64)]) {
    folder.write("payload", payload);
    folder.sh(&format!("{tool} <payload >packed"));
    let mut packed = folder.read("packed");
    if tool != "gzip" {
        packed.extend(&payload.len().to_le_bytes()[..4]);
    }
    let mut kernel = bzimage(&[(0x236, 2, 1), (0x248, 4, 0x300), (0x24c, 4, packed.len() as u64)]);
    kernel[0xb00..][..packed.len()].copy_from_slice(&packed);
    for &(at, len, value) in changes {
        kernel[at..][..len].copy_from_slice(&value.to_le_bytes()[..len]);
    }
    folder.write("vmlinuz", kernel);
}

fn boot(folder: &TestDir, keys: &str) -> LoadedGuest {
    folder.boot(&format!("kernel = 'vmlinuz'\n{keys}"))
}

fn words<const N: usize>(guest: &LoadedGuest, at: u64) -> [u64; N] {
    std::array::from_fn(|index| guest.number(at + 4 * index as u64, 4))
}

#[test]
fn every_compression_of_linuxs_is_unpacked() {
    let folder = TestDir::new();
    let xz = "xz --check=crc32 --x86 --lzma2";
    for tool in ["gzip", "bzip2", "lzma", xz, "lzop", "lz4 -l", "zstd -22 --ultra"] {
        pack(&folder, &payload(TABLE), tool, &[]);
        let web = boot(&folder, "");
        assert_eq!(u64::from(web.guest.entry.eip), STUB, "{tool}");
        assert_eq!([web.string(BASE), web.string(BASE + 0x2000)], ["code", "data"]);
    }
}

#[test]
fn the_stub_gets_the_relocations_of_old_and_new_kernels() {
    let folder = TestDir::new();
    for (table, lists) in [
        (TABLE, [BASE + 8, 0, BASE + 16, 0, BASE + 20, BASE + 0x2000, 0]),
        (&[0, LINKED + 8, 0, LINKED + 20], [BASE + 8, 0, 0, BASE + 20, 0, 0, 0]),
    ] {
        pack(&folder, &payload(table), "gzip", &[]);
        let web = boot(&folder, "");
        let [stub, seed, image, _, relocations, entry] = words(&web, web.guest.entry.ebx.into());
        assert_eq!([stub, seed, image, entry], [STUB, web.guest.seed.unwrap().0.0, BASE, BASE + 1]);
        assert_eq!(relocations, BASE + 0x2008, "the zeros at the kernel's end are left out");
        assert_eq!(words(&web, relocations), lists);
    }
}

#[test]
fn kaslr_is_on_unless_the_decompressor_would_find_nokaslr() {
    let folder = TestDir::new();
    pack(&folder, &payload(TABLE), "gzip", &[]);
    for (cmdline, expected) in
        [("nokaslr=1", [3, 489, 233]), ("nokaslr", [1, 1, 1]), ("a -- nokaslr b", [1, 1, 1])]
    {
        let web = boot(&folder, &format!("cmdline = '{cmdline}'"));
        let loadflags = web.number(u64::from(web.guest.entry.esi) + 0x211, 1);
        let [.., virtual_slots, physical_slots] = words::<9>(&web, web.guest.entry.ebx.into());
        assert_eq!([loadflags, virtual_slots, physical_slots], expected, "{cmdline}");
    }
}

#[test]
fn an_unpacked_kernel_needs_the_same_memory() {
    let folder = TestDir::new();
    pack(&folder, &payload(TABLE), "gzip", &[]);
    assert_eq!(u64::from(boot(&folder, "memory = '48M'").guest.entry.eip), STUB);
    folder.refuses_keys("memory = '46M'", "the kernel needs 48M", "\"48M\"");
}

#[test]
fn in_any_doubt_the_decompressor_runs() {
    let folder = TestDir::new();
    let assert_packed = |keys: &str, case: &dyn std::fmt::Debug| {
        let web = boot(&folder, keys);
        assert_eq!((web.guest.entry.eip, web.guest.entry.ebx), (16 << 20, 0), "{case:x?}");
        assert_eq!(web.bytes(BASE, 0x1000), folder.read("vmlinuz")[0x800..0x1800]);
    };
    pack(&folder, &payload(TABLE), "gzip", &[]);
    assert_packed("unpack_kernel = false", &"the key");
    for option in ["mem=1G", "memmap=4M$64M", "hugepagesz=1G hugepages=1"] {
        assert_packed(&format!("cmdline = '{option}'"), &option);
    }
    for change in [
        (0x206, 2, 0x020d),   // an older protocol
        (0x236, 2, 0),        // 32-bit
        (0x230, 4, MIB),      // kernel_alignment
        (0x24c, 4, 20 * MIB), // payload_length
        (0x260, 4, 0x5000),   // init_size
        (0xb00, 2, 0),        // an unknown compression
        (0xb20, 4, 0),        // a damaged stream
    ] {
        pack(&folder, &payload(TABLE), "gzip", &[change]);
        assert_packed("", &change);
    }
    for table in [
        &[][..],
        &[0, LINKED],
        &[LINKED, 0, LINKED, 0, LINKED],
        &[0, LINKED, 0, LINKED, 0, LINKED, 0, LINKED],
        &[0, LINKED - 1, 0, LINKED],
        &[0, LINKED + 0x5001, 0, LINKED],
    ] {
        pack(&folder, &payload(table), "gzip", &[]);
        assert_packed("", &table);
    }
}
