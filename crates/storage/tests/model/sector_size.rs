//! Images made for one sector size, on disks of each.

use hardtack_storage::IO_CHUNK;
use hardtack_storage::fill::{Image, prepare};

use crate::rig::{DISK, Rig, SIZE};

const LEN: usize = 3 * IO_CHUNK;
const BOOTABLE: (usize, &[u8]) = (510, &[0x55, 0xaa]);
const PROTECTIVE: (usize, &[u8]) = (446, &[0, 0, 2, 0, 0xee, 0, 0, 0, 1, 0, 0, 0, 0xff, 1]);
const EXT: &[u8] = &[0x53, 0xef];

/// Whether an image with these bytes is taken on sectors of 512, and of 4096.
fn fills(fields: &[(usize, &[u8])]) -> [bool; 2] {
    let mut bytes = vec![0; LEN];
    fields.iter().for_each(|&(at, field)| bytes[at..][..field.len()].copy_from_slice(field));
    let unpack = |index, into: &mut [u8; IO_CHUNK]| {
        into.copy_from_slice(bytes.chunks(IO_CHUNK).nth(usize::try_from(index).unwrap()).unwrap());
        Ok(true)
    };
    let image = Image { len: LEN as u64, kernel: 0, unpack: &unpack, announce: &|| () };
    [512, 4096].map(|sector| {
        let ((mut rig, []), mut disk) = (Rig::new(vec![0; SIZE], usize::MAX), DISK);
        (rig.state().sector, disk.shape.sector) = (sector as usize, sector);
        let clock = &|| hardtack_types::Instant::ZERO;
        let blocking = &mut rig.scheduler.blocking(disk, clock);
        let outcome = prepare(blocking, 0..SIZE as u64, Some(&image), &mut [0; IO_CHUNK]);
        let now = rig.state().after_cut(|_| true);
        match outcome {
            Ok(_) => assert!(now.starts_with(&bytes)),
            Err(why) => assert!(why.contains("sectors") && now == [0; SIZE], "{why}"),
        }
        outcome.is_ok()
    })
}

fn mbr(first: u32, sectors: u32) -> Vec<u8> {
    [[0x80, 0, 0, 0], [0x83, 0, 0, 0], first.to_le_bytes(), sectors.to_le_bytes()].concat()
}

#[test]
fn a_gpt_suits_the_size_that_puts_its_header_in_sector_1() {
    let [small, large] = [512, 4096].map(|at| (at, &b"EFI PART"[..]));
    assert_eq!(fills(&[BOOTABLE, PROTECTIVE, small]), [true, false]);
    assert_eq!(fills(&[BOOTABLE, PROTECTIVE, large]), [false, true]);
    assert_eq!(fills(&[BOOTABLE, PROTECTIVE, small, large]), [true, true]);
    assert_eq!(fills(&[large]), [true, true], "without an MBR it is only data");
}

#[test]
fn an_mbr_suits_the_size_that_leads_to_its_partitions() {
    let (whole, part) = (&mbr(8, 376)[..], &mbr(8, 40)[..]);
    assert_eq!(fills(&[BOOTABLE, (446, whole)]), [true, false]);
    assert_eq!(fills(&[BOOTABLE, (446, part), (8 * 512 + 1080, EXT)]), [true, false]);
    assert_eq!(fills(&[BOOTABLE, (446, part), (8 * 4096 + 1080, EXT)]), [false, true]);
    assert_eq!(fills(&[BOOTABLE, (462, part), (8 * 4096, b"LUKS")]), [false, true]);
    assert_eq!(fills(&[BOOTABLE, (446, part)]), [true, true], "it cannot be told");
    assert_eq!(fills(&[BOOTABLE, (446, &mbr(2, 4))]), [true, false]);
    assert_eq!(fills(&[BOOTABLE, (446, &mbr(u32::MAX, u32::MAX))]), [true, false]);
    assert_eq!(fills(&[BOOTABLE]), [true, true], "a boot sector with no partitions");
}

#[test]
fn a_file_system_suits_sectors_up_to_the_size_of_its_blocks() {
    for (shift, fits) in [(9_u8, false), (10, false), (11, false), (12, true)] {
        let size = 1_u16 << shift;
        let fat = [&b"\xeb\x3c\x90mkfs.fat"[..], &size.to_le_bytes(), &[4, 1, 0, 2]].concat();
        let ntfs = [&b"\xeb\x52\x90NTFS    "[..], &size.to_le_bytes()].concat();
        for fields in [
            &[(1080, EXT), (1048, &[shift.saturating_sub(10)])][..],
            &[(0, &fat), BOOTABLE, (446, &mbr(1, 300))],
            &[(0, &ntfs), BOOTABLE],
            &[(3, b"EXFAT   "), (108, &[shift]), BOOTABLE],
            &[(0, b"XFSB"), (102, &size.to_be_bytes())],
            &[(1024, &[0xe2, 0xe1, 0xf5, 0xe0]), (1036, &[shift])],
        ] {
            assert_eq!(fills(fields), [true, fits], "{fields:?}");
        }
    }
    assert_eq!(fills(&[(0x8001, b"CD001")]), [true, false]);
    assert_eq!(fills(&[(0x8001, b"BEA01"), (0x8801, b"NSR03")]), [true, false]);
    assert_eq!(fills(&[(0, b"hsqs")]), [true, true]);
}
