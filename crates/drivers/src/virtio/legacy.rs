//! The legacy interface (4.1.4.10): a header of I/O ports in BAR 0, with 32 feature bits and queues
//! whose size and layout are not the driver's to choose.

#![expect(unsafe_code, reason = "reaches I/O ports, and makes them decode")]

use core::sync::atomic::{Ordering, fence};

use hardtack_types::{PAGE_SIZE, pci};
use x86::io::{inb, inl, inw, outb, outl, outw};

use super::{NO_QUEUE, NO_VECTOR, Queue};
use crate::platform::Function;
use crate::{Bus, Why};

/// Offsets among the ports.
mod header {
    pub const DEVICE_FEATURES: u16 = 0;
    pub const DRIVER_FEATURES: u16 = 4;
    pub const QUEUE_PAGE: u16 = 8;
    pub const QUEUE_SIZE: u16 = 12;
    pub const QUEUE_SELECT: u16 = 14;
    pub const QUEUE_NOTIFY: u16 = 16;
    pub const STATUS: u16 = 18;
    /// It is there only while MSI-X is on.
    pub const QUEUE_VECTOR: u16 = 22;
    pub const LEN: u16 = 20;
    pub const LEN_WITH_MSIX: u16 = 24;
}

/// `base` is the first port of a virtio function that has been taken over, and that decodes them.
pub struct Legacy {
    base: u16,
}

impl Legacy {
    pub fn new(bus: &Bus, function: Function) -> Result<Self, Why> {
        let bar = function.read32(pci::BASE_ADDRESS_0);
        if function.read8(pci::CLASS_REVISION) != 0 || bar & pci::BASE_ADDRESS_SPACE_IO == 0 {
            return Err("it has neither of virtio's interfaces");
        }
        let base = u16::try_from(bar & !3).ok().filter(|&base| base != 0);
        let base = base.ok_or("the firmware gave it no I/O ports")?;
        bus.enable_bridges(function, pci::COMMAND_IO);
        // SAFETY: the function can only decode the ports that the firmware gave it.
        unsafe {
            function.write16(pci::COMMAND, function.read16(pci::COMMAND) | pci::COMMAND_IO);
        }
        Ok(Self { base })
    }

    fn port(&self, offset: u16) -> u16 {
        self.base.wrapping_add(offset)
    }

    pub fn status(&self) -> u8 {
        // SAFETY: the port is the function's.
        unsafe { inb(self.port(header::STATUS)) }
    }

    pub fn set_status(&self, status: u8) {
        fence(Ordering::Release);
        // SAFETY: the port is the function's, which knows no address but those of its queues.
        unsafe { outb(self.port(header::STATUS), status) }
    }

    pub fn offered_features(&self) -> u32 {
        // SAFETY: the port is the function's.
        unsafe { inl(self.port(header::DEVICE_FEATURES)) }
    }

    pub fn accept_features(&self, bits: u32) {
        // SAFETY: the port is the function's.
        unsafe { outl(self.port(header::DRIVER_FEATURES), bits) }
    }

    /// Reads from the device-specific configuration, which follows the header.
    pub fn read_config(&self, has_msix: bool, offset: usize, into: &mut [u8]) {
        let start = if has_msix { header::LEN_WITH_MSIX } else { header::LEN };
        for (at, byte) in (start..=u8::MAX.into()).skip(offset).zip(into) {
            // SAFETY: drivers ask only for fields that the device has, and reading has no effect.
            *byte = unsafe { inb(self.port(at)) };
        }
    }

    /// Returns the queue's size, which is zero if there is none.
    pub fn select_queue(&self, index: u16) -> u16 {
        // SAFETY: the ports are the function's.
        unsafe {
            outw(self.port(header::QUEUE_SELECT), index);
            inw(self.port(header::QUEUE_SIZE))
        }
    }

    pub fn attach(&self, queue: &mut Queue, interrupts: bool, vector: u16) -> Result<(), Why> {
        let size = self.select_queue(queue.index);
        if !size.is_power_of_two() || size != queue.capacity {
            return Err(NO_QUEUE);
        }
        let [table, ..] = queue.areas();
        let page = u32::try_from(table.get() / PAGE_SIZE);
        let page = page.map_err(|_| "its queues cannot be in RAM above 16 TiB")?;
        queue.reset(size, 0, interrupts);
        // SAFETY: the ports are the function's. `queue` has the layout that it expects at `page`.
        unsafe {
            outl(self.port(header::QUEUE_PAGE), page);
            // A reset leaves each queue without a vector.
            if vector != NO_VECTOR {
                outw(self.port(header::QUEUE_VECTOR), vector);
            }
        }
        Ok(())
    }

    pub fn notify(&self, index: u16) {
        // SAFETY: the port is the function's, which knows no address but those of its queues.
        unsafe { outw(self.port(header::QUEUE_NOTIFY), index) }
    }
}
