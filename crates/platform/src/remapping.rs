//! What the rest of the host needs of an IOMMU, whose driver is in a crate above this one.

use hardtack_cpu::ApicId;
use hardtack_mmu::{Extent, FramePool, OutOfMemory};
use spin::Once;

use crate::pci::Function;

static REMAPPER: Once<&'static dyn Remapper> = Once::new();

/// Where an interrupt comes from.
#[derive(Clone, Copy)]
pub enum InterruptSource {
    /// An MSI or MSI-X.
    Function(Function),
    /// A pin of the IO-APIC with this ID.
    IoApic(u8),
}

/// The machine's IOMMUs, for the host's own drivers. Only the boot CPU may call these, before it
/// starts on its job.
pub trait Remapper: Sync {
    /// Whether `function` can be confined.
    fn covers(&self, function: Function) -> bool;

    /// Lets `function` read and write `pages`, at their physical address.
    fn map(&self, pool: &FramePool, function: Function, pages: Extent) -> Result<(), OutOfMemory>;

    /// Lets `source` raise `vector` on `cpu`. Returns the address and data of the message that does
    /// so, or `None` if its interrupts are not remapped.
    fn remap(
        &self,
        pool: &FramePool,
        source: InterruptSource,
        vector: u8,
        cpu: ApicId,
    ) -> Option<(u32, u16)>;
}

/// Call this once the IOMMUs are on, and before any device is set up or interrupt routed.
pub fn install_remapper(remapper: &'static dyn Remapper) {
    REMAPPER.call_once(|| remapper);
}

/// The IOMMUs, if they are on.
#[inline]
pub fn remapper() -> Option<&'static dyn Remapper> {
    if cfg!(feature = "iommu") { REMAPPER.get().copied() } else { None }
}
