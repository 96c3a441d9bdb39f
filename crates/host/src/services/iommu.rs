//! Turns the IOMMUs on for the host's drivers, and logs their faults.

use core::sync::atomic::Ordering;

use hardtack_iommu::{Error, POLL_INTERVAL};
use hardtack_platform::{Cpu, say};
use hardtack_sync::Doorbell;
use hardtack_types::{Instant, Severity};
use hardtack_vmm::{BuildError, Poll};

use super::log::HostLog;
use super::service::{Service, Setup};
use crate::iommu::{SharedIommu, enable_iommu, or_refuse};

/// No device rings it. It makes the service a task of its own, which can be set up first.
static BELL: Doorbell = Doorbell::new();

pub(super) struct IommuService {
    iommu: &'static SharedIommu,
    log: &'static HostLog,
    next_poll: Instant,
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
                self.log.write(Severity::Warning, format_args!("iommu: {report}"));
            }
        }
        Poll::Sleep(self.next_poll)
    }
}
