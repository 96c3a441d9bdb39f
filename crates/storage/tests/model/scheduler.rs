//! What guests can and cannot make a drive do.

use std::time::Duration;

use hardtack_storage::{IO_CHUNK, Op};
use hardtack_types::{GuestPhysAddr, GuestRam, Instant};

use crate::rig::{Guest, RAM, Rig, SIZE};

const HALF: u64 = SIZE as u64 / 2;

/// Two guests, whose RAM starts with sevens.
fn shared(budget: usize) -> (Rig, [Guest; 2]) {
    let (rig, guests) = Rig::new(vec![1; SIZE], budget);
    guests.iter().for_each(|guest| guest.ram.write(GuestPhysAddr(0), &[7; 4096]).unwrap());
    (rig, guests)
}

#[test]
fn data_moves_between_a_guests_own_part_and_its_own_ram() {
    let (mut rig, [other, mut guest]) = shared(usize::MAX);
    guest.bounce.write(512, &[8; 512]);
    guest.submit(Op::Write, 0, 512);
    guest.send(Op::Write, true, 512, 512, &[(512, 512)]);
    guest.send(Op::Zero, false, 1024, 512, &[]);
    rig.run(0);
    guest.send(Op::Read, false, 0, 2048, &[(RAM - 1024, 1024), (0, 1024)]);
    guest.send(Op::Discard, false, 4096, 1024, &[]);
    assert_eq!((rig.run(0), guest.completions()), (Instant::NEVER, vec![true; 5]));

    let sector = |guest: &Guest, at| guest.ram.load_u16(GuestPhysAddr(at)).unwrap() & 0xff;
    assert_eq!([RAM - 1024, RAM - 512, 0, 512, 1024].map(|at| sector(&guest, at)), [7, 8, 0, 1, 7]);
    assert_eq!([RAM - 1024, 0].map(|at| sector(&other, at)), [0, 7]);
    let state = rig.state();
    assert!(state.after_cut(|_| true)[..SIZE / 2].iter().all(|&byte| byte == 1));
    let discard = state.finished.iter().find(|command| command.op == Op::Discard).unwrap();
    assert_eq!((discard.first_sector, discard.sectors), (HALF / 512 + 8, 2));
}

#[test]
fn a_flush_is_answered_only_once_the_writes_before_it_last() {
    for (budget, is_sata) in [(0, false), (1, false), (1, true)] {
        let (mut rig, [mut other, mut guest]) = shared(3);
        (0..3).for_each(|index| guest.submit(Op::Write, index * 512, 512));
        rig.run(0);
        assert_eq!(guest.completions(), [true; 3]);
        rig.state().is_sata = is_sata;
        other.submit(Op::Read, 0, 512);
        rig.run(0);
        guest.submit(Op::Flush, 0, 0);
        rig.run(0);
        rig.state().budget = budget;
        rig.run(0);
        let is_durable = rig.state().after_cut(|_| false)[SIZE / 2..].starts_with(&[7; 1536]);
        assert_eq!([guest.completions() == [true], is_durable], [budget == 1 && !is_sata; 2]);
    }
}

#[test]
fn no_sector_outside_a_guests_part_is_reached() {
    let (mut rig, [mut guest, _]) = shared(usize::MAX);
    for (offset, len) in [(HALF, 512), (HALF - 512, 1024), (!511, 1024), (1, 512), (0, 0)] {
        for op in [Op::Read, Op::Write, Op::Zero, Op::Discard] {
            guest.submit(op, offset, len);
        }
    }
    rig.run(0);
    assert_eq!((guest.completions(), rig.state().finished.len()), (vec![false; 20], 0));
}

#[test]
fn no_ram_but_a_guests_own_is_reached_and_none_that_the_drive_cannot_take() {
    let (mut rig, [mut guest, _]) = shared(usize::MAX);
    let invalid = [
        (false, 512, &[(RAM, 512)][..]),
        (false, 1024, &[(RAM - 512, 1024)]),
        (false, 1024, &[(!511, 1024)]),
        (true, 512, &[(IO_CHUNK as u64, 512)]),
        (false, 512, &[]),
        (false, 1024, &[(0, 512)]),
        (false, 512, &[(0, 1024)]),
        (false, 512, &[(0, 0), (0, 512)]),
        (false, 512, &[(2, 512)]),
        (false, 1024, &[(0, 512), (4096, 512)]),
        (false, 1024, &[(3584, 512), (512, 512)]),
        (false, 65536, &[(0, 65536)]),
    ];
    invalid.iter().for_each(|&(bounces, len, spans)| guest.send(Op::Read, bounces, 0, len, spans));
    rig.run(0);
    assert_eq!((guest.completions(), rig.state().finished.len()), (vec![false; 12], 0));

    let end = guest.ram.regions()[0].extent.range().end;
    rig.scheduler.facts.reach = end - 512;
    [1024, 512]
        .into_iter()
        .for_each(|back| guest.send(Op::Read, false, 0, 512, &[(RAM - back, 512)]));
    rig.run(0);
    assert_eq!(guest.completions(), [true, false]);
    assert_eq!([end - 512, end].map(|end| rig.scheduler.limits(1, end).spans != 0), [true, false]);
}

#[test]
fn a_guest_that_floods_and_never_listens_holds_up_nobody() {
    let (mut rig, [mut greedy, mut modest]) = shared(0);
    (0..300).for_each(|_| greedy.submit(Op::Read, 0, 512));
    rig.run(0);
    assert_eq!(rig.state().in_flight.len(), 4, "half of the tags");
    rig.state().budget = usize::MAX;
    (0..20).for_each(|_| modest.submit(Op::Write, 0, 512));
    rig.run(0);
    assert_eq!(modest.completions(), [true; 20]);
}

#[test]
fn busy_guests_get_equal_turns_whatever_they_have_queued() {
    let (mut rig, mut guests) = Rig::new::<4>(vec![0; SIZE], 80);
    rig.state().is_sata = true;
    for (guest, count) in guests.iter_mut().zip([60, 30, 30]) {
        (0..count).for_each(|_| guest.submit(Op::Write, 0, 512));
    }
    // Each of these needs the drive to itself.
    (0..30).for_each(|_| guests[3].submit(Op::Flush, 0, 0));
    rig.run(0);
    assert_eq!(guests.map(|mut guest| guest.completions().len()), [20; 4]);
}

#[test]
fn a_bad_sector_fails_one_request() {
    let (mut rig, [mut unlucky, mut other]) = shared(usize::MAX);
    rig.state().bad_sector = Some(1);
    for index in 0..6 {
        [&mut unlucky, &mut other].into_iter().for_each(|g| g.submit(Op::Write, index * 512, 512));
    }
    assert_eq!(rig.run(0), Instant::NEVER);
    assert_eq!(unlucky.completions(), [true, false, true, true, true, true]);
    assert_eq!(other.completions(), [true; 6]);
}

#[test]
fn silence_fails_a_request_after_30_s_and_the_younger_ones_after_another_try() {
    let (mut rig, [mut first, mut second]) = shared(0);
    first.submit(Op::Flush, 0, 0);
    assert_eq!(rig.run(0), Instant::ZERO.after(Duration::from_secs(1)), "it is not polled");
    (0..3).for_each(|_| second.submit(Op::Read, 0, 512));
    for (seconds, failures) in [(30, [0, 0]), (1, [1, 0]), (30, [0, 0]), (1, [0, 3])] {
        rig.run(seconds);
        assert_eq!(
            [first.completions(), second.completions()],
            failures.map(|count| vec![false; count])
        );
    }
    rig.state().budget = 1;
    second.submit(Op::Read, 0, 512);
    assert_eq!((rig.run(0), second.completions()), (Instant::NEVER, vec![true]));
}

#[test]
fn nothing_is_answered_while_a_stuck_drive_may_still_do_dma() {
    let (mut rig, [mut first, mut second]) = shared(0);
    rig.state().is_stuck = true;
    first.submit(Op::Read, 0, 512);
    rig.run(0);
    second.submit(Op::Read, 0, 512);
    for (seconds, is_over) in [(10, false), (21, false), (4, false), (1, true)] {
        rig.run(seconds);
        assert_eq!(rig.state().is_given_up, is_over);
        assert_eq!(
            [first.completions(), second.completions()],
            [0; 2].map(|_| vec![false; is_over.into()])
        );
    }
    assert!(rig.scheduler.trouble().unwrap().contains("given up"));
    first.submit(Op::Flush, 0, 0);
    assert_eq!((rig.run(0), first.completions()), (Instant::NEVER, vec![false]));
}

#[test]
fn a_pause_of_the_machine_is_not_held_against_the_drive() {
    let (mut rig, [mut guest, _]) = shared(0);
    // The host runs again first, and the drive a while later.
    for (seconds, is_resetting) in [(29, false), (35, false), (86_400, false), (35, true)] {
        guest.submit(Op::Read, 0, 512);
        rig.state().is_stuck = is_resetting;
        rig.run(0);
        rig.run(if is_resetting { 32 } else { 0 });
        rig.now = rig.now.after(Duration::from_secs(seconds));
        rig.run(3);
        (rig.state().budget, rig.state().is_stuck) = (1, false);
        rig.run(0);
        assert_eq!(guest.completions(), [!is_resetting]);
        assert_eq!(rig.scheduler.trouble().is_some(), is_resetting);
    }
    assert!(!rig.state().is_given_up);
}

#[test]
fn a_drive_whose_interrupts_fail_is_polled_and_named() {
    for (has_no_interrupt, count, seconds) in [(true, 100, 0), (false, 20, 10)] {
        let (mut rig, [mut guest, _]) = shared(0);
        rig.state().has_no_interrupt = has_no_interrupt;
        rig.state().loses_interrupts = true;
        (0..=count).for_each(|_| guest.submit(Op::Read, 0, 512));
        rig.run(0);
        rig.state().budget = count + 1;
        rig.run(seconds);
        assert_eq!(guest.completions(), vec![true; count + 1]);
        assert!(rig.scheduler.trouble().unwrap().contains("polled"));
        guest.submit(Op::Read, 0, 512);
        assert!(rig.run(0) <= rig.now.after(Duration::from_millis(1)));
    }
}
