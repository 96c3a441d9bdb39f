//! The device work that falls to one vCPU.

use hardtack_types::Instant;

use super::attached::MAX_DEVICES;
use super::device::Status;

/// What each device asked for when this vCPU last touched it. Times are on the guest's clock.
pub(crate) struct PendingWork {
    /// The deadline of the chipset's timers.
    pub chipset_due: Instant,
    /// The earliest of `deadlines`.
    pub devices_due: Instant,
    /// The devices that have work, those that poll, and those that have a deadline.
    pub busy: u64,
    pub polling: u64,
    timed: u64,
    deadlines: [Instant; MAX_DEVICES],
}

/// The numbers of the bits that are set.
pub(crate) fn members(mut set: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lowest = set.trailing_zeros() as usize;
        set &= set.checked_sub(1)?;
        Some(lowest)
    })
}

impl PendingWork {
    pub const NONE: Self = Self {
        chipset_due: Instant::NEVER,
        devices_due: Instant::NEVER,
        busy: 0,
        polling: 0,
        timed: 0,
        deadlines: [Instant::NEVER; _],
    };

    /// When the vCPU must next leave its guest for a device.
    #[inline]
    pub fn due(&self) -> Instant {
        self.chipset_due.min(self.devices_due)
    }

    /// The devices that need anything.
    #[inline]
    pub fn devices(&self) -> u64 {
        self.busy | self.polling | self.timed
    }

    /// The devices whose deadline has come.
    pub fn expired(&self, now: Instant) -> u64 {
        self.timers().filter(|&(_, due)| due <= now).fold(0, |set, (index, _)| set | 1 << index)
    }

    #[inline]
    pub fn record(&mut self, device: u8, status: Status) {
        let with =
            |set: u64, is_member: bool| set & !(1 << device) | u64::from(is_member) << device;
        self.busy = with(self.busy, status.has_work);
        self.polling = with(self.polling, status.is_polling);
        if let Some(due) = self.deadlines.get_mut(usize::from(device))
            && core::mem::replace(due, status.deadline) != status.deadline
        {
            self.timed = with(self.timed, status.deadline != Instant::NEVER);
            self.devices_due = self.timers().map(|(_, due)| due).fold(Instant::NEVER, Instant::min);
        }
    }

    fn timers(&self) -> impl Iterator<Item = (usize, Instant)> {
        members(self.timed).filter_map(|index| Some((index, *self.deadlines.get(index)?)))
    }
}
