//! Checks whether the host has drivers for this machine's NICs and disks, using the host's own PCI
//! ID table.

use hardtack_bake::{Needs, Size, Storage};
use hardtack_manifest::network::Choice;
use hardtack_manifest::pci::{self, Driver, NoDriver};

use super::{Findings, Verdict};
use crate::check;
use crate::system::System;

pub(super) const PCI: &str = "sys/bus/pci/devices";
const BLOCK: &str = "sys/class/block";
/// The unit of a disk's size in sysfs, whatever its real sector size.
const SECTOR: u64 = 512;

pub(super) fn examine(system: &System, needs: Option<&Needs>, findings: &mut Findings) {
    nics(system, needs, findings);
    let with_disks = needs.filter(|needs| !needs.storage.is_empty());
    let built = with_disks.map(|needs| &needs.disk_drivers[..]);
    list(system, pci::STORAGE, "disk controller", built, findings);
    let Some(needs) = needs else { return };
    for storage in &needs.storage {
        findings.add(disk(system, storage, built), Verdict::Bad);
    }
}

/// Reads a hexadecimal sysfs attribute of a PCI function, or zero if it has none.
fn pci_attribute(system: &System, function: &str, name: &str) -> u32 {
    let text = system.read(&format!("{PCI}/{function}/{name}"));
    text.and_then(|text| u32::from_str_radix(text.strip_prefix("0x")?, 16).ok()).unwrap_or(0)
}

pub(super) fn class(system: &System, function: &str) -> [u8; 3] {
    let [_, class @ ..] = pci_attribute(system, function, "class").to_be_bytes();
    class
}

/// A PCI function's vendor and device IDs, as `lspci` writes them.
pub(super) fn ids(system: &System, function: &str) -> String {
    let [vendor, device] = ["vendor", "device"].map(|id| pci_attribute(system, function, id));
    format!("{vendor:04x}:{device:04x}")
}

/// The PCI function of the NIC that has `mac`.
pub(super) fn nic_with(system: &System, mac: &str) -> Option<String> {
    let nics = system.list("sys/class/net").into_iter().map(|name| format!("sys/class/net/{name}"));
    nics.filter(|nic| system.read(&format!("{nic}/address")).as_deref() == Some(mac))
        .find_map(|nic| pci_ancestors(system, &nic).pop())
}

fn driver_by_id(system: &System, function: &str) -> Result<Driver, NoDriver> {
    let id = |name| u16::try_from(pci_attribute(system, function, name)).unwrap_or(0);
    pci::driver_for((id("vendor"), id("device")), class(system, function), id("subsystem_device"))
}

/// The PCI functions among the ancestors of an entry in `/sys`, outermost first.
fn pci_ancestors(system: &System, entry: &str) -> Vec<String> {
    let path = system.path(entry).canonicalize().unwrap_or_default();
    let functions = system.list(PCI);
    path.iter()
        .filter_map(|part| functions.iter().find(|name| part == name.as_str()))
        .cloned()
        .collect()
}

/// The driver that would take a PCI function. `built` lists the image's drivers, or is `None` for
/// all.
fn driver(system: &System, function: &str, built: Option<&[&str]>) -> Result<Driver, NoDriver> {
    // Linux lists the drives behind VMD like any others, and the host cannot see them.
    let above = pci_ancestors(system, &format!("{PCI}/{function}"));
    if above.iter().any(|function| driver_by_id(system, function) == Err(NoDriver::Vmd)) {
        return Err(NoDriver::Vmd);
    }
    match driver_by_id(system, function)? {
        driver if built.is_none_or(|names| names.contains(&driver.name())) => Ok(driver),
        driver => Err(NoDriver::LeftOut(driver)),
    }
}

/// Reports the driver for each PCI function of `base_class`, and returns the functions that have
/// one.
fn list(
    system: &System,
    base_class: u8,
    noun: &str,
    built: Option<&[&str]>,
    findings: &mut Findings,
) -> Vec<String> {
    let mut usable = Vec::new();
    for function in system.list(PCI).into_iter().filter(|f| class(system, f)[0] == base_class) {
        let name = format!("the {noun} {function}");
        match driver(system, &function, built) {
            Err(why) => {
                findings
                    .note(format!("{name} ({}) would not be used: {why}", ids(system, &function)));
                continue;
            }
            Ok(driver) => findings.good(format!("{name}: {}", driver.name())),
        }
        if system.read(&format!("{PCI}/{function}/remapped_nvme")).is_some_and(|count| count != "0")
        {
            findings.note(format!("{name} hides NVMe drives, as {}", NoDriver::RaidMode));
        }
        usable.push(function);
    }
    usable
}

fn nics(system: &System, needs: Option<&Needs>, findings: &mut Findings) {
    let uplinks = needs.and_then(|needs| needs.networks.as_ref()).map(|plan| &*plan.uplinks);
    let is_hosts = |index| needs.is_none_or(|needs| !needs.driven_nics.contains_key(&index));
    let uplinks = uplinks.unwrap_or_default().iter().enumerate();
    let uplinks = Vec::from_iter(uplinks.filter_map(|(index, it)| is_hosts(index).then_some(it)));
    let built = needs.filter(|_| !uplinks.is_empty()).map(|needs| &needs.nic_drivers[..]);
    let usable = list(system, pci::NETWORK, "NIC", built, findings);
    for uplink in uplinks {
        let which = check::nic(uplink);
        let is_there = match uplink.choice {
            Choice::Automatic => !usable.is_empty(),
            Choice::Mac => nic_with(system, &which).is_some_and(|nic| usable.contains(&nic)),
            Choice::Pci => usable.contains(&which),
        };
        if !is_there {
            let name = uplink.name;
            findings
                .bad(format!("network {name} needs a NIC ({which}), and none such has a driver"));
        }
    }
}

fn disk(system: &System, storage: &Storage, built: Option<&[&str]>) -> Result<String, String> {
    let Storage { target, len, .. } = storage;
    let is_it = |name: &String| {
        let entry = format!("{BLOCK}/{name}");
        let wanted = target.name();
        if target.is_whole() {
            return serial_number(system, name).as_deref() == Some(wanted);
        }
        let link = system.path(&format!("dev/disk/by-partuuid/{}", wanted.to_lowercase()));
        system.field(&format!("{entry}/uevent"), "PARTNAME").as_deref() == Some(wanted)
            || link.read_link().is_ok_and(|device| device.ends_with(name))
    };
    let found = Vec::from_iter(system.list(BLOCK).into_iter().filter(is_it));
    if found.is_empty() && storage.creation.is_some() {
        return Ok(format!("{target} is missing, and will be created if a disk is blank"));
    }
    let [name] = &found[..] else {
        return Err(format!("{} disks have {target}: there must be one", found.len()));
    };
    let Some(function) = controller(system, name) else {
        return Err(format!("{target} is {name}: {}", NoDriver::OtherClass));
    };
    let driver = driver(system, &function, built)
        .map_err(|why| format!("{target} is {name}, on {function}: {why}"))?;
    let sectors = system.read(&format!("{BLOCK}/{name}/size")).and_then(|n| n.parse::<u64>().ok());
    let size = Size(sectors.unwrap_or(0) * SECTOR);
    if size.0 < *len {
        return Err(format!("{target} has {size}: grow it to {}", Size(*len)));
    }
    Ok(format!("{target} is {name}: {size}, {}", driver.name()))
}

/// The PCI function that a disk or a partition is on.
fn controller(system: &System, disk: &str) -> Option<String> {
    let entry = format!("{BLOCK}/{disk}");
    // With NVMe multipath, a namespace is under its subsystem in sysfs, beside links to its
    // controllers.
    let is_partition = system.path(&format!("{entry}/partition")).exists();
    let subsystem = format!("{entry}/{}", if is_partition { "../.." } else { ".." });
    let links = system.list(&subsystem).into_iter().filter(|name| name.starts_with("nvme"));
    let paths = links.map(|name| format!("{subsystem}/{name}"));
    std::iter::once(entry).chain(paths).find_map(|path| pci_ancestors(system, &path).pop())
}

/// A whole disk's serial number: from virtio-blk, NVMe, or SCSI's VPD page 0x80, which has a
/// four-byte header.
fn serial_number(system: &System, disk: &str) -> Option<String> {
    let read = |file| std::fs::read(system.path(&format!("{BLOCK}/{disk}/{file}"))).ok();
    let bytes = (read("serial").or_else(|| read("device/serial")))
        .or_else(|| Some(read("device/vpd_pg80")?.get(4..)?.to_vec()))?;
    Some(String::from_utf8_lossy(&bytes).trim().into())
}
