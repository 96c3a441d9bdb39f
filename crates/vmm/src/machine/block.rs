//! A guest's disk on one of the machine's drives: virtio-blk over a channel to the block service.

use hardtack_mmu::Dma;
use hardtack_sync::{Receiver, Sender};
use hardtack_types::Instant;
use hardtack_vdev::disk::Counts;
use hardtack_vdev::disk::remote::{BlockBackend, Completion, Geometry, Limits, Request, Span};
use hardtack_vdev::virtio::{Device, RemoteBlk, VirtioPci};
use zerocopy::{IntoBytes, TryFromBytes};

use super::device::{DeviceIo, PollReason, Status};
use super::virtio::{VirtioBackend, serve};
use crate::scheduler::Waker;

/// The guest's end of the channel to the block service, for one disk.
pub struct BlockChannel {
    /// Sends requests.
    pub sender: Sender,
    /// Receives completions.
    pub receiver: Receiver,
    /// The bounce buffer.
    pub bounce: Dma,
    /// The block service, at the other end.
    pub task: Waker,
    /// The disk's size and sector size, as the guest sees them.
    pub shape: Geometry,
    /// The limits of one request.
    pub limits: Limits,
}

impl BlockChannel {
    /// Wakes the block service, if it sleeps and has been sent a request.
    pub(super) fn notify(&mut self, io: &dyn DeviceIo) {
        if self.sender.must_wake() {
            io.wake(&self.task);
        }
    }
}

type Disk = RemoteBlk<BlockChannel>;

pub(crate) struct HostDrive;

impl VirtioBackend for HostDrive {
    type Device = Disk;

    fn update(&mut self, disk: &mut Disk, io: &dyn DeviceIo) -> Status {
        disk.backend_mut().notify(io);
        count_requests(disk.take_counts(), io);
        let deadline = disk.polling_mut().deadline();
        Status { deadline, is_polling: deadline != Instant::NEVER, ..Status::IDLE }
    }

    fn poll(&mut self, pci: &mut VirtioPci<Disk>, reason: PollReason, _: &dyn DeviceIo) {
        pci.device_mut().polling_mut().poll(reason == PollReason::Idle);
        pci.wake(0);
    }

    /// Adaptive polling sizes its window by how long a pass takes.
    fn serve(&mut self, pci: &mut VirtioPci<Disk>, io: &dyn DeviceIo) {
        let start = io.now();
        serve(pci, io);
        pci.device_mut().polling_mut().end_pass(start, io.now());
    }

    /// The drive does DMA straight to the guest's RAM. Every request completes in the end.
    fn quiesce(&mut self, pci: &mut VirtioPci<Disk>) -> Result<(), &'static str> {
        pci.reset();
        pci.device_mut().has_let_go().then_some(()).ok_or("a disk to finish its requests")
    }
}

/// Adds to the guest's statistics. Most accesses add nothing, and skip the atomic operations.
pub(super) fn count_requests(counts: Counts, io: &dyn DeviceIo) {
    if counts != Counts::default() {
        let stats = &io.stats().disks;
        stats.requests.add(counts.requests);
        stats.bytes.add(counts.bytes);
        stats.errors.add(counts.errors);
    }
}

impl BlockBackend for BlockChannel {
    fn send(&mut self, request: Request, spans: &[Span]) -> bool {
        let fill = |record: &mut [u8]| {
            request.write_to_prefix(record).map_err(drop)?;
            spans.write_to_suffix(record).map_err(drop)
        };
        self.sender.send(size_of_val(spans).saturating_add(size_of::<Request>()), fill) == Ok(true)
    }

    fn receive(&mut self, listens: bool) -> Option<Completion> {
        if !listens && self.receiver.is_empty() {
            return None;
        }
        let completion = Completion::try_read_from_bytes(self.receiver.peek()?).ok();
        self.receiver.pop();
        completion
    }

    fn stash(&mut self, at: usize, from: &[u8]) {
        self.bounce.write(at, from);
    }

    fn fetch(&self, at: usize, into: &mut [u8]) {
        self.bounce.read(at, into);
    }
}
