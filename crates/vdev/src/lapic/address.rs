//! Matching a message's destination against a local APIC (SDM vol. 3, 12.6.2 and 12.12.10).

use bitflags::bitflags;
use hardtack_types::snapshot::{Archive, Snapshot};

use crate::message::Destination;
use crate::message::spec::XAPIC_BROADCAST;

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(super) struct State: u8 {
        /// Enabled in `IA32_APIC_BASE`.
        const PRESENT = 1 << 0;
        const X2APIC = 1 << 1;
        /// Enabled in the spurious-interrupt vector register.
        const ENABLED = 1 << 2;
        /// The xAPIC's logical model is cluster, not flat.
        const CLUSTER = 1 << 3;
    }
}

/// All that another CPU needs to route a message to a local APIC. It converts to and from a `u64`,
/// to be published in an atomic; zero matches nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub(super) initial_id: u8,
    pub(super) id: u8,
    /// The xAPIC's logical ID. The x2APIC's follows from `id`.
    pub(super) logical_id: u8,
    pub(super) state: State,
}

impl Address {
    /// Whether `destination` includes this APIC. One that is off in `IA32_APIC_BASE` is in none.
    #[inline]
    pub fn matches(self, destination: &Destination) -> bool {
        self.state.contains(State::PRESENT)
            && match *destination {
                Destination::Physical(id) => id == u32::from(self.id),
                Destination::Logical(set) => self.matches_logical(set),
                Destination::All => true,
                Destination::Only(sender) => sender == self.initial_id,
                Destination::AllBut(sender) => sender != self.initial_id,
            }
    }

    /// Whether it accepts vectors, and so can be the choice for a lowest-priority message. NMI,
    /// INIT and start-up messages reach it either way.
    #[inline]
    pub fn is_enabled(self) -> bool {
        self.state.contains(State::ENABLED)
    }

    /// The x2APIC's logical ID: the cluster in the high half, and one bit of the low half.
    #[inline]
    pub(super) fn x2apic_logical_id(self) -> u32 {
        u32::from(self.id / 16) << 16 | 1 << (self.id % 16)
    }

    #[inline]
    fn matches_logical(self, set: u32) -> bool {
        if self.state.contains(State::X2APIC) {
            let own = self.x2apic_logical_id();
            return set >> 16 == own >> 16 && set & own & 0xffff != 0;
        }
        let own = self.logical_id;
        match u8::try_from(set) {
            Ok(XAPIC_BROADCAST) => true,
            Ok(set) if self.state.contains(State::CLUSTER) => {
                set >> 4 == own >> 4 && set & own & 0xf != 0
            }
            Ok(set) => set & own != 0,
            Err(_) => false,
        }
    }
}

impl From<Address> for u64 {
    #[inline]
    fn from(Address { initial_id, id, logical_id, state }: Address) -> Self {
        u32::from_le_bytes([initial_id, id, logical_id, state.bits()]).into()
    }
}

impl From<u64> for Address {
    #[inline]
    fn from(bits: u64) -> Self {
        let [initial_id, id, logical_id, state, ..] = bits.to_le_bytes();
        Self { initial_id, id, logical_id, state: State::from_bits_retain(state) }
    }
}

impl Snapshot for Address {
    fn visit(&mut self, archive: &mut Archive) {
        archive.expect(self.initial_id);
        *self = Self { initial_id: self.initial_id, ..archive.pass(u64::from(*self)).into() };
    }
}
