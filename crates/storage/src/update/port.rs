//! One guest's disk for updates. Its writes go to the free slot, and its reads to zeros, since the slot
//! may hold what an earlier image gave to other guests.

use hardtack_manifest::slots::MARGIN;
use hardtack_sync::{Receiver, Sender};
use hardtack_types::GIB;
use hardtack_vdev::disk::remote::{Completion, MAX_IN_FLIGHT, Request, Span, TAG_QUEUE_SHIFT};
use zerocopy::{IntoBytes, TryFromBytes};

use super::admission::Refusal;
use super::record::ZEROS;
use crate::{MAX_SPANS, Op};

/// The disk's size. Any image fits, so that one which is too large for a slot is told so by its flush.
pub const DISK_LEN: u64 = 4 * GIB + MARGIN;

/// The way to a [`Client`](crate::Client) that has the whole partition.
pub struct Link {
    /// The other end of the client's `requests`.
    pub requests: Sender,
    /// The other end of its `answers`.
    pub answers: Receiver,
}

impl Link {
    pub(super) fn send(&mut self, request: Request, spans: &[u8]) -> bool {
        let fill = |record: &mut [u8]| {
            request.write_to_prefix(record).map_err(drop)?;
            spans.write_to_suffix(record).map_err(drop)
        };
        self.requests.send(spans.len().saturating_add(size_of::<Request>()), fill) == Ok(true)
    }

    pub(super) fn receive(&mut self) -> Option<Completion> {
        let completion = Completion::try_read_from_bytes(self.answers.peek()?).ok();
        self.answers.pop();
        completion
    }
}

/// Where writes go: the start of a slot in the partition, and its length.
pub(super) type Destination = Result<(u64, u64), Refusal>;

/// The block service's end of that disk.
pub struct Port {
    /// The guest's index.
    pub guest: usize,
    requests: Receiver,
    answers: Sender,
    link: Link,
    pub(super) in_flight: u8,
    /// Where the writes since the last flush end, and why any of them was dropped.
    pub(super) written: Result<u64, Refusal>,
    /// The tag of a flush that awaits its verdict.
    pub(super) flush: Option<u16>,
    /// The last verdict, which a flush after no write repeats.
    was_taken: bool,
    /// The mask of the queues that have had completions.
    answered: u8,
}

impl Port {
    /// `requests` and `answers` are the guest's pipes. The client of `link` has the guest's RAM.
    pub fn new(guest: usize, requests: Receiver, answers: Sender, link: Link) -> Self {
        let (written, flush) = (Ok(0), None);
        Self {
            guest,
            requests,
            answers,
            link,
            in_flight: 0,
            written,
            flush,
            was_taken: true,
            answered: 0,
        }
    }

    fn complete(&mut self, tag: u16, succeeded: bool) {
        let completion = Completion { tag: tag.into(), succeeded };
        let _lost =
            self.answers.send(size_of::<Completion>(), |to| completion.write_to(to).map_err(drop));
        self.answered |= 1 << (tag >> TAG_QUEUE_SHIFT);
    }

    /// Passes the drive's completions on.
    pub(super) fn reap(&mut self) {
        while let Some(Completion { tag, succeeded }) = self.link.receive() {
            self.in_flight = self.in_flight.saturating_sub(1);
            self.complete(tag.get(), succeeded);
        }
    }

    /// Takes a bounded number of requests, up to a flush. Returns whether there was any.
    pub(super) fn forward(&mut self, destination: Destination) -> bool {
        (0..MAX_IN_FLIGHT).map_while(|_| self.forward_one(destination)).count() != 0
    }

    fn forward_one(&mut self, destination: Destination) -> Option<()> {
        (self.flush.is_none() && self.in_flight < MAX_IN_FLIGHT).then_some(())?;
        let Ok((request, spans)) = Request::try_read_from_prefix(self.requests.peek()?) else {
            return self.requests.pop().then_some(());
        };
        let (tag, offset, len) =
            (request.tag.get(), request.offset.get(), u64::from(request.len.get()));
        let is_valid = len <= MARGIN - ZEROS
            && offset <= DISK_LEN.saturating_sub(len)
            && spans.len() <= size_of::<[Span; MAX_SPANS]>();
        let mut pass_on = |at: u64| {
            let is_sent = self.link.send(Request { offset: at.into(), ..request }, spans);
            self.in_flight = self.in_flight.saturating_add(is_sent.into());
            (!is_sent).then_some(false)
        };
        let outcome = match request.op {
            _ if !is_valid => Some(false),
            Op::Discard => Some(false),
            Op::Read => pass_on(ZEROS),
            Op::Flush if self.written == Ok(0) => Some(self.was_taken),
            Op::Flush => {
                self.flush = Some(tag);
                None
            }
            Op::Write | Op::Zero => {
                self.written =
                    destination.and(self.written).map(|end| end.max(offset.saturating_add(len)));
                // What crosses the slot's end goes into the gap after it.
                let inside = destination.ok().filter(|&(_, slot_len)| offset < slot_len);
                inside.map_or(Some(true), |(start, _)| pass_on(start.saturating_add(offset)))
            }
        };
        self.requests.pop();
        outcome.inspect(|&succeeded| self.complete(tag, succeeded));
        Some(())
    }

    /// Completes the flush.
    pub(super) fn conclude(&mut self, is_taken: bool) {
        (self.written, self.was_taken) = (Ok(0), is_taken);
        self.flush.take().inspect(|&tag| self.complete(tag, is_taken));
    }

    /// The mask of the guest's vCPUs to notify.
    pub(super) fn listeners(&mut self) -> u64 {
        self.answers.notify(core::mem::take(&mut self.answered))
    }
}
