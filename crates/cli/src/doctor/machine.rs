//! Whether the machine that Linux runs on now could enter an image by kexec, and run it.

use hardtack_bake::{Needs, Size, Storage};
use hardtack_manifest::network::Choice;
use hardtack_manifest::pci::{self, IntelNic};

use super::{Findings, Verdict};
use crate::check;
use crate::system::{System, program};

const PCI: &str = "sys/bus/pci/devices";
const BLOCK: &str = "sys/class/block";
/// Linux counts every disk in these.
const SECTOR: u64 = 512;

pub(super) fn examine(system: &System, needs: Option<&Needs>) -> Findings {
    let mut findings = Findings::default();
    findings.add(extension(system, needs), Verdict::Bad);
    findings.add(cores(system, needs), Verdict::Bad);
    findings.add(memory(system, needs), Verdict::Bad);
    findings.add(firmware(system), Verdict::Bad);
    kexec(system, &mut findings);
    findings.add(serial_port(system), Verdict::Note);
    nics(system, needs, &mut findings);
    for storage in needs.iter().flat_map(|needs| &needs.storage) {
        let drivers = needs.map_or(&[][..], |needs| &needs.disk_drivers);
        findings.add(disk(system, storage, drivers), Verdict::Bad);
    }
    findings
}

fn extension(system: &System, needs: Option<&Needs>) -> Result<String, String> {
    let lists = ["flags", "vmx flags"].map(|key| system.field("proc/cpuinfo", key));
    let has = |flag: &&str| lists.iter().flatten().any(|all| all.split(' ').any(|f| f == *flag));
    let (backend, required): (_, &[_]) = match () {
        () if has(&"svm") => ("amd-v", &["npt"]),
        () if has(&"vmx") => ("vt-x", &["ept", "unrestricted_guest"]),
        () if has(&"hypervisor") => {
            return Err("this is a virtual machine without AMD-V or VT-x: turn nested \
                        virtualization on for it, or use a real one"
                .into());
        }
        () => return Err("the CPU offers no AMD-V or VT-x: turn it on in the firmware".into()),
    };
    if let Some(flag) = required.iter().find(|flag| !has(flag)) {
        return Err(format!("the CPU's {backend} lacks `{flag}`: use one of 2010 or later"));
    }
    if needs.is_some_and(|needs| !needs.backends.contains(&backend)) {
        return Err(format!("the CPU has {backend}, and the host has not: add it to `backends`"));
    }
    Ok(format!("the CPU has {backend}, with {}", required.join(" and ")))
}

fn cores(system: &System, needs: Option<&Needs>) -> Result<String, String> {
    // A core goes by the number of its first thread.
    let core = |cpu| {
        let path = format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        system.read(&path)?.split([',', '-']).next()?.parse::<u32>().ok()
    };
    let cpus = Vec::from_iter((0..hardtack_bake::MAX_CPUS).filter_map(core));
    needs.map(|needs| needs.place(cpus.iter().copied())).transpose()?;
    let cores = std::collections::BTreeSet::from_iter(&cpus);
    Ok(format!("cores: {}, threads: {}", cores.len(), cpus.len()))
}

fn memory(system: &System, needs: Option<&Needs>) -> Result<String, String> {
    let total = system.field("proc/meminfo", "MemTotal");
    let total = total.and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
    let total = Size(total.ok_or("/proc/meminfo does not say how much RAM there is")? * 1024);
    match needs.map(|needs| Size(needs.memory)).filter(|needed| needed.0 > total.0) {
        Some(needed) => Err(format!("{total} of RAM, and {needed} are needed: lower `memory`")),
        None => Ok(format!("{total} of RAM")),
    }
}

fn firmware(system: &System) -> Result<String, String> {
    if !system.path("sys/firmware/acpi").exists() {
        return Err("Linux found no ACPI, which the host needs: turn it on".into());
    }
    Ok("ACPI".into())
}

fn kexec(system: &System, findings: &mut Findings) {
    let loaded = ["sys/kernel/kexec_loaded", "sys/kernel/kexec/loaded"];
    let lockdown = system.read("sys/kernel/security/lockdown");
    if !loaded.iter().any(|path| system.path(path).exists()) {
        findings.bad("this kernel has no kexec: boot one with CONFIG_KEXEC_FILE");
    } else if system.read("proc/sys/kernel/kexec_load_disabled").as_deref() == Some("1") {
        findings.bad("kernel.kexec_load_disabled is 1: boot again without that setting");
    } else if lockdown.is_some_and(|modes| !modes.contains("[none]")) {
        findings.note("the kernel is locked down: sign the image with a key that it trusts");
    } else {
        findings.good("the kernel allows kexec");
    }
    let tool = program("kexec").map(|_| "the kexec program".into());
    findings.add(tool.ok_or("no kexec program: install kexec-tools".into()), Verdict::Bad);
}

fn serial_port(system: &System) -> Result<String, String> {
    // Linux lists ports that are not there, with type 0.
    let is_there = |name: &String| {
        name.starts_with("ttyS")
            && system.read(&format!("sys/class/tty/{name}/type")).is_some_and(|kind| kind != "0")
    };
    let port = system.list("sys/class/tty").into_iter().find(is_there);
    let none = "no serial port: the console will be on the screen alone, if Linux had `nomodeset`";
    port.map(|name| format!("the serial port {name}")).ok_or(none.into())
}

/// One of a PCI function's numbers.
fn number(system: &System, function: &str, name: &str) -> Option<u32> {
    let text = system.read(&format!("{PCI}/{function}/{name}"))?;
    u32::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

/// The driver that would take a PCI function, as the key `drivers` names it.
fn driver(system: &System, function: &str) -> Option<&'static str> {
    let id = |name| u16::try_from(number(system, function, name)?).ok();
    let (vendor, device) = (id("vendor")?, id("device")?);
    match pci::virtio_kind((vendor, device), || id("subsystem_device").unwrap_or(0)) {
        Some(pci::VIRTIO_NET) => Some("virtio-net"),
        Some(pci::VIRTIO_BLK) => Some("virtio-blk"),
        _ if IntelNic::of((vendor, device)).is_some() => Some("intel"),
        _ => match number(system, function, "class")?.to_be_bytes() {
            [_, class @ ..] if class == pci::NVME => Some("nvme"),
            [_, class @ ..] if class == pci::AHCI => Some("ahci"),
            _ => None,
        },
    }
}

/// The PCI function that an entry of `/sys/class` belongs to.
fn function_of(system: &System, entry: &str) -> Option<String> {
    let (path, functions) = (system.path(entry).canonicalize().ok()?, system.list(PCI));
    path.iter().rev().find_map(|part| functions.iter().find(|name| part == name.as_str()).cloned())
}

fn nics(system: &System, needs: Option<&Needs>, findings: &mut Findings) {
    let uplinks = needs.and_then(|needs| needs.networks.as_ref()).map(|plan| &*plan.uplinks);
    let drivers = needs.filter(|_| uplinks.is_some_and(|uplinks| !uplinks.is_empty()));
    let is_built = |driver: &&str| drivers.is_none_or(|needs| needs.nic_drivers.contains(driver));
    let is_nic = |function: &String| {
        number(system, function, "class")
            .is_some_and(|class| class >> 16 == u32::from(pci::NETWORK))
    };
    let mut usable = Vec::new();
    for function in system.list(PCI).into_iter().filter(is_nic) {
        if let Some(driver) = driver(system, &function).filter(is_built) {
            findings.good(format!("the NIC {function}: {driver}"));
            usable.push(function);
        } else {
            let [vendor, device] =
                ["vendor", "device"].map(|id| number(system, &function, id).unwrap_or(0));
            findings.note(format!("the NIC {function} ({vendor:04x}:{device:04x}) has no driver"));
        }
    }
    let has_mac = |mac: &str| {
        system.list("sys/class/net").iter().map(|name| format!("sys/class/net/{name}")).any(|nic| {
            system.read(&format!("{nic}/address")).as_deref() == Some(mac)
                && function_of(system, &nic).is_some_and(|function| usable.contains(&function))
        })
    };
    for uplink in uplinks.unwrap_or_default() {
        let which = check::nic(uplink);
        let is_there = match uplink.choice {
            Choice::Automatic => !usable.is_empty(),
            Choice::Mac => has_mac(&which),
            Choice::Pci => usable.contains(&which),
        };
        if !is_there {
            let name = uplink.name;
            findings
                .bad(format!("network {name} needs a NIC ({which}), and none such has a driver"));
        }
    }
}

fn disk(system: &System, storage: &Storage, drivers: &[&str]) -> Result<String, String> {
    let Storage { target, len, .. } = storage;
    let is_it = |name: &String| {
        let (entry, wanted) = (format!("{BLOCK}/{name}"), target.name());
        if target.is_whole() {
            return serial_number(system, name).as_deref() == Some(wanted);
        }
        let link = system.path(&format!("dev/disk/by-partuuid/{}", wanted.to_lowercase()));
        system.field(&format!("{entry}/uevent"), "PARTNAME").as_deref() == Some(wanted)
            || link.read_link().is_ok_and(|device| device.ends_with(name))
    };
    let found = Vec::from_iter(system.list(BLOCK).into_iter().filter(is_it));
    let [name] = &found[..] else {
        return Err(format!("{} disks have {target}: there must be one", found.len()));
    };
    let sectors = system.read(&format!("{BLOCK}/{name}/size")).and_then(|n| n.parse::<u64>().ok());
    let size = Size(sectors.unwrap_or(0) * SECTOR);
    let function = function_of(system, &format!("{BLOCK}/{name}"));
    // A namespace that Linux reaches by several paths hangs under no PCI function.
    let driver =
        function.and_then(|f| driver(system, &f)).or(name.starts_with("nvme").then_some("nvme"));
    match driver.filter(|driver| drivers.contains(driver)) {
        None => Err(format!("{target} is {name}: move it to {}", drivers.join(" or "))),
        Some(_) if size.0 < *len => Err(format!("{target} has {size}: grow it to {}", Size(*len))),
        Some(driver) => Ok(format!("{target} is {name}: {size}, {driver}")),
    }
}

/// Of a whole disk: from virtio-blk, NVMe, or SCSI's page of it, which has a header of four bytes.
fn serial_number(system: &System, disk: &str) -> Option<String> {
    let read = |file| std::fs::read(system.path(&format!("{BLOCK}/{disk}/{file}"))).ok();
    let bytes = (read("serial").or_else(|| read("device/serial")))
        .or_else(|| Some(read("device/vpd_pg80")?.get(4..)?.to_vec()))?;
    Some(String::from_utf8_lossy(&bytes).trim().into())
}
