//! Machines with an IOMMU.

use hardtack_system_tests::{Appliance, Qemu};

/// Three levels of page tables, as on a desktop.
pub const VT_D: &str = "intel-iommu,intremap=on,eim=on,aw-bits=39";
/// Without `pt=off` it translates nothing.
pub const AMD_VI: &str = "amd-iommu,intremap=on,pt=off,xtsup=on";

/// `appliance` with the IOMMU on, on a machine whose first device is `iommu`.
pub fn behind(iommu: &str, appliance: Appliance) -> Qemu {
    let qemu = appliance.set_host("iommu", "'on'").qemu();
    qemu.set("-machine", "q35").also("-device", iommu)
}

/// A machine for an `appliance` with `pci`, whose first device is `iommu`.
pub fn with_iommu(iommu: &str, appliance: &Appliance) -> Qemu {
    appliance.qemu().set("-machine", "q35").also("-device", iommu)
}
