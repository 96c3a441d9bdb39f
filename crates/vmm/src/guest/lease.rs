//! A guest's end of the pipes to a partition, or to a whole disk, of the machine's.

use hardtack_cpu::Platform;
use hardtack_sync::{Receiver, Sender};
use hardtack_vdev::disk::remote::{PIECE, Request, Shape};
use hardtack_vdev::virtio::{Fault, Features, Wire};

use crate::Waker;

/// What the host provides for one such disk.
pub struct Lease {
    /// For requests.
    pub sender: Sender,
    /// For answers.
    pub receiver: Receiver,
    /// The task at the other end.
    pub task: Waker,
    /// What the guest sees.
    pub shape: Shape,
}

impl Lease {
    /// Wakes the task if it waits for the requests that were sent, or for the room that was made.
    pub(crate) fn flush(&mut self, platform: &impl Platform) {
        if self.sender.must_wake() | self.receiver.must_wake() {
            self.task.wake(platform);
        }
    }
}

impl Wire for Lease {
    const RECORD: usize = size_of::<Request>() + PIECE;

    fn send(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), Fault>,
    ) -> Result<bool, Fault> {
        self.sender.send(len, fill)
    }

    fn peek(&mut self) -> Option<&[u8]> {
        self.receiver.peek().map(|record| &*record)
    }

    fn pop(&mut self) {
        self.receiver.pop();
    }

    fn expect(&mut self, _: Features) {}
}
