//! Saving UEFI variables, with the power cut or the drive failing at every step.

use hardtack_storage::{Failure, IO_CHUNK, Why, variables};
use hardtack_vdev::flash::BLOCK;
use hardtack_vdev::flash::store::{SaveFailed, Store, slot_offset};

use crate::rig::{Fault, Guest, LIMITS, Rig, SIZE};

/// Long enough to take two writes.
const LEN: usize = 12 * BLOCK;
/// The offset and value of each change. The flash starts as ones.
const CHANGES: [(usize, u8); 4] = [(0, 2), (LEN - 1, 3), (5000, 4), (0, 5)];

struct Machine {
    rig: Rig,
    store: Store<Guest>,
    array: Vec<u8>,
}

impl Machine {
    /// Boots with a drive that finishes `budget` commands.
    fn boot(disk: Vec<u8>, budget: usize, len: usize) -> Result<Self, (Why, Box<Rig>)> {
        let ((mut rig, [mut guest]), mut slot) = (Rig::new(disk, budget), vec![9; BLOCK + len]);
        let loaded = rig.with_blocking_disk(|disk| {
            variables::load(disk, 0..SIZE as u64, &mut slot, &mut [0; IO_CHUNK])
        });
        if let Err(why) = loaded {
            return Err((why, rig.into()));
        }
        guest.bounce.write(0, &slot);
        let mut array = vec![0; len];
        let store = Store::open(guest, LIMITS, &mut array);
        if !store.has_contents() {
            array.fill(1);
        }
        Ok(Self { rig, store, array })
    }

    fn on(disk: Vec<u8>) -> Self {
        Self::boot(disk, usize::MAX, LEN).ok().unwrap()
    }

    /// Returns whether the save has ended.
    fn change(&mut self, (at, value): (usize, u8)) -> Result<bool, SaveFailed> {
        self.array[at] = value;
        self.store.mark(at..at + 1);
        self.store.save(&self.array);
        for _ in 0..8 {
            self.rig.run(0);
            self.store.poll(&self.array)?;
        }
        Ok(!self.store.is_saving())
    }

    fn disk(&self) -> Vec<u8> {
        self.rig.state().durable.clone()
    }
}

/// The flash after the first `count` changes.
fn after(count: usize) -> Vec<u8> {
    let mut array = vec![1; LEN];
    CHANGES[..count].iter().for_each(|&(at, value)| array[at] = value);
    array
}

fn refusal(disk: &[u8], len: usize) -> Why {
    let (why, rig) = Machine::boot(disk.into(), usize::MAX, len).err().unwrap();
    assert!(rig.state().after_cut(|_| true) == disk);
    why
}

#[test]
fn a_power_cut_at_any_step_leaves_the_last_save_or_the_one_under_way() {
    let fates: [fn(usize) -> bool; 5] =
        [|_| false, |_| true, |at| at % 2 == 0, |at| at % 2 == 1, |at| at > 0];
    for budget in 0.. {
        let (saved, rig) = match Machine::boot(vec![0; SIZE], budget, LEN) {
            Ok(mut machine) => {
                let ended = CHANGES.iter().take_while(|&&it| machine.change(it) == Ok(true));
                (ended.count(), machine.rig)
            }
            Err((_, rig)) => (0, *rig),
        };
        for survives in fates {
            let mut machine = Machine::on(rig.state().after_cut(survives));
            let mut allowed = saved..=CHANGES.len().min(saved + 1);
            assert!(allowed.any(|count| machine.array == after(count)), "{budget}");
            // What the cut left in the other slot does not spoil the next save.
            assert_eq!(machine.change((9000, 7)), Ok(true));
            assert!(Machine::on(machine.disk()).array == machine.array, "{budget}");
        }
        if saved == CHANGES.len() {
            return assert!(budget > 20);
        }
    }
}

#[test]
fn a_save_that_fails_spares_the_one_before_and_the_next_makes_up_for_it() {
    for step in 0..3 {
        let mut machine = Machine::on(vec![0; SIZE]);
        assert!(CHANGES[..2].iter().all(|&change| machine.change(change) == Ok(true)));
        let finished = machine.rig.state().finished.len();
        machine.rig.state().faults_after = finished + step;
        machine.rig.state().faults.push_back(Fault::Fails(Failure::Permanent));
        assert_eq!(machine.change(CHANGES[2]), Err(SaveFailed));
        assert!(Machine::on(machine.disk()).array == after(2));
        assert_eq!(machine.change(CHANGES[3]), Ok(true));
        assert!(Machine::on(machine.disk()).array == after(4));
    }
}

#[test]
fn a_partition_that_holds_anything_else_is_refused_and_left_alone() {
    for at in [0, 100_000, SIZE - 1] {
        let mut disk = vec![0; SIZE];
        disk[at] = 1;
        assert!(refusal(&disk, LEN).contains("data that is not UEFI variables"));
    }
    assert!(refusal(&[0; SIZE], SIZE / 2).contains("too small"));

    let mut machine = Machine::on(vec![0; SIZE]);
    assert!(CHANGES[..2].iter().all(|&change| machine.change(change) == Ok(true)));
    let mut disk = machine.disk();
    assert!(refusal(&disk, LEN - BLOCK).contains("another kind of firmware"));
    let middle = |slot| usize::try_from(slot_offset(slot, LEN)).unwrap() + LEN / 2;
    disk[middle(0)] ^= 1;
    assert!(Machine::on(disk.clone()).array == after(1));
    disk[middle(1)] ^= 1;
    assert!(refusal(&disk, LEN).contains("both copies"));
    disk[16] = 2;
    assert!(refusal(&disk, LEN).contains("a later release"));
}

#[test]
fn the_stored_format_is_version_1() {
    let mut machine = Machine::on(vec![0; SIZE]);
    assert_eq!(machine.change(CHANGES[0]), Ok(true));
    let (array, mut expected) = (after(1), vec![0; SIZE]);
    let numbers = |pair: [u64; 2]| pair.map(u64::to_le_bytes).concat();
    let header = numbers([1, hardtack_manifest::checksum(&array) ^ 1]);
    for (at, bytes) in [
        (0, &b"hardtack efivars"[..]),
        (16, &numbers([1, LEN as u64])),
        (8192 + LEN, &header),
        (12288 + LEN, &array),
    ] {
        expected[at..][..bytes.len()].copy_from_slice(bytes);
    }
    assert!(machine.disk() == expected);
}
