//! Xen's PVH direct boot protocol.

use hardtack_manifest::layout::LOW_RAM_LIMIT;
use hardtack_types::low32;

use super::spec::linux;
use super::spec::pvh::{self, MemoryEntry, Module, StartInfo};
use super::{Elf, Loader, MAX_CMDLINE};
use crate::{Result, firmware};

pub fn load(loader: &mut Loader, elf: &Elf, entry: u32) -> Result<()> {
    loader.place_kernel(&elf.loads)?;
    loader.enter_at(entry.into(), &elf.loads)?;
    // Linux reads only the first module.
    let (modules, cmdline) = if elf.is_linux {
        let initrd = loader.initrd.content.clone();
        let [_, highest] = loader.initrd_bounds(&initrd, LOW_RAM_LIMIT)?;
        let initrd = Some(loader.place_initrd(highest, initrd)).filter(|ram| !ram.is_empty());
        (Vec::from_iter(initrd), loader.add_cmdline(loader.linux_options(), linux::CMDLINE_SIZE)?)
    } else {
        (loader.place_modules()?, loader.add_cmdline("", MAX_CMDLINE)?)
    };

    let modules = Vec::from_iter(modules.into_iter().map(|ram| Module {
        paddr: ram.start.into(),
        size: (ram.end - ram.start).into(),
        ..Module::default()
    }));
    let map = loader.memory_map().map(|range| MemoryEntry { range, reserved: 0.into() });
    let map = Vec::from_iter(map);
    let firmware = &mut loader.boot.firmware;
    let modlist = if modules.is_empty() { 0 } else { firmware.add(&modules[..]) };
    let info = StartInfo {
        magic: pvh::MAGIC.into(),
        version: pvh::VERSION.into(),
        nr_modules: low32(modules.len() as u64).into(),
        modlist_paddr: u64::from(modlist).into(),
        cmdline_paddr: u64::from(cmdline).into(),
        rsdp_paddr: firmware::RSDP.into(),
        memmap_paddr: u64::from(firmware.add(&map[..])).into(),
        memmap_entries: low32(map.len() as u64).into(),
        ..StartInfo::default()
    };
    loader.boot.entry.ebx = firmware.add(&info);
    Ok(())
}
