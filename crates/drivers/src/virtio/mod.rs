//! The driver's side of virtio 1.2 over PCI (4.1), for a host that is itself a virtual machine.

mod legacy;
mod modern;
mod queue;

use hardtack_mmu::Arena;
use virtio_spec::{DeviceStatus, F};
use zerocopy::{FromBytes, IntoBytes};

use self::legacy::Legacy;
use self::modern::Modern;
pub use self::queue::{Buffer, Queue};
use crate::platform::{Clock, Function, Interrupt};
use crate::{Bus, Error, Why, wait_until};

const NO_VECTOR: u16 = 0xffff;
const RESET_TIMEOUT_MILLIS: u64 = 1000;
const NO_QUEUE: &str = "it lacks a queue";

enum Interface {
    Modern(Modern),
    Legacy(Legacy),
}

pub struct Transport {
    interface: Interface,
    has_vector: bool,
    clock: Clock,
}

/// Whether `function` is a virtio device that takes every address as a physical one (6).
#[cfg(all(feature = "passthrough", not(test)))]
pub fn bypasses_iommu(bus: &mut Bus, function: Function) -> bool {
    let kind = hardtack_manifest::pci::virtio_kind(function.id(), || 0);
    kind.is_some_and(|kind| {
        bus.enable(function);
        // The kind is zero here for one that also has the legacy interface, which has no such feature.
        let modern = Modern::find(bus, function).ok().flatten().filter(|_| kind != 0);
        modern.is_none_or(|modern| {
            u128::from(modern.offered_features()) & F::ACCESS_PLATFORM.bits().to_ne() == 0
        })
    })
}

impl Transport {
    /// Takes a function over and resets it. All its queues share one interrupt. The legacy
    /// interface is used only if it has no other.
    pub fn new(bus: &mut Bus, function: Function) -> Result<(Self, Option<Interrupt>), Error> {
        bus.enable(function);
        let interface = match Modern::find(bus, function)? {
            Some(modern) => Interface::Modern(modern),
            None => Interface::Legacy(Legacy::new(bus, function)?),
        };
        let mut this = Self { interface, has_vector: false, clock: bus.clock() };
        this.reset()?;
        bus.enable_bus_master(function);
        let interrupt = bus.enable_msix(function)?;
        this.has_vector = interrupt.is_some();
        Ok((this, interrupt))
    }

    fn status(&self) -> DeviceStatus {
        DeviceStatus::from_bits_retain(match &self.interface {
            Interface::Modern(modern) => modern.status(),
            Interface::Legacy(legacy) => legacy.status(),
        })
    }

    fn set_status(&self, status: DeviceStatus) {
        match &self.interface {
            Interface::Modern(modern) => modern.set_status(status.bits()),
            Interface::Legacy(legacy) => legacy.set_status(status.bits()),
        }
    }

    fn add_status(&self, status: DeviceStatus) {
        self.set_status(self.status() | status);
    }

    /// Resets the device, which stops it and detaches its queues.
    pub fn reset(&self) -> Result<(), Why> {
        self.begin_reset();
        let done = wait_until(&self.clock, RESET_TIMEOUT_MILLIS, &mut || self.is_reset());
        if done { Ok(()) } else { Err("it did not finish its reset") }
    }

    /// The same, for a driver that does not wait.
    pub fn begin_reset(&self) {
        self.set_status(DeviceStatus::empty());
    }

    pub fn is_reset(&self) -> bool {
        self.status().is_empty()
    }

    /// Reads a field of the device-specific configuration.
    pub fn config<T: FromBytes + IntoBytes>(&self, offset: usize) -> T {
        match &self.interface {
            Interface::Modern(modern) => modern.config.read(offset),
            Interface::Legacy(legacy) => {
                let mut field = T::new_zeroed();
                legacy.read_config(self.has_vector, offset, field.as_mut_bytes());
                field
            }
        }
    }

    /// After a reset: negotiates what `choose` picks of the offered features, and returns that
    /// (3.1.1). Only the legacy interface leaves `VERSION_1` out.
    pub fn negotiate(&self, choose: &mut dyn FnMut(F) -> F) -> Result<F, Why> {
        self.add_status(DeviceStatus::ACKNOWLEDGE);
        self.add_status(DeviceStatus::DRIVER);
        let offered = match &self.interface {
            Interface::Modern(modern) => modern.offered_features(),
            Interface::Legacy(legacy) => legacy.offered_features().into(),
        };
        let offered = F::from_bits_retain(u128::from(offered).into());
        // The platform's addresses are the physical ones, with or without an IOMMU.
        let chosen = (choose(offered) | F::VERSION_1 | F::ACCESS_PLATFORM) & offered;
        let bits = chosen.bits().to_ne().try_into().unwrap_or(0);
        match &self.interface {
            Interface::Modern(modern) => modern.accept_features(bits),
            // A legacy device cannot refuse them (3.1.2).
            Interface::Legacy(legacy) => {
                legacy.accept_features(hardtack_types::low32(bits));
                return Ok(chosen);
            }
        }
        self.add_status(DeviceStatus::FEATURES_OK);
        let agreed =
            chosen.contains(F::VERSION_1) && self.status().contains(DeviceStatus::FEATURES_OK);
        if agreed { Ok(chosen) } else { Err("it refused the driver's features") }
    }

    /// Memory for its queue number `index`, whose size a legacy device dictates.
    pub fn queue(&self, arena: &mut Arena, index: u16) -> Result<Queue, Error> {
        let entries = match &self.interface {
            Interface::Modern(_) => Queue::SIZE,
            Interface::Legacy(legacy) => legacy.select_queue(index),
        };
        Ok(Queue::new(arena, index, entries)?)
    }

    /// Empties `queue`, and gives it to the device.
    pub fn attach(&self, queue: &mut Queue, interrupts: bool) -> Result<(), Why> {
        let vector = if interrupts && self.has_vector { 0 } else { NO_VECTOR };
        match &self.interface {
            Interface::Modern(modern) => modern.attach(queue, interrupts, vector),
            Interface::Legacy(legacy) => legacy.attach(queue, interrupts, vector),
        }
    }

    /// Sets DRIVER_OK, which lets the device use its queues.
    pub fn start(&self) {
        self.add_status(DeviceStatus::DRIVER_OK);
    }

    /// Makes the chains added to `queue` available, and notifies the device if it wants that.
    pub fn publish(&self, queue: &mut Queue) {
        let Some((doorbell, index)) = queue.publish() else { return };
        match &self.interface {
            Interface::Modern(modern) => modern.notify.write(doorbell, index),
            Interface::Legacy(legacy) => legacy.notify(index),
        }
    }
}
