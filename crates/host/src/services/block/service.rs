//! Setting up the guests' block channels, and running the drives.

use core::sync::atomic::Ordering;

use hardtack_cpu::Platform;
#[cfg(feature = "updates")]
use hardtack_manifest::limit;
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_platform::internal::say_as;
use hardtack_platform::{Cpu, DISK_BELL, Machine, say};
use hardtack_storage::DriveScheduler;
use hardtack_sync::Doorbell;
use hardtack_types::Instant;
use hardtack_vmm::{BuildError, Poll, Signal};

use super::channel::HostEnd;
use super::drives::{self, Drives};
use super::grants::{grant, has_all_disks};
use super::monitor::Tenant;
use super::partitioning::Partitioner;
use super::state;
#[cfg(feature = "updates")]
use super::updates::{self, OpenSlots, Updates};
use crate::guest::BuiltGuest;
use crate::services::dma;
use crate::services::drive_stats::{DriveStats, DriveTable};
use crate::services::guest_handle::GuestHandle;
use crate::services::log::HostLog;
use crate::services::service::{Service, Setup};

pub(in crate::services) struct BlockService {
    drives: Drives,
    /// Each becomes a client of its drive once its guest has RAM.
    host_ends: &'static mut [Option<HostEnd>],
    guests: &'static [GuestHandle],
    log: &'static HostLog,
    /// Present if there are metrics. It has a row for each of `drives`.
    table: Option<&'static DriveTable>,
    #[cfg(feature = "updates")]
    updates: Option<&'static mut Updates>,
}

impl Service for BlockService {
    fn new(setup: &mut Setup) -> Result<Option<Self>, BuildError> {
        let Setup { machine, plan, cpu, guests, log, .. } = *setup;
        let wanted =
            plan.guests.iter().enumerate().flat_map(|(n, guest)| drives::wanted_by(n, guest));
        let has_state = cfg!(feature = "secrets") && plan.trailer.has_state();
        let wanted =
            wanted.chain(has_state.then_some(()).into_iter().filter_map(|()| state::wanted()));
        #[cfg(feature = "updates")]
        let wanted = updates::among(wanted, machine, plan);
        let (count, mut scratch) = (wanted.clone().count(), Arena::new(&machine.pool));
        if count == 0 {
            return Ok(None);
        }
        let wanted = scratch.collect(wanted.take(count))?;
        let (mut drives, buffer, sees_all) =
            drives::scan(machine, setup.io, cpu, wanted, &plan.trailer.pci, say_as)?;
        let clock = &|| drives::boot_time(machine);
        if cfg!(feature = "partitioning") && !plan.trailer.new_partitions.is_empty() {
            let is_passed = |function| drives::may_be_passed(function, &plan.trailer.pci);
            let (partitions, scratch) = (&plan.trailer.new_partitions, scratch.zeroed()?);
            Partitioner { drives: &mut drives, wanted, partitions, clock, scratch }
                .run(sees_all, &is_passed);
        }
        if has_state {
            setup.state = state::open(wanted, &mut drives, clock, &mut scratch)?;
        }
        #[cfg(feature = "updates")]
        let mut slots = OpenSlots::open(setup, wanted, &mut drives, buffer)?;

        #[cfg(feature = "passthrough")]
        for found in wanted.iter().filter_map(|disk| disk.claim.found().ok()) {
            drives
                .get(found.drive)
                .inspect(|drive| setup.pci.reserve(drive.function, "a guest's `disks`"));
        }

        // No partition of a guest is filled unless it can have them all.
        let checked =
            plan.guests.iter().enumerate().map(|(n, guest)| has_all_disks(n, guest, wanted));
        let can_start = scratch.collect(checked)?;
        let wanted = wanted.iter().filter(|disk| can_start.get(disk.guest) == Some(&true));
        let preloads = &mut Arena::new(&machine.pool);
        let granted =
            wanted.filter_map(|disk| grant(disk, &mut drives, plan, clock, buffer, preloads));
        #[cfg(feature = "updates")]
        let granted = granted
            .chain(slots.iter().flat_map(|slots| slots.grants(plan)).take(limit::GUESTS + 1));
        let granted = &*scratch.collect(granted)?;

        let ram_end = machine.pool.ranges().map(|range| range.end).max().unwrap_or(0);
        let limits = scratch.collect(drives.iter_mut().enumerate().map(|(number, drive)| {
            let clients = granted.iter().filter(|disk| disk.drive == number).count();
            if clients == 0 {
                let _nothing_to_flush = drive.scheduler.close(clock);
            }
            drive.scheduler.limits(clients, ram_end)
        }))?;
        let host_ends = scratch.try_map(granted, |_, disk| {
            let Some(&limits) = limits.get(disk.drive) else { return Ok::<_, OutOfMemory>(None) };
            let (end, channel) = HostEnd::open(setup, disk, limits)?;
            #[cfg(feature = "updates")]
            let (end, channel) = match &mut slots {
                Some(slots) if slots.serves(disk) => {
                    slots.interpose(&mut setup.io.arena, end, channel)?
                }
                _ => (end, Some(channel)),
            };
            #[cfg(not(feature = "updates"))]
            let channel = Some(channel);
            let spec = setup.specs.get_mut(disk.guest);
            if let Some(place) = spec.and_then(|spec| spec.disks.get_mut(disk.index)) {
                *place = channel;
            }
            Ok(Some(end))
        })?;
        machine.prefer_node(machine.node_of(cpu));
        for (number, drive) in drives.iter_mut().enumerate() {
            let own = granted.iter().filter(|disk| disk.drive == number);
            drive.monitor.tenants = setup.io.arena.collect(own.filter_map(|it| {
                let guest = plan.guests.get(it.guest)?;
                let target = guest.disks.get(it.index)?.target?;
                Some(Tenant { guest: it.guest, name: guest.name.clone(), target, grant: it.grant })
            }))?;
        }
        let table = setup.drive_table.filter(|_| cfg!(feature = "metrics"));
        Ok(Some(Self {
            drives,
            host_ends,
            guests,
            log,
            table,
            #[cfg(feature = "updates")]
            updates: slots.map(|slots| slots.start(setup)).transpose()?,
        }))
    }

    /// Tells each drive where its guests' RAM is, and forgets the drives that no guest uses.
    fn connect(
        &mut self,
        machine: &Machine,
        arena: &mut Arena,
        guests: &[BuiltGuest],
    ) -> Result<(), OutOfMemory> {
        #[cfg(feature = "updates")]
        self.updates.iter_mut().for_each(|updates| updates.connect(guests));
        let host_ends = core::mem::take(&mut self.host_ends);
        for (number, drive) in core::mem::take(&mut self.drives).into_iter().enumerate() {
            let own = host_ends.iter().flatten().filter(|end| end.drive == number);
            let count = own.clone().count();
            for pages in own.flat_map(|end| end.dma_targets(guests)) {
                dma::allow(machine, drive.function, pages)?;
            }
            let own = host_ends.iter_mut().filter_map(|end| end.take_if(|end| end.drive == number));
            let clients = arena.collect(own.take(count).map(|end| end.into_client(guests)))?;
            drive.scheduler.admit(arena, clients)?;
            if let Some(table) = self.table.filter(|_| count != 0) {
                let serial = drive.scheduler.facts.disks.first().map(|(_, serial)| serial.clone());
                table
                    .lock()
                    .extend([DriveStats { serial: serial.unwrap_or_default(), values: [None; _] }]);
            }
            self.drives.extend((count != 0).then_some(drive));
        }
        Ok(())
    }

    fn doorbell(&self) -> &'static Doorbell {
        &DISK_BELL
    }

    fn run(&mut self, cpu: &Cpu, _: Instant) -> Poll {
        let (mut due, mut log_due) = (Instant::NEVER, Instant::NEVER);
        // Answering before looking spares a second look at each drive before sleeping.
        DISK_BELL.answer();
        for (index, drive) in self.drives.iter_mut().enumerate() {
            let now = cpu.host_time();
            if let Some(table) = self.table.filter(|_| cfg!(feature = "metrics")) {
                if now >= drive.monitor.health_due()
                    && let Some(stats) = table.lock().get_mut(index)
                {
                    drive.monitor.read_health(drive.scheduler, stats, now);
                }
                log_due = log_due.min(drive.monitor.health_due());
            }
            due = due.min(drive.scheduler.poll_vcpus(now, &mut |guest, vcpus| {
                if let Some(guest) = self.guests.get(guest) {
                    guest.signal(Signal::Storage, vcpus, cpu);
                }
            }));
            log_due = log_due.min(drive.monitor.log(&drive.name, drive.scheduler, self.log, now));
        }
        #[cfg(feature = "updates")]
        if let Some(updates) = &mut self.updates {
            let now = cpu.host_time();
            let next = updates.poll(cpu, now);
            // Only work that is ready keeps the drives open.
            due = if next <= now { now } else { due };
            log_due = log_due.min(next);
        }
        if due != Instant::NEVER || !self.log.is_closed.load(Ordering::Relaxed) {
            return if due <= cpu.host_time() {
                Poll::Again
            } else {
                Poll::Sleep(due.min(log_due))
            };
        }
        for drive in &mut self.drives {
            if let Some(why) = drive.scheduler.trouble() {
                say(format_args!("{}: {why}", drive.name));
            }
            let end = DriveScheduler::close;
            #[cfg(feature = "updates")]
            let end = if self.updates.as_ref().is_some_and(|it| it.is_handing_over()) {
                DriveScheduler::flush_all
            } else {
                end
            };
            if let Err(why) = end(drive.scheduler, &|| cpu.host_time()) {
                say(format_args!("{}: its last flush failed: {why}", drive.name));
                // A guest that went on would count on writes that are lost.
                let tenants =
                    drive.monitor.tenants.iter().filter_map(|it| self.guests.get(it.guest));
                tenants.for_each(|guest| guest.channel.abandon());
            }
        }
        Poll::Done
    }
}
