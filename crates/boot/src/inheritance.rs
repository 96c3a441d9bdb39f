//! What the last host has left after a handover. Internal to Hardtack's crates.

use core::sync::atomic::Ordering;

use hardtack_cpu::Clock;
use hardtack_manifest::handover::Record;
use hardtack_mmu::FramePool;
use hardtack_platform::internal::{APIC_HZ, PhysMemory};
use hardtack_sync::Lock;

/// A record, and the RAM of its guests.
pub struct Inheritance {
    /// The record.
    pub record: Record<'static>,
    /// What that names, as far as it was free RAM. The boot map has it.
    pub ram: FramePool,
}

/// Present from the boot after a handover until the guests have been built.
pub static INHERITANCE: Lock<Option<Inheritance>> = Lock::new(None);

/// Reads the record `at` that address, and takes its bytes out of `pool`, of which nothing is allocated yet.
pub(crate) fn find(at: u64, memory: &impl PhysMemory, pool: &FramePool) -> Option<Record<'static>> {
    Record::read(|len| memory(at, len).inspect(|_| pool.reserve(at..at.saturating_add(len as u64))))
}

/// The last host's clock, which guests' clocks are made from. Nothing is measured again.
pub(crate) fn clock(Record { clocks, .. }: Record) -> (Clock, &'static str) {
    APIC_HZ.store(clocks.apic_hz, Ordering::Relaxed);
    (Clock::new(clocks.tsc_hz, clocks.origin), "the last image")
}

/// Moves the guests' RAM out of `pool`, once that has nothing left in it that is in use. Returns its ranges.
pub(crate) fn set_aside(
    record: Record<'static>,
    pool: &FramePool,
) -> impl Iterator<Item = core::ops::Range<u64>> + use<> {
    let ram = FramePool::default();
    let runs = record.guests().flat_map(|guest| guest.ram().chain(guest.overlays()));
    runs.filter_map(|run| pool.take_exactly(run)).for_each(|frames| ram.give(frames));
    INHERITANCE.lock().insert(Inheritance { record, ram }).ram.ranges()
}
