//! A guest's end of the pipes to a partition, or to a whole disk, of the machine's.

use hardtack_cpu::Platform;
use hardtack_mmu::Dma;
use hardtack_sync::{Receiver, Sender};
use hardtack_vdev::disk::remote::{Answer, Limits, Line, Request, Shape, Span};
use zerocopy::{IntoBytes, TryFromBytes};

use super::Guest;
use crate::Waker;

/// What the host provides for one such disk.
pub struct Lease {
    /// For requests.
    pub sender: Sender,
    /// For answers.
    pub receiver: Receiver,
    /// The bounce buffer.
    pub bounce: Dma,
    /// The task at the other end.
    pub task: Waker,
    /// What the guest sees.
    pub shape: Shape,
    /// What a request may be like.
    pub limits: Limits,
}

impl Lease {
    /// Wakes the task if it waits for the requests that were sent.
    pub(crate) fn flush(&mut self, platform: &impl Platform) {
        if self.sender.must_wake() {
            self.task.wake(platform);
        }
    }
}

impl Line for Lease {
    fn send(&mut self, request: Request, spans: &[Span]) -> bool {
        let fill = |record: &mut [u8]| {
            request.write_to_prefix(record).map_err(drop)?;
            spans.write_to_suffix(record).map_err(drop)
        };
        self.sender.send(size_of_val(spans).saturating_add(size_of::<Request>()), fill) == Ok(true)
    }

    fn receive(&mut self, listens: bool) -> Option<Answer> {
        if !listens && self.receiver.is_empty() {
            return None;
        }
        let answer = Answer::try_read_from_bytes(self.receiver.peek()?).ok();
        self.receiver.pop();
        answer
    }

    fn stash(&mut self, at: usize, from: &[u8]) {
        self.bounce.write(at, from);
    }

    fn fetch(&self, at: usize, into: &mut [u8]) {
        self.bounce.read(at, into);
    }
}

impl Guest {
    /// Between two boots: whether the machine's disks are done with its RAM. If not, their task
    /// wakes the first vCPU with each answer, and every request has one in the end.
    pub(super) fn drain_disks(&self, platform: &impl Platform) -> bool {
        self.pci.disks().all(|function| {
            let mut wired = function.wired.lock();
            let is_drained = wired.drain();
            if !is_drained && !core::mem::replace(&mut wired.complained, true) {
                self.notify(platform, format_args!(": waiting for a disk to finish its requests"));
            }
            is_drained
        })
    }
}
