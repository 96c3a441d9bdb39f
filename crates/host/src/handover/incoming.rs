//! Taking over the guests that the last host has paused.

use core::time::Duration;

use hardtack_boot::inheritance::{INHERITANCE, Inheritance};
use hardtack_manifest::handover::{Roster, SavedGuest};
use hardtack_manifest::{Guest, limit};
use hardtack_mmu::{Frames, MAX_REGIONS};
use hardtack_platform::internal::say_as;
use hardtack_platform::{Machine, gather_entropy, say};
use hardtack_types::{Severity, snapshot};
use hardtack_vdev::disk::BakedDisk;
use hardtack_vmm::Fate;

use crate::guest::BuiltGuest;
use crate::services::SavedNetwork;

/// The bytes of RAM that paused guests have.
pub(crate) fn inherited_ram() -> u64 {
    INHERITANCE.lock().as_ref().map_or(0, |it| it.ram.free())
}

/// One guest's RAM and baked disks' memory, in order.
pub(crate) struct KeptMemory {
    pub ram: heapless::Vec<Frames, MAX_REGIONS>,
    pub overlays: heapless::Vec<Option<Frames>, { limit::DISKS }>,
}

pub(crate) struct Heir {
    inheritance: Inheritance,
    roster: Option<&'static Roster>,
}

impl Heir {
    /// Present once, if this boot follows a handover.
    pub fn take(machine: &Machine) -> Option<Self> {
        Some(Self {
            inheritance: INHERITANCE.lock().take()?,
            roster: Roster::ending(machine.payload),
        })
    }

    /// When the host's clock began.
    pub fn date(&self) -> Duration {
        self.inheritance.record.clocks.date
    }

    fn saved(&self, index: u8) -> Option<SavedGuest<'static>> {
        let fingerprint = self.roster?.get(index.into())?;
        self.inheritance.record.guests().find(|it| it.fingerprint == fingerprint)
    }

    /// The memory of guest `index`, if the record has all that its `config` needs.
    pub fn claim(&self, index: u8, config: &Guest) -> Option<KeptMemory> {
        let (saved, pool) = (self.saved(index)?, &self.inheritance.ram);
        let len = |run: core::ops::Range<u64>| run.end.saturating_sub(run.start);
        let baked = config.disks.iter().filter(|disk| disk.target.is_none());
        let is_whole = saved.ram().map(len).fold(0, u64::saturating_add)
            == config.memory_with_rom()
            && saved.ram().count() <= MAX_REGIONS
            && saved
                .overlays()
                .map(len)
                .eq(baked.map(|disk| BakedDisk::memory_needed(disk.overlay)))
            && saved.ram().chain(saved.overlays()).all(|run| pool.free_within(&run) == len(run));
        is_whole.then(|| KeptMemory {
            ram: saved.ram().filter_map(|run| pool.take_exactly(run)).collect(),
            overlays: saved.overlays().map(|run| pool.take_exactly(run)).collect(),
        })
    }

    /// Restores the `guests` that the record has, and frees the RAM that none has claimed.
    pub fn restore(
        self,
        machine: &Machine,
        configs: &[Guest],
        guests: &[BuiltGuest],
        network: SavedNetwork,
    ) {
        let Inheritance { record, ram } = &self.inheritance;
        network.restore_uplinks(record.uplinks);
        let _else_it_asks_anew = snapshot::restore(record.time, &mut |it| network.visit_time(it));
        for (index, (built, Guest { name, .. })) in (0..=u8::MAX).zip(guests.iter().zip(configs)) {
            let Some(saved) = self.saved(index) else { continue };
            match built.guest.restore(saved.machine, gather_entropy()) {
                Some(Fate::Paused)
                    if snapshot::restore(saved.flows, &mut |it| network.visit_guest(index, it)) => {
                }
                Some(Fate::Paused) => {
                    say_as(Severity::Warning, format_args!("update: {name} has lost its NAT flows"))
                }
                Some(Fate::Finished) => say(format_args!("update: {name} stays stopped")),
                None => say_as(
                    Severity::Error,
                    format_args!("update: {name} restarts, as this host cannot restore its state"),
                ),
            }
        }
        ram.ranges()
            .filter_map(|run| ram.take_exactly(run))
            .for_each(|frames| machine.pool.give(frames));
    }
}
