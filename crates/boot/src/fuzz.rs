//! The parsers of ACPI, SMBIOS and the loader's parameters, on any firmware.
//!
//! Valid tables must be parsed correctly, and corrupt ones must give results bounded by their size.

use std::time::Duration;

use hardtack_cpu::ApicId;
use hardtack_harness::Input;
use hardtack_platform::internal::{Acpi, PhysMemory, parse_wdat};
use hardtack_types::{low32, to_usize};
use r_efi::efi;
use zerocopy::{FromBytes, IntoBytes};

use crate::params::BootParams;
use crate::smbios;

/// Structures, of which number `n` lies at `(n + 1) << 16`. They are never freed.
#[derive(Default)]
struct Firmware {
    parts: Vec<&'static [u8]>,
    is_sound: bool,
}

impl Firmware {
    fn add(&mut self, input: &mut Input, mut bytes: Vec<u8>) -> u64 {
        self.is_sound &= !(input.once_in(3) && input.mangle(&mut bytes));
        self.parts.push(bytes.leak());
        (self.parts.len() as u64) << 16
    }

    fn table(&mut self, input: &mut Input, name: &[u8], skip: usize, body: &[u8]) -> u64 {
        let len = low32((skip + body.len()) as u64).to_le_bytes();
        self.add(input, [name, &len, &vec![0; skip - 8], body].concat())
    }

    fn memory(&self) -> impl PhysMemory {
        |at, len| {
            let part = self.parts.get(to_usize(at >> 16).checked_sub(1)?)?;
            part.get(to_usize(at & 0xffff)..)?.get(..len)
        }
    }
}

/// Makes the byte at `at` such that all of `bytes` add up to zero.
fn seal(bytes: &mut [u8], at: usize) {
    bytes[at] = bytes.iter().fold(0_u8, |sum, byte| sum.wrapping_sub(*byte));
}

/// The harness.
pub fn harness(input: &mut Input) {
    let firmware = &mut Firmware { is_sound: true, ..Firmware::default() };
    input.pick(&[acpi, parameters, uuid, watchdog])(input, firmware);
}

/// Records of any of `kinds`, mostly as long as the specification has them.
fn records(input: &mut Input, kinds: &[(u8, u8)]) -> Vec<u8> {
    let record = |input: &mut Input| {
        let (kind, len) = input.pick(kinds);
        let mut record = vec![0; len.into()];
        record.iter_mut().for_each(|byte| *byte = input.u8() & input.pick(&[1, 0xff]));
        record[..2].copy_from_slice(&[kind, len]);
        record
    };
    (0..input.below(5)).flat_map(|_| record(input)).collect()
}

fn acpi(input: &mut Input, firmware: &mut Firmware) {
    let ids = input.bytes(4);
    let cpus = Vec::from_iter(ids.iter().flat_map(|&id| [0, 8, 0, id, 1, 0, 0, 0]));
    let madt = [cpus, records(input, &[(1, 12), (2, 10), (9, 16), (0, 8), (127, 2)])].concat();
    let srat = records(input, &[(0, 16), (1, 40), (2, 24)]);
    let off = [&input.bytes(4), &b"_S5_\x12\x07\x04\x0a\x05\x01"[..]].concat();
    let mut fadt = vec![0; input.pick(&[116, 244, 276]) - 36];
    (0..4).for_each(|_| _ = input.mangle(&mut fadt[8..]));
    let (spcr, hpet) = (input.bytes(44), input.bytes(20));
    let tables = [
        firmware.table(input, b"APIC", 44, &madt),
        firmware.table(input, b"SRAT", 48, &srat),
        firmware.table(input, b"SSDT", 36, &off),
        firmware.table(input, b"FACP", 36, &fadt),
        firmware.table(input, b"SPCR", 36, &spcr),
        firmware.table(input, b"HPET", 36, &hpet),
    ];
    let is_old = input.flag();
    let (old, new) = (tables.map(low32), tables);
    let root =
        firmware.table(input, b"ROOT", 36, if is_old { old.as_bytes() } else { new.as_bytes() });
    let revision = if is_old { 0 } else { 2 };
    let mut rsdp = [b"RSD PTR \0\0\0\0\0\0\0", &[revision][..], [root; 3].as_bytes()].concat();
    seal(&mut rsdp[..20], 8);
    let rsdp = firmware.add(input, rsdp);

    let Some(acpi) = Acpi::find(&firmware.memory(), [input.number(), rsdp]) else {
        return assert!(!firmware.is_sound);
    };
    if firmware.is_sound {
        let listed = ids.iter().filter(|&&id| id != 0xff).map(|&id| ApicId(id.into()));
        assert!(acpi.cpus().take(listed.clone().count()).eq(listed));
        input.reach("a way to power off", acpi.s5_sleep_types() == Some([5, 1]));
    }
    let found =
        acpi.cpus().count() + acpi.io_apics().count() + acpi.memory_of(input.below(2)).count();
    assert!(found <= firmware.parts.concat().len() && acpi.ranges().all(|at| at.start <= at.end));
    assert!(acpi.io_apics().all(|chip| chip.address != 0 && chip.address % 16 == 0));
    let events = acpi.fixed_events().into_iter().flatten().chain(acpi.general_events());
    events.for_each(|events| assert!(events.bytes != 0 && events.enable() != events.status));
    let registers = [acpi.hpet(), acpi.pm_timer(), acpi.sleep_control(), acpi.reset().unzip().0];
    registers.into_iter().chain(acpi.controls()).flatten().for_each(|at| _ = at.pages(4));
    _ = (acpi.isa_line(input.u8()), acpi.sci(), acpi.node_of(ApicId(input.below(2))));
    _ = acpi.opts_out_of_x2apic();
    _ = (
        acpi.console(),
        acpi.handover(),
        acpi.century(),
        acpi.s5_sleep_types(),
        acpi.has_fixed_button(),
    );
}

fn parameters(input: &mut Input, firmware: &mut Firmware) {
    let text = [input.pick(&[&b"acpi_rsdp=0x"[..], b""]), &input.bytes(16), b"\0"].concat();
    let line = firmware.add(input, text);
    let listed = [efi::ACPI_20_TABLE_GUID.as_bytes(), 0x7777_u64.as_bytes()].concat();
    let tables = firmware.add(input, listed);
    let system = firmware.add(input, [&[0; 13][..], &[1, tables]].concat().as_bytes().into());
    let descriptor = [input.below(16), input.number(), 0, input.number(), input.number(), 0];
    let map = firmware.add(input, descriptor.as_bytes().into());
    // It may lead to itself.
    let (next, kind) = (input.pick(&[0, map + (1 << 16)]), input.pick(&[1, 4]));
    let data = [next, 40 << 32 | kind, input.number(), input.number(), tables, input.number(), 0];
    let data = firmware.add(input, data.as_bytes().into());

    let mut page = [0; 4096];
    page[0x250..][..8].copy_from_slice(&input.mostly(&[0, data]).to_le_bytes());
    page[0x228..][..4].copy_from_slice(&low32(line).to_le_bytes());
    for (at, len) in [(0, 0x40), (0xc0, 12), (0x1e8, 8), (0x210, 0x1c), (0x2d0, 40)] {
        input.mangle(&mut page[at..][..len]);
    }
    if input.once_in(16) {
        page[input.below(0x300)..].fill(0xff);
    }
    let mut params = BootParams::read_from_prefix(&page).unwrap().0;
    params.sanitize();
    if input.flag() {
        let size = to_usize(input.mostly(&[48]));
        params.set_efi(input.mostly(&[system]), map..map + input.pick(&[48, 40]), size);
    }

    let memory = &firmware.memory();
    let line = params.command_line(memory);
    assert!(line.is_ascii() && line.len() <= 64);
    input.reach("UEFI's root pointer", params.rsdps(memory, &line).any(|at| at == 0x7777));
    assert!(params.ranges(memory).all(|(range, _)| range.start <= range.end));
    assert!(
        params.ranges(memory).count() <= 128 + 64 * 6
            && params.initrd().start <= params.initrd().end
    );
    _ = (
        params.screen(),
        params.loader(),
        smbios::System::find(memory, params.smbios_entries(memory)).map(|it| it.serial().is_some()),
    );
}

fn uuid(input: &mut Input, firmware: &mut Firmware) {
    let uuid = [&[7][..], &input.array::<15>()].concat();
    let before = [&[0, 4, 0, 0][..], input.pick(&[&b"\0\0"[..], b"a\0b\0\0"])].concat();
    let table = [
        before.repeat(input.below(3)),
        vec![1, 24, 0, 0, 0, 0, 0, 2],
        uuid.clone(),
        b"a\0 S1 \0\0".into(),
    ]
    .concat();
    let (len, at) = (table.len() as u64, firmware.add(input, table));
    let mut entry;
    if input.flag() {
        entry = [b"_SM3_\0\0\0", [len << 32, at, 0].as_bytes()].concat();
        seal(&mut entry[..0x18], 5);
    } else {
        entry = [b"_SM_\0\0\0\0", [0, len << 48, at].as_bytes()].concat();
        seal(&mut entry[0x10..0x1f], 5);
    }
    let entry = firmware.add(input, entry);
    let system = smbios::System::find(&firmware.memory(), [entry].into_iter());
    let found = system.as_ref().and_then(|system| system.serial().zip(system.uuid()));
    assert!(
        !firmware.is_sound || found.is_some_and(|found| found.0 == "S1" && found.1[..] == uuid)
    );
}

fn watchdog(input: &mut Input, _: &mut Firmware) {
    let [period, most, least] = [600, 1023, 2].map(|usual| low32(input.mostly(&[usual])));
    let mut table = [&[0; 48], [period, most, least, 1, 0].as_bytes()].concat();
    for _ in 0..input.below(24) {
        let (action, instruction) =
            (input.pick(&[1, 6, 9, 11, 17, 32, 33]), input.pick(&[2, 0x83, 0]));
        table.extend([
            action,
            instruction,
            0,
            0,
            input.below(2),
            32,
            input.u8(),
            1 + input.below(3),
        ]);
        table.extend([input.mostly(&[0x460]), input.u64()].as_bytes());
    }
    input.mangle(&mut table);
    let Some(found) = parse_wdat(&table, Duration::from_secs(input.number())) else { return };
    assert!(found.pages().all(|pages| pages.bytes() <= 8192));
    input.reach("a watchdog", !found.to_string().is_empty());
}

#[test]
fn any_firmware_gives_bounded_answers() {
    hardtack_harness::check(
        harness,
        1000,
        &["a way to power off", "UEFI's root pointer", "a watchdog"],
    );
}
