//! The names that version 0.1 had.

use hardtack_cpu::{Backend, Platform};
use hardtack_manifest::WhenOff;

use crate::channel::ControlChannel;
pub use crate::channel::ControlChannel as Link;
pub use crate::counter::Counter as Count;
pub use crate::guest::BlockChannels as Leases;
pub use crate::machine::block::BlockChannel as Lease;
pub use crate::scheduler::TaskSlot as Seat;
pub use crate::stats::{DiskStats as Requests, GuestStats as Vitals, NetStats as Frames};
use crate::vcpu::VcpuTask;

impl<B: Backend, H> VcpuTask<B, H> {
    /// Now [`Self::kill`].
    pub fn dismiss(&mut self, platform: &mut impl Platform) {
        self.kill(platform);
    }
}

impl ControlChannel {
    /// Now [`Self::when_off`].
    pub fn last_wish(&self) -> WhenOff {
        self.when_off()
    }
}
