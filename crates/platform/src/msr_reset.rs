//! Resetting the MSRs that Linux or the firmware leaves switched on, and that neither kexec nor
//! INIT resets.
//!
//! The host writes the control registers, EFER, the PAT, the local APIC and the speed controls
//! whole, so those are not here.

use hardtack_cpu::cpuid::{self, Feature};
use hardtack_cpu::msr;
use hardtack_cpu::speculation::Vendor;

use self::Has::{Amd, Any, Bit, Intel, Kvm};
use crate::cpu_registers::CpuRegisters;

hardtack_cpu::features! {
    1, 0, Edx: DEBUG_STORE = 21;
    6, 0, Eax: HARDWARE_FEEDBACK = 19;
    7, 0, Ebx: CACHE_ALLOCATION = 15, PROCESSOR_TRACE = 25;
    7, 0, Edx: ARCH_LBR = 19;
    0xd, 1, Eax: XFD = 4;
    0x8000_0001, 0, Ecx: IBS = 10, BREAKPOINT_MASKS = 26;
    0x8000_000a, 0, Edx: TSC_RATIO = 4;
}

const TEST_CTRL: u32 = 0x33;
const MISC_FEATURES_ENABLES: u32 = 0x140;
const PACKAGE_THERM_STATUS: u32 = 0x1b1;
const IA32_XFD: u32 = 0x1c4;
const PEBS_ENABLE: u32 = 0x3f1;
const RTIT_CTL: u32 = 0x570;
const PQR_ASSOC: u32 = 0xc8f;
const LBR_CTL: u32 = 0x14ce;
const HW_FEEDBACK_PTR: u32 = 0x17d0;
const HW_FEEDBACK_CONFIG: u32 = 0x17d1;
const KVM_SYSTEM_TIME: u32 = 0x4b56_4d01;
const KVM_ASYNC_PF: u32 = 0x4b56_4d02;
const KVM_STEAL_TIME: u32 = 0x4b56_4d03;
const KVM_PV_EOI: u32 = 0x4b56_4d04;
const AMD_TSC_RATIO: u32 = 0xc000_0104;
const DR_MASKS: [u32; 4] = [0xc001_1027, 0xc001_1019, 0xc001_101a, 0xc001_101b];
const IBS_FETCH_CTL: u32 = 0xc001_1030;
const IBS_OP_CTL: u32 = 0xc001_1033;

const ALL: u64 = u64::MAX;
/// In PACKAGE_THERM_STATUS.
const FEEDBACK_UPDATED: u64 = 1 << 26;
/// How often PACKAGE_THERM_STATUS is polled, which takes a few milliseconds in all. Some CPUs never
/// set the bit.
const FEEDBACK_POLLS: u32 = 100_000;

/// Which CPUs may have a register.
#[derive(Clone, Copy)]
enum Has {
    Any,
    Intel,
    Amd,
    /// Those that Linux KVM emulates.
    Kvm,
    Bit(Feature),
}

/// A register, and the bits of it to clear.
const BITS_TO_CLEAR: [(Has, u32, u64); 22] = [
    // A limit of 2 on CPUID's leaves. This is first, as it hides most of the features below.
    (Intel, msr::MISC_ENABLE, 1 << 22),
    // These write to RAM that is now ours.
    (Bit(DEBUG_STORE), PEBS_ENABLE, ALL),
    (Bit(PROCESSOR_TRACE), RTIT_CTL, 1),
    (Kvm, KVM_SYSTEM_TIME, ALL),
    (Kvm, KVM_ASYNC_PF, ALL),
    (Kvm, KVM_STEAL_TIME, ALL),
    (Kvm, KVM_PV_EOI, ALL),
    // These would fault in guests that know nothing of them: an #AC for a split lock, a #DB for a
    // bus lock, a #GP for a process's CPUID, and an #NM for state that is disabled.
    (Intel, TEST_CTRL, 1 << 29),
    (Any, msr::DEBUGCTL, ALL),
    (Intel, MISC_FEATURES_ENABLES, 0b11),
    (Amd, msr::AMD_HWCR, 1 << 35),
    (Bit(XFD), IA32_XFD, ALL),
    // Guests are told that XSAVES has no supervisor state, and that a breakpoint is one address.
    (Bit(cpuid::XSAVES), msr::XSS, ALL),
    (Bit(BREAKPOINT_MASKS), DR_MASKS[0], ALL),
    (Bit(BREAKPOINT_MASKS), DR_MASKS[1], ALL),
    (Bit(BREAKPOINT_MASKS), DR_MASKS[2], ALL),
    (Bit(BREAKPOINT_MASKS), DR_MASKS[3], ALL),
    // AMD's sampling sends NMIs that the local APIC's usual entries do not mask.
    (Bit(IBS), IBS_FETCH_CTL, 1 << 48),
    (Bit(IBS), IBS_OP_CTL, 1 << 17),
    // These only cost time: branch records, a restricted share of the cache, and mitigations that
    // the plan does not call for.
    (Bit(ARCH_LBR), LBR_CTL, 1),
    (Bit(CACHE_ALLOCATION), PQR_ASSOC, ALL),
    (Any, msr::SPEC_CTRL, ALL),
];

/// Clears those bits. An MSR is written only if one of them is set, as the same bits are reserved
/// on other models.
pub(crate) fn reset(cpu: &impl CpuRegisters) {
    let vendor = cpu.identity().vendor;
    for &(has, msr, bits) in &BITS_TO_CLEAR {
        let is_there = match has {
            Any => true,
            Intel => vendor == Vendor::Intel,
            Amd => vendor == Vendor::Amd,
            Kvm => cpu.hypervisor() == Some(*b"KVMK"),
            Bit(feature) => cpu.has(feature),
        };
        if is_there {
            cpu.change(msr, bits, 0);
        }
    }
    if cpu.has(TSC_RATIO) {
        // KVM scales its guests' TSCs, and leaves that on if Linux crashes.
        cpu.change(AMD_TSC_RATIO, ALL, 1 << 32);
    }
    if cpu.has(HARDWARE_FEEDBACK) {
        stop_hardware_feedback(cpu);
    }
}

/// The package writes a table of its cores' speeds to RAM, and once more when it is told to stop
/// (Intel SDM vol. 3, 16.6).
fn stop_hardware_feedback(cpu: &impl CpuRegisters) {
    if cpu.read(HW_FEEDBACK_CONFIG).is_some_and(|config| config != 0) {
        cpu.write(HW_FEEDBACK_CONFIG, 0);
        let is_done = |status| status & FEEDBACK_UPDATED != 0;
        (0..FEEDBACK_POLLS).find(|_| cpu.read(PACKAGE_THERM_STATUS).is_none_or(is_done));
    }
    cpu.change(HW_FEEDBACK_PTR, ALL, 0);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu_registers::fake::FakeCpu;

    /// Each register is given with its value before and after.
    #[track_caller]
    fn assert_resets(vendor: [u8; 4], features: &[Feature], msrs: &[(u32, u64, u64)]) -> FakeCpu {
        let before = Vec::from_iter(msrs.iter().map(|&(msr, before, _)| (msr, before)));
        let mut cpu = features.iter().copied().fold(FakeCpu::of(vendor, 0, &before), FakeCpu::with);
        cpu.leaves.insert(0x4000_0000, [0, u32::from_le_bytes(*b"KVMK"), 0, 0]);
        reset(&cpu);
        for &(msr, before, after) in msrs {
            assert_eq!(cpu.read(msr), Some(after), "{msr:#x}");
            assert_eq!(cpu.writes.borrow().contains(&msr), before != after, "{msr:#x}");
        }
        cpu
    }

    #[test]
    fn an_alder_lake_that_linux_left() {
        let features = [DEBUG_STORE, HARDWARE_FEEDBACK, PROCESSOR_TRACE, cpuid::XSAVES];
        let msrs = [
            (0x33, 1 << 29, 0),
            (0x48, 0x401, 0),
            (0x140, 1, 0),
            (0x1a0, 1 << 22 | 0x85_0089, 0x85_0089),
            (0x1d9, 4, 0),
            (0x3f1, 1, 0),
            (0x570, 0x2001, 0x2000),
            (0xda0, 0x1800, 0),
            (0x17d0, 0x1_0234_5001, 0),
            (0x17d1, 1, 0),
        ];
        let writes = assert_resets(*b"Genu", &features, &msrs).writes.take();
        assert!(writes.starts_with(&[0x1a0]) && writes.ends_with(&[0x17d1, 0x17d0]));
    }

    #[test]
    fn a_zen_that_linux_left() {
        let msrs = [
            (0xda0, 0x1800, 0),
            (0xc000_0104, 3 << 31, 1 << 32),
            (0xc001_0015, 1 << 35 | 1 << 24, 1 << 24),
            (0xc001_1019, 0xff, 0),
            (0xc001_1033, 1 << 17 | 0x100, 0x100),
            (0x33, 1 << 29, 1 << 29),
        ];
        assert_resets(*b"Auth", &[cpuid::XSAVES, TSC_RATIO, BREAKPOINT_MASKS, IBS], &msrs);
    }

    #[test]
    fn pages_that_kvm_writes_to_are_taken_back() {
        assert_resets(*b"Auth", &[cpuid::HYPERVISOR], &[(0x4b56_4d01, 0x5001, 0)]);
        assert_resets(*b"Auth", &[], &[(0x4b56_4d01, 0x5001, 0x5001)]);
    }

    #[test]
    fn a_register_with_nothing_switched_on_is_not_written() {
        let msrs = [(0x33, 1 << 31, 1 << 31), (0x1a0, 0x85_0089, 0x85_0089), (0x17d1, 0, 0)];
        assert_resets(*b"Genu", &[HARDWARE_FEEDBACK], &msrs);
    }
}
