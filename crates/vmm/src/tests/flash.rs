//! A UEFI guest's ROM and flash.

use std::io::Cursor;

use hardtack_manifest::layout::rom;
use hardtack_manifest::write::Writer;
use hardtack_manifest::{Disk, DiskRole, Entry, Segment, Target};
use hardtack_mmu::{FramePool, GuestMemory, PageSize};
use hardtack_types::{GuestPhysAddr, GuestRam, Width};
use hardtack_vdev::disk::remote::Op;

use super::drive::BlockServiceEnd;
use super::fake::FakeFormat;
use super::rig::{CODE, Rig, SECOND};
use crate::Parts;

const CODE_ROM: u64 = rom::RANGE.end - 0x1000;
const FLASH: u64 = CODE_ROM - 0x1000;

/// Gives the guest tables, a flash and code, of a page of sevens each.
pub fn add_uefi(parts: &mut Parts) {
    let mut file = Cursor::new(vec![]);
    let section = Writer::new(&mut file, Cursor::new(vec![]), 0).unwrap().section_of(&[7; 0x1000]);
    let section = section.unwrap();
    let segment = |at| Segment { at: GuestPhysAddr(at), section };
    parts.payload = file.into_inner().leak();
    parts.config.segments.extend([rom::RANGE.start, FLASH, CODE_ROM].map(segment));
    parts.config.entry.eip = Entry::RESET_VECTOR;
    let (pool, ranges) = (FramePool::over(vec![0; 12 << 20].leak()), parts.config.memory_ranges());
    parts.memory = GuestMemory::new::<FakeFormat>(&pool, &ranges, PageSize::Large).unwrap();
}

fn with_partition() -> (Rig, BlockServiceEnd) {
    let mut service = None;
    let rig = Rig::boot(|parts, arena| {
        add_uefi(parts);
        parts.config.disks.extend([Disk {
            target: Target::new(false, "variables"),
            kernel: DiskRole::Variables as u64,
            section: parts.config.segments[1].section,
            len: 0x1000,
            read_only: false,
            overlay: 0,
            keep_changes: false,
        }]);
        service = Some(BlockServiceEnd::connect(parts, arena));
    });
    (rig, service.unwrap())
}

/// Writes each byte, and returns whether the last write has retired.
fn write(rig: &mut Rig, at: u64, bytes: &[u8]) -> bool {
    bytes.iter().for_each(|&byte| rig.store(at, Width::Byte, byte.into()));
    rig.vcpu().state.rip != CODE
}

fn word(rig: &Rig, at: u64) -> u16 {
    rig.guest.memory().load_u16(GuestPhysAddr(at)).unwrap()
}

fn reboot(rig: &mut Rig) {
    rig.port_out(0xcf9, Width::Byte, 6);
    rig.wait(SECOND);
    rig.wait(SECOND);
    assert!(rig.log().ends_with("web restarted\n"));
}

#[test]
fn the_flash_outlasts_a_restart_and_the_rest_is_read_only() {
    let mut rig = Rig::boot(|parts, _| add_uefi(parts));
    assert!([FLASH, CODE_ROM].iter().all(|&at| write(&mut rig, at, &[0x10, 2, 0xff])));
    assert_eq!([word(&rig, FLASH), word(&rig, CODE_ROM)], [0x0702, 0x0707]);
    reboot(&mut rig);
    assert_eq!(word(&rig, FLASH), 0x0702);
}

#[test]
fn the_write_that_ends_a_change_retires_only_when_the_drive_has_flushed() {
    let (mut rig, mut service) = with_partition();
    assert!(write(&mut rig, FLASH, &[0xff]) && write(&mut rig, FLASH, &[0x10, 2]));
    for op in [Op::Write, Op::Write, Op::Flush] {
        assert!(!write(&mut rig, FLASH, &[0xff]));
        assert_eq!(service.complete(&mut rig, true), op);
    }
    assert!(write(&mut rig, FLASH, &[0xff]));
}

#[test]
fn a_save_goes_on_through_a_restart_and_its_failure_is_logged() {
    let (mut rig, mut service) = with_partition();
    assert!(!write(&mut rig, FLASH, &[0x10, 2, 0xff]));
    reboot(&mut rig);
    service.complete(&mut rig, false);
    assert_eq!(rig.log(), "web: its UEFI variables could not be saved: check the disk\n");
    assert!(write(&mut rig, FLASH, &[0xff]) && word(&rig, FLASH) == 0x0702);
}
