//! Stands in for the block service.

use hardtack_mmu::{Arena, Dma};
use hardtack_sync::{Pipe, Receiver, Sender};
use hardtack_vdev::disk::remote::{Completion, Geometry, Limits, Op, Request, TAG_QUEUE_SHIFT};
use zerocopy::{IntoBytes, TryFromBytes};

use super::rig::{IO_CPU, Rig, waker};
use crate::{BlockChannel, Parts, Signal};

pub struct BlockServiceEnd {
    requests: Receiver,
    completions: Sender,
}

impl BlockServiceEnd {
    /// Serves the guest's first disk.
    pub fn connect(parts: &mut Parts, arena: &mut Arena) -> Self {
        let [(sender, requests), (completions, receiver)] =
            [(); 2].map(|()| arena.zeroed::<Pipe<8192>>().unwrap().split());
        parts.leases[0] = Some(BlockChannel {
            sender,
            receiver,
            bounce: Dma::new(arena, 8192).unwrap(),
            task: waker(IO_CPU),
            shape: Geometry { size: 1 << 20, sector: 512, read_only: false, discards: false },
            limits: Limits { bytes: 4096, spans: 8, is_paged: false },
        });
        Self { requests, completions }
    }

    /// Completes the oldest request, and returns what it was.
    pub fn complete(&mut self, rig: &mut Rig, succeeded: bool) -> Op {
        let (op, _) = self.answer(rig, succeeded);
        rig.settle();
        op
    }

    /// Likewise, but runs no vCPU. Also returns the mask of those that it signalled.
    pub fn answer(&mut self, rig: &mut Rig, succeeded: bool) -> (Op, u64) {
        let (request, _) = Request::try_read_from_prefix(self.requests.peek().unwrap()).unwrap();
        self.requests.pop();
        let completion = Completion { tag: request.tag, succeeded };
        let fill = |to: &mut [u8]| completion.write_to(to).map_err(drop);
        assert_eq!(self.completions.send(size_of::<Completion>(), fill), Ok(true));
        let vcpus = self.completions.notify(1 << (request.tag.get() >> TAG_QUEUE_SHIFT));
        (request.op, rig.signal(Signal::Storage, vcpus))
    }
}
