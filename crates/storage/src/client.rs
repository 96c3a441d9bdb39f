//! Validating a guest's request, and translating it into a drive's command.
//!
//! The guest's device model is trusted no more than the guest. Whatever a request says, its command
//! is within that guest's part of the disk and that guest's RAM.

use hardtack_mmu::{DmaMap, DmaRange};
use hardtack_sync::{Pipe, Receiver, Sender};
use hardtack_types::GuestPhysAddr;
use hardtack_vdev::disk::remote::{ALIGN, Completion, MAX_IN_FLIGHT, Request, Span};
use zerocopy::{FromBytes, FromZeros, IntoBytes, TryFromBytes};

use crate::{Command, Disk, Geometry, Limits, MAX_SPANS, Op};

const REQUEST_BYTES: usize = 128 * 1024;
const COMPLETION_BYTES: usize = 8 * 1024;

/// All the memory that a guest's disk shares with the block service. All zeros is empty.
#[derive(FromZeros)]
pub struct Pipes {
    /// Requests, from the guest's device to the block service.
    pub requests: Pipe<REQUEST_BYTES>,
    /// Their completions, the other way.
    pub answers: Pipe<COMPLETION_BYTES>,
}

// Each pipe has room for all that can be in flight, and for what a wrap wastes. So neither end
// waits.
const _: () = {
    let (records, request) =
        (MAX_IN_FLIGHT as usize + 1, size_of::<(Request, [Span; MAX_SPANS])>());
    assert!(records * Sender::cost(request) <= REQUEST_BYTES);
    assert!(records * Sender::cost(size_of::<Completion>()) <= COMPLETION_BYTES);
};

/// A guest's part of a disk.
#[derive(Clone, Copy)]
pub struct Grant {
    /// The disk.
    pub disk: Disk,
    /// The offset in bytes at which the part starts.
    pub start: u64,
    /// The geometry that the guest sees.
    pub shape: Geometry,
}

/// The block service's end of one guest's disk.
pub struct Client {
    /// The guest's number.
    pub guest: usize,
    /// The part of the disk that the guest may access.
    pub grant: Grant,
    /// The guest's RAM, for DMA. It is not mapped in the block service.
    pub ram: DmaMap,
    /// The guest's bounce buffer, which is not mapped there either.
    pub bounce: DmaRange,
    /// The limits that the guest's device was given.
    pub limits: Limits,
    /// The pipe of requests.
    pub requests: Receiver,
    /// The pipe of completions.
    pub answers: Sender,
}

impl Client {
    /// Takes the next request. Returns its tag, and whether it is valid and has been translated
    /// into `command`. `dma_limit` is where the RAM that the drive can reach ends.
    pub(crate) fn take(
        &mut self,
        command: &mut Command,
        zeros: DmaRange,
        dma_limit: u64,
    ) -> Option<(u16, bool)> {
        let Self { grant, ram, bounce, limits, .. } = self;
        let record = Request::try_read_from_prefix(self.requests.peek()?).ok();
        let mut translate = |Request { op, bounces, len, offset, .. }, spans: &[u8]| {
            let (len, offset) = (len.get(), offset.get());
            grant.shape.allows(op, offset, len.into()).then_some(())?;
            command.set_range(op, grant.disk, grant.start.checked_add(offset)?, len);
            let spans = match op {
                Op::Flush | Op::Discard => return Some(()),
                _ if len > limits.bytes => return None,
                Op::Zero if zeros.end() > dma_limit => return None,
                Op::Zero => return command.ranges.push(zeros.part(0, len)?).ok(),
                Op::Read | Op::Write => <[Span]>::ref_from_bytes(spans).ok()?,
            };
            (spans.len() <= if bounces { 1 } else { limits.spans }).then_some(())?;
            let (mut left, mut last) = (len, None);
            // Each span is copied before it is checked, as the sender can still write to it.
            for &Span { at, len } in spans {
                let range = match bounces {
                    true => bounce.part(at.get(), len.get()),
                    false => ram.locate(GuestPhysAddr(at.get()), len.get()),
                }?;
                let (start, end) = (range.start().get(), range.end());
                let fits =
                    limits.joins(last, start) && end.is_multiple_of(ALIGN) && end <= dma_limit;
                (left, last) = (left.checked_sub(len.get()).filter(|_| fits)?, Some(end));
                command.ranges.push(range).ok()?;
            }
            (left == 0).then_some(())
        };
        let taken = record.map_or((u16::MAX, false), |(request, spans)| {
            (request.tag.get(), translate(request, spans).is_some())
        });
        self.requests.pop();
        Some(taken)
    }

    /// Sends a completion. A client with more than [`MAX_IN_FLIGHT`] requests in flight loses
    /// completions, and blocks nobody.
    pub(crate) fn complete(&mut self, tag: u16, succeeded: bool) {
        let completion = Completion { tag: tag.into(), succeeded };
        let _lost =
            self.answers.send(size_of::<Completion>(), |to| completion.write_to(to).map_err(drop));
    }
}
