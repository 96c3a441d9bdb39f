//! The local APIC's timer (SDM vol. 3, 12.5.4). The bus runs at 1 GHz: a cycle is a nanosecond.

use core::num::NonZeroU64;

use hardtack_types::snapshot;
use hardtack_types::{Instant, Vector, low8, low32};

use super::spec::lvt;
use crate::timing::{Backlog, later};

/// Every method that takes `now`, except `tsc_deadline`, expects `advance(now)` to have run.
#[derive(Clone, Debug, Default)]
pub(super) struct Timer {
    lvt: u32,
    initial_count: u32,
    divide: u32,
    tsc_deadline: u64,
    /// When the count next reaches zero, or the TSC its deadline.
    expires: Instant,
    backlog: Backlog,
}

snapshot!(Timer { lvt, initial_count, divide, tsc_deadline, expires, backlog });

impl Timer {
    pub fn new() -> Self {
        Self { lvt: lvt::MASKED, expires: Instant::NEVER, ..Self::default() }
    }

    #[inline]
    pub fn vector(&self) -> Vector {
        Vector(low8(self.lvt.into()))
    }

    #[inline]
    pub fn deadline(&self) -> Instant {
        if self.is_masked() { Instant::NEVER } else { self.backlog.deadline(self.expires) }
    }

    /// Says whether to interrupt. `taken` is whether the last interrupt has left the IRR.
    #[inline]
    pub fn advance(&mut self, taken: bool, now: Instant) -> bool {
        if let Some(period) = self.period() {
            return self.advance_periodic(period, taken, now);
        }
        let expired = self.expires <= now && self.expires != Instant::NEVER;
        if expired {
            (self.expires, self.tsc_deadline) = (Instant::NEVER, 0);
        }
        expired && !self.is_masked()
    }

    fn advance_periodic(&mut self, period: NonZeroU64, taken: bool, now: Instant) -> bool {
        let overdue = now.as_nanos().checked_sub(self.expires.as_nanos());
        let ticks = overdue.map_or(0, |overdue| (overdue / period).saturating_add(1));
        self.expires = later(self.expires, ticks.saturating_mul(period.get()));
        !self.is_masked() && self.backlog.reinject(ticks, period.get(), taken, now)
    }

    pub fn lvt(&self) -> u32 {
        self.lvt
    }

    /// The count runs on between one-shot and periodic mode, but not into or out of TSC-deadline
    /// mode (12.5.4.1).
    pub fn set_lvt(&mut self, value: u32) {
        let changed = self.lvt ^ value;
        if changed & lvt::TSC_DEADLINE != 0 {
            *self = Self { divide: self.divide, ..Self::new() };
        }
        if changed != 0 {
            self.backlog = Backlog::default();
        }
        self.lvt = value;
    }

    pub fn initial_count(&self) -> u32 {
        self.initial_count
    }

    pub fn set_initial_count(&mut self, count: u32, now: Instant) {
        if !self.is_tsc_deadline_mode() {
            self.initial_count = count;
            self.backlog = Backlog::default();
            self.count_down(count, now);
        }
    }

    pub fn current_count(&self, now: Instant) -> u32 {
        if self.is_tsc_deadline_mode() || self.expires == Instant::NEVER {
            return 0;
        }
        let left = self.expires.as_nanos().saturating_sub(now.as_nanos());
        low32(left.div_ceil(1 << self.divide_shift()))
    }

    pub fn divide(&self) -> u32 {
        self.divide
    }

    /// What is left of the count runs down at the new rate.
    pub fn set_divide(&mut self, value: u32, now: Instant) {
        let left = self.current_count(now);
        if core::mem::replace(&mut self.divide, value) != value && left != 0 {
            self.count_down(left, now);
        }
    }

    #[inline]
    pub fn tsc_deadline(&self, now: Instant) -> u64 {
        if now < self.expires { self.tsc_deadline } else { 0 }
    }

    #[inline]
    pub fn set_tsc_deadline(&mut self, raw: u64, due: Instant) {
        if self.is_tsc_deadline_mode() {
            self.tsc_deadline = raw;
            self.expires = if raw == 0 { Instant::NEVER } else { due };
        }
    }

    fn count_down(&mut self, count: u32, now: Instant) {
        let nanos = u64::from(count) << self.divide_shift();
        self.expires = if count == 0 { Instant::NEVER } else { later(now, nanos) };
    }

    /// Bits 3, 1 and 0 hold the divisor's logarithm less one, modulo 8 (figure 12-10).
    #[inline]
    fn divide_shift(&self) -> u32 {
        (self.divide >> 1 & 0b100 | self.divide & 0b11).wrapping_add(1) % 8
    }

    #[inline]
    fn period(&self) -> Option<NonZeroU64> {
        let nanos = u64::from(self.initial_count) << self.divide_shift();
        NonZeroU64::new(nanos).filter(|_| self.lvt & lvt::PERIODIC != 0)
    }

    #[inline]
    fn is_masked(&self) -> bool {
        self.lvt & lvt::MASKED != 0
    }

    #[inline]
    fn is_tsc_deadline_mode(&self) -> bool {
        self.lvt & lvt::TSC_DEADLINE != 0
    }
}
