//! The interface of virtio 1 (4.1.4): structures in memory BARs, which capabilities point to.

use hardtack_types::{high32, join32, low32, pci};
use virtio_spec::pci::CapCfgType;

use super::{NO_QUEUE, Queue};
use crate::platform::Function;
use crate::registers::Registers;
use crate::{Bus, Error, Why};

/// No structure needs more, whatever its capability says.
const MAX_STRUCTURE_LEN: u32 = 1 << 22;

/// Offsets in a capability (4.1.4).
mod cap {
    pub const KIND: u8 = 3;
    pub const BAR: u8 = 4;
    pub const OFFSET: u8 = 8;
    pub const LENGTH: u8 = 12;
    pub const MULTIPLIER: u8 = 16;
}

/// Offsets in the common structure (4.1.4.3).
mod common {
    pub const DEVICE_FEATURE_SELECT: usize = 0;
    pub const DEVICE_FEATURE: usize = 4;
    pub const DRIVER_FEATURE_SELECT: usize = 8;
    pub const DRIVER_FEATURE: usize = 12;
    pub const STATUS: usize = 20;
    pub const QUEUE_SELECT: usize = 22;
    pub const QUEUE_SIZE: usize = 24;
    pub const QUEUE_VECTOR: usize = 26;
    pub const QUEUE_ENABLE: usize = 28;
    pub const QUEUE_NOTIFY_OFF: usize = 30;
    pub const QUEUE_AREAS: [usize; 3] = [32, 40, 48];
}

pub struct Modern {
    common: Registers,
    pub notify: Registers,
    multiplier: usize,
    /// The device-specific configuration.
    pub config: Registers,
}

impl Modern {
    /// Maps its structures, if it has this interface.
    pub fn find(bus: &mut Bus, function: Function) -> Result<Option<Self>, Error> {
        let capability = |kind: CapCfgType| {
            let mut all = function.capabilities().filter(|&(id, _)| id == pci::CAP_ID_VNDR);
            all.find(|&(_, at)| function.read8(at | cap::KIND) == u8::from(kind)).map(|(_, at)| at)
        };
        if capability(CapCfgType::Common).is_none() {
            return Ok(None);
        }
        let mut map = |kind| {
            let at = capability(kind).ok_or("it lacks one of virtio's structures")?;
            let field = |offset| function.read32(at.wrapping_add(offset));
            let bar = function.read8(at.wrapping_add(cap::BAR));
            let len = field(cap::LENGTH).min(MAX_STRUCTURE_LEN);
            let registers = bus.map(function, bar, field(cap::OFFSET), len as usize)?;
            Ok::<_, Error>((registers, field(cap::MULTIPLIER) as usize))
        };
        let (common, config) = (map(CapCfgType::Common)?.0, map(CapCfgType::Device)?.0);
        let (notify, multiplier) = map(CapCfgType::Notify)?;
        Ok(Some(Self { common, notify, multiplier, config }))
    }

    pub fn status(&self) -> u8 {
        self.common.read(common::STATUS)
    }

    pub fn set_status(&self, status: u8) {
        self.common.write(common::STATUS, status);
    }

    pub fn offered_features(&self) -> u64 {
        let [low, high] = [0u32, 1].map(|select| {
            self.common.write(common::DEVICE_FEATURE_SELECT, select);
            self.common.read(common::DEVICE_FEATURE)
        });
        join32(high, low)
    }

    pub fn accept_features(&self, bits: u64) {
        for (select, half) in [(0u32, low32(bits)), (1, high32(bits))] {
            self.common.write(common::DRIVER_FEATURE_SELECT, select);
            self.common.write(common::DRIVER_FEATURE, half);
        }
    }

    pub fn attach(&self, queue: &mut Queue, interrupts: bool, vector: u16) -> Result<(), Why> {
        self.common.write(common::QUEUE_SELECT, queue.index);
        let size = self.common.read::<u16>(common::QUEUE_SIZE).min(queue.capacity);
        if !size.is_power_of_two() {
            return Err(NO_QUEUE);
        }
        let doorbell = usize::from(self.common.read::<u16>(common::QUEUE_NOTIFY_OFF));
        queue.reset(size, doorbell.saturating_mul(self.multiplier), interrupts);
        self.common.write(common::QUEUE_SIZE, size);
        self.common.write(common::QUEUE_VECTOR, vector);
        for (offset, area) in common::QUEUE_AREAS.into_iter().zip(queue.areas()) {
            self.common.write_halves(offset, area.get());
        }
        self.common.write(common::QUEUE_ENABLE, 1u16);
        Ok(())
    }
}
