//! The report on the machine's NICs, disk controllers and IOMMUs.

use core::time::Duration;

use hardtack::parts::{AddressSpaceBuilder, enable_iommu, find_nics, list_disks};
use hardtack_cpu::ApicId;
use hardtack_drivers::{disk, driver_for, nic};
use hardtack_iommu::Groups;
use hardtack_manifest::network::{Choice, Plan, Uplink};
use hardtack_mmu::OutOfMemory;
use hardtack_net::{Adapter, Fabric, Log, Parts};
use hardtack_platform::{Machine, gather_entropy, say};
use zerocopy::FromZeros;

/// The boot option that lets the self-test drive the devices.
const PROBE: &str = "probe-devices";
/// The one that has it do so behind the IOMMU.
const PROBE_IOMMU: &str = "probe-iommu";
/// The most faults that are listed.
const MAX_FAULTS: usize = 16;
/// A little longer than a network takes to say that it has no link, or no DHCP server.
const LEASE_TIMEOUT: Duration = Duration::from_secs(41);

/// Lists the devices, and on request drives them. `cpu` is the boot CPU, which this runs on.
pub fn report(machine: &Machine, cpu: ApicId) -> Result<(), OutOfMemory> {
    list(machine);
    list_groups(machine);
    if !machine.has_option(PROBE) && !machine.has_option(PROBE_IOMMU) {
        say(format_args!("devices: not driven; `{PROBE}` takes leases and reads partition tables"));
        return Ok(());
    }
    // The boot map reaches the devices, so this address space is never entered.
    let mut io = AddressSpaceBuilder::new(machine)?;
    let iommu = machine.has_option(PROBE_IOMMU).then(|| enable_iommu(machine, &mut io));
    let iommu = iommu.and_then(|it| it.inspect_err(|why| say(format_args!("iommu: {why}"))).ok());
    list_disks(machine, &mut io, cpu)?;
    take_leases(machine, &mut io, cpu)?;
    let now = machine.clock().now();
    for report in core::iter::from_fn(|| iommu?.poll_faults(now)).take(MAX_FAULTS) {
        say(format_args!("iommu: {report}"));
    }
    Ok(())
}

/// Lists the sets of devices that the IOMMU could keep apart.
fn list_groups(machine: &Machine) {
    match Groups::of(machine) {
        Ok(groups) => groups.iter().for_each(|group| {
            say(format_args!("{} group: {group}", groups.iommu_name()));
        }),
        Err(why) => say(format_args!("iommu: {why}")),
    }
}

/// Reads only configuration space.
fn list(machine: &Machine) {
    for function in machine.pci() {
        let kind = match function.class() {
            [nic::CLASS, ..] => "NIC",
            [disk::CLASS, ..] => "disk controller",
            _ => continue,
        };
        let ((vendor, device), [class, subclass, interface]) = (function.id(), function.class());
        let what = format_args!(
            "device {function}: {kind} {vendor:04x}:{device:04x}, class \
             {class:02x}{subclass:02x}{interface:02x}"
        );
        match driver_for(function) {
            Ok(driver) => say(format_args!("{what}: supported, by the driver {}", driver.name())),
            Err(why) => say(format_args!("{what}: not supported: {why}")),
        }
    }
}

/// Asks for a DHCP lease on every NIC at once, as a network with that `nic` would.
fn take_leases(
    machine: &Machine,
    io: &mut AddressSpaceBuilder,
    cpu: ApicId,
) -> Result<(), OutOfMemory> {
    let adapters = find_nics(machine, io, cpu)?;
    let (plan, log) = (io.arena.zeroed::<Plan>()?, &*io.arena.zeroed::<Log>()?);
    plan.uplinks = adapters.iter().zip(b'a'..=b'z').map(uplink_on).collect();
    let uplinks = 0..plan.uplinks.len();
    let (plugs, adapters) = (&mut core::iter::empty(), &mut adapters.into_iter());
    let parts = Parts { plan, plugs, adapters, log, taps: &[], seed: gather_entropy() };
    let mut fabric = Fabric::new(&mut io.arena, parts)?;

    let deadline = machine.clock().now().after(LEASE_TIMEOUT);
    let leases = loop {
        let now = machine.clock().now();
        fabric.poll(now, &mut |_| {});
        print(log);
        let leases = uplinks.clone().filter(|&uplink| fabric.has_address(uplink)).count();
        if leases == uplinks.len() || now >= deadline {
            break leases;
        }
    };
    fabric.close();
    say(format_args!("devices: {leases} of {} NICs got a DHCP lease", uplinks.len()));
    Ok(())
}

/// An uplink on `adapter`, whose network is named by `letter`.
fn uplink_on((adapter, letter): (&Adapter, u8)) -> Uplink {
    let [[a, b], [c, d]] = adapter.pci.map(u16::to_be_bytes);
    Uplink {
        name: [letter].into_iter().collect(),
        choice: Choice::Pci,
        key: [a, b, c, d, 0, 0],
        has_host: true,
        ..Uplink::new_zeroed()
    }
}

fn print(log: &Log) {
    while !log.is_empty() {
        let bytes = core::iter::from_fn(|| log.pop()).take_while(|&byte| byte != b'\n');
        let mut line = heapless::String::<256>::new();
        bytes.for_each(|byte| _ = line.push(byte.into()));
        say(format_args!("{line}"));
    }
}
