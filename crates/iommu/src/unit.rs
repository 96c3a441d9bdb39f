//! What VT-d and AMD-Vi have in common: the interface of one hardware unit.

use core::ops::RangeInclusive;

use hardtack_cpu::{ApicId, Clock};
use hardtack_mmu::{Extent, FramePool};

use crate::error::Error;
use crate::hardware::Registers;
use crate::page_table::Format;

/// Where every MSI is written.
pub const MSI_ADDRESS: u32 = 0xfee0_0000;
/// The most interrupts that any unit can remap for one source.
pub const INTERRUPTS_OF_A_SOURCE: usize = 256;

/// What a driver needs of the machine to take a unit over.
pub struct Environment<'a> {
    pub pool: &'a FramePool,
    pub clock: Clock,
    /// The local APICs are in x2APIC mode.
    pub is_x2apic: bool,
    /// Maps the registers of a unit that ACPI lists.
    pub map: &'a dyn Fn(Extent) -> Result<Registers, Error>,
}

/// The requester IDs with which one source's DMA and interrupts may arrive: its own, and then its
/// aliases, from the root down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requesters {
    pub ids: heapless::Vec<u16, 8>,
    /// The same, for hardware that checks an interrupt against one rule.
    pub check: SourceCheck,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SourceCheck {
    Function(u16),
    /// Any function of this one's device.
    Device(u16),
    Buses(RangeInclusive<u8>),
}

impl Requesters {
    pub fn only(id: u16) -> Self {
        Self { ids: [id].into_iter().collect(), check: SourceCheck::Function(id) }
    }

    /// Adds an alias. Only conventional bridges nested five deep fill the list, and the lower ones
    /// are hidden by the first.
    pub fn add(&mut self, id: u16) {
        if !self.ids.contains(&id) {
            let _fits = self.ids.push(id);
        }
    }

    pub fn overlap(&self, other: &Self) -> bool {
        self.ids.iter().any(|id| other.ids.contains(id))
    }
}

/// A request that a unit has refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub requester: u16,
    pub request: Request,
    /// VT-d's fault reason, or AMD-Vi's event code and flags.
    pub code: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Read(u64),
    Write(u64),
    Interrupt,
    /// The unit does not say what was asked.
    Other,
}

/// A unit starts with every requester blocked. Each change is in effect when its method returns.
pub trait Unit: Send {
    fn registers(&self) -> Registers;

    fn format(&self) -> Format;

    /// The highest domain ID. Zero is not for use.
    fn last_domain(&self) -> u16;

    fn can_remap_interrupts(&self) -> bool;

    /// Turns on the translation of DMA, the remapping of interrupts, or both.
    fn enable(&mut self, dma: bool, interrupts: bool) -> Result<(), Error>;

    /// Sends a requester's DMA through the page table at `root`, which is `domain`'s.
    fn attach(&mut self, requester: u16, domain: u16, root: u64) -> Result<(), Error>;

    /// Forgets what is cached of a domain's page table. Some units cache absent entries too.
    fn invalidate(&mut self, domain: u16) -> Result<(), Error>;

    /// Lets `source`, and nothing else, raise `vector` on `cpu`. Returns the address and data of the
    /// message that does so.
    fn remap(
        &mut self,
        pool: &FramePool,
        source: &Requesters,
        vector: u8,
        cpu: ApicId,
    ) -> Result<(u32, u16), Error>;

    /// Makes a `message` that [`Self::remap`] gave `source` raise a vector on a CPU, or nothing.
    fn retarget(
        &mut self,
        source: &Requesters,
        message: (u32, u16),
        target: Option<(u8, ApicId)>,
    ) -> Result<(), Error>;

    /// The interrupt table that `source` has outside the unit's arena, if any.
    fn interrupt_pages(&self, _source: &Requesters) -> Option<Extent> {
        None
    }

    /// Takes back every interrupt that `source` was given.
    fn revoke_interrupts(&mut self, source: &Requesters) -> Result<(), Error>;

    /// Takes the faults that have been recorded. Their number is bounded, whatever devices do.
    fn take_faults(&mut self, each: &mut dyn FnMut(Fault));

    /// Stops or resumes the recording of a requester's DMA faults. It stays as confined as it was.
    fn mute(&mut self, requester: u16, is_muted: bool) -> Result<(), Error>;
}
