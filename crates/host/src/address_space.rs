//! Building the address spaces that keep guests apart.
//!
//! | in the space of | host image, common arena | a CPU's stack | a guest's channels | its arena, RAM and sections |
//! |---|---|---|---|---|
//! | that guest | yes | if it runs there | yes | yes |
//! | another guest | yes | if it runs there | no | no |
//! | the services | yes | if it runs there | yes | no |

use hardtack_mmu::{Access, AddressSpace, Arena, Domain, Extent, FramePool, OutOfMemory};
use hardtack_platform::Machine;
use hardtack_types::KIB;

/// The stack of a vCPU or of a service.
pub const TASK_STACK: u64 = 32 * KIB;

/// An address space, and the arena that only it maps.
pub struct AddressSpaceBuilder<'pool> {
    pool: &'pool FramePool,
    space: AddressSpace,
    /// For the values that belong in this space.
    pub arena: Arena<'pool>,
}

impl<'pool> AddressSpaceBuilder<'pool> {
    /// A space that maps only the host's image.
    pub fn new(machine: &'pool Machine) -> Result<Self, OutOfMemory> {
        Ok(Self {
            pool: &machine.pool,
            space: machine.address_space()?,
            arena: Arena::new(&machine.pool),
        })
    }

    /// Adds `extent`.
    pub fn map(&mut self, extent: Extent, access: Access) -> Result<(), OutOfMemory> {
        self.space.map(self.pool, extent, access)
    }

    /// A stack for a task that runs in this space, for the CPU whose own stack is `caller`.
    pub fn domain(&mut self, caller: Extent, stack: u64) -> Result<Domain, OutOfMemory> {
        self.map(caller, Access::Data)?;
        Domain::new(self.pool, &mut self.space, stack)
    }

    /// Maps the arenas, which must be complete.
    pub fn finish(mut self, common: &Arena) -> Result<(), OutOfMemory> {
        self.space.map_arena(self.pool, &self.arena)?;
        self.space.map_arena(self.pool, common)
    }
}
