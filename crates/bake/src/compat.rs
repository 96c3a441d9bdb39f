//! The names that version 0.1 had.

pub use crate::emulator::{bochs, qemu};
pub use crate::image::PackProgress as Packed;
use crate::{Appliance, Needs, PackProgress, Result};

impl Appliance {
    /// The same as [`dry_run`](Self::dry_run).
    pub fn rehearse(&self, report: &mut dyn FnMut(PackProgress)) -> Result<Needs> {
        self.dry_run(report)
    }
}
