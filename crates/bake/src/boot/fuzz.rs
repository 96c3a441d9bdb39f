//! Fuzzes kernel headers. Each kernel is refused, or loaded so that nothing overlaps, everything
//! lies in free RAM, and the entry point is within the kernel. [`payloads`] does the like for what
//! is inside a bzImage.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use hardtack_harness::Input as Choices;
use hardtack_manifest::{layout, limit};
use hardtack_types::{GIB, MIB, to_usize};
use zerocopy::{FromBytes, IntoBytes};

use super::BootState;
use super::spec::linux::{SETUP_HEADER, SetupHeader};
use super::stub::STUB_LEN;
use super::vmlinux::{self, Layout};
use crate::config::{self, Config};
use crate::firmware;
use crate::initrd::Initrd;
use crate::input::InputFile;

const LEN: u64 = 0x1000;

/// Plans the boot of one generated kernel, and checks the result.
pub fn harness(choices: &mut Choices) {
    let mut bytes = if choices.once_in(3) { bzimage(choices) } else { elf(choices) };
    if choices.once_in(8) {
        bytes.truncate(choices.below(bytes.len()));
    }
    let memory = choices.pick(&[64 * MIB, 2 * MIB, 5 * GIB]);
    let text = format!("[guests.web]\nkernel = 'kernel'\nmemory = '{}M'", memory / MIB);
    let files = [text.as_bytes(), &bytes, b"070701 an archive"].map(memfd);
    let guest: config::Guest = Config::read(&files[0].1, &[]).unwrap().guests.remove(0);
    let open = |index: usize| InputFile::open(files[index].1.clone(), &guest.span, "");
    let mut initrds = Initrd::modules(vec![open(2).unwrap(); choices.below(3)]);
    for file in &initrds.files {
        initrds.content.append(file, 4);
    }
    let Ok(boot) = open(1).and_then(|kernel| BootState::plan(&guest, &kernel, None, &initrds, &[]))
    else {
        return;
    };

    let taken = boot.segments.iter().map(|(at, content)| at.0..at.0 + content.len);
    let eip = boot.entry.eip.into();
    assert!(taken.clone().any(|range| range.contains(&eip)), "it starts at {eip:#x}");
    let mut taken = Vec::from_iter(taken.chain(std::iter::once(firmware::START.0..firmware::END)));
    assert!(taken.len() <= limit::SEGMENTS);
    taken.sort_by_key(|range| (range.start, range.end));
    let mut free = layout::ram(memory)[0].clone();
    for range in taken {
        assert!(free.start <= range.start && range.end <= free.end, "{range:#x?} is not free RAM");
        free.start = range.end;
    }
    let cmdline = super::read_cmdline(boot.firmware.bytes(), firmware::START, &boot.entry);
    assert_eq!(cmdline, Some(boot.cmdline));
    choices.reach("a bzImage", boot.entry.esi != 0);
    choices.reach("PVH", boot.entry.ebx != 0 && boot.entry.eax == 0);
    choices.reach("Multiboot", boot.entry.eax != 0);
}

/// Lays out one generated payload, and checks that the stub would write only within the kernel.
pub fn payloads(choices: &mut Choices) {
    const BASE: u64 = 16 * MIB;
    let mut header = bzimage(choices);
    fields(choices, &mut header, &[(0x236, 2, &[1]), (0x260, 4, &[2 * LEN, LEN + 0x200])]);
    let (header, _) = SetupHeader::read_from_prefix(&header[SETUP_HEADER..]).unwrap();
    if !vmlinux::is_known(&header) || u64::from(header.init_size.get()) > 64 * MIB {
        return;
    }
    let mut payload = vec![0; 0x1000];
    let elf: &[(_, _, &[u64])] = &[
        (0, 8, &[0x01_01_02_46_4c_45_7f]),
        (18, 2, &[62]),
        (24, 8, &[BASE, BASE + LEN]),
        (32, 8, &[0x40]),
        (40, 8, &[LEN]),
        (54, 4, &[2 << 16 | 56]),
    ];
    fields(choices, &mut payload, elf);
    for (index, address) in [BASE, BASE + LEN].into_iter().enumerate() {
        let program: &[(_, _, &[u64])] =
            &[(0, 4, &[1]), (24, 8, &[address]), (32, 8, &[0x100]), (40, 8, &[0x200])];
        fields(choices, &mut payload[0x40 + index * 56..], program);
    }
    let lists = choices.pick(&[3, 2, 3, 2, 0, 4]);
    for _ in 0..lists {
        payload.extend([0; 4]);
        for _ in 0..=choices.below(2) {
            let address = BASE + choices.mostly(&[0, 0x51, LEN + 0xf8, LEN + 0xfc]) % (1 << 31);
            payload.extend(&(address + (1 << 31)).to_le_bytes()[..4]);
        }
    }
    if choices.once_in(8) {
        payload.truncate(choices.below(payload.len()));
    }
    let Some((layout, bytes)) = vmlinux::lay_out(&payload, &header) else { return };

    let Layout { image, relocations, entry, init_size, .. } = layout;
    assert_eq!(bytes.len() as u64, STUB_LEN + image.end - image.start);
    assert!(image.end.is_multiple_of(8) && image.end <= image.start + init_size);
    assert!((image.start..relocations).contains(&entry));
    let (words, _) = bytes[to_usize(relocations - image.start + STUB_LEN)..].as_chunks();
    let mut addresses = words.iter().map(|&word| u64::from(u32::from_le_bytes(word)));
    for width in [8, 4, 4] {
        while let address @ 1.. = addresses.next().expect("each list has an end") {
            assert!(image.start <= address && address + width <= relocations, "{address:#x}");
        }
    }
    choices.reach("two lists", lists == 2);
    choices.reach("three lists", lists == 3);
}

/// A memfd that holds `bytes`, and a path to it that works for as long as it is open.
fn memfd(bytes: &[u8]) -> (File, PathBuf) {
    let flags = rustix::fs::MemfdFlags::CLOEXEC;
    let file = File::from(rustix::fs::memfd_create("kernel", flags).unwrap());
    file.write_all_at(bytes, 0).unwrap();
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    (file, path.into())
}

/// Fills in `fields` of `file`. Each is an offset, a width and its usual values.
fn fields(choices: &mut Choices, file: &mut [u8], fields: &[(usize, usize, &[u64])]) {
    for &(at, len, usual) in fields {
        file[at..][..len].copy_from_slice(&choices.mostly(usual).to_le_bytes()[..len]);
    }
}

fn bzimage(choices: &mut Choices) -> Vec<u8> {
    let mut file = vec![0; 0x1000];
    let header: &[(_, _, &[u64])] = &[
        (0x1f1, 1, &[3, 0]),
        (0x1f4, 4, &[0x10]),
        (0x1fe, 8, &[0x5372_6448_6aeb_aa55]),
        (0x206, 2, &[0x020f]),
        (0x211, 1, &[1]),
        (0x22c, 4, &[0x7fff_ffff]),
        (0x230, 4, &[2 * MIB]),
        (0x234, 1, &[1, 0]),
        (0x238, 4, &[2047]),
        (0x258, 8, &[16 * MIB, 0]),
        (0x260, 4, &[32 * MIB, 0]),
    ];
    fields(choices, &mut file, header);
    choices.mangle(&mut file[0x1f1..0x268]);
    file
}

/// An ELF file with two `PT_LOAD` segments, a note that may be PVH's, and perhaps a Multiboot
/// header.
fn elf(choices: &mut Choices) -> Vec<u8> {
    const ADDRESSES: &[u64] = &[MIB, MIB, MIB + LEN, 0x4000, 0x8_f000, 3 * GIB - LEN];
    let (mut file, word) = (vec![0; 0x1000], choices.pick(&[8, 4]));
    let (class, header_len) = (word as u64 / 4, if word == 8 { 56 } else { 32 });
    let header: &[(_, _, &[u64])] = &[
        (0, 8, &[0x01_01_00_46_4c_45_7f | class << 32]),
        (18, 2, &[62, 3]),
        (24, word, &[MIB]),
        (24 + word, word, &[0x40]),
        (30 + 3 * word, 4, &[3 << 16 | header_len as u64]),
    ];
    fields(choices, &mut file, header);
    for (index, (kind, offset, len)) in
        [(1, 0, LEN), (1, 0x400, 16), (4, 0x200, 20)].into_iter().enumerate()
    {
        let program: &[(_, _, &[u64])] = &[
            (0, 4, &[kind]),
            (word, word, &[offset]),
            (2 * word, word, &[MIB]),
            (3 * word, word, ADDRESSES),
            (4 * word, word, &[len]),
            (5 * word, word, &[len, MIB]),
        ];
        fields(choices, &mut file[0x40 + index * header_len..], program);
    }
    let note: &[(_, _, &[u64])] = &[(0, 8, &[4 << 32 | 4]), (8, 4, &[18, 6]), (16, 4, ADDRESSES)];
    fields(choices, &mut file[0x200..], note);
    file[0x20c..][..4].copy_from_slice(b"Xen\0");

    let flags: u32 = choices.pick(&[0, 3, 1 << 16, 4]);
    let magic: u32 = 0x1bad_b002;
    file[0x300..][..12].copy_from_slice([magic, flags, (magic + flags).wrapping_neg()].as_bytes());
    let addresses: &[(_, _, &[u64])] = &[
        (0, 4, &[MIB + 0x300]),
        (4, 4, &[MIB]),
        (8, 4, &[0, MIB + LEN]),
        (12, 4, &[0]),
        (16, 4, &[MIB]),
    ];
    fields(choices, &mut file[0x30c..], addresses);
    if choices.once_in(4) {
        choices.mangle(&mut file[..0x100]);
    }
    file
}

#[test]
fn no_header_makes_the_builder_panic_or_misplace_a_segment() {
    hardtack_harness::check(harness, 1000, &["a bzImage", "PVH", "Multiboot"]);
}

#[test]
fn no_payload_makes_the_builder_panic_or_the_stub_write_outside_the_kernel() {
    hardtack_harness::check(payloads, 5000, &["two lists", "three lists"]);
}
