//! The network service: the switch, NAT, DHCP and DNS, and the machine's NICs.

use core::fmt::{self, Write};
use core::sync::atomic::Ordering;
use core::time::Duration;

use hardtack_manifest::network::{Plan, Trailer};
use hardtack_manifest::{CHUNK, Error, Part, limit};
use hardtack_mmu::{Access, Arena, Extent, OutOfMemory};
use hardtack_net::{Fabric, NicCounters, Parts, Tap};
use hardtack_platform::{Cpu, DEVICE_BELL, IO_BELL, Machine, gather_entropy, say};
use hardtack_sync::{Doorbell, NetChannel, RxChannel};
use hardtack_types::Instant;
use hardtack_vdev::virtio::MAX_MULTIQUEUE;
use hardtack_vmm::{BuildError, NetStats, Nic, Poll, RxQueues, Signal, Waker};
use zerocopy::{FromBytes, TryFromBytes};

use super::log::HostLog;
use super::nics::{Adapters, find_nics, report_no_nic};
use super::service::{GuestHandle, Service, Setup};
use crate::address_space::AddressSpaceBuilder;
use crate::guest::GuestSpec;
use crate::plan::ImageTitle;

/// How long the last lines get to reach the syslog server.
const SYSLOG_FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
/// How far the counters of the status table may lag.
const STATS_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct NetworkService {
    plan: &'static Plan,
    fabric: Fabric,
    guests: &'static [GuestHandle],
    log: &'static HostLog,
    /// Once the log is closed: when to give up on the syslog server.
    close_by: Instant,
    /// When to publish the counters, if they may have changed.
    stats_due: Instant,
}

impl Service for NetworkService {
    fn new(setup: &mut Setup) -> Result<Option<Self>, BuildError> {
        let Setup { machine, cpu, guests, log, .. } = *setup;
        let Some(extent) = setup.plan.payload.host().networks else { return Ok(None) };
        let chunk = setup.io.arena.zeroed::<[u8; CHUNK]>()?;
        let section = setup.plan.payload.section(extent);
        section.and_then(|section| section.read_chunk(0, chunk)).map_err(BuildError::Payload)?;
        let damaged = || BuildError::Payload(Error::Damaged(Part::Networks));
        let (plan, rest) = Plan::try_mut_from_prefix(chunk).map_err(|_| damaged())?;
        let (trailer, _) = Trailer::ref_from_prefix(rest).map_err(|_| damaged())?;

        let mut guest_ends = heapless::Vec::<_, { limit::ALL_NICS }>::new();
        let mut switch_ends = heapless::Vec::<_, { limit::ALL_NICS }>::new();
        for _ in 0..plan.nics.len() {
            let channel = Arena::new(&machine.pool).zeroed::<NetChannel>()?;
            let (pages, (guest_end, switch_end)) = (Extent::holding(channel), channel.split());
            setup.io.map(pages, Access::Data)?;
            guest_ends.extend([(guest_end, pages)]);
            switch_ends.extend([switch_end]);
        }
        let adapters = uplink_nics(setup, plan, trailer)?;
        let plan = &*plan;
        let taps = if plan.syslog.server.get().is_some() { copy_console(setup)? } else { &[] };
        let (plugs, adapters) = (&mut switch_ends.into_iter(), &mut adapters.into_iter());
        let parts = Parts { plan, plugs, adapters, log: &log.lines, taps, seed: gather_entropy() };
        let mut fabric = Fabric::with_trailer(&mut setup.io.arena, parts, trailer)?;

        for (number, (plug, pages)) in (0..=u8::MAX).zip(guest_ends) {
            let ((config, network), mac) =
                plan.nic(number).zip(fabric.mac(number.into())).ok_or_else(damaged)?;
            let spec = setup.specs.get_mut(usize::from(config.guest)).ok_or_else(damaged)?;
            let address = fmt::from_fn(|f| {
                config.address.get().map_or(Ok(()), |address| write!(f, ", {address}"))
            });
            say(format_args!("{}: on network {} as {mac}{address}", config.name, network.name));
            let mtu = fabric.mtu(number.into()).unwrap_or(network.mtu.get());
            let switch = Waker { bell: &DEVICE_BELL, cpu };
            let queues = add_rx_queues(machine, setup.io, spec, &mut fabric, number)?;
            if let Some(slot) = spec.rx_queues.get_mut(spec.nics.len()) {
                *slot = queues;
            }
            spec.nics.extend([Nic { plug, switch, mac: mac.0, mtu }]);
            spec.shared_pages.extend([pages]);
        }
        let (close_by, stats_due) = (Instant::NEVER, Instant::NEVER);
        Ok(Some(Self { plan, fabric, guests, log, close_by, stats_due }))
    }

    fn doorbell(&self) -> &'static Doorbell {
        &DEVICE_BELL
    }

    fn run(&mut self, cpu: &Cpu, now: Instant) -> Poll {
        let due = self.fabric.poll_vcpus(now, &mut |guest, vcpus| {
            if let Some(guest) = self.guests.get(usize::from(guest)) {
                guest.signal(Signal::Network, vcpus, cpu);
            }
        });
        if now >= self.stats_due {
            self.publish_stats();
            self.stats_due = Instant::NEVER;
        } else {
            self.stats_due = self.stats_due.min(now.after(STATS_INTERVAL));
        }
        if self.log.is_closed.load(Ordering::Relaxed) {
            self.close_by = self.close_by.min(now.after(SYSLOG_FLUSH_TIMEOUT));
            if self.fabric.is_drained() || now >= self.close_by {
                self.fabric.close();
                return Poll::Done;
            }
        } else if !self.log.lines.is_empty() {
            let _same_cpu = IO_BELL.ring();
        }
        if due <= now {
            Poll::Again
        } else {
            Poll::Sleep(due.min(self.close_by).min(self.stats_due))
        }
    }
}

/// Gives the switch's `port` a receive queue for each vCPU of its guest after the first, as far as
/// a NIC can have them. Returns the guest's ends.
fn add_rx_queues(
    machine: &Machine,
    io: &mut AddressSpaceBuilder,
    spec: &mut GuestSpec,
    fabric: &mut Fabric,
    port: u8,
) -> Result<RxQueues, OutOfMemory> {
    let mut guest_ends = RxQueues::new();
    let count = usize::from(spec.config.cpus).saturating_sub(1).min(guest_ends.capacity());
    let mut switch_ends = heapless::Vec::<_, { MAX_MULTIQUEUE as usize }>::new();
    for _ in 0..count {
        let channel = Arena::new(&machine.pool).zeroed::<RxChannel>()?;
        let (pages, (guest_end, switch_end)) = (Extent::holding(channel), channel.split());
        io.map(pages, Access::Data)?;
        spec.shared_pages.extend([pages]);
        guest_ends.extend([guest_end]);
        switch_ends.extend([switch_end]);
    }
    fabric.add_rx_queues(&mut io.arena, port, &mut switch_ends.into_iter().take(count))?;
    Ok(guest_ends)
}

/// The NICs that the uplinks choose from.
fn uplink_nics(
    setup: &mut Setup,
    plan: &mut Plan,
    trailer: &Trailer,
) -> Result<Adapters, OutOfMemory> {
    let count = plan.uplinks.len();
    let by_host = (0..count).filter(|&uplink| trailer.driver_guest(uplink).is_none()).count();
    #[cfg_attr(not(feature = "passthrough"), expect(unused_mut))]
    let mut adapters =
        if count == 0 { Adapters::new() } else { find_nics(setup.machine, setup.io, setup.cpu)? };
    if adapters.is_empty() && count != 0 && by_host == count {
        report_no_nic(setup.machine);
    }
    // A NIC that the host kept for nothing might not be isolated from a driver guest's.
    #[cfg(feature = "passthrough")]
    setup.pci.share_nics(&mut adapters, if by_host == 0 { &[] } else { &plan.uplinks });
    #[cfg(feature = "linux-driver")]
    super::driver_guests::connect(setup, plan, trailer, &mut adapters)?;
    Ok(adapters)
}

/// Has the console copy the host's lines, and then each guest's, for the syslog server.
fn copy_console(setup: &mut Setup) -> Result<&'static [Tap], OutOfMemory> {
    let (arena, plan) = (&mut setup.io.arena, setup.plan);
    let names = [""].into_iter().chain(plan.guests.iter().map(|guest| guest.name.as_str()));
    let taps = arena.try_map(names, |arena, name| {
        Ok::<_, OutOfMemory>(Tap { name: name.bytes().collect(), bytes: arena.zeroed()? })
    })?;
    setup.log_copies = arena.collect(taps.iter().map(|tap| tap.bytes))?;
    let mut banner = heapless::String::<128>::new();
    let title = ImageTitle::of(&plan.payload);
    let _fits = writeln!(banner, "version {}\n{title}", env!("CARGO_PKG_VERSION"));
    let _has_room = taps.first().is_some_and(|host| host.bytes.push(banner.as_bytes()));
    Ok(taps)
}

impl NetworkService {
    #[cold]
    fn publish_stats(&self) {
        for (index, guest) in self.guests.iter().enumerate() {
            let nics = self.plan.nics.iter().zip(self.fabric.counts());
            let own = nics.filter(|(nic, _)| usize::from(nic.guest) == index);
            let mut totals = [0u64; 3];
            for (_, NicCounters { frames, received, malformed, forged, refused, lost }) in own {
                let dropped =
                    [malformed, forged, refused, lost].into_iter().fold(0, u64::wrapping_add);
                let each = totals.iter_mut().zip([frames, received, dropped]);
                each.for_each(|(total, count)| *total = total.wrapping_add(count));
            }
            let NetStats { sent, received, dropped } = &guest.channel.vitals.frames;
            [sent, received, dropped].into_iter().zip(totals).for_each(|(count, n)| count.set(n));
        }
    }
}
