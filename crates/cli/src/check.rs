//! `hardtack check`: validates an appliance, and says what a machine must have to run it.

use hardtack_bake::{BootInfo, Creation, ImageFile, Needs, Size, Storage};
use hardtack_manifest::Cores;
use hardtack_manifest::network::{Choice, Mac, Mode, Plan, Uplink};
use hardtack_manifest::trailer::{Selector, SelectorKind};
use miette::{Result, bail};

use crate::progress::Step;
use crate::{Selection, print};

/// What the selected appliance file or image needs of a machine, and what its guests boot.
pub fn examine(selection: &Selection) -> Result<(Needs, Vec<BootInfo>)> {
    if let Some(image) = selection.image()? {
        let image = ImageFile::open(image)?;
        return Ok((image.needs(), image.boot_info()));
    }
    let appliance = selection.load()?;
    let step = Step::begin("checking", Vec::from_iter(appliance.guests()).join(", "));
    let needs = appliance.dry_run(&mut |progress| step.report(progress))?;
    Ok((needs, appliance.boot_info().cloned().collect()))
}

/// Describes what each guest boots.
pub fn describe_boots<'a>(guests: impl IntoIterator<Item = &'a BootInfo>) -> String {
    guests.into_iter().map(|info| format!("guest {} boots:\n{info}", info.guest)).collect()
}

pub fn run(selection: &Selection) -> Result<()> {
    let (needs, guests) = examine(selection)?;
    let mut rows = vec![
        ("CPU", extensions(&needs)),
        ("cores", cores(&needs)?),
        ("RAM", Size(needs.memory).to_string()),
    ];
    rows.extend(needs.iommu.then(|| ("IOMMU", "VT-d or AMD-Vi".into())));
    rows.extend(
        needs.pci.iter().map(|(function, guest)| ("PCI", format!("{function}, for {guest}"))),
    );
    if let Some(plan) = &needs.networks {
        let drivers = needs.nic_drivers.join(" or ");
        for (index, uplink) in (0u8..).zip(&*plan.uplinks) {
            let which = match needs.driven_nics.get(&index.into()) {
                None => format!("{} ({drivers})", nic(uplink)),
                Some((Selector { kind: SelectorKind::SpareNic, .. }, guest)) => {
                    format!("the first that the host has no driver for (Linux, in {guest})")
                }
                Some((function, guest)) => format!("{function} (Linux, in {guest})"),
            };
            let addressing = describe_addressing(uplink);
            let networks = Vec::from_iter(networks_on(plan, index)).join(", ");
            rows.push(("NIC", format!("{which}{addressing}, for {networks}")));
        }
    }
    for Storage { target, guests, len, creation, .. } in &needs.storage {
        let least = if *len == 0 { String::new() } else { format!(" of at least {}", Size(*len)) };
        let drivers = needs.disk_drivers.join(" or ");
        let guests = if guests.is_empty() { "the host".into() } else { guests.join(", ") };
        let room = creation.map_or(String::new(), |Creation { size, apart_from, .. }| {
            let size = size.map_or("the rest".into(), |size| Size(size).to_string());
            let apart = apart_from.map_or(String::new(), |other| format!(" without {other}"));
            format!(", or {size} of a blank disk{apart}")
        });
        rows.push(("storage", format!("{target}{least}{room} ({drivers}), for {guests}")));
    }
    let rows = String::from_iter(rows.iter().map(|(topic, text)| format!("  {topic:9}{text}\n")));
    let file = selection.file()?.display();
    let guests = describe_boots(&guests);
    print(&format!("{file} is sound. A machine must have:\n{rows}{guests}"))
}

fn extensions(needs: &Needs) -> String {
    let describe = |&backend: &&str| match backend {
        "amd-v" => "AMD-V with nested paging",
        _ => "VT-x with EPT and unrestricted guests",
    };
    Vec::from_iter(needs.backends.iter().map(describe)).join(", or ")
}

fn cores(needs: &Needs) -> Result<String> {
    let fewest = match [1, 2].map(|threads| needs.fewest_cores(threads)) {
        [Some(plain), Some(paired)] if paired < plain => {
            format!("{plain}, or {paired} with two threads each")
        }
        [Some(plain), _] => plain.to_string(),
        [None, _] => {
            let most = hardtack_bake::MAX_CPUS;
            bail!(help = "lower `pin` or `cpus`", "no machine of up to {most} CPUs fits the guests")
        }
    };
    let vcpus = needs.guests.iter().map(|guest| usize::from(guest.cpus)).sum::<usize>();
    Ok(match needs.cores {
        Cores::Own if !needs.direct_interrupts.is_empty() => {
            format!("{fewest}, with x2APICs, for direct interrupts")
        }
        Cores::Own => format!("{fewest}; one more keeps the host's I/O off the guests'"),
        Cores::Shared => format!("{fewest}; with fewer than {vcpus}, guests take turns"),
    })
}

/// Describes which of the machine's NICs `uplink` selects.
pub fn nic(uplink: &Uplink) -> String {
    let [high, low, bus, function, ..] = uplink.key;
    match uplink.choice {
        Choice::Automatic => "any with a link".into(),
        Choice::Mac => Mac(uplink.key).to_string(),
        Choice::Pci => {
            format!("{high:02x}{low:02x}:{bus:02x}:{:02x}.{}", function >> 3, function & 7)
        }
    }
}

fn describe_addressing(uplink: &Uplink) -> String {
    let vlan = (uplink.vlan != 0).then(|| format!(", on VLAN {}", uplink.vlan));
    let address = uplink.has_host.then(|| match uplink.address.address.get() {
        Some(_) => format!(", as {}", uplink.address),
        None => ", with a DHCP server".into(),
    });
    vlan.into_iter().chain(address).collect()
}

fn networks_on(plan: &Plan, uplink: u8) -> impl Iterator<Item = String> {
    let networks = plan.networks.iter().filter(|network| network.mode != Mode::Isolated);
    networks.filter(move |network| network.uplink == uplink).map(|n| format!("network {}", n.name))
}
