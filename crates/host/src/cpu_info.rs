//! What each CPU finds out about itself as it starts.

use hardtack_cpu::Backend;
use hardtack_cpu::speculation::MitigationReport;
use hardtack_placement::HostCpu;
use hardtack_platform::{Speed, fatal};

/// One CPU's topology, features and mitigations.
pub struct CpuInfo<B: Backend> {
    pub(crate) topology: HostCpu,
    pub(crate) features: Option<B::Features>,
    pub(crate) speculation: MitigationReport,
    /// The revision of its microcode.
    pub(crate) microcode: u32,
    pub(crate) speed: Speed,
}

impl<B: Backend> CpuInfo<B> {
    /// What the extension offers on CPU `number`, which this describes. If it cannot be used
    /// there, that is a fatal error.
    pub fn features(&self, number: usize) -> B::Features {
        self.features.unwrap_or_else(|| {
            let name = B::NAME;
            fatal(format_args!("CPU {number} cannot use {name} as CPU 0 can: update the firmware"))
        })
    }
}

impl<B: Backend> Clone for CpuInfo<B> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}
