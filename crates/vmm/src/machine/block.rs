//! A guest's disk on one of the machine's drives: virtio-blk over a channel to the block service.

use hardtack_mmu::Dma;
use hardtack_sync::{Receiver, Sender};
#[cfg(any(test, feature = "handover"))]
use hardtack_types::snapshot::{Archive, Snapshot};
use hardtack_types::{Instant, low16};
use hardtack_vdev::disk::Counts;
use hardtack_vdev::disk::remote::{BlockBackend, Completion, Geometry, Limits, Request, Span};
use hardtack_vdev::virtio::{Device, MAX_MULTIQUEUE, RemoteBlk, VirtioPci};
use zerocopy::{IntoBytes, TryFromBytes};

use super::device::{DeviceIo, PollReason, Status};
use super::pending::members;
use super::virtio::{VirtioBackend, owner, prepare_poll, serve};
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

    fn update(&mut self, pci: &mut VirtioPci<Disk>, io: &dyn DeviceIo) -> Status {
        let disk = pci.device_mut();
        disk.backend_mut().notify(io);
        count_requests(disk.take_counts(), io);
        let mut deadline = Instant::NEVER;
        for queue in 0..disk.queue_count() {
            if pci.is_server_of(queue)
                && let Some(polling) = pci.device_mut().polling_of(queue)
            {
                deadline = deadline.min(polling.deadline());
            }
        }
        Status { deadline, is_polling: deadline != Instant::NEVER, ..Status::IDLE }
    }

    fn poll(&mut self, pci: &mut VirtioPci<Disk>, reason: PollReason, _: &dyn DeviceIo) {
        for queue in 0..pci.device_mut().queue_count() {
            let listener = pci.device_mut().backend_mut().receiver.listener(queue.into());
            let is_own = match reason {
                PollReason::Backend => pci.acts_for(listener),
                _ => pci.is_server_of(queue),
            };
            if let Some(polling) = pci.device_mut().polling_of(queue).filter(|_| is_own) {
                prepare_poll(polling, reason);
                pci.wake(queue);
            }
        }
        wake_stalled(pci);
    }

    /// Adaptive polling sizes its window by how long a pass takes.
    fn serve(&mut self, pci: &mut VirtioPci<Disk>, queue: u16, io: &dyn DeviceIo) {
        let (start, owner) = (io.now(), owner(pci, queue, io));
        pci.device_mut().backend_mut().receiver.set_listener(queue.into(), owner);
        serve(pci, io);
        if let Some(polling) = pci.device_mut().polling_of(queue) {
            polling.end_pass(start, io.now());
        }
        wake_stalled(pci);
    }

    /// The drive does DMA straight to the guest's RAM. Every request completes in the end, and
    /// wakes the BSP, whichever queue it was on.
    fn quiesce(&mut self, pci: &mut VirtioPci<Disk>) -> Result<(), &'static str> {
        pci.reset();
        let disk = pci.device_mut();
        (0..MAX_MULTIQUEUE)
            .for_each(|lane| disk.backend_mut().receiver.set_listener(lane.into(), 0));
        disk.has_let_go().then_some(()).ok_or("a disk to finish its requests")
    }

    #[cfg(any(test, feature = "handover"))]
    fn is_draining(disk: &mut Disk) -> bool {
        !disk.is_idle()
    }

    #[cfg(any(test, feature = "handover"))]
    fn visit(&mut self, disk: &mut Disk, archive: &mut Archive) {
        disk.visit(archive);
    }
}

fn wake_stalled(pci: &mut VirtioPci<Disk>) {
    let stalled = pci.device_mut().take_stalled();
    members(stalled.into()).for_each(|queue| pci.wake(low16(queue as u64)));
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

    fn listen_for(&mut self, queues: u8) {
        self.receiver.listen_on(queues);
    }

    fn stash(&mut self, at: usize, from: &[u8]) {
        self.bounce.write(at, from);
    }

    fn fetch(&self, at: usize, into: &mut [u8]) {
        self.bounce.read(at, into);
    }
}
