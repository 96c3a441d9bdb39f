//! Placements and refusals on machines that people have.

use hardtack_manifest::Cores::{self, Own, Shared};
use hardtack_placement::{CoreKind, HostCpu, MAX_CPUS, Request, place};

/// Sibling threads have adjacent numbers, and each cache domain is a node.
fn host(cores: u32, threads: u32, cores_per_cache: u32) -> Vec<HostCpu> {
    let cpu = |core| {
        let cache = core / cores_per_cache;
        HostCpu { core, cache, node: cache, ..HostCpu::default() }
    };
    (0..cores * threads).map(|number| cpu(number / threads)).collect()
}

fn guest(name: &'static str, vcpus: u8) -> Request<'static> {
    Request { name, vcpus, pin: &[] }
}

fn pinned(name: &'static str, pin: &'static [u16]) -> Request<'static> {
    Request { name, vcpus: pin.len().try_into().unwrap(), pin }
}

/// Each guest's CPUs, and host I/O's.
fn placed(cpus: &[HostCpu], sharing: Cores, sizes: &[u8]) -> (Vec<Vec<u16>>, u16) {
    let guests: Vec<_> = sizes.iter().map(|&vcpus| guest("guest", vcpus)).collect();
    let placement = place(cpus, sharing, &guests).unwrap();
    (placement.guests.iter().map(|placed| placed.cpus.to_vec()).collect(), placement.io)
}

#[test]
fn host_io_joins_a_guest_where_no_core_is_spare() {
    assert_eq!(placed(&host(1, 1, 8), Own, &[1]), (vec![vec![0]], 0));
    assert_eq!(placed(&host(2, 1, 8), Own, &[1, 1]), (vec![vec![1], vec![0]], 0));
    assert_eq!(placed(&host(2, 2, 8), Own, &[3]), (vec![vec![2, 3, 0]], 0));
}

#[test]
fn large_guests_fill_both_threads_until_the_rest_fit() {
    let expected = vec![vec![8, 10], vec![2, 3, 4, 5, 6, 7]];
    assert_eq!(placed(&host(6, 2, 8), Own, &[2, 6]), (expected, 0));
}

#[test]
fn guests_spread_over_nodes_and_straddle_none() {
    let guests = [guest("a", 2), guest("b", 4), guest("c", 3)];
    let placement = place(&host(12, 1, 4), Own, &guests).unwrap();
    let found: Vec<_> =
        placement.guests.iter().map(|placed| (placed.node, &placed.cpus[..])).collect();
    assert_eq!(found, [(0, &[1, 2][..]), (1, &[4, 5, 6, 7]), (2, &[8, 9, 10])]);
}

#[test]
fn a_hybrid_part_gives_each_guest_one_kind() {
    let mut cpus = host(6, 2, 8);
    cpus.extend((6..14).map(|core| HostCpu {
        core,
        kind: CoreKind::Efficiency,
        ..HostCpu::default()
    }));
    let expected = vec![vec![2, 4, 6, 8], vec![12, 13, 14, 15], vec![10]];
    assert_eq!(placed(&cpus, Own, &[4, 4, 1]), (expected, 0));
}

#[test]
fn sixteen_guests_share_two_cpus() {
    let (guests, io) = placed(&host(2, 1, 8), Shared, &[1; 16]);
    assert_eq!((guests.concat(), io), ([1, 0].repeat(8), 0));
}

#[test]
fn a_guest_wider_than_the_shared_cores_gets_some_to_itself() {
    let expected = vec![vec![2, 3, 4, 0], vec![4], vec![0]];
    assert_eq!(placed(&host(3, 2, 8), Shared, &[4, 1, 1]), (expected, 0));
}

#[test]
fn the_largest_appliance_is_placed_on_half_a_boot_stack() {
    let largest = || {
        let cpus = host(512, 2, 8);
        assert_eq!(cpus.len(), MAX_CPUS);
        assert_eq!(placed(&cpus, Shared, &[64; 64]).0.concat().len(), 64 * 64);
        assert_eq!(placed(&cpus, Own, &[15; 64]).0.concat().len(), 15 * 64);
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(largest).unwrap().join().unwrap();
}

#[test]
fn a_refusal_says_what_was_asked_what_there_is_and_what_to_do() {
    let error = |sharing, guests: &[Request]| {
        place(&host(2, 2, 8), sharing, guests).unwrap_err().to_string()
    };
    assert_eq!(
        error(Own, &[guest("a", 1), guest("b", 1), guest("c", 2)]),
        "too few CPUs: 4 vCPUs in 3 guests would take 3 whole cores; this machine has 4 CPUs in \
         2 cores; add CPUs, lower `cpus`, or set `cores = \"shared\"`"
    );
    for (sharing, guests, words) in [
        (Own, &[pinned("a", &[0]), guest("b", 3)][..], "2 whole cores beside the 1 pinned"),
        (Shared, &[guest("a", 1), guest("b", 4)], "b asks for 4 vCPUs"),
        (Own, &[pinned("a", &[4])], "a asks for CPU 4;"),
        (Shared, &[pinned("a", &[1, 1])], "a asks for CPU 1 twice"),
        (Own, &[pinned("a", &[1]), pinned("b", &[1])], "a and b both ask for CPU 1"),
        (Shared, &[pinned("a", &[2]), pinned("b", &[3])], "CPU 2 and b for CPU 3, threads of one"),
        (Own, &[pinned("a", &[0, 1, 2, 3])], "leaves host I/O none"),
        (Own, &[guest("a", 0)], "a asks for 0 vCPUs"),
        (Shared, &[guest("a", 65)], "a asks for 65 vCPUs"),
        (Own, &[Request { vcpus: 2, ..pinned("a", &[0]) }], "2 vCPUs with 1 pin;"),
        (Shared, &[guest("a", 1); 65], "asked for 65 guests"),
    ] {
        let line = error(sharing, guests);
        assert!(line.contains(words) && line.contains("has 4 CPUs in 2 cores; "), "{line}");
    }
    for cpus in [0, 1025] {
        let line = place(&host(cpus, 1, 8), Shared, &[]).unwrap_err().to_string();
        assert!(line.contains(&format!("has {cpus} CPUs")), "{line}");
    }
}
