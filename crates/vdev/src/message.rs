//! Interrupt messages: what an ICR write, an IO-APIC pin and an MSI all send to local APICs.

use hardtack_types::{Vector, low8};

use crate::msi::Msi;

/// The bits that the ICR, a redirection entry and an MSI's data share (SDM vol. 3, 12.6.1 and
/// 12.11).
pub(crate) mod spec {
    pub const MODE_SHIFT: u32 = 8;
    pub const MODE_MASK: u64 = 7;
    pub const LOGICAL: u64 = 1 << 11;
    pub const ASSERT: u64 = 1 << 14;
    pub const LEVEL: u64 = 1 << 15;

    pub const XAPIC_BROADCAST: u8 = 0xff;
    pub const X2APIC_BROADCAST: u32 = u32::MAX;

    pub const MSI_WINDOW: core::ops::Range<u64> = 0xfee0_0000..0xfef0_0000;
    pub const MSI_DESTINATION_SHIFT: u32 = 12;
    pub const MSI_REDIRECTION_HINT: u64 = 1 << 3;
    pub const MSI_LOGICAL: u64 = 1 << 2;
}

/// An interrupt on its way to the local APICs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// Whom it is for: see [`Address::matches`](crate::lapic::Address::matches).
    pub destination: Destination,
    /// What a receiver does with it.
    pub mode: DeliveryMode,
    /// The vector, or for [`DeliveryMode::StartUp`] the page to start at.
    pub vector: Vector,
    /// Whether the sender waits for the EOI.
    pub trigger: Trigger,
}

/// The local APICs that a [`Message`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    /// Those with this APIC ID. In xAPIC mode a guest can change an ID, so this is no vCPU index.
    Physical(u32),
    /// Those whose logical ID matches, each by its own model.
    Logical(u32),
    /// All: a broadcast ID, or the "all including self" shorthand.
    All,
    /// The "self" shorthand, with the sender's initial APIC ID.
    Only(u8),
    /// The "all excluding self" shorthand, with the sender's initial APIC ID.
    AllBut(u8),
}

/// What the receiver of a [`Message`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryMode {
    /// Every match accepts the vector.
    Fixed,
    /// One enabled match accepts the vector.
    LowestPriority,
    /// A system management interrupt.
    Smi,
    /// A non-maskable interrupt.
    Nmi,
    /// The CPU resets and waits for a start-up message.
    Init,
    /// A waiting CPU starts in real mode.
    StartUp,
    /// The CPU fetches a vector from the 8259.
    ExtInt,
}

/// An interrupt's trigger mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// Its EOI stays in the local APIC.
    Edge,
    /// Its EOI goes on to the IO-APIC.
    Level,
}

impl Message {
    /// Decodes an MSI. `None` if its address is outside the APICs' window, its delivery mode is
    /// reserved, or it is a level de-assert.
    pub fn from_msi(msi: Msi) -> Option<Self> {
        let data = u64::from(msi.data);
        if !spec::MSI_WINDOW.contains(&msi.address) || deasserts(data) {
            return None;
        }
        let logical = msi.address & spec::MSI_LOGICAL != 0;
        let id = low8(msi.address >> spec::MSI_DESTINATION_SHIFT);
        let mut message = Self::from_device(Destination::xapic(id, logical), data)?;
        let redirected = logical && msi.address & spec::MSI_REDIRECTION_HINT != 0;
        if redirected && message.mode == DeliveryMode::Fixed {
            message.mode = DeliveryMode::LowestPriority;
        }
        Some(message)
    }

    /// Decodes an MSI's data or a redirection entry. Only a vector can be level-triggered.
    pub(crate) fn from_device(destination: Destination, bits: u64) -> Option<Self> {
        let mode = DeliveryMode::decode(bits).filter(|&mode| mode != DeliveryMode::StartUp)?;
        let level = mode.is_vectored() && bits & spec::LEVEL != 0;
        let trigger = if level { Trigger::Level } else { Trigger::Edge };
        Some(Self { destination, mode, vector: Vector(low8(bits)), trigger })
    }
}

/// Whether an ICR value or an MSI's data is a level de-assert.
#[inline]
pub(crate) fn deasserts(bits: u64) -> bool {
    bits & (spec::LEVEL | spec::ASSERT) == spec::LEVEL
}

impl Destination {
    /// An 8-bit destination. A logical 0xff stays as it is: to an x2APIC it names eight CPUs.
    #[inline]
    pub(crate) fn xapic(id: u8, logical: bool) -> Self {
        match id {
            _ if logical => Self::Logical(id.into()),
            spec::XAPIC_BROADCAST => Self::All,
            _ => Self::Physical(id.into()),
        }
    }

    #[inline]
    pub(crate) fn x2apic(id: u32, logical: bool) -> Self {
        match id {
            spec::X2APIC_BROADCAST => Self::All,
            _ if logical => Self::Logical(id),
            _ => Self::Physical(id),
        }
    }
}

impl DeliveryMode {
    #[inline]
    pub(crate) fn decode(bits: u64) -> Option<Self> {
        match bits >> spec::MODE_SHIFT & spec::MODE_MASK {
            0b000 => Some(Self::Fixed),
            0b001 => Some(Self::LowestPriority),
            0b010 => Some(Self::Smi),
            0b100 => Some(Self::Nmi),
            0b101 => Some(Self::Init),
            0b110 => Some(Self::StartUp),
            0b111 => Some(Self::ExtInt),
            _ => None,
        }
    }

    /// Whether the message ends in a local APIC's IRR.
    #[inline]
    #[doc(hidden)]
    pub fn is_vectored(self) -> bool {
        matches!(self, Self::Fixed | Self::LowestPriority)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn msi(address: u64, data: u32) -> Option<Message> {
        Message::from_msi(Msi { address, data })
    }

    #[test]
    fn an_msi_names_its_destination_and_vector() {
        let message = Message {
            destination: Destination::Physical(0x3f),
            mode: DeliveryMode::Fixed,
            vector: Vector(0x41),
            trigger: Trigger::Edge,
        };
        assert_eq!(msi(0xfee3_f000, 0x41), Some(message));
        assert_eq!(msi(0xfee3_f000, 0xc041), Some(Message { trigger: Trigger::Level, ..message }));
        assert_eq!(msi(0xfeef_f000, 0x41).unwrap().destination, Destination::All);
        assert_eq!(msi(0xfee0_3004, 0x41).unwrap().destination, Destination::Logical(3));
    }

    #[test]
    fn the_redirection_hint_picks_one_cpu_of_a_logical_set() {
        assert_eq!(msi(0xfee0_300c, 0x41).unwrap().mode, DeliveryMode::LowestPriority);
        assert_eq!(msi(0xfee0_3008, 0x41).unwrap().mode, DeliveryMode::Fixed);
        assert_eq!(msi(0xfee0_300c, 0x400).unwrap().mode, DeliveryMode::Nmi);
    }

    #[test]
    fn other_writes_are_no_interrupts() {
        for address in [0, 0xfedf_f000, 0xfef0_0000, 0x1_fee0_0000] {
            assert_eq!(msi(address, 0x41), None);
        }
        for data in [0x341, 0x641, 0x8041] {
            assert_eq!(msi(0xfee0_0000, data), None);
        }
    }
}
