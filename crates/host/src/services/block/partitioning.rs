//! Creating the partitions that have a `size` and are missing.

use core::ops::Range;

use hardtack_manifest::trailer::NewPartition;
use hardtack_platform::internal::say_as;
use hardtack_platform::pci::Function;
use hardtack_platform::{gather_entropy, say};
use hardtack_storage::gpt::Partition;
use hardtack_storage::layout::{self, Scratch, Size, Survey};
use hardtack_storage::{Disk, Found, Why};
use hardtack_types::Severity::{self, Notice, Warning};
use hardtack_types::{Instant, MIB};

use super::drives::{Drives, WantedDisk};

/// Disks beyond this many are never chosen.
const CANDIDATES: usize = 64;
const REMEDY: &str = "to give it to Hardtack, zero all of it, as `blkdiscard -z` does";

/// A disk that no guest has whole.
struct Candidate {
    drive: usize,
    disk: Disk,
    survey: Option<Survey>,
}

pub struct Partitioner<'a> {
    pub drives: &'a mut Drives,
    pub wanted: &'a mut [WantedDisk],
    pub partitions: &'a [NewPartition],
    pub clock: &'a dyn Fn() -> Instant,
    pub scratch: &'a mut Scratch,
}

impl Partitioner<'_> {
    /// Creates what is missing, unless it may only be out of sight: on a controller that has failed, as
    /// `sees_all` denies, or on a disk that cannot be read. A controller that `is_passed` is left alone.
    pub fn run(mut self, sees_all: bool, is_passed: &dyn Fn(Function) -> bool) {
        let mut disks = heapless::Vec::<_, CANDIDATES>::new();
        for (drive, it) in self.drives.iter().enumerate().filter(|(_, it)| !is_passed(it.function))
        {
            let all = it.scheduler.facts.disks.iter().map(|&(disk, _)| Candidate {
                drive,
                disk,
                survey: None,
            });
            let free = all.filter(|it| !self.is_whole_for_a_guest(it));
            disks.extend(free.take(CANDIDATES.saturating_sub(disks.len())));
        }
        for disk in &disks {
            match self.on(disk, layout::repair) {
                Ok(false) => {}
                Ok(true) => {
                    self.say(disk, Notice, format_args!("its GPT has been brought up to date"))
                }
                Err(why) => {
                    self.say(disk, Warning, format_args!("its GPT cannot be repaired: {why}"))
                }
            }
        }
        // The rest is what the others leave.
        let in_order = [false, true].into_iter().flat_map(|takes_rest| {
            self.partitions.iter().filter(move |partition| partition.takes_rest == takes_rest)
        });
        let mut is_surveyed = None;
        for partition in in_order {
            if self.wanted_at(partition.place).is_some_and(|wanted| wanted.claim.is_missing()) {
                let is_safe =
                    *is_surveyed.get_or_insert_with(|| sees_all && self.survey(&mut disks));
                let unsure = "it may be on a disk that cannot be read, and so is not created";
                let created =
                    if is_safe { self.create(partition, &mut disks) } else { Err(unsure) };
                created.unwrap_or_else(|why| self.refuse(partition, why));
            }
        }
        for partition in self.partitions {
            if self.disk_of(partition.place).is_some_and(|own| self.is_ruled_out(partition, own)) {
                self.refuse(
                    partition,
                    "it is on one disk with a partition that it must be apart from",
                );
            }
        }
    }

    /// Returns whether every disk could be read.
    fn survey(&mut self, disks: &mut [Candidate]) -> bool {
        for disk in &mut *disks {
            match self.on(disk, layout::survey).inspect(|&survey| disk.survey = Some(survey)) {
                Ok(Survey::Foreign(what)) => {
                    self.say(disk, Warning, format_args!("not written, as {what}: {REMEDY}"))
                }
                Ok(_) => {}
                Err(why) => self.say(disk, Warning, format_args!("{why}")),
            }
        }
        disks.iter().all(|disk| disk.survey.is_some())
    }

    fn create(&mut self, partition: &NewPartition, disks: &mut [Candidate]) -> Result<(), Why> {
        const NO_ROOM: Why =
            "it is missing, and no disk that is blank or Hardtack's own has room for it";
        const NO_OTHER: Why =
            "it is missing, and must be apart from every disk that has room for it";
        let wanted = self.wanted_at(partition.place).ok_or(NO_ROOM)?;
        let (target, least) = (wanted.claim.target(), partition.size.get().max(wanted.least));
        let size = if partition.takes_rest { Size::Rest(least) } else { Size::Exactly(least) };
        let surveyed =
            || disks.iter().enumerate().filter_map(|(index, it)| Some((index, it, it.survey?)));
        let allowed = surveyed()
            .filter(|(_, it, _)| !self.is_ruled_out(partition, (it.drive, it.disk.number)));
        let chosen = size.choose(allowed.map(|(index, _, survey)| (index, survey)));
        let any = size.choose(surveyed().map(|(index, _, survey)| (index, survey)));
        let disk = chosen
            .and_then(|index| disks.get_mut(index))
            .ok_or(any.map_or(NO_ROOM, |_| NO_OTHER))?;

        let random = *gather_entropy().as_chunks().0.first_chunk().ok_or(NO_ROOM)?;
        let announce = || say(format_args!("zeroing the free space for {target}"));
        let created = self.on(disk, |disk, scratch| {
            layout::create(disk, target.name(), size, random, &announce, scratch)
        });
        disk.survey = created.as_ref().ok().and_then(|_| self.on(disk, layout::survey).ok());
        let bytes @ Range { start, end } = &created?;
        self.say(
            disk,
            Notice,
            format_args!("created {target}, {} MiB", end.saturating_sub(*start) / MIB),
        );

        let label = target.name().try_into().unwrap_or_default();
        let found = Partition { label, uuid: Default::default(), bytes: Some(bytes.clone()) };
        for WantedDisk { claim, .. } in &mut *self.wanted {
            claim.see_partition(disk.drive, disk.disk, &found, false);
        }
        Ok(())
    }

    /// Whether `disk` has a partition that this one must be apart from, whichever of the two says so.
    fn is_ruled_out(&self, partition: &NewPartition, disk: (usize, u32)) -> bool {
        let namers = self.partitions.iter().filter(|other| other.apart_from == partition.place);
        let mut others = namers.map(|other| other.place).chain([partition.apart_from]);
        others.any(|other| other != partition.place && self.disk_of(other) == Some(disk))
    }

    fn is_whole_for_a_guest(&self, it: &Candidate) -> bool {
        let Some(drive) = self.drives.get(it.drive) else { return true };
        let serials =
            drive.scheduler.facts.disks.iter().filter(|(disk, _)| disk.number == it.disk.number);
        let mut serials = serials
            .map(|(_, serial)| drive.scheduler.long_serial(it.disk.number).unwrap_or(serial));
        let targets = self.wanted.iter().map(|wanted| wanted.claim.target());
        serials.any(|serial| {
            targets.clone().any(|target| target.is_whole() && target.name() == serial)
        })
    }

    fn wanted_at(&self, place: [u8; 2]) -> Option<&WantedDisk> {
        self.wanted.iter().find(|it| [it.guest, it.index] == place.map(usize::from))
    }

    fn disk_of(&self, place: [u8; 2]) -> Option<(usize, u32)> {
        let Found { drive, disk, .. } = self.wanted_at(place)?.claim.found().ok()?;
        Some((drive, disk.number))
    }

    fn refuse(&mut self, partition: &NewPartition, why: Why) {
        let is_it = |it: &&mut WantedDisk| [it.guest, it.index] == partition.place.map(usize::from);
        self.wanted.iter_mut().filter(is_it).for_each(|wanted| wanted.claim.refuse(why));
    }

    fn on<T>(
        &mut self,
        it: &Candidate,
        work: impl FnOnce(&mut hardtack_storage::BlockingDisk, &mut Scratch) -> Result<T, Why>,
    ) -> Result<T, Why> {
        let drive = self.drives.get_mut(it.drive).ok_or("the machine has none such")?;
        work(&mut drive.scheduler.blocking(it.disk, self.clock), self.scratch)
    }

    fn say(&self, it: &Candidate, severity: Severity, text: core::fmt::Arguments) {
        self.drives
            .get(it.drive)
            .inspect(|drive| say_as(severity, format_args!("{}: {text}", drive.name)));
    }
}
