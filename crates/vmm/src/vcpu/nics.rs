//! A vCPU's share of the work of its guest's NICs. The first vCPU hears from the switch; whichever
//! one serves a NIC wakes the switch, and keeps the NIC's deadline.

use hardtack_cpu::{Platform, Vcpu};
use hardtack_types::Instant;
use hardtack_vdev::virtio::Net;

use super::Run;
use crate::Nic;
use crate::guest::virtio::Kind;

impl<V: Vcpu, P: Platform> Run<'_, V, P> {
    /// Gives the NICs work, after news from the switch or at their deadline.
    #[inline(never)]
    pub(super) fn poll_nics(&mut self) {
        let (guest, now) = (self.model.guest, self.model.clock.at(self.platform.read_tsc()));
        self.model.nics_due = Instant::NEVER;
        for function in guest.pci.nics() {
            self.function(function, |virtio, _| {
                if let Kind::Net(nic) = virtio.kind() {
                    nic.waiting(now).for_each(|queue| virtio.wake(queue));
                }
            });
        }
    }

    /// Follows any use of a NIC.
    #[inline(never)]
    pub(super) fn follow_nic(&mut self, nic: &mut Net<Nic>) {
        nic.wire_mut().flush(self.platform);
        self.model.nics_due =
            self.model.nics_due.min(nic.deadline(self.model.clock.at(self.platform.read_tsc())));
    }
}
