//! A drive that loses its cache at a reset or a failed flush, and one whose errors pass.

use hardtack_harness::{Input, check};
use hardtack_storage::{Failure, Op};
use hardtack_types::{GuestPhysAddr, GuestRam, Instant};

use crate::rig::{Fault, Guest, Rig, SIZE};

fn does(rig: &mut Rig, guest: &mut Guest, op: Op) -> bool {
    guest.submit(op, 0, if op == Op::Flush { 0 } else { 512 });
    rig.run(0);
    rig.run(70);
    let [succeeded] = guest.completions().try_into().unwrap();
    succeeded
}

/// Two guests with a write in the cache, and two with none.
fn dirty() -> (Rig, [Guest; 4]) {
    let (mut rig, mut guests) = Rig::new(vec![1; SIZE], usize::MAX);
    assert!(does(&mut rig, &mut guests[2], Op::Write) && does(&mut rig, &mut guests[3], Op::Flush));
    assert!(guests[..2].iter_mut().all(|guest| does(&mut rig, guest, Op::Write)));
    (rig, guests)
}

fn flushes(rig: &mut Rig, guests: &mut [Guest; 4]) -> [bool; 4] {
    guests.each_mut().map(|guest| does(rig, guest, Op::Flush))
}

#[test]
fn a_flush_that_fails_is_not_tried_again_and_fails_the_next_of_each_guest_that_had_writes() {
    use Failure::{Permanent, Transient};
    for fault in [Fault::Breaks, Fault::Hangs, Fault::Fails(Permanent), Fault::Fails(Transient)] {
        for (flusher, expected) in [(0, [true, false, true, true]), (3, [false, false, true, true])]
        {
            let (mut rig, mut guests) = dirty();
            rig.state().faults.push_back(fault);
            assert!(!does(&mut rig, &mut guests[flusher], Op::Flush), "{fault:?}");
            assert!(rig.scheduler.trouble().unwrap().contains("may have lost unflushed writes"));
            assert_eq!(flushes(&mut rig, &mut guests), expected, "{fault:?}");
            assert_eq!(flushes(&mut rig, &mut guests), [true; 4]);
        }
    }
}

#[test]
fn a_reset_fails_the_next_flush_of_each_guest_that_had_writes_unless_the_cache_was_saved() {
    for (fault, saves) in [(Fault::Breaks, false), (Fault::Hangs, false), (Fault::Breaks, true)] {
        let (mut rig, mut guests) = dirty();
        rig.state().faults.push_back(fault);
        rig.state().flushes_before_reset = saves;
        assert_eq!(does(&mut rig, &mut guests[3], Op::Read), fault == Fault::Breaks);
        assert!(does(&mut rig, &mut guests[0], Op::Write), "a later write hides nothing");
        assert_eq!(flushes(&mut rig, &mut guests), [saves, saves, true, true]);
    }
}

#[test]
fn a_drive_without_a_cache_loses_nothing() {
    let (mut rig, [mut guest]) = Rig::new(vec![1; SIZE], usize::MAX);
    rig.scheduler.facts.flushes = false;
    assert!(does(&mut rig, &mut guest, Op::Write));
    rig.state().faults.push_back(Fault::Breaks);
    assert!(does(&mut rig, &mut guest, Op::Read) && does(&mut rig, &mut guest, Op::Flush));
    assert_eq!(rig.scheduler.close(&|| Instant::ZERO), Ok(()));
}

#[test]
fn a_loss_that_no_guest_has_heard_of_is_reported_at_the_end() {
    let (mut rig, mut guests) = dirty();
    rig.state().faults.push_back(Fault::Breaks);
    assert!(does(&mut rig, &mut guests[0], Op::Read));
    assert!(rig.scheduler.close(&|| Instant::ZERO).unwrap_err().contains("may have been lost"));
}

#[test]
fn a_write_that_was_in_flight_when_a_flush_failed_is_made_again() {
    let (mut rig, [mut writer, mut flusher]) = Rig::new(vec![1; SIZE], 0);
    writer.submit(Op::Write, 0, 512);
    rig.run(0);
    flusher.submit(Op::Flush, 0, 0);
    rig.run(0);
    rig.state().faults.push_back(Fault::Fails(Failure::Permanent));
    rig.state().budget = usize::MAX;
    rig.run(0);
    assert_eq!((writer.completions(), flusher.completions()), (vec![true], vec![false]));
    assert_eq!(rig.state().finished.iter().filter(|command| command.op == Op::Write).count(), 2);
}

#[test]
fn a_write_that_ends_while_a_flush_is_under_way_is_owed_an_error_of_its_own() {
    let (mut rig, [mut guest]) = Rig::new(vec![1; SIZE], 0);
    guest.submit(Op::Flush, 0, 0);
    guest.submit(Op::Write, 0, 512);
    rig.run(0);
    rig.state().budget = 1;
    rig.run(0);
    rig.state().faults.push_back(Fault::Fails(Failure::Permanent));
    rig.state().budget = usize::MAX;
    rig.run(0);
    assert_eq!(guest.completions(), [false, true]);
    assert_eq!([0; 2].map(|_| does(&mut rig, &mut guest, Op::Flush)), [false, true]);
}

#[test]
fn errors_that_may_pass_are_tried_again_a_few_times() {
    use Failure::{Busy, Permanent, Transient};
    for (op, failure, count, succeeds) in [
        (Op::Read, Transient, 5, true),
        (Op::Write, Transient, 5, true),
        (Op::Write, Transient, 6, false),
        (Op::Read, Permanent, 1, false),
        (Op::Flush, Busy, 300, true),
        (Op::Write, Busy, 301, false),
    ] {
        let (mut rig, [mut guest]) = Rig::new(vec![1; SIZE], usize::MAX);
        rig.state().faults.extend(vec![Fault::Fails(failure); count]);
        assert_eq!(does(&mut rig, &mut guest, op), succeeds, "{op:?} {failure:?} {count}");
        assert!(rig.state().faults.is_empty() && rig.scheduler.trouble().is_none() == succeeds);
    }
}

/// Guests write and flush at once, while any command may fail in any way.
fn harness(input: &mut Input) {
    use Failure::{Busy, Permanent, Transient};
    let (mut rig, mut guests) = Rig::new::<2>(vec![0; SIZE], 0);
    rig.state().is_sata = input.flag();
    // For each guest: its request under way, and the sectors that its next flush vouches for.
    let mut requests = [(None, Vec::new()), (None, Vec::new())];
    guests.iter().for_each(|guest| guest.ram.write(GuestPhysAddr(0), &[7; 512]).unwrap());
    for sector in 0..60 {
        let index = input.below(2_usize);
        if requests[index].0.is_none() {
            let op = input.pick(&[Op::Write, Op::Write, Op::Flush, Op::Read]);
            let (len, ram) =
                (if op == Op::Flush { 0 } else { 512 }, u64::from(op == Op::Read) << 12);
            guests[index].send(op, false, sector as u64 * 512, len, &[(ram, len)]);
            requests[index].0 = Some((op, index * SIZE / 2 + sector * 512));
        }
        if input.once_in(8) {
            let fails = [Permanent, Transient, Busy].map(Fault::Fails);
            let fault = input.pick(&[&fails[..], &[Fault::Breaks, Fault::Hangs]].concat());
            rig.state().faults.push_back(fault);
        }
        rig.state().budget = input.below(3);
        rig.run(input.pick(&[0, 0, 1, 35]));
        for (guest, (request, written)) in guests.iter_mut().zip(&mut requests) {
            let Some(succeeded) = guest.completions().pop() else { continue };
            match request.take().unwrap() {
                (Op::Write, at) if succeeded => written.push(at),
                (Op::Flush, _) => {
                    let is_durable = written.iter().all(|&at| rig.state().durable[at] == 7);
                    assert!(is_durable || !succeeded);
                    input.reach("a loss", !is_durable);
                    input.reach("a flush of several writes", succeeded && written.len() > 1);
                    written.clear();
                }
                _ => {}
            }
        }
    }
}

#[test]
fn no_flush_succeeds_unless_the_writes_before_it_last() {
    check(harness, 60, &["a loss", "a flush of several writes"]);
}
