//! Saving and restoring one guest's flows.
//!
//! Keys hold the plan's indices of NICs and forwards, which another image may change. So these are saved
//! as their places among the guest's own.

use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::{low8, low16, snapshot};

use super::{
    FIRST_CONNECTION_KEY, FIRST_PORT, Flow, Flows, Index, Kind, Mapping, SharedFlow, State,
};

/// The plan's indices of what one guest has.
pub struct Own<'a> {
    pub guest: u8,
    pub nics: &'a [u8],
    pub forwards: &'a [u8],
}

#[derive(Default)]
struct SavedFlow {
    key: u64,
    /// The key of its mapping.
    socket: Option<u64>,
    connection: SharedFlow,
    expires: [u8; 4],
    state: u8,
}

snapshot!(SavedFlow { key, socket, connection, expires, state });
snapshot!(SharedFlow { port, peer_port });

impl SavedFlow {
    /// Replaces the index in its keys by what `change` gives for that and the list that it is from.
    fn renumber(&mut self, own: &Own, change: fn(&[u8], u8) -> Option<u8>) -> Option<()> {
        let (key, shift, list) = match (&mut self.socket, low16(self.key >> 48)) {
            (Some(socket), FIRST_PORT..) => (socket, 56, own.nics),
            (None, FIRST_CONNECTION_KEY..FIRST_PORT) => (&mut self.key, 49, own.nics),
            (None, ..=0xff) => (&mut self.key, 48, own.forwards),
            _ => return None,
        };
        *key = *key & !(0xff << shift) | u64::from(change(list, low8(*key >> shift))?) << shift;
        Some(())
    }
}

impl Flows {
    /// Visits each LRU list from its oldest flow on. Restored flows beyond the guest's quota are dropped.
    pub fn visit(&mut self, own: &Own, archive: &mut Archive) {
        for kind in Kind::ALL {
            let list = self.list(own.guest, kind).copied().unwrap_or_default();
            let mut index = list.oldest;
            for _ in 0..archive.pass(list.len) {
                if archive.is_restoring() {
                    let saved = archive.pass(SavedFlow::default());
                    archive.is_restoring().then(|| self.import(own, kind, saved));
                } else if let Some((mut saved, newer)) = self.export(own, index) {
                    saved.visit(archive);
                    index = newer;
                } else {
                    archive.require(false);
                    return;
                }
            }
        }
    }

    fn export(&mut self, own: &Own, index: Index) -> Option<(SavedFlow, Index)> {
        let Flow { mapping, newer, expires, state, .. } = *self.flows.get(index)?;
        let (key, socket) = (self.flows.key(index)?, self.mappings.key(mapping));
        let is_shared = (FIRST_CONNECTION_KEY..FIRST_PORT).contains(&low16(key >> 48));
        let connection = self.connections.get(usize::from(index)).filter(|_| is_shared);
        let connection = connection.copied().unwrap_or_default();
        let mut saved = SavedFlow { key, socket, connection, expires, state: state.bits() };
        saved.renumber(own, |list, index| {
            list.iter().position(|&it| it == index)?.try_into().ok()
        })?;
        Some((saved, newer))
    }

    fn import(&mut self, own: &Own, kind: Kind, mut saved: SavedFlow) -> Option<()> {
        saved.renumber(own, |list, place| list.get(usize::from(place)).copied())?;
        let SavedFlow { key, socket, connection, expires, state } = saved;
        let (port, lists) = (low16(key >> 48), self.lists.get(usize::from(own.guest))?);
        let used = lists.iter().fold(0, |sum: u16, list| sum.saturating_add(list.len));
        (used < self.quota && self.flows.find(key).is_none()).then_some(())?;

        let mut mapping = 0;
        if let Some(socket) = socket {
            mapping = self.mappings.find(socket).or_else(|| {
                self.pool.claim(port)?;
                self.mappings.insert(socket, Mapping { port, flows: 0 })
            })?;
            let Mapping { flows, .. } = self.mappings.get(mapping).filter(|it| it.port == port)?;
            *flows = flows.wrapping_add(1);
        }
        let (guest, state) = (own.guest, State::from_bits_truncate(state));
        let index =
            self.add(key, Flow { mapping, expires, guest, kind, state, ..Flow::default() })?;
        self.connections.get_mut(usize::from(index)).map(|slot| *slot = connection)
    }
}
