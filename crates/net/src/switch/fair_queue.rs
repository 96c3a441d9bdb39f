//! Fair sharing of a transmit queue among its senders, backpressure, and rate limits.
//!
//! A sender may have queued three times what it leaves free. So one alone can use most of the
//! queue, several get equal parts, and there is always room for a newcomer (Choudhury and Hahne's
//! dynamic thresholds).

use core::time::Duration;

use hardtack_types::Instant;

use crate::QueueLevel;

/// The dynamic threshold's factor: how many times the free space one sender may use.
const ALPHA: u64 = 3;
/// A sender waits for a queue only as long as a quarter of the queue drains in this time. After
/// that its frames are dropped, or one slow receiver would block all else that it sends.
const BACKPRESSURE_TIMEOUT: Duration = Duration::from_millis(20);

/// Frames of one sender, the last of which ends at `end`.
#[derive(Clone, Copy, Default)]
struct Batch {
    cost: u64,
    end: u64,
}

impl Batch {
    /// An upper bound on how much of the batch is still queued.
    fn left(self, level: QueueLevel) -> u64 {
        let ahead = self.end.wrapping_sub(level.done);
        if ahead > level.capacity { 0 } else { self.cost.min(ahead) }
    }
}

/// What happens to a sender's frames that do not fit in the queue.
#[derive(Clone, Copy, Default)]
enum Backpressure {
    #[default]
    Off,
    /// They wait until this deadline. Also holds the queue's `done` at the start of the wait.
    Waiting(Instant, u64),
    /// They are dropped, until all the sender's queued frames have left.
    Dropping,
}

/// What one sender has in one queue. Two batches stand in for a list of its frames: the newer one
/// grows until the older has left.
#[derive(Clone, Copy, Default)]
pub struct QueueUsage {
    older: Batch,
    newer: Batch,
    backpressure: Backpressure,
}

impl QueueUsage {
    /// Whether the sender may add a frame that takes `cost`.
    pub fn admits(&mut self, level: QueueLevel, cost: u64) -> bool {
        if self.older.left(level) == 0 {
            self.older = core::mem::take(&mut self.newer);
        }
        let used = self.older.left(level).saturating_add(self.newer.cost);
        let free = level.capacity.saturating_sub(level.pushed.wrapping_sub(level.done));
        let Some(left) = free.checked_sub(cost) else { return false };
        used == 0 || used.saturating_add(cost) <= left.saturating_mul(ALPHA)
    }

    /// Records a queued frame that takes `cost` and ends at `level.pushed`.
    pub fn charge(&mut self, level: QueueLevel, cost: u64) {
        if self.older.left(level) == 0 && self.newer.cost == 0 {
            self.backpressure = Backpressure::Off;
        }
        self.newer = Batch { cost: self.newer.cost.saturating_add(cost), end: level.pushed };
    }

    /// After a frame was refused: until when the sender should wait, or `None` to drop the frame.
    pub fn retry_deadline(&mut self, level: QueueLevel, now: Instant) -> Option<Instant> {
        let is_stalled = |done: u64| level.done.wrapping_sub(done) < level.capacity / 4;
        self.backpressure = match self.backpressure {
            Backpressure::Waiting(until, done) if is_stalled(done) && now < until => {
                return Some(until);
            }
            Backpressure::Waiting(_, done) if is_stalled(done) => Backpressure::Dropping,
            Backpressure::Dropping => Backpressure::Dropping,
            _ => Backpressure::Waiting(now.after(BACKPRESSURE_TIMEOUT), level.done),
        };
        if let Backpressure::Waiting(until, _) = self.backpressure { Some(until) } else { None }
    }
}

/// A rate limit: one each `MICROS` microseconds, in bursts of `BURST`.
#[derive(Default)]
pub struct TokenBucket<const MICROS: u64, const BURST: u32> {
    /// When the bucket will be full again.
    full_at: Instant,
}

impl<const MICROS: u64, const BURST: u32> TokenBucket<MICROS, BURST> {
    const INTERVAL: Duration = Duration::from_micros(MICROS);
    const CREDIT: Duration = Self::INTERVAL.saturating_mul(BURST);

    pub fn take(&mut self, now: Instant) -> bool {
        let allowed = self.full_at < now.after(Self::CREDIT);
        if allowed {
            self.full_at = self.full_at.max(now).after(Self::INTERVAL);
        }
        allowed
    }
}
