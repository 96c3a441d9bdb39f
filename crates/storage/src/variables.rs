//! Opening the partition that keeps a guest's UEFI variables. The guest's flash saves to it, as
//! [`store`](hardtack_vdev::flash::store) says.
//!
//! Internal to Hardtack's crates.

use core::ops::Range;

use hardtack_vdev::flash::BLOCK;
use hardtack_vdev::flash::store::{Header, slot_offset};
use zerocopy::FromBytes;

use crate::partition::{BLANK_MARGIN, Partition};
use crate::{BlockingDisk, IO_CHUNK, Why};

/// The record in the first sector. It holds the length of the flash.
const LABEL: [u8; 16] = *b"hardtack efivars";

/// Reads the newest whole slot of the partition at `bytes` into `slot`, which has a slot's length.
/// If none has been saved, that is zeros. A blank partition is labelled, and any other refused.
pub fn load(
    disk: &mut BlockingDisk,
    bytes: Range<u64>,
    slot: &mut [u8],
    buffer: &mut [u8; IO_CHUNK],
) -> Result<(), Why> {
    let (size, len) = (bytes.end.saturating_sub(bytes.start), slot.len().saturating_sub(BLOCK));
    let (end, mut partition) = (slot_offset(2, len), Partition::new(disk, bytes.start, buffer));
    if size < end {
        return Err("it is too small for UEFI variables: make it 2 MiB");
    }
    match partition.record(0, LABEL)? {
        Some(labelled) if labelled == len as u64 => {}
        Some(_) => {
            return Err(
                "it has the UEFI variables of another kind of firmware: zero it, or go back",
            );
        }
        None if partition.is_blank(0..end.max(BLANK_MARGIN).min(size))?
            && partition.is_blank(size.saturating_sub(BLANK_MARGIN)..size)? =>
        {
            partition.put_record(0, LABEL, len as u64)?;
        }
        None => return Err("it has data that is not UEFI variables: name another, or zero it"),
    }
    // This also covers a slot that is whole only in the drive's cache, after a reset of the machine.
    partition.disk.flush()?;

    let mut read = |number, slot: &mut [u8]| {
        partition.disk.read(bytes.start.saturating_add(slot_offset(number, len)), slot)?;
        let array = slot.get(BLOCK..).unwrap_or_default();
        let header = Header::read_from_prefix(slot).map_err(|_| "its slots are too short")?.0;
        Ok::<_, Why>((header.covers(array), header.generation.get()))
    };
    let slots = [read(0, slot)?, read(1, slot)?];
    match slots {
        [even @ (true, _), odd] if even > odd => read(0, slot).map(drop),
        [_, (true, _)] => Ok(()),
        // The first save goes to slot 1, and may have been cut short.
        [(_, 0), _] => {
            slot.fill(0);
            Ok(())
        }
        _ => Err("both copies of its UEFI variables are damaged: check the disk, and zero it"),
    }
}
