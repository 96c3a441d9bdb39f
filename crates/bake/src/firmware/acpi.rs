//! The ACPI tables of a guest's machine (ACPI 6.5, chapter 5.2).

use acpi_tables::Aml;
use acpi_tables::facs::FACS;
use acpi_tables::fadt::{FADT, FADTBuilder, Flags};
use acpi_tables::gas::{AccessSize, AddressSpace, GAS};
use acpi_tables::madt::{EnabledStatus, IoApic, ProcessorLocalApic};
use acpi_tables::mcfg::MCFG;
use acpi_tables::rsdp::Rsdp;
use acpi_tables::sdt::Sdt;
use acpi_tables::xsdt::XSDT;
use hardtack_manifest::Guest;
use hardtack_manifest::layout::{self, irq, port};
use hardtack_types::low32;
use zerocopy::IntoBytes;

use super::Profile;
use super::dsdt;

const OEM: [u8; 6] = *b"HDTACK";
const OEM_TABLE: [u8; 8] = *b"HARDTACK";
const OEM_REVISION: u32 = 1;

mod spec {
    use zerocopy::little_endian::{U16, U32};
    use zerocopy::{Immutable, IntoBytes};

    pub const HEADER_LEN: u32 = 36;
    /// The FACS needs this alignment, and it suits the other tables.
    pub const ALIGNMENT: usize = 64;
    /// From 2 on, AML integers have 64 bits.
    pub const DSDT_REVISION: u8 = 2;
    pub const MADT_REVISION: u8 = 5;
    pub const RSDT_REVISION: u8 = 1;

    /// 5.2.9: latencies that say there is no C2 and no C3.
    pub const NO_C2: u16 = 101;
    pub const NO_C3: u16 = 1001;
    /// 5.2.9.3. Bit 1, for an 8042, stays clear.
    pub const LEGACY_DEVICES: u16 = 1 << 0;
    pub const NO_VGA: u16 = 1 << 2;

    /// 5.2.12: there are 8259s too.
    pub const PCAT_COMPAT: u32 = 1 << 0;
    pub const CONFORMS_TO_BUS: u16 = 0;
    pub const LEVEL_ACTIVE_HIGH: u16 = 0b11_01;

    /// 5.2.12.5: an interrupt source override.
    #[derive(IntoBytes, Immutable)]
    #[repr(C)]
    pub struct Override([u8; 3], u8, U32, U16);

    impl Override {
        pub fn new(isa_line: u8, pin: u8, flags: u16) -> Self {
            Self([2, 10, 0], isa_line, u32::from(pin).into(), flags.into())
        }
    }

    /// 5.2.12.7: on every processor, with the bus's polarity and trigger, LINT1 is the NMI.
    pub const NMI_ON_LINT1: [u8; 6] = [4, 6, 0xff, 0, 0, 1];
}

/// The RSDP and then every table, for the address `base`.
pub fn tables(guest: &Guest, profile: Profile, base: u64) -> Vec<u8> {
    let mut bytes = vec![0; Rsdp::len()];
    let mut add = |table: &dyn Aml| {
        let offset = bytes.len().next_multiple_of(spec::ALIGNMENT);
        bytes.resize(offset, 0);
        table.to_aml_bytes(&mut bytes);
        base + offset as u64
    };
    let facs = add(&FACS::new());
    let dsdt = add(&table(*b"DSDT", spec::DSDT_REVISION, &dsdt::body(guest, profile)));
    let mut mcfg = MCFG::new(OEM, OEM_TABLE, OEM_REVISION);
    mcfg.add_ecam(layout::ECAM.start, 0, 0, 0);

    let mut xsdt = XSDT::new(OEM, OEM_TABLE, OEM_REVISION);
    xsdt.add_entry(add(&fadt(facs, dsdt)));
    xsdt.add_entry(add(&madt(guest.cpus)));
    xsdt.add_entry(add(&mcfg));
    let rsdp = Rsdp::new(OEM, add(&xsdt));
    bytes[..Rsdp::len()].copy_from_slice(rsdp.as_bytes());
    bytes
}

/// An RSDT. Its `entries` are addresses of 32 bits.
pub fn rsdt(entries: &[u8]) -> Vec<u8> {
    table(*b"RSDT", spec::RSDT_REVISION, entries).as_slice().into()
}

fn table(signature: [u8; 4], revision: u8, body: &[u8]) -> Sdt {
    let mut table = Sdt::new(signature, spec::HEADER_LEN, revision, OEM, OEM_TABLE, OEM_REVISION);
    table.append_slice(body);
    table
}

/// With no SMI command port, the machine is in ACPI mode from the start.
fn fadt(facs: u64, dsdt: u64) -> FADT {
    let ports = |first: u16, len: u8, access| {
        let block = GAS::new(AddressSpace::SystemIo, len * 8, 0, access, first.into());
        (u32::from(first).into(), len, block)
    };
    let mut fadt = FADTBuilder::new(OEM, OEM_TABLE, OEM_REVISION)
        .firmware_ctrl_32(low32(facs))
        .dsdt_64(dsdt)
        .flag(Flags::Wbinvd)
        .flag(Flags::ProcC1)
        .flag(Flags::TmrValExt)
        .flag(Flags::ResetRegSup)
        // These flags say that the PM1 registers lack a sleep button and RTC wake. The power
        // button's flag stays clear, which says that they have one.
        .flag(Flags::SlpButton)
        .flag(Flags::FixRtc);
    fadt.dsdt = low32(dsdt).into();
    fadt.sci_int = u16::from(irq::SCI).into();
    (fadt.pm1a_evt_blk, fadt.pm1_evt_len, fadt.x_pm1a_evt_blk) =
        ports(port::PM1_EVENT, 4, AccessSize::WordAccess);
    (fadt.pm1a_cnt_blk, fadt.pm1_cnt_len, fadt.x_pm1a_cnt_blk) =
        ports(port::PM1_CONTROL, 2, AccessSize::WordAccess);
    (fadt.pm_tmr_blk, fadt.pm_tmr_len, fadt.x_pm_tmr_blk) =
        ports(port::PM_TIMER, 4, AccessSize::DwordAccess);
    (_, _, fadt.reset_reg) = ports(port::ACPI_RESET, 1, AccessSize::ByteAccess);
    fadt.reset_value = layout::ACPI_RESET_VALUE;
    fadt.p_lvl2_lat = spec::NO_C2.into();
    fadt.p_lvl3_lat = spec::NO_C3.into();
    fadt.century = layout::RTC_CENTURY;
    fadt.iapc_boot_arch = (spec::LEGACY_DEVICES | spec::NO_VGA).into();
    fadt.finalize()
}

/// `acpi_tables` has a MADT, but not its flags, overrides or NMI entry.
fn madt(cpus: u8) -> Sdt {
    let mut body = [low32(layout::LOCAL_APIC.0), spec::PCAT_COMPAT].map(u32::to_le_bytes).concat();
    for cpu in 0..cpus {
        body.extend(ProcessorLocalApic::new(cpu, cpu, EnabledStatus::Enabled).as_bytes());
    }
    body.extend(IoApic::new(0, low32(layout::IO_APIC.0), 0).as_bytes());
    body.extend(spec::Override::new(irq::TIMER, irq::TIMER_PIN, spec::CONFORMS_TO_BUS).as_bytes());
    body.extend(spec::Override::new(irq::SCI, irq::SCI, spec::LEVEL_ACTIVE_HIGH).as_bytes());
    body.extend(spec::NMI_ON_LINT1);
    table(*b"APIC", spec::MADT_REVISION, &body)
}
