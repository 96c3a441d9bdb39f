//! Workarounds for AMD's errata before Zen, as Linux and KVM apply them. Zen's are part of the
//! mitigation plan, and Intel's come as microcode.

use core::ops::RangeInclusive;

use hardtack_cpu::msr;
use hardtack_cpu::speculation::Vendor;

use crate::cpu_registers::CpuRegisters;

const MC4_MASK: u32 = 0xc001_0048;
const INTERRUPT_PENDING: u32 = 0xc001_0055;
const LS_CFG: u32 = 0xc001_1020;
const DC_CFG: u32 = 0xc001_1022;
const BU_CFG2: u32 = 0xc001_102a;

/// A family, its models, an MSR, and the bits of it to clear and to set.
const WORKAROUNDS: [(u32, RangeInclusive<u8>, u32, u64, u64); 6] = [
    // False machine checks from the GART's table walks.
    (0x10, 0..=0xff, MC4_MASK, 0, 1 << 10),
    // Under nested paging, write-combined RAM would be treated as uncached.
    (0x10, 0..=0xff, BU_CFG2, 1 << 24, 0),
    // Erratum 383: a guest that changes a page's size causes a machine check.
    (0x10, 0..=0xff, DC_CFG, 0, 1 << 47),
    // Erratum 400: the APIC timer stops in C1E, which is entered when every core has halted.
    (0x10, 0..=0xff, INTERRUPT_PENDING, 3 << 27, 0),
    // Erratum 665: a division can give a wrong result.
    (0x12, 0..=0xff, msr::AMD_DE_CFG, 0, 1 << 31),
    // Erratum 793: a locked instruction after a write-combined store can hang the core.
    (0x16, 0..=0x0f, LS_CFG, 0, 1 << 15),
];

pub(crate) fn work_around(cpu: &impl CpuRegisters) {
    let identity = cpu.identity();
    if identity.vendor != Vendor::Amd || identity.virtualized() {
        return;
    }
    for (family, models, msr, clear, set) in &WORKAROUNDS {
        if identity.family == *family
            && u8::try_from(identity.model).is_ok_and(|m| models.contains(&m))
        {
            cpu.change(*msr, clear | set, *set);
        }
    }
}

#[cfg(test)]
mod tests {
    use hardtack_cpu::cpuid;

    use super::*;
    use crate::cpu_registers::fake::FakeCpu;

    #[test]
    fn each_family_gets_its_own_workarounds_and_no_guest_gets_any() {
        const BEFORE: u64 = 1 << 28 | 1 << 24;
        let msrs = WORKAROUNDS.map(|row| (row.2, BEFORE));
        let changed = |cpu: FakeCpu| {
            work_around(&cpu);
            Vec::from_iter(
                cpu.writes.take().into_iter().map(|m| (m, cpu.read(m).unwrap() ^ BEFORE)),
            )
        };
        let amd = |signature| FakeCpu::of(*b"Auth", signature, &msrs);
        assert_eq!(
            changed(amd(0x10_0f42)),
            [
                (MC4_MASK, 1 << 10),
                (BU_CFG2, 1 << 24),
                (DC_CFG, 1 << 47),
                (INTERRUPT_PENDING, 1 << 28)
            ]
        );
        assert_eq!(changed(amd(0x30_0f10)), [(msr::AMD_DE_CFG, 1 << 31)]);
        assert_eq!(changed(amd(0x70_0f01)), [(LS_CFG, 1 << 15)]);
        for spared in [amd(0x73_0f01), amd(0x83_0f10), amd(0x10_0f42).with(cpuid::HYPERVISOR)] {
            assert_eq!(changed(spared), []);
        }
    }
}
