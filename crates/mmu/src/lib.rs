//! Who owns which RAM, and who can see it: frames, arenas, page tables and guest memory.
//!
//! Every host address space is an identity mapping, so a frame's physical address is also its
//! pointer. That lets this crate run unchanged in a test, over memory from the heap. It touches
//! page tables, CR3 and the stack pointer, and holds no policy.
//!
//! ```
//! use hardtack_mmu::{Arena, FramePool};
//!
//! let pool = FramePool::over(vec![0; 1 << 20].leak());
//! let counter: &'static mut u32 = Arena::new(&pool).place(7)?;
//! assert_eq!(*counter, 7);
//! # Ok::<(), hardtack_mmu::OutOfMemory>(())
//! ```

#![cfg_attr(not(test), no_std)]
#![expect(unsafe_code, reason = "turns physical memory into owned values")]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects, clippy::indexing_slicing))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

mod arena;
mod device_map;
mod dma;
mod frames;
mod guest;
mod space;
mod table;

pub use arena::Arena;
#[doc(hidden)]
pub use device_map::{DeviceMap, DevicePages};
pub use dma::{Dma, DmaAddress, DmaMap, DmaRange};
pub use frames::{Extent, FramePool, Frames, OutOfMemory};
#[doc(hidden)]
pub use guest::MAX_REGIONS;
pub use guest::{GuestMemory, Region};
pub use space::{AddressSpace, Domain, Stack};
pub use table::{Access, Format, PageSize, PageTable, entry};
