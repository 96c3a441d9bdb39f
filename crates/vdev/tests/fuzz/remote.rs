//! A mock block service, which checks each request and completes them in any order.

use hardtack_harness::Input;
use hardtack_types::{Instant, to_usize};
use hardtack_vdev::disk::remote::*;
use hardtack_vdev::virtio::{Device, RemoteBlk, VirtioPci};

use super::virtio::drive;

struct MockBackend {
    geometry: Geometry,
    limits: Limits,
    in_flight: Vec<Request>,
    completions: Vec<Completion>,
}

impl BlockBackend for MockBackend {
    fn send(&mut self, request: Request, spans: &[Span]) -> bool {
        let Request { op, bounces, offset, len, .. } = request;
        assert!(self.geometry.allows(op, offset.get(), len.get().into()), "{request:?}");
        let carried: u64 = spans.iter().map(|span| u64::from(span.len.get())).sum();
        assert_eq!(carried, if matches!(op, Op::Read | Op::Write) { len.get().into() } else { 0 });
        assert!(op == Op::Discard || len.get() <= self.limits.bytes);
        assert!(spans.len() <= if bounces { 1 } else { self.limits.spans });
        assert!(!bounces || to_usize(spans[0].at.get() + carried) <= BOUNCE_SLOTS * IO_CHUNK);
        self.in_flight.push(request);
        assert!(self.in_flight.len() + self.completions.len() <= usize::from(MAX_IN_FLIGHT));
        true
    }

    fn receive(&mut self, _listens: bool) -> Option<Completion> {
        self.completions.pop()
    }

    fn stash(&mut self, at: usize, from: &[u8]) {
        assert!(at + from.len() <= BOUNCE_SLOTS * IO_CHUNK);
    }

    fn fetch(&self, at: usize, into: &mut [u8]) {
        assert!(at + into.len() <= BOUNCE_SLOTS * IO_CHUNK);
        into.fill(4);
    }
}

pub fn harness(input: &mut Input) {
    let (sector, read_only) = (input.pick(&[512, 4096]), input.once_in(4));
    let geometry = Geometry { size: 1 << 20, sector, read_only, discards: input.flag() };
    let (bytes, spans) = (input.pick(&[128 * 1024, 4096]), input.pick(&[MAX_SPANS, 1, 0]));
    let limits = Limits { bytes, spans, is_paged: input.flag() };
    let backend = MockBackend { geometry, limits, in_flight: Vec::new(), completions: Vec::new() };
    let disk = RemoteBlk::new(backend, geometry, limits, b"data").for_vcpus(input.pick(&[1, 3]));
    drive(input, disk, complete);
}

fn complete(input: &mut Input, pci: &mut VirtioPci<RemoteBlk<MockBackend>>) {
    let backend = pci.device_mut().backend_mut();
    for _ in 0..backend.in_flight.len().min(input.pick(&[1, 3, 64])) {
        let Request { tag, bounces, .. } =
            backend.in_flight.swap_remove(input.below(backend.in_flight.len()));
        backend.completions.push(Completion { tag, succeeded: !input.once_in(8) });
        input.reach("a bounced request", bounces);
        input.reach("a request of a second queue", tag.get() >> TAG_QUEUE_SHIFT != 0);
    }
    let queue = input.below(pci.device_mut().queue_count());
    let polling = pci.device_mut().polling_of(queue).unwrap();
    let start = Instant::from_nanos(input.number());
    polling.end_pass(start, Instant::from_nanos(start.as_nanos().saturating_add(input.number())));
    polling.poll(input.flag());
    pci.wake(queue);
}
