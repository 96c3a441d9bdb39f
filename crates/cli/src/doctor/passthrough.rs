//! Lists the PCI functions that a guest could be given, and checks those that an appliance names.

use hardtack_bake::Needs;

use super::devices::{PCI, class, ids, nic_with};
use super::{Findings, Verdict};
use crate::system::System;

pub(super) fn examine(system: &System, needs: Option<&Needs>, findings: &mut Findings) {
    let has_table = |&(table, _): &(&str, _)| {
        system.path(&format!("sys/firmware/acpi/tables/{table}")).exists()
    };
    let Some((_, name)) = [("DMAR", "VT-d"), ("IVRS", "AMD-Vi")].into_iter().find(has_table) else {
        let verdict =
            if needs.is_some_and(|needs| needs.iommu) { Verdict::Bad } else { Verdict::Note };
        return findings.add(
            Err("ACPI lists no IOMMU, which `pci` needs: turn VT-d or AMD-Vi on in the firmware"
                .into()),
            verdict,
        );
    };
    findings.good(format!("the IOMMU: {name}"));
    let devices = Vec::from_iter(system.list(PCI).into_iter().filter(|it| is_device(system, it)));
    for function in &devices {
        let group = system.list(&format!("{PCI}/{function}/iommu_group/devices"));
        let others = Vec::from_iter(
            group.iter().filter(|&it| it != function && devices.contains(it)).cloned(),
        );
        let isolation = match (&*group, &*others) {
            ([], _) => "in no group, as Linux has the IOMMU off".into(),
            (_, []) => "alone in its group".into(),
            _ => format!("in one group with {}", others.join(", ")),
        };
        findings.good(format!("for `pci`: {function} ({}), {isolation}", ids(system, function)));
    }

    let items = needs.map_or(&[][..], |needs| &needs.pci);
    for (item, guest) in items {
        let is_it = |function: &&String| {
            [item, &format!("0000:{item}")].contains(function)
                || ids(system, function) == *item
                || nic_with(system, item).as_ref() == Some(function)
        };
        let (found, wanted) = (
            devices.iter().filter(is_it).count(),
            items.iter().filter(|(it, _)| it == item).count(),
        );
        let text = format!(
            "{guest} has {item} in `pci`: the appliance names {wanted}, and this machine has {found}"
        );
        if found < wanted {
            findings.bad(text);
        } else if found > wanted {
            findings.note(format!("{text}, so the rest must be named too, or be the host's"));
        }
    }
}

/// Whether a function is neither a bridge, an IOMMU nor an SMBus controller.
fn is_device(system: &System, function: &str) -> bool {
    !matches!(class(system, function), [0x06, ..] | [0x08, 0x06, _] | [0x0c, 0x05, _])
}
