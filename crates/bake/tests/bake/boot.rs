//! What each boot protocol finds in RAM. Offsets are the specifications' own.

use hardtack_types::{GIB, MIB, to_usize};

use crate::support::{CODE_LEN, LoadedGuest, TestDir, bzimage, cpio, noise};

const FIRST: &[u8] = b"first instruction";
const MAP_OF_5G: [[u64; 3]; 5] = [
    [0, 0x9_fc00, 1],
    [0x9_fc00, 0x6_0400, 2],
    [MIB, 3 * GIB - MIB, 1],
    [0xe000_0000, MIB, 2],
    [4 * GIB, 2 * GIB, 1],
];

fn param(guest: &LoadedGuest, offset: u64, len: u64) -> u64 {
    guest.number(u64::from(guest.guest.entry.esi) + offset, len)
}

fn info(guest: &LoadedGuest, offset: u64, len: u64) -> u64 {
    guest.number(u64::from(guest.guest.entry.ebx) + offset, len)
}

#[test]
fn a_bzimage_gets_its_boot_params() {
    let folder = TestDir::new();
    folder.write("second", cpio(&[("second", "")]));
    let web = folder.boot("kernel = 'vmlinuz'\nmemory = '5G'\ninitrd = ['initrd', 'second']");
    let entry = web.guest.entry;
    assert_eq!((entry.eip, entry.ebx), (16 << 20, 0));
    assert_eq!(web.bytes(entry.eip, CODE_LEN), noise(to_usize(CODE_LEN)));
    assert_eq!(entry.gdt_limit, 31);
    assert_eq!(web.number(u64::from(entry.gdt_base) + 0x10, 8), 0x00cf_9b00_0000_ffff);
    assert_eq!(web.number(u64::from(entry.gdt_base) + 0x18, 8), 0x00cf_9300_0000_ffff);

    assert_eq!([param(&web, 0x202, 4), param(&web, 0x210, 1)], [0x5372_6448, 0xff]);
    assert_eq!(param(&web, 0x26c, 8), 0, "the setup code is no part of the header");
    assert_eq!(web.bytes(param(&web, 0x70, 8), 8), b"RSD PTR ");
    let table = u64::from(entry.esi) + 0x2d0;
    assert_eq!(web.memory_map(table, param(&web, 0x1e8, 1), 20), MAP_OF_5G);

    assert_eq!(param(&web, 0x218, 4), 2 * GIB - 4096, "the last page below initrd_addr_max");
    let initrd = web.bytes(param(&web, 0x218, 4), param(&web, 0x21c, 4));
    assert_eq!(initrd, [folder.read("initrd"), vec![0; 3], folder.read("second")].concat());

    let (seed, len) = web.guest.seed.unwrap();
    let node = param(&web, 0x250, 8);
    assert_eq!(
        [web.number(node, 8), web.number(node + 8, 4), web.number(node + 12, 4)],
        [0, 9, 32]
    );
    assert_eq!((seed.0, len), (node + 16, 32));
}

#[test]
fn a_bzimage_is_loaded_where_it_asks() {
    let folder = TestDir::new();
    for (change, address) in [((0x230, 4, 64 * MIB), 64 << 20), ((0x234, 1, 0), 1 << 20)] {
        folder.write("vmlinuz", bzimage(&[change]));
        let web = folder.boot("kernel = 'vmlinuz'");
        assert_eq!((web.guest.entry.eip, web.bytes(address, 8)), (address, noise(8)));
        assert_eq!([param(&web, 0x218, 4), param(&web, 0x21c, 4)], [0, 0]);
    }
    // Wherever it is loaded, it unpacks itself at pref_address.
    folder.refuses_keys("memory = '46M'", "the kernel needs 48M", "\"48M\"");
}

#[test]
fn linux_restarts_on_panic_and_has_a_console() {
    let folder = TestDir::new();
    for (own, whole) in [
        ("", "panic=-1 console=ttyS0"),
        ("console=ttyS0,9600 panic=0", "panic=-1 console=ttyS0,9600 panic=0"),
        ("quiet -- console=x", "panic=-1 console=ttyS0 quiet -- console=x"),
        ("\r\n  a=\"b  c\"\r\n\td\r\n", "panic=-1 console=ttyS0 a=\"b  c\" d"),
    ] {
        let web = folder.boot(&format!("kernel = 'vmlinuz'\ncmdline = '''{own}'''"));
        assert_eq!(web.string(param(&web, 0x228, 4)), whole);
    }
}

#[test]
fn a_kernel_and_initrd_must_fit() {
    let folder = TestDir::new();
    folder.sh("truncate -s 16M initrd");
    let web = folder.boot("kernel = 'vmlinuz'\ninitrd = 'initrd'\nmemory = '64M'");
    assert_eq!(param(&web, 0x218, 4), 48 * MIB);

    folder.sh("truncate -s +1 initrd");
    let cause = "the kernel and initrd need 66M just to load, but web has 64M";
    folder.refuses_keys("initrd = 'initrd'\nmemory = '64M'", cause, "set `memory` to \"66M\"");
    folder.sh("truncate -s 2G initrd");
    folder.refuses_keys("memory = '8G'\ninitrd = 'initrd'", "only the first 2G", "to a disk");
}

#[test]
fn a_command_line_must_fit() {
    let folder = TestDir::new();
    let keys = |len| format!("kernel = 'vmlinuz'\ncmdline = 'console={}'", "x".repeat(len));
    let web = folder.boot(&keys(2030));
    assert_eq!(web.string(param(&web, 0x228, 4)).len(), 2047);
    folder.refuses_keys(&keys(2032), "has 2049 bytes, and the limit is 2047", "by 2 bytes");
}

#[test]
fn pvh_gets_its_start_info() {
    let folder = TestDir::new();
    let keys = "kernel = 'kernel'\nmemory = '5G'\ninitrd = ['initrd', 'initrd']\ncmdline = 'a b'";
    folder.kernel(64, 2 * MIB, &["PVH=1"]);
    let web = folder.boot(keys);
    assert_eq!(web.bytes(web.guest.entry.eip, FIRST.len() as u64), FIRST);
    assert_eq!(web.string(2 * MIB + 0x3000), "kernel data");
    assert_eq!([info(&web, 0, 4), info(&web, 4, 4), info(&web, 12, 4)], [0x336e_c578, 1, 2]);
    assert_eq!(web.string(info(&web, 24, 8)), "a b");
    assert_eq!(web.bytes(info(&web, 32, 8), 8), b"RSD PTR ");
    assert_eq!(web.memory_map(info(&web, 40, 8), info(&web, 48, 4), 24), MAP_OF_5G);
    let second = info(&web, 16, 8) + 32;
    assert_eq!(web.bytes(web.number(second, 8), web.number(second + 8, 8)), folder.read("initrd"));

    folder.kernel(64, 2 * MIB, &["PVH=1", "LINUX=1"]);
    let linux = folder.boot(keys);
    assert_eq!(linux.string(info(&linux, 24, 8)), "panic=-1 console=ttyS0 a b");
    assert_eq!(
        [info(&linux, 12, 4), linux.number(info(&linux, 16, 8) + 8, 8)],
        [1, 2 * folder.read("initrd").len() as u64 + 3]
    );
}

#[test]
fn multiboot_gets_its_information_from_any_container() {
    let folder = TestDir::new();
    folder.write("env", "NR_CPUS=1");
    for (bits, flags, then) in
        [(32, 3, "true"), (64, 0, "true"), (32, 1 << 16, "objcopy -O binary kernel")]
    {
        folder.kernel(bits, MIB, &[&format!("MULTIBOOT={flags}")]);
        folder.sh(then);
        let web = folder
            .boot("kernel = 'kernel'\nmemory = '5G'\ninitrd = ['initrd', 'env']\ncmdline = 'a'");
        assert_eq!((web.guest.entry.eax, web.guest.entry.eip), (0x2bad_b002, (1 << 20) + 32));
        assert_eq!(web.bytes(MIB + 32, FIRST.len() as u64), FIRST);
        assert_eq!(web.string(MIB + 0x3000), "kernel data");

        let [flags, lower, upper, modules] = [0, 4, 8, 20].map(|at| info(&web, at, 4));
        assert_eq!([flags, lower, upper, modules], [0x24d, 639, (3 * GIB - MIB) / 1024, 2]);
        assert_eq!(web.string(info(&web, 16, 4)), "kernel a");
        assert_eq!(web.number(info(&web, 48, 4), 4), 20);
        assert_eq!(web.memory_map(info(&web, 48, 4) + 4, info(&web, 44, 4) / 24, 24), MAP_OF_5G);
        let [start, end, name] = [16, 20, 24].map(|at| web.number(info(&web, 24, 4) + at, 4));
        assert_eq!(start, 2 * MIB + 0x5000, "on the page after the bss and the first module");
        assert_eq!(
            (web.bytes(start, end - start), web.string(name)),
            (folder.read("env"), "env".into())
        );
    }
}

#[test]
fn a_kernel_may_lie_in_low_memory_but_not_on_the_firmware() {
    let folder = TestDir::new();
    let link = |base| {
        folder.kernel(32, base, &["MULTIBOOT=0"]);
        folder.sh("objcopy --remove-section .bss kernel");
    };
    link(0x4000);
    assert_eq!(folder.boot("kernel = 'kernel'").string(0x7000), "kernel data");
    link(0x8_e000);
    folder.refuses_keys("kernel = 'kernel'", "loads at 0x91000..0x9100b", "link it between");
}

#[test]
fn kernels_that_cannot_boot_are_refused() {
    let folder = TestDir::new();
    let refuses = |cause, remedy| folder.refuses_keys("kernel = 'kernel'", cause, remedy);
    folder.write("kernel", bzimage(&[(0x206, 2, 0x0209)]));
    refuses("boot protocol 2.09", "2.10");
    folder.write("kernel", bzimage(&[(0x258, 8, u64::MAX)]));
    refuses("outside free RAM", "link it");
    for len in [0x210, 0x800, 0x1_0000] {
        folder.write("kernel", &bzimage(&[])[..len]);
        refuses("is truncated", "download it again");
    }

    folder.kernel(64, MIB, &[]);
    refuses("is an ELF file, not a bzImage, PVH or Multiboot kernel", "CONFIG_PVH");
    folder.sh("printf '\\267' | dd of=kernel bs=1 seek=18 conv=notrunc");
    refuses("another processor", "x86");
    folder.sh("truncate -s 70 kernel; printf '\\076' | dd of=kernel bs=1 seek=18 conv=notrunc");
    refuses("truncated or damaged ELF", "again");

    folder.kernel(32, MIB, &["MULTIBOOT=7"]);
    refuses("video mode", "serial console");
    folder.kernel(32, MIB, &["MULTIBOOT=0"]);
    folder.sh("objcopy --set-start 0x500000 kernel");
    refuses("entry point at 0x500000", "linker script");
    folder.sh("objcopy -O binary kernel");
    refuses("does not say where to load it", "flag 16");
}
