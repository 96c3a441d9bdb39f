//! The names that version 0.1 had.

pub use crate::speculation::{
    CpuIdentity as Facts, MitigationPlan as Plan, MitigationReport as ReadBack,
    Mitigations as Defences, MsrValues as Readings, Vulnerabilities as Weaknesses,
};
pub use crate::{
    BackendCapabilities as Abilities, DescriptorTable as Table, PostedInterruptDescriptor as Posted,
};

impl Plan {
    /// Another name for [`Self::mitigations`].
    pub fn defences(&self) -> Defences {
        self.mitigations()
    }

    /// Another name for [`Self::unmitigated`].
    pub fn open(&self) -> Weaknesses {
        self.unmitigated()
    }
}
