//! Pausing a guest, and having it go on under another host.

use hardtack_cpu::{Exit, Vcpu};
use hardtack_harness::Input;
use hardtack_manifest::checksum;
use hardtack_manifest::layout::port;
use hardtack_types::Width::{Byte, Word};

use super::rig::{ICR, RAM_ADDRESS, Rig, SECOND};
use super::twins::{act, booted, two_vcpus};
use crate::device::{Access, Attach, Device};
use crate::{Fate, Parts, Poll, Stage};

const GOES_ON: &str = "web goes on, after a pause of 0 ms\n";

/// A guest that has taken over from `old`, and has been given its turns.
fn heir(old: &mut Rig, adjust: impl FnOnce(&mut Parts, &mut hardtack_mmu::Arena)) -> Rig {
    old.pause();
    let mut new = Rig::new(adjust);
    new.take_over(old, old.record());
    new.settle();
    new
}

/// A change to this figure is a change to a stored format, which takes a new `GUEST_VERSION`.
#[test]
fn the_record_is_that_of_version_1() {
    let (mut rig, script) = (
        booted(),
        Vec::from_iter((0..2000u32).map(|it| it.wrapping_mul(0x9e37_79b9).to_be_bytes()[0])),
    );
    let input = &mut Input::new(&script);
    while input.more() {
        act(&mut rig, input);
    }
    rig.pause();
    let mut record = rig.record();
    record[RAM_ADDRESS].fill(0);
    // CPUID's 76 rows are made from this machine's.
    while let Some(signature) = record.windows(8).position(|it| it == b"KVMKVMKV") {
        record[signature - 35 * 16 - 4..][..76 * 16].fill(0);
    }
    assert_eq!((record.len(), checksum(&record)), (11_430, 17_176_782_491_928_233_137));
}

#[test]
fn a_halted_vcpu_sleeps_on_and_an_interrupt_that_was_on_its_way_arrives() {
    let mut old = booted();
    old.on(1).exit(Exit::Halt, &[]);
    let mut new = heir(&mut old, two_vcpus);
    assert!(matches!(new.on(1).step(), Poll::Sleep(_)) && new.vcpu().runs == 0);

    new.on(0).write_msr(ICR, 1 << 32 | 0x41);
    new.channel.ask_to_pause();
    assert!(new.wakers[0].bell.ring() && new.step() == Poll::Again);
    assert_eq!(heir(&mut new, two_vcpus).on(1).interrupts(), [0x41]);
}

#[test]
fn a_pause_does_not_count_against_a_boot_deadline_and_output_waits() {
    let slow = |parts: &mut Parts, _: &mut hardtack_mmu::Arena| {
        parts.config.supervision.ready = (*b"login:").into();
        parts.config.supervision.boot_deadline = Some(5 * SECOND);
    };
    let (mut old, mut new) = (Rig::boot(slow), Rig::new(slow));
    old.print("log");
    old.pause();
    old.host.advance(9 * SECOND);
    new.take_over(&old, old.record());
    new.wait(4 * SECOND);
    assert_eq!(new.channel.vitals.stage(), Stage::Booting);
    new.print("in:");
    assert_eq!(new.log(), "web goes on, after a pause of 13000 ms\nweb is ready\n");
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| new.channel.output.pop())), b"login:");
}

#[test]
fn only_a_guest_that_has_finished_its_work_stays_stopped() {
    let mut old = Rig::plain();
    old.port_out(port::PM1_CONTROL, Word, 1 << 13 | 5 << 10);
    old.settle();
    let mut new = Rig::new(|_, _| ());
    let record = old.record();
    assert_eq!(new.guest.restore(&record, [0; 32]), Some(Fate::Finished));
    assert_eq!(
        (new.settle(), new.log(), new.channel.is_finished()),
        (Poll::Done, String::new(), true)
    );

    let mut waiting = Rig::new(|_, _| ());
    waiting.pause();
    assert_eq!((waiting.channel.is_finished(), waiting.guest.fate()), (true, None));
}

#[test]
fn a_guest_boots_anew_if_its_record_is_unknown_its_ram_is_elsewhere_or_a_vcpu_is_refused() {
    let mut old = booted();
    old.on(1).vcpu().set_pat(u64::MAX);
    let restarts = "web restarts, as this host cannot give it the CPU that it had\nweb started\n";
    let mut new = heir(&mut old, two_vcpus);
    assert_eq!((new.log(), new.on(0).vcpu().state.rflags), (restarts.into(), 2));

    let (mut newer, mut new) = (old.record(), Rig::new(two_vcpus));
    assert_eq!(new.guest.restore(&newer, [0; 32]), None);
    newer[0] += 1;
    assert_eq!(new.take_over(&old, newer), None);
    new.settle();
    assert_eq!(new.log(), "web started\n");
}

/// A register, which is saved if it has a version.
struct Latch(Option<u32>, [u8; 1]);

impl Device for Latch {
    fn read(&mut self, _: &Access) -> u64 {
        self.1[0].into()
    }

    fn write(&mut self, _: &Access, value: u64) {
        self.1[0] = value.to_le_bytes()[0];
    }

    fn reset(&mut self) {
        self.1 = [0];
    }

    fn saved_state(&mut self) -> Option<(u32, &mut [u8])> {
        Some((self.0?, &mut self.1))
    }
}

#[test]
fn a_custom_device_is_carried_if_it_has_the_same_version() {
    let [first, second, unsaved]: [Attach; 3] = [
        |board| board.ports(0x700..=0x700, None, Latch(Some(1), [0])),
        |board| board.ports(0x700..=0x700, None, Latch(Some(2), [0])),
        |board| board.ports(0x700..=0x700, None, Latch(None, [0])),
    ];
    let obstacle = |attach| Rig::new(|parts, _| parts.attach = attach).guest.obstacle_to_handover();
    assert!(obstacle(first).is_none() && obstacle(unsaved).is_some());
    for (attach, log, value) in
        [(first, GOES_ON, 7), (second, "web started\n", 0), (unsaved, "web started\n", 0)]
    {
        let mut old = Rig::boot(|parts, _| parts.attach = first);
        old.port_out(0x700, Byte, 7);
        let mut new = heir(&mut old, |parts, _| parts.attach = attach);
        assert_eq!((new.log(), new.port_in(0x700, Byte)), (log.into(), value));
    }
}

#[test]
fn a_guest_with_direct_interrupts_goes_on_only_with_them() {
    let mut old = Rig::direct(|_, _| ());
    assert!(heir(&mut old, |_, _| ()).log().starts_with("web restarts"));
    let extras = crate::Extras { device_task: Some(super::rig::waker(99)), ..Default::default() };
    let mut new = Rig::build(|_, _| (), |_, _, _| crate::Passed::None, extras);
    new.take_over(&old, old.record());
    new.settle();
    assert_eq!(new.log(), GOES_ON);
}
