//! The whole driver, from its probe on, against models of the controllers and their errata.

mod mac;
mod phy;
mod rig;

use std::time::Duration;

use hardtack_net::Offload;
use hardtack_types::Instant;
use zerocopy::IntoBytes;

use self::mac::{FACTORY, Mac};
use self::rig::{EXPRESS, LINK_CONTROL, Rig, WHOLE, each, frame};
use crate::model::{self, Device, Function, now, sleep};

/// Linux's `igc_pci_tbl`.
const IGC: [u16; 16] = [
    0x15f2, 0x15f3, 0x15f8, 0x15f7, 0x3100, 0x3101, 0x3102, 0x5502, 0x5503, 0x0d9f, 0x125b, 0x125c,
    0x125d, 0x125e, 0x125f, 0x15fd,
];
const I226: u16 = 0x125c;
/// One of each design, and of each revision that is treated differently.
const E1000: [u16; 5] = [0x100e, 0x107c, 0x1026, 0x1010, 0x1099];
const CARDS: [u16; 5] = [0x105e, 0x107d, 0x109a, 0x10d3, 0x150c];
const PCH: [u16; 9] = [0x1502, 0x153a, 0x155a, 0x15b8, 0x15bc, 0x15fa, 0x1a1d, 0x550b, 0x57b4];
const IGB: [u16; 4] = [0x10c9, 0x150e, 0x1521, 0x1533];
const WITH_ULP: &[u16] = PCH.split_at(2).1;
const I219: &[u16] = PCH.split_at(3).1;
const NONE: [&str; 0] = [];

fn all() -> Vec<u16> {
    [&E1000[..], &CARDS, &PCH, &IGB, &[0x15f3, I226]].concat()
}

fn best_speed(device: u16) -> u32 {
    if IGC.contains(&device) { 2500 } else { 1000 }
}

#[test]
fn each_design_passes_frames_round_its_rings_and_interrupts() {
    each(&all(), |device| {
        let mut rig = Rig::open(device, |_| {});
        assert_eq!(rig.adapter.mac.0, FACTORY);
        rig.works(best_speed(device), 300);
        assert!(!rig.mac().receive(&frame([2; 6], 60), WHOLE, 0), "it is promiscuous");
        assert!(rig.mac().receive(&frame([0xff; 6], 60), WHOLE, 0));
        assert_eq!(rig.troubles, NONE);
        rig.adapter.nic.close();
        assert!(!rig.mac().receive(&frame(FACTORY, 60), WHOLE, 0));
    });
}

#[test]
fn every_igc_links_at_2500_without_eee_or_aspm() {
    each(&IGC, |device| {
        let mut rig = Rig::open(device, |mac| mac.change(0x2404, !0, 0x8000_f08f));
        rig.works(2500, 1);
        let mac = rig.mac();
        assert_eq!((rig.name, mac.phy.resets), ("igc", 1));
        assert_eq!([0xe30, 0xe38, 0x2404, 0x3404].map(|at| mac.get(at)), [0, 0, 0xa2, 0x400_0014]);
        assert!(mac.has(0x18, 1 << 28) && mac.has(0x5008, 1 << 16));
        assert_eq!([rig.bridge, mac.function].map(|end| end.read8(LINK_CONTROL)), [0x40; 2]);
    });
}

#[test]
fn an_igc_takes_a_slower_switch_and_shares_its_link_with_a_bmc() {
    each(&[I226], |device| Rig::open(device, |mac| mac.phy.partner = 100).works(100, 1));
    each(&[I226], |device| {
        let mut rig = Rig::open(device, |mac| mac.change(0x5820, 0, 3 << 17));
        rig.works(1000, 1);
        let mac = rig.mac();
        assert_eq!((mac.phy.negotiations, mac.get(0x100) & 0x20), (0, 0));
    });
}

#[test]
fn damaged_long_and_short_frames_are_handled_and_checksums_are_believed_only_if_right() {
    each(&[0x10d3, 0x1533, I226], |device| {
        let (mut rig, whole) = (Rig::open(device, |_| {}), frame(FACTORY, 100));
        for (status, errors, len, is_verified) in [
            (WHOLE | 0x20, 0, 100, true),
            (WHOLE | 0x20, 0x20, 100, false),
            (WHOLE | 0x20, 0x40, 100, false),
            (WHOLE | 0x24, 0, 100, false),
            (WHOLE, 0x80, 0, false),
            (1, 0, 0, false),
            (WHOLE, 0, 0, false),
            (WHOLE, 0, 100, false),
        ] {
            assert!(rig.mac().receive(&whole, status, errors));
            let (frame, offload) = rig.receive().unwrap();
            assert_eq!(frame, whole[..len]);
            assert_eq!(offload.as_bytes(), Offload::finished(is_verified).as_bytes());
        }
        rig.send(&whole[..42]);
        assert_eq!(rig.mac().sent, [[&whole[..42], &[0; 18]].concat()]);
    });
}

#[test]
fn a_good_link_is_kept_through_the_reset() {
    each(&[&[0x100e][..], &CARDS, &IGB].concat(), |device| {
        let mut rig = Rig::open(device, |_| {});
        rig.works(1000, 1);
        assert_eq!(rig.mac().phy.negotiations, 0);
    });
}

#[test]
fn a_phy_that_was_left_off_slow_or_forced_comes_up_at_full_speed() {
    for (number, value) in [(0, 0x1940), (0, 0x2100), (9, 0), (4, 0x41)] {
        each(&[0x100e, 0x105e, 0x10d3, 0x153a, 0x1521, 0x1533, I226], |device| {
            let mut rig = Rig::open(device, |mac| {
                mac.phy.registers.insert((0, number), value);
                mac.phy.negotiate();
                mac.phy.page = 2;
            });
            rig.works(best_speed(device), 1);
            assert_eq!(rig.mac().phy.get(0, 4) & 0x1e0, 0x1e0);
        });
    }
    each(&[0x10d3, 0x1521], |device| {
        let (register, bits) = if device == 0x10d3 { (0xf10, 2) } else { (0xe14, 0x22) };
        let rig = Rig::open(device, |mac| mac.change(register, 0, bits));
        let mac = rig.mac();
        assert_eq!((mac.get(register), mac.phy.negotiations), (0, 1));
    });
}

/// What Linux's shutdown does to a chipset's NIC that has wake-on-LAN.
fn arm_wake_on_lan(mac: &mut Mac) {
    mac.change(0xf10, 0, 0x40);
    mac.phy.registers.extend([((768, 25), 0x44), ((769, 17), 0x10)]);
    mac.phy.negotiate();
}

fn enter_ulp(mac: &mut Mac) {
    arm_wake_on_lan(mac);
    mac.phy.registers.insert((779, 16), 0x1110);
    (mac.phy.is_asleep, mac.phy.is_on_smbus, mac.phy.ulp) = (true, true, 0x1110);
}

#[test]
fn a_chipsets_nic_that_was_left_at_10_megabits_for_wake_on_lan_gets_its_settings_and_speed() {
    each(&PCH, |device| {
        let mut rig = Rig::open(device, arm_wake_on_lan);
        rig.works(1000, 1);
        assert_eq!((rig.mac().phy.get(770, 25), &rig.troubles[..]), (0xbeef, &NONE[..]));
        assert_eq!(rig.mac().get(0xf10), 0);
    });
}

#[test]
fn a_phy_in_ulp_is_woken_by_the_driver_or_by_the_management_engine() {
    for firmware in [0, 0x8400] {
        each(WITH_ULP, |device| {
            let mut rig = Rig::open(device, |mac| {
                enter_ulp(mac);
                mac.change(0x5b54, 0, firmware);
                mac.change(0x5b50, 0, if firmware == 0 { 0 } else { 0x800 });
            });
            rig.works(1000, 1);
            let mac = rig.mac();
            assert_eq!((mac.phy.ulp & !1, mac.get(0x5b50), &rig.troubles[..]), (0, 0, &NONE[..]));
        });
    }
}

#[test]
fn a_phy_on_smbus_or_asleep_without_ulp_is_found() {
    each(&[0x153a], |device| Rig::open(device, |mac| mac.phy.is_on_smbus = true).works(1000, 1));
    each(&[0x1502, 0x153a], |device| {
        Rig::open(device, |mac| mac.phy.is_asleep = true).works(1000, 1);
    });
}

#[test]
fn a_phy_that_the_management_engine_is_using_is_not_reset() {
    each(&[0x1502, 0x15bc], |device| {
        let mut rig = Rig::open(device, |mac| mac.change(0x5b54, 0x40, 0x8000));
        rig.works(1000, 1);
        assert_eq!(rig.mac().phy.negotiations, 0);
    });
}

#[test]
fn the_firmware_is_waited_for_and_a_lock_of_the_last_kernels_is_taken_over() {
    each(&[0x105e, 0x10d3, 0x153a, 0x1521, I226], |device| {
        let mut rig = Rig::open(device, |mac| {
            mac.firmware_holds_phy = now().after(Duration::from_millis(600));
            mac.port = u32::from(device == 0x1521) * 3;
            mac.change(0x5b50, 0, 1);
            mac.change(0x5b5c, 0, if device == I226 { 2 } else { 0 });
            mac.phy.registers.insert((0, 0), 0x1940);
        });
        rig.works(best_speed(device), 1);
        assert_eq!(rig.troubles, NONE);
    });
}

#[test]
fn a_phy_that_cannot_be_reached_is_named_once_and_its_link_is_used() {
    each(&[0x10d3, 0x153a, I226], |device| {
        let mut rig = Rig::open(device, |mac| mac.mdio_errors = u32::MAX);
        rig.works(1000, 1);
        assert_eq!(rig.troubles, [super::phy::NO_RESPONSE]);
    });
    each(&[0x1521], |device| {
        let mut rig = Rig::open(device, |mac| mac.firmware_holds_phy = Instant::NEVER);
        rig.works(1000, 1);
        assert!(matches!(rig.troubles[..], [text] if text.contains("does not let go")));
    });
}

#[test]
fn meteor_lake_retries_its_phy_and_keeps_out_of_k1() {
    each(&[0x550b], |device| {
        let rig = Rig::open(device, |_| {});
        assert_eq!(rig.mac().phy.get(770, 21), 0xf00);
        assert_eq!(rig.mac().k1, 0x08);
        assert!(!rig.mac().has(0, 1 << 11) && !rig.mac().has(0x18, 1 << 15), "its speed is forced");
        rig.mac().mdio_errors = 2;
        rig.mac().phy.partner = 100;
        rig.mac().phy.negotiate();
        sleep(Duration::from_secs(3));
        rig.adapter.nic.poll(now());
        let mac = rig.mac();
        assert_eq!((mac.phy.get(772, 28), mac.mdio_errors), (0x3e8, 0));
    });
}

#[test]
fn each_erratum_has_its_bits() {
    const SPT: &[u16] = &[0x156f, 0x15b8, 0x15b9, 0x15e3, 0x0d53, 0x0d55];
    /// A register, some of its bits, and what those must be.
    type Bits = (usize, u32, u32);
    let rows: [(&[u16], &[Bits]); _] = [
        (I219, &[(0x5bbc, 1 << 13, 1 << 13)]),
        (&[0x1099], &[(0x18, 1 << 17, 1 << 17), (0x5820, 1 << 13, 0)]),
        (&[0x105e], &[(0x3840, 0xff << 23, 0xf << 23), (0x1100, 1, 1), (0x1000, !0, 38)]),
        (&[0x105e, 0x107d, 0x109a], &[(0x5008, 3 << 16, 3 << 16), (0x3928, !0, 0x141_0000)]),
        (&[0x109a], &[(0x5b50, 8, 8), (0x5b00, 1 << 27, 1 << 27)]),
        (&[0x10d3, 0x150c], &[(0x5b64, 1, 1), (0x5b00, !0, 0x840_0000), (0x3840, !0, 1 << 26)]),
        (
            &[0x1502, 0x15bc],
            &[(0x5008, 0xc0, 0xc0), (0x18, 1 << 17, 1 << 17), (0x3004, !0, 5 << 16)],
        ),
        (&[0x153a, 0x15bc], &[(0x100c, 1 << 16, 1 << 16), (0x24, 7, 7)]),
        (&[0x155a], &[(0x10, 0x100, 0x100)]),
        (SPT, &[(0xf28, 1 << 16, 1 << 16), (0x3840, 3 << 28, 2 << 28)]),
        (&[0x15bc, 0x0d4f], &[(0xf28, !0, 0), (0x3840, 3 << 28, 3 << 28), (0x5f04, !0, 0)]),
        (&[0x15fa, 0x1a1d, 0x550b, 0x57b4], &[(0x5f04, 1 << 12, 1 << 12)]),
        (&[0x57b4], &[(0x18, 1 << 3, 0)]),
        (&IGB, &[(0x5008, 1 << 16, 1 << 16)]),
    ];
    for (devices, bits) in rows {
        each(devices, |device| {
            let rig = Rig::open(device, |mac| mac.change(0x5820, 0, 1 << 13));
            for &(register, mask, value) in bits {
                assert_eq!(rig.mac().get(register) & mask, value, "{register:#x}");
            }
        });
    }
}

#[test]
fn errata_of_the_bus_are_mended_in_configuration_space() {
    each(&[0x105e, 0x109a, 0x10d3, 0x150c, 0x1521], |device| {
        let rig = Rig::probe(device, |_| {});
        let control = [rig.bridge, rig.mac().function].map(|end| end.read8(LINK_CONTROL));
        assert_eq!(control, [if device == 0x1521 { 0x43 } else { 0x40 }; 2]);
    });
    each(&[0x10c9], |device| {
        let rig = Rig::probe(device, |mac| mac.change(0x5b00, 0, 5 << 16));
        let mac = rig.mac();
        assert_eq!((mac.function.read8(EXPRESS + 0x28), mac.get(0x5b00)), (5, 1 << 18));
    });
    each(&[0x1010], |device| {
        let rig = Rig::probe(device, |mac| mac.function.add_capability(7, 0x70, &[0x0e]));
        assert_eq!(rig.mac().function.read8(0x72), 0x0a);
    });
}

#[test]
fn a_chipsets_timings_follow_the_links_speed() {
    each(&[0x15bc], |device| {
        let mut rig = Rig::open(device, |_| {});
        for (speed, gap, gate, pointers) in [(1000, 8, 0xfa, 0x60), (100, 12, 0x3e8, 0xc023)] {
            rig.mac().phy.partner = speed;
            rig.mac().phy.negotiate();
            rig.run(3);
            let mac = rig.mac();
            assert_eq!((mac.get(0x410) & 0x3ff, mac.phy.get(phy::EMI, 0xb20c)), (gap, 1));
            assert_eq!((mac.phy.get(772, 28), mac.phy.get(776, 20)), (gate, pointers));
        }
    });
}

#[test]
fn the_alternate_address_is_the_ports_own_through_resets() {
    const ALTERNATE: [u8; 6] = [0x00, 0x17, 0xa4, 0x77, 0x00, 0x02];
    for (first_word, expected) in [(0x1700, ALTERNATE), (0x1701, FACTORY)] {
        each(&[0x105e, 0x10c9], |device| {
            let mut rig = Rig::open(device, |mac| {
                mac.port = 1;
                mac.eeprom.extend([
                    (0x37, 0x80),
                    (0x83, first_word),
                    (0x84, 0x77a4),
                    (0x85, 0x200),
                ]);
            });
            assert_eq!(rig.adapter.mac.0, expected);
            rig.mac().is_stuck = true;
            rig.send(&frame(FACTORY, 60));
            rig.run(8);
            if device == 0x105e {
                // The other port's reset.
                rig.mac().change(0x5400, !0, 0);
            }
            rig.works(1000, 1);
        });
    }
}

#[test]
fn a_stuck_transmitter_is_reset_and_an_i219_is_flushed_first_even_with_its_ring_full() {
    each(&[&[0x100e, 0x10d3, 0x1502, 0x1533, I226], I219].concat(), |device| {
        let mut rig = Rig::open(device, |_| {});
        rig.mac().is_stuck = true;
        while rig.send(&frame(FACTORY, 60)) {}
        rig.run(9);
        assert_eq!(rig.troubles, ["it has stopped sending: resetting it"]);
        rig.works(best_speed(device), 2);
    });
}

#[test]
fn what_only_a_reset_mends_is_named_and_mended() {
    type Spoil = fn(&mut Mac);
    let rows: [(u16, Spoil, &str); _] = [
        (0x15bc, |mac| mac.raise(1 << 22), "uncorrectable"),
        (0x1521, |mac| mac.raise(1 << 30), "firmware has reset it"),
        (I226, |mac| mac.raise(1 << 30), "firmware has reset it"),
        (0x10d3, |mac| mac.phy.registers.extend([((0, 21), !0), ((0, 10), 0xff)]), "PHY has hung"),
        (0x1502, |mac| (mac.garbles_tail, mac.is_stuck) = (true, true), "garbled"),
    ];
    for (device, spoil, words) in rows {
        each(&[device], |device| {
            let mut rig = Rig::open(device, |mac| mac.change(0x5b54, 0, 0x8000));
            spoil(&mut rig.mac());
            rig.send(&frame(FACTORY, 60));
            rig.run(6);
            assert!(
                matches!(rig.troubles[..], [text] if text.contains(words)),
                "{:?}",
                rig.troubles
            );
            assert_eq!(rig.mac().resets, 2);
            rig.mac().sent.clear();
            rig.works(best_speed(device), 1);
        });
    }
}

#[test]
fn an_82579_is_not_written_while_the_management_engine_is_at_its_registers() {
    each(&[0x1502], |device| {
        let mut rig = Rig::open(device, |mac| mac.change(0x5b54, 0, 0x8000));
        rig.mac().firmware_accesses = now().after(Duration::from_millis(1));
        rig.works(1000, 1);
    });
}

#[test]
fn a_nic_that_drops_off_the_bus_has_no_link_and_holds_nothing_up() {
    each(&[0x15bc, I226], |device| {
        let mut rig = Rig::open(device, |_| {});
        rig.mac().is_gone = true;
        let deadline = now().after(Duration::from_millis(5010));
        rig.run(5);
        assert!(now() < deadline && !rig.has_link);
        assert_eq!(rig.troubles, [super::GONE]);
    });
}

/// An I211 whose PHY has no clock until it has been in D3 with the right word overridden.
struct BadPll {
    mac: Mac,
    is_fixed: bool,
}

impl Device for BadPll {
    fn read(&mut self, bar: u8, offset: usize, len: usize) -> u64 {
        // A key's record, whose data looks like the autoload word's, and then that.
        match offset {
            0x1_2120 => 4,
            0x1_2124..=0x1_2140 => 0xdead_1401,
            0x1_2144 => 0x200f_1401,
            _ => self.mac.read(bar, offset, len),
        }
    }

    fn write(&mut self, bar: u8, offset: usize, len: usize, value: u64) {
        self.mac.write(bar, offset, len, value);
        self.mac.phy.registers.insert((0xfc, 14), if self.is_fixed { 0x3e } else { 0xff });
    }

    fn tick(&mut self) {
        self.is_fixed |=
            self.mac.function.read8(0x44) == 3 && self.mac.get(0x1_2024) == 0x201f_00a0;
    }
}

#[test]
fn an_i211_with_a_bad_pll_is_taken_through_d3() {
    let function = Function::new((0x8086, 0x1539), [2, 0, 0]);
    function.add_capability(1, 0x40, &[]);
    let model = function.attach(BadPll { mac: Mac::new(function), is_fixed: false });
    let (bus, arena) = (&mut model::bus(), &mut model::arena());
    let (adapter, _) = crate::nic::probe(bus, arena, function).unwrap();
    assert_eq!(adapter.nic.poll(now()).trouble, None);
    assert_eq!((model.borrow().mac.phy.resets, function.read8(0x44)), (1, 0));
}
