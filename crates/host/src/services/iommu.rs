//! Turns the IOMMUs on for the host's drivers, and logs their faults.

use core::sync::atomic::Ordering;

use hardtack_cpu::ApicId;
use hardtack_iommu::{Error, Iommu, POLL_INTERVAL, Report};
use hardtack_mmu::{Access, Arena, Extent, FramePool, OutOfMemory};
use hardtack_platform::internal::{InterruptSource, Remapper, install_remapper};
use hardtack_platform::pci::Function;
use hardtack_platform::{Cpu, Machine, fatal, say};
use hardtack_sync::{Doorbell, Lock};
use hardtack_types::Instant;
use hardtack_vmm::{BuildError, Poll};

use super::log::HostLog;
use super::service::{Service, Setup};
use crate::address_space::AddressSpaceBuilder;

/// No device rings it. It makes the service a task of its own, which can be set up first.
static BELL: Doorbell = Doorbell::new();

/// The IOMMUs, as the drivers and the service share them.
pub struct SharedIommu {
    iommu: Lock<Iommu>,
    /// What an address space must map to use them.
    pages: &'static [(Extent, Access)],
}

impl core::ops::Deref for SharedIommu {
    type Target = Lock<Iommu>;

    fn deref(&self) -> &Lock<Iommu> {
        &self.iommu
    }
}

pub(super) struct IommuService {
    iommu: &'static SharedIommu,
    log: &'static HostLog,
    next_poll: Instant,
}

/// Blocks every device, and has the drivers that come later go through the IOMMUs.
pub fn enable_iommu(
    machine: &Machine,
    io: &mut AddressSpaceBuilder,
) -> Result<&'static SharedIommu, Error> {
    // An arena of its own, as a guest's CPU that retargets interrupts must not see the services'.
    let arena = &mut Arena::new(&machine.pool);
    let iommu = Iommu::enable(machine, arena)?;
    say(format_args!("iommu: {iommu}"));
    let shared = arena.place(SharedIommu { iommu: Lock::new(iommu), pages: &[] })?;
    let iommu = shared.iommu.get_mut();
    let pages = || {
        let tables = arena.extents().iter().map(|&pages| (pages, Access::Data));
        tables.chain(iommu.registers().map(|pages| (pages, Access::Device)))
    };
    shared.pages = io.arena.collect(pages().take(pages().count()))?;
    shared.map_into(io)?;
    install_remapper(shared);
    Ok(shared)
}

/// An appliance that asks for its devices to be confined does not run without that.
fn refuse(error: Error) -> ! {
    fatal(format_args!("{error}, or boot with `no-iommu` to leave devices unconfined"))
}

fn or_refuse<T>(result: Result<T, Error>) -> Result<T, OutOfMemory> {
    result.map_err(|error| if error == Error::OutOfMemory { OutOfMemory } else { refuse(error) })
}

impl SharedIommu {
    /// Lets the tasks of `space` use the IOMMUs.
    pub fn map_into(&self, space: &mut AddressSpaceBuilder) -> Result<(), OutOfMemory> {
        self.pages.iter().try_for_each(|&(pages, access)| space.map(pages, access))
    }

    /// As [`Iommu::poll_faults`].
    pub fn poll_faults(&self, now: Instant) -> Option<Report> {
        self.lock().poll_faults(now)
    }
}

impl Remapper for SharedIommu {
    fn covers(&self, function: Function) -> bool {
        self.lock().covers(function.into())
    }

    fn map(&self, pool: &FramePool, function: Function, pages: Extent) -> Result<(), OutOfMemory> {
        or_refuse(self.lock().map(pool, function.into(), pages.start().0, pages))
    }

    fn remap(
        &self,
        pool: &FramePool,
        source: InterruptSource,
        vector: u8,
        cpu: ApicId,
    ) -> Option<(u32, u16)> {
        let iommu = &mut self.lock();
        let message = match source {
            InterruptSource::Function(it) => iommu.remap_msi(pool, it.into(), vector, cpu),
            InterruptSource::IoApic(id) => iommu.remap_io_apic(pool, id, vector, cpu),
        };
        message.unwrap_or_else(|error| refuse(error))
    }
}

impl Service for IommuService {
    fn new(setup: &mut Setup) -> Result<Option<Self>, BuildError> {
        let (payload, machine) = (setup.plan.payload, setup.machine);
        #[cfg(feature = "passthrough")]
        let has_pci = !setup.pci.items.is_empty();
        #[cfg(not(feature = "passthrough"))]
        let has_pci = false;
        if !payload.needs_iommu() && !has_pci {
            return Ok(None);
        }
        if machine.has_option("no-iommu") {
            say(format_args!("iommu: off by `no-iommu`, so any device can reach all of RAM"));
            return Ok(None);
        }
        let iommu = match *setup.iommu.insert(enable_iommu(machine, setup.io)) {
            // Only the guests with `pci` need it then, and they will say so.
            Err(why) if !payload.needs_iommu() && why != Error::OutOfMemory => return Ok(None),
            enabled => or_refuse(enabled)?,
        };
        Ok(Some(Self { iommu, log: setup.log, next_poll: Instant::ZERO }))
    }

    fn doorbell(&self) -> &'static Doorbell {
        &BELL
    }

    fn run(&mut self, _: &Cpu, now: Instant) -> Poll {
        if self.log.is_closed.load(Ordering::Relaxed) {
            return Poll::Done;
        }
        if now >= self.next_poll {
            self.next_poll = now.after(POLL_INTERVAL);
            if let Some(report) = self.iommu.poll_faults(now) {
                self.log.write(format_args!("iommu: {report}"));
            }
        }
        Poll::Sleep(self.next_poll)
    }
}
