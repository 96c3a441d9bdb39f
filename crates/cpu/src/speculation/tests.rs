//! Known answers for real parts, and what holds for any CPU.

use proptest::prelude::*;

use super::parts::*;
use super::{Mitigations as M, Vulnerabilities as V, *};
use crate::cpuid::{Feature, HYPERVISOR, Leaf};

/// The part has exactly these mitigations, and these vulnerabilities open for good or until new
/// microcode.
#[track_caller]
fn check(part: Part, mitigations: M, permanent: V, needs_microcode: V) {
    let plan = part.plan();
    assert_eq!(
        (plan.mitigations, plan.unmitigated - plan.needs_microcode, plan.needs_microcode),
        (mitigations, permanent, needs_microcode)
    );
}

const NONE: V = V::empty();

fn virtualized(mut part: Part) -> Part {
    part.leaf1[1] |= 1 << HYPERVISOR.bit;
    part
}

#[test]
fn skylake() {
    let on = M::LEGACY_IBRS | M::REFILL_RETURNS | M::IBPB_BETWEEN_GUESTS | M::VERW | M::FLUSH_L1D;
    check(SKYLAKE, on, V::ITLB_MULTIHIT, V::GDS | V::SRBDS);
    check(SKYLAKE_UPDATED, on | M::SRBDS_MICROCODE, V::ITLB_MULTIHIT, V::GDS);
    let needs_microcode =
        V::SPECTRE_V2 | V::RETBLEED | V::MDS | V::MMIO_STALE_DATA | V::GDS | V::SRBDS;
    check(SKYLAKE_2015, M::REFILL_RETURNS | M::EVICT_L1D, V::ITLB_MULTIHIT, needs_microcode);
    assert_eq!(SKYLAKE.plan().host_spec_ctrl(), 0);
}

#[test]
fn cascade_lake_and_ice_lake() {
    let on = M::ENHANCED_IBRS | M::REFILL_ONE_RETURN | M::CLEAR_HISTORY | M::IBPB_BETWEEN_GUESTS;
    let updated = on | M::VERW | M::GDS_MICROCODE;
    check(CASCADE_LAKE, on, V::ITS | V::ITLB_MULTIHIT, V::TAA | V::MMIO_STALE_DATA | V::GDS);
    check(CASCADE_LAKE_UPDATED, updated | M::TSX_OFF, V::ITS | V::ITLB_MULTIHIT, NONE);
    check(ICE_LAKE, on, NONE, V::MMIO_STALE_DATA | V::GDS);
    check(ICE_LAKE_UPDATED, updated, NONE, NONE);
}

#[test]
fn hybrid_parts() {
    let on = M::ENHANCED_IBRS | M::REFILL_ONE_RETURN | M::IBPB_BETWEEN_GUESTS;
    check(ALDER_LAKE, on | M::CLEAR_LONG_HISTORY, NONE, V::RFDS);
    check(I5_13500, on | M::BHI_DIS_S, NONE, V::RFDS);
    check(I5_13500_UPDATED, on | M::BHI_DIS_S | M::VERW, NONE, NONE);
    check(LUNAR_LAKE, M::ENHANCED_IBRS | M::IBPB_BETWEEN_GUESTS, NONE, NONE);
    assert_eq!(I5_13500.plan().host_spec_ctrl(), 0x401);
}

#[test]
fn zen_before_automatic_ibrs() {
    let on = M::REFILL_RETURNS | M::CLEAR_DIVIDER | M::FPDSS_FIX;
    check(ZEN1, on, NONE, V::SPECTRE_V2 | V::RETBLEED | V::SRSO);

    let on = M::REFILL_RETURNS | M::IBPB_ON_LEAVING | M::IBPB_BETWEEN_GUESTS | M::REFILL_AFTER_IBPB;
    check(ZEN2, on | M::SPECTRAL_CHICKEN | M::ZEN2_FIX | M::ZENBLEED_FIX, NONE, NONE);
    check(ZEN2_UPDATED, on | M::SPECTRAL_CHICKEN | M::ZEN2_FIX, NONE, NONE);
    check(virtualized(ZEN2), on, V::SRSO | V::ZENBLEED | V::ZEN2_ERRATUM, NONE);
    check(ZEN3, on, NONE, V::SRSO | V::TSA);
    check(ZEN3_UPDATED, on | M::VERW, NONE, NONE);
}

#[test]
fn zen_with_automatic_ibrs() {
    let on = M::AUTO_IBRS | M::IBPB_BETWEEN_GUESTS;
    check(ZEN4, on | M::ZEN4_FIX, NONE, V::SRSO | V::TSA);
    check(ZEN4_UPDATED, on | M::ZEN4_FIX | M::IBPB_ON_LEAVING | M::VERW, NONE, NONE);
    check(ZEN5, on | M::IBPB_ON_LEAVING, NONE, V::TSA);
    check(ZEN5_SERVER, on | M::BP_SPEC_REDUCE, NONE, V::TSA);
}

#[test]
fn emulators_get_only_what_runs_anywhere() {
    let as_family_15 = Part { leaf1: [0x0006_0fb1, QEMU_MAX.leaf1[1]], ..QEMU_MAX };
    check(QEMU_MAX, M::REFILL_RETURNS, V::SPECTRE_V2, NONE);
    check(as_family_15, M::REFILL_RETURNS, V::SPECTRE_V2, NONE);
    check(BOCHS_TRINITY, M::REFILL_RETURNS, NONE, V::SPECTRE_V2 | V::RETBLEED);
    assert_eq!(BOCHS_HASWELL.plan().mitigations(), M::REFILL_RETURNS | M::EVICT_L1D);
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
    assert!(plan.mitigations().contains(M::IBPB_ON_LEAVING | M::IBPB_BETWEEN_GUESTS));
    // This is user mode, where the barrier would fault.
    plan.switch_guest();
}

#[test]
fn microcode_whose_ibrs_crashes_is_not_used_or_offered() {
    let kaby_lake = |microcode| {
        let readings = MsrValues { microcode, ..SKYLAKE.readings };
        Part { leaf1: [0x0009_06e9, SKYLAKE.leaf1[1]], readings, ..SKYLAKE }.plan()
    };
    assert!(kaby_lake(0x80).unmitigated().contains(V::SPECTRE_V2));
    assert_eq!((kaby_lake(0x80).guest().spec_ctrl, kaby_lake(0x80).guest().pred_cmd), (0, 0));
    assert!(kaby_lake(0x84).mitigations().contains(M::LEGACY_IBRS));
}

#[test]
fn a_hypervisor_may_hide_what_the_hardware_has() {
    let plan = virtualized(SKYLAKE).plan();
    assert!(plan.mitigations().contains(M::CLEAR_HISTORY) && plan.unmitigated().contains(V::ITS));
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
        MitigationPlan::decide(&ZEN3.identity(), false).to_string(),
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
            let readings = MsrValues { arch_capabilities, microcode, takes_sbpb };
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
        let amd = part.identity().vendor == Vendor::Amd;
        let chicken_bits =
            M::SPECTRAL_CHICKEN | M::ZENBLEED_FIX | M::FPDSS_FIX | M::ZEN2_FIX | M::ZEN4_FIX;
        for (mitigations, offered) in [
            (M::LEGACY_IBRS | M::ENHANCED_IBRS, !amd && ibrs),
            (M::IBPB_ON_LEAVING | M::IBPB_BETWEEN_GUESTS, ibpb),
            (M::AUTO_IBRS, has(AUTO_IBRS)),
            (M::BHI_DIS_S, has(feature::BHI_CTRL)),
            (M::FLUSH_L1D, has(feature::L1D_FLUSH)),
            (M::TSX_OFF, capable(Caps::TSX_CTRL)),
            (M::GDS_MICROCODE, capable(Caps::GDS_CTRL)),
            (M::SRBDS_MICROCODE, has(feature::SRBDS_CTRL)),
            (M::BP_SPEC_REDUCE, amd && has(feature::BP_SPEC_REDUCE)),
            (chicken_bits, amd && !has(HYPERVISOR)),
        ] {
            prop_assert!(offered || !part.plan().mitigations().intersects(mitigations), "{}", mitigations);
        }
        prop_assert!(part.plan().unmitigated.contains(part.plan().needs_microcode));
    }

    #[test]
    fn with_mitigations_off_the_host_does_nothing_and_guests_lose_nothing(part in any_part()) {
        let (on, off) = (part.plan(), MitigationPlan::decide(&part.identity(), false));
        prop_assert_eq!((off.mitigations(), off.host_spec_ctrl()), (M::empty(), 0));
        prop_assert!(off.unmitigated().contains(on.unmitigated()));
        prop_assert_eq!(on.guest(), off.guest());
        for (leaf, subleaf) in spec::LEAVES {
            prop_assert_eq!(on.guest_cpuid(leaf, subleaf), off.guest_cpuid(leaf, subleaf));
        }
    }
}
