//! A vCPU's registers as vendor-neutral plain data.

use core::fmt;

use hardtack_emulate::Registers;
use hardtack_types::snapshot;

use crate::spec::{attribute, cr0, gpr, rflags};

/// A segment register with its hidden part (the descriptor cache), laid out as in a VMCB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, zerocopy::FromZeros)]
#[repr(C)]
pub struct SegmentState {
    /// The visible part.
    pub selector: u16,
    /// Descriptor bits 40 to 47, then 52 to 55.
    pub attributes: u16,
    /// The limit in bytes, whatever the granularity.
    pub limit: u32,
    /// The linear base address.
    pub base: u64,
}

snapshot!(SegmentState { selector, attributes, limit, base });

impl SegmentState {
    /// The descriptor's privilege level, which for SS is the CPL.
    pub fn privilege(&self) -> u8 {
        hardtack_types::low8((self.attributes >> 5 & 3).into())
    }
}

/// GDTR or IDTR.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DescriptorTable {
    /// The table's linear address.
    pub base: u64,
    /// The offset of its last byte.
    pub limit: u16,
}

snapshot!(DescriptorTable { base, limit });

/// The registers that INIT sets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named by its register")]
pub struct State {
    pub registers: Registers,
    pub rip: u64,
    pub rflags: u64,
    pub cr0: u64,
    pub cr2: u64,
    pub cr3: u64,
    pub cr4: u64,
    pub efer: u64,
    pub es: SegmentState,
    pub cs: SegmentState,
    pub ss: SegmentState,
    pub ds: SegmentState,
    pub fs: SegmentState,
    pub gs: SegmentState,
    pub ldtr: SegmentState,
    pub tr: SegmentState,
    pub gdtr: DescriptorTable,
    pub idtr: DescriptorTable,
}

snapshot!(State {
    registers,
    rip,
    rflags,
    cr0,
    cr2,
    cr3,
    cr4,
    efer,
    es,
    cs,
    ss,
    ds,
    fs,
    gs,
    ldtr,
    tr,
    gdtr,
    idtr
});

impl State {
    /// After INIT and a start-up IPI for `page` (Intel SDM vol. 3, table 10-1), with caches on.
    pub fn real_mode(page: u8) -> Self {
        let segment = |kind| SegmentState {
            attributes: kind | attribute::PRESENT,
            limit: 0xffff,
            ..SegmentState::default()
        };
        let table = DescriptorTable { base: 0, limit: 0xffff };
        let (selector, base) = (u16::from(page) << 8, u64::from(page) << 12);
        Self {
            rflags: rflags::ALWAYS,
            cr0: cr0::ET,
            cs: SegmentState { selector, base, ..segment(attribute::CODE) },
            ldtr: segment(attribute::LDT),
            tr: segment(attribute::BUSY_TSS),
            gdtr: table,
            idtr: table,
            ..Self::default()
        }
        .with_data(segment(attribute::DATA))
    }

    /// Flat 32-bit protected mode with paging off and no IDT, in which every kind of kernel starts.
    pub fn flat(code: u16, data: u16, gdtr: DescriptorTable) -> Self {
        let segment = |selector, kind| SegmentState {
            selector,
            attributes: kind | attribute::PRESENT | attribute::BIG | attribute::GRANULAR,
            limit: u32::MAX,
            base: 0,
        };
        Self {
            cr0: cr0::PE | cr0::ET,
            cs: segment(code, attribute::CODE),
            gdtr,
            idtr: DescriptorTable::default(),
            ..Self::real_mode(0)
        }
        .with_data(segment(data, attribute::DATA))
    }

    fn with_data(self, data: SegmentState) -> Self {
        Self { es: data, ss: data, ds: data, fs: data, gs: data, ..self }
    }
}

/// The registers that explain a crash, a few to a line.
impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rip, rflags, cr0, cr2, cr3, cr4, efer, .. } = self;
        writeln!(f, "rip {:x}:{rip:x} rflags {rflags:x} efer {efer:x}", self.cs.selector)?;
        write!(f, "cr0 {cr0:x} cr2 {cr2:x} cr3 {cr3:x} cr4 {cr4:x}")?;
        write_registers(f, &self.registers)
    }
}

/// Writes the general registers on four new lines.
pub fn write_registers(f: &mut fmt::Formatter<'_>, registers: &Registers) -> fmt::Result {
    gpr::NAMES.iter().zip(registers).enumerate().try_for_each(|(index, (name, value))| {
        write!(f, "{}{name} {value:x}", if index % 4 == 0 { '\n' } else { ' ' })
    })
}
