//! What the loader says about the machine (Linux's Documentation/arch/x86/zero-page.rst).

use core::mem::offset_of;
use core::ops::Range;

use hardtack_platform::internal::{PhysMemory, Surface, field, options};
use hardtack_types::{PAGE_SIZE, high32, join32, low32, to_usize};
use r_efi::efi;
use static_assertions::const_assert_eq;
use zerocopy::FromBytes;

/// The longest command line that is kept.
pub(crate) const COMMAND_LINE: usize = 2047;
pub(crate) const E820_COUNT: usize = 0x1e8;
pub(crate) const E820_TABLE: usize = 0x2d0;
const E820_RAM: u32 = 1;
const E820_ENTRY: usize = 20;

/// The kinds of `setup_data`: more of the memory map, and where UEFI's tables were before kexec.
const MORE_E820: u32 = 1;
const KEXEC_EFI: u32 = 4;
const KEXEC_EFI_TABLES: usize = 16;
const KEXEC_SMBIOS: usize = 24;
const SETUP_DATA_HEADER: usize = 16;
const MAX_SETUP_DATA: usize = 64;
/// A bound on UEFI's configuration tables, of which firmware has a dozen or two.
const MAX_EFI_TABLES: usize = 1024;

const VESA_FRAMEBUFFER: u8 = 0x23;
const EFI_FRAMEBUFFER: u8 = 0x70;
const HAS_64_BIT_BASE: u32 = 1 << 1;
const EFI_64: [u8; 4] = *b"EL64";
const KEXEC: u8 = 0xd;

pub(crate) type CommandLine = heapless::String<COMMAND_LINE>;

#[derive(Clone, Copy, FromBytes)]
#[repr(C, packed)]
struct ScreenInfo {
    _0x00: [u8; 7],
    columns: u8,
    _0x08: [u8; 6],
    rows: u8,
    kind: u8,
    _0x10: u16,
    width: u16,
    height: u16,
    depth: u16,
    base: u32,
    _0x1c: [u8; 8],
    pitch: u16,
    _0x26: [u8; 0x10],
    capabilities: u32,
    base_high: u32,
    _0x3e: u16,
}
const_assert_eq!(offset_of!(ScreenInfo, pitch), 0x24);
const_assert_eq!(size_of::<ScreenInfo>(), 0x40);

#[derive(Clone, Copy, Default, FromBytes)]
#[repr(C, packed)]
struct EfiInfo {
    signature: [u8; 4],
    system_table: u32,
    descriptor_size: u32,
    _descriptor_version: u32,
    map: u32,
    map_size: u32,
    system_table_high: u32,
    map_high: u32,
}

#[derive(FromBytes)]
#[repr(C, packed)]
pub(crate) struct BootParams {
    screen: ScreenInfo,
    _0x040: [u8; 0x30],
    rsdp: u64,
    _0x078: [u8; 0x48],
    initrd_high: u32,
    initrd_size_high: u32,
    command_line_high: u32,
    _0x0cc: [u8; 0xf4],
    efi: EfiInfo,
    _0x1e0: [u8; 8],
    e820_count: u8,
    _0x1e9: [u8; 6],
    sentinel: u8,
    _0x1f0: [u8; 0x20],
    loader: u8,
    _0x211: [u8; 7],
    initrd: u32,
    initrd_size: u32,
    _0x220: [u8; 8],
    command_line: u32,
    _0x22c: [u8; 0x14],
    /// `hardware_subarch_data`, which loaders leave at zero: where the last host has left its record.
    pub handover: u64,
    _0x248: [u8; 8],
    setup_data: u64,
    _0x258: [u8; 0x78],
    e820: [[u8; E820_ENTRY]; 128],
}
const_assert_eq!(offset_of!(BootParams, rsdp), 0x70);
const_assert_eq!(offset_of!(BootParams, initrd_high), 0xc0);
const_assert_eq!(offset_of!(BootParams, efi), 0x1c0);
const_assert_eq!(offset_of!(BootParams, e820_count), E820_COUNT);
const_assert_eq!(offset_of!(BootParams, sentinel), 0x1ef);
const_assert_eq!(offset_of!(BootParams, initrd), 0x218);
const_assert_eq!(offset_of!(BootParams, command_line), 0x228);
const_assert_eq!(offset_of!(BootParams, handover), 0x240);
const_assert_eq!(offset_of!(BootParams, setup_data), 0x250);
const_assert_eq!(offset_of!(BootParams, e820), E820_TABLE);

impl BootParams {
    /// Clears the fields that hold bytes of the PE header if the loader copied too much of the
    /// image, which the sentinel shows.
    pub fn sanitize(&mut self) {
        if self.sentinel != 0 {
            (self.rsdp, self.efi) = (0, EfiInfo::default());
            (self.initrd_high, self.initrd_size_high, self.command_line_high) = (0, 0, 0);
        }
    }

    /// A copy with no initrd. `self` is sanitized.
    #[cfg(feature = "updates")]
    pub fn for_next_image(&self) -> Self {
        let (initrd_size, initrd_size_high) = (0, 0);
        Self { sentinel: 0, initrd_size, initrd_size_high, ..*self }
    }

    /// The loader, if it is one that we know.
    pub fn loader(&self) -> Option<&'static str> {
        let known = [(3, "Syslinux"), (4, "iPXE"), (7, "GRUB"), (0xb, "QEMU"), (KEXEC, "kexec")];
        known.into_iter().find(|&(id, _)| id == self.loader >> 4).map(|(_, name)| name)
    }

    pub fn is_from_kexec(&self) -> bool {
        self.loader >> 4 == KEXEC
    }

    pub fn is_uefi(&self) -> bool {
        self.efi.signature.starts_with(b"EL")
    }

    pub fn command_line(&self, memory: &impl PhysMemory) -> CommandLine {
        let start = join32(self.command_line_high, self.command_line);
        let bytes =
            (start..u64::MAX).take(COMMAND_LINE).map_while(|at| memory(at, 1)?.first().copied());
        bytes.take_while(|&byte| byte != 0).map(|byte| char::from(byte & 0x7f)).collect()
    }

    /// Where the initrd is. The range is empty if there is none.
    pub fn initrd(&self) -> Range<u64> {
        let start = join32(self.initrd_high, self.initrd);
        start..start.saturating_add(join32(self.initrd_size_high, self.initrd_size))
    }

    /// What the loader says is on the screen. It may be wrong about VGA text.
    pub fn screen(&self) -> Option<Surface> {
        let ScreenInfo { columns, rows, width, height, pitch, depth, .. } = self.screen;
        if !matches!(self.screen.kind, VESA_FRAMEBUFFER | EFI_FRAMEBUFFER) {
            return (!self.is_uefi()).then_some(Surface::Text { columns, rows });
        }
        let high =
            if self.screen.capabilities & HAS_64_BIT_BASE != 0 { self.screen.base_high } else { 0 };
        let (at, depth) = (join32(high, self.screen.base), depth.try_into().ok()?);
        Some(Surface::Pixels { at, width, height, pitch, depth })
    }

    /// The places that the loader gives for ACPI's RSDP, the most reliable first.
    pub fn rsdps(&self, memory: &impl PhysMemory, command_line: &str) -> impl Iterator<Item = u64> {
        let option = options(command_line, "acpi_rsdp").last();
        let option = option.and_then(|at| u64::from_str_radix(at.strip_prefix("0x")?, 16).ok());
        let listed = [efi::ACPI_20_TABLE_GUID, efi::ACPI_10_TABLE_GUID]
            .map(|guid| self.efi_table(memory, guid));
        [Some(self.rsdp), option].into_iter().chain(listed).flatten()
    }

    /// The places that UEFI gives for SMBIOS's entry point.
    pub fn smbios_entries(&self, memory: &impl PhysMemory) -> impl Iterator<Item = u64> {
        let listed = [efi::SMBIOS3_TABLE_GUID, efi::SMBIOS_TABLE_GUID]
            .map(|guid| self.efi_table(memory, guid));
        // Under Linux the second has become a virtual address, and kexec passes the physical one.
        let saved = self.setup_data(memory, KEXEC_EFI).find_map(|data| field(data, KEXEC_SMBIOS));
        [saved].into_iter().chain(listed).flatten()
    }

    fn efi_table(&self, memory: &impl PhysMemory, guid: efi::Guid) -> Option<u64> {
        let mut tables = self.efi_tables(memory)?.chunks(size_of::<efi::ConfigurationTable>());
        field(tables.find(|table| table.starts_with(guid.as_bytes()))?, size_of_val(&guid))
    }

    fn efi_tables(&self, memory: &impl PhysMemory) -> Option<&'static [u8]> {
        use efi::SystemTable as System;
        let system = join32(self.efi.system_table_high, self.efi.system_table);
        let system =
            memory(system, size_of::<System>()).filter(|_| self.efi.signature == EFI_64)?;
        let count = field::<usize>(system, offset_of!(System, number_of_table_entries))?;
        // Under Linux, the system table's pointer has become a virtual address.
        let tables = match self.setup_data(memory, KEXEC_EFI).next() {
            Some(saved) => field(saved, KEXEC_EFI_TABLES),
            None => field(system, offset_of!(System, configuration_table)),
        };
        memory(
            tables?,
            count.min(MAX_EFI_TABLES).checked_mul(size_of::<efi::ConfigurationTable>())?,
        )
    }

    fn setup_data(
        &self,
        memory: &impl PhysMemory,
        kind: u32,
    ) -> impl Iterator<Item = &'static [u8]> {
        let mut next = self.setup_data;
        let records = core::iter::from_fn(move || {
            let header = memory(next, SETUP_DATA_HEADER)?;
            let data = next.saturating_add(SETUP_DATA_HEADER as u64);
            next = field(header, 0)?;
            Some((field::<u32>(header, 8)?, data, field::<u32>(header, 12)?))
        });
        let records = records.take(MAX_SETUP_DATA).filter(move |record| record.0 == kind);
        records.filter_map(|(_, data, len)| memory(data, len as usize))
    }

    /// The memory map: each range, and whether it is usable RAM. They may overlap.
    pub fn ranges(&self, memory: &impl PhysMemory) -> impl Iterator<Item = (Range<u64>, bool)> {
        let first = self.e820.iter().take(self.e820_count.into());
        let more = self.setup_data(memory, MORE_E820).flat_map(|data| data.as_chunks().0);
        let e820 = first.chain(more).filter_map(|entry: &[u8; E820_ENTRY]| {
            let (start, bytes) = (field::<u64>(entry, 0)?, field(entry, 8)?);
            Some((start..start.saturating_add(bytes), field(entry, 16) == Some(E820_RAM)))
        });
        let map = memory(join32(self.efi.map_high, self.efi.map), self.efi.map_size as usize);
        let map = map.filter(|_| self.e820_count == 0).unwrap_or_default();
        e820.chain(map.chunks((self.efi.descriptor_size as usize).max(1)).filter_map(efi_range))
    }

    /// For the UEFI entry, which is its own loader.
    pub fn set_command_line(&mut self, line: &[u8]) {
        let at = line.as_ptr().expose_provenance() as u64;
        (self.command_line_high, self.command_line) = (high32(at), low32(at));
    }

    pub fn set_initrd(&mut self, at: u64, len: u64) {
        (self.initrd_high, self.initrd) = (high32(at), low32(at));
        (self.initrd_size_high, self.initrd_size) = (high32(len), low32(len));
    }

    pub fn set_framebuffer(&mut self, at: u64, [width, height, pitch, depth]: [u16; 4]) {
        let (base_high, base) = (high32(at), low32(at));
        let (kind, capabilities) = (EFI_FRAMEBUFFER, HAS_64_BIT_BASE);
        self.screen = ScreenInfo {
            kind,
            width,
            height,
            depth,
            base,
            pitch,
            capabilities,
            base_high,
            ..self.screen
        };
    }

    /// Makes UEFI's memory map the only one.
    pub fn set_efi(&mut self, system_table: u64, map: Range<u64>, descriptor_size: usize) {
        (self.e820_count, self.sentinel) = (0, 0);
        self.efi = EfiInfo {
            signature: EFI_64,
            system_table: low32(system_table),
            descriptor_size: low32(descriptor_size as u64),
            _descriptor_version: efi::MEMORY_DESCRIPTOR_VERSION,
            map: low32(map.start),
            map_size: low32(map.end.wrapping_sub(map.start)),
            system_table_high: high32(system_table),
            map_high: high32(map.start),
        };
    }
}

/// What a descriptor means once boot services have ended (UEFI 2.10, 7.2).
fn efi_range(descriptor: &[u8]) -> Option<(Range<u64>, bool)> {
    use efi::MemoryDescriptor as Descriptor;
    const FREE: [u32; 5] = [
        efi::LOADER_CODE,
        efi::LOADER_DATA,
        efi::BOOT_SERVICES_CODE,
        efi::BOOT_SERVICES_DATA,
        efi::CONVENTIONAL_MEMORY,
    ];
    let start = field::<u64>(descriptor, offset_of!(Descriptor, physical_start))?;
    let pages = field::<u64>(descriptor, offset_of!(Descriptor, number_of_pages))?;
    let attributes = field::<u64>(descriptor, offset_of!(Descriptor, attribute))?;
    let is_free = FREE.contains(&field(descriptor, 0)?)
        && attributes & (efi::MEMORY_SP | efi::MEMORY_RUNTIME) == 0;
    Some((start..start.saturating_add(pages.saturating_mul(PAGE_SIZE)), is_free))
}

const _: () = assert!(size_of::<BootParams>() <= to_usize(PAGE_SIZE));

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    /// Memory that holds these 64-bit words at these addresses.
    fn memory(parts: &[(usize, &[u64])]) -> impl PhysMemory + use<> {
        let ram = vec![0; 0x8000].leak();
        for (at, words) in parts {
            let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
            ram[*at..][..bytes.len()].copy_from_slice(&bytes);
        }
        let ram = &*ram;
        move |at, len| ram.get(to_usize(at)..)?.get(..len).filter(|_| at != 0)
    }

    #[test]
    fn a_long_memory_map_goes_on_in_setup_data_which_may_loop() {
        let memory = memory(&[(0x1000, &[0x1000, 20 << 32 | 1, 1 << 40, 1 << 30, 1])]);
        let params = BootParams { setup_data: 0x1000, ..BootParams::new_zeroed() };
        let ranges = Vec::from_iter(params.ranges(&memory));
        assert_eq!(ranges, vec![(1 << 40..1025 << 30, true); MAX_SETUP_DATA]);
    }

    #[test]
    fn a_command_line_at_the_last_address_is_empty() {
        let (command_line_high, command_line) = (u32::MAX, u32::MAX);
        let params = BootParams { command_line_high, command_line, ..BootParams::new_zeroed() };
        assert_eq!(params.command_line(&memory(&[])), "");
    }

    #[test]
    fn of_uefis_map_only_plain_ram_is_free() {
        let descriptors = [(4, 0xf), (6, 0xf), (7, efi::MEMORY_SP), (9, 0xf), (14, 0xf), (7, 0xf)];
        let map = descriptors.map(|(kind, attributes)| [kind, 0x5000, 0, 2, attributes, 0]);
        let mut params = BootParams::new_zeroed();
        params.set_efi(0, 0x1000..0x1000 + 6 * 48, 48);
        let ranges = Vec::from_iter(params.ranges(&memory(&[(0x1000, map.as_flattened())])));
        let free = [true, false, false, false, false, true];
        assert_eq!(ranges, free.map(|free| (0x5000..0x7000, free)));
    }

    #[test]
    fn after_kexec_uefis_tables_are_where_linux_says_they_were() {
        let guid = efi::ACPI_20_TABLE_GUID.as_bytes().as_chunks().0;
        let memory = memory(&[
            (0x1068, &[1, 0xffff_fffe_0000_0000]),
            (0x2000, &[0, 96 << 32 | 4, 0, 0, 0x3000]),
            (0x3000, &[u64::from_le_bytes(guid[0]), u64::from_le_bytes(guid[1]), 0x7777]),
        ]);
        let mut params = BootParams { setup_data: 0x2000, ..BootParams::new_zeroed() };
        params.set_efi(0x1000, 0..0, 48);
        let rsdps = Vec::from_iter(params.rsdps(&memory, "quiet acpi_rsdp=0x7bf7e014"));
        assert_eq!(rsdps, [0, 0x7bf7_e014, 0x7777]);
    }
}
