//! What the networks carry from one image to the next. Frames that are on their way are lost.

use hardtack_manifest::{checksum, limit};
use hardtack_types::snapshot::{self, Archive, Snapshot};
use zerocopy::IntoBytes;

use crate::Fabric;

/// Internal to Hardtack's crates.
#[doc(hidden)]
impl Fabric {
    /// Saves a frame for each uplink, with its NIC and its lease.
    pub fn save_uplinks(&mut self, archive: &mut Archive) {
        for (index, _) in (0..=u8::MAX).zip(self.router.plan.uplinks.iter()) {
            archive.frame(&mut |archive| self.visit_uplink(index, archive));
        }
    }

    /// Restores those of the uplinks in `record` whose settings are unchanged.
    pub fn restore_uplinks(&mut self, record: &[u8]) {
        for (index, _) in (0..=u8::MAX).zip(self.router.plan.uplinks.iter()) {
            let restore = |frame| snapshot::restore(frame, &mut |it| self.visit_uplink(index, it));
            let _else_it_starts_afresh =
                snapshot::frames(record).take(limit::NETWORKS).any(restore);
        }
    }

    fn visit_uplink(&mut self, index: u8, archive: &mut Archive) {
        let router = &mut self.router;
        archive
            .expect(router.plan.uplinks.get(usize::from(index)).map(|it| checksum(it.as_bytes())));
        if archive.is_sound() {
            router.switch.nics.visit_choice(index, archive);
            let iface = router.ifaces.get_mut(usize::from(index));
            iface.into_iter().flatten().for_each(|iface| iface.visit(archive));
        }
    }

    /// Saves or restores what is known of a `guest`: its snooped addresses and its NAT flows. A restore
    /// follows that of its NICs.
    pub fn visit_guest(&mut self, guest: u8, archive: &mut Archive) {
        let own =
            (0..=u8::MAX).zip(self.router.plan.nics.iter()).filter(|(_, nic)| nic.guest == guest);
        let nics: heapless::Vec<u8, { limit::ALL_NICS }> = own.map(|(index, _)| index).collect();
        for &index in &nics {
            if let Some(rx) = self.port_rx.get_mut(usize::from(index)) {
                rx.check_restart(index, &mut self.router);
            }
            self.router.switch.port(index).into_iter().for_each(|port| port.guard.visit(archive));
        }
        if !nics.is_empty() {
            self.router.nat.visit(guest, &nics, archive);
        }
    }
}
