//! What is kept of a guest while it is paused.

use core::sync::atomic::AtomicBool;

use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_sync::Lock;
use hardtack_types::Instant;
use hardtack_types::snapshot::{self, Archive, Snapshot};

use super::power_on::Epoch;

/// Room for one vCPU's record.
const RECORD: usize = 6 * 1024;

/// The masks have a bit for each vCPU that has had its turn.
#[derive(Clone, Copy)]
pub(super) enum Step {
    /// The vCPUs park, and then the BSP waits for the drives.
    Draining,
    Saving(u64),
    Restoring(u64),
}

/// A paused guest, less its devices.
#[derive(Default)]
pub(crate) struct Saved {
    pub(super) vcpus: &'static [VcpuRecord],
    /// Its boot, and when that was paused on the host's clock.
    pub(super) pause: Lock<(Epoch, Instant)>,
    /// A vCPU has failed its turn in this step.
    pub(super) has_failed: AtomicBool,
    /// The current boot is one that another host began.
    pub is_resumed: AtomicBool,
}

pub(crate) struct VcpuRecord(Lock<(&'static mut [u8; RECORD], usize)>);

impl VcpuRecord {
    pub fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        Ok(Self(Lock::new((arena.zeroed()?, 0))))
    }
}

hardtack_types::snapshot!(Epoch { tsc, host });

impl Saved {
    pub fn visit(&self, archive: &mut Archive) {
        self.pause.lock().visit(archive);
        for VcpuRecord(record) in self.vcpus {
            let (bytes, len) = &mut *record.lock();
            len.visit(archive);
            archive.require(*len <= RECORD);
            archive.bytes(bytes.get_mut(..*len).unwrap_or_default());
        }
    }
}

/// One vCPU's record.
pub(crate) struct Slot<'a>(pub(super) Option<&'a VcpuRecord>);

impl Slot<'_> {
    pub fn save(self, visit: &mut dyn FnMut(&mut Archive)) -> bool {
        self.0.is_some_and(|VcpuRecord(record)| {
            let (bytes, len) = &mut *record.lock();
            snapshot::save(*bytes, visit).map(|saved| *len = saved).is_some()
        })
    }

    pub fn restore(self, visit: &mut dyn FnMut(&mut Archive)) -> bool {
        self.0.is_some_and(|VcpuRecord(record)| {
            let (bytes, len) = &*record.lock();
            snapshot::restore(bytes.get(..*len).unwrap_or_default(), visit)
        })
    }
}
