//! Host address spaces, stacks, and running code inside a pair of them.

use core::arch::asm;

use hardtack_types::{HostPhysAddr, PAGE_SIZE};

use crate::{Access, Arena, Extent, Format, FramePool, OutOfMemory, PageSize, PageTable, entry};

/// Host entries are never global, so that writing CR3 leaves nothing of the last space behind,
/// and never user pages, which the resident guest's PKRU would apply to.
struct Host;

impl Format for Host {
    const TABLE: u64 = entry::PRESENT | entry::WRITABLE | entry::ACCESSED;

    fn leaf(access: Access) -> u64 {
        let writable = entry::WRITABLE | entry::DIRTY;
        let rights = match access {
            Access::Code => 0,
            Access::ReadOnly => entry::NO_EXECUTE,
            Access::Data => writable | entry::NO_EXECUTE,
            Access::Device => writable | entry::NO_EXECUTE | entry::UNCACHED,
            Access::All => writable,
        };
        entry::PRESENT | entry::ACCESSED | rights
    }
}

/// A host address space, which identity-maps chosen parts of physical memory.
///
/// Since an address means the same in every space that maps it, moving between spaces cannot
/// make a reference point to something else. Following one that is not mapped is a fatal fault.
pub struct AddressSpace(PageTable<Host>);

impl AddressSpace {
    /// A space that maps nothing.
    pub fn new(pool: &FramePool, largest: PageSize) -> Result<Self, OutOfMemory> {
        PageTable::new(pool, largest).map(Self)
    }

    /// Adds `extent`. What is mapped already keeps its rights.
    pub fn map(
        &mut self,
        pool: &FramePool,
        extent: Extent,
        access: Access,
    ) -> Result<(), OutOfMemory> {
        self.0.map(pool, extent.start().0, extent, access)
    }

    /// Adds a framebuffer, by entry 1 of the PAT, which must be write-combining. Internal to
    /// Hardtack's crates.
    #[doc(hidden)]
    pub fn map_write_combining(
        &mut self,
        pool: &FramePool,
        extent: Extent,
    ) -> Result<(), OutOfMemory> {
        const PAT_ENTRY_1: u64 = 1 << 3;
        self.0.map_with(pool, extent.start().0, extent, Host::leaf(Access::Data) | PAT_ENTRY_1)
    }

    /// Adds all that `arena` holds now.
    pub fn map_arena(&mut self, pool: &FramePool, arena: &Arena) -> Result<(), OutOfMemory> {
        arena.extents().iter().try_for_each(|&extent| self.map(pool, extent, Access::Data))
    }

    /// Whether `address` is mapped.
    pub fn maps(&self, address: HostPhysAddr) -> bool {
        self.0.translate(address.0).is_some()
    }

    /// The value for CR3.
    pub fn root(&self) -> HostPhysAddr {
        self.0.root()
    }
}

/// A stack, above a guard page that has no owner and so is in no guest's address space.
pub struct Stack(Extent);

impl Stack {
    /// A stack of `bytes`.
    pub fn new(pool: &FramePool, bytes: u64) -> Result<Self, OutOfMemory> {
        let all = pool.take(bytes.saturating_add(PAGE_SIZE))?.extent().range();
        Ok(Self(Extent::covering(all.start.saturating_add(PAGE_SIZE)..all.end)))
    }

    /// The pages to map.
    pub fn extent(&self) -> Extent {
        self.0
    }

    /// Runs `work` on this stack.
    #[inline]
    pub fn run<F: FnOnce() -> R, R>(&mut self, work: F) -> Option<R> {
        extern "sysv64" fn call<F: FnOnce() -> R, R>(job: &mut (Option<F>, Option<R>)) {
            job.1 = job.0.take().map(|work| work());
        }
        let mut job = (Some(work), None);
        // SAFETY: `&mut self` is the only way to these pages, and their end is 16-byte aligned.
        // `call` follows the declared ABI, which preserves R12, and cannot unwind.
        unsafe {
            asm!(
                "mov r12, rsp",
                "mov rsp, {top}",
                "call {call}",
                "mov rsp, r12",
                top = in(reg) self.0.range().end,
                call = sym call::<F, R>,
                in("rdi") &raw mut job,
                out("r12") _,
                clobber_abi("sysv64"),
            );
        }
        job.1
    }
}

/// A protection domain, in which one task runs: its guest's address space, and a stack that only
/// that space maps.
pub struct Domain {
    root: HostPhysAddr,
    stack: Stack,
}

impl Domain {
    /// Gives `space` a new stack of `bytes`.
    pub fn new(
        pool: &FramePool,
        space: &mut AddressSpace,
        bytes: u64,
    ) -> Result<Self, OutOfMemory> {
        let stack = Stack::new(pool, bytes)?;
        space.map(pool, stack.extent(), Access::Data)?;
        Ok(Self { root: space.root(), stack })
    }

    /// Runs `work` in this domain, and stays in its address space afterwards. That space must map
    /// the host's image and the caller's stack.
    #[inline]
    pub fn run<R>(&mut self, work: impl FnOnce() -> R) -> Option<R> {
        // SAFETY: see `AddressSpace`: no reference changes its meaning. The write is a compiler
        // barrier, so no access moves into the wrong space.
        unsafe {
            // A test on the development machine is a process, and has one address space.
            if cfg!(target_os = "none") && x86::controlregs::cr3() != self.root.0 {
                asm!("mov cr3, {}", in(reg) self.root.0, options(nostack, preserves_flags));
            }
        }
        self.stack.run(work)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_boot_map_has_pages_both_writable_and_executable() {
        for access in [Access::Code, Access::ReadOnly, Access::Data, Access::Device] {
            let flags = Host::leaf(access);
            assert!(flags & entry::WRITABLE == 0 || flags & entry::NO_EXECUTE != 0);
            assert_eq!(flags & (entry::USER | 1 << 8), 0, "user or global");
        }
    }

    #[test]
    fn a_framebuffer_stays_write_combining_inside_a_later_mapping() {
        let pool = FramePool::over(vec![0; 1 << 20].leak());
        let mut space = AddressSpace::new(&pool, PageSize::Huge).unwrap();
        space.map_write_combining(&pool, Extent::covering(0xe000_0000..0xe030_0000)).unwrap();
        space.map(&pool, Extent::covering(0..1 << 32), Access::Device).unwrap();
        let pat_entry = |at| space.0.translate(at).unwrap().2 >> 3 & 3;
        assert_eq!([0xe000_0000, 0xe02f_f000, 0xe030_0000].map(pat_entry), [1, 1, 3]);
    }

    #[test]
    fn work_runs_on_a_stack_with_a_guard_page() {
        let pool = FramePool::over(vec![0; 1 << 20].leak());
        let mut space = AddressSpace::new(&pool, PageSize::Huge).unwrap();
        let mut arena = Arena::new(&pool);
        arena.place(0u8).unwrap();
        let mut domain = Domain::new(&pool, &mut space, 1 << 16).unwrap();
        space.map_arena(&pool, &arena).unwrap();

        let stack = domain.stack.extent().range();
        let local = domain.stack.run(|| core::ptr::from_ref(&core::hint::black_box(0u8)).addr());
        assert!(stack.contains(&(local.unwrap() as u64)));
        assert!(space.maps(HostPhysAddr(stack.start)));
        assert!(!space.maps(HostPhysAddr(stack.start - 1)));
    }
}
