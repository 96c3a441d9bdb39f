//! The machine's NICs, and which uplink gets which.

use core::fmt;
use core::time::Duration;

use hardtack_manifest::network::{Mode, NicSelector, Plan};
use hardtack_types::Instant;
use hardtack_types::Severity::{Error, Notice, Warning};
use hardtack_types::snapshot::Archive;

use super::fair_queue::QueueUsage;
use crate::Adapter;
use crate::report::{DropReason, DropSite, Logger, Stats};
use crate::spec::{ethernet, ipv4};

/// Once some NIC has a link, how long the automatic choice waits for those before it to get theirs.
const LINK_TIMEOUT: Duration = Duration::from_secs(4);

pub struct UplinkNic {
    pub adapter: Adapter,
    /// Each traffic class's use of its transmit queue.
    pub usages: &'static mut [QueueUsage],
    pub is_open: bool,
    pub link: bool,
    pub stats: Stats,
}

impl UplinkNic {
    pub fn new(adapter: Adapter, usages: &'static mut [QueueUsage]) -> Self {
        Self { adapter, usages, is_open: false, link: false, stats: Stats::new() }
    }

    /// Counts a dropped frame, and logs it if the rate limit allows.
    pub fn note_drop(
        &mut self,
        reason: DropReason,
        detail: fmt::Arguments,
        log: Logger,
        now: Instant,
    ) {
        let nic = &name(self.adapter.pci);
        self.stats.note_drop(reason, detail, DropSite { nic, network: None }, log, now);
    }
}

fn name([segment, number]: [u16; 2]) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let [bus, rest] = number.to_be_bytes();
        let segment =
            fmt::from_fn(|f| if segment == 0 { Ok(()) } else { write!(f, "{segment:04x}:") });
        write!(f, "NIC {segment}{bus:02x}:{:02x}.{}", rest >> 3, rest & 7)
    })
}

impl fmt::Display for UplinkNic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        name(self.adapter.pci).fmt(f)
    }
}

pub struct UplinkNics {
    pub all: &'static mut [UplinkNic],
    /// For each uplink, the index of its NIC.
    chosen: [Option<u8>; hardtack_manifest::limit::NETWORKS],
    /// `Some` until the automatic choice is made: when it stops waiting for the first candidate's
    /// link.
    choosing: Option<Instant>,
    plan: &'static Plan,
    log: Logger,
}

impl UplinkNics {
    pub fn new(all: &'static mut [UplinkNic], plan: &'static Plan, log: Logger) -> Self {
        let mut this = Self { all, chosen: [None; _], choosing: None, plan, log };
        for (index, uplink) in (0..).zip(plan.uplinks.iter()) {
            let named = (0..).zip(&*this.all).find(|(_, nic)| nic.adapter.is_named_by(uplink));
            match named.map(|(nic, _)| nic) {
                Some(nic) => this.assign(index, nic),
                None if uplink.choice == NicSelector::Automatic && !this.all.is_empty() => {
                    this.choosing = Some(Instant::NEVER);
                }
                None if uplink.choice == NicSelector::Automatic => {}
                None => {
                    let problem = "its `nic` is none of the NICs listed above";
                    log.line(
                        Error,
                        format_args!("network {} has no uplink: {problem}", uplink.name),
                    );
                }
            }
        }
        this
    }

    /// The uplink that a frame of `vlan` on `nic` is on.
    pub fn uplink_on(&self, nic: u8, vlan: u16) -> Option<u8> {
        let mut uplinks = (0..).zip(self.plan.uplinks.iter().zip(self.chosen));
        let found =
            uplinks.find(|&(_, (uplink, chosen))| chosen == Some(nic) && uplink.vlan == vlan);
        found.map(|(index, _)| index)
    }

    pub fn of(&mut self, uplink: u8) -> Option<&mut UplinkNic> {
        self.all.get_mut(usize::from((*self.chosen.get(usize::from(uplink))?)?))
    }

    /// The MTU of an uplink's NIC, or while that is still to be chosen the least of all.
    pub fn mtu(&self, uplink: u8) -> u16 {
        let chosen = self.chosen.get(usize::from(uplink)).copied().flatten();
        let nics =
            (0..).zip(&*self.all).filter(|&(index, _)| chosen.is_none_or(|own| own == index));
        let mtus = nics.filter_map(|(_, nic)| nic.adapter.nic.mtu());
        mtus.filter(|&mtu| mtu >= ipv4::MIN_MTU).fold(ethernet::MTU, u16::min)
    }

    /// Whether an uplink has a NIC, or may yet get one.
    pub fn may_serve(&mut self, uplink: u8) -> bool {
        self.choosing.is_some() || self.of(uplink).is_some()
    }

    fn assign(&mut self, index: u8, nic: u8) {
        let Some(uplink) = self.plan.uplinks.get(usize::from(index)) else { return };
        let name = uplink.name;
        if self.uplink_on(nic, uplink.vlan.get()).is_some() {
            let remedy = "give it another `nic` or `vlan`, or write the same `nic` for both";
            let problem = "has no uplink: its NIC is another network's";
            self.log.line(Error, format_args!("network {name} {problem}; {remedy}"));
            return;
        }
        let Some(chosen) = self.chosen.get_mut(usize::from(index)) else { return };
        *chosen = Some(nic);
        if let Some(nic) = self.all.get(usize::from(nic)) {
            self.log.line(Notice, format_args!("network {name}: uses {nic}"));
        }
    }

    /// Makes the automatic choice once it can: the first NIC with a link, among those that no
    /// network names if there are any. The choice is final: a network never moves to another NIC.
    fn choose(&mut self, now: Instant) {
        let Some(deadline) = self.choosing else { return };
        let is_free = |nic: &UplinkNic| {
            !self.plan.uplinks.iter().any(|uplink| nic.adapter.is_named_by(uplink))
        };
        let any_free = self.all.iter().any(is_free);
        let candidates = (0..).zip(&*self.all).filter(|(_, nic)| is_free(nic) || !any_free);
        let is_only = candidates.clone().count() == 1;
        let ready = candidates.enumerate().find(|(_, (_, nic))| nic.link || is_only);
        match ready.map(|(rank, (nic, _))| (rank, nic)) {
            None => self.choosing = Some(Instant::NEVER),
            Some((1.., _)) if now < deadline => {
                self.choosing = Some(deadline.min(now.after(LINK_TIMEOUT)))
            }
            Some((_, nic)) => self.settle_choice(nic),
        }
    }

    fn settle_choice(&mut self, nic: u8) {
        self.choosing = None;
        let uplinks = (0..).zip(self.plan.uplinks.iter());
        let automatic = uplinks.filter(|(_, it)| it.choice == NicSelector::Automatic);
        automatic.for_each(|(index, _)| self.assign(index, nic));
    }

    /// Saves or restores the MAC of an `uplink`'s NIC, so that an automatic choice stays final.
    pub fn visit_choice(&mut self, uplink: u8, archive: &mut Archive) {
        let mac = archive.pass(self.of(uplink).map(|nic| nic.adapter.mac.0));
        let found = (0..).zip(&*self.all).find(|(_, nic)| Some(nic.adapter.mac.0) == mac);
        let config = self.plan.uplinks.get(usize::from(uplink));
        if let Some((nic, _)) = found.filter(|_| self.choosing.is_some())
            && config.is_some_and(|it| it.choice == NicSelector::Automatic)
        {
            self.settle_choice(nic);
        }
    }

    /// Polls the NICs that are in use or are candidates, and returns when to poll again.
    pub fn poll(&mut self, now: Instant) -> Instant {
        let mut due = Instant::NEVER;
        for nic in self.all.iter_mut().filter(|nic| nic.is_open || self.choosing.is_some()) {
            let status = nic.adapter.nic.poll(now);
            due = due.min(status.due);
            if let Some(trouble) = status.trouble {
                self.log.line(Warning, format_args!("{nic}: {trouble}"));
            }
            if core::mem::replace(&mut nic.link, status.link) != status.link && nic.is_open {
                let (severity, state) =
                    if status.link { (Notice, "up") } else { (Warning, "down") };
                self.log.line(severity, format_args!("{nic}: link is {state}"));
            }
        }
        self.choose(now);
        // While the automatic choice is open, any NIC may end up bridged, and so needs promiscuous
        // mode.
        for (index, nic) in (0..).zip(self.all.iter_mut()) {
            if !nic.is_open && self.chosen.contains(&Some(index)) {
                let may_use =
                    |chosen: &Option<u8>| chosen.map_or(self.choosing.is_some(), |c| c == index);
                let promiscuous = self.plan.networks.iter().any(|network| {
                    network.mode == Mode::Bridge
                        && self.chosen.get(usize::from(network.uplink)).is_some_and(may_use)
                });
                nic.adapter.nic.open(promiscuous);
                (nic.is_open, nic.link) = (true, false);
                due = Instant::ZERO;
            }
        }
        due.min(self.choosing.unwrap_or(Instant::NEVER))
    }
}
