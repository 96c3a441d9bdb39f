//! Clearing a guest's RAM and unpacking its boot data, in steps short enough to share a CPU.
//!
//! The builder has laid out the kernel, the initrd and every table, so no boot protocol is known
//! here.

use hardtack_manifest::layout::{RAM_GRANULE, bios};
use hardtack_manifest::{CHUNK, Content, Section, Segment};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::{GuestRam, to_usize};

use crate::machine::pc::Machine;

#[derive(Clone, Copy)]
enum Next {
    Clear { region: usize, offset: u64 },
    Unpack { segment: usize, chunk: u64 },
}

const START: Next = Next::Clear { region: 0, offset: 0 };

pub(crate) struct Loader {
    next: Next,
    scratch: &'static mut [u8; CHUNK],
}

impl Loader {
    pub fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self { next: START, scratch: arena.zeroed()? })
    }

    /// Returns whether the guest is loaded, after which the next step starts over. It fails only
    /// if the payload has changed since it was verified.
    pub fn step(&mut self, machine: &Machine, payload: &[u8]) -> Result<bool, ()> {
        self.next = match self.next {
            Next::Clear { region, offset } => match machine.memory.regions().get(region) {
                None => {
                    for (at, word) in bios::DATA_AREA {
                        machine.memory.write(at, &word.to_le_bytes()).map_err(drop)?;
                    }
                    Next::Unpack { segment: 0, chunk: 0 }
                }
                Some(found) if offset >= found.extent.bytes() => {
                    Next::Clear { region: region.saturating_add(1), offset: 0 }
                }
                Some(found) => {
                    let at = found.at.checked_add(offset).ok_or(())?;
                    machine.memory.clear(at, RAM_GRANULE).map_err(drop)?;
                    Next::Clear { region, offset: offset.saturating_add(RAM_GRANULE) }
                }
            },
            Next::Unpack { segment, chunk } => match machine.config.segments.get(segment) {
                None => {
                    self.next = START;
                    return Ok(true);
                }
                Some(found) if self.unpack(machine, payload, found, chunk).ok_or(())? => {
                    Next::Unpack { segment, chunk: chunk.saturating_add(1) }
                }
                Some(_) => Next::Unpack { segment: segment.saturating_add(1), chunk: 0 },
            },
        };
        Ok(false)
    }

    /// Unpacks one chunk, and returns whether the segment has more.
    fn unpack(
        &mut self,
        machine: &Machine,
        payload: &[u8],
        segment: &Segment,
        chunk: u64,
    ) -> Option<bool> {
        let section = Section::open(payload.get(segment.section.range())?).ok()?;
        let span = section.span(chunk);
        if section.read_chunk(chunk, self.scratch).ok()? == Content::Present {
            let bytes = self.scratch.get(..to_usize(span.end.checked_sub(span.start)?))?;
            machine.memory.write(segment.at.checked_add(span.start)?, bytes).ok()?;
        }
        Some(span.end < section.len())
    }
}
