//! The common configuration structure (4.1.4.3): status, features and the queues' set-up.

use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::{Width, high32, join32, low8, low16, low32, to_usize};
use virtio_spec::DeviceStatus;

use super::queue::Queue;
use super::spec::{NO_VECTOR, common};
use super::{Device, Fault, Features, QUEUE_CAPACITY, QUEUE_SIZE};

const TRANSPORT_FEATURES: Features =
    Features::VERSION_1.union(Features::INDIRECT_DESC).union(Features::EVENT_IDX);

/// The transport's state that a device reset clears. A field answers only to an access of its own
/// width, or of 32 bits if it has 64 (4.1.3.1).
#[derive(Debug)]
pub(super) struct Common {
    /// The features that the driver has written.
    pub features: Features,
    pub config_vector: u16,
    /// Why the device needs a reset.
    pub fault: Option<Fault>,
    /// The mask of the queues that have been notified or woken, and are due to be served.
    pub notified: u32,
    status: DeviceStatus,
    device_feature_select: u32,
    driver_feature_select: u32,
    queue_select: u16,
    pub queue_count: u16,
    queues: [Queue; QUEUE_CAPACITY],
}

impl Common {
    #[inline(never)]
    pub fn new(queue_count: u16) -> Self {
        Self {
            features: Features::empty(),
            config_vector: NO_VECTOR,
            fault: None,
            notified: 0,
            status: DeviceStatus::empty(),
            device_feature_select: 0,
            driver_feature_select: 0,
            queue_select: 0,
            queue_count,
            // This is a loop, which the array's `default` is not.
            queues: [Queue::default(); _],
        }
    }

    /// Whether the device may use its queues.
    pub fn is_live(&self) -> bool {
        self.status.contains(DeviceStatus::FEATURES_OK | DeviceStatus::DRIVER_OK)
            && !self.status.contains(DeviceStatus::FAILED)
            && self.fault.is_none()
    }

    pub fn queue(&self, index: u16) -> Option<&Queue> {
        self.queues.get(usize::from(index)).filter(|_| index < self.queue_count)
    }

    pub fn queue_mut(&mut self, index: u16) -> Option<&mut Queue> {
        self.queues.get_mut(usize::from(index)).filter(|_| index < self.queue_count)
    }

    /// Makes a queue due, if it is enabled, and leaves it to the lowest vCPU in the mask `caller`.
    pub fn wake(&mut self, index: u16, caller: u64) {
        if let Some(queue) = self.queue_mut(index).filter(|queue| queue.is_enabled) {
            queue.server = low8((caller.trailing_zeros() % u64::BITS).into());
            self.notified |= 1 << index;
        }
    }

    /// Whether the queue's last wake left it to a vCPU in the mask `caller`.
    pub fn falls_to(&self, index: u16, caller: u64) -> bool {
        self.queue(index).is_some_and(|queue| caller.wrapping_shr(queue.server.into()) & 1 != 0)
    }

    /// The first due queue after `last`, in a circle, that falls to `caller`.
    pub fn next_due(&self, last: u16, caller: u64) -> Option<u16> {
        let first = u32::from(last).wrapping_add(1);
        let mut due = self.notified.rotate_right(first);
        while due != 0 {
            let index = low16((due.trailing_zeros().wrapping_add(first) % u32::BITS).into());
            if self.falls_to(index, caller) {
                return Some(index);
            }
            due &= due.wrapping_sub(1);
        }
        None
    }

    /// Leaves every due queue to `caller`.
    pub fn adopt_due(&mut self, caller: u64) {
        for index in 0..self.queue_count {
            if self.notified & 1 << index != 0 {
                self.wake(index, caller);
            }
        }
    }

    pub fn read(&self, offset: u64, width: Width, device: &impl Device) -> u32 {
        match (offset, width) {
            (common::DEVICE_FEATURE_SELECT, Width::Dword) => self.device_feature_select,
            (common::DEVICE_FEATURE, Width::Dword) => {
                feature_word(offered(device), self.device_feature_select)
            }
            (common::DRIVER_FEATURE_SELECT, Width::Dword) => self.driver_feature_select,
            (common::DRIVER_FEATURE, Width::Dword) => {
                feature_word(self.features, self.driver_feature_select)
            }
            (common::CONFIG_VECTOR, Width::Word) => self.config_vector.into(),
            (common::NUM_QUEUES, Width::Word) => self.queue_count.into(),
            (common::STATUS, Width::Byte) => {
                let mut status = self.status;
                status.set(DeviceStatus::DEVICE_NEEDS_RESET, self.fault.is_some());
                status.bits().into()
            }
            (common::QUEUE_SELECT, Width::Word) => self.queue_select.into(),
            _ => self.read_queue(offset, width).unwrap_or(0),
        }
    }

    fn read_queue(&self, offset: u64, width: Width) -> Option<u32> {
        let queue = self.queue(self.queue_select)?;
        Some(match (offset, width) {
            (common::QUEUE_SIZE, Width::Word) => queue.size.into(),
            (common::QUEUE_VECTOR, Width::Word) => queue.vector.into(),
            (common::QUEUE_ENABLE, Width::Word) => queue.is_enabled.into(),
            (common::QUEUE_NOTIFY_OFF, Width::Word) => self.queue_select.into(),
            _ => {
                let (area, is_high) = area_half(offset, width)?;
                let address = queue.areas.get(area)?.0;
                if is_high { high32(address) } else { low32(address) }
            }
        })
    }

    /// Any write but the one that resets the device.
    pub fn write(&mut self, offset: u64, width: Width, value: u32, device: &mut impl Device) {
        match (offset, width) {
            (common::DEVICE_FEATURE_SELECT, Width::Dword) => self.device_feature_select = value,
            (common::DRIVER_FEATURE_SELECT, Width::Dword) => self.driver_feature_select = value,
            (common::DRIVER_FEATURE, Width::Dword) => self.write_features(value),
            (common::CONFIG_VECTOR, Width::Word) => self.config_vector = self.vector(value),
            (common::STATUS, Width::Byte) => self.write_status(low8(value.into()), device),
            (common::QUEUE_SELECT, Width::Word) => self.queue_select = low16(value.into()),
            _ => _ = self.write_queue(offset, width, value),
        }
    }

    fn write_queue(&mut self, offset: u64, width: Width, value: u32) -> Option<()> {
        let (word, vector) = (low16(value.into()), self.vector(value));
        let queue = self.queue_mut(self.queue_select)?;
        match (offset, width) {
            (common::QUEUE_VECTOR, Width::Word) => queue.vector = vector,
            _ if queue.is_enabled => {}
            (common::QUEUE_SIZE, Width::Word) if word.is_power_of_two() && word <= QUEUE_SIZE => {
                queue.size = word;
            }
            (common::QUEUE_ENABLE, Width::Word) => queue.is_enabled = word == 1,
            _ => {
                let (area, is_high) = area_half(offset, width)?;
                let address = &mut queue.areas.get_mut(area)?.0;
                *address = match is_high {
                    true => join32(value, low32(*address)),
                    false => join32(high32(*address), value),
                };
            }
        }
        Some(())
    }

    /// How many MSI-X vectors there are: one for each queue, and one for the configuration.
    pub fn vectors(&self) -> u16 {
        self.queue_count.saturating_add(1)
    }

    /// A vector that does not exist reads back as none, which tells the driver (4.1.5.1.2).
    fn vector(&self, value: u32) -> u16 {
        Some(low16(value.into())).filter(|&vector| vector < self.vectors()).unwrap_or(NO_VECTOR)
    }

    fn write_features(&mut self, value: u32) {
        let mut bytes = self.features.bits().to_le_bytes();
        if !self.status.contains(DeviceStatus::FEATURES_OK)
            && let Some(word) = bytes.as_chunks_mut().0.get_mut(self.driver_feature_select as usize)
        {
            *word = value.to_le_bytes();
            self.features = Features::from_bits_retain(u128::from_le_bytes(bytes).into());
        }
    }

    /// Only a reset clears a bit (2.1.1), and features that we cannot honour are refused (3.1.1).
    fn write_status(&mut self, value: u8, device: &mut impl Device) {
        let mut added = DeviceStatus::from_bits_truncate(value).difference(self.status);
        if added.contains(DeviceStatus::FEATURES_OK) {
            if self.features.contains(Features::VERSION_1)
                && offered(device).contains(self.features)
            {
                device.negotiated(self.features);
            } else {
                added.remove(DeviceStatus::FEATURES_OK);
            }
        }
        self.status |= added;
    }

    /// Saves or restores it. A restored `device` is told its features, and has all its queues due, as
    /// the driver may have been asked not to notify.
    pub fn visit(&mut self, archive: &mut Archive, device: &mut impl Device) {
        use Fault::{Index, Indirect, NotRam, Order, Overrun, TooLong, TooShort};
        let Self {
            features,
            config_vector,
            fault,
            notified: _,
            status,
            device_feature_select,
            driver_feature_select,
            queue_select,
            queue_count,
            queues,
        } = self;
        *features = Features::from_bits_retain(archive.pass(features.bits().to_ne()).into());
        *status = DeviceStatus::from_bits_truncate(archive.pass(status.bits()));
        [device_feature_select, driver_feature_select].into_iter().for_each(|it| it.visit(archive));
        [config_vector, queue_select].into_iter().for_each(|word| word.visit(archive));
        let faults = [
            None,
            Some(NotRam),
            Some(Overrun),
            Some(Index),
            Some(TooLong),
            Some(Indirect),
            Some(Order),
            Some(TooShort),
        ];
        archive.one_of(fault, &faults);
        archive.expect(*queue_count);
        queues.iter_mut().take((*queue_count).into()).for_each(|queue| queue.visit(archive));
        if archive.is_restoring()
            && status.contains(DeviceStatus::FEATURES_OK)
            && archive.require(offered(device).contains(*features))
        {
            device.negotiated(*features);
            (0..self.queue_count).for_each(|queue| self.wake(queue, 1));
        }
    }
}

fn offered(device: &impl Device) -> Features {
    device.features() | TRANSPORT_FEATURES
}

fn feature_word(features: Features, select: u32) -> u32 {
    let bytes = features.bits().to_le_bytes();
    bytes.as_chunks().0.get(select as usize).map_or(0, |&word| u32::from_le_bytes(word))
}

/// Which of a queue's three addresses an access names, and whether its high half.
fn area_half(offset: u64, width: Width) -> Option<(usize, bool)> {
    let offset = offset.checked_sub(common::QUEUE_AREAS)?;
    (width == Width::Dword && offset % 4 == 0).then_some((to_usize(offset / 8), offset % 8 != 0))
}

#[cfg(test)]
mod tests {
    use hardtack_types::Width::{Byte, Dword, Qword, Word};

    use crate::virtio::driver::*;

    #[test]
    fn only_offered_features_with_version_1_are_accepted_and_then_they_stay() {
        let mut driver = Driver::new(Echo::default());
        let offered = [0, 1, 2, 0xffff_ffff].map(|select| {
            driver.set_common(0, Dword, select);
            driver.common(4, Dword)
        });
        assert_eq!(offered, [F_INDIRECT | F_EVENT_IDX, 1, 0, 0]);
        assert!(!driver.negotiate(F_INDIRECT));
        assert!(!driver.negotiate(F_VERSION_1 | 1));
        assert!(driver.negotiate(F_VERSION_1));
        driver.set_common(12, Dword, 0xff);
        assert_eq!(driver.common(12, Dword), 1);
    }

    #[test]
    fn a_queue_is_set_up_only_before_it_is_enabled() {
        let mut driver = Driver::new(Echo::default());
        for (size, kept) in [(0, 256), (24, 256), (512, 256), (16, 16)] {
            driver.set_common(24, Word, size);
            assert_eq!(driver.common(24, Word), kept);
        }
        driver.set_common(40, Qword, 0x1_0000_2000);
        driver.set_common(28, Word, 1);
        driver.set_common(24, Word, 8);
        driver.set_common(40, Qword, 0);
        assert_eq!((driver.common(24, Word), driver.common(40, Qword)), (16, 0x1_0000_2000));

        driver.set_common(22, Word, 2);
        assert_eq!((driver.common(18, Word), driver.common(24, Word)), (2, 0));
    }

    #[test]
    fn a_vector_beyond_the_table_reads_back_as_none() {
        let mut driver = Driver::new(Echo::default());
        for field in [16, 26] {
            for (vector, kept) in [(2, 2), (3, 0xffff)] {
                driver.set_common(field, Word, vector);
                assert_eq!(driver.common(field, Word), kept);
            }
        }
    }

    #[test]
    fn work_waits_for_driver_ok_and_bus_mastering() {
        let mut driver = Driver::start(Echo::default(), 0, 4);
        driver.negotiate(F_VERSION_1);
        driver.enable_queue(0, [TABLE, AVAILABLE, USED]);
        driver.submit(&[(DATA, 1, 0)]);
        assert!(!driver.pci.has_work());
        driver.set_config(0x04, Word, 0b010);
        driver.set_common(20, Byte, 0b1111);
        driver.run();
        assert_eq!(driver.ram.traffic.get(), 0);
        driver.set_config(0x04, Word, 0b110);
        assert_eq!((driver.pci.has_work(), driver.used_index()), (true, 0));
        driver.run();
        assert_eq!((driver.pci.has_work(), driver.used_index()), (false, 1));
    }

    #[test]
    fn a_broken_ring_stops_the_device_until_it_is_reset() {
        let mut driver = Driver::start(Echo::default(), 0, 4);
        driver.enable_msix();
        driver.submit(&[(DATA, 1, 0)]);
        driver.offer(99);
        driver.run();
        assert_eq!((driver.vectors(), driver.isr()), ([0, 1].into(), 0b10));

        driver.set_common(20, Byte, 0b1111);
        driver.submit(&[(DATA, 1, 0)]);
        driver.run();
        assert_eq!((driver.common(20, Byte), driver.used_index()), (0x4f, 1));

        driver.restart(0, 4);
        driver.submit(&[(DATA, 1, 0)]);
        driver.run();
        assert_eq!((driver.common(20, Byte), driver.used_index()), (0x0f, 1));
    }
}
