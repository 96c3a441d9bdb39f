//! Which guests have writes in a drive's volatile cache, and which may have lost some.
//!
//! Completed writes are numbered from 1 across the drive. A flush covers those up to the number
//! that was current when its guest asked for it, whichever guest made them.

/// One guest's writes to one disk. Each field is the number of a write, or zero for none.
#[derive(Clone, Copy, Default)]
pub struct CachedWrites {
    /// The latest write that no flush has covered.
    dirty: u64,
    /// The latest write that the drive may have dropped without the guest having been told.
    lost: u64,
}

impl CachedWrites {
    pub fn record_write(&mut self, number: u64) {
        self.dirty = number;
    }

    /// Records a successful flush of the disk, by any guest.
    pub fn record_flush(&mut self, last_covered: u64) {
        if self.dirty <= last_covered {
            self.dirty = 0;
        }
    }

    /// Records that the drive may have dropped its cache. Returns whether this guest had writes in
    /// it.
    pub fn record_loss(&mut self) -> bool {
        let dirty = core::mem::take(&mut self.dirty);
        self.lost = self.lost.max(dirty);
        dirty != 0
    }

    /// Whether a flush of this guest's own must fail. A loss is reported until a flush that was
    /// made after every lost write has failed, as the guest relies on no other for those.
    pub fn report_loss(&mut self, last_covered: u64) -> bool {
        let has_loss = self.has_loss();
        if self.lost <= last_covered {
            self.lost = 0;
        }
        has_loss
    }

    pub fn has_loss(&self) -> bool {
        self.lost != 0
    }
}
