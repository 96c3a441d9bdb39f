//! A guest's disk in the image: virtio-blk over a copy-on-write overlay in RAM, or a CD-ROM drive.

#[cfg(any(test, feature = "handover"))]
use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_vdev::disk::{self, BakedDisk, Counts};
use hardtack_vdev::virtio::{Blk, CdRom, VirtioPci};

use super::block::count_requests;
use super::device::{DeviceIo, PowerOn, Status};
use super::virtio::VirtioBackend;

/// Counts a disk's requests, and logs its errors.
pub(crate) struct DiskMonitor {
    /// Which of the guest's disks this is.
    pub number: usize,
    /// A guest can provoke any number of errors, so only the first of each boot is logged.
    pub has_logged: bool,
}

impl DiskMonitor {
    fn report(&mut self, (counts, error): (Counts, Option<disk::Error>), io: &dyn DeviceIo) {
        count_requests(counts, io);
        if let Some(error) = error
            && !core::mem::replace(&mut self.has_logged, true)
        {
            io.log(format_args!(": disk {}: {error}", self.number));
        }
    }
}

pub(crate) struct Overlay {
    pub monitor: DiskMonitor,
    /// Writes outlast a reboot of the guest.
    pub keep_changes: bool,
}

impl VirtioBackend for Overlay {
    type Device = Blk<BakedDisk<'static>>;

    fn update(&mut self, pci: &mut VirtioPci<Self::Device>, io: &dyn DeviceIo) -> Status {
        let blk = pci.device_mut();
        self.monitor.report((blk.take_counts(), blk.take_error()), io);
        Status::IDLE
    }

    fn reset(&mut self, blk: &mut Self::Device, power_on: &PowerOn) {
        if cfg!(feature = "firmware") && power_on.config.firmware().is_some() {
            blk.withdraw_size_max();
        }
        self.monitor.has_logged = false;
        if !self.keep_changes {
            blk.disk_mut().revert();
        }
    }

    #[cfg(any(test, feature = "handover"))]
    fn visit(&mut self, blk: &mut Self::Device, archive: &mut Archive) {
        blk.disk_mut().visit(archive);
    }
}

pub(crate) struct Disc(pub DiskMonitor);

impl VirtioBackend for Disc {
    type Device = CdRom<BakedDisk<'static>>;

    fn update(&mut self, pci: &mut VirtioPci<Self::Device>, io: &dyn DeviceIo) -> Status {
        self.0.report(pci.device_mut().take_report(), io);
        Status::IDLE
    }

    fn reset(&mut self, _: &mut Self::Device, _: &PowerOn) {
        self.0.has_logged = false;
    }

    #[cfg(any(test, feature = "handover"))]
    fn visit(&mut self, _: &mut Self::Device, _: &mut Archive) {}
}
