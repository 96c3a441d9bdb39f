//! Filling a partition, with the power cut at every step.

use hardtack_storage::fill::{Image, Ready, prepare};
use hardtack_storage::{Failure, IO_CHUNK, Op, Why};

use crate::rig::{Fault, Rig, SIZE};

const PARTITION: std::ops::Range<usize> = 4096..SIZE - 4096;

/// Boots with an image of three chunks of `byte`, of which number `hole` is zeros.
fn boot(bytes: Vec<u8>, budget: usize, byte: u8, hole: u64) -> (Result<Ready, Why>, Rig) {
    fill(Rig::new::<0>(bytes, budget).0, byte, hole)
}

fn fill(mut rig: Rig, byte: u8, hole: u64) -> (Result<Ready, Why>, Rig) {
    let unpack =
        |index, into: &mut [u8; IO_CHUNK]| Ok((index != hole).then(|| into.fill(byte)).is_some());
    let image =
        Image { len: 3 * IO_CHUNK as u64, kernel: byte.into(), unpack: &unpack, announce: &|| () };
    let bytes = PARTITION.start as u64..PARTITION.end as u64;
    (rig.with_blocking_disk(|disk| prepare(disk, bytes, Some(&image), &mut [0; IO_CHUNK])), rig)
}

#[test]
fn a_power_cut_at_any_step_of_a_fill_leaves_one_whole_image() {
    let mut blank = vec![9; SIZE];
    blank[PARTITION].fill(0);
    let fates: [fn(usize) -> bool; 4] = [|_| false, |_| true, |at| at % 2 == 0, |at| at % 2 == 1];
    for budget in 0.. {
        let (first, rig) = boot(blank.clone(), budget, 1, 2);
        for survives in fates {
            let (ready, rig) = boot(rig.state().after_cut(survives), usize::MAX, 2, 1);
            let (kernel, bytes) = (ready.unwrap().kernel, rig.state().after_cut(|_| false));
            assert!(first.is_err() || kernel == Some(1));
            let chunks = if kernel == Some(1) { [1, 1, 0] } else { [2, 0, 2] };
            assert!(
                bytes[PARTITION].starts_with(&chunks.map(|byte| vec![byte; IO_CHUNK]).concat())
            );
            assert!([&bytes[..PARTITION.start], &bytes[PARTITION.end..]] == [[9; 4096]; 2]);
        }
        if first.is_ok() {
            return assert!(budget > 10);
        }
    }
}

#[test]
fn one_byte_of_data_prevents_a_fill() {
    for at in [PARTITION.start, 100_000, PARTITION.end - 1] {
        let mut bytes = vec![0; SIZE];
        bytes[at] = 1;
        let (ready, rig) = boot(bytes.clone(), usize::MAX, 1, 1);
        assert_eq!(ready, Ok(Ready { size: PARTITION.len() as u64, kernel: None }));
        assert!(rig.state().after_cut(|_| true) == bytes);
    }
}

#[test]
fn a_fault_at_any_step_of_a_fill_is_overcome_or_ends_it() {
    let whole = |rig: &Rig| rig.state().durable[PARTITION].starts_with(&[1; 3 * IO_CHUNK]);
    let commands = boot(vec![0; SIZE], usize::MAX, 1, 9).1.state().finished.clone();
    for (index, command) in commands.iter().enumerate() {
        for fault in [Fault::Breaks, Fault::Hangs, Fault::Fails(Failure::Transient)] {
            let (rig, []) = Rig::new(vec![0; SIZE], usize::MAX);
            rig.state().faults.push_back(fault);
            rig.state().faults_after = index;
            let (ready, rig) = fill(rig, 1, 9);
            let is_retried = matches!(fault, Fault::Fails(_)) && command.op != Op::Flush;
            assert_eq!((ready.is_ok(), whole(&rig)), (is_retried, is_retried), "{index} {fault:?}");
            let (ready, rig) = fill(rig, 1, 9);
            assert!(ready.is_ok() && whole(&rig));
        }
    }
}
