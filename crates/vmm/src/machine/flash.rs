//! A UEFI guest's flash on its bus, and the partition that it is saved to, if there is one.

use hardtack_mmu::{Arena, OutOfMemory};
#[cfg(any(test, feature = "handover"))]
use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::{GuestPhysAddr, Width, low8, to_usize};
use hardtack_vdev::flash::store::Store;
use hardtack_vdev::flash::{Effect, Flash};

use super::attached::{Attached, Devices, Location};
use super::block::BlockChannel;
use super::device::{BusDevice, DeviceIo, PollReason, Status};
use crate::stop_reason::StopReason;

struct FlashDevice {
    flash: Flash<'static>,
    store: Option<Store<BlockChannel>>,
    /// If not, the flash is still to get the image's.
    has_contents: bool,
    /// Only the first failure of each boot is logged.
    has_logged: bool,
}

/// Attaches the flash of `len` bytes, whose first contents the loader puts `at` its place.
pub(crate) fn attach(
    devices: &mut Devices,
    arena: &mut Arena,
    at: GuestPhysAddr,
    len: u64,
    partition: Option<BlockChannel>,
) -> Result<(), OutOfMemory> {
    let array = arena.pages(len)?;
    let store = partition.filter(|_| cfg!(feature = "storage")).map(|channel| {
        let limits = channel.limits;
        Store::open(channel, limits, array)
    });
    let has_contents = store.as_ref().is_some_and(Store::has_contents);
    let flash = Flash::new(at, array);
    let device = FlashDevice { flash, store, has_contents, has_logged: false };
    let attached: &Attached = devices.attach(arena, Location::Mmio(None), device)?;
    attached.set_window(at.0..at.0.saturating_add(len));
    Ok(())
}

impl FlashDevice {
    fn is_saving(&self) -> bool {
        self.store.as_ref().is_some_and(Store::is_saving)
    }
}

impl BusDevice for FlashDevice {
    /// A write is repeated for as long as the device has work, so one that finds it busy is not lost.
    fn write(&mut self, offset: u64, width: Width, value: u64, io: &dyn DeviceIo) {
        if width != Width::Byte || self.is_saving() {
            return;
        }
        match (self.flash.write(to_usize(offset), low8(value), io.memory()), &mut self.store) {
            (Effect::Changed(bytes), Some(store)) => store.mark(bytes),
            (Effect::Finished, Some(store)) => store.save(self.flash.array()),
            _ => {}
        }
    }

    fn update(&mut self, io: &dyn DeviceIo) -> Status {
        if let Some(store) = &mut self.store {
            store.backend_mut().notify(io);
        }
        Status { has_work: self.is_saving(), ..Status::IDLE }
    }

    fn poll(&mut self, reason: PollReason, io: &dyn DeviceIo) -> Result<(), StopReason> {
        if reason == PollReason::Start {
            if !core::mem::replace(&mut self.has_contents, true) {
                self.flash.adopt(io.memory());
            }
            self.flash.power_on(io.memory());
            self.has_logged = false;
        } else if let Some(store) = &mut self.store
            && store.poll(self.flash.array()).is_err()
            && !core::mem::replace(&mut self.has_logged, true)
        {
            io.log(format_args!(": its UEFI variables could not be saved: check the disk"));
        }
        Ok(())
    }

    #[cfg(any(test, feature = "handover"))]
    fn is_draining(&mut self) -> bool {
        self.is_saving()
    }

    #[cfg(any(test, feature = "handover"))]
    fn visit(&mut self, archive: &mut Archive) {
        self.flash.visit(archive);
        self.has_contents |= archive.is_restoring();
        // The array may have changes that no save has begun for.
        self.store.iter_mut().for_each(|store| store.mark(0..self.flash.array().len()));
    }
}
