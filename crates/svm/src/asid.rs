//! Address-space identifiers, which tag a guest's TLB entries.
//!
//! Within a generation no ASID is given out twice, and each generation begins with a flush of the
//! whole TLB. So taking a new ASID is all that flushing one guest needs.

/// The generation in which a vCPU got its ASID. The default is never current, so assigning it
/// forces a new ASID, which amounts to a TLB flush.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct AsidGeneration(u64);

/// Hands out one CPU's ASIDs.
pub(crate) struct AsidAllocator {
    generation: u64,
    unused: core::ops::Range<u32>,
    needs_flush: bool,
}

impl AsidAllocator {
    /// The first allocation begins a new generation, as the TLB holds whatever ran before us.
    pub fn new(count: u32) -> Self {
        Self { generation: 1, unused: count..count, needs_flush: true }
    }

    /// Whether an ASID of `generation` is still valid, with no full flush outstanding.
    #[inline]
    pub fn is_current(&self, generation: AsidGeneration) -> bool {
        generation.0 == self.generation && !self.needs_flush
    }

    /// Returns the current generation, a new ASID, and whether the next entry must flush the whole
    /// TLB.
    pub fn allocate(&mut self) -> (AsidGeneration, u32, bool) {
        const FIRST_GUEST: u32 = 1;
        let asid = self.unused.next().unwrap_or_else(|| {
            self.generation = self.generation.wrapping_add(1);
            self.unused.start = FIRST_GUEST + 1;
            self.needs_flush = true;
            FIRST_GUEST
        });
        (AsidGeneration(self.generation), asid, self.needs_flush)
    }

    /// Records that a VMRUN which flushed the whole TLB has succeeded.
    pub fn flushed(&mut self) {
        self.needs_flush = false;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// Emulators flush at every entry, so only a model of the TLB can show a missed flush.
        #[test]
        fn no_entry_sees_anothers_or_stale_translations(
            count in 2..6u32,
            steps in prop::collection::vec((0..4usize, any::<bool>(), any::<bool>()), 0..200),
        ) {
            let mut tlb: HashMap<u32, (usize, u32)> = (0..count).map(|n| (n, (99, 0))).collect();
            let mut asids = AsidAllocator::new(count);
            let mut vcpus = [(AsidGeneration::default(), 0, 0); 4];
            for (index, remapped, refused) in steps {
                let (generation, asid, version) = &mut vcpus[index];
                if remapped {
                    (*generation, *version) = (AsidGeneration::default(), *version + 1);
                }
                let mut flush = false;
                if !asids.is_current(*generation) {
                    (*generation, *asid, flush) = asids.allocate();
                }
                if refused {
                    continue;
                }
                if flush {
                    tlb.clear();
                    asids.flushed();
                }
                prop_assert!((1..count).contains(asid));
                prop_assert_eq!(*tlb.entry(*asid).or_insert((index, *version)), (index, *version));
            }
        }
    }
}
