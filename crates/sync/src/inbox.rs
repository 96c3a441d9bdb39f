//! How an interrupt handler hands a passed device's interrupts to the vCPU on its CPU.

use hardtack_types::Vector;

use crate::{Doorbell, Mailbox};

/// The host's vectors that have arrived for one vCPU. Internal to Hardtack's crates.
pub struct Inbox {
    vectors: Mailbox,
    bell: &'static Doorbell,
}

impl Inbox {
    /// For the vCPU that `bell` wakes.
    pub fn new(bell: &'static Doorbell) -> Self {
        Self { vectors: Mailbox::default(), bell }
    }

    /// Posts `vector`, on the vCPU's own CPU, which therefore needs no IPI.
    #[inline]
    pub fn post(&self, vector: Vector) {
        self.vectors.post_vector(vector, false);
        let _already_here = self.bell.ring();
    }

    /// Takes the vectors.
    #[inline]
    pub fn take(&self, mut accept: impl FnMut(Vector)) {
        self.vectors.take_vectors(|vector, _| accept(vector));
    }
}
