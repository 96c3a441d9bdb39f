//! The local APIC as a guest drives it. Registers go by the manual's own numbers.

use std::vec::Vec;

use hardtack_types::Width;

use super::*;
use crate::timing::tests::micros;

const START: Instant = Instant::ZERO;

fn xapic(id: u8) -> Lapic {
    let mut lapic = Lapic::new(id);
    let _ = write(&mut lapic, 0xf0, 0x1ff);
    lapic
}

fn x2apic(id: u8) -> Lapic {
    let mut lapic = xapic(id);
    assert_eq!(lapic.set_base(0xfee0_0c00), Ok(Effect::Readdressed));
    lapic
}

fn read(lapic: &mut Lapic, offset: u64) -> u64 {
    lapic.read_mmio(offset, Width::Dword, START)
}

fn write(lapic: &mut Lapic, offset: u64, value: u64) -> Effect {
    lapic.write_mmio(offset, Width::Dword, value, START)
}

fn wrmsr(lapic: &mut Lapic, msr: u32, value: u64, now: Instant) {
    assert_eq!(lapic.write_msr(msr, value, now), Ok(Effect::None));
}

/// An x2APIC whose timer counts nanoseconds from time zero.
fn timer(lvt: u64, count: u64) -> Lapic {
    let mut lapic = x2apic(0);
    for (msr, value) in [(0x83e, 0b1011), (0x832, lvt), (0x838, count)] {
        wrmsr(&mut lapic, msr, value, START);
    }
    lapic
}

/// Takes and ends the pending interrupt.
fn take(lapic: &mut Lapic) -> Option<u8> {
    let vector = lapic.pending()?;
    lapic.acknowledge(vector);
    assert_eq!(lapic.eoi(), Effect::None);
    Some(vector.0)
}

/// When a prompt guest gets interrupts between two instants.
fn ticks(lapic: &mut Lapic, from: Instant, until: Instant) -> Vec<Instant> {
    let mut times = Vec::new();
    while lapic.deadline() <= until {
        let now = lapic.deadline().max(from);
        lapic.advance(now);
        assert!(take(lapic).is_some(), "woken for nothing at {now:?}");
        times.push(now);
    }
    times
}

#[test]
fn only_the_bsp_starts_in_virtual_wire_mode() {
    let (mut bsp, mut other) = (Lapic::new(0), Lapic::new(5));
    assert_eq!((bsp.base(), other.base()), (0xfee0_0900, 0xfee0_0800));
    assert_eq!([0xf0, 0x350, 0x360].map(|at| read(&mut bsp, at)), [0x1ff, 0x700, 0x400]);
    assert_eq!([0x20, 0xf0, 0x350].map(|at| read(&mut other, at)), [5 << 24, 0xff, 0x1_0000]);
    assert!(bsp.accepts_extint() && !other.accepts_extint());
    assert_eq!(bsp.deadline(), Instant::NEVER);
}

#[test]
fn the_base_msr_allows_only_the_manuals_transitions() {
    let (off, invalid, xapic, x2apic) = (0xfee0_0000, 0xfee0_0400, 0xfee0_0800, 0xfee0_0c00);
    let mut lapic = Lapic::new(1);
    for (value, allowed) in [
        (invalid, false),
        (x2apic, true),
        (xapic, false),
        (invalid, false),
        (off, true),
        (x2apic, false),
        (xapic | 1, false),
        (xapic | 1 << 52, false),
        (xapic, true),
    ] {
        let before = lapic.base();
        assert_eq!(lapic.set_base(value).is_ok(), allowed, "{before:#x} to {value:#x}");
        assert_eq!(lapic.base(), if allowed { value } else { before });
    }
    assert!(lapic.set_base(0xfed4_0900).is_ok());
    lapic.init();
    assert_eq!((lapic.base(), lapic.page().0), (0xfed4_0800, 0xfed4_0000));
}

#[test]
fn an_apic_that_is_off_is_absent_and_comes_back_reset() {
    let mut lapic = xapic(0);
    assert_eq!(write(&mut lapic, 0x20, 7 << 24), Effect::Readdressed);
    lapic.accept(Vector(0x40), Trigger::Edge);
    assert!(lapic.set_base(0xfee0_0100).is_ok());
    assert_eq!(read(&mut lapic, 0x30), 0xffff_ffff);
    assert!(!lapic.address().matches(&Destination::All) && lapic.accepts_extint());
    assert!(lapic.set_base(0xfee0_0900).is_ok());
    assert_eq!([0x20, 0xf0, 0x220].map(|at| read(&mut lapic, at)), [0, 0xff, 0]);
}

#[test]
fn init_keeps_the_id_and_the_mode() {
    let mut lapic = x2apic(0x21);
    lapic.accept(Vector(0x40), Trigger::Edge);
    lapic.set_cr8(2);
    lapic.init();
    let registers = [0x802, 0x80d, 0x808, 0x80f, 0x822].map(|msr| lapic.read_msr(msr, START));
    assert_eq!(registers, [0x21, 0x2_0002, 0, 0xff, 0].map(Ok));
    assert!(!lapic.address().is_enabled());
}

#[test]
fn each_x2apic_msr_faults_as_the_manual_lists() {
    for msr in X2APIC_MSRS {
        let both = matches!(msr, 0x808 | 0x80f | 0x828 | 0x82f | 0x830 | 0x832..=0x838 | 0x83e);
        let reads = both || matches!(msr, 0x802 | 0x803 | 0x80a | 0x80d | 0x810..=0x827 | 0x839);
        let writes = both || matches!(msr, 0x80b | 0x83f);
        assert_eq!(x2apic(0).read_msr(msr, START).is_ok(), reads, "{msr:#x}");
        assert_eq!(x2apic(0).write_msr(msr, 0, START).is_ok(), writes, "{msr:#x}");
        assert_eq!(x2apic(0).write_msr(msr, 1 << 32, START).is_ok(), msr == 0x830, "{msr:#x}");
        assert!(xapic(0).read_msr(msr, START).is_err());
        assert!(xapic(0).write_msr(msr, 0, START).is_err());
    }
    for (msr, reserved) in
        [(0x808, 0x100), (0x80b, 1), (0x828, 1), (0x830, 1 << 13), (0x83e, 4), (0x83f, 0x140)]
    {
        assert_eq!(x2apic(0).write_msr(msr, reserved, START), Err(GeneralProtection));
    }
    assert_eq!(read(&mut x2apic(0), 0x30), 0xffff_ffff);
}

#[test]
fn priorities_nest_by_class() {
    let mut lapic = xapic(0);
    lapic.accept(Vector(0x41), Trigger::Level);
    lapic.set_cr8(4);
    assert_eq!((lapic.pending(), lapic.highest_requested()), (None, Some(Vector(0x41))));
    assert_eq!(write(&mut lapic, 0x80, 0x3f), Effect::None);
    assert_eq!((lapic.cr8(), read(&mut lapic, 0xa0)), (3, 0x3f));
    lapic.acknowledge(lapic.pending().unwrap());
    assert_eq!([0xa0, 0x120, 0x1a0, 0x220].map(|at| read(&mut lapic, at)), [0x40, 2, 2, 0]);

    lapic.accept(Vector(0x4f), Trigger::Edge);
    assert_eq!(lapic.highest_requested(), None);
    lapic.accept(Vector(0xff), Trigger::Edge);
    assert_eq!(read(&mut lapic, 0x270), 1 << 31);
    assert_eq!(take(&mut lapic), Some(0xff));
    assert_eq!(write(&mut lapic, 0xb0, 0), Effect::LevelEoi(Vector(0x41)));
    assert_eq!(take(&mut lapic), Some(0x4f));
    assert_eq!(lapic.eoi(), Effect::None);
}

#[test]
fn an_eoi_can_wait_only_when_nothing_depends_on_it() {
    for trigger in [Trigger::Edge, Trigger::Level] {
        let mut lapic = xapic(0);
        lapic.accept(Vector(0x40), trigger);
        assert!(!lapic.eoi_can_wait());
        assert_eq!(lapic.eoi_can_wait_once_taken(), trigger == Trigger::Edge);
        lapic.acknowledge(Vector(0x40));
        assert_eq!(lapic.eoi_can_wait(), trigger == Trigger::Edge);
        lapic.accept(Vector(0x50), Trigger::Edge);
        assert!(!lapic.eoi_can_wait() && !lapic.eoi_can_wait_once_taken());
        lapic.acknowledge(Vector(0x50));
        assert!(!lapic.eoi_can_wait());
    }
}

#[test]
fn software_disable_masks_and_refuses_but_keeps_what_it_has() {
    let mut lapic = xapic(0);
    lapic.accept(Vector(0x40), Trigger::Edge);
    assert_eq!(write(&mut lapic, 0xf0, 0xff), Effect::Readdressed);
    assert_eq!(write(&mut lapic, 0x320, 0x30), Effect::None);
    assert_eq!([0x320, 0x350].map(|at| read(&mut lapic, at)), [0x1_0030, 0x1_0700]);
    lapic.accept(Vector(0x50), Trigger::Edge);
    assert_eq!(lapic.pending(), Some(Vector(0x40)));
    assert!(lapic.address().matches(&Destination::Physical(0)) && !lapic.address().is_enabled());
}

#[test]
fn errors_show_after_a_write_to_the_esr_and_interrupt_once() {
    let mut lapic = xapic(0);
    assert_eq!(write(&mut lapic, 0x370, 0xfe), Effect::None);
    assert_eq!(write(&mut lapic, 0x300, 0x4_0005), Effect::None);
    assert_eq!(take(&mut lapic), Some(0xfe));
    assert_eq!([0x40, 0x280].map(|at| read(&mut lapic, at)), [0, 0]);
    assert_eq!(take(&mut lapic), None);
    for errors in [0xe0, 0] {
        assert_eq!(write(&mut lapic, 0x280, 0), Effect::None);
        assert_eq!(read(&mut lapic, 0x280), errors);
    }
}

#[test]
fn the_icr_sends_what_it_describes() {
    use DeliveryMode::*;
    use Destination::*;
    let sent = |destination, mode, vector| {
        Effect::Send(Message { destination, mode, vector: Vector(vector), trigger: Trigger::Edge })
    };
    let mut lapic = x2apic(3);
    for (command, effect) in [
        (0x0000_003f_0000_00fd, sent(Physical(0x3f), Fixed, 0xfd)),
        (0x0000_00ff_0000_00fd, sent(Physical(0xff), Fixed, 0xfd)),
        (0x0002_0005_0000_08fd, sent(Logical(0x2_0005), Fixed, 0xfd)),
        (0xffff_ffff_0000_08fd, sent(All, Fixed, 0xfd)),
        (0x0000_0001_0000_c500, sent(Physical(1), Init, 0)),
        (0x0000_0001_0000_8500, Effect::None),
        (0x0000_0001_0000_0609, sent(Physical(1), StartUp, 9)),
        (0x0000_0001_0004_0400, sent(Only(3), Nmi, 0)),
        (0x0000_0001_0008_00fd, sent(All, Fixed, 0xfd)),
        (0x0000_0001_000c_0400, sent(AllBut(3), Nmi, 0)),
        (0x0000_0001_0004_0060, Effect::None),
    ] {
        assert_eq!(lapic.write_fast_msr(0x830, command), Some(effect), "{command:#x}");
        assert_eq!(lapic.read_msr(0x830, START), Ok(command));
    }
    wrmsr(&mut lapic, 0x83f, 0x70, START);
    assert_eq!([(); 3].map(|()| take(&mut lapic)), [Some(0x70), Some(0x60), None]);

    let mut lapic = xapic(3);
    for (high, destination) in [(0x0200_0000, Physical(2)), (0xff00_0000, All)] {
        assert_eq!(write(&mut lapic, 0x310, high), Effect::None);
        assert_eq!(write(&mut lapic, 0x300, 0x11fd), sent(destination, LowestPriority, 0xfd));
        assert_eq!(read(&mut lapic, 0x300), 0x1fd, "delivery is never seen pending");
    }
}

#[test]
fn addresses_match_by_their_own_model() {
    let published = |lapic: &Lapic| Address::from(u64::from(lapic.address()));
    let matching = |destination| -> Vec<u8> {
        (0..64).filter(|&id| published(&x2apic(id)).matches(&destination)).collect()
    };
    assert_eq!(matching(Destination::Physical(63)), [63]);
    assert_eq!(matching(Destination::Logical(0x2_8001)), [32, 47]);
    assert_eq!(matching(Destination::Only(9)), [9]);
    assert_eq!(matching(Destination::AllBut(0)), Vec::from_iter(1..64));
    assert!(!Address::from(0).matches(&Destination::All));

    let mut lapic = xapic(1);
    let sets = [0x02, 0x20, 0x23, 0x21, 0x41, 0xff].map(Destination::Logical);
    assert_eq!(write(&mut lapic, 0xd0, 0x22 << 24), Effect::Readdressed);
    let flat = sets.map(|set| published(&lapic).matches(&set));
    assert_eq!(flat, [true, true, true, true, false, true]);
    assert_eq!(write(&mut lapic, 0xe0, 0), Effect::Readdressed);
    assert_eq!(read(&mut lapic, 0xe0), 0x0fff_ffff);
    let cluster = sets.map(|set| published(&lapic).matches(&set));
    assert_eq!(cluster, [false, false, true, false, false, true]);

    assert_eq!(write(&mut lapic, 0x20, 0), Effect::Readdressed);
    assert!(published(&lapic).matches(&Destination::Physical(0)));
    assert!(published(&lapic).matches(&Destination::AllBut(0)), "an alias is not the sender");
}

#[test]
fn a_one_shot_counts_down_by_its_divider() {
    for (divide, by) in [(0, 2), (1, 4), (2, 8), (3, 16), (8, 32), (9, 64), (10, 128), (11, 1)] {
        let mut lapic = timer(0x30, 3000);
        wrmsr(&mut lapic, 0x83e, divide, micros(1));
        assert_eq!(lapic.read_msr(0x839, micros(1 + by)), Ok(1000));
        assert_eq!(ticks(&mut lapic, START, micros(1000)), [micros(1 + 2 * by)]);
        assert_eq!(lapic.read_msr(0x839, micros(1000)), Ok(0));
    }
}

#[test]
fn the_count_runs_on_across_one_shot_and_periodic_mode() {
    let mut lapic = timer(0x30, 1_000_000);
    wrmsr(&mut lapic, 0x832, 0x2_0030, micros(600));
    assert_eq!(ticks(&mut lapic, START, micros(2500)), [micros(1000), micros(2000)]);
    wrmsr(&mut lapic, 0x832, 0x30, micros(2500));
    assert_eq!(ticks(&mut lapic, START, micros(9000)), [micros(3000)]);
    wrmsr(&mut lapic, 0x832, 0x2_0030, micros(9000));
    assert_eq!((lapic.read_msr(0x839, micros(9001)), lapic.deadline()), (Ok(0), Instant::NEVER));
}

#[test]
fn a_masked_timer_counts_but_neither_wakes_nor_owes() {
    let mut lapic = timer(0x3_0030, 1_000_000);
    assert_eq!(lapic.deadline(), Instant::NEVER);
    wrmsr(&mut lapic, 0x832, 0x2_0030, micros(7250));
    assert_eq!(lapic.read_msr(0x839, micros(7250)), Ok(750_000));
    assert_eq!(ticks(&mut lapic, START, micros(9000)), [micros(8000), micros(9000)]);
}

#[test]
fn a_periodic_timer_owes_up_to_a_second() {
    for (stall, lost) in [(300, 0), (1000, 0), (4000, 3000)] {
        let mut lapic = timer(0x2_0030, 1_000_000);
        let times = ticks(&mut lapic, micros(stall * 1000), micros(10_000_000));
        assert_eq!(times.len(), 10_000 - lost);
    }
}

#[test]
fn ticks_that_wait_behind_an_untaken_one_are_owed() {
    let mut lapic = timer(0x2_0030, 1_000_000);
    while lapic.deadline() <= micros(10_000) {
        lapic.advance(lapic.deadline());
    }
    assert_eq!(take(&mut lapic), Some(0x30));
    assert_eq!(ticks(&mut lapic, START, micros(100_000)).len(), 99);
}

#[test]
fn no_period_is_shorter_than_the_bound() {
    let times = ticks(&mut timer(0x2_0030, 1), micros(1), micros(10_000));
    assert_eq!(times, Vec::from_iter((1..10_000).step_by(100).map(micros)));
}

#[test]
fn a_tsc_deadline_fires_once_and_only_in_its_mode() {
    let mut lapic = timer(0x30, 0);
    lapic.set_tsc_deadline(77, micros(5));
    assert_eq!((lapic.tsc_deadline(START), lapic.deadline()), (0, Instant::NEVER));

    let mut lapic = timer(0x4_0030, 1000);
    assert_eq!((lapic.read_msr(0x838, START), lapic.deadline()), (Ok(0), Instant::NEVER));
    lapic.set_tsc_deadline(77, micros(5));
    assert_eq!([4, 5].map(|at| lapic.tsc_deadline(micros(at))), [77, 0]);
    assert_eq!(ticks(&mut lapic, START, micros(100)), [micros(5)]);

    lapic.set_tsc_deadline(99, micros(200));
    lapic.set_tsc_deadline(0, START);
    assert_eq!(lapic.deadline(), Instant::NEVER);
    lapic.set_tsc_deadline(99, micros(200));
    wrmsr(&mut lapic, 0x832, 0x30, micros(100));
    assert_eq!((lapic.tsc_deadline(micros(100)), lapic.deadline()), (0, Instant::NEVER));
}
