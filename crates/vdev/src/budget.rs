//! Limits how long a device may hold a CPU.

/// The work left in a device's time slice, counted in bytes copied. Other work is charged as the
/// bytes that could have been copied meanwhile. The last step may overdraw it.
#[derive(Debug)]
pub struct Budget(usize);

impl Budget {
    /// The work in a whole slice.
    pub const SLICE: usize = 128 * 1024;

    /// The budget of a slice that has just begun.
    pub const fn full() -> Self {
        Self(Self::SLICE)
    }

    /// Charges for work done.
    pub const fn spend(&mut self, bytes: usize) {
        self.0 = self.0.saturating_sub(bytes);
    }

    /// Whether it is time to give the CPU back.
    pub const fn is_spent(&self) -> bool {
        self.0 == 0
    }
}
