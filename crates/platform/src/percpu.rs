//! Per-CPU data that every CPU can see: the heartbeat, the trace, and the RIP at a fatal error.

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use hardtack_cpu::ApicId;
use hardtack_mmu::{Arena, Extent, FramePool, OutOfMemory};
use spin::Once;

use crate::apic::LocalApic;
use crate::gdt::CpuLocal;
use crate::heartbeat::Heartbeat;
use crate::image;
use crate::print::say;
use crate::trace::Trace;

/// CPUs beyond this many are left out.
pub const MAX_CPUS: usize = 1024;

/// Set before the first start-up IPI.
pub(crate) static OTHERS_STARTED: AtomicBool = AtomicBool::new(false);

#[repr(align(64))]
pub(crate) struct PerCpu {
    pub id: ApicId,
    pub local: CpuLocal,
    pub heartbeat: Heartbeat,
    /// The RIP at which a fatal error stopped the CPU. Zero until then.
    stopped_at: AtomicU64,
    pub trace: Trace,
}

static ALL: Once<&'static [PerCpu]> = Once::new();
/// For the boot CPU, until per-CPU data is allocated.
static EARLY: PerCpu = PerCpu::new(ApicId(u32::MAX));

impl PerCpu {
    const fn new(id: ApicId) -> Self {
        Self {
            id,
            local: CpuLocal::new(),
            heartbeat: Heartbeat::new(),
            stopped_at: AtomicU64::new(0),
            trace: Trace::new(),
        }
    }

    /// This CPU's data, by a search that also works before the CPU has been set up.
    pub fn here() -> &'static Self {
        let id = LocalApic::current().id();
        all().iter().find(|entry| entry.id == id).unwrap_or(&EARLY)
    }

    pub fn note_stop(&self, rip: u64) {
        let _only_the_first =
            self.stopped_at.compare_exchange(0, rip, Ordering::Release, Ordering::Relaxed);
    }

    /// The RIP at which the CPU stopped, and where the host was loaded.
    pub fn stopped_at(&self) -> Option<(u64, u64)> {
        let rip = self.stopped_at.load(Ordering::Acquire);
        (rip != 0).then(|| (rip, image::host_range().start))
    }
}

/// Makes an entry for this CPU, and after it for each of the `listed` that an IPI can address.
pub fn create_percpu(
    pool: &FramePool,
    listed: impl Iterator<Item = ApicId>,
) -> Result<(), OutOfMemory> {
    let apic = LocalApic::current();
    let mut ids = heapless::Vec::<_, MAX_CPUS>::from_iter([apic.id()]);
    for id in listed {
        if !ids.contains(&id) && (!apic.reaches(id) || ids.push(id).is_err()) {
            say(format_args!("the CPU with APIC ID {} is out of reach, and is left out", id.0));
        }
    }
    let entries = Arena::new(pool).collect(ids.iter().copied().map(PerCpu::new))?;
    ALL.call_once(|| entries);
    Ok(())
}

pub(crate) fn all() -> &'static [PerCpu] {
    ALL.get().copied().unwrap_or_default()
}

/// The CPU that the firmware handed over.
pub(crate) fn boot_cpu() -> Option<ApicId> {
    all().first().map(|entry| entry.id)
}

/// What every address space must map.
pub(crate) fn pages() -> Option<Extent> {
    ALL.get().map(|&entries| Extent::holding(entries))
}
