//! Guest RAM as devices and the emulator see it.

use crate::GuestPhysAddr;

/// Part of an access lay outside the guest's RAM, or an atomic one was misaligned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotRam;

/// A guest's RAM, reached by bounds-checked copy or atomic.
///
/// The guest's other CPUs may change any byte at any time: read a value once, then check the copy.
/// A copy that fails may have moved some of its bytes.
pub trait GuestRam {
    /// Fills `into` from the guest's RAM. The copy may tear.
    fn read(&self, at: GuestPhysAddr, into: &mut [u8]) -> Result<(), NotRam>;

    /// Copies `from` to the guest's RAM. The copy may tear.
    fn write(&self, at: GuestPhysAddr, from: &[u8]) -> Result<(), NotRam>;

    /// One aligned load with acquire ordering, for ring indices.
    fn load_u16(&self, at: GuestPhysAddr) -> Result<u16, NotRam>;

    /// One aligned store with release ordering, for ring indices.
    fn store_u16(&self, at: GuestPhysAddr, value: u16) -> Result<(), NotRam>;

    /// One aligned load with acquire ordering, for page-table entries and version counts.
    fn load_u32(&self, at: GuestPhysAddr) -> Result<u32, NotRam>;

    /// One aligned store with release ordering, for version counts.
    fn store_u32(&self, at: GuestPhysAddr, value: u32) -> Result<(), NotRam>;

    /// One aligned load with acquire ordering, for page-table entries.
    fn load_u64(&self, at: GuestPhysAddr) -> Result<u64, NotRam>;
}
