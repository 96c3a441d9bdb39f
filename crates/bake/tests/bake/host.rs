//! The keys of `[host]` that describe the machine: its console, its power button, its IOMMU and its
//! microcode.

use hardtack_manifest::{CHUNK, Patch, Uart, UartAccess};

use crate::support::{TestDir, unpack};

fn appliance(host: &str) -> String {
    format!("guests.web.kernel = 'vmlinuz'\n[host]\n{host}")
}

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// An update for the first of `cpus`, whose extended table lists the others.
fn intel(revision: u32, cpus: &[[u32; 2]]) -> Vec<u8> {
    let summed = |mut words: Vec<u32>, at: usize| {
        words[at] = words.iter().fold(0u32, |sum, &word| sum.wrapping_sub(word));
        bytes(&words)
    };
    let ([signature, platforms], others) = (cpus[0], &cpus[1..]);
    let mut table = vec![u32::try_from(others.len()).unwrap(), 0, 0, 0, 0];
    table.extend(others.iter().flat_map(|&[signature, platforms]| [signature, platforms, 0]));
    let table = if others.is_empty() { Vec::new() } else { summed(table, 1) };
    let total = u32::try_from(56 + table.len()).unwrap();
    let update =
        vec![1, revision, 0, signature, 0, 1, platforms, 8, total, 0, 0, 0, 0xda7a, 0xda7a];
    [summed(update, 4), table].concat()
}

/// A container with two patches for one CPU.
fn amd() -> Vec<u8> {
    let table = [0x0041_4d44, 0, 32, 0xa2_0f10, 0, 0, 0xa210, 0, 0, 0, 0];
    let patch = |revision| [1, 32, 0, revision, 0, 0, 0, 0, 0xa210, 0xda7a];
    bytes(&[&table[..], &patch(0x0a20_1001), &patch(0x0a20_1002)].concat())
}

#[test]
fn a_console_is_named_as_linux_names_it() {
    use UartAccess::{Memory8, Memory32, Port};
    let folder = TestDir::new();
    for (text, access, at, baud) in [
        ("ttyS1", Port, 0x2f8, Some(115_200)),
        ("ttyS3,9600n8", Port, 0x2e8, Some(9600)),
        ("uart8250,io,0xe010", Port, 0xe010, None),
        ("uart,mmio,0xfedc9000,57600", Memory8, 0xfedc_9000, Some(57_600)),
        ("uart8250,mmio32,0x4000001000", Memory32, 0x40_0000_1000, None),
    ] {
        let image = folder.bake(appliance(&format!("console = '{text}'")));
        let uart = Uart { access, at, baud };
        assert_eq!(image.payload().host().console, Some(uart));
        assert_eq!(uart.to_string().parse(), Ok(uart));
    }
    assert_eq!(folder.bake(appliance("console = 'auto'")).payload().host().console, None);
}

#[test]
fn the_iommu_is_off_unless_it_is_asked_for() {
    let folder = TestDir::new();
    let is_on = |keys| folder.bake(appliance(keys)).payload().needs_iommu();
    assert_eq!(["", "iommu = 'auto'", "iommu = 'on'"].map(is_on), [false, false, true]);
}

#[test]
fn a_grace_time_has_a_unit() {
    let folder = TestDir::new();
    for (text, seconds) in [("0s", 0), ("45 s", 45), ("2min", 120), ("10m", 600)] {
        let image = folder.bake(appliance(&format!("power_button_grace = '{text}'")));
        assert_eq!(image.payload().host().power_button_grace.as_secs(), seconds);
    }
}

#[test]
fn microcode_is_indexed_newest_first() {
    let folder = TestDir::new();
    let newer = intel(0x12c, &[[0xb_0671, 0x32], [0xb_0674, 0x02]]);
    folder.sh("mkdir intel; echo words >intel/README");
    folder.write("intel/06-b7-01", [intel(0x11f, &[[0xb_0671, 0x32]]), newer.clone()].concat());
    folder.write("amd.bin", amd());
    let image = folder.bake(appliance("microcode = ['intel', 'amd.bin']"));
    let section = unpack(&image, image.payload().host().microcode.unwrap());
    let index = Vec::from_iter(Patch::index(&section[..CHUNK]));
    let kind = |p: &Patch| (p.vendor, p.signature.get(), p.platforms.get(), p.revision.get());
    assert_eq!(
        Vec::from_iter(index.iter().map(kind)),
        [
            (Patch::AMD, 0xa2_0f10, 0, 0x0a20_1002),
            (Patch::AMD, 0xa2_0f10, 0, 0x0a20_1001),
            (Patch::INTEL, 0xb_0674, 0x02, 0x12c),
            (Patch::INTEL, 0xb_0671, 0x32, 0x12c),
            (Patch::INTEL, 0xb_0671, 0x32, 0x11f),
        ]
    );
    let stored = |p: Patch| &section[p.chunk.get() as usize * CHUNK..][..p.len.get() as usize];
    assert_eq!([stored(index[0]), stored(index[2])], [&amd()[92..], &newer]);
}

#[test]
fn mistakes_are_refused() {
    let folder = TestDir::new();
    let mut flipped = intel(1, &[[0x906ea, 2]]);
    flipped[50] ^= 1;
    folder.write("flipped", flipped);
    folder.write("short", &amd()[..100]);
    folder.sh("mkdir empty");
    for (keys, cause, remedy) in [
        ("console = 'COM2'", "`console` cannot be \"COM2\"", "ttyS0 to ttyS3"),
        ("console = 'ttyS4'", "cannot be", "ttyS0 to ttyS3"),
        ("console = 'uart8250,io,0x10000'", "cannot be", "address"),
        ("console = 'ttyS0,100000'", "cannot be", "divides 115200"),
        ("console = 'ttyS0,9600e7'", "cannot be", "9600n8"),
        ("power_button_grace = 30", "must be a time", "\"30s\""),
        ("power_button_grace = '30'", "cannot be \"30\"", "\"30s\""),
        ("power_button_grace = '61min'", "cannot be", "to \"60min\""),
        ("microcode = 'missing'", "cannot read", "check the path"),
        ("microcode = 'initrd'", "initrd holds no microcode", "intel-ucode"),
        ("microcode = 'empty'", "empty holds no microcode", "amd-ucode"),
        ("microcode = 'flipped'", "flipped is damaged", "download it again"),
        ("microcode = 'short'", "short is damaged", "download it again"),
    ] {
        folder.refuses(appliance(keys), 3, cause, remedy);
    }
}
