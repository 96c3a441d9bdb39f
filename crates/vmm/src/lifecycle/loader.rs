//! Clearing a guest's RAM and unpacking its boot data, on all of its vCPUs' CPUs at once.
//!
//! Each takes the next piece of RAM, clears it, and unpacks what belongs there. The builder has laid
//! out the kernel, the initrd and every table, so no boot protocol is known here.

use core::ops::Range;

use hardtack_cpu::Platform;
use hardtack_manifest::layout::{RAM_GRANULE, bios};
use hardtack_manifest::{CHUNK, Content, Section, Segment};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_sync::Lock;
use hardtack_types::{GuestPhysAddr, GuestRam, Instant, to_usize};

use crate::machine::pc::Machine;
use crate::scheduler::Poll;

/// Small enough to stay in the cache from being cleared to being filled, and to share a CPU.
const PIECE: u64 = RAM_GRANULE / 4;

/// What a step of the BSP's has come to.
pub(crate) enum Step {
    /// The other vCPUs can help from now on, and are to be woken.
    Begun,
    Busy,
    /// The last pieces are with other vCPUs, which wake the BSP when they are done.
    Waiting,
    /// The next step starts over.
    Loaded,
    /// The payload has changed since it was verified, or has a segment outside RAM.
    Damaged,
}

#[derive(Default)]
struct Progress {
    /// The next piece that no vCPU has taken.
    region: usize,
    offset: u64,
    /// The pieces that are taken and not done.
    in_flight: u8,
    is_damaged: bool,
}

pub(crate) struct Loader {
    /// Only the BSP sets and clears this, so no vCPU touches RAM while a device still may.
    progress: Lock<Option<Progress>>,
    /// For each vCPU, room for a chunk.
    scratch: &'static [Lock<&'static mut [u8; CHUNK]>],
}

impl Loader {
    pub fn new(arena: &mut Arena, vcpus: usize) -> Result<Self, OutOfMemory> {
        let scratch = arena.slice(vcpus, |arena, _| arena.zeroed().map(Lock::new))?;
        Ok(Self { progress: Lock::new(None), scratch })
    }

    /// A step for the BSP, once nothing else can write to the guest's RAM.
    pub fn lead(&self, machine: &Machine, payload: &[u8]) -> Step {
        if self.load_next(machine, payload, 0) {
            return Step::Busy;
        }
        let mut progress = self.progress.lock();
        let step = match *progress {
            None => {
                let is_in_ram = |segment| is_in_ram(machine, payload, segment) == Some(true);
                let is_damaged = !machine.config.segments.iter().all(is_in_ram);
                *progress = Some(Progress { is_damaged, ..Progress::default() });
                return Step::Begun;
            }
            Some(Progress { in_flight: 1.., .. }) => return Step::Waiting,
            Some(Progress { is_damaged: true, .. }) => Step::Damaged,
            Some(_) => Step::Loaded,
        };
        *progress = None;
        step
    }

    /// A step for another vCPU.
    pub fn help(
        &self,
        machine: &Machine,
        platform: &impl Platform,
        payload: &[u8],
        index: u8,
    ) -> Poll {
        if self.load_next(machine, payload, index) {
            return Poll::Again;
        }
        let is_done = self.progress.lock().as_ref().is_some_and(|it| it.in_flight == 0);
        if let Some(bsp) = machine.interrupts.vcpus.first().filter(|_| is_done) {
            bsp.waker.wake(platform);
        }
        Poll::Sleep(Instant::NEVER)
    }

    /// Has vCPU `index` load a piece, and returns whether there was one.
    #[inline(never)]
    fn load_next(&self, machine: &Machine, payload: &[u8], index: u8) -> bool {
        let piece = self.progress.lock().as_mut().and_then(|progress| progress.take(machine));
        let Some(piece) = piece else { return false };
        let scratch = self.scratch.get(usize::from(index));
        let loaded = scratch.and_then(|scratch| load(machine, payload, piece, &mut scratch.lock()));
        if let Some(progress) = &mut *self.progress.lock() {
            progress.in_flight = progress.in_flight.saturating_sub(1);
            progress.is_damaged |= loaded.is_none();
        }
        true
    }
}

impl Progress {
    fn take(&mut self, machine: &Machine) -> Option<Range<u64>> {
        let region = machine.memory.regions().get(self.region).filter(|_| !self.is_damaged)?;
        let start = region.at.0.saturating_add(self.offset);
        self.offset = self.offset.saturating_add(PIECE);
        if self.offset >= region.extent.bytes() {
            (self.region, self.offset) = (self.region.saturating_add(1), 0);
        }
        self.in_flight = self.in_flight.saturating_add(1);
        Some(start..start.saturating_add(PIECE))
    }
}

fn open<'a>(payload: &'a [u8], segment: &Segment) -> Option<Section<'a>> {
    Section::open(payload.get(segment.section.range())?).ok()
}

fn is_in_ram(machine: &Machine, payload: &[u8], segment: &Segment) -> Option<bool> {
    let end = segment.at.checked_add(open(payload, segment)?.len())?;
    let holds = |ram: &Range<u64>| ram.start <= segment.at.0 && end.0 <= ram.end;
    Some(machine.config.memory_ranges().iter().any(holds))
}

/// Gives a `piece` of RAM its contents. A chunk that lies across two pieces is unpacked for each.
fn load(
    machine: &Machine,
    payload: &[u8],
    piece: Range<u64>,
    scratch: &mut [u8; CHUNK],
) -> Option<()> {
    let Machine { config, memory, .. } = machine;
    memory.clear(GuestPhysAddr(piece.start), PIECE).ok()?;
    for (at, word) in bios::DATA_AREA.iter().filter(|(at, _)| piece.contains(&at.0)) {
        memory.write(*at, &word.to_le_bytes()).ok()?;
    }
    for segment in &config.segments {
        let section = open(payload, segment)?;
        let mut offset = piece.start.saturating_sub(segment.at.0);
        let end = piece.end.saturating_sub(segment.at.0).min(section.len());
        while offset < end {
            let (chunk, within) = ((to_usize(offset) / CHUNK) as u64, to_usize(offset) % CHUNK);
            let next = section.span(chunk).end.min(end);
            if section.read_chunk(chunk, scratch).ok()? == Content::Present {
                let bytes = scratch.get(within..)?.get(..to_usize(next.checked_sub(offset)?))?;
                memory.write(segment.at.checked_add(offset)?, bytes).ok()?;
            }
            offset = next;
        }
    }
    Some(())
}
