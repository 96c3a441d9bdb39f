//! Opening the slots for the image that runs, and connecting the guests' disks for updates to them.

use core::fmt::Arguments;
use core::time::Duration;

use hardtack_cpu::cpuid;
use hardtack_manifest::handover::Roster;
use hardtack_manifest::seal::{Capacity, OwnFile, Seal};
use hardtack_manifest::{limit, slots};
use hardtack_mmu::{Arena, Dma, OutOfMemory};
use hardtack_platform::internal::say_as;
use hardtack_platform::{Machine, fatal, say};
use hardtack_storage::update::{
    self, BootRecord, Failure, Link, Port, Slots, Standing, TRIAL_BOOTS, UpdateReceiver,
};
use hardtack_storage::{Found, Geometry, Grant, IO_CHUNK, Pipes, Why};
use hardtack_types::Severity;
use hardtack_vmm::BlockChannel;

use super::boot::{own_file, wanted, was_entered};
use super::service::Updates;
use super::trial::Trial;
use crate::plan::BootPlan;
use crate::services::block::channel::HostEnd;
use crate::services::block::drives::{Drives, WantedDisk, boot_time};
use crate::services::block::grants::Granted;
use crate::services::service::Setup;

/// The `others` that the appliance wants, with the host's claim on the slots in place of its guests'.
pub fn among(
    others: impl Iterator<Item = WantedDisk> + Clone,
    machine: &Machine,
    plan: &BootPlan,
) -> impl Iterator<Item = WantedDisk> + Clone {
    let has_slots = plan.trailer.has_slots();
    let is_wanted = plan.payload.tail_len() != 0 && (has_slots || was_entered(machine).is_some());
    let others = others.filter(move |it| !has_slots || Some(it.claim.target()) != slots::target());
    others.chain(is_wanted.then_some(()).into_iter().filter_map(|()| wanted()))
}

/// The partition, while the block service is set up.
pub struct OpenSlots {
    drive: usize,
    /// All of it.
    grant: Grant,
    record: &'static mut BootRecord,
    running: Seal,
    ports: heapless::Vec<Port, { limit::GUESTS }>,
    own: Option<(Link, Dma, &'static mut [u8])>,
}

fn complain(text: Arguments) {
    say_as(Severity::Error, format_args!("update: {text}"));
}

impl OpenSlots {
    /// Reads the record, says how the image stands and keeps a copy of it. `None` if there are no slots.
    pub fn open(
        setup: &mut Setup,
        wanted: &[WantedDisk],
        drives: &mut Drives,
        buffer: &mut [u8; IO_CHUNK],
    ) -> Result<Option<Self>, OutOfMemory> {
        let Setup { machine, plan, .. } = *setup;
        let claimed =
            wanted.iter().find(|it| [it.guest, it.index] == slots::PLACE.map(usize::from));
        let Some((WantedDisk { claim, .. }, own)) = claimed.zip(own_file(machine, &plan.payload))
        else {
            return Ok(None);
        };
        let (copies, clock) = (setup.io.arena.zeroed()?, &|| boot_time(machine));
        let opened = claim.found().and_then(|Found { drive, disk, bytes }| {
            let shape = Geometry { size: bytes.end.saturating_sub(bytes.start), ..disk.shape };
            let grant = Grant { disk, start: bytes.start, shape };
            let scheduler =
                &mut drives.get_mut(drive).ok_or("the machine has none such")?.scheduler;
            let blocking = &mut scheduler.blocking(disk, clock);
            let mut slots = Slots::open(blocking, bytes, copies)?;
            settle(&mut slots, &own, buffer)?;
            let (record, running, ports) = (slots.record, *own.seal, heapless::Vec::new());
            Ok(Self { drive, grant, record, running, ports, own: None })
        });
        let report = |why: &Why| {
            let text = format_args!("the host cannot have {}: {why}", claim.target());
            if was_entered(machine) == Some(true) {
                fatal(format_args!("{text}; so it cannot pass its trial"));
            }
            complain(text);
        };
        Ok(opened.inspect_err(report).ok())
    }

    /// One for each guest's disk for updates, and one for the host.
    pub fn grants(&self, plan: &BootPlan) -> impl Iterator<Item = Granted> {
        let guests = plan.guests.iter().enumerate().filter(|_| plan.trailer.has_slots());
        let places = guests.filter_map(|(guest, config)| {
            Some([guest, config.disks.iter().position(|disk| disk.target == slots::target())?])
        });
        let Self { drive, grant, .. } = *self;
        let all = places.chain([slots::PLACE.map(usize::from)]);
        all.map(move |[guest, index]| Granted { guest, index, drive, grant, preload: &[] })
    }

    /// Whether `disk` is one of those.
    pub fn serves(&self, disk: &Granted) -> bool {
        let place = |drive, grant: Grant| (drive, grant.disk.number, grant.start);
        place(disk.drive, disk.grant) == place(self.drive, self.grant)
    }

    /// Puts a port between the two ends of a guest's channel, or keeps the user's end of the host's own.
    pub fn interpose(
        &mut self,
        arena: &mut Arena,
        mut end: HostEnd,
        channel: BlockChannel,
    ) -> Result<(HostEnd, Option<BlockChannel>), OutOfMemory> {
        if end.guest >= limit::GUESTS {
            let BlockChannel { sender, receiver, bounce, limits, .. } = channel;
            let chunk = arena.pages(u64::from(limits.bytes).min(IO_CHUNK as u64))?;
            self.own = Some((Link { requests: sender, answers: receiver }, bounce, chunk));
            return Ok((end, None));
        }
        let pipes = arena.zeroed::<Pipes>()?;
        let ((sender, requests), (answers, receiver)) =
            (pipes.requests.split(), pipes.answers.split());
        let link = Link { requests: sender, answers: receiver };
        let requests = core::mem::replace(&mut end.requests, requests);
        let answers = core::mem::replace(&mut end.answers, answers);
        self.ports.extend([Port::new(end.guest, requests, answers, link)]);
        let shape = Geometry { size: update::DISK_LEN, discards: false, ..channel.shape };
        Ok((end, Some(BlockChannel { shape, ..channel })))
    }

    /// Once every channel is made.
    pub fn start(self, setup: &mut Setup) -> Result<&'static mut Updates, OutOfMemory> {
        let Setup { machine, plan, guests, log, shutdown, .. } = *setup;
        let (arena, own) = (&mut setup.io.arena, self.own.ok_or(OutOfMemory)?);
        let count = self.ports.len();
        let ports = arena.collect(self.ports.into_iter().take(count))?;
        let mut receiver =
            UpdateReceiver::new(ports, own, self.record, self.running, capacity(machine, plan));
        receiver.staging =
            Some(&shutdown.handover.staging).filter(|_| !machine.has_option("no-handover"));
        let roster = Roster::ending(machine.payload)
            .map(|it| arena.place(it.clone()).map(|it| &*it))
            .transpose()?;
        let [ready_for, deadline] = [plan.trailer.trial, plan.trailer.trial_deadline]
            .map(|it| Duration::from_secs(it.get().into()));
        let names = arena.collect(plan.guests.iter().map(|guest| guest.name.clone()))?;
        arena.place(Updates::new(
            receiver,
            Trial { ready_for, deadline },
            guests,
            names,
            log,
            shutdown,
            roster,
        ))
    }
}

fn settle(slots: &mut Slots, own: &OwnFile, buffer: &mut [u8; IO_CHUNK]) -> Result<(), Why> {
    let running = own.seal;
    match slots.settle(running, buffer)? {
        None => {}
        Some((failed, Failure::OutOfBoots)) => complain(format_args!(
            "{failed} has failed its trial of {TRIAL_BOOTS} boots, and will not be taken again: rolled back"
        )),
        Some((failed, Failure::NotLoaded)) => {
            complain(format_args!("{failed} could not be entered: rolled back"))
        }
    }
    match slots.keep(own, buffer) {
        Ok(is_new) => _ = is_new.then(|| say(format_args!("update: kept a copy of {running}"))),
        Err(why) => complain(format_args!("there will be no going back to {running}, as {why}")),
    }
    let BootRecord { good, loader, .. } = &*slots.record;
    match slots.record.standing(running) {
        Standing::Good if slots.record.standing(loader) == Standing::Rejected => {
            complain(format_args!(
                "{running} runs, as the loader's {loader} has failed its trial: give the loader another"
            ))
        }
        Standing::Good => say(format_args!("update: {running} is good")),
        Standing::OnTrial(boot) => {
            say(format_args!("update: {running} is on trial, boot {boot} of {TRIAL_BOOTS}"))
        }
        Standing::Rejected | Standing::Other => {
            complain(format_args!("the loader's {running} runs in place of the good {}", good.seal))
        }
    }
    Ok(())
}

fn capacity(machine: &Machine, plan: &BootPlan) -> Capacity {
    let ((count, has_threads), is_amd) = (plan.cores, cpuid::is_amd(&cpuid::host));
    let count = count.try_into().unwrap_or(u16::MAX);
    let has_table = |name| !machine.firmware.acpi.table(name).is_empty();
    Capacity {
        memory: machine.ram.into(),
        cores: if has_threads { [0, count] } else { [count, 0] }.map(Into::into),
        backends: [is_amd, !is_amd].map(u8::from),
        iommu: (has_table(b"DMAR") || has_table(b"IVRS")).into(),
    }
}
