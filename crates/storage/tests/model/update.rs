//! Updates, trials and rollback, with the power cut at every step.

use hardtack_harness::{Input, check};
use hardtack_manifest::seal::Seal;
use hardtack_storage::Op;
use hardtack_storage::update::{DISK_LEN, Failure, Refusal, Standing};
use hardtack_types::GIB;
use zerocopy::IntoBytes;

use crate::update_rig::{Machine, PAGE, SLOT, blank, image, image_with};

const TAKEN: Option<Result<bool, Refusal>> = Some(Ok(true));

fn first_boot(loader: &[u8]) -> Machine {
    Machine::boot(blank(), usize::MAX, loader)
}

/// Sends `new`, boots it and passes its trial.
fn update(mut machine: Machine, loader: &[u8], new: &[u8]) -> Machine {
    assert_eq!(machine.send(new), TAKEN);
    let mut machine = machine.reboot(loader);
    assert_eq!((machine.standing(), &machine.complaints), (Standing::OnTrial(1), &vec![]));
    assert!(machine.pass());
    machine
}

#[test]
fn a_power_cut_at_any_step_leaves_the_old_image_or_the_new() {
    type Work = fn(&mut Machine) -> bool;
    let idle: Work = |machine| machine.complaints.is_empty();
    // The loader's image, what is done in that boot, and what the next may run: before, and after.
    let life: [(char, Work, [char; 2]); 10] = [
        ('a', idle, ['a', 'a']),
        ('a', |it| it.send(&image('b')) == TAKEN, ['a', 'b']),
        ('a', Machine::pass, ['b', 'b']),
        ('a', |it| it.send(&image('c')) == TAKEN, ['b', 'c']),
        ('a', idle, ['c', 'c']),
        ('a', idle, ['c', 'c']),
        ('a', idle, ['c', 'b']),
        ('a', idle, ['b', 'b']),
        ('d', idle, ['d', 'd']),
        ('d', Machine::pass, ['d', 'd']),
    ];
    let fates: [fn(usize) -> bool; 4] = [|_| false, |_| true, |at| at == 0, |at| at % 2 == 1];
    let (mut disk, mut seen) = (blank(), std::collections::BTreeSet::new());
    for (name, work, [before, after]) in life {
        let loader = &image(name);
        for budget in 0.. {
            let mut machine = Machine::boot(disk.clone(), budget, loader);
            let is_done = work(&mut machine);
            let is_cut = machine.rig.state().budget == 0;
            for left in fates.map(|survives| machine.rig.state().after_cut(survives)) {
                if !seen.insert((name, is_done, hardtack_manifest::checksum(&left))) {
                    continue;
                }
                let mut next = Machine::boot(left, usize::MAX, loader);
                assert!(next.name == after || next.name == before && !is_done, "{name} {budget}");
                assert_eq!(next.complaints, [""; 0]);
                // There is still a way back, if this image goes bad, and a way on.
                let mut broken =
                    Machine::boot(next.rig.state().durable.clone(), usize::MAX, &image('x'));
                broken = (0..3).fold(broken, |it, _| it.reboot(&image('x')));
                assert!(broken.name != 'x' && broken.complaints.is_empty());
                next.pass();
                assert_eq!(next.send(&image('z')), TAKEN);
            }
            if !is_cut {
                assert!(is_done);
                disk = machine.rig.state().after_cut(|_| false);
                break;
            }
        }
    }
    assert!(seen.len() > 50, "{}", seen.len());
}

#[test]
fn an_image_gets_three_boots_and_is_never_taken_again() {
    let (loader, bad) = (&image('a'), &image('b'));
    let mut machine = first_boot(loader);
    assert_eq!((machine.standing(), machine.send(bad)), (Standing::Good, TAKEN));
    assert_eq!(machine.send(&image('c')), Some(Err(Refusal::Rebooting)));
    for boot in 1..=3 {
        machine = machine.reboot(loader);
        assert_eq!((machine.name, machine.standing()), ('b', Standing::OnTrial(boot)));
        assert_eq!(machine.send(&image('c')), Some(Err(Refusal::OnTrial)));
    }
    machine = machine.reboot(loader);
    assert_eq!((machine.name, machine.failure), ('a', Some(('b', Failure::OutOfBoots))));
    machine = machine.reboot(loader);
    assert_eq!((machine.failure, machine.send(bad)), (None, Some(Err(Refusal::Rejected))));
    assert_eq!(machine.reboot(bad).name, 'a', "nor from the loader");
}

#[test]
fn a_changed_loader_wins_over_an_update_and_can_take_its_image_back() {
    let (first, second) = (&image('b'), &image_with('a', 0, &[1], |_| ()));
    let machine = update(first_boot(first), first, &image('c')).reboot(first);
    assert_eq!((machine.name, machine.standing()), ('c', Standing::Good));
    let machine = machine.reboot(second);
    assert_eq!((machine.name, machine.standing()), ('a', Standing::OnTrial(1)));
    let machine = machine.reboot(&image('c'));
    assert_eq!((machine.name, machine.standing()), ('c', Standing::Good));
}

#[test]
fn each_refusal_changes_nothing_and_the_guest_may_try_again() {
    let (loader, good) = (&image('b'), &image('c'));
    let with = |change: fn(&mut Seal)| image_with('c', 1, &[1], change);
    let flipped =
        |at: usize| Vec::from_iter(good.iter().enumerate().map(|(n, it)| it ^ u8::from(n == at)));
    let mut huge = good.clone();
    (2 * SLOT).as_bytes()[..4].write_to_prefix(&mut huge[0x260..]).unwrap();
    let mut machine = first_boot(loader);
    let kept = machine.rig.state().durable[..3 * SLOT].to_vec();
    for (sent, refusal) in [
        (vec![7; PAGE], Refusal::NoImage),
        (huge, Refusal::TooLarge((2 * SLOT + PAGE) as u64, SLOT as u64)),
        (flipped(0x300), Refusal::Damaged),
        (flipped(good.len() - PAGE), Refusal::Damaged),
        (flipped(good.len() - 1), Refusal::Damaged),
        (flipped(PAGE), Refusal::Damaged),
        // The slot has the rest of it by now.
        (good[..2 * PAGE].into(), Refusal::Truncated),
        (image_with('c', 0, &[1], |_| ()), Refusal::Unsigned),
        (image_with('c', 2, &[2], |_| ()), Refusal::WrongKey),
        (image('a'), Refusal::Older),
        (with(|it| it.needs.memory.set(GIB + 1)), Refusal::Memory(GIB + 1, GIB)),
        (with(|it| it.needs.cores = [9, 5].map(Into::into)), Refusal::Cores(5, 4)),
        (with(|it| it.needs.backends = [0, 1]), Refusal::Backend),
        (with(|it| it.needs.iommu = 1), Refusal::Iommu),
    ] {
        assert_eq!(machine.send(&sent), Some(Err(refusal)));
        assert!(machine.rig.state().durable[..3 * SLOT] == kept, "{refusal}");
    }
    assert_eq!(machine.send(loader), Some(Ok(false)));

    // Signing for Secure Boot changes two fields, and adds to the end.
    let mut older = image_with('a', 1, &[1], |it| it.allows_downgrade = 1);
    [0x98..0x9c, 0xe8..0xf0].into_iter().for_each(|field| older[field].fill(0x5a));
    older.resize(SLOT + 64 * PAGE, 0x5a);
    assert_eq!(update(machine, loader, &older).name, 'a');
}

#[test]
fn keys_rotate_under_a_loader_that_knows_only_the_first() {
    let loader = &image('a');
    let mut machine = update(first_boot(loader), loader, &image_with('b', 1, &[2], |_| ()));
    assert_eq!(machine.send(&image('c')), Some(Err(Refusal::WrongKey)));
    for (name, signer) in ('c'..).zip(2..18) {
        machine = update(machine, loader, &image_with(name, signer, &[signer + 1], |_| ()));
    }
    let last = &image_with('x', 18, &[18], |_| ());
    assert_eq!(machine.send(last), Some(Err(Refusal::TooManyKeys)));
    let mut machine = machine.reboot(last);
    assert!(machine.pass());
    assert_eq!(update(machine, last, &image_with('y', 18, &[18], |_| ())).name, 'y');
}

#[test]
fn a_slot_that_is_damaged_or_forged_is_not_entered() {
    let loader = &image('a');
    let mut machine = first_boot(loader);
    assert_eq!(machine.send(&image('b')), TAKEN);
    machine.rig.state().durable[3 * SLOT + PAGE] ^= 1;
    let machine = machine.reboot(loader);
    assert_eq!((machine.name, machine.failure), ('a', Some(('b', Failure::NotLoaded))));
    let machine = update(machine, loader, &image('b'));
    machine.rig.state().durable[3 * SLOT + PAGE] ^= 1;
    let machine = machine.reboot(loader);
    assert_eq!((machine.name, machine.standing()), ('a', Standing::Other));
    assert_eq!(update(machine, loader, &image('b')).name, 'b');

    // Whoever can write the disk can make it say that their own image is good.
    let foreign = &image_with('f', 9, &[9], |_| ());
    let machine = (0..4).fold(first_boot(foreign), |machine, _| machine.reboot(loader));
    assert_eq!(
        (machine.name, &machine.complaints[..]),
        ('a', &["the loader's image trusts no key that leads to it"][..])
    );
}

#[test]
fn the_stored_format_is_version_1() {
    let loader = &image('a');
    let disk = first_boot(loader).rig.state().durable.clone();
    let seal = &loader[loader.len() - 354..];
    assert!(seal.starts_with(b"hardtack seal\n\0\0\x01\0\0\0\0\0\0\0"));
    let entries = [seal, &[1], &[0; 355 + 1], seal].concat();
    let mut body = [2u64.as_bytes(), SLOT.as_bytes(), &entries].concat();
    body.resize(12 * 1024 - 32, 0);
    let sum = hardtack_manifest::checksum(&body);
    assert!(
        disk.starts_with(&[b"hardtack slots\n\0", 1u64.as_bytes(), sum.as_bytes(), &body].concat())
    );
    assert!(disk[SLOT..].starts_with(loader));

    let mut newer = disk.clone();
    newer[16] = 2;
    let machine = Machine::boot(newer.clone(), usize::MAX, &image('b'));
    assert!(
        machine.complaints[0].contains("later release") && machine.rig.state().durable == newer
    );
}

/// Whatever a guest asks, it reads only zeros, writes only the free slot, and has only the image taken.
pub(crate) fn harness(input: &mut Input) {
    let (loader, new) = (&image('a'), image('b'));
    let mut machine = first_boot(loader);
    let before = machine.rig.state().durable.clone();
    let mut sent = new.clone();
    let part = input.pick(&[0..PAGE, new.len() - 354..new.len(), 0..new.len()]);
    input.mangle(&mut sent[part]);
    machine.write(0, &sent);
    for _ in 0..input.below(8) {
        let op = input.pick(&[Op::Read, Op::Write, Op::Zero, Op::Discard]);
        let offset = input.mostly(&[0, SLOT as u64 - 512, SLOT as u64, DISK_LEN - 512]);
        let len = hardtack_types::low32(input.mostly(&[512, 1024, 32768]));
        machine.guest.completions();
        machine.guest.bounce.write(0, &[0xee; 512]);
        machine.guest.send(op, true, offset, len, &[(0, len)]);
        machine.run();
        let (mut read, completions) = ([0; 512], machine.guest.completions());
        machine.guest.bounce.read(0, &mut read);
        assert_eq!(read, [if (op, completions[0]) == (Op::Read, true) { 0 } else { 0xee }; 512]);
        input.reach("read", read[0] == 0);
    }
    let is_taken = machine.flush().unwrap().is_ok();
    input.reach("taken", is_taken);
    input.reach("refused", !is_taken);
    let unchanged = if is_taken { SLOT / 2 } else { 0 }..3 * SLOT;
    assert!(machine.rig.state().after_cut(|_| true)[unchanged.clone()] == before[unchanged]);
    let slot = machine.rig.state().durable[3 * SLOT..][..new.len()].to_vec();
    assert!(!is_taken || slot[0xf0..] == new[0xf0..] && slot[..0x98] == new[..0x98]);
    assert_eq!(machine.reboot(loader).name, if is_taken { 'b' } else { 'a' });
}

#[test]
fn no_guest_reaches_more_than_the_free_slot() {
    check(harness, 150, &["read", "taken", "refused"]);
}

#[test]
fn an_image_is_staged_where_it_can_run_and_that_is_its_first_boot() {
    let (first, second) = (image('a'), image('b'));
    let mut machine = Machine::boot(blank(), usize::MAX, &first);
    let staging = machine.spare(&[SLOT, SLOT, second.len()]);
    let middle = staging.lock().runs[1].as_ptr_range();
    let mut damaged = second.clone();
    damaged[5 * PAGE] ^= 1;
    assert_eq!(machine.send(&damaged), Some(Err(Refusal::Damaged)));
    assert!(staging.lock().outcome.is_none());

    assert_eq!(machine.send(&second), Some(Ok(true)));
    let staged = staging.lock().outcome.take().unwrap().ok().unwrap();
    let bytes = staged.image.bytes();
    assert!(bytes == second && middle.contains(&bytes.as_ptr()) && staged.record.len() == PAGE);
    assert_eq!((bytes.as_ptr().addr() + PAGE) % (64 << 10), 0);
    assert_eq!(machine.reboot(&first).standing(), Standing::OnTrial(2));

    let mut machine = Machine::boot(blank(), usize::MAX, &first);
    let staging = machine.spare(&[second.len()]);
    assert_eq!(machine.send(&second), Some(Ok(true)));
    assert!(matches!(
        staging.lock().outcome,
        Some(Err(hardtack_storage::update::Unstaged::NoRoom))
    ));
    assert_eq!(machine.reboot(&first).standing(), Standing::OnTrial(1));
}
