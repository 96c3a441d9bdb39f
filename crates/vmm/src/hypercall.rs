//! Calls from a guest to Rust functions that are linked into the appliance.
//!
//! The guest puts a number in RAX and arguments in RBX, RCX, RDX and RSI, and runs `vmcall` or
//! `vmmcall`. The result comes back in RAX, and no other register changes. Outside 64-bit code all
//! six values are 32 bits wide.

use hardtack_mmu::GuestMemory;
use hardtack_types::PAGE_SIZE;
pub use hardtack_types::{GuestPhysAddr, GuestRam, NotRam};

/// Numbers below this are KVM's, and always open to ring 0.
pub(crate) const KVM_LIMIT: u64 = 0x100;
/// From ring 0 only: makes the page at guest-physical address RBX the one that [`RING`] refers to.
/// Address zero takes the page back. Unless RCX is zero, it is the vector that tells a ringing vCPU
/// that the work is done. A process uses port 0x610 instead.
pub const REGISTER_PAGE: u64 = 0x100;
/// Returns at once. [`Hypercalls::doorbell`] runs soon afterwards, on the same vCPU's CPU.
pub const RING: u64 = 0x101;
/// The first number that is the appliance's.
pub const FIRST: u64 = 0x1000;

/// The result for a caller that may not make the call: -1.
pub const FORBIDDEN: u64 = 1u64.wrapping_neg();
/// The result for a bad argument, or a ring with no page: -22.
pub const INVALID: u64 = 22u64.wrapping_neg();
/// The result for a number that means nothing: -1000.
pub const UNKNOWN: u64 = 1000u64.wrapping_neg();

/// An appliance's hypercalls.
///
/// Both functions run on the guest's CPU with its interrupts waiting, so they must be short, and
/// they get values that the guest chose, so they must not panic. Every guest's address space maps
/// the appliance's statics: keep no guest's secret there.
pub trait Hypercalls: 'static {
    /// Answers a call whose number is [`FIRST`] or above, or returns `None` for an unknown one.
    /// It runs in the fast path.
    fn call(_call: &Call) -> Option<u64> {
        None
    }

    /// Does the work that the guest described in its page. Rings that come before it runs merge.
    fn doorbell(_page: &Page) {}
}

/// An appliance with no hypercalls of its own.
impl Hypercalls for () {}

/// One hypercall.
#[non_exhaustive]
pub struct Call<'a> {
    /// RAX.
    pub number: u64,
    /// RBX, RCX, RDX and RSI.
    pub arguments: [u64; 4],
    /// The caller's privilege level: 0 for the kernel, 3 for a process.
    pub privilege: u8,
    /// The guest's name.
    pub guest: &'a str,
    /// All of the guest's RAM. Think twice before a process gets to choose an address in it.
    pub memory: &'a GuestMemory,
}

/// The page that a guest registered. The guest can change it at any time.
#[non_exhaustive]
pub struct Page<'a> {
    /// The guest's name.
    pub guest: &'a str,
    pub(crate) memory: &'a GuestMemory,
    pub(crate) at: GuestPhysAddr,
}

impl Page<'_> {
    /// Fills `into` from `offset` in the page.
    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), NotRam> {
        self.memory.read(self.address(offset, into.len())?, into)
    }

    /// Copies `from` to `offset` in the page.
    pub fn write(&self, offset: u64, from: &[u8]) -> Result<(), NotRam> {
        self.memory.write(self.address(offset, from.len())?, from)
    }

    /// Stores an aligned word in one piece, after all earlier writes: for a flag or a count.
    pub fn publish(&self, offset: u64, value: u32) -> Result<(), NotRam> {
        self.memory.store_u32(self.address(offset, size_of::<u32>())?, value)
    }

    fn address(&self, offset: u64, len: usize) -> Result<GuestPhysAddr, NotRam> {
        let fits = offset.saturating_add(len as u64) <= PAGE_SIZE;
        self.at.checked_add(offset).filter(|_| fits).ok_or(NotRam)
    }
}
