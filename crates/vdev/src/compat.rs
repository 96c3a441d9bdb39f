//! The names that version 0.1 had.

pub use crate::disk::remote::{
    BOUNCE_SLOTS as BOUNCES, BlockBackend as Line, Completion as Answer, Geometry as Shape,
    IO_CHUNK as PIECE, MAX_DISCARD as DISCARD, MAX_IN_FLIGHT as OWED, MAX_SPANS as SPANS,
};
pub use crate::virtio::{AdaptivePolling as Pace, NetBackend as Wire};
use crate::virtio::{Net, RemoteBlk};

impl<W: Wire> Net<W> {
    /// The same as [`backend_mut`](Self::backend_mut).
    pub fn wire_mut(&mut self) -> &mut W {
        self.backend_mut()
    }
}

impl<L: Line> RemoteBlk<L> {
    /// The same as [`backend_mut`](Self::backend_mut).
    pub fn line_mut(&mut self) -> &mut L {
        self.backend_mut()
    }

    /// The same as [`polling_mut`](Self::polling_mut).
    pub fn pace_mut(&mut self) -> &mut Pace {
        self.polling_mut()
    }
}
