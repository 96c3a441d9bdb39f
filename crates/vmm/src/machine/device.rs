//! The one interface of a device on a guest's PCI, port or MMIO bus.

use core::fmt;
use core::ops::Range;

use hardtack_mmu::GuestMemory;
#[cfg(any(test, feature = "handover"))]
use hardtack_types::snapshot::Archive;
use hardtack_types::{Instant, Width};
use hardtack_vdev::msi::Msi;
use hardtack_vdev::pci::HostBridge;

use crate::scheduler::Waker;
use crate::stats::GuestStats;
use crate::stop_reason::StopReason;

/// A device. Every call is made under its lock, on the CPU of one of its guest's vCPUs.
///
/// The vCPU that last touched a device keeps its deadline and does its work, so that the load is
/// spread as the guest spreads its requests. For a virtio device that holds for each queue.
pub(crate) trait BusDevice: Send {
    /// Reads at `offset` in its ports, its addresses or its BAR.
    fn read(&mut self, _offset: u64, _width: Width, _io: &dyn DeviceIo) -> u64 {
        u64::MAX
    }

    /// Whether a read can change its [`Status`]. If not, no update follows one.
    fn reads_have_effects(&self) -> bool {
        true
    }

    /// Writes at such an offset.
    fn write(&mut self, _offset: u64, _width: Width, _value: u64, _io: &dyn DeviceIo) {}

    /// Reads a PCI function's configuration space.
    fn read_config(&mut self, _register: u16, _width: Width) -> u64 {
        u64::MAX
    }

    /// Writes a PCI function's configuration space.
    fn write_config(&mut self, _register: u16, _width: Width, _value: u64, _io: &dyn DeviceIo) {}

    /// The addresses that a PCI function's BAR decodes.
    fn bar(&self) -> Option<Range<u64>> {
        None
    }

    /// Follows every access and every poll. The device wakes its backend here if it has to.
    fn update(&mut self, _io: &dyn DeviceIo) -> Status {
        Status::IDLE
    }

    /// Does a bounded piece of work outside any access. An error stops the guest.
    fn poll(&mut self, _reason: PollReason, _io: &dyn DeviceIo) -> Result<(), StopReason> {
        Ok(())
    }

    /// The guest has stopped: ends all DMA. An error says what is still awaited; the guest's RAM is
    /// then left alone, and the call is repeated each time that the backend wakes the BSP.
    fn quiesce(&mut self) -> Result<(), &'static str> {
        Ok(())
    }

    /// Returns to the power-on state, before each boot.
    fn reset(&mut self, _power_on: &PowerOn) {}

    /// Whether a handover can carry it. That never changes.
    #[cfg(any(test, feature = "handover"))]
    fn can_be_saved(&mut self) -> bool {
        true
    }

    /// Whether a paused guest's device must still be polled before it can be saved.
    #[cfg(any(test, feature = "handover"))]
    fn is_draining(&mut self) -> bool {
        false
    }

    /// Saves it, or restores it after a reset.
    #[cfg(any(test, feature = "handover"))]
    fn visit(&mut self, archive: &mut Archive);
}

/// What a device can reach beyond its own state.
pub(crate) trait DeviceIo {
    /// The time on the guest's clock.
    fn now(&self) -> Instant;
    fn config(&self) -> &hardtack_manifest::Guest;
    fn memory(&self) -> &GuestMemory;
    fn stats(&self) -> &GuestStats;
    fn send_msi(&self, msi: Msi);
    /// The mask of the vCPUs whose device work the caller does.
    fn acts_for(&self) -> u64;
    /// The vCPU that `msi` would interrupt, or one of them.
    fn target(&self, msi: Msi) -> Option<u8>;
    /// Wakes a host service.
    fn wake(&self, service: &Waker);
    /// Prints a line on the console, after the guest's name.
    fn log(&self, text: fmt::Arguments);
    /// Tells the supervisor that the guest has finished booting.
    fn set_ready(&self);
}

/// What a device needs of the bus until its next update.
#[derive(Clone, Copy)]
pub(crate) struct Status {
    /// When it needs [`PollReason::Deadline`].
    pub deadline: Instant,
    /// The level of its interrupt line.
    pub irq: bool,
    /// It needs [`PollReason::Work`].
    pub has_work: bool,
    /// It has suppressed its notifications, so it needs [`PollReason::Idle`].
    pub is_polling: bool,
}

impl Status {
    pub const IDLE: Self =
        Self { deadline: Instant::NEVER, irq: false, has_work: false, is_polling: false };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PollReason {
    /// The guest is about to run its first instruction.
    Start,
    /// A deadline that the device gave has come. It may have moved it since, on another vCPU.
    Deadline,
    /// The host service behind the device has signalled.
    Backend,
    /// The device has queued work. The guest runs between two such polls.
    Work,
    /// The vCPU is about to sleep.
    Idle,
}

/// What devices are told of a new boot.
pub(crate) struct PowerOn<'a> {
    pub config: &'a hardtack_manifest::Guest,
    /// The time on the guest's clock.
    pub now: Instant,
    /// Fresh random bytes.
    pub seed: [u8; 32],
    /// The guest's watchdog ended the last boot.
    pub after_watchdog: bool,
}

impl BusDevice for HostBridge {
    fn read_config(&mut self, register: u16, width: Width) -> u64 {
        Self::read_config(*self, register, width)
    }

    #[cfg(any(test, feature = "handover"))]
    fn visit(&mut self, _: &mut Archive) {}
}
