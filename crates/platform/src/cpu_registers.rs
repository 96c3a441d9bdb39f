//! A CPU's CPUID and MSRs behind a trait, so that what sets a CPU up can be tested on a fake.

use hardtack_cpu::cpuid::{self, Feature, Leaf};
use hardtack_cpu::msr;
use hardtack_cpu::speculation::{CpuIdentity, MsrValues};

const HYPERVISOR_LEAF: u32 = 0x4000_0000;

/// A CPU, or a fake one. An MSR access that faults returns `None`, and has no effect.
pub(crate) trait CpuRegisters {
    fn cpuid(&self, leaf: u32, subleaf: u32) -> Leaf;
    fn read(&self, msr: u32) -> Option<u64>;
    fn write(&self, msr: u32, value: u64) -> Option<()>;
    /// Loads a microcode patch, by writing its address to `msr`.
    fn load(&self, msr: u32, bytes: &[u8]);

    fn has(&self, feature: Feature) -> bool {
        feature.on(&|leaf, subleaf| self.cpuid(leaf, subleaf))
    }

    /// The first four bytes of the hypervisor's CPUID signature, if this is a virtual CPU.
    fn hypervisor(&self) -> Option<[u8; 4]> {
        self.has(cpuid::HYPERVISOR).then(|| self.cpuid(HYPERVISOR_LEAF, 0).ebx.to_le_bytes())
    }

    /// The CPU's vendor, family and model.
    fn identity(&self) -> CpuIdentity {
        CpuIdentity::new(&|leaf, subleaf| self.cpuid(leaf, subleaf), MsrValues::default())
    }

    /// Sets the bits of `mask` to `bits`. The MSR is written only if that changes it.
    fn change(&self, msr: u32, mask: u64, bits: u64) {
        if let Some(old) = self.read(msr).filter(|old| old & mask != bits) {
            self.write(msr, old & !mask | bits);
        }
    }
}

pub(crate) struct ThisCpu;

impl CpuRegisters for ThisCpu {
    fn cpuid(&self, leaf: u32, subleaf: u32) -> Leaf {
        cpuid::host(leaf, subleaf)
    }

    fn read(&self, msr: u32) -> Option<u64> {
        msr::try_read(msr)
    }

    fn write(&self, msr: u32, value: u64) -> Option<()> {
        // SAFETY: this crate names no MSR here that changes how the host's memory is reached.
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
pub(crate) mod fake {
    use std::cell::RefCell;
    use std::collections::BTreeMap;

    use super::*;

    /// Has only the leaves and MSRs that it was given. A patch is the revision register's new
    /// value, or anything else if it is to be refused.
    pub struct FakeCpu {
        pub leaves: BTreeMap<u32, [u32; 4]>,
        pub msrs: RefCell<BTreeMap<u32, u64>>,
        pub loads: RefCell<Vec<u32>>,
        /// The MSRs that were written, in order.
        pub writes: RefCell<Vec<u32>>,
    }

    impl FakeCpu {
        pub fn new(leaves: &[(u32, [u32; 4])], msrs: &[(u32, u64)]) -> Self {
            let (leaves, msrs) = (leaves.iter().copied().collect(), msrs.iter().copied().collect());
            Self {
                leaves,
                msrs: RefCell::new(msrs),
                loads: RefCell::default(),
                writes: RefCell::default(),
            }
        }

        /// One whose vendor's name starts with `vendor`, with this EAX in leaf 1.
        pub fn of(vendor: [u8; 4], signature: u32, msrs: &[(u32, u64)]) -> Self {
            Self::new(
                &[(0, [1, u32::from_le_bytes(vendor), 0, 0]), (1, [signature, 0, 0, 0])],
                msrs,
            )
        }

        pub fn with(mut self, feature: Feature) -> Self {
            self.leaves.entry(feature.leaf).or_default()[feature.register as usize] |=
                1 << feature.bit;
            self
        }
    }

    impl CpuRegisters for FakeCpu {
        fn cpuid(&self, leaf: u32, _: u32) -> Leaf {
            let [eax, ebx, ecx, edx] = self.leaves.get(&leaf).copied().unwrap_or_default();
            Leaf { eax, ebx, ecx, edx }
        }

        fn read(&self, msr: u32) -> Option<u64> {
            self.msrs.borrow().get(&msr).copied()
        }

        fn write(&self, msr: u32, value: u64) -> Option<()> {
            self.writes.borrow_mut().push(msr);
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
