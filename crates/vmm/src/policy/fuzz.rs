//! The policy on any host, under any guest.
//!
//! A guest learns nothing of the host beyond the allow-lists, can turn on only what it was offered,
//! and changes no MSR but the one that it writes.

use std::collections::BTreeMap;

use hardtack_cpu::cpuid::{self, EXTENDED, Leaf};
use hardtack_cpu::msr;
use hardtack_cpu::spec::{cr0, cr4, efer};
use hardtack_emulate::Paging;
use hardtack_harness::Input;
use hardtack_types::low32;

use super::control::{allows_cr4, allows_efer, allows_pat};
use super::cpuid::{Cpuid, Position};
use super::msr::InertMsrs;

hardtack_cpu::features! {
    1, 0, Ecx: MONITOR = 3, SMX = 6, PDCM = 15;
    7, 0, Ebx: SGX = 2, MPX = 14, PT = 25;
    7, 0, Ecx: WAITPKG = 5, SHADOW_STACK = 7, PKS = 31;
    7, 0, Edx: IBT = 20, AMX = 24, SPEC_CTRL = 26;
    0x8000_0001, 0, Ecx: MWAITX = 29, IBS = 10;
    0x8000_0007, 0, Ebx: SUCCOR = 1;
    0x8000_0008, 0, Ebx: INVLPGB = 3, RDPRU = 4;
}

/// What is neither switched nor emulated.
#[rustfmt::skip]
const HIDDEN: [cpuid::Feature; 22] = [
    MONITOR, SMX, PDCM, SGX, MPX, PT, WAITPKG, SHADOW_STACK, PKS, IBT, AMX, SPEC_CTRL, MWAITX, IBS,
    SUCCOR, INVLPGB, RDPRU, cpuid::VMX, cpuid::SVM, cpuid::AUTO_IBRS, cpuid::HYBRID, cpuid::LA57,
];
/// The bits of CR4 that need a feature (SDM vol. 3, 2.5), and those that every CPU has.
const OPTIONAL: [(u64, cpuid::Feature); 8] = [
    (3, cpuid::VME),
    (1 << 11, cpuid::UMIP),
    (1 << 16, cpuid::FSGSBASE),
    (1 << 17, cpuid::PCID),
    (1 << 18, cpuid::XSAVE),
    (1 << 20, cpuid::SMEP),
    (1 << 21, cpuid::SMAP),
    (1 << 22, cpuid::PKU),
];
const ALWAYS: u64 = 0x7fc;
const MSRS: [u32; 8] = [
    msr::MISC_ENABLE,
    msr::MTRR_DEF_TYPE,
    msr::MCG_STATUS,
    msr::FEATURE_CONTROL,
    msr::DEBUGCTL,
    msr::AMD_HWCR,
    msr::AMD_DE_CFG,
    0xc001_0007,
];

fn any_leaf(input: &mut Input) -> (u32, u32) {
    let first = input.mostly(&[0, 0, EXTENDED.into(), 0x4000_0000]);
    (low32(first).wrapping_add(input.below(0x24)), low32(input.mostly(&[0, 0, 1, 2, 9])))
}

/// The harness.
pub fn harness(input: &mut Input) {
    // A host whose leaves are all alike, but for a few.
    let any = |input: &mut Input| {
        let is_full = input.once_in(4);
        let [eax, ebx, ecx, edx] =
            [(); 4].map(|()| if is_full { !0 } else { !low32(input.number()) });
        Leaf { eax, ebx, ecx, edx }
    };
    let usual = any(input);
    input.reach("a host with every bit", usual == Leaf { eax: !0, ebx: !0, ecx: !0, edx: !0 });
    let others = BTreeMap::from_iter((0..input.below(8)).map(|_| (any_leaf(input), any(input))));
    let host = |leaf, subleaf| *others.get(&(leaf, subleaf)).unwrap_or(&usual);
    let count = 1 + input.below(64);
    let index = input.below(count);
    let mut table = Cpuid::new(&host, &|_, _| Leaf::default(), Position { index, count });
    assert!(!table.has(cpuid::OSXSAVE) && !table.has(cpuid::OSPKE));
    assert_eq!([table.get(1, 0).ebx >> 24, table.get(0xb, input.u32()).edx], [index.into(); 2]);

    let mut msrs = InertMsrs::default();
    let mut now = Paging::default();
    while input.more() {
        let value = input.number();
        match input.below(6) {
            0 => {
                let (leaf, subleaf) = any_leaf(input);
                let is_known =
                    matches!(leaf, 0..=2 | 4 | 7 | 0xb | 0xd | 6 | 0x4000_0000 | 0x4000_0001)
                        || matches!(leaf.wrapping_sub(EXTENDED), 0..=8 | 0x1d | 0x1e | 0x21);
                assert!(is_known || table.get(leaf, subleaf) == Leaf::default(), "{leaf:#x} leaks");
            }
            1 if allows_cr4(&table, now, value) => {
                let offered = OPTIONAL.iter().filter(|(_, feature)| table.has(*feature));
                assert!(offered.clone().all(|(_, feature)| feature.on(&host)));
                assert_eq!(value & !offered.fold(ALWAYS, |all, (bits, _)| all | bits), 0);
                assert!(now.efer & efer::LMA == 0 || value & cr4::PAE != 0);
                now.cr4 = value;
                table.follow_cr4(value);
                assert_eq!(table.has(cpuid::OSXSAVE), value & cr4::OSXSAVE != 0);
                input.reach("an optional bit of CR4", value & !ALWAYS != 0);
            }
            2 if allows_efer(&table, now, value) => {
                assert_eq!(value & !(efer::SCE | efer::LME | efer::LMA | efer::NXE), 0);
                assert!(now.cr0 & cr0::PG == 0 || (value ^ now.efer) & efer::LME == 0);
                // The guest turns paging on or off, which the CPU sees to.
                now.cr0 ^= cr0::PG;
                let is_long = now.cr0 & cr0::PG != 0 && value & efer::LME != 0;
                now.efer = value & !efer::LMA | if is_long { efer::LMA } else { 0 };
            }
            3 => {
                let is_reserved = |kind| matches!(kind, 2 | 3 | 8..);
                assert_eq!(allows_pat(value), !value.to_le_bytes().into_iter().any(is_reserved));
                table.follow_xcr0(value);
                assert!(!table.has(cpuid::XSAVE) || table.get(0xd, 0).ebx >= 576);
            }
            _ => {
                let number = low32(input.mostly(&MSRS.map(u64::from)));
                let before = MSRS.map(|other| msrs.read(other));
                let is_taken = msrs.write(number, value).is_some();
                assert!(!is_taken || msrs.read(number).is_some());
                for (other, before) in MSRS.into_iter().zip(before) {
                    assert!(is_taken && other == number || msrs.read(other) == before);
                }
                assert_eq!(msrs.read(msr::FEATURE_CONTROL), Some(1), "VMX is no longer locked off");
            }
        }
    }
    assert_eq!(HIDDEN.into_iter().find(|&feature| table.has(feature)), None);
}

#[test]
fn a_guest_gets_no_more_than_the_allow_lists() {
    hardtack_harness::check(harness, 500, &["a host with every bit", "an optional bit of CR4"]);
}
