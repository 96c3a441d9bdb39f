//! The network service: the switch, NAT, DHCP and DNS, and the machine's NICs.

use core::fmt;
use core::sync::atomic::Ordering;
use core::time::Duration;

use hardtack_manifest::network::{Plan, Trailer};
use hardtack_manifest::{Error, Part, limit};
use hardtack_mmu::{Access, Arena, Extent, OutOfMemory};
use hardtack_net::{Fabric, NicCounters, Parts};
use hardtack_platform::{Cpu, DEVICE_BELL, IO_BELL, Machine, gather_entropy, say};
use hardtack_sync::{Doorbell, NetChannel, RxChannel};
use hardtack_types::Instant;
use hardtack_vdev::virtio::MAX_MULTIQUEUE;
use hardtack_vmm::{BuildError, NetStats, Nic, Poll, RxQueues, Signal, Waker};

use super::date::DateKeeper;
use super::guest_handle::GuestHandle;
use super::log::HostLog;
use super::metrics::Metrics;
use super::nics::{Adapters, find_nics, report_no_nic};
use super::service::{Service, Setup};
use super::uplink::{self, Network, SharedNetwork};
use crate::address_space::AddressSpaceBuilder;
use crate::guest::GuestSpec;

/// How far the counters of the status table may lag.
const STATS_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct NetworkService {
    plan: &'static Plan,
    shared: &'static SharedNetwork,
    guests: &'static [GuestHandle],
    log: &'static HostLog,
    metrics: Option<Metrics>,
    /// When to publish the counters, if they may have changed.
    stats_due: Instant,
}

impl Service for NetworkService {
    fn new(setup: &mut Setup) -> Result<Option<Self>, BuildError> {
        let Setup { machine, cpu, guests, log, .. } = *setup;
        let (payload, arena) = (&setup.plan.payload, &mut setup.io.arena);
        let Some((plan, trailer)) = uplink::read_plan(payload, arena)? else { return Ok(None) };
        let damaged = || BuildError::Payload(Error::Damaged(Part::Networks));
        let names = setup.plan.guests.iter().map(|guest| guest.name.as_str());
        let taps =
            if uplink::has_syslog(plan) { uplink::new_taps(payload, names, arena)? } else { &[] };
        setup.log_copies = arena.collect(taps.iter().map(|tap| tap.bytes))?;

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
        setup.this_machine = uplink::identify(machine, setup.plan.records, &adapters, plan);
        let plan = &*plan;
        let (plugs, adapters) = (&mut switch_ends.into_iter(), &mut adapters.into_iter());
        let parts = Parts { plan, plugs, adapters, log: &log.lines, taps, seed: gather_entropy() };
        let shared = SharedNetwork::new(&mut setup.io.arena, parts, trailer, setup.this_machine)?;
        let Network { fabric, date, .. } = &mut *shared.0.lock();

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
            let queues = add_rx_queues(machine, setup.io, spec, fabric, number)?;
            if let Some(slot) = spec.rx_queues.get_mut(spec.nics.len()) {
                *slot = queues;
            }
            spec.nics.extend([Nic { plug, switch, mac: mac.0, mtu }]);
            spec.shared_pages.extend([pages]);
        }
        *date = DateKeeper::new(trailer, setup.guests, setup.driver_guests, setup.log);
        let metrics = Metrics::new(setup, trailer)?;
        #[cfg(feature = "updates")]
        setup.network.0.replace(shared);
        Ok(Some(Self { plan, shared, guests, log, metrics, stats_due: Instant::NEVER }))
    }

    fn doorbell(&self) -> &'static Doorbell {
        &DEVICE_BELL
    }

    fn run(&mut self, cpu: &Cpu, now: Instant) -> Poll {
        let network = &mut *self.shared.0.lock();
        let mut due = network.poll(now, &mut |guest, vcpus| {
            if let Some(guest) = self.guests.get(usize::from(guest)) {
                guest.signal(Signal::Network, vcpus, cpu);
            }
        });
        let mut synchronized = None;
        if let Some(date) = network.date.as_mut().filter(|_| cfg!(feature = "ntp")) {
            due = due.min(date.poll(&mut network.fabric, cpu, now));
            synchronized = date.client.answered;
        }
        if let Some(metrics) = self.metrics.as_mut().filter(|_| cfg!(feature = "metrics")) {
            due = due.min(metrics.poll(&mut network.fabric, synchronized, now));
        }
        if now >= self.stats_due {
            self.publish_stats(&network.fabric);
            self.stats_due = Instant::NEVER;
        } else {
            self.stats_due = self.stats_due.min(now.after(STATS_INTERVAL));
        }
        if self.log.is_closed.load(Ordering::Relaxed) {
            let Some(deadline) = network.flush_deadline(now) else {
                network.fabric.close();
                return Poll::Done;
            };
            due = due.min(deadline);
        } else if !self.log.lines.is_empty() {
            let _same_cpu = IO_BELL.ring();
        }
        if due <= now { Poll::Again } else { Poll::Sleep(due.min(self.stats_due)) }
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

impl NetworkService {
    #[cold]
    fn publish_stats(&self, fabric: &Fabric) {
        for (index, guest) in self.guests.iter().enumerate() {
            let nics = self.plan.nics.iter().zip(fabric.counts());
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
