//! What holds for every placement, over made-up hosts.

use std::collections::{BTreeMap, BTreeSet};

use hardtack_manifest::Cores;
use hardtack_placement::{CoreKind, HostCpu, Placement, Request, place};
use proptest::collection::vec;
use proptest::prelude::*;

/// Up to `cores` cores of one or two threads, in any order of CPU numbers.
fn hosts(cores: usize) -> impl Strategy<Value = Vec<HostCpu>> {
    let core = (prop::bool::weighted(0.7), 0..4u32, prop::bool::weighted(0.3));
    let cpus = vec(core, 1..=cores).prop_map(|cores| {
        let threads = (0..).zip(cores).flat_map(|(core, (threaded, cache, slow))| {
            let kind = if slow { CoreKind::Efficiency } else { CoreKind::Performance };
            let cpu = HostCpu { core, cache, node: cache / 2, kind, ..HostCpu::default() };
            vec![cpu; 1 + usize::from(threaded)]
        });
        threads.collect::<Vec<_>>()
    });
    cpus.prop_shuffle()
}

fn sharing() -> impl Strategy<Value = Cores> {
    prop_oneof![Just(Cores::Own), Just(Cores::Shared)]
}

fn unpinned(sizes: &[u8]) -> Vec<Request<'static>> {
    sizes.iter().map(|&vcpus| Request { name: "guest", vcpus, pin: &[] }).collect()
}

fn lists(placement: &Placement) -> Vec<Vec<u16>> {
    placement.guests.iter().map(|placed| placed.cpus.to_vec()).collect()
}

fn at(cpus: &[HostCpu], cpu: u16) -> HostCpu {
    cpus[usize::from(cpu)]
}

fn numbers(cpus: &[HostCpu]) -> std::ops::Range<u16> {
    0..u16::try_from(cpus.len()).unwrap()
}

/// The vCPUs on each core.
fn loads(cpus: &[HostCpu], guests: &[Vec<u16>]) -> BTreeMap<u32, usize> {
    let load = |core| guests.iter().flatten().filter(|&&cpu| at(cpus, cpu).core == core).count();
    cpus.iter().map(|cpu| (cpu.core, load(cpu.core))).collect()
}

/// The rules, stated without regard to how `place` keeps them.
fn is_safe(cpus: &[HostCpu], sharing: Cores, guests: &[Vec<u16>], io: u16) -> bool {
    let vcpus: Vec<(usize, u16)> = (guests.iter().enumerate())
        .flat_map(|(guest, list)| list.iter().map(move |&cpu| (guest, cpu)))
        .collect();
    let one_core = |a, b| at(cpus, a).core == at(cpus, b).core;
    vcpus.iter().all(|&(_, cpu)| usize::from(cpu) < cpus.len())
        && vcpus.iter().enumerate().all(|(index, &(guest, cpu))| {
            let fits_with = |&(other, theirs): &(usize, u16)| match (other == guest, sharing) {
                (true, _) => cpu != theirs,
                (false, Cores::Own) => !one_core(cpu, theirs),
                (false, Cores::Shared) => cpu == theirs || !one_core(cpu, theirs),
            };
            (cpu == io || !one_core(cpu, io)) && vcpus[..index].iter().all(fits_with)
        })
}

/// Whether any way to place the guests of `sizes` beside `placed` is safe, by trying them all.
fn can_be_done(cpus: &[HostCpu], sharing: Cores, placed: &[Vec<u16>], sizes: &[u8]) -> bool {
    numbers(cpus).any(|io| is_safe(cpus, sharing, placed, io))
        && sizes.split_first().is_none_or(|(&size, later)| {
            (0..1u32 << cpus.len()).filter(|set| set.count_ones() == size.into()).any(|set| {
                let list = numbers(cpus).filter(|cpu| set >> cpu & 1 != 0).collect();
                can_be_done(cpus, sharing, &[placed, &[list]].concat(), later)
            })
        })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn every_placement_is_complete_and_safe(
        cpus in hosts(40), sharing in sharing(), sizes in vec(1..12u8, 0..8),
    ) {
        if let Ok(placement) = place(&cpus, sharing, &unpinned(&sizes)) {
            prop_assert!(is_safe(&cpus, sharing, &lists(&placement), placement.io));
            prop_assert_eq!(placement.guests.len(), sizes.len());
            for (placed, &size) in placement.guests.iter().zip(&sizes) {
                prop_assert_eq!(placed.cpus.len(), usize::from(size));
                let on = |node| placed.cpus.iter().filter(|&&n| at(&cpus, n).node == node).count();
                prop_assert!(on(placed.node) >= on(0).max(on(1)));
            }
        }
    }

    #[test]
    fn pins_are_honoured_and_only_the_impossible_is_refused(
        cpus in hosts(5),
        sharing in sharing(),
        pins in prop_oneof![Just(vec![]), vec(vec(0..7u16, 1..3), 1..3)],
        sizes in vec(1..7u8, 0..4),
    ) {
        let mut guests = unpinned(&sizes);
        guests.extend(pins.iter().map(|pin| {
            Request { name: "pinned", vcpus: pin.len().try_into().unwrap(), pin }
        }));
        match place(&cpus, sharing, &guests) {
            Ok(placement) => {
                let lists = lists(&placement);
                prop_assert!(is_safe(&cpus, sharing, &lists, placement.io));
                prop_assert_eq!(&lists[sizes.len()..], &pins[..]);
                for (list, guest) in lists.iter().zip(&guests) {
                    prop_assert_eq!(list.len(), usize::from(guest.vcpus));
                }
            }
            Err(error) => {
                let line = error.to_string();
                prop_assert!(!can_be_done(&cpus, sharing, &pins, &sizes), "{}", line);
                prop_assert!(line.contains(" CPUs") && !line.contains('\n'), "{}", line);
            }
        }
    }

    #[test]
    fn with_enough_cores_each_vcpu_has_one_and_the_boot_core_goes_last(
        cpus in hosts(40), sharing in sharing(), sizes in vec(1..8u8, 0..5),
    ) {
        let cores = loads(&cpus, &[]).len();
        let vcpus: usize = sizes.iter().copied().map(usize::from).sum();
        if vcpus <= cores {
            let placement = place(&cpus, sharing, &unpinned(&sizes)).unwrap();
            let loads = loads(&cpus, &lists(&placement));
            prop_assert!(loads.values().all(|&load| load <= 1));
            prop_assert_eq!(loads[&cpus[0].core], usize::from(vcpus == cores));
            prop_assert_eq!(placement.io, 0);
        }
    }

    #[test]
    fn host_io_has_a_spare_core_if_there_is_one(
        cpus in hosts(12), sharing in sharing(), sizes in vec(1..8u8, 0..5),
    ) {
        if let Ok(placement) = place(&cpus, sharing, &unpinned(&sizes)) {
            let loads = loads(&cpus, &lists(&placement));
            let spare = loads.values().any(|&load| load == 0);
            prop_assert_eq!(loads[&at(&cpus, placement.io).core] == 0, spare);
        }
    }

    #[test]
    fn a_guest_keeps_to_one_cache_and_the_fastest_kind_that_holds_it(
        cpus in hosts(40), size in 1..6u8,
    ) {
        let mut domains = BTreeMap::<_, BTreeSet<u32>>::new();
        for cpu in cpus.iter().filter(|cpu| cpu.core != cpus[0].core) {
            domains.entry((cpu.kind, cpu.cache)).or_default().insert(cpu.core);
        }
        let fastest = domains.iter().find(|(_, cores)| cores.len() >= size.into());
        if let Some((&(kind, _), _)) = fastest {
            let placed = &place(&cpus, Cores::Own, &unpinned(&[size])).unwrap().guests[0];
            let cache = at(&cpus, placed.cpus[0]).cache;
            for &cpu in &placed.cpus {
                prop_assert_eq!((at(&cpus, cpu).kind, at(&cpus, cpu).cache), (kind, cache));
            }
        }
    }

    #[test]
    fn time_slices_are_spread_evenly_and_the_boot_cpu_has_fewest(
        cpus in hosts(8), sizes in vec(1..5u8, 17..40),
    ) {
        if sizes.iter().all(|&size| usize::from(size) <= loads(&cpus, &[]).len()) {
            let placement = place(&cpus, Cores::Shared, &unpinned(&sizes)).unwrap();
            let loads = loads(&cpus, &lists(&placement));
            let boot = loads[&cpus[0].core];
            prop_assert!(loads.values().all(|load| (boot..=boot + 1).contains(load)));
            prop_assert_eq!(placement.io, 0);
        }
    }
}
