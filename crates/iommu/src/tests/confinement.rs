//! What holds behind every kind of unit.

use hardtack_cpu::ApicId;
use hardtack_mmu::Extent;
use hardtack_types::{GIB, MIB};

use super::machine::{Rig, shared};
use super::{amd_vi, vtd};
use crate::builder::{at, bridge, device, dmar, ivrs};
use crate::topology::{Function, Kind};

/// Where the firmware has 00:03.0 do DMA.
const RESERVED: u64 = 0xbf45_0000;

/// `functions` behind each kind of unit in turn.
pub fn each_rig(functions: &[Function], test: impl Fn(Rig)) {
    let rmrr = [dmar::rmrr(RESERVED, RESERVED + 0xfff, &["00:03.0"])];
    let five_levels = [vtd::XEON[0] & !0x1f00 | 0x800, vtd::XEON[1]];
    for (capabilities, is_x2apic) in [
        (vtd::IVY_BRIDGE, false),
        (vtd::SKYLAKE_GRAPHICS, true),
        (vtd::XEON, true),
        (five_levels, false),
    ] {
        test(vtd::rig(shared(vtd::Unit::new(capabilities)), functions, &rmrr, is_x2apic).unwrap());
    }
    let ivmd = [ivrs::ivmd([0x21, 8], ["00:03.0"; 2], RESERVED, 0x1000)];
    for features in [amd_vi::ZEN_2, 0] {
        test(amd_vi::rig(shared(amd_vi::Unit::new(features)), functions, &[], &ivmd).unwrap());
    }
}

fn two_devices() -> [Function; 2] {
    ["00:03.0", "00:04.0"].map(device)
}

#[test]
fn a_device_reaches_what_it_is_given_and_what_the_firmware_reserved() {
    each_rig(&two_devices(), |mut rig| {
        let range = GIB - 2 * MIB - 4096..GIB + 2 * MIB + 4096;
        let places = [range.start - 1, range.start, GIB, range.end - 1, range.end, RESERVED];
        let reach = |rig: &Rig, name| places.map(|address| rig.writes(0, name, address));
        assert_eq!(reach(&rig, "00:03.0"), [false, false, false, false, false, true]);
        // The last is a requester that appeared after the boot.
        assert_eq!([reach(&rig, "00:04.0"), reach(&rig, "ff:1f.0")], [[false; 6]; 2]);

        rig.allow("00:03.0", range.clone()).unwrap();
        rig.allow("00:04.0", range.end..range.end + 1).unwrap();
        assert_eq!(reach(&rig, "00:03.0"), [false, true, true, true, false, true]);
        assert_eq!(reach(&rig, "00:04.0"), [false, false, false, false, true, false]);
        assert_eq!(reach(&rig, "ff:1f.0"), [false; 6]);
    });
}

#[test]
fn pages_may_appear_at_another_address_and_there_may_be_many() {
    each_rig(&two_devices(), |mut rig| {
        // More than once round the queue.
        for page in (0..300).map(|number| number << 12) {
            let pages = Extent::covering(5 * GIB + 2 * page..5 * GIB + 2 * page + 1);
            rig.iommu.map(&rig.pool, at("00:04.0"), page, pages).unwrap();
            let reached = rig.units[0].borrow_mut().dma(0x20, page + 7, false);
            assert_eq!(reached, Some((pages.start().0 + 7, 4096)));
            assert!(!rig.writes(0, "00:04.0", page + 4096));
        }
    });
}

#[test]
fn an_interrupt_is_for_its_own_source_alone() {
    each_rig(&two_devices(), |mut rig| {
        let Rig { iommu, pool, .. } = &mut rig;
        let mut msi = |vector, cpu| iommu.remap_msi(pool, at("00:03.0"), vector, ApicId(cpu));
        let messages = [msi(0x21, 5), msi(0x21, 254), msi(0x30, 0)].map(|it| it.unwrap().unwrap());
        let pin = iommu.remap_io_apic(pool, 2, 0x20, ApicId(1)).unwrap().unwrap();

        let reached = messages.map(|message| rig.signals(0, "00:03.0", message).unwrap());
        assert_eq!(reached, [(5, 0x21), (254, 0x21), (0, 0x30)]);
        assert_eq!(rig.signals(0, "00:14.0", pin), Some((1, 0x20)));
        for message in [pin, (0xfee0_0000, 0x77), (0xfee0_0ff0, 0x78)] {
            assert_eq!(rig.signals(0, "00:03.0", message), None);
        }
        assert_eq!(messages.map(|message| rig.signals(0, "00:04.0", message)), [None; 3]);
    });
}

#[test]
fn an_interrupt_is_retargeted_alone_and_not_by_another_function() {
    each_rig(&two_devices(), |mut rig| {
        let Rig { iommu, pool, .. } = &mut rig;
        let mut msi = |vector| iommu.remap_msi(pool, at("00:03.0"), vector, ApicId(1));
        let messages = [msi(0x40), msi(0x41)].map(|it| it.unwrap().unwrap());
        for target in [Some((0x41, 1)), Some((0x10, 7)), None, Some((0xff, 254))] {
            let wanted = target.map(|(vector, cpu)| (vector, ApicId(cpu)));
            rig.iommu.retarget_msi(at("00:03.0"), messages[1], wanted).unwrap();
            rig.iommu.retarget_msi(at("00:04.0"), messages[0], wanted).unwrap();
            let expected = target.map(|(vector, cpu)| (cpu.into(), vector.into()));
            assert_eq!(
                messages.map(|it| rig.signals(0, "00:03.0", it)),
                [Some((1, 0x40)), expected]
            );
        }
    });
}

#[test]
fn functions_that_share_a_requester_id_share_a_domain() {
    let functions = [
        bridge("00:1c.0", Kind::RootPort, 1..=2),
        bridge("00:1c.1", Kind::RootPort, 3..=3),
        bridge("00:1e.0", Kind::PciBridge, 4..=4),
        // An ASM1083, which does not say that it is on PCI Express.
        bridge("01:00.0", Kind::PciBridge, 2..=2),
        device("02:01.0"),
        device("02:02.0"),
        Function { id: (0x1b4b, 0x9230), ..device("03:00.0") },
        device("04:07.0"),
    ];
    each_rig(&functions, |mut rig| {
        let owners = ["02:01.0", "02:02.0", "03:00.0", "04:07.0"];
        let mut messages = Vec::new();
        for (number, owner) in (0..).zip(owners) {
            rig.allow(owner, u64::from(number) << 12..(u64::from(number) + 1) << 12).unwrap();
            messages.extend(
                rig.iommu.remap_msi(&rig.pool, at(owner), 0x21 + number, ApicId(0)).unwrap(),
            );
        }
        for (requester, expected) in [
            ("02:00.0", [true, true, false, false]),
            ("03:00.0", [false, false, true, false]),
            ("03:00.1", [false, false, true, false]),
            ("00:1e.0", [false, false, false, true]),
            ("00:1c.0", [false; 4]),
        ] {
            assert_eq!([0, 1, 2, 3].map(|page| rig.writes(0, requester, page << 12)), expected);
            assert_eq!(
                [0, 1, 2, 3].map(|n| rig.signals(0, requester, messages[n]).is_some()),
                expected
            );
        }
    });
}

#[test]
fn no_table_is_put_in_a_reserved_region() {
    let all_of_ram = [dmar::rmrr(1 << 20, (1 << 47) - 1, &["00:03.0"])];
    let refused = vtd::rig(shared(vtd::Unit::new(vtd::XEON)), &two_devices(), &all_of_ram, true);
    assert_eq!(refused.err(), Some(crate::Error::OutOfMemory));
}
