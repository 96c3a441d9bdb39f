//! Whether the machine that Linux runs on now could enter an image by kexec, and run it.

use hardtack_bake::{Needs, Size};

use super::{Findings, Verdict, devices, passthrough};
use crate::system::{System, program};

pub(super) fn examine(system: &System, needs: Option<&Needs>) -> Findings {
    let mut findings = Findings::default();
    findings.add(extension(system, needs), Verdict::Bad);
    findings.add(cores(system, needs), Verdict::Bad);
    findings.add(memory(system, needs), Verdict::Bad);
    findings.add(firmware(system), Verdict::Bad);
    kexec(system, &mut findings);
    findings.add(serial_port(system), Verdict::Note);
    devices::examine(system, needs, &mut findings);
    passthrough::examine(system, needs, &mut findings);
    findings
}

fn extension(system: &System, needs: Option<&Needs>) -> Result<String, String> {
    let lists = ["flags", "vmx flags"].map(|key| system.field("proc/cpuinfo", key));
    let has = |flag: &&str| lists.iter().flatten().any(|all| all.split(' ').any(|f| f == *flag));
    let (backend, required): (_, &[_]) = if has(&"svm") {
        ("amd-v", &["npt"])
    } else if has(&"vmx") {
        ("vt-x", &["ept", "unrestricted_guest"])
    } else if has(&"hypervisor") {
        return Err("this is a virtual machine without AMD-V or VT-x: turn nested \
                    virtualization on for it, or use a real one"
            .into());
    } else {
        return Err("the CPU offers no AMD-V or VT-x: turn it on in the firmware".into());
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
    // A core is identified by the number of its first thread.
    let core = |cpu| {
        let path = format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        system.read(&path)?.split([',', '-']).next()?.parse::<u32>().ok()
    };
    let cpus = Vec::from_iter((0..hardtack_bake::MAX_CPUS).filter_map(core));
    if let Some(needs) = needs {
        needs.place(cpus.iter().copied())?;
    }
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
