//! A vCPU's share of the work of its guest's disks. The first vCPU hears from the task that drives
//! the machine's; whichever one serves such a disk wakes that task, and keeps the disk's deadline.

use hardtack_cpu::{Platform, Vcpu};
use hardtack_types::Instant;
use hardtack_vdev::disk::Counts;
use hardtack_vdev::virtio::RemoteBlk;

use super::Run;
use crate::Lease;
use crate::guest::virtio::Kind;

impl<V: Vcpu, P: Platform> Run<'_, V, P> {
    /// Gives the machine's disks work: after news from their task, at their deadline, or because
    /// this vCPU `is_waiting` and so polls them no longer.
    #[inline(never)]
    pub(super) fn poll_disks(&mut self, is_waiting: bool) {
        self.model.disks_due = Instant::NEVER;
        for function in self.model.guest.pci.disks() {
            self.function(function, |virtio, _| {
                if let Kind::Leased(disk) = virtio.kind() {
                    disk.pace_mut().poll(is_waiting);
                    virtio.wake(0);
                }
            });
        }
    }

    /// Follows any use of one of the machine's disks.
    #[inline(never)]
    pub(super) fn follow_disk(&mut self, disk: &mut RemoteBlk<Lease>) {
        disk.line_mut().flush(self.platform);
        self.model.disks_due = self.model.disks_due.min(disk.pace_mut().deadline());
        self.count_requests(disk.take_counts());
    }

    pub(super) fn count_requests(&self, Counts { requests, bytes, errors }: Counts) {
        let all = &self.model.guest.link.vitals.disks;
        for (count, more) in [(&all.requests, requests), (&all.bytes, bytes), (&all.errors, errors)]
        {
            if more != 0 {
                count.add(more);
            }
        }
    }
}
