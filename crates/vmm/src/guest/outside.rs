//! The appliance's own devices at a guest's ports and addresses.

use core::ops::RangeInclusive;

use hardtack_sync::Lock;

use crate::device::Device;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Space {
    Ports,
    Memory,
}

pub(crate) struct Mapped {
    pub space: Space,
    pub range: RangeInclusive<u64>,
    pub line: Option<u8>,
    pub state: Lock<State>,
}

pub(crate) struct State {
    pub device: &'static mut dyn Device,
    /// The level that the chipset last heard.
    pub interrupting: bool,
}

impl Mapped {
    pub fn has(&self, space: Space, at: u64) -> bool {
        self.space == space && self.range.contains(&at)
    }

    pub fn reset(&self) {
        let mut state = self.state.lock();
        state.device.reset();
        state.interrupting = false;
    }
}
