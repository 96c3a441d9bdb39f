//! The machine's way to its syslog server, which a fatal error takes over.

use core::fmt::Write;
use core::time::Duration;

use hardtack_manifest::network::{Mac, Plan, Trailer, Uplink};
use hardtack_manifest::records::Records;
use hardtack_manifest::trailer::kind;
use hardtack_manifest::{CHUNK, Error, Part, Payload};
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_net::client::Peer;
use hardtack_net::{Fabric, Parts, Tap};
use hardtack_platform::internal::{self, LocalApic, Messenger};
use hardtack_platform::{Machine, gather_entropy};
use hardtack_sync::Lock;
use hardtack_types::{Instant, Severity};
use hardtack_vmm::BuildError;
use zerocopy::{FromBytes, FromZeros, TryFromBytes};

use super::date::DateKeeper;
use super::log::LogCopy;
use super::nics::{Adapters, find_nics};
use crate::address_space::AddressSpaceBuilder;
use crate::plan::{ImageTitle, read_trailer};
use crate::this_machine::ThisMachine;

/// How long the last lines get to reach the syslog server, once the uplink has had its chance to start.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a fatal error waits for the network service's step to end, and then for the NIC to send.
const GRACE: Duration = Duration::from_millis(200);

/// The fabric, and what it takes to reach the syslog server.
pub(super) struct Network {
    pub fabric: Fabric,
    /// Present if the host asks a time server.
    pub date: Option<DateKeeper>,
    /// Present if that server has a name.
    syslog: Option<Peer>,
    /// The copy of the host's lines, if there is such a server.
    lines: Option<&'static LogCopy>,
    /// When to give up on the last lines.
    give_up: Instant,
}

pub(super) struct SharedNetwork(pub Lock<Network>);

/// The networks' section, if the payload has one.
pub(super) fn read_plan(
    payload: &Payload,
    arena: &mut Arena,
) -> Result<Option<(&'static mut Plan, &'static Trailer)>, BuildError> {
    let Some(extent) = payload.host().networks else { return Ok(None) };
    let chunk = arena.zeroed::<[u8; CHUNK]>()?;
    let section = payload.section(extent);
    section.and_then(|section| section.read_chunk(0, chunk)).map_err(BuildError::Payload)?;
    let damaged = || BuildError::Payload(Error::Damaged(Part::Networks));
    let (plan, rest) = Plan::try_mut_from_prefix(chunk).map_err(|_| damaged())?;
    let (trailer, _) = Trailer::mut_from_prefix(rest).map_err(|_| damaged())?;
    trailer.marks_severity = has_syslog(plan).into();
    Ok(Some((plan, trailer)))
}

pub(super) fn has_syslog(plan: &Plan) -> bool {
    plan.syslog.port != 0
}

/// A tap for the host and then one for each of `guests`. From here on the boot's lines go to the first.
pub(super) fn new_taps<'a>(
    payload: &Payload,
    guests: impl Iterator<Item = &'a str>,
    arena: &mut Arena,
) -> Result<&'static [Tap], OutOfMemory> {
    let taps = &*arena.try_map([""].into_iter().chain(guests), |arena, name| {
        Ok::<_, OutOfMemory>(Tap { name: name.bytes().collect(), bytes: arena.zeroed()? })
    })?;
    let mut banner = heapless::String::<128>::new();
    let _fits =
        writeln!(banner, "version {}\n{}", env!("CARGO_PKG_VERSION"), ImageTitle::of(payload));
    let _has_room = taps.first().is_some_and(|host| host.bytes.push(banner.as_bytes()));
    internal::copy_lines_to(taps.first().map(|host| host.bytes));
    Ok(taps)
}

/// Finds the machine among the trailer's `records`, and gives the uplinks its addresses.
pub(super) fn identify(
    machine: &Machine,
    records: Records<'static>,
    adapters: &Adapters,
    plan: &mut Plan,
) -> ThisMachine<'static> {
    let macs: heapless::Vec<Mac, 32> = adapters.iter().take(32).map(|nic| nic.mac).collect();
    let this = ThisMachine::find(records, machine, &macs);
    for (uplink, index) in plan.uplinks.iter_mut().zip(0..=u8::MAX) {
        for own in this.values(kind::UPLINK, index).flat_map(Uplink::try_read_from_bytes) {
            *uplink = Uplink { choice: uplink.choice, key: uplink.key, ..own };
        }
    }
    this
}

impl SharedNetwork {
    /// Builds the fabric. With a syslog server, any fatal error goes there from now on.
    pub fn new(
        arena: &mut Arena,
        parts: Parts,
        trailer: &'static Trailer,
        this: ThisMachine,
    ) -> Result<&'static Self, OutOfMemory> {
        let lines = parts.taps.first().map(|host| host.bytes);
        let mut fabric = Fabric::with_trailer(arena, parts, trailer)?;
        fabric.set_host_name(this.name());
        let (syslog, give_up) = (Peer::syslog(&trailer.syslog), Instant::NEVER);
        let shared = &*arena.place(Self(Lock::new(Network {
            fabric,
            date: None,
            syslog,
            lines,
            give_up,
        })))?;
        if lines.is_some()
            && let Some(text) = internal::set_messenger(shared)
        {
            internal::say_as(Severity::Critical, format_args!("the last boot ended in: {text}"));
        }
        Ok(shared)
    }
}

impl Network {
    /// As [`Fabric::poll_vcpus`].
    #[inline]
    pub fn poll(&mut self, now: Instant, wake: &mut dyn FnMut(u8, u64)) -> Instant {
        let due = self.fabric.poll_vcpus(now, wake);
        let named = self.syslog.as_mut().filter(|_| cfg!(feature = "resolver"));
        named.map_or(due, |server| due.min(server.resolve(&mut self.fabric)))
    }

    /// Once no more lines come: until when those that are left are worth waiting for, if at all.
    pub fn flush_deadline(&mut self, now: Instant) -> Option<Instant> {
        if !self.fabric.is_starting() {
            self.give_up = self.give_up.min(now.after(FLUSH_TIMEOUT));
        }
        Some(self.give_up).filter(|&give_up| now < give_up && !self.fabric.is_drained())
    }
}

impl Messenger for SharedNetwork {
    fn deliver(&self, text: &str, stop_cpus: &dyn Fn(), clock: &dyn Fn() -> Instant) {
        let until = |end: Instant| core::iter::repeat_with(clock).take_while(move |&now| now < end);
        let network = until(clock().after(GRACE)).find_map(|_| self.0.try_lock());
        stop_cpus();
        let Some(mut network) = network else { return };
        // The console may have stopped in the middle of a line.
        let line = ["\n", Severity::Critical.mark(), "fatal: ", text, "\n"];
        let _has_room =
            network.lines.is_some_and(|it| line.iter().all(|part| it.push(part.as_bytes())));
        network.give_up = Instant::NEVER;
        while let now = clock()
            && network.flush_deadline(now).is_some()
        {
            network.poll(now, &mut |_, _| ());
        }
        until(clock().after(GRACE)).for_each(|now| _ = network.poll(now, &mut |_, _| ()));
    }
}

/// If the appliance has a syslog server, has a fatal error kept for the next boot.
pub(crate) fn keep_last_words(machine: &Machine, payload: &Payload) -> Result<(), BuildError> {
    if read_plan(payload, &mut Arena::new(&machine.pool))?.is_some_and(|(plan, _)| has_syslog(plan))
    {
        internal::keep_last_words(&machine.pool)?;
    }
    Ok(())
}

/// For a boot that is about to fail: brings up the uplinks with no guests, unless they are up.
#[cold]
pub(crate) fn open_alone(machine: &Machine, payload: &Payload) -> Result<(), BuildError> {
    if !internal::lacks_messenger() {
        return Ok(());
    }
    let (io, cpu) = (&mut AddressSpaceBuilder::new(machine)?, LocalApic::current().id());
    let Some((plan, trailer)) = read_plan(payload, &mut io.arena)? else { return Ok(()) };
    plan.nics.zero();
    plan.forwards.zero();
    let taps = new_taps(payload, [].into_iter(), &mut io.arena)?;
    let adapters = find_nics(machine, io, cpu)?;
    let this = identify(machine, read_trailer(payload, &machine.pool)?.1, &adapters, plan);
    let (plugs, adapters) = (&mut [].into_iter(), &mut adapters.into_iter());
    let parts =
        Parts { plan, plugs, adapters, log: io.arena.zeroed()?, taps, seed: gather_entropy() };
    SharedNetwork::new(&mut io.arena, parts, trailer, this)?;
    Ok(())
}
