//! Virtio over PCI (4.1), without the legacy interface.

use core::mem;
use core::ops::Range;

use hardtack_types::snapshot;
use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::{
    GuestRam, PAGE_SIZE, Width, high32, join32, low8, low16, low32, pci, to_usize,
};
use virtio_spec::DeviceStatus;
use virtio_spec::pci::{CapCfgType, IsrStatus};

use super::common::Common;
use super::spec::{self, cap, common};
use super::{Device, Fault, Id, MAX_QUEUES, Pass, Progress, QUEUE_CAPACITY};
use crate::msi::Msi;
use crate::pci::{ByteLanes, Header, Identity, Msix};

/// Where each structure lies in the BAR. Notifications have a page to themselves, and MSI-X must.
mod bar {
    pub const COMMON: u64 = 0x0000;
    pub const ISR: u64 = 0x0800;
    pub const DEVICE: u64 = 0x1000;
    pub const NOTIFY: u64 = 0x2000;
    pub const MSIX_TABLE: u64 = 0x3000;
    pub const MSIX_PENDING: u64 = 0x3800;
    pub const SIZE: u64 = 0x4000;
    /// The distance between two queues' notification addresses.
    pub const NOTIFY_STRIDE: u64 = 4;
}

/// Where each capability lies in configuration space, in the list's order.
mod list {
    use super::{cap, pci};

    pub const MSIX: u8 = pci::STD_HEADER_SIZEOF;
    pub const MSIX_TABLE: u8 = MSIX + pci::MSIX_TABLE;
    pub const MSIX_PENDING: u8 = MSIX + pci::MSIX_PBA;
    pub const COMMON: u8 = MSIX + pci::CAP_MSIX_SIZEOF;
    pub const ISR: u8 = COMMON + cap::SIZE;
    pub const NOTIFY: u8 = ISR + cap::SIZE;
    pub const ACCESS: u8 = NOTIFY + cap::SIZE_WITH_EXTRA;
    pub const ACCESS_BAR: u8 = ACCESS + cap::BAR;
    pub const ACCESS_OFFSET: u8 = ACCESS + cap::OFFSET;
    pub const ACCESS_LENGTH: u8 = ACCESS + cap::LENGTH;
    pub const ACCESS_DATA: u8 = ACCESS + cap::EXTRA;
    pub const DEVICE: u8 = ACCESS + cap::SIZE_WITH_EXTRA;
    pub const END: u8 = DEVICE + cap::SIZE;
}

/// The window onto the BAR from configuration space (4.1.4.9).
#[derive(Clone, Copy, Debug, Default)]
struct ConfigAccess {
    bar: u8,
    offset: u32,
    length: u32,
    data: u32,
}

snapshot!(ConfigAccess { bar, offset, length, data });

impl ConfigAccess {
    fn target(self) -> Option<(u64, Width)> {
        let widths = [Width::Byte, Width::Word, Width::Dword];
        let width = widths.into_iter().find(|width| self.length == width.bytes().into())?;
        (self.bar == 0).then_some((self.offset.into(), width))
    }
}

/// A virtio device as a PCI function.
///
/// Any `&mut` method may change [`intx`](Self::intx). A write to the BAR or to configuration space
/// may give it [work](Self::has_work), and the latter may move its [`window`](Self::window).
pub struct VirtioPci<D> {
    device: D,
    slot: u8,
    header: Header<{ bar::SIZE }>,
    msix: Msix<{ QUEUE_CAPACITY + 1 }>,
    access: ConfigAccess,
    common: Common,
    isr: IsrStatus,
    last_served: u16,
    /// The mask of the vCPUs whose work the caller does.
    caller: u64,
}

impl<D: Device> VirtioPci<D> {
    /// The function in `slot` at power-on: its BAR decodes at the slot's place in the PCI window.
    pub fn new(slot: u8, device: D) -> Self {
        const { assert!(D::QUEUES <= MAX_QUEUES) };
        let common = Common::new(device.queue_count());
        Self {
            device,
            slot,
            header: Header::new(identity(D::ID), slot),
            msix: Msix::new(common.vectors()),
            access: ConfigAccess::default(),
            common,
            isr: IsrStatus::empty(),
            last_served: 0,
            caller: u64::MAX,
        }
    }

    /// Returns to the power-on state. What lies behind the device, such as a disk, is left alone.
    pub fn reset(&mut self) {
        self.reset_device();
        self.header = Header::new(identity(D::ID), self.slot);
        self.msix = Msix::new(self.common.vectors());
        self.access = ConfigAccess::default();
    }

    fn reset_device(&mut self) {
        self.device.reset();
        self.common = Common::new(self.common.queue_count);
        self.isr = IsrStatus::empty();
        self.msix.clear_pending();
    }

    /// The device inside.
    pub fn device_mut(&mut self) -> &mut D {
        &mut self.device
    }

    /// The guest-physical addresses that the BAR decodes. The guest may put it over anything.
    pub fn window(&self) -> Option<Range<u64>> {
        self.header.window()
    }

    /// The level of INTA.
    pub fn intx(&self) -> bool {
        self.is_interrupting() && self.header.allows_intx()
    }

    fn is_interrupting(&self) -> bool {
        !self.isr.is_empty() && !self.msix.is_enabled()
    }

    /// Why the device has stopped until its driver resets it, if it has.
    pub fn fault(&self) -> Option<Fault> {
        self.common.fault
    }

    /// Reads a configuration register.
    pub fn read_config(&mut self, register: u16, width: Width) -> u64 {
        let Some(lanes) = ByteLanes::new(register, width) else { return width.mask() };
        if lanes.dword == list::ACCESS_DATA
            && let Some((offset, width)) = self.access.target()
        {
            self.access.data = low32(self.read_bar(offset, width));
        }
        lanes.extract(self.config_dword(lanes.dword))
    }

    /// Writes a configuration register, and sends the messages that this unmasks.
    pub fn write_config(
        &mut self,
        register: u16,
        width: Width,
        value: u64,
        send: &mut impl FnMut(Msi),
    ) {
        let Some(lanes) = ByteLanes::new(register, width) else { return };
        let value = lanes.merge(self.config_dword(lanes.dword), value);
        match lanes.dword {
            list::MSIX => self.msix.write_control(value),
            list::ACCESS_BAR => self.access.bar = low8(value.into()),
            list::ACCESS_OFFSET => self.access.offset = value,
            list::ACCESS_LENGTH => self.access.length = value,
            list::ACCESS_DATA => {
                self.access.data = value;
                if let Some((offset, width)) = self.access.target() {
                    self.write_bar(offset, width, value.into(), send);
                }
            }
            _ => self.header.write(lanes.dword, value),
        }
        // Work that waited for bus mastering may be that of a vCPU that will not look again.
        self.common.adopt_due(self.caller);
        self.deliver(send);
    }

    fn config_dword(&self, at: u8) -> u32 {
        let config_size = (self.device.config().len() as u64).min(PAGE_SIZE);
        // Linux refuses a device whose configuration structure is there but empty.
        let after_access = if config_size == 0 { 0 } else { list::DEVICE };
        let (start, next, kind, offset, length) = match at {
            ..list::MSIX => return self.header.read(at, self.is_interrupting()),
            list::MSIX => return self.msix.read_control(list::COMMON),
            list::MSIX_TABLE => return low32(bar::MSIX_TABLE),
            list::MSIX_PENDING => return low32(bar::MSIX_PENDING),
            list::ACCESS_BAR => return self.access.bar.into(),
            list::ACCESS_OFFSET => return self.access.offset,
            list::ACCESS_LENGTH => return self.access.length,
            list::ACCESS_DATA => return self.access.data,
            list::COMMON..list::ISR => {
                (list::COMMON, list::ISR, CapCfgType::Common, bar::COMMON, common::SIZE)
            }
            list::ISR..list::NOTIFY => (list::ISR, list::NOTIFY, CapCfgType::Isr, bar::ISR, 1),
            list::NOTIFY..list::ACCESS => {
                (list::NOTIFY, list::ACCESS, CapCfgType::Notify, bar::NOTIFY, PAGE_SIZE)
            }
            list::ACCESS => (list::ACCESS, after_access, CapCfgType::Pci, 0, 0),
            list::DEVICE..list::END if config_size > 0 => {
                (list::DEVICE, 0, CapCfgType::Device, bar::DEVICE, config_size)
            }
            _ => return 0,
        };
        let size = match kind {
            CapCfgType::Notify | CapCfgType::Pci => cap::SIZE_WITH_EXTRA,
            _ => cap::SIZE,
        };
        match at.wrapping_sub(start) {
            0 => u32::from_le_bytes([pci::CAP_ID_VNDR, next, size, kind.into()]),
            cap::OFFSET => low32(offset),
            cap::LENGTH => low32(length),
            cap::EXTRA => low32(bar::NOTIFY_STRIDE),
            _ => 0,
        }
    }

    /// Reads at `offset` from the start of the [`window`](Self::window).
    pub fn read_bar(&mut self, offset: u64, width: Width) -> u64 {
        if width == Width::Qword {
            let low = self.read_narrow(offset, Width::Dword);
            return join32(self.read_narrow(offset.saturating_add(4), Width::Dword), low);
        }
        u64::from(self.read_narrow(offset, width)) & width.mask()
    }

    fn read_narrow(&mut self, offset: u64, width: Width) -> u32 {
        match offset {
            common::STATUS if width == Width::Byte => {
                match self.common.read(offset, width, &self.device) {
                    0 if !self.device.has_let_go() => DeviceStatus::ACKNOWLEDGE.bits().into(),
                    status => status,
                }
            }
            bar::COMMON..common::SIZE => self.common.read(offset, width, &self.device),
            bar::ISR => mem::take(&mut self.isr).bits().into(),
            bar::DEVICE..bar::NOTIFY => {
                let bytes = self.device.config().get(config_range(offset, width));
                bytes.unwrap_or(&[]).iter().rfold(0, |value, &byte| value << 8 | u32::from(byte))
            }
            bar::MSIX_TABLE..bar::MSIX_PENDING => self.msix.read_table(page_offset(offset)),
            bar::MSIX_PENDING => self.msix.pending(),
            _ => 0,
        }
    }

    /// Writes at `offset` from the start of the [`window`](Self::window), and sends the messages
    /// that this unmasks. A notification only marks its queue for [`serve`](Self::serve).
    pub fn write_bar(&mut self, offset: u64, width: Width, value: u64, send: &mut impl FnMut(Msi)) {
        self.write_narrow(offset, width.min(Width::Dword), low32(value & width.mask()));
        if width == Width::Qword {
            self.write_narrow(offset.saturating_add(4), Width::Dword, high32(value));
        }
        self.deliver(send);
    }

    fn write_narrow(&mut self, offset: u64, width: Width, value: u32) {
        match offset {
            bar::NOTIFY..bar::MSIX_TABLE => {
                self.wake(low16(offset % PAGE_SIZE / bar::NOTIFY_STRIDE))
            }
            common::STATUS if width == Width::Byte && value == 0 => self.reset_device(),
            bar::COMMON..common::SIZE => {
                self.common.write(offset, width, value, &mut self.device);
                // Likewise for work that waited for DRIVER_OK.
                self.common.adopt_due(self.caller);
            }
            bar::DEVICE..bar::NOTIFY => {
                let range = config_range(offset, width);
                if range.end <= self.device.config().len()
                    && let Some(bytes) = value.to_le_bytes().get(..range.len())
                {
                    self.device.write_config(range.start, bytes);
                }
            }
            bar::MSIX_TABLE..bar::MSIX_PENDING if width == Width::Dword => {
                self.msix.write_table(page_offset(offset), value);
            }
            _ => {}
        }
    }

    /// Marks a queue as the driver's notification does, for work that arises on the host's side.
    pub fn wake(&mut self, queue: u16) {
        self.common.wake(queue, self.caller);
    }

    /// Whether [`serve`](Self::serve) has anything to do.
    pub fn has_work(&self) -> bool {
        self.next_queue().is_some()
    }

    /// Does one [slice](crate::budget::Budget::SLICE) of work, and interrupts for what it finished.
    pub fn serve(&mut self, ram: &impl GuestRam, send: &mut impl FnMut(Msi)) -> Progress {
        let Some(index) = self.next_queue() else { return Progress::Idle };
        self.last_served = index;
        if let Err(fault) = self.serve_queue(index, ram) {
            // 2.1.2: a device that needs a reset says so by a configuration change.
            self.common.fault = Some(fault);
            self.isr |= IsrStatus::DEVICE_CONFIGURATION_INTERRUPT;
            self.msix.raise(self.common.config_vector);
        }
        self.deliver(send);
        if self.has_work() { Progress::More } else { Progress::Idle }
    }

    fn serve_queue(&mut self, index: u16, ram: &impl GuestRam) -> Result<(), Fault> {
        let features = self.common.features;
        let Some(queue) = self.common.queue_mut(index) else { return Ok(()) };
        let mut pass = Pass::new(queue, features, ram);
        let served = self.device.serve(index, &mut pass);
        let was_cut_short = pass.budget.is_spent();
        // Requests that came before a fault were carried out, and the driver must learn of them.
        if pass.finish()? {
            self.device.interrupted(index);
            if self.msix.is_enabled() {
                self.msix.raise(queue.vector);
            } else {
                self.isr |= IsrStatus::QUEUE_INTERRUPT;
            }
        }
        self.common.notified &= !(u32::from(!was_cut_short) << index);
        served
    }

    fn deliver(&mut self, send: &mut impl FnMut(Msi)) {
        if self.header.is_bus_master() {
            self.msix.deliver(send);
        }
    }
}

/// Several vCPUs, of which each serves the queues that it has notified or woken. Internal to
/// Hardtack's crates.
#[doc(hidden)]
impl<D: Device> VirtioPci<D> {
    /// Makes the calls that follow those of a task that does the work of this mask of vCPUs.
    pub fn set_caller(&mut self, vcpus: u64) {
        self.caller = vcpus;
    }

    /// Whether the caller does the work of `vcpu`.
    pub fn acts_for(&self, vcpu: u8) -> bool {
        self.caller.wrapping_shr(vcpu.into()) & 1 != 0
    }

    /// Whether the caller serves `queue`, and so keeps its deadline.
    pub fn is_server_of(&self, queue: u16) -> bool {
        self.common.falls_to(queue, self.caller)
    }

    /// The queue that [`serve`](Self::serve) would work on. The caller's queues are served
    /// round-robin, so that a busy one starves no other.
    pub fn next_queue(&self) -> Option<u16> {
        let may_work = self.common.is_live() && self.header.is_bus_master();
        may_work.then(|| self.common.next_due(self.last_served, self.caller))?
    }

    /// The message by which `queue` interrupts, if it has one.
    pub fn message(&self, queue: u16) -> Option<Msi> {
        self.msix.message(self.common.queue(queue)?.vector)
    }
}

/// The transport's part. A restore must follow a reset, and leaves all work to the first vCPU.
impl<D: Device> Snapshot for VirtioPci<D> {
    fn visit(&mut self, archive: &mut Archive) {
        let Self { device, slot: _, header, msix, access, common, isr, last_served: _, caller: _ } =
            self;
        archive.expect(u8::from(D::ID));
        header.visit(archive);
        msix.visit(archive);
        access.visit(archive);
        *isr = IsrStatus::from_bits_truncate(archive.pass(isr.bits()));
        common.visit(archive, device);
    }
}

fn identity(id: Id) -> Identity {
    Identity {
        vendor: spec::PCI_VENDOR,
        device: spec::PCI_DEVICE_BASE.saturating_add(u8::from(id).into()),
        class: match id {
            Id::Block => pci::CLASS_STORAGE_OTHER,
            Id::Net => pci::CLASS_NETWORK_ETHERNET,
            _ => pci::CLASS_OTHERS,
        },
        revision: spec::PCI_REVISION,
    }
}

fn page_offset(offset: u64) -> usize {
    to_usize(offset % PAGE_SIZE)
}

/// The bytes of the device's configuration structure that an access to its page covers.
fn config_range(offset: u64, width: Width) -> Range<usize> {
    let start = page_offset(offset);
    start..start.saturating_add(width.bytes().into())
}

#[cfg(test)]
mod tests {
    use hardtack_types::Width::{Byte, Dword, Qword, Word};

    use super::*;
    use crate::virtio::driver::*;

    fn request(driver: &mut Driver<Echo>) {
        driver.submit(&[(DATA, 1, 0)]);
        driver.run();
    }

    #[test]
    fn it_is_a_modern_function_whose_structures_lie_in_its_bar() {
        let mut driver = Driver::new(Echo::default());
        assert_eq!(driver.pci.read_config(0, Dword), 0x1043_1af4);
        for (kind, size, length) in [(1, 16, 56), (2, 20, 4096), (3, 16, 1), (4, 16, 8), (5, 20, 0)]
        {
            let at = driver.capability(0x09, Some(kind)).unwrap();
            let fields = [(2, Byte), (4, Byte), (12, Dword)];
            let fields = fields.map(|(offset, width)| driver.pci.read_config(at + offset, width));
            assert_eq!(fields, [size, 0, length]);
            assert!(driver.structure(kind) + length <= 0x3000);
        }
    }

    #[test]
    fn intx_holds_until_the_isr_is_read() {
        let mut driver = Driver::start(Echo::default(), 0, 4);
        let levels = |driver: &mut Driver<_>| {
            (driver.pci.intx(), driver.pci.read_config(0x06, Word) & 0b1000 != 0)
        };
        request(&mut driver);
        assert_eq!(levels(&mut driver), (true, true));
        driver.set_config(0x05, Byte, 0b100);
        assert_eq!(levels(&mut driver), (false, true));
        driver.set_config(0x05, Byte, 0);
        assert_eq!(levels(&mut driver), (true, true));
        assert_eq!([driver.isr(), driver.isr()], [1, 0]);
        assert_eq!(levels(&mut driver), (false, false));
    }

    #[test]
    fn a_masked_message_is_sent_by_the_write_that_lets_it_go() {
        let mut driver = Driver::start(Echo::default(), 0, 4);
        driver.enable_msix();
        let (control, mask) = (u16::from(list::MSIX) + 2, bar::MSIX_TABLE + 28);
        let pending = driver.pci.read_config(control + 6, Dword);

        driver.set_bar(mask, Dword, 1);
        request(&mut driver);
        assert_eq!((driver.pci.read_bar(pending, Qword), driver.pci.intx()), (0b10, false));
        assert_eq!(driver.vectors(), []);
        driver.set_bar(mask, Dword, 0);
        assert_eq!(driver.vectors(), [1]);

        driver.set_config(control, Word, 0xc000);
        request(&mut driver);
        driver.set_config(0x04, Word, 0b010);
        driver.set_config(control, Word, 0x8000);
        assert_eq!(driver.vectors(), []);
        driver.set_config(0x04, Word, 0b110);
        assert_eq!(driver.vectors(), [1]);

        driver.set_bar(mask, Dword, 1);
        request(&mut driver);
        driver.set_common(20, Byte, 0);
        driver.set_bar(mask, Dword, 0);
        assert_eq!(driver.vectors(), [], "a reset withdraws it");
    }

    #[test]
    fn a_queue_is_served_by_the_vcpu_that_notified_it_or_by_a_task_that_acts_for_all() {
        let mut driver = Driver::start(Echo::default(), 0, 4);
        driver.enable_queue(1, [TABLE, DATA, DATA + 0x1000]);
        let notify_both = |driver: &mut Driver<_>| {
            for (queue, vcpu) in [(0, 63), (1, 2)] {
                driver.pci.set_caller(1 << vcpu);
                driver.set_bar(bar::NOTIFY + 4 * queue, Word, queue);
            }
        };
        let served_by = |driver: &mut Driver<Echo>, caller| {
            driver.pci.set_caller(caller);
            driver.run();
            mem::take(&mut driver.pci.device_mut().served)
        };
        notify_both(&mut driver);
        let served = [1, 1 << 2, 1 << 63].map(|caller| served_by(&mut driver, caller));
        assert_eq!(served, [&[][..], &[1], &[0]]);
        notify_both(&mut driver);
        assert_eq!(served_by(&mut driver, u64::MAX), [1, 0]);

        driver.set_config(0x04, Word, 0b010);
        notify_both(&mut driver);
        driver.set_config(0x04, Word, 0b110);
        assert_eq!(served_by(&mut driver, 1 << 2), [1, 0], "held work goes to whoever frees it");
    }

    #[test]
    fn the_bar_can_be_reached_through_configuration_space() {
        let mut driver = Driver::new(Echo::default());
        let (at, config) = (driver.capability(0x09, Some(5)).unwrap(), driver.structure(4));
        driver.set_config(at + 8, Dword, config + 6);
        driver.set_config(at + 12, Dword, 2);
        driver.set_config(at + 16, Dword, 0xdead_beef);
        assert_eq!(driver.get(4, 0, Qword), 0xbeef << 48);
        driver.set_bar(config + 7, Byte, 0x12);
        assert_eq!(driver.pci.read_config(at + 16, Word), 0x12ef);
    }
}
