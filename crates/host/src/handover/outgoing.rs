//! The old host's last steps.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use hardtack_boot::chainload;
use hardtack_cpu::{Clock, Platform};
use hardtack_manifest::handover::{self, Clocks, Roster};
use hardtack_manifest::limit;
use hardtack_manifest::seal::Seal;
use hardtack_mmu::{Access, Arena, Domain, Extent, OutOfMemory};
use hardtack_platform::internal::{APIC_HZ, feed_watchdog, stop_watchdog};
use hardtack_platform::{Cpu, Machine, say};
use hardtack_storage::update::{SPARE_RUNS, Staged};
use hardtack_types::snapshot::Archive;
use hardtack_types::{GIB, KIB, MIB, to_usize};
use hardtack_vmm::{Fate, Guest};

use crate::address_space::AddressSpaceBuilder;
use crate::guest::BuiltGuest;
use crate::services::{Handover, SavedNetwork};

const STACK: u64 = 64 * KIB;
/// Spare RAM is mapped in pages of this size, and each run leaves one for page tables.
const GRANULE: u64 = 2 * MIB;
/// An image's header has 32 bits for its length.
const LONGEST_IMAGE: u64 = 4 * GIB;

/// The free RAM that the services can stage an image in.
pub(crate) struct Spare {
    runs: heapless::Vec<Range<u64>, SPARE_RUNS>,
    record_len: u64,
}

impl Spare {
    /// Maps the ends of the largest free runs, once the host has allocated all but its last page tables.
    pub fn map(
        machine: &Machine,
        io: &mut AddressSpaceBuilder,
        guests: usize,
    ) -> Result<Self, OutOfMemory> {
        let (mut runs, record_len) =
            (heapless::Vec::<Range<u64>, SPARE_RUNS>::new(), handover::room(guests));
        let len = |run: &Range<u64>| run.end.saturating_sub(run.start);
        for free in machine.pool.ranges() {
            let (start, end) = (free.start.saturating_add(GRANULE), free.end & !(GRANULE - 1));
            let lowest = end.saturating_sub(LONGEST_IMAGE).saturating_sub(record_len);
            let run = start.max(lowest).next_multiple_of(GRANULE)..end;
            if len(&run) > record_len
                && let Err(run) = runs.push(run)
                && let Some(least) = runs.iter_mut().min_by_key(|it| len(it))
                && len(least) < len(&run)
            {
                *least = run;
            }
        }
        runs.iter().try_for_each(|run| io.map(Extent::covering(run.clone()), Access::Data))?;
        Ok(Self { runs, record_len })
    }

    /// Takes them from the pool, in rising order.
    pub fn claim(mut self, machine: &Machine, handover: &Handover) {
        let staging = &mut *handover.staging.lock();
        staging.record_len = to_usize(self.record_len);
        while let Some(lowest) =
            (0..self.runs.len()).min_by_key(|&at| self.runs.get(at).map(|it| it.start))
        {
            let frames = machine.pool.take_exactly(self.runs.swap_remove(lowest));
            staging.runs.extend(frames.map(|frames| frames.into_bytes()));
        }
    }
}

/// What is saved. Only the boot map has it.
struct Estate {
    guests: heapless::Vec<&'static Guest, { limit::GUESTS }>,
    network: SavedNetwork,
    roster: Option<&'static Roster>,
    clock: Clock,
    date: Duration,
}

/// The boot CPU's last job. It is that CPU's as an INIT would send it to the firmware.
pub(crate) struct Successor {
    handover: &'static Handover,
    /// In the boot map.
    domain: Domain,
    estate: &'static Estate,
}

impl Successor {
    /// `date` is when the host's clock began.
    pub fn new(
        machine: &Machine,
        handover: &'static Handover,
        guests: &[BuiltGuest],
        network: SavedNetwork,
        date: Duration,
    ) -> Result<Self, OutOfMemory> {
        let domain =
            Domain::new(&machine.pool, &mut machine.firmware.boot_map.borrow_mut(), STACK)?;
        let (guests, roster) =
            (guests.iter().map(|it| it.guest).collect(), Roster::ending(machine.payload));
        let estate = Estate { guests, network, roster, clock: machine.clock(), date };
        Ok(Self { handover, domain, estate: Arena::new(&machine.pool).place(estate)? })
    }

    /// Sleeps until a handover is due, and carries it out.
    pub fn run(mut self, mut cpu: Cpu) -> ! {
        cpu.reclaim_apic();
        while !self.handover.is_due() {
            cpu.sleep();
        }
        self.domain.run(|| {
            let Staged { image, record, .. } = self.handover.staging.lock().outcome.take()?.ok()?;
            let seal = Seal::ending(image.bytes())?;
            say(format_args!("update: entering {seal}"));
            let record = self.estate.write(record, self.handover.kept.load(Relaxed))?;
            if seal.watchdog == 0 {
                stop_watchdog()
            } else {
                feed_watchdog()
            }
            chainload::enter(&image, true, Some(record))
        });
        hardtack_platform::fatal(format_args!("the handover has failed"))
    }
}

impl Estate {
    fn write<'a>(&self, room: &'a mut [u8], kept: u64) -> Option<&'a [u8]> {
        let Self { network, clock, date, .. } = self;
        let clocks = Clocks {
            tsc_hz: clock.hz(),
            origin: clock.origin(),
            apic_hz: APIC_HZ.load(Relaxed),
            date: *date,
        };
        let guests = &mut |archive: &mut Archive| {
            let all = (0..u8::MAX).zip(&self.guests).filter(|(index, _)| kept >> index & 1 != 0);
            all.for_each(|(index, guest)| _ = self.save_guest(index, guest, archive));
        };
        handover::write(
            room,
            clocks,
            [&mut |it| network.save_uplinks(it), &mut |it| network.visit_time(it), guests],
        )
    }

    fn save_guest(&self, index: u8, guest: &Guest, archive: &mut Archive) -> Option<()> {
        let (fingerprint, is_paused) =
            (self.roster?.get(index.into())?, guest.fate()? == Fate::Paused);
        let ram =
            &mut guest.memory().regions().iter().filter(|_| is_paused).map(|it| it.extent.range());
        let overlays = &mut guest.overlays().iter().filter(|_| is_paused).map(|it| it.range());
        let flows = &mut |archive: &mut Archive| self.network.visit_guest(index, archive);
        handover::save_guest(
            archive,
            *fingerprint,
            [ram, overlays],
            [&mut |it| guest.save(it), flows],
        );
        Some(())
    }
}
