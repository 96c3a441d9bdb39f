//! Linux's 32-bit boot protocol, which an unpacked kernel's stub takes too.

use std::mem::offset_of;

use hardtack_manifest::limit::SEED;
use hardtack_types::{GuestPhysAddr, low32, to_usize};
use zerocopy::FromZeros;

use super::spec::linux::{self, BootParams, SetupData, SetupHeader};
use super::stub::{Parameters, STUB_LEN};
use super::{LoadSegment, Loader, Vmlinux};
use crate::content::Content;
use crate::{Result, firmware};

pub fn load(loader: &mut Loader, unpacked: Option<&Vmlinux>) -> Result<()> {
    let mut header = read_header(loader)?;
    match unpacked {
        Some(vmlinux) => place_vmlinux(loader, vmlinux),
        None => place_code(loader, &header)?,
    }
    let initrd = loader.initrd.content.clone();
    let [_, highest] =
        loader.initrd_bounds(&initrd, u64::from(header.initrd_addr_max.get()) + 1)?;
    let initrd = loader.place_initrd(highest, initrd);
    let longest = to_usize(header.cmdline_size.get().into());
    let cmdline = loader.add_cmdline(loader.linux_options(), longest)?;

    let setup_data = u64::from(loader.boot.firmware.add(&SetupData {
        next: 0.into(),
        kind: linux::SETUP_RNG_SEED.into(),
        len: low32(SEED as u64).into(),
        data: [0; SEED],
    }));
    let seed = setup_data + offset_of!(SetupData<SEED>, data) as u64;
    loader.boot.seed = Some((GuestPhysAddr(seed), SEED));

    if let Some(Vmlinux { layout, .. }) = unpacked {
        // The decompressor knows neither quotes nor `--`.
        let parameters = if loader.boot.cmdline.split(|c| c <= ' ').any(|word| word == "nokaslr") {
            header.loadflags &= !linux::KASLR_FLAG;
            Parameters::fixed(layout, seed)
        } else {
            header.loadflags |= linux::KASLR_FLAG;
            Parameters::randomized(layout, seed, loader.guest.settings.memory, &initrd)
        };
        loader.boot.entry.ebx = loader.boot.firmware.add(&parameters);
    }

    header.type_of_loader = linux::UNREGISTERED_LOADER;
    header.vid_mode.set(linux::NORMAL_VIDEO);
    header.code32_start.set(loader.boot.entry.eip);
    header.cmd_line_ptr.set(cmdline);
    header.ramdisk_image.set(low32(initrd.start));
    header.ramdisk_size.set(low32(initrd.end - initrd.start));
    header.setup_data.set(setup_data);

    let mut params = BootParams::new_zeroed();
    params.hdr = header;
    params.acpi_rsdp_addr.set(firmware::RSDP);
    for (slot, entry) in params.e820_table.iter_mut().zip(loader.memory_map()) {
        *slot = entry;
        params.e820_entries += 1;
    }
    loader.boot.entry.esi = loader.boot.firmware.add(&params);
    Ok(())
}

fn read_header(loader: &Loader) -> Result<SetupHeader> {
    let kernel = loader.kernel;
    let mut header: SetupHeader = kernel.read(linux::SETUP_HEADER as u64)?;
    header.trim();
    if header.version < linux::MIN_VERSION || header.loadflags & linux::LOADED_HIGH == 0 {
        let [major, minor] = header.version.get().to_be_bytes();
        return Err(kernel.error(
            &format!("is too old a kernel: a zImage, or boot protocol {major}.{minor:02}"),
            "use a bzImage of protocol 2.10 (Linux 2.6.31) or later",
        ));
    }
    // `syssize` is rounded up, so its last unit may hold only one byte.
    let whole_units = u64::from(header.syssize.get().saturating_sub(1));
    kernel.require_len(header.setup_len() + whole_units * u64::from(linux::SYSSIZE_UNIT) + 1)?;
    Ok(header)
}

/// Puts the kernel at the address that it is linked for, and starts the guest in the stub below it.
fn place_vmlinux(loader: &mut Loader, Vmlinux { file, layout }: &Vmlinux) {
    let (stub, mut content) = (layout.image.start - STUB_LEN, Content::default());
    content.append(file, 1);
    loader.boot.segments.push((GuestPhysAddr(stub), content));
    loader.boot.entry.eip = low32(stub);
    loader.kernel_end = layout.image.start + layout.init_size;
}

/// Puts the protected-mode code where it will run if it can.
fn place_code(loader: &mut Loader, header: &SetupHeader) -> Result<()> {
    let preferred = header.pref_address.get().max(firmware::END);
    let (loads_at, runs_at) = if header.relocatable_kernel == 0 {
        (firmware::END, preferred)
    } else {
        let alignment = header.kernel_alignment.get().max(1).into();
        let aligned = preferred.checked_next_multiple_of(alignment).unwrap_or(preferred);
        (aligned, aligned)
    };
    let file = header.setup_len()..loader.kernel.len;
    let code =
        [LoadSegment { memory: loads_at..loads_at.saturating_add(file.end - file.start), file }];
    let workspace = runs_at..runs_at.saturating_add(header.init_size.get().into());
    loader.place_kernel(&[code[0].clone(), LoadSegment { memory: workspace, file: 0..0 }])?;
    loader.enter_at(loads_at, &code)
}
