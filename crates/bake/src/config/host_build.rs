//! The keys of `[host]` that say what the host is built from: `package`, `backends`, `drivers`,
//! `iommu` and `state`.

use hardtack_manifest::trailer::SelectorKind;

use super::value::Value;
use super::{Guest, NetworkSection, read_path};
use crate::Result;
use crate::error::Spanned;
use crate::host::features::Features;

/// Pairs of a name in the appliance file and its feature of the `hardtack` crate.
type Choices = [(&'static str, &'static str)];

pub const BACKENDS: &Choices = &[("amd-v", "svm"), ("vt-x", "vmx")];
pub const NIC_DRIVERS: &Choices = &[("intel", "intel-nic"), ("virtio-net", "virtio-net")];
pub const DISK_DRIVERS: &Choices = &[
    ("nvme", "nvme"),
    ("ahci", "ahci"),
    ("virtio-blk", "virtio-blk"),
    ("virtio-scsi", "virtio-scsi"),
];

#[derive(Default)]
pub struct HostBuild {
    /// The host's Cargo package, as typed.
    pub package: Option<Spanned<String>>,
    backends: Option<Spanned<Features>>,
    drivers: Option<Spanned<Features>>,
    /// `iommu = "on"`.
    has_iommu: bool,
    pub state: Option<Spanned<bool>>,
}

pub fn read(host: &Value) -> Result<HostBuild> {
    let table = host.table("[host]")?;
    let some_of = |value: &Value, choices: &Choices| {
        let chosen = value.list(usize::MAX)?.into_iter().map(|item| item.choice(choices));
        Ok(value.spanned(chosen.collect::<Result<_>>()?))
    };
    Ok(HostBuild {
        package: table.read("package", read_path)?,
        backends: table.read("backends", |v| some_of(v, BACKENDS))?,
        drivers: table.read("drivers", |v| some_of(v, &[NIC_DRIVERS, DISK_DRIVERS].concat()))?,
        state: table.read("state", |v| Ok(v.spanned(v.boolean()?)))?,
        has_iommu: table.read("iommu", |v| v.choice(&[("auto", false), ("on", true)]))?
            == Some(true),
    })
}

impl HostBuild {
    /// The features of the backends and drivers that the keys allow and the appliance can use.
    pub fn features(
        &self,
        networks: Option<&NetworkSection>,
        guests: &[Guest],
        has_state: bool,
    ) -> Result<Features> {
        let mut features = allowed(&self.backends, BACKENDS, "`backends` is empty")?;
        features.extend(self.has_iommu.then_some("iommu"));
        features.extend(guests.iter().any(|it| it.direct.is_some()).then_some("direct-interrupts"));
        if let Some(plan) = networks {
            features.insert("network");
            features.extend(plan.client_features());
            let cause = "a network has an uplink, and `drivers` has none for a NIC";
            let drivers = allowed(&self.drivers, NIC_DRIVERS, cause);
            let mut nics = plan.driver_guests.iter().map(|guest| guest.driver.nic.value.kind);
            if plan.has_host_uplink() {
                features.extend(drivers?);
            } else if nics.any(|kind| kind == SelectorKind::SpareNic) {
                // The host's drivers decide which NICs are spare.
                features.extend(drivers.unwrap_or_default());
            }
            features.extend((!plan.driver_guests.is_empty()).then_some("linux-driver"));
        }
        for function in guests.iter().flat_map(|guest| &guest.pci.functions) {
            features.insert("passthrough");
            if function.value.kind == SelectorKind::Mac {
                let cause = "`pci` names a NIC by its MAC, and `drivers` has none to read that";
                features.insert("network");
                features.extend(allowed(&self.drivers, NIC_DRIVERS, cause)?);
            }
        }
        if guests.iter().flat_map(Guest::targets).next().is_some() {
            let cause = "a guest has storage of the machine's, and `drivers` has none for a disk";
            features.insert("storage");
            let mut disks = guests.iter().flat_map(|guest| guest.disks.iter().flatten());
            features.extend(disks.any(|disk| disk.wish.is_some()).then_some("partitioning"));
            features.extend(allowed(&self.drivers, DISK_DRIVERS, cause)?);
        }
        if has_state {
            let cause = "the machine keeps state, and `drivers` has none for a disk";
            features.extend(["storage", "partitioning", "secrets"]);
            features.extend(allowed(&self.drivers, DISK_DRIVERS, cause)?);
        }
        Ok(features)
    }

    /// The features of a sealed image's host.
    pub fn update_features(&self) -> Result<Features> {
        let cause = "an update is kept on a disk, and `drivers` has none for one";
        Ok(&allowed(&self.drivers, DISK_DRIVERS, cause)?
            | &["storage", "partitioning", "updates"].into())
    }
}

/// The features of one `kind` that are `listed`, or all of them if there is no list. If the list
/// has none of them, fails with `cause`.
fn allowed(listed: &Option<Spanned<Features>>, kind: &Choices, cause: &str) -> Result<Features> {
    let (names, all): (Vec<_>, Features) = kind.iter().copied().unzip();
    let Some(Spanned { value, span }) = listed else { return Ok(all) };
    let remedy = || format!("add one of \"{}\", or remove the key", names.join("\", \""));
    let chosen = value & &all;
    if chosen.is_empty() { Err(span.error(cause, remedy())) } else { Ok(chosen) }
}
