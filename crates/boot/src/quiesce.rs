//! Stopping the DMA and the IOMMUs that the firmware or a kernel before us left running.

use core::time::Duration;

use hardtack_cpu::Clock;
use hardtack_mmu::{Access, Extent};
use hardtack_platform::internal::{Acpi, Register, field, pci_functions, wait};
use hardtack_platform::say;
use hardtack_types::PAGE_SIZE;
use hardtack_types::Width::Dword;

use crate::boot_map::BootMap;

/// PCI classes and subclasses.
mod class {
    pub const DISPLAY: u8 = 0x03;
    pub const BRIDGE: u8 = 0x06;
    pub const IOMMU: [u8; 2] = [0x08, 0x06];
    pub const USB: [u8; 2] = [0x0c, 0x03];
}

/// Intel VT-d 4.1, 8.3 and 11.4.
mod vtd {
    pub const UNIT: u8 = 0;
    pub const COMMAND: u16 = 0x18;
    pub const STATUS: u16 = 0x1c;
    /// Translation, interrupt remapping and queued invalidation.
    pub const FEATURES: [u32; 3] = [1 << 31, 1 << 25, 1 << 26];
    /// The status bits that are settings, and not the completion of one-shot commands.
    pub const SETTINGS: u32 = 0x96ff_ffff;
    pub const PROTECTION: u16 = 0x64;
    pub const PROTECTING: u32 = 1;
}

/// AMD's IOMMU specification, 3.4.1 and 5.2.2.
mod amd_vi {
    pub const UNITS: [u8; 3] = [0x10, 0x11, 0x40];
    pub const CONTROL: u16 = 0x18;
    /// The command buffer, the logs and their interrupts.
    pub const QUEUES: u32 = 0b11 << 2 | 0b111 << 12 | 0b11 << 28;
    pub const ENABLE: u32 = 1;
}

/// Where the records of a DMAR or an IVRS begin.
const IOMMU_RECORDS: usize = 48;
const IOMMU_TIMEOUT: Duration = Duration::from_secs(1);

/// After this no device writes to RAM, and no IOMMU translates the DMA of one that a driver starts.
pub(crate) fn quiesce(acpi: &Acpi, map: &BootMap, clock: &Clock, after_kexec: bool) {
    let map_window = |window| map.map_early(Extent::covering(window), Access::Device).is_some();
    for function in pci_functions(acpi.table(b"MCFG"), map_window) {
        let [kind @ .., _interface] = function.class();
        match kind {
            // The machine and its screen need these to stay bus masters.
            [class::DISPLAY | class::BRIDGE, _] | class::IOMMU => {}
            // Unless Linux has taken them, the firmware may be driving keyboards from SMM.
            class::USB if !after_kexec => {}
            _ => function.stop_mastering(),
        }
    }

    let reach = |at| map.registers(Register::Memory(at), PAGE_SIZE);
    for at in units(acpi.table(b"DMAR"), &[vtd::UNIT]) {
        if reach(at).is_none_or(|unit| !stop_vtd(unit, clock)) {
            say(format_args!("the IOMMU at {at:#x} did not turn off: turn VT-d off in the set-up"));
        }
    }
    for unit in units(acpi.table(b"IVRS"), &amd_vi::UNITS).filter_map(reach) {
        let control = unit.plus(amd_vi::CONTROL);
        for bits in [amd_vi::QUEUES, amd_vi::ENABLE] {
            // SAFETY: ACPI says that an IOMMU is here, and turning it off starts no DMA.
            unsafe { control.write(Dword, control.read(Dword) & !bits) };
        }
    }
}

/// The address in each record of these `kinds`. Both vendors' tables have it in the same place.
fn units(table: &[u8], kinds: &[u8]) -> impl Iterator<Item = u64> {
    let mut rest = table.get(IOMMU_RECORDS..).unwrap_or_default();
    let records = core::iter::from_fn(move || {
        rest.split_off(..field::<u16>(rest, 2).filter(|&length| length >= 4)?.into())
    });
    let units = records.filter(|record| record.first().is_some_and(|kind| kinds.contains(kind)));
    units.filter_map(|unit| field(unit, 8)).filter(|&at: &u64| at != 0 && at % PAGE_SIZE == 0)
}

fn stop_vtd(unit: Register, clock: &Clock) -> bool {
    // SAFETY: ACPI says that an IOMMU is here, and turning it off starts no DMA.
    unsafe {
        let is_clear = |register, bit| unit.plus(register).read(Dword) & bit == 0;
        let stop = |feature: u32| {
            let status = unit.plus(vtd::STATUS).read(Dword);
            if status & feature != 0 {
                unit.plus(vtd::COMMAND).write(Dword, status & vtd::SETTINGS & !feature);
            }
            wait(clock, IOMMU_TIMEOUT, || is_clear(vtd::STATUS, feature))
        };
        // Protected memory regions, by which firmware blocks DMA before boot.
        if !is_clear(vtd::PROTECTION, vtd::PROTECTING) {
            unit.plus(vtd::PROTECTION).write(Dword, 0);
        }
        vtd::FEATURES.into_iter().all(stop)
            && wait(clock, IOMMU_TIMEOUT, || is_clear(vtd::PROTECTION, vtd::PROTECTING))
    }
}
