//! The boot map: the boot CPU's first page tables, an identity map that grows to take in whatever
//! the firmware points at.

use core::cell::RefCell;
use core::ops::Range;

use hardtack_cpu::spec::cr4;
use hardtack_mmu::{Access, AddressSpace, Arena, Extent, FramePool, OutOfMemory, PageSize, entry};
use hardtack_platform::internal::{Register, constant, host_range, physical_limit, read_cr4};
use hardtack_platform::symbol;
use hardtack_types::{GIB, KIB, MIB, PAGE_SIZE};

/// For the first page tables: 4 GiB of 2 MiB pages, and wherever the image, the firmware's
/// tables and the screen are.
pub(crate) const EARLY_FRAMES: u64 = 192 * KIB;
/// Where the IO-APICs and the local APIC are, unless the firmware has moved them.
const INTERRUPT_CONTROLLERS: Range<u64> = 0xfec0_0000..0xff00_0000;

pub(crate) struct BootMap {
    pub space: RefCell<AddressSpace>,
    /// Pages of the image, for the tables that are needed before it is known what RAM is free.
    early: FramePool,
    limit: u64,
}

impl BootMap {
    /// Leaves the loader's page tables for ones that map the low 4 GiB, the host and the screen.
    ///
    /// # Safety
    /// This runs once, and nothing else of the loader's is in use.
    pub unsafe fn enter(
        largest_page: PageSize,
        framebuffer: Option<Extent>,
    ) -> Result<Self, OutOfMemory> {
        let early = FramePool::default();
        // SAFETY: the image sets these pages aside.
        unsafe { early.add(early_frames()) };
        let mut space = AddressSpace::new(&early, largest_page)?;
        // Small pages for the first mebibyte, whose memory types are mixed.
        space.map(&early, Extent::covering(0..MIB), Access::All)?;
        space.map(&early, Extent::covering(INTERRUPT_CONTROLLERS), Access::Device)?;
        space.map(&early, stack_guard(), Access::ReadOnly)?;
        if let Some(framebuffer) = framebuffer {
            space.map_write_combining(&early, framebuffer)?;
        }
        for range in [0..4 * GIB, host_range()] {
            space.map(&early, Extent::covering(range), Access::All)?;
        }
        let mut root = space.root().0;
        if read_cr4() & cr4::LA57 != 0 {
            let top = Arena::new(&early).pages(PAGE_SIZE)?;
            let first = (root | entry::PRESENT | entry::WRITABLE).to_le_bytes();
            top.fill(0);
            top.iter_mut().zip(first).for_each(|(to, byte)| *to = byte);
            root = top.as_ptr().expose_provenance() as u64;
        }
        // SAFETY: the loader's tables and ours both map the host one to one.
        unsafe { core::arch::asm!("mov cr3, {}", in(reg) root, options(nostack, preserves_flags)) };
        Ok(Self { space: space.into(), early, limit: physical_limit() })
    }

    /// Adds `extent`, with tables from `pool`.
    pub fn map(&self, pool: &FramePool, extent: Extent, access: Access) -> Result<(), OutOfMemory> {
        self.space.borrow_mut().map(pool, extent, access)
    }

    /// Adds `extent` before there is a pool. It fails if that is out of range, or the early frames
    /// run out.
    pub fn map_early(&self, extent: Extent, access: Access) -> Option<()> {
        (extent.range().end <= self.limit).then(|| self.map(&self.early, extent, access).ok())?
    }

    /// Maps `bytes` of registers from `first` on, unless they are ports, and returns `first`.
    pub fn registers(&self, first: Register, bytes: u64) -> Option<Register> {
        let pages = first.pages(bytes);
        pages.map_or(Some(()), |pages| self.map_early(pages, Access::Device)).map(|()| first)
    }

    /// Reads what the loader or the firmware left at `start`, unless that is null or cannot be
    /// mapped.
    ///
    /// # Safety
    /// The result must be gone before the pool gives those bytes out.
    pub unsafe fn read(&self, start: u64, len: usize) -> Option<&'static [u8]> {
        let range = start..start.checked_add(len as u64).filter(|_| start != 0)?;
        self.map_early(Extent::covering(range.clone()), Access::All)?;
        // SAFETY: it is mapped, and the caller's promise.
        Some(unsafe { constant(range) })
    }
}

/// The guard page below the boot stack.
fn stack_guard() -> Extent {
    let start = symbol!(hardtack_stack_guard);
    Extent::covering(start..start.saturating_add(PAGE_SIZE))
}

/// Pages of the image that nothing else uses.
fn early_frames() -> Range<u64> {
    let start = symbol!(hardtack_early_frames);
    start..start.saturating_add(EARLY_FRAMES)
}
