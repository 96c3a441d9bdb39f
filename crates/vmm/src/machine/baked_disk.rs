//! A guest's disk in the image: virtio-blk over a copy-on-write overlay in RAM.

use hardtack_vdev::disk::BakedDisk;
use hardtack_vdev::virtio::Blk;

use super::block::count_requests;
use super::device::{DeviceIo, PowerOn, Status};
use super::virtio::VirtioBackend;

pub(crate) struct Overlay {
    /// Which of the guest's disks this is.
    pub number: usize,
    /// Writes outlast a reboot of the guest.
    pub keep_changes: bool,
    /// A guest can provoke any number of errors, so only the first of each boot is logged.
    pub has_logged: bool,
}

impl VirtioBackend for Overlay {
    type Device = Blk<BakedDisk<'static>>;

    fn update(&mut self, blk: &mut Self::Device, io: &dyn DeviceIo) -> Status {
        count_requests(blk.take_counts(), io);
        if let Some(error) = blk.take_error()
            && !core::mem::replace(&mut self.has_logged, true)
        {
            io.log(format_args!(": disk {}: {error}", self.number));
        }
        Status::IDLE
    }

    fn reset(&mut self, blk: &mut Self::Device, _: &PowerOn) {
        self.has_logged = false;
        if !self.keep_changes {
            blk.disk_mut().revert();
        }
    }
}
