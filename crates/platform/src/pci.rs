//! The machine's PCI functions and their configuration space, as the firmware set them up.
//!
//! Segment 0 is reached by ports where they work, as firmware misdescribes ECAM more often than it
//! breaks those. They reach the first 256 bytes of a function. The ports are a pair, and
//! only the boot map has ECAM, so all of this is for the boot CPU before it starts on its job.
//! After that only the block service comes here, to stop the DMA of a disk that has failed.

use core::arch::asm;
use core::fmt;
use core::ops::Range;

use hardtack_types::{PAGE_SIZE, low8, low16, pci};
use x86::io::{inl, outl, outw};
use zerocopy::FromBytes;
use zerocopy::little_endian::{U16, U64};

/// One entry of the MCFG table (PCI Firmware 3.3, 4.1.2). `base` is where bus 0 would be.
#[derive(FromBytes)]
#[repr(C)]
struct Window {
    base: U64,
    segment: U16,
    first_bus: u8,
    last_bus: u8,
    _reserved: [u8; 4],
}
const MCFG_ENTRIES: usize = 44;
static_assertions::assert_eq_size!(Window, [u8; 16]);

fn windows(mcfg: &[u8]) -> impl Iterator<Item = Window> {
    let entries = mcfg.get(MCFG_ENTRIES..).unwrap_or_default().chunks_exact(size_of::<Window>());
    entries.filter_map(|entry| Window::read_from_bytes(entry).ok())
}

/// Where ACPI's table says that a function's configuration space is.
pub(crate) fn ecam_of(mcfg: &[u8], function: Function) -> Option<u64> {
    let [bus, _] = function.number.to_be_bytes();
    let has_it = |it: &Window| {
        it.base != 0
            && it.segment == function.segment
            && (it.first_bus..=it.last_bus).contains(&bus)
    };
    let base = windows(mcfg).find(has_it)?.base.get();
    Some(base)
        .filter(|base| base.is_multiple_of(PAGE_SIZE))?
        .checked_add(u64::from(function.number) << 12)
}

/// A PCI function that is present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    /// The PCI segment (domain).
    pub segment: u16,
    /// Its bus, device and function numbers, in 8, 5 and 3 bits.
    pub number: u16,
    /// Where its segment's ECAM starts, or zero to use the ports.
    ecam: u64,
}

/// Every function, by bus. `mcfg` is ACPI's table, and `map` puts a range in the boot map.
///
/// Every bus number is scanned, as nothing but AML lists the root buses. Internal to Hardtack's
/// crates.
#[doc(hidden)]
pub fn functions(
    mcfg: &[u8],
    mut map: impl FnMut(Range<u64>) -> bool,
) -> impl Iterator<Item = Function> {
    // SAFETY: the address port only selects a register.
    let has_ports = unsafe {
        outl(pci::CONFIG_ADDRESS_PORT, pci::CONFIG_ADDRESS_ENABLE);
        inl(pci::CONFIG_ADDRESS_PORT) == pci::CONFIG_ADDRESS_ENABLE
    };
    let windows =
        windows(mcfg).filter_map(move |Window { base, segment, first_bus, last_bus, .. }| {
            let at = |bus: u64| base.get().saturating_add(bus << 20);
            let range = at(first_bus.into())..at(u64::from(last_bus).wrapping_add(1));
            let wanted = base != 0 && !(has_ports && segment == 0) && map(range);
            wanted.then_some((segment.get(), base.get(), first_bus..=last_bus))
        });
    let segments = has_ports.then_some((0, 0, 0..=u8::MAX)).into_iter().chain(windows);
    let devices = segments.flat_map(|(segment, ecam, buses)| {
        let numbers = u16::from(*buses.start()) << 8..=u16::from(*buses.end()) << 8 | 0xff;
        numbers.step_by(8).map(move |number| Function { segment, number, ecam })
    });
    devices.filter(|first| first.is_present()).flat_map(|first| {
        let count = if first.read8(pci::HEADER_TYPE) & pci::HEADER_TYPE_MFD != 0 { 8 } else { 1 };
        let all = (0..count).map(move |index| Function { number: first.number | index, ..first });
        all.filter(|function| function.is_present())
    })
}

impl Function {
    fn is_present(self) -> bool {
        !matches!(self.id().0, 0 | u16::MAX)
    }

    /// Its vendor and device IDs.
    pub fn id(self) -> (u16, u16) {
        (self.read16(0), self.read16(2))
    }

    /// Its class, subclass and programming interface.
    pub fn class(self) -> [u8; 3] {
        let [class @ .., _revision] = self.read32(pci::CLASS_REVISION).to_be_bytes();
        class
    }

    /// Whether it is a PCI-to-PCI bridge.
    pub fn is_bridge(self) -> bool {
        self.read8(pci::HEADER_TYPE) & !pci::HEADER_TYPE_MFD == pci::HEADER_TYPE_BRIDGE
    }

    /// Whether it is a bridge with `other` behind it.
    pub fn leads_to(self, other: Self) -> bool {
        let ([_, first, last, _], [bus, _]) =
            (self.read32(pci::PRIMARY_BUS).to_le_bytes(), other.number.to_be_bytes());
        self.is_bridge() && self.segment == other.segment && (first.max(1)..=last).contains(&bus)
    }

    /// The ID and offset of each capability. A list that loops is cut short.
    pub fn capabilities(self) -> impl Iterator<Item = (u8, u8)> {
        let follow =
            move |link| Some(self.read8(link) & !3).filter(|&at| at >= pci::STD_HEADER_SIZEOF);
        let first = follow(pci::CAPABILITY_LIST)
            .filter(|_| self.read16(pci::STATUS) & pci::STATUS_CAP_LIST != 0);
        let offsets = core::iter::successors(first, move |at| follow(at | 1));
        offsets.take(48).map(move |at| (self.read8(at), at))
    }

    /// The addresses of its configuration space, unless that is reached by ports.
    pub fn window(self) -> Option<Range<u64>> {
        let start = self.ecam.wrapping_add(u64::from(self.number) << 12);
        (self.ecam != 0).then_some(start..start.saturating_add(1 << u8::BITS))
    }

    /// Clears Bus Master Enable. That stops DMA, which includes sending MSIs.
    pub fn stop_mastering(self) {
        // SAFETY: this only stops DMA.
        unsafe { self.write16(pci::COMMAND, self.read16(pci::COMMAND) & !pci::COMMAND_MASTER) }
    }

    /// The byte at `offset`.
    pub fn read8(self, offset: u8) -> u8 {
        low8((self.read32(offset) >> ((offset & 3) << 3)).into())
    }

    /// The aligned word that holds `offset`.
    pub fn read16(self, offset: u8) -> u16 {
        low16((self.read32(offset) >> ((offset & 2) << 3)).into())
    }

    /// The aligned dword that holds `offset`.
    #[inline(never)]
    pub fn read32(self, offset: u8) -> u32 {
        let value;
        // SAFETY: reading configuration space has no effect. Some AMD CPUs decode ECAM only for
        // accesses through EAX.
        unsafe {
            match self.select(offset & !3) {
                Ok(at) => asm!("mov eax, [{}]", in(reg) at, out("eax") value, options(nostack)),
                Err(port) => value = inl(port),
            }
        }
        value
    }

    /// Writes the aligned word that holds `offset`.
    ///
    /// # Safety
    /// The write must not make the function decode or write memory that it does not own.
    #[inline(never)]
    pub unsafe fn write16(self, offset: u8, value: u16) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.select(offset & !1) {
                Ok(at) => asm!("mov [{}], ax", in(reg) at, in("ax") value, options(nostack)),
                Err(port) => outw(port, value),
            }
        }
    }

    /// Writes the aligned dword that holds `offset`.
    ///
    /// # Safety
    /// As for [`write16`](Self::write16).
    #[inline(never)]
    pub unsafe fn write32(self, offset: u8, value: u32) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.select(offset & !3) {
                Ok(at) => asm!("mov [{}], eax", in(reg) at, in("eax") value, options(nostack)),
                Err(port) => outl(port, value),
            }
        }
    }

    /// A register's ECAM address, or else the data port at which it has just been selected.
    fn select(self, offset: u8) -> Result<u64, u16> {
        if self.ecam != 0 {
            return Ok(self.ecam.wrapping_add(u64::from(self.number) << 12 | u64::from(offset)));
        }
        // SAFETY: the address port only selects a register.
        unsafe {
            outl(
                pci::CONFIG_ADDRESS_PORT,
                pci::CONFIG_ADDRESS_ENABLE | u32::from(self.number) << 8 | u32::from(offset & !3),
            )
        };
        Err(pci::CONFIG_DATA_PORT | u16::from(offset & 3))
    }
}

/// Its address, as `lspci` writes it.
impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [bus, rest] = self.number.to_be_bytes();
        if self.segment != 0 {
            write!(f, "{:04x}:", self.segment)?;
        }
        write!(f, "{bus:02x}:{:02x}.{}", rest >> 3, rest & 7)
    }
}
