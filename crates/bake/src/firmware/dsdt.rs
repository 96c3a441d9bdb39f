//! The DSDT: the devices that a guest cannot find by probing.

use std::ops::Range;

use acpi_tables::Aml;
use acpi_tables::aml::{
    AddressSpace, AddressSpaceCacheable, Arg, CreateDWordField, Device, EISAName, IO, If,
    Interrupt, Memory32Fixed, Method, Name, NotEqual, Or, Package, PackageBuilder, Path,
    ResourceTemplate, Return, Scope, Uuid, ZERO,
};
use hardtack_manifest::Guest;
use hardtack_manifest::layout::{self, irq, port, slot};
use hardtack_types::low32;

use super::Profile;

mod spec {
    pub const PCI_EXPRESS_BUS: &str = "PNP0A08";
    pub const PCI_BUS: &str = "PNP0A03";
    pub const MOTHERBOARD: &str = "PNP0C02";
    pub const UART_16550A: &str = "PNP0501";
    pub const RTC: &str = "PNP0B00";
    pub const PVPANIC: &str = "QEMU0001";
    pub const PROCESSOR: &str = "ACPI0007";

    pub const PCI_CONFIG_PORT: u16 = 0xcf8;
    pub const PCI_CONFIG_PORTS: u8 = 8;
    pub const UART_PORTS: u8 = 8;
    pub const RTC_PORT: u16 = 0x70;
    pub const RTC_PORTS: u8 = 2;

    /// OVMF keeps ECAM for 256 buses.
    pub const Q35_ECAM_END: u64 = 0xf000_0000;

    /// ACPI 6.5, 6.2.13: in a `_PRT`, any function of a slot.
    pub const fn any_function(slot: u8) -> u32 {
        (slot as u32) << 16 | 0xffff
    }
    pub const INTA: u8 = 0;

    /// PCI Firmware 3.3, 4.5.
    pub const PCI_OSC: &str = "33db4d5b-1ff7-401c-9657-7441c03dd766";
    /// ACPI 6.5, 6.2.11.
    pub const OSC_UNKNOWN_UUID: u8 = 1 << 2;
}

/// The AML that follows the table's header.
pub fn body(guest: &Guest, profile: Profile) -> Vec<u8> {
    let mut devices = host_bridge(guest.memory, profile);
    devices.extend(fixed_devices());
    for cpu in 0..guest.cpus {
        let (id, uid) = (name("_HID", &spec::PROCESSOR), name("_UID", &cpu));
        devices.extend(device(&format!("C{cpu:03X}"), vec![&id, &uid]));
    }
    let off = Package::new(vec![&layout::SLEEP_TYPE_OFF, &ZERO, &ZERO, &ZERO]);
    let mut body = Scope::raw("\\_SB_".into(), devices);
    name("_S5_", &off).to_aml_bytes(&mut body);
    body
}

/// The host bridge's windows for 32-bit BARs. Firmware chooses addresses by QEMU's map, so its guest
/// has all that it may choose.
fn low_windows(memory: u64, has_firmware: bool) -> Vec<Range<u64>> {
    let [ram, _] = layout::ram(memory);
    match has_firmware {
        true => vec![ram.end..layout::ECAM.start, spec::Q35_ECAM_END..layout::IO_APIC.0],
        false => vec![layout::PCI_WINDOW],
    }
}

fn host_bridge(memory: u64, profile: Profile) -> Vec<u8> {
    use AddressSpaceCacheable::{NotCacheable, PreFetchable};
    let low = low_windows(memory, profile == Profile::Firmware);
    let low = Vec::from_iter(low.iter().map(|low| {
        AddressSpace::new_memory(NotCacheable, true, low32(low.start), low32(low.end - 1), None)
    }));
    // A wide window also gets BARs that are not prefetchable.
    let (kind, high) = match profile {
        Profile::Direct => (PreFetchable, layout::pci_high_window(memory)),
        Profile::DirectWithPci | Profile::Firmware => {
            (NotCacheable, layout::pci_wide_window(memory))
        }
    };
    let high = AddressSpace::new_memory(kind, true, high.start, high.end - 1, None);
    let after_config = spec::PCI_CONFIG_PORT + u16::from(spec::PCI_CONFIG_PORTS);
    let others: [&dyn Aml; 4] = [
        &AddressSpace::new_bus_number(0u16, 0),
        &ports(spec::PCI_CONFIG_PORT, spec::PCI_CONFIG_PORTS),
        &AddressSpace::new_io(0, spec::PCI_CONFIG_PORT - 1, None),
        &AddressSpace::new_io(after_config, u16::MAX, None),
    ];
    let low = low.iter().map(|window| window as &dyn Aml);
    let windows = resources(others.into_iter().chain(low).chain([&high as &dyn Aml]).collect());

    let mut routes = PackageBuilder::new();
    for slot in 0..slot::COUNT {
        let address = spec::any_function(slot);
        let pin = irq::pci(slot);
        routes.add_element(&Package::new(vec![&address, &spec::INTA, &ZERO, &pin]));
    }

    // `_OSC`: no firmware keeps any feature for itself, so the guest is granted all that it asks
    // for.
    let status = Path::new("CDW1");
    let uuid = Uuid::new(spec::PCI_OSC);
    let find_status = CreateDWordField::new(&status, &Arg(3), &ZERO);
    let foreign = NotEqual::new(&Arg(0), &uuid);
    let refuse = Or::new(&status, &status, &spec::OSC_UNKNOWN_UUID);
    let check = If::new(&foreign, vec![&refuse]);
    let answer = Return::new(&Arg(3));

    device(
        "PCI0",
        vec![
            &name("_HID", &EISAName::new(spec::PCI_EXPRESS_BUS)),
            &name("_CID", &EISAName::new(spec::PCI_BUS)),
            &name("_UID", &ZERO),
            &name("_SEG", &ZERO),
            &name("_BBN", &ZERO),
            &windows,
            &name("_PRT", &routes),
            &Method::new("_OSC".into(), 4, true, vec![&find_status, &check, &answer]),
        ],
    )
}

fn fixed_devices() -> Vec<u8> {
    let fixed = |path, id: &dyn Aml, uses: Vec<&dyn Aml>| {
        device(path, vec![&name("_HID", id), &resources(uses)])
    };
    let line = |line: u8| {
        let (consumer, edge, active_low, shared) = (true, true, false, false);
        Interrupt::new(consumer, edge, active_low, shared, line.into())
    };
    let ecam = layout::ECAM;
    let id = EISAName::new;
    let ecam = Memory32Fixed::new(true, low32(ecam.start), low32(ecam.end - ecam.start));
    let (com1, rtc) = (ports(port::COM1, spec::UART_PORTS), ports(spec::RTC_PORT, spec::RTC_PORTS));
    [
        fixed("ECAM", &id(spec::MOTHERBOARD), vec![&ecam]),
        fixed("COM1", &id(spec::UART_16550A), vec![&com1, &line(irq::COM1)]),
        fixed("RTC_", &id(spec::RTC), vec![&rtc, &line(irq::RTC)]),
        fixed("PANC", &spec::PVPANIC, vec![&ports(port::PVPANIC, 1)]),
    ]
    .concat()
}

fn device(path: &str, objects: Vec<&dyn Aml>) -> Vec<u8> {
    let mut bytes = Vec::new();
    Device::new(path.into(), objects).to_aml_bytes(&mut bytes);
    bytes
}

fn name(path: &str, value: &dyn Aml) -> Name {
    Name::new(path.into(), value)
}

fn resources(list: Vec<&dyn Aml>) -> Name {
    name("_CRS", &ResourceTemplate::new(list))
}

fn ports(first: u16, count: u8) -> IO {
    IO::new(first, first, 1, count)
}
