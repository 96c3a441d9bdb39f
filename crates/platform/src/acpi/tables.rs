//! Finding the tables, and reading the MADT, the SRAT and the smaller ones.

use core::ops::Range;

use hardtack_cpu::ApicId;
use hardtack_manifest::{Uart, UartAccess};
use zerocopy::FromBytes;

use crate::apic::LAST_XAPIC;
use crate::register::Register;

const HEADER: usize = 36;
const BIOS_AREA: Range<u64> = 0xe_0000..0x10_0000;
const EBDA_POINTER: u64 = 0x40e;
/// Large servers have about fifty, most of them SSDTs.
const MAX_TABLES: usize = 128;
/// Far more than a large server's DSDT.
const LONGEST_TABLE: usize = 16 << 20;
const ENABLED: u32 = 1;

/// Reads physical memory, if it can be mapped.
pub trait PhysMemory: Fn(u64, usize) -> Option<&'static [u8]> {}

impl<F: Fn(u64, usize) -> Option<&'static [u8]>> PhysMemory for F {}

/// The firmware's tables, with shortcuts to those that are read most. A missing table is empty.
#[derive(Default)]
pub struct Acpi {
    tables: heapless::Vec<&'static [u8], MAX_TABLES>,
    madt: &'static [u8],
    pub(super) fadt: &'static [u8],
    srat: &'static [u8],
}

#[derive(Debug, PartialEq, Eq)]
pub struct IoApic {
    pub id: u8,
    pub address: u32,
    pub first_gsi: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub struct IrqLine {
    pub gsi: u32,
    pub level: bool,
    pub active_low: bool,
}

/// The value at `offset`, if `bytes` hold all of it.
pub fn field<T: FromBytes>(bytes: &[u8], offset: usize) -> Option<T> {
    T::read_from_prefix(bytes.get(offset..)?).ok().map(|(value, _)| value)
}

/// The register that a generic address structure names (5.2.3.2), if it is memory or a port.
pub(crate) fn generic_address(table: &[u8], offset: usize) -> Option<Register> {
    let address = field::<u64>(table, offset.saturating_add(4)).filter(|&address| address != 0)?;
    match field::<u8>(table, offset)? {
        0 => Some(Register::Memory(address)),
        1 => address.try_into().ok().map(Register::Port),
        _ => None,
    }
}

/// The `(type, bytes)` records that follow the first `skip` bytes of a MADT or SRAT.
fn records(table: &[u8], skip: usize) -> impl Iterator<Item = (u8, &[u8])> {
    let mut rest = table.get(skip..).unwrap_or_default();
    core::iter::from_fn(move || {
        let [kind, length @ 2..=u8::MAX] = field::<[u8; 2]>(rest, 0)? else { return None };
        Some((kind, rest.split_off(..usize::from(length))?))
    })
}

/// The table at `address`, if its header is plausible. A stale pointer leads to arbitrary bytes,
/// which could reserve gibibytes of RAM if they were taken for a table.
fn table(memory: &impl PhysMemory, address: u64) -> Option<&'static [u8]> {
    let header = memory(address, HEADER)?;
    let is_named = field::<[u8; 4]>(header, 0)?.iter().all(u8::is_ascii_graphic);
    let len = field::<u32>(header, 4)? as usize;
    (is_named && (HEADER..=LONGEST_TABLE).contains(&len)).then(|| memory(address, len))?
}

fn rsdp_at(memory: &impl PhysMemory, address: u64) -> Option<&'static [u8]> {
    let first = memory(address, 20).filter(|bytes| bytes.starts_with(b"RSD PTR "))?;
    let sum = first.iter().fold(0u8, |sum, &byte| sum.wrapping_add(byte));
    memory(address, if field::<u8>(first, 15)? >= 2 { 36 } else { 20 }).filter(|_| sum == 0)
}

impl Acpi {
    /// Finds the tables from one of the loader's `rsdps`, or else by the BIOS's convention.
    pub fn find(memory: &impl PhysMemory, rsdps: impl IntoIterator<Item = u64>) -> Option<Self> {
        let ebda = memory(EBDA_POINTER, 2).and_then(|bytes| field::<u16>(bytes, 0));
        let ebda = u64::from(ebda.unwrap_or(0)) << 4;
        let scan = (ebda..ebda.saturating_add(1024)).step_by(16).chain(BIOS_AREA.step_by(16));
        let rsdp = rsdps.into_iter().chain(scan).find_map(|address| rsdp_at(memory, address))?;
        let (root, width) = match field::<u64>(rsdp, 24) {
            Some(xsdt @ 1..) => (xsdt, 8),
            _ => (field::<u32>(rsdp, 16)?.into(), 4),
        };
        let pointers = table(memory, root)?.get(HEADER..)?.chunks_exact(width);
        let address = |bytes| field::<u64>(bytes, 0).or(field::<u32>(bytes, 0).map(u64::from));
        let tables = pointers.filter_map(|pointer| table(memory, address(pointer)?));

        let fadt = tables.clone().find(|table| table.starts_with(b"FACP")).unwrap_or_default();
        let dsdt = [field::<u64>(fadt, 140), field::<u32>(fadt, 40).map(u64::from)];
        let dsdt = dsdt.into_iter().flatten().find_map(|address| table(memory, address));
        let tables = dsdt.into_iter().chain(tables).take(MAX_TABLES).collect();
        let this = Self { tables, fadt, ..Self::default() };
        Some(Self { madt: this.table(b"APIC"), srat: this.table(b"SRAT"), ..this })
    }

    pub(super) fn named(&self, signature: &[u8; 4]) -> impl Iterator<Item = &'static [u8]> {
        self.tables.iter().copied().filter(|table| table.starts_with(signature))
    }

    /// The first table with this signature, header and all. Only the boot map maps it.
    pub fn table(&self, signature: &[u8; 4]) -> &'static [u8] {
        self.named(signature).next().unwrap_or_default()
    }

    /// The address ranges of all tables. Some firmware leaves them in what it calls free RAM.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let ranges = self.tables.iter().map(|table| table.as_ptr_range());
        ranges.map(|Range { start, end }| start.addr() as u64..end.addr() as u64)
    }

    /// The first HPET's registers.
    pub fn hpet(&self) -> Option<Register> {
        generic_address(self.table(b"HPET"), 40).filter(|at| matches!(at, Register::Memory(_)))
    }

    /// The firmware's own console, if the SPCR says that it is a 16550.
    pub fn console(&self) -> Option<Uart> {
        const KINDS_OF_16550: [u8; 3] = [0x00, 0x01, 0x12];
        const DWORDS: u8 = 3;
        let spcr = self.table(b"SPCR");
        field(spcr, 36).filter(|kind| KINDS_OF_16550.contains(kind))?;
        let speeds = [(3, 9600), (4, 19_200), (6, 57_600), (7, 115_200)];
        let speed = speeds.into_iter().find(|&(code, _)| field::<u8>(spcr, 58) == Some(code));
        // An MMIO UART has a clock of its own, so its speed is left as the firmware set it.
        match (generic_address(spcr, 40)?, field::<u8>(spcr, 43)?) {
            (Register::Port(port), _) => {
                Uart::new(UartAccess::Port, port.into(), speed.map(|s| s.1))
            }
            (Register::Memory(at), DWORDS) => Uart::new(UartAccess::Memory32, at, None),
            (Register::Memory(at), _) => Uart::new(UartAccess::Memory8, at, None),
        }
        .ok()
    }

    /// The enabled CPUs. A CPU may be listed twice.
    pub fn cpus(&self) -> impl Iterator<Item = ApicId> {
        records(self.madt, 44).filter_map(|(kind, record)| {
            let (id, flags) = match kind {
                0 => (field::<u8>(record, 3).filter(|&id| id != 0xff)?.into(), 4),
                9 => (field::<u32>(record, 4).filter(|&id| id != u32::MAX)?, 8),
                _ => return None,
            };
            (field::<u32>(record, flags)? & ENABLED != 0).then_some(ApicId(id))
        })
    }

    /// Whether the firmware asks that x2APIC mode stay off, and lists no CPU that needs it (Intel
    /// VT-d 4.1, 8.1).
    pub fn opts_out_of_x2apic(&self) -> bool {
        const X2APIC_OPT_OUT: u8 = 1 << 1;
        field::<u8>(self.table(b"DMAR"), 37).is_some_and(|flags| flags & X2APIC_OPT_OUT != 0)
            && self.cpus().all(|cpu| cpu <= LAST_XAPIC)
    }

    /// The IO-APICs that the MADT lists.
    pub fn io_apics(&self) -> impl Iterator<Item = IoApic> {
        records(self.madt, 44).filter(|(kind, _)| *kind == 1).filter_map(|(_, record)| {
            let address =
                field(record, 4).filter(|&address: &u32| address != 0 && address % 16 == 0)?;
            Some(IoApic { id: field(record, 2)?, address, first_gsi: field(record, 8)? })
        })
    }

    /// The GSI of an ISA interrupt, and the flags of its trigger and polarity.
    pub(super) fn source_override(&self, irq: u32) -> (u32, u16) {
        let source = |record| field::<u8>(record, 3).map(u32::from);
        let found = records(self.madt, 44).find(|&(kind, r)| kind == 2 && source(r) == Some(irq));
        found.and_then(|(_, record)| field(record, 4).zip(field(record, 8))).unwrap_or((irq, 0))
    }

    /// Where an ISA interrupt arrives.
    pub fn isa_line(&self, irq: u8) -> IrqLine {
        let (gsi, flags) = self.source_override(irq.into());
        IrqLine { gsi, active_low: flags & 3 == 3, level: flags >> 2 & 3 == 3 }
    }

    /// The NUMA node of `cpu`.
    pub fn node_of(&self, ApicId(cpu): ApicId) -> u32 {
        let node = records(self.srat, 48).find_map(|(kind, record)| {
            let (id, flags, node) = match kind {
                0 => {
                    let [b1, b2, b3] = field(record, 9)?;
                    let node = u32::from_le_bytes([field(record, 2)?, b1, b2, b3]);
                    (field::<u8>(record, 3)?.into(), field::<u32>(record, 4)?, node)
                }
                2 => (field::<u32>(record, 8)?, field(record, 12)?, field(record, 4)?),
                _ => return None,
            };
            (id == cpu && flags & ENABLED != 0).then_some(node)
        });
        node.unwrap_or(0)
    }

    /// The RAM of a NUMA node.
    pub fn memory_of(&self, node: u32) -> impl Iterator<Item = Range<u64>> {
        records(self.srat, 48).filter_map(move |(kind, record)| {
            let (start, bytes) = (field::<u64>(record, 8)?, field(record, 16)?);
            let wanted = kind == 1 && field(record, 2) == Some(node);
            (wanted && field::<u32>(record, 28)? & ENABLED != 0)
                .then_some(start..start.saturating_add(bytes))
        })
    }
}

#[cfg(test)]
mod tests {
    use hardtack_types::to_usize;

    use super::*;

    fn table(name: &[u8], skip: usize, body: &[&[u8]]) -> Vec<u8> {
        let mut bytes = [name, &vec![0; skip - 4], &body.concat()].concat();
        let length = u32::try_from(bytes.len()).unwrap();
        bytes[4..8].copy_from_slice(&length.to_le_bytes());
        bytes
    }

    /// An ACPI 1.0 machine whose tables lie at 0x1000, 0x2000 and so on.
    fn machine(tables: &[Vec<u8>]) -> Acpi {
        let ram = vec![0; 1 << 20].leak();
        let addresses: Vec<_> = (1..).map(|n: u32| (n << 12).to_le_bytes()).take(4).collect();
        let rsdt = super::tests::table(b"RSDT", HEADER, &[addresses.as_flattened()]);
        for (index, table) in tables.iter().enumerate().chain([(8, &rsdt)]) {
            ram[(index + 1) << 12..][..table.len()].copy_from_slice(table);
        }
        ram[0xf_0010..][..20].copy_from_slice(b"RSD PTR \x51\0\0\0\0\0\0\0\0\x90\0\0");
        let ram = &*ram;
        Acpi::find(&|at, len| ram.get(to_usize(at)..)?.get(..len), Some(0x500)).unwrap()
    }

    #[test]
    fn cpus_and_lines_come_from_the_madt() {
        let records: [&[u8]; 5] = [
            &[0, 8, 0, 2, 1, 0, 0, 0],
            &[0, 8, 1, 3, 0, 0, 0, 0],
            &[9, 16, 0, 0, 0, 4, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0],
            &[1, 12, 7, 0, 0, 0, 0xc0, 0xfe, 24, 0, 0, 0],
            &[2, 10, 0, 4, 20, 0, 0, 0, 0xf, 0],
        ];
        let acpi = machine(&[table(b"APIC", 44, &records)]);
        assert_eq!(acpi.cpus().collect::<Vec<_>>(), [ApicId(2), ApicId(1024)]);
        assert_eq!(
            acpi.io_apics().next(),
            Some(IoApic { id: 7, address: 0xfec0_0000, first_gsi: 24 })
        );
        assert_eq!(acpi.isa_line(4), IrqLine { gsi: 20, level: true, active_low: true });
        assert_eq!(acpi.isa_line(3), IrqLine { gsi: 3, level: false, active_low: false });
    }

    #[test]
    fn the_dmar_can_opt_out_of_x2apic_mode_unless_a_cpu_needs_it() {
        let opts_out = |flags, id: u32| {
            let madt = table(b"APIC", 44, &[&[9, 16, 0, 0], &id.to_le_bytes(), &[1; 8]]);
            machine(&[madt, table(b"DMAR", HEADER, &[&[38, flags]])]).opts_out_of_x2apic()
        };
        assert_eq!([opts_out(3, 254), opts_out(1, 254), opts_out(3, 255)], [true, false, false]);
    }

    #[test]
    fn power_off_comes_from_the_fadt_and_dsdt() {
        let mut fadt = table(b"FACP", 116, &[]);
        (fadt[41], fadt[64], fadt[65]) = (0x20, 0x04, 0x18);
        let code: [&[u8]; 2] = [b"\x70_S5_\x60", b"\x08\\_S5_\x12\x07\x04\x0a\x07\x00\x00\x00"];
        let acpi = machine(&[fadt, table(b"DSDT", HEADER, &code)]);
        assert_eq!(acpi.s5_sleep_types(), Some([7, 0]));
        assert_eq!(acpi.controls(), [Some(Register::Port(0x1804)), None]);
        assert_eq!((acpi.reset(), acpi.pm_timer(), acpi.century()), (None, None, None));
    }

    #[test]
    fn the_power_button_and_its_line_come_from_the_fadt() {
        let mut fadt = table(b"FACP", 116, &[]);
        (fadt[46], fadt[57], fadt[88], fadt[80], fadt[81], fadt[92]) = (9, 0x18, 4, 0x60, 0x18, 32);
        let acpi = machine(&[fadt.clone()]);
        assert_eq!(acpi.fixed_events()[0].unwrap().enable(), Register::Port(0x1802));
        assert_eq!(acpi.general_events().next().unwrap().enable(), Register::Port(0x1870));
        assert_eq!(acpi.sci(), Some(IrqLine { gsi: 9, level: true, active_low: true }));
        let madt = table(b"APIC", 44, &[&[2, 10, 0, 9, 20, 0, 0, 0, 0xd, 0]]);
        let sci = machine(&[fadt, madt]).sci();
        assert_eq!(sci, Some(IrqLine { gsi: 20, level: true, active_low: false }));
    }

    #[test]
    fn the_console_comes_from_the_spcr() {
        let console = |kind, space, width, at: u64| {
            let address = [&[kind, 0, 0, 0, space, 8, 0, width][..], &at.to_le_bytes()].concat();
            let spcr = table(b"SPCR", HEADER, &[&address, &[0, 0, 0, 0, 0, 0, 6]]);
            machine(&[spcr]).console().map(|uart| uart.to_string())
        };
        assert_eq!(console(0, 1, 1, 0x2f8).unwrap(), "ttyS1,57600");
        assert_eq!(console(0x12, 0, 3, 0xfedc_9000).unwrap(), "uart8250,mmio32,0xfedc9000");
        assert_eq!([console(0, 1, 1, 0), console(3, 0, 3, 0x900_0000)], [None, None]);
    }

    #[test]
    fn what_a_stale_pointer_leads_to_is_no_table() {
        let ram = &*vec![0; 32 << 20].leak();
        let is_table = |name: &[u8], len: u32| {
            let header = &*[name, &len.to_le_bytes(), &[0; 28]].concat().leak();
            super::table(&|_, len| Some(if len == HEADER { header } else { &ram[..len] }), 1)
                .is_some()
        };
        assert!(is_table(b"ASF!", 1 << 20));
        assert!(!is_table(b"AP\0C", 44) && !is_table(b"APIC", 20 << 20) && !is_table(b"APIC", 8));
    }

    #[test]
    fn nodes_come_from_the_srat() {
        let mut ram = [0; 40];
        (ram[0], ram[1], ram[2], ram[12], ram[20], ram[28]) = (1, 40, 1, 1, 2, 1);
        let cpu = [0, 16, 1, 5, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        let acpi = machine(&[table(b"SRAT", 48, &[&cpu, &ram])]);
        assert_eq!((acpi.node_of(ApicId(5)), acpi.node_of(ApicId(4))), (1, 0));
        assert_eq!(acpi.memory_of(1).next(), Some(1 << 32..3 << 32));
        assert_eq!(acpi.memory_of(0).next(), None);
    }
}
