//! What an operating system would do for each CPU, and no firmware can be relied on for: current
//! microcode, and full clock speed.

mod microcode;
mod speed;

use hardtack_cpu::cpuid::{self, Leaf};
use hardtack_cpu::msr;

pub use self::microcode::Microcode;
pub use self::speed::Speed;

/// A CPU, or a model of one. An access that it refuses has no effect.
trait Part {
    fn cpuid(&self, leaf: u32) -> Leaf;
    fn read(&self, msr: u32) -> Option<u64>;
    fn write(&self, msr: u32, value: u64) -> Option<()>;
    /// Hands it `bytes`, by writing their address to `msr`.
    fn load(&self, msr: u32, bytes: &[u8]);
}

struct ThisCpu;

impl Part for ThisCpu {
    fn cpuid(&self, leaf: u32) -> Leaf {
        cpuid::host(leaf, 0)
    }

    fn read(&self, msr: u32) -> Option<u64> {
        msr::try_read(msr)
    }

    fn write(&self, msr: u32, value: u64) -> Option<()> {
        // SAFETY: this module names only MSRs of speed and microcode, which leave memory alone.
        unsafe { msr::try_write(msr, value) }.then_some(())
    }

    fn load(&self, msr: u32, bytes: &[u8]) {
        self.write(msr, bytes.as_ptr().expose_provenance() as u64);
        // Zen 1 and 2 are left with a bad TLB entry for the patch.
        for byte in [bytes.first(), bytes.last()].into_iter().flatten() {
            // SAFETY: dropping a translation changes no memory.
            unsafe { x86::tlb::flush(core::ptr::from_ref(byte).addr()) };
        }
    }
}

#[cfg(test)]
mod model {
    use std::cell::RefCell;
    use std::collections::BTreeMap;

    use super::*;

    /// Has only the leaves and MSRs that it was given. A patch is the revision register's new
    /// value, or anything else if it is to be refused.
    pub struct Model {
        pub leaves: BTreeMap<u32, [u32; 4]>,
        pub msrs: RefCell<BTreeMap<u32, u64>>,
        pub loads: RefCell<Vec<u32>>,
    }

    impl Model {
        pub fn new(leaves: &[(u32, [u32; 4])], msrs: &[(u32, u64)]) -> Self {
            let (leaves, msrs) = (leaves.iter().copied().collect(), msrs.iter().copied().collect());
            Self { leaves, msrs: RefCell::new(msrs), loads: RefCell::default() }
        }
    }

    impl Part for Model {
        fn cpuid(&self, leaf: u32) -> Leaf {
            let [eax, ebx, ecx, edx] = self.leaves.get(&leaf).copied().unwrap_or_default();
            Leaf { eax, ebx, ecx, edx }
        }

        fn read(&self, msr: u32) -> Option<u64> {
            self.msrs.borrow().get(&msr).copied()
        }

        fn write(&self, msr: u32, value: u64) -> Option<()> {
            let mut msrs = self.msrs.borrow_mut();
            msrs.get_mut(&msr).filter(|_| msr != msr::MICROCODE_REVISION).map(|old| *old = value)
        }

        fn load(&self, msr: u32, bytes: &[u8]) {
            self.loads.borrow_mut().push(msr);
            if let Ok(revision) = bytes.try_into().map(u64::from_le_bytes) {
                self.msrs.borrow_mut().insert(msr::MICROCODE_REVISION, revision);
            }
        }
    }
}
