//! The task behind a disk of the machine's, which judges each request and answers in any order.

use hardtack_harness::Input;
use hardtack_types::{Instant, to_usize};
use hardtack_vdev::disk::remote::*;
use hardtack_vdev::virtio::{RemoteBlk, VirtioPci};

use super::virtio::drive;

struct Task {
    shape: Shape,
    limits: Limits,
    asked: Vec<Request>,
    answers: Vec<Answer>,
}

impl Line for Task {
    fn send(&mut self, request: Request, spans: &[Span]) -> bool {
        let Request { op, bounces, offset, len, .. } = request;
        assert!(self.shape.allows(op, offset.get(), len.get().into()), "{request:?}");
        let carried: u64 = spans.iter().map(|span| u64::from(span.len.get())).sum();
        assert_eq!(carried, if matches!(op, Op::Read | Op::Write) { len.get().into() } else { 0 });
        assert!(op == Op::Discard || len.get() <= self.limits.bytes);
        assert!(spans.len() <= if bounces { 1 } else { self.limits.spans });
        assert!(!bounces || to_usize(spans[0].at.get() + carried) <= BOUNCES * PIECE);
        self.asked.push(request);
        assert!(self.asked.len() + self.answers.len() <= usize::from(OWED));
        true
    }

    fn receive(&mut self, _listens: bool) -> Option<Answer> {
        self.answers.pop()
    }

    fn stash(&mut self, at: usize, from: &[u8]) {
        assert!(at + from.len() <= BOUNCES * PIECE);
    }

    fn fetch(&self, at: usize, into: &mut [u8]) {
        assert!(at + into.len() <= BOUNCES * PIECE);
        into.fill(4);
    }
}

pub fn harness(input: &mut Input) {
    let (sector, read_only) = (input.pick(&[512, 4096]), input.once_in(4));
    let shape = Shape { size: 1 << 20, sector, read_only, discards: input.flag() };
    let (bytes, spans) = (input.pick(&[128 * 1024, 4096]), input.pick(&[SPANS, 1, 0]));
    let limits = Limits { bytes, spans, is_paged: input.flag() };
    let task = Task { shape, limits, asked: Vec::new(), answers: Vec::new() };
    drive(input, RemoteBlk::new(task, shape, limits, b"data"), answer);
}

fn answer(input: &mut Input, pci: &mut VirtioPci<RemoteBlk<Task>>) {
    let task = pci.device_mut().line_mut();
    for _ in 0..task.asked.len().min(input.pick(&[1, 3, 64])) {
        let Request { tag, bounces, .. } = task.asked.swap_remove(input.below(task.asked.len()));
        task.answers.push(Answer { tag, succeeded: !input.once_in(8) });
        input.reach("a bounced request", bounces);
    }
    let pace = pci.device_mut().pace_mut();
    let start = Instant::from_nanos(input.number());
    pace.end_pass(start, Instant::from_nanos(start.as_nanos().saturating_add(input.number())));
    pace.poll(input.flag());
    pci.wake(0);
}
