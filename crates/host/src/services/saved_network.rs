//! The network service's part of a handover, which is nothing on a host without one.

use hardtack_types::snapshot::Archive;

#[cfg(feature = "network")]
use super::uplink::SharedNetwork;

#[derive(Clone, Copy, Default)]
pub(crate) struct SavedNetwork(
    #[cfg(feature = "network")] pub(super) Option<&'static SharedNetwork>,
);

#[cfg(feature = "network")]
impl SavedNetwork {
    pub fn save_uplinks(self, archive: &mut Archive) {
        self.0.inspect(|it| it.0.lock().fabric.save_uplinks(archive));
    }

    pub fn restore_uplinks(self, record: &[u8]) {
        self.0.inspect(|it| it.0.lock().fabric.restore_uplinks(record));
    }

    pub fn visit_time(self, archive: &mut Archive) {
        use hardtack_types::snapshot::Snapshot;
        self.0
            .inspect(|it| it.0.lock().date.iter_mut().for_each(|date| date.client.visit(archive)));
    }

    pub fn visit_guest(self, guest: u8, archive: &mut Archive) {
        self.0.inspect(|it| it.0.lock().fabric.visit_guest(guest, archive));
    }
}

#[cfg(not(feature = "network"))]
impl SavedNetwork {
    pub fn save_uplinks(self, _: &mut Archive) {}

    pub fn restore_uplinks(self, _: &[u8]) {}

    pub fn visit_time(self, _: &mut Archive) {}

    pub fn visit_guest(self, _: u8, _: &mut Archive) {}
}
