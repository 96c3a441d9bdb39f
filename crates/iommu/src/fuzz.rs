//! Property tests of what firmware and devices say, and their fuzz targets.

use hardtack_harness::Input;
use hardtack_mmu::Extent;

use crate::acpi::{Layout, Reserved};
use crate::acs;
use crate::builder::{bridge, device, dmar, id, ivrs};
use crate::error::Error;
use crate::topology::{Function, Kind, Topology};

/// A machine with a root port for each unit, and a device behind each port. Its IO-APICs have the
/// numbers of their units, and the first device has a reserved region.
struct Machine {
    functions: Vec<Function>,
    /// Each unit's port, device and IO-APIC.
    names: Vec<[String; 3]>,
    region: Extent,
}

impl Machine {
    fn draw(input: &mut Input) -> Self {
        let buses = 1..2 + input.below(4u8);
        let names = Vec::from_iter(buses.clone().map(|bus| {
            let slot = format!("{:02x}.{}", input.below(32), input.below(8));
            [format!("00:{bus:02x}.0"), format!("{bus:02x}:{slot}"), format!("f0:{bus:02x}.1")]
        }));
        let ports = buses.zip(&names).map(|(bus, it)| bridge(&it[0], Kind::RootPort, bus..=bus));
        let functions = ports.chain(names.iter().map(|it| device(&it[1]))).collect();
        let start = u64::from(input.u32()) << 12;
        Self { functions, names, region: Extent::covering(start..start + 1 + input.below(1 << 30)) }
    }

    /// Each unit's number, registers and names.
    fn units(&self) -> impl Iterator<Item = (u8, u64, &[String; 3])> {
        (0..).zip(&self.names).map(|(n, names)| (n, 0xfed9_0000 + (u64::from(n) << 16), names))
    }

    /// A sound table says what was put in it. A damaged one is refused, or gives answers in range.
    fn check(
        mut self,
        input: &mut Input,
        mut table: Vec<u8>,
        parse: fn(&[u8]) -> Result<Layout, Error>,
    ) {
        let mut is_damaged = input.mangle(&mut table[36..]);
        if input.once_in(8) {
            table.truncate(1 + input.below(table.len()));
            is_damaged = true;
        }
        if input.once_in(8) {
            let function = &mut self.functions[input.below(self.names.len())];
            function.kind = input.pick(&[Kind::Endpoint, Kind::ExpressToPci, Kind::PciBridge]);
            function.buses = input.below(4)..=input.u8();
            is_damaged = true;
        }
        let Ok(layout) = parse(&table) else {
            assert!(is_damaged, "a sound table was refused");
            return input.reach("a refusal", true);
        };
        input.reach("a damaged table that is read", is_damaged);
        input.reach("a sound table", !is_damaged);
        let count = match layout {
            Layout::Dmar(dmar) => dmar.units().count(),
            Layout::Ivrs(ivrs) => ivrs.units().inspect(|it| it.devices().for_each(drop)).count(),
        };
        let topology = Topology(&self.functions);
        layout.forbids_remapping(topology, &[0, 1]);
        for ((number, _, names), function) in self.units().zip(&self.functions[self.names.len()..])
        {
            let (unit, requesters) = layout.locate(topology, function);
            let io_apic = layout.io_apic(topology, number);
            let mut regions = Vec::new();
            let mut collect = |region: Reserved| {
                regions.push(region.pages);
                Ok(())
            };
            layout.reserved(topology, function.address, &mut collect).unwrap();

            assert!(unit.into_iter().chain(io_apic.map(|it| it.0)).all(|unit| unit < count));
            assert_eq!(requesters.ids[0], function.address.number);
            assert!(regions.iter().all(|pages| pages.bytes() != 0 && pages.range().end <= 1 << 52));
            if !is_damaged {
                let own = usize::from(number);
                assert_eq!((unit, io_apic), (Some(own), Some((own, id(&names[2])))));
                assert_eq!(regions, Vec::from_iter((own == 0).then_some(self.region)));
            }
        }
    }
}

/// A DMAR, whose scopes name a device by its port or by its path.
pub fn dmar(input: &mut Input) {
    let machine = Machine::draw(input);
    let path = |[port, device, _]: &[String; 3]| format!("{port}/{}", &device[3..]);
    let mut records = Vec::from_iter(machine.units().map(|(number, address, names)| {
        let includes_all = usize::from(number) + 1 == machine.names.len() && input.flag();
        let scope = match input.flag() {
            _ if includes_all => Vec::new(),
            true => dmar::scope(dmar::BRIDGE, 0, &names[0]),
            false => dmar::scope(dmar::ENDPOINT, 0, &path(names)),
        };
        let others =
            [dmar::scope(dmar::IO_APIC, number, &names[2]), dmar::scope(dmar::HPET, 0, "00:1f.7")];
        dmar::drhd(address, includes_all, &[scope, others.concat()])
    }));
    let region = machine.region.range();
    records.push(dmar::rmrr(region.start, region.end - 1, &[&path(&machine.names[0])]));
    records.push(dmar::atsr(&["00:01.0"]));
    let table = dmar::dmar(input.u8(), &records);
    machine.check(input, table, |table| Layout::parse(table, &[]));
}

/// An IVRS, which describes each unit in one type of IVHD or in several.
pub fn ivrs(input: &mut Input) {
    let machine = Machine::draw(input);
    let kinds = &[0x10, 0x11, 0x40][..1 + input.below(3)];
    let mut records = Vec::new();
    for (number, address, [_, device, io_apic]) in machine.units() {
        let [first, last] = ["00.0", "1f.7"].map(|slot| format!("{}{slot}", &device[..3]));
        let entries = [
            input.pick(&[
                ivrs::select(device, 0),
                ivrs::range(&first, &last),
                ivrs::alias_range(&first, &last, "00:14.4"),
            ]),
            input.pick(&[
                ivrs::padding(),
                ivrs::hpet("00:14.0"),
                ivrs::acpi_device("00:14.5", 0x40, b"AMDI0020", "0"),
            ]),
            ivrs::io_apic(number, io_apic, input.u8()),
        ];
        records.extend(kinds.iter().map(|&kind| ivrs::ivhd([kind, 0], address, 0, &entries)));
    }
    let (device, region) = (&*machine.names[0][1], machine.region);
    let kind = [input.pick(&[0x21, 0x22]), input.pick(&[3, 7, 8])];
    records.push(ivrs::ivmd(kind, [device; 2], region.start().0, region.bytes()));
    let table = ivrs::ivrs(input.u32(), &records);
    machine.check(input, table, |table| Layout::parse(&[], table));
}

/// A list of extended capabilities: the search ends, and only an ACS control register is written.
pub fn capabilities(input: &mut Input) {
    let mut space = [0u32; 1024];
    for dword in [0x40, 0x42, 0x80, 0x3fc, 0x3ff] {
        let next = input.mostly(&[0, 0x100, 0x108, 0x200, 0xff0, 0xffc, 0x40]);
        space[dword] = hardtack_types::low32(next << 20 | input.mostly(&[0x1_0001, 0x1_000d]));
    }
    let noise = input.u32();
    let read = |at: u16| match space[usize::from(at / 4)] {
        0 => noise,
        header => header,
    };
    let Some(at) = acs::find(&read) else { return input.reach("none", true) };
    assert!(at >= 0x100 && at % 4 == 0 && read(at) & 0xffff == 0xd);
    let (control, _) = acs::enabling(&read, at, (0x8086, input.pick(&[0x1901, 0xa110])));
    assert!((at + 4..=at + 8).contains(&control) && control < 0x1000);
    input.reach("a later one", at != 0x100);
}

#[cfg(test)]
mod tests {
    use hardtack_harness::check;

    const GOALS: [&str; 3] = ["a sound table", "a damaged table that is read", "a refusal"];

    #[test]
    fn a_dmar_is_read_as_written_or_refused() {
        check(super::dmar, 3000, &GOALS);
    }

    #[test]
    fn an_ivrs_is_read_as_written_or_refused() {
        check(super::ivrs, 3000, &GOALS);
    }

    #[test]
    fn any_list_of_capabilities_is_searched_safely() {
        check(super::capabilities, 3000, &["none", "a later one"]);
    }
}
