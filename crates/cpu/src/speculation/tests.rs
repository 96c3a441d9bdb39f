//! Known answers for real parts, and what holds for any CPU.

use proptest::prelude::*;

use super::parts::*;
use super::{Defences as D, Weaknesses as W, *};
use crate::cpuid::{Feature, HYPERVISOR, Leaf};

/// The part has exactly these defences, and these weaknesses open for good or until new microcode.
#[track_caller]
fn check(part: Part, defences: D, lasting: W, outdated: W) {
    let plan = part.plan();
    assert_eq!(
        (plan.defences, plan.open - plan.outdated, plan.outdated),
        (defences, lasting, outdated)
    );
}

const NONE: W = W::empty();

fn virtualized(mut part: Part) -> Part {
    part.leaf1[1] |= 1 << HYPERVISOR.bit;
    part
}

#[test]
fn skylake() {
    let on = D::LEGACY_IBRS | D::REFILL_RETURNS | D::IBPB_BETWEEN_GUESTS | D::VERW | D::FLUSH_L1D;
    check(SKYLAKE, on, W::ITLB_MULTIHIT, W::GDS | W::SRBDS);
    check(SKYLAKE_UPDATED, on | D::SRBDS_MICROCODE, W::ITLB_MULTIHIT, W::GDS);
    let outdated = W::SPECTRE_V2 | W::RETBLEED | W::MDS | W::MMIO_STALE_DATA | W::GDS | W::SRBDS;
    check(SKYLAKE_2015, D::REFILL_RETURNS | D::EVICT_L1D, W::ITLB_MULTIHIT, outdated);
    assert_eq!(SKYLAKE.plan().host_spec_ctrl(), 0);
}

#[test]
fn cascade_lake_and_ice_lake() {
    let on = D::ENHANCED_IBRS | D::REFILL_ONE_RETURN | D::CLEAR_HISTORY | D::IBPB_BETWEEN_GUESTS;
    let updated = on | D::VERW | D::GDS_MICROCODE;
    check(CASCADE_LAKE, on, W::ITS | W::ITLB_MULTIHIT, W::TAA | W::MMIO_STALE_DATA | W::GDS);
    check(CASCADE_LAKE_UPDATED, updated | D::TSX_OFF, W::ITS | W::ITLB_MULTIHIT, NONE);
    check(ICE_LAKE, on, NONE, W::MMIO_STALE_DATA | W::GDS);
    check(ICE_LAKE_UPDATED, updated, NONE, NONE);
}

#[test]
fn hybrid_parts() {
    let on = D::ENHANCED_IBRS | D::REFILL_ONE_RETURN | D::IBPB_BETWEEN_GUESTS;
    check(ALDER_LAKE, on | D::CLEAR_LONG_HISTORY, NONE, W::RFDS);
    check(I5_13500, on | D::BHI_DIS_S, NONE, W::RFDS);
    check(I5_13500_UPDATED, on | D::BHI_DIS_S | D::VERW, NONE, NONE);
    check(LUNAR_LAKE, D::ENHANCED_IBRS | D::IBPB_BETWEEN_GUESTS, NONE, NONE);
    assert_eq!(I5_13500.plan().host_spec_ctrl(), 0x401);
}

#[test]
fn zen_before_automatic_ibrs() {
    let on = D::REFILL_RETURNS | D::CLEAR_DIVIDER | D::FPDSS_FIX;
    check(ZEN1, on, NONE, W::SPECTRE_V2 | W::RETBLEED | W::SRSO);

    let on = D::REFILL_RETURNS | D::IBPB_ON_LEAVING | D::IBPB_BETWEEN_GUESTS | D::REFILL_AFTER_IBPB;
    check(ZEN2, on | D::SPECTRAL_CHICKEN | D::ZEN2_FIX | D::ZENBLEED_FIX, NONE, NONE);
    check(ZEN2_UPDATED, on | D::SPECTRAL_CHICKEN | D::ZEN2_FIX, NONE, NONE);
    check(virtualized(ZEN2), on, W::SRSO | W::ZENBLEED | W::ZEN2_ERRATUM, NONE);
    check(ZEN3, on, NONE, W::SRSO | W::TSA);
    check(ZEN3_UPDATED, on | D::VERW, NONE, NONE);
}

#[test]
fn zen_with_automatic_ibrs() {
    let on = D::AUTO_IBRS | D::IBPB_BETWEEN_GUESTS;
    check(ZEN4, on | D::ZEN4_FIX, NONE, W::SRSO | W::TSA);
    check(ZEN4_UPDATED, on | D::ZEN4_FIX | D::IBPB_ON_LEAVING | D::VERW, NONE, NONE);
    check(ZEN5, on | D::IBPB_ON_LEAVING, NONE, W::TSA);
    check(ZEN5_SERVER, on | D::BP_SPEC_REDUCE, NONE, W::TSA);
}

#[test]
fn emulators_get_only_what_runs_anywhere() {
    let as_family_15 = Part { leaf1: [0x0006_0fb1, QEMU_MAX.leaf1[1]], ..QEMU_MAX };
    check(QEMU_MAX, D::REFILL_RETURNS, W::SPECTRE_V2, NONE);
    check(as_family_15, D::REFILL_RETURNS, W::SPECTRE_V2, NONE);
    check(BOCHS_TRINITY, D::REFILL_RETURNS, NONE, W::SPECTRE_V2 | W::RETBLEED);
    assert_eq!(BOCHS_HASWELL.plan().defences(), D::REFILL_RETURNS | D::EVICT_L1D);
    for plan in [QEMU_MAX, BOCHS_TRINITY, BOCHS_HASWELL].map(|part| part.plan()) {
        assert_eq!(plan.guest(), GuestControls::default());
        // This is user mode, where any MSR would fault.
        plan.leave_guest_data();
        plan.switch_guest();
        plan.return_to_guest_data(&[0; FLUSH_BUFFER]);
    }
}

#[test]
fn a_switch_of_guests_adds_no_second_barrier() {
    let plan = ZEN2.plan();
    assert!(plan.defences().contains(D::IBPB_ON_LEAVING | D::IBPB_BETWEEN_GUESTS));
    // This is user mode, where the barrier would fault.
    plan.switch_guest();
}

#[test]
fn microcode_whose_ibrs_crashes_is_not_used_or_offered() {
    let kaby_lake = |microcode| {
        let readings = Readings { microcode, ..SKYLAKE.readings };
        Part { leaf1: [0x0009_06e9, SKYLAKE.leaf1[1]], readings, ..SKYLAKE }.plan()
    };
    assert!(kaby_lake(0x80).open().contains(W::SPECTRE_V2));
    assert_eq!((kaby_lake(0x80).guest().spec_ctrl, kaby_lake(0x80).guest().pred_cmd), (0, 0));
    assert!(kaby_lake(0x84).defences().contains(D::LEGACY_IBRS));
}

#[test]
fn a_hypervisor_may_hide_what_the_hardware_has() {
    let plan = virtualized(SKYLAKE).plan();
    assert!(plan.defences().contains(D::CLEAR_HISTORY) && plan.open().contains(W::ITS));
}

#[test]
fn the_banner_is_a_line() {
    assert_eq!(QEMU_MAX.plan().to_string(), "on: return-stack refill; open: Spectre v2");
    assert_eq!(
        SKYLAKE.plan().to_string(),
        "on: IBRS after exit, return-stack refill, IBPB between guests, VERW, L1D flush; \
         open: iTLB multihit; open until a microcode update: GDS, SRBDS"
    );
    assert_eq!(
        LUNAR_LAKE.plan().to_string(),
        "on: enhanced IBRS, IBPB between guests; open: nothing"
    );
    assert_eq!(
        Plan::decide(&ZEN3.facts(), false).to_string(),
        "mitigations off; open: Spectre v2, SRSO, TSA"
    );
}

#[test]
fn guests_get_the_hardware_s_controls() {
    let controls = |spec_ctrl, pred_cmd, flush_cmd, arch_capabilities, auto_ibrs| GuestControls {
        spec_ctrl,
        pred_cmd,
        flush_cmd,
        arch_capabilities,
        auto_ibrs,
    };
    for (part, expected) in [
        (SKYLAKE, controls(7, 1, true, None, false)),
        (CASCADE_LAKE_UPDATED, controls(7, 1, true, Some(0x2_0023), false)),
        (ICE_LAKE, controls(7, 1, true, Some(0x163), false)),
        (I5_13500, controls(0x4ff, 1, true, Some(1 << 62 | 0x8_e163), false)),
        (ZEN2_UPDATED, controls(6, 1, false, None, false)),
        (ZEN4_UPDATED, controls(0x87, 0x81, true, None, true)),
    ] {
        assert_eq!(part.plan().guest(), expected, "{part:x?}");
    }
}

#[test]
fn guests_learn_what_cpuid_leaves_unsaid_and_of_no_register_that_the_host_keeps() {
    let sees = |part: Part, feature: Feature| {
        feature.on(&|leaf, subleaf| part.plan().guest_cpuid(leaf, subleaf))
    };
    for feature in [feature::IBPB_BRTYPE, feature::SBPB, feature::VERW_CLEAR] {
        assert!(sees(ZEN3_UPDATED, feature) && !sees(ZEN3, feature));
    }
    assert!(sees(ZEN3, feature::BTC_NO) && !sees(ZEN2, feature::BTC_NO));
    assert!(sees(ZEN2, feature::TSA_SQ_NO) && !sees(ZEN3, feature::TSA_SQ_NO));
    assert!(
        !sees(ZEN5_SERVER, feature::BP_SPEC_REDUCE) && !sees(SKYLAKE_UPDATED, feature::SRBDS_CTRL)
    );
    let leaf7 = Leaf { edx: 0xbc00_0400, ..Leaf::default() };
    assert_eq!(I5_13500.plan().guest_cpuid(7, 0), leaf7);
}

fn any_part() -> impl Strategy<Value = Part> {
    let signature = prop_oneof![
        (0..16u32, 0..256u32).prop_map(|(high, low)| high << 16 | 0x600 | low),
        (0..13u32, 0..16u32, 0..256u32)
            .prop_map(|(family, high, low)| family << 20 | high << 16 | 0xf00 | low),
    ];
    let vendor = prop::sample::select(&[b"Genu", b"Auth", b"Hygo", b"Cent"][..]);
    (vendor, signature, any::<(u32, [u32; 3], [u32; 3], u64, u32, bool)>()).prop_map(
        |(vendor, eax, (ecx, leaf7, extended, arch_capabilities, microcode, takes_sbpb))| {
            let readings = Readings { arch_capabilities, microcode, takes_sbpb };
            Part { vendor, leaf1: [eax, ecx], leaf7, extended, readings }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(4000))]

    #[test]
    fn a_plan_uses_no_register_that_cpuid_does_not_offer(part in any_part()) {
        let has = |feature: Feature| feature.on(&|leaf, subleaf| part.cpuid(leaf, subleaf));
        let caps = Caps::from_bits_retain(part.readings.arch_capabilities);
        let capable = |bit| has(feature::ARCH_CAPABILITIES) && caps.contains(bit);
        let ibrs = has(feature::IBRS_IBPB) || has(feature::AMD_IBRS);
        let ibpb = has(feature::IBRS_IBPB) || has(feature::AMD_IBPB);
        let amd = part.facts().vendor == Vendor::Amd;
        let chicken_bits =
            D::SPECTRAL_CHICKEN | D::ZENBLEED_FIX | D::FPDSS_FIX | D::ZEN2_FIX | D::ZEN4_FIX;
        for (defences, offered) in [
            (D::LEGACY_IBRS | D::ENHANCED_IBRS, !amd && ibrs),
            (D::IBPB_ON_LEAVING | D::IBPB_BETWEEN_GUESTS, ibpb),
            (D::AUTO_IBRS, has(AUTO_IBRS)),
            (D::BHI_DIS_S, has(feature::BHI_CTRL)),
            (D::FLUSH_L1D, has(feature::L1D_FLUSH)),
            (D::TSX_OFF, capable(Caps::TSX_CTRL)),
            (D::GDS_MICROCODE, capable(Caps::GDS_CTRL)),
            (D::SRBDS_MICROCODE, has(feature::SRBDS_CTRL)),
            (D::BP_SPEC_REDUCE, amd && has(feature::BP_SPEC_REDUCE)),
            (chicken_bits, amd && !has(HYPERVISOR)),
        ] {
            prop_assert!(offered || !part.plan().defences().intersects(defences), "{}", defences);
        }
        prop_assert!(part.plan().open.contains(part.plan().outdated));
    }

    #[test]
    fn with_mitigations_off_the_host_does_nothing_and_guests_lose_nothing(part in any_part()) {
        let (on, off) = (part.plan(), Plan::decide(&part.facts(), false));
        prop_assert_eq!((off.defences(), off.host_spec_ctrl()), (D::empty(), 0));
        prop_assert!(off.open().contains(on.open()));
        prop_assert_eq!(on.guest(), off.guest());
        for (leaf, subleaf) in spec::LEAVES {
            prop_assert_eq!(on.guest_cpuid(leaf, subleaf), off.guest_cpuid(leaf, subleaf));
        }
    }
}
